"""Exponential weights that are cached between rounds, where a round changes only a few of many arms' estimates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.learners.rules.branching import when
from sleepjax.learners.rules.choosing import in_columns, sample, sample_and_sum
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import importance_weighted, no_misses, own_loss, relative_weights
from sleepjax.protocol import windows
from sleepjax.protocol.arrays import arms, put, take
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sparse import SparseGraph
from sleepjax.protocol.sums import Sum
from sleepjax.protocol.windows import gather, in_windows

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


_BLOCK = 16
_NEVER = 1e38  # the estimate of the places that fill up the last block


class KeptEstimates(NamedTuple):
    """`Estimates` of arms that never sleep, under one learning rate. A round touches the blocks of the arms seen."""

    sums: Sum
    weights: Array  # exp(eta x (base - sums)), with a row for each block of arms
    written: Array  # the same, flat: a round writes these while it still reads the others
    masses: Array  # of the blocks
    base: Array

    @property
    def sleeping(self) -> bool:
        return False

    def observe(self, last: Feedback, play: Array | None, graph: Any, eta: Array) -> "KeptEstimates":
        """See `Estimates.observe`. A `play` of None stands for the weights themselves."""
        size, seen = len(graph), last.sightings
        shares, whole = (self.weights.ravel(), self.masses.sum()) if play is None else (play, 1)
        if seen is None:
            terms = importance_weighted(last.losses, shares[:size] @ graph / whole)
            return _weighed(self.sums.add(jnp.pad(terms, (0, self.weights.size - size))), eta)

        def charge(entries: tuple[Sum, Array], some: Array, losses: Array) -> tuple[Sum, Array]:
            chances = jax.vmap(lambda arm: graph.T.leaving.sum_of(shares, arm))(jnp.where(losses != 0, some, size))
            sums = entries[0].add(importance_weighted(losses, chances / whole))
            return sums, _weights(sums, self.base, eta)

        def copy(row: Array, _: Any) -> tuple[Array, tuple[Array, Array]]:
            blocks = materialize(gather(seen.arms, row) // _BLOCK)
            weights = materialize(gather(by_block, blocks))
            return blocks, (weights, weights.sum(1))

        sums, written = seen.update(charge, (self.sums, self.written))
        by_block = written.reshape(-1, _BLOCK)
        weights, masses = in_windows(seen.count, len(seen.arms), copy, (self.weights, self.masses))
        kept = KeptEstimates(sums, weights, written, masses, self.base)
        return when(masses.sum() < _FADED, lambda kept: _weighed(kept.sums, eta), kept)

    def distribution(self, eta: Array, awake: Array) -> Array:
        return self.weights.ravel()[: len(awake)] * (1 / self.masses.sum())

    def draw(self, eta: Array, obs: Obs) -> tuple[None, Array]:
        block = sample(self.masses, uniform(obs.key))
        return None, block * _BLOCK + sample(materialize(gather(self.weights, block)), uniform(obs.key, 1))


def _weights(sums: Sum, base: Array, eta: Any) -> Array:
    return jnp.where(sums.value < _NEVER, jnp.exp(eta * (base - sums.value)), 0)


def _weighed(sums: Sum, eta: Any) -> KeptEstimates:
    weights = _weights(sums, base := sums.value.min(), eta).reshape(-1, _BLOCK)
    return KeptEstimates(sums, weights, weights.ravel(), weights.sum(1), base)


def graph_estimates(problem: Problem) -> Estimates | KeptEstimates:
    """Estimates of 0 for a learner that knows the graph and keeps one learning rate, in the form that is fastest."""
    if not (isinstance(problem.graph, SparseGraph) and problem.all_awake and windows.loops_are_cheap()):
        return Estimates.start(problem)
    places = arms(-(-problem.num_arms // _BLOCK) * _BLOCK)
    return _weighed(Sum.zeros(len(places)).add(jnp.where(places < problem.num_arms, 0, _NEVER)), 0.0)
