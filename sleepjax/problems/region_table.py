"""Numbers awake sets as they first appear, where there are too many to list."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.compiler.primitives import materialize
from sleepjax.protocol.arrays import arms, pack, put, take
from sleepjax.protocol.randomness import threefry_20_rounds


class RegionTable(NamedTuple):
    """A hash table with linear probing that is never more than half full."""

    sets: Array  # (slots, words): awake sets as bits
    numbers: Array  # (slots,): their regions, or -1 in an empty slot
    used: Array
    region: Array  # the set looked up last, or -1 if it found no room

    @staticmethod
    def empty(capacity: int, num_arms: int) -> "RegionTable":
        sets = jnp.zeros((2 * capacity, -(-num_arms // 32)), jnp.uint32)
        return RegionTable(sets, jnp.full(2 * capacity, -1, jnp.int32), jnp.int32(0), jnp.int32(0))

    def look_up(self, awake: Array) -> "RegionTable":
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
