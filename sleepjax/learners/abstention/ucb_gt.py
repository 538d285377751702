"""UCB-GT: UCB-NT on a graph learned from the inputs."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.abstention.expert_tally import ExpertTally
from sleepjax.learners.rules.optimism import Optimistic
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree


class State(NamedTuple):
    """The tally, and what the graph is learned from.

    Attributes:
        conflicts: (functions, functions), at (i, j) the rounds in which i abstained and j predicted.
    """

    tally: ExpertTally
    conflicts: Array


@pytree
class UCBGT(Optimistic):
    """Play the lowest mean - sqrt(beta ln t / n), and update the experts that seldom predict where it abstains.

    Expert i sees j while their conflicts in earlier rounds number at most sqrt(beta n_j ln t) / (K - 1). A loss hidden
    by a conflict counts as 0. Counts start at 1 and means at 0.

    Reference: Cortes et al. 2018. The rule is recalled, not checked against that paper.
    """

    label = "UCB-GT"
    needs = Needs(abstention=True, view="experts")

    def init(self, problem: Problem) -> State:
        tally = ExpertTally.start(problem)
        functions = len(tally.count)
        return State(tally, jnp.zeros((functions, functions), jnp.int32))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        tally, conflicts = state
        last, num_experts = obs.last, len(obs.awake)
        log_t = jnp.log(jnp.maximum(obs.t - 1, 1).astype(jnp.float32))  # of the round that is being learned from
        tolerated = jnp.sqrt(self.beta * tally.count.astype(jnp.float32) * log_t) / max(num_experts - 1, 1)
        seen = take(conflicts, tally.played_function(last)).astype(jnp.float32) <= tolerated
        tally = tally.add(seen & (last.action >= 0), last)
        conflicts += (~last.accepts[:, None] & last.accepts[None, :]).astype(jnp.int32)
        return State(tally, conflicts), tally.lowest_bound(self.beta, obs)
