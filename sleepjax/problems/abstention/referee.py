"""The rounds of an `Abstention` problem, in either view."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.compiler.primitives import materialize
from sleepjax.errors import InputError
from sleepjax.experts.table import LEVELS, ExpertTable
from sleepjax.problems.feedback import ExpertView, check_needs, feature_faults
from sleepjax.problems.rows import Place, check_one_pass, pass_length
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import ExpertLayout, Feedback, Needs, Obs, Problem
from sleepjax.protocol.problem import Cause, Charge, Round, RoundKeys
from sleepjax.protocol.pytrees import pytree, static


@pytree
class AbstentionInstance:
    """One draw of an `Abstention` problem."""

    table: ExpertTable
    features: Any
    cost: Any  # a number, or one for each row
    least_loss: Any  # the best single expert's mean
    subsets: Any
    unnested: bool = static()
    bounded: bool = static()
    order: str = static()

    @property
    def length(self) -> int | None:
        return pass_length(self.order, len(self.table.errors))

    def referee(self, needs: Needs, horizon: int) -> "AbstentionReferee":
        return AbstentionReferee(self, needs, horizon)


class Row(NamedTuple):
    """All that is remembered of a round."""

    place: Place
    pattern: Array  # which abstention functions predict on it, as a row of `ExpertTable.accepts`
    region: Array
    predicted: Any = False

    @property
    def number(self) -> Array:
        return self.place.row


class AbstentionReferee:
    """See `sleepjax.protocol.problem.Referee`. A deal is a row and its clock.

    Rows that are drawn at random are compared by the data set's means. Rows that are replayed need not be like the
    rest of the data, so they are compared with what was best on those very rows.
    """

    def __init__(self, instance: AbstentionInstance, needs: Needs, horizon: int) -> None:
        table = instance.table
        self.instance, self.table, self.needs = instance, table, needs
        self.replay, shows_levels = instance.order == "given", needs.confidence and table.levels is not None
        layout = ExpertLayout(
            functions=table.functions,
            members=table.members,
            binary=table.binary,
            exact_regions=table.exact_regions,
            unnested=instance.unnested,
            subsets=instance.subsets if needs.analysis else None,
            fixed_cost=jnp.ndim(instance.cost) == 0,
            levels=(table.errors.shape[1], LEVELS) if shows_levels else None,
        )
        # A mean holds for a choice only if the region says all that the learner was told of the input.
        self.by_means = table.exact_regions and not (shows_levels or needs.features)
        self.view = ExpertView(layout, needs.view == "sleeping")
        self.problem = Problem(
            num_arms=self.view.num_arms,
            horizon=horizon,
            num_regions=len(table.means),
            all_awake=not self.view.sleeping,
            cost=instance.cost if layout.fixed_cost else instance.cost.mean(),
            experts=layout,
            feature_shape=instance.features.shape[1:],
            steady_waking=True,  # Too many experts to pair; the learners for abstention go by regions instead.
        )
        check_needs(needs, self.problem)
        _check_pairing(instance, needs, horizon)
        how = "in hindsight" if self.replay else "by their means"
        where = "region" if table.exact_regions else "coarse region"
        self.comparator = f"the best of abstaining and the predicting experts, {how} in each {where}"
        candidates = max(layout.error_shape) + 1
        self.regret_shape: tuple[int, ...] = (len(table.means), candidates) if self.replay else ()
        self.num_rivals = self.view.num_experts if self.replay else 1

    def start(self, keys: RoundKeys) -> Row:
        return Row(
            Place.first(self.instance.order, len(self.table.errors)), jnp.int32(0), jnp.int32(0), jnp.bool_(False)
        )

    def draw_round(self, memory: Row, keys: RoundKeys) -> tuple[Row, RoundKeys]:
        place = memory.place.next(self.instance.order, len(self.table.errors), keys.losses, keys.t)
        pattern = materialize(take(self.table.pattern, place.row))
        region = pattern if self.table.members > 1 else materialize(take(self.table.region, pattern))
        return Row(place, pattern, region), keys

    def show(self, current: tuple[Row, RoundKeys], last: Feedback) -> Obs:
        row, keys = current
        accepts, features = self._accepts(row), take(self.instance.features, row.number)
        shown = {"features": features, "accepts": accepts, "cost": self._cost(row)}
        shown |= {"graph": self.view.graph(accepts).astype(jnp.float32)} if self.needs.graph else {}
        if self.view.layout.levels:
            shown |= {"levels": self._levels(row), "offers": take(self.table.offers, row.pattern).astype(jnp.int32)}
        return Obs(keys.t, keys.learner, self.view.awake(accepts), last, row.region, **shown)

    def charge(self, current: tuple[Row, RoundKeys], action: Array) -> Charge:
        row, cost = current[0], self._cost(current[0])
        predicts = materialize(self._predicts(row, action))
        faults = {Cause.OUT_OF_RANGE: (action < 0) | (action >= self.problem.num_arms)}
        faults |= {Cause.ASLEEP: ~predicts & (action != self.view.num_experts)} if self.view.sleeping else {}
        faults |= feature_faults(self.needs, take(self.instance.features, row.number))
        loss = materialize(jnp.where(predicts, self._error(row, action), cost))
        regrets = self._in_hindsight(row, loss) if self.replay else self._by_means(row, action, predicts, loss)
        return Charge(action, loss, *regrets, faults, row.region, abstained=~predicts)

    def remember(self, current: tuple[Row, RoundKeys], charge: Charge) -> Row:
        return current[0]._replace(predicted=~charge.abstained)

    def feedback(self, memory: Row, keys: RoundKeys, action: Array, loss: Array) -> Feedback:
        row, t = memory, keys.t
        labelled = self.needs.all_losses or row.predicted
        features = jnp.where(t > 0, take(self.instance.features, row.number), 0) if self.needs.features else None
        parts = self._accepts(row), labelled, self._errors(row), self._cost(row)
        more: dict[str, Any] = {"region": row.region, "features": features}
        if self.view.layout.levels:
            more |= {"levels": self._levels(row), "model_losses": take(self.table.errors, row.number)}
        return self.view.feedback(t, action, *parts, loss, played=t > 0, **more)

    def round(self, current: tuple[Row, RoundKeys]) -> Round:
        row, cost = current[0], self._cost(current[0])
        accepts = self._accepts(row)
        losses = self.view.losses(accepts, self._errors(row), cost)
        known = self.table.exact_regions and not self.replay
        means = self.view.losses(accepts, take(self.table.means, row.region), cost) if known else None
        return Round(losses, means, take(self.instance.features, row.number), self.view.awake(accepts))

    def _by_means(self, row: Row, action: Array, predicts: Array, loss: Array) -> tuple[Array, Array]:
        table, cost = self.table, self._cost(row)
        best = take(table.best, row.pattern)
        if self.by_means:
            mean = jnp.where(predicts, _entry(table.means, row.region, _divided(action, table.means.shape[1])[1]), cost)
            regret = mean - jnp.minimum(best, cost)
        else:  # the losses themselves are compared
            mean = loss
            regret = loss - jnp.where(best < cost, self._error(row, take(table.leader, row.pattern)), cost)
        return regret, (mean - self.instance.least_loss)[None]

    def _in_hindsight(self, row: Row, loss: Array) -> tuple[Array, Array]:
        accepts, errors, cost = self._accepts(row), self._errors(row).astype(jnp.float32), self._cost(row)
        candidates = jnp.append(jnp.where(accepts.any() if self.table.members > 1 else accepts, errors, cost), cost)
        return loss - candidates, loss - self.view.losses(accepts, errors, cost)[: self.view.num_experts]

    def _cost(self, row: Row) -> Array:
        return self.instance.cost if self.view.layout.fixed_cost else take(self.instance.cost, row.number)

    def _levels(self, row: Row) -> Array:
        return take(self.table.levels, row.number).astype(jnp.int32)

    def _accepts(self, row: Row) -> Array:
        return take(self.table.accepts, row.pattern)

    def _errors(self, row: Row) -> Array:
        """The losses of the members, or if there is one, of each function's predictor."""
        errors = take(self.table.errors, row.number)
        return errors if self.table.members > 1 else errors[self.table.predictor]

    def _predicts(self, row: Row, action: Array) -> Array:
        is_expert = (action >= 0) & (action < self.view.num_experts)
        return is_expert & _entry(self.table.accepts, row.pattern, _divided(action, self.table.members)[0])

    def _error(self, row: Row, expert: Array) -> Array:
        table = self.table
        predictor = _divided(expert, table.members)[1] if table.members > 1 else take(table.predictor, expert)
        return _entry(table.errors, row.number, predictor).astype(jnp.float32)


def _divided(action: Array, count: int) -> tuple[Array, Array]:
    """`divmod`, without its work on signs. A negative action is a fault, whatever it is charged."""
    return lax.div(action, jnp.int32(count)), lax.rem(action, jnp.int32(count))


def _entry(matrix: Array, row: Array, column: Array) -> Array:
    return matrix.at[row, column].get(mode="clip", wrap_negative_indices=False)


def _check_pairing(instance: AbstentionInstance, needs: Needs, horizon: int) -> None:
    check_one_pass(instance.order, len(instance.table.errors), horizon)
    if needs.analysis and instance.subsets is None:
        raise InputError("it needs the experts' subset graph, which this instance was drawn without.")
    if needs.bounded and not instance.bounded:
        raise InputError("it needs losses in [0, 1], and the cost is above 1.")
