"""Exp3."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.choosing import sample_and_sum
from sleepjax.learners.rules.rates import check_rate, horizon_rate
from sleepjax.learners.rules.weights import KeptWeights, fair_to_sleepers, importance_weighted, relative_weights
from sleepjax.protocol.arrays import once, spread, take
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.records import Learner, Needs, Obs, Problem
from sleepjax.protocol.sums import Sum

_MANY_ARMS = 16  # above this, keeping the weights is cheaper than working them out each round


class State(NamedTuple):
    estimates: Sum
    eta: Array
    chance: Array  # with which the last arm was played
    mass: Array  # the sum of the last weights
    kept: KeptWeights | None  # for many arms that never sleep
    weights: Array | None  # the last round's, where arms sleep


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
    needs = Needs(bounded=True, view="experts")

    def check(self) -> None:
        check_rate(self.eta)

    def init(self, problem: Problem) -> State:
        estimates, eta = Sum.zeros(problem.num_arms), horizon_rate(self.eta, problem, problem.num_arms)
        kept = KeptWeights.of(estimates.value, eta) if problem.all_awake and problem.num_arms > _MANY_ARMS else None
        return State(
            estimates, eta, jnp.float32(1), jnp.float32(0), kept, None if problem.all_awake else estimates.value
        )

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last, kept = obs.last, state.kept
        estimate = once(importance_weighted(last.loss, state.chance))
        if state.weights is None:
            estimates = state.estimates.add_at(last.action, estimate)
        else:
            terms = spread(state.weights, last.action, estimate)
            estimates = state.estimates.add(fair_to_sleepers(terms, state.weights, last.awake))
        if kept is None:
            weights = relative_weights(estimates.value, state.eta, obs.awake)
        else:
            others = state.mass * jnp.maximum(0.999 - state.chance, 0)
            kept = kept.raise_one(last.action, estimates.value, state.eta, others)
            weights = kept.weights
        action, mass = once(sample_and_sum(weights, uniform(obs.key)))
        chance = jnp.where(mass > 0, take(weights, action) / mass, 1)
        return State(estimates, state.eta, chance, mass, kept, None if state.weights is None else weights), action
