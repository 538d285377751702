"""The rounds of a `Live` that was built from an `Abstention` environment, whose experts judge each new input."""

import dataclasses
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_numbers, unknown_name
from sleepjax.experts.forecast import Forecast, decode_labels
from sleepjax.experts.given import FromScores
from sleepjax.experts.panel import NewRows, encode_new_rows
from sleepjax.experts.table import ExpertTable, first_experts
from sleepjax.live.rounds import ExpertRounds, Regions, features_of, mask_of, refuse_given
from sleepjax.problems.abstention.environment import Abstention
from sleepjax.problems.abstention.hidden_cost import HiddenCostInstance
from sleepjax.problems.bandit.losses import LARGEST_LOSS
from sleepjax.protocol.learner import Needs, Obs


class ModelRounds(ExpertRounds):
    """It poses the environment's own problem, so a learner starts and chooses as it does in a simulation.

    Attributes:
        panel: the predictors. If they cannot judge new inputs, the user must say who predicts.
        pending: for the present input, (predictors,) the predictions and (predictors, classes) their loss under each
            class. Saved files hold it as a plain pair.
    """

    def __init__(self, needs: Needs, env: Abstention, horizon: int) -> None:
        instance: Any = env.draw(analyse=needs.analysis)
        if isinstance(instance, HiddenCostInstance):
            raise InputError(
                "Live does not learn a hidden_cost. Give it an environment whose cost is the price plus the mean "
                "of the hidden costs."
            )
        referee = dataclasses.replace(instance, order="resampled").referee(needs, horizon)
        self.data = env.data
        self.table: ExpertTable = instance.table
        self.panel = self.table.panel
        self.takes_scores = isinstance(env.experts, FromScores)
        self.predictors = self.table.errors.shape[1]

        self.needs = needs
        self.layout = referee.layout
        self.problem = referee.problem
        if self.takes_scores and not needs.features:
            self.problem = dataclasses.replace(self.problem, feature_shape=None)
        self.cost = np.float32(self.problem.cost)
        self.regions = Regions(None)
        self.subsets = None
        self.shared = False
        self.identity = self.table.error_rate
        classes = 0 if env.data.classes is None else len(env.data.classes)
        self.pending = np.full(self.predictors, np.nan), np.zeros((self.predictors, classes))

    def blank(self) -> Obs:
        shown = dataclasses.replace(super().blank(), region=np.int32(0))
        if not self.layout.levels:
            return shown
        levels = np.zeros(self.predictors, np.int32)
        return dataclasses.replace(shown, levels=levels, offers=np.full_like(levels, -1))

    def show(
        self,
        awake: ArrayLike | None,
        graph: ArrayLike | None,
        accepts: ArrayLike | None,
        features: NewRows,
        scores: NewRows = None,
        cost: float | None = None,
    ) -> Obs:
        refuse_given("under abstention", awake=awake, graph=graph)
        checked_cost = self._checked_cost(cost)
        if not self.panel.judges_new_rows:
            refuse_given("for experts that hold no model", scores=scores)
            if accepts is None or self.layout.levels:
                raise InputError(
                    "These experts cannot judge a new input. They can be told accepts=, except for KL-ABS."
                )
            return self._shown(mask_of("accepts", accepts, self.layout.functions), features, checked_cost)

        refuse_given("for these experts", accepts=accepts, scores=None if self.takes_scores else scores)
        forecasts = self._ask(scores if self.takes_scores else features)
        if not self.takes_scores:
            features = encode_new_rows(self.data, features)[0][0]
        predicting = self.panel.accepts(forecasts)
        shown = self._shown(predicting[0], features, checked_cost)
        self.pending = np.array([one.predicted[0] for one in forecasts], float), self._losses_by_class(forecasts)
        if not self.layout.levels:
            return shown
        levels = [self.panel.levels(predictor, forecast)[0] for predictor, forecast in enumerate(forecasts)]
        offers = first_experts(predicting, self.table.predictor)[0]
        return dataclasses.replace(shown, levels=np.array(levels, np.int32), offers=offers.astype(np.int32))

    def prediction(self, action: int) -> Hashable:
        """The label or number that expert `action` predicts on the present input."""
        if not self.panel.judges_new_rows:
            return None
        predicted = self.pending[0][[self.table.predictor_of(action)]]
        classes = self.data.classes
        return decode_labels(predicted if classes is None else predicted.astype(int), classes).tolist()[0]

    def losses_for(self, label: ArrayLike) -> np.ndarray:
        """Each predictor's loss on the present input."""
        if not self.panel.judges_new_rows:
            raise InputError("These experts hold no model, so observe needs each one's loss and not label=.")
        predicted, losses_by_class = self.pending
        if self.data.classes is None:
            actual = np.full(self.predictors, check_numbers("label", label, ndim=0))
            return self.panel.loss.of("A model", Forecast(predicted), actual)
        plain = np.asarray(label).tolist()
        if np.ndim(label) or plain not in self._targets:
            raise unknown_name("label", plain, self._targets)
        return losses_by_class[:, self._targets[plain]]

    def feedback(self, t: int, shown: Obs, action: int, losses: Any, graph: ArrayLike | None) -> Partial:
        model_losses = np.zeros(self.predictors, np.float32)
        if losses is not None and self.panel.judges_new_rows:
            if np.shape(losses) != model_losses.shape:
                raise InputError(f"observe needs label=, or a loss for each of {self.predictors} models.")
            model_losses[:] = check_numbers("The losses", losses, 0, 1)
            losses = model_losses if self.table.predictor is None else model_losses[self.table.predictor]
        call = super().feedback(t, shown, action, losses, graph)
        more = {"levels": shown.levels, "model_losses": model_losses} if self.layout.levels else {}
        return Partial(call.func, *call.args, **call.keywords, **more)

    def _ask(self, new: NewRows) -> list[Forecast]:
        """Each predictor's forecast on one new input."""
        if new is None:
            raise InputError(f"act needs the input's {'scores' if self.takes_scores else 'features'}=.")
        forecasts = list(self.panel.forecasts(new))
        if (rows := len(forecasts[0].predicted)) != 1:
            raise InputError(f"act takes one input, not {rows:,}.")
        return forecasts

    def _shown(self, accepts: np.ndarray, features: NewRows, cost: np.float32) -> Obs:
        shape = self.problem.feature_shape
        checked_features = None if shape is None else features_of(features, shape)
        # An awake set that the data never had joins the region of the most similar one.
        region = self.table.region[(self.table.accepts != accepts).sum(1).argmin()]
        return self._obs(accepts, region, checked_features, cost)

    def _checked_cost(self, cost: float | None) -> np.float32:
        if self.layout.fixed_cost:
            refuse_given("where the environment has one cost", cost=cost)
            return self.cost
        if cost is None:
            raise InputError("The environment has a cost for each row, so act needs this one's cost=.")
        return np.float32(check_numbers("cost", cost, 0, 1 if self.needs.bounded else LARGEST_LOSS, ndim=0))

    def _losses_by_class(self, forecasts: list[Forecast]) -> np.ndarray:
        """(predictors, classes): what each forecast of one input would lose under each label."""
        classes = self.data.classes
        if classes is None:
            return np.zeros((self.predictors, 0))
        targets = np.arange(len(classes))
        repeated = (forecast.rows(np.zeros_like(targets)) for forecast in forecasts)
        return np.array([self.panel.loss.of("A model", forecast, targets) for forecast in repeated], float)

    @cached_property
    def _targets(self) -> dict[Hashable, int]:
        """The class of each label. Under `positive=` several labels have one."""
        data = self.data
        assert data.classes is not None
        by_name = {label: target for target, label in enumerate(data.classes.tolist())}
        return by_name | dict(zip(data.labels.tolist(), data.targets.tolist(), strict=True))
