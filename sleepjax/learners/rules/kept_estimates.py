"""Loss estimates on a sparse graph, where a round changes few of them and their weights are worth keeping."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.learners.rules.branching import when
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import importance_weighted
from sleepjax.protocol import windows
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sparse import SparseGraph
from sleepjax.protocol.sums import Sum
from sleepjax.protocol.windows import gather, in_windows

_BLOCK = 16
_FADED = 2.0**-16  # weights are scaled up again before their sum falls this low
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
