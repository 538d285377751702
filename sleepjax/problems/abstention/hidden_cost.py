"""Abstention in which part of the cost is learned only by paying it, as with the mistakes of a person who is asked.

In place of that part, `obs.cost` holds a lower confidence bound on its mean in the input's region. After n deferrals in
the region's v rounds, with a mean m, the bound is m - sqrt(2 m ln(v / n) / n), or 0 before the first. It is Chernoff's
for costs in [0, 1], and sinks while the learner predicts, so a learner that goes by it always tries deferring again.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.errors import InputError
from sleepjax.problems.abstention.referee import AbstentionInstance, AbstentionReferee, Row
from sleepjax.protocol.arrays import add_at, take
from sleepjax.protocol.learner import Feedback, Needs, Obs
from sleepjax.protocol.problem import Charge, RoundKeys
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.sums import Sum


@pytree
class HiddenCostInstance(AbstentionInstance):
    """A draw whose `cost`, which is what abstaining pays on each row, is the sum of two parts.

    Attributes:
        known: (rows,), the part that is shown before acting.
        hidden: (rows,), the rest, in [0, 1].
        hidden_means: (regions,), the mean of that.
    """

    known: np.ndarray
    hidden: np.ndarray
    hidden_means: np.ndarray

    @staticmethod
    def of(paid: AbstentionInstance, known: np.ndarray | np.float32, hidden: np.ndarray) -> "HiddenCostInstance":
        table = paid.table
        totals = np.bincount(table.region[table.pattern], hidden, len(table.means))
        return HiddenCostInstance(
            **vars(paid),
            known=np.broadcast_to(known, hidden.shape),
            hidden=hidden,
            hidden_means=(totals / np.maximum(table.rows_per_region, 1)).astype(np.float32),
        )

    def referee(self, needs: Needs, horizon: int) -> "HiddenCostReferee":
        return HiddenCostReferee(self, needs, horizon)


class Deferrals(NamedTuple):
    """What a run has seen of the hidden costs.

    Attributes:
        visits, count, total: (regions,): the rounds, those that were deferred, and the sum of their hidden costs.
        shown: (), the latest round's `obs.cost`.
    """

    visits: Array
    count: Array  # type: ignore[assignment]
    total: Sum
    shown: Array

    def lower_bound(self, region: Array) -> Array:
        n = jnp.maximum(take(self.count, region), 1).astype(jnp.float32)
        visits = take(self.visits, region).astype(jnp.float32) + 1
        mean = take(self.total.value, region) / n
        return jnp.maximum(mean - jnp.sqrt(2 * mean * jnp.log(visits / n) / n), 0)


class HiddenCostReferee(AbstentionReferee):
    """Plays a `HiddenCostInstance`. The comparator knows each region's mean hidden cost, and no row's own."""

    instance: HiddenCostInstance

    def __init__(self, instance: HiddenCostInstance, needs: Needs, horizon: int) -> None:
        if needs.all_losses or (needs.abstention and needs.view == "experts"):
            raise InputError(
                "it must be told what abstaining would have cost after it predicts, and a hidden_cost is shown only "
                "on deferring. Use sj.KLABS or sj.UCBABS."
            )
        super().__init__(instance, needs, horizon)
        self.problem = dataclasses.replace(self.problem, cost=instance.known.mean())

    def start(self, keys: RoundKeys) -> Row:
        zeros = jnp.zeros(len(self.table.means), jnp.int32)
        return super().start(keys)._replace(deferrals=Deferrals(zeros, zeros, Sum.zeros(len(zeros)), jnp.float32(0)))

    def draw_round(self, memory: Row, keys: RoundKeys) -> tuple[Row, RoundKeys]:
        row, keys = super().draw_round(memory, keys)
        shown = take(self.instance.known, row.number) + memory.deferrals.lower_bound(row.region)
        return row._replace(deferrals=memory.deferrals._replace(shown=shown)), keys

    def show(self, current: tuple[Row, RoundKeys], last: Feedback) -> Obs:
        row, _ = current
        obs = super().show(current, last)
        predicts = self._predicting_arms(row)
        graph = (predicts[:, None] == predicts[None]).astype(jnp.float32) if self.needs.graph else None
        return dataclasses.replace(obs, cost=row.deferrals.shown, graph=graph)

    def remember(self, current: tuple[Row, RoundKeys], charge: Charge) -> Row:
        row = super().remember(current, charge)
        deferred_in = jnp.where(row.predicted, -1, row.region)
        deferrals = row.deferrals._replace(
            visits=add_at(row.deferrals.visits, row.region, 1),
            count=add_at(row.deferrals.count, deferred_in, 1),
            total=row.deferrals.total.add_at(deferred_in, take(self.instance.hidden, row.number)),
        )
        return row._replace(deferrals=deferrals)

    def feedback(self, memory: Row, keys: RoundKeys, action: Array, loss: Array) -> Feedback:
        """A prediction shows the predicting arms alone. What deferring paid is the round's `loss`."""
        last = super().feedback(memory, keys, action, loss)
        seen = last.seen & (self._predicting_arms(memory) == memory.predicted)
        return dataclasses.replace(last, seen=seen, losses=jnp.where(seen, last.losses, 0), cost=memory.deferrals.shown)

    def _expected_cost(self, row: Row, cost: Array) -> Array:
        return take(self.instance.known, row.number) + take(self.instance.hidden_means, row.region)

    def _predicting_arms(self, row: Row) -> Array:
        return self.layout.by_arm(self._accepts(row)[:, None], False)
