"""EXP3-ABS."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.learners.rules.branching import when
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.rates import check_rate, horizon_rate
from sleepjax.learners.rules.weights import importance_weighted, relative_weights
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum

_SETTLE_EVERY, _FADED = 64, 1e-6


class Weights(NamedTuple):
    """exp(-eta x estimated loss) for (functions, members), with an exponential for each member rather than each expert.

    A round multiplies the weights. Before rounding can build up, or all of them fade, they are worked out afresh.
    """

    settled: Sum  # the estimated losses up to then
    recent: Array  # and since
    relative: Array

    @staticmethod
    def start(shape: tuple[int, int]) -> "Weights":
        return Weights(Sum.zeros(shape), jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    @property
    def estimates(self) -> Array:
        return self.settled.value + self.recent

    def charged(self, accepts: Array, errors: Array, cost: Array, eta: Array, t: Array) -> tuple["Weights", Array]:
        """These weights after a round, and each function's total."""

        def by_expert(predicting: Array, abstaining: Array) -> Array:
            return jnp.where(accepts[:, None], *materialize((predicting, abstaining)))

        def settle(both: tuple[Weights, Array]) -> tuple[Weights, Array]:
            settled = materialize(both[0].settled.add(both[0].recent))
            relative = relative_weights(settled.value, eta)
            return Weights(settled, jnp.zeros_like(relative), relative), relative.sum(1)

        relative = materialize(self.relative * by_expert(jnp.exp(-eta * errors), jnp.exp(-eta * cost)))
        weights, totals = (
            Weights(self.settled, self.recent + by_expert(errors, cost), relative),
            materialize(relative.sum(1)),
        )
        return when((t % _SETTLE_EVERY == 0) | (totals.sum() < _FADED), settle, (weights, totals))


class State(NamedTuple):
    weights: Weights
    label_chance: Array  # in the last round
    eta: Array


@pytree
class Exp3ABS(Learner):
    """Exponential weights over abstention experts, with no mixing.

    An abstaining expert is charged the cost. When the label is shown, a predicting expert is charged its loss over the
    total probability of the predicting experts.

    Args:
        eta: the learning rate; by default sqrt(2 ln K / ((1 + cost^2) T)).

    >>> Exp3ABS().needs.abstention
    True

    Reference: Cortes et al. 2018. The rule is recalled, not checked against that paper.
    """

    eta: float | None = None
    label = "EXP3-ABS"
    needs = Needs(abstention=True, view="experts")

    def check(self) -> None:
        check_rate(self.eta)

    def init(self, problem: Problem) -> State:
        assert problem.experts is not None
        weights = Weights.start((problem.experts.functions, problem.experts.members))
        return State(weights, jnp.float32(1), horizon_rate(self.eta, problem, 1 + problem.cost**2))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last = obs.last
        errors, cost = importance_weighted(last.errors, state.label_chance), jnp.where(last.action >= 0, last.cost, 0)
        weights, totals = state.weights.charged(last.accepts, errors, cost, state.eta, obs.t)
        function = materialize(sample(totals, uniform(obs.key)))
        members = take(weights.relative, function)
        action = function * len(members) + sample(members, uniform(obs.key, 1))
        label_chance = jnp.where(obs.accepts, totals, 0).sum() / totals.sum()
        return State(weights, label_chance, state.eta), action
