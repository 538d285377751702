"""Draws the random numbers of all the turns of an unrolled loop beforehand, in one call of the generator.

On a GPU that is one wide kernel. Left in the rounds, the generator would be most of their code and of their time.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp

from sleepjax.compiler.jaxprs import bind, interpret, variables
from sleepjax.compiler.primitives import SMALL, materialize_always
from sleepjax.protocol.randomness import threefry


def drawn_ahead(body: Any, consts: list[Any], carried: int, steps: list[Any]) -> tuple[Any, list[Any]]:
    """A scan's body without the draws that do not depend on its carry, and its steps with two more for their words."""
    late = set(body.jaxpr.invars[len(consts) :][:carried])
    for equation in body.jaxpr.eqns:
        if equation.effects or not late.isdisjoint(variables(equation.invars)):
            late.update(equation.outvars)
    draws = [
        one.outvars[0] for one in body.jaxpr.eqns if one.primitive.name == "threefry" and one.outvars[0] not in late
    ]
    ends = list(itertools.accumulate(var.aval.size for var in draws))
    if not (steps and draws and 0 < len(steps[0]) * ends[-1] <= SMALL):
        return body, steps

    def keys_and_counters(*slices: Any) -> list[Any]:
        found = []

        def apply(equation: Any, arrays: list[Any]) -> list[Any]:
            if not equation.outvars or equation.outvars[0] in late:
                return [None] * len(equation.outvars)
            if (var := equation.outvars[0]) in draws:
                end = ends[draws.index(var)]
                margins = end - var.aval.size, ends[-1] - end
                found.append([jnp.pad(jnp.broadcast_to(array, var.aval.shape).ravel(), margins) for array in arrays])
            return bind(equation, *arrays)

        interpret(body, [*consts, *[None] * carried, *slices], apply)
        return list(map(sum, zip(*found, strict=True)))  # A concatenation would be a kernel of its own.

    def rest(*arguments: Any) -> list[Any]:
        def apply(equation: Any, arrays: list[Any]) -> list[Any]:
            if not equation.outvars or (var := equation.outvars[0]) not in draws:
                return bind(equation, *arrays)
            end = ends[draws.index(var)]
            return [words[end - var.aval.size : end].reshape(var.aval.shape) for words in arguments[-2:]]

        return interpret(body, arguments[:-2], apply)

    words = materialize_always(threefry(*jax.vmap(keys_and_counters)(*steps)))
    one_turn = jax.ShapeDtypeStruct((ends[-1],), jnp.uint32)
    return jax.make_jaxpr(rest)(*body.in_avals, one_turn, one_turn), [*steps, *words]
