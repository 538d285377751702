"""Running sums that stay right over 10^9 terms in 32 bits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import materialize
from sleepjax.protocol.arrays import add_at, put, take


class Sum(NamedTuple):
    """An array of running sums: integers if the terms are whole, and otherwise floats with Kahan's compensation.

    >>> float(Sum.zeros().add(2.0**24).add(1.0).add(1.0).value) - 2**24
    2.0
    """

    total: Array
    excess: Array | None  # what rounding has added to the total so far

    @staticmethod
    def zeros(shape: int | tuple[int, ...] = (), whole: bool = False) -> "Sum":
        if whole:
            return Sum(jnp.zeros(shape, jnp.int32), None)
        return Sum(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    @property
    def value(self) -> Array:
        return self.total.astype(jnp.float32)

    def add(self, terms: ArrayLike) -> "Sum":
        terms = jnp.asarray(terms).astype(self.total.dtype)
        if self.excess is None:
            return Sum(self.total + terms, None)
        corrected = terms - self.excess
        total = self.total + corrected
        return Sum(total, (total - self.total) - corrected)

    def add_at(self, index: Array, terms: Array) -> "Sum":
        """Add `terms` to row `index`. An index of -1 changes nothing."""
        if self.excess is None:
            return Sum(add_at(self.total, index, terms), None)
        if len(self.total) == 1:
            return self.add(jnp.where(index == 0, terms, 0)[None])
        return self.put(index, materialize(take(self, index).add(terms)))

    def put(self, index: Array, row: "Sum") -> "Sum":
        """Replace row `index`. An index of -1 changes nothing."""
        return jax.tree.map(lambda array, new: put(array, index, new), self, row)

    def clipped(self, low: ArrayLike | None, high: ArrayLike | None) -> "Sum":
        """These sums of floats, moved into [low, high]."""
        assert self.excess is not None
        total = jnp.clip(self.total, low, high)
        return Sum(total, jnp.where(total == self.total, self.excess, 0))

    def scaled(self, factor: ArrayLike) -> "Sum":
        return jax.tree.map(lambda array: array * factor, self)
