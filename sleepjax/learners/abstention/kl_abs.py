"""KL-ABS: abstention with a sharp test, on labels that similar inputs share."""

from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.learners.abstention.by_confidence import ByConfidence
from sleepjax.learners.abstention.by_region import ByRegion
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree

State = ByConfidence | ByRegion


@pytree
class KLABS(Learner):
    """Follow the leader unless the labels show firmly that it loses more than the cost c.

    With models that say how sure they are (`FromModels`, `FromScores`, `train`), each one's own confidence is cut into
    26 levels, and every label counts for every model at its level.

    1. The leader is the model that has lost least. It defers if its level, pooled with some run of the next surer
       ones, has n labels with a mean m above c and n kl(m, c) > ln(visits / 2n). Until its confidence is
       seen to matter, all its levels as one must fail that test too. It matters if some cut between levels splits its
       N labels with a log likelihood ratio of 2 + ln N.
    2. The deputy is the other model that expects to lose least. Where the leader defers, the deputy faces the same
       test, on the labels of such rounds alone: a weak model is often sure of just the inputs that are hard. Elsewhere
       it replaces the leader if it expects to lose less, and has lost 5 less on the rounds when it did.
    3. While no labels come, it saves 1% of what abstaining costs, and spends that on predicting with the leader, so as
       to see a model recover.
    4. It starts afresh when Page's test finds that some model's log odds of a loss have moved by 1.5, with a log
       likelihood ratio above 8 + ln t.

    Other experts are learned region by region, with no watch for change. A predictor has mean loss m over the region's
    n labels, and g over the o labels of all the others. Its estimate is (n m + w g) / (n + w), kept within
    0.75 / sqrt(n) of m. The borrowed weight is w = 1 / (d + 1 / o + 1 / borrow), where d is the mean of
    4 (m - g)^2 - 1 / n - 1 / o over the predictors, or 0: the disagreement that chance does not explain. With e the
    lowest estimate and m the lowest mean, it predicts while e < c or
    min((n + w) kl(e, c), n kl(max(m, c), c) + 2) < ln(visits / n). The right side grows while it abstains, so it always
    returns for another label, and borrowing can make that wait at most 7.4 times as long.

    It has no proven regret bound: its constants were chosen by experiment.

    Args:
        borrow: the most labels' worth that a region or a level pools with its own. With 0, each learns alone.
            `record=["borrowed"]` gives the amount in the latest round.

    >>> import numpy as np, sleepjax as sj
    >>> x = np.random.default_rng(0).normal(size=(500, 2))
    >>> data = sj.Dataset(x, x[:, 0] * x[:, 1] > 0)
    >>> env = sj.Abstention(data, cost=0.1, experts=sj.experts.Hyperplanes(10, rings=3))
    >>> bool(sj.rollout(KLABS(), env.draw(), 0, horizon=1000).abstained[-1] > 900)  # no hyperplane is any use
    True
    """

    borrow: float = 1000.0
    label = "KL-ABS"
    needs = Needs(abstention=True, regions=True, confidence=True)

    def check(self) -> None:
        check_numbers("borrow", self.borrow, low=0, ndim=0)

    def init(self, problem: Problem) -> State:
        assert problem.experts is not None
        return ByConfidence.start(problem) if problem.experts.levels else ByRegion.start(problem)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        return state.learn(obs.last).choose(obs, self.borrow)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"borrowed": state.borrowed}
