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
from jax.extend.core import Literal

from sleepjax.engine.batching.reductions import REDUCTIONS, by_slices
from sleepjax.engine.batching.runs_last import RULES, Value
from sleepjax.engine.core.jaxprs import dependent_outputs, live_equations
from sleepjax.protocol.pytrees import flatten
from sleepjax.protocol.randomness import threefry_20_rounds

_INDEXING = ("dynamic_slice", "gather", "scatter", "scatter-add")
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}


class PlainVmap(RuntimeWarning):
    """This JAX is not understood here. Results are right all the same."""


@dataclass(frozen=True)
class Lanes:
    """`width` runs side by side. They lie last in arrays of at most `small` numbers a run, and first in the others."""

    width: int
    small: int
    on_cpu: bool = True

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
                return jax.tree.unflatten(jax.tree.structure(shapes), self._spread(jaxpr, values))
            except (AttributeError, KeyError, TypeError) as error:  # A later JAX may describe its operations anew.
                warnings.warn(f"Using the slower jax.vmap on JAX {jax.__version__}: {error!r}", PlainVmap, stacklevel=2)
                flat = jax.vmap(lambda *leaves: function(*tree.unflatten(leaves)), axes, self.axes(shapes))
                return flat(*leaves)

        return mapped

    def _placed(self, value: Value) -> Value:
        """`value` with its runs where its shape says, repeated for each run if it was shared."""
        axis = self.axis(_one_run(value).shape)
        if value.axis == axis:
            return value
        return Value(jax.vmap(lambda x: x, value.axis, axis, axis_size=self.width)(value.array), axis)

    def _spread(self, closed: Any, values: Sequence[Value]) -> list[Any]:
        return [self._placed(value).array for value in self._evaluate(closed, values)]

    def _evaluate(self, closed: Any, values: Sequence[Value]) -> list[Value]:
        jaxpr = closed.jaxpr
        known = {var: Value(const, None) for var, const in zip(jaxpr.constvars, closed.consts, strict=True)}
        for var, value in zip(jaxpr.invars, values, strict=True):
            known[var] = value if value.axis is None else self._placed(value)

        def read(var: Any) -> Value:
            return Value(var.val, None) if isinstance(var, Literal) else known[var]

        for equation in live_equations(jaxpr):
            known.update(zip(equation.outvars, self._apply(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, inputs: list[Value]) -> list[Value]:
        primitive, params = equation.primitive, equation.params
        if _is_plain_generator(equation) and any(value.axis is not None for value in inputs):
            return self._random_words(equation.outvars[0].aval.shape, inputs)
        if primitive.name in _CALLS:
            return self._evaluate(params[_CALLS[primitive.name]], inputs)

        def bind(*arrays: Any) -> list[Any]:
            outputs = primitive.bind(*arrays, **params)
            return list(outputs) if primitive.multiple_results else [outputs]

        if all(value.axis is None for value in inputs):
            return [Value(output, None) for output in bind(*(value.array for value in inputs))]
        if primitive.name == "while" and not params["cond_jaxpr"].out_avals[0].shape:  # not under an inner vmap
            return self._while(inputs, **params)
        if primitive.name == "scan":
            return self._scan(inputs, params)
        axes = [self.axis(var.aval.shape) for var in equation.outvars]
        if primitive.name == "cond" and inputs[0].axis is None:
            branches = [partial(self._spread, branch, inputs[1:]) for branch in params["branches"]]
            outputs = lax.switch(inputs[0].array, branches)
        elif primitive.name in REDUCTIONS and self.on_cpu and equation.invars[0].aval.size:
            array, axis = inputs[0]
            reduced = [one + (axis == 0) for one in params["axes"]]
            array = by_slices(primitive.name, array, reduced, equation.outvars[0].aval.dtype)
            return [self._placed(Value(array, axis))]
        else:
            outputs = self._by_rule(equation, inputs) or self._by_vmap(bind, inputs, axes, primitive.name in _INDEXING)
        return [Value(*pair) for pair in zip(outputs, axes, strict=True)]

    def _random_words(self, shape: tuple[int, ...], inputs: list[Value]) -> list[Value]:
        """The generator is elementwise and long, so one call on whole arrays is much quicker to trace."""
        axis, arrays = self.axis(shape), []
        for value in inputs:
            whole = jax.vmap(lambda x: jnp.broadcast_to(x, shape), value.axis, axis, axis_size=self.width)
            arrays.append(whole(value.array))
        return [Value(words, axis) for words in threefry_20_rounds(*arrays)]

    def _by_rule(self, equation: Any, inputs: list[Value]) -> list[Any] | None:
        rule = RULES.get(equation.primitive.name)
        if rule is None or any(self.axis(var.aval.shape) == 0 for var in (*equation.invars, *equation.outvars)):
            return None
        output = rule(equation, inputs, lambda value: self._placed(value).array)
        return None if output is None else [output]

    def _by_vmap(self, bind: Callable[..., Any], inputs: list[Value], axes: list[int], indexing: bool) -> list[Any]:
        def apart(array: Any, axis: int | None) -> Any:
            """Indexing transposes, and arithmetic that is fused with a transposition is not vectorised."""
            return lax.optimization_barrier(array) if indexing and self.on_cpu and axis and array.ndim > 1 else array

        outputs = jax.vmap(bind, [value.axis for value in inputs], axes)(*(apart(*value) for value in inputs))
        return list(map(apart, outputs, axes))

    def _carried(self, body: Any, before: list[Value], carry: list[Value], after: list[Value]) -> list[Value]:
        """A loop's first carry, with a value for each run in the parts that will come to differ between runs."""
        while True:
            differs = dependent_outputs(body.jaxpr, [value.axis is not None for value in before + carry + after])
            if not any(value.axis is None and flag for value, flag in zip(carry, differs, strict=False)):
                return carry
            carry = [self._placed(value) if flag else value for value, flag in zip(carry, differs, strict=False)]

    def _like(self, values: Sequence[Value], models: Sequence[Value]) -> list[Any]:
        pairs = zip(values, models, strict=True)
        return [value.array if model.axis is None else self._placed(value).array for value, model in pairs]

    def _scan(self, inputs: list[Value], params: dict[str, Any]) -> list[Value]:
        body, (num_consts, num_carry) = params["jaxpr"], _scan_split(params)
        consts, carry, steps = inputs[:num_consts], inputs[num_consts:][:num_carry], inputs[num_consts:][num_carry:]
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
        self, inputs: list[Value], cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
    ) -> list[Value]:
        """A loop that goes on until every run is done, and holds still the runs that are."""
        tested, consts = inputs[:cond_nconsts], inputs[cond_nconsts:][:body_nconsts]
        carry = self._carried(body_jaxpr, consts, inputs[cond_nconsts + body_nconsts :], [])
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


def _is_plain_generator(equation: Any) -> bool:
    """Whether this calls the generator entry by entry. Under an inner `vmap` its axes may be paired in other ways."""
    if equation.params.get("name") != "threefry_20_rounds":
        return False
    shape, steps = equation.outvars[0].aval.shape, equation.params["jaxpr"].jaxpr.eqns
    alike = all(var.aval.shape in ((), shape) for var in equation.invars)
    return alike and all(step.primitive.name != "transpose" for step in steps)


def _with_axes(arrays: Sequence[Any], models: Sequence[Value]) -> list[Value]:
    return [Value(array, model.axis) for array, model in zip(arrays, models, strict=True)]


def _scan_split(params: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's inputs are constants, and how many are carried."""
    if "num_consts" in params:  # JAX 0.10
        return params["num_consts"], params["num_carry"]
    consts, carry, _ = params["ft_in"].unpack()
    return len(consts), len(carry)


def _one_run(value: Value) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(value.array)
    shape = {None: kind.shape, 0: kind.shape[1:], -1: kind.shape[:-1]}[value.axis]
    return jax.ShapeDtypeStruct(shape, kind.dtype, weak_type=kind.weak_type)
