"""Runs a function with every comparison of a NaN forced one way, to find out whether a choice rests on one.

A NaN that `jnp.where` masks is harmless. One that is compared, ranked or made an integer vanishes and leaves a
plausible action behind. Then the two ways of forcing it give different actions.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from sleepjax.compiler.jaxprs import bind
from sleepjax.compiler.rewriting import Rewriter

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to")
_RANKINGS = ("argmin", "argmax", "sort", "top_k")


def with_nans_forced(way: Array, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, in which a NaN compares as `way`, a boolean, and ranks last or first by it."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return jax.tree.unflatten(jax.tree.structure(shapes), _Forcing(way).evaluate(closed, jax.tree.leaves(arguments)))


class _Forcing(Rewriter):
    def __init__(self, way: Array) -> None:
        self.way = way

    def split(self, value: Any) -> Any:
        return value

    join = split

    def replace(self, equation: Any, inputs: list[Any]) -> list[Any] | None:
        name, operands = equation.primitive.name, equation.invars
        if name == "while":  # A forced test might never end it.
            return bind(equation, *inputs)
        if not operands or not jnp.issubdtype(operands[0].aval.dtype, jnp.floating):
            return None
        if name in _RANKINGS:
            ramp = jnp.linspace(0.5, 1, inputs[0].size, dtype=inputs[0].dtype).reshape(inputs[0].shape)
            extreme = jnp.where(self.way, ramp, -ramp) * jnp.finfo(ramp.dtype).max
            return bind(equation, jnp.where(jnp.isnan(inputs[0]), extreme, inputs[0]), *inputs[1:])
        truncates = name == "convert_element_type" and jnp.issubdtype(equation.params["new_dtype"], jnp.integer)
        if truncates or (name in _COMPARISONS and not _tests_finiteness(name, operands)):
            (output,) = bind(equation, *inputs)
            return [jnp.where(jnp.isnan(inputs[0]) | jnp.isnan(inputs[-1]), self.way.astype(output.dtype), output)]
        return None


def _tests_finiteness(name: str, operands: Any) -> bool:
    """Whether this is x != x or x == inf, which mean to ask what kind of number x is."""
    left, right = operands
    return left is right or (name == "eq" and isinstance(right, Literal) and bool(np.isinf(right.val).all()))
