"""Runs a traced program again, so that a subclass can replace some operations and hold some arrays in parts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.extend.core import jaxprs_in_params

from sleepjax.compiler.jaxprs import ELEMENTWISE, bind, interpret

_CALLS = {
    **dict.fromkeys(("jit", "remat2", "checkpoint"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
_SHORT_LOOP = 256  # operations in all turns of a loop that is written out


def is_elementwise(equation: Any) -> bool:
    name = equation.primitive.name
    resized = name == "bitcast_convert_type" and equation.invars[0].aval.shape != equation.outvars[0].aval.shape
    return name in ELEMENTWISE and not resized


def scan_inputs(params: dict[str, Any], inputs: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """A scan's constants, its carry and the arrays that it runs along."""
    if "num_consts" in params:  # JAX 0.10
        consts, carried = params["num_consts"], params["num_carry"]
    else:
        consts, carried, _ = map(len, params["ft_in"].unpack())
    return inputs[:consts], inputs[consts:][:carried], inputs[consts:][carried:]


def while_inputs(params: dict[str, Any], inputs: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The constants of a while loop's test, those of its body, and its carry."""
    tested, consts = params["cond_nconsts"], params["body_nconsts"]
    return inputs[:tested], inputs[tested:][:consts], inputs[tested:][consts:]


def is_plain_while(equation: Any) -> bool:
    """Whether this is a while loop with one test. Under an inner `vmap` it has many."""
    return equation.primitive.name == "while" and not equation.params["cond_jaxpr"].out_avals[0].shape


def has_loop(jaxpr: Any) -> bool:
    inner = (body for equation in jaxpr.eqns for body in jaxprs_in_params(equation.params))
    return any(equation.primitive.name in ("while", "scan") for equation in jaxpr.eqns) or any(map(has_loop, inner))


class Rewriter:
    """Writes out calls and very short loops. A value is an array, or a pytree of its parts."""

    def split(self, value: Any) -> Any:
        """`value` as loops carry it."""
        return value

    def join(self, value: Any) -> Any:
        """`value` as one array."""
        return value

    def replace(self, equation: Any, inputs: list[Any]) -> list[Any] | None:
        """The outputs of an operation, or None to leave it as it is."""
        raise NotImplementedError

    def rewrite(self, closed: Any) -> Any:
        """Another traced program with the same inputs and outputs."""
        return jax.make_jaxpr(lambda *arrays: list(map(self.join, self.evaluate(closed, arrays))))(*closed.in_avals)

    def evaluate(self, closed: Any, values: Sequence[Any]) -> list[Any]:
        return interpret(closed, values, self._apply)

    def inline(self, function: Callable[..., Any], equation: Any, inputs: list[Any]) -> list[Any]:
        """`function`, itself rewritten, in place of an operation."""
        return self.evaluate(jax.make_jaxpr(function)(*(var.aval for var in equation.invars)), inputs)

    def _parts(self, closed: Any, values: Sequence[Any]) -> list[Any]:
        return list(map(self.split, self.evaluate(closed, values)))

    def _apply(self, equation: Any, inputs: list[Any]) -> list[Any]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.evaluate(params[_CALLS[name]], inputs)
        if name == "call_hi_primitive":  # Since JAX 0.12, `searchsorted` and others are written out only when lowered.
            return self.inline(partial(equation.primitive.to_lojax, **params), equation, inputs)
        if (outputs := self.replace(equation, inputs)) is not None:
            return outputs
        if name == "scan":
            return self.scan(params, *scan_inputs(params, inputs))
        if name == "cond":
            return lax.switch(inputs[0], [partial(self._parts, branch, inputs[1:]) for branch in params["branches"]])
        if is_plain_while(equation):
            return self.while_loop(params, *while_inputs(params, inputs))
        return bind(equation, *map(self.join, inputs))

    def while_loop(self, params: dict[str, Any], tested: list[Any], consts: list[Any], carry: list[Any]) -> list[Any]:
        return lax.while_loop(
            lambda carry: self.evaluate(params["cond_jaxpr"], tested + carry)[0],
            lambda carry: self._parts(params["body_jaxpr"], consts + carry),
            list(map(self.split, carry)),
        )

    def scan(self, params: dict[str, Any], consts: list[Any], carry: list[Any], steps: list[Any]) -> list[Any]:
        body, count = params["jaxpr"], len(carry)
        if not steps and len(body.out_avals) == count and params["length"] * _length(body.jaxpr) <= _SHORT_LOOP:
            for _ in range(params["length"]):
                carry = self.evaluate(body, consts + carry)
            return carry
        consts, steps = list(map(self.join, consts)), list(map(self.join, steps))

        def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
            outputs = self.evaluate(body, consts + carry + slices)
            return list(map(self.split, outputs[:count])), list(map(self.join, outputs[count:]))

        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        last, stacks = lax.scan(step, list(map(self.split, carry)), steps, **options)
        return last + stacks


def _length(jaxpr: Any) -> int:
    """How many operations a program has, with those inside them."""
    return sum(1 + sum(map(_length, jaxprs_in_params(equation.params))) for equation in jaxpr.eqns)
