"""Observability, independence and weak domination of a traced graph, at its best threshold.

`sleepjax.graphs` finds these on the host, for a known graph. The searches here run inside a compiled learner, on the
graph that it has estimated. Up to `EXACT_ARMS` they try every subset of the arms. Above, they are greedy at `GRID`
thresholds and give upper bounds. Ties are broken at random, so no result depends on how the arms are numbered.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.branching import either
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.weights import seen_chances
from sleepjax.protocol.arrays import arms, pack, take, unpack
from sleepjax.protocol.randomness import uniform

EXACT_ARMS = 12
GRID = 16
_BALANCING_STEPS = 200

# The searches share one key, and draw from different streams of it.
_TIE_STREAM = 1
_GREEDY_STREAM = 2  # and the next GRID - 1
_CLIQUE_STREAM = _GREEDY_STREAM + GRID


def self_loops(graph: Array) -> Array:
    """The diagonal, found without indexing."""
    return jnp.where(jnp.eye(len(graph), dtype=bool), graph, 0).max(0)


def strong_limits(graph: Array) -> Array:
    """For each arm, the largest threshold at which it is strongly observable; 0 if there is none."""
    diagonal = jnp.eye(len(graph), dtype=bool)
    from_all_others = jnp.where(diagonal, graph.max(0)[None, :], graph).min(0)
    return jnp.maximum(self_loops(graph), from_all_others)


def observable_limit(graph: Array) -> Array:
    """The largest threshold at which some edge enters every arm; 0 if there is none."""
    return graph.max(0).min()


def leaving_weights(graph: Array, threshold: Array) -> Array:
    """The paper's w_out: 1 / the least probability among an arm's kept out-edges, or infinity if it has none."""
    least = jnp.where(graph >= threshold, graph, jnp.inf).min(1)
    return jnp.where(jnp.isfinite(least), 1 / least, jnp.inf)


def grid_threshold(graph: Array, low: Array, high: Array, index: Array) -> Array:
    """Threshold `index` of `GRID`, spread geometrically from `high` down to `low` and moved up to an edge's value."""
    threshold = high * (low / jnp.maximum(high, 1e-30)) ** (index / (GRID - 1))
    return jnp.where(graph >= threshold * (1 - 1e-6), graph, high).min().clip(max=high)


def _subset(number: Array, size: int) -> Array:
    """The subset of `size` arms whose members are the set bits of `number`, as a mask."""
    return (number >> arms(size)) & 1 == 1


class Independence(NamedTuple):
    """An independence number, and the threshold at which the graph has it. Both are float32 scalars."""

    alpha: Array
    threshold: Array


def least_independence(graph: Array, ceiling: Array, key: Array) -> Independence:
    """The threshold up to `ceiling` with the least alpha / threshold (the highest, if several tie), and its alpha."""
    size = len(graph)
    links = jnp.where(jnp.eye(size, dtype=bool), 0, jnp.maximum(graph, graph.T))
    if size <= EXACT_ARMS:
        return _exact_independence(links, ceiling)

    def attempt(index: Array, best: Independence) -> Independence:
        threshold = grid_threshold(graph, ceiling / size, ceiling, index)  # below that, not even alpha = 1 could win
        found = Independence(_clique_cover_size(links >= threshold, key), threshold)
        return either(found.alpha * best.threshold < best.alpha * threshold, found, best)

    return lax.fori_loop(jnp.int32(0), jnp.int32(GRID), attempt, Independence(jnp.float32(size), ceiling))


def _exact_independence(links: Array, ceiling: Array) -> Independence:
    """For each n, find the largest threshold at which alpha <= n, which is where every set of n + 1 arms has a link."""
    size = len(links)

    def lower_for_subset(number: Array, thresholds: Array) -> Array:
        members = _subset(number, size)
        strongest_link = jnp.where(members[:, None] & members[None, :], links, 0).max()
        affected = arms(size) + 2 == members.sum(dtype=jnp.int32)  # entry n - 1 is for alpha = n
        return jnp.where(affected, jnp.minimum(thresholds, strongest_link), thresholds)

    thresholds = lax.fori_loop(jnp.int32(0), jnp.int32(2**size), lower_for_subset, jnp.full(size, ceiling))
    alphas = arms(size).astype(jnp.float32) + 1
    last_best = size - 1 - (alphas / thresholds)[::-1].argmin()
    return Independence(*take((alphas, thresholds), last_best))


def _clique_cover_size(links: Array, key: Array) -> Array:
    """A bound on alpha: how many cliques cover the arms, when each is grown in turn from the least linked arms."""
    size = len(links)
    degrees = links.sum(1, dtype=jnp.float32)

    def place_one(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        cliques, unplaced, joinable = carry
        new_clique = ~joinable.any()
        joinable = jnp.where(new_clique, unplaced, joinable)
        arm = lowest(degrees, uniform(key, index, stream=_CLIQUE_STREAM), joinable)
        return cliques + new_clique.astype(jnp.float32), unplaced & (arms(size) != arm), joinable & take(links, arm)

    start = jnp.float32(0), jnp.ones(size, bool), jnp.zeros(size, bool)
    return lax.fori_loop(jnp.int32(0), jnp.int32(size), place_one, start)[0]


class DominatingSet(NamedTuple):
    """Arms that reveal every weakly observable arm at a threshold.

    Attributes:
        cost: float32 (). Infinite if no set was found.
        threshold: float32 ().
        members: bool (K,).
    """

    cost: Array
    threshold: Array
    members: Array

    @staticmethod
    def none(size: int) -> "DominatingSet":
        return DominatingSet(jnp.float32(jnp.inf), jnp.float32(1), jnp.zeros(size, bool))


def cheapest_dominating_set(
    graph: Array, strong: Array, cost_of: Callable[[Array, Array], Array], key: Array, weighted: bool = False
) -> DominatingSet:
    """The weakly dominating set and threshold of least cost.

    Only thresholds that leave the graph weakly, and not strongly, observable count.

    Args:
        strong: the graph's `strong_limits`.
        cost_of: a function of a set's weight and a threshold. It must not rise with the threshold, because each set is
            judged only at the largest threshold at which it dominates.
        weighted: an arm weighs its `leaving_weights` rather than 1.
    """
    size = len(graph)
    floor, ceiling = strong.min(), observable_limit(graph)

    def weights_at(threshold: Array) -> Array:
        return leaving_weights(graph, threshold) if weighted else jnp.ones(size, jnp.float32)

    def candidate(index: Array) -> Array:
        if size <= EXACT_ARMS:
            return _subset(index, size)
        threshold = grid_threshold(graph, jnp.where(graph > floor, graph, ceiling).min(), ceiling, index)
        weak = (strong < threshold) & (threshold > 0)
        return _greedy_dominating_set(graph >= threshold, weak, weights_at(threshold), key, _GREEDY_STREAM + index)

    def attempt(index: Array, carry: tuple[DominatingSet, Array]) -> tuple[DominatingSet, Array]:
        best, best_tiebreak = carry
        members = candidate(index)
        from_members = jnp.where(members[:, None], graph, 0).max(0)
        threshold = jnp.maximum(strong, from_members).min()
        weight = jnp.where(members, weights_at(threshold), 0).sum()
        cost = jnp.where(threshold > floor, cost_of(weight, threshold), jnp.inf)
        tiebreak = uniform(key, index, stream=_TIE_STREAM)
        wins_tie = (cost == best.cost) & (tiebreak < best_tiebreak) & jnp.isfinite(cost)
        return either((cost < best.cost) | wins_tie, (DominatingSet(cost, threshold, members), tiebreak), carry)

    attempts = 2**size if size <= EXACT_ARMS else GRID
    return lax.fori_loop(jnp.int32(0), jnp.int32(attempts), attempt, (DominatingSet.none(size), jnp.float32(1)))[0]


def _greedy_dominating_set(edges: Array, weak: Array, weights: Array, key: Array, stream: Array) -> Array:
    """Keep adding the arm that reveals the most unseen `weak` arms for its weight."""
    size = len(edges)
    rows = pack(edges)

    def add_one(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        members, unseen = carry
        gains = lax.population_count(rows & pack(unseen)[None]).sum(1, dtype=jnp.float32)
        arm = lowest(weights / gains, uniform(key, members.sum(dtype=jnp.int32), stream=stream), gains > 0)
        return members | (arms(size) == arm), unseen & ~unpack(take(rows, arm), size)

    start = jnp.zeros_like(weak), weak & edges.any(0)
    return lax.while_loop(lambda carry: carry[1].any(), add_one, start)[0]


def dominating_distribution(edges: Array, weak: Array) -> Array:
    """A distribution over the arms that reveals each `weak` arm often, and favours none of several equal choices.

    Up to `EXACT_ARMS` it is the mean of the uniform distributions on the smallest dominating sets. Above, play is
    shifted step by step towards the arms that reveal what is seen least, which approaches the best fractional set.

    Args:
        edges: bool (K, K). Above `EXACT_ARMS`, a `SparseGraph` will also do.
    """
    size = len(edges)
    if size <= EXACT_ARMS:
        return _mean_smallest_set(edges, weak)

    def shift(step: Array, shares: Array) -> Array:
        sharpness = 1 + 8 * step / _BALANCING_STEPS
        seen = jnp.where(weak, seen_chances(shares, edges), jnp.inf)
        worth = seen_chances((seen.min() / seen) ** sharpness, edges.T)
        shares = jnp.maximum(shares * (worth / worth.max()) ** (1 / sharpness), 1e-20)
        return shares / shares.sum()

    return lax.fori_loop(0, _BALANCING_STEPS * weak.any(), shift, jnp.full(size, 1 / size, jnp.float32))


def _mean_smallest_set(edges: Array, weak: Array) -> Array:
    """Sets of arms are the bits of integers here. As rows of a matrix product they are slow to compile for a GPU."""
    size = len(edges)
    sets = arms(2**size)
    # A set dominates if it meets the in-neighbours of every weak arm. For any other arm, any member will do.
    to_meet = jnp.where(edges | ~weak[None, :], 1 << arms(size)[:, None], 0).sum(0, dtype=jnp.int32)
    dominates = (sets[:, None] & to_meet[None, :] != 0).all(1)
    set_sizes = jnp.where(dominates, lax.population_count(sets), size + 1)
    smallest = jnp.where(set_sizes == set_sizes.min(), sets, 0)
    memberships = ((smallest[:, None] >> arms(size)[None, :]) & 1).sum(0, dtype=jnp.float32)
    return memberships / memberships.sum()
