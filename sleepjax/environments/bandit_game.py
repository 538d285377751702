"""The rounds of an `Environment`."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.environments.availability import MAX_LISTED_ARMS, Availability, Everyone
from sleepjax.environments.edges import Edges, GraphProcess, packed_rows
from sleepjax.environments.losses import Losses
from sleepjax.environments.region_table import RegionTable
from sleepjax.errors import InputError
from sleepjax.protocol.analysis import Analysis
from sleepjax.protocol.arrays import arms, once, take
from sleepjax.protocol.game import Charge, Clock
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.records import Feedback, Needs, Obs, Problem

COMPARATORS = {
    "mean": "the best awake arm by its mean",
    "region": "each awake set's best arm in hindsight",
    "ranking": "the best awake arm by its mean over the whole table",
}
MIN_ROUNDS_PER_REGION = 30  # with fewer, a region's best arm in hindsight is mostly luck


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

    def game(self, needs: Needs, horizon: int) -> "BanditGame":
        return BanditGame(self, needs, horizon)


class Deal(NamedTuple):
    losses: Any  # the loss process's state
    who: Any  # the availability's draw
    table: RegionTable | None


class BanditGame:
    """See `sleepjax.protocol.game.Game`."""

    def __init__(self, instance: BanditInstance, needs: Needs, horizon: int) -> None:
        self.instance, self.needs, self.who = instance, needs, instance.availability
        listed, self.packed = self.who.num_regions, packed_rows(instance.graph)
        _check_pairing(instance, needs, horizon)
        self.rule = _choose_comparator(instance, horizon)
        self.comparator = COMPARATORS[self.rule]
        self.hindsight_regions = listed if self.rule == "region" else None
        self.capacity = needs.max_regions if needs.max_regions and (listed or 2**30) > needs.max_regions else None
        known = jnp.eye(instance.num_arms) if instance.graph is None and needs.graph == "known" else instance.graph
        self.problem = Problem(
            num_arms=instance.num_arms,
            horizon=horizon,
            num_regions=self.capacity or listed,
            binary=instance.binary,
            all_awake=isinstance(self.who, Everyone),
            graph=known.astype(jnp.float32) if needs.graph == "known" else None,
            analysis=instance.analysis if needs.analysis else None,
        )

    def start(self, clock: Clock) -> Deal:
        table = RegionTable.empty(self.capacity, self.problem.num_arms) if self.capacity else None
        return Deal(self.instance.losses.start(clock.losses), self.who.draw(clock), table)

    def deal(self, previous: Deal, clock: Clock) -> Deal:
        who: Any = once(self.who.draw(clock))
        table = previous.table and previous.table.look_up(self.who.awake(who))
        return Deal(self.instance.losses.advance(previous.losses, clock.losses, clock.t), who, table)

    def show(self, deal: Deal, clock: Clock, last: Feedback) -> Obs:
        graph = self._edges(deal, clock).matrix() if self.needs.graph == "before" else None
        return Obs(clock.t, clock.learner, self.who.awake(deal.who), last, self._region_shown(deal), graph)

    def charge(self, deal: Deal, clock: Clock, action: Array) -> Charge:
        awake, region, means = self.who.awake(deal.who), self.who.region(deal.who), self._means(deal, clock)
        anyone = jnp.bool_(True) if self.problem.all_awake else awake.any()
        in_range = (action >= 0) & (action < len(awake))
        allowed = in_range if self.problem.all_awake else (in_range & take(awake, action)) | ~anyone
        action = jnp.where(anyone, action, -1)
        mean = once(take(means, action))
        loss = once(jnp.where(anyone, self.instance.losses.sample(mean, clock.losses, action), 0).astype(jnp.float32))
        if self.rule == "mean":
            ahead, best = mean - means, self.instance.best
            regret = mean - (jnp.where(awake, means, jnp.inf).min() if best is None else take(best, region))
        else:
            ahead = loss - self._losses(deal, clock)
            if self.rule == "ranking":
                ranks = jnp.where(awake, self.instance.ranking, jnp.inf)
                first = ranks == ranks.min()
                regret = jnp.where(first, ahead, 0).sum() / first.sum(dtype=jnp.float32)
            else:  # A sleeping arm is charged as the worst awake one, so that it is never its region's only best.
                regret = ahead if self.problem.all_awake else jnp.where(awake, ahead, ahead.min(where=awake, initial=0))
        overflow = deal.table is not None and deal.table.region < 0
        regret, ahead = jnp.where(anyone, regret, 0), jnp.where(awake, ahead, 0)
        return Charge(action, allowed, loss, regret, ahead, region, overflow=overflow)

    def feedback(self, deal: Deal, clock: Clock, action: Array, loss: Array) -> Feedback:
        awake, edges = self.who.awake(deal.who), self._edges(deal, clock)
        if self.needs.all_losses:
            seen, seen_own = awake & (action >= 0), action >= 0
        else:
            seen, seen_own = edges.leaving(action) & awake, edges.loop(action)
        only_own = edges.rows is None and not self.needs.all_losses
        return Feedback(
            action=action,
            awake=awake & (clock.t > 0),
            seen=seen,
            losses=jnp.where(seen, loss if only_own else self._losses(deal, clock), 0),
            seen_own=seen_own,
            loss=jnp.where(seen_own, loss, 0),
            region=self._region_shown(deal),
            graph=edges.matrix() & (clock.t > 0) if self.needs.graph in ("before", "after") else None,
        )

    def _means(self, deal: Deal, clock: Clock) -> Array:
        means = jnp.asarray(self.instance.losses.expected(deal.losses, clock.t, self.who.region(deal.who)))
        if means.shape != (self.problem.num_arms,):
            raise InputError(f"The losses have {self.problem.num_arms} arms, but their means have shape {means.shape}.")
        return means.astype(jnp.float32)

    def _losses(self, deal: Deal, clock: Clock) -> Array:
        means = self._means(deal, clock)
        return self.instance.losses.sample(means, clock.losses, arms(len(means))).astype(jnp.float32)

    def _edges(self, deal: Deal, clock: Clock) -> Edges:
        region = self.who.region(deal.who)
        return Edges.of(self.instance.graph, self.packed, self.problem.num_arms, clock.edges, clock.t, region)

    def _region_shown(self, deal: Deal) -> Array | None:
        return self.who.region(deal.who) if deal.table is None else deal.table.region


def _check_pairing(instance: BanditInstance, needs: Needs, horizon: int) -> None:
    schedule = getattr(instance.availability, "schedule", None)
    for name, length in ("loss", instance.losses.length), ("awake", None if schedule is None else len(schedule)):
        if length is not None and length < horizon:
            raise InputError(f"the {name} table has {length:,} rows, fewer than the horizon of {horizon:,} rounds.")
    if needs.abstention:
        raise InputError("it is defined only for sj.Abstention.")
    if needs.bounded and not instance.bounded:
        raise InputError(f"it needs losses in [0, 1], which {type(instance.losses).__name__} does not promise here.")
    if needs.regions and instance.availability.num_regions is None and needs.max_regions is None:
        raise InputError(
            f"it learns for each awake set, and {instance.num_arms} arms that wake independently have "
            f"2^{instance.num_arms} of them. Above {MAX_LISTED_ARMS} arms, give the learner max_regions=."
        )
    if needs.graph == "known" or needs.analysis:
        if isinstance(instance.graph, GraphProcess) or getattr(instance.graph, "ndim", 2) == 3:
            raise InputError("it must be told one graph beforehand, but this one changes from round to round.")
        if needs.analysis and instance.analysis is None:
            raise InputError("it needs the graph's analysis, which this instance was drawn without.")


def _choose_comparator(instance: BanditInstance, horizon: int) -> str:
    rule = instance.comparator or ("mean" if instance.losses.stationary else "region")
    regions = instance.availability.num_regions
    sparse = regions is None or (instance.comparator is None and regions > max(1, horizon / MIN_ROUNDS_PER_REGION))
    if rule == "region" and sparse:
        raise InputError(
            f"{regions or f'2^{instance.num_arms}'} awake sets share {horizon:,} rounds, too few each for a best arm "
            'in hindsight to mean anything. Give the Environment comparator="ranking" (for a Table) or "mean"'
            + (', or "region" to insist.' if regions else ".")
        )
    return rule
