"""Operations on *grids*: NumPy arrays that hold a traced number for each entry."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from sleepjax.compiler.jaxprs import bind
from sleepjax.compiler.primitives import materialize
from sleepjax.compiler.reductions import COMBINE
from sleepjax.compiler.rewriting import is_elementwise
from sleepjax.compiler.rows import clipped


def grid_of(numbers: Any, shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(numbers, object, math.prod(shape)).reshape(shape)


def rule_for(equation: Any) -> Callable[..., Any] | None:
    """A function from the operation and its input grids to the entries of its output, or of each of its outputs."""
    name = equation.primitive.name
    return _each if is_elementwise(equation) else _reduce if name in COMBINE else _RULES.get(name)


def _mapped(function: Callable[..., Any], *grids: np.ndarray) -> np.ndarray:
    """`function` of each entry. Entries that a broadcast has repeated are worked out once."""
    together, known = np.broadcast(*grids), {}
    names = []
    for numbers in together:
        names.append(tuple(map(id, numbers)))
        if names[-1] not in known:
            known[names[-1]] = function(*numbers)
    return grid_of((known[name] for name in names), together.shape)


def _each(equation: Any, *grids: np.ndarray) -> Any:
    if equation.primitive.name == "materialize":  # No pin is needed: a GPU's elementwise kernels all round alike.
        return _mapped(materialize, *grids)
    outputs = _mapped(functools.partial(bind, equation), *grids)
    parts = [_mapped(lambda all_, i=i: all_[i], outputs) for i in range(len(equation.outvars))]
    return parts if equation.primitive.multiple_results else parts[0]


def _rows(grid: np.ndarray, axis: int) -> list[np.ndarray]:
    return np.split(grid, grid.shape[axis], axis)


def _reduce(equation: Any, grid: np.ndarray) -> np.ndarray:
    name, axes = equation.primitive.name, equation.params["axes"]
    extreme = grid
    for axis in axes:
        extreme = functools.reduce(functools.partial(_mapped, COMBINE[name]), _rows(extreme, axis))
    if not name.startswith("arg"):
        return extreme
    index, rows = equation.outvars[0].aval.dtype.type, _rows(grid, axes[0])
    first = _mapped(lambda _: index(len(rows) - 1), extreme)
    for place in reversed(range(len(rows) - 1)):
        found = _mapped(lambda x, best: lax.eq(x, best) | lax.ne(x, x), rows[place], extreme)
        first = _mapped(lambda here, later, place=place: lax.select(here, index(place), later), found, first)
    return first


def _running(combine: Callable[..., Any], equation: Any, grid: np.ndarray) -> np.ndarray:
    axis, order = equation.params["axis"], -1 if equation.params["reverse"] else 1
    rows = _rows(grid, axis)[::order]
    for place in range(1, len(rows)):
        rows[place] = _mapped(combine, rows[place - 1], rows[place])
    return np.concatenate(rows[::order], axis)


def _dynamic_slice(equation: Any, grid: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    for axis, size in enumerate(equation.params["slice_sizes"]):
        windows = [grid.take(range(first, first + size), axis) for first in range(grid.shape[axis] - size + 1)]
        start, grid = clipped(starts[axis].item(), 0, len(windows) - 1), windows[0]
        for first, window in enumerate(windows[1:], 1):
            grid = _mapped(functools.partial(lax.select, start >= first), window, grid)
    return grid


def _broadcast(equation: Any, grid: np.ndarray) -> np.ndarray:
    shape, kept = equation.params["shape"], equation.params["broadcast_dimensions"]
    grid = grid.transpose(np.argsort(kept))
    return np.broadcast_to(np.expand_dims(grid, tuple(axis for axis in range(len(shape)) if axis not in kept)), shape)


def _iota(equation: Any) -> np.ndarray:
    kind = equation.outvars[0].aval
    return grid_of(np.indices(kind.shape)[equation.params["dimension"]].astype(kind.dtype).flat, kind.shape)


def _slice(equation: Any, grid: np.ndarray) -> np.ndarray:
    starts, limits, strides = (equation.params[name] for name in ("start_indices", "limit_indices", "strides"))
    window: Any = (*map(slice, starts, limits, strides or [1] * grid.ndim), ...)
    return grid[window]


def _pad(equation: Any, grid: np.ndarray, padding: np.ndarray) -> np.ndarray:
    for axis, (before, _, between) in enumerate(equation.params["padding_config"]):
        places, rest = np.divmod(np.arange(equation.outvars[0].aval.shape[axis]) - before, between + 1)
        places[(rest > 0) | (places < 0) | (places >= grid.shape[axis])] = -1
        filler = np.broadcast_to(padding, _rows(grid, axis)[0].shape)
        grid = np.concatenate([grid, filler], axis).take(places, axis)
    return grid


_RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda equation, *grids: np.concatenate(grids, equation.params["dimension"]),
    "cummax": functools.partial(_running, lax.max),
    "cummin": functools.partial(_running, lax.min),
    "cumprod": functools.partial(_running, lax.mul),
    "cumsum": functools.partial(_running, lax.add),
    "dynamic_slice": _dynamic_slice,
    "iota": _iota,
    "pad": _pad,
    "reshape": lambda equation, grid: grid.transpose(equation.params["dimensions"] or range(grid.ndim)),
    "rev": lambda equation, grid: np.flip(grid, equation.params["dimensions"]),
    "slice": _slice,
    "split": lambda equation, grid: np.split(grid, np.cumsum(equation.params["sizes"])[:-1], equation.params["axis"]),
    "squeeze": lambda equation, grid: grid,
    "stack": lambda equation, *grids: np.stack(grids, equation.params["axis"]),
    "tile": lambda equation, grid: np.tile(grid, equation.params["reps"]),
    "transpose": lambda equation, grid: grid.transpose(equation.params["permutation"]),
    "unstack": lambda equation, grid: _rows(grid, equation.params["axis"]),
}
