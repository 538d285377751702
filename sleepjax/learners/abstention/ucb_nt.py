"""UCB-NT on the subset graph of the abstention functions."""

from typing import NamedTuple

from jax import Array

from sleepjax.learners.abstention.expert_tally import ExpertTally
from sleepjax.learners.rules.optimism import Optimistic
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree


class State(NamedTuple):
    """The tally, and the graph.

    Attributes:
        subsets: (functions, functions), true at (i, j) if j predicts only where i does. None if only for i = j.
    """

    tally: ExpertTally
    subsets: Array | None


@pytree
class UCBNT(Optimistic):
    """Play the lowest mean - sqrt(beta ln t / n), and update the experts that predict only where the played one does.

    Their losses are known on every input, so the means are unbiased. Counts start at 1 and means at 0.

    Reference: Cortes et al. 2018. The rule is recalled, not checked against that paper.
    """

    label = "UCB-NT"
    needs = Needs(abstention=True, view="experts", analysis=True)

    def init(self, problem: Problem) -> State:
        assert problem.experts is not None
        return State(ExpertTally.start(problem), None if problem.experts.unnested else problem.experts.subsets)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        tally, subsets = state
        if subsets is None:
            tally = tally.add_played(obs.last)
        else:
            seen = take(subsets, tally.played_function(obs.last))
            tally = tally.add(seen & (obs.last.action >= 0), obs.last)
        return State(tally, subsets), tally.lowest_bound(self.beta, obs)
