"""A learner against a referee, one round at a time. `simulate`, `rollout` and `steps` all play their rounds here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import materialize
from sleepjax.errors import InputError
from sleepjax.protocol.arrays import put, take
from sleepjax.protocol.keys import round_keys
from sleepjax.protocol.learner import AnyLearner, Feedback, Obs, Problem, label_of, needs_of
from sleepjax.protocol.problem import Charge, Instance, RoundKeys
from sleepjax.protocol.pytrees import PyTree, flatten
from sleepjax.protocol.validation import checked_array, describe_error, shaped_like

Queue = list[Array | None]  # delayed feedback: for each leaf that the learner reads, a ring with a row for each round


class PairingError(InputError):
    """The problem or the learner declines the pairing. Its `__context__` gives the reason alone."""


class Past(NamedTuple):
    """What a round needs of those before it, apart from the learner's state."""

    memory: PyTree  # the referee's
    action: PyTree
    loss: Array
    queue: Queue | None


class Turn(NamedTuple):
    """A round that has been played.

    Attributes:
        current: the round, as the referee holds it.
        state: the learner's, after its step.
    """

    current: PyTree
    obs: Obs
    state: PyTree
    charge: Charge
    past: Past


class Match:
    """A learner on an instance, with one run's random streams, from `streams_of`.

    Attributes:
        first_state: the learner's, before round 1.
        can_stop: whether the learner has `done`.
    """

    def __init__(self, learner: AnyLearner, instance: Instance, streams: Sequence[Array], horizon: int) -> None:
        self.learner, self.label, self.streams = learner, label_of(learner), streams
        try:
            self.referee = instance.referee(needs_of(learner), horizon)
            self.problem = self.referee.problem
            _check_can_read_feedback(learner, self.problem)
            self.first_state = learner.init(self.problem)
        except InputError as error:
            raise PairingError(f"{self.label} cannot run on this environment: {error}") from None
        self.can_stop = callable(getattr(learner, "done", None))
        self.delay = min(self.problem.delay, horizon)

    def first_past(self) -> Past:
        """Before round 1, and without the queue that a delay needs."""
        action = jnp.int32(-1) if self.problem.idle is None else self.problem.idle
        return Past(self.referee.start(self.keys(0)), action, jnp.float32(0), None)

    def empty_queue(self, blank: Feedback, read: Feedback | None = None) -> Queue:
        """A queue that gives out `blank` until the delay is over. It keeps all leaves, or those that are `read`."""
        leaves = jax.tree.leaves(blank)
        flags = [True] * len(leaves) if read is None else jax.tree.leaves(read)
        return [
            jnp.broadcast_to(leaf, (self.delay + 1, *leaf.shape)) if is_read else None
            for leaf, is_read in zip(leaves, flags, strict=True)
        ]

    def play_turn(self, t: Array, state: PyTree, past: Past) -> Turn:
        """Round `t`."""
        current, obs, queue = self.observe(past, t)
        state, action = step_of(self.learner, state, obs, self.problem.idle)
        charge = self.referee.charge(current, materialize(action))
        memory = self.referee.remember(current, charge)
        return Turn(current, obs, state, charge, Past(memory, charge.action, charge.loss, queue))

    def observe(self, past: Past, t: Array) -> tuple[PyTree, Obs, Queue | None]:
        """Round `t` as the referee holds it, what the learner is shown of it, and the feedback that must still wait."""
        queue = past.queue
        last = self.feedback(past, t - 1)
        if queue is not None:
            queue, last = _exchange(queue, last, t)
        current = self.referee.draw_round(past.memory, self.keys(t))
        return current, self.referee.show(current, last), queue

    def feedback(self, past: Past, t: ArrayLike) -> Feedback:
        """What round `t`, the last of `past`, showed."""
        return self.referee.feedback(past.memory, self.keys(t), past.action, past.loss)

    def is_done(self, state: PyTree) -> Array:
        learner: Any = self.learner
        return checked_array(f"{self.label}'s done", learner.done(state), "booleans", ())

    def keys(self, t: ArrayLike) -> RoundKeys:
        return round_keys(self.streams, jnp.asarray(t, jnp.int32))


def _check_can_read_feedback(learner: AnyLearner, problem: Problem) -> None:
    """The built-in learners play one arm and, unless they ignore feedback, learn from losses."""
    if not problem.signal_only or not getattr(learner.step, "__module__", "").startswith("sleepjax.learners."):
        return
    if problem.idle is not None:
        raise InputError("it plays one arm, and this game has actions of its own.")
    if not getattr(learner, "ignores_feedback", False):
        raise InputError("it learns from the arms' losses, and this game's outcome tells only a signal.")


def step_of(learner: AnyLearner, state: PyTree, obs: Obs, idle: PyTree = None) -> tuple[PyTree, PyTree]:
    """The learner's step, if it returns a state and an action: an arm, or something shaped like `idle`."""
    label = label_of(learner)
    try:
        returned = learner.step(state, obs)
    except (AttributeError, TypeError, ValueError) as error:
        if obs.last.losses is not None or isinstance(error, InputError | jax.errors.JAXTypeError):
            raise
        raise InputError(
            f"{label} fails with {describe_error(error, learner)}. Note that this game defines its own outcome, so the "
            "feedback is obs.last.signal, and the seen, losses, seen_own and loss of obs.last are None."
        ) from error
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError(f"{label}'s step must return (state, action), not {returned!r:.60}.")
    state, action = returned
    if idle is None:
        return state, checked_array(f"{label}'s action", action, "one integer", ()).astype(jnp.int32)
    return state, shaped_like(f"{label}'s action", action, idle, "the game's idle action")


def _exchange(queue: Queue, new: Feedback, t: Array) -> tuple[Queue, Feedback]:
    """The queue with `new` in it, and the feedback that is due. Reading before writing would make XLA copy a ring."""
    leaves, tree = flatten(new)
    queue = [None if ring is None else put(ring, t % len(ring), leaf) for ring, leaf in zip(queue, leaves, strict=True)]
    due = (leaf if ring is None else take(ring, (t + 1) % len(ring)) for ring, leaf in zip(queue, leaves, strict=True))
    return queue, tree.unflatten(due)
