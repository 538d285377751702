"""Exp3."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.learners.choosing import sample
from sleepjax.learners.weights import importance_weighted, relative_weights
from sleepjax.protocol.arrays import once, take
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.records import Learner, Needs, Obs, Problem
from sleepjax.protocol.sums import Sum


class State(NamedTuple):
    estimates: Sum
    chance: Array  # with which the last arm was played
    eta: Array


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
        if self.eta is not None:
            check_numbers("eta", self.eta, low=0)

    def init(self, problem: Problem) -> State:
        tuned = math.sqrt(2 * math.log(problem.num_arms) / (problem.num_arms * problem.horizon))
        return State(Sum.zeros(problem.num_arms), jnp.float32(1), jnp.float32(tuned if self.eta is None else self.eta))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        estimates = state.estimates.add_at(obs.last.action, once(importance_weighted(obs.last.loss, state.chance)))
        weights = relative_weights(estimates.value, state.eta, obs.awake)
        action = once(sample(weights, uniform(obs.key)))
        return State(estimates, take(weights, action) / jnp.maximum(weights.sum(), 1), state.eta), action
