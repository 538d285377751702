"""Predictors that can be asked about rows, the experts that are made of them, and a rule to take away."""

import dataclasses
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.forecast import Forecast, Loss, decode_labels
from sleepjax.experts.table import LEVELS, ExpertTable
from sleepjax.io.dataset import Dataset, as_pandas
from sleepjax.io.encoding import encode_rows, fill_value

if TYPE_CHECKING:
    import pandas as pd

# Rows of features as a user gives them, or for `FromScores` of scores. None stands for the data's own rows.
NewRows: TypeAlias = "Dataset | pd.DataFrame | Inputs | Mapping[str, ArrayLike] | ArrayLike | None"

# The share of rows below each level. They are evenly spaced in log odds, so finest where a threshold is most sensitive.
_LEVEL_QUANTILES = 1 / (1 + np.exp(-np.linspace(-5, 3, LEVELS - 1)))


class Expert(NamedTuple):
    """A predictor, and where it predicts: above a `threshold`, or else where one of its own functions says.

    Attributes:
        predictor: its number in the panel.
        threshold: on `Forecast.confidence`.
        function: a column of `Forecast.accepts`.
    """

    name: str
    predictor: int
    threshold: float | None = None
    function: int | None = None


def who_predicts(experts: Sequence[Expert], forecast: Forecast) -> np.ndarray:
    """(rows, experts): where each of some experts of one predictor predicts, given that predictor's forecast."""
    if experts[0].threshold is None:
        assert forecast.accepts is not None
        return forecast.accepts[:, np.array([expert.function for expert in experts])]
    assert forecast.confidence is not None
    thresholds = np.array([expert.threshold for expert in experts], forecast.confidence.dtype)
    return forecast.confidence[:, None] > thresholds


class Panel:
    """The predictors of one family, bound to one data set. Each family has a subclass that defines `forecasts`.

    A panel is asked about the data's own rows first. Those fix how each model's outputs are read, its experts and its
    levels of confidence, so that new rows are treated in the same way.

    Attributes:
        names: of the predictors.
        experts: a list for each predictor. It stays empty if the experts are factored.
        always_predicts: whether each predictor has a prediction even on rows where its experts abstain.
    """

    always_predicts = True

    def __init__(self, data: Dataset, loss: Loss, names: Iterable[str]) -> None:
        self.data = data
        self.loss = loss
        self.names = list(names)
        self.experts: list[list[Expert]] = []
        self._level_bounds: list[np.ndarray] = []

    @property
    def confidence_is_inverse_spread(self) -> bool:
        """Whether each confidence is 1 over a standard deviation, in the labels' units."""
        return False

    def forecasts(self, new: NewRows = None) -> Iterator[Forecast]:
        """Each predictor's forecast in turn, so that only one matrix of scores need be held at a time."""
        raise NotImplementedError

    def add(self, experts: list[Expert], forecast: Forecast) -> None:
        """Record the next predictor's experts, and fix its levels by its `forecast` on the data's own rows."""
        self.experts.append(experts)
        if forecast.confidence is not None:
            self._level_bounds.append(np.array(thresholds_at(forecast.confidence, _LEVEL_QUANTILES)))

    def accepts(self, forecasts: Sequence[Forecast]) -> np.ndarray:
        """(rows, functions): which of the table's abstention functions predict, given every predictor's forecast."""
        pairs = zip(self.experts, forecasts, strict=True)
        return np.concatenate([who_predicts(experts, forecast) for experts, forecast in pairs], axis=1)

    def levels(self, predictor: int, forecast: Forecast) -> np.ndarray:
        """(rows,): a predictor's confidence, binned into `LEVELS`."""
        assert forecast.confidence is not None
        return np.searchsorted(self._level_bounds[predictor], forecast.confidence).astype(np.uint8)


def experts_of(table: ExpertTable) -> list[Expert]:
    """All of a table's experts, in its order."""
    if table.panel is not None and table.panel.experts:
        return list(itertools.chain(*table.panel.experts))
    return [
        Expert(f"predictor {member}, function {function}", int(table.predictor_of(number)), function=function)
        for number, (function, member) in enumerate(np.ndindex(table.functions, table.members))
    ]


def threshold_expert(name: str, predictor: int, threshold: float) -> Expert:
    """The expert that predicts with the predictor called `name` where its confidence is above `threshold`."""
    when = {-np.inf: "always", np.inf: "never"}.get(threshold, f"confidence > {threshold:.5g}")
    return Expert(f"{name}, {when}", predictor, threshold)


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


@dataclasses.dataclass(frozen=True, repr=False)
class Rule:
    """Call it on new rows of features, or for `FromScores` on new scores, for a prediction or None for each row.

    `Abstention.rule` makes one. `pickle` and `joblib` save it with its models, and with the rows that it was chosen on.
    """

    _panel: Panel
    _expert: Expert

    @property
    def name(self) -> str:
        """The rule in words."""
        return self._expert.name

    @property
    def threshold(self) -> float | None:
        """It predicts where its model's confidence is above this. None if it abstains by another rule."""
        return self._expert.threshold

    def __call__(self, new: NewRows) -> np.ndarray:
        answers, _, defers = self._decide(new)
        return np.where(defers, np.array(None), answers.astype(object))

    def decisions(self, new: NewRows) -> "pd.DataFrame":
        """For each row, the model's `answer`, its `confidence` if it states one, and whether to `defer` instead."""
        import pandas as pd

        answers, confidence, defers = self._decide(new)
        index = new.index if isinstance(new, pd.DataFrame | Dataset) else None
        return pd.DataFrame({"answer": answers, "confidence": confidence, "defer": defers}, index)

    def _decide(self, new: NewRows) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        forecast = next(itertools.islice(self._panel.forecasts(new), self._expert.predictor, None))
        answers = decode_labels(forecast.predicted, self._panel.data.classes)
        return answers, forecast.confidence, ~who_predicts([self._expert], forecast)[:, 0]

    def __repr__(self) -> str:
        return f"<Rule: {self.name}>"

    def __reduce__(self) -> tuple[Callable[[bytes], "Rule"], tuple[bytes]]:
        """Users' models and losses may be lambdas or a notebook's functions, which cloudpickle saves by value."""
        import cloudpickle

        return Rule._from_bytes, (cloudpickle.dumps(vars(self)),)

    @staticmethod
    def _from_bytes(saved: bytes) -> "Rule":
        return Rule(**pickle.loads(saved))


class Inputs(NamedTuple):
    """The rows that a panel is asked about, encoded as the data set's own are.

    Attributes:
        features: (rows, features) with missing cells filled in.
        missing: (rows, features) which cells were missing; None if none was.
    """

    features: np.ndarray
    missing: np.ndarray | None

    @staticmethod
    def of(data: Dataset, new: NewRows = None) -> "Inputs":
        """The rows of `data`, or `new` ones: a data set, a DataFrame or dict as the file had them, or encoded numbers.

        A vector is one row, unless there is one feature.
        """
        if new is None:
            return Inputs(data.features, data.missing)
        if isinstance(new, Inputs):
            return new
        if isinstance(new, Dataset):
            if new.feature_names != data.feature_names:
                raise InputError(f"{new.name} has other features than {data.name}. Load it with like=.")
            return Inputs(new.features, new.missing)
        rows = as_pandas(new)
        if hasattr(rows, "keys"):
            frame = _as_frame(rows)
            if data.schema is not None:
                return Inputs(*encode_rows(data, frame)[:2])
            if set(data.feature_names) <= set(frame.columns):
                rows = frame[list(data.feature_names)]
            elif not are_unnamed(data.feature_names):
                raise InputError(f"The new rows must have the columns {', '.join(data.feature_names):.200}.")
        return _from_numbers(data, rows)

    def matrix(self, block: slice, keep_missing: bool) -> np.ndarray:
        """A writable copy of some rows, with NaN in the missing cells if `keep_missing`."""
        if keep_missing and self.missing is not None:
            return np.where(self.missing[block], np.nan, self.features[block])
        return self.features[block].copy()


def are_unnamed(feature_names: tuple[str, ...]) -> bool:
    """Whether features have only the default names x0, x1, ..."""
    return feature_names == tuple(f"x{index}" for index in range(len(feature_names)))


def _as_frame(rows: Any) -> "pd.DataFrame":
    """A DataFrame, or one row as a dict or a Series, as a DataFrame."""
    import pandas as pd

    return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame([dict(rows)])


def _from_numbers(data: Dataset, rows: ArrayLike) -> Inputs:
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
    return Inputs(check_numbers("The features", matrix), missing if missing.any() else None)
