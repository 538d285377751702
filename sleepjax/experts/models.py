"""Experts from fitted models: a user's own, or a few from scikit-learn that suit most tables."""

import copy
import dataclasses
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.experts.base import Held, Thresholded, check_size, needs_holding
from sleepjax.experts.estimators import ModelReader, check_estimator, is_estimator, is_library_code, unwrap
from sleepjax.experts.forecast import Forecast, Loss, significantly_lower, with_confidence
from sleepjax.experts.leakage import check_not_fitted_on
from sleepjax.experts.panel import NewRows, Panel, are_unnamed, encode_new_rows
from sleepjax.io.dataset import Dataset, is_pandas
from sleepjax.io.encoding import check_read_alike

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

Model = TypeVar("Model")

MAX_FITTED_ROWS = 50_000
# Cells x classes. One thread fits fewer in under a second, and several take ten times as long if a core is busy.
_WORTH_THREADS = 10**6
_MAX_LEAF_ENTRIES = 2**20  # leaves x classes in a tree of the forest; past that, each leaf takes several rows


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
    thresholds: Sequence[float] | float | None = None
    missing: str | None = dataclasses.field(default=None, kw_only=True)
    allow_repeats: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if needs_holding(self.models):
            self._set("models", _hold(self.models))
        super().__post_init__()

    def check(self) -> None:
        super().check()
        check_choice("missing", self.missing, (None, "keep", "fill"))
        check_choice("allow_repeats", self.allow_repeats, (True, False))

    def check_data(self, data: Dataset, loss: Loss) -> None:
        check_size(data, len(self.models) * self._experts_per_model)
        for model in self.models:
            if is_estimator(model.value):
                check_estimator(model.name, model.value, data)
            if not hasattr(model.value, "feature_names_in_"):
                check_read_alike(model.name, data)

    @cached_property
    def runs_user_code(self) -> bool:
        return not all(is_estimator(model.value) and is_library_code(model.value) for model in self.models)

    def panel(self, data: Dataset, loss: Loss) -> Panel:
        readers = [ModelReader(model.name, model.value, data, self.kind, self.classes) for model in self.models]
        keep_missing = [self._keeps_missing(model, data, loss) for model in self.models]
        for model, keeps in zip(self.models, keep_missing, strict=True):
            if is_estimator(model.value) and not self.allow_repeats:
                check_not_fitted_on(model.name, model.value, data, data.with_gaps() if keeps else data.features)
        forecasts = partial(self._forecasts, readers, keep_missing, data, loss)
        names = [model.name for model in self.models]
        return Panel(data, loss, names, forecasts, confidence_is_inverse_spread=data.task == "regression")

    def _keeps_missing(self, model: Held, data: Dataset, loss: Loss) -> bool:
        """Whether the model gets NaN in the missing cells, and not the values that fill them."""
        if self.missing is not None:
            return self.missing == "keep"
        has_imputer = any(hasattr(step, "missing_values") for step in unwrap(model.value)[0])
        expects_missing = has_imputer or hasattr(model.value, "feature_names_in_")
        if data.missing is None:
            return expects_missing

        def losses(keeps: bool) -> np.ndarray | None:
            reader = ModelReader(model.name, model.value, data, self.kind, self.classes)
            try:
                forecast = loss.decide(reader.forecast(data.with_gaps() if keeps else data.features))
                return loss.of(model.name, forecast, data.targets)
            except InputError:
                return None

        expected, other = losses(expects_missing), losses(not expects_missing)
        other_is_better = other is not None and (expected is None or significantly_lower(other, expected))
        return not expects_missing if other_is_better else expects_missing

    def _forecasts(
        self, readers: list[ModelReader], keep_missing: list[bool], data: Dataset, loss: Loss, new: NewRows
    ) -> Iterator[Forecast]:
        filled, missing = encode_new_rows(data, self._in_fitted_order(data, new))

        def ask(reader: ModelReader, keeps: bool) -> Forecast:
            rows = np.where(missing, np.nan, filled) if keeps and missing is not None else filled
            try:
                return reader.forecast(rows)._replace(spread=reader.spread(rows))
            except InputError:
                if rows is filled or self.missing == "keep" or missing is data.missing:
                    raise
            return ask(reader, keeps=False)  # It fails on the missing cells of new rows.

        return with_confidence(map(ask, readers, keep_missing), loss)

    def _in_fitted_order(self, data: Dataset, new: Any) -> NewRows:
        """New rows with names, in the order of a model's own columns, if the data's columns have no names to go by."""
        if not hasattr(new, "keys") or not are_unnamed(data.feature_names):
            return new
        for model in self.models:
            names = list(getattr(model.value, "feature_names_in_", ()))
            if len(names) == len(data.feature_names) and set(names) == set(new.keys()):
                return new[names] if is_pandas(new) else {name: new[name] for name in names}
        return new


def _hold(given: object) -> tuple[Held, ...]:
    """The models under distinct names, with estimators copied so that fitting them again changes nothing here."""
    if isinstance(given, Mapping):
        models = list(given.values())
        names = [str(name) for name in given]
    else:
        models = list(given) if isinstance(given, list | tuple) else [given]
        names = [_name_of(model) for model in models]
    if not models:
        raise InputError("models is empty.")
    repeats = Counter(names)
    names = [f"{name} {number}" if repeats[name] > 1 else name for number, name in enumerate(names)]
    return tuple(Held(name, _checked_copy(name, model)) for name, model in zip(names, models, strict=True))


def _name_of(model: object) -> str:
    """A function's name, or the class of an estimator or of a pipeline's last step."""
    if is_estimator(model) and (steps := getattr(model, "steps", None)):
        return _name_of(steps[-1][1])
    return getattr(model, "__name__", type(model).__name__).replace("<lambda>", "function")


def _checked_copy(name: str, model: Model) -> Model:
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


def fit(data: Dataset, *, key: int = 0) -> FromModels:
    """Fit a random forest, boosted trees and a linear model to `data`, as `sleepjax abstain` does.

    Of more than 50,000 rows a sample is used. The models are told which cells were missing.

    Args:
        key: the seed of the models and of the sample.

    >>> import sleepjax as sj
    >>> train, test = sj.load_dataset("iris", quiet=True).split()
    >>> sj.Abstention(test, 0.1, fit(train)).describe().experts.model.unique().tolist()
    ['forest', 'boosting', 'linear']
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    if not isinstance(data, Dataset):
        raise InputError(f"data must be one data set, such as data.split().train, not {data!r:.60}.")
    rng = np.random.default_rng(check_count("key", key, low=0))
    rows = np.sort(rng.permutation(len(data))[:MAX_FITTED_ROWS])
    features, targets = data.with_gaps(rows), data.targets[rows]
    present = np.unique(targets)
    if len(present) < 2:
        raise InputError(f"Every row of {data.name} has the same label, so no model can be fitted to it.")
    models = {}
    threads = 1 if features.size * (1 if data.classes is None else len(present) - 1) < _WORTH_THREADS else None
    for name, model in _default_models(data, len(rows), seed=int(rng.integers(2**31))).items():
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(threads):
            models[name] = make_pipeline(imputer, StandardScaler(), model).fit(features, targets)
        models[name].fitted_columns_ = data.feature_names
    models["forest"][-1].n_jobs = None  # Threads would add up its trees in a different order each time.
    return FromModels(models, missing="keep", classes=None if data.classes is None else list(data.classes[present]))


def _default_models(data: Dataset, rows: int, seed: int) -> dict[str, "BaseEstimator"]:
    from sklearn import ensemble, linear_model

    forest = {"n_jobs": -1, "random_state": seed}
    boosting = {"early_stopping": False, "random_state": seed}
    if data.classes is None:
        return {
            "forest": ensemble.RandomForestRegressor(min_samples_leaf=3, max_features=0.5, **forest),
            "boosting": ensemble.HistGradientBoostingRegressor(**boosting),
            "linear": linear_model.BayesianRidge(),
        }
    classes = len(data.classes)
    leaf_rows = math.ceil(rows * classes / _MAX_LEAF_ENTRIES)
    return {
        "forest": ensemble.RandomForestClassifier(min_samples_leaf=leaf_rows, **forest),
        "boosting": ensemble.HistGradientBoostingClassifier(max_iter=min(100, 1 + 600 // classes), **boosting),
        "linear": linear_model.LogisticRegression(max_iter=200),
    }
