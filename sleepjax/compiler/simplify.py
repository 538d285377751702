"""The first pass: replace `jax.random`, indexing into short arrays and light loops with elementwise operations.

An index that differs between runs would otherwise be a gather or a scatter, which handles one run at a time. An index
that is out of range means what it means to JAX, however large it is.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal
from jax.typing import ArrayLike

from sleepjax.compiler.interpreter import Value, While, has_loop, is_plain_while, type_of
from sleepjax.compiler.primitives import CARRIED, FEW_ROWS, SMALL, materialize
from sleepjax.compiler.random_keys import KeysAsWords

_SCATTERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter-add": lax.add,
    "scatter-sub": lax.sub,
    "scatter-mul": lax.mul,
    "scatter-min": lax.min,
    "scatter-max": lax.max,
}


class Simplify(KeysAsWords):
    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu

    def replace(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value] | None:
        if is_plain_while(equation):
            return self._while_as_select(While.of(equation, inputs)) if self.on_gpu else None
        rule = _INDEXING.get(equation.primitive.name)
        if rule and self._indexes_short_array(equation) and (output := rule(equation, *inputs)) is not None:
            return [output]
        return super().replace(equation, inputs)

    def _indexes_short_array(self, equation: JaxprEqn) -> bool:
        array = type_of(equation.invars[0])
        holds_keys = jnp.issubdtype(array.dtype, jax.dtypes.extended)
        return not holds_keys and array.size <= (CARRIED if self.on_gpu else SMALL)

    def _while_as_select(self, loop: While) -> list[Value] | None:
        """A light loop of at most one turn, such as `when`. On a GPU, the turn costs less than finding who wants it."""
        test, body = loop.test.jaxpr, loop.body.jaxpr
        carry_vars = test.invars[len(loop.test_consts) :]
        flag = next((place for place, var in enumerate(carry_vars) if var is test.outvars[0]), None)
        if flag is None:
            return None
        next_flag = body.outvars[flag]
        ends_after_one_turn = isinstance(next_flag, Literal) and not next_flag.val
        is_light = all(type_of(var).size <= SMALL for equation in body.eqns for var in equation.outvars)
        if not ends_after_one_turn or not is_light or has_loop(body):
            return None
        pairs = zip(self.evaluate(loop.body, loop.body_consts + loop.carry), loop.carry, strict=True)
        return [lax.select(loop.carry[flag], self.join(new), self.join(old)) for new, old in pairs]


def clipped(index: ArrayLike, low: int, high: int) -> Array:
    """An index of any integer type as an int32 from `low` to `high`."""
    index = jnp.asarray(index)
    limits = np.iinfo(index.dtype)
    return jnp.clip(index, *np.array([max(low, limits.min), min(high, limits.max)], index.dtype)).astype(jnp.int32)


def overwrites(equation: JaxprEqn) -> bool:
    """Whether this is `.at[...].set`. `.at[...].apply` is the same operation with a function."""
    return equation.primitive.name == "scatter" and equation.params["update_jaxpr"] is None


# Each rule gives the operation's output if it reads or writes one row of a few, and otherwise None.


def _update(equation: JaxprEqn, array: Array, row: Array, *starts: Array) -> Array | None:
    axes = [axis for axis, size in enumerate(array.shape) if size != row.shape[axis]]
    if not _is_one_row(array.shape, axes, row.shape):
        return None
    return _with_row(array, {axis: starts[axis] for axis in axes}, _stored(row), clip=True)


def _scatter(equation: JaxprEqn, array: Array, index: Array, row: Array) -> Array | None:
    combine, dimensions = _SCATTERS.get(equation.primitive.name), equation.params["dimension_numbers"]
    if index.ndim != 1 or not (overwrites(equation) or (combine and array.dtype != bool)):
        return None
    axes, sizes = dimensions.scatter_dims_to_operand_dims, iter(jnp.shape(row))
    window = tuple(1 if axis in dimensions.inserted_window_dims else next(sizes) for axis in range(array.ndim))
    if not _is_one_row(array.shape, axes, window):
        return None
    row = _stored(jnp.reshape(row, window))
    clip = equation.params["mode"] == lax.GatherScatterMode.CLIP
    return _with_row(array, dict(zip(axes, index, strict=True)), combine(array, row) if combine else row, clip)


def _gather(equation: JaxprEqn, array: Array, index: Array) -> Array | None:
    params = equation.params
    axes, window = params["dimension_numbers"].start_index_map, params["slice_sizes"]
    if index.ndim != 1 or not _is_one_row(array.shape, axes, window):
        return None
    places = {axis: clipped(place, -1, array.shape[axis]) for axis, place in zip(axes, index, strict=True)}
    starts = [places.get(axis, jnp.int32(0)) for axis in range(array.ndim)]
    row = lax.dynamic_slice(array, starts, window, allow_negative_indices=False)
    if params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        for axis, place in places.items():
            inside = (place >= 0) & (place < array.shape[axis])
            row = lax.select(inside, row, lax.full_like(row, params["fill_value"]))
    return row.reshape(type_of(equation.outvars[0]).shape)


_INDEXING: dict[str, Callable[..., Array | None]] = {
    "dynamic_update_slice": _update,
    "gather": _gather,
    "scatter": _scatter,
    **dict.fromkeys(_SCATTERS, _scatter),
}


def _is_one_row(shape: Sequence[int], axes: Sequence[int], window: Sequence[int]) -> bool:
    """Whether a `window` into an array has one of a few places along each of `axes`, and the whole of the others."""
    few = all(shape[axis] <= FEW_ROWS for axis in axes) and 0 not in shape
    return bool(axes) and few and tuple(window) == tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _stored(row: Array) -> Array:
    """XLA would compute a new row again for each row of the array that it might replace."""
    return materialize(row) if math.prod(row.shape) > 1 else row


def _with_row(array: Array, places: dict[int, Array], new: Array, clip: bool) -> Array:
    """`array`, with `new` in the row that has these `places` along their axes."""
    chosen = jnp.bool_(True)
    for axis, place in places.items():
        rows = array.shape[axis]
        place = clipped(place, 0, rows - 1) if clip else clipped(place, -1, rows)
        chosen &= lax.broadcasted_iota(jnp.int32, array.shape, axis) == place
    return lax.select(chosen, jnp.broadcast_to(new, array.shape), jnp.asarray(array))
