"""Reading or changing one row of a short array, in forms that need no addressing in each run.

An index that is out of range means what it means to JAX, however large it is.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sleepjax.compiler.primitives import FEW_ROWS

_CLIP, _FILL = lax.GatherScatterMode.CLIP, lax.GatherScatterMode.FILL_OR_DROP
_COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "scatter-add": lax.add,
    "scatter-sub": lax.sub,
    "scatter-mul": lax.mul,
    "scatter-min": lax.min,
    "scatter-max": lax.max,
}


def clipped(index: Any, low: int, high: int) -> Array:
    """An index of any integer type as an int32 from `low` to `high`."""
    index = jnp.asarray(index)
    limits = np.iinfo(index.dtype)
    return jnp.clip(index, *np.array([max(low, limits.min), min(high, limits.max)], index.dtype)).astype(jnp.int32)


def overwrites(equation: Any) -> bool:
    """Whether this is `.at[...].set`. `.at[...].apply` is the same operation with a function."""
    return equation.primitive.name == "scatter" and equation.params["update_jaxpr"] is None


def by_selection(equation: Any, inputs: list[Any]) -> Array | None:
    """The output of a scatter, gather or update at one place in a short array, and None for any other operation."""
    name, params = equation.primitive.name, equation.params
    if name == "dynamic_update_slice":
        array, row, *index = inputs
        axes = [axis for axis, size in enumerate(array.shape) if size != row.shape[axis]]
        if _is_row(array.shape, axes, row.size):
            return _changed(array, {axis: index[axis] for axis in axes}, row, clip=True)
    elif (overwrites(equation) or (name in _COMBINE and inputs[0].dtype != bool)) and inputs[1].ndim == 1:
        array, index, row = inputs
        axes = params["dimension_numbers"].scatter_dims_to_operand_dims
        if _is_row(array.shape, axes, jnp.size(row)) and _window(params, array, row) == _row_shape(array.shape, axes):
            row = jnp.reshape(row, _row_shape(array.shape, axes))
            row = _COMBINE[name](array, row) if name in _COMBINE else row
            return _changed(array, dict(zip(axes, index, strict=True)), row, clip=params["mode"] == _CLIP)
    elif name == "gather" and inputs[1].ndim == 1:
        array, index = inputs
        axes, sizes = params["dimension_numbers"].start_index_map, params["slice_sizes"]
        if _is_row(array.shape, axes, math.prod(sizes)) and sizes == _row_shape(array.shape, axes):
            places = {axis: clipped(one, -1, array.shape[axis]) for axis, one in zip(axes, index, strict=True)}
            starts = [places.get(axis, jnp.int32(0)) for axis in range(array.ndim)]
            row = lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False)
            for axis, place in places.items() if params["mode"] == _FILL else ():
                inside = (place >= 0) & (place < array.shape[axis])
                row = lax.select(inside, row, lax.full_like(row, params["fill_value"]))
            return row.reshape(equation.outvars[0].aval.shape)
    return None


def _row_shape(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _is_row(shape: Sequence[int], axes: Sequence[int], size: int) -> bool:
    """Whether `size` numbers are one row along `axes` of a short array."""
    few = all(shape[axis] <= FEW_ROWS for axis in axes) and 0 not in shape
    return bool(axes) and few and size == math.prod(_row_shape(shape, axes))


def _window(params: dict[str, Any], array: Array, row: Any) -> tuple[int, ...]:
    """The shape of the part of `array` that a scatter changes."""
    sizes, inserted = iter(jnp.shape(row)), params["dimension_numbers"].inserted_window_dims
    return tuple(1 if axis in inserted else next(sizes) for axis in range(array.ndim))


def _changed(array: Array, places: dict[int, Any], new: Array, clip: bool) -> Array:
    chosen = jnp.bool_(True)
    for axis, place in places.items():
        rows = array.shape[axis]
        place = clipped(place, 0, rows - 1) if clip else clipped(place, -1, rows)
        chosen &= lax.broadcasted_iota(jnp.int32, array.shape, axis) == place
    return lax.select(chosen, jnp.broadcast_to(new, array.shape), jnp.asarray(array))
