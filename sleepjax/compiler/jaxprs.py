"""Running a traced program again, and questions about it."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxprs_in_params

from sleepjax.compiler.primitives import SMALL

_CHEAP = (
    "add add_any sub mul neg abs sign max min clamp select_n square integer_pow floor ceil round is_finite nextafter "
    "and or xor not eq ne lt le gt ge lt_to le_to eq_to shift_left shift_right_logical shift_right_arithmetic "
    "population_count clz convert_element_type bitcast_convert_type reduce_precision stop_gradient copy materialize"
)
_DEAR = "div rem pow sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic tanh sin cos tan atan2 erf erfc erf_inv"
# Operations that work entry by entry, and what each costs in additions.
ELEMENTWISE = {**dict.fromkeys(_CHEAP.split(), 1), **dict.fromkeys(_DEAR.split(), 10), "threefry": 100}

_SAME_FILL = ("broadcast_in_dim", "convert_element_type", "reshape", "squeeze", "slice", "copy", "materialize")
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def without_constants(closed: Any) -> Any:
    """A traced program that has forgotten its constants' values, which may be tracers that must not outlive a trace."""
    return ClosedJaxpr(closed.jaxpr, [None] * len(closed.consts)).jaxpr


def live_equations(jaxpr: Any) -> list[Any]:
    """The equations that the outputs depend on, in order."""
    needed, live = set(variables(jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not needed.isdisjoint(equation.outvars):
            needed.update(variables(equation.invars))
            live.append(equation)
    return live[::-1]


def bind(equation: Any, *arrays: Any) -> list[Any]:
    """The outputs of this operation on other inputs."""
    outputs = equation.primitive.bind(*arrays, **equation.primitive.get_bind_params(equation.params))
    return list(outputs) if equation.primitive.multiple_results else [outputs]


def interpret(
    closed: Any,
    values: Sequence[Any],
    apply: Callable[..., Sequence[Any]] = lambda equation, inputs: bind(equation, *inputs),
    constant: Callable[[Any], Any] = lambda x: x,
) -> list[Any]:
    """The program's outputs, when `apply(equation, inputs)` does each operation and `constant` gives each constant."""
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.constvars, map(constant, getattr(closed, "consts", ())), strict=True))
    known.update(zip(jaxpr.invars, values, strict=True))

    def read(var: Any) -> Any:
        return constant(var.val) if isinstance(var, Literal) else known[var]

    for equation in live_equations(jaxpr):
        known.update(zip(equation.outvars, apply(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def uniform_outputs(closed: Any) -> list[np.ndarray | None]:
    """For each output that plainly is one number throughout, whatever the inputs, that number; and otherwise None."""

    def constant(value: Any) -> np.ndarray | None:
        is_plain = not isinstance(value, jax.Array) and np.ndim(value) == 0
        return np.asarray(value, jax.typeof(value).dtype) if is_plain else None

    def apply(equation: Any, fills: list[Any]) -> list[Any]:
        name, dtype = equation.primitive.name, equation.outvars and equation.outvars[0].aval.dtype
        if name not in (*_SAME_FILL, *_ARITHMETIC) or any(fill is None for fill in fills):
            return [None] * len(equation.outvars)
        with np.errstate(all="ignore"):
            exact = _ARITHMETIC[name](*fills) if name in _ARITHMETIC else fills[0]
            return [fill if (fill := np.asarray(exact).astype(dtype)) == exact else None]

    return interpret(closed, [None] * len(closed.in_avals), apply, constant)


class Callback(NamedTuple):
    """A host function that a program calls. One that returns nothing, as `jax.debug.print`'s, changes no result."""

    function: Any
    returns: bool


def host_callbacks(jaxpr: Any) -> list[Callback]:
    found = []
    for equation in jaxpr.eqns:
        if "callback" in equation.params or equation.primitive.name == "debug_print":
            options = sorted(equation.params.items()) if "callback" not in equation.params else None
            found.append(Callback(equation.params.get("callback", repr(options)), bool(equation.outvars)))
        found += [one for body in jaxprs_in_params(equation.params) for one in host_callbacks(body)]
    return found


def dependent_outputs(jaxpr: Any, marked: Sequence[bool]) -> list[bool]:
    """Which outputs may depend on the `marked` inputs."""
    reached = {var for var, mark in zip(jaxpr.invars, marked, strict=True) if mark}
    for equation in jaxpr.eqns:
        if any(flags := _among(reached, equation.invars)):
            reached.update(itertools.compress(equation.outvars, _dependent_results(equation, flags)))
    return _among(reached, jaxpr.outvars)


def _among(reached: set[Any], atoms: Sequence[Any]) -> list[bool]:
    return [not isinstance(atom, Literal) and atom in reached for atom in atoms]


def _dependent_results(equation: Any, marked: list[bool]) -> list[bool]:
    """`dependent_outputs` of one operation. Only calls and loops with a single, unmarked test are looked into."""
    name, params = equation.primitive.name, equation.params
    if name == "jit":
        return dependent_outputs(params["jaxpr"].jaxpr, marked)
    if name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
        tested, rest = marked[: params["cond_nconsts"]], marked[params["cond_nconsts"] :]
        carry = dependent_carry(
            params["body_jaxpr"].jaxpr, rest[: params["body_nconsts"]], rest[params["body_nconsts"] :]
        )
        if not dependent_outputs(params["cond_jaxpr"].jaxpr, tested + carry)[0]:
            return carry
    return [True] * len(equation.outvars)


def dependent_carry(body: Any, before: list[bool], carry: list[bool], after: Sequence[bool] = ()) -> list[bool]:
    """Which parts of a loop's carry may come to depend on the marked inputs of its `body`."""
    while True:
        outputs = dependent_outputs(body, [*before, *carry, *after])
        if (grown := [old or new for old, new in zip(carry, outputs, strict=False)]) == carry:
            return carry
        carry = grown


def computed_sizes(jaxpr: Any, marked: Sequence[bool], in_loops: bool) -> Iterator[tuple[str, int]]:
    """The operation and size of each array computed from the `marked` inputs, unless only a row changes, in place.

    Args:
        in_loops: count what is computed in loops and branches too, which is mostly work for a few rounds only.
    """
    reached = {var for var, mark in zip(jaxpr.invars, marked, strict=True) if mark}
    for equation in live_equations(jaxpr):
        flags = [not isinstance(var, Literal) and var in reached for var in equation.invars]
        if not any(flags):
            continue
        reached.update(equation.outvars)
        inner = list(jaxprs_in_params(equation.params))
        if equation.primitive.name.startswith("scatter") or (
            equation.primitive.name in ("while", "cond") and not in_loops
        ):
            continue
        if equation.primitive.name == "reshape" and equation.outvars[0].aval.size > SMALL:  # no copy is made
            continue
        if equation.primitive.name in ("slice", "dot_general") and flags[0] and equation.invars[0].aval.size > SMALL:
            yield "read", max(equation.invars[0].aval.size // 4, SMALL + 1)  # a large array that is not written
        if not inner:
            yield from ((equation.primitive.name, math.prod(var.aval.shape)) for var in equation.outvars)
        for body in inner:  # a body's inputs are the last of the equation's
            padded = [True] * len(body.invars) + flags
            yield from computed_sizes(body, padded[len(padded) - len(body.invars) :], in_loops)
