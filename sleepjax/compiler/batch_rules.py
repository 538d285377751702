"""How `Batch` does an operation on many runs, where `jax.vmap`'s way would be slow.

`jax.vmap` moves the runs to the front for many operations. The rules here keep them last. And XLA's CPU compiler makes
a reduction an inner loop, which it vectorises only if it happens to unroll it, so that one arm more can be ten times
slower. Here a reduction is elementwise operations on slices, which always vectorise.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from sleepjax.compiler.interpreter import bind, type_of
from sleepjax.compiler.jaxprs import is_elementwise
from sleepjax.compiler.primitives import FEW_ROWS, materialize, materialize_always
from sleepjax.compiler.simplify import clipped, overwrites

Combine = Callable[[Array, Array], Array]

REDUCTIONS: dict[str, Combine] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_min": lax.min,
    "reduce_max": lax.max,
    "reduce_or": lax.bitwise_or,
    "reduce_and": lax.bitwise_and,
    "argmin": lax.min,
    "argmax": lax.max,
}
_SLICES = 16  # combined in one pass
_LONG_ROW = 64  # LLVM unrolls a shorter loop, and then leaves it scalar


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batched:
    """An array for all the runs of a tile.

    Attributes:
        axis: 0 if `array` is (runs, ...), -1 if it is (..., runs), and None if all runs share it.
    """

    array: Array
    axis: int | None = field(metadata={"static": True})

    @property
    def differs(self) -> bool:
        return self.axis is not None

    @property
    def one_run(self) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(self.array)
        shape = {None: kind.shape, 0: kind.shape[1:], -1: kind.shape[:-1]}[self.axis]
        return jax.ShapeDtypeStruct(shape, kind.dtype, weak_type=kind.weak_type)

    def along(self, axis: int, runs: int) -> Array:
        """The array with its runs on `axis`. A shared one is repeated for each."""
        if self.axis is not None:
            return self.array if self.axis == axis else jnp.moveaxis(self.array, self.axis, axis)
        shape = self.one_run.shape
        if axis == 0:
            return lax.broadcast_in_dim(self.array, (runs, *shape), range(1, len(shape) + 1))
        return lax.broadcast_in_dim(self.array, (*shape, runs), range(len(shape)))


def with_runs_last(equation: JaxprEqn, inputs: list[Batched], runs: int) -> list[Array] | None:
    """An operation's outputs, with the runs last as in its inputs. None leaves the operation to `jax.vmap`."""
    if is_elementwise(equation):
        return _elementwise(equation, inputs, runs)
    if equation.primitive.name == "unstack" and type_of(equation.invars[0]).ndim == 1:  # with no reshaping of each row
        flat = inputs[0].array.ravel()
        return [lax.slice(flat, (start,), (start + runs,)) for start in range(0, flat.size, runs)]
    rule = _RULES.get(equation.primitive.name)
    if rule is None or any(type_of(var).size == 0 for var in equation.invars):
        return None
    output = rule(equation, inputs, runs)
    return None if output is None else [output]


def _elementwise(equation: JaxprEqn, inputs: list[Batched], runs: int) -> list[Array]:
    shape = (*type_of(equation.outvars[0]).shape, runs)
    takes_numbers = len(inputs) == 2  # A binary operation broadcasts a lone number itself, which saves tracing.

    def widened(value: Batched) -> Array:
        if takes_numbers and not value.differs and not np.ndim(value.array):
            return value.array
        array = value.along(-1, runs)
        return array if array.shape == shape else jnp.broadcast_to(array, shape)

    return bind(equation, *map(widened, inputs))


def _broadcast(equation: JaxprEqn, inputs: list[Batched], runs: int) -> Array:
    shape, kept = equation.params["shape"], equation.params["broadcast_dimensions"]
    return lax.broadcast_in_dim(inputs[0].array, (*shape, runs), (*kept, len(shape)))


def _reshape(equation: JaxprEqn, inputs: list[Batched], runs: int) -> Array | None:
    return None if equation.params["dimensions"] else inputs[0].array.reshape(*equation.params["new_sizes"], runs)


def _squeeze(equation: JaxprEqn, inputs: list[Batched], runs: int) -> Array:
    return lax.squeeze(inputs[0].array, equation.params["dimensions"])


def _pad(equation: JaxprEqn, inputs: list[Batched], runs: int) -> Array | None:
    padded, filler = inputs
    if filler.differs:
        return None
    return lax.pad(padded.array, filler.array, (*equation.params["padding_config"], (0, 0, 0)))


def _concatenate(equation: JaxprEqn, inputs: list[Batched], runs: int) -> Array:
    return lax.concatenate([value.along(-1, runs) for value in inputs], equation.params["dimension"])


def _stack(equation: JaxprEqn, inputs: list[Batched], runs: int) -> Array:
    return jnp.stack([value.along(-1, runs) for value in inputs], equation.params["axis"])


def _dynamic_slice(equation: JaxprEqn, inputs: list[Batched], runs: int) -> Array | None:
    """One of a few rows, by selecting among whole vectors; or one number of a long vector, read where it lies."""
    whole, *starts = inputs
    shape, sizes = whole.one_run.shape, equation.params["slice_sizes"]
    cut = [axis for axis, size in enumerate(sizes) if size != shape[axis]]
    if len(cut) != 1 or sizes[cut[0]] != 1 or not starts[cut[0]].differs:
        return None
    (axis,) = cut
    if shape[axis] <= FEW_ROWS:
        return _select_row(whole.along(-1, runs), starts[axis].array, axis)
    if len(shape) == 1 and whole.differs and whole.array.size < 2**31:
        return _read_entry(whole.array, starts[0].array)
    return None


def _select_row(array: Array, index: Array, axis: int) -> Array:
    index = clipped(index, 0, array.shape[axis])
    chosen, *others = (lax.index_in_dim(array, row, axis) for row in range(array.shape[axis]))
    for row, other in enumerate(others, 1):
        chosen = lax.select(jnp.broadcast_to(index >= row, chosen.shape), other, chosen)
    return materialize(chosen)


def _read_entry(array: Array, index: Array) -> Array:
    rows, runs = array.shape
    places = clipped(index, 0, rows - 1) * runs + lax.iota(jnp.int32, runs)
    return materialize(array.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False))[None]


def _scatter(equation: JaxprEqn, inputs: list[Batched], runs: int) -> Array | None:
    """A scatter into one row of each run, as a scatter into the flattened array."""
    array_shape, index_shape, row_shape = (value.one_run.shape for value in inputs)
    dimensions = equation.params["dimension_numbers"]
    on_first_axis = dimensions.scatter_dims_to_operand_dims == dimensions.inserted_window_dims == (0,)
    one_whole_row = index_shape == (1,) and row_shape == array_shape[1:]
    drops = equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    sets_or_adds = overwrites(equation) or equation.primitive.name == "scatter-add"
    if not (on_first_axis and one_whole_row and drops and sets_or_adds):
        return None
    array, index, row = (value.along(-1, runs) for value in inputs)
    if array.size + row.size >= 2**31:
        return None
    places = clipped(index, -1, len(array)) * row.size + lax.iota(jnp.int32, row.size).reshape(-1, runs)
    entries = array.ravel().at[places.ravel()]
    change = entries.set if overwrites(equation) else entries.add
    return change(row.ravel(), mode="drop", wrap_negative_indices=False, unique_indices=True).reshape(array.shape)


def _cumsum(equation: JaxprEqn, inputs: list[Batched], runs: int) -> Array | None:
    return None if equation.params["reverse"] or equation.params["axis"] else _cumsum_in_blocks(inputs[0].array)


def _cumsum_in_blocks(array: Array) -> Array:
    """`cumsum` along the first axis, in blocks and then across them. This is the order in which XLA adds on a CPU."""
    if len(array) <= _SLICES:
        return _cumsum_in_order(array, 0)
    in_blocks = len(array) // _SLICES * _SLICES
    within = _cumsum_in_order(array[:in_blocks].reshape(-1, _SLICES, *array.shape[1:]), 1)
    ends = _cumsum_in_blocks(within[:, -1])
    parts = [within[0], lax.collapse(within[1:] + ends[:-1, None], 0, 2)]
    if in_blocks < len(array):
        parts.append(_cumsum_in_order(array[in_blocks:], 0) + ends[-1:])
    return _concatenate_unfused(parts, 0)


def _cumsum_in_order(array: Array, axis: int) -> Array:
    rows = (lax.index_in_dim(array, place, axis) for place in range(array.shape[axis]))
    totals = itertools.accumulate(rows, lambda total, row: materialize_always(total + row))
    return _concatenate_unfused(list(totals), axis)


def _concatenate_unfused(parts: list[Array], axis: int) -> Array:
    """A concatenation is a plain copy only if nothing is fused with it."""
    return lax.optimization_barrier(lax.concatenate(lax.optimization_barrier(parts), axis))


_RULES: dict[str, Callable[[JaxprEqn, list[Batched], int], Array | None]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "pad": _pad,
    "concatenate": _concatenate,
    "stack": _stack,
    "dynamic_slice": _dynamic_slice,
    "scatter": _scatter,
    "scatter-add": _scatter,
    "cumsum": _cumsum,
}


def reduce_by_slices(equation: JaxprEqn, value: Batched) -> Batched:
    """One of the `REDUCTIONS` of a non-empty array, wherever its runs lie."""
    name, array = equation.primitive.name, value.array
    axes = [axis + 1 if value.axis == 0 else axis for axis in equation.params["axes"]]
    if name.startswith("arg"):
        reduced = _first_extreme(REDUCTIONS[name], array, axes[0], type_of(equation.outvars[0]).dtype)
    elif array.dtype == jnp.bool_:  # Flags are bytes in memory, and vectorise badly beside 32-bit numbers.
        reduced = _reduce(name, array.astype(jnp.int32), axes) != 0
    else:
        reduced = _reduce(name, array, axes)
    return Batched(reduced, value.axis)


def _reduce(name: str, array: Array, axes: Sequence[int]) -> Array:
    last = array.ndim - 1
    if last in axes and array.shape[-1] >= _LONG_ROW and _any_order_will_do(name, array.dtype):
        array = _reduce_last_axis(name, array)
        axes = [axis for axis in axes if axis != last]
    for removed, axis in enumerate(sorted(axes)):
        array = _reduce_axis(REDUCTIONS[name], array, axis - removed)
    return array


def _any_order_will_do(name: str, dtype: np.dtype) -> bool:
    if jnp.issubdtype(dtype, jnp.integer):
        return name in ("reduce_sum", "reduce_min", "reduce_max")
    return dtype == np.float32 and name in ("reduce_min", "reduce_max")


def _reduce_last_axis(name: str, array: Array) -> Array:
    """A reduction as one loop that vectorises.

    XLA cuts a long reduction into short ones that do not vectorise, unless it has several results. So it is given two.
    """
    if jnp.issubdtype(array.dtype, jnp.floating):
        low, high = -np.inf, np.inf
    else:
        low, high = jnp.iinfo(array.dtype).min, jnp.iinfo(array.dtype).max
    start = np.array({"reduce_sum": 0, "reduce_min": high, "reduce_max": low}[name], array.dtype)
    combine = REDUCTIONS[name]
    first, second = lax.reduce((array, array), (start, start), lambda a, b: tuple(map(combine, a, b)), [array.ndim - 1])
    return materialize_always(lax.min(first, second))


def _first_extreme(combine: Combine, array: Array, axis: int, dtype: np.dtype) -> Array:
    """`argmin` or `argmax`: the first place that holds the extreme, or a NaN. `array` must have been materialized."""
    is_extreme = (array == jnp.expand_dims(_reduce_axis(combine, array, axis), axis)) | (array != array)
    places = jnp.where(is_extreme, lax.broadcasted_iota(dtype, array.shape, axis), array.shape[axis])
    return _reduce_axis(lax.min, places, axis)


def _reduce_axis(combine: Combine, array: Array, axis: int) -> Array:
    """Cut the axis into a few equal slices and combine them, until it is short. Then combine the single rows."""
    rows: list[Array] = []
    while (length := array.shape[axis]) > _SLICES:
        divisors = (count for count in range(_SLICES, _SLICES // 4, -1) if length % count == 0)
        count = next(divisors, _SLICES // 2)
        step = length // count
        rows += [lax.index_in_dim(array, place, axis, keepdims=False) for place in range(count * step, length)]
        slices = [lax.slice_in_dim(array, part * step, (part + 1) * step, axis=axis) for part in range(count)]
        array = materialize_always(functools.reduce(combine, slices))
    rows += [lax.index_in_dim(array, place, axis, keepdims=False) for place in range(length)]
    return materialize_always(functools.reduce(combine, rows))
