"""UCB-ABS: abstention as sleeping experts."""

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.abstention.label_tally import add_label, least_of, predict_or_abstain, predicting, start_labels
from sleepjax.learners.rules.optimism import Optimistic
from sleepjax.learners.rules.tally import Tally, lower_bound
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree


@pytree
class UCBABS(Optimistic):
    """In each region, follow the leader while its mean - sqrt(beta ln t / n) is below the cost; otherwise abstain.

    n counts the region's labels from 1, and a label updates every predicting expert. With exact regions and rows
    drawn with replacement, its generalised sleeping regret is O(log T) (Theorem 4).

    Reference: Cortes et al. 2019, Algorithm 3.
    """

    label = "UCB-ABS"
    needs = Needs(abstention=True, regions=True)

    def init(self, problem: Problem) -> Tally:
        return start_labels(problem, count=1)

    def step(self, state: Tally, obs: Obs) -> tuple[Tally, Array]:
        regions = add_label(state, obs.last)
        here = take(regions, obs.region)
        bounds = lower_bound(least_of(here.total.total).astype(jnp.float32), here.count, self.beta, obs.t)
        predict = (predicting(obs.accepts, bounds) & (bounds < obs.cost)).any()
        return regions, predict_or_abstain(predict, here.mean if len(here.count) > 1 else here.total.total, obs)
