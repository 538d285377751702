"""UCB1."""

from jax import Array

from sleepjax.compiler.primitives import SMALL
from sleepjax.learners.rules.optimism import Optimistic
from sleepjax.learners.rules.tally import KeptTally, Tally
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree


@pytree
class UCB(Optimistic):
    """Play each arm once, then the awake arm with the lowest mean - sqrt(beta ln t / n).

    Only the played arm is updated. With everyone awake, regret is of order ln T x the sum of 1 / gap.

    Reference: UCB1 of Auer, Cesa-Bianchi and Fischer 2002, not checked against that paper.
    """

    beta: float = 2.0
    label = "UCB"
    needs = Needs(view="experts", delay=True)

    def init(self, problem: Problem) -> Tally | KeptTally:
        tally = Tally.start(problem.num_arms, problem.binary)
        return KeptTally.of(tally) if problem.num_arms > SMALL else tally

    def step(self, state: Tally, obs: Obs) -> tuple[Tally, Array]:
        tally = state.add_at(obs.last.action, obs.last.seen_own, obs.last.loss)
        return tally, self.choose(tally, obs)

    def diagnostics(self, state: Tally) -> dict[str, Array]:
        return {"estimates": state.mean}
