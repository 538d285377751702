"""UCB1."""

from jax import Array

from sleepjax.compiler.primitives import SMALL
from sleepjax.learners.rules.optimism import UCBFamily
from sleepjax.learners.rules.tally import CachedTally, Tally
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree


@pytree
class UCB(UCBFamily):
    """Play each arm once, then the awake arm with the lowest mean - sqrt(beta ln t / n).

    Only the played arm is updated. With everyone awake, regret is of order ln T x the sum of 1 / gap.

    Args:
        beta: if given, the rule is exactly as above. By default it is 2, and an arm's radius is multiplied by the
            largest of 1, the standard deviation of its losses, and its gap to the lowest awake mean. That changes
            nothing for losses in [0, 1]. On wider ones it is sleepjax's own rule, and has no proven bound.

    Reference: UCB1 of Auer, Cesa-Bianchi and Fischer 2002, not checked against that paper.
    """

    paper_beta = 2.0
    label = "UCB"
    needs = Needs(view="experts", delay=True, self_loops=True)

    def init(self, problem: Problem) -> Tally | CachedTally:
        tally = self.start_tally(problem, problem.num_arms)
        return CachedTally.of(tally) if problem.num_arms > SMALL else tally

    def step(self, state: Tally, obs: Obs) -> tuple[Tally, Array]:
        tally = state.add_at(obs.last.action, obs.last.seen_own, obs.last.loss)
        return tally, self.choose(tally, obs)

    def diagnostics(self, state: Tally) -> dict[str, Array]:
        return {"estimates": state.mean}
