"""One run and its round. `rollout` and `simulate` both go through it."""

import copy
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import materialize
from sleepjax.compiler.tracing import inputs_read
from sleepjax.engine.ledger import ALWAYS_RECORDED, RECORDABLE, Ledger, is_spoiled
from sleepjax.errors import InputError
from sleepjax.protocol.arrays import put, take
from sleepjax.protocol.keys import round_keys
from sleepjax.protocol.learner import AnyLearner, Feedback, Obs, is_built_in, label_of, needs_of
from sleepjax.protocol.problem import Cause, Charge, Instance, Metric, Play, RoundKeys
from sleepjax.protocol.pytrees import PyTree, TreeDef, flatten
from sleepjax.protocol.validation import checked, with_stable_types

_CHECKED_EACH_ROUND = 4096  # a user's arrays of up to this size are searched for NaN in every round; others at the end
Queue = list[Array | None]  # delayed feedback: for each leaf that the learner reads, a ring with a row for each round


class Carry(NamedTuple):
    """All that one round hands to the next."""

    state: list[Array]  # the leaves of the learner's state that change
    memory: PyTree  # the referee's
    action: Array
    loss: Array
    queue: Queue | None
    ledger: Any


class RoundResult(NamedTuple):
    """A round, before it is entered in the ledger."""

    state: PyTree
    charge: Charge
    memory: PyTree
    queue: Queue | None
    terms: dict[str, Array]  # what it adds to each count and metric
    means: Array | None


class StateLayout(NamedTuple):
    """The structure of a learner's state, and for each leaf whether a step changes it.

    The others, such as a graph, stay out of the carry, so that runs side by side share one copy.
    """

    tree: TreeDef
    changes: list[bool]

    def split(self, state: PyTree) -> tuple[list[Array], list[Array]]:
        """The leaves that are constant, and those that change."""
        leaves = jax.tree.leaves(state)
        constant = [leaf for leaf, changes in zip(leaves, self.changes, strict=True) if not changes]
        return constant, list(compress(leaves, self.changes))

    def joined(self, constant: Sequence[Array], changing: Sequence[Array]) -> list[Array]:
        """The leaves in their own order."""
        from_constant, from_changing = iter(constant), iter(changing)
        return [next(from_changing if changes else from_constant) for changes in self.changes]


class Run:
    """A learner on an instance, with one run's random streams. It is built while tracing, and holds traced values.

    Args:
        streams: from `streams_of`.
        record: names, and `Metric`s.

    Attributes:
        constant_state: the leaves of the learner's state that no step changes.
        first: the carry before round 1.
    """

    layout: StateLayout

    def __init__(
        self,
        learner: AnyLearner,
        instance: Instance,
        streams: Sequence[Array],
        horizon: int,
        record: Sequence[str | Metric],
    ) -> None:
        self.learner, self.label = learner, label_of(learner)
        self.record, self.metrics = _names_and_metrics(record)
        try:
            self.referee = instance.referee(needs_of(learner), horizon)
            state = learner.init(self.referee.problem)
        except InputError as error:
            raise InputError(f"{self.label} cannot run on this environment: {error}") from None
        self.streams = streams
        first = Carry([], self.referee.start(self._keys(0)), jnp.int32(-1), jnp.float32(0), None, None)
        if delay := min(self.referee.problem.delay, horizon):
            first = first._replace(queue=self._empty_queue(state, first, delay))
        self._round = jax.jit(self._play_round)  # so that a round is traced once, for its types and for its use

        def shapes_after_a_round(state: PyTree) -> RoundResult:
            return self._round.eval_shape(jnp.int32(1), state, first)

        state = with_stable_types(f"{self.label}'s state", state, lambda state: shapes_after_a_round(state).state)
        self.leaves = jax.tree.leaves(state)  # FORWARD
        self.constant_state, changing = self.layout.split(state)
        ledger = Ledger.open(self.referee, self.record, shapes_after_a_round(state).terms)
        self.first = first._replace(state=changing, ledger=ledger)

    def play(self, t: Array, carry: Carry) -> Carry:
        """Round `t`."""
        result = self._round(t, self.state(carry), carry._replace(state=[], ledger=None))
        charge = result.charge
        _, state = self.layout.split(result.state)
        if not is_built_in(self.learner):
            small = [leaf.size <= _CHECKED_EACH_ROUND for leaf in state]
            first, now = list(compress(self.first.state, small)), list(compress(state, small))
            charge.faults[Cause.NOT_FINITE] = is_spoiled(first, now, ended=False)
        ledger = carry.ledger.add(t, charge, result.terms, result.means)
        return Carry(state, result.memory, charge.action, charge.loss, result.queue, ledger)

    def _play_round(self, t: Array, before: PyTree, carry: Carry) -> RoundResult:
        current, obs, queue = self.observe(carry, t)
        old_leaves, tree = flatten(before)
        state, action = step_of(self.learner, before, obs)
        changes = [new is not old for old, new in zip(old_leaves, jax.tree.leaves(state), strict=False)]
        self.layout = StateLayout(tree, changes)
        charge = self.referee.charge(current, materialize(action))
        memory = self.referee.remember(current, charge)
        means = self._means(current, "true_means") if "true_means" in self.record else None
        terms = self._measure(t, current, charge, memory, carry.action)
        return RoundResult(state, charge, memory, queue, terms, means)

    def observe(self, carry: Carry, t: Array) -> tuple[PyTree, Obs, Queue | None]:
        """Round `t` as the referee holds it, what the learner is shown of it, and the feedback that must still wait."""
        queue = carry.queue
        last = self.referee.feedback(carry.memory, self._keys(t - 1), carry.action, carry.loss)
        if queue is not None:
            queue, last = _exchange(queue, last, t)
        current = self.referee.draw_round(carry.memory, self._keys(t))
        return current, self.referee.show(current, last), queue

    def state(self, carry: Carry) -> PyTree:
        """The learner's whole state."""
        return self.layout.tree.unflatten(self.layout.joined(self.constant_state, carry.state))

    def with_constant_state(self, leaves: list[Array]) -> Self:
        """This run with other values for the leaves that no step changes."""
        run = copy.copy(self)
        run.constant_state = leaves
        return run

    def read(self, carry: Carry) -> dict[str, Array]:
        """What is recorded at a checkpoint."""
        readings = carry.ledger.read()
        if "action" in self.record:
            readings["action"] = carry.action
        for name, value in self._diagnostics(carry).items():
            if name in self.record:
                if name in readings:
                    raise InputError(f"{self.label}'s diagnostic {name!r} has the name of another variable. Rename it.")
                value = checked(f"{self.label}'s diagnostic {name!r}", value, "numbers", (...,))
                readings[name] = value.astype(jnp.float32)
        return readings

    def offered(self, carry: Carry) -> list[str]:
        """The names that this run can record, besides those that all can."""
        return [*self._diagnostics(carry), *(metric.name for metric in self.metrics)]

    def _keys(self, t: ArrayLike) -> RoundKeys:
        return round_keys(self.streams, jnp.asarray(t, jnp.int32))

    def _diagnostics(self, carry: Carry) -> dict[str, ArrayLike]:
        """The learner's, unless no name is recorded."""
        if not self.record or not hasattr(self.learner, "diagnostics"):
            return {}
        return self.learner.diagnostics(self.state(carry))

    def _measure(self, t: Array, current: PyTree, charge: Charge, memory: PyTree, previous: Array) -> dict[str, Array]:
        """What a round adds to each count and metric."""
        terms = {} if charge.abstained is None else {"abstained": charge.abstained}
        if "observations" in self.record:
            terms["observations"] = self.referee.feedback(memory, self._keys(t), charge.action, charge.loss).seen
        if "optimal_plays" in self.record:
            means = self._means(current, "optimal_plays")
            best = jnp.where(self.referee.round(current).awake, means, jnp.inf).min()
            terms["optimal_plays"] = (charge.action >= 0) & (take(means, charge.action) <= best)
        for metric in self.metrics:
            value = metric.function(Play(t, charge.action, previous, charge.loss, self.referee.round(current)))
            terms[metric.name] = checked(f"The metric {metric.name!r}", value, "numbers", (...,))
        return terms

    def _means(self, current: PyTree, name: str) -> Array:
        if (means := self.referee.round(current).means) is None:
            raise InputError(f"{name!r} cannot be recorded, since this problem's rounds have no known means.")
        return materialize(means)

    def _empty_queue(self, state: PyTree, first: Carry, delay: int) -> Queue:
        """A queue that gives out blank feedback for `delay` rounds."""
        current, obs, _ = self.observe(first, jnp.int32(1))
        state = jax.tree.map(jnp.asarray, state)
        read = inputs_read(lambda last: step_of(self.learner, state, self.referee.show(current, last)), obs.last)
        leaves = zip(jax.tree.leaves(obs.last), jax.tree.leaves(read), strict=True)
        return [jnp.broadcast_to(leaf, (delay + 1, *leaf.shape)) if is_read else None for leaf, is_read in leaves]


def _exchange(queue: Queue, new: Feedback, t: Array) -> tuple[Queue, Feedback]:
    """The queue with `new` in it, and the feedback that is due. Reading before writing would make XLA copy a ring."""
    leaves, tree = flatten(new)
    queue = [None if ring is None else put(ring, t % len(ring), leaf) for ring, leaf in zip(queue, leaves, strict=True)]
    due = (leaf if ring is None else take(ring, (t + 1) % len(ring)) for ring, leaf in zip(queue, leaves, strict=True))
    return queue, tree.unflatten(due)


def step_of(learner: AnyLearner, state: PyTree, obs: Obs) -> tuple[PyTree, Array]:
    """The learner's step, if it returns a state and an action."""
    returned = learner.step(state, obs)
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError(f"{label_of(learner)}'s step must return (state, action), not {returned!r:.60}.")
    return returned[0], checked(f"{label_of(learner)}'s action", returned[1], "one integer", ()).astype(jnp.int32)


def _names_and_metrics(record: Sequence[str | Metric]) -> tuple[list[str], list[Metric]]:
    metrics = list(dict.fromkeys(one for one in record if isinstance(one, Metric)))
    for place, metric in enumerate(metrics):
        if metric.name in (*RECORDABLE, *ALWAYS_RECORDED, *(other.name for other in metrics[:place])):
            raise InputError(f"The metric {metric.name!r} has the name of another variable. Rename it.")
    return [one for one in record if isinstance(one, str)], metrics
