"""Runs a function with every comparison of a NaN forced one way, to find out whether a choice rests on one.

A NaN that `jnp.where` masks is harmless. One that is compared, ranked or made an integer vanishes and leaves a
plausible action behind. Then the two ways of forcing it give different actions.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Literal, Var

from sleepjax.compiler.interpreter import Rewriter, bind
from sleepjax.protocol.pytrees import PyTree

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to")
_RANKINGS = ("argmin", "argmax", "sort", "top_k")


def with_nans_forced(answer: Array, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`function(*arguments)`, in which each comparison with a NaN gives `answer`, and a NaN ranks by it."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return jax.tree.unflatten(
        jax.tree.structure(shapes), _ForceNaNs(answer).evaluate(closed, jax.tree.leaves(arguments))
    )


class _ForceNaNs(Rewriter):
    def __init__(self, answer: Array) -> None:
        self.answer = answer

    def replace(self, equation: JaxprEqn, inputs: list[Array]) -> list[Array] | None:
        name = equation.primitive.name
        operands = equation.invars
        if name == "while":  # A forced test might never end it.
            return bind(equation, *inputs)
        if not operands or not jnp.issubdtype(jax.typeof(inputs[0]).dtype, jnp.floating):
            return None
        if name in _RANKINGS:
            ramp = jnp.linspace(0.5, 1, inputs[0].size, dtype=inputs[0].dtype).reshape(inputs[0].shape)
            extreme = jnp.where(self.answer, ramp, -ramp) * jnp.finfo(ramp.dtype).max
            return bind(equation, jnp.where(jnp.isnan(inputs[0]), extreme, inputs[0]), *inputs[1:])
        truncates = name == "convert_element_type" and jnp.issubdtype(equation.params["new_dtype"], jnp.integer)
        if truncates or (name in _COMPARISONS and not _tests_finiteness(name, operands)):
            (output,) = bind(equation, *inputs)
            return [jnp.where(jnp.isnan(inputs[0]) | jnp.isnan(inputs[-1]), self.answer.astype(output.dtype), output)]
        return None


def _tests_finiteness(name: str, operands: Sequence[Var | Literal]) -> bool:
    """Whether this is x != x or x == inf, which mean to ask what kind of number x is."""
    left, right = operands
    return left is right or (name == "eq" and isinstance(right, Literal) and bool(np.isinf(right.val).all()))
