"""Work on a list whose length differs from round to round and from run to run, a window of entries at a time.

Under `vmap` an ordinary loop would take, in every run, as many turns as the longest list needs. The loop here is a
JAX primitive with its own batching rule, `_batch_end_to_end`: it lays all runs' windows end to end, so that the work
grows with the sum of the lengths. A window then belongs to a run that is known only inside the loop, so the body is
interpreted (`_evaluate`), and each `gather` in it reads that run's rows without copying the run's whole array.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, Var
from jax.interpreters import batching, mlir

from sleepjax.compiler.primitives import materialize
from sleepjax.machine import devices
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.pytrees import flatten

Tree = TypeVar("Tree")
Body = Callable[[Array, Any], tuple[Array, Any]]

_AT_ONCE = 16  # windows of different runs in one turn
_FEW_RUNS = 32  # up to here, comparing with every run beats a binary search


def loops_are_cheap() -> bool:
    """Whether a round may hold a loop of unknown length. An accelerator would ask the host at each turn."""
    return devices()[0].platform == "cpu"


def in_windows(count: Array, most: int, body: Body, arrays: Tree, add: bool = False) -> Tree:
    """`arrays`, with the rows replaced that `places, rows = body(window, arrays)` gives for each of `count` windows.

    Windows may be worked on together, so one must not read a row that another writes. `body` should read large arrays
    with `gather`. A place past the end changes nothing.

    Args:
        most: a limit on `count`. An accelerator works on so many windows at once, and drops the spare ones.
        add: add the rows instead.

    >>> in_windows(2, 4, lambda window, _: (2 * window + arms(2), jnp.full(2, window + 1)), jnp.zeros(6)).tolist()
    [1.0, 1.0, 2.0, 2.0, 0.0, 0.0]
    """
    leaves, tree = flatten(arrays)

    def flat(window: Array, *leaves: Array) -> list[Array]:
        places, rows = body(window, tree.unflatten(leaves))
        return [places, *(new.astype(old.dtype) for old, new in zip(leaves, jax.tree.leaves(rows), strict=True))]

    if not loops_are_cheap():
        places, *rows = jax.vmap(lambda window: flat(window, *leaves))(arms(most))
        places = jnp.where((arms(most) < count)[:, None], places, len(leaves[0]))
        return tree.unflatten(_write_rows(leaves, places, rows, add))
    return tree.unflatten(_loop(count, flat, leaves, add))


def gather(tree: Any, places: Array | np.ndarray) -> Any:
    """These rows of each array in `tree`. A place past the end reads the last row."""

    def rows(array: Array) -> Array:  # NumPy's indexing would add steps that keep this from being vectorised
        dimensions = _row_dimensions(array.ndim, places.ndim)
        return lax.gather(array, places[..., None], dimensions, (1, *array.shape[1:]), mode="clip")

    return jax.tree.map(rows, tree)


def _row_dimensions(array_rank: int, places_rank: int) -> lax.GatherDimensionNumbers:
    return lax.GatherDimensionNumbers(tuple(range(places_rank, places_rank + array_rank - 1)), (0,), (0,))


def _write_rows(arrays: Sequence[Array], places: Array, rows: Sequence[Array], add: bool) -> list[Array]:
    def write(array: Array, new: Array) -> Array:
        dimensions = lax.ScatterDimensionNumbers(tuple(range(1, array.ndim)), (0,), (0,))
        new = materialize(new).reshape(-1, *array.shape[1:])
        return (lax.scatter_add if add else lax.scatter)(array, places.reshape(-1, 1), new, dimensions, mode="drop")

    places = materialize(places)
    return list(map(write, arrays, rows))


def _loop(count: Array, body: Callable[..., Sequence[Array]], arrays: Sequence[Array], add: bool) -> list[Array]:
    traced = jax.make_jaxpr(body)(jnp.int32(0), *arrays)
    return _windows.bind(jnp.asarray(count, jnp.int32), *traced.consts, *arrays, jaxpr=traced.jaxpr, add=add)


class _OfRun(NamedTuple):
    """One run's part of an array that has the runs first. Rows are read from it without copying the rest."""

    array: Array
    run: Array


def _evaluate(jaxpr: Jaxpr, inputs: Sequence[Array | _OfRun], window: Array) -> list[Array]:
    """A window's places and rows. `inputs` are the body's constants and then the arrays."""
    known = dict(zip([jaxpr.invars[0], *jaxpr.constvars, *jaxpr.invars[1:]], [window, *inputs], strict=True))

    def read(var: Var | Literal) -> Array | _OfRun:
        return var.val if isinstance(var, Literal) else known[var]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _apply(equation, list(map(read, equation.invars))), strict=True))
    return [_whole(read(var)) for var in jaxpr.outvars]


def _whole(value: Array | _OfRun) -> Array:
    """The array itself, even if that means copying one run's part."""
    return take(value.array, value.run) if isinstance(value, _OfRun) else value


def _apply(equation: JaxprEqn, inputs: list[Array | _OfRun]) -> Sequence[Array]:
    """One operation of a loop's body. A nested loop and a `gather` leave their `_OfRun` inputs uncopied."""
    primitive, params = equation.primitive, equation.params
    if primitive is _windows:
        split = 1 + len(params["jaxpr"].constvars)
        count, constants, arrays = inputs[0], inputs[1:split], inputs[split:]

        def body(window: Array, *arrays: Array) -> list[Array]:
            return _evaluate(params["jaxpr"], [*constants, *arrays], window)

        return _loop(_whole(count), body, list(map(_whole, arrays)), params["add"])
    if primitive is lax.gather_p and isinstance(inputs[0], _OfRun) and _reads_rows(equation):
        array, run = inputs[0]
        places = _whole(inputs[1])[..., 0].astype(jnp.int32)
        return [gather(lax.collapse(array, 0, 2), run * array.shape[1] + jnp.clip(places, 0, array.shape[1] - 1))]
    outputs = primitive.bind(*map(_whole, inputs), **params)
    return outputs if primitive.multiple_results else [outputs]


def _reads_rows(equation: JaxprEqn) -> bool:
    """Whether this gather is one that `gather` makes."""
    array, places = (var.aval for var in equation.invars)
    assert isinstance(array, ShapedArray) and isinstance(places, ShapedArray)
    params = equation.params
    wanted = _row_dimensions(array.ndim, places.ndim - 1), (1, *array.shape[1:]), lax.GatherScatterMode.CLIP
    return (params["dimension_numbers"], params["slice_sizes"], params["mode"]) == wanted


def _loop_of_one_run(count: Array, *inputs: Array, jaxpr: Jaxpr, add: bool) -> list[Array]:
    constants, arrays = inputs[: len(jaxpr.constvars)], list(inputs[len(jaxpr.constvars) :])

    def turn(window: Array, arrays: list[Array]) -> list[Array]:
        places, *rows = _evaluate(jaxpr, [*constants, *arrays], window)
        return _write_rows(arrays, places, rows, add)

    return lax.fori_loop(jnp.int32(0), count, turn, arrays)


def _runs_first(array: Array, axis: int | None, width: int) -> Array:
    if axis is not None:
        return jnp.moveaxis(array, axis, 0)
    return materialize(lax.broadcast(jnp.ravel(array), [width])).reshape(width, *array.shape)  # short rows fill slowly


def _batch_end_to_end(
    batch: Any, inputs: Sequence[Array], axes: Sequence[int | None], jaxpr: Jaxpr, add: bool
) -> tuple[list[Array], Sequence[int | None]]:
    """The loops of many runs as one loop, on arrays that hold one run's rows after another's."""
    width = batch.size
    split = 1 + len(jaxpr.constvars)  # The inputs are the count, the body's constants and the arrays.
    pairs = list(zip(inputs, axes, strict=True))
    if all(axis is None for axis in axes):
        return _windows.bind(*inputs, jaxpr=jaxpr, add=add), axes[split:]
    counts, *arrays = (_runs_first(*pair, width) for pair in pairs[:1] + pairs[split:])
    size = arrays[0].shape[1]
    finishes = materialize(jnp.cumsum(counts, dtype=jnp.int32))  # where each run's windows end among all
    starts = materialize(finishes - counts)
    constants = [(one, False) if axis is None else (jnp.moveaxis(one, axis, 0), True) for one, axis in pairs[1:split]]

    def body(turn: Array, *joined: Array) -> list[Array]:
        numbers = turn * _AT_ONCE + arms(_AT_ONCE)
        if width <= _FEW_RUNS:
            runs = materialize((finishes[:, None] <= numbers[None, :]).sum(0, dtype=jnp.int32))
        else:
            runs = jnp.searchsorted(finishes, numbers, side="right", method="scan_unrolled").astype(jnp.int32)
        changing = [(one.reshape(array.shape), True) for one, array in zip(joined, arrays, strict=True)]

        def one_window(run: Array, window: Array) -> list[Array]:
            return _evaluate(jaxpr, [_OfRun(one, run) if own else one for one, own in constants + changing], window)

        places, *rows = jax.vmap(one_window)(runs, materialize(numbers - gather(starts, runs)))
        return [
            jnp.where(places < size, runs[:, None] * size + places, width * size).ravel(),
            *(lax.collapse(one, 0, 2) for one in rows),
        ]

    turns = (finishes[-1] + _AT_ONCE - 1) // _AT_ONCE
    joined = _loop(turns, body, [lax.collapse(array, 0, 2) for array in arrays], add)
    return [one.reshape(array.shape) for one, array in zip(joined, arrays, strict=True)], [0] * len(arrays)


_windows = Primitive("windows")
_windows.multiple_results = True
_windows.def_impl(_loop_of_one_run)
_windows.def_abstract_eval(lambda *inputs, jaxpr, add: inputs[1 + len(jaxpr.constvars) :])
mlir.register_lowering(_windows, mlir.lower_fun(_loop_of_one_run, multiple_results=True))
_windows.to_lojax = _loop_of_one_run  # type: ignore  # JAX 0.12 asks for this if the body holds a `searchsorted` or the like
batching.fancy_primitive_batchers[_windows] = _batch_end_to_end
