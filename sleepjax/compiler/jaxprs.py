"""Questions about a traced program, which are answered without running it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params

from sleepjax.compiler.interpreter import While, all_equations, interpret, is_plain_while, type_of
from sleepjax.compiler.primitives import SMALL

_CHEAP = (
    "add add_any sub mul neg abs sign max min clamp select_n square integer_pow floor ceil round is_finite nextafter "
    "and or xor not eq ne lt le gt ge lt_to le_to eq_to shift_left shift_right_logical shift_right_arithmetic "
    "population_count clz convert_element_type bitcast_convert_type reduce_precision stop_gradient copy materialize"
)
_COSTLY = "div rem pow sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic tanh sin cos tan atan2 erf erfc erf_inv"
# Operations that work entry by entry, and what each costs in additions.
ELEMENTWISE = {**dict.fromkeys(_CHEAP.split(), 1), **dict.fromkeys(_COSTLY.split(), 10), "threefry": 100}

_SAME_FILL = ("broadcast_in_dim", "convert_element_type", "reshape", "squeeze", "slice", "copy", "materialize")
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def is_elementwise(equation: JaxprEqn) -> bool:
    if equation.primitive.name == "bitcast_convert_type":  # Between types of two sizes, it adds or removes an axis.
        return type_of(equation.invars[0]).shape == type_of(equation.outvars[0]).shape
    return equation.primitive.name in ELEMENTWISE


def without_constants(program: ClosedJaxpr) -> Jaxpr:
    """A traced program that has forgotten its constants' values, which may be tracers that must not outlive a trace."""
    return ClosedJaxpr(program.jaxpr, [None] * len(program.consts)).jaxpr


def uniform_outputs(program: ClosedJaxpr) -> list[np.ndarray | None]:
    """For each output that is plainly filled with one number, whatever the inputs, that number; and otherwise None."""

    def constant(value: Any) -> np.ndarray | None:
        is_number = not isinstance(value, jax.Array) and np.ndim(value) == 0
        return np.asarray(value, jax.typeof(value).dtype) if is_number else None

    def apply(equation: JaxprEqn, fills: list[Any]) -> list[np.ndarray | None]:
        name = equation.primitive.name
        if name not in (*_SAME_FILL, *_ARITHMETIC) or any(fill is None for fill in fills):
            return [None] * len(equation.outvars)
        with np.errstate(all="ignore"):
            exact = _ARITHMETIC[name](*fills) if name in _ARITHMETIC else fills[0]
            fill = np.asarray(exact).astype(type_of(equation.outvars[0]).dtype)
            return [fill if fill == exact else None]

    return interpret(program, [None] * len(program.in_avals), apply, constant)


class Callback(NamedTuple):
    """A host function that a program calls. One that returns nothing, as `jax.debug.print`'s, changes no result."""

    function: Callable[..., object] | str  # A print has no function, so its settings stand for one.
    returns: bool


def host_callbacks(jaxpr: Jaxpr) -> list[Callback]:
    found = []
    for equation in all_equations(jaxpr):
        if "callback" in equation.params:
            found.append(Callback(equation.params["callback"], bool(equation.outvars)))
        elif equation.primitive.name == "debug_print":
            found.append(Callback(repr(sorted(equation.params.items())), bool(equation.outvars)))
    return found


def dependent_outputs(jaxpr: Jaxpr, marked: Sequence[bool]) -> list[bool]:
    """Which outputs may depend on the `marked` inputs."""
    return interpret(jaxpr, marked, _dependent_results, lambda _: False)


def _dependent_results(equation: JaxprEqn, marked: list[bool]) -> list[bool]:
    """`dependent_outputs` of one operation. Only calls, and while loops whose test is unmarked, are looked into."""
    if not any(marked):
        return [False] * len(equation.outvars)
    if equation.primitive.name == "jit":
        return dependent_outputs(equation.params["jaxpr"].jaxpr, marked)
    if is_plain_while(equation):
        loop = While.of(equation, marked)
        carry = dependent_carry(loop.body.jaxpr, loop.body_consts, loop.carry)
        if not dependent_outputs(loop.test.jaxpr, loop.test_consts + carry)[0]:
            return carry
    return [True] * len(equation.outvars)


def dependent_carry(body: Jaxpr, before: list[bool], carry: list[bool], after: Sequence[bool] = ()) -> list[bool]:
    """Which parts of a loop's carry may come to depend on marked inputs.

    Args:
        before, carry, after: whether each input of the `body` is marked: those before the carry, its own, and the rest.
    """
    while True:
        outputs = dependent_outputs(body, [*before, *carry, *after])
        grown = [old or new for old, new in zip(carry, outputs, strict=False)]
        if grown == carry:
            return carry
        carry = grown


def computed_sizes(jaxpr: Jaxpr, marked: Sequence[bool], in_loops: bool) -> list[tuple[str, int]]:
    """The operation and size of each array that is computed from the `marked` inputs. A change in place is left out.

    Args:
        in_loops: count what is computed in while loops and branches too, which is mostly work for a few rounds only.
    """
    found = []

    def apply(equation: JaxprEqn, flags: list[bool]) -> list[bool]:
        if any(flags):
            found.extend(_sizes_in(equation, flags, in_loops))
        return [any(flags)] * len(equation.outvars)

    interpret(jaxpr, marked, apply, lambda _: False)
    return found


def _sizes_in(equation: JaxprEqn, marked: list[bool], in_loops: bool) -> list[tuple[str, int]]:
    name = equation.primitive.name
    if name.startswith("scatter") or (name in ("while", "cond") and not in_loops):
        return []
    if name == "reshape" and type_of(equation.outvars[0]).size > SMALL:  # No copy is made.
        return []
    found = []
    if name in ("slice", "dot_general") and marked[0] and (size := type_of(equation.invars[0]).size) > SMALL:
        found.append(("read", max(size // 4, SMALL + 1)))  # Reading a large array costs less than writing it.
    bodies = list(jaxprs_in_params(equation.params))
    if not bodies:
        found += [(name, type_of(var).size) for var in equation.outvars]
    for body in bodies:  # A body's inputs are the last of the equation's.
        padded = [True] * len(body.invars) + marked
        found += computed_sizes(body, padded[len(padded) - len(body.invars) :], in_loops)
    return found
