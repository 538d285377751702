"""One run and its round. `rollout` and `simulate` both go through it."""

import copy
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.compiler.tracing import inputs_read
from sleepjax.engine.ledger import ALWAYS_RECORDED, RECORDABLE, Ledger, is_spoiled
from sleepjax.errors import InputError
from sleepjax.protocol.arrays import put, take
from sleepjax.protocol.keys import round_keys
from sleepjax.protocol.learner import Feedback, Obs, is_built_in, label_of, needs_of
from sleepjax.protocol.problem import Cause, Charge, Instance, Metric, Play, RoundKeys
from sleepjax.protocol.pytrees import flatten
from sleepjax.protocol.validation import checked, with_stable_types

_WATCHED = 4096  # a user's arrays of up to this many numbers are searched for NaN in every round; others at the end


Queue = list[Array | None]  # for each leaf of a `Feedback` that the learner reads, a ring with a row for each round


def empty_queue(nothing: Feedback, read: Any, delay: int) -> Queue:
    """A queue that gives out `nothing` for `delay` rounds."""
    pairs = zip(jax.tree.leaves(nothing), jax.tree.leaves(read), strict=True)
    return [jnp.broadcast_to(leaf, (delay + 1, *leaf.shape)) if wanted else None for leaf, wanted in pairs]


def pass_through(queue: Queue, new: Feedback, t: Array) -> tuple[Queue, Feedback]:
    """The queue with `new` in it, and the feedback that is due. Reading before writing would make XLA copy a ring."""
    leaves, tree = flatten(new)
    queue = [None if ring is None else put(ring, t % len(ring), leaf) for ring, leaf in zip(queue, leaves, strict=True)]
    due = (leaf if ring is None else take(ring, (t + 1) % len(ring)) for ring, leaf in zip(queue, leaves, strict=True))
    return queue, tree.unflatten(due)


class Carry(NamedTuple):
    """All that one round hands to the next."""

    state: list[Array]  # the leaves of the learner's state that change
    memory: Any
    action: Array
    loss: Array
    queue: Queue | None  # feedback that is delayed
    ledger: Any


class Played(NamedTuple):
    """A round, before it is entered in the ledger."""

    state: Any
    charge: Charge
    memory: Any
    queue: Queue | None
    terms: dict[str, Array]  # what it adds to each count and metric
    means: Array | None


class StateLayout(NamedTuple):
    """The structure of a learner's state, and for each leaf whether a step changes it.

    The others, such as a graph, stay out of the carry, so that runs side by side share one copy.
    """

    tree: Any
    changing: list[bool]

    def joined(self, steady: Sequence[Any], changed: Sequence[Any]) -> list[Any]:
        sources = iter(steady), iter(changed)
        return [next(sources[changes]) for changes in self.changing]


class Run:
    """A learner on an instance, with one run's random streams. It is built while tracing, and holds traced values.

    Args:
        streams: from `streams_of`.
        record: names, and `Metric`s.

    Attributes:
        leaves, steady: those of the learner's first state, and those of them that no step changes.
        first: the carry before round 1.
    """

    def __init__(
        self, learner: Any, instance: Instance, streams: Sequence[Array], horizon: int, record: Sequence[Any]
    ) -> None:
        self.learner, self.label = learner, label_of(learner)
        self.record, self.metrics = _names_and_metrics(record)
        try:
            self.referee = instance.referee(needs_of(learner), horizon)
            state = learner.init(self.referee.problem)
        except InputError as error:
            raise InputError(f"{self.label} cannot run on this environment: {error}") from None
        self.streams, self.delay = streams, min(self.referee.problem.delay, horizon)
        first = Carry([], self.referee.start(self._keys(0)), jnp.int32(-1), jnp.float32(0), None, None)
        first = first._replace(queue=self._empty_queue(state, first) if self.delay else None)
        self._round = jax.jit(self._play_round)  # so that a round is traced once, for its types and for its use
        state = with_stable_types(f"{self.label}'s state", state, lambda state: self._try_round(state, first).state)
        self.leaves = jax.tree.leaves(state)
        self.steady = [leaf for leaf, changes in zip(self.leaves, self.layout.changing, strict=True) if not changes]
        self.first = first._replace(
            state=list(compress(self.leaves, self.layout.changing)),
            ledger=Ledger.open(self.referee, self.record, self._try_round(state, first).terms),
        )

    def with_steady(self, steady: list[Array]) -> Self:
        """This run with other values for the leaves that no step changes."""
        run = copy.copy(self)
        run.steady = steady
        return run

    def play(self, t: Array, carry: Carry) -> Carry:
        """Round `t`."""
        played = self._round(t, self.state(carry), carry._replace(state=[], ledger=None))
        charge, changed = played.charge, list(compress(jax.tree.leaves(played.state), self.layout.changing))
        if not is_built_in(self.learner):
            pairs = [pair for pair in zip(self.first.state, changed, strict=True) if pair[0].size <= _WATCHED]
            charge.faults[Cause.NOT_FINITE] = is_spoiled([old for old, _ in pairs], [new for _, new in pairs], False)
        ledger = carry.ledger.add(t, charge, played.terms, played.means)
        return Carry(changed, played.memory, charge.action, charge.loss, played.queue, ledger)

    def _play_round(self, t: Array, before: Any, carry: Carry) -> Played:
        current, obs, queue = self.observe(carry, t)
        old, tree = flatten(before)
        state, action = step_of(self.learner, before, obs)
        self.layout = StateLayout(tree, [a is not b for a, b in zip(old, jax.tree.leaves(state), strict=False)])
        charge = self.referee.charge(current, materialize(action))
        memory = self.referee.remember(current, charge)
        means = self._means(current, "true_means") if "true_means" in self.record else None
        return Played(state, charge, memory, queue, self._measure(t, current, charge, memory, carry.action), means)

    def _try_round(self, state: Any, first: Carry) -> Played:
        """The shapes and types of what a round gives."""
        return self._round.eval_shape(jnp.int32(1), state, first)

    def observe(self, carry: Carry, t: Array) -> tuple[Any, Obs, Queue | None]:
        """Round `t`'s deal, what the learner is shown of it, and the feedback that must still wait."""
        queue, last = carry.queue, self._feedback(carry, t - 1)
        if queue is not None:
            queue, last = pass_through(queue, last, t)
        current = self.referee.draw_round(carry.memory, self._keys(t))
        return current, self.referee.show(current, last), queue

    def state(self, carry: Carry) -> Any:
        """The learner's whole state."""
        return self.layout.tree.unflatten(self.layout.joined(self.steady, carry.state))

    def read(self, carry: Carry) -> dict[str, Array]:
        """What is recorded at a checkpoint."""
        readings = carry.ledger.read() | ({"action": carry.action} if "action" in self.record else {})
        for name, value in self._diagnostics(carry).items() if self.record else ():
            if name in self.record:
                if name in readings:
                    raise InputError(f"{self.label}'s diagnostic {name!r} has the name of another variable. Rename it.")
                value = checked(f"{self.label}'s diagnostic {name!r}", value, "numbers", (...,))
                readings[name] = value.astype(jnp.float32)
        return readings

    def offered(self, carry: Carry) -> list[str]:
        """The names that this run can record, besides those that all can."""
        return [*(self._diagnostics(carry) if self.record else ()), *(metric.name for metric in self.metrics)]

    def _keys(self, t: Any) -> RoundKeys:
        return round_keys(self.streams, jnp.asarray(t, jnp.int32))

    def _feedback(self, carry: Carry, t: Any) -> Feedback:
        return self.referee.feedback(carry.memory, self._keys(t), carry.action, carry.loss)

    def _diagnostics(self, carry: Carry) -> dict[str, Any]:
        return self.learner.diagnostics(self.state(carry)) if hasattr(self.learner, "diagnostics") else {}

    def _measure(self, t: Array, current: Any, charge: Charge, memory: Any, previous: Array) -> dict[str, Array]:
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

    def _means(self, current: Any, name: str) -> Array:
        if (means := self.referee.round(current).means) is None:
            raise InputError(f"{name!r} cannot be recorded, since this problem's rounds have no known means.")
        return materialize(means)

    def _empty_queue(self, state: Any, first: Carry) -> Queue:
        (current, obs, _), state = self.observe(first, jnp.int32(1)), jax.tree.map(jnp.asarray, state)
        read = inputs_read(lambda last: step_of(self.learner, state, self.referee.show(current, last)), obs.last)
        return empty_queue(obs.last, read, self.delay)


def step_of(learner: Any, state: Any, obs: Obs) -> tuple[Any, Array]:
    """The learner's step, if it returns a state and an action."""
    returned = learner.step(state, obs)
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError(f"{label_of(learner)}'s step must return (state, action), not {returned!r:.60}.")
    return returned[0], checked(f"{label_of(learner)}'s action", returned[1], "one integer", ()).astype(jnp.int32)


def _names_and_metrics(record: Sequence[Any]) -> tuple[list[str], list[Metric]]:
    metrics = list(dict.fromkeys(one for one in record if isinstance(one, Metric)))
    for place, metric in enumerate(metrics):
        if metric.name in (*RECORDABLE, *ALWAYS_RECORDED, *(other.name for other in metrics[:place])):
            raise InputError(f"The metric {metric.name!r} has the name of another variable. Rename it.")
    return [one for one in record if isinstance(one, str)], metrics
