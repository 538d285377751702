"""Counts and mean losses, and the lower confidence bound that the optimistic learners share."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.protocol.arrays import add_at
from sleepjax.protocol.learner import Feedback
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
