"""Holds each entry of a small array apart, so that across the runs each arm is a vector of its own.

A round on a GPU then has no reduction, and arrays of only one shape. XLA fuses several such rounds into one kernel, in
which a thread plays a run.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxprs_in_params

from sleepjax.compiler.ahead import drawn_ahead
from sleepjax.compiler.entry_rules import grid_of, rule_for
from sleepjax.compiler.primitives import SMALL
from sleepjax.compiler.rewriting import Rewriter, has_loop, is_plain_while, scan_inputs, while_inputs
from sleepjax.protocol.pytrees import pytree, static

CARRIED = 32  # entries of the largest array that a loop carries apart
_MOST_STEPS = 1200  # in a round, counting each entry; compile time grows faster than this
_ROUNDS_TO_A_KERNEL = 2


@pytree
class Packed:
    """Entries on their way between kernels.

    XLA fuses a kernel only up to 96 inputs and outputs, so they go in bundles: flags as the bits of a word, and 32-bit
    numbers as the halves of a complex one.
    """

    bundles: list[Any]
    shape: tuple[int, ...] = static()
    dtype: Any = static()

    @staticmethod
    def of(grid: np.ndarray) -> "Packed":
        bundles, dtype = list(grid.flat), jax.typeof(grid.flat[0]).dtype
        if dtype == np.bool_:
            bits = [lax.select(flag, np.uint32(1 << i % 32), np.uint32(0)) for i, flag in enumerate(bundles)]
            bundles = [functools.reduce(lax.bitwise_or, bits[i : i + 32]) for i in range(0, len(bits), 32)]
        elif dtype.itemsize == 4:
            halves: list[Any] = [lax.bitcast_convert_type(number, np.float32) for number in bundles]
            bundles = list(map(lax.complex, halves[::2], [*halves[1::2], np.float32(0)]))
        return Packed(bundles, grid.shape, dtype)

    def opened(self) -> np.ndarray:
        numbers: Any = self.bundles
        if self.dtype == np.bool_:
            numbers = (word & np.uint32(1 << bit) != 0 for word in numbers for bit in range(32))
        elif self.dtype.itemsize == 4:
            halves = (half(pair) for pair in numbers for half in (lax.real, lax.imag))
            numbers = (lax.bitcast_convert_type(half, self.dtype) for half in halves)
        return grid_of(numbers, self.shape)


class Unroller(Rewriter):
    """Finds the loop whose turn is an unrolled scan of rounds, and chooses how far to take its arrays apart."""

    def __init__(self, most: int) -> None:
        self.most = most

    def rewrite(self, closed: Any) -> Any:
        return super().rewrite(closed) if _has_unrolled(closed.jaxpr) else closed

    def replace(self, equation: Any, inputs: list[Any]) -> list[Any] | None:
        params = equation.params
        if _is_unrolled(equation) and has_loop(params["jaxpr"].jaxpr):  # Copies would gain nothing, and take long.
            return self.scan(params | {"unroll": 1}, *scan_inputs(params, inputs))
        if not is_plain_while(equation):
            return None
        rounds = next(filter(_is_unrolled, params["body_jaxpr"].jaxpr.eqns), None)
        if rounds is None or has_loop(body := rounds.params["jaxpr"].jaxpr):
            return None
        apart = Apart(self._most(body, scan_inputs(rounds.params, body.invars)[1]))
        return list(map(apart.join, apart.while_loop(params, *while_inputs(params, inputs))))

    def _most(self, body: Any, carry: list[Any]) -> int:
        """Arrays stay whole if the round is long, or rewrites a large state, since they would be joined at each use."""
        large = [var.aval.size for var in carry if var.aval.size > CARRIED]
        most = min([self.most] + [size - 1 for size in large])
        dense = [step for step in body.eqns if step.outvars and not step.primitive.name.startswith("scatter")]
        sizes = [step.outvars[0].aval.size for step in dense]
        is_long = sum(size for size in sizes if size <= most) > _MOST_STEPS
        return 1 if is_long or set(sizes) & set(large) else most


class Apart(Rewriter):
    """Holds arrays of at most `most` numbers as grids."""

    def __init__(self, most: int) -> None:
        self.most = most

    def split(self, value: Any) -> Any:
        if isinstance(value, Packed):
            return value
        if jnp.shape(value) and value.size <= CARRIED and (_is_grid(value) or self._is_small(jax.typeof(value))):
            return Packed.of(_grid(value))
        return self.join(value)

    def join(self, value: Any) -> Any:
        value = _opened(value)
        return jnp.stack(list(value.flat)).reshape(value.shape) if _is_grid(value) else value

    def evaluate(self, closed: Any, values: Sequence[Any]) -> list[Any]:
        return super().evaluate(closed, list(map(_opened, values)))

    def replace(self, equation: Any, inputs: list[Any]) -> list[Any] | None:
        if _is_unrolled(equation):
            return self._in_kernels(equation.params, *scan_inputs(equation.params, inputs))
        rule = rule_for(equation)
        if rule is None or not all(self._is_small(var.aval) for var in (*equation.invars, *equation.outvars)):
            return None
        grids = rule(equation, *map(_grid, inputs))
        pairs = zip(grids if equation.primitive.multiple_results else [grids], equation.outvars, strict=True)
        return [grid.reshape(var.aval.shape) if var.aval.shape else grid.item() for grid, var in pairs]

    def _is_small(self, kind: Any) -> bool:
        return 0 < kind.size <= self.most and not jnp.issubdtype(kind.dtype, jax.dtypes.extended)

    def _in_kernels(self, params: dict[str, Any], consts: list[Any], carry: list[Any], steps: list[Any]) -> list[Any]:
        """The rounds, with a barrier after every few. XLA fuses short stretches best, and compiles like ones once."""
        consts, count = list(map(self.join, consts)), len(carry)
        body, steps = drawn_ahead(params["jaxpr"], consts, count, list(map(self.join, steps)))
        # Tied to the carry, arrays stay whole. XLA would slice them before the loop, into an input for each entry.
        tied, others = lax.optimization_barrier((consts, [None if _is_grid(value) else value for value in carry]))
        carry = [value if other is None else other for value, other in zip(carry, others, strict=True)]
        rows, turns = [_grid(array) if array.size <= SMALL else array for array in steps], []
        for first in range(0, params["length"], _ROUNDS_TO_A_KERNEL):
            own, stretch = [new if jnp.ndim(new) else old for new, old in zip(tied, consts, strict=True)], []
            for turn in range(first, min(first + _ROUNDS_TO_A_KERNEL, params["length"])):
                outputs = self.evaluate(body, own + carry + [array[turn] for array in rows])
                carry = outputs[:count]
                stretch.append(list(map(self.split, outputs[count:])))
            tied, carry, stretch = lax.optimization_barrier((consts, list(map(self.split, carry)), stretch))
            turns += stretch
        return carry + [jnp.stack(list(map(self.join, one))) for one in zip(*turns, strict=True)]


def _is_unrolled(equation: Any) -> bool:
    """Whether this is a forward scan of several turns, all of them written out."""
    length, unroll, reverse = map(equation.params.get, ("length", "unroll", "reverse"))
    return equation.primitive.name == "scan" and length > 1 and unroll in (0, length) and not reverse


def _has_unrolled(jaxpr: Any) -> bool:
    return any(_is_unrolled(one) or any(map(_has_unrolled, jaxprs_in_params(one.params))) for one in jaxpr.eqns)


def _is_grid(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _opened(value: Any) -> Any:
    return value.opened() if isinstance(value, Packed) else value


def _grid(value: Any) -> np.ndarray:
    if _is_grid(value := _opened(value)):
        return value
    return grid_of(jnp.unstack(jnp.ravel(value)) if jnp.ndim(value) else [value], jnp.shape(value))
