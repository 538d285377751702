"""The `Panel` of predictors that can be asked about rows, and the `Rule` that each of their experts follows."""

import dataclasses
import itertools
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.forecast import Forecast, Loss, decode_labels
from sleepjax.experts.table import LEVELS, ExpertTable
from sleepjax.io.dataset import Dataset, as_pandas
from sleepjax.io.encoding import Encoded, encode_rows, fill_value
from sleepjax.io.loading import load_new_rows

if TYPE_CHECKING:
    import pandas as pd

# Rows of features as a user gives them, or for `FromScores` of scores. None stands for the data's own rows.
NewRows: TypeAlias = "Dataset | pd.DataFrame | Encoded | Mapping[str, ArrayLike] | ArrayLike | None"
# From such rows to each predictor's forecast in turn, so that only one matrix of scores need be held at a time. A saved
# rule holds one, so it is a `partial` and no closure, whose bytecode would tie the file to one version of Python.
Forecaster: TypeAlias = Callable[[NewRows], Iterator[Forecast]]

# The share of rows below each level. They are evenly spaced in log odds, so finest where a threshold is most sensitive.
_LEVEL_QUANTILES = 1 / (1 + np.exp(-np.linspace(-5, 3, LEVELS - 1)))


@dataclasses.dataclass(frozen=True, repr=False)
class Rule:
    """Call it on new rows of features, or for `FromScores` on new scores, for a prediction or None for each row.

    The rows may be a DataFrame or a file with the labelled file's columns, and need no label. The rule defers those
    with a category that the labelled data lacks, since it was never judged on any.

    `Abstention.rule` makes one. `pickle` and `joblib` save it with its models, and with the rows that it was chosen on.

    Attributes:
        name: the rule in words.
        threshold: it predicts where its model's confidence is above this. None if it abstains by another rule.
        predictor: the number of its model.
    """

    name: str
    threshold: float | None
    predictor: int
    _function: int  # without a threshold, the column of `Forecast.accepts` that it goes by
    _data: Dataset
    _forecasts: Forecaster
    _reads_features: bool

    def __call__(self, new: "NewRows | str | os.PathLike[str]") -> np.ndarray:
        answers, _, defers = self._decide(new)
        return np.where(defers, np.array(None), answers.astype(object))

    def decisions(self, new: "NewRows | str | os.PathLike[str]") -> "pd.DataFrame":
        """For each row, the model's `answer`, its `confidence` if it states one, and whether to `defer` instead."""
        import pandas as pd

        answers, confidence, defers = self._decide(new)
        index = new.index if isinstance(new, pd.DataFrame | Dataset) else None
        return pd.DataFrame({"answer": answers, "confidence": confidence, "defer": defers}, index)

    def _decide(self, new: "NewRows | str | os.PathLike[str]") -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        rows = self._read(new)
        forecast = next(itertools.islice(self._forecasts(rows), self.predictor, None))
        answers = decode_labels(forecast.predicted, self._data.classes)
        unfamiliar = rows.unfamiliar if isinstance(rows, Dataset | Encoded) and rows.unfamiliar is not None else False
        return answers, forecast.confidence, ~who_predicts([self], forecast)[:, 0] | unfamiliar

    def _read(self, new: "NewRows | str | os.PathLike[str]") -> NewRows:
        """A file, or a table with categories, encoded as the labelled data was. That marks its unfamiliar rows."""
        schema = self._data.schema if self._reads_features else None
        if isinstance(new, str | os.PathLike):
            if schema is None:
                raise InputError("This rule reads no file, since its experts did not judge the features of one.")
            return load_new_rows(Path(new), self._data)[0]
        has_categories = schema is not None and any(column.levels for column in schema.columns)
        frame = _as_frame(new) if has_categories else None
        return new if frame is None else encode_rows(self._data, frame)

    def __repr__(self) -> str:
        return f"<Rule: {self.name}>"

    def __reduce__(self) -> tuple[Callable[[bytes], "Rule"], tuple[bytes]]:
        """Users' models and losses may be lambdas or a notebook's functions, which cloudpickle saves by value."""
        import cloudpickle

        return Rule._from_bytes, (cloudpickle.dumps(vars(self)),)

    @staticmethod
    def _from_bytes(saved: bytes) -> "Rule":
        return Rule(**pickle.loads(saved))


def who_predicts(experts: Sequence[Rule], forecast: Forecast) -> np.ndarray:
    """(rows, experts): where each of some experts of one predictor predicts, given that predictor's forecast."""
    if experts[0].threshold is None:
        assert forecast.accepts is not None
        return forecast.accepts[:, np.array([expert._function for expert in experts])]
    assert forecast.confidence is not None
    thresholds = np.array([expert.threshold for expert in experts], forecast.confidence.dtype)
    return forecast.confidence[:, None] > thresholds


@dataclasses.dataclass(eq=False)
class Panel:
    """The predictors of one family, bound to one data set.

    It is asked about the data's own rows first. Those fix how each model's outputs are read, its experts and its levels
    of confidence, so that new rows are treated in the same way.

    Attributes:
        names: of the predictors.
        judges_new_rows: whether `forecasts` can be asked about other rows than the data's own.
        reads_features: whether new rows are given by their features, and not by the models' scores.
        always_predicts: whether each predictor has a prediction even on rows where its experts abstain.
        confidence_is_inverse_spread: whether each confidence is 1 over a standard deviation, in the labels' units.
        experts: a list for each predictor. It stays empty if the experts are factored.
        level_bounds: for each predictor, the confidences between its `LEVELS`. It stays empty if they state none.
    """

    data: Dataset
    loss: Loss
    names: list[str]
    forecasts: Forecaster
    judges_new_rows: bool = True
    reads_features: bool = True
    always_predicts: bool = True
    confidence_is_inverse_spread: bool = False
    experts: list[list[Rule]] = dataclasses.field(default_factory=list)
    level_bounds: list[list[float]] = dataclasses.field(default_factory=list)

    def rule(self, name: str, predictor: int, threshold: float | None, function: int = 0) -> Rule:
        return Rule(name, threshold, predictor, function, self.data, self.forecasts, self.reads_features)

    def add(self, experts: list[tuple[str, float | None]], forecast: Forecast) -> None:
        """Record the next predictor's experts by name and threshold, and fix its levels by the data's own rows."""
        predictor = len(self.experts)
        self.experts.append([self.rule(name, predictor, gamma, place) for place, (name, gamma) in enumerate(experts)])
        if forecast.confidence is not None:
            self.level_bounds.append(thresholds_at(forecast.confidence, _LEVEL_QUANTILES))

    def accepts(self, forecasts: Sequence[Forecast]) -> np.ndarray:
        """(rows, functions): which of the table's abstention functions predict, given every predictor's forecast."""
        if not self.experts:  # Factored predictors all have the same functions.
            return np.asarray(forecasts[0].accepts)
        pairs = zip(self.experts, forecasts, strict=True)
        return np.concatenate([who_predicts(experts, forecast) for experts, forecast in pairs], axis=1)

    def levels(self, predictor: int, forecast: Forecast) -> np.ndarray:
        """(rows,): a predictor's confidence, binned into `LEVELS`."""
        assert forecast.confidence is not None
        return np.searchsorted(self.level_bounds[predictor], forecast.confidence).astype(np.uint8)


def experts_of(table: ExpertTable) -> list[Rule]:
    """All of a table's experts, in its order."""
    return list(itertools.chain(*table.panel.experts)) or [
        table.panel.rule(f"predictor {member}, function {function}", member, None, function)
        for function, member in np.ndindex(table.functions, table.members)
    ]


def threshold_name(model: str, threshold: float) -> str:
    when = {-np.inf: "always", np.inf: "never"}.get(threshold, f"confidence > {threshold:.5g}")
    return f"{model}, {when}"


def thresholds_at(confidence: np.ndarray, quantiles: Iterable[float]) -> list[float]:
    """For each quantile, the threshold that abstains on the most rows up to that share. Repeats are left out.

    >>> [round(gamma, 3) for gamma in thresholds_at(np.array([0.1, 0.1, 0.5, 0.9]), [0, 0.25, 0.5])]
    [-inf, 0.1]
    """
    values, counts = np.unique(confidence, return_counts=True)
    excluded = np.searchsorted(np.cumsum(counts), np.multiply(list(quantiles), len(confidence)) + 1e-6)
    return [threshold_excluding(values, count) for count in dict.fromkeys(excluded.tolist())]


def threshold_excluding(values: np.ndarray, count: int) -> float:
    """A threshold that abstains at the lowest `count` of the sorted distinct `values`.

    It lies a little above the last of them, since a model may round differently when it is asked about that row alone.
    """
    if count == 0:
        return -np.inf
    if count == len(values):
        return np.inf
    low, high = values[count - 1 : count + 1]
    above = low + min(abs(low) * values.dtype.type(1e-6), (high - low) / 2)
    return float(above if above < high else low)


def encode_new_rows(data: Dataset, new: NewRows) -> tuple[np.ndarray, np.ndarray | None]:
    """The `features` and `missing` of new rows, as `data` has its own.

    The rows are a data set, a DataFrame as the file had them, or encoded numbers. A dict or a Series is one row, and so
    is a vector, unless there is one feature.
    """
    if new is None:
        return data.features, data.missing
    if isinstance(new, Dataset) and new.feature_names != data.feature_names:
        raise InputError(f"{new.name} has other features than {data.name}. Load it with like=.")
    if isinstance(new, Dataset | Encoded):
        return new.features, new.missing
    if (frame := _as_frame(new)) is not None:
        if data.schema is not None:
            return encode_new_rows(data, encode_rows(data, frame))
        if set(data.feature_names) <= set(frame.columns):
            return _from_numbers(data, frame[list(data.feature_names)])
        if not are_unnamed(data.feature_names):
            raise InputError(f"The new rows must have the columns {', '.join(data.feature_names):.200}.")
    return _from_numbers(data, as_pandas(new))


def _as_frame(new: NewRows) -> "pd.DataFrame | None":
    """Rows whose columns have names as a DataFrame, and None for any others."""
    rows = as_pandas(new)
    if not hasattr(rows, "keys"):
        return None
    import pandas as pd

    return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame([dict(rows)])


def are_unnamed(feature_names: tuple[str, ...]) -> bool:
    """Whether features have only the default names x0, x1, ..."""
    return feature_names == tuple(f"x{index}" for index in range(len(feature_names)))


def _from_numbers(data: Dataset, rows: ArrayLike) -> tuple[np.ndarray, np.ndarray | None]:
    """Rows that are already encoded, in which NaN marks a missing cell."""
    width = len(data.feature_names)
    try:
        matrix = np.array(rows, data.features.dtype, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"The features must be numbers, as in {data.name}, not {rows!r:.60}.") from None
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1 if width == 1 else len(matrix))
    if matrix.shape[1:] != (width,):
        raise InputError(f"The features must be rows of {width} numbers, but have shape {matrix.shape}.")
    missing = np.isnan(matrix)
    for column in np.flatnonzero(missing.any(0)).tolist():
        matrix[missing[:, column], column] = fill_value(data, column)
    return check_numbers("The features", matrix), missing if missing.any() else None
