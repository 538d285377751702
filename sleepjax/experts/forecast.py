"""What one predictor says about each row, and what that loses."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sleepjax.errors import InputError, check_choice, check_numbers
from sleepjax.experts.table import row_blocks
from sleepjax.io.dataset import Dataset, as_pandas

LossFunction: TypeAlias = Callable[..., np.ndarray]
LossMatrix: TypeAlias = tuple[tuple[float, ...], ...]

_MARGIN_LOSSES: dict[str, LossFunction] = {
    "ramp": lambda margin: np.clip(1 - margin, 0, 1),
    "hinge": lambda margin: np.clip((1 - margin) / 2, 0, 1),
}
_PROBABILITY_LOSSES: dict[str, LossFunction] = {  # of the true class's probability, and of every class's
    "sigmoid": lambda true, _: 1 - true,
    "logistic": lambda true, _: -np.log2(np.maximum(true, 0.5)),
    "brier": lambda true, every: np.clip((1 + (every**2).sum(1)) / 2 - true, 0, 1),
}
_REGRESSION_LOSSES: dict[str, LossFunction] = {
    "absolute": lambda error: np.minimum(error, 1),
    "squared": lambda error: np.minimum(error, 1) ** 2,
}
_CLASSIFICATION_LOSSES = ("zero-one", *_MARGIN_LOSSES, *_PROBABILITY_LOSSES)


class Forecast(NamedTuple):
    """One predictor's answers on some rows. What the predictor does not state is None.

    Attributes:
        predicted: (rows,) a number, or an index into `Dataset.classes`. It is past the end for a class the data lacks.
        scores: (rows, classes) margins or probabilities.
        probabilities: whether the scores are probabilities.
        confidence: (rows,) the number that thresholds apply to.
        spread: (rows,) a regressor's own standard deviation.
        accepts: (rows, functions) where it predicts, if it has abstention functions other than thresholds.
    """

    predicted: np.ndarray
    scores: np.ndarray | None = None
    probabilities: bool = False
    confidence: np.ndarray | None = None
    spread: np.ndarray | None = None
    accepts: np.ndarray | None = None

    def rows(self, block: slice | np.ndarray) -> "Forecast":
        """The predictions and scores on some of the rows, which is all that a loss reads."""
        return Forecast(self.predicted[block], None if self.scores is None else self.scores[block], self.probabilities)

    def score_gap(self) -> np.ndarray:
        """The top score minus the second: |h| for a signed margin h, |2p - 1| for a probability p, and 1 without any.

        >>> Forecast(np.array([1]), np.array([[0.2, 0.8]]), True).score_gap().tolist()
        [0.6]
        """
        if self.scores is None:
            return np.ones(len(self.predicted))
        top_two = self.scores if self.scores.shape[1] == 2 else np.partition(self.scores, -2, axis=1)[:, -2:]
        difference = top_two[:, 1] - top_two[:, 0]
        gap = np.abs(difference)
        # Rounding makes votes such as 0.8 - 0.2 equal to a threshold of 0.6.
        return gap.round(np.finfo(gap.dtype).precision) if self.probabilities else gap

    def softmax(self, scale: float = 1) -> np.ndarray:
        """Each class's probability, softmax(scores / scale). Probabilities count as their logarithms."""
        assert self.scores is not None
        if self.probabilities and scale == 1:
            return np.clip(self.scores, 0, 1)
        with np.errstate(divide="ignore"):
            logits = np.log(self.scores) if self.probabilities else self.scores
        weights = np.exp((logits - logits.max(1, keepdims=True)) / scale)
        return weights / weights.sum(1, keepdims=True)


def with_confidence(forecasts: Iterable[Forecast], loss: "Loss") -> Iterator[Forecast]:
    """Some models' forecasts on the same rows, each with its confidence.

    A classifier's is that of `Loss.decide`. A regressor's is 1 over a standard deviation: its own, or else that between
    the models.
    """
    if loss.classes is not None:
        return map(loss.decide, forecasts)
    forecasts = list(forecasts)
    between = np.std([forecast.predicted for forecast in forecasts], axis=0)
    with np.errstate(divide="ignore"):
        return iter([one._replace(confidence=1 / (between if one.spread is None else one.spread)) for one in forecasts])


def decode_labels(predicted: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """The labels that predictions stand for. A class that the data lacks is None."""
    if classes is None:
        return predicted
    if predicted.max() >= len(classes):
        classes = np.array([*classes.tolist(), None], object)
    return classes[predicted]


def significantly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    """Whether `losses` are lower than `others` on the same rows, by three standard errors."""
    gains = others.astype(float) - losses
    return bool(gains.sum() > 3 * np.linalg.norm(gains))


@dataclasses.dataclass(frozen=True)
class Loss:
    """What a prediction loses: a number in [0, 1] for each row. `Loss.on` checks a user's choice for one data set.

    Attributes:
        definition: a name; a user's function of (predicted, actual) labels, or of the margin alone; or a matrix with a
            row for each actual class and a column for each predicted one.
        scale: what margins and regression errors are divided by.
        classes: those of the data set.
    """

    definition: str | LossFunction | LossMatrix
    scale: float
    classes: np.ndarray | None = dataclasses.field(compare=False)

    @staticmethod
    def on(data: Dataset, loss: Any = None, scale: float | None = None) -> "Loss":
        regression = data.task == "regression"
        if loss is None:
            loss = "absolute" if regression else "zero-one"
        if np.iterable(loss) and not isinstance(loss, str):
            loss = _checked_matrix(loss, data)
        elif not callable(loss):
            check_choice(f"{data.task} loss", loss, _REGRESSION_LOSSES if regression else _CLASSIFICATION_LOSSES)
        elif regression and _takes_margin(loss):
            raise InputError("A regression loss must be a function of two arrays: (predicted, actual).")
        if scale is None:
            return Loss(loss, float(2 * data.targets.std() or 1) if regression else 1.0, data.classes)
        if not isinstance(loss, str) or loss == "zero-one":
            raise InputError("scale has no meaning for the zero-one loss, a matrix or a loss function of your own.")
        return Loss(loss, float(check_numbers("scale", scale, 1e-30, ndim=0)), data.classes)

    def __str__(self) -> str:
        if callable(self.definition):
            return f"the loss function {getattr(self.definition, '__name__', type(self.definition).__name__)}"
        if self.matrix is not None:
            return "a matrix of mistake costs"
        return "zero-one loss" if self.binary else f"{self.definition} loss with scale {self.scale:.4g}"

    @property
    def binary(self) -> bool:
        return isinstance(self.definition, str) and self.definition == "zero-one"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.binary else np.float32)

    @property
    def cache_key(self) -> Hashable:
        """A user's callable object need not be hashable, so it counts by its identity."""
        return id(self.definition) if callable(self.definition) else self

    @property
    def matrix(self) -> np.ndarray | None:
        return np.array(self.definition) if isinstance(self.definition, tuple) else None

    def decide(self, forecast: Forecast) -> Forecast:
        """`forecast` with its confidence, which is the gap between its top scores.

        Under a matrix it predicts the class of least expected cost instead, and its confidence is 1 less that cost.
        """
        matrix = self.matrix
        if matrix is None or forecast.scores is None:
            return forecast._replace(confidence=forecast.score_gap())
        risks = (forecast.softmax()[:, : len(matrix)] @ matrix).round(12)
        return forecast._replace(predicted=risks.argmin(1), confidence=1 - risks.min(1))

    def of(self, name: str, forecast: Forecast, targets: np.ndarray) -> np.ndarray:
        """The loss on each row of the predictor called `name`."""
        losses = np.empty(len(targets), self.dtype)
        for block in row_blocks(len(targets), 8 if forecast.scores is None else 4 * forecast.scores.shape[1]):
            losses[block] = self._of_block(name, forecast.rows(block), targets[block])
        return losses

    def _of_block(self, name: str, forecast: Forecast, targets: np.ndarray) -> np.ndarray:
        loss = self.definition
        if self.binary:
            return forecast.predicted != targets
        if isinstance(loss, tuple):
            padded = np.column_stack([loss, np.max(loss, 1)])  # Predicting a class that the data lacks loses the most.
            return padded[targets, np.minimum(forecast.predicted, len(loss))]
        if callable(loss) and not _takes_margin(loss):
            return self._call(
                loss, decode_labels(forecast.predicted, self.classes), decode_labels(targets, self.classes)
            )
        if isinstance(loss, str) and loss in _REGRESSION_LOSSES:
            return _REGRESSION_LOSSES[loss](np.abs(forecast.predicted - targets) / self.scale)
        if forecast.scores is None:
            raise InputError(f"{name} gives classes without scores, but {self} needs scores.")
        if callable(loss):
            return self._call(loss, _margin(forecast.scores, targets))
        if loss in _MARGIN_LOSSES:
            return _MARGIN_LOSSES[loss](_margin(forecast.scores, targets) / self.scale)
        probabilities = forecast.softmax(self.scale)
        return _PROBABILITY_LOSSES[loss](probabilities[np.arange(len(targets)), targets], probabilities)

    def _call(self, function: LossFunction, *arrays: np.ndarray) -> np.ndarray:
        """A user's function, with its result checked."""
        try:
            losses = np.asarray(function(*arrays))
        except (TypeError, ValueError, IndexError, KeyError) as error:
            raise InputError(f"Given NumPy arrays with one entry a row, {self} failed: {error}") from error
        if losses.shape != arrays[0].shape:
            raise InputError(f"For {len(arrays[0]):,} rows, {self} must give as many losses, not shape {losses.shape}.")
        return check_numbers(f"The value of {self}", losses, 0, 1)


def _margin(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The true class's score less the best other."""
    true = np.arange(len(targets)), targets
    others = scores.copy(order="F")
    others[true] = -np.inf
    return scores[true] - others.max(1)


def _takes_margin(function: LossFunction) -> bool:
    """Whether `function` is one of a single argument."""
    if isinstance(function, np.ufunc):
        return function.nin == 1
    try:
        signature = inspect.signature(function)
        signature.bind(0)
    except (TypeError, ValueError):
        return False
    return not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in signature.parameters.values())


def _checked_matrix(given: object, data: Dataset) -> LossMatrix:
    """A user's matrix of mistake costs, in the order of the data's classes."""
    if data.classes is None:
        raise InputError(f"A matrix of mistake costs needs classes, but {data.name} is a regression task.")
    classes = data.classes.tolist()
    values = as_pandas(given)
    if hasattr(values, "columns"):
        if not set(values.index) == set(values.columns) == set(classes):
            raise InputError(f"The rows and columns of the loss matrix must be named by the classes {classes!r:.200}.")
        values = values.reindex(index=classes, columns=classes)
    matrix = check_numbers("The loss matrix", values, 0, ndim=2)
    if matrix.shape != (len(classes), len(classes)):
        raise InputError(f"The loss matrix has shape {matrix.shape}, but {data.name} has {len(classes)} classes.")
    if matrix.max() > 1:
        raise InputError(f"Losses lie in [0, 1]. Divide the matrix, and the cost of abstaining, by {matrix.max():g}.")
    return tuple(map(tuple, matrix.tolist()))
