"""`Lanes`, a `vmap` that keeps the runs on the last axis of small arrays, and `Batch`, the pass that does so.

A CPU's vector unit works along the last axis. `jax.vmap` puts the runs first, which leaves ten arms to fill sixteen
lanes and makes every minimum over arms a scalar loop. Here the function is traced for one run and batched one
operation at a time, each result being placed by its shape alone. The values are those that `jax.vmap` gives.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

from sleepjax.compiler.batch_rules import REDUCTIONS, Batched, reduce_by_slices, with_runs_last
from sleepjax.compiler.compiling import passes_enabled
from sleepjax.compiler.interpreter import (
    Rewriter,
    Scan,
    While,
    bind,
    interpret,
    is_plain_while,
    live_equations,
    type_of,
    variables,
)
from sleepjax.compiler.jaxprs import ELEMENTWISE, dependent_carry, dependent_outputs, is_elementwise
from sleepjax.compiler.primitives import materialize, materialize_always
from sleepjax.compiler.simplify import Simplify
from sleepjax.compiler.unroll import Unroll

_WORTH_STORING = ELEMENTWISE["threefry"]  # A value that costs as much as a random number is computed only once.
_INDEXING = ("dynamic_slice", "gather", "scatter", "scatter-add")
_MOVES = ("slice", "squeeze", "reshape", "unstack", "split", "rev", "broadcast_in_dim", "concatenate", "stack", "pad")


class PlainVmap(RuntimeWarning):
    """The passes do not understand this JAX, so `jax.vmap` is used. Results are right all the same."""


@dataclass(frozen=True)
class Lanes:
    """How the runs of a tile lie side by side.

    Attributes:
        width: the number of runs.
        small: the runs are the last axis of arrays with at most this many numbers a run, and the first of the others.
        apart: in a GPU's unrolled rounds, arrays with at most this many numbers a run are a vector for each entry.
        one_seed: whether the runs have one draw and seed, and differ only in swept numbers.
        passes: whether `map` uses the passes. Its inputs and outputs lie the same way without them, so the `repr`,
            which names saved work, leaves this out.
    """

    width: int
    small: int
    on_cpu: bool = True
    apart: int = 0
    one_seed: bool = False
    passes: bool = field(default_factory=passes_enabled, repr=False)

    def axis(self, shape: Sequence[int]) -> int:
        """Where the runs lie in an array that has `shape` for one run."""
        return -1 if math.prod(shape) <= self.small else 0

    def axes(self, one_run: Any) -> Any:
        """`axis` for each leaf of a pytree that is shaped for one run."""
        return jax.tree.map(lambda leaf: self.axis(leaf.shape), one_run)

    def runs_first(self, array: Array) -> Array:
        """An output of `map` with its runs on the first axis."""
        return jnp.moveaxis(array, -1, 0) if array.size <= self.small * self.width else array

    def map(self, function: Callable[..., Any], in_axes: Any) -> Callable[..., Any]:
        """Like `jax.vmap(function, in_axes)` with 0, -1 or None for every leaf, placing the outputs by `axis`."""

        def mapped(*args: Any) -> Any:
            tree: Any = jax.tree.structure(args)
            values = list(map(Batched, jax.tree.leaves(args), tree.flatten_up_to(in_axes)))
            one_run = tree.unflatten(value.one_run for value in values)
            program, shapes = jax.make_jaxpr(function, return_shape=True)(*one_run)
            if self.passes:
                try:
                    return jax.tree.unflatten(jax.tree.structure(shapes), self._through_passes(program, values))
                except (AttributeError, KeyError, TypeError) as error:  # A later JAX may describe operations anew.
                    warnings.warn(f"Using the slower jax.vmap on JAX {jax.__version__}: {error!r}", PlainVmap, 2)
            plain = jax.vmap(
                lambda *leaves: function(*tree.unflatten(leaves)),
                in_axes=[value.axis for value in values],
                out_axes=self.axes(shapes),
                axis_size=self.width,
            )
            return plain(*(value.array for value in values))

        return mapped

    def _through_passes(self, program: ClosedJaxpr, values: list[Batched]) -> list[Array]:
        program = Simplify(on_gpu=self.apart > 0).rewrite(program)
        if self.apart:
            program = Unroll(self.apart).rewrite(program)
        batch = Batch(self)
        return [batch.split(value).array for value in batch.evaluate(program, values)]


class Batch(Rewriter):
    """The last pass: does one run's operations for all the runs. What they share is computed once."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes

    def split(self, value: Batched) -> Batched:
        """`value` with its runs where its shape says, repeated for each run if it was shared."""
        axis = self.lanes.axis(value.one_run.shape)
        return Batched(value.along(axis, self.lanes.width), axis)

    def join(self, value: Batched) -> Array:
        return value.array

    def evaluate(self, program: ClosedJaxpr, values: Sequence[Batched]) -> list[Batched]:
        jaxpr = getattr(program, "jaxpr", program)
        compared = _compared_with_their_extreme(jaxpr)
        costly = _costly_to_repeat(jaxpr) if self.lanes.on_cpu else set()

        def stored(var: Var, value: Batched) -> Batched:
            if var in compared:
                return materialize_always(value)
            # A shared value is left free, so that XLA can hoist it out of the loop over rounds.
            return materialize(value) if var in costly and value.differs else value

        def apply(equation: JaxprEqn, inputs: list[Batched]) -> list[Batched]:
            return list(map(stored, equation.outvars, self.apply(equation, inputs)))

        return interpret(program, list(map(self._tidied, values)), apply, lambda constant: Batched(constant, None))

    def replace(self, equation: JaxprEqn, inputs: list[Batched]) -> list[Batched] | None:
        name, lanes = equation.primitive.name, self.lanes
        differs = any(value.differs for value in inputs)
        reduces = name in REDUCTIONS and lanes.on_cpu and type_of(equation.invars[0]).size > 0
        if reduces and (differs or lanes.one_seed):  # With one seed, much of a round's work is on shared arrays.
            return [self._tidied(reduce_by_slices(equation, inputs[0]))]
        if not differs:
            return [Batched(output, None) for output in bind(equation, *map(self.join, inputs))]
        if name == "optimization_barrier":
            return lax.optimization_barrier(inputs)
        if name == "scan" or is_plain_while(equation) or (name == "cond" and not inputs[0].differs):
            return None
        axes = [lanes.axis(type_of(var).shape) for var in equation.outvars]
        outputs = self._by_rule(equation, inputs)
        if outputs is None:
            outputs = self._by_vmap(equation, inputs, axes)
        return list(map(Batched, outputs, axes))

    def _by_vmap(self, equation: JaxprEqn, inputs: list[Batched], axes: list[int]) -> list[Array]:
        def stored(array: Array, axis: int | None) -> Array:
            """Indexing transposes the runs, and arithmetic that is fused with a transposition is not vectorised.

            Without these barriers, Exp3.G and EdgeCatcher take twice as long on 50 arms.
            """
            transposes = equation.primitive.name in _INDEXING and axis == -1 and array.ndim > 1
            return lax.optimization_barrier(array) if transposes and self.lanes.on_cpu else array

        mapped = jax.vmap(partial(bind, equation), [value.axis for value in inputs], axes)
        outputs = mapped(*(stored(value.array, value.axis) for value in inputs))
        return list(map(stored, outputs, axes))

    def _by_rule(self, equation: JaxprEqn, inputs: list[Batched]) -> list[Array] | None:
        name = equation.primitive.name
        if name == "dynamic_update_slice" and not any(start.differs for start in inputs[2:]):
            return [self._update_in_every_run(*inputs)]
        if any(self.lanes.axis(type_of(var).shape) == 0 for var in (*equation.invars, *equation.outvars)):
            return None
        if name in ("dynamic_slice", "cumsum") and not self.lanes.on_cpu:  # XLA's own are better there.
            return None
        return with_runs_last(equation, inputs, self.lanes.width)

    def _update_in_every_run(self, whole: Batched, part: Batched, *starts: Batched) -> Array:
        """An update at the same place in every run, which `jax.vmap` would make a scatter."""
        axis, runs = self.lanes.axis(whole.one_run.shape), self.lanes.width
        places = [start.array for start in starts]
        places.insert(0 if axis == 0 else len(places), jnp.zeros_like(places[0]))
        arrays = whole.along(axis, runs), part.along(axis, runs)
        return lax.dynamic_update_slice(*arrays, places, allow_negative_indices=False)

    def scan(self, loop: Scan) -> list[Batched]:
        first = self._first_carry(loop.body, loop.consts, loop.carry, loop.xs)

        def step(carry: list[Batched], rows: list[Array]) -> tuple[list[Batched], list[Batched]]:
            slices = [Batched(row, whole.axis) for row, whole in zip(rows, loop.xs, strict=True)]
            outputs = self.evaluate(loop.body, loop.consts + carry + slices)
            return self._like(outputs[: len(first)], first), list(map(self.split, outputs[len(first) :]))

        def swapped(value: Batched) -> Array:
            """A scan's own axis must be first, so runs that are first change places with it."""
            return jnp.swapaxes(value.array, 0, 1) if value.axis == 0 else value.array

        last, stacks = loop.run(step, first, list(map(swapped, loop.xs)))
        return last + [self.split(Batched(swapped(stack), stack.axis)) for stack in stacks]

    def while_loop(self, loop: While) -> list[Batched]:
        """A loop that goes on until every run is done, and holds still the runs that are."""
        first = self._first_carry(loop.body, loop.body_consts, loop.carry, [])
        (uneven,) = dependent_outputs(loop.test.jaxpr, [value.differs for value in loop.test_consts + first])
        if uneven:
            first = list(map(self.split, first))

        def going(carry: list[Batched]) -> Array:
            return self.evaluate(loop.test, loop.test_consts + carry)[0].array

        def turn(carry: list[Batched], consts: list[Batched] = loop.body_consts) -> list[Batched]:
            return self._like(self.evaluate(loop.body, consts + carry), first)

        def masked_turn(carry: list[Batched]) -> list[Batched]:
            # Such a loop often has no turns at all. Tied to the mask, its work cannot be hoisted out of it.
            mask, consts = lax.optimization_barrier((going(carry), loop.body_consts))
            return list(map(partial(_where, jnp.broadcast_to(mask, self.lanes.width)), turn(carry, consts), carry))

        return lax.while_loop(lambda carry: jnp.any(going(carry)), masked_turn if uneven else turn, first)

    def _first_carry(
        self, body: ClosedJaxpr, before: list[Batched], carry: list[Batched], after: list[Batched]
    ) -> list[Batched]:
        """A loop's first carry, with a value for each run in the parts that will come to differ between runs."""
        marks = ([value.differs for value in part] for part in (before, carry, after))
        differs = dependent_carry(body.jaxpr, *marks)
        return [self.split(value) if flag else value for value, flag in zip(carry, differs, strict=True)]

    def _like(self, values: Sequence[Batched], models: Sequence[Batched]) -> list[Batched]:
        return [self.split(value) if model.differs else value for value, model in zip(values, models, strict=True)]

    def _tidied(self, value: Batched) -> Batched:
        """`value` with its runs where its shape says, or still shared."""
        return self.split(value) if value.differs else value


def _where(mask: Array, new: Batched, old: Batched) -> Batched:
    """`new` in the runs that are in `mask`, and `old` in the others."""
    runs_axis = 0 if new.axis == 0 else new.array.ndim - 1
    return Batched(lax.select(lax.broadcast_in_dim(mask, new.array.shape, [runs_axis]), new.array, old.array), new.axis)


def _compared_with_their_extreme(jaxpr: Jaxpr) -> set[Var]:
    """The floats x in tests such as `x == x.min()`, which might fail for every entry if x were computed twice."""
    reduced, compared, computed = set[Var](), set[Var](), set[Var]()
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in ("reduce_min", "reduce_max", "argmin", "argmax"):
            reduced.update(variables(equation.invars))
        if name in ("eq", "ne", "lt", "le", "gt", "ge", "argmin", "argmax"):
            compared.update(variables(equation.invars))
        if name != "materialize":
            computed.update(equation.outvars)
    return {var for var in reduced & compared & computed if jnp.issubdtype(type_of(var).dtype, jnp.floating)}


def _costly_to_repeat(jaxpr: Jaxpr) -> set[Var]:
    """The values that end a long chain of arithmetic, and are used twice or broadcast.

    XLA's CPU compiler would repeat the chain in every kernel that uses such a value, and for each entry of an array
    that it is broadcast to.
    """
    equations = live_equations(jaxpr)
    uses = Counter(variables(jaxpr.outvars))
    for equation in equations:
        for var in set(variables(equation.invars)):
            is_broadcast = _fuses(equation) and type_of(equation.outvars[0]).size > type_of(var).size
            uses[var] += 2 if is_broadcast else 1
    costly = set()
    chains = Counter[Var]()  # for each value that is not stored, the cost of the longest chain that leads to it
    for equation in filter(_fuses, equations):
        before = max((chains[var] for var in variables(equation.invars)), default=0)
        cost = before + _cost(equation)
        for var in equation.outvars:
            if cost >= _WORTH_STORING and uses[var] > 1:
                costly.add(var)
            else:
                chains[var] = cost
    return costly


def _cost(equation: JaxprEqn) -> int:
    """In additions. Fused code finds each entry of a flattened matrix by a division, and does not vectorise well."""
    if equation.primitive.name == "reshape" and sum(size > 1 for size in type_of(equation.invars[0]).shape) > 1:
        return _WORTH_STORING
    return ELEMENTWISE.get(equation.primitive.name, 0)


def _fuses(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    return name in _MOVES or (is_elementwise(equation) and name != "materialize")
