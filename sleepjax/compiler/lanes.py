"""A `vmap` that keeps the runs on the last axis of small arrays.

A CPU's vector unit works along the last axis. `jax.vmap` puts the runs first, which leaves ten arms to fill sixteen
lanes and makes every minimum over arms a scalar loop. Here the function is traced for one run and batched one
operation at a time, each result being placed by its shape alone. The values are those that `jax.vmap` gives.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from sleepjax.compiler.entries import Unroller
from sleepjax.compiler.jaxprs import bind, dependent_carry, dependent_outputs, interpret
from sleepjax.compiler.primitives import materialize, materialize_always
from sleepjax.compiler.reductions import COMBINE, by_slices
from sleepjax.compiler.rewriting import is_plain_while, scan_inputs, while_inputs
from sleepjax.compiler.runs_last import Value, by_rule
from sleepjax.compiler.simplify import Simplify
from sleepjax.compiler.storing import compared_with_their_extreme, worth_storing
from sleepjax.protocol.pytrees import flatten

_INDEXING = ("dynamic_slice", "gather", "scatter", "scatter-add")


class PlainVmap(RuntimeWarning):
    """This JAX is not understood here. Results are right all the same."""


@dataclass(frozen=True)
class Lanes:
    """`width` runs side by side. They lie last in arrays of at most `small` numbers a run, and first in the others.

    In a GPU's unrolled rounds, arrays of at most `apart` numbers a run are held as a vector for each entry.
    """

    width: int
    small: int
    on_cpu: bool = True
    apart: int = 0
    one_seed: bool = False  # the runs have one draw and seed, and differ only in swept numbers

    def axis(self, shape: Sequence[int]) -> int:
        """Where the runs lie in an array that has `shape` for one run."""
        return -1 if math.prod(shape) <= self.small else 0

    def axes(self, one_run: Any) -> Any:
        """`axis` for each leaf of a pytree that is shaped for one run."""
        return jax.tree.map(lambda leaf: self.axis(leaf.shape), one_run)

    def runs_first(self, array: Any) -> Any:
        """An output of `map` with its runs on the first axis."""
        return jnp.moveaxis(array, -1, 0) if array.size <= self.small * self.width else array

    def map(self, function: Callable[..., Any], in_axes: Any) -> Callable[..., Any]:
        """Like `jax.vmap(function, in_axes)` with an axis or None for every leaf, placing the outputs by `axis`."""

        def mapped(*args: Any) -> Any:
            leaves, tree = flatten(args)
            axes = tree.flatten_up_to(in_axes)
            values = [Value(*pair) for pair in zip(leaves, axes, strict=True)]
            one_run = tree.unflatten(map(_one_run, values))
            jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*one_run)
            try:
                jaxpr = Simplify(on_gpu=self.apart > 0).rewrite(jaxpr)
                jaxpr = Unroller(self.apart).rewrite(jaxpr) if self.apart else jaxpr
                return jax.tree.unflatten(jax.tree.structure(shapes), self._spread(jaxpr, values))
            except (AttributeError, KeyError, TypeError) as error:  # A later JAX may describe its operations anew.
                warnings.warn(f"Using the slower jax.vmap on JAX {jax.__version__}: {error!r}", PlainVmap, stacklevel=2)
                flat = jax.vmap(lambda *leaves: function(*tree.unflatten(leaves)), axes, self.axes(shapes))
                return flat(*leaves)

        return mapped

    def _placed(self, value: Value) -> Value:
        """`value` with its runs where its shape says, repeated for each run if it was shared."""
        shape = _one_run(value).shape
        axis = self.axis(shape)
        if value.axis is None:
            whole, first = ((*shape, self.width), 0) if axis else ((self.width, *shape), 1)
            return Value(lax.broadcast_in_dim(value.array, whole, range(first, first + len(shape))), axis)
        return value if value.axis == axis else Value(jnp.moveaxis(value.array, value.axis, axis), axis)

    def _spread(self, closed: Any, values: Sequence[Value]) -> list[Any]:
        return [self._placed(value).array for value in self._evaluate(closed, values)]

    def _evaluate(self, closed: Any, values: Sequence[Value]) -> list[Value]:
        compared = compared_with_their_extreme(closed.jaxpr)
        differs = [value.axis is not None for value in values]
        stored = worth_storing(closed.jaxpr, differs, compared) if self.on_cpu else set()

        def apply(equation: Any, inputs: list[Value]) -> list[Value]:
            return [
                Value(
                    materialize_always(array) if var in compared else materialize(array) if var in stored else array,
                    axis,
                )
                for var, (array, axis) in zip(equation.outvars, self._apply(equation, inputs), strict=True)
            ]

        placed = [value if value.axis is None else self._placed(value) for value in values]
        return interpret(closed, placed, apply, lambda constant: Value(constant, None))

    def _apply(self, equation: Any, inputs: list[Value]) -> list[Value]:
        primitive, params = equation.primitive, equation.params
        reduces = primitive.name in COMBINE and self.on_cpu and equation.invars[0].aval.size
        if all(value.axis is None for value in inputs) and not (reduces and self.one_seed):
            return [Value(output, None) for output in bind(equation, *(value.array for value in inputs))]
        if primitive.name == "optimization_barrier":
            return _with_axes(bind(equation, *(value.array for value in inputs)), inputs)
        if is_plain_while(equation):
            return self._while(params["cond_jaxpr"], params["body_jaxpr"], *while_inputs(params, inputs))
        if primitive.name == "scan":
            return self._scan(params, *scan_inputs(params, inputs))
        axes = [self.axis(var.aval.shape) for var in equation.outvars]
        if primitive.name == "cond" and inputs[0].axis is None:
            branches = [partial(self._spread, branch, inputs[1:]) for branch in params["branches"]]
            outputs = lax.switch(inputs[0].array, branches)
        elif primitive.name == "dynamic_update_slice" and all(index.axis is None for index in inputs[2:]):
            outputs = [self._updated(*inputs)]
        elif reduces:
            array, axis = inputs[0]
            reduced = [one + (axis == 0) for one in params["axes"]]
            array = by_slices(primitive.name, array, reduced, equation.outvars[0].aval.dtype)
            return [Value(array, None) if axis is None else self._placed(Value(array, axis))]
        else:
            outputs = self._by_rule(equation, inputs) or self._by_vmap(equation, inputs, axes)
        return [Value(*pair) for pair in zip(outputs, axes, strict=True)]

    def _updated(self, whole: Value, part: Value, *starts: Value) -> Any:
        """An update at the same place in every run, which `jax.vmap` would make a scatter."""
        whole, part, places = self._placed(whole), self._placed(part), [start.array for start in starts]
        places.insert(len(places) if whole.axis else 0, jnp.zeros_like(places[0]))
        moved = jnp.moveaxis(part.array, part.axis or 0, whole.axis or 0)
        return lax.dynamic_update_slice(whole.array, moved, places, allow_negative_indices=False)

    def _by_rule(self, equation: Any, inputs: list[Value]) -> list[Any] | None:
        if any(self.axis(var.aval.shape) == 0 for var in (*equation.invars, *equation.outvars)):
            return None
        if equation.primitive.name in ("dynamic_slice", "cumsum") and not self.on_cpu:  # XLA's own are better there.
            return None
        return by_rule(equation, inputs, lambda value: self._placed(value).array)

    def _by_vmap(self, equation: Any, inputs: list[Value], axes: list[int]) -> list[Any]:
        indexing = equation.primitive.name in _INDEXING

        def stored(array: Any, axis: int | None) -> Any:
            """Indexing transposes, and arithmetic that is fused with a transposition is not vectorised."""
            return lax.optimization_barrier(array) if indexing and self.on_cpu and axis and array.ndim > 1 else array

        mapped = jax.vmap(partial(bind, equation), [value.axis for value in inputs], axes)
        return list(map(stored, mapped(*(stored(*value) for value in inputs)), axes))

    def _carried(self, body: Any, before: list[Value], carry: list[Value], after: list[Value]) -> list[Value]:
        """A loop's first carry, with a value for each run in the parts that will come to differ between runs."""
        differs = dependent_carry(
            body.jaxpr, *([one.axis is not None for one in part] for part in (before, carry, after))
        )
        return [self._placed(value) if flag else value for value, flag in zip(carry, differs, strict=True)]

    def _like(self, values: Sequence[Value], models: Sequence[Value]) -> list[Any]:
        pairs = zip(values, models, strict=True)
        return [value.array if model.axis is None else self._placed(value).array for value, model in pairs]

    def _scan(self, params: dict[str, Any], consts: list[Value], carry: list[Value], steps: list[Value]) -> list[Value]:
        body, num_carry = params["jaxpr"], len(carry)
        carry = self._carried(body, consts, carry, steps)
        axes = [self.axis(aval.shape) for aval in body.out_avals[num_carry:]]

        def step(arrays: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
            outputs = self._evaluate(body, consts + _with_axes(arrays, carry) + _with_axes(slices, steps))
            return self._like(outputs[:num_carry], carry), [self._placed(value).array for value in outputs[num_carry:]]

        slices = [jnp.moveaxis(value.array, 0, 1) if value.axis == 0 else value.array for value in steps]
        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        last, stacks = lax.scan(step, self._like(carry, carry), slices, **options)
        stacked = [
            Value(stack, -1) if axis else Value(jnp.moveaxis(stack, 1, 0), 0)
            for stack, axis in zip(stacks, axes, strict=True)
        ]
        return _with_axes(last, carry) + [self._placed(value) for value in stacked]

    def _while(
        self, cond_jaxpr: Any, body_jaxpr: Any, tested: list[Value], consts: list[Value], carry: list[Value]
    ) -> list[Value]:
        """A loop that goes on until every run is done, and holds still the runs that are."""
        carry = self._carried(body_jaxpr, consts, carry, [])
        (uneven,) = dependent_outputs(cond_jaxpr.jaxpr, [value.axis is not None for value in tested + carry])
        carry = [self._placed(value) for value in carry] if uneven else carry

        def going(arrays: list[Any]) -> Any:
            return self._evaluate(cond_jaxpr, tested + _with_axes(arrays, carry))[0].array

        def body(arrays: list[Any]) -> list[Any]:
            if not uneven:
                return self._like(self._evaluate(body_jaxpr, consts + _with_axes(arrays, carry)), carry)
            # Such a loop often has no turns at all. Tied to the mask, its work cannot be hoisted out of it.
            mask, tied = lax.optimization_barrier((going(arrays), [value.array for value in consts]))
            new = self._like(self._evaluate(body_jaxpr, _with_axes(tied, consts) + _with_axes(arrays, carry)), carry)
            mask = jnp.broadcast_to(mask, self.width)
            return [
                lax.select(lax.broadcast_in_dim(mask, after.shape, [(value.axis or 0) % after.ndim]), after, before)
                for after, before, value in zip(new, arrays, carry, strict=True)
            ]

        return _with_axes(lax.while_loop(lambda arrays: jnp.any(going(arrays)), body, self._like(carry, carry)), carry)


def _with_axes(arrays: Sequence[Any], models: Sequence[Value]) -> list[Value]:
    return [Value(array, model.axis) for array, model in zip(arrays, models, strict=True)]


def _one_run(value: Value) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(value.array)
    shape = {None: kind.shape, 0: kind.shape[1:], -1: kind.shape[:-1]}[value.axis]
    return jax.ShapeDtypeStruct(shape, kind.dtype, weak_type=kind.weak_type)
