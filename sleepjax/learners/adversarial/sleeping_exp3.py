"""Sleeping-EXP3."""

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.errors import check_choice
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.weights import (
    check_rate,
    distribution,
    horizon_rate,
    importance_weighted,
    no_misses,
    own_loss,
    relative_weights,
)
from sleepjax.protocol.arrays import row_mask, take
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum

# The trapezoid rule in ln v, from e^-20.5 to e^2.75.
_SPACING = 0.75
_NODES = np.exp(2.75 - _SPACING * np.arange(32))
_NODE_WEIGHTS = _SPACING * _NODES * np.exp(-_NODES)
_LARGEST_EXPONENT = 40.0  # an arm heavier than this always wins, at every node


def average_chance(estimates: Array, eta: Array, availability: Array, arm: Array) -> Array:
    """The chance that exponential weights w play `arm` if each arm j wakes independently with chance a(j).

    The sum over 2^K awake sets equals a(arm) x the integral over v > 0 of exp(-v) x the product over the other arms of
    1 - a(j) + a(j) exp(-v w(j) / w(arm)). The quadrature is right to 1 part in 10^4, plus 10^-9.

    >>> round(float(average_chance(jnp.zeros(2), jnp.float32(1), jnp.array([1.0, 0.5]), jnp.int32(0))), 4)
    0.75
    """
    exponents = jnp.minimum(eta * (take(estimates, arm) - estimates), _LARGEST_EXPONENT)
    ratios = jnp.where(row_mask(estimates, arm), 0, jnp.exp(exponents))
    beaten = -jnp.expm1(-ratios[:, None] * _NODES.astype(np.float32)[None, :])
    unbeaten = (1 - availability[:, None] * beaten).prod(0)
    return take(availability, arm) * (unbeaten * _NODE_WEIGHTS.astype(np.float32)).sum()


class State(NamedTuple):
    estimates: Sum  # (K,)
    wakings: Array | None  # (K,): how often each arm was awake; None if no arm ever sleeps
    divisor: Array  # of the last round's loss: the played arm's average chance + lambda
    eta: Array
    log_horizon: Array
    candidates: Array | None  # (K,): who was awake at the last draw; None if no arm ever sleeps
    misses: Array | None  # (K,): see `no_misses`


@pytree
class SleepingExp3(Learner):
    """Exponential weights on the awake arms, for arms that wake independently of each other and of the losses.

    The played arm's loss is divided by lambda + its chance of being played, averaged over awake sets drawn with the
    availabilities seen so far. So an arm is not favoured for sleeping often. Side observations are ignored, and
    failing self-loops are treated as in `Exp3`. With the theory's constants, regret against the best choice for each
    awake set is at most 16 K^2 sqrt(T ln T) + 1. Where arms arrive or leave, or wake together, it can be linear: use
    `Exp3` or `TsallisINF` there.

    Args:
        eta: the learning rate; by default sqrt(ln K / (K T)).
        constants: "theory" has lambda = min(1, 2 K sqrt(2 x / t) + 8 K x / (3 t)) with x = 2 ln T, which is 1 for
            about the first 16 K^2 ln T rounds. "practical" has lambda = sqrt(ln K / (K t)) / 2, and no guarantee.

    >>> SleepingExp3(constants="theory").label
    'Sleeping-EXP3'

    Reference: Saha, Gaillard and Valko 2020, Improved Sleeping Bandits with Stochastic Action Sets and Adversarial
    Rewards.
    """

    eta: float | None = None
    constants: Literal["practical", "theory"] = static(default="practical")
    label = "Sleeping-EXP3"
    needs = Needs(bounded=True, self_loops=True)

    def check(self) -> None:
        check_rate(self.eta)
        check_choice("constants", self.constants, ("practical", "theory"))

    @property
    def note(self) -> str:
        return "practical constants" if self.constants == "practical" else ""

    def init(self, problem: Problem) -> State:
        size = problem.num_arms
        wakings = None if problem.all_awake else jnp.zeros(size, jnp.int32)
        eta = horizon_rate(self.eta, problem, 2 * size)
        log_horizon = jnp.float32(math.log(problem.horizon))
        candidates = None if problem.all_awake else jnp.zeros(size, bool)
        return State(Sum.zeros(size), wakings, jnp.float32(1), eta, log_horizon, candidates, no_misses(problem))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        misses, loss = own_loss(state.misses, obs.last)
        estimates = state.estimates.add_at(obs.last.action, importance_weighted(loss, state.divisor))
        weights = relative_weights(estimates.value, state.eta, obs.awake)
        action = sample(weights, uniform(obs.key))
        t = obs.t.astype(jnp.float32)
        if state.wakings is None:
            chance = take(weights, action) / weights.sum()
        else:
            wakings = state.wakings + obs.awake.astype(jnp.int32)
            state = state._replace(wakings=wakings, candidates=obs.awake)
            chance = average_chance(estimates.value, state.eta, wakings.astype(jnp.float32) / t, action)
        divisor = chance + self._lambda(len(weights), t, state.log_horizon)
        return state._replace(estimates=estimates, divisor=divisor, misses=misses), action

    def diagnostics(self, state: State) -> dict[str, Array]:
        awake = True if state.candidates is None else state.candidates
        return {"probabilities": distribution(state.estimates.value, state.eta, awake)}

    def _lambda(self, num_arms: int, t: Array, log_horizon: Array) -> Array:
        if self.constants == "practical":
            return 0.5 * jnp.sqrt(math.log(num_arms) / (num_arms * t))
        x = 2 * log_horizon
        return jnp.minimum(1, 2 * num_arms * jnp.sqrt(2 * x / t) + 8 * num_arms * x / (3 * t))
