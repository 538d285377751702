"""Loss processes: the base that users extend, independent noise about fixed means, and given sequences."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.io.dataset import as_pandas
from sleepjax.problems.labels import aligned, arm_names_of, is_pandas, order_of
from sleepjax.problems.resolution import COARSE, check_resolution
from sleepjax.protocol.arrays import take
from sleepjax.protocol.axes import Settings
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import coin, coins, normal

if TYPE_CHECKING:
    import pandas as pd

Method = TypeVar("Method", bound=Callable[..., Array])

LARGEST_LOSS = 1e20  # so that sums over the longest horizon stay finite in float32


def arm_by_arm(sample: Method) -> Method:
    """Mark a `sample` that may be called for one arm alone, and then gives the loss that it would among all arms.

    It must draw each arm's numbers by its index, as `uniform(key, arms)` does, and not by shape, as `jax.random` does.
    """
    vars(sample)["arm_by_arm"] = True
    return sample


def is_arm_by_arm(losses: "Losses") -> bool:
    return getattr(losses.sample, "arm_by_arm", False)


class Losses(Settings):
    """Base of loss processes. Subclass it under `@sj.pytree`, and define `num_arms` and `expected`.

    `start`, `advance` and `sample` each get a random key of their own. For a problem with more to it, see `Game`.

    Attributes:
        stationary: the means depend on nothing but the awake set, so regret is measured with them.
        binary, bounded: your promise that every loss is 0 or 1, or lies in [0, 1]. Every round is checked against it.
        length: the number of rounds that it can supply, if limited.
        num_sets: the number of awake sets that the means depend on, if they do.
    """

    # A subclass may make each of these a field, a property or a constant, which only `Any` allows.
    num_arms: Any
    stationary: bool = False
    binary: Any = False
    bounded: Any = False
    length: Any = None
    num_sets: Any = None

    # The labels that pandas gave, if any. They are no fields, and stay on the host.
    _arm_names: tuple[Hashable, ...] | None = None
    _set_names: tuple[Hashable, ...] | None = None  # of the rows of means
    _round_labels: "pd.Index | None" = None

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

    @arm_by_arm
    def sample(self, means: Array, key: Array, arms: Array) -> Array:
        """Every arm's loss, given their `means`. `arms` numbers them. By default the losses are the means."""
        return means

    def check_horizon(self, horizon: int) -> None:
        if self.length is not None and self.length < horizon:
            raise InputError(f"the loss table has {self.length:,} rows, fewer than the horizon of {horizon:,} rounds.")

    def _set(self, **attributes: object) -> None:
        """Set attributes of this frozen object, while it is being made."""
        vars(self).update(attributes)

    def _store(self, name: str, low: float, high: float, ndim: int | tuple[int, ...]) -> np.ndarray:
        """Check a field, and keep it as a private float32 array."""
        values = check_numbers(f"{type(self).__name__} {name}", getattr(self, name), low, high, ndim).astype(np.float32)
        self._set(**{name: values})
        return values


class WithContext(Losses):
    """Losses whose rounds have features, or gaps in which an arm is asleep.

    Attributes:
        feature_shape: of what `features_in` gives, if anything.
        best_in_words: if set, regret is by default against each round's lowest mean, which this describes.
    """

    feature_shape: Any = None
    has_gaps: Any = False
    best_in_words: ClassVar[str] = ""

    def features_in(self, state: Any, t: Array) -> Array | None:
        return None

    def present_in(self, state: Any, t: Array) -> Array:
        """Which arms have a loss in round `t`, if `has_gaps`."""
        raise NotImplementedError


class CoinFlips(Losses):
    """Losses that are 1 with the probability `expected` gives, and otherwise 0."""

    binary = bounded = True

    @arm_by_arm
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
        if not callable(self.means):
            return self
        given = as_pandas(self.means(rng))
        means = check_numbers(f"{type(self).__name__} means", given)
        # Random means do fall very close now and then, which is harmless unless they are large.
        drawn = dataclasses.replace(self, means=means.astype(np.float32) if np.abs(means).max() < COARSE else means)
        drawn._set(_arm_names=arm_names_of(given), _set_names=_row_names(given))
        return drawn

    def _store_means(self, low: float, high: float, ndim: int | tuple[int, ...], unit: float = 1.0) -> None:
        """Check and keep the means. `unit` is the scale of the noise, against which float32's rounding is judged."""
        given = as_pandas(self.means)
        self._set(means=given, _arm_names=arm_names_of(given), _set_names=_row_names(given))
        means = self._store("means", low, high, ndim)
        if getattr(given, "dtype", None) != np.float32 or np.abs(means).max() >= COARSE * unit:
            check_resolution(f"{type(self).__name__} means", np.asarray(given), unit)


def _row_names(means: "ArrayLike | pd.DataFrame") -> tuple[Hashable, ...] | None:
    return arm_names_of(means.T) if is_pandas(means) and means.ndim == 2 else None


@pytree
class FixedMeans(GivenMeans):
    """Independent losses whose means are a vector, or a matrix with a row for each awake set."""

    stationary = True

    @property
    def num_sets(self) -> int | None:
        return len(self.means) if self.means.ndim == 2 else None

    def expected(self, state: None, t: Array, region: Array | None) -> Array:
        return self.means if self.num_sets is None else take(self.means, region)


@pytree
class Bernoulli(FixedMeans, CoinFlips):
    """Independent losses of 0 or 1.

    Args:
        means: one for each arm; or a row for each of `AwakeSets`; or `RandomMeans` or any function of a NumPy
            generator, which is called once for each draw.
    """

    def check(self) -> None:
        if isinstance(self.means, RandomMeans):
            check_numbers("The ends of Bernoulli's RandomMeans", [self.means.low, self.means.high], 0, 1)
        elif not callable(self.means):
            self._store_means(0, 1, ndim=(1, 2))


@pytree
class Gaussian(FixedMeans):
    """Independent normal losses, with `means` as for `Bernoulli` and one `sd` for all arms or one for each."""

    sd: Any = 1.0

    def check(self) -> None:
        self._set(_sd_names=arm_names_of(self.sd), sd=aligned("sd", self.sd, arm_names_of(self.means)))
        sd = self._store("sd", 0, LARGEST_LOSS, ndim=(0, 1))
        if not callable(self.means):
            self._store_means(-LARGEST_LOSS, LARGEST_LOSS, ndim=(1, 2), unit=float(sd.max()) or 1.0)
            if sd.ndim and len(sd) != self.num_arms:
                raise InputError(f"Gaussian has means for {self.num_arms} arms, but sd for {len(sd)}.")

    def draw(self, rng: np.random.Generator) -> Losses:
        drawn = super().draw(rng)
        if drawn is not self and drawn._arm_names:
            order = order_of("sd", vars(self).get("_sd_names"), drawn._arm_names)
            drawn._set(sd=self.sd if order is None else self.sd[order])
        return drawn

    @arm_by_arm
    def sample(self, means: Array, key: Array, arms: Array) -> Array:
        sd = self.sd if jnp.ndim(self.sd) == 0 else jnp.take(self.sd, arms, mode="clip")
        return means + sd * normal(key, arms)


@pytree
class Table(WithContext):
    """A given sequence of losses, with a row for each round and a column for each arm. A NaN is a sleeping arm.

    A DataFrame's columns name the arms, and `awake` and the graph are then matched to them by name.

    >>> Table([[0.2, np.nan], [0.4, 1.0]]).has_gaps
    True
    """

    losses: Any

    def check(self) -> None:
        given = as_pandas(self.losses)
        losses = check_table("Table losses", given)
        self._set(
            losses=losses, _arm_names=arm_names_of(given), _round_labels=given.index if is_pandas(given) else None
        )

    @property
    def num_arms(self) -> int:
        return self.losses.shape[1]

    @property
    def length(self) -> int:
        return len(self.losses)

    @cached_property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.losses).any())

    @cached_property
    def binary(self) -> bool:
        return bool(((self.losses == 0) | (self.losses == 1) | np.isnan(self.losses)).all())

    @cached_property
    def bounded(self) -> bool:
        return not ((self.losses < 0) | (self.losses > 1)).any()

    @cached_property
    def column_means(self) -> np.ndarray:
        """Each arm's mean over the rounds in which it has a loss."""
        return _column_means(self.losses)

    def expected(self, state: None, t: Array, region: Array | None) -> Array:
        return take(self.losses, t - 1)

    def present_in(self, state: None, t: Array) -> Array:
        return ~jnp.isnan(take(self.losses, t - 1))


def check_table(name: str, table: "ArrayLike | pd.DataFrame") -> np.ndarray:
    """A private float32 copy of a matrix of losses, which may have gaps."""
    if is_pandas(table) and all(dtype.kind in "biuf" for dtype in np.atleast_1d(table.dtypes)):
        table = table.to_numpy(float, na_value=np.nan)
    try:
        exact = np.asarray(table, None if getattr(table, "dtype", None) == np.float32 else float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers in a regular array, not {table!r:.80}.") from None
    gaps = np.isnan(exact)
    check_numbers(name, np.where(gaps, 0, exact), -LARGEST_LOSS, LARGEST_LOSS, ndim=2)
    if gaps.all():
        raise InputError(f"{name} are all NaN, so no arm would ever be awake.")
    low, high = np.nanmin(exact), np.nanmax(exact)
    means = _column_means(exact)[~gaps.all(0)] if max(-low, high) >= COARSE else np.empty(0)
    check_resolution(name, np.array([low, *means, high]))
    return exact.astype(np.float32)


def _column_means(table: np.ndarray) -> np.ndarray:
    present = ~np.isnan(table)
    return table.sum(0, dtype=np.float64, where=present) / np.maximum(present.sum(0), 1)
