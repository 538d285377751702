"""KL-ABS: abstention with a sharp test, on labels that similar inputs share."""

from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.learners.abstention import kl_abs_by_confidence as by_confidence
from sleepjax.learners.abstention import kl_abs_by_region as by_region
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree

State = by_confidence.State | by_region.State


@pytree
class KLABS(Learner):
    """Follow the leader unless the labels show firmly, by a KL test, that it loses more than the cost.

    The experts decide which of two rules it follows. The file of each, beside this one, states it in full.

    - **By confidence** (`kl_abs_by_confidence.py`), for models that say how sure they are: `FromModels`, `FromScores`
      and `train`. It learns each model's loss at each of 26 levels of its own confidence, and defers at the levels
      that lose too much. A second model steps in where it does better. While deferring it spends 1% more on labels,
      and it starts afresh when a model's losses change.
    - **By region** (`kl_abs_by_region.py`), for all other experts. Each region learns its predictors' losses, and
      borrows the other regions' labels as far as they agree with its own. It always returns for another label, but
      keeps no watch for change.

    It has no proven regret bound: its constants were chosen by experiment.

    Args:
        borrow: the most labels' worth that a region or a level pools with its own. `record=["borrowed"]` gives the
            amount in the latest round. With 0, each learns alone. With any more, all of a model's levels are also
            tested as one until its confidence is seen to matter.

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
        return by_confidence.init(problem) if problem.experts.levels else by_region.init(problem)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        if isinstance(state, by_confidence.State):
            return by_confidence.step(state, obs, self.borrow)
        return by_region.step(state, obs, self.borrow)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"borrowed": state.borrowed}
