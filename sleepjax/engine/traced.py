"""A run, traced once on shapes alone. All that is compiled is made from that trace, never from the Python behind it."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr
from jax.typing import ArrayLike

from sleepjax.compiler.interpreter import interpret
from sleepjax.compiler.jaxprs import (
    ELEMENTWISE,
    Callback,
    computed_sizes,
    dependent_carry,
    dependent_outputs,
    host_callbacks,
    uniform_outputs,
    without_constants,
)
from sleepjax.compiler.primitives import Tree
from sleepjax.compiler.tracing import current_code, hash_of_lowered, is_key
from sleepjax.compiler.widths import RoundCost
from sleepjax.engine.loop import BoundRun
from sleepjax.engine.own_code import own_code
from sleepjax.engine.run import Run
from sleepjax.hashing import hash_of, without_addresses
from sleepjax.protocol.keys import STREAM_WORDS
from sleepjax.protocol.problem import Metric
from sleepjax.protocol.pytrees import PyTree, TreeDef, flatten

_STREAMS = [jax.ShapeDtypeStruct((), np.uint32)] * STREAM_WORDS
_ROUND = jax.ShapeDtypeStruct((), np.int32)
_MAX_CACHED_TRACES = 1024


class Shapes(NamedTuple):
    """A pytree's structure, and its leaves' shapes and types."""

    tree: TreeDef
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @staticmethod
    def split(value: PyTree) -> tuple["Shapes", list[Any]]:
        """A pytree's shapes, and its leaves as they are."""
        leaves, tree = flatten(value)
        arrays = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in leaves]
        return Shapes(tree, tuple([(array.shape, array.dtype) for array in arrays])), leaves

    def abstract(self) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in self.leaves]

    def paths(self) -> list[str]:
        placeholder = self.tree.unflatten(range(len(self.leaves)))
        return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(placeholder)]


def size_in_bytes(shapes: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


class _Setup(NamedTuple):
    """What a run works out before round 1."""

    play_constants: list[Array]  # what the jaxpr of a round closes over
    read_constants: list[Array]  # and that of a checkpoint
    constant_state: list[Array]
    first: list[Array]


class Computation:
    """What a run computes, as jaxprs. Two that lower to the same code are equal, and so share their compiled programs.

    Scalars that only decide how the run starts, such as a rate that `init` works out from the horizon, are inputs and
    not part of the code. So another horizon needs no new program.

    Args:
        start_run: makes the `Run` from the learner's leaves, the instance's, and the words of the random streams.
        arguments: the shapes of those.

    Attributes:
        scalars: the values that those scalars had in this trace.
        used: for each of the `arguments` and `scalars`, whether it is read.
        inputs, carry, readings: the shapes of those that are read, of a carry, and of one checkpoint.
        fills: for each array of the first carry, the number that fills it, or None if it has to be computed.
        state_count: how many arrays at the start of a carry are the learner's state.
        fault_index: where in a carry the run's first fault is.
        done_index: where its flag `done` is, if its learner can stop.
        finite_indices: where the floats are that must end finite.
        callbacks: the host functions that it calls, which no hash can vouch for.
        captures_tracer: whether it holds a value of an enclosing `jit` or `vmap`. It then has no digest.
    """

    readings: dict[str, jax.ShapeDtypeStruct]
    state_count: int
    fault_index: int
    done_index: int | None
    finite_indices: list[int]
    _play: Jaxpr
    _read: Jaxpr

    def __init__(self, start_run: Callable[..., Run], arguments: list[jax.ShapeDtypeStruct]) -> None:
        def setup(*arrays: Array) -> _Setup:
            return self._trace_round(start_run(*arrays))

        self._setup, self._setup_shapes = jax.make_jaxpr(setup, return_shape=True)(*arguments)
        self.carry = [jax.ShapeDtypeStruct(one.shape, one.dtype) for one in self._setup_shapes.first]
        self.fills = uniform_outputs(self._setup)[-len(self.carry) :]
        self.captures_tracer = any(isinstance(constant, jax.core.Tracer) for constant in self._setup.consts)
        self.scalars = _scalars_in(self._setup)
        self._all_inputs = arguments + [jax.ShapeDtypeStruct((), scalar.dtype) for scalar in self.scalars]
        self.used = [True] * len(self._all_inputs)

        def whole(inputs: list[Array], t: Array, carry: list[Array]) -> PyTree:
            run = self.bind(inputs)
            return run.play(t, carry), run.read(carry), run.first, run.constant_state

        self._whole = jax.jit(whole).trace(self._all_inputs, _ROUND, self.carry)
        jaxpr = self._whole.jaxpr.jaxpr
        live, used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
        t_index = len(used) - len(self.carry) - 1  # Captured values come first, then `inputs`, `t` and `carry`.
        self.used, self._loop_inputs_used = used[t_index - len(self._all_inputs) : t_index], used[t_index:]
        self.inputs = list(itertools.compress(self._all_inputs, self.used))
        self.cost = self._round_cost(jaxpr)
        self.callbacks = host_callbacks(live)

    def _trace_round(self, run: Run) -> _Setup:
        """Trace a round and a checkpoint into jaxprs of their own, and note what lies where in a carry."""
        constant_state, first = to_arrays(run.constant_state), to_arrays(run.first)
        indices = jax.tree.unflatten(jax.tree.structure(run.first), range(len(first)))
        totals = jax.tree.leaves((indices.state, indices.ledger.loss, indices.ledger.regret))
        self.finite_indices = [index for index in totals if jnp.issubdtype(first[index].dtype, jnp.floating)]
        self.state_count, self.fault_index = len(indices.state), indices.ledger.fault
        self.done_index = indices.stopping.done if run.can_stop else None

        def play(t: Array, constant_state: list[Array], carry: list[Array]) -> list[Array]:
            same_run = run.with_constant_state(from_arrays(run.constant_state, constant_state))
            return to_arrays(same_run.play(t, from_arrays(run.first, carry)))

        def read(constant_state: list[Array], carry: list[Array]) -> dict[str, Array]:
            same_run = run.with_constant_state(from_arrays(run.constant_state, constant_state))
            return same_run.read(from_arrays(run.first, carry))

        playing = jax.make_jaxpr(play)(_ROUND, constant_state, first)
        reading, self.readings = jax.make_jaxpr(read, return_shape=True)(constant_state, first)
        self._play, self._read = without_constants(playing), without_constants(reading)
        return _Setup(list(playing.consts), list(reading.consts), constant_state, first)

    def bind(self, inputs: Sequence[ArrayLike]) -> BoundRun:
        """The run, given the `inputs` that it reads."""
        given = iter(inputs)
        filled = [
            next(given) if used else jax.lax.full(one.shape, 0, one.dtype)
            for one, used in zip(self._all_inputs, self.used, strict=True)
        ]
        count = len(filled) - len(self.scalars)
        arguments, scalars = filled[:count], iter(filled[count:])
        tree: TreeDef = jax.tree.structure(self._setup_shapes)
        # Only the first state takes the scalars as inputs. In a round they stay constants, which XLA can fold.
        as_traced = tree.unflatten(interpret(self._setup, arguments))
        start = tree.unflatten(
            interpret(
                self._setup, arguments, constant=lambda value: next(scalars) if _is_scalar_input(value) else value
            )
        )

        def play(t: Array, carry: list[Array]) -> list[Array]:
            return jax.core.eval_jaxpr(self._play, as_traced.play_constants, t, *start.constant_state, *carry)

        def read(carry: list[Array]) -> dict[str, Array]:
            values = jax.core.eval_jaxpr(self._read, as_traced.read_constants, *start.constant_state, *carry)
            return dict(zip(sorted(self.readings), values, strict=True))

        return BoundRun(list(map(jnp.asarray, start.first)), start.constant_state, play, read, self.readings)

    @functools.cached_property
    def digest(self) -> str:
        """The hash of its code. It is worked out when first needed, so that other programs can compile meanwhile."""
        counts = len(self._setup_shapes.constant_state), len(self.carry)
        computed = [fill is None for fill in self.fills]
        indices = self.state_count, self.fault_index, self.finite_indices
        layout = self._loop_inputs_used, counts, computed, *indices, list(self.readings)
        with current_code():
            return hash_of(f"{hash_of_lowered(self._whole.lower())} {layout}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Computation) and (self.digest, self.callbacks) == (other.digest, other.callbacks)

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def name(self) -> str | None:
        """What tells its programs from all others, in any process. None if there is nothing that does."""
        return None if self.callbacks else self.digest

    def carry_that_differs(self, differs: list[bool]) -> list[bool]:
        """Which arrays of the carry can differ between runs, given which of their `inputs` do."""
        first = jax.make_jaxpr(lambda inputs: self.bind(inputs).first)(self.inputs)
        play = jax.make_jaxpr(lambda inputs, t, carry: self.bind(inputs).play(t, carry))
        one_round = play(self.inputs, _ROUND, self.carry)
        return dependent_carry(one_round.jaxpr, [*differs, False], dependent_outputs(first.jaxpr, differs))

    def _round_cost(self, whole: Jaxpr) -> RoundCost:
        """What a round computes from the things that differ between any two runs: the streams and the carry."""
        one_round, used = dce_jaxpr(whole, [index < len(self.carry) for index in range(len(whole.outvars))])
        settings = len(self._all_inputs) - STREAM_WORDS - len(self.scalars)
        differs = [False] * settings + [True] * STREAM_WORDS + [False] * len(self.scalars)
        differs += [False] + [True] * len(self.carry)  # `t` and the carry
        captured = [True] * (len(used) - len(differs))
        differs = list(itertools.compress(captured + differs, used))
        always = list(computed_sizes(one_round, differs, in_loops=False))
        ever = list(computed_sizes(one_round, differs, in_loops=True))
        return RoundCost(
            operations=len(always),
            additions=sum(ELEMENTWISE.get(name, 1) * size for name, size in always),
            work=max((size for _, size in always), default=1),
            largest=max((size for _, size in ever), default=1),
        )


def _is_scalar_input(constant: Any) -> bool:
    """Whether a constant is one number that is worth being an input. 0, 1 and infinity do not follow from a horizon."""
    if isinstance(constant, jax.core.Tracer) or np.ndim(constant) or is_key(jax.typeof(constant)):
        return False
    return bool(np.isfinite(constant)) and constant not in (0, 1, -1)


def _scalars_in(closed: ClosedJaxpr) -> list[np.ndarray]:
    """A program's scalar inputs, in the order in which `interpret` meets them."""
    constants: list[ArrayLike] = []
    interpret(closed, closed.in_avals, lambda equation, _: equation.outvars, constants.append)
    return [np.asarray(one, jax.typeof(one).dtype) for one in constants if _is_scalar_input(one)]


class TracedRun:
    """A learner on an instance, as the code now stands. Make one with `trace_run`, and keep it for one call only.

    Attributes:
        offered: the names that the learner can record.
    """

    label: str
    num_arms: int
    comparator: str
    offered: list[str]

    def __init__(self, learner: Shapes, instance: Shapes, horizon: int, record: tuple[str | Metric, ...]) -> None:
        self.learner, self.instance, self.horizon = learner, instance, horizon

        def start_run(*arguments: Array) -> Run:
            split = len(learner.leaves)
            parts = learner.tree.unflatten(arguments[:split]), instance.tree.unflatten(arguments[split:-STREAM_WORDS])
            run = Run(*parts, arguments[-STREAM_WORDS:], horizon, record)
            self.label, self.num_arms, self.comparator = run.label, run.referee.problem.num_arms, run.referee.comparator
            self.offered, self._layout = run.offered(), run.layout
            leaves = jax.tree.leaves(run.state(run.first))
            self._key_types = [jax.random.key_impl(leaf) if is_key(leaf) else None for leaf in leaves]
            return run

        with current_code():
            self.computation = code = Computation(start_run, learner.abstract() + instance.abstract() + _STREAMS)
        self.readings, self.carry, self.cost, self.scalars = code.readings, code.carry, code.cost, code.scalars

    @functools.cached_property
    def digest(self) -> str:
        """A hash that changes with any code or constant that the run depends on.

        Inputs go by their paths, so that those that only other learners read make no difference.
        """
        instance = [f"instance{path}" for path in self.instance.paths()]
        scalars = [scalar.tobytes() for scalar in self.scalars]
        inputs = self.inputs_from(self.learner.paths(), instance, range(STREAM_WORDS), scalars)
        callbacks = list(map(_outline_of, self.computation.callbacks))
        return hash_of(without_addresses(repr((self.computation.digest, inputs, callbacks))))

    @property
    def can_stop(self) -> bool:
        return self.computation.done_index is not None

    def inputs_from(self, *parts: Iterable[Any]) -> list[Any]:
        """The computation's inputs, from a learner's leaves, an instance's, the streams' words and the `scalars`."""
        return list(itertools.compress(itertools.chain(*parts), self.computation.used))

    def state(self, constant_state: list[Array], carry: list[Array]) -> PyTree:
        """The learner's whole state."""
        leaves = zip(self._layout.joined(constant_state, carry), self._key_types, strict=True)
        return self._layout.tree.unflatten(
            leaf if impl is None else jax.random.wrap_key_data(leaf, impl=impl) for leaf, impl in leaves
        )

    def memory(self, slots: int) -> int:
        """Bytes for one run that is read `slots` times a call: its carry going in, inside and out, and temporaries."""
        return 3 * size_in_bytes(self.carry) + 2 * slots * size_in_bytes(self.readings) + 16 * self.cost.largest


def _outline_of(callback: Callback) -> object:
    """Enough to tell most host functions apart, though not to show that two are the same."""
    code = getattr(getattr(callback.function, "callback_func", None), "__code__", None)
    return code and (code.co_code, code.co_consts, code.co_names)


def trace_run(learner: Shapes, instance: Shapes, horizon: int, record: tuple[str | Metric, ...]) -> TracedRun:
    """Users' code is traced in every call, since nothing else shows whether it has changed. Our own is traced once."""
    own, static = own_code(), (learner.tree, instance.tree, record)
    if not own.covers(static):
        return TracedRun(learner, instance, horizon, record)
    name = repr((static, jax.config.values)), learner, instance, horizon
    traced = own.traces.get(name)
    if traced is None:
        if len(own.traces) >= _MAX_CACHED_TRACES:
            own.traces.clear()
        traced = own.traces[name] = TracedRun(learner, instance, horizon, record)
    return traced


def to_arrays(carry: PyTree) -> list[Array]:
    """A carry, or any other pytree, as plain arrays, which can be saved."""
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in map(jnp.asarray, jax.tree.leaves(carry))]


def from_arrays(like: Tree, arrays: list[Array]) -> Tree:
    """The inverse of `to_arrays`, for a pytree with the structure and types of `like`."""
    models, tree = flatten(like)
    return tree.unflatten(
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(model)) if is_key(jnp.asarray(model)) else array
        for model, array in zip(models, arrays, strict=True)
    )
