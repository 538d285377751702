"""Small abstention problems of every kind of expert, with their losses written out for each row and expert."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

import sleepjax as sj
from sleepjax.experts.base import Experts
from sleepjax.experts.panel import Panel
from sleepjax.experts.table import ExpertTable

ROWS = 600
READINGS = {"inside ring": np.not_equal, "outside ring": np.equal, "inside ball": np.greater_equal}
KINDS = [*READINGS, "unfactored", "coarse"]


@dataclasses.dataclass(frozen=True, eq=False)
class Given(Experts):
    """Experts from the arguments of `ExpertTable.of`."""

    errors: Any
    pattern: Any
    accepts: Any
    predictor: Any = None
    region: Any = None

    def tabulate(self, data, loss, rng):
        panel = Panel(data, loss, names=[], forecasts=None, judges_new_rows=False)
        return ExpertTable.of(panel, self.errors, self.pattern, self.accepts, self.predictor, self.region)

    def env(self, cost, replay=True):
        """The problem, with each row's number as its one feature."""
        rows = np.arange(len(self.errors))
        return sj.Abstention(sj.Dataset(rows.astype(float), rows % 2), cost, self, replay=replay)

    def dense(self, cost):
        predicts = self.accepts[self.pattern]
        if self.predictor is None:
            functions, members = self.accepts.shape[1], self.errors.shape[1]
            predicts, errors = np.repeat(predicts, members, axis=1), np.tile(self.errors, functions)
        else:
            errors = self.errors[:, self.predictor]
        region = self.pattern if self.region is None else self.region[self.pattern]
        return Dense(predicts, np.where(predicts, errors.astype(float), cost), region, cost)


class Dense(NamedTuple):
    predicts: np.ndarray  # (rows, K)
    losses: np.ndarray  # (rows, K): the cost where the expert abstains
    region: np.ndarray  # (rows,)
    cost: float


def given(kind, seed=0):
    """Four predictors that are good in some patterns and poor in others. Only "coarse" has losses between 0 and 1."""
    rng = np.random.default_rng(seed)
    means = np.array([[0.1, 0.15, 0.5, 0.9], [0.9, 0.95, 0.85, 0.9], [0.5, 0.2, 0.25, 0.7], [0.15, 0.2, 0.5, 0.8]])
    if kind in READINGS:
        accepts = READINGS[kind](np.arange(4)[:, None], np.arange(4))
    else:  # Nobody predicts on the last pattern, and the last function predicts only where the first does.
        accepts = np.array([[1, 1, 0, 1, 1], [1, 0, 1, 1, 0], [0, 1, 1, 1, 0], [1, 1, 1, 0, 1], [0, 0, 0, 0, 0]], bool)
    pattern = rng.integers(len(accepts), size=ROWS)
    errors = (rng.random((ROWS, 4)) < means[pattern % 4]).astype(np.uint8)
    if kind in READINGS:
        return Given(errors, pattern, accepts)
    predictor = np.array([0, 1, 2, 3, 1])
    if kind == "unfactored":
        return Given(errors, pattern, accepts, predictor)
    errors = (rng.binomial(8, means[pattern % 4]) / 8).astype(np.float32)
    return Given(errors, pattern, accepts, predictor, np.array([0, 1, 0, 2, 1]))
