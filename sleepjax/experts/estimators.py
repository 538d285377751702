"""Asking a fitted scikit-learn estimator, or a function, about rows of features."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.alignment import align, classes_of_columns, column_order, names_in
from sleepjax.experts.forecast import Forecast, ScoreReader, by_class, from_pairs, regrouped
from sleepjax.experts.inputs import Inputs, is_unnamed
from sleepjax.experts.table import row_blocks
from sleepjax.io.datasets.dataset import Dataset
from sleepjax.io.datasets.row_labels import as_pandas

_LIKE = "To read a test file as the training file was read, use load_dataset(test_file, like=train)."
_METHODS = {"probabilities": "predict_proba", "margins": "decision_function"}


def is_estimator(model: Any) -> bool:
    return hasattr(model, "predict")


def check_estimator(name: str, model: Any, data: Dataset) -> None:
    if hasattr(model, "classes_") == (data.task == "regression"):
        kind = "a classifier" if hasattr(model, "classes_") else "not a classifier"
        raise InputError(f"{name} is {kind}, but {data.name} is a {data.task} task. task= sets a data set's task.")
    fitted = getattr(model, "fitted_columns_", data.feature_names)  # as noted by `fit`, whose models go by position
    if fitted != data.feature_names and sorted(fitted) == sorted(data.feature_names):
        raise InputError(f"{name} was fitted on the columns of {data.name} in another order: {', '.join(fitted):.200}.")
    _as_fitted(name, model, data.features[:1], data)


def unwrapped(model: Any) -> tuple[list[Any], Any]:
    """The transforms within searches and pipelines, and the estimator at their end."""
    steps: list[Any] = []
    while hasattr(model := getattr(model, "best_estimator_", model), "steps"):
        steps += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        model = model.steps[-1][1]
    return steps, model


def transformed(steps: list[Any], features: Any) -> Any:
    for step in steps:
        features = step.transform(features) if hasattr(step, "transform") else features  # A resampler has none.
    return features


class ModelReader:
    """Reads one model's answers. The first are on the data's own rows, and settle what its classes stand for.

    Attributes:
        gaps: whether the model is given NaN in the cells that were missing, or the values that fill them.
    """

    def __init__(self, name: str, model: Any, data: Dataset, kind: str | None, classes: Any, gaps: bool) -> None:
        self.name, self.model, self.data, self.kind, self.classes, self.gaps = name, model, data, kind, classes, gaps
        self._scores = ScoreReader(name, data, kind, classes)
        self._meaning: dict[Any, int] | None = None  # of each of its own classes
        self._pairwise: bool | None = None
        self._columns: tuple[Any, ...] | None = None  # of a function's first DataFrame of scores

    def forecast(self, rows: Inputs) -> Forecast:
        if is_estimator(self.model) and self.data.task != "regression":
            return self._classify(rows)
        output = self.ask(self.model.predict if is_estimator(self.model) else self._call, rows)
        if self.data.task != "regression" and output.ndim == 1 and output.dtype.kind in "biuUO" and not self.kind:
            own, chosen = np.unique(output, return_inverse=True)
            return Forecast(self._mapping(own, chosen)[chosen])
        return self._scores(output)

    def spread(self, rows: Inputs) -> np.ndarray | None:
        """A regressor's own standard deviation on each row: its `return_std`, or that between a forest's trees."""
        if not is_estimator(self.model):
            return None
        from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

        steps, last = unwrapped(self.model)
        forest = isinstance(last, RandomForestRegressor | ExtraTreesRegressor)
        if not forest and "return_std" not in inspect.signature(last.predict).parameters:
            return None

        def spread(features: Any) -> np.ndarray:
            features = transformed(steps, features)
            if not forest:
                return last.predict(features, return_std=True)[1]
            plain = features.to_numpy() if hasattr(features, "to_numpy") else features
            return np.std([tree.predict(plain) for tree in last.estimators_], axis=0)

        return check_numbers(f"The standard deviation of {self.name}", self.ask(spread, rows).ravel(), 0)

    def ask(self, method: Callable[[Any], Any], rows: Inputs) -> np.ndarray:
        """What `method` gives for every row, asked a block at a time."""
        outputs = []
        for block in row_blocks(*rows.features.shape):
            features = self.features(rows, block)
            try:
                outputs.append(np.asarray(method(features)))
            except Exception as error:  # A user's model may raise anything.
                raise InputError(f"{self.name} failed on features of shape {features.shape}: {error}") from error
            if outputs[-1].shape[:1] != (len(features),):
                raise InputError(
                    f"{self.name} must give one output for each of {len(features):,} rows, but gave shape "
                    f"{outputs[-1].shape}. Wrap a function of one row in jax.vmap."
                )
        return np.concatenate(outputs)

    def features(self, rows: Inputs, block: slice) -> Any:
        return _as_fitted(self.name, self.model, rows.matrix(block, self.gaps), self.data)

    def _call(self, features: Any) -> Any:
        """A function's output. The first DataFrame names its classes, and later ones are put in that order."""
        output = as_pandas(self.model(features))
        if self.data.task == "regression" or not hasattr(output, "iloc") or output.ndim != 2:
            return output
        columns = names_in(output.columns)
        if self._columns is None:
            classes = classes_of_columns(self.name, columns, self.data, self.classes)
            self._columns, self._scores = columns, ScoreReader(self.name, self.data, self.kind, classes)
        return output.iloc[:, column_order(self.name, columns, self._columns, self._scores.classes, self.data)]

    def _classify(self, rows: Inputs) -> Forecast:
        """The model's own predictions, with its probabilities or else its margins."""
        name, model, kind = self.name, self.model, self.kind
        own, predicted = np.array(np.asarray(model.classes_).tolist()), self.ask(model.predict, rows)
        if own.ndim != 1 or predicted.size != len(rows.features):
            raise InputError(f"{name} predicts several labels a row, and only one is supported.")
        found = next((key for key, method in _METHODS.items() if kind in (None, key) and hasattr(model, method)), None)
        if kind and not found:
            raise InputError(f"kind={kind!r} needs the method {_METHODS[kind]}, which {name} lacks.")
        order = np.argsort(own)
        forecast = Forecast(order[np.searchsorted(own, predicted.ravel().astype(own.dtype), sorter=order)])
        if found and len(own) > 1:
            scores = self.ask(getattr(model, _METHODS[found]), rows)
            if found == "margins" and scores.shape[1:] == (len(own) * (len(own) - 1) // 2,) and len(own) > 2:
                scores = self._by_class(scores, forecast.predicted, len(own))
            scored = by_class(name, scores, found)
            if scored.scores is None or scored.scores.shape[1] != len(own):
                raise InputError(f"{name}.{_METHODS[found]} must give one column for each of its {len(own)} classes.")
            forecast = scored._replace(predicted=forecast.predicted)
        return regrouped(forecast, self._mapping(own, forecast.predicted), self.data)

    def _by_class(self, margins: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
        """Margins that may be of pairs of classes. With three, the reading that agrees with `predict` holds."""
        scores = from_pairs(margins, classes)
        if self._pairwise is None:
            agreed = [(reading.argmax(1) == predicted).sum() for reading in (scores, margins)]
            self._pairwise = classes > 3 or agreed[0] > agreed[1]
        return scores if self._pairwise else margins

    def _mapping(self, own: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        if self._meaning is None:
            self._meaning = dict(zip(own.tolist(), align(self.name, own, chosen, self.data, self.classes), strict=True))
        if unknown := set(own.tolist()) - set(self._meaning):
            raise InputError(f"{self.name} gave the class {unknown.pop()!r}, which it never gave on {self.data.name}.")
        return np.array([self._meaning[label] for label in own.tolist()])


def _as_fitted(name: str, model: Any, features: np.ndarray, data: Dataset) -> Any:
    """`features` as the model was fitted on them: a matrix, or a DataFrame with its columns in its order."""
    wanted, have = getattr(model, "feature_names_in_", None), data.feature_names
    if wanted is None or (is_unnamed(data) and not set(wanted) <= set(have)):
        if (count := getattr(model, "n_features_in_", len(have))) != len(have):
            raise InputError(f"{name} was fitted on {count} features, but {data.name} has {len(have)}. {_LIKE}")
        if wanted is None:
            return features
        have = tuple(wanted)
    import pandas

    return pandas.DataFrame({column: _column(name, column, features, have) for column in wanted})


def _column(name: str, column: str, features: np.ndarray, have: tuple[str, ...]) -> np.ndarray:
    """A feature by name. Categories that the loader one-hot encoded are put back together."""
    if column in have:
        return features[:, have.index(column)]
    places = [place for place, feature in enumerate(have) if feature.startswith(f"{column}=")]
    if not places:
        raise InputError(
            f"{name} was fitted on a column {column!r}, but the features are {', '.join(have):.200}. {_LIKE}"
        )
    levels: list[Any] = [have[place].removeprefix(f"{column}=") for place in places]
    if set(levels) <= {"False", "True"}:
        levels = [level == "True" for level in levels]
    elif all(level.removeprefix("-").replace(".", "", 1).isdecimal() for level in levels):
        levels = [float(level) for level in levels]
    hot = features[:, places] > 0
    return np.array([*levels, np.nan], object)[np.where(hot.any(1), hot.argmax(1), len(levels))]
