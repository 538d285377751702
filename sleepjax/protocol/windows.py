"""Work on a list whose length differs from round to round and from run to run, a window of entries at a time.

Under `vmap` an ordinary loop would take, in every run, as many turns as the longest list needs. The loop here has a
rule of its own: all runs' windows are laid end to end, so the work grows with the sum of the lengths.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Literal, Primitive
from jax.interpreters import batching, mlir

from sleepjax.compiler.primitives import materialize
from sleepjax.machine import devices
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.pytrees import flatten

Tree = TypeVar("Tree")
Body = Callable[[Array, Any], tuple[Array, Any]]

_AT_ONCE = 16  # windows of different runs in one turn
_FEW_RUNS = 32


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
        return tree.unflatten(_written(leaves, places, rows, add))
    return tree.unflatten(_loop(count, flat, leaves, add))


def gather(tree: Any, places: Array) -> Any:
    """These rows of each array in `tree`. A place past the end reads the last row."""

    def rows(array: Array) -> Array:  # NumPy's indexing would add steps that keep this from being vectorised
        dimensions = lax.GatherDimensionNumbers(tuple(range(places.ndim, places.ndim + array.ndim - 1)), (0,), (0,))
        return lax.gather(array, places[..., None], dimensions, (1, *array.shape[1:]), mode="clip")

    return jax.tree.map(rows, tree)


def _written(arrays: Sequence[Array], places: Array, rows: Sequence[Array], add: bool) -> list[Array]:
    def write(array: Array, new: Array) -> Array:
        dimensions = lax.ScatterDimensionNumbers(tuple(range(1, array.ndim)), (0,), (0,))
        new = materialize(new).reshape(-1, *array.shape[1:])
        return (lax.scatter_add if add else lax.scatter)(array, places.reshape(-1, 1), new, dimensions, mode="drop")

    places = materialize(places)
    return list(map(write, arrays, rows))


def _loop(count: Any, body: Callable[..., Sequence[Array]], arrays: Sequence[Array], add: bool) -> list[Array]:
    traced = jax.make_jaxpr(body)(jnp.int32(0), *arrays)
    return _windows.bind(jnp.asarray(count, jnp.int32), *traced.consts, *arrays, jaxpr=traced.jaxpr, add=add)


class _OfRun(NamedTuple):
    """One run's part of an array that has the runs first. Rows are read from it without copying the rest."""

    array: Array
    run: Array


def _evaluate(jaxpr: Any, inputs: Sequence[Any], window: Array) -> list[Array]:
    """A window's places and rows. `inputs` are the body's constants and then the arrays."""
    known = dict(zip([jaxpr.invars[0], *jaxpr.constvars, *jaxpr.invars[1:]], [window, *inputs], strict=True))

    def read(var: Any) -> Any:
        return var.val if isinstance(var, Literal) else known[var]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _apply(equation, list(map(read, equation.invars))), strict=True))
    return [_whole(read(var)) for var in jaxpr.outvars]


def _whole(value: Any) -> Array:
    return take(value.array, value.run) if isinstance(value, _OfRun) else value


def _apply(equation: Any, inputs: list[Any]) -> Sequence[Array]:
    primitive, params = equation.primitive, equation.params
    if primitive is _windows:
        constants, arrays = inputs[1:][: len(params["jaxpr"].constvars)], inputs[-len(equation.outvars) :]

        def body(window: Array, *arrays: Array) -> list[Array]:
            return _evaluate(params["jaxpr"], [*constants, *arrays], window)

        return _loop(_whole(inputs[0]), body, list(map(_whole, arrays)), params["add"])
    if primitive is lax.gather_p and isinstance(inputs[0], _OfRun) and _reads_rows(equation):
        (array, run), places = inputs[0], _whole(inputs[1])[..., 0].astype(jnp.int32)
        return [gather(lax.collapse(array, 0, 2), run * array.shape[1] + jnp.clip(places, 0, array.shape[1] - 1))]
    outputs = primitive.bind(*map(_whole, inputs), **params)
    return outputs if primitive.multiple_results else [outputs]


def _reads_rows(equation: Any) -> bool:
    """Whether this gather is one that `gather` makes."""
    (array, places), params = (var.aval for var in equation.invars), equation.params
    dimensions = lax.GatherDimensionNumbers(tuple(range(places.ndim - 1, places.ndim + array.ndim - 2)), (0,), (0,))
    wanted = dimensions, (1, *array.shape[1:]), lax.GatherScatterMode.CLIP
    return (params["dimension_numbers"], params["slice_sizes"], params["mode"]) == wanted


def _one_by_one(count: Array, *inputs: Array, jaxpr: Any, add: bool) -> list[Array]:
    constants, arrays = inputs[: len(jaxpr.constvars)], list(inputs[len(jaxpr.constvars) :])

    def turn(window: Array, arrays: list[Array]) -> list[Array]:
        places, *rows = _evaluate(jaxpr, [*constants, *arrays], window)
        return _written(arrays, places, rows, add)

    return lax.fori_loop(jnp.int32(0), count, turn, arrays)


def _runs_first(array: Array, axis: int | None, width: int) -> Array:
    if axis is not None:
        return jnp.moveaxis(array, axis, 0)
    return materialize(lax.broadcast(jnp.ravel(array), [width])).reshape(width, *array.shape)  # short rows fill slowly


def _end_to_end(batch: Any, inputs: Sequence[Array], axes: Sequence[int | None], jaxpr: Any, add: bool) -> Any:
    """The loops of many runs as one loop, on arrays that hold one run's rows after another's."""
    width, split, pairs = batch.size, 1 + len(jaxpr.constvars), list(zip(inputs, axes, strict=True))
    if all(axis is None for axis in axes):
        return _windows.bind(*inputs, jaxpr=jaxpr, add=add), axes[split:]
    counts, *arrays = (_runs_first(*pair, width) for pair in pairs[:1] + pairs[split:])
    size, finishes = arrays[0].shape[1], materialize(jnp.cumsum(counts, dtype=jnp.int32))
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

    joined = _loop(
        (finishes[-1] + _AT_ONCE - 1) // _AT_ONCE, body, [lax.collapse(array, 0, 2) for array in arrays], add
    )
    return [one.reshape(array.shape) for one, array in zip(joined, arrays, strict=True)], [0] * len(arrays)


_windows = Primitive("windows")
_windows.multiple_results = True
_windows.def_impl(_one_by_one)
_windows.def_abstract_eval(lambda *inputs, jaxpr, add: inputs[1 + len(jaxpr.constvars) :])
mlir.register_lowering(_windows, mlir.lower_fun(_one_by_one, multiple_results=True))
_windows.to_lojax = _one_by_one  # type: ignore  # JAX 0.12 asks for this if the body holds a `searchsorted` or the like
batching.fancy_primitive_batchers[_windows] = _end_to_end
