"""OTCG's choice among the strongly observable thresholdings of its upper bounds."""

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.branching import either
from sleepjax.learners.rules.weights import importance_weighted, seen_chances
from sleepjax.learners.stochastic_graphs.domination import EXACT_ARMS, GRID, grid_level, self_loops, strong_limits


def theta_of(play: Array, chances: Array, looped: Array, level: Array) -> Array:
    """A bound on the second moment of a round's loss estimates."""
    return 2 / level + 2 * jnp.where(looped, importance_weighted(play, chances), 0).sum()


def optimistic_threshold(bounds: Array, play: Array) -> Array:
    """The strongly observable threshold with the least theta: of all up to `EXACT_ARMS`, and of `GRID` above."""
    size, ceiling, loops = len(bounds), strong_limits(bounds).min(), self_loops(bounds)

    def attempt(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        index, level, best_theta, best_level = carry
        theta = theta_of(play, seen_chances(play, jnp.where(bounds >= level, bounds, 0)), loops >= level, level)
        below = jnp.where(bounds < level, bounds, 0).max()
        if size > EXACT_ARMS:
            below = jnp.minimum(below, grid_level(bounds, ceiling / (size + 1), ceiling, index + 1))
        return index + 1, below, *either(theta < best_theta, (theta, level), (best_theta, best_level))

    def promising(carry: tuple[Array, Array, Array, Array]) -> Array:
        index, level, best_theta, _ = carry
        return (2 / level < best_theta) & (index < (size**2 if size <= EXACT_ARMS else GRID))

    return lax.while_loop(promising, attempt, (jnp.int32(0), ceiling, jnp.float32(jnp.inf), ceiling))[-1]
