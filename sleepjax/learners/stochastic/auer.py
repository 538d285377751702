"""AUER: sleeping bandits."""

from sleepjax.learners.stochastic.ucb import UCB
from sleepjax.protocol.learner import Needs
from sleepjax.protocol.pytrees import pytree


@pytree
class AUER(UCB):
    """Play an untried awake arm, or else the one with the lowest mean - sqrt(beta ln t / n).

    Only the played arm is updated. Regret is of order ln T x the sum of 1 / gap, between arms next in rank.

    Args:
        beta: by default 8, with the radius scaled to wide losses as in `UCB`.

    Reference: Kleinberg, Niculescu-Mizil and Sharma 2010. The rule and beta are from others' notes on that paper.
    """

    paper_beta = 8.0
    label = "AUER"
    needs = Needs(delay=True, self_loops=True)
