"""What one predictor says about each row, and how sure it is."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.alignment import align_columns, check_column_order, class_count
from sleepjax.io.datasets.dataset import Dataset

KINDS = (None, "margins", "probabilities")


class Forecast(NamedTuple):
    """One predictor's answers, in the data set's own classes."""

    predicted: np.ndarray  # (rows,): an index into `Dataset.classes` (past its end for another class), or a number
    scores: np.ndarray | None = None  # (rows, classes), if the predictor gives any
    probabilities: bool = False  # whether the scores are probabilities, and not margins

    def rows(self, block: Any) -> "Forecast":
        return Forecast(self.predicted[block], None if self.scores is None else self.scores[block], self.probabilities)

    def confidence(self) -> np.ndarray:
        """The top score minus the second, which is |h| for a signed margin h and |2p - 1| for a probability p.

        >>> Forecast(np.array([1]), np.array([[0.2, 0.8]]), True).confidence().tolist()
        [0.6]
        """
        if self.scores is None:
            return np.ones(len(self.predicted))
        ranked = self.scores if self.scores.shape[1] == 2 else np.partition(self.scores, -2, axis=1)[:, -2:]
        gap = np.abs(ranked[:, 1] - ranked[:, 0])
        # Votes such as 0.8 - 0.2 must equal a threshold of 0.6.
        return gap.round(np.finfo(gap.dtype).precision) if self.probabilities else gap

    def chances(self, scale: float = 1) -> np.ndarray:
        """softmax(scores / scale), where probabilities count as their logarithms."""
        assert self.scores is not None
        if self.probabilities and scale == 1:
            return np.clip(self.scores, 0, 1)
        with np.errstate(divide="ignore"):
            logits = np.log(self.scores) if self.probabilities else self.scores
        weights = np.exp((logits - logits.max(1, keepdims=True)) / scale)
        return weights / weights.sum(1, keepdims=True)


class ScoreReader:
    """Reads a model's outputs, whose columns have no names. The first are on the data's own rows, and settle how."""

    def __init__(self, name: str, data: Dataset, kind: str | None, classes: Any) -> None:
        self.name, self.data, self.kind, self.classes = name, data, kind, classes
        self.mapping: np.ndarray | None = None

    def __call__(self, scores: np.ndarray) -> Forecast:
        name, data = self.name, self.data
        if data.task == "regression":
            scores = scores[:, 0] if scores.ndim == 2 and scores.shape[1] == 1 else scores
            return Forecast(check_numbers(f"The predictions of {name}", scores, ndim=1))
        forecast = by_class(name, scores, self.kind)
        assert forecast.scores is not None
        if self.mapping is None:
            if self.classes is None and scores.shape[1:] == (2,) and data.task == "binary":
                check_column_order(name, forecast.predicted, data)
            self.mapping = align_columns(name, forecast.scores.shape[1], data, self.classes)
            self.kind = "probabilities" if forecast.probabilities else "margins"
            self._check_not_pairwise(forecast, self.mapping)
        if forecast.scores.shape[1] != len(self.mapping):
            raise InputError(f"{name} must score {len(self.mapping)} classes, but has shape {scores.shape}.")
        return regrouped(forecast, self.mapping, data)

    def _check_not_pairwise(self, forecast: Forecast, mapping: np.ndarray) -> None:
        """Three classes make three pairs, so only the labels can tell which the columns stand for."""
        if len(mapping) == 3 and forecast.scores is not None and not forecast.probabilities:
            by_pairs = mapping[from_pairs(forecast.scores, 3).argmax(1)] != self.data.targets
            if plainly_lower(by_pairs, mapping[forecast.predicted] != self.data.targets):
                raise InputError(
                    f"The scores of {self.name} fit the labels far better as pairs of classes than as classes. "
                    "Give a column for each class, as with SVC(decision_function_shape='ovr')."
                )


def from_pairs(margins: np.ndarray, classes: int) -> np.ndarray:
    """A score for each class from a margin for each pair: its wins, with ties broken as in scikit-learn's "ovr".

    >>> from_pairs(np.array([[-1.0, 1.0, 1.0]]), 3).round(2).tolist()
    [[1.0, 2.22, -0.22]]
    """
    first, second = np.eye(classes)[np.transpose(list(combinations(range(classes), 2)))]
    total = margins @ (first - second)
    return (margins >= 0) @ first + (margins < 0) @ second + total / (3 * (np.abs(total) + 1))


def plainly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    """Whether `losses` are lower than `others` on the same rows, by more than chance explains."""
    gains = others.astype(float) - losses
    return bool(gains.sum() > 3 * np.linalg.norm(gains))


def are_probabilities(name: str, scores: np.ndarray, kind: str | None) -> bool:
    """Whether a vector lies in [0, 1], or a matrix has distributions for rows, unless `kind` says which it is."""
    if kind == "margins":
        return False
    fits = scores.min() >= 0 and scores.max() <= 1 + 1e-6
    fits = bool(fits and (scores.ndim == 1 or np.abs(scores.sum(1) - 1).max() < 0.02))
    if kind and not fits:
        raise InputError(f"The scores of {name} are not probabilities, which lie in [0, 1] and sum to 1 over classes.")
    return fits


def by_class(name: str, scores: np.ndarray, kind: str | None) -> Forecast:
    """The forecast of scores in a model's own classes. A vector scores the second of two classes against the first."""
    scores = check_numbers(f"The scores of {name}", scores, ndim=(1, 2))
    scores = scores[:, 0] if scores.ndim == 2 and scores.shape[1] == 1 else scores
    probabilities = are_probabilities(name, scores, kind)
    if scores.ndim == 1:
        scores = np.stack([1 - scores if probabilities else np.zeros_like(scores), scores], axis=1)
    return Forecast(scores.argmax(1), scores, probabilities)


def regrouped(forecast: Forecast, mapping: np.ndarray, data: Dataset) -> Forecast:
    """`forecast` with class j renamed `mapping[j]`. Merged classes add probabilities or keep the top margin."""
    if forecast.scores is None:
        return Forecast(mapping[forecast.predicted])
    count = max(class_count(data), int(mapping.max()) + 1)
    if np.array_equal(mapping, np.arange(count)):
        return forecast
    merge, absent = (np.add, 0) if forecast.probabilities else (np.maximum, -np.inf)
    scores = np.full((len(forecast.scores), count), absent, forecast.scores.dtype)
    for column, target in enumerate(mapping):
        scores[:, target] = merge(scores[:, target], forecast.scores[:, column])
    return Forecast(mapping[forecast.predicted], scores, forecast.probabilities)


def precision(spread: np.ndarray) -> np.ndarray:
    """A regressor's confidence: 1 over a standard deviation."""
    with np.errstate(divide="ignore"):
        return 1 / spread
