"""Loss processes: the base that users extend, independent noise about fixed means, and given sequences."""

import dataclasses
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.protocol.arrays import take
from sleepjax.protocol.axes import Settings
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import coin, coins, normal

LARGEST_LOSS = 1e20  # so that sums over the longest horizon stay finite in float32


class Losses(Settings):
    """Base of loss processes. Subclass it under `@sj.pytree`, and define `num_arms` and `expected`.

    Attributes:
        stationary: the means depend on nothing but the awake set, so regret is measured with them.
        binary, bounded: every loss is 0 or 1; every loss lies in [0, 1].
        length: the number of rounds that it can supply, if limited.
        num_sets: the number of awake sets that the means depend on, if they do.
    """

    num_arms: Any
    stationary: Any = False
    binary: Any = False
    bounded: Any = False
    length: Any = None
    num_sets: Any = None

    def draw(self, rng: np.random.Generator) -> "Losses":
        """On the host: the process for one draw. It is `self` unless some setting is random."""
        return self

    def start(self, key: Array) -> Any:
        """The state before round 1, for a process that has one."""
        return None

    def advance(self, state: Any, key: Array, t: Array) -> Any:
        """The state in round `t`."""
        return state

    def expected(self, state: Any, t: Array, region: Array | None) -> Array:
        """Each arm's mean loss in round `t`."""
        raise NotImplementedError(f"{type(self).__name__} must define expected(state, t, region).")

    def sample(self, means: Array, key: Array, arms: Array) -> Array:
        """The losses of `arms`, one arm or all, whose means are `means`. Each may depend only on its own arm."""
        return means

    def _store(self, name: str, low: float, high: float, ndim: int | tuple[int, ...]) -> np.ndarray:
        """Check a field, and keep it as a private float32 array."""
        values = check_numbers(f"{type(self).__name__} {name}", getattr(self, name), low, high, ndim).astype(np.float32)
        object.__setattr__(self, name, values)
        return values


class CoinFlips(Losses):
    """Losses that are 1 with the probability `expected` gives, and otherwise 0."""

    binary = bounded = True

    def sample(self, means: Array, key: Array, arms: Array) -> Array:
        return (coins(key, means) if arms.ndim else coin(key, means, arms, self.num_arms)).astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class RandomMeans(Settings):
    """Means drawn uniformly from [low, high], afresh for each draw."""

    num_arms: int
    low: float = 0.0
    high: float = 1.0

    def check(self) -> None:
        check_count("num_arms", self.num_arms, high=10**7)
        check_numbers("high", self.high, low=float(check_numbers("low", self.low, ndim=0)), ndim=0)

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.low, self.high, int(self.num_arms))


@pytree
class GivenMeans(Losses):
    """Losses set by an array of `means` with the arms last, or by a function that draws one."""

    means: Any

    @property
    def num_arms(self) -> int:
        return self.means.shape[-1]

    def draw(self, rng: np.random.Generator) -> Losses:
        return dataclasses.replace(self, means=self.means(rng)) if callable(self.means) else self


@pytree
class _AboutMeans(GivenMeans):
    stationary = True

    @property
    def num_sets(self) -> int | None:
        return len(self.means) if self.means.ndim == 2 else None

    def expected(self, state: Any, t: Array, region: Array | None) -> Array:
        return self.means if self.num_sets is None else take(self.means, region)


@pytree
class Bernoulli(_AboutMeans, CoinFlips):
    """Independent losses of 0 or 1.

    Args:
        means: one for each arm; or a row for each of `AwakeSets`; or `RandomMeans` or any function of a NumPy
            generator, which is called once for each draw.
    """

    def check(self) -> None:
        if isinstance(self.means, RandomMeans):
            check_numbers("The ends of Bernoulli's RandomMeans", [self.means.low, self.means.high], 0, 1)
        elif not callable(self.means):
            self._store("means", 0, 1, ndim=(1, 2))


@pytree
class Gaussian(_AboutMeans):
    """Independent normal losses, with `means` as for `Bernoulli` and one `sd` for all arms or one for each."""

    sd: Any = 1.0

    def check(self) -> None:
        sd = self._store("sd", 0, LARGEST_LOSS, ndim=(0, 1))
        if not callable(self.means):
            self._store("means", -LARGEST_LOSS, LARGEST_LOSS, ndim=(1, 2))
            if sd.ndim and len(sd) != self.num_arms:
                raise InputError(f"Gaussian has means for {self.num_arms} arms, but sd for {len(sd)}.")

    def sample(self, means: Array, key: Array, arms: Array) -> Array:
        sd = self.sd if jnp.ndim(self.sd) == 0 else jnp.take(self.sd, arms, mode="clip")
        return means + sd * normal(key, arms)


@pytree
class Table(Losses):
    """A given sequence of losses, with a row for each round and a column for each arm."""

    losses: Any

    def check(self) -> None:
        self._store("losses", -LARGEST_LOSS, LARGEST_LOSS, ndim=2)

    @property
    def num_arms(self) -> int:
        return self.losses.shape[1]

    @property
    def length(self) -> int:
        return len(self.losses)

    @cached_property
    def binary(self) -> bool:
        return bool(((self.losses == 0) | (self.losses == 1)).all())

    @cached_property
    def bounded(self) -> bool:
        return bool(self.losses.min() >= 0 and self.losses.max() <= 1)

    @cached_property
    def column_means(self) -> np.ndarray:
        return self.losses.mean(0, dtype=np.float64).astype(np.float32)

    def expected(self, state: Any, t: Array, region: Array | None) -> Array:
        return take(self.losses, t - 1)
