"""Experts from fitted models."""

import contextlib
import copy
import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_choice
from sleepjax.experts.estimators import ModelReader, check_estimator, is_estimator, unwrapped
from sleepjax.experts.forecast import Forecast, plainly_lower, precision
from sleepjax.experts.given import agreement
from sleepjax.experts.held import Held, is_library_code
from sleepjax.experts.inputs import Inputs, is_unnamed
from sleepjax.experts.loss import Loss
from sleepjax.experts.memorised import check_not_fitted_on
from sleepjax.experts.panel import Ask, Opinion
from sleepjax.experts.unfactored import Thresholded, check_size
from sleepjax.io.datasets.dataset import Dataset
from sleepjax.io.datasets.like import check_read_alike


@dataclasses.dataclass(frozen=True)
class FromModels(Thresholded):
    """Each model with each threshold gamma: predict where confidence > gamma, and abstain at equality.

    Experts are numbered model by model. An estimator predicts with `predict`, and is scored by `predict_proba`, or else
    `decision_function`. One that was fitted on a DataFrame gets its columns by name, with the categories that
    `load_dataset` encoded put back together.

    A classifier's confidence is its top score minus its second: `|h(x)|` for a margin, `|2p - 1|` for a probability,
    and 1 without scores. A regressor's is 1 over a standard deviation: its `return_std`, that between a forest's trees,
    or else that between all the models.

    A model's classes may be the labels in any order, `data.targets`, booleans, -1 and 1, or the numbers of the sorted
    labels. Under `positive=`, the other classes add their probabilities, or keep their top margin. Classes that match
    nothing are refused, and so is a guessed reading where another order fits the labels plainly better.

    Args:
        models: a list, or a dict by name, of fitted scikit-learn estimators, or of functions from rows x d raw features
            to labels, or to scores as `FromScores` takes them. Estimators are copied, so make new experts after
            fitting again. Functions are asked again in each simulation.
        thresholds: the values of gamma.
        quantiles: in their place, the shares of rows on which each model's experts abstain, at most. By default 0,
            0.1, 0.25, 0.5 and 0.75. No label is used, and thresholds that ties make equal are kept once.
        kind: whether scores are "margins" or "probabilities". By default, probabilities wherever they can be.
        classes: the labels that the models' classes or columns stand for, in their order, if that is not evident.
        rows_per_region: the fewest rows in a region, or "exact" to make each awake set a region. By default up to 12
            awake sets are kept exact, and more are ranked by how many experts predict, and cut into at most 8 regions
            of at least 100 rows.
        missing: "keep" gives models NaN in the cells that were missing, and "fill" the values that fill them. By
            default each gets what it seems to have been fitted on: NaN if it has named columns or an imputer, unless
            it fails on that or the other choice does plainly better.
        allow_repeats: accept an estimator that seems to have been fitted on the evaluated rows. That shows in trees,
            forests, nearest neighbours and kernel methods, and not in other models.

    >>> import sleepjax as sj
    >>> experts = FromModels({"sign": lambda x: x[:, 0]}, thresholds=[0, 1])
    >>> sj.Abstention(sj.Dataset([-2.0, 1.0, 3.0], [0, 0, 1]), 0.2, experts).describe().experts.expert.tolist()
    ['sign, confidence > 0.0', 'sign, confidence > 1.0']
    """

    models: Any
    thresholds: Any = None
    missing: str | None = dataclasses.field(default=None, kw_only=True)
    allow_repeats: bool = dataclasses.field(default=False, kw_only=True)
    judges_new_rows = True

    def __post_init__(self) -> None:
        if self._is_open("models"):
            self._settle("models", _hold(self.models))
        super().__post_init__()

    def check(self) -> None:
        super().check()
        check_choice("missing", self.missing, (None, "keep", "fill"))
        check_choice("allow_repeats", self.allow_repeats, (True, False))

    def check_data(self, data: Dataset, loss: Loss) -> None:
        check_size(data, len(self.models) * len(self.levels))
        for model in self.models:
            if is_estimator(model.value):
                check_estimator(model.name, model.value, data)
            if not hasattr(model.value, "feature_names_in_"):
                check_read_alike(model.name, data)

    @cached_property
    def runs_user_code(self) -> bool:
        return not all(is_estimator(model.value) and is_library_code(model.value) for model in self.models)

    def consult(self, data: Dataset, loss: Loss) -> Ask:
        readers = [self._reader(model, data, loss) for model in self.models]
        return partial(self._opinions, data, loss, readers)

    def _opinions(self, data: Dataset, loss: Loss, readers: list[ModelReader], new: Any) -> Iterator[Opinion]:
        rows = Inputs.of(data, self._in_fitted_order(new, data))
        answers = (self._answer(reader, rows) for reader in readers)
        if data.task != "regression":
            for reader, (forecast, _) in zip(readers, answers, strict=True):
                yield Opinion(reader.name, *loss.decide(forecast))
            return
        forecasts, spreads = zip(*answers, strict=True)
        shared = agreement([forecast.predicted for forecast in forecasts])
        for reader, forecast, spread in zip(readers, forecasts, spreads, strict=True):
            yield Opinion(reader.name, forecast, shared if spread is None else precision(spread), spread=spread)

    def _in_fitted_order(self, new: Any, data: Dataset) -> Any:
        """New rows with names, in the order of a model's own columns, if the data's columns have no names to go by."""
        if not hasattr(new, "keys") or not is_unnamed(data):
            return new
        for model in self.models:
            names = list(getattr(model.value, "feature_names_in_", ()))
            if len(names) == len(data.feature_names) and set(names) == set(new.keys()):
                return new[names] if hasattr(new, "iloc") else {name: new[name] for name in names}
        return new

    def _reader(self, held: Held, data: Dataset, loss: Loss) -> ModelReader:
        def reader(gaps: bool) -> ModelReader:
            return ModelReader(held.name, held.value, data, self.kind, self.classes, gaps)

        def losses(gaps: bool) -> np.ndarray | None:
            with contextlib.suppress(InputError):
                forecast = loss.decide(reader(gaps).forecast(Inputs.of(data)))[0]
                return loss.of(held.name, forecast, data.targets, data.classes)
            return None

        gaps = _expects_gaps(held.value) if self.missing is None else self.missing == "keep"
        if self.missing is None and data.missing is not None:
            expected, other = losses(gaps), losses(not gaps)
            gaps ^= other is not None and (expected is None or plainly_lower(other, expected))
        if is_estimator(held.value) and not self.allow_repeats:
            check_not_fitted_on(reader(gaps))
        return reader(gaps)

    def _answer(self, reader: ModelReader, rows: Inputs) -> tuple[Forecast, np.ndarray | None]:
        """A forecast, and a regressor's spread. New rows may have gaps where the model cannot take any."""

        def answer(rows: Inputs) -> tuple[Forecast, np.ndarray | None]:
            return reader.forecast(rows), reader.spread(rows) if reader.data.task == "regression" else None

        if self.missing is None and rows.missing is not None and rows.missing is not reader.data.missing:
            with contextlib.suppress(InputError):
                return answer(rows)
            return answer(rows._replace(missing=None))
        return answer(rows)


def _expects_gaps(model: Any) -> bool:
    """Whether `model` seems to have been fitted on raw rows, and not on a data set's filled `features`."""
    return hasattr(model, "feature_names_in_") or any(hasattr(step, "missing_values") for step in unwrapped(model)[0])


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
    if is_estimator(model) and getattr(model, "steps", None):
        return _name_of(model.steps[-1][1])
    return getattr(model, "__name__", type(model).__name__).replace("<lambda>", "function")


def _copied(name: str, model: Any) -> Any:
    if isinstance(model, type) or not (is_estimator(model) or callable(model)):
        raise InputError(f"A model must be a fitted estimator or a function of the features, not {model!r:.60}.")
    if hasattr(model, "__sklearn_tags__"):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(model)
        except NotFittedError:
            raise InputError(f"{name} is not fitted. Fit it first, on other rows than the evaluated ones.") from None
    return copy.deepcopy(model) if is_estimator(model) else model
