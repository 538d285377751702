"""Exp3."""

from jax import Array

from sleepjax.learners.rules.cached_weights import BanditWeights
from sleepjax.learners.rules.weights import check_rate, horizon_rate
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


@pytree
class Exp3(Learner):
    """Play an awake arm with probability proportional to exp(-eta x its estimated losses), with no mixing.

    The played arm's estimate is its loss over that probability. Side observations are ignored. Where self-loops
    fail, the next loss that an arm shows stands also for those it hid. With certain self-loops and everyone awake,
    regret is at most sqrt(2 K T ln K).

    Args:
        eta: the learning rate; by default sqrt(2 ln K / (K T)).

    Reference: Auer, Cesa-Bianchi, Freund and Schapire 2002, in the form for losses. The rule is recalled, not checked
    against that paper.
    """

    eta: float | None = None
    label = "Exp3"
    needs = Needs(bounded=True, view="experts", self_loops=True)

    def check(self) -> None:
        check_rate(self.eta)

    def init(self, problem: Problem) -> BanditWeights:
        return BanditWeights.start(problem, horizon_rate(self.eta, problem, problem.num_arms))

    def step(self, state: BanditWeights, obs: Obs) -> tuple[BanditWeights, Array]:
        return state.charge(obs.last).draw(uniform(obs.key), obs.awake)

    def diagnostics(self, state: BanditWeights) -> dict[str, Array]:
        return {"probabilities": state.play}
