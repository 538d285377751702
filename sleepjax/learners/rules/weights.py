"""Exponential weights, kept as cumulative loss estimates so that they neither overflow nor vanish."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.compiler.primitives import SMALL, materialize

_SMALLEST_CHANCE = 1e-25  # keeps an estimate, and the sum of 10^9 of them, finite


def relative_weights(estimates: Array, eta: Any, awake: Any = True) -> Array:
    """exp(-eta x estimates) on the awake arms, scaled so that the largest is 1. With nobody awake, all are 0.

    >>> relative_weights(jnp.array([1000.0, 1000.0, 0.0]), 1.0, jnp.array([True, True, False])).tolist()
    [1.0, 1.0, 0.0]
    """
    least = jnp.where(awake, estimates, jnp.inf).min()
    return materialize(jnp.where(awake, jnp.exp(eta * (least - estimates)), 0))


def distribution(estimates: Array, eta: Any, awake: Any = True) -> Array:
    """Chances in proportion to exp(-eta x estimates) on the awake arms. With nobody awake, all are 0."""
    weights = relative_weights(estimates, eta, awake)
    return weights * (1 / jnp.maximum(weights.sum(), 1))


def mixed(play: Array, gamma: Any, explore: Any, awake: Array) -> Array:
    """(1 - gamma) x `play` + gamma x `explore`, given that the arm is awake.

    >>> mixed(jnp.array([1.0, 0.0, 0.0]), 0.75, jnp.array([0.0, 1 / 3, 2 / 3]), jnp.arange(3) < 2).tolist()
    [0.5, 0.5, 0.0]
    """
    shares = jnp.where(awake, (1 - gamma) * play + gamma * explore, 0)
    return materialize(shares * jnp.where(awake.all(), 1, importance_weighted(jnp.float32(1), shares.sum())))


def awake_explorers(explore: Array, awake: Array) -> Array:
    """`explore`, with the sleepers' shares spread evenly over the awake arms, which must now reveal what they did.

    >>> awake_explorers(jnp.array([0.5, 0.5, 0.0]), jnp.arange(3) > 0).tolist()
    [0.0, 0.75, 0.25]
    """
    spare = jnp.where(awake, 0, explore).sum() / jnp.maximum(awake.sum(dtype=jnp.float32), 1)
    return jnp.where(awake, explore + spare, 0)


def seen_chances(play: Array, graph: Any) -> Array:
    """The chance that each arm is seen, when an arm is drawn from `play`: play @ graph, in full precision."""
    if not hasattr(graph, "dtype"):  # held in a form of its own, such as a `SparseGraph`
        return play @ graph
    graph = graph.astype(jnp.float32)
    if graph.size <= SMALL:
        return materialize((play[:, None] * graph).sum(0))
    return jnp.matmul(play, graph, precision=lax.Precision.HIGHEST)


def importance_weighted(losses: Array, chance: Array) -> Array:
    """Losses, which are 0 where unseen, divided by the chance that they would be seen."""
    return losses / jnp.maximum(chance, _SMALLEST_CHANCE)
