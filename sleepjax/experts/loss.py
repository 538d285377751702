"""What a prediction loses: a number in [0, 1] for each row."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_choice, check_numbers
from sleepjax.experts.forecast import Forecast
from sleepjax.experts.table import row_blocks
from sleepjax.io.datasets.dataset import Dataset
from sleepjax.io.datasets.row_labels import as_pandas

Rule = Callable[..., np.ndarray]

_OF_MARGIN: dict[str, Rule] = {
    "ramp": lambda margin: np.clip(1 - margin, 0, 1),
    "hinge": lambda margin: np.clip((1 - margin) / 2, 0, 1),
}
_OF_PROBABILITIES: dict[str, Rule] = {  # of the true class's probability, and of all of them
    "sigmoid": lambda true, _: 1 - true,
    "logistic": lambda true, _: -np.log2(np.maximum(true, 0.5)),
    "brier": lambda true, every: np.clip((1 + (every**2).sum(1)) / 2 - true, 0, 1),
}
_OF_ERROR: dict[str, Rule] = {
    "absolute": lambda error: np.minimum(error, 1),
    "squared": lambda error: np.minimum(error, 1) ** 2,
}
_OF_CLASSES = ("zero-one", *_OF_MARGIN, *_OF_PROBABILITIES)


@dataclasses.dataclass(frozen=True)
class Loss:
    """A loss, with its defaults settled for one data set by `Loss.on`.

    Attributes:
        rule: a name; or a user's function of (predicted, actual) labels, or of the margin alone; or a matrix, as
            a tuple for each actual class of what each prediction loses.
        scale: what margins and regression errors are divided by.
    """

    rule: Any
    scale: float

    @staticmethod
    def on(data: Dataset, rule: Any = None, scale: Any = None) -> "Loss":
        regression = data.task == "regression"
        rule = ("absolute" if regression else "zero-one") if rule is None else rule
        if np.iterable(rule) and not isinstance(rule, str):
            rule = _matrix(rule, data)
        elif not callable(rule):
            check_choice(f"{data.task} loss", rule, _OF_ERROR if regression else _OF_CLASSES)
        elif regression and _takes_margin(rule):
            raise InputError("A regression loss must be a function of two arrays: (predicted, actual).")
        if scale is None:
            return Loss(rule, float(2 * data.targets.std() or 1) if regression else 1.0)
        if not isinstance(rule, str) or rule == "zero-one":
            raise InputError("scale has no meaning for the zero-one loss, a matrix or a loss function of your own.")
        return Loss(rule, float(check_numbers("scale", scale, 1e-30, ndim=0)))

    def __str__(self) -> str:
        if callable(self.rule):
            return f"the loss function {getattr(self.rule, '__name__', type(self.rule).__name__)}"
        if self.mistakes is not None:
            return "a matrix of mistake costs"
        return f"{self.rule} loss" + ("" if self.binary else f" with scale {self.scale:.4g}")

    @property
    def binary(self) -> bool:
        return isinstance(self.rule, str) and self.rule == "zero-one"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.binary else np.float32)

    @property
    def identity(self) -> Hashable:
        """This loss as a key, which a user's callable object may not be."""
        return id(self.rule) if callable(self.rule) else self

    @property
    def mistakes(self) -> np.ndarray | None:
        """The matrix, if it is one."""
        return np.array(self.rule) if isinstance(self.rule, tuple) else None

    def decide(self, forecast: Forecast) -> tuple[Forecast, np.ndarray]:
        """A classifier's answers and confidence. Under a matrix: the cheapest class, and 1 less its expected cost."""
        if (mistakes := self.mistakes) is None or forecast.scores is None:
            return forecast, forecast.confidence()
        risks = (forecast.chances()[:, : len(mistakes)] @ mistakes).round(12)
        return forecast._replace(predicted=risks.argmin(1)), 1 - risks.min(1)

    def of(self, name: str, forecast: Forecast, targets: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
        """The loss of the predictor called `name` on each row."""
        losses = np.empty(len(targets), self.dtype)
        for block in row_blocks(len(targets), 8 if forecast.scores is None else 4 * forecast.scores.shape[1]):
            losses[block] = self._of_block(name, forecast.rows(block), targets[block], classes)
        return losses

    def _of_block(self, name: str, forecast: Forecast, targets: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
        if self.binary:
            return forecast.predicted != targets
        if callable(self.rule) and not _takes_margin(self.rule):
            return self._call(decode_labels(forecast.predicted, classes), decode_labels(targets, classes))
        if (mistakes := self.mistakes) is not None:  # A class that the data lacks loses the most.
            return np.column_stack([mistakes, mistakes.max(1)])[targets, np.minimum(forecast.predicted, len(mistakes))]
        if classes is None:
            return _OF_ERROR[self.rule](np.abs(forecast.predicted - targets) / self.scale)
        if forecast.scores is None:
            raise InputError(f"{name} gives classes without scores, but {self} needs scores.")
        true = np.arange(len(targets)), targets
        if not callable(self.rule) and self.rule in _OF_PROBABILITIES:
            probabilities = forecast.chances(self.scale)
            return _OF_PROBABILITIES[self.rule](probabilities[true], probabilities)
        others = forecast.scores.copy(order="F")
        others[true] = -np.inf
        margin = forecast.scores[true] - others.max(1)
        return self._call(margin) if callable(self.rule) else _OF_MARGIN[self.rule](margin / self.scale)

    def _call(self, *arrays: np.ndarray) -> np.ndarray:
        try:
            losses = np.asarray(self.rule(*arrays))
        except (TypeError, ValueError, IndexError, KeyError) as error:
            raise InputError(f"Given NumPy arrays with one entry a row, {self} failed: {error}") from error
        if losses.shape != arrays[0].shape:
            raise InputError(f"For {len(arrays[0]):,} rows, {self} must give as many losses, not shape {losses.shape}.")
        return check_numbers(f"The value of {self}", losses, 0, 1)


def _takes_margin(function: Any) -> bool:
    """Whether `function` cannot be called without a first argument, and needs no second."""
    if isinstance(function, np.ufunc):
        return function.nin == 1
    try:
        inspect.signature(function).bind(0)
        return not any(part.kind is part.VAR_POSITIONAL for part in inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return False


def _matrix(given: Any, data: Dataset) -> tuple[tuple[float, ...], ...]:
    if data.classes is None:
        raise InputError(f"A matrix of mistake costs needs classes, but {data.name} is a regression task.")
    classes, given = data.classes.tolist(), as_pandas(given)
    if hasattr(given, "columns"):
        if not set(given.index) == set(given.columns) == set(classes):
            raise InputError(f"The rows and columns of the loss matrix must be named by the classes {classes!r:.200}.")
        given = given.reindex(index=classes, columns=classes)
    matrix = check_numbers("The loss matrix", given, 0, ndim=2)
    if matrix.shape != (len(classes),) * 2:
        raise InputError(f"The loss matrix has shape {matrix.shape}, but {data.name} has {len(classes)} classes.")
    if matrix.max() > 1:
        raise InputError(f"Losses lie in [0, 1]. Divide the matrix, and the cost of abstaining, by {matrix.max():g}.")
    return tuple(map(tuple, matrix.tolist()))


def decode_labels(values: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """The labels that predictions stand for. A class that the data lacks is None."""
    if classes is None:
        return values
    return (classes if values.max() < len(classes) else np.array([*classes.tolist(), None], object))[values]
