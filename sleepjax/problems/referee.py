"""How a round of arms is shown, charged and revealed, whether an `Environment` or a user's `Game` dealt it."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.errors import InputError
from sleepjax.problems.availability import MAX_LISTED_ARMS
from sleepjax.problems.edges import SparseEdges
from sleepjax.problems.feedback import check_needs, feature_faults, reveal
from sleepjax.problems.region_table import RegionTable
from sleepjax.problems.resolution import are_blurred
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Feedback, Needs, Obs, Problem
from sleepjax.protocol.problem import Cause, Charge, Round, RoundKeys
from sleepjax.protocol.sparse import MAX_DENSE_ARMS
from sleepjax.protocol.windows import gather

COMPARATORS = {
    "mean": "the best awake arm by its mean",
    "region": "each awake set's best arm in hindsight",
    "ranking": "the best awake arm by its mean over the whole table",
    "arm": "the best arm in hindsight, over the rounds in which it was awake",
}
MIN_ROUNDS_PER_REGION = 30  # with fewer, a region's best arm in hindsight is mostly luck


def has_few_regions(regions: int | None, horizon: int) -> bool:
    return regions is not None and regions <= max(1, horizon / MIN_ROUNDS_PER_REGION)


def judged(action: Array, awake: Array, all_awake: bool) -> tuple[Array, dict[Cause, Any]]:
    """The action as it counts, which is -1 if nobody is awake, and what is wrong with it."""
    anyone = jnp.bool_(True) if all_awake else awake.any()
    faults = {Cause.OUT_OF_RANGE: anyone & ((action < 0) | (action >= len(awake)))}
    faults |= {} if all_awake else {Cause.ASLEEP: anyone & ~take(awake, action)}
    return jnp.where(anyone, action, -1), faults


class RoundState:
    """A round of arms as it is being played. Subclasses may work out each part when it is first asked for."""

    keys: RoundKeys
    awake: Any
    region: Any  # the awake set's number, if the sets can be listed
    table: RegionTable | None  # numbers them for the learner, if there are too many to list
    losses: Any
    edges: Any
    means: Any = None
    shown: Any = None
    features: Any = None
    chances: Any = None  # the graph, if a user's code made it in this round
    best: Any = None  # the lowest awake mean, if it is known beforehand

    def loss_of(self, arm: Array, mean: Array | None) -> Array:
        return take(self.losses, arm)

    def losses_of(self) -> Callable[[Array], Array]:
        """A function that gives the losses of some arms, and that a loop may call."""
        return partial(gather, self.losses)

    @property
    def region_shown(self) -> Array | None:
        return self.region if self.table is None else self.table.region


class ArmReferee:
    """See `sleepjax.protocol.problem.Referee`. Subclasses deal and remember the rounds.

    Args:
        problem: with `num_regions` as the number of awake sets, if they can be listed.
        rule: a key of `COMPARATORS`.
        source: the loss process or game, whose promise `bounded` is read.
        watched: whether a user's code makes the losses, so that each round's must be checked.
    """

    def __init__(
        self, needs: Needs, problem: Problem, rule: str, source: Any, bounded: bool, watched: bool, ranking: Any = None
    ) -> None:
        check_needs(needs, problem)
        listed, num_arms = problem.num_regions, problem.num_arms
        if needs.bounded and not bounded:
            raise InputError(f"it needs losses in [0, 1], which {type(source).__name__} does not promise here.")
        if needs.regions and listed is None and needs.max_regions is None:
            raise InputError(
                f"it learns for each awake set, and {num_arms} arms that wake independently have "
                f"2^{num_arms} of them. Above {MAX_LISTED_ARMS} arms, give the learner max_regions=."
            )
        self.needs, self.rule, self.bounded, self.watched, self.ranking = needs, rule, bounded, watched, ranking
        self.capacity = needs.max_regions if needs.max_regions and (listed or 2**30) > needs.max_regions else None
        self.problem = dataclasses.replace(problem, num_regions=self.capacity or listed)
        self.comparator, self.num_rivals = COMPARATORS[rule], num_arms
        self.regret_shape: tuple[int, ...] = {"region": (listed or 0, num_arms), "arm": (1, num_arms)}.get(rule, ())

    def empty_table(self) -> RegionTable | None:
        return RegionTable.empty(self.capacity, self.problem.num_arms) if self.capacity else None

    def show(self, current: RoundState, last: Feedback) -> Obs:
        graph = _realised(current, self.needs.sparse, True) if self.needs.graph == "before" else None
        graph = current.edges.chances().astype(jnp.float32) if self.needs.graph == "chances" else graph
        return Obs(
            current.keys.t, current.keys.learner, current.awake, last, current.region_shown, graph, current.features
        )

    def charge(self, current: RoundState, action: Array) -> Charge:
        awake, all_awake = current.awake, self.problem.all_awake
        anyone = jnp.bool_(True) if all_awake else awake.any()
        action, faults = judged(action, awake, all_awake)
        mean: Any = None if current.means is None else materialize(take(current.means, action))
        loss = materialize(jnp.where(anyone, current.loss_of(action, mean), 0).astype(jnp.float32))
        ahead = mean - current.means if self.rule == "mean" else loss - current.losses
        if self.rule == "mean":
            regret = mean - (jnp.where(awake, current.means, jnp.inf).min() if current.best is None else current.best)
        elif self.rule == "ranking":
            ranks = jnp.where(awake, self.ranking, jnp.inf)
            first = ranks == ranks.min()
            regret = jnp.where(first, ahead, 0).sum() / first.sum(dtype=jnp.float32)
        elif self.rule == "arm" or all_awake:
            regret = jnp.where(awake, ahead, 0)
        else:  # A sleeping arm is charged as the worst awake one, so that it is never its region's only best.
            regret = jnp.where(awake, ahead, ahead.min(where=awake, initial=0))
        region = jnp.int32(0) if self.rule == "arm" else current.region
        faults |= self._faults_of(current, action)
        return Charge(action, loss, jnp.where(anyone, regret, 0), jnp.where(awake, ahead, 0), faults, region)

    def reveal(self, current: RoundState, action: Array, loss: Array) -> Feedback:
        """What playing `action`, at a cost of `loss`, shows of a round."""
        needs, t, edges, sightings = self.needs, current.keys.t, current.edges, None
        revealed: Any
        if needs.all_losses:
            revealed, losses = True, current.losses
        elif isinstance(edges, SparseEdges):
            sightings = edges.sightings(action, None if self.problem.all_awake else current.awake, current.losses_of())
            revealed, losses = sightings.spread()
        else:
            revealed, losses = edges.leaving(action), loss if edges.rows is None else current.losses
        if current.shown is not None:
            losses, loss, sightings = current.shown, take(current.shown, action), None
        graph = _realised(current, needs.sparse, t > 0) if needs.graph in ("before", "after") else None
        features = jnp.where(t > 0, current.features, 0) if needs.features else None
        more = {"region": current.region_shown, "graph": graph, "features": features}
        own = needs.all_losses or edges.loop(action)
        return reveal(t, action, current.awake, revealed, losses, own, loss, **more).listing(sightings)

    def round(self, current: RoundState) -> Round:
        graph = _realised(current, self.problem.num_arms > MAX_DENSE_ARMS, True)
        return Round(current.losses, current.means, current.features, current.awake, graph, current.shown)

    def _faults_of(self, current: RoundState, action: Array) -> dict[Cause, Any]:
        """What is wrong with the round itself."""
        faults = {} if current.table is None else {Cause.OVERFLOW: current.table.region < 0}
        if current.chances is not None and current.chances.dtype != bool:
            faults[Cause.BAD_GRAPH] = ~_is_bounded(take(current.chances, action)).all()
        if not self.watched:
            return faults

        def broken(holds: Any, *vectors: Array | None) -> Array:
            kept = jnp.stack([holds(vector) for vector in vectors if vector is not None]).all(0)
            return (current.awake & ~kept).any()

        faults[Cause.BAD_ROUND] = broken(jnp.isfinite, current.losses, current.shown, current.means)
        if current.features is not None:
            faults[Cause.BAD_ROUND] |= ~jnp.isfinite(current.features).all()
        faults |= feature_faults(self.needs, current.features)
        if self.problem.binary:
            faults[Cause.NOT_BINARY] = broken(lambda loss: (loss == 0) | (loss == 1), current.losses, current.shown)
        if self.bounded:
            faults[Cause.NOT_BOUNDED] = broken(_is_bounded, current.losses, current.shown, current.means)
        elif current.means is not None:
            faults[Cause.BLURRED] = are_blurred(current.means, current.awake)
        return faults


def _realised(current: RoundState, sparse: bool, shown: Any) -> Any:
    """The round's graph, empty unless `shown`. It is a matrix unless it is held `sparse` and may be given so."""
    if sparse and isinstance(current.edges, SparseEdges) and current.edges.graph.ndim == 2:
        return current.edges.lists(shown)
    return current.edges.matrix() & shown


def _is_bounded(values: Array) -> Array:
    """Whether they lie in [0, 1], give or take what rounding adds to a sum of shares."""
    return jnp.abs(values - 0.5) <= 0.5 + 2**-21
