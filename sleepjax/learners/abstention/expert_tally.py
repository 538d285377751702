"""Counts and mean losses of abstention experts, for learners that update all members of a function together."""

from typing import Any, NamedTuple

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

    Members of a function differ only in their errors, so only each function's best members can have the lowest index.
    """

    count: Array  # type: ignore[assignment]  # (functions,), from 1
    abstentions: Sum  # (functions,): counted where the cost is fixed, which keeps ties exact; or else their costs
    errors: Sum  # (functions, members)
    least: Array  # (functions,): the least errors of any member
    leaders: Array  # (functions,): how many members have so few
    unit: Array

    @staticmethod
    def start(problem: Problem) -> "ExpertTally":
        assert problem.experts is not None
        functions, members = problem.experts.functions, problem.experts.members
        errors = Sum.zeros((functions, members), whole=problem.experts.binary)
        counts = jnp.ones(functions, jnp.int32), Sum.zeros(functions, whole=problem.experts.fixed_cost)
        unit = problem.cost if problem.experts.fixed_cost else jnp.float32(1)
        return ExpertTally(*counts, errors, *_leaders(errors.total), unit)

    def played(self, last: Feedback) -> Array:
        """The function of the last round's expert, or -1 in round 1."""
        return last.action // self.errors.total.shape[1]

    def add(self, updated: Array, last: Feedback) -> "ExpertTally":
        """Count the last round for the `updated` functions. A prediction whose label was not shown counts as right."""
        shown = materialize(last.errors.astype(self.errors.total.dtype))
        errors = self.errors.add(jnp.where((updated & last.accepts)[:, None], shown, 0))
        abstentions = self.abstentions.add(self._charged(updated & ~last.accepts, last))
        return ExpertTally(
            self.count + updated.astype(jnp.int32), abstentions, errors, *_leaders(errors.total), self.unit
        )

    def add_played(self, last: Feedback) -> "ExpertTally":
        """`add` for the played expert's function alone, with no work on the others' members."""
        function = self.played(last)
        accepted = take(last.accepts, function)
        errors = self.errors.add_at(function, jnp.where(accepted, take(last.errors, function), 0))
        least, leaders = _leaders(take(errors.total, function))
        abstentions = self.abstentions.add_at(function, self._charged(~accepted, last))
        least, leaders = put(self.least, function, least), put(self.leaders, function, leaders)
        return ExpertTally(add_at(self.count, function, 1), abstentions, errors, least, leaders, self.unit)

    def choose(self, beta: Any, obs: Obs) -> Array:
        """The expert with the lowest mean - sqrt(beta ln t / n), each tied one being equally likely."""
        totals = self.least.astype(jnp.float32) + self.unit * self.abstentions.value
        bounds = lower_bound(totals, self.count, beta, obs.t)
        function, rank = pick_item(jnp.where(bounds <= bounds.min(), self.leaders, 0), uniform(obs.key))
        members, least = take((self.errors.total, self.least), function)
        return function * len(members) + nth_flagged(members == least, rank)

    def _charged(self, abstained: Array, last: Feedback) -> Array:
        return abstained if self.abstentions.excess is None else jnp.where(abstained, last.cost, 0)


def _leaders(errors: Array) -> tuple[Array, Array]:
    least = errors.min(-1)
    return least, (errors == least[..., None]).sum(-1, dtype=jnp.int32)
