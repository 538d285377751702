"""The first rewriting of a run: random numbers, rows of short arrays and light loops all become arithmetic."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal

from sleepjax.compiler.entries import CARRIED
from sleepjax.compiler.keys import FusedRandom
from sleepjax.compiler.primitives import SMALL
from sleepjax.compiler.rewriting import has_loop, is_plain_while, while_inputs
from sleepjax.compiler.rows import by_selection


class Simplify(FusedRandom):
    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu

    def replace(self, equation: Any, inputs: list[Any]) -> list[Any] | None:
        if is_plain_while(equation):
            return self._turn_taken(equation.params, inputs) if self.on_gpu else None
        kinds = [var.aval for var in equation.invars]
        plain = kinds and not any(jnp.issubdtype(kind.dtype, jax.dtypes.extended) for kind in kinds)
        short = plain and kinds[0].size <= (CARRIED if self.on_gpu else SMALL)
        output = by_selection(equation, inputs) if short else None
        return super().replace(equation, inputs) if output is None else [output]

    def _turn_taken(self, params: dict[str, Any], inputs: list[Any]) -> list[Any] | None:
        """A light loop of at most one turn, such as `when`. Taking the turn costs less than finding who wants it."""
        test, body, (_, consts, carry) = params["cond_jaxpr"].jaxpr, params["body_jaxpr"], while_inputs(params, inputs)
        flags = test.invars[len(test.invars) - len(carry) :]
        place = next((place for place, flag in enumerate(flags) if flag is test.outvars[0]), None)
        if place is None or not isinstance(again := body.jaxpr.outvars[place], Literal) or again.val:
            return None
        if has_loop(body.jaxpr) or any(var.aval.size > SMALL for step in body.jaxpr.eqns for var in step.outvars):
            return None
        pairs = zip(self.evaluate(body, consts + carry), carry, strict=True)
        return [lax.select(carry[place], self.join(new), self.join(old)) for new, old in pairs]
