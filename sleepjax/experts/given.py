"""Experts from outputs that were worked out elsewhere, with a row for each row of the data."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.alignment import align, are_classes, classes_of_columns, column_order, names_in
from sleepjax.experts.forecast import Forecast, ScoreReader, are_probabilities, precision
from sleepjax.experts.held import Held
from sleepjax.experts.loss import Loss
from sleepjax.experts.panel import Ask, Opinion
from sleepjax.experts.unfactored import Thresholded, Unfactored, check_size
from sleepjax.io.datasets.dataset import Dataset, only_counts
from sleepjax.io.datasets.row_labels import as_pandas, places_of_rows


class Labels(NamedTuple):
    """What pandas called an array's rows and columns. A Series has its name for a column."""

    rows: Any = None
    columns: tuple[Any, ...] = ()


class Scores(NamedTuple):
    """One model's numbers on the data's rows, and the names of their columns."""

    values: np.ndarray
    columns: tuple[Any, ...] = ()


@dataclasses.dataclass(frozen=True)
class FromScores(Thresholded):
    """Each model's scores with each threshold gamma: predict where confidence > gamma, and abstain at equality.

    Args:
        scores: a list or dict with one array for each model, or one array with models along its second axis. A model
            gives a number a row (the positive class's margin or probability, or a regression's prediction) or rows x
            classes, in the order of `data.classes`. Numbers all in [0, 1], or rows that sum to 1, are read as
            probabilities. A bare matrix is one model if the task is multiclass, its rows sum to 1, or classes name its
            columns. A DataFrame or Series is matched to the data by its index, which may cover all the rows before a
            split, and to the classes by its columns' names.
        confidence: in place of the default, a number for each row, or for each row and model by name or in order.
        thresholds, quantiles, kind, classes, rows_per_region: as for `FromModels`.

    >>> import sleepjax as sj
    >>> data = sj.Dataset([0.0, 1.0, 2.0], ["no", "yes", "yes"])
    >>> table = sj.Abstention(data, 0.2, FromScores([-2.0, -0.5, 1.0], thresholds=[0, 0.5])).table()
    >>> table.accepts[table.pattern].tolist()
    [[True, True], [True, False], [True, True]]
    """

    scores: Any
    thresholds: Any = None
    confidence: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for field in ("scores", "confidence"):
            if self._is_open(field):
                self._settle(field, _hold(field, getattr(self, field), numbers=True))
        super().__post_init__()

    @property
    def judges_new_rows(self) -> bool:
        return self.confidence is None

    def check_data(self, data: Dataset, loss: Loss) -> None:
        models = self._models(data)
        check_size(data, len(models) * len(self.levels))
        self._classes(models, data)
        self._confidences(list(models), data)

    def consult(self, data: Dataset, loss: Loss) -> Ask:
        kind, whole, own = self.kind, self.scores.value, self._models(data)
        if data.task == "binary" and not isinstance(whole, dict) and whole.ndim == 2:  # One matrix is of one kind.
            is_by_class = any(model.values.ndim == 2 for model in own.values())
            fits = are_probabilities("the models", whole if is_by_class else whole.ravel(), kind)
            kind = "probabilities" if fits else "margins"
        classes = self._classes(own, data)
        readers = [ScoreReader(name, data, kind, classes[name]) for name in own]
        return partial(self._opinions, data, loss, readers, own)

    def _opinions(
        self, data: Dataset, loss: Loss, readers: list[ScoreReader], own: dict[str, Scores], new: Any
    ) -> Iterator[Opinion]:
        classes = {reader.name: reader.classes for reader in readers}
        scores = [model.values for model in own.values()] if new is None else _new_scores(new, own, classes, data)
        given = self._confidences(list(own), data)
        if data.task == "regression" and not given:
            given = [agreement(scores)] * len(own)
        for number, reader in enumerate(readers):
            forecast, confidence = loss.decide(reader(scores[number]))
            yield Opinion(reader.name, forecast, given[number] if given else confidence)

    def _models(self, data: Dataset) -> dict[str, Scores]:
        parts = _by_rows(self.scores, data)
        if data.task == "regression":
            return _by_name(parts, "model")
        if None not in parts:
            is_by_class = all(isinstance(key, str) and part.values.ndim == 1 for key, part in parts.items())
            if is_by_class and are_classes([*parts], data):
                return {"model 0": Scores(np.column_stack([part.values for part in parts.values()]), tuple(parts))}
        elif (whole := parts[None]).values.ndim == 2:
            width = whole.values.shape[1]
            is_by_class = are_classes(whole.columns, data) or len(self.classes or ()) == width > 2
            if is_by_class or data.task == "multiclass" or (width > 1 and are_probabilities("", whole.values, None)):
                return {"model 0": whole}
        return _by_name(parts, "model")

    def _classes(self, models: dict[str, Scores], data: Dataset) -> dict[str, Any]:
        """The labels that each model's columns stand for, or None for those of the data in order."""
        if data.task == "regression":
            return dict.fromkeys(models)
        return {name: classes_of_columns(name, model.columns, data, self.classes) for name, model in models.items()}

    def _confidences(self, models: list[str], data: Dataset) -> list[np.ndarray]:
        """Each model's, if any were given."""
        if self.confidence is None:
            return []
        given = _columns(self.confidence, data, "model")
        if len(given) not in (1, len(models)) or any(values.ndim != 1 for values in given.values()):
            raise InputError(f"confidence needs a number for each row, or for each row and {len(models)} models.")
        if len(given) == 1:
            return [*given.values()] * len(models)
        return _matched("scores", models, "confidence", given, "model")


@dataclasses.dataclass(frozen=True)
class FromPredictions(Unfactored):
    """Any experts at all, as what each predicts on each row and whether it accepts that row.

    Args:
        predictions: labels, or numbers for regression: rows x experts, or a list or dict with a vector for each expert.
            One vector serves them all. Where an expert abstains, its prediction is not read. pandas objects are matched
            to the data by their index.
        accepts: in the same form, true where the expert predicts.
        classes: the labels that the sorted distinct predictions stand for, if they are not labels themselves.
        rows_per_region: as for `FromModels`.

    >>> import sleepjax as sj
    >>> experts = FromPredictions({"rule": ["no", "no", None]}, {"rule": [True, True, False]})
    >>> sj.Abstention(sj.Dataset([0.0, 1.0, 2.0], ["no", "yes", "yes"]), 0.2, experts).describe().experts.round(2)
      expert  coverage  error
    0   rule      0.67    0.5
    """

    predictions: Any
    accepts: Any
    classes: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for field in ("predictions", "accepts"):
            if self._is_open(field):
                self._settle(field, _hold(field, getattr(self, field), numbers=False))
        super().__post_init__()

    def check(self) -> None:
        super().check()
        self._settle_classes()

    def check_data(self, data: Dataset, loss: Loss) -> None:
        check_size(data, len(self._pairs(data)))

    def consult(self, data: Dataset, loss: Loss) -> Ask:
        return lambda _: self._opinions(data)

    def _opinions(self, data: Dataset) -> Iterator[Opinion]:
        pairs = self._pairs(data)
        masks = {name: _mask(name, accepts) for name, (_, accepts) in pairs.items()}
        made = {name: _accepted(name, pairs[name][0], mask) for name, mask in masks.items()}
        distinct = [np.unique(values) for values in made.values() if len(values)]
        own = np.unique(np.concatenate(distinct)) if distinct else np.zeros(0)
        if data.task != "regression" and own.dtype.kind == "f" and not np.isin(own[own % 1 != 0], data.labels).all():
            raise InputError("predictions must be labels. For margins or probabilities, use FromScores.")
        for name, mask in masks.items():
            predicted = data.targets.copy()  # A row that is never predicted on is given the right answer.
            if mask.any() and data.task == "regression":
                predicted[mask] = check_numbers(f"The predictions of {name}", made[name])
            elif mask.any():
                chosen = np.full(len(data), -1)
                chosen[mask] = np.searchsorted(own, made[name].astype(own.dtype))
                predicted[mask] = align(name, own, chosen, data, self.classes)[chosen[mask]]
            yield Opinion(name, Forecast(predicted), None, [("", mask)])

    def _pairs(self, data: Dataset) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        predictions, accepts = _columns(self.predictions, data, "expert"), _columns(self.accepts, data, "expert")
        if any(values.ndim != 1 for values in (*predictions.values(), *accepts.values())):
            raise InputError("predictions and accepts must have one entry for each row and expert.")
        if len(predictions) == 1 and len(accepts) > 1:
            predictions = dict.fromkeys(accepts, *predictions.values())
        if len(predictions) != len(accepts):
            raise InputError(f"There are predictions of {len(predictions)} experts, but accepts of {len(accepts)}.")
        masks = _matched("predictions", list(predictions), "accepts", accepts, "expert")
        return {name: (values, mask) for (name, values), mask in zip(predictions.items(), masks, strict=True)}


def _matched(field: str, names: list[str], other: str, given: dict[str, np.ndarray], noun: str) -> list[np.ndarray]:
    """The `given` arrays in the order of `names`: by name, or by position if either side is only numbered."""
    if set(names) == set(given):
        return [given[name] for name in names]
    if [f"{noun} {number}" for number in range(len(names))] not in (names, list(given)):
        raise InputError(f"{field} names {names[:8]}, but {other} names {list(given)[:8]}.")
    return list(given.values())


def _new_scores(new: Any, own: dict[str, Scores], classes: dict[str, Any], data: Dataset) -> list[np.ndarray]:
    """Each model's scores on one or more new rows, which are given in the form of its `own`."""
    new, first = new if isinstance(new, list | tuple) else as_pandas(new), next(iter(own.values())).values
    if hasattr(new, "items"):
        named = {_name_of(key, "model"): values for key, values in new.items()}
        unknown = set(own) - set(named)
        # A lone model's scores need no name: the keys are then its classes, or the rows of a Series.
        if unknown and not (len(own) == 1 and (first[0].size > 1 or np.ndim(new) == 1)):
            raise InputError(f"The new scores lack those of {min(unknown)!r}.")
        parts = [new] if unknown else [named[name] for name in own]
    elif isinstance(new, list | tuple) and len(new) == len(own) and all(hasattr(part, "ndim") for part in new):
        parts = list(new)
    elif len(own) == 1:
        parts = [as_pandas(new)]
    else:
        whole = check_numbers("The new scores", new, ndim=(1, 2, 3))
        parts = list(np.moveaxis(whole, whole.ndim - first.ndim, 0))
    if len(parts) == len(own):
        parts = [
            _in_first_order(name, part, own[name], classes[name], data) for name, part in zip(own, parts, strict=True)
        ]
    parts = [check_numbers("The new scores", part) for part in _on_same_rows(parts)]
    olds = [model.values for model in own.values()]
    rows = {part.size / old[0].size for part, old in zip(parts, olds, strict=False)}
    if len(parts) != len(own) or len(rows) > 1 or not rows.pop().is_integer():
        raise InputError(f"The new scores must be those of {len(own)} models on the same rows, in their first form.")
    return [part.reshape(-1, *old.shape[1:]).astype(old.dtype) for part, old in zip(parts, olds, strict=True)]


def _in_first_order(name: str, new: Any, own: Scores, classes: Any, data: Dataset) -> Any:
    """A model's new scores, with the classes that name them in the order of its `own`. A Series or dict is one row."""
    new = as_pandas(new)
    if own.values[0].size == 1 or not hasattr(new, "keys"):
        return new
    order = column_order(name, names_in(new.keys()), own.columns, classes, data)
    if getattr(new, "ndim", 1) == 2:
        return new.iloc[:, order]
    return np.transpose([values for _, values in new.items()])[..., order]


def _on_same_rows(parts: list[Any]) -> list[Any]:
    """Models' new scores, with those that have an index in the order of the first that has."""
    indexes = [part.index for part in parts if hasattr(part, "iloc")]

    def ordered(part: Any) -> Any:
        if not hasattr(part, "iloc") or part.index.equals(indexes[0]):
            return part
        if part.index.is_unique and len(part) == len(indexes[0]) and indexes[0].isin(part.index).all():
            return part.loc[indexes[0]]
        if only_counts(part.index) or only_counts(indexes[0]):
            return part
        raise InputError("The models' new scores label their rows differently. Give them the same index.")

    return [ordered(part) for part in parts]


def agreement(predictions: list[np.ndarray]) -> np.ndarray:
    """The confidence of regressors that state none: 1 over the standard deviation between them."""
    return precision(np.std([values.ravel() for values in predictions], axis=0))


def _hold(field: str, given: Any, numbers: bool) -> Held:
    """A copy of `given`: one array, or a dict of arrays. Models in a list are keyed by number."""

    def copied(values: Any) -> np.ndarray:
        try:
            return np.array(check_numbers(field, values, ndim=(1, 2, 3)) if numbers else values, ndmin=1)
        except ValueError as error:
            raise error if isinstance(error, InputError) else InputError(f"{field} must be a regular array.") from None

    if isinstance(given, list | tuple) and given and all(getattr(part, "ndim", 0) for part in given):
        given = dict(enumerate(given))
    if not isinstance(given, Mapping):
        return Held(field, copied(given), {None: _labels_of(given)})
    if not given:
        raise InputError(f"{field} is empty.")
    parts = {name: as_pandas(values) for name, values in given.items()}
    labels = {name: _labels_of(values) for name, values in parts.items()}
    return Held(field, {name: copied(values) for name, values in parts.items()}, labels)


def _labels_of(values: Any) -> Labels:
    if not hasattr(values := as_pandas(values), "iloc"):
        return Labels(None, tuple(getattr(values, "columns", ())))
    return Labels(values.index.copy(), names_in(values.columns) if values.ndim == 2 else (values.name,))


def _by_rows(held: Held, data: Dataset) -> dict[Any, Scores]:
    """Each array on the data's rows, by its key."""
    parts = {}
    for key, values in held.value.items() if isinstance(held.value, dict) else [(None, held.value)]:
        rows, columns = held.labels[key]
        values = values if rows is None else values[places_of_rows(data, held.name, rows)]
        if len(values) != len(data):
            raise InputError(f"{held.name} has {len(values):,} rows, but {data.name} has {len(data):,}.")
        parts[key] = Scores(values, columns)
    return parts


def _by_name(parts: dict[Any, Scores], noun: str) -> dict[str, Scores]:
    """Each model's array, by name. A lone array has models along its second axis."""
    if None in parts and (whole := parts[None]).values.ndim > 1:
        numbers, names = range(whole.values.shape[1]), whole.columns
        is_text = all(isinstance(name, str) for name in names) and len(set(names)) == len(numbers)
        keys: Any = names if is_text or set(names) == set(numbers) else numbers
        parts = {key: Scores(whole.values[:, place], names[place : place + 1]) for place, key in enumerate(keys)}
    return {_name_of(0 if key is None else key, noun): part for key, part in parts.items()}


def _name_of(key: Any, noun: str) -> str:
    return f"{noun} {key}" if isinstance(key, int) else str(key)


def _columns(held: Held, data: Dataset, noun: str) -> dict[str, np.ndarray]:
    return {name: part.values for name, part in _by_name(_by_rows(held, data), noun).items()}


def _mask(name: str, accepts: np.ndarray) -> np.ndarray:
    if accepts.dtype != bool and not np.isin(accepts, (0, 1)).all():
        raise InputError(f"accepts must be true or false, but that of {name} holds other values.")
    return accepts.astype(bool)


def _accepted(name: str, predictions: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """An expert's predictions on the rows that it accepts."""
    import pandas

    values = predictions[mask]
    if pandas.isna(values).any():
        raise InputError(f"{name} has a missing prediction on a row that it accepts.")
    return np.array(values.tolist()) if values.dtype == object else values
