"""EXP3-ABS: exponential weights over abstention experts."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import SMALL, computed_after, materialize
from sleepjax.learners.rules.branching import when
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.weights import check_rate, horizon_rate, importance_weighted, relative_weights
from sleepjax.protocol import windows
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum

_RECOMPUTE_EVERY = 64  # rounds
_FADED = 1e-6  # a total weight below which they are recomputed sooner


class State(NamedTuple):
    """`label_chance` is the probability that the last round's draw had of showing the label."""

    weights: "Weights"
    label_chance: Array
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
        errors = importance_weighted(last.errors, state.label_chance)
        cost = jnp.where(last.action >= 0, last.cost, 0)
        weights, by_function = state.weights.charge(last.accepts, errors, cost, state.eta, obs.t)

        # An expert is drawn in proportion to its weight: first its function, and then a member of that.
        function = materialize(sample(by_function, uniform(obs.key)))
        by_member = take(weights.relative, function)
        member = sample(by_member, uniform(obs.key, 1))
        label_chance = jnp.where(obs.accepts, by_function, 0).sum() / by_function.sum()
        return State(weights, label_chance, state.eta), function * len(by_member) + member


class Weights(NamedTuple):
    """exp(-eta x estimated loss) for each expert, kept up with one exponential for each member, not for each expert.

    A round multiplies the weights. They are recomputed from the estimates on a schedule, before rounding can build up,
    and whenever all of them have faded. All the arrays are (functions, members).

    Attributes:
        earlier, recent: the estimated losses up to the last round of the schedule, and since.
        relative: the weights, up to a common factor. They start as 0, so round 1 recomputes them.
    """

    earlier: Sum
    recent: Array
    relative: Array

    @staticmethod
    def start(shape: tuple[int, int]) -> "Weights":
        return Weights(Sum.zeros(shape), jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    @property
    def estimates(self) -> Array:
        return self.earlier.value + self.recent

    def charge(self, accepts: Array, errors: Array, cost: Array, eta: Array, t: Array) -> tuple["Weights", Array]:
        """Charge `errors` to the experts that predicted and `cost` to the others. Also gives each function's weight."""

        def by_expert(predicting: Array, abstaining: Array) -> Array:
            return jnp.where(accepts[:, None], *materialize((predicting, abstaining)))

        relative = materialize(self.relative * by_expert(jnp.exp(-eta * errors), jnp.exp(-eta * cost)))
        by_function = _row_sums(relative)
        if windows.loops_are_cheap():  # on a CPU
            cost = computed_after(by_function[0], cost)
        recent = self.recent + by_expert(errors, cost)

        on_schedule = t % _RECOMPUTE_EVERY == 0
        earlier, recent = when(on_schedule, _carry_over, (self.earlier, recent))

        def recompute(_: tuple[Array, Array]) -> tuple[Array, Array]:
            fresh = relative_weights(earlier.value + recent, eta)
            return fresh, _row_sums(fresh)

        faded = by_function.sum() < _FADED
        relative, by_function = when(on_schedule | faded, recompute, (relative, by_function))
        return Weights(earlier, recent, relative), by_function


def _carry_over(estimates: tuple[Sum, Array]) -> tuple[Sum, Array]:
    """Move the recent estimates into the earlier ones, whose sum is compensated for rounding."""
    earlier, recent = estimates
    return earlier.add(recent), jnp.zeros_like(recent)


def _row_sums(matrix: Array) -> Array:
    """`matrix.sum(1)`, by adding a few neighbours at a time: a CPU does that in whole vectors, but not a long row."""
    rows, length = matrix.shape
    neighbours = next((count for count in (4, 5, 3, 2) if length % count == 0), None)
    if matrix.size <= SMALL or neighbours is None or not windows.loops_are_cheap():
        return materialize(matrix.sum(1))
    return _row_sums(matrix.reshape(-1, neighbours).sum(1).reshape(rows, -1))
