"""`rollout`: one run as a pure function, for users to `jit` and `vmap`."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.compiling import Executable, compiler_options, passes_enabled
from sleepjax.compiler.primitives import is_tracing
from sleepjax.compiler.tracing import current_code
from sleepjax.compiler.user_vmap import tiled_under_vmap
from sleepjax.compiler.widths import Workload, choose_lanes, choose_unroll
from sleepjax.engine.arguments import (
    Checkpoints,
    Record,
    as_arrays,
    check_horizon,
    check_one_run,
    check_record,
    check_recorded,
    checkpoint_times,
)
from sleepjax.engine.ledger import NO_FAULT, fault_at, fault_error, fault_round, turned_non_finite
from sleepjax.engine.loop import advance, advance_by
from sleepjax.engine.sweeps.program import cached_program
from sleepjax.engine.sweeps.sweep import Budget
from sleepjax.engine.traced import Computation, Shapes, TracedRun, trace_run
from sleepjax.errors import InputError
from sleepjax.machine import devices
from sleepjax.protocol.keys import STREAM_WORDS, Key, key_words, streams_of
from sleepjax.protocol.learner import AnyLearner
from sleepjax.protocol.problem import Cause, Instance
from sleepjax.protocol.pytrees import PyTree, pytree, static

_ALWAYS_FITS = 2**26  # bytes


@pytree
class Trace:
    """One run's curves. Each name in `recorded` is also an attribute: `loss`, `regret`, and whatever was asked for.

    Attributes:
        t: the checkpoints.
        state: the learner's last state.
        fault: the first violation of the protocol, coded; `check` explains it.
    """

    t: Array
    recorded: dict[str, Array]
    state: PyTree
    fault: Array
    label: str = static()
    comparator: str = static()

    def __getattr__(self, name: str) -> Array:
        recorded = vars(self).get("recorded", {})
        if name not in recorded:
            raise AttributeError(f"The trace has no {name!r}. It has {', '.join(recorded)}; ask for more in record=.")
        return recorded[name]

    def check(self) -> "Trace":
        """Raise `RunError` if any run in this trace broke the protocol. Call it outside `jit` and `vmap`."""
        faults = np.asarray(self.fault)
        if faults.min() != NO_FAULT:
            run = np.unravel_index(faults.argmin(), faults.shape)
            raise fault_error(faults.min(), self.label, f"run {', '.join(map(str, run))}" if run else "")
        return self


def rollout(
    learner: AnyLearner,
    instance: Instance,
    key: Key,
    *,
    horizon: int,
    checkpoints: Checkpoints = 200,
    record: Record = (),
) -> Trace:
    """Run `learner` on `instance` for `horizon` rounds.

    A violation of the protocol raises `RunError`. Under `jit` or `vmap` nothing can be raised: the run's loss and
    regret are then NaN from the faulty round on, and `Trace.check` raises afterwards.

    Args:
        instance: from `env.draw(key, index)`.
        key: a JAX key or a whole number. `run_key` gives the key of a run of `simulate`.
        checkpoints: a count of log-spaced rounds that end at the horizon, a list of rounds, or "all".
        record: as for `simulate`.

    >>> import sleepjax as sj
    >>> instance = sj.Environment(sj.Bernoulli([0.2, 0.8])).draw(0, 0)
    >>> run = lambda key: rollout(sj.UCB(), instance, key, horizon=1000, checkpoints=10)
    >>> jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 32)).regret.shape
    (32, 10)
    """
    instance, horizon = check_one_run("rollout", learner, instance), check_horizon(horizon)
    times, record = checkpoint_times(checkpoints, [horizon]), check_record(record)
    learner_shapes, learner_leaves = Shapes.split(as_arrays(learner))
    instance_shapes, instance_leaves = Shapes.split(instance)
    run = trace_run(learner_shapes, instance_shapes, horizon, record)
    check_recorded(record, run.offered)
    if run.memory(len(times)) > _ALWAYS_FITS:
        Budget.here().check_fits(run, run.label, len(times))
    inputs = run.inputs_from(learner_leaves, instance_leaves, [None] * STREAM_WORDS, run.scalars)
    arguments = key_words(key), jax.tree.map(_without_gradient, inputs), np.append(np.int32(0), times)
    plan = _plan(run, _platform_of(arguments), times)
    t, readings, constant_state, carry, fault = _runner(plan, arguments)(*arguments)
    trace = Trace(t, readings, run.state(constant_state, carry), fault, run.label, run.comparator)
    return trace if isinstance(fault, jax.core.Tracer) else trace.check()


def _without_gradient(leaf: ArrayLike) -> ArrayLike:
    return _refuse_gradient(leaf) if isinstance(leaf, jax.core.Tracer) else leaf


@jax.custom_jvp
def _refuse_gradient(array: Array) -> Array:
    return array


@_refuse_gradient.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> NoReturn:
    raise InputError(
        "rollout cannot be differentiated: its actions are whole numbers, so a gradient would miss all that a setting "
        "does through them. Compare settings with sj.over or sj.tune. jax.grad inside a learner's step is fine."
    )


def _platform_of(arguments: PyTree) -> str:
    """Where JAX will run this: on the device that an argument was put on, or else on the default one."""
    arrays = (one for one in jax.tree.leaves(arguments) if isinstance(one, jax.Array))
    placed = (one.devices() for one in arrays if not isinstance(one, jax.core.Tracer) and one.committed)
    return next(iter(next(placed, devices()))).platform


class _Plan(NamedTuple):
    """All that a rollout's program depends on, apart from the shapes of its arguments."""

    code: Computation
    streams: tuple[bool, ...]  # which of their words it reads
    num_arms: int
    platform: str
    unroll: int
    rounds: int | None  # if the loop's length is fixed, since the caller's `jit` may leave other loops to the host
    passes: bool  # `Lanes` reads this setting itself. Here it keeps the two kinds of program apart.


def _plan(run: TracedRun, platform: str, times: np.ndarray) -> _Plan:
    first_stream = len(run.learner.leaves) + len(run.instance.leaves)
    streams = tuple(run.computation.used[first_stream : first_stream + STREAM_WORDS])
    lanes = choose_lanes(Workload(run.cost, run.num_arms, max_width=1), platform)
    unroll = 1 if run.can_stop else choose_unroll(run.cost, lanes, 1, times)
    rounds = int(times[-1]) if platform == "gpu" and unroll == 1 and not run.can_stop else None
    return _Plan(run.computation, streams, run.num_arms, platform, unroll, rounds, passes_enabled())


def _runner(plan: _Plan, arguments: PyTree) -> Callable[..., PyTree]:
    """`_play` for these arguments: a program of its own in a plain call, and otherwise a part of the caller's."""
    if plan.code.captures_tracer:
        return functools.partial(_one_run, plan)
    leaves = jax.tree.leaves(arguments)
    if is_tracing() or any(isinstance(one, jax.core.Tracer) or getattr(one, "committed", False) for one in leaves):
        return functools.partial(_jitted, plan)
    return cached_program(_executable, plan, Shapes.split(arguments)[0], devices()[0])


def _executable(plan: _Plan, shapes: Shapes, device: Any) -> Executable:
    name = plan.code.name and repr((plan.code.name, plan[1:], shapes))
    function, arguments = jax.jit(functools.partial(_play, plan)), shapes.tree.unflatten(shapes.abstract())
    options = {} if device.platform == "cpu" else compiler_options(device.platform, 0)
    return Executable(name, lambda: function.lower(*arguments), [device], options)


def _one_run(plan: _Plan, key: Array, inputs: list[Array | None], stops: Array) -> PyTree:
    """The gaps in `inputs` are for the words of the random streams, which follow from `key`."""
    words = itertools.compress(streams_of(key), plan.streams)
    code, times = plan.code, stops[1:]
    run = code.bind([next(words) if one is None else one for one in inputs])
    if plan.rounds:
        carry, readings = advance_by(run, run.first, stops, plan.rounds)
    else:
        carry, readings = advance(run, run.first, stops, len(times), plan.unroll, code.done_index)
    first = [run.first[index] for index in code.finite_indices]
    last = [carry[index] for index in code.finite_indices]
    spoiled = turned_non_finite(first, last, ended=True)
    fault = jnp.minimum(carry[code.fault_index], fault_at(times[-1], {Cause.NOT_FINITE: spoiled}))
    for name in [name for name in ("loss", "regret") if name in readings]:
        readings[name] = jnp.where(times < fault_round(fault), readings[name], jnp.nan)
    return times, readings, run.constant_state, carry[: code.state_count], fault


@current_code()
def _play(plan: _Plan, *arguments: PyTree) -> PyTree:
    one_run = functools.partial(_one_run, plan)
    return tiled_under_vmap(one_run, Workload(plan.code.cost, plan.num_arms), plan.platform)(*arguments)


_jitted = jax.jit(_play, static_argnums=0)
