"""A match as a loop: the carry that one round hands to the next, when it stops, and what is read from it."""

import copy
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import materialize
from sleepjax.compiler.tracing import inputs_read, is_key
from sleepjax.engine.ledger import JUDGING, RECORDABLE, Ledger, turned_non_finite
from sleepjax.engine.match import Match, Past, Queue, Turn, step_of
from sleepjax.errors import InputError
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import AnyLearner, is_built_in
from sleepjax.protocol.problem import Cause, Charge, Instance, Metric, Play
from sleepjax.protocol.pytrees import PyTree, TreeDef, flatten
from sleepjax.protocol.validation import checked_array, key_if_taken, with_stable_types

_CHECKED_EACH_ROUND = 4096  # a user's arrays of up to this size are searched for NaN in every round; others at the end


class Stopping(NamedTuple):
    """Where a run stands, if its learner may stop or is asked for an arm."""

    rounds: Array  # that have been played
    done: Array


class Carry(NamedTuple):
    """All that one round hands to the next."""

    state: list[Array]  # the leaves of the learner's state that change
    past: Past
    ledger: Ledger
    stopping: Stopping | None


class RoundResult(NamedTuple):
    """A round, before it is entered in the ledger."""

    state: PyTree
    charge: Charge
    past: Past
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


class Run(Match):
    """A match that can be looped over. It is built while tracing, and holds traced values.

    Args:
        record: names, and `Metric`s.

    Attributes:
        constant_state: the leaves of the learner's state that no step changes.
        first: the carry before round 1.
        can_recommend: whether the learner has `recommend`.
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
        super().__init__(learner, instance, streams, horizon)
        self.record = [one for one in record if isinstance(one, str)]
        self.metrics = [one for one in record if isinstance(one, Metric)]
        self.can_recommend = callable(getattr(learner, "recommend", None))
        self._is_judged = self.can_recommend and any(one in JUDGING for one in self.record)
        self._check_record()
        past = self.first_past()
        if self.delay:
            past = past._replace(queue=self._queue_of_what_is_read(past))
        self._round = jax.jit(self._play_round)  # so that a round is traced once, for its types and for its use

        def shapes_after_a_round(state: PyTree) -> RoundResult:
            return self._round.eval_shape(jnp.int32(1), state, past)

        self.first_state = with_stable_types(
            f"{self.label}'s state", self.first_state, lambda state: shapes_after_a_round(state).state
        )
        self.constant_state, changing = self.layout.split(self.first_state)
        shapes = shapes_after_a_round(self.first_state)
        ledger = Ledger.open(self.referee, self.record, shapes.terms, shapes.means)
        stopping = Stopping(jnp.int32(0), jnp.bool_(False)) if self.can_stop or self._is_judged else None
        self.first = Carry(changing, past, ledger, stopping)

    def play(self, t: Array, carry: Carry) -> Carry:
        """Round `t`."""
        result = self._round(t, self.state(carry), carry.past)
        _, state = self.layout.split(result.state)
        if not is_built_in(self.learner):
            small = [leaf.size <= _CHECKED_EACH_ROUND for leaf in state]
            first, now = list(compress(self.first.state, small)), list(compress(state, small))
            result.charge.faults[Cause.NOT_FINITE] = turned_non_finite(first, now, ended=False)
        ledger = carry.ledger.add(t, result.charge, result.terms, result.means)
        played = Carry(state, result.past, ledger, carry.stopping and Stopping(t, jnp.bool_(False)))
        return self._unless_done(carry, played) if self.can_stop else played

    def _unless_done(self, before: Carry, played: Carry) -> Carry:
        """A step first learns from the last round. If that leaves the learner done, its action is not played."""
        assert before.stopping is not None
        was_done = before.stopping.done
        done = was_done | self.is_done(self.state(played))
        stopped = Carry(
            state=_select(was_done, before.state, played.state),
            past=played.past._replace(action=self.first.past.action),
            # A run that is done before round 1 is judged by that round's means.
            ledger=before.ledger._replace(
                true_means=_select(before.stopping.rounds == 0, played.ledger.true_means, before.ledger.true_means)
            ),
            stopping=Stopping(before.stopping.rounds, jnp.bool_(True)),
        )
        return _select(done, stopped, played)

    def _play_round(self, t: Array, before: PyTree, past: Past) -> RoundResult:
        old_leaves, tree = flatten(before)
        turn = self.play_turn(t, before, past)
        changes = [new is not old for old, new in zip(old_leaves, jax.tree.leaves(turn.state), strict=False)]
        self.layout = StateLayout(tree, changes)
        wanting = [name for name in self.record if name == "true_means" or (self._is_judged and name in JUDGING)]
        means = self._means(turn, wanting[0]) if wanting else None
        return RoundResult(turn.state, turn.charge, turn.past, self._measure(t, turn, past.action), means)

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
        if "true_means" not in self.record:
            readings.pop("true_means", None)
        diagnostics = self._diagnostics(carry)
        more = list(self._read_stopping(carry).items())
        if "action" in self.record:
            more += _by_path("action", carry.past.action)
        if "state" in self.record and "state" not in diagnostics:
            more += _by_path("state", self.state(carry))
        for name in filter(self.record.__contains__, diagnostics):
            value = checked_array(f"{self.label}'s diagnostic {name!r}", diagnostics[name], "numbers", (...,))
            more.append((name, value.astype(jnp.float32)))
        for name, value in more:
            if readings.setdefault(name, value) is not value:
                raise InputError(f"{self.label}'s diagnostic {name!r} has the name of another variable. Rename it.")
        return readings

    def _read_stopping(self, carry: Carry) -> dict[str, Array]:
        """The learner is first shown the last round's feedback, in a step whose action is not played."""
        if carry.stopping is None:
            return {}
        rounds, done = carry.stopping
        state = self.state(carry)
        state = _select(done, state, self._round(rounds + 1, state, carry.past).state)
        readings = {}
        if self.can_stop:  # Asked for or not, since nothing else shows that a run met the cap.
            readings["stopping_time"] = jnp.where(done | self.is_done(state), rounds.astype(jnp.float32), jnp.inf)
        if self._is_judged and (means := carry.ledger.true_means) is not None:
            arm = self.recommendation(state)
            gap = jnp.where((arm >= 0) & (arm < len(means)), take(means, arm) - jnp.nanmin(means), jnp.nan)
            readings |= {"simple_regret": gap, "correct": (gap == 0).astype(jnp.float32)}
        return {name: value for name, value in readings.items() if name in (*self.record, "stopping_time")}

    def recommendation(self, state: PyTree) -> Array:
        """A `recommend` that takes a key gets that of round 0, which no step has and no checkpoint changes."""
        learner: Any = self.learner
        more = key_if_taken(learner.recommend, self.keys(0).learner)
        return checked_array(f"{self.label}'s recommendation", learner.recommend(state, **more), "one integer", ())

    def offered(self) -> list[str]:
        """The names that this run can record, besides those that all can."""
        names = [*self._diagnostics(self.first), *(metric.name for metric in self.metrics), "state"]
        if self.can_stop:
            names.append("stopping_time")
        if self.can_recommend:
            names += JUDGING
        return names

    def _diagnostics(self, carry: Carry) -> dict[str, ArrayLike]:
        """The learner's, unless no name is recorded."""
        if not self.record or not hasattr(self.learner, "diagnostics"):
            return {}
        return self.learner.diagnostics(self.state(carry))

    def _check_record(self) -> None:
        taken = [*RECORDABLE, "loss", "regret", *(["abstained"] if self.problem.experts else [])]
        for metric in self.metrics:
            if metric.name in taken:
                raise InputError(f"The metric {metric.name!r} has the name of another variable. Rename it.")
        undefined = ["observations", "expert_regret"] if self.problem.signal_only else []
        undefined += ["pulls", "optimal_plays"] if self.problem.idle is not None else []
        for name in filter(undefined.__contains__, self.record):
            raise InputError(f"{name!r} has no meaning in a game with its own outcome. Define it as an sj.Metric.")

    def _measure(self, t: Array, turn: Turn, previous: PyTree) -> dict[str, Array]:
        """What a round adds to each count and metric."""
        charge = turn.charge
        terms = {} if charge.abstained is None else {"abstained": charge.abstained}
        if "observations" in self.record:
            terms["observations"] = self.feedback(turn.past, t).seen
        if "optimal_plays" in self.record:
            means = self._means(turn, "optimal_plays")
            best = jnp.where(self.referee.round(turn.current).awake, means, jnp.inf).min()
            terms["optimal_plays"] = (charge.action >= 0) & (take(means, charge.action) <= best)
        for metric in self.metrics:
            value = metric.function(Play(t, charge.action, previous, charge.loss, self.referee.round(turn.current)))
            terms[metric.name] = checked_array(f"The metric {metric.name!r}", value, "numbers", (...,))
        return terms

    def _means(self, turn: Turn, name: str) -> Array:
        if (means := self.referee.round(turn.current).means) is None:
            raise InputError(f"{name!r} cannot be recorded, since this problem's rounds have no known means.")
        return materialize(means)

    def _queue_of_what_is_read(self, past: Past) -> Queue:
        current, obs, _ = self.observe(past, jnp.int32(1))
        state = jax.tree.map(jnp.asarray, self.first_state)

        def step(last: PyTree) -> PyTree:
            return step_of(self.learner, state, self.referee.show(current, last), self.problem.idle)

        return self.empty_queue(obs.last, inputs_read(step, obs.last))


def _select(flag: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    """`jnp.where` for pytrees. Unlike `rules.either`, it leaves alone a leaf that both have in common."""
    return jax.tree.map(lambda one, other: one if one is other else jnp.where(flag, one, other), if_true, if_false)


def _by_path(name: str, tree: PyTree) -> list[tuple[str, Array]]:
    """Each leaf as a variable of a result, such as "state_tally_count", in float32 or int32."""
    variables = []
    for path, leaf in jax.tree.leaves_with_path(tree):
        leaf = jax.random.key_data(leaf) if is_key(leaf) else leaf
        dtype = jnp.float32 if jnp.issubdtype(leaf.dtype, jnp.floating) else jnp.int32
        variables.append(
            ("_".join([name, *(jax.tree_util.keystr((step,), simple=True) for step in path)]), leaf.astype(dtype))
        )
    return variables
