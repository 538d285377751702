"""The rule for sleeping arms: two arms are compared only over the rounds in which both were awake."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.protocol.sums import Sum


class HeadToHead(NamedTuple):
    """For each pair of arms, the difference of their estimated losses over the rounds in which both were awake.

    An arm's lag is the most that any awake arm leads it by. If nobody sleeps and every round has its full weight, that
    is its total less the least total, so a learner may use the lags in place of its totals.

    An estimate that had almost no chance of being made is mostly noise, and would scramble the order of the arms behind
    the leader, which matters when the leader sleeps. So round t counts for a pair in full only if both had a chance
    of caution / sqrt(K t) of being seen, and otherwise in proportion to the lesser chance. That weight is fixed before
    the arm is drawn, and so adds no bias.

    >>> pairs = HeadToHead.start(3).add(jnp.array([0.25, 0.75, 0]), 1.0, jnp.array([True, True, False]))
    >>> [pairs.lags(jnp.array(awake), jnp.zeros(3)).tolist() for awake in ([True, True, True], [False, True, True])]
    [[0.0, 0.5, 0.0], [0.0, 0.0, 0.0]]
    """

    leads: Sum  # entry (i, j) sums j's loss less i's
    rounds: Array  # in which someone was awake
    slept: Array  # whether someone else slept in any of them

    @staticmethod
    def start(size: int) -> "HeadToHead":
        return HeadToHead(Sum.zeros((size, size)), jnp.int32(0), jnp.bool_(False))

    def add(self, terms: Array, chances: Any, awake: Array, caution: float = 1) -> "HeadToHead":
        """Count a round, from an estimate of each awake arm's loss and its chance of being seen."""
        rounds = self.rounds + awake.any().astype(jnp.int32)
        boost = jnp.maximum(jnp.sqrt(len(awake) * rounds.astype(jnp.float32)) / caution, 1)
        weights = jnp.minimum(chances * boost, 1)
        weights, terms = materialize((jnp.where(awake, weights, 0), jnp.where(awake, terms, 0)))
        leads = self.leads.add(jnp.minimum(weights[:, None], weights[None]) * (terms[None] - terms[:, None]))
        return HeadToHead(leads, rounds, self.slept | (awake.any() & ~awake.all()))

    def limited(self, limit: Array) -> "HeadToHead":
        """With no lead above `limit`, for a learner that follows a change of leader."""
        return self._replace(leads=self.leads.clipped(-limit, limit))

    def lags(self, awake: Array, totals: Array) -> Array:
        """Each arm's lag among the `awake`; or until an arm first sleeps, the learner's own `totals`."""
        return materialize(jnp.where(self.slept, jnp.where(awake[:, None], self.leads.value, 0).max(0), totals))
