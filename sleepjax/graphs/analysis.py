"""The table of graph parameters that a learner is given. Work is counted, never timed, so it is reproducible."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.graphs.base import by_labels
from sleepjax.graphs.matrices import (
    Adjacency,
    arrays_of,
    check_matrix,
    count_edges,
    dense,
    is_sparse,
    max_probability,
    to_csr,
)
from sleepjax.graphs.parameters import ArmThresholds, at_least, distinct_probabilities
from sleepjax.graphs.search import MAX_ENTRIES, Deadline, heaviest_independent_set, lightest_cover
from sleepjax.hashing import hash_of
from sleepjax.protocol.learner import THRESHOLDS, Analysis

SIMPLEX_STEPS = 2_000
BALANCING_STEPS = 100
BALANCING_WORK = 4 * 10**8  # edges x steps
EVEN_ARMS = 100
LARGE_ARMS = 5_000  # above it there is no linear programme, and only thresholds at which the class changes are tried


def analyse(matrix: Adjacency | ArrayLike) -> Analysis:
    """The parameters of a K x K matrix of edge probabilities, as read-only arrays. Results are cached by content.

    Of more than 16 distinct probabilities it takes the least, the largest that leaves the graph strongly observable,
    the largest that leaves it observable, and (up to 5,000 arms) others spread geometrically. Every search stops after
    a fixed number of steps, and then gives an upper bound.

    >>> float(analyse(np.eye(3)).independence[0])
    3.0
    """
    matrix, _ = by_labels("The graph", matrix)
    matrix = check_matrix("The graph", matrix)
    slot = _cache_slot(matrix.shape[0], *map(hash_of, arrays_of(matrix)))
    if not slot:
        slot.append(_analyse(matrix))
    return slot[0]


@functools.lru_cache(maxsize=8192)
def _cache_slot(size: int, *hashes: str) -> list[Analysis]:
    """Where a matrix's analysis is kept. Keyed by hash, so that the cache holds no matrix."""
    return []


def _analyse(matrix: Adjacency) -> Analysis:
    size = matrix.shape[0]
    limits = ArmThresholds(matrix)
    thresholds = choose_thresholds(distinct_probabilities(matrix), limits, THRESHOLDS if size <= LARGE_ARMS else 3)
    independence = np.zeros(len(thresholds), np.float32)
    dominating = np.zeros((len(thresholds), size), bool)
    for row, level in enumerate(thresholds):
        edges = at_least(matrix, level)
        independence[row] = heaviest_independent_set(edges, Deadline()).value
        dominating[row, list(lightest_cover(edges[:, limits.weak_arms(level)], Deadline()).members)] = True
    independence = np.minimum.accumulate(independence[::-1])[::-1]  # a bound for fewer edges holds for more
    rows = np.minimum(np.arange(THRESHOLDS), len(thresholds) - 1)
    analysis = Analysis(
        threshold=thresholds[rows],
        observable=thresholds[rows] <= limits.seen.min(),
        strong=thresholds[rows] <= limits.strong.min(),
        independence=independence[rows],
        dominating=dominating[rows],
        cover=fractional_cover(matrix),
    )
    for array in analysis:
        array.flags.writeable = False
    return analysis


def choose_thresholds(candidates: np.ndarray, limits: ArmThresholds, most: int) -> np.ndarray:
    """At most `most` of the candidates: the least, the last of each class, and others spread geometrically."""
    if len(candidates) <= most:
        return candidates
    observable = int(np.searchsorted(candidates, limits.seen.min(), side="right"))
    if observable:  # higher thresholds leave an arm unseen, so they only fill spare rows
        candidates = candidates[: max(observable, most)]
    chosen = set(np.searchsorted(candidates, np.array([0, limits.strong.min(), limits.seen.min()])).tolist())
    logs = np.log(candidates, dtype=float)
    distance = functools.reduce(np.minimum, (np.abs(logs - logs[index]) for index in chosen))
    while len(chosen) < most:
        farthest = int(distance.argmax())
        chosen.add(farthest)
        distance = np.minimum(distance, np.abs(logs - logs[farthest]))
    return candidates[sorted(chosen)]


def fractional_cover(matrix: Adjacency) -> np.ndarray:
    """The plays z of least total for which z @ matrix is at least 1 at every arm that can be seen.

    Up to `EVEN_ARMS` arms it is the most even of several such z, so the numbering of the arms does not matter.
    Where the linear programme is too large, the plays still suffice but their total may not be the least.
    """
    size = matrix.shape[0]
    chances = matrix[:, max_probability(matrix, 0) > 0]
    if not chances.shape[1]:
        return np.zeros(size, np.float32)
    plays = _cover_by_simplex(chances) if count_edges(chances) <= MAX_ENTRIES and size <= LARGE_ARMS else None
    if plays is None:
        chances = chances.astype(np.float32, copy=False)
        plays = _cover_by_reweighting(chances)
    elif size <= EVEN_ARMS:
        plays = _most_even_cover(plays, dense(chances))
    seen = plays @ chances if is_sparse(chances) else np.einsum("i,ij->j", plays, chances)  # no copy in float64
    return (plays / seen.min()).astype(np.float32)


def _cover_by_simplex(chances: Adjacency) -> np.ndarray | None:
    from scipy import optimize, sparse

    # Each constraint is scaled by its largest coefficient, since HiGHS drops tiny ones.
    best = max_probability(chances, 0).astype(float)
    if not is_sparse(chances) and len(chances) <= 200:  # dense input is quicker to hand over
        table = chances.T / -best[:, None]
    else:
        table = sparse.diags_array(-1 / best) @ to_csr(chances).T
    options = {"maxiter": SIMPLEX_STEPS, "presolve": False}
    result = optimize.linprog(np.ones(chances.shape[0]), table, -1 / best, method="highs-ds", options=options)
    return np.maximum(result.x, 0) if result.success else None


def _most_even_cover(plays: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The sufficient plays of least norm that total no more than `plays`: a least-distance programme, by its dual."""
    from scipy import optimize

    size = len(plays)
    total = plays.sum()
    best = chances.max(axis=0).astype(float)
    limits = np.concatenate([1 / (best * total), np.zeros(size), [-1 - 1e-6]])
    system = np.vstack([np.column_stack([chances / best, np.eye(size), -np.ones(size)]), limits])
    aim = np.eye(size + 1)[-1]
    residual = system @ optimize.lsq_linear(system, aim, (0, np.inf), method="bvls", tol=1e-14).x - aim
    shares = -residual[:-1] / residual[-1]
    even = total * np.where(shares > 1e-9, shares, 0)
    solved = (even @ chances).min() * total >= even.sum() * (1 - 1e-5) > 0  # not if chances are 10^9 times apart
    return even if solved else plays


def _cover_by_reweighting(chances: Adjacency) -> np.ndarray:
    """Shares of play, moved step by step towards the arms that reveal whatever is seen least."""
    shares = np.full(chances.shape[0], 1 / chances.shape[0], np.float32)
    steps = min(BALANCING_STEPS, BALANCING_WORK // count_edges(chances) + 10)
    for sharpness in np.geomspace(1, 50, steps).tolist():
        seen = shares @ chances
        worth = chances @ (seen.min() / seen) ** sharpness
        shares = np.maximum(shares * (worth / worth.max()) ** (1 / sharpness), 1e-12)
        shares /= shares.sum()
    return shares.astype(float)
