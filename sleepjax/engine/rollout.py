"""`rollout`: one run as a pure function, for users to `jit` and `vmap`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.engine.batching.user_vmap import tiled_under_vmap
from sleepjax.engine.core.arguments import (
    as_arrays,
    check_horizon,
    check_learner_form,
    check_recorded,
    checkpoint_times,
    record_names,
)
from sleepjax.engine.core.blueprint import Form, Signature, blueprint_of
from sleepjax.engine.core.faults import NO_FAULT, fault_error
from sleepjax.engine.core.run import Pace, Run
from sleepjax.errors import InputError
from sleepjax.protocol.axes import find_axes
from sleepjax.protocol.game import Instance
from sleepjax.protocol.keys import key_words
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.records import label_of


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
    state: Any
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
    learner: Any, instance: Instance, key: Any, *, horizon: int, checkpoints: Any = 200, record: Any = ()
) -> Trace:
    """Run `learner` on `instance` for `horizon` rounds.

    A violation of the protocol raises `RunError`. Under `jit` or `vmap` nothing can be raised: the run's loss and
    regret are then NaN from the faulty round on, and `Trace.check` raises afterwards.

    Args:
        instance: from `env.draw(key, index)`.
        key: a JAX key or a whole number. `run_key` gives the key of a run of `simulate`.
        checkpoints: a count of log-spaced rounds that end at the horizon, a list of rounds, or "all".
        record: any of "action", "pulls", "observations", "expert_regret" and the learner's diagnostics.

    >>> import sleepjax as sj
    >>> instance = sj.Environment(sj.Bernoulli([0.2, 0.8])).draw(0, 0)
    >>> run = lambda key: rollout(sj.UCB(), instance, key, horizon=1000, checkpoints=10)
    >>> jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 32)).regret.shape
    (32, 10)
    """
    check_learner_form(learner)
    if axis := next(find_axes(learner), None):
        raise InputError(f"{label_of(learner)} is swept over {axis.name!r}: use simulate, or give it one value.")
    if not hasattr(instance, "game"):
        raise InputError("rollout takes an instance, not an environment: pass env.draw(key, index).")
    horizon = check_horizon(horizon)
    stops = np.append(np.int32(0), checkpoint_times(checkpoints, [horizon]))
    trace = _rollout(as_arrays(learner), instance, key_words(key), stops, horizon, record_names(record))
    return trace if isinstance(trace.fault, jax.core.Tracer) else trace.check()


@partial(jax.jit, static_argnums=(4, 5))
def _rollout(
    learner: Any, instance: Instance, key: Array, stops: Array, horizon: int, record: tuple[str, ...]
) -> Trace:
    def one_run(key: Array, learner: Any, instance: Instance, stops: Array) -> Trace:
        run = Run(learner, instance, key, horizon, record)
        carry, readings = run.advance(run.first, stops, Pace.for_platform(jax.default_backend()))
        fault, times = carry.ledger.fault, stops[1:]
        for name in ("loss", "regret"):
            readings[name] = jnp.where(times < (fault // 4).astype(jnp.int32), readings[name], jnp.nan)
        return Trace(times, readings, run.state(carry), fault, run.label, run.game.comparator)

    blueprint = blueprint_of(Signature(Form.of(learner), Form.of(instance), horizon, record))
    check_recorded(record, blueprint.offered)
    return tiled_under_vmap(one_run, blueprint.work, blueprint.problem.num_arms)(key, learner, instance, stops)
