"""The rounds of a `Live` that was built from an `Abstention` environment, whose experts judge each new input."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np
from jax.tree_util import Partial

from sleepjax.errors import InputError, check_numbers, unknown_name
from sleepjax.experts.forecast import Forecast
from sleepjax.experts.given import FromScores
from sleepjax.experts.inputs import Inputs
from sleepjax.experts.loss import Loss, decode_labels
from sleepjax.experts.table import first_experts
from sleepjax.live.input import features_of, mask_of, refuse_given
from sleepjax.live.rounds import ExpertRounds, Regions, Shown
from sleepjax.problems.abstention.environment import Abstention
from sleepjax.problems.bandit.losses import LARGEST_LOSS
from sleepjax.protocol.learner import Needs


class ModelRounds(ExpertRounds):
    """It poses the environment's own problem, so a learner starts and chooses as it does in a simulation.

    Attributes:
        pending: for the present input, each predictor's prediction, and its loss under each class.
    """

    def __init__(self, needs: Needs, env: Abstention, horizon: int) -> None:
        instance: Any = env.draw(analyse=needs.analysis)
        referee = dataclasses.replace(instance, order="resampled").referee(needs, horizon)
        self.env, self.table, self.loss = env, instance.table, Loss.on(env.data, env.loss, env.scale)
        self.needs, self.view, self.layout, self.regions = needs, referee.view, referee.view.layout, Regions(None)
        shape = referee.problem.feature_shape if needs.features or not isinstance(env.experts, FromScores) else None
        self.problem = dataclasses.replace(referee.problem, feature_shape=shape)
        self.cost, self.subsets, self.shared = np.float32(self.problem.cost), None, False
        self.identity, classes = self.table.error_rate, 0 if env.data.classes is None else len(env.data.classes)
        self.pending = np.full(self.table.errors.shape[1], np.nan), np.zeros((self.table.errors.shape[1], classes))

    def blank(self) -> Shown:
        shown, count = super().blank()._replace(region=np.int32(0)), len(self.pending[0])
        nobody = {"levels": np.zeros(count, np.int32), "offers": np.full(count, -1, np.int32)}
        return shown._replace(**nobody) if self.layout.levels else shown

    def show(self, awake: Any, graph: Any, accepts: Any, features: Any, scores: Any = None, cost: Any = None) -> Shown:
        refuse_given("under abstention", awake=awake, graph=graph)
        cost, levels, forecasts = self._cost(cost), None, None
        if not self.env.experts.judges_new_rows:
            refuse_given("for experts that hold no model", scores=scores)
            if accepts is None or self.layout.levels:
                raise InputError(
                    "These experts cannot judge a new input. They can be told accepts=, except for KL-ABS."
                )
            accepts = mask_of("accepts", accepts, self.layout.functions)
        else:
            by_scores = isinstance(self.env.experts, FromScores)
            refuse_given("for these experts", accepts=accepts, scores=None if by_scores else scores)
            if (new := scores if by_scores else features) is None:
                raise InputError(f"act needs the input's {'scores' if by_scores else 'features'}=.")
            forecasts, rows, levels = self.table.panel.answer(new)
            if len(rows) != 1:
                raise InputError(f"act takes one input, not {len(rows):,}.")
            accepts, features = rows[0], features if by_scores else Inputs.of(self.env.data, new).features[0]
        shape = self.problem.feature_shape
        features = None if shape is None else features_of(features, shape)
        # An awake set that the data never had joins the region of the most similar one.
        region = self.table.region[(self.table.accepts != accepts).sum(1).argmin()]
        shown = Shown(np.asarray(self.view.awake(accepts)), region, self._graph(accepts), features, accepts, cost)
        if forecasts:
            self.pending = np.array([one.predicted[0] for one in forecasts], float), self._by_class(forecasts)
        if not self.layout.levels or levels is None:
            return shown
        offers = first_experts(accepts[None], self.table.predictor)[0]
        return shown._replace(levels=levels[0].astype(np.int32), offers=offers.astype(np.int32))

    def prediction(self, action: int) -> Any:
        if not self.env.experts.judges_new_rows:
            return None
        predicted, classes = self.pending[0][[self.table.predictor_of(action)]], self.env.data.classes
        return decode_labels(predicted if classes is None else predicted.astype(int), classes).tolist()[0]

    def losses_for(self, label: Any) -> np.ndarray:
        """Each predictor's loss on the present input."""
        data, (predicted, by_class) = self.env.data, self.pending
        if not self.env.experts.judges_new_rows:
            raise InputError("These experts hold no model, so observe needs each one's loss and not label=.")
        if data.classes is None:
            actual = np.full(len(predicted), check_numbers("label", label, ndim=0))
            return self.loss.of("A model", Forecast(predicted), actual, None)
        if np.ndim(label) or (label := np.asarray(label).item()) not in self._targets:
            raise unknown_name("label", label, self._targets)
        return by_class[:, self._targets[label]]

    @cached_property
    def _targets(self) -> dict[Any, int]:
        """The class of each label. Under `positive=` several labels have one."""
        data = self.env.data
        assert data.classes is not None
        by_name = {label: target for target, label in enumerate(data.classes.tolist())}
        return by_name | dict(zip(data.labels.tolist(), data.targets.tolist(), strict=True))

    def feedback(self, t: int, shown: Shown, action: int, losses: Any, graph: Any) -> Partial:
        by_predictor = np.zeros(len(self.pending[0]), np.float32)
        if losses is not None and self.env.experts.judges_new_rows:
            if np.shape(losses) != by_predictor.shape:
                raise InputError(f"observe needs label=, or a loss for each of {len(by_predictor)} models.")
            by_predictor[:] = check_numbers("The losses", losses, 0, 1)
            losses = by_predictor if self.table.predictor is None else by_predictor[self.table.predictor]
        call = super().feedback(t, shown, action, losses, graph)
        more = {"levels": shown.levels, "model_losses": by_predictor} if self.layout.levels else {}
        return Partial(call.func, *call.args, **call.keywords, **more)

    def _cost(self, cost: Any) -> np.float32:
        if self.layout.fixed_cost:
            refuse_given("where the environment has one cost", cost=cost)
            return self.cost
        if cost is None:
            raise InputError("The environment has a cost for each row, so act needs this one's cost=.")
        return np.float32(check_numbers("cost", cost, 0, 1 if self.needs.bounded else LARGEST_LOSS, ndim=0))

    def _by_class(self, forecasts: list[Forecast]) -> np.ndarray:
        if (classes := self.env.data.classes) is None:
            return self.pending[1]
        every = np.arange(len(classes))
        return np.array([self.loss.of("A model", one.rows(0 * every), every, classes) for one in forecasts], float)
