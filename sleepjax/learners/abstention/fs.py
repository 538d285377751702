"""FS: follow the leader under full supervision."""

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.abstention.expert_tally import ExpertTally
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


@pytree
class FS(Learner):
    """See every awake arm's loss, whatever was played, and play the lowest mean.

    It is an ideal for comparison: under abstention it is shown labels that no real learner would get.

    Reference: Cortes et al. 2019, section 6.
    """

    label = "FS"
    needs = Needs(all_losses=True, view="experts")

    def init(self, problem: Problem) -> Tally | ExpertTally:
        return ExpertTally.start(problem) if problem.experts else Tally.start(problem.num_arms, problem.binary)

    def step(self, state: Tally | ExpertTally, obs: Obs) -> tuple[Tally | ExpertTally, Array]:
        if isinstance(state, ExpertTally):
            every_function = jnp.full_like(obs.accepts, obs.last.labelled)  # none in round 1
            experts = state.add(every_function, obs.last)
            return experts, experts.lowest_bound(beta=0.0, obs=obs)
        tally = state.add(obs.last.seen, obs.last.losses)
        return tally, lowest(tally.mean, uniform(obs.key), obs.awake)
