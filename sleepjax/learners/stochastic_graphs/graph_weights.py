"""Exponential weights with exploration and side observations: the core of Exp3.G and of OTCG."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.weights import distribution, fair_to_sleepers, importance_weighted
from sleepjax.protocol.arrays import once
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.records import Obs, Problem
from sleepjax.protocol.sums import Sum


class GraphWeights(NamedTuple):
    """Cumulative loss estimates, and the distribution from which the last arm was drawn."""

    estimates: Sum
    play: Array
    exploit: Array | None  # that distribution before exploration was mixed in; kept only where arms sleep

    @staticmethod
    def start(problem: Problem) -> "GraphWeights":
        even = jnp.full(problem.num_arms, 1 / problem.num_arms, jnp.float32)
        return GraphWeights(Sum.zeros(problem.num_arms), even, None if problem.all_awake else even)

    def learn(self, losses: Array, chances: Array, awake: Array) -> "GraphWeights":
        """Add the `losses`, which are 0 where unseen, each divided by its chance of being seen."""
        terms = importance_weighted(losses, chances)
        if self.exploit is not None:
            terms = fair_to_sleepers(terms, self.exploit, awake & (chances > 0))
        return self._replace(estimates=self.estimates.add(once(terms)))

    def draw(self, eta: Any, gamma: Any, explore: Array, obs: Obs) -> tuple["GraphWeights", Array]:
        """Draw from (1 - gamma) x the weights + gamma x `explore`, restricted to the awake arms."""
        exploit = distribution(self.estimates.value, eta, obs.awake)
        play = (1 - gamma) * exploit + gamma * explore
        if self.exploit is not None:
            play = jnp.where(obs.awake, play, 0)
            play = importance_weighted(play, play.sum())
        play = once(play)
        weights = GraphWeights(self.estimates, play, None if self.exploit is None else exploit)
        return weights, once(sample(play, uniform(obs.key)))
