"""UCB-N: UCB1 with side observations."""

from sleepjax.learners.rules.tally import Tally, graph_tally
from sleepjax.learners.stochastic.auer_n import AUERN
from sleepjax.protocol.learner import Problem
from sleepjax.protocol.pytrees import pytree


@pytree
class UCBN(AUERN):
    """Play an awake arm that was never seen, or else the one with the lowest mean - sqrt(beta ln t / n).

    Every arm that is seen is updated, and n counts observations. On an undirected graph with self-loops and everyone
    awake, regret is at most a constant plus 8 ln T x the sum, over cliques that cover the graph, of a clique's largest
    gap over the square of its smallest.

    Reference: Caron, Kveton, Lelarge and Bhagat 2012.
    """

    beta: float = 2.0
    label = "UCB-N"

    def init(self, problem: Problem) -> Tally:
        return graph_tally(problem)
