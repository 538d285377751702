"""Thompson sampling with Beta posteriors."""

from jax import Array

from sleepjax.learners.rules.beta import beta_odds
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.recommending import Tallying
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import bernoulli, uniform


@pytree
class State:
    tally: Tally
    binary: bool = static()


@pytree
class Thompson(Tallying):
    """Draw from each arm's Beta(1 + losses of 1, 1 + losses of 0), and play the awake arm with the lowest draw.

    Every arm that is seen is updated, so on a graph this is TS-N. A loss between 0 and 1 counts as 1 with that
    probability, and otherwise as 0. The draws are exact up to float32 rounding. On an undirected graph with self-loops
    and everyone awake, Bayesian regret is of order sqrt(alpha T), up to logarithms.

    Reference: Thompson 1933; the coin flip is from Agrawal and Goyal 2012, and TS-N from Liu, Buccapatnam and Shroff
    2018. None was checked against its paper.
    """

    label = "Thompson"
    needs = Needs(bounded=True, delay=True)

    def init(self, problem: Problem) -> State:
        return State(Tally.start(problem.num_arms, binary=True), problem.binary)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        losses = obs.last.losses
        if not state.binary:
            losses = bernoulli(obs.key, losses, arms(len(losses)), stream=1)
        tally = state.tally.add(obs.last.seen, losses)
        ones = tally.total.total
        odds = beta_odds(obs.key, 1 + ones, 1 + tally.count - ones, stream=2)
        return State(tally, state.binary), lowest(odds, uniform(obs.key), obs.awake)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"estimates": state.tally.mean}
