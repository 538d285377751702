"""AUER-N: sleeping experts with a feedback graph."""

from jax import Array

from sleepjax.learners.rules.optimism import UCBFamily
from sleepjax.learners.rules.tally import CachedTally, Tally, cached_if_sparse
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree


@pytree
class AUERN(UCBFamily):
    """Play the awake arm with the lowest mean - sqrt(beta ln t / n), and update every arm that is seen.

    Counts start at 1 and means at 0. It assumes that losses do not depend on who is awake. Its regret bound is
    AUER's, with each term scaled by the arm's plays for each observation: see `sj.bounds.auer_n`.

    Args:
        beta: by default 5, with the radius scaled to wide losses as in `UCB`.

    Reference: Cortes et al. 2019, Algorithm 1.
    """

    paper_beta = 5.0
    imagined_losses = 1
    label = "AUER-N"
    needs = Needs(delay=True)

    def init(self, problem: Problem) -> Tally | CachedTally:
        return cached_if_sparse(self.start_tally(problem, problem.num_arms), problem)

    def step(self, state: Tally, obs: Obs) -> tuple[Tally, Array]:
        tally = state.observe(obs.last)
        return tally, self.choose(tally, obs)

    def diagnostics(self, state: Tally) -> dict[str, Array]:
        return {"estimates": state.mean}
