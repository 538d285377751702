"""Exponential weights, kept as cumulative loss estimates so that they neither overflow nor vanish."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sleepjax.protocol.arrays import once

_SMALLEST_CHANCE = 1e-25  # keeps an estimate, and the sum of 10^9 of them, finite


def relative_weights(estimates: Array, eta: Any, awake: Any = True) -> Array:
    """exp(-eta x estimates) on the awake arms, scaled so that the largest is 1. With nobody awake, all are 0.

    >>> relative_weights(jnp.array([1000.0, 1000.0, 0.0]), 1.0, jnp.array([True, True, False])).tolist()
    [1.0, 1.0, 0.0]
    """
    least = jnp.where(awake, estimates, jnp.inf).min()
    return once(jnp.where(awake, jnp.exp(eta * (least - estimates)), 0))


def distribution(estimates: Array, eta: Any, awake: Any = True) -> Array:
    """`relative_weights`, scaled to sum to 1."""
    weights = relative_weights(estimates, eta, awake)
    return weights * (1 / jnp.maximum(weights.sum(), 1))


def importance_weighted(losses: Array, chance: Array) -> Array:
    """Losses, which are 0 where unseen, divided by the chance that they would be seen."""
    return losses / jnp.maximum(chance, _SMALLEST_CHANCE)
