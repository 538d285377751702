"""The options of `sj.graphs.load`, and graphs in tables: a row for each edge, or a K x K matrix."""

import dataclasses
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from sleepjax.errors import InputError
from sleepjax.graphs.base import Matrix, from_edge_list, sorted_nodes
from sleepjax.graphs.matrices import Adjacency, count_edges, with_missing_loops
from sleepjax.io.dialect import SOURCE_WORDS, TARGET_WORDS
from sleepjax.io.files import Refusal, TextOptions
from sleepjax.io.formats import read_table
from sleepjax.io.sheet import Column, Sheet, name_key

Found: TypeAlias = tuple[Matrix, str]  # a graph, and in words for the user what it was made from and how that was read


@dataclasses.dataclass(frozen=True)
class GraphOptions(TextOptions):
    """`sj.graphs.load`'s options. Every format ends in `graph_of_edges` or `graph_of_matrix`, which apply them."""

    inline_comments = pairs_are_data = True
    kind: str | None = None
    directed: bool | None = None
    self_loops: bool | None = None
    weights: str | None = None
    nodes: Sequence[Hashable] | None = None
    named: bool = False

    def graph_of_edges(
        self,
        how: str,
        names: Sequence[Hashable],
        ends: np.ndarray,
        chances: np.ndarray | None,
        directed: bool | np.ndarray,
    ) -> Found:
        """The graph of a file's edges. `how` is as in a `Sheet`, and `from_edge_list` explains the rest."""
        if self.directed and ends.size and not np.any(directed):
            raise InputError("it declares its edges undirected, so directed=True has no direction to go by.")
        directed = False if self.directed is False else directed
        if self.nodes is not None:
            arm = {name: index for index, name in enumerate(sorted_nodes(self.nodes))}
            if absent := [name for name in names if name not in arm]:
                raise InputError(f"it has the node {absent[0]!r}, which is not in nodes=.")
            names, ends = list(arm), np.array([arm[name] for name in names], np.int32)[ends]
        graph = from_edge_list(names, ends, chances, directed, self.self_loops)
        way = "directed" if np.all(directed) else "partly directed" if np.any(directed) else "undirected"
        edges = "edges with probabilities" if chances is not None and (chances < 1).any() else "edges"
        loops = "no self-loops" if self.self_loops is False else "self-loops"
        return graph, f"{ends.shape[1]:,} {way} {edges}, {loops} added; read as {how}"

    def graph_of_matrix(self, how: str, matrix: Adjacency, names: Sequence[Hashable] | None = None) -> Found:
        graph = Matrix(matrix, names)
        if self.nodes is not None:
            raise InputError("nodes= is for edge lists, and this is a matrix.")
        if self.directed is False and count_edges(graph.probabilities != graph.probabilities.T):
            raise InputError("directed=False needs a symmetric matrix, and this one is not.")
        if self.self_loops:
            graph = Matrix(with_missing_loops(graph.probabilities.copy()), names)
        loops = "self-loops added" if self.self_loops else "its diagonal as given"
        return graph, f"a matrix with {loops}; read as {how}"

    def check_no_column(self) -> None:
        if self.weights not in (None, "ignore"):
            raise InputError(f"weights={self.weights!r} names a column of an edge list, and this is a matrix.")


def read_graph_table(file: Path, options: GraphOptions) -> Found:
    def read(as_text: Sequence[int] = ()) -> Sheet:
        return read_table(file, options, [None if options.weights == "ignore" else options.weights], as_text)

    sheet = read()
    if len(sheet.columns) > 2 and sheet.columns[-1].levels and options.kind != "edges" and options.weights != "ignore":
        sheet.check_not_only_names()
    if options.kind == "matrix" or (options.kind is None and _holds_matrix(sheet, options.weights)):
        return _read_matrix(sheet, options)
    return _read_edges(sheet, read, options)


# --- Edge lists ---

PROBABILITY_WORDS = ("p", "prob", "probability", "probabilities", "chance", "reliability", "weight", "pdr", "prr")
IGNORE = "Pass weights='ignore' to make every edge certain."
_DIRECTIONS = {"directed": True, "undirected": False, "mutual": False}  # in Gephi's Type column
_ANSWERS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}  # in one called Directed
_MENTION = re.compile(r"\b(un|non|not)?[- ]?directed\b(\W*\b(?:false|no)\b|\s*[:=]\s*0\b)?")


def _read_edges(sheet: Sheet, read_again: Callable[..., Sheet], options: GraphOptions) -> Found:
    """The graph of the edges in `sheet`, which `read_again` gives with some columns as text."""
    if any(re.match(r"bip\b", line) for line in _comment_texts(sheet)):
        raise InputError("it declares itself bipartite, so one number names two nodes. Give them names apart.")
    source, target, others = _edge_columns(sheet)
    direction = next((column for column in others if _directions(column)), None)
    chance = _probability_column(sheet, [column for column in others if column is not direction], options.weights)
    names, ends = _nodes(sheet, read_again, (source, target), options)
    if not _named_ends(sheet):
        _refuse_row_of_counts(sheet, options)
    chances = None if chance is None else _read_probabilities(sheet, [chance])[:, 0].astype(np.float32)
    if options.directed is not None:
        return options.graph_of_edges(sheet.how, names, ends, chances, options.directed)
    ways = np.full(len(sheet), np.nan) if direction is None else np.array(_directions(direction), float)
    if (blank := np.isnan(ways)).any():
        ways[blank] = _default_direction(sheet, ends[:, blank], chances is not None)
    return options.graph_of_edges(sheet.how, names, ends, chances, ways == 1)


def _columns_named(columns: Iterable[Column], words: tuple[str, ...]) -> list[Column]:
    return [column for column in columns if column.name_key in words]


def _named_ends(sheet: Sheet) -> list[Column]:
    """The source and the target, if the header has words for both. `start` and `end` come last: they may be times."""
    by_name = {column.name_key: column for column in reversed(sheet.columns)}
    sources, targets = ([by_name[word] for word in words if word in by_name] for words in (SOURCE_WORDS, TARGET_WORDS))
    return [sources[0], targets[0]] if sources and targets else []


def _cell_texts(column: Column) -> list[str]:
    """Each cell as text, and "" where it is missing."""
    if column.levels is None:
        return ["" if np.isnan(value) else f"{value:.17g}" for value in column.values]
    return ["" if code < 0 else column.levels[code] for code in column.values]


def _read_probabilities(sheet: Sheet, columns: list[Column]) -> np.ndarray:
    values = sheet.numbers(columns)
    if (outside := (values < 0) | (values > 1)).any():
        where = sheet.where(outside.any(axis=1))
        raise _no_probabilities(f"{where} has {values[outside][0]:.12g}, which is not a probability.")
    return values


def _no_probabilities(cause: str, other_fix: str = "") -> Refusal:
    return Refusal(f"{cause} {IGNORE} {other_fix}".strip(), assume={"weights": "ignore"})


def _edge_columns(sheet: Sheet) -> tuple[Column, Column, list[Column]]:
    """The source, the target and the other columns: by name where the header gives names, else in that order."""
    columns = sheet.columns[1:] if sheet.has_row_names() else sheet.columns
    columns = [column for column in columns if column.levels != ("{}",)]  # NetworkX writes {} for no attributes.
    if not (ends := _named_ends(sheet)):
        if len(columns) < 2:
            raise InputError("an edge list has `src dst` or `src dst p` on each line, not one cell.")
        chances = _columns_named(columns, PROBABILITY_WORDS)[: len(columns) - 2]
        ends = [column for column in columns if column not in chances][:2]
    return ends[0], ends[1], [column for column in columns if column not in ends]


def _directions(column: Column) -> list[bool | None]:
    """Whether each edge is directed, or None where its cell is blank. The list is empty for any other column."""
    is_called = column.name_key in ("directed", "isdirected")
    meanings = _DIRECTIONS | _ANSWERS if is_called else _DIRECTIONS
    words = {text: name_key(text) for text in (set(_cell_texts(column)) if is_called else column.levels or ())}
    if not any(words.values()) or not set(words.values()) <= {"", *meanings}:
        return []
    return [meanings.get(words.get(text, "")) for text in _cell_texts(column)]


def _is_all_ones(column: Column) -> bool:
    """Whether the column is the weight that programs write for a graph that has none."""
    return column.levels is None and bool((column.values == 1).all())


def _probability_column(sheet: Sheet, others: list[Column], weights: str | None) -> Column | None:
    if weights is not None:
        return None if weights == "ignore" else sheet.find(weights)
    others = [column for column in others if not column.missing.all()]
    called = _columns_named(others, PROBABILITY_WORDS)
    if len(called) == 1:
        return None if called[0].name_key == "weight" and _is_all_ones(called[0]) else called[0]
    if _named_ends(sheet):  # then words and ids beside the nodes are plainly no probabilities
        numeric = [column for column in others if column.levels is None or sheet.is_mostly_numbers(column)]
        others = [column for column in numeric if column.name_key != "id"]
    if not others or (not called and all(map(_is_all_ones, others))):
        return None
    names_are_comment = any(line.startswith(("#", "%")) for line in sheet.comments[-1:])
    has_header = others[0].name is not None and (_named_ends(sheet) or not names_are_comment)
    if len(others) == 1 and not has_header and (others[0].levels is None or sheet.is_mostly_numbers(others[0])):
        return others[0]
    raise _no_probabilities(
        f"beside the two nodes it has {' and '.join(map(str, others[:5]))}.",
        f"Or name the column of probabilities, as in weights={str(others[0].handle)!r}.",
    )


def _nodes(
    sheet: Sheet, read_again: Callable[..., Sheet], ends: tuple[Column, Column], options: GraphOptions
) -> tuple[list[Hashable], np.ndarray]:
    """The nodes, which are whole numbers or names, in sorted order; and the places of the sources and the targets."""
    for end in () if options.named else ends:
        if sheet.is_mostly_numbers(end):
            error = sheet.not_a_number(end, "Pass named=True if the nodes mix names and numbers.")
            raise Refusal(str(error), assume={"named": True})
        if (fractional := end.values > np.floor(end.values)).any():
            raise InputError(
                f"{sheet.where(fractional)} has the node {end.values[fractional][0]:g}. A matrix must be square, and "
                "nodes are whole numbers or names; named=True reads them all as names."
            )
    if not options.named and all(end.levels is None and (np.abs(end.values) < 2**53).all() for end in ends):
        found, places = np.unique(np.concatenate([end.values for end in ends]).astype(np.int64), return_inverse=True)
        nodes: list[Hashable] = [*map(int, found)]
        return nodes, places.astype(np.int32).reshape(2, -1)
    if any(end.levels is None for end in ends):
        sheet = read_again(tuple(end.position for end in ends))
    code: dict[str, int] = {}
    codes = np.array(
        [code.setdefault(text, len(code)) for end in ends for text in _cell_texts(sheet.columns[end.position])]
    )
    if "" in code:
        raise InputError(f"{sheet.where((codes == code['']).reshape(2, -1).any(axis=0))} lacks a node.")
    column = Column.of_texts(0, "nodes", codes, list(code)).with_one_spelling(options.spellings)
    return list(column.levels or ()), column.values.reshape(2, -1)


def _refuse_row_of_counts(sheet: Sheet, options: TextOptions) -> None:
    """Refuse a first row that could as well give the numbers of nodes and edges."""
    columns = sheet.columns
    if options.header is not None or options.skip is not None or sheet.lines is None or len(sheet) < 3:
        return
    if len(columns) > 3 or any(column.levels is not None for column in columns[:2]):
        return
    first = [float(column.values[0]) for column in columns if column.levels is None]
    rest = np.concatenate([column.values[1:] for column in columns[:2]])
    for place in (place for place, value in enumerate(first) if value == len(sheet) - 1):
        # The other number counts the nodes; or, in "rows columns entries", the other two do.
        sizes = first[:2] if place == 2 else [first[1 - place]]
        if min(sizes) >= max(rest.max(), len(np.unique(rest))):
            raise Refusal(
                f"line {sheet.lines[0]} may be an edge, or may count {sizes[0]:.0f} nodes and {len(sheet) - 1} edges. "
                f"Pass skip={sheet.lines[0]} if it is counts (and nodes= if some have no edge), or header=False if "
                "not.",
                assume={"skip": sheet.lines[0]},
            )


def _comment_texts(sheet: Sheet) -> list[str]:
    return [comment.casefold().lstrip("#%/ \t\"'") for comment in sheet.comments]


def _default_direction(sheet: Sheet, ends: np.ndarray, has_probabilities: bool) -> bool:
    """Whether the edges with these `ends` are directed, by the comments above them or else by their form.

    A comment that begins with a direction declares it. One that only mentions a direction counts as evidence.
    """
    declared: set[bool] = set()
    mentioned: set[bool] = set()
    for line in _comment_texts(sheet):
        if konect := re.match(r"(sym|asym)\b", line):
            declared.add(konect[1] == "asym")
        for found in _MENTION.finditer(line):
            is_directed = bool(found[1]) == bool(found[2])  # as in "directed", or "undirected: false"
            (declared if found.start() == 0 else mentioned).add(is_directed)
    readings = declared or mentioned | {has_probabilities}
    cause = "its first lines leave in doubt whether"
    if not declared and not has_probabilities:
        mutual, pairs = _count_mutual(ends)
        if mutual == pairs:
            return False  # Both readings give the same graph.
        if mutual:  # A directed graph looks like this, and so does an undirected one with some edges repeated.
            readings = mentioned or {True, False}
            cause = f"it lists {mutual:,} of its {pairs:,} pairs both ways, which leaves in doubt whether"
    if len(readings) > 1:
        raise Refusal(f"{cause} it is directed. Pass directed=True or directed=False.", assume={"directed": True})
    return readings.pop()


def _count_mutual(ends: np.ndarray) -> tuple[int, int]:
    """How many pairs of different nodes are listed both ways, and how many are listed at all."""
    sources, targets = ends[:, ends[0] != ends[1]].astype(np.int64)
    pairs = np.minimum(sources, targets) * (int(ends.max()) + 1) + np.maximum(sources, targets)
    arcs = np.sort(2 * pairs + (sources < targets))
    is_new_pair = np.diff(arcs // 2, prepend=-1) > 0
    return int((np.diff(arcs, prepend=-1) > 0).sum() - is_new_pair.sum()), int(is_new_pair.sum())


# --- Matrices ---


def _holds_matrix(sheet: Sheet, weights: str | None) -> bool:
    """Whether the table is a matrix. A small square one that could as well be a list of edges is refused."""
    width = len(sheet.columns)
    names = {column.name for column in sheet.columns[1:]}
    if _has_node_names(sheet) or (len(names & set(sheet.columns[0].levels or ())) > 1 and not _named_ends(sheet)):
        return True
    if width != len(sheet):  # a wide table is a faulty matrix, unless its header or its user says otherwise
        return width - sheet.has_row_names() > 4 and not _named_ends(sheet) and weights is None
    if any(column.levels is not None for column in sheet.columns) or (_named_ends(sheet) and width <= 4):
        return width > 4 and not _named_ends(sheet)
    if width not in (2, 3, 4):
        return True
    values = sheet.numbers(sheet.columns)
    pairs = values[:, :2]
    if (pairs != np.round(pairs)).any():
        return True
    like_counts = weights and width > 2 and ((values == values.T).all() or not values.diagonal().any())
    if pairs.max() > 1 and not like_counts:
        return False
    if pairs.max() <= 1 and (width == 4 or len(np.unique(pairs, axis=0)) < width):
        return True
    if width == 3 and np.isin(values, (0, 1)).all():
        return True
    raise InputError(f"it could be a {width} x {width} matrix or {width} edges. Pass kind='matrix' or kind='edges'.")


def _has_node_names(sheet: Sheet) -> bool:
    """Whether the table is a square matrix after a first column that names its rows."""
    first, rest = sheet.columns[0], sheet.columns[1:]
    if len(rest) != len(sheet) or (rest[0].levels is not None and not sheet.is_mostly_numbers(rest[0])):
        return False
    if set(_cell_texts(first)) == {column.name for column in rest}:
        return True
    return not _named_ends(sheet) and (first.levels is not None or sheet.has_row_names())


def _read_matrix(sheet: Sheet, options: GraphOptions) -> Found:
    """The matrix, in the order of its rows. With `weights="ignore"` every entry but 0 is a certain edge."""
    labelled = _has_node_names(sheet)
    columns = sheet.columns[1:] if labelled else sheet.columns
    if not labelled and columns[0].levels is not None and not sheet.is_mostly_numbers(columns[0]):
        raise InputError(f"it names {len(sheet):,} rows and {len(columns) - 1:,} columns, so is not a square matrix.")
    if len(columns) != len(sheet):
        raise InputError(
            f"{len(sheet):,} rows of {len(columns):,} cells are not a square matrix. If each row is an edge, pass "
            "weights='ignore' to read its first two cells."
        )
    options.check_no_column()
    matrix = sheet.numbers(columns) != 0 if options.weights else _read_probabilities(sheet, columns)
    names = [column.name or "" for column in columns] if columns[0].name is not None else None
    if labelled:
        rows = _cell_texts(sheet.columns[0])
        if names is not None and set(names) != set(rows):
            spelling = {row.casefold(): row for row in rows}
            names = [spelling.get(name.casefold(), name) for name in names]
        numbered = names == [str(index) for index in range(len(rows))] and not set(names) & set(rows)
        if len(set(rows)) < len(rows) or (names is not None and not numbered and set(names) != set(rows)):
            raise InputError("the rows and the columns of the matrix must name the same nodes, once each.")
        if names is not None and not numbered:
            position = {name: index for index, name in enumerate(names)}
            matrix = matrix[:, [position[name] for name in rows]]
        names = rows
    if names is not None and all(name.isdecimal() for name in names):
        return options.graph_of_matrix(sheet.how, matrix, [int(name) for name in names])
    return options.graph_of_matrix(sheet.how, matrix, names)
