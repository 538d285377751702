"""Who is awake in each round, and which region that is. A *region* is an awake set, known by its number.

`Everyone`, `Independent` and `Listed` are the three ways to wake arms. In each, `draw` gives the little that must be
remembered of a round, from which `awake` and `region` follow. Their names and fields enter saved results' checksums.
"""

import dataclasses
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from sleepjax.compiler.primitives import SMALL, materialize, threefry_20_rounds
from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.protocol.arrays import arms, pack, put, take, unpack
from sleepjax.protocol.axes import Settings
from sleepjax.protocol.problem import RoundKeys
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import coins, uniform

MAX_LISTED_ARMS = 12  # independent availability has 2^K awake sets


def listed_regions(num_arms: int) -> int | None:
    """How many awake sets there are where any may come up, if they are few enough to list."""
    return 2**num_arms if num_arms <= MAX_LISTED_ARMS else None


def region_of(awake: Array) -> Array | None:
    """The number of such a set: its flags read as a binary number, arm 0 lowest."""
    return None if len(awake) > MAX_LISTED_ARMS else jnp.where(awake, 1 << arms(len(awake)), 0).sum(dtype=jnp.int32)


@dataclasses.dataclass(frozen=True, eq=False)
class AwakeSets(Settings):
    """One of these awake sets is drawn each round. Set number k is region k.

    Args:
        sets: lists of arms, or a boolean matrix with a row for each set.
        probabilities: one for each set, summing to 1. They are equal by default.
    """

    sets: Any
    probabilities: ArrayLike | None = None

    def check(self) -> None:
        # A set has no order to number the regions by, and a dict's values would be ignored.
        ordered = hasattr(self.sets, "__len__") and not isinstance(self.sets, Mapping | Set)
        if not ordered or not len(self.sets) or not all(np.iterable(one) for one in self.sets):
            raise InputError(f"AwakeSets takes a list of sets of arms, not {self.sets!r:.80}.")
        if self.probabilities is not None:
            chances = check_numbers("The awake sets' probabilities", self.probabilities, 0, 1, ndim=1)
            if len(chances) != len(self.sets):
                raise InputError(f"There are {len(self.sets)} awake sets but {len(chances)} probabilities.")
            if abs(chances.sum() - 1) > 1e-5:
                raise InputError(f"The awake sets' probabilities must sum to 1, but sum to {chances.sum():g}.")

    def masks(self, num_arms: int) -> np.ndarray:
        """A boolean row for each set."""
        for number, one in enumerate(self.sets):
            if any(map(np.iterable, one)):
                raise InputError(f"The arms of awake set {number} must be numbers, not {one!r:.80}.")
        rows = [np.asarray(list(one)) for one in self.sets]
        zeros_and_ones = all(len(row) == num_arms and np.isin(row, (0, 1)).all() for row in rows)
        # Two arms allow [0, 1] to be a list of arms; no other rows of 0 and 1 could be distinct sets.
        both_arms = len(rows) == 1 and rows[0].dtype != bool and sorted(rows[0].tolist()) == list(range(num_arms))
        masks = np.zeros((len(rows), num_arms), bool)
        for number, row in enumerate(rows):
            if row.dtype == bool or (zeros_and_ones and not both_arms):
                if len(row) != num_arms:
                    raise InputError(f"Awake set {number} has {len(row)} flags, but there are {num_arms} arms.")
                masks[number] = row
            else:
                members = [check_count(f"An arm of awake set {number}", arm, 0, num_arms - 1) for arm in row]
                if len(set(members)) < len(members):
                    raise InputError(f"Awake set {number} names an arm twice: {members}. For a mask, use booleans.")
                masks[number, members] = True
        if len(np.unique(masks, axis=0)) < len(masks):
            raise InputError("The awake sets must be distinct, since a learner could not tell two equal ones apart.")
        return masks


@pytree
class Everyone:
    """No arm ever sleeps."""

    num_arms: int = static()
    num_regions = 1

    def draw(self, keys: RoundKeys) -> None:
        return None

    def awake(self, drawn: None) -> Array:
        return jnp.ones(self.num_arms, bool)

    def region(self, drawn: None) -> Array:
        return jnp.int32(0)


@pytree
class Independent:
    """Each arm is awake by its own one of `chances`, which has shape (K,)."""

    chances: Array | np.ndarray

    @property
    def num_regions(self) -> int | None:
        return listed_regions(len(self.chances))

    def draw(self, keys: RoundKeys) -> Array:
        return coins(keys.awake, jnp.asarray(self.chances))

    def awake(self, drawn: Array) -> Array:
        return drawn

    def region(self, drawn: Array) -> Array | None:
        return region_of(drawn)


@pytree
class Listed:
    """One of a list of awake sets, which is drawn at random or else follows a schedule.

    Attributes:
        masks: bool (sets, K).
        packed: the same as bits, which are quicker to fetch; or None, for many arms.
        cumulative: (sets,): the running sum of the sets' probabilities.
        schedule: (rounds,): each round's set.
    """

    masks: np.ndarray
    packed: np.ndarray | None
    cumulative: Any = None
    schedule: Any = None

    @staticmethod
    def of(masks: np.ndarray, cumulative: np.ndarray | None = None, schedule: np.ndarray | None = None) -> "Listed":
        return Listed(masks, pack(masks) if masks.shape[1] <= SMALL else None, cumulative, schedule)

    @property
    def num_regions(self) -> int:
        return len(self.masks)

    def draw(self, keys: RoundKeys) -> Array:
        if self.schedule is not None:
            return take(self.schedule, keys.t - 1)
        method = "compare_all" if self.num_regions <= 32 else "scan_unrolled"
        return jnp.searchsorted(self.cumulative, uniform(keys.awake), side="right", method=method).astype(jnp.int32)

    def awake(self, drawn: Array) -> Array:
        return take(self.masks, drawn) if self.packed is None else unpack(take(self.packed, drawn), self.masks.shape[1])

    def region(self, drawn: Array) -> Array:
        return drawn


Availability = Everyone | Independent | Listed


def availability_of(awake: object, num_arms: int) -> Availability:
    """The process that an `Environment`'s `awake` describes."""
    if awake is None:
        return Everyone(num_arms)
    if isinstance(awake, AwakeSets):
        chances = np.ones(len(awake.sets)) if awake.probabilities is None else awake.probabilities
        cumulative = np.cumsum(chances, dtype=np.float64)
        return Listed.of(awake.masks(num_arms), cumulative=(cumulative / cumulative[-1]).astype(np.float32))
    if callable(awake):
        raise InputError("awake cannot be a function. To work out who is awake in each round, write an sj.Game.")
    if isinstance(awake, np.ndarray) and awake.dtype == bool and awake.ndim == 2 and awake.size:
        values = awake  # which may be large, and need not be copied
    else:
        values = check_numbers("awake", awake, 0, 1, ndim=(0, 1, 2))
    if values.ndim and values.shape[-1] != num_arms:
        raise InputError(f"awake has shape {values.shape}, but the losses have {num_arms} arms.")
    if values.ndim < 2:
        return Everyone(num_arms) if (values == 1).all() else Independent(np.full(num_arms, values, np.float32))
    if values.dtype != bool and not np.isin(values, (0, 1)).all():
        raise InputError("A table for awake must be boolean, with a row for each round.")
    # The distinct rows are found quickest as strings of bytes.
    packed = np.ascontiguousarray(np.packbits(values.astype(bool, copy=False), axis=1))
    _, first, schedule = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return Listed.of(values[first].astype(bool), schedule=schedule.astype(np.int32))


class RegionTable(NamedTuple):
    """Numbers awake sets as they first appear, where there are too many to list.

    It is a hash table with linear probing that is never more than half full.

    Attributes:
        sets: (slots, words): awake sets as bits.
        numbers: (slots,): their regions, or -1 in an empty slot.
        used: how many sets have been numbered.
        region: that of the set that was looked up last, or -1 if there was no room for it.
    """

    sets: Array
    numbers: Array
    used: Array
    region: Array

    @staticmethod
    def empty(capacity: int, num_arms: int) -> "RegionTable":
        sets = jnp.zeros((2 * capacity, -(-num_arms // 32)), jnp.uint32)
        return RegionTable(sets, jnp.full(2 * capacity, -1, jnp.int32), jnp.int32(0), jnp.int32(0))

    def look_up(self, awake: Array) -> "RegionTable":
        """The table with this set in it, and the set's number in `region`."""
        slots, size = self.sets.shape
        packed = pack(awake)
        zero = jnp.uint32(0)
        digest = threefry_20_rounds(zero, zero, packed, arms(size).astype(jnp.uint32))[0].sum(dtype=jnp.uint32)

        def taken_by_another(slot: Array) -> Array:
            return (take(self.numbers, slot) >= 0) & (take(self.sets, slot) != packed).any()

        slot = lax.while_loop(taken_by_another, lambda slot: (slot + 1) % slots, (digest % slots).astype(jnp.int32))
        found = materialize(take(self.numbers, slot))
        new = (found < 0) & (self.used < slots // 2)
        slot, region = jnp.where(new, slot, -1), jnp.where(new, self.used, found)
        used = self.used + new.astype(jnp.int32)
        return RegionTable(put(self.sets, slot, packed), put(self.numbers, slot, region), used, region)
