"""The instances that an `Environment` draws, and the referee that plays their rounds."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import SMALL, materialize
from sleepjax.errors import InputError
from sleepjax.problems.availability import Availability, Everyone, Listed, RegionTable, listed_regions, region_of
from sleepjax.problems.bandit.losses import Losses, WithContext, is_arm_by_arm
from sleepjax.problems.edges import Graph, GraphProcess, RoundGraph, row_bits
from sleepjax.problems.referee import ArmReferee, RoundState, has_few_regions
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.learner import Analysis, Feedback, Needs, Problem, SelfLoops, is_built_in
from sleepjax.protocol.problem import Charge, RoundKeys
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.sparse import SparseGraph
from sleepjax.protocol.validation import checked_array, with_stable_types
from sleepjax.protocol.windows import gather


@pytree
class BanditInstance:
    """One draw of an `Environment`. The names of its fields enter saved results' checksums.

    Attributes:
        best: (sets,): each awake set's lowest mean, if it is known beforehand.
        ranking: (K,): each arm's mean over the whole table, for the comparator "ranking".
        gapped: gaps in the losses put more arms to sleep than `availability` does.
        hidden_arm: one that no play reveals, if the graph is the same in every draw.
    """

    losses: Losses
    graph: Graph | GraphProcess
    availability: Availability
    analysis: Analysis | None
    best: np.ndarray | None
    ranking: np.ndarray | None
    num_arms: int = static()
    binary: bool = static()
    bounded: bool = static()
    comparator: str | None = static()
    gapped: bool = static(default=False)
    delay: int = static(default=0)
    self_loops: SelfLoops = static(default="certain")
    hidden_arm: int | None = static(default=None)

    @property
    def scheduled_rounds(self) -> int | None:
        """The length of the table that says who is awake, if there is one."""
        schedule = self.availability.schedule if isinstance(self.availability, Listed) else None
        return None if schedule is None else len(schedule)

    @property
    def length(self) -> int | None:
        """The most rounds that it can supply, if there is a limit."""
        return min(filter(None, [self.losses.length, self.scheduled_rounds]), default=None)

    @property
    def steady_waking(self) -> bool:
        """See `Problem.steady_waking`. A user's losses are told the awake set's number, so they may depend on it."""
        at_random = self.scheduled_rounds is None and not self.gapped
        ignores_the_set = is_built_in(self.losses) or not isinstance(self.availability, Listed)
        return at_random and ignores_the_set and self.losses.num_sets is None

    def referee(self, needs: Needs, horizon: int) -> "BanditReferee":
        return BanditReferee(self, needs, horizon)


class Memory(NamedTuple):
    """State carried between rounds. Losses and edges are recomputed from it and the round's keys."""

    process: Any  # the loss process's state
    waking: Any  # what `availability.draw` gave
    table: RegionTable | None


class BanditRoundState(RoundState):
    """A round whose means, losses and graph are worked out only if something reads them."""

    def __init__(self, referee: "BanditReferee", memory: Memory, keys: RoundKeys) -> None:
        self.instance = instance = referee.instance
        self.process, self.bits = instance.losses, referee.bits
        self.memory, self.table, self.keys = memory, memory.table, keys
        self.awake_set = instance.availability.region(memory.waking)  # before gaps put more arms to sleep
        self.awake = instance.availability.awake(memory.waking)
        self.region = self.awake_set
        if isinstance(self.process, WithContext):
            self.features = self.process.features_in(memory.process, keys.t)
            if instance.gapped:
                self.awake &= self.process.present_in(memory.process, keys.t)
                self.region = region_of(self.awake)
        if instance.best is not None:
            self.best = take(instance.best, self.awake_set)

    @cached_property
    def means(self) -> Array:
        return self._checked("expected", self.process.expected(self.memory.process, self.keys.t, self.awake_set))

    @cached_property
    def losses(self) -> Array:
        return self._checked("sample", self.process.sample(self.means, self.keys.losses, arms(len(self.means))))

    @cached_property
    def graph(self) -> RoundGraph:
        graph = self.users_graph if isinstance(self.instance.graph, GraphProcess) else self.instance.graph
        return RoundGraph.of(graph, self.instance.num_arms, self.keys.edges, self.awake_set, self.bits)

    @cached_property
    def users_graph(self) -> Array | None:
        process, size = self.instance.graph, self.instance.num_arms
        if not isinstance(process, GraphProcess):
            return None
        graph = process.probabilities(jax.random.fold_in(self.keys.edges, 0), self.keys.t)
        graph = checked_array(f"What {type(process).__name__}.probabilities returns", graph, "numbers", (size, size))
        return graph if graph.dtype == bool else graph.astype(jnp.float32)

    def loss_of(self, arm: Array, mean: Array | None) -> Array:
        if mean is not None and is_arm_by_arm(self.process):
            return self.process.sample(mean, self.keys.losses, arm)
        return super().loss_of(arm, mean)

    def loss_reader(self) -> Callable[[Array], Array]:
        if not is_arm_by_arm(self.process):
            return super().loss_reader()
        means = self.means  # worked out here, outside the caller's loop
        return lambda some: jax.vmap(self.loss_of)(some, gather(means, some))

    def _checked(self, method: str, values: ArrayLike) -> Array:
        """What a method of the loss process returned, as a float32 for each arm."""
        if not is_built_in(self.process):
            what = f"What {type(self.process).__name__}.{method} returns"
            values = checked_array(what, values, "numbers", (self.instance.num_arms,))
        return jnp.asarray(values).astype(jnp.float32)


class BanditReferee(ArmReferee):
    """Remembers only what a round was drawn from, and draws the parts that feedback needs again in the next."""

    def __init__(self, instance: BanditInstance, needs: Needs, horizon: int) -> None:
        self.instance = instance
        self.bits = row_bits(instance.graph)
        _check_pairing(instance, needs, horizon)
        losses, graph, size = instance.losses, instance.graph, instance.num_arms
        regions = listed_regions(size) if instance.gapped else instance.availability.num_regions
        if graph is None and size > SMALL:
            graph = SparseGraph.identity(size)
        problem = Problem(
            num_arms=size,
            horizon=horizon,
            num_regions=regions,
            binary=instance.binary,
            all_awake=isinstance(instance.availability, Everyone) and not instance.gapped,
            graph=_known_graph(graph, size, needs),
            max_edges=graph.leaving.most_entries(horizon) if isinstance(graph, SparseGraph) else None,
            analysis=instance.analysis if needs.analysis else None,
            feature_shape=losses.feature_shape if isinstance(losses, WithContext) else None,
            delay=instance.delay,
            own_only=instance.graph is None and not needs.all_losses,
            self_loops=instance.self_loops,
            steady_waking=instance.steady_waking,
            bounded=instance.bounded,
        )
        rule = _choose_comparator(instance, regions, horizon)
        one_graph = not isinstance(graph, GraphProcess) and getattr(graph, "ndim", 2) == 2
        super().__init__(needs, problem, rule, losses, not is_built_in(losses), one_graph, instance.ranking)
        if rule == "mean" and isinstance(losses, WithContext) and losses.best_in_words:
            self.comparator = losses.best_in_words

    def start(self, keys: RoundKeys) -> Memory:
        losses = self.instance.losses
        process = losses.start(keys.process)
        if self.watched:
            advance = partial(jax.eval_shape, lambda state: losses.advance(state, keys.process, keys.t))
            process = with_stable_types(f"{type(losses).__name__}'s state", process, advance)
        return Memory(process, self.instance.availability.draw(keys), self.empty_table())

    def draw_round(self, memory: Memory, keys: RoundKeys) -> BanditRoundState:
        process = self.instance.losses.advance(memory.process, keys.process, keys.t)
        waking = materialize(self.instance.availability.draw(keys))
        current = BanditRoundState(self, Memory(process, waking, None), keys)
        if memory.table is not None:
            current.table = memory.table.look_up(current.awake)
        return current

    def remember(self, current: BanditRoundState, charge: Charge) -> Memory:
        return current.memory._replace(table=current.table)

    def feedback(self, memory: Memory, keys: RoundKeys, action: Array, loss: Array) -> Feedback:
        return self.reveal(BanditRoundState(self, memory, keys), action, loss)


def _known_graph(graph: Graph | GraphProcess, size: int, needs: Needs) -> Graph:
    """`Problem.graph`, for a learner that is told the edge probabilities beforehand."""
    if needs.graph != "known" or isinstance(graph, GraphProcess):
        return None
    if isinstance(graph, SparseGraph):
        return graph if needs.sparse else graph.toarray().astype(jnp.float32)
    return (jnp.eye(size) if graph is None else graph).astype(jnp.float32)


def _check_pairing(instance: BanditInstance, needs: Needs, horizon: int) -> None:
    instance.losses.check_horizon(horizon)
    if (rows := instance.scheduled_rounds) is not None and rows < horizon:
        raise InputError(f"the awake table has {rows:,} rows, fewer than the horizon of {horizon:,} rounds.")
    if needs.observable and instance.hidden_arm is not None:
        raise InputError(f"it must see every arm, and no play reveals arm {instance.hidden_arm}.")


def _choose_comparator(instance: BanditInstance, regions: int | None, horizon: int) -> str:
    losses = instance.losses
    by_means = losses.stationary or (isinstance(losses, WithContext) and losses.best_in_words)
    rule = instance.comparator or ("mean" if by_means else "region")
    if rule == "region" and (regions is None or not (instance.comparator or has_few_regions(regions, horizon))):
        insisting = ', or "region" to insist' if regions else ""
        raise InputError(
            f"{regions or f'2^{instance.num_arms}'} awake sets share {horizon:,} rounds, too few each for a best arm "
            'in hindsight to mean anything. Give the Environment comparator="ranking" (for a Table), "arm" or "mean"'
            f"{insisting}."
        )
    return rule
