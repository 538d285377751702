"""`sj.graphs.load`, and the formats made for graphs: Matrix Market, GML, GraphML and Pajek."""

import dataclasses
import io
import itertools
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sleepjax.errors import InputError, check_choice
from sleepjax.graphs.base import Matrix, check_names, networkx_edges, sorted_nodes
from sleepjax.graphs.matrices import check_size, to_csr
from sleepjax.io.dialect import Row
from sleepjax.io.files import (
    announce,
    check_text_options,
    existing_file,
    format_suffix,
    open_bytes,
    open_text,
    parsing,
    read_or_refuse,
)
from sleepjax.io.formats import BINARY_SUFFIXES
from sleepjax.io.graph_tables import IGNORE, PROBABILITY_WORDS, Found, GraphOptions, read_graph_table
from sleepjax.io.sheet import name_key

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
    **text_options: Any,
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
    check_text_options(text_options, load)
    options = GraphOptions(
        kind=kind,
        directed=directed,
        self_loops=self_loops,
        weights=weights,
        nodes=None if nodes is None else check_names(nodes),
        named=named,
        **text_options,
    )
    file = existing_file(path)
    graph, account = read_or_refuse(file.name, partial(_read, file), options)
    announce(f"{file.name}: {graph.num_arms:,} nodes, {account}.", quiet)
    return graph


def _read(file: Path, options: GraphOptions) -> Found:
    """The file's suffix or its first words tell the format."""
    suffix = format_suffix(file)
    if suffix == ".gml":
        return _read_gml(file, options)
    if suffix == ".graphml":
        return _read_graphml(file, options)
    start = "" if suffix in BINARY_SUFFIXES else _text(file, options, 2**16).lstrip().casefold()
    if re.match(r"%+matrixmarket", start):
        return _read_matrix_market(file, options)
    if re.search(r"^\s*\*vertices\s+\d", start, re.MULTILINE):
        return _read_pajek(file, options)
    return read_graph_table(file, options)


def _text(file: Path, options: GraphOptions, size: int = -1) -> str:
    with open_text(file, options.encoding) as stream:
        return stream.read(size)


def _node_names(labels: Sequence[Hashable], ids: Iterable[Hashable]) -> list[Hashable]:
    """A file's nodes go by their labels if each has one of its own, and else by their ids; as numbers if all can."""
    distinct = all(isinstance(label, str | int) for label in labels) and len(set(map(str, labels))) == len(labels)
    names = [str(name) for name in (labels if distinct else ids)]
    are_numbers = all(re.fullmatch(r"0|[1-9][0-9]{0,17}", name) for name in names)
    return [int(name) if are_numbers else name for name in names]


# --- Formats that a library parses ---


def _read_matrix_market(file: Path, options: GraphOptions) -> Found:
    from scipy.io import mminfo, mmread

    options.check_no_column()
    content = _text(file, options).strip().encode() + b"\n"
    with parsing("Matrix Market"):
        rows, columns, entries, _, field, symmetry = mminfo(io.BytesIO(content))
        if check_size(rows) != columns:
            raise InputError(f"a graph's matrix is square, but this one is {rows:,} x {columns:,}.")
        if entries > 2 * len(content):
            raise InputError(f"it declares {entries:,} entries, and is too short to hold them.")
        matrix = mmread(io.BytesIO(content), spmatrix=False)
    if field == "pattern" or options.weights:
        ends = np.array(to_csr(matrix).nonzero())
        directed = symmetry == "general"
        listed = directed | (ends[0] >= ends[1])
        return options.graph_of_edges("Matrix Market", range(rows), ends[:, listed], None, directed)
    if field == "complex" or matrix.min() < 0 or matrix.max() > 1:
        raise InputError(f"its entries go from {matrix.min():g} to {matrix.max():g}, so are no probabilities. {IGNORE}")
    return options.graph_of_matrix("Matrix Market", matrix)


def _read_gml(file: Path, options: GraphOptions) -> Found:
    import networkx as nx

    with parsing("GML"):  # many files repeat an edge without declaring that they may
        text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", _text(file, options), count=1)
        graph = nx.parse_gml(text, label=None)
    return _from_parsed("GML", graph, options, {})


def _read_graphml(file: Path, options: GraphOptions) -> Found:
    import networkx as nx

    with open_bytes(file) as stream, parsing("GraphML"):  # XML names its own encoding
        graph = nx.read_graphml(stream)
    return _from_parsed("GraphML", graph, options, graph.graph.get("edge_default", {}))


def _from_parsed(how: str, graph: "nx.Graph", options: GraphOptions, defaults: dict[str, object]) -> Found:
    """The graph that NetworkX has parsed. `defaults` holds the attributes of edges that give none."""
    import networkx as nx

    names = _node_names([data.get("label") for _, data in graph.nodes(data=True)], graph)
    graph = nx.relabel_nodes(graph, dict(zip(graph, names, strict=True)))
    attributes = set()
    for *_, data in graph.edges(data=True):
        data.update(defaults | data)
        attributes.update(data)
    called = sorted(name for name in attributes if name_key(name) in PROBABILITY_WORDS)
    if options.weights is not None:
        called = [] if options.weights == "ignore" else [options.weights]
    if len(called) > 1:
        raise InputError(f"its edges have {' and '.join(called)}. Name the probability, as in weights={called[0]!r}.")
    names = sorted_nodes(graph)
    try:
        ends, chances = networkx_edges(graph, names, called[0] if called else None)
    except InputError as error:
        raise InputError(f"{error} {IGNORE}") from None
    return options.graph_of_edges(how, names, ends, chances, graph.is_directed())


# --- Pajek. NetworkX reads only one section of edges, and only one mode ---

WORD = re.compile(r""""([^"]*)"|'([^']*)'(?!\S)|(\S+)""")
VERTEX_DATA = ("*partition", "*vector", "*permutation", "*cluster", "*hierarchy")  # A project file has these too.


class Edge(NamedTuple):
    """An edge between vertices that count from 1, and the line that gives it."""

    line: int
    source: int
    target: int
    directed: bool
    weight: str = "1"


def _read_pajek(file: Path, options: GraphOptions) -> Found:
    """The edges of all sections. `*Vertices n m` declares two modes, of which the first has m vertices."""
    (head, *vertices), *sections = _pajek_sections(_text(file, options))
    size = check_size(_integer(head, 1))
    first_mode = _integer(head, 2) if len(head.cells) > 2 and head.cells[2].isdecimal() else 0
    if first_mode > size:
        raise InputError(f"line {head.line} puts {first_mode:,} of its {size:,} vertices in the first mode.")
    first_mode = 0 if first_mode == size else first_mode
    labels = {_integer(row, 0): row.cells[1] for row in vertices if len(row.cells) > 1}
    edges = [edge for section in sections for edge in _edges(section, size, first_mode, options.weights)]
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
    names = _node_names([labels.get(number, number) for number in numbers], numbers)
    ends = np.array([(edge.source, edge.target) for edge in edges], np.int32).reshape(-1, 2).T - 1
    chances = None if options.weights == "ignore" else np.array([_probability(edge) for edge in edges], np.float32)
    in_order = dataclasses.replace(options, nodes=options.nodes or names)  # Given nodes are sorted.
    return in_order.graph_of_edges("Pajek", names, ends, chances, np.array([edge.directed for edge in edges], bool))


def _pajek_sections(text: str) -> list[list[Row]]:
    """The network's `*Vertices` and its sections of edges, each beginning with its heading."""
    sections: list[list[Row]] = []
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
            sections[-1].append(Row(number, words))
    if not sections:
        raise InputError("it holds no network, only data about the vertices of one.")
    return sections


def _edges(section: list[Row], size: int, first_mode: int, weights: str | None) -> Iterator[Edge]:
    head, *lines = section
    heading = head.cells[0].casefold()
    if heading == "*matrix":
        yield from _matrix_edges(head, lines, size, first_mode)
        return
    if lines and heading not in ("*edges", "*arcs", "*edgeslist", "*arcslist"):
        raise InputError(f"its {head.cells[0]} section is not read. Save it with *Arcs or *Edges.")
    directed = heading.startswith("*arcs")
    for number, words in lines:
        row = Row(number, words[1:] if words[0].endswith(":") else words)  # "2:" numbers a relation.
        if heading.endswith("list"):
            targets = (_integer(row, place) for place in range(1, len(row.cells)))
            yield from (Edge(number, _integer(row, 0), target, directed) for target in targets)
        else:
            yield Edge(number, _integer(row, 0), _integer(row, 1), directed, _weight(row, weights))


def _matrix_edges(head: Row, lines: list[Row], size: int, first_mode: int) -> Iterator[Edge]:
    """Arcs from rows to columns; or, with a row for each vertex of the first mode, edges to those of the second."""
    count = sum(len(row.cells) for row in lines)
    offset = 0 if count == size * size else first_mode
    rows, columns = offset or size, size - offset
    if lines and (count != rows * columns or any(len(row.cells) > columns for row in lines)):
        raise InputError(f"the matrix below line {head.line} should have {rows:,} rows of {columns:,} numbers.")
    cells = ((row.line, word) for row in lines for word in row.cells)
    for place, (number, word) in enumerate(cells):
        if not re.fullmatch(r"0+\.?0*", word):
            yield Edge(number, place // columns + 1, offset + place % columns + 1, not offset, word)


def _weight(row: Row, weights: str | None) -> str:
    """The value after the two vertices, or after the attribute that `weights` names."""
    rest = row.cells[2:]
    if weights in (None, "ignore", "weight"):
        return rest[0] if rest and not re.match(r"[^\W\d]|\[", rest[0]) else "1"  # Else a colour, a label or a time.
    for name, value in itertools.pairwise(rest):
        if name == weights:
            return value
    raise InputError(f"the edge on line {row.line} has no attribute {weights!r}.")


def _integer(row: Row, place: int) -> int:
    if place >= len(row.cells) or not row.cells[place].isdecimal():
        raise InputError(f"line {row.line} is {' '.join(row.cells)!r:.60}, where vertices' numbers are expected.")
    return int(row.cells[place])


def _probability(edge: Edge) -> float:
    try:
        if 0 <= float(edge.weight) <= 1:
            return float(edge.weight)
    except ValueError:
        pass
    raise InputError(f"line {edge.line} has {edge.weight:.40}, which is not a probability. {IGNORE}")
