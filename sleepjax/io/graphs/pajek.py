"""Reading Pajek networks of one or two modes. NetworkX reads only one section of edges, and only one mode."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sleepjax.errors import InputError
from sleepjax.graphs.edge_list import EdgeList, node_names
from sleepjax.graphs.matrices import check_size
from sleepjax.io.graphs.edge_sheets import IGNORE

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


def read_pajek(text: str, weights: str | None) -> EdgeList:
    """The edges of all sections. `*Vertices n m` declares two modes, of which the first has m vertices."""
    (head, *vertices), *sections = _sections(text)
    size = check_size(_whole(head, 1))
    first_mode = _whole(head, 2) if len(head.words) > 2 and head.words[2].isdecimal() else 0
    if first_mode > size:
        raise InputError(f"line {head.number} puts {first_mode:,} of its {size:,} vertices in the first mode.")
    first_mode = 0 if first_mode == size else first_mode
    labels = {_whole(line, 0): line.words[1] for line in vertices if len(line.words) > 1}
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
    chances = None if weights == "ignore" else np.array([_chance(edge) for edge in edges], np.float32)
    return EdgeList(names, sources, targets, chances, np.array([edge.directed for edge in edges], bool)).among(names)


def _sections(text: str) -> list[list[Line]]:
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
        line = Line(number, words[words[0].endswith(":") :])  # "2:" numbers a relation.
        if heading.endswith("list"):
            targets = (_whole(line, place) for place in range(1, len(line.words)))
            yield from (Edge(number, _whole(line, 0), target, directed) for target in targets)
        else:
            yield Edge(number, _whole(line, 0), _whole(line, 1), directed, _weight(line, weights))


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


def _whole(line: Line, place: int) -> int:
    if place >= len(line.words) or not line.words[place].isdecimal():
        raise InputError(f"line {line.number} is {' '.join(line.words)!r:.60}, where vertices' numbers are expected.")
    return int(line.words[place])


def _chance(edge: Edge) -> float:
    try:
        if 0 <= float(edge.weight) <= 1:
            return float(edge.weight)
    except ValueError:
        pass
    raise InputError(f"line {edge.line} has {edge.weight:.40}, which is not a probability. {IGNORE}")
