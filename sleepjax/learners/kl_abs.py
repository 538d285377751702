"""KL-ABS: abstention with a sharp confidence test, and regions that borrow from one another."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.learners.kl import bernoulli_kl
from sleepjax.learners.label_tally import add_label, least_predicting, predict_or_abstain, start_labels
from sleepjax.learners.tally import Tally
from sleepjax.protocol.arrays import add_at, take
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.records import Learner, Needs, Obs, Problem


class State(NamedTuple):
    tables: Tally
    pool: Tally
    visits: Array
    cost: Array


@pytree
class KLABS(Learner):
    """In each region, predict while the leader's mean m is below the cost c or n kl(m, c) < ln(visits / n)."""

    borrow: float = 30.0
    label = "KL-ABS"
    needs = Needs(abstention=True, regions=True)

    def check(self) -> None:
        check_numbers("borrow", self.borrow, low=0)

    def init(self, problem: Problem) -> State:
        tables = start_labels(problem)
        return State(tables, take(tables, 0), jnp.zeros(len(tables.count), jnp.int32), problem.cost)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last, cost = obs.last, state.cost
        tables, visits = add_label(state.tables, last), add_at(state.visits, obs.region, 1)
        pool = state.pool.add(
            last.labelled & (last.accepts[:, None] if len(state.pool.count) > 1 else True), last.errors
        )
        here = take(tables, obs.region)
        n, mean = here.count.astype(jnp.float32), here.mean.min(1, keepdims=True)
        allowance = jnp.log(take(visits, obs.region).astype(jnp.float32) / jnp.maximum(n, 0.5))
        evidence = jnp.where(mean < cost, -1, n * bernoulli_kl(mean, jnp.clip(cost, 1e-6, 1 - 1e-6)) - allowance)
        scores = (here.total.value + self.borrow * pool.mean) / jnp.maximum(n + self.borrow, 1)
        return State(tables, pool, visits, cost), predict_or_abstain(least_predicting(evidence, obs) < 0, scores, obs)
