"""Linear Thompson sampling."""

from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.learners.contextual.regression import NEEDS, Regression, RegressionLearner
from sleepjax.learners.rules.choosing import lowest
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.learner import Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import normal, uniform


@pytree
class LinTS(RegressionLearner):
    """Play the awake arm whose reward is highest when drawn from N(w.x, sd^2 x' A^-1 x), with `LinUCB`'s regression.

    That is the same as drawing each arm's weights from N(w, sd^2 A^-1). With `shared`, the one weight vector is drawn
    once for all arms.

    Args:
        sd: the standard deviation that the losses' noise is taken to have. By default the regression is
            `LinUCB`'s default one, and sd is 0.4 times its alpha, so the losses' unit and level do not matter.
        shared, discount: as for `LinUCB`.

    Reference: Agrawal and Goyal 2013, with a model for each arm. Recalled, not checked against that paper.
    """

    sd: float | None = None
    label = "LinTS"
    needs = NEEDS

    def check(self) -> None:
        super().check()
        if self.sd is not None:
            check_numbers("sd", self.sd, low=0, ndim=0)

    def init(self, problem: Problem) -> Regression:
        return self.regression(problem, unitless=self.sd is None)

    def step(self, state: Regression, obs: Obs) -> tuple[Regression, Array]:
        regression = state.add(obs.last)
        score, width = regression.fit(obs.features)
        deviation = 0.4 * regression.radius(width, obs.t) if self.sd is None else self.sd * width
        noise = normal(obs.key, arms(regression.size if self.shared else len(score)), stream=1)
        rewards = score + deviation * (regression.correlated(noise, obs.features) if self.shared else noise)
        return regression, lowest(-rewards, uniform(obs.key), obs.awake)
