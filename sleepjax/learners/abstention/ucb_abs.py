"""UCB-ABS: abstention as sleeping experts."""

from typing import NamedTuple

from jax import Array

from sleepjax.learners.abstention.label_tally import add_label, least_predicting, predict_or_abstain, start_labels
from sleepjax.learners.rules.optimism import Optimistic
from sleepjax.learners.rules.tally import Tally, lower_bound
from sleepjax.protocol.arrays import take
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.records import Needs, Obs, Problem


class State(NamedTuple):
    tables: Tally
    cost: Array


@pytree
class UCBABS(Optimistic):
    """In each region, follow the leader while its mean - sqrt(beta ln t / n) is below the cost; otherwise abstain.

    n counts the region's labels from 1, and a label updates every predicting expert.

    Reference: Cortes et al. 2019, Algorithm 3.
    """

    label = "UCB-ABS"
    needs = Needs(abstention=True, regions=True)

    def init(self, problem: Problem) -> State:
        return State(start_labels(problem, count=1), problem.cost)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        tables = add_label(state.tables, obs.last)
        here = take(tables, obs.region)
        bounds = lower_bound(here.total.value.min(1, keepdims=True), here.count, self.beta, obs.t)
        predict = least_predicting(bounds, obs) < state.cost
        return State(tables, state.cost), predict_or_abstain(predict, here.mean, obs)
