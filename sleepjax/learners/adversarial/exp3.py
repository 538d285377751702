"""Exp3."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.choosing import sample_and_sum
from sleepjax.learners.rules.rates import check_rate, horizon_rate
from sleepjax.learners.rules.weights import KeptWeights, importance_weighted, relative_weights
from sleepjax.protocol.arrays import once, take
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.records import Learner, Needs, Obs, Problem
from sleepjax.protocol.sums import Sum

_MANY_ARMS = 16  # above this, keeping the weights is cheaper than working them out each round


class State(NamedTuple):
    estimates: Sum
    chance: Array  # with which the last arm was played
    eta: Array
    kept: KeptWeights | None
    mass: Array | None  # the sum of the kept weights


@pytree
class Exp3(Learner):
    """Play an awake arm with probability proportional to exp(-eta x its estimated losses), with no mixing.

    The played arm's estimate is its loss over that probability. Side observations are ignored.

    Args:
        eta: the learning rate; by default sqrt(2 ln K / (K T)).

    Reference: Auer, Cesa-Bianchi, Freund and Schapire 2002, in the form for losses.
    """

    eta: float | None = None
    label = "Exp3"
    needs = Needs(bounded=True)

    def check(self) -> None:
        check_rate(self.eta)

    def init(self, problem: Problem) -> State:
        estimates, eta = Sum.zeros(problem.num_arms), horizon_rate(self.eta, problem, problem.num_arms)
        if problem.all_awake and problem.num_arms > _MANY_ARMS:
            return State(estimates, jnp.float32(1), eta, KeptWeights.of(estimates.value, eta), jnp.float32(0))
        return State(estimates, jnp.float32(1), eta, None, None)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        estimates = state.estimates.add_at(obs.last.action, once(importance_weighted(obs.last.loss, state.chance)))
        kept = state.kept
        if kept is None or state.mass is None:
            weights = relative_weights(estimates.value, state.eta, obs.awake)
        else:
            others = state.mass * jnp.maximum(0.999 - state.chance, 0)
            kept = kept.raise_one(obs.last.action, estimates.value, state.eta, others)
            weights = kept.weights
        action, mass = once(sample_and_sum(weights, uniform(obs.key)))
        chance = jnp.where(mass > 0, take(weights, action) / mass, 1)
        return State(estimates, chance, state.eta, kept, kept and mass), action
