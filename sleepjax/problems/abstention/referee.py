"""The rounds of an `Abstention` problem: draw a row, show who predicts on it, and charge the action."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sleepjax.compiler.primitives import computed_after, materialize
from sleepjax.errors import InputError
from sleepjax.experts.table import LEVELS, ExpertTable
from sleepjax.problems.feedback import check_needs, feature_faults, reveal_experts
from sleepjax.problems.rows import Place, check_one_pass, pass_length
from sleepjax.protocol.arrays import take
from sleepjax.protocol.experts import ExpertLayout
from sleepjax.protocol.learner import Feedback, Needs, Obs, Problem
from sleepjax.protocol.problem import Cause, Charge, Round, RoundKeys
from sleepjax.protocol.pytrees import PyTree, pytree, static


@pytree
class AbstentionInstance:
    """One draw of an `Abstention` problem.

    Attributes:
        table: what the experts do on each row.
        features: (rows, d).
        cost: (), or (rows,) if each row has its own.
        least_loss: (), the best single expert's mean loss.
        subsets, unnested: those of `ExpertLayout`, if the draw was analysed.
        bounded: no cost is above 1.
        order: how a run meets the rows: one of `ORDERS`.
    """

    table: ExpertTable
    features: np.ndarray
    cost: np.ndarray | np.float32
    least_loss: np.float32
    subsets: np.ndarray | None
    unnested: bool = static()
    bounded: bool = static()
    order: str = static()

    @property
    def length(self) -> int | None:
        return pass_length(self.order, len(self.table.errors))

    def referee(self, needs: Needs, horizon: int) -> "AbstentionReferee":
        return AbstentionReferee(self, needs, horizon)


class Row(NamedTuple):
    """The state carried between rounds. The rest of a round is read from the table again.

    Attributes:
        place: the row's number, and what the order needs to find the next.
        pattern: (), which abstention functions predict on it, as a row of `ExpertTable.accepts`.
        region: ().
        predicted: (), whether the action was a prediction, once it has been charged.
        deferrals: what has been seen of a hidden cost, if there is one.
    """

    place: Place
    pattern: Array
    region: Array
    predicted: Array | bool = False
    deferrals: PyTree = None

    @property
    def number(self) -> Array:
        return self.place.row


class AbstentionReferee:
    """Plays an `AbstentionInstance`. See `sleepjax.protocol.problem.Referee`.

    Rows that are drawn at random are compared by the data set's means. Rows that are replayed need not be like the
    rest of the data, so they are compared with what was best on those very rows.
    """

    def __init__(self, instance: AbstentionInstance, needs: Needs, horizon: int) -> None:
        self.instance = instance
        self.table = table = instance.table
        self.needs = needs
        self.replay = instance.order == "given"
        self.fixed_cost = jnp.ndim(instance.cost) == 0
        self.shows_levels = needs.confidence and table.levels is not None
        # A mean holds for a choice only if the region says all that the learner was told of the input.
        self.by_means = table.exact_regions and not (self.shows_levels or needs.features)

        self.layout = layout = ExpertLayout(
            functions=table.functions,
            members=table.members,
            sleeping=needs.view == "sleeping",
            binary=table.binary,
            exact_regions=table.exact_regions,
            unnested=instance.unnested,
            subsets=instance.subsets if needs.analysis else None,
            fixed_cost=self.fixed_cost,
            levels=(table.errors.shape[1], LEVELS) if self.shows_levels else None,
        )
        self.problem = Problem(
            num_arms=layout.num_arms,
            horizon=horizon,
            num_regions=len(table.means),
            all_awake=not layout.sleeping,
            cost=instance.cost if self.fixed_cost else instance.cost.mean(),
            experts=layout,
            feature_shape=instance.features.shape[1:],
            steady_waking=True,  # Too many experts to pair; the learners for abstention go by regions instead.
            bounded=instance.bounded,
        )
        check_needs(needs, self.problem)
        _check_pairing(instance, needs, horizon)

        how = "in hindsight" if self.replay else "by their means"
        where = "region" if table.exact_regions else "coarse region"
        self.comparator = f"the best of abstaining and the predicting experts, {how} in each {where}"
        candidates = max(layout.error_shape) + 1
        self.regret_shape: tuple[int, ...] = (len(table.means), candidates) if self.replay else ()
        self.num_rivals = self.layout.num_experts if self.replay else 1

    def start(self, keys: RoundKeys) -> Row:
        place = Place.first(self.instance.order, len(self.table.errors))
        return Row(place, pattern=jnp.int32(0), region=jnp.int32(0), predicted=jnp.bool_(False))

    def draw_round(self, memory: Row, keys: RoundKeys) -> tuple[Row, RoundKeys]:
        place = memory.place.next(self.instance.order, len(self.table.errors), keys.losses, keys.t)
        pattern = materialize(take(self.table.pattern, place.row))
        is_factored = self.table.members > 1  # Each pattern is then a region.
        region = pattern if is_factored else materialize(take(self.table.region, pattern))
        return Row(place, pattern, region), keys

    def show(self, current: tuple[Row, RoundKeys], last: Feedback) -> Obs:
        row, keys = current
        accepts = self._accepts(row)
        last = dataclasses.replace(last, errors=computed_after(row.pattern, last.errors))  # Both tables can be large.
        return Obs(
            t=keys.t,
            key=keys.learner,
            awake=self.layout.awake(accepts),
            last=last,
            region=row.region,
            graph=self.layout.graph(accepts).astype(jnp.float32) if self.needs.graph else None,
            features=self._features(row),
            accepts=accepts,
            cost=self._cost(row),
            levels=self._levels(row),
            offers=take(self.table.offers, row.pattern).astype(jnp.int32) if self.shows_levels else None,
        )

    def charge(self, current: tuple[Row, RoundKeys], action: Array) -> Charge:
        row, _ = current
        predicts = materialize(self._predicts(row, action))
        faults = {Cause.OUT_OF_RANGE: (action < 0) | (action >= self.problem.num_arms)}
        if self.layout.sleeping:
            faults[Cause.ASLEEP] = ~predicts & (action != self.layout.num_experts)
        faults |= feature_faults(self.needs, self._features(row))
        loss = materialize(jnp.where(predicts, self._error(row, action), self._cost(row)))
        if self.replay:
            regret, expert_regret = self._regrets_in_hindsight(row, loss)
        else:
            regret, expert_regret = self._regrets_by_means(row, action, predicts, loss)
        return Charge(action, loss, regret, expert_regret, faults, row.region, abstained=~predicts)

    def remember(self, current: tuple[Row, RoundKeys], charge: Charge) -> Row:
        row, _ = current
        return row._replace(predicted=~charge.abstained)

    def feedback(self, memory: Row, keys: RoundKeys, action: Array, loss: Array) -> Feedback:
        row, played = memory, keys.t > 0
        labelled = self.needs.all_losses or row.predicted
        more = {
            "region": row.region,
            "features": jnp.where(played, self._features(row), 0) if self.needs.features else None,
        }
        if self.shows_levels:
            more |= {"levels": self._levels(row), "model_losses": take(self.table.errors, row.number)}
        accepts, errors, cost = self._accepts(row), self._errors(row), self._cost(row)
        return reveal_experts(self.layout, keys.t, action, accepts, labelled, errors, cost, loss, played=played, **more)

    def round(self, current: tuple[Row, RoundKeys]) -> Round:
        row, _ = current
        accepts, cost = self._accepts(row), self._cost(row)
        losses = self.layout.losses(accepts, self._errors(row), cost)
        has_means = self.table.exact_regions and not self.replay
        expected = self._expected_cost(row, cost)
        means = self.layout.losses(accepts, take(self.table.means, row.region), expected) if has_means else None
        return Round(losses, means, self._features(row), self.layout.awake(accepts))

    def _regrets_by_means(self, row: Row, action: Array, predicts: Array, loss: Array) -> tuple[Array, Array]:
        """Against the choice with the lowest mean in the region, and against the expert with the lowest of all."""
        table, cost = self.table, self._cost(row)
        best, expected = take(table.best, row.pattern), self._expected_cost(row, cost)
        if self.by_means:
            column = _remainder(action, table.means.shape[1])
            paid = jnp.where(predicts, _entry(table.means, row.region, column), expected)
            regret = paid - jnp.minimum(best, expected)
        else:  # The means choose the comparator, and the losses themselves are compared.
            paid = loss
            regret = paid - jnp.where(best < expected, self._error(row, take(table.leader, row.pattern)), cost)
        return regret, (paid - self.instance.least_loss)[None]

    def _regrets_in_hindsight(self, row: Row, loss: Array) -> tuple[Array, Array]:
        """Against each of the region's candidates, the last of which always abstains, and against each expert."""
        accepts, cost = self._accepts(row), self._cost(row)
        errors = self._errors(row).astype(jnp.float32)
        predicting = accepts.any() if self.table.members > 1 else accepts
        candidates = jnp.append(jnp.where(predicting, errors, cost), cost)
        experts = self.layout.losses(accepts, errors, cost)[: self.layout.num_experts]
        return loss - candidates, loss - experts

    def _features(self, row: Row) -> Array:
        return take(self.instance.features, row.number)

    def _cost(self, row: Row) -> Array:
        return jnp.asarray(self.instance.cost) if self.fixed_cost else take(self.instance.cost, row.number)

    def _expected_cost(self, row: Row, cost: Array) -> Array:
        """What the comparator expects of abstaining on a row with this `cost`, all of which is known beforehand."""
        return cost

    def _levels(self, row: Row) -> Array | None:
        return take(self.table.levels, row.number).astype(jnp.int32) if self.shows_levels else None

    def _accepts(self, row: Row) -> Array:
        return take(self.table.accepts, row.pattern)

    def _errors(self, row: Row) -> Array:
        """The losses of the members, or if there is one, of each function's predictor."""
        errors = take(self.table.errors, row.number)
        return errors if self.table.members > 1 else errors[self.table.predictor]

    def _predicts(self, row: Row, action: Array) -> Array:
        is_expert = (action >= 0) & (action < self.layout.num_experts)
        function = lax.div(action, jnp.int32(self.table.members))
        return is_expert & _entry(self.table.accepts, row.pattern, function)

    def _error(self, row: Row, expert: Array) -> Array:
        """What one expert loses if it predicts, read without the others' losses."""
        table = self.table
        predictor = _remainder(expert, table.members) if table.members > 1 else take(table.predictor, expert)
        return _entry(table.errors, row.number, predictor).astype(jnp.float32)


def _remainder(action: Array, count: int) -> Array:
    """`action % count`, without its work on signs. A negative action is a fault, whatever it is charged."""
    return lax.rem(action, jnp.int32(count))


def _entry(matrix: Array, row: Array, column: Array) -> Array:
    return matrix.at[row, column].get(mode="clip", wrap_negative_indices=False)


def _check_pairing(instance: AbstentionInstance, needs: Needs, horizon: int) -> None:
    check_one_pass(instance.order, len(instance.table.errors), horizon)
    if needs.analysis and instance.subsets is None:
        raise InputError("it needs the experts' subset graph, which this instance was drawn without.")
    if needs.bounded and not instance.bounded:
        raise InputError("it needs losses in [0, 1], and the cost is above 1.")
