"""The interpreter of traced programs, on which every pass is built.

`interpret` walks a jaxpr's equations. `Rewriter` adds the way into calls, loops and branches, so that a pass need only
say which operations it replaces. This file also holds what we know of how JAX names the parameters of those.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

Atom = Var | Literal
Value = Any  # what stands for an array while a program is interpreted: an array, a pytree of its parts, or a fact on it

# The operations that only call a jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_SHORT_LOOP = 256  # operations in all turns of a loop that is written out


def type_of(atom: Atom) -> ShapedArray:
    """The shape and dtype of an equation's input or output."""
    aval: Any = atom.aval  # JAX annotates it with a base class that has neither.
    return aval


def variables(atoms: Sequence[Atom]) -> list[Var]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def live_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that the outputs depend on, in order."""
    needed = set(variables(jaxpr.outvars))
    live = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not needed.isdisjoint(equation.outvars):
            needed.update(variables(equation.invars))
            live.append(equation)
    return live[::-1]


def all_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations, with those inside calls, loops and branches."""
    found = []
    for equation in jaxpr.eqns:
        found.append(equation)
        for inner in jaxprs_in_params(equation.params):
            found += all_equations(inner)
    return found


def bind(equation: JaxprEqn, *arrays: Value) -> list[Array]:
    """The outputs of this operation on other inputs."""
    outputs = equation.primitive.bind(*arrays, **equation.primitive.get_bind_params(equation.params))
    return list(outputs) if equation.primitive.multiple_results else [outputs]


def interpret(
    program: ClosedJaxpr | Jaxpr,
    values: Sequence[Value],
    apply: Callable[[JaxprEqn, list[Value]], Sequence[Value]] = lambda equation, inputs: bind(equation, *inputs),
    constant: Callable[[Any], Value] = lambda value: value,
) -> list[Value]:
    """The program's outputs for these inputs. Operations that no output depends on are skipped.

    Args:
        apply: from an equation and its inputs, to its outputs.
        constant: from a constant of the program, to what stands for it. It is given None if the jaxpr is not closed.
    """
    jaxpr: Jaxpr = getattr(program, "jaxpr", program)
    consts = getattr(program, "consts", None) or [None] * len(jaxpr.constvars)
    known = dict(zip(jaxpr.constvars, map(constant, consts), strict=True))
    known.update(zip(jaxpr.invars, values, strict=True))

    def read(atom: Atom) -> Value:
        return constant(atom.val) if isinstance(atom, Literal) else known[atom]

    for equation in live_equations(jaxpr):
        outputs = apply(equation, list(map(read, equation.invars)))
        known.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


class Scan(NamedTuple):
    """A `scan` equation with its inputs. Its body takes the constants, the carry and one row of each of `xs`."""

    body: ClosedJaxpr
    consts: list[Value]
    carry: list[Value]
    xs: list[Value]
    length: int
    reverse: bool
    unroll: int

    @staticmethod
    def of(equation: JaxprEqn, inputs: Sequence[Value]) -> "Scan":
        params = equation.params
        if "num_consts" in params:  # JAX 0.10
            num_consts, num_carry = params["num_consts"], params["num_carry"]
        else:
            num_consts, num_carry, _ = map(len, params["ft_in"].unpack())
        parts = _in_three(inputs, num_consts, num_carry)
        return Scan(params["jaxpr"], *parts, params["length"], params["reverse"], params["unroll"])

    def run(self, step: Callable[..., Value], carry: list[Value], xs: list[Array]) -> tuple[list[Value], list[Value]]:
        """`lax.scan` with this one's options."""
        return lax.scan(step, carry, xs, length=self.length, reverse=self.reverse, unroll=self.unroll)


class While(NamedTuple):
    """A `while` equation with its inputs. Its test and its body each take their own constants and the carry."""

    test: ClosedJaxpr
    body: ClosedJaxpr
    test_consts: list[Value]
    body_consts: list[Value]
    carry: list[Value]

    @staticmethod
    def of(equation: JaxprEqn, inputs: Sequence[Value]) -> "While":
        params = equation.params
        parts = _in_three(inputs, params["cond_nconsts"], params["body_nconsts"])
        return While(params["cond_jaxpr"], params["body_jaxpr"], *parts)


def _in_three(values: Sequence[Value], first: int, second: int) -> tuple[list[Value], list[Value], list[Value]]:
    return list(values[:first]), list(values[first : first + second]), list(values[first + second :])


def is_plain_while(equation: JaxprEqn) -> bool:
    """Whether this is a while loop with one test. Under an inner `vmap` it has many."""
    return equation.primitive.name == "while" and not equation.params["cond_jaxpr"].out_avals[0].shape


def has_loop(jaxpr: Jaxpr) -> bool:
    return any(equation.primitive.name in ("while", "scan") for equation in all_equations(jaxpr))


class Rewriter:
    """Runs a traced program again, inlining its calls and very short loops.

    A subclass defines `replace`. If it holds some arrays in a form of its own, which must be a pytree, it also defines
    `split` and `join`.
    """

    def replace(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value] | None:
        """The outputs of an operation, or None to keep it. The insides of a kept loop or branch are still rewritten."""
        raise NotImplementedError

    def split(self, value: Value) -> Value:
        """`value` in the form in which loops carry it and branches return it."""
        return value

    def join(self, value: Value) -> Array:
        """`value` as one array."""
        return value

    def rewrite(self, program: ClosedJaxpr) -> ClosedJaxpr:
        """Another traced program with the same inputs and outputs."""
        return jax.make_jaxpr(lambda *arrays: list(map(self.join, self.evaluate(program, arrays))))(*program.in_avals)

    def evaluate(self, program: ClosedJaxpr, values: Sequence[Value]) -> list[Value]:
        return interpret(program, values, self.apply)

    def inline(self, function: Callable[..., Value], equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        """`function`, itself rewritten, in place of an operation."""
        return self.evaluate(jax.make_jaxpr(function)(*map(type_of, equation.invars)), inputs)

    def apply(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.evaluate(params[_CALLS[name]], inputs)
        if name == "call_hi_primitive":  # Since JAX 0.12, `searchsorted` and others are expanded only when lowered.
            return self.inline(partial(equation.primitive.to_lojax, **params), equation, inputs)
        if (outputs := self.replace(equation, inputs)) is not None:
            return outputs
        if name == "scan":
            return self.scan(Scan.of(equation, inputs))
        if is_plain_while(equation):
            return self.while_loop(While.of(equation, inputs))
        if name == "cond":
            branches = [partial(self._evaluate_and_split, branch, inputs[1:]) for branch in params["branches"]]
            return lax.switch(self.join(inputs[0]), branches)
        return bind(equation, *map(self.join, inputs))

    def while_loop(self, loop: While) -> list[Value]:
        return lax.while_loop(
            lambda carry: self.evaluate(loop.test, loop.test_consts + carry)[0],
            lambda carry: self._evaluate_and_split(loop.body, loop.body_consts + carry),
            list(map(self.split, loop.carry)),
        )

    def scan(self, loop: Scan) -> list[Value]:
        carry, num_carry = loop.carry, len(loop.carry)
        only_carries = not loop.xs and len(loop.body.out_avals) == num_carry
        if only_carries and loop.length * len(all_equations(loop.body.jaxpr)) <= _SHORT_LOOP:
            for _ in range(loop.length):
                carry = self.evaluate(loop.body, loop.consts + carry)
            return carry
        consts, xs = list(map(self.join, loop.consts)), list(map(self.join, loop.xs))

        def step(carry: list[Value], rows: list[Array]) -> tuple[list[Value], list[Array]]:
            outputs = self.evaluate(loop.body, consts + carry + rows)
            return list(map(self.split, outputs[:num_carry])), list(map(self.join, outputs[num_carry:]))

        last, stacks = loop.run(step, list(map(self.split, carry)), xs)
        return last + stacks

    def _evaluate_and_split(self, program: ClosedJaxpr, values: Sequence[Value]) -> list[Value]:
        return list(map(self.split, self.evaluate(program, values)))
