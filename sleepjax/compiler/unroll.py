"""The second pass, for a GPU's unrolled rounds: hold each entry of a small array as a separate value.

Across the runs, each arm is then a vector of its own. A round has no reduction, and arrays of only one shape, so XLA
fuses several rounds into one kernel, in which a thread plays a run. A *grid* is such an array: a NumPy array of objects
that holds a traced scalar for each entry.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn

from sleepjax.compiler.batch_rules import REDUCTIONS, Combine
from sleepjax.compiler.interpreter import (
    Rewriter,
    Scan,
    Value,
    While,
    all_equations,
    bind,
    has_loop,
    interpret,
    is_plain_while,
    type_of,
    variables,
)
from sleepjax.compiler.jaxprs import is_elementwise
from sleepjax.compiler.primitives import CARRIED, SMALL, materialize, materialize_always, threefry
from sleepjax.compiler.simplify import clipped

Grid = np.ndarray

_MOST_STEPS = 1200  # in a round, counting each entry; compile time grows faster than this
_ROUNDS_TO_A_KERNEL = 2
_CHEAP_TO_COPY = 4096  # numbers in an array of one run


class Unroll(Rewriter):
    """Finds the loop whose turn is an unrolled scan of rounds, and gives it to `EntriesApart`."""

    def __init__(self, most: int) -> None:
        self.most = most

    def rewrite(self, program: ClosedJaxpr) -> ClosedJaxpr:
        return super().rewrite(program) if any(map(_is_unrolled, all_equations(program.jaxpr))) else program

    def replace(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value] | None:
        if _is_unrolled(equation) and has_loop(equation.params["jaxpr"].jaxpr):  # Copies would only slow compiling.
            return self.scan(Scan.of(equation, inputs)._replace(unroll=1))
        if not is_plain_while(equation):
            return None
        loop = While.of(equation, inputs)
        rounds = next((Scan.of(inner, inner.invars) for inner in loop.body.jaxpr.eqns if _is_unrolled(inner)), None)
        if rounds is None or has_loop(rounds.body.jaxpr):
            return None
        apart = EntriesApart(self._largest_grid(rounds))
        return list(map(apart.join, apart.while_loop(loop)))

    def _largest_grid(self, rounds: Scan) -> int:
        """Arrays stay whole if the round is long, or rewrites a large state, since they would be joined at each use."""
        large = [type_of(var).size for var in rounds.carry if type_of(var).size > CARRIED]
        most = min([self.most] + [size - 1 for size in large])
        steps = [step for step in rounds.body.jaxpr.eqns if not step.primitive.name.startswith("scatter")]
        sizes = [type_of(step.outvars[0]).size for step in steps if step.outvars]
        is_long = sum(size for size in sizes if size <= most) > _MOST_STEPS
        return 1 if is_long or set(sizes) & set(large) else most


def _is_unrolled(equation: JaxprEqn) -> bool:
    """Whether this is a forward scan of several turns, all of them written out."""
    if equation.primitive.name != "scan":
        return False
    params = equation.params
    return params["length"] > 1 and params["unroll"] in (0, params["length"]) and not params["reverse"]


class EntriesApart(Rewriter):
    """Holds arrays of at most `most` numbers as grids, and carries them between kernels `Packed`."""

    def __init__(self, most: int) -> None:
        self.most = most

    def split(self, value: Value) -> Value:
        if isinstance(value, Packed):
            return value
        if jnp.shape(value) and value.size <= CARRIED and (_is_grid(value) or self._is_small(jax.typeof(value))):
            return Packed.of(_as_grid(value))
        return self.join(value)

    def join(self, value: Value) -> Array:
        value = _unpacked(value)
        return jnp.stack(list(value.flat)).reshape(value.shape) if _is_grid(value) else value

    def evaluate(self, program: ClosedJaxpr, values: Sequence[Value]) -> list[Value]:
        return super().evaluate(program, list(map(_unpacked, values)))

    def replace(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value] | None:
        if _is_unrolled(equation):
            return self._in_kernels(Scan.of(equation, inputs))
        rule = _elementwise if is_elementwise(equation) else _RULES.get(equation.primitive.name)
        if rule is None or not all(self._is_small(type_of(var)) for var in (*equation.invars, *equation.outvars)):
            return None
        outputs = rule(equation, *map(_as_grid, inputs))
        grids = outputs if isinstance(outputs, list) else [outputs]
        shapes = [type_of(var).shape for var in equation.outvars]
        return [grid.reshape(shape) if shape else grid.item() for grid, shape in zip(grids, shapes, strict=True)]

    def _is_small(self, kind: ShapedArray) -> bool:
        return 0 < kind.size <= self.most and not jnp.issubdtype(kind.dtype, jax.dtypes.extended)

    def _in_kernels(self, loop: Scan) -> list[Value]:
        """The rounds, with a barrier after every few. XLA fuses short stretches best, and compiles like ones once."""
        loop = _with_draws_ahead(
            loop._replace(consts=list(map(self.join, loop.consts)), xs=list(map(self.join, loop.xs)))
        )
        # Tied to the carry, constants stay whole. XLA would slice them before the loop, into an input for each entry.
        arrays = [None if _is_grid(value) else value for value in loop.carry]
        tied, arrays = lax.optimization_barrier((loop.consts, arrays))
        carry = [grid if array is None else array for grid, array in zip(loop.carry, arrays, strict=True)]
        xs = [_as_grid(array) if array.size <= SMALL else array for array in loop.xs]
        # With no barrier between one round's read of an array and the next one's write, XLA may copy the array.
        is_large = any(type_of(var).size > _CHEAP_TO_COPY for var in loop.body.jaxpr.outvars)
        together = 1 if is_large else _ROUNDS_TO_A_KERNEL
        ys = []
        for first in range(0, loop.length, together):
            consts = [new if jnp.ndim(new) else old for new, old in zip(tied, loop.consts, strict=True)]
            stretch = []
            for turn in range(first, min(first + together, loop.length)):
                outputs = self.evaluate(loop.body, consts + carry + [array[turn] for array in xs])
                carry = outputs[: len(carry)]
                stretch.append(list(map(self.split, outputs[len(carry) :])))
            tied, carry, stretch = lax.optimization_barrier((loop.consts, list(map(self.split, carry)), stretch))
            ys += stretch
        return carry + [jnp.stack(list(map(self.join, rows))) for rows in zip(*ys, strict=True)]


def _with_draws_ahead(loop: Scan) -> Scan:
    """The scan, with the random numbers that do not depend on its carry drawn beforehand, as two more `xs`.

    All turns' draws are then one wide kernel. Left in the rounds, the generator would be most of their code and time.
    """
    body = loop.body.jaxpr
    late = set(body.invars[len(loop.consts) :][: len(loop.carry)])  # what is not known before its turn
    places, total = {}, 0  # where each early draw lies in a turn's row of words
    for equation in body.eqns:
        if equation.effects or not late.isdisjoint(variables(equation.invars)):
            late.update(equation.outvars)
        elif equation.primitive.name == "threefry":
            size = type_of(equation.outvars[0]).size
            places[equation] = slice(total, total + size)
            total += size
    if not (loop.xs and 0 < loop.length * total <= SMALL):
        return loop

    def keys_and_counters(*rows: Array) -> list[Array]:
        padded = []

        def apply(equation: JaxprEqn, arrays: list[Array]) -> Sequence[Array | None]:
            if not equation.outvars or equation.outvars[0] in late:
                return [None] * len(equation.outvars)
            if place := places.get(equation):
                shape, margins = type_of(equation.outvars[0]).shape, (place.start, total - place.stop)
                padded.append([jnp.pad(jnp.broadcast_to(array, shape).ravel(), margins) for array in arrays])
            return bind(equation, *arrays)

        interpret(loop.body, [*loop.consts, *[None] * len(loop.carry), *rows], apply)
        # A concatenation would be a kernel of its own.
        return [functools.reduce(jnp.add, parts) for parts in zip(*padded, strict=True)]

    def body_without_draws(*arguments: Array) -> list[Array]:
        def apply(equation: JaxprEqn, arrays: list[Array]) -> list[Array]:
            if place := places.get(equation):
                return [words[place].reshape(type_of(equation.outvars[0]).shape) for words in arguments[-2:]]
            return bind(equation, *arrays)

        return interpret(loop.body, arguments[:-2], apply)

    words = materialize_always(threefry(*jax.vmap(keys_and_counters)(*loop.xs)))
    row = jax.ShapeDtypeStruct((total,), jnp.uint32)
    return loop._replace(body=jax.make_jaxpr(body_without_draws)(*loop.body.in_avals, row, row), xs=[*loop.xs, *words])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """A grid on its way between kernels.

    XLA fuses a kernel only up to 96 inputs and outputs, so entries go in bundles: flags as the bits of a word, and
    32-bit numbers as the halves of a complex one.
    """

    bundles: list[Array]
    shape: tuple[int, ...] = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})

    @staticmethod
    def of(grid: Grid) -> "Packed":
        bundles, dtype = list(grid.flat), jax.typeof(grid.flat[0]).dtype
        if dtype == np.bool_:
            bits = [lax.select(flag, np.uint32(1 << i % 32), np.uint32(0)) for i, flag in enumerate(bundles)]
            bundles = [functools.reduce(lax.bitwise_or, bits[i : i + 32]) for i in range(0, len(bits), 32)]
        elif dtype.itemsize == 4:
            halves = [lax.bitcast_convert_type(number, np.float32) for number in bundles]
            pairs = itertools.zip_longest(halves[::2], halves[1::2], fillvalue=np.float32(0))
            bundles = [lax.complex(*pair) for pair in pairs]
        return Packed(bundles, grid.shape, dtype)

    def unpacked(self) -> Grid:
        entries: Iterable[Array] = self.bundles
        if self.dtype == np.bool_:
            entries = (word & np.uint32(1 << bit) != 0 for word in entries for bit in range(32))
        elif self.dtype.itemsize == 4:
            halves = (half(pair) for pair in entries for half in (lax.real, lax.imag))
            entries = (lax.bitcast_convert_type(half, self.dtype) for half in halves)
        return _grid_of(entries, self.shape)


def _unpacked(value: Value) -> Value:
    return value.unpacked() if isinstance(value, Packed) else value


def _is_grid(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _grid_of(entries: Iterable[object], shape: tuple[int, ...]) -> Grid:
    return np.fromiter(entries, object, math.prod(shape)).reshape(shape)


def _as_grid(value: Value) -> Grid:
    value = _unpacked(value)
    if _is_grid(value):
        return value
    return _grid_of(jnp.unstack(jnp.ravel(value)) if jnp.ndim(value) else [value], jnp.shape(value))


def _map_entries(function: Callable[..., object], *grids: Grid) -> Grid:
    """`function` of each entry. Entries that a broadcast has repeated are worked out once."""
    together = np.broadcast(*grids)
    known: dict[tuple[int, ...], object] = {}
    results = []
    for entries in together:
        name = tuple(map(id, entries))
        if name not in known:
            known[name] = function(*entries)
        results.append(known[name])
    return _grid_of(results, together.shape)


def _rows(grid: Grid, axis: int) -> list[Grid]:
    return np.split(grid, grid.shape[axis], axis)


# Each rule takes an operation and its inputs, and gives the entries of its output in order, or a list for several.


def _elementwise(equation: JaxprEqn, *grids: Grid) -> Grid | list[Grid]:
    if equation.primitive.name == "materialize":  # Storing is never a must: a GPU's elementwise kernels round alike.
        return _map_entries(materialize, *grids)
    outputs = _map_entries(functools.partial(bind, equation), *grids)
    return [_grid_of(entries, outputs.shape) for entries in zip(*outputs.flat, strict=True)]


def _reduce(equation: JaxprEqn, grid: Grid) -> Grid:
    combine = functools.partial(_map_entries, REDUCTIONS[equation.primitive.name])
    for axis in equation.params["axes"]:
        grid = functools.reduce(combine, _rows(grid, axis))
    return grid


def _first_extreme(equation: JaxprEqn, grid: Grid) -> Grid:
    extreme, rows = _reduce(equation, grid), _rows(grid, equation.params["axes"][0])
    as_index = type_of(equation.outvars[0]).dtype.type
    first = _map_entries(lambda _: as_index(len(rows) - 1), extreme)
    for place in reversed(range(len(rows) - 1)):
        found = _map_entries(lambda x, best: lax.eq(x, best) | lax.ne(x, x), rows[place], extreme)
        first = _map_entries(lambda here, later, place=place: lax.select(here, as_index(place), later), found, first)
    return first


def _cumulative(combine: Combine, equation: JaxprEqn, grid: Grid) -> Grid:
    axis = equation.params["axis"]
    order = -1 if equation.params["reverse"] else 1
    rows = itertools.accumulate(_rows(grid, axis)[::order], functools.partial(_map_entries, combine))
    return np.concatenate(list(rows)[::order], axis)


def _dynamic_slice(equation: JaxprEqn, grid: Grid, *starts: Grid) -> Grid:
    for axis, size in enumerate(equation.params["slice_sizes"]):
        windows = [grid.take(range(first, first + size), axis) for first in range(grid.shape[axis] - size + 1)]
        start = clipped(starts[axis].item(), 0, len(windows) - 1)
        grid = windows[0]
        for first, window in enumerate(windows[1:], 1):
            grid = _map_entries(functools.partial(lax.select, start >= first), window, grid)
    return grid


def _broadcast(equation: JaxprEqn, grid: Grid) -> Grid:
    shape, kept = equation.params["shape"], equation.params["broadcast_dimensions"]
    added = tuple(axis for axis in range(len(shape)) if axis not in kept)
    return np.broadcast_to(np.expand_dims(grid.transpose(np.argsort(kept)), added), shape)


def _iota(equation: JaxprEqn) -> Grid:
    kind = type_of(equation.outvars[0])
    return _grid_of(np.indices(kind.shape)[equation.params["dimension"]].astype(kind.dtype).flat, kind.shape)


def _slice(equation: JaxprEqn, grid: Grid) -> Grid:
    params = equation.params
    windows = map(slice, params["start_indices"], params["limit_indices"], params["strides"] or [1] * grid.ndim)
    return grid[tuple(windows)] if grid.ndim else grid


def _pad(equation: JaxprEqn, grid: Grid, padding: Grid) -> Grid:
    shape = type_of(equation.outvars[0]).shape
    for axis, (before, _, between) in enumerate(equation.params["padding_config"]):
        places, rest = np.divmod(np.arange(shape[axis]) - before, between + 1)
        places[(rest > 0) | (places < 0) | (places >= grid.shape[axis])] = -1  # the filler
        filler = np.broadcast_to(padding, _rows(grid, axis)[0].shape)
        grid = np.concatenate([grid, filler], axis).take(places, axis)
    return grid


_RULES: dict[str, Callable[..., Grid | list[Grid]]] = {
    **dict.fromkeys(REDUCTIONS, _reduce),
    "argmax": _first_extreme,
    "argmin": _first_extreme,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda equation, *grids: np.concatenate(grids, equation.params["dimension"]),
    "cummax": functools.partial(_cumulative, lax.max),
    "cummin": functools.partial(_cumulative, lax.min),
    "cumprod": functools.partial(_cumulative, lax.mul),
    "cumsum": functools.partial(_cumulative, lax.add),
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
