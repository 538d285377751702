"""Graph files in formats of their own: Matrix Market, GML, GraphML and Pajek."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sleepjax.errors import InputError
from sleepjax.graphs.base import Matrix
from sleepjax.graphs.edge_list import EdgeList, node_names
from sleepjax.graphs.matrices import check_size, compressed
from sleepjax.io.graphs.edge_sheets import IGNORE, PROBABILITY_WORDS
from sleepjax.io.graphs.pajek import read_pajek
from sleepjax.io.tables.arrays import BINARY_SUFFIXES
from sleepjax.io.tables.header import word
from sleepjax.io.tables.streams import format_suffix, open_bytes, open_text

_SUFFIXES = {".gml": "GML", ".graphml": "GraphML"}


def declared_format(file: Path, encoding: str) -> str | None:
    """The name in `READERS` of the format that the file's suffix or its first words declare."""
    if (suffix := format_suffix(file)) in (*_SUFFIXES, *BINARY_SUFFIXES):
        return _SUFFIXES.get(suffix)
    with open_text(file, encoding) as stream:
        start = stream.read(2**16).lstrip().casefold()
    if re.match(r"%+matrixmarket", start):
        return "Matrix Market"
    return "Pajek" if re.search(r"^\s*\*vertices\s+\d", start, re.MULTILINE) else None


@contextmanager
def _parsing(name: str) -> Iterator[None]:
    """Put a library's complaint about a file, whatever its class, into an InputError."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"it is not readable as {name}: {str(error) or 'it ends too soon'}") from None


def _text(file: Path, encoding: str) -> str:
    with open_text(file, encoding) as stream:
        return stream.read()


def _matrix_market(file: Path, encoding: str, weights: str | None) -> EdgeList | Matrix:
    from scipy.io import mminfo, mmread

    if weights not in (None, "ignore"):
        raise InputError(f"weights={weights!r} names a column of an edge list, and this is a matrix.")
    content = _text(file, encoding).strip().encode() + b"\n"
    with _parsing("Matrix Market"):
        rows, columns, entries, _, field, symmetry = mminfo(io.BytesIO(content))
        if check_size(rows) != columns:
            raise InputError(f"a graph's matrix is square, but this one is {rows:,} x {columns:,}.")
        if entries > 2 * len(content):
            raise InputError(f"it declares {entries:,} entries, and is too short to hold them.")
        matrix = mmread(io.BytesIO(content), spmatrix=False)
    if field == "pattern" or weights:
        sources, targets = compressed(matrix).nonzero()
        listed = (sources >= targets) | (symmetry == "general")
        return EdgeList(range(rows), sources[listed], targets[listed], None, symmetry == "general")
    if field == "complex" or matrix.min() < 0 or matrix.max() > 1:
        raise InputError(f"its entries go from {matrix.min():g} to {matrix.max():g}, so are no probabilities. {IGNORE}")
    return Matrix(matrix)


def _gml(file: Path, encoding: str, weights: str | None) -> EdgeList:
    import networkx as nx

    with _parsing("GML"):  # many files repeat an edge without declaring that they may
        text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", _text(file, encoding), count=1)
        graph = nx.parse_gml(text, label=None)
    return _edges_of(graph, weights)


def _graphml(file: Path, encoding: str, weights: str | None) -> EdgeList:
    import networkx as nx

    with open_bytes(file) as stream, _parsing("GraphML"):  # XML names its own encoding
        graph = nx.read_graphml(stream)
    return _edges_of(graph, weights, graph.graph.get("edge_default"))


def _pajek(file: Path, encoding: str, weights: str | None) -> EdgeList:
    return read_pajek(_text(file, encoding), weights)


def _edges_of(graph: Any, weights: str | None, defaults: dict[str, Any] | None = None) -> EdgeList:
    """A parsed graph's edges."""
    import networkx as nx

    names = node_names([data.get("label") for _, data in graph.nodes(data=True)], graph)
    graph, attributes = nx.relabel_nodes(graph, dict(zip(graph, names, strict=True))), set()
    for *_, data in graph.edges(data=True):
        data |= (defaults or {}) | data
        attributes.update(data)
    called = sorted(name for name in attributes if word(name) in PROBABILITY_WORDS) if weights is None else [weights]
    if len(called) > 1:
        raise InputError(f"its edges have {' and '.join(called)}. Name the probability, as in weights={called[0]!r}.")
    if not called or weights == "ignore":
        return EdgeList.of_networkx(graph, None)
    try:
        return EdgeList.of_networkx(graph, called[0])
    except InputError as error:
        raise InputError(f"{error} {IGNORE}") from None


READERS: dict[str, Callable[[Path, str, str | None], EdgeList | Matrix]] = {
    "Matrix Market": _matrix_market,
    "GML": _gml,
    "GraphML": _graphml,
    "Pajek": _pajek,
}
