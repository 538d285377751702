"""What one predictor says about each row, and how sure it is."""

from typing import NamedTuple

import numpy as np

from sleepjax.data.dataset import Dataset
from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.alignment import class_count

KINDS = (None, "margins", "probabilities")


class Forecast(NamedTuple):
    """One predictor's answers, in the data set's own classes."""

    predicted: np.ndarray  # (rows,): an index into `Dataset.classes` (past its end for another class), or a number
    scores: np.ndarray | None = None  # (rows, classes), if the predictor gives any
    probabilities: bool = False  # whether the scores are probabilities, and not margins

    def rows(self, block: slice) -> "Forecast":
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
