"""Experts' counts and total losses for UCB-NT, UCB-GT and FS, which update all members of a function together."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.learners.rules.choosing import nth_flagged, pick_item
from sleepjax.learners.rules.tally import lower_bound
from sleepjax.protocol.arrays import add_at, put, take
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum


class ExpertTally(NamedTuple):
    """An expert's total loss is its `errors` plus `unit` times its function's `abstentions`.

    Members of a function differ only in their errors, so only each function's best members can have the lowest bound.

    Attributes:
        count: (functions,), the rounds counted, from 1.
        abstentions: (functions,), their number if the cost is fixed, which keeps ties exact; or else their costs.
        errors: (functions, members), the losses of the predictions.
        least: (functions,), the least errors of any member.
        leaders: (functions,), how many members have so few.
        unit: (), the cost if it is fixed, and otherwise 1.
    """

    count: Array  # type: ignore[assignment]
    abstentions: Sum
    errors: Sum
    least: Array
    leaders: Array
    unit: Array

    @staticmethod
    def start(problem: Problem) -> "ExpertTally":
        experts = problem.experts
        assert experts is not None
        errors = Sum.zeros((experts.functions, experts.members), whole=experts.binary)
        count = jnp.ones(experts.functions, jnp.int32)
        abstentions = Sum.zeros(experts.functions, whole=experts.fixed_cost)
        unit = problem.cost if experts.fixed_cost else jnp.float32(1)
        return ExpertTally(count, abstentions, errors, *_least_and_leaders(errors.total), unit)

    def played_function(self, last: Feedback) -> Array:
        """The function of the last round's expert, or -1 in round 1."""
        return last.action // self.errors.total.shape[1]

    def add(self, updated: Array, last: Feedback) -> "ExpertTally":
        """Count the last round for the `updated` functions. A prediction whose label was not shown counts as right."""
        shown = materialize(last.errors.astype(self.errors.total.dtype))
        errors = self.errors.add(jnp.where((updated & last.accepts)[:, None], shown, 0))
        abstentions = self.abstentions.add(self._in_units(updated & ~last.accepts, last.cost))
        count = self.count + updated.astype(jnp.int32)
        return ExpertTally(count, abstentions, errors, *_least_and_leaders(errors.total), self.unit)

    def add_played(self, last: Feedback) -> "ExpertTally":
        """`add` for the played expert's function alone, with no work on the others' members."""
        function = self.played_function(last)
        predicted = take(last.accepts, function)
        errors = self.errors.add_at(function, jnp.where(predicted, take(last.errors, function), 0))
        least, leaders = _least_and_leaders(take(errors.total, function))
        return self._replace(
            abstentions=self.abstentions.add_at(function, self._in_units(~predicted, last.cost)),
            errors=errors,
            least=put(self.least, function, least),
            leaders=put(self.leaders, function, leaders),
            count=add_at(self.count, function, 1),
        )

    def lowest_bound(self, beta: float, obs: Obs) -> Array:
        """The expert with the lowest mean - sqrt(beta ln t / n), each tied one being equally likely."""
        totals = self.least.astype(jnp.float32) + self.unit * self.abstentions.value
        bounds = lower_bound(totals, self.count, beta, obs.t)
        tied = jnp.where(bounds <= bounds.min(), self.leaders, 0)
        function, rank = pick_item(tied, uniform(obs.key))
        errors, least = take((self.errors.total, self.least), function)
        return function * len(errors) + nth_flagged(errors == least, rank)

    def _in_units(self, abstained: Array, cost: Array) -> Array:
        """What a round adds to `abstentions`."""
        is_counted = self.abstentions.excess is None
        return abstained if is_counted else jnp.where(abstained, cost, 0)


def _least_and_leaders(errors: Array) -> tuple[Array, Array]:
    least = errors.min(-1)
    return least, (errors == least[..., None]).sum(-1, dtype=jnp.int32)
