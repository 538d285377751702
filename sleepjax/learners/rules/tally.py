"""Each arm's count and mean loss, with the UCB index and the empirical leader that follow from them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.learners.rules.choosing import lowest
from sleepjax.protocol.arrays import add_at, put, take
from sleepjax.protocol.learner import Feedback, Problem
from sleepjax.protocol.sums import Sum


def lower_bound(total: Array, count: Array, beta: Any, t: Array) -> Array:
    """mean - sqrt(beta ln t / count), written with one division. A count of 0 gives minus infinity.

    >>> float(lower_bound(jnp.float32(2), jnp.int32(4), 2.0, jnp.int32(1)))
    0.5
    """
    n = count.astype(jnp.float32)
    bound = (total - jnp.sqrt(beta * jnp.log(t.astype(jnp.float32)) * n)) / n
    return jnp.where(count > 0, bound, -jnp.inf)


class Tally(NamedTuple):
    """How often each arm was observed, and the sum of what was seen."""

    count: Array  # type: ignore[assignment]
    total: Sum

    @staticmethod
    def start(shape: int | tuple[int, ...], binary: bool = False, count: int = 0) -> "Tally":
        """A tally that has seen `count` losses of 0. Pass `problem.binary` as `binary`: whole sums are faster."""
        return Tally(jnp.full(shape, count, jnp.int32), Sum.zeros(shape, whole=binary))

    @property
    def mean(self) -> Array:
        """The mean loss, which is 0 before any observation."""
        return self.total.value / jnp.maximum(self.count, 1).astype(jnp.float32)

    def add(self, seen: Array, losses: Array) -> "Tally":
        """Count the `losses`, which are 0 where not `seen`."""
        return Tally(self.count + seen.astype(jnp.int32), self.total.add(losses))

    def observe(self, last: Feedback) -> "Tally":
        """Count all that a round showed. On a sparse graph only the arms seen are touched."""
        if last.sightings is None:
            return self.add(last.seen, last.losses)
        return last.sightings.update(lambda tally, arms, losses: tally.add(arms < len(self.count), losses), self)

    def add_at(self, index: Array, seen: Array, losses: Array) -> "Tally":
        """`add` for one row: one arm, or one region's arms."""
        return Tally(add_at(self.count, index, seen), self.total.add_at(index, losses))

    def lower_bound(self, beta: Any, t: Array) -> Array:
        return lower_bound(self.total.value, self.count, beta, t)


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


_FAR = float(jnp.finfo(jnp.float32).max)


def leader(tally: Tally, chance: Array, allowed: Array, unseen_first: bool = False) -> Array:
    """The allowed arm with the lowest mean, ties being broken by `chance`. Arms never seen rank last, or first."""
    return lowest(_means(tally, unseen_first), chance, allowed)


def leader_chances(tally: Tally, allowed: Array) -> Array:
    """The chance that `leader` gives each arm."""
    means = _means(tally, False)
    tied = (allowed & (means == means.min(where=allowed, initial=jnp.inf))).astype(jnp.float32)
    return tied / jnp.maximum(tied.sum(), 1)


def _means(tally: Tally, unseen_first: bool) -> Array:
    return jnp.where(tally.count > 0, tally.mean, -_FAR if unseen_first else _FAR)
