"""Experts from outputs that were computed elsewhere, with a row for each row of the data."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.base import Experts, Held, Thresholded, check_size, checked_classes, needs_holding
from sleepjax.experts.classes import Classes, Reader, are_classes, are_probabilities, column_names
from sleepjax.experts.forecast import Forecast, Loss, with_confidence
from sleepjax.experts.panel import NewRows, Panel
from sleepjax.io.dataset import Dataset, as_pandas, is_default_index, is_pandas, row_positions

if TYPE_CHECKING:
    import pandas as pd


class _Outputs(NamedTuple):
    """An array with one entry or row for each row of the data, and the names of its columns if pandas gave any."""

    values: np.ndarray
    columns: tuple[Hashable, ...] = ()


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
    thresholds: Sequence[float] | float | None = None
    confidence: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for field in ("scores", "confidence"):
            if needs_holding(given := getattr(self, field)):
                self._set(field, _hold(field, given, numbers=True))
        super().__post_init__()

    def check_data(self, data: Dataset, loss: Loss) -> None:
        check_size(data, len(self.panel(data, loss).names) * self._experts_per_model)

    def panel(self, data: Dataset, loss: Loss) -> Panel:
        models = self._models(data)
        kind = self._kind(models, data)
        own = {Reader(name, data, kind, self.classes): model.values for name, model in models.items()}
        if data.task != "regression":
            for reader in own:
                reader.name_columns(models[reader.name].columns)
        forecasts = partial(_from_scores, own, self._confidences(list(models), data), loss)
        return Panel(data, loss, list(models), forecasts, judges_new_rows=self.confidence is None, reads_features=False)

    def _models(self, data: Dataset) -> dict[str, _Outputs]:
        """Each model's scores, by name. What looks like several models may be the classes of one."""
        parts = _on_data_rows(self.scores, data)
        if data.task == "regression":
            return _by_name(parts, "model")
        if None not in parts:
            are_named_vectors = all(isinstance(key, str) and part.values.ndim == 1 for key, part in parts.items())
            if are_named_vectors and are_classes(list(parts), data):
                return {"model 0": _Outputs(np.column_stack([part.values for part in parts.values()]), tuple(parts))}
        elif parts[None].values.ndim == 2 and self._is_one_model(parts[None], data):
            return {"model 0": parts[None]}
        return _by_name(parts, "model")

    def _is_one_model(self, matrix: _Outputs, data: Dataset) -> bool:
        """Whether the columns of a bare matrix are classes, and not models."""
        width = matrix.values.shape[1]
        return (
            are_classes(matrix.columns, data)
            or len(self.classes or ()) == width > 2
            or data.task == "multiclass"
            or (width > 1 and are_probabilities("", matrix.values, None))
        )

    def _kind(self, models: dict[str, _Outputs], data: Dataset) -> str | None:
        """All the binary scores in one matrix are of one kind. Otherwise each model's are judged on their own."""
        matrix = self.scores.value
        if data.task != "binary" or isinstance(matrix, dict) or matrix.ndim != 2:
            return self.kind
        is_by_class = any(model.values.ndim == 2 for model in models.values())
        fits = are_probabilities("the models", matrix if is_by_class else matrix.ravel(), self.kind)
        return "probabilities" if fits else "margins"

    def _confidences(self, models: list[str], data: Dataset) -> list[np.ndarray]:
        """Each model's confidence, or an empty list if none was given."""
        if self.confidence is None:
            return []
        given = _arrays_by_name(self.confidence, data, "model")
        if len(given) not in (1, len(models)) or any(values.ndim != 1 for values in given.values()):
            raise InputError(f"confidence needs a number for each row, or for each row and {len(models)} models.")
        if len(given) == 1:
            return list(given.values()) * len(models)
        return _in_order_of("scores", models, "confidence", given, "model")


def _from_scores(
    own: dict[Reader, np.ndarray], confidences: list[np.ndarray], loss: Loss, new: NewRows
) -> Iterator[Forecast]:
    """The forecasts from each model's `own` scores, on the data's rows, or from new scores in the same form."""
    scores = own.values() if new is None else _new_scores(own, new)
    forecasts = with_confidence(map(Reader.from_scores, own, scores), loss)
    for number, forecast in enumerate(forecasts):
        yield forecast._replace(confidence=confidences[number]) if confidences else forecast


def _new_scores(own: dict[Reader, np.ndarray], new: NewRows) -> list[np.ndarray]:
    """Each model's scores on one or more new rows, with the shape and dtype of its own."""
    other_form = InputError(f"The new scores must be those of {len(own)} models on the same rows, in their first form.")
    parts = _split_by_model(new, [reader.name for reader in own], first=next(iter(own.values())))
    if len(parts) != len(own):
        raise other_form
    parts = [
        reader.in_own_order(part) if first[0].size > 1 and hasattr(part, "keys") else part
        for (reader, first), part in zip(own.items(), map(as_pandas, parts), strict=True)
    ]
    scores = [check_numbers("The new scores", part) for part in _on_same_rows(parts)]
    pairs = list(zip(scores, own.values(), strict=True))
    row_counts = {part.size / first[0].size for part, first in pairs}
    if len(row_counts) > 1 or not row_counts.pop().is_integer():
        raise other_form
    return [part.reshape(-1, *first.shape[1:]).astype(first.dtype) for part, first in pairs]


def _split_by_model(new: Any, names: list[str], first: np.ndarray) -> list[ArrayLike]:
    """`first` are the first model's scores on the data's own rows."""
    is_list = isinstance(new, list | tuple)
    if is_list and len(new) == len(names) and all(hasattr(part, "ndim") for part in new):
        return list(new)
    if not is_list and hasattr(new := as_pandas(new), "items"):
        named = {_name_of(key, "model"): values for key, values in new.items()}
        if not (lacking := set(names) - set(named)):
            return [named[name] for name in names]
        # A lone model's scores need no name: the keys are then its classes, or the rows of a Series.
        if len(names) > 1 or (first[0].size == 1 and np.ndim(new) != 1):
            raise InputError(f"The new scores lack those of {min(lacking)!r}.")
    if len(names) == 1:
        return [new]
    whole = check_numbers("The new scores", new, ndim=(1, 2, 3))
    return list(np.moveaxis(whole, whole.ndim - first.ndim, 0))


def _on_same_rows(parts: list[ArrayLike]) -> list[ArrayLike]:
    """Models' new scores, with those that have an index put in the order of the first that has one."""
    indexed: list[pd.DataFrame] = [part for part in parts if is_pandas(part)]
    return [_reindexed(part, indexed[0].index) if is_pandas(part) else part for part in parts]


def _reindexed(part: "pd.DataFrame", index: "pd.Index") -> "pd.DataFrame":
    if part.index.equals(index):
        return part
    if part.index.is_unique and len(part) == len(index) and index.isin(part.index).all():
        return part.loc[index]
    if is_default_index(part.index) or is_default_index(index):
        return part
    raise InputError("The models' new scores label their rows differently. Give them the same index.")


@dataclasses.dataclass(frozen=True)
class FromPredictions(Experts):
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

    rows_per_region: int | str | None = dataclasses.field(default=None, kw_only=True)
    predictions: Any
    accepts: Any
    classes: Classes = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for field in ("predictions", "accepts"):
            if needs_holding(given := getattr(self, field)):
                self._set(field, _hold(field, given, numbers=False))
        super().__post_init__()

    def check(self) -> None:
        super().check()
        self._set("classes", checked_classes(self.classes))

    def check_data(self, data: Dataset, loss: Loss) -> None:
        check_size(data, len(self._pairs(data)))

    def panel(self, data: Dataset, loss: Loss) -> Panel:
        pairs = self._pairs(data)
        forecasts = partial(_from_predictions, pairs, data, self.classes)
        return Panel(
            data, loss, list(pairs), forecasts, judges_new_rows=False, reads_features=False, always_predicts=False
        )

    def _pairs(self, data: Dataset) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each expert's predictions and accepts, by name."""
        predictions = _arrays_by_name(self.predictions, data, "expert")
        accepts = _arrays_by_name(self.accepts, data, "expert")
        if any(values.ndim != 1 for values in (*predictions.values(), *accepts.values())):
            raise InputError("predictions and accepts must have one entry for each row and expert.")
        if len(predictions) == 1 and len(accepts) > 1:
            predictions = dict.fromkeys(accepts, *predictions.values())
        if len(predictions) != len(accepts):
            raise InputError(f"There are predictions of {len(predictions)} experts, but accepts of {len(accepts)}.")
        masks = _in_order_of("predictions", list(predictions), "accepts", accepts, "expert")
        return {name: (values, mask) for (name, values), mask in zip(predictions.items(), masks, strict=True)}


def _from_predictions(
    pairs: dict[str, tuple[np.ndarray, np.ndarray]], data: Dataset, classes: Classes, _: NewRows
) -> Iterator[Forecast]:
    masks = {name: _checked_mask(name, accepts) for name, (_, accepts) in pairs.items()}
    made = {name: _made_predictions(name, values[masks[name]]) for name, (values, _) in pairs.items()}
    distinct = [np.unique(values) for values in made.values() if len(values)]
    own = np.unique(np.concatenate(distinct)) if distinct else np.zeros(0)  # the classes of all the experts
    if data.task != "regression" and own.dtype.kind == "f" and not np.isin(own[own % 1 != 0], data.labels).all():
        raise InputError("predictions must be labels. For margins or probabilities, use FromScores.")
    for name, mask in masks.items():
        predicted = data.targets.copy()  # Where the expert abstains, the right answer stands in and loses nothing.
        if mask.any() and data.task == "regression":
            predicted[mask] = check_numbers(f"The predictions of {name}", made[name])
        elif mask.any():
            chosen = np.full(len(data), -1)
            chosen[mask] = np.searchsorted(own, made[name].astype(own.dtype))
            predicted[mask] = Reader(name, data, None, classes).from_classes(own, Forecast(chosen)).predicted[mask]
        yield Forecast(predicted, accepts=mask[:, None])


def _checked_mask(name: str, accepts: np.ndarray) -> np.ndarray:
    if accepts.dtype != bool and not np.isin(accepts, (0, 1)).all():
        raise InputError(f"accepts must be true or false, but that of {name} holds other values.")
    return accepts.astype(bool)


def _made_predictions(name: str, values: np.ndarray) -> np.ndarray:
    """An expert's predictions on the rows that it accepts, in a plain dtype."""
    import pandas as pd

    if pd.isna(values).any():
        raise InputError(f"{name} has a missing prediction on a row that it accepts.")
    return np.array(values.tolist()) if values.dtype == object else values


def _hold(field: str, given: object, numbers: bool) -> Held:
    """A copy of `given`: one array, or a dict of arrays. Arrays in a list are keyed by their position."""

    def copied(values: object) -> np.ndarray:
        if numbers:
            return check_numbers(field, values, ndim=(1, 2, 3)).copy(order="K")
        try:
            return np.array(values, ndmin=1)
        except ValueError:
            raise InputError(f"{field} must be a regular array.") from None

    if isinstance(given, list | tuple) and given and all(getattr(part, "ndim", 0) for part in given):
        given = dict(enumerate(given))
    if not isinstance(given, Mapping):
        return Held(field, copied(given), {None: _axis_labels(given)})
    if not given:
        raise InputError(f"{field} is empty.")
    parts = {key: as_pandas(values) for key, values in given.items()}
    labels = {key: _axis_labels(values) for key, values in parts.items()}
    return Held(field, {key: copied(values) for key, values in parts.items()}, labels)


def _axis_labels(given: object) -> tuple["pd.Index | None", tuple[Hashable, ...]]:
    """What pandas calls an array's rows and columns. A Series has its name for a column."""
    values = as_pandas(given)
    if not is_pandas(values):
        return None, tuple(getattr(values, "columns", ()))
    return values.index.copy(), column_names(values.columns) if values.ndim == 2 else (values.name,)


def _on_data_rows(held: Held, data: Dataset) -> dict[Hashable, _Outputs]:
    """Each held array in the order of the data's rows, by its key. That of a lone array is None."""
    arrays = held.value if isinstance(held.value, dict) else {None: held.value}
    parts = {}
    for key, values in arrays.items():
        index, columns = held.labels[key]
        if index is not None:
            values = values[row_positions(data, held.name, index)]
        if len(values) != len(data):
            raise InputError(f"{held.name} has {len(values):,} rows, but {data.name} has {len(data):,}.")
        parts[key] = _Outputs(values, columns)
    return parts


def _by_name(parts: dict[Hashable, _Outputs], noun: str) -> dict[str, _Outputs]:
    """Each model's or expert's array, by name. A lone array has them along its second axis."""
    if None in parts and parts[None].values.ndim > 1:
        values, columns = parts[None]
        positions = range(values.shape[1])
        is_text = all(isinstance(name, str) for name in columns) and len(set(columns)) == len(positions)
        keys = columns if is_text or set(columns) == set(positions) else positions
        parts = {key: _Outputs(values[:, place], columns[place : place + 1]) for place, key in enumerate(keys)}
    return {_name_of(0 if key is None else key, noun): part for key, part in parts.items()}


def _arrays_by_name(held: Held, data: Dataset, noun: str) -> dict[str, np.ndarray]:
    return {name: part.values for name, part in _by_name(_on_data_rows(held, data), noun).items()}


def _name_of(key: Hashable, noun: str) -> str:
    return f"{noun} {key}" if isinstance(key, int) else str(key)


def _in_order_of(field: str, names: list[str], other: str, given: dict[str, np.ndarray], noun: str) -> list[np.ndarray]:
    """The arrays `given` as the argument `other`, in the order of the `names` in the argument `field`.

    They go by name, or by position if either side is only numbered.
    """
    if set(names) == set(given):
        return [given[name] for name in names]
    numbered = [_name_of(number, noun) for number in range(len(names))]
    if numbered not in (names, list(given)):
        raise InputError(f"{field} names {names[:8]}, but {other} names {list(given)[:8]}.")
    return list(given.values())
