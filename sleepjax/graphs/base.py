"""What a graph family is, and how matrices and NetworkX graphs become one."""

import dataclasses
import itertools
import os
from collections.abc import Hashable, Iterable, Sequence, Sized
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_count
from sleepjax.graphs.matrices import (
    MAX_ARMS,
    Adjacency,
    check_matrix,
    check_size,
    dense_if_allowed,
    from_edges,
    from_ranges,
    with_loops,
    with_missing_loops,
)
from sleepjax.protocol.axes import Settings, find_axes

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

GraphLike: TypeAlias = Union["Family", Adjacency, ArrayLike, "pd.DataFrame", "nx.Graph", None]


@dataclasses.dataclass(frozen=True, eq=False)
class Family(Settings):
    """A rule that gives a feedback graph. Subclass it, as a frozen dataclass, and define `matrix`.

    `num_arms` is the graph's size, or None for as many arms as the losses have.

    >>> @dataclasses.dataclass(frozen=True, eq=False)
    ... class Fading(Family):
    ...     scale: float
    ...
    ...     def matrix(self, num_arms, rng):
    ...         places = rng.random(num_arms)
    ...         return np.exp(-abs(places[:, None] - places) / self.scale).astype(np.float32)
    >>> to_matrix(Fading(0.2), num_arms=12, key=3).shape
    (12, 12)
    """

    num_arms: int | None = dataclasses.field(default=None, kw_only=True)

    @property
    def names(self) -> Sequence[Hashable] | None:
        """The arms' names, if they have any."""
        return None

    @property
    def random(self) -> bool:
        """Whether the graph differs between draws. Setting it False lets draws share one matrix."""
        return True

    def matrix(self, num_arms: int, rng: np.random.Generator) -> Adjacency:
        """One draw: entry (i, j) is the probability that playing i reveals j.

        It is a NumPy matrix or a SciPy sparse one. The dtype is bool for a graph that is the same every round and
        float32 otherwise, whatever the draw. All randomness must come from `rng`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define matrix(num_arms, rng).")

    def check(self) -> None:
        if self.num_arms is not None:
            object.__setattr__(self, "num_arms", check_size(self.num_arms))

    def size(self, num_arms: int) -> int:
        """`num_arms`, if this family can have that many."""
        num_arms = check_size(num_arms)
        if self.num_arms not in (None, num_arms):
            raise InputError(f"The graph ({type(self).__name__}) has {self.num_arms} arms, but {num_arms} are needed.")
        return num_arms

    def _fix_size(self, num_arms: int) -> None:
        """Record the size that the other settings imply."""
        object.__setattr__(self, "num_arms", self.size(num_arms))


@dataclasses.dataclass(frozen=True, eq=False)
class Matrix(Family):
    """A given K x K matrix of the probabilities that playing i reveals j, with its diagonal as given.

    `probabilities` is kept as a SciPy CSR array if the graph is large and sparse, and otherwise as a NumPy matrix.
    A DataFrame names the arms, and its columns are matched to its rows by name.

    >>> Matrix([[1, 0.5], [0, 1]], names=["near", "far"]).num_arms
    2
    """

    probabilities: Any
    names: Sequence[Hashable] | None = None
    random = False

    def check(self) -> None:
        super().check()
        probabilities, labels = by_labels("The graph", self.probabilities)
        object.__setattr__(self, "probabilities", check_matrix("The graph", probabilities))
        self._fix_size(self.probabilities.shape[0])
        names = labels if self.names is None else check_names(self.names)
        if names is not None and len(names) != self.num_arms:
            raise InputError(f"The graph has {self.num_arms} arms but {len(names)} names.")
        object.__setattr__(self, "names", names)

    def matrix(self, num_arms: int, rng: np.random.Generator) -> Adjacency:
        self.size(num_arms)
        return self.probabilities


def by_labels(what: str, table: Any) -> tuple[Any, tuple[str, ...] | None]:
    """A DataFrame with its columns in the order of its rows, and its labels unless they count. All else is kept."""
    if not hasattr(table, "iloc") or table.ndim != 2:
        return table, None
    rows, columns = ([str(label) for label in axis] for axis in table.axes)
    numbers = [str(number) for number in range(len(rows))]
    if len(set(rows)) == len(rows) and sorted(rows) == sorted(columns):
        names = numbers if sorted(rows) == sorted(numbers) else rows
        table = table.set_axis(rows).set_axis(columns, axis=1).loc[names, names]
    elif numbers in (rows, columns) or rows == columns or len(rows) != len(columns):
        names = columns if rows == numbers else rows
    else:
        raise InputError(f"{what}'s rows and columns name different arms. Give both the same names.")
    return table, None if names == numbers else tuple(names)


@dataclasses.dataclass(frozen=True, eq=False)
class Bandit(Family):
    """Each arm reveals only itself."""

    random = False

    def matrix(self, num_arms: int, rng: np.random.Generator) -> Adjacency:
        size = self.size(num_arms)
        return from_ranges(size, np.arange(size), 1)


def from_networkx(graph: "nx.Graph", *, self_loops: bool | None = None, probability: str | None = None) -> Matrix:
    """A NetworkX graph as a family, with its nodes in sorted order and their names kept.

    Args:
        graph: an undirected edge reveals both ways.
        self_loops: by default a node for which the graph lists no loop gets a certain one. With True, so does a node
            whose loop has probability 0. With False, none is added.
        probability: the edge attribute that holds each edge's probability. Without it, edges are certain.
    """
    names = sorted_nodes(graph)
    return from_edge_list(names, *networkx_edges(graph, names, probability), graph.is_directed(), self_loops)


def as_family(graph: GraphLike) -> Family:
    """`graph` as a family: it may be None (bandit feedback), a matrix, a NetworkX graph or a family."""
    if isinstance(graph, Family):
        return graph
    if graph is None:
        return Bandit()
    if isinstance(graph, type) and issubclass(graph, Family):
        raise InputError(f"The graph is the class {graph.__name__}: call it, as in {graph.__name__}().")
    if isinstance(graph, str | os.PathLike):
        raise InputError(f"The graph is the text {str(graph)!r}. Read a file with sj.graphs.load(path).")
    return from_networkx(graph) if hasattr(graph, "is_directed") else Matrix(graph)


def to_matrix(graph: GraphLike, *, num_arms: int | None = None, key: int = 0) -> Adjacency:
    """One checked matrix from anything that `as_family` takes. `key` seeds a random family.

    It is a NumPy matrix up to 20,000 arms, and a SciPy CSR array above that.

    >>> to_matrix(None, num_arms=2).tolist()
    [[True, False], [False, True]]
    """
    return dense_if_allowed(named_matrix(graph, num_arms=num_arms, key=key).probabilities)


def named_matrix(graph: GraphLike, *, num_arms: int | None = None, key: int = 0) -> Matrix:
    """As `to_matrix`, but keeping the arms' names, and a sparse graph sparse."""
    if axis := next(find_axes(graph), None):
        raise InputError(f"The graph is swept over {axis.name!r}, but one graph is needed here.")
    family = as_family(graph)
    size = family.num_arms if num_arms is None else num_arms
    if size is None:
        raise InputError(f"{type(family).__name__} has no size of its own: give num_arms=.")
    size = family.size(size)
    rng = np.random.default_rng(check_count("key", key, low=0))
    return family if type(family) is Matrix else Matrix(family.matrix(size, rng), family.names, num_arms=size)


# --- From edges between named nodes, as NetworkX and files have them, to a `Matrix` ---


def check_names(names: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """`names` as a tuple, if a graph can have that many arms."""
    if not isinstance(names, Iterable):
        raise InputError(f"The nodes must be listed, as in range(50), not given as {names!r:.60}.")
    if isinstance(names, Sized):
        check_size(len(names))
    listed = tuple(itertools.islice(names, MAX_ARMS + 1))
    check_size(len(listed))
    return listed


def sorted_nodes(nodes: Iterable[Hashable]) -> list[Hashable]:
    names: list = list(set(check_names(nodes)))
    try:
        return sorted(names)
    except TypeError:  # nodes of several types
        return sorted(names, key=lambda node: (type(node).__name__, str(node)))


def from_edge_list(
    names: Sequence[Hashable],
    ends: np.ndarray,
    chances: np.ndarray | None,
    directed: bool | np.ndarray,
    self_loops: bool | None,
) -> Matrix:
    """The graph of these edges, in which an edge may be repeated only with the same probability.

    Args:
        ends: (2, edges) sources and targets, as indices into `names`.
        chances: (edges,) probabilities, or None if all are certain.
        directed: a bool, or (edges,) of them. An edge that is not directed reveals both ways.
        self_loops: as for `from_networkx`.
    """
    size = len(names)
    back = ~np.broadcast_to(directed, ends.shape[1])  # the edges that also go the other way
    sources, targets = np.append(ends, ends[::-1, back], axis=1)
    if chances is None:
        matrix = from_edges(size, sources, targets)
    else:
        chances = np.append(chances, chances[back]).astype(np.float32)
        _, first, edge = np.unique(sources.astype(np.int64) * size + targets, return_index=True, return_inverse=True)
        if (clash := chances != chances[first][edge]).any():
            source, target = names[sources[clash.argmax()]], names[targets[clash.argmax()]]
            raise InputError(f"the edge from {source!r} to {target!r} is given again with another probability.")
        matrix = from_edges(size, sources[first], targets[first], chances[first])
    if self_loops is None:
        listed = np.bincount(sources[sources == targets], minlength=size) > 0
        matrix = with_loops(matrix, matrix.diagonal() + ~listed)
    return Matrix(with_missing_loops(matrix) if self_loops else matrix, names)


def networkx_edges(
    graph: "nx.Graph", names: Sequence[Hashable], probability: str | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The `ends` and `chances` for `from_edge_list`. The latter are in the attribute called `probability`."""
    arm = {name: index for index, name in enumerate(names)}
    ends = np.fromiter((arm[end] for edge in graph.edges() for end in edge), np.int32).reshape(-1, 2).T
    if probability is None:
        return ends, None
    return ends, np.array([_edge_probability(edge, probability) for edge in graph.edges(data=probability)], np.float32)


def _edge_probability(edge: tuple[Hashable, Hashable, float | str | None], attribute: str) -> float:
    source, target, value = edge
    if value is None:
        raise InputError(f"the edge from {source!r} to {target!r} has no attribute {attribute!r}.")
    try:
        chance = float(value)
    except (TypeError, ValueError):
        chance = np.nan
    if not 0 <= chance <= 1:
        raise InputError(f"the edge from {source!r} to {target!r} has {attribute} {value!r:.40}, not a probability.")
    return chance
