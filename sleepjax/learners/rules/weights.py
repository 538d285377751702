"""Exponential weights, kept as cumulative loss estimates so that they neither overflow nor vanish."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.branching import when
from sleepjax.protocol.arrays import SMALL, once, put, take

_SMALLEST_CHANCE = 1e-25  # keeps an estimate, and the sum of 10^9 of them, finite
_FADED = 2.0**-16  # kept weights are scaled up again before their sum falls this low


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


def seen_chances(play: Array, graph: Array) -> Array:
    """The chance that each arm is seen, when an arm is drawn from `play`."""
    if graph.size <= SMALL:
        return once((play[:, None] * graph).sum(0))
    return jnp.matmul(play, graph, precision=lax.Precision.HIGHEST)


def importance_weighted(losses: Array, chance: Array) -> Array:
    """Losses, which are 0 where unseen, divided by the chance that they would be seen."""
    return losses / jnp.maximum(chance, _SMALLEST_CHANCE)


def fair_to_sleepers(terms: Array, play: Array, awake: Array) -> Array:
    """A round's estimates less their mean under `play`, and 0 for the other arms, so that sleeping gains nothing.

    This is the specialists' update of Freund, Schapire, Singer and Warmuth 1997.

    >>> fair_to_sleepers(jnp.array([1.0, 0.0, 0.0]), jnp.array([0.25, 0.75, 0.0]), jnp.arange(3) < 2).tolist()
    [0.75, -0.25, 0.0]
    """
    shares = jnp.where(awake, play, 0)
    return jnp.where(awake, terms - importance_weighted((shares * terms).sum(), shares.sum()), 0)


class KeptWeights(NamedTuple):
    """exp(eta x (base - estimates)), kept from round to round where only one estimate changes at a time."""

    weights: Array
    base: Array

    @staticmethod
    def of(estimates: Array, eta: Any) -> "KeptWeights":
        return KeptWeights(relative_weights(estimates, eta), estimates.min())

    def raise_one(self, arm: Array, estimates: Array, eta: Any, others: Array) -> "KeptWeights":
        """The weights after `arm`'s estimate has grown. `others` is at most the sum of the other arms' weights."""
        weight = once(jnp.exp(eta * (self.base - take(estimates, arm))))
        changed = self._replace(weights=put(self.weights, arm, weight))
        return when(weight + others < _FADED, lambda _: self.of(estimates, eta), changed)
