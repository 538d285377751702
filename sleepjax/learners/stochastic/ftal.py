"""FTAL: follow the awake leader."""

from jax import Array

from sleepjax.learners.rules.recommending import Tallying
from sleepjax.learners.rules.tally import Tally, leader
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


@pytree
class FTAL(Tallying):
    """See every awake arm's loss. Play an awake arm that was never seen, or else the one with the lowest mean.

    Regret is at most 32 x the sum of 1 / gap, between arms next in rank.

    Reference: Kleinberg, Niculescu-Mizil and Sharma 2010, not checked against that paper.
    """

    label = "FTAL"
    needs = Needs(all_losses=True, delay=True)

    def init(self, problem: Problem) -> Tally:
        return Tally.start(problem.num_arms, problem.binary)

    def step(self, state: Tally, obs: Obs) -> tuple[Tally, Array]:
        tally = state.observe(obs.last)
        return tally, leader(tally, uniform(obs.key), obs.awake, unseen_first=True)

    def diagnostics(self, state: Tally) -> dict[str, Array]:
        return {"estimates": state.mean}
