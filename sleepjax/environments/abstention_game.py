"""The rounds of an `Abstention` problem, in either view."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError
from sleepjax.experts.table import ExpertTable
from sleepjax.protocol.arrays import once, take
from sleepjax.protocol.game import Charge, Clock
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import below
from sleepjax.protocol.records import ExpertLayout, Feedback, Needs, Obs, Problem


@pytree
class AbstentionInstance:
    """One draw of an `Abstention` problem."""

    table: ExpertTable
    features: Any
    cost: Any
    subsets: Any
    unnested: bool = static()
    bounded: bool = static()
    replay: bool = static()

    def game(self, needs: Needs, horizon: int) -> "AbstentionGame":
        return AbstentionGame(self, needs, horizon)


class Deal(NamedTuple):
    row: Array
    pattern: Array  # which abstention functions predict on it, as a row of `ExpertTable.accepts`
    region: Array


class AbstentionGame:
    """See `sleepjax.protocol.game.Game`."""

    hindsight_regions: int | None = None

    def __init__(self, instance: AbstentionInstance, needs: Needs, horizon: int) -> None:
        _check_pairing(instance, needs, horizon)
        table = instance.table
        self.instance, self.table, self.needs, self.sleeping = instance, table, needs, needs.view == "sleeping"
        self.layout = ExpertLayout(
            functions=table.functions,
            members=table.members,
            binary=table.binary,
            exact_regions=table.exact_regions,
            unnested=instance.unnested,
            subsets=instance.subsets if needs.analysis else None,
        )
        self.num_experts = table.functions * table.members
        self.comparator = "the best of abstaining and the predicting experts, by their means in each " + (
            "region" if table.exact_regions else "coarse region"
        )
        self.problem = Problem(
            num_arms=self.num_experts + self.sleeping,
            horizon=horizon,
            num_regions=len(table.means),
            all_awake=not self.sleeping,
            cost=instance.cost,
            experts=self.layout,
        )

    def start(self, clock: Clock) -> Deal:
        return Deal(jnp.int32(0), jnp.int32(0), jnp.int32(0))

    def deal(self, previous: Deal, clock: Clock) -> Deal:
        row = clock.t - 1 if self.instance.replay else once(below(clock.losses, len(self.table.errors)))
        pattern = take(self.table.pattern, row)
        return once(Deal(row, pattern, take(self.table.region, pattern)))

    def show(self, deal: Deal, clock: Clock, last: Feedback) -> Obs:
        accepts, features = take(self.table.accepts, deal.pattern), take(self.instance.features, deal.row)
        return Obs(clock.t, clock.learner, self._awake(accepts), last, deal.region, features=features, accepts=accepts)

    def charge(self, deal: Deal, clock: Clock, action: Array) -> Charge:
        table, cost = self.table, self.instance.cost
        predicts = self._predicts(deal, action)
        in_range = (action >= 0) & (action < self.problem.num_arms)
        allowed = in_range & (predicts | (action == self.num_experts)) if self.sleeping else in_range
        loss = once(jnp.where(predicts, self._error(deal, action), cost))
        best = take(table.best, deal.pattern)
        if table.exact_regions:
            mean = jnp.where(predicts, _entry(table.means, deal.region, action % table.means.shape[1]), cost)
            regret = mean - jnp.minimum(best, cost)
        else:  # A coarse region's means do not hold on each of its inputs, so the losses themselves are compared.
            mean, regret = (
                loss,
                loss - jnp.where(best < cost, self._error(deal, take(table.leader, deal.pattern)), cost),
            )
        best_expert = (table.error_rate + cost * table.abstention_rate).min()
        return Charge(action, allowed, loss, regret, (mean - best_expert)[None], abstained=~predicts)

    def feedback(self, deal: Deal, clock: Clock, action: Array, loss: Array) -> Feedback:
        played = action >= 0
        accepts = take(self.table.accepts, deal.pattern) & played
        labelled = played if self.needs.all_losses else self._predicts(deal, action)
        errors = take(self.table.errors, deal.row)
        if self.table.members > 1:
            errors = jnp.where(labelled & accepts.any(), errors, 0)[None, :]
        else:
            errors = jnp.where(labelled & accepts, errors[self.table.predictor], 0)[:, None]
        errors = errors.astype(jnp.float32)
        seen = self._by_arm(jnp.where(accepts, labelled, played & (not self.sleeping))[:, None], played)
        losses = self._by_arm(jnp.where(accepts[:, None], errors, self.instance.cost), self.instance.cost)
        return Feedback(
            action=action,
            awake=self._awake(accepts) & played,
            seen=seen,
            losses=jnp.where(seen, losses, 0),
            seen_own=played,
            loss=loss,
            region=deal.region,
            accepts=accepts,
            labelled=labelled,
            errors=errors,
        )

    def _predicts(self, deal: Deal, action: Array) -> Array:
        is_expert = (action >= 0) & (action < self.num_experts)
        return is_expert & _entry(self.table.accepts, deal.pattern, action // self.table.members)

    def _error(self, deal: Deal, expert: Array) -> Array:
        table = self.table
        predictor = expert % table.members if table.members > 1 else take(table.predictor, expert)
        return _entry(table.errors, deal.row, predictor).astype(jnp.float32)

    def _awake(self, accepts: Array) -> Array:
        return self._by_arm(accepts[:, None], True) if self.sleeping else jnp.ones(self.num_experts, bool)

    def _by_arm(self, grid: Array, abstaining_arm: Any) -> Array:
        """A value for each arm, from one that broadcasts over (functions, members)."""
        experts = jnp.broadcast_to(grid, (self.table.functions, self.table.members)).ravel()
        return jnp.append(experts, abstaining_arm) if self.sleeping else experts


def _entry(matrix: Array, row: Array, column: Array) -> Array:
    return matrix.at[row, column].get(mode="clip", wrap_negative_indices=False)


def _check_pairing(instance: AbstentionInstance, needs: Needs, horizon: int) -> None:
    rows = len(instance.table.errors)
    if instance.replay and horizon > rows:
        raise InputError(f"the data has {rows:,} rows to replay, fewer than the horizon of {horizon:,} rounds.")
    if needs.graph or (needs.analysis and not needs.abstention):
        raise InputError("it needs a feedback graph, and under abstention what is seen depends on the input.")
    if needs.analysis and instance.subsets is None:
        raise InputError("it needs the experts' subset graph, which this instance was drawn without.")
    if needs.bounded and not instance.bounded:
        raise InputError("it needs losses in [0, 1], and the cost is above 1.")
