"""`steps`: one run, played eagerly, for debugging."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.tracing import current_code
from sleepjax.engine.arguments import as_arrays, check_horizon, check_one_run
from sleepjax.engine.ledger import NO_FAULT, fault_at, fault_error, turned_non_finite
from sleepjax.engine.match import Match, Past
from sleepjax.protocol.keys import Key, streams_of
from sleepjax.protocol.learner import AnyLearner, Obs
from sleepjax.protocol.problem import Cause, Instance
from sleepjax.protocol.pytrees import PyTree
from sleepjax.protocol.validation import with_stable_types


class Step(NamedTuple):
    """One round of `steps`.

    Attributes:
        t: counts from 1.
        obs: what the learner was shown.
        action, loss: what it played, and what that cost.
        state: as its step returned it, and so before this round's feedback, which is the next `obs.last`.
    """

    t: int
    obs: Obs
    action: PyTree
    loss: Array
    state: PyTree


def steps(learner: AnyLearner, instance: Instance, key: Key, *, horizon: int) -> Iterator[Step]:
    """The rounds of `rollout`'s run, one at a time and with nothing traced.

    Inside `step` every array has its value, so `print`, `breakpoint()` and a debugger work, in `lax.cond` and loops
    too. A violation of the protocol raises `RunError` in its round, and a learner that is `done` ends the run. The
    random numbers are `rollout`'s, but compiled code may round otherwise, so a near tie can go the other way.

    >>> import sleepjax as sj
    >>> instance = sj.Environment(sj.Bernoulli([0.0, 1.0])).draw()
    >>> [(one.t, one.loss == one.action) for one in steps(sj.UCB(), instance, 0, horizon=2)]
    [(1, Array(True, dtype=bool)), (2, Array(True, dtype=bool))]
    """
    instance, horizon = check_one_run("steps", learner, instance), check_horizon(horizon)
    learner, instance = jax.tree.map(jnp.asarray, (as_arrays(learner), instance))
    with current_code():
        match = Match(learner, instance, streams_of(key), horizon)
        past = match.first_past()
        if match.delay:
            past = past._replace(queue=match.empty_queue(match.feedback(past, 0)))
    return _rounds(match, past, horizon)


def _rounds(match: Match, past: Past, horizon: int) -> Iterator[Step]:
    first = state = jax.tree.map(jnp.asarray, match.first_state)
    for t in range(1, horizon + 1):
        with jax.disable_jit():
            turn = match.play_turn(jnp.int32(t), state, past)
            state, past = jax.tree.map(jnp.asarray, turn.state), turn.past
            if match.can_stop and match.is_done(state):
                return
        _check_same_form(f"In round {t}, {match.label}'s state", match.first_state, state)
        faults = turn.charge.faults | {Cause.NOT_FINITE: turned_non_finite(first, state, ended=t == horizon)}
        if (fault := int(fault_at(jnp.int32(t), faults))) != NO_FAULT:
            raise fault_error(fault, match.label)
        yield Step(t, turn.obs, turn.charge.action, turn.charge.loss, state)


def _check_same_form(what: str, first: PyTree, now: PyTree) -> None:
    """Refuse a change of structure, shape or type, which an eager run could bear but a compiled one cannot."""
    with_stable_types(what, first, lambda _: now)
