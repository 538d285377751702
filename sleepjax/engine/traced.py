"""A run, traced once on shapes alone. All that is compiled is made from that trace, never from the Python behind it."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from sleepjax.compiler.jaxprs import (
    ELEMENTWISE,
    computed_sizes,
    dependent_carry,
    dependent_outputs,
    host_callbacks,
    interpret,
    uniform_outputs,
    without_constants,
)
from sleepjax.compiler.primitives import Tree
from sleepjax.compiler.tracing import current_code
from sleepjax.compiler.widths import Size
from sleepjax.engine.own_code import own_code
from sleepjax.engine.run import Run
from sleepjax.hashing import hash_of, without_addresses
from sleepjax.protocol.keys import STREAM_WORDS, is_key
from sleepjax.protocol.pytrees import flatten

_STREAMS, _ROUND = [jax.ShapeDtypeStruct((), np.uint32)] * STREAM_WORDS, jax.ShapeDtypeStruct((), np.int32)
_KEPT = 1024


class Shapes(NamedTuple):
    """A pytree's structure, and its leaves' shapes and types."""

    tree: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @staticmethod
    def split(value: Any) -> tuple["Shapes", list[Any]]:
        """A pytree's shapes, and its leaves as they are."""
        leaves, tree = flatten(value)
        arrays = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in leaves]
        return Shapes(tree, tuple([(array.shape, array.dtype) for array in arrays])), leaves

    def abstract(self) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in self.leaves]

    def paths(self) -> list[str]:
        placeholder = self.tree.unflatten(range(len(self.leaves)))
        return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(placeholder)]


def size_in_bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


class Started(NamedTuple):
    """A run that has been given its inputs. A carry is a list of arrays.

    Attributes:
        first: the carry before round 1.
        steady: the leaves of the learner's state that no step changes.
        play: from a round's number and the carry before it, to the carry after it.
        read: from a carry to what is recorded at a checkpoint, which has the shapes `readings`.
    """

    first: list[Array]
    steady: list[Array]
    play: Callable[[Array, list[Array]], list[Array]]
    read: Callable[[list[Array]], dict[str, Array]]
    readings: dict[str, jax.ShapeDtypeStruct]


class Computation:
    """What a run computes. Two that JAX lowers to the same code are equal, and so share their compiled programs.

    Numbers that only decide how the run starts, such as a rate that `init` works out from the horizon, are inputs and
    not part of the code. So another horizon needs no new program.

    Attributes:
        numbers: those numbers, as they were traced.
        used: which it reads of the learner's leaves, the instance's, the words of the random streams, and `numbers`.
        inputs, carry, readings: the shapes of those that it reads, of a carry, and of one checkpoint.
        fills: for each array of the first carry, the number that fills it, or None if it has to be computed.
        changing: how many arrays at the start of a carry are the learner's state.
        fault, watched: the places in a carry of the run's first fault, and of the floats that must end finite.
        callbacks: the host functions that it calls, which no hash can vouch for.
        captures: whether it holds a value of an enclosing `jit` or `vmap`. It then has no digest.
    """

    readings: dict[str, jax.ShapeDtypeStruct]
    changing: int
    fault: int
    watched: list[int]
    _play: Any  # the jaxprs of a round and of a checkpoint, whose constants `_setup` computes
    _read: Any

    def __init__(self, start_run: Callable[..., Run], arguments: list[jax.ShapeDtypeStruct]) -> None:
        self._setup, (_, _, steady, first) = jax.make_jaxpr(self._trace(start_run), return_shape=True)(*arguments)
        self._counts = len(self._play.constvars), len(self._read.constvars), len(steady), len(first)
        self.carry = [jax.ShapeDtypeStruct(one.shape, one.dtype) for one in first]
        self.fills = uniform_outputs(self._setup)[-len(first) :]
        self.numbers = _numbers_in(self._setup)
        self._all_inputs = arguments + [jax.ShapeDtypeStruct((), number.dtype) for number in self.numbers]
        self.used = [True] * len(self._all_inputs)

        def whole(inputs: list[Array], t: Array, carry: list[Array]) -> Any:
            run = self.start(inputs)
            return run.play(t, carry), run.read(carry), run.first, run.steady

        self._whole = traced = jax.jit(whole).trace(self._all_inputs, _ROUND, self.carry)
        jaxpr, used = dce_jaxpr(traced.jaxpr.jaxpr, [True] * len(traced.jaxpr.jaxpr.outvars))
        *self.used, _ = used[-len(self.used) - 1 - len(first) : -len(first)]  # Captured values come before.
        others = used[-1 - len(first) :]
        self.inputs = list(itertools.compress(self._all_inputs, self.used))
        self.size = self._measure(traced.jaxpr.jaxpr, len(arguments))
        self.callbacks = host_callbacks(jaxpr)
        self.captures = any(isinstance(constant, jax.core.Tracer) for constant in self._setup.consts)
        computed = [fill is None for fill in self.fills]
        self._places = others, self._counts[2:], computed, self.changing, self.fault, self.watched, list(self.readings)

    @functools.cached_property
    def digest(self) -> str:
        """The hash of its code. It is worked out when first needed, so that other programs can compile meanwhile."""
        with current_code():
            return hash_of(f"{hash_of_lowered(self._whole.lower())} {self._places}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Computation) and (self.digest, self.callbacks) == (other.digest, other.callbacks)

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def name(self) -> str | None:
        """What tells its programs from all others, in any process. None if there is nothing that does."""
        return None if self.callbacks else self.digest

    def start(self, inputs: Sequence[Any]) -> Started:
        """The run, given the `inputs` that it reads."""
        given = iter(inputs)
        pairs = zip(self._all_inputs, self.used, strict=True)
        filled = [next(given) if used else jax.lax.full(one.shape, 0, one.dtype) for one, used in pairs]
        count = len(filled) - len(self.numbers)
        arguments, numbers, (*starts, _) = filled[:count], iter(filled[count:]), itertools.accumulate(self._counts)
        closures = interpret(self._setup, arguments)
        state = interpret(self._setup, arguments, constant=lambda value: next(numbers) if _is_number(value) else value)
        steady, first = state[starts[1] : starts[2]], state[starts[2] :]

        def play(t: Array, carry: list[Array]) -> list[Array]:
            return jax.core.eval_jaxpr(self._play, closures[: starts[0]], t, *steady, *carry)

        def read(carry: list[Array]) -> dict[str, Array]:
            values = jax.core.eval_jaxpr(self._read, closures[starts[0] : starts[1]], *steady, *carry)
            return dict(zip(sorted(self.readings), values, strict=True))

        return Started(list(map(jnp.asarray, first)), steady, play, read, self.readings)

    def carry_that_differs(self, differs: list[bool]) -> list[bool]:
        """Which arrays of the carry can differ between runs, given which of their `inputs` do."""
        first = jax.make_jaxpr(lambda inputs: self.start(inputs).first)(self.inputs)
        play = jax.make_jaxpr(lambda inputs, t, carry: self.start(inputs).play(t, carry))(
            self.inputs, _ROUND, self.carry
        )
        return dependent_carry(play.jaxpr, [*differs, False], dependent_outputs(first.jaxpr, differs))

    def _trace(self, start_run: Callable[..., Run]) -> Callable[..., Any]:
        """The function that sets a run up. It traces a round and a checkpoint, and returns what those close over."""

        def setup(*arguments: Array) -> Any:
            run = start_run(*arguments)
            steady, first = to_arrays(run.steady), to_arrays(run.first)
            places = jax.tree.unflatten(jax.tree.structure(run.first), range(len(first)))
            totals = jax.tree.leaves((places.state, places.ledger.loss, places.ledger.regret))
            self.watched = [place for place in totals if jnp.issubdtype(first[place].dtype, jnp.floating)]
            self.changing, self.fault = len(places.state), places.ledger.fault

            def play(t: Array, steady: list[Array], carry: list[Array]) -> list[Array]:
                return to_arrays(
                    run.with_steady(from_arrays(run.steady, steady)).play(t, from_arrays(run.first, carry))
                )

            def read(steady: list[Array], carry: list[Array]) -> dict[str, Array]:
                return run.with_steady(from_arrays(run.steady, steady)).read(from_arrays(run.first, carry))

            played = jax.make_jaxpr(play)(_ROUND, steady, first)
            reading, self.readings = jax.make_jaxpr(read, return_shape=True)(steady, first)
            self._play, self._read = without_constants(played), without_constants(reading)
            return played.consts, reading.consts, steady, first

        return setup

    def _measure(self, whole: Any, arguments: int) -> Size:
        one_round, used = dce_jaxpr(whole, [place < len(self.carry) for place in range(len(whole.outvars))])
        differs = [arguments - STREAM_WORDS <= place < arguments for place in range(len(self.used) + 1)]
        differs += [True] * len(self.carry)
        differs = list(itertools.compress([True] * (len(used) - len(differs)) + differs, used))
        always, ever = (list(computed_sizes(one_round, differs, in_loops)) for in_loops in (False, True))
        largest = (max((size for _, size in arrays), default=1) for arrays in (always, ever))
        return Size(len(always), sum(ELEMENTWISE.get(name, 1) * size for name, size in always), *largest)


def hash_of_lowered(lowered: Any) -> str:
    """The hash of the StableHLO that JAX has made of a function, constants included.

    Since 0.12, JAX turns large constants into arguments, whose values the text does not show.
    """
    text, constants = lowered.as_text(), getattr(lowered._lowering, "const_args", ())
    if "jax.const" in text and not constants:
        raise NotImplementedError(f"sleepjax cannot find a program's constants on JAX {jax.__version__}.")
    arrays = (jax.random.key_data(one) if is_key(one) else one for one in constants)
    return hash_of(" ".join([text, *(hash_of(np.asarray(array)) for array in arrays)]))


def _is_number(constant: Any) -> bool:
    """Whether a constant is one number that is worth being an input. 0, 1 and infinity do not follow from a horizon."""
    if isinstance(constant, jax.core.Tracer) or np.ndim(constant) or is_key(jax.typeof(constant)):
        return False
    return bool(np.isfinite(constant)) and constant not in (0, 1, -1)


def _numbers_in(closed: Any) -> list[np.ndarray]:
    """A program's numbers, in the order in which `interpret` meets them."""
    constants: list[Any] = []
    interpret(closed, closed.in_avals, lambda equation, _: equation.outvars, constants.append)
    return [np.asarray(one, jax.typeof(one).dtype) for one in constants if _is_number(one)]


class TracedRun:
    """A learner on an instance, as the code now stands. Make one with `trace_run`, and keep it for one call only.

    Attributes:
        offered: the names that the learner can record.
    """

    label: str
    num_arms: int
    comparator: str
    offered: list[str]

    def __init__(self, learner: Shapes, instance: Shapes, horizon: int, record: tuple[Any, ...]) -> None:
        self.learner, self.instance, self.horizon = learner, instance, horizon

        def start_run(*arguments: Array) -> Run:
            split = len(learner.leaves)
            parts = learner.tree.unflatten(arguments[:split]), instance.tree.unflatten(arguments[split:-STREAM_WORDS])
            run = Run(*parts, arguments[-STREAM_WORDS:], horizon, record)
            self.label, self.num_arms, self.comparator = run.label, run.referee.problem.num_arms, run.referee.comparator
            self.offered, self._layout = run.offered(run.first), run.layout
            self._state = jax.tree.map(lambda leaf: jax.random.key_impl(leaf) if is_key(leaf) else "", run.leaves)
            return run

        with current_code():
            self.computation = code = Computation(start_run, learner.abstract() + instance.abstract() + _STREAMS)
        self.readings, self.carry, self.size, self.numbers = code.readings, code.carry, code.size, code.numbers

    @functools.cached_property
    def digest(self) -> str:
        """A hash that changes with any code or constant that the run depends on.

        Inputs go by their paths, so that those that only other learners read make no difference.
        """
        code, instance = self.computation, [f"instance{path}" for path in self.instance.paths()]
        inputs = self.select(self.learner.paths(), instance, range(STREAM_WORDS), [x.tobytes() for x in self.numbers])
        return hash_of(without_addresses(repr((code.digest, inputs, list(map(_bytecode, code.callbacks))))))

    def select(self, learner: Sequence[Any], instance: Sequence[Any], streams: Any, numbers: Any) -> list[Any]:
        """The computation's inputs, from a learner's and an instance's leaves, the streams' words, and `numbers`."""
        return list(itertools.compress([*learner, *instance, *streams, *numbers], self.computation.used))

    def state(self, steady: list[Array], carry: list[Array]) -> Any:
        """The learner's whole state."""
        pairs = zip(self._layout.joined(steady, carry), self._state, strict=True)
        return self._layout.tree.unflatten(jax.random.wrap_key_data(x, impl=impl) if impl else x for x, impl in pairs)

    def memory(self, slots: int) -> int:
        """Bytes for one run that is read `slots` times a call: its carry going in, inside and out, and temporaries."""
        return 3 * size_in_bytes(self.carry) + 2 * slots * size_in_bytes(self.readings) + 16 * self.size.largest


def _bytecode(callback: Any) -> Any:
    """Enough to tell most host functions apart, though not to show that two are the same."""
    code = getattr(getattr(callback.function, "callback_func", None), "__code__", None)
    return code and (code.co_code, code.co_consts, code.co_names)


def trace_run(learner: Shapes, instance: Shapes, horizon: int, record: tuple[Any, ...]) -> TracedRun:
    """Users' code is traced in every call, since nothing else shows whether it has changed. Our own is traced once."""
    own, static = own_code(), (learner.tree, instance.tree, record)
    if not own.covers(static):
        return TracedRun(learner, instance, horizon, record)
    name = repr((static, jax.config.values)), learner, instance, horizon
    if (traced := own.traces.get(name)) is None:
        if len(own.traces) >= _KEPT:
            own.traces.clear()
        traced = own.traces[name] = TracedRun(learner, instance, horizon, record)
    return traced


def to_arrays(carry: Any) -> list[Array]:
    """A carry, or any other pytree, as plain arrays, which can be saved."""
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in map(jnp.asarray, jax.tree.leaves(carry))]


def from_arrays(like: Tree, arrays: list[Array]) -> Tree:
    models, tree = flatten(like)
    return tree.unflatten(
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(model)) if is_key(jnp.asarray(model)) else array
        for model, array in zip(models, arrays, strict=True)
    )
