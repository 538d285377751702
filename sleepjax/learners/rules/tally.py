"""Each arm's count and mean loss, with the UCB index and the empirical leader that follow from them."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import materialize
from sleepjax.learners.rules.choosing import lowest
from sleepjax.protocol.arrays import add_at, put, take
from sleepjax.protocol.learner import Feedback, Problem
from sleepjax.protocol.sums import Sum

_FAR = float(jnp.finfo(jnp.float32).max)


def lower_bound(total: Array, count: Array, beta: ArrayLike, t: Array, scale: Array | None = None) -> Array:
    """mean - scale sqrt(beta ln t / count), written with one division. A count of 0 gives minus infinity.

    >>> float(lower_bound(jnp.float32(2), jnp.int32(4), 2.0, jnp.int32(1)))
    0.5
    """
    n = count.astype(jnp.float32)
    margin = jnp.sqrt(beta * jnp.log(t.astype(jnp.float32)) * n)
    bound = (total - (margin if scale is None else scale * margin)) / n
    return jnp.where(count > 0, bound, -jnp.inf)


class Spread(NamedTuple):
    """The running mean and standard deviation of each arm's losses, by Welford's update. All have the tally's shape."""

    n: Array  # float32: the number of losses
    mean: Array
    sd: Array

    @staticmethod
    def start(shape: int | tuple[int, ...]) -> "Spread":
        zeros = jnp.zeros(shape, jnp.float32)
        return Spread(zeros, zeros, zeros)

    def add(self, seen: Array, losses: Array) -> "Spread":
        n = self.n + seen.astype(jnp.float32)
        rate = jnp.where(seen, 1 / n, 0)
        error = losses - self.mean
        sd = jnp.sqrt(1 - rate) * jnp.hypot(self.sd, jnp.sqrt(rate) * error)  # a variance could overflow
        return Spread(n, self.mean + rate * error, sd)

    def least_mean(self, awake: Array) -> Array:
        """The lowest mean of an awake arm that has been seen, or 0 if there is none."""
        least = jnp.where(awake & (self.n > 0), self.mean, jnp.inf).min()
        return jnp.where(least < jnp.inf, least, 0)

    def scale(self, awake: Array) -> Array:
        """For each arm, the largest of 1, its sd, and its gap to the least mean. For losses in [0, 1] that is 1.

        The gap makes a UCB learner sample each arm beta ln t times, which is enough to estimate its sd. An arm that
        was never seen gets the largest scale of any.

        >>> both = jnp.array([True, True])
        >>> spread = Spread.start(2).add(both, jnp.array([-4.0, 9.0])).add(both, jnp.array([4.0, 9.0]))
        >>> spread.scale(both).round(3).tolist()
        [4.0, 9.0]
        """
        gaps = jnp.where(self.n > 0, self.mean - self.least_mean(awake), 0)
        scales = jnp.maximum(1, jnp.maximum(self.sd, gaps))
        return jnp.where(self.n > 0, scales, scales.max())


class Tally(NamedTuple):
    """How often each arm was observed, and the sum of what was seen. The shape is (K,) or (regions, K)."""

    count: Array  # type: ignore[assignment]
    total: Sum
    spread: Spread | None = None  # kept only by a learner that adapts to the scale of the losses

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
        spread = None if self.spread is None else self.spread.add(seen, losses)
        return Tally(self.count + seen.astype(jnp.int32), self.total.add(losses), spread)

    def add_at(self, index: Array, seen: Array, losses: Array) -> "Tally":
        """`add` for one row: one arm, or one region's arms."""
        if self.spread is not None:
            return _add_to_row(self, index, seen, losses)
        return Tally(add_at(self.count, index, seen), self.total.add_at(index, losses))

    def observe(self, last: Feedback) -> "Tally":
        """Count all that a round showed. On a sparse graph only the arms seen are touched."""
        return _observe(self, last)

    def lower_bound(self, beta: ArrayLike, t: Array, scale: Array | None = None) -> Array:
        return lower_bound(self.total.value, self.count, beta, t, scale)


class CachedTally(NamedTuple):
    """A `Tally` for many arms, of which a round changes few. Its bounds then take no root or division for each arm."""

    count: Array  # type: ignore[assignment]
    total: Sum
    spread: Spread | None
    centres: Array  # (K,): the means, and minus infinity for a count of 0
    roots: Array  # (K,): 1 / sqrt(count)

    @staticmethod
    def of(tally: Tally) -> "CachedTally":
        roots = 1 / jnp.sqrt(jnp.maximum(tally.count, 1).astype(jnp.float32))
        return CachedTally(*tally, tally.lower_bound(0.0, jnp.int32(1)), roots)

    @property
    def mean(self) -> Array:
        return Tally(self.count, self.total).mean

    def add(self, seen: Array, losses: Array) -> "CachedTally":
        return CachedTally.of(Tally(self.count, self.total, self.spread).add(seen, losses))

    def add_at(self, index: Array, seen: Array, losses: Array) -> "CachedTally":
        return _add_to_row(self, index, seen, losses)

    def observe(self, last: Feedback) -> "CachedTally":
        return _observe(self, last)

    def lower_bound(self, beta: ArrayLike, t: Array, scale: Array | None = None) -> Array:
        roots = self.roots if scale is None else scale * self.roots
        return self.centres - jnp.sqrt(beta * jnp.log(t.astype(jnp.float32))) * roots


AnyTally = TypeVar("AnyTally", Tally, CachedTally)


def _add_to_row(tally: AnyTally, index: Array, seen: Array, losses: Array) -> AnyTally:
    row = materialize(take(tally, index).add(seen, losses))
    return jax.tree.map(lambda array, entry: put(array, index, entry), tally, row)


def _observe(tally: AnyTally, last: Feedback) -> AnyTally:
    if last.sightings is None:
        return tally.add(last.seen, last.losses)
    return last.sightings.update(lambda entries, arms, losses: entries.add(arms < len(tally.count), losses), tally)


def cached_if_sparse(tally: Tally, problem: Problem) -> Tally | CachedTally:
    """The faster form of `tally` for a learner that updates every arm that it sees."""
    return tally if problem.max_edges is None or problem.own_only else CachedTally.of(tally)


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
