"""Exponential weights that are cached between rounds, where a round changes only a few of many arms' estimates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import materialize
from sleepjax.learners.rules.branching import when
from sleepjax.learners.rules.choosing import in_columns, sample, sample_and_sum
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import Graph, importance_weighted, no_misses, own_loss, relative_weights
from sleepjax.protocol import windows
from sleepjax.protocol.arrays import arms, put, take
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sparse import SparseGraph
from sleepjax.protocol.sums import Sum
from sleepjax.protocol.windows import gather, in_windows

_MANY_ARMS = 16  # above this, caching the weights is cheaper than computing them in each round
_FADED = 2.0**-16  # cached weights are scaled up again before their sum falls this low


_BLOCK = 16  # arms in a block of `CachedEstimates`
_NEVER = 1e38  # the estimate of the padding in the last block


class BanditWeights(NamedTuple):
    """Exp3's weights: exp(-eta x estimates), up to a factor.

    With many arms that never sleep they are cached, and a round recomputes only the played arm's.
    """

    estimates: Estimates
    eta: Array
    weights: Array  # (K,), or if cached, padded with zeros as `in_columns` does
    base: Array | None  # the estimate that has a weight of 1; None if the weights are not cached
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

        def rescale(_: object) -> tuple[Array, Array]:
            return in_columns(relative_weights(estimates.value, self.eta)).ravel(), estimates.value.min()

        least_mass = weight + self.mass * jnp.maximum(0.999 - self.chance, 0)  # 0.999 allows for rounding
        weights, base = when(least_mass < _FADED, rescale, (put(self.weights, last.action, weight), self.base))
        return self._replace(estimates=estimates, misses=misses, weights=weights, base=base)

    def draw(self, number: Array, awake: Array) -> tuple["BanditWeights", Array]:
        weights = relative_weights(self.estimates.among(awake), self.eta, awake) if self.base is None else self.weights
        action, mass = sample_and_sum(weights, number)
        mass = jnp.where(mass > 0, mass, 1)  # with nobody awake
        return self._replace(weights=weights, mass=mass, chance=take(weights, action) / mass), action


class CachedEstimates(NamedTuple):
    """`Estimates` of arms that never sleep, under one learning rate. A round touches the blocks of the arms seen."""

    sums: Sum  # (blocks x 16,)
    weights: Array  # (blocks, 16): exp(eta x (base - sums))
    written: Array  # (blocks x 16,): a copy that a round writes while it still reads `weights`, so both stay in place
    masses: Array  # (blocks,): the sum of each block's weights
    base: Array  # the estimate that has a weight of 1

    @property
    def sleeping(self) -> bool:
        return False

    def observe(self, last: Feedback, play: Array | None, graph: Graph, eta: Array) -> "CachedEstimates":
        """See `Estimates.observe`. A `play` of None stands for the weights themselves."""
        size, seen = len(graph), last.sightings
        shares, whole = (self.weights.ravel(), self.masses.sum()) if play is None else (play, 1)
        if seen is None:
            terms = importance_weighted(last.losses, shares[:size] @ graph / whole)
            return _with_fresh_weights(self.sums.add(jnp.pad(terms, (0, self.weights.size - size))), eta)
        assert isinstance(graph, SparseGraph)

        def charge(entries: tuple[Sum, Array], some: Array, losses: Array) -> tuple[Sum, Array]:
            chances = jax.vmap(lambda arm: graph.T.leaving.sum_of(shares, arm))(jnp.where(losses != 0, some, size))
            sums = entries[0].add(importance_weighted(losses, chances / whole))
            return sums, _weights(sums, self.base, eta)

        def copy(row: Array, _: object) -> tuple[Array, tuple[Array, Array]]:
            blocks = materialize(gather(seen.arms, row) // _BLOCK)
            weights = materialize(gather(by_block, blocks))
            return blocks, (weights, weights.sum(1))

        sums, written = seen.update(charge, (self.sums, self.written))
        by_block = written.reshape(-1, _BLOCK)
        weights, masses = in_windows(seen.count, len(seen.arms), copy, (self.weights, self.masses))
        updated = CachedEstimates(sums, weights, written, masses, self.base)
        return when(masses.sum() < _FADED, lambda faded: _with_fresh_weights(faded.sums, eta), updated)

    def distribution(self, eta: Array, awake: Array) -> Array:
        return self.weights.ravel()[: len(awake)] * (1 / self.masses.sum())

    def draw(self, eta: Array, obs: Obs) -> tuple[None, Array]:
        block = sample(self.masses, uniform(obs.key))
        return None, block * _BLOCK + sample(materialize(gather(self.weights, block)), uniform(obs.key, 1))


def _weights(sums: Sum, base: Array, eta: ArrayLike) -> Array:
    return jnp.where(sums.value < _NEVER, jnp.exp(eta * (base - sums.value)), 0)


def _with_fresh_weights(sums: Sum, eta: ArrayLike) -> CachedEstimates:
    base = sums.value.min()
    weights = _weights(sums, base, eta).reshape(-1, _BLOCK)
    return CachedEstimates(sums, weights, weights.ravel(), weights.sum(1), base)


def graph_estimates(problem: Problem) -> Estimates | CachedEstimates:
    """Estimates of 0 for a learner that knows the graph and keeps one learning rate, in the form that is fastest."""
    if not (isinstance(problem.graph, SparseGraph) and problem.all_awake and windows.loops_are_cheap()):
        return Estimates.start(problem)
    places = arms(-(-problem.num_arms // _BLOCK) * _BLOCK)
    return _with_fresh_weights(Sum.zeros(len(places)).add(jnp.where(places < problem.num_arms, 0, _NEVER)), 0.0)
