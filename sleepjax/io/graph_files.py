"""`sj.graphs.load`, and the formats made for graphs: Matrix Market, GML, GraphML and Pajek."""

import dataclasses
import io
import itertools
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sleepjax.errors import InputError, check_choice
from sleepjax.graphs.base import EdgeList, Matrix, check_names, node_names
from sleepjax.graphs.matrices import check_size, count_edges, to_csr, with_missing_loops
from sleepjax.io.delimited import read_delimited
from sleepjax.io.files import (
    TextOptions,
    announce,
    errors_about,
    existing_file,
    format_suffix,
    open_bytes,
    open_text,
    read_or_refuse,
)
from sleepjax.io.graph_tables import IGNORE, PROBABILITY_WORDS, holds_matrix, read_edges, read_matrix
from sleepjax.io.sheet import BINARY_SUFFIXES, Sheet, name_key, read_binary

if TYPE_CHECKING:
    import networkx as nx


def load(
    path: str | os.PathLike[str],
    *,
    kind: str | None = None,
    directed: bool | None = None,
    self_loops: bool | None = None,
    weights: str | None = None,
    nodes: Iterable[Hashable] | None = None,
    named: bool = False,
    quiet: bool = False,
    **text_options: object,
) -> Matrix:
    """The graph in a file of edges (`src dst` or `src dst p` on each line) or of a K x K matrix.

    An edge from i to j means that playing i reveals j, with probability p. Columns called `source`, `target` and `p`
    (or `from`, `to`, `weight` and the like) may come in any order. The nodes of a list of edges are put in sorted order
    and keep their names. A matrix keeps its order and its diagonal. A Matrix Market file is a matrix if it has values,
    and a list of edges if it is a pattern.

    Args:
        path: delimited text, Matrix Market, GML, GraphML or Pajek, perhaps compressed; Parquet; or .npy.
        kind: "edges" or "matrix", for a small table that could be either. A 3 x 3 table of 0 and 1 is a matrix.
        directed: by default what the file declares: in its format, in a comment as SNAP and KONECT write, or in a
            column as Gephi writes. Failing that, edges with probabilities are directed, and pairs are undirected,
            as are edges whose weights are all 1. Pairs of which only some are listed both ways are refused.
        self_loops: True gives a certain loop to each node that has none, and False adds none. By default a list of
            edges gets one for each node whose loop it does not list.
        weights: "ignore" makes every edge certain, whatever counts, times or types stand beside it. Any other text
            names the column or attribute that holds the probabilities.
        nodes: every node of a list of edges, where some have no edge.
        named: read node numbers as text, for a file that mixes names and numbers.
        quiet: do not say on standard error how the file was read.
        text_options: `sep`, `decimal`, `header`, `skip`, `encoding` and `spellings`, for a file that is ambiguous.
    """
    check_choice("kind", kind, (None, "edges", "matrix"))
    for name, value in {"directed": directed, "self_loops": self_loops}.items():
        check_choice(name, value, (None, True, False))
    if not isinstance(weights, str | None):
        raise InputError(f"weights must be 'ignore' or the name of a column, not {weights!r:.60}.")
    own_options = ("kind", "directed", "self_loops", "weights", "nodes", "named", "quiet")
    options = TextOptions.from_keywords(text_options, own_options)
    file = existing_file(path)
    nodes = None if nodes is None else check_names(nodes)
    with errors_about(file.name):
        found, how = read_or_refuse(
            lambda assumed: _read(
                file,
                options.assuming(assumed),
                kind,
                assumed.get("weights", weights),
                assumed.get("named", named),
                assumed.get("directed", directed),
            )
        )
        if isinstance(found, EdgeList):
            edges = found if nodes is None else found.among(nodes)
            graph = Matrix(edges.matrix(self_loops), edges.names)
            what = f"{_in_words(edges)}, {'no self-loops' if self_loops is False else 'self-loops'} added"
        else:
            graph = _matrix_with_options(found, nodes, directed, self_loops)
            what = f"a matrix with {'self-loops added' if self_loops else 'its diagonal as given'}"
    announce(f"{file.name}: {graph.num_arms:,} nodes, {what}; read as {how}.", quiet)
    return graph


def _read(
    file: Path, options: TextOptions, kind: str | None, weights: str | None, named: bool, directed: bool | None
) -> tuple[EdgeList | Matrix, str]:
    """What the file holds, and how it was read."""

    def read_sheet(as_text: tuple[int, ...] = ()) -> Sheet:
        if format_suffix(file) in BINARY_SUFFIXES:
            return read_binary(file)
        column = None if weights == "ignore" else weights
        return read_delimited(file, options, as_text=as_text, named=[column], inline_comments=True, pairs_are_data=True)

    if name := declared_format(file, options.encoding):
        found = READERS[name](file, options.encoding, weights)
        if isinstance(found, EdgeList) and directed is not None:
            if directed and len(found.sources) and not np.any(found.directed):
                raise InputError("it declares its edges undirected, so directed=True has no direction to go by.")
            found = found if directed else dataclasses.replace(found, directed=False)
        return found, name
    sheet = read_sheet()
    if len(sheet.columns) > 2 and sheet.columns[-1].levels and kind != "edges" and weights != "ignore":
        sheet.check_not_only_names()
    if kind == "matrix" or (kind is None and holds_matrix(sheet, weights)):
        return read_matrix(sheet, weights), sheet.how
    return read_edges(sheet, read_sheet, options, weights, named, directed), sheet.how


def _in_words(edges: EdgeList) -> str:
    if np.all(edges.directed):
        way = "directed"
    elif np.any(edges.directed):
        way = "partly directed"
    else:
        way = "undirected"
    is_stochastic = edges.chances is not None and (edges.chances < 1).any()
    return f"{len(edges.sources):,} {way} edges" + (" with probabilities" if is_stochastic else "")


def _matrix_with_options(
    graph: Matrix, nodes: Iterable[Hashable] | None, directed: bool | None, self_loops: bool | None
) -> Matrix:
    matrix = graph.probabilities
    if nodes is not None:
        raise InputError("nodes= is for edge lists, and this is a matrix.")
    if directed is False and count_edges(matrix != matrix.T):
        raise InputError("directed=False needs a symmetric matrix, and this one is not.")
    return Matrix(with_missing_loops(matrix.copy()), graph.names) if self_loops else graph


# --- Formats that a library parses ---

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


def _read_matrix_market(file: Path, encoding: str, weights: str | None) -> EdgeList | Matrix:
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
        sources, targets = to_csr(matrix).nonzero()
        listed = (sources >= targets) | (symmetry == "general")
        return EdgeList(range(rows), sources[listed], targets[listed], None, symmetry == "general")
    if field == "complex" or matrix.min() < 0 or matrix.max() > 1:
        raise InputError(f"its entries go from {matrix.min():g} to {matrix.max():g}, so are no probabilities. {IGNORE}")
    return Matrix(matrix)


def _read_gml(file: Path, encoding: str, weights: str | None) -> EdgeList:
    import networkx as nx

    with _parsing("GML"):  # many files repeat an edge without declaring that they may
        text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", _text(file, encoding), count=1)
        graph = nx.parse_gml(text, label=None)
    return _networkx_edges(graph, weights)


def _read_graphml(file: Path, encoding: str, weights: str | None) -> EdgeList:
    import networkx as nx

    with open_bytes(file) as stream, _parsing("GraphML"):  # XML names its own encoding
        graph = nx.read_graphml(stream)
    return _networkx_edges(graph, weights, graph.graph.get("edge_default"))


def _networkx_edges(graph: "nx.Graph", weights: str | None, defaults: dict[str, object] | None = None) -> EdgeList:
    """The edges of a graph that NetworkX has parsed. `defaults` holds the attributes of edges that give none."""
    import networkx as nx

    names = node_names([data.get("label") for _, data in graph.nodes(data=True)], graph)
    graph = nx.relabel_nodes(graph, dict(zip(graph, names, strict=True)))
    attributes = set()
    for *_, data in graph.edges(data=True):
        for name, value in (defaults or {}).items():
            data.setdefault(name, value)
        attributes.update(data)
    called = (
        sorted(name for name in attributes if name_key(name) in PROBABILITY_WORDS) if weights is None else [weights]
    )
    if len(called) > 1:
        raise InputError(f"its edges have {' and '.join(called)}. Name the probability, as in weights={called[0]!r}.")
    if not called or weights == "ignore":
        return EdgeList.of_networkx(graph, None)
    try:
        return EdgeList.of_networkx(graph, called[0])
    except InputError as error:
        raise InputError(f"{error} {IGNORE}") from None


# --- Pajek. NetworkX reads only one section of edges, and only one mode ---

WORD = re.compile(r""""([^"]*)"|'([^']*)'(?!\S)|(\S+)""")
VERTEX_DATA = ("*partition", "*vector", "*permutation", "*cluster", "*hierarchy")  # A project file has these too.


class Line(NamedTuple):
    number: int
    words: list[str]


class Edge(NamedTuple):
    """An edge between vertices that count from 1, and the line that gives it."""

    line: int
    source: int
    target: int
    directed: bool
    weight: str = "1"


def _read_pajek(file: Path, encoding: str, weights: str | None) -> EdgeList:
    """The edges of all sections. `*Vertices n m` declares two modes, of which the first has m vertices."""
    (head, *vertices), *sections = _pajek_sections(_text(file, encoding))
    size = check_size(_integer(head, 1))
    first_mode = _integer(head, 2) if len(head.words) > 2 and head.words[2].isdecimal() else 0
    if first_mode > size:
        raise InputError(f"line {head.number} puts {first_mode:,} of its {size:,} vertices in the first mode.")
    first_mode = 0 if first_mode == size else first_mode
    labels = {_integer(line, 0): line.words[1] for line in vertices if len(line.words) > 1}
    edges = [edge for section in sections for edge in _edges(section, size, first_mode, weights)]
    for edge in edges:
        low, high = sorted((edge.source, edge.target))
        if low < 1 or high > size:
            raise InputError(f"line {edge.line} joins {low} and {high}, but the vertices count from 1 to {size:,}.")
        if first_mode and not low <= first_mode < high:
            raise InputError(
                f"line {edge.line} joins {low} and {high}, which are of one mode. The second mode's vertices count "
                f"from {first_mode + 1} to {size}."
            )
    numbers = range(1, size + 1)
    names = node_names([labels.get(number, number) for number in numbers], numbers)
    sources, targets = np.array([(edge.source, edge.target) for edge in edges], np.int32).reshape(-1, 2).T - 1
    chances = None if weights == "ignore" else np.array([_probability(edge) for edge in edges], np.float32)
    return EdgeList(names, sources, targets, chances, np.array([edge.directed for edge in edges], bool)).among(names)


def _pajek_sections(text: str) -> list[list[Line]]:
    """The network's `*Vertices` and its sections of edges, each beginning with its heading."""
    sections: list[list[Line]] = []
    is_network = True
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        words = ["".join(groups) for groups in WORD.findall(line)]
        if not words or line[0] in "%#":
            continue
        heading = words[0].casefold()
        if heading in (*VERTEX_DATA, "*network"):
            is_network = heading == "*network"
        elif is_network and heading == "*vertices" and sections:
            raise InputError(f"line {number} begins a second network. Save the one to read in a file of its own.")
        elif is_network and (sections or heading == "*vertices"):
            if line[0] == "*":
                sections.append([])
            sections[-1].append(Line(number, words))
    if not sections:
        raise InputError("it holds no network, only data about the vertices of one.")
    return sections


def _edges(section: list[Line], size: int, first_mode: int, weights: str | None) -> Iterator[Edge]:
    head, *lines = section
    heading = head.words[0].casefold()
    if heading == "*matrix":
        yield from _matrix_edges(head, lines, size, first_mode)
        return
    if lines and heading not in ("*edges", "*arcs", "*edgeslist", "*arcslist"):
        raise InputError(f"its {head.words[0]} section is not read. Save it with *Arcs or *Edges.")
    directed = heading.startswith("*arcs")
    for number, words in lines:
        line = Line(number, words[1:] if words[0].endswith(":") else words)  # "2:" numbers a relation.
        if heading.endswith("list"):
            targets = (_integer(line, place) for place in range(1, len(line.words)))
            yield from (Edge(number, _integer(line, 0), target, directed) for target in targets)
        else:
            yield Edge(number, _integer(line, 0), _integer(line, 1), directed, _weight(line, weights))


def _matrix_edges(head: Line, lines: list[Line], size: int, first_mode: int) -> Iterator[Edge]:
    """Arcs from rows to columns; or, with a row for each vertex of the first mode, edges to those of the second."""
    count = sum(len(line.words) for line in lines)
    offset = 0 if count == size * size else first_mode
    rows, columns = offset or size, size - offset
    if lines and (count != rows * columns or any(len(line.words) > columns for line in lines)):
        raise InputError(f"the matrix below line {head.number} should have {rows:,} rows of {columns:,} numbers.")
    cells = ((line.number, word) for line in lines for word in line.words)
    for place, (number, word) in enumerate(cells):
        if not re.fullmatch(r"0+\.?0*", word):
            yield Edge(number, place // columns + 1, offset + place % columns + 1, not offset, word)


def _weight(line: Line, weights: str | None) -> str:
    """The value after the two vertices, or after the attribute that `weights` names."""
    rest = line.words[2:]
    if weights in (None, "ignore", "weight"):
        return rest[0] if rest and not re.match(r"[^\W\d]|\[", rest[0]) else "1"  # Else a colour, a label or a time.
    for name, value in itertools.pairwise(rest):
        if name == weights:
            return value
    raise InputError(f"the edge on line {line.number} has no attribute {weights!r}.")


def _integer(line: Line, place: int) -> int:
    if place >= len(line.words) or not line.words[place].isdecimal():
        raise InputError(f"line {line.number} is {' '.join(line.words)!r:.60}, where vertices' numbers are expected.")
    return int(line.words[place])


def _probability(edge: Edge) -> float:
    try:
        if 0 <= float(edge.weight) <= 1:
            return float(edge.weight)
    except ValueError:
        pass
    raise InputError(f"line {edge.line} has {edge.weight:.40}, which is not a probability. {IGNORE}")


READERS: dict[str, Callable[[Path, str, str | None], EdgeList | Matrix]] = {
    "Matrix Market": _read_matrix_market,
    "GML": _read_gml,
    "GraphML": _read_graphml,
    "Pajek": _read_pajek,
}
