"""A rule that can be taken away from a simulation: from new inputs to predictions and deferrals."""

import dataclasses
import itertools
import pickle
from typing import Any

import numpy as np

from sleepjax.errors import check_choice, check_count
from sleepjax.experts.description import expert_columns
from sleepjax.experts.loss import decode_labels
from sleepjax.experts.panel import in_words
from sleepjax.experts.table import ExpertTable


@dataclasses.dataclass(frozen=True, repr=False)
class Rule:
    """Call it on new rows of features, or for `FromScores` on new scores, for a prediction or None for each row.

    `pickle` and `joblib` save it with its models, and with the rows that it was chosen on.

    Attributes:
        name: the rule in words.
        threshold: it predicts where its model's confidence is above this; None if it abstains by another rule.
    """

    name: str
    threshold: float | None
    _panel: Any
    _classes: np.ndarray | None
    _predictor: int
    _function: int | None  # the abstention function, unless it is one of the threshold alone

    def __repr__(self) -> str:
        return f"<Rule: {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Users' models and losses may be lambdas or a notebook's functions, which cloudpickle saves by value."""
        import cloudpickle

        return Rule._from_bytes, (cloudpickle.dumps(vars(self)),)

    @staticmethod
    def _from_bytes(saved: bytes) -> "Rule":
        return Rule(**pickle.loads(saved))

    def __call__(self, new: Any) -> np.ndarray:
        if self._function is None:
            opinion = next(itertools.islice(self._panel.ask(new), self._predictor, None))
            forecast, accepts = opinion.forecast, opinion.confidence > self.threshold
        else:
            answers = self._panel.answer(new)
            forecast, accepts = answers.forecasts[self._predictor], answers.accepts[:, self._function]
        return np.where(accepts, decode_labels(forecast.predicted, self._classes).astype(object), np.array(None))

    @staticmethod
    def of_expert(table: ExpertTable, classes: np.ndarray | None, expert: int | str) -> "Rule":
        columns = expert_columns(table)
        if isinstance(expert, str):
            check_choice("expert", expert, columns["expert"])
            expert = columns["expert"].index(expert)
        expert = check_count("expert", expert, 0, len(columns["expert"]) - 1)
        threshold = columns["threshold"][expert] if "threshold" in columns else None
        parts = table.panel, classes, int(table.predictor_of(expert)), expert // table.members
        return Rule(columns["expert"][expert], threshold, *parts)

    @staticmethod
    def of_threshold(table: ExpertTable, classes: np.ndarray | None, predictor: int, threshold: float) -> "Rule":
        name = f"{table.panel.models[predictor].name}, {in_words(threshold)}"
        return Rule(name, threshold, table.panel, classes, predictor, None)
