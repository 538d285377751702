"""Exponential weights of which only the played arm's estimate changes in a round."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.branching import when
from sleepjax.learners.rules.choosing import in_columns, sample_and_sum
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.missed_losses import no_misses, own_loss
from sleepjax.learners.rules.weights import importance_weighted, relative_weights
from sleepjax.protocol.arrays import put, take
from sleepjax.protocol.learner import Feedback, Problem

_MANY_ARMS = 16  # above this, keeping the weights is cheaper than working them out each round
_FADED = 2.0**-16  # kept weights are scaled up again before their sum falls this low


class BanditWeights(NamedTuple):
    """exp(-eta x estimates), up to a factor. Many arms that never sleep keep theirs from round to round."""

    estimates: Estimates
    eta: Array
    weights: Array  # if kept, with the zeros that sampling would add to them in each round
    base: Array | None  # the estimate that has a weight of 1, if the weights are kept
    mass: Array  # their sum when the last arm was drawn
    chance: Array  # with which it was drawn
    misses: Array | None  # see `no_misses`

    @staticmethod
    def start(problem: Problem, eta: Array) -> "BanditWeights":
        size, one = problem.num_arms, jnp.float32(1)
        weights, base = jnp.ones(size, jnp.float32), None
        if problem.all_awake and size > _MANY_ARMS:
            weights, base = in_columns(weights).ravel(), jnp.float32(0)
        return BanditWeights(Estimates.start(problem), eta, weights, base, one * size, one, no_misses(problem))

    @property
    def play(self) -> Array:
        """The distribution from which the last arm was drawn."""
        return self.weights[: len(self.estimates.sums.total)] * (1 / self.mass)

    def charge(self, last: Feedback) -> "BanditWeights":
        """Add to the estimate of the arm that was drawn last: its loss over its chance."""
        misses, loss = own_loss(self.misses, last)
        estimates = self.estimates.add_at(last.action, importance_weighted(loss, self.chance), self.play, last.awake)
        if self.base is None:
            return self._replace(estimates=estimates, misses=misses)
        weight = jnp.exp(self.eta * (self.base - take(estimates.value, last.action)))
        weights, base = when(
            weight + self.mass * jnp.maximum(0.999 - self.chance, 0) < _FADED,
            lambda _: (in_columns(relative_weights(estimates.value, self.eta)).ravel(), estimates.value.min()),
            (put(self.weights, last.action, weight), self.base),
        )
        return self._replace(estimates=estimates, misses=misses, weights=weights, base=base)

    def draw(self, number: Array, awake: Array) -> tuple["BanditWeights", Array]:
        weights = relative_weights(self.estimates.among(awake), self.eta, awake) if self.base is None else self.weights
        action, mass = sample_and_sum(weights, number)
        mass = jnp.where(mass > 0, mass, 1)  # with nobody awake
        return self._replace(weights=weights, mass=mass, chance=take(weights, action) / mass), action
