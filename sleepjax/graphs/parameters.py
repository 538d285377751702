"""The numbers in regret bounds. Each is exact, or else an upper bound that is labelled as one.

Every function takes whatever `as_family` takes, with `num_arms` for a family that has no size and `key` to seed a
random one. A short search comes first; `time_limit` is the seconds that HiGHS may then spend on closing the gap.
The search and the reading of the graph are not cut short, and can add a few seconds at thousands of arms. With
`time_limit=0` results do not depend on the machine's speed. Above 20,000 arms there is only a greedy bound.
"""

import dataclasses
import heapq
import math
from typing import Literal

import numpy as np

from sleepjax.errors import check_count, check_numbers
from sleepjax.graphs.base import GraphLike, named_matrix
from sleepjax.graphs.matrices import (
    Adjacency,
    dense_if_allowed,
    is_sparse,
    max_probability,
    min_probability,
    with_loops,
)
from sleepjax.graphs.search import (
    TIME_LIMIT,
    Deadline,
    Parameter,
    fewest_cliques,
    heaviest_independent_set,
    lightest_cover,
)

# --- Thresholds, and the observability classes of Alon, Cesa-Bianchi, Dekel and Koren (2015) ---

Observability = Literal["strong", "weak", "unobservable"]
Level = float | np.floating | None  # a threshold; None keeps every edge of positive probability
CLASS_NAMES = {"strong": "strongly observable", "weak": "weakly observable", "unobservable": "not observable"}


class ArmThresholds:
    """How far each arm stays observable as the edges below a threshold are dropped.

    Attributes:
        seen: (K,) the largest threshold at which the arm is observable, or 0 if it never is.
        strong: (K,) the same for strongly observable.
    """

    def __init__(self, matrix: Adjacency) -> None:
        others = with_loops(matrix.copy(), True)
        from_everyone = np.where((others > 0).sum(axis=0) == matrix.shape[0], min_probability(others, 0), 0)
        self.seen = max_probability(matrix, 0).astype(np.float32)
        self.strong = np.minimum(self.seen, np.maximum(matrix.diagonal(), from_everyone))

    def weak_arms(self, level: Level = None) -> np.ndarray:
        """Which arms are observable, but not strongly, at a threshold (by default, in the support)."""
        return at_least(self.seen, level) & ~at_least(self.strong, level)

    def observability(self, level: Level = None) -> Observability:
        """The graph's class at a threshold (by default, of the support)."""
        if at_least(self.strong.min(), level):
            return "strong"
        return "weak" if at_least(self.seen.min(), level) else "unobservable"


def at_least(probabilities: Adjacency, level: Level = None) -> Adjacency:
    """Which probabilities are positive and at least `level`. Compared in float32, so that 0.7 reaches 0.7."""
    return probabilities >= np.float32(level) if level else probabilities > 0


def distinct_probabilities(matrix: Adjacency) -> np.ndarray:
    """The thresholds that give different graphs, ascending: the distinct positive probabilities."""
    entries = matrix.data if is_sparse(matrix) else matrix
    distinct = np.unique(entries[entries > 0]) if matrix.dtype != bool else np.empty(0)
    return distinct if distinct.size else np.ones(1, np.float32)


def support(graph: GraphLike, *, num_arms: int | None = None, key: int = 0) -> Adjacency:
    """The boolean matrix of the edges that have positive probability, in the form that `to_matrix` gives."""
    return dense_if_allowed(at_least(_matrix(graph, num_arms, key)))


def threshold(graph: GraphLike, level: float, *, num_arms: int | None = None, key: int = 0) -> Adjacency:
    """The graph's matrix without the edges of probability below `level`. The others keep their probabilities.

    >>> threshold([[0.75, 0.25], [0.5, 1]], 0.5).tolist()
    [[0.75, 0.0], [0.5, 1.0]]
    """
    check_numbers("The threshold", level, 0, 1, ndim=0)
    matrix = _matrix(graph, num_arms, key)
    return dense_if_allowed(matrix * at_least(matrix, level))


def observability(graph: GraphLike, *, num_arms: int | None = None, key: int = 0) -> Observability:
    """The class of the graph's support: "strong", "weak" or "unobservable".

    An arm is observable if some edge enters it, and strongly so if it has a self-loop or every other arm reveals it.
    The graph takes the class of its worst arm.

    >>> observability([[1, 1, 1], [0, 0, 0], [0, 0, 0]])
    'weak'
    """
    return ArmThresholds(_matrix(graph, num_arms, key)).observability()


# --- The parameters ---


def _matrix(graph: GraphLike, num_arms: int | None, key: int) -> Adjacency:
    return named_matrix(graph, num_arms=num_arms, key=key).probabilities


def independence_number(
    graph: GraphLike, *, num_arms: int | None = None, key: int = 0, time_limit: float = TIME_LIMIT
) -> Parameter:
    """alpha: the most arms with no edge between them in either direction. `members` is the largest such set found.

    On large random graphs the bound can be several times the size of that set.

    >>> independence_number([[1, 1, 0], [0, 1, 1], [0, 0, 1]])
    Parameter(value=2, exact=True, members=(0, 2))
    """
    return heaviest_independent_set(_matrix(graph, num_arms, key) > 0, Deadline.after(time_limit))


def weak_domination_number(
    graph: GraphLike, *, num_arms: int | None = None, key: int = 0, time_limit: float = TIME_LIMIT
) -> Parameter:
    """delta: the fewest arms (`members`) that together reveal every arm that is observable but not strongly so.

    >>> weak_domination_number([[1, 1, 1], [0, 0, 0], [0, 0, 0]])
    Parameter(value=1, exact=True, members=(0,))
    """
    edges = _matrix(graph, num_arms, key) > 0
    return lightest_cover(edges[:, ArmThresholds(edges).weak_arms()], Deadline.after(time_limit))


def clique_cover(
    graph: GraphLike, *, num_arms: int | None = None, key: int = 0, time_limit: float = TIME_LIMIT
) -> Parameter:
    """The fewest cliques (`members`) that partition the arms. A clique needs edges both ways; loops are ignored.

    >>> clique_cover([[1, 1, 1], [1, 1, 0], [0, 0, 1]]).members
    ((0, 1), (2,))
    """
    return fewest_cliques(_matrix(graph, num_arms, key) > 0, Deadline.after(time_limit))


def _weights(matrix: Adjacency, axis: int) -> np.ndarray:
    """1 / the least probability among each arm's entering (axis 0) or leaving (axis 1) edges; 0 if it has none."""
    return 1 / min_probability(matrix, axis).astype(float)


def weighted_independence_number(
    graph: GraphLike, *, num_arms: int | None = None, key: int = 0, time_limit: float = TIME_LIMIT
) -> Parameter:
    """alpha_w: the heaviest independent set by entering edges, plus the heaviest by leaving edges.

    An arm weighs 1 / the least probability among those edges of its own. `members` holds the two sets. The definition
    follows Esposito, Fusco, van der Hoeven and Cesa-Bianchi (2022), but is unchecked against their full text.

    >>> weighted_independence_number([[0.5, 0], [0, 0.25]]).value
    12
    """
    matrix = _matrix(graph, num_arms, key)
    deadline = Deadline.after(time_limit)
    into, out_of = _weights(matrix, 0), _weights(matrix, 1)
    symmetric = np.array_equal(into, out_of)
    entering = heaviest_independent_set(matrix > 0, deadline.share(1 if symmetric else 0.5), into)
    leaving = entering if symmetric else heaviest_independent_set(matrix > 0, deadline, out_of)
    return Parameter(entering + leaving, entering.exact and leaving.exact, (entering.members, leaving.members))


def weighted_domination_number(
    graph: GraphLike, *, num_arms: int | None = None, key: int = 0, time_limit: float = TIME_LIMIT
) -> Parameter:
    """delta_w: the lightest weakly dominating set, an arm weighing 1 / the least probability of an edge leaving it.

    The definition follows Esposito et al. (2022), but is unchecked against their full text.

    >>> weighted_domination_number([[0.5, 0.5, 0.25], [0, 0, 0], [0, 0, 0]]).value
    4
    """
    matrix = _matrix(graph, num_arms, key)
    return lightest_cover(
        matrix[:, ArmThresholds(matrix).weak_arms()] > 0, Deadline.after(time_limit), _weights(matrix, 1)
    )


def sigma(graph: GraphLike, *, num_arms: int | None = None, key: int = 0) -> Parameter:
    """The sum of 1 / p(i, i) over the arms (`members`) that have a self-loop.

    >>> sigma([[0.5, 0], [0, 0.25]]).value
    6
    """
    loops = _matrix(graph, num_arms, key).diagonal().astype(float)
    return Parameter((1 / loops[loops > 0]).sum(), True, np.flatnonzero(loops).tolist())


# --- The best threshold, after Esposito, Fusco, van der Hoeven and Cesa-Bianchi (2022) ---


@dataclasses.dataclass(frozen=True)
class Threshold:
    """A threshold `value`, and the class, deciding `parameter` (alpha or delta) and rate of the graph that it leaves.

    `regret` omits constants and logarithms. Unless `exact` it is an upper bound, and another threshold may be better.
    """

    value: float
    observability: Observability
    parameter: Parameter | None
    regret: float
    exact: bool

    def __float__(self) -> float:
        return self.value


def best_threshold(
    graph: GraphLike,
    horizon: int,
    *,
    weighted: bool = False,
    num_arms: int | None = None,
    key: int = 0,
    time_limit: float = TIME_LIMIT,
) -> Threshold:
    """The threshold e that gives the least regret rate at horizon T, once the edges below e are ignored.

    The rate is sqrt(alpha T / e) if the graph left is strongly observable, and (delta / e)^(1/3) T^(2/3) if weakly.
    With `weighted` it is OTCG's: sqrt(alpha_w T), or delta_w^(1/3) T^(2/3) + sqrt(sigma T). An unobservable graph
    gets its least probability and the rate T.

    >>> best_threshold([[1, 0.01], [0.01, 1]], horizon=10_000).value
    1.0
    """
    horizon = check_count("horizon", horizon)
    deadline = Deadline.after(time_limit)
    matrix = _matrix(graph, num_arms, key)
    limits = ArmThresholds(matrix)
    candidates = distinct_probabilities(matrix)
    if limits.observability() == "unobservable":
        return Threshold(_short_decimal(candidates[0]), "unobservable", None, float(horizon), True)
    # The first `strong` candidates leave the graph strongly observable, and the first `observable` observable.
    # Each of the two stretches is bisected, for as long as a gap between tried candidates may hide a better rate.
    strong, observable = np.searchsorted(candidates, [limits.strong.min(), limits.seen.min()], side="right").tolist()
    tried: dict[int, Threshold] = {}
    gaps: list[tuple[float, int, int, int]] = []  # the least rate between two tried candidates, widest gap first

    def rate_at(index: int) -> Threshold:
        if index not in tried:
            kind = limits.observability(candidates[index])
            seconds = deadline.left / min(observable, 4)
            tried[index] = _assess(matrix, _short_decimal(candidates[index]), kind, horizon, weighted, seconds)
        return tried[index]

    def bracket(low: int, high: int) -> None:
        below = rate_at(low)
        rate_at(high)
        if high - low > 1:
            # alpha and delta only grow with the threshold; the weighted parameters can go either way.
            least = 0 if weighted else _rate(below.observability, below.parameter / candidates[high - 1], horizon)
            heapq.heappush(gaps, (least, low - high, low, high))

    def best() -> Threshold:
        return min(tried.values(), key=lambda found: (found.regret, -found.value))

    def may_improve() -> bool:
        return bool(gaps) and gaps[0][0] < best().regret

    for start, stop in ((0, strong), (strong, observable)):
        if start < stop:
            bracket(start, stop - 1)
    while may_improve() and deadline.left:
        *_, low, high = heapq.heappop(gaps)
        bracket(low, (low + high) // 2)
        bracket((low + high) // 2, high)
    return dataclasses.replace(best(), exact=not may_improve() and all(found.exact for found in tried.values()))


def _short_decimal(level: np.floating) -> float:
    """The shortest decimal that is this float32: 0.7 rather than 0.699999988."""
    return float(str(level))


def _rate(kind: Observability, hardness: float, horizon: int) -> float:
    return math.sqrt(float(hardness) * horizon) if kind == "strong" else math.cbrt(float(hardness) * horizon**2)


def _assess(
    matrix: Adjacency, level: float, kind: Observability, horizon: int, weighted: bool, seconds: float
) -> Threshold:
    """The rate at one threshold, which leaves an observable graph."""
    kept = matrix * at_least(matrix, level)
    if kind == "strong":
        measure = weighted_independence_number if weighted else independence_number
    else:
        measure = weighted_domination_number if weighted else weak_domination_number
    parameter = measure(kept, time_limit=seconds)
    regret = _rate(kind, parameter if weighted else parameter / level, horizon)
    if weighted and kind == "weak":
        regret += math.sqrt(sigma(kept) * horizon)
    return Threshold(level, kind, parameter, regret, parameter.exact)
