"""What rules that learn nothing online lose on a whole data set."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sleepjax.experts.loss import Loss
from sleepjax.experts.panel import Opinion, Panel, threshold_below
from sleepjax.experts.table import ExpertTable
from sleepjax.io.datasets.dataset import Dataset

ALWAYS_ABSTAIN, ALWAYS_PREDICT, CHOW = "always abstain", "always predict", "Chow's rule"
HINDSIGHT, HELD_OUT = "best threshold in hindsight", "threshold, cross-validated"
_FOLDS = 5
_QUANTILES = 32  # of a regressor's normal distribution, over which its expected loss is taken


class ConfidenceRule(NamedTuple):
    """Predict with model number `predictor` where its confidence is above `gamma`."""

    predictor: int
    gamma: float


class Trial(NamedTuple):
    """What thresholds did on some rows. Each field has an entry for each of them."""

    rows: np.ndarray
    losses: np.ndarray
    errors: np.ndarray  # what the model loses if it predicts
    accepted: np.ndarray

    @staticmethod
    def joined(trials: Sequence["Trial"]) -> "Trial":
        return Trial(*map(np.concatenate, zip(*trials, strict=True)))

    def part(self, rows: slice) -> "Trial":
        return Trial(*(field[rows] for field in self))


class Baselines:
    """The fixed rules of one table. It asks the models once, and then serves any cost: a number, or one a row.

    Args:
        ordered: whether the rows are in time order.
    """

    def __init__(self, table: ExpertTable, data: Dataset, loss: Loss, ordered: bool = False) -> None:
        self.ordered = ordered
        self.errors, self.confidences, self.expected = table.errors, [], {}
        self.complete = np.ones(table.errors.shape[1], bool)  # which predictors have an answer for every row
        for number, opinion in enumerate(table.panel.ask(None) if isinstance(table.panel, Panel) else ()):
            if opinion.confidence is None:
                self.complete[number] = table.abstention_rate[number] == 0
                continue
            self.confidences.append(opinion.confidence)
            if (expected := _expected_loss(opinion, data, loss)) is not None:
                self.expected[number] = expected
        self._ranks = [np.unique(confidence, return_inverse=True) for confidence in self.confidences]

    def losses(self, cost: Any) -> dict[str, np.ndarray]:
        """Each rule's loss on the rows that judge it. Where a rule can use any of several models, it takes the best."""
        costs = np.broadcast_to(cost, len(self.errors))
        choices: dict[str, Sequence[np.ndarray]] = {
            ALWAYS_ABSTAIN: [costs],
            ALWAYS_PREDICT: [self.errors[:, number] for number in np.flatnonzero(self.complete)],
            CHOW: [np.where(own < costs, self.errors[:, number], costs) for number, own in self.expected.items()],
        }
        if self.confidences:
            choices[HINDSIGHT] = [self.trial(costs, self.best_threshold(costs), np.arange(len(costs))).losses]
        if self.confidences and len(costs) > 1:
            choices[HELD_OUT] = [self.cross_validate(costs).losses]
        return {name: min(rules, key=np.mean) for name, rules in choices.items() if rules}

    def best_threshold(self, cost: Any, counted: Any = True) -> ConfidenceRule:
        """The model and threshold that lose least on the `counted` rows."""
        found = []
        for number, (values, ranks) in enumerate(self._ranks):
            saved = np.bincount(ranks, (self.errors[:, number] - np.float64(cost)) * counted, len(values))
            excess = np.append(np.cumsum(saved[::-1])[::-1], 0)  # over always abstaining, if so many values abstain
            found.append((excess.min(), number, threshold_below(values, int(excess.argmin()))))
        return ConfidenceRule(*min(found)[1:])

    def accepted(self, rule: ConfidenceRule) -> np.ndarray:
        return self.confidences[rule.predictor] > rule.gamma

    def trial(self, cost: Any, rule: ConfidenceRule, rows: np.ndarray) -> Trial:
        errors, accepted = self.errors[rows, rule.predictor].astype(float), self.accepted(rule)[rows]
        return Trial(rows, np.where(accepted, errors, np.broadcast_to(cost, len(self.errors))[rows]), errors, accepted)

    def cross_validate(self, cost: Any, among: int | None = None, key: int = 0) -> Trial:
        """Each of five folds under the threshold that is best on the others, or for ordered rows on those before it.

        Nothing comes before the first fold of ordered rows, so it is left out.

        Args:
            among: use only so many of the first rows.
            key: the seed of the folds, unless the rows are ordered.
        """
        count = len(self.errors) if among is None else among
        folds = np.full(len(self.errors), np.nan)  # which is neither before nor after any fold
        shuffled = np.random.default_rng(key).permutation(count)
        folds[:count] = np.arange(count) * _FOLDS // count if self.ordered else shuffled % _FOLDS
        trials = []
        for fold in range(self.ordered, _FOLDS):
            rule = self.best_threshold(cost, folds < fold if self.ordered else (folds < fold) | (folds > fold))
            trials.append(self.trial(cost, rule, np.flatnonzero(folds == fold)))
        return Trial.joined(trials)


def _expected_loss(opinion: Opinion, data: Dataset, loss: Loss) -> np.ndarray | None:
    """The loss that a model itself expects: by its probabilities, the softmax of its margins, or a normal spread."""
    from scipy.special import ndtri

    forecast, rows = opinion.forecast, len(data)
    if opinion.spread is not None:
        deviations = ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
        labels = (forecast.predicted + deviation * opinion.spread for deviation in deviations)
        return sum((loss.of(opinion.name, forecast, label, None) for label in labels), np.zeros(rows)) / _QUANTILES
    if forecast.scores is None or data.classes is None:
        return None
    chances = forecast.chances()
    if loss.binary:
        return 1 - chances[np.arange(rows), forecast.predicted]
    by_label = (loss.of(opinion.name, forecast, np.full(rows, y), data.classes) for y in range(len(data.classes)))
    return sum((chances[:, y] * losses for y, losses in enumerate(by_label)), np.zeros(rows))
