"""Operations on arrays whose last axis holds the runs, for those where `jax.vmap` would move that axis to the front.

Each rule takes the operation, its inputs, and `spread`, which gives an input a last axis of runs if it has none. It
returns the output, or None to leave the operation to `jax.vmap`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sleepjax.compiler.jaxprs import bind
from sleepjax.compiler.primitives import FEW_ROWS, materialize
from sleepjax.compiler.reductions import running_sum
from sleepjax.compiler.rewriting import is_elementwise
from sleepjax.compiler.rows import clipped, overwrites


class Value(NamedTuple):
    array: Any
    axis: int | None  # where the runs are: 0, -1, or None if all runs share the value


Spread = Callable[[Value], Array]


def _elementwise(equation: Any, inputs: list[Value], spread: Spread) -> list[Array]:
    shape = (*equation.outvars[0].aval.shape, next(value.array.shape[-1] for value in inputs if value.axis))
    takes_numbers = len(inputs) == 2  # Lowering broadcasts a lone number, sooner than tracing would.

    def widened(value: Value) -> Array:
        if value.axis is None and takes_numbers and not np.ndim(value.array):
            return value.array
        array = spread(value)
        return array if array.shape == shape else jnp.broadcast_to(array, shape)

    return bind(equation, *map(widened, inputs))


def _broadcast(equation: Any, inputs: list[Value], spread: Spread) -> Array:
    array, shape = inputs[0].array, equation.params["shape"]
    return lax.broadcast_in_dim(
        array, (*shape, array.shape[-1]), (*equation.params["broadcast_dimensions"], len(shape))
    )


def _reshape(equation: Any, inputs: list[Value], spread: Spread) -> Array | None:
    array = inputs[0].array
    return None if equation.params["dimensions"] else array.reshape(*equation.params["new_sizes"], array.shape[-1])


def _squeeze(equation: Any, inputs: list[Value], spread: Spread) -> Array:
    return lax.squeeze(inputs[0].array, equation.params["dimensions"])


def _pad(equation: Any, inputs: list[Value], spread: Spread) -> Array | None:
    array, padding = inputs
    return (
        None if padding.axis else lax.pad(array.array, padding.array, (*equation.params["padding_config"], (0, 0, 0)))
    )


def _concatenate(equation: Any, inputs: list[Value], spread: Spread) -> Array:
    return lax.concatenate(list(map(spread, inputs)), equation.params["dimension"])


def _stack(equation: Any, inputs: list[Value], spread: Spread) -> Array:
    return jnp.stack(list(map(spread, inputs)), equation.params["axis"])


def _choose_row(equation: Any, inputs: list[Value], spread: Spread) -> Array | None:
    """One of a few rows, by selecting in whole vectors; or one number of a long vector, read where it lies."""
    shape, sizes = equation.invars[0].aval.shape, equation.params["slice_sizes"]
    cut = [axis for axis, size in enumerate(sizes) if size != shape[axis]]
    if len(cut) != 1 or sizes[cut[0]] != 1 or inputs[1 + cut[0]].axis is None:
        return None
    if shape[cut[0]] > FEW_ROWS:
        return _read_entry(*inputs) if len(shape) == 1 and inputs[0].axis and inputs[0].array.size < 2**31 else None
    array, (axis,) = spread(inputs[0]), cut
    index = clipped(inputs[1 + axis].array, 0, shape[axis])
    chosen, *others = (lax.index_in_dim(array, row, axis) for row in range(shape[axis]))
    for row, other in enumerate(others, 1):
        chosen = lax.select(jnp.broadcast_to(index >= row, chosen.shape), other, chosen)
    return materialize(chosen)


def _read_entry(vector: Value, index: Value) -> Array:
    rows, width = vector.array.shape
    places = clipped(index.array, 0, rows - 1) * width + lax.iota(jnp.int32, width)
    entries = vector.array.ravel().at[places]
    return materialize(entries.get(mode="promise_in_bounds", wrap_negative_indices=False))[None]


def _running_sum(equation: Any, inputs: list[Value], spread: Spread) -> Array | None:
    return None if equation.params["reverse"] or equation.params["axis"] else running_sum(inputs[0].array)


def _change_row(equation: Any, inputs: list[Value], spread: Spread) -> Array | None:
    """A scatter into one row of each run, as a scatter into the flattened array."""
    array_shape, index_shape, row_shape = (var.aval.shape for var in equation.invars)
    first_axis = equation.params["dimension_numbers"].scatter_dims_to_operand_dims == (0,)
    drops = equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    whole_row = equation.params["dimension_numbers"].inserted_window_dims == (0,) and row_shape == array_shape[1:]
    known = overwrites(equation) or equation.primitive.name == "scatter-add"
    if not (first_axis and drops and index_shape == (1,) and whole_row and known):
        return None
    array, index, row = map(spread, inputs)
    if array.size + row.size >= 2**31:
        return None
    places = clipped(index, -1, len(array)) * row.size + lax.iota(jnp.int32, row.size).reshape(-1, array.shape[-1])
    entries = array.ravel().at[places.ravel()]
    change = entries.set if overwrites(equation) else entries.add
    return change(row.ravel(), mode="drop", wrap_negative_indices=False, unique_indices=True).reshape(array.shape)


_RULES: dict[str, Callable[[Any, list[Value], Spread], Array | None]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "pad": _pad,
    "concatenate": _concatenate,
    "stack": _stack,
    "dynamic_slice": _choose_row,
    "cumsum": _running_sum,
    "scatter": _change_row,
    "scatter-add": _change_row,
}


def by_rule(equation: Any, inputs: list[Value], spread: Spread) -> list[Array] | None:
    """The outputs of an operation, or None to leave it to `jax.vmap`."""
    if is_elementwise(equation):
        return _elementwise(equation, inputs, spread)
    if equation.primitive.name == "unstack" and equation.invars[0].aval.ndim == 1:  # with no reshaping of each row
        flat, width = inputs[0].array.ravel(), inputs[0].array.shape[-1]
        return [lax.slice(flat, (start,), (start + width,)) for start in range(0, flat.size, width)]
    rule = _RULES.get(equation.primitive.name)
    output = rule(equation, inputs, spread) if rule and all(var.aval.size for var in equation.invars) else None
    return None if output is None else [output]
