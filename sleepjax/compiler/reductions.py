"""Reductions written as elementwise operations on slices.

XLA's CPU compiler makes a reduction an inner loop, which it vectorises only if it happens to unroll it: one arm more
can be ten times slower. Elementwise operations always vectorise.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sleepjax.compiler.primitives import materialize_always

_SLICES = 16  # combined in one pass
_LONG_ROW = 64  # LLVM writes out a shorter loop, and then leaves it scalar

COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_min": lax.min,
    "reduce_max": lax.max,
    "reduce_or": lax.bitwise_or,
    "reduce_and": lax.bitwise_and,
    "argmin": lax.min,
    "argmax": lax.max,
}


def by_slices(name: str, array: Array, axes: Sequence[int], dtype: Any) -> Array:
    """The reduction called `name` of a non-empty array over `axes`, whose result has `dtype`."""
    if name.startswith("arg"):
        return _first_extreme(COMBINE[name], array, axes[0], dtype)
    if array.dtype == jnp.bool_:  # Flags are bytes in memory, and vectorise badly beside 32-bit numbers.
        return by_slices(name, array.astype(jnp.int32), axes, dtype) != 0
    whole = jnp.issubdtype(array.dtype, jnp.integer)
    exact = (name == "reduce_sum" and whole) or (
        name in ("reduce_min", "reduce_max") and (whole or array.dtype == "f4")
    )
    if exact and array.ndim - 1 in axes and array.shape[-1] >= _LONG_ROW:
        array, axes = _along_rows(name, array), [axis for axis in axes if axis < array.ndim - 1]
    for removed, axis in enumerate(sorted(axes)):
        array = _along(COMBINE[name], array, axis - removed)
    return array


def _along_rows(name: str, array: Array) -> Array:
    """A reduction of the last axis in any order, as one loop that vectorises.

    XLA cuts a long reduction into short ones that do not vectorise, unless it has several results. So it is given two.
    """
    combine, start = COMBINE[name], np.array(_neutral(name, array.dtype), array.dtype)
    first, second = lax.reduce((array, array), (start, start), lambda a, b: tuple(map(combine, a, b)), [array.ndim - 1])
    return materialize_always(lax.min(first, second))


def _neutral(name: str, dtype: Any) -> float:
    low, high = (
        (-np.inf, np.inf) if jnp.issubdtype(dtype, jnp.floating) else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    )
    return {"reduce_sum": 0, "reduce_min": high, "reduce_max": low}[name]


def _first_extreme(combine: Callable[[Array, Array], Array], array: Array, axis: int, dtype: Any) -> Array:
    """`argmin` or `argmax`: the first place along `axis` that holds the extreme, or a NaN. It must be pinned."""
    extreme = (array == jnp.expand_dims(_along(combine, array, axis), axis)) | (array != array)
    return _along(lax.min, jnp.where(extreme, lax.broadcasted_iota(dtype, array.shape, axis), array.shape[axis]), axis)


def _along(combine: Callable[[Array, Array], Array], array: Array, axis: int) -> Array:
    singles: list[Array] = []
    while (length := array.shape[axis]) > _SLICES:
        count = next((count for count in range(_SLICES, _SLICES // 4, -1) if length % count == 0), _SLICES // 2)
        step = length // count
        singles += [lax.index_in_dim(array, place, axis, keepdims=False) for place in range(count * step, length)]
        slices = [lax.slice_in_dim(array, part * step, (part + 1) * step, axis=axis) for part in range(count)]
        array = materialize_always(functools.reduce(combine, slices))
    singles += [lax.index_in_dim(array, place, axis, keepdims=False) for place in range(length)]
    return materialize_always(functools.reduce(combine, singles))


def running_sum(array: Array) -> Array:
    """`cumsum` along the first axis, in blocks and then across them. This is the order in which XLA adds on a CPU."""
    if len(array) <= _SLICES:
        return _in_order(array, 0)
    whole = len(array) // _SLICES * _SLICES
    within = _in_order(array[:whole].reshape(-1, _SLICES, *array.shape[1:]), 1)
    ends = running_sum(within[:, -1])
    parts = [within[0], lax.collapse(within[1:] + ends[:-1, None], 0, 2)]
    return _joined(parts + ([_in_order(array[whole:], 0) + ends[-1:]] if whole < len(array) else []), 0)


def _in_order(array: Array, axis: int) -> Array:
    rows = (lax.index_in_dim(array, place, axis) for place in range(array.shape[axis]))
    return _joined(list(itertools.accumulate(rows, lambda total, row: materialize_always(total + row))), axis)


def _joined(parts: list[Array], axis: int) -> Array:
    """A concatenation is a plain copy only if nothing is fused with it."""
    return lax.optimization_barrier(lax.concatenate(lax.optimization_barrier(parts), axis))
