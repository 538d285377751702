"""The independence number of a traced graph at each threshold. No result depends on how the arms are numbered."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.branching import either
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.stochastic_graphs.domination import EXACT_ARMS, GRID, grid_level, subset
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.randomness import uniform


class Independence(NamedTuple):
    alpha: Array
    level: Array


def least_independence(graph: Array, ceiling: Array, key: Array) -> Independence:
    """The threshold up to `ceiling` with the least alpha / threshold (the highest, if several tie), and its alpha.

    It is exact up to `EXACT_ARMS`. Above, `GRID` thresholds are tried, and alpha is bounded by a cover with cliques.
    """
    size = len(graph)
    links = jnp.where(jnp.eye(size, dtype=bool), 0, jnp.maximum(graph, graph.T))
    if size <= EXACT_ARMS:
        # alpha is at most n at the thresholds up to the least that joins two arms in every set of n + 1.
        def weakest(number: Array, joined: Array) -> Array:
            members = subset(number, size)
            link = jnp.where(members[:, None] & members[None, :], links, 0).max()
            return jnp.where(arms(size) + 2 == members.sum(dtype=jnp.int32), jnp.minimum(joined, link), joined)

        levels = lax.fori_loop(jnp.int32(0), jnp.int32(2**size), weakest, jnp.full(size, ceiling))
        alphas = arms(size).astype(jnp.float32) + 1
        best = size - 1 - (alphas / levels)[::-1].argmin()
        return Independence(*take((alphas, levels), best))

    def attempt(index: Array, best: Independence) -> Independence:
        level = grid_level(graph, ceiling / size, ceiling, index)  # below that, not even alpha = 1 could win
        found = Independence(_count_cliques(links >= level, key), level)
        return either(found.alpha * best.level < best.alpha * level, found, best)

    return lax.fori_loop(jnp.int32(0), jnp.int32(GRID), attempt, Independence(jnp.float32(size), ceiling))


def _count_cliques(links: Array, key: Array) -> Array:
    """How many cliques cover the arms when each is grown in turn, from the arms with the fewest links."""
    size, degrees = len(links), links.sum(1, dtype=jnp.float32)

    def place(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        cliques, left, joinable = carry
        fresh = ~joinable.any()
        joinable = jnp.where(fresh, left, joinable)
        arm = lowest(degrees, uniform(key, index, stream=2 + GRID), joinable)
        return cliques + fresh.astype(jnp.float32), left & (arms(size) != arm), joinable & take(links, arm)

    start = jnp.float32(0), jnp.ones(size, bool), jnp.zeros(size, bool)
    return lax.fori_loop(jnp.int32(0), jnp.int32(size), place, start)[0]
