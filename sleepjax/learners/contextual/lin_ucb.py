"""LinUCB."""

from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.learners.contextual.regression import NEEDS, Regression, RegressionLearner
from sleepjax.learners.rules.choosing import lowest
from sleepjax.protocol.learner import Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


@pytree
class LinUCB(RegressionLearner):
    """Play the awake arm with the highest w.x + alpha sqrt(x' A^-1 x), and learn from every arm that is seen.

    With a given `alpha`, each arm has a ridge regression of 1 - loss on the features x, with weights w and A = I + the
    sum of x x'. That suits losses that fill [0, 1], and may keep the first good arm for ever on others.

    By default the losses' unit and level do not matter. The regression gains an intercept and starts from the first
    loss seen, and the ridge on its d weights is at least d / 8. In round t, with K arms, each arm has its own

        alpha^2 = L (0.64 V + 0.25 R^2 q L^2),    L = ln(1 + q t / K),    q = min(1, x' A^-1 x) / d,

    where V is the variance of the errors so far, and R the range of the losses. q is about 1 / n after n sightings, so
    L is the logarithm of MOSS, which grows only for a neglected arm. The term in R allows for losses too rare to show
    in V. This rule is sleepjax's own, and has no proven bound.

    Args:
        alpha: the width of the confidence bound.
        shared: one regression for all arms, each of which has its own row of features.
        discount: from 0.01 to 1. Each round counts this many times the next, and the ridge stays whole. A round then
            takes K d^3 steps.

    Reference: Li, Chu, Langford and Schapire 2010, with disjoint models. Recalled, not checked against that paper.
    """

    alpha: float | None = None
    label = "LinUCB"
    needs = NEEDS

    def check(self) -> None:
        super().check()
        if self.alpha is not None:
            check_numbers("alpha", self.alpha, low=0, ndim=0)

    def init(self, problem: Problem) -> Regression:
        return self.regression(problem, unitless=self.alpha is None)

    def step(self, state: Regression, obs: Obs) -> tuple[Regression, Array]:
        regression = state.add(obs.last)
        score, width = regression.fit(obs.features)
        radius = regression.radius(width, obs.t) if self.alpha is None else self.alpha * width
        return regression, lowest(-score - radius, uniform(obs.key), obs.awake)

    def diagnostics(self, state: Regression) -> dict[str, Array]:
        return {"weights": state.weights}
