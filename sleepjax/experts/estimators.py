"""Calling a user's fitted scikit-learn estimator, or function, on rows of features."""

import inspect
import io
import pickle
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.classes import Classes, Reader, column_names, forecast_from_scores, scores_from_pairs
from sleepjax.experts.forecast import Forecast
from sleepjax.experts.panel import are_unnamed
from sleepjax.experts.table import row_blocks
from sleepjax.io.dataset import Dataset, as_pandas, is_pandas

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.base import BaseEstimator

Features: TypeAlias = "np.ndarray | pd.DataFrame"  # (rows, features), in the form that a model was fitted on

_LIKE = "To read a test file as the training file was read, use load_dataset(test_file, like=train)."
_SCORE_METHODS = {"probabilities": "predict_proba", "margins": "decision_function"}  # the first is preferred
_LIBRARIES = {"builtins", "collections", "copyreg", "functools", "numpy", "pandas", "scipy", "sklearn"}


class ModelReader(Reader):
    """A reader that calls its `model`, an estimator or a function, on (rows, features) numbers."""

    def __init__(self, name: str, model: Any, data: Dataset, kind: str | None, classes: Classes) -> None:
        super().__init__(name, data, kind, classes)
        self.model = model
        self._pairwise: bool | None = None  # whether its margins are for pairs of classes

    def forecast(self, rows: np.ndarray) -> Forecast:
        if self.data.task == "regression":
            return self.from_scores(self._evaluate(getattr(self.model, "predict", self._call_function), rows))
        if is_estimator(self.model):
            return self._classify(rows)
        output = self._evaluate(self._call_function, rows)
        if output.ndim == 1 and output.dtype.kind in "biuUO" and not self.kind:  # labels, and not scores
            own, predicted = np.unique(output, return_inverse=True)
            return self.from_classes(own, Forecast(predicted))
        return self.from_scores(output)

    def spread(self, rows: np.ndarray) -> np.ndarray | None:
        """A regressor's own standard deviation on each row: its `return_std`, or that between a forest's trees."""
        if self.data.task != "regression" or not is_estimator(self.model):
            return None
        from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

        steps, last = unwrap(self.model)
        is_forest = isinstance(last, RandomForestRegressor | ExtraTreesRegressor)
        if not is_forest and "return_std" not in inspect.signature(last.predict).parameters:
            return None

        def spread(features: Features) -> np.ndarray:
            features = transform(steps, features)
            if not is_forest:
                return last.predict(features, return_std=True)[1]
            matrix = features.to_numpy() if hasattr(features, "to_numpy") else features
            return np.std([tree.predict(matrix) for tree in last.estimators_], axis=0)

        return check_numbers(f"The standard deviation of {self.name}", self._evaluate(spread, rows).ravel(), 0)

    def _evaluate(self, method: Callable[[Features], ArrayLike], rows: np.ndarray) -> np.ndarray:
        """What `method` gives for every row, called on a block at a time."""
        outputs = []
        for block in row_blocks(*rows.shape):
            features = as_fitted(self.name, self.model, rows[block].copy(), self.data)  # A model may write to it.
            try:
                output = np.asarray(method(features))
            except Exception as error:  # A user's model may raise anything.
                raise InputError(f"{self.name} failed on features of shape {features.shape}: {error}") from error
            if output.shape[:1] != (len(features),):
                raise InputError(
                    f"{self.name} must give one output for each of {len(features):,} rows, but gave shape "
                    f"{output.shape}. Wrap a function of one row in jax.vmap."
                )
            outputs.append(output)
        return np.concatenate(outputs)

    def _call_function(self, features: Features) -> ArrayLike:
        """A function's output. Its first DataFrame names its classes, and later ones are put in that order."""
        output = as_pandas(self.model(features))
        if self.data.task == "regression" or not is_pandas(output) or output.ndim != 2:
            return output
        if self.columns is None:
            self.name_columns(column_names(output.columns))
        return self.in_own_order(output)

    def _classify(self, rows: np.ndarray) -> Forecast:
        """A classifier's own predictions, with its probabilities or else its margins."""
        own = np.array(np.asarray(self.model.classes_).tolist())
        labels = self._evaluate(self.model.predict, rows)
        if own.ndim != 1 or labels.size != len(rows):
            raise InputError(f"{self.name} predicts several labels a row, and only one is supported.")
        order = np.argsort(own)
        predicted = order[np.searchsorted(own, labels.ravel().astype(own.dtype), sorter=order)]
        kind = self._kind_of_scores()
        forecast = self._with_scores(rows, predicted, kind, len(own)) if kind and len(own) > 1 else Forecast(predicted)
        return self.from_classes(own, forecast)

    def _kind_of_scores(self) -> str | None:
        """The kind that was asked for, or else the first that the classifier offers."""
        offered = [kind for kind, method in _SCORE_METHODS.items() if hasattr(self.model, method)]
        if self.kind and self.kind not in offered:
            method = _SCORE_METHODS[self.kind]
            raise InputError(f"kind={self.kind!r} needs the method {method}, which {self.name} lacks.")
        return self.kind or next(iter(offered), None)

    def _with_scores(self, rows: np.ndarray, predicted: np.ndarray, kind: str, classes: int) -> Forecast:
        method = _SCORE_METHODS[kind]
        scores = self._evaluate(getattr(self.model, method), rows)
        if kind == "margins" and classes > 2 and scores.shape[1:] == (classes * (classes - 1) // 2,):
            scores = self._margins_by_class(scores, predicted, classes)
        forecast = forecast_from_scores(self.name, scores, kind)
        if forecast.scores is None or forecast.scores.shape[1] != classes:
            raise InputError(f"{self.name}.{method} must give one column for each of its {classes} classes.")
        return forecast._replace(predicted=predicted)

    def _margins_by_class(self, margins: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
        """Margins that may be for pairs of classes. Three classes make three pairs, so then `predict` decides."""
        from_pairs = scores_from_pairs(margins, classes)
        if self._pairwise is None:
            fits_better = (from_pairs.argmax(1) == predicted).sum() > (margins.argmax(1) == predicted).sum()
            self._pairwise = classes > 3 or fits_better
        return from_pairs if self._pairwise else margins


def is_estimator(model: object) -> bool:
    return hasattr(model, "predict")


def is_library_code(model: object) -> bool:
    """Whether every class and function within `model` belongs to a library, so that a copy of it never changes."""
    modules = set()

    class ModuleFinder(pickle.Pickler):
        def reducer_override(self, part: object) -> types.NotImplementedType:
            modules.add(part.__module__ if isinstance(part, type | types.FunctionType) else type(part).__module__)
            return NotImplemented

    try:
        ModuleFinder(io.BytesIO(), 5, buffer_callback=lambda _: None).dump(model)
    except Exception:  # It holds something that cannot be pickled, such as a lambda.
        return False
    return {str(module).partition(".")[0] for module in modules} <= _LIBRARIES


def check_estimator(name: str, model: "BaseEstimator", data: Dataset) -> None:
    """Refuse an estimator that was fitted for another task or on other columns."""
    if hasattr(model, "classes_") == (data.task == "regression"):
        kind = "a classifier" if hasattr(model, "classes_") else "not a classifier"
        raise InputError(f"{name} is {kind}, but {data.name} is a {data.task} task. task= sets a data set's task.")
    fitted = getattr(model, "fitted_columns_", data.feature_names)  # as noted by `fit`, whose models go by position
    if fitted != data.feature_names and sorted(fitted) == sorted(data.feature_names):
        raise InputError(f"{name} was fitted on the columns of {data.name} in another order: {', '.join(fitted):.200}.")
    as_fitted(name, model, data.features[:1], data)


def unwrap(model: "BaseEstimator") -> tuple[list["BaseEstimator"], "BaseEstimator"]:
    """The transformers within searches and pipelines, and the estimator at their end."""
    steps: list[BaseEstimator] = []
    while True:
        model = getattr(model, "best_estimator_", model)
        if not hasattr(model, "steps"):
            return steps, model
        steps += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        model = model.steps[-1][1]


def transform(steps: list["BaseEstimator"], features: Features) -> Features:
    for step in steps:
        if hasattr(step, "transform"):  # A resampler has none.
            features = step.transform(features)
    return features


def as_fitted(name: str, model: object, features: np.ndarray, data: Dataset) -> Features:
    """`features` as the model was fitted on them: a matrix, or a DataFrame with its columns in its order."""
    wanted = getattr(model, "feature_names_in_", None)
    names = data.feature_names
    if wanted is None or (are_unnamed(names) and not set(wanted) <= set(names)):  # The columns go by position.
        count = getattr(model, "n_features_in_", len(names))
        if count != len(names):
            raise InputError(f"{name} was fitted on {count} features, but {data.name} has {len(names)}. {_LIKE}")
        if wanted is None:
            return features
        names = tuple(wanted)
    import pandas as pd

    return pd.DataFrame({column: _column(name, column, features, names) for column in wanted})


def _column(name: str, column: str, features: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """A feature by name. Categories that the loader one-hot encoded are put back together."""
    if column in names:
        return features[:, names.index(column)]
    places = [place for place, feature in enumerate(names) if feature.startswith(f"{column}=")]
    if not places:
        raise InputError(
            f"{name} was fitted on a column {column!r}, but the features are {', '.join(names):.200}. {_LIKE}"
        )
    categories = _typed([names[place].removeprefix(f"{column}=") for place in places])
    hot = features[:, places] > 0
    return np.array([*categories, np.nan], object)[np.where(hot.any(1), hot.argmax(1), len(categories))]


def _typed(categories: list[str]) -> list[str] | list[bool] | list[float]:
    """Categories as booleans or numbers, if all are written as such."""
    if set(categories) <= {"False", "True"}:
        return [category == "True" for category in categories]
    if all(category.removeprefix("-").replace(".", "", 1).isdecimal() for category in categories):
        return [float(category) for category in categories]
    return categories
