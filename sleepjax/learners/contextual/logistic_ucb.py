"""A logistic UCB."""

from dataclasses import replace

from sleepjax.errors import check_numbers
from sleepjax.learners.contextual.lin_ucb import LinUCB
from sleepjax.learners.contextual.regression import NEEDS, Regression
from sleepjax.protocol.learner import Needs, Problem
from sleepjax.protocol.pytrees import pytree


@pytree
class LogisticUCB(LinUCB):
    """`LinUCB` on the log-odds of 1 - loss, with a logistic regression for each arm. It suits classification.

    Its model and its widths are those of losses of 0 or 1. For other losses use `LinUCB`.

    An observation with predicted reward m adds m (1 - m) x x' to A, and moves the weights by one Newton step.

    Args:
        alpha: the width of the confidence bound. By default alpha^2 = L, with `LinUCB`'s q and L for a quarter of
            x' A^-1 x, and the regression gains an intercept. Losses other than 0 and 1 are then placed in the range
            seen so far, so their unit and level do not matter; as that range may be too narrow, alpha^2 is
            L (1 + 3 q L^2). With a given alpha they must lie in [0, 1].
        variance: of each weight's normal prior. By default 4 / d, which gives the log-odds of d standardised features
            a standard deviation of 2.
        shared, discount: as for `LinUCB`.

    Reference: the online Laplace approximation of Spiegelhalter and Lauritzen 1990, recalled. It has no proven bound.
    """

    alpha: float | None = None
    variance: float | None = None
    label = "Logistic UCB"

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return replace(NEEDS, bounded=self.alpha is not None)

    def check(self) -> None:
        super().check()
        if self.variance is not None:
            check_numbers("variance", self.variance, 1e-12, 1e12, ndim=0)

    def init(self, problem: Problem) -> Regression:
        return self.regression(problem, unitless=self.alpha is None, logistic=True, variance=self.variance)
