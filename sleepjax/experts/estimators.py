"""Asking a fitted scikit-learn estimator about the rows of a data set."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from sleepjax.data.dataset import Dataset
from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.alignment import align
from sleepjax.experts.forecast import Forecast, by_class, regrouped
from sleepjax.experts.table import row_blocks


def on_rows(name: str, method: Callable[[Any], Any], data: Dataset, model: Any = None) -> np.ndarray:
    """What `method` gives for every row, asked a block at a time."""
    outputs = []
    for block in row_blocks(*data.features.shape):
        features = data.features[block]
        outputs.append(ask(name, method, _as_fitted(name, model, features, data)))
    return np.concatenate(outputs)


def ask(name: str, method: Callable[[Any], Any], features: Any) -> np.ndarray:
    try:
        output = np.asarray(method(features))
    except Exception as error:  # A user's model may raise anything.
        raise InputError(f"{name} failed on features of shape {features.shape}: {error}") from error
    if output.shape[:1] != (len(features),):
        raise InputError(
            f"{name} must give one output for each of {len(features):,} rows, but gave shape {output.shape}. "
            "Wrap a function of one row in jax.vmap."
        )
    return output


def check_estimator(name: str, model: Any, data: Dataset) -> None:
    if hasattr(model, "classes_") == (data.task == "regression"):
        kind = "a classifier" if hasattr(model, "classes_") else "not a classifier"
        raise InputError(f"{name} is {kind}, but {data.name} is a {data.task} task. task= sets a data set's task.")
    _as_fitted(name, model, data.features[:1], data)


def classify(name: str, model: Any, data: Dataset, kind: str | None, classes: Any) -> Forecast:
    """The model's own predictions, with its probabilities or else its margins."""
    own, predicted = np.array(np.asarray(model.classes_).tolist()), on_rows(name, model.predict, data, model)
    if own.ndim != 1 or predicted.size != len(data):
        raise InputError(f"{name} predicts several labels a row, and only one is supported.")
    methods = {"probabilities": "predict_proba", "margins": "decision_function"}
    found = next((key for key, method in methods.items() if kind in (None, key) and hasattr(model, method)), None)
    if kind and not found:
        raise InputError(f"kind={kind!r} needs the method {methods[kind]}, which {name} lacks.")
    order = np.argsort(own)
    forecast = Forecast(order[np.searchsorted(own, predicted.ravel().astype(own.dtype), sorter=order)])
    if found and len(own) > 1:
        scored = by_class(name, on_rows(name, getattr(model, methods[found]), data, model), found)
        if scored.scores is None or scored.scores.shape[1] != len(own):
            raise InputError(f"{name}.{methods[found]} must give one column for each of its {len(own)} classes.")
        forecast = scored._replace(predicted=forecast.predicted)
    return regrouped(forecast, align(name, own, forecast.predicted, data, classes), data)


def spread_of(name: str, model: Any, data: Dataset) -> np.ndarray | None:
    """A regressor's own standard deviation on each row: its `return_std`, or that between a forest's trees."""
    from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
    from sklearn.pipeline import Pipeline

    last, steps = getattr(model, "best_estimator_", model), []
    while isinstance(last, Pipeline):
        steps += [step for _, step in last.steps[:-1] if step not in (None, "passthrough")]
        last = last[-1]
    forest = isinstance(last, RandomForestRegressor | ExtraTreesRegressor)
    if not forest and "return_std" not in inspect.signature(last.predict).parameters:
        return None

    def spread(features: Any) -> np.ndarray:
        for step in steps:
            features = step.transform(features)
        if not forest:
            return last.predict(features, return_std=True)[1]
        plain = features.to_numpy() if hasattr(features, "to_numpy") else features
        return np.std([tree.predict(plain) for tree in last.estimators_], axis=0)

    return check_numbers(f"The standard deviation of {name}", on_rows(name, spread, data, model).ravel(), 0)


def _as_fitted(name: str, model: Any, features: np.ndarray, data: Dataset) -> Any:
    """`features` as the model was fitted on them: a writable matrix, or a DataFrame with its columns in its order."""
    wanted, have = getattr(model, "feature_names_in_", None), data.feature_names
    unnamed = have == tuple(f"x{index}" for index in range(len(have)))
    if wanted is None or (unnamed and not set(wanted) <= set(have)):
        if (count := getattr(model, "n_features_in_", len(have))) != len(have):
            raise InputError(f"{name} was fitted on {count} features, but {data.name} has {len(have)}.")
        if wanted is None:
            return features.copy()
        have = tuple(wanted)
    import pandas

    return pandas.DataFrame({column: _column(name, column, features, have) for column in wanted})


def _column(name: str, column: str, features: np.ndarray, have: tuple[str, ...]) -> np.ndarray:
    """A feature by name. Categories that the loader one-hot encoded are put back together."""
    if column in have:
        return features[:, have.index(column)]
    places = [place for place, feature in enumerate(have) if feature.startswith(f"{column}=")]
    if not places:
        raise InputError(f"{name} was fitted on a column {column!r}, but the features are {', '.join(have):.200}.")
    levels: list[Any] = [have[place].removeprefix(f"{column}=") for place in places]
    if set(levels) <= {"False", "True"}:
        levels = [level == "True" for level in levels]
    elif all(level.removeprefix("-").replace(".", "", 1).isdecimal() for level in levels):
        levels = [float(level) for level in levels]
    hot = features[:, places]
    return np.array([*levels, np.nan], object)[np.where(hot.any(1), hot.argmax(1), len(levels))]
