"""SquareCB.G."""

from dataclasses import replace

from jax import Array

from sleepjax.errors import InputError
from sleepjax.learners.contextual.decision import best_distribution
from sleepjax.learners.contextual.oracle import State, WithOracle
from sleepjax.learners.contextual.regression import NEEDS
from sleepjax.protocol.learner import Obs, Problem
from sleepjax.protocol.pytrees import pytree

MAX_ARMS = 256


@pytree
class SquareCBG(WithOracle):
    """`SquareCB` for feedback graphs: it plays the distribution that best trades predicted loss against what is seen.

    With predicted losses f, the round's edge probabilities G and w = G'p, the distribution p minimises

        p.f + max over a of (sum over j of (p_j - [j = a])^2 / (g w_j) - f_a),    g = gamma sqrt(K t),

    over the awake arms. An arm that no awake arm reveals is left out of the sum. The programme is solved afresh in each
    round, in K^3 steps and to about 0.5% of its value, for up to 256 arms.
    The settings are `SquareCB`'s.

    It is shown each round's probabilities before it plays, as in the paper. In a `censored` game they are those of
    bandit feedback. Under abstention, a prediction reveals every expert.

    Reference: Zhang, Zhang, Vrousgou, Luo and Mineiro 2023, arXiv 2302.08631. The programme was derived from the
    decision-estimation coefficient; it, the rate and the handling of sleeping arms are not checked against the paper.
    """

    label = "SquareCB.G"
    needs = replace(NEEDS, graph="chances")

    def init(self, problem: Problem) -> State:
        if problem.num_arms > MAX_ARMS:
            raise InputError(f"it takes up to {MAX_ARMS} arms, and there are {problem.num_arms:,}. Use SquareCB.")
        return super().init(problem)

    def distribution(self, gaps: Array, obs: Obs) -> Array:
        return best_distribution(gaps, obs.graph, obs.awake)
