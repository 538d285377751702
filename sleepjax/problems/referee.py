"""How a round of arms is shown, charged and revealed, whether an `Environment` or a user's `Game` drew it."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.errors import InputError
from sleepjax.problems.availability import MAX_LISTED_ARMS, RegionTable
from sleepjax.problems.feedback import check_needs, feature_faults, judge_action, reveal
from sleepjax.problems.resolution import are_blurred
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Feedback, Needs, Obs, Problem
from sleepjax.protocol.problem import Cause, Charge, Round, RoundKeys
from sleepjax.protocol.sparse import MAX_DENSE_ARMS, SparseGraph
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


class RoundState:
    """A round of arms as it is being played. Subclasses may work out each part when it is first asked for.

    Attributes:
        awake, losses, means, shown, features: as in `Round`.
        region: the awake set's number, if the sets can be listed.
        table: numbers the sets for the learner, if there are too many to list.
        graph: a `RoundGraph`.
        users_graph: the (K, K) edge probabilities, if a user's code made them in this round. They are checked.
        best: the lowest awake mean, if it is known beforehand.
    """

    keys: RoundKeys
    awake: Array
    region: Array | None
    table: RegionTable | None
    shown: Array | None = None
    features: Array | None = None
    best: Array | None = None
    # These are `Any` so that a subclass may make them cached properties.
    losses: Any
    means: Any = None
    graph: Any
    users_graph: Any = None

    def loss_of(self, arm: Array, mean: Array | None) -> Array:
        """The loss of one arm, which has this `mean`. A subclass may draw it without the others'."""
        return take(self.losses, arm)

    def loss_reader(self) -> Callable[[Array], Array]:
        """A function that gives the losses of some arms, and that a loop may call."""
        return partial(gather, self.losses)

    @property
    def region_shown(self) -> Array | None:
        return self.region if self.table is None else self.table.region


class ArmReferee:
    """A `sleepjax.protocol.problem.Referee`, but for drawing and remembering the rounds, which subclasses do.

    Args:
        problem: with `num_regions` as the number of awake sets, if they can be listed.
        rule: a key of `COMPARATORS`.
        source: the loss process or game, which a refusal names.
        watched: whether a user's code makes the losses, so that each round's must be checked.
        one_graph: whether the graph is the same in every round, if the learner must know it.
        ranking: (K,): the arms' means over the whole table, for the rule "ranking".
    """

    def __init__(
        self,
        needs: Needs,
        problem: Problem,
        rule: str,
        source: object,
        watched: bool,
        one_graph: bool,
        ranking: np.ndarray | None = None,
    ) -> None:
        check_needs(needs, problem)
        listed, num_arms = problem.num_regions, problem.num_arms
        if (needs.graph == "known" or needs.analysis) and not one_graph:
            raise InputError("it must be told one graph beforehand, but this one changes from round to round.")
        if needs.analysis and problem.analysis is None:
            raise InputError("it needs the graph's analysis: pass env.draw(key, index), without analyse=False.")
        if needs.bounded and not problem.bounded:
            name = getattr(source, "in_words", type(source).__name__)
            raise InputError(f"it needs losses in [0, 1], which {name} does not promise here.")
        if needs.regions and listed is None and needs.max_regions is None:
            raise InputError(
                f"it learns for each awake set, and {num_arms} arms that wake independently have "
                f"2^{num_arms} of them. Above {MAX_LISTED_ARMS} arms, give the learner max_regions=."
            )
        self.needs, self.rule, self.watched, self.ranking = needs, rule, watched, ranking
        fewer_than_listed = needs.max_regions is not None and (listed is None or needs.max_regions < listed)
        self.capacity = needs.max_regions if fewer_than_listed else None  # of the region table
        self.problem = dataclasses.replace(problem, num_regions=self.capacity or listed)
        self.comparator = COMPARATORS[rule]
        self.num_rivals = num_arms
        self.regret_shape: tuple[int, ...] = {"region": (listed or 0, num_arms), "arm": (1, num_arms)}.get(rule, ())

    def empty_table(self) -> RegionTable | None:
        return RegionTable.empty(self.capacity, self.problem.num_arms) if self.capacity else None

    def show(self, current: RoundState, last: Feedback) -> Obs:
        graph = None
        if self.needs.graph == "before":
            graph = current.graph.realised(self.needs.sparse)
        elif self.needs.graph == "chances":
            graph = current.graph.probabilities().astype(jnp.float32)
        keys = current.keys
        return Obs(keys.t, keys.learner, current.awake, last, current.region_shown, graph, current.features)

    def charge(self, current: RoundState, action: Array) -> Charge:
        awake, all_awake = current.awake, self.problem.all_awake
        anyone = jnp.bool_(True) if all_awake else awake.any()
        action, faults = judge_action(action, awake, all_awake)
        mean = None if current.means is None else materialize(take(current.means, action))
        loss = materialize(jnp.where(anyone, current.loss_of(action, mean), 0).astype(jnp.float32))
        if self.rule == "mean" and mean is not None:
            against_each = mean - current.means
            regret = mean - (jnp.where(awake, current.means, jnp.inf).min() if current.best is None else current.best)
        else:
            against_each = loss - current.losses
            regret = self._regret_by_losses(against_each, awake)
        region = jnp.int32(0) if self.rule == "arm" else current.region
        faults |= self._faults_of(current, action)
        return Charge(action, loss, jnp.where(anyone, regret, 0), jnp.where(awake, against_each, 0), faults, region)

    def _regret_by_losses(self, against_each: Array, awake: Array) -> Array:
        """The round's regret against the best-ranked awake arms, or else against each candidate for hindsight."""
        if self.ranking is not None:
            ranks = jnp.where(awake, self.ranking, jnp.inf)
            first = ranks == ranks.min()
            return jnp.where(first, against_each, 0).sum() / first.sum(dtype=jnp.float32)
        if self.rule == "arm" or self.problem.all_awake:
            return jnp.where(awake, against_each, 0)
        # A sleeping arm is charged as the worst awake one, so that it is never its region's only best.
        return jnp.where(awake, against_each, against_each.min(where=awake, initial=0))

    def reveal(self, current: RoundState, action: Array, loss: Array) -> Feedback:
        """What playing `action`, at a cost of `loss`, shows of a round."""
        needs, t, graph = self.needs, current.keys.t, current.graph
        sightings = None
        revealed: Array | bool
        if needs.all_losses:
            revealed, losses = True, current.losses
        elif isinstance(graph.graph, SparseGraph):
            awake = None if self.problem.all_awake else current.awake
            sightings = graph.sightings(action, awake, current.loss_reader())
            revealed, losses = sightings.spread()
        else:
            revealed = graph.revealed_by(action)
            losses = loss if graph.graph is None else current.losses  # A bandit draws no other arm's loss.
        if current.shown is not None:
            losses, loss, sightings = current.shown, take(current.shown, action), None
        more = {
            "region": current.region_shown,
            "graph": graph.realised(needs.sparse, shown=t > 0) if needs.graph in ("before", "after") else None,
            "features": jnp.where(t > 0, current.features, 0)
            if needs.features and current.features is not None
            else None,
        }
        own = needs.all_losses or graph.has_loop(action)
        return reveal(t, action, current.awake, revealed, losses, own, loss, **more).listing(sightings)

    def round(self, current: RoundState) -> Round:
        graph = current.graph.realised(allow_sparse=self.problem.num_arms > MAX_DENSE_ARMS)
        return Round(current.losses, current.means, current.features, current.awake, graph, current.shown)

    def _faults_of(self, current: RoundState, action: Array) -> dict[Cause, Array]:
        """What is wrong with the round itself."""
        faults = {} if current.table is None else {Cause.OVERFLOW: current.table.region < 0}
        if current.users_graph is not None and current.users_graph.dtype != bool:
            faults[Cause.BAD_GRAPH] = ~is_bounded(take(current.users_graph, action)).all()
        if not self.watched:
            return faults

        def fails(test: Callable[[Array], Array], *vectors: Array | None) -> Array:
            """Whether some awake arm fails the test in one of these vectors."""
            passes = jnp.stack([test(vector) for vector in vectors if vector is not None]).all(0)
            return (current.awake & ~passes).any()

        faults[Cause.BAD_ROUND] = fails(jnp.isfinite, current.losses, current.shown, current.means)
        if current.features is not None:
            faults[Cause.BAD_ROUND] |= ~jnp.isfinite(current.features).all()
        faults |= feature_faults(self.needs, current.features)
        if self.problem.binary:
            faults[Cause.NOT_BINARY] = fails(lambda loss: (loss == 0) | (loss == 1), current.losses, current.shown)
        if self.problem.bounded:
            faults[Cause.NOT_BOUNDED] = fails(is_bounded, current.losses, current.shown, current.means)
        elif current.means is not None:
            faults[Cause.BLURRED] = are_blurred(current.means, current.awake)
        return faults


def is_bounded(values: Array) -> Array:
    """Whether they lie in [0, 1], give or take what rounding adds to a sum of shares."""
    return jnp.abs(values - 0.5) <= 0.5 + 2**-21
