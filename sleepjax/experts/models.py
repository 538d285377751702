"""Experts from fitted models."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from sleepjax.data.dataset import Dataset
from sleepjax.errors import InputError
from sleepjax.experts.alignment import align
from sleepjax.experts.estimators import ask, check_estimator, classify, on_rows, spread_of
from sleepjax.experts.forecast import Forecast, precision
from sleepjax.experts.given import agreement, read_scores
from sleepjax.experts.held import Held, digest
from sleepjax.experts.loss import Loss
from sleepjax.experts.unfactored import Predictor, Thresholded, check_size

_PROBED_ROWS = 2_000


@dataclasses.dataclass(frozen=True)
class FromModels(Thresholded):
    """Each model with each threshold gamma: predict where confidence > gamma, and abstain at equality.

    A classifier's confidence is its top score minus its second: |h(x)| for a margin, |2p - 1| for a probability. A
    regressor's is 1 over a standard deviation: its own if it has one, and otherwise that between the models.

    Args:
        models: a list, or a dict by name, of fitted scikit-learn estimators, which are copied, or of functions from
            rows x d raw features to scores, as `FromScores` takes them.
        thresholds: the values of gamma.
        quantiles: in their place, the shares of rows on which each model's experts abstain. By default these are
            0, 0.1, 0.25, 0.5 and 0.75.
        kind: whether scores are "margins" or "probabilities". By default, probabilities wherever they can be.
        classes: the labels that the models' classes or columns stand for, in their order, if that is not evident.
        rows_per_region: the fewest rows in a region, or "exact" to make each awake set a region. By default up to 12
            awake sets are kept exact, and more are grouped into at most 8 regions of at least 100 rows.

    >>> import sleepjax as sj
    >>> experts = FromModels({"sign": lambda x: x[:, 0]}, thresholds=[0, 1])
    >>> sj.Abstention(sj.Dataset([-2.0, 1.0, 3.0], [0, 0, 1]), 0.2, experts).describe().experts.expert.tolist()
    ['sign, confidence > 0.0', 'sign, confidence > 1.0']
    """

    models: Any
    thresholds: Any = None

    def __post_init__(self) -> None:
        if self._is_open("models"):
            self._settle("models", _hold(self.models))
        super().__post_init__()

    def check_data(self, data: Dataset, loss: Loss) -> None:
        check_size(data, len(self.models) * len(self.levels))
        for model in self.models:
            if _is_estimator(model.value):
                check_estimator(model.name, model.value, data)

    def state(self, data: Dataset) -> Hashable:
        """Functions cannot be copied and may read values that change, so their outputs on some rows are watched."""
        probe = data.features[:: -(-len(data) // _PROBED_ROWS)]
        functions = [model for model in self.models if not _is_estimator(model.value)]
        return digest([ask(model.name, model.value, probe.copy()) for model in functions])

    def predictors(self, data: Dataset) -> Iterator[Predictor]:
        if data.task != "regression":
            for model in self.models:
                forecast = self._forecast(model, data)
                yield self.thresholded(model.name, forecast, forecast.confidence())
            return
        forecasts = [self._forecast(model, data) for model in self.models]
        shared = agreement([forecast.predicted for forecast in forecasts])
        for model, forecast in zip(self.models, forecasts, strict=True):
            spread = spread_of(model.name, model.value, data) if _is_estimator(model.value) else None
            yield self.thresholded(model.name, forecast, shared if spread is None else precision(spread))

    def _forecast(self, held: Held, data: Dataset) -> Forecast:
        name, model = held.name, held.value
        if _is_estimator(model) and data.task != "regression":
            return classify(name, model, data, self.kind, self.classes)
        output = on_rows(name, model.predict, data, model) if _is_estimator(model) else on_rows(name, model, data)
        if data.task != "regression" and output.ndim == 1 and output.dtype.kind in "biuUO" and not self.kind:
            own, chosen = np.unique(output, return_inverse=True)
            return Forecast(align(name, own, chosen, data, self.classes)[chosen])
        return read_scores(name, output, data, self.kind, self.classes)


def _is_estimator(model: Any) -> bool:
    return hasattr(model, "predict")


def _hold(models: Any) -> tuple[Held, ...]:
    """The models under distinct names, with estimators copied so that fitting them again changes nothing here."""
    if isinstance(models, Mapping):
        names, models = [str(name) for name in models], list(models.values())
    else:
        models = list(models) if isinstance(models, list | tuple) else [models]
        names = [_name_of(model) for model in models]
    if not models:
        raise InputError("models is empty.")
    repeats = Counter(names)
    names = [f"{name} {number}" if repeats[name] > 1 else name for number, name in enumerate(names)]
    return tuple(Held(name, _copied(name, model)) for name, model in zip(names, models, strict=True))


def _name_of(model: Any) -> str:
    if _is_estimator(model) and getattr(model, "steps", None):
        return _name_of(model.steps[-1][1])
    return getattr(model, "__name__", type(model).__name__).replace("<lambda>", "function")


def _copied(name: str, model: Any) -> Any:
    if isinstance(model, type) or not (_is_estimator(model) or callable(model)):
        raise InputError(f"A model must be a fitted estimator or a function of the features, not {model!r:.60}.")
    if hasattr(model, "__sklearn_tags__"):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(model)
        except NotFittedError:
            raise InputError(f"{name} is not fitted. Fit it first, on other rows than the evaluated ones.") from None
    return copy.deepcopy(model) if _is_estimator(model) else model
