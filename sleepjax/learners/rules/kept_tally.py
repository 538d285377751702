"""A tally where a round changes few of many arms, so that the parts of their bounds are worth keeping."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import put, take
from sleepjax.protocol.learner import Feedback, Problem
from sleepjax.protocol.sums import Sum


class KeptTally(NamedTuple):
    """A `Tally` whose lower bounds take no root or division for each arm."""

    count: Array  # type: ignore[assignment]
    total: Sum
    centres: Array  # the bound at a radius of 0
    roots: Array  # 1 / sqrt(count)

    @staticmethod
    def of(tally: Tally) -> "KeptTally":
        roots = 1 / jnp.sqrt(jnp.maximum(tally.count, 1).astype(jnp.float32))
        return KeptTally(*tally, tally.lower_bound(0.0, jnp.int32(1)), roots)

    @property
    def mean(self) -> Array:
        return Tally(self.count, self.total).mean

    def add(self, seen: Array, losses: Array) -> "KeptTally":
        return KeptTally.of(Tally(self.count, self.total).add(seen, losses))

    def add_at(self, index: Array, seen: Array, losses: Array) -> "KeptTally":
        arm = materialize(take(self, index).add(seen, losses))
        return jax.tree.map(lambda array, entry: put(array, index, entry), self, arm)

    def observe(self, last: Feedback) -> "KeptTally":
        return Tally.observe(self, last)  # type: ignore[arg-type, return-value]

    def lower_bound(self, beta: Any, t: Array) -> Array:
        return self.centres - jnp.sqrt(beta * jnp.log(t.astype(jnp.float32))) * self.roots


def graph_tally(problem: Problem, count: int = 0) -> Any:
    """`Tally.start` for a learner that compares every arm's bound in each round, in the form that is fastest."""
    tally = Tally.start(problem.num_arms, problem.binary, count)
    return tally if problem.max_edges is None or problem.own_only else KeptTally.of(tally)
