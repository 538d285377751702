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
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal

from sleepjax.engine.jaxprs import dependent_outputs, live_equations
from sleepjax.engine.reductions import REDUCTIONS, by_slices

_ELEMENTWISE = frozenset(
    "add sub mul div rem pow max min and or xor eq ne lt le gt ge select_n clamp "  # noqa: SIM905
    "shift_left shift_right_logical shift_right_arithmetic".split()
)
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}


class PlainVmap(RuntimeWarning):
    """This JAX is not understood here. Results are right all the same."""


class _Value(NamedTuple):
    array: Any
    axis: int | None  # where the runs are: 0, -1, or None if all runs share the value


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
            leaves, tree = jax.tree.flatten(args)
            axes = tree.flatten_up_to(in_axes)
            values = [_Value(*pair) for pair in zip(leaves, axes, strict=True)]
            one_run = tree.unflatten(map(_one_run, values))
            jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*one_run)
            try:
                return jax.tree.unflatten(jax.tree.structure(shapes), self._spread(jaxpr, values))
            except (AttributeError, KeyError, TypeError) as error:  # A later JAX may describe its operations anew.
                warnings.warn(f"Using the slower jax.vmap on JAX {jax.__version__}: {error!r}", PlainVmap, stacklevel=2)
                flat = jax.vmap(lambda *leaves: function(*tree.unflatten(leaves)), axes, self.axes(shapes))
                return flat(*leaves)

        return mapped

    def _placed(self, value: _Value) -> _Value:
        """`value` with its runs where its shape says, repeated for each run if it was shared."""
        axis = self.axis(_one_run(value).shape)
        if value.axis == axis:
            return value
        return _Value(jax.vmap(lambda x: x, value.axis, axis, axis_size=self.width)(value.array), axis)

    def _spread(self, closed: Any, values: Sequence[_Value]) -> list[Any]:
        return [self._placed(value).array for value in self._evaluate(closed, values)]

    def _evaluate(self, closed: Any, values: Sequence[_Value]) -> list[_Value]:
        jaxpr = closed.jaxpr
        known = {var: _Value(const, None) for var, const in zip(jaxpr.constvars, closed.consts, strict=True)}
        for var, value in zip(jaxpr.invars, values, strict=True):
            known[var] = value if value.axis is None else self._placed(value)

        def read(var: Any) -> _Value:
            return _Value(var.val, None) if isinstance(var, Literal) else known[var]

        for equation in live_equations(jaxpr):
            known.update(zip(equation.outvars, self._apply(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, inputs: list[_Value]) -> list[_Value]:
        primitive, params = equation.primitive, equation.params
        if primitive.name in _CALLS:
            return self._evaluate(params[_CALLS[primitive.name]], inputs)

        def bind(*arrays: Any) -> list[Any]:
            outputs = primitive.bind(*arrays, **params)
            return list(outputs) if primitive.multiple_results else [outputs]

        if all(value.axis is None for value in inputs):
            return [_Value(output, None) for output in bind(*(value.array for value in inputs))]
        if primitive.name == "while":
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
            return [self._placed(_Value(array, axis))]
        else:
            outputs = self._runs_last(equation, inputs, bind) if set(axes) == {-1} else None
        if outputs is None:
            outputs = jax.vmap(bind, [value.axis for value in inputs], axes)(*(value.array for value in inputs))
        return [_Value(*pair) for pair in zip(outputs, axes, strict=True)]

    def _runs_last(self, equation: Any, inputs: list[_Value], bind: Callable[..., Any]) -> list[Any] | None:
        """The operations for which `jax.vmap` would move the runs to the front."""
        name, params = equation.primitive.name, equation.params
        shape = (*equation.outvars[0].aval.shape, self.width)
        if any(self.axis(var.aval.shape) == 0 for var in equation.invars):
            return None
        if name in _ELEMENTWISE:
            return bind(*(jnp.broadcast_to(self._placed(value).array, shape) for value in inputs))
        if name == "broadcast_in_dim":
            return [lax.broadcast_in_dim(inputs[0].array, shape, (*params["broadcast_dimensions"], len(shape) - 1))]
        if name == "reshape" and params["dimensions"] is None:
            return [inputs[0].array.reshape(shape)]
        if name == "pad" and inputs[1].axis is None:
            return [lax.pad(inputs[0].array, inputs[1].array, (*params["padding_config"], (0, 0, 0)))]
        if name in ("scatter", "scatter-add") and _changes_one_row(equation):
            array, index, row = (self._placed(value).array for value in inputs)
            places = index * row.size + jnp.arange(row.size, dtype=index.dtype).reshape(-1, self.width)
            entries = array.ravel().at[places.ravel()]
            change = entries.set if name == "scatter" else entries.add
            return [change(row.ravel(), mode="drop", wrap_negative_indices=False, unique_indices=True).reshape(shape)]
        if name == "concatenate":
            return [lax.concatenate([self._placed(value).array for value in inputs], params["dimension"])]
        return None

    def _carried(self, body: Any, before: list[_Value], carry: list[_Value], after: list[_Value]) -> list[_Value]:
        """A loop's first carry, with a value for each run in the parts that will come to differ between runs."""
        while True:
            differs = dependent_outputs(body.jaxpr, [value.axis is not None for value in before + carry + after])
            if not any(value.axis is None and flag for value, flag in zip(carry, differs, strict=False)):
                return carry
            carry = [self._placed(value) if flag else value for value, flag in zip(carry, differs, strict=False)]

    def _like(self, values: Sequence[_Value], models: Sequence[_Value]) -> list[Any]:
        pairs = zip(values, models, strict=True)
        return [value.array if model.axis is None else self._placed(value).array for value, model in pairs]

    def _scan(self, inputs: list[_Value], params: dict[str, Any]) -> list[_Value]:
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
            _Value(stack, -1) if axis else _Value(jnp.moveaxis(stack, 1, 0), 0)
            for stack, axis in zip(stacks, axes, strict=True)
        ]
        return _with_axes(last, carry) + [self._placed(value) for value in stacked]

    def _while(
        self, inputs: list[_Value], cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
    ) -> list[_Value]:
        """A loop that goes on until every run is done, and holds still the runs that are."""
        tested, consts = inputs[:cond_nconsts], inputs[cond_nconsts:][:body_nconsts]
        carry = self._carried(body_jaxpr, consts, inputs[cond_nconsts + body_nconsts :], [])
        (uneven,) = dependent_outputs(cond_jaxpr.jaxpr, [value.axis is not None for value in tested + carry])
        carry = [self._placed(value) for value in carry] if uneven else carry

        def going(arrays: list[Any]) -> Any:
            return self._evaluate(cond_jaxpr, tested + _with_axes(arrays, carry))[0].array

        def body(arrays: list[Any]) -> list[Any]:
            new = self._like(self._evaluate(body_jaxpr, consts + _with_axes(arrays, carry)), carry)
            if not uneven:
                return new
            mask = jnp.broadcast_to(going(arrays), self.width)
            return [
                lax.select(lax.broadcast_in_dim(mask, after.shape, [(value.axis or 0) % after.ndim]), after, before)
                for after, before, value in zip(new, arrays, carry, strict=True)
            ]

        return _with_axes(lax.while_loop(lambda arrays: jnp.any(going(arrays)), body, self._like(carry, carry)), carry)


def _with_axes(arrays: Sequence[Any], models: Sequence[_Value]) -> list[_Value]:
    return [_Value(array, model.axis) for array, model in zip(arrays, models, strict=True)]


def _changes_one_row(scatter: Any) -> bool:
    array, index, row = (var.aval.shape for var in scatter.invars)
    first_axis = scatter.params["dimension_numbers"].scatter_dims_to_operand_dims == (0,)
    drops = scatter.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    return first_axis and drops and index == (1,) and row == array[1:]


def _scan_split(params: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's inputs are constants, and how many are carried."""
    if "num_consts" in params:  # JAX 0.10
        return params["num_consts"], params["num_carry"]
    consts, carry, _ = params["ft_in"].unpack()
    return len(consts), len(carry)


def _one_run(value: _Value) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(value.array)
    shape = {None: kind.shape, 0: kind.shape[1:], -1: kind.shape[:-1]}[value.axis]
    return jax.ShapeDtypeStruct(shape, kind.dtype, weak_type=kind.weak_type)
