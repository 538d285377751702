"""UCB-N: UCB1 with side observations."""

from jax import Array

from sleepjax.learners.rules.optimism import UCBFamily
from sleepjax.learners.rules.tally import CachedTally, Tally, cached_if_sparse
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree


@pytree
class UCBN(UCBFamily):
    """Play an awake arm that was never seen, or else the one with the lowest mean - sqrt(beta ln t / n).

    Every arm that is seen is updated, and n counts observations. On an undirected graph with self-loops and everyone
    awake, regret is at most a constant plus 8 ln T x the sum, over cliques that cover the graph, of a clique's largest
    gap over the square of its smallest.

    Args:
        beta: by default 2, with the radius scaled to wide losses as in `UCB`.

    Reference: Caron, Kveton, Lelarge and Bhagat 2012.
    """

    paper_beta = 2.0
    label = "UCB-N"
    needs = Needs(delay=True)

    def init(self, problem: Problem) -> Tally | CachedTally:
        return cached_if_sparse(self.start_tally(problem, problem.num_arms), problem)

    def step(self, state: Tally, obs: Obs) -> tuple[Tally, Array]:
        tally = state.observe(obs.last)
        return tally, self.choose(tally, obs)

    def diagnostics(self, state: Tally) -> dict[str, Array]:
        return {"estimates": state.mean}
