"""UCB-MaxN: observe the optimistic arm through its best neighbour."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.optimism import UCBFamily
from sleepjax.learners.rules.tally import Tally, leader
from sleepjax.learners.rules.weights import Graph
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


class State(NamedTuple):
    tally: Tally
    entering: Graph  # the graph transposed, so that a row holds the chances that each arm reveals that one


@pytree
class UCBMaxN(UCBFamily):
    """Find the arm that UCB-N would play, and play the lowest mean among the awake arms that reveal it.

    Where edges have probabilities, those are the arms that reveal it at least as often as it reveals itself. If no
    awake arm reveals it, it is played itself. Arms that were never seen have no mean, and rank last.

    It has UCB-N's bound, which needs self-loops. Without them it may never find the arm that reveals the others.

    Args:
        beta: by default 2, with the radius scaled to wide losses as in `UCB`.

    Reference: Caron, Kveton, Lelarge and Bhagat 2012, where the graph is fixed and undirected and no arm sleeps.
    """

    paper_beta = 2.0
    label = "UCB-MaxN"
    needs = Needs(graph="known", sparse=True, delay=True)

    def init(self, problem: Problem) -> State:
        return State(self.start_tally(problem, problem.num_arms), problem.graph.T)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        tally = state.tally.observe(obs.last)
        target = self.choose(tally, obs)
        chances = state.entering[target]
        candidates = (chances > 0) & (chances >= take(chances, target)) & obs.awake
        action = jnp.where(candidates.any(), leader(tally, uniform(obs.key, 1), candidates), target)
        return State(tally, state.entering), action

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"estimates": state.tally.mean}
