"""UCB-ABS: abstention as sleeping experts."""

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.abstention.region_tally import (
    abstaining_arm,
    add_label,
    any_awake,
    least_totals,
    lowest_mean,
    start_regions,
)
from sleepjax.learners.rules.optimism import Optimistic
from sleepjax.learners.rules.tally import Tally, lower_bound
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree


@pytree
class UCBABS(Optimistic):
    """In each region, follow the leader while its mean - sqrt(beta ln t / n) is below the cost; otherwise abstain.

    An expert is *awake* on an input if it predicts there, and a *region* is a set of inputs with the same awake
    experts. Each region keeps its own count n of labels, from 1, and each expert's total loss on them. In round t:

    1. If some awake expert has total / n - sqrt(beta ln t / n) below the cost, predict with the awake expert of
       lowest mean, breaking ties at random. That shows the label, which counts for every awake expert.
    2. Otherwise abstain, pay the cost, and learn nothing. The bounds fall as t grows, until a label is due again.

    With rows drawn with replacement, its generalised sleeping regret is O(log T) (Theorem 4). Where there are too
    many awake sets, the environment groups them into coarse regions. Each expert then has its own n, and the theorem
    does not apply.

    Args:
        beta: the larger, the more labels it asks for before it abstains. The default is the paper's 5.

    >>> import sleepjax as sj
    >>> data = sj.Dataset([-2.0, -1.0, 1.0, 2.0], [1, 0, 0, 1])  # every hyperplane errs on half of the rows
    >>> env = sj.Abstention(data, cost=0.1, experts=sj.experts.Hyperplanes(4, rings=2))
    >>> bool(sj.rollout(UCBABS(beta=0.5), env.draw(), 0, horizon=1000).abstained[-1] > 900)
    True

    Reference: Cortes et al. 2019, Algorithm 3.
    """

    label = "UCB-ABS"
    needs = Needs(abstention=True, regions=True)

    def init(self, problem: Problem) -> Tally:
        return start_regions(problem, count=1)  # for each region, n and the experts' total losses

    def step(self, state: Tally, obs: Obs) -> tuple[Tally, Array]:
        regions = add_label(state, obs.last)
        here = take(regions, obs.region)
        # Among experts that share an n, only the least total can have the lowest bound, so there is a bound for each n.
        bounds = lower_bound(least_totals(here), here.count, self.beta, obs.t)
        predicts = any_awake(bounds < obs.cost, obs)
        return regions, jnp.where(predicts, lowest_mean(here, obs), abstaining_arm(obs))
