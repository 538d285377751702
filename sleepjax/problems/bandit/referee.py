"""The rounds of an `Environment`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import SMALL, materialize
from sleepjax.errors import InputError
from sleepjax.problems.availability import Availability, Everyone, Listed, listed_regions, region_of
from sleepjax.problems.bandit.losses import Losses, WithContext
from sleepjax.problems.edges import Edges, GraphProcess, SparseEdges, edges_of, packed_rows
from sleepjax.problems.referee import ArmReferee, RoundState, has_few_regions
from sleepjax.problems.region_table import RegionTable
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.learner import Analysis, Feedback, Needs, Problem, SelfLoops, is_built_in
from sleepjax.protocol.problem import Charge, RoundKeys
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.sparse import SparseGraph
from sleepjax.protocol.validation import checked, with_stable_types
from sleepjax.protocol.windows import gather


@pytree
class BanditInstance:
    """One draw of an `Environment`."""

    losses: Losses
    graph: Any
    availability: Availability
    analysis: Analysis | None
    best: Any  # each region's lowest mean, if known beforehand
    ranking: Any
    num_arms: int = static()
    binary: bool = static()
    bounded: bool = static()
    comparator: str | None = static()
    gapped: bool = static(default=False)  # gaps in the losses put more arms to sleep than `availability` does
    delay: int = static(default=0)
    self_loops: SelfLoops = static(default="certain")

    @property
    def length(self) -> int | None:
        """The most rounds that it can supply, if there is a limit."""
        schedule = getattr(self.availability, "schedule", None)
        return min(filter(None, [self.losses.length, None if schedule is None else len(schedule)]), default=None)

    @property
    def steady_waking(self) -> bool:
        at_random = getattr(self.availability, "schedule", None) is None and not self.gapped
        ignores_the_set = is_built_in(self.losses) or not isinstance(self.availability, Listed)
        return at_random and ignores_the_set and self.losses.num_sets is None

    def referee(self, needs: Needs, horizon: int) -> "BanditReferee":
        return BanditReferee(self, needs, horizon)


class Memory(NamedTuple):
    """All else of a round is worked out again from these and its clock."""

    process: Any  # the loss process's state
    who: Any  # the availability's draw
    table: RegionTable | None


class BanditRoundState(RoundState):
    def __init__(self, instance: BanditInstance, packed: Array | None, memory: Memory, keys: RoundKeys) -> None:
        self.instance, self.packed, self.memory, self.keys, self.table = instance, packed, memory, keys, memory.table
        self.process, self.set = instance.losses, instance.availability.region(memory.who)
        self.awake, self.region = instance.availability.awake(memory.who), self.set
        if isinstance(self.process, WithContext):
            self.features = self.process.features_in(memory.process, keys.t)
            if instance.gapped:
                self.awake &= self.process.present_in(memory.process, keys.t)
                self.region = region_of(self.awake)
        if instance.best is not None:
            self.best = take(instance.best, self.set)

    @cached_property
    def means(self) -> Array:
        return self._for_each_arm("expected", self.process.expected(self.memory.process, self.keys.t, self.set))

    @cached_property
    def losses(self) -> Array:
        return self._for_each_arm("sample", self.process.sample(self.means, self.keys.losses, arms(len(self.means))))

    @cached_property
    def edges(self) -> Edges | SparseEdges:
        graph = self.instance.graph if self.chances is None else self.chances
        return edges_of(graph, self.packed, self.instance.num_arms, self.keys.edges, self.set)

    @cached_property
    def chances(self) -> Array | None:
        process, size = self.instance.graph, self.instance.num_arms
        if not isinstance(process, GraphProcess):
            return None
        graph = process.probabilities(jax.random.fold_in(self.keys.edges, 0), self.keys.t)
        graph = checked(f"What {type(process).__name__}.probabilities returns", graph, "numbers", (size, size))
        return graph if graph.dtype == bool else graph.astype(jnp.float32)

    def loss_of(self, arm: Array, mean: Any) -> Array:
        if getattr(self.process.sample, "arm_by_arm", False):
            return self.process.sample(mean, self.keys.losses, arm)
        return super().loss_of(arm, mean)

    def losses_of(self) -> Callable[[Array], Array]:
        if not getattr(self.process.sample, "arm_by_arm", False):
            return super().losses_of()
        means = self.means
        return lambda some: jax.vmap(self.loss_of)(some, gather(means, some))

    def _for_each_arm(self, method: str, values: Any) -> Array:
        if not is_built_in(self.process):
            what = f"What {type(self.process).__name__}.{method} returns"
            values = checked(what, values, "numbers", (self.instance.num_arms,))
        return jnp.asarray(values).astype(jnp.float32)


class BanditReferee(ArmReferee):
    def __init__(self, instance: BanditInstance, needs: Needs, horizon: int) -> None:
        self.instance, self.packed, losses = instance, packed_rows(instance.graph), instance.losses
        _check_pairing(instance, needs, horizon)
        regions = listed_regions(instance.num_arms) if instance.gapped else instance.availability.num_regions
        size, graph = instance.num_arms, instance.graph
        graph = SparseGraph.identity(size) if graph is None and size > SMALL else graph
        problem = Problem(
            num_arms=instance.num_arms,
            horizon=horizon,
            num_regions=regions,
            binary=instance.binary,
            all_awake=isinstance(instance.availability, Everyone) and not instance.gapped,
            graph=_as_told(graph, size, needs) if needs.graph == "known" else None,
            max_edges=graph.leaving.most_entries(horizon) if isinstance(graph, SparseGraph) else None,
            analysis=instance.analysis if needs.analysis else None,
            feature_shape=losses.feature_shape if isinstance(losses, WithContext) else None,
            delay=instance.delay,
            own_only=instance.graph is None and not needs.all_losses,
            self_loops=instance.self_loops,
            steady_waking=instance.steady_waking,
        )
        rule = _choose_comparator(instance, regions, horizon)
        super().__init__(needs, problem, rule, losses, instance.bounded, not is_built_in(losses), instance.ranking)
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
        who: Any = materialize(self.instance.availability.draw(keys))
        current = BanditRoundState(self.instance, self.packed, Memory(process, who, None), keys)
        current.table = memory.table and memory.table.look_up(current.awake)
        return current

    def remember(self, current: BanditRoundState, charge: Charge) -> Memory:
        return current.memory._replace(table=current.table)

    def feedback(self, memory: Memory, keys: RoundKeys, action: Array, loss: Array) -> Feedback:
        return self.reveal(BanditRoundState(self.instance, self.packed, memory, keys), action, loss)


def _as_told(graph: Any, size: int, needs: Needs) -> Any:
    if isinstance(graph, SparseGraph):
        return graph if needs.sparse else graph.toarray().astype(jnp.float32)
    return (jnp.eye(size) if graph is None else graph).astype(jnp.float32)


def _check_pairing(instance: BanditInstance, needs: Needs, horizon: int) -> None:
    instance.losses.check_horizon(horizon)
    schedule = getattr(instance.availability, "schedule", None)
    if schedule is not None and len(schedule) < horizon:
        raise InputError(f"the awake table has {len(schedule):,} rows, fewer than the horizon of {horizon:,} rounds.")
    if (needs.graph == "known" or needs.analysis) and not needs.abstention:
        if isinstance(instance.graph, GraphProcess) or getattr(instance.graph, "ndim", 2) == 3:
            raise InputError("it must be told one graph beforehand, but this one changes from round to round.")
        if needs.analysis and instance.analysis is None:
            raise InputError("it needs the graph's analysis, which this instance was drawn without.")


def _choose_comparator(instance: BanditInstance, regions: int | None, horizon: int) -> str:
    by_means = instance.losses.stationary or getattr(instance.losses, "best_in_words", "")
    rule = instance.comparator or ("mean" if by_means else "region")
    if rule == "region" and (regions is None or not (instance.comparator or has_few_regions(regions, horizon))):
        raise InputError(
            f"{regions or f'2^{instance.num_arms}'} awake sets share {horizon:,} rounds, too few each for a best arm "
            'in hindsight to mean anything. Give the Environment comparator="ranking" (for a Table), "arm" or "mean"'
            + (', or "region" to insist.' if regions else ".")
        )
    return rule
