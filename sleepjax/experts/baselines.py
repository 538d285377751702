"""Rules that learn nothing online: what they lose on a data set, and what a chosen threshold will lose on new rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.experts.forecast import Forecast, Loss
from sleepjax.experts.panel import Rule, threshold_excluding, threshold_name
from sleepjax.experts.table import ExpertTable

ALWAYS_ABSTAIN = "always abstain"
ALWAYS_PREDICT = "always predict"
CHOW = "Chow's rule"
HINDSIGHT = "best threshold in hindsight"
CROSS_VALIDATED = "threshold, cross-validated"
CONSTANT = "one guess for all rows"

SHUFFLES = 4  # of cross-validation for advice, since the luck of one set of folds would add to an interval's error
_FOLDS = 5
_NORMAL_QUANTILES = 32  # over which a regressor's expected loss is averaged
_TAIL = 0.02  # of an interval, on each side: under 0.025, since cross-validated losses vary more than independent ones
_FURTHEST_TAIL = 0.0025  # past which allowing for selection moves no bound
_FALSE_ALARM = 0.005  # the chance that independent rows seem to get worse
_BATCHES = 10  # whose means show how far rows in time order depend on each other


class Trial(NamedTuple):
    """What a threshold did on some rows. Each field has one entry for each of them.

    Attributes:
        rows: their numbers in the data set.
        costs, errors: what abstaining would lose, and what its model would lose by predicting.
        accepted: whether it predicted.
    """

    rows: np.ndarray
    costs: np.ndarray
    errors: np.ndarray
    accepted: np.ndarray

    @property
    def losses(self) -> np.ndarray:
        return np.where(self.accepted, self.errors, self.costs)

    def part(self, entries: np.ndarray) -> "Trial":
        return Trial(*(field[entries] for field in self))


class Baselines:
    """The fixed rules of one table. It asks the models once, and then serves any cost: a number, or one for each row.

    Attributes:
        ordered: whether the rows are in time order.
        errors: (rows, predictors) the loss of predicting.
        confidences: (rows,) for each predictor; empty if they state none.
        predictions: (rows,) for each of those predictors, as in `Forecast.predicted`.
        ranks: for each of them, its sorted distinct confidences, and (rows,) each row's place among those.
    """

    def __init__(self, table: ExpertTable, ordered: bool = False) -> None:
        self.panel = panel = table.panel
        self.ordered = ordered
        self.errors = table.errors
        self.confidences: list[np.ndarray] = []
        self.predictions: list[np.ndarray] = []
        self._expected_losses: dict[int, np.ndarray] = {}  # by predictor, for those that have any
        if table.levels is not None:
            for predictor, (name, forecast) in enumerate(zip(panel.names, panel.forecasts(None), strict=True)):
                assert forecast.confidence is not None
                self.confidences.append(forecast.confidence)
                self.predictions.append(forecast.predicted)
                if (expected := _expected_loss(name, forecast, panel.loss)) is not None:
                    self._expected_losses[predictor] = expected
        self.ranks = [np.unique(confidence, return_inverse=True) for confidence in self.confidences]
        self._can_always_predict = np.arange(table.errors.shape[1])
        if not panel.always_predicts:  # Each predictor is then one expert.
            self._can_always_predict = np.flatnonzero(table.abstention_rate == 0)

    def losses(self, cost: ArrayLike, hidden_cost: np.ndarray | float = 0.0) -> dict[str, np.ndarray]:
        """Each rule's loss on the rows that judge it. Where a rule can use any of several models, it takes the best.

        Abstaining also pays `hidden_cost`, but no rule goes by a row's own: Chow's goes by its mean.
        """
        costs = np.broadcast_to(np.add(cost, hidden_cost), len(self.errors))
        foreseen = np.add(cost, np.mean(hidden_cost))
        candidates: dict[str, Sequence[np.ndarray]] = {
            ALWAYS_ABSTAIN: [costs],
            ALWAYS_PREDICT: [self.errors[:, predictor] for predictor in self._can_always_predict],
            CHOW: [
                np.where(expected < foreseen, self.errors[:, predictor], costs)
                for predictor, expected in self._expected_losses.items()
            ],
        }
        if self.confidences:
            candidates[HINDSIGHT] = [self.trial(costs, self.best_threshold(costs), np.arange(len(costs))).losses]
        if self.confidences and len(costs) > 1:
            candidates[CROSS_VALIDATED] = [self.cross_validate(costs).losses]
        return {name: min(losses, key=np.mean) for name, losses in candidates.items() if losses}

    def best_threshold(self, cost: ArrayLike, counted: np.ndarray | bool = True) -> Rule:
        """The model and threshold that lose least on the rows of the mask `counted`."""
        found = []
        for predictor, (values, ranks) in enumerate(self.ranks):
            # What predicting loses beyond abstaining: on each row, and then from each distinct confidence upwards.
            excess = (self.errors[:, predictor] - np.asarray(cost, np.float64)) * counted
            excess_from = sums_from_rank(ranks, excess, len(values) + 1)
            found.append((excess_from.min(), predictor, int(excess_from.argmin())))
        return self.rule(*min(found)[1:])

    def rule(self, predictor: int, excluded: int) -> Rule:
        """The predictor with the threshold that abstains at the lowest `excluded` of its distinct confidences."""
        name = self.panel.names[predictor]
        threshold = threshold_excluding(self.ranks[predictor][0], excluded)
        if self.panel.confidence_is_inverse_spread and 0 < threshold < np.inf:
            return self.panel.rule(f"{name}, standard deviation < {1 / threshold:.5g}", predictor, threshold)
        return self.panel.rule(threshold_name(name, threshold), predictor, threshold)

    def mistakes(self, predictor: int) -> np.ndarray:
        """(rows,): whether a predictor's class is wrong, whatever that loses; or for regression its loss."""
        data = self.panel.data
        return self.errors[:, predictor] if data.classes is None else self.predictions[predictor] != data.targets

    def accepted(self, rule: Rule) -> np.ndarray:
        """(rows,): where a rule with a threshold predicts."""
        assert rule.threshold is not None
        return self.confidences[rule.predictor] > rule.threshold

    def trial(self, cost: ArrayLike, rule: Rule, rows: np.ndarray) -> Trial:
        costs = np.broadcast_to(cost, len(self.errors))
        return Trial(rows, costs[rows], self.errors[rows, rule.predictor].astype(float), self.accepted(rule)[rows])

    def cross_validate(self, cost: ArrayLike, among: int | None = None, shuffles: int = 1) -> Trial:
        """Each of five folds under the threshold that is best on the others, or for ordered rows on those before it.

        Nothing comes before the first fold of ordered rows, so it is left out.

        Args:
            among: use only this many of the first rows.
            shuffles: how many times all that is done with other folds, unless the rows are ordered.
        """
        count = len(self.errors) if among is None else among
        folds = np.full(len(self.errors), np.nan)  # Unused rows stay NaN, which is neither before nor after any fold.
        trials = []
        for key in range(1 if self.ordered else shuffles):
            if self.ordered:
                folds[:count] = np.arange(count) * _FOLDS // count
            else:
                folds[:count] = np.random.default_rng(key).permutation(count) % _FOLDS
            for fold in range(1 if self.ordered else 0, _FOLDS):
                choosing = folds < fold if self.ordered else (folds < fold) | (folds > fold)
                trials.append(self.trial(cost, self.best_threshold(cost, choosing), np.flatnonzero(folds == fold)))
        return Trial(*map(np.concatenate, zip(*trials, strict=True)))


def sums_from_rank(ranks: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """For each rank below `size`, the sum of the `values` at that rank and above."""
    return np.cumsum(np.bincount(ranks, values, size)[::-1])[::-1]


def _expected_loss(name: str, forecast: Forecast, loss: Loss) -> np.ndarray | None:
    """The loss that a model itself expects: by its probabilities, the softmax of its margins, or a normal spread."""
    from scipy.special import ndtri

    rows = len(forecast.predicted)
    expected = np.zeros(rows)
    if forecast.spread is not None:
        for deviation in ndtri((np.arange(_NORMAL_QUANTILES) + 0.5) / _NORMAL_QUANTILES):
            expected += loss.of(name, forecast, forecast.predicted + deviation * forecast.spread)
        return expected / _NORMAL_QUANTILES
    if forecast.scores is None or loss.classes is None:
        return None
    chances = forecast.softmax()
    if loss.binary:
        return 1 - chances[np.arange(rows), forecast.predicted]
    for target in range(len(loss.classes)):
        expected += chances[:, target] * loss.of(name, forecast, np.full(rows, target))
    return expected


class Advice(NamedTuple):
    """Whether a threshold pays, by one trial.

    Attributes:
        loss: a 95% interval for its mean loss on new rows, or None if it does not clearly beat `rival`.
        rival, rival_loss: a rule that needs no model, and its mean loss.
    """

    loss: tuple[float, float] | None
    rival: str
    rival_loss: float

    @staticmethod
    def of(trial: Trial, guess_losses: np.ndarray, ordered: bool, standard_errors: float = 3) -> "Advice":
        """The threshold pays if it beats both always abstaining and one guess for all rows, by `standard_errors`.

        Args:
            guess_losses: what that guess loses on each row of the data.
        """

        def size(values: np.ndarray) -> float:
            return effective_size(values) if ordered else len(np.unique(trial.rows))

        rivals = {ALWAYS_ABSTAIN: trial.costs, CONSTANT: guess_losses[trial.rows]}
        gains = {name: losses - trial.losses for name, losses in rivals.items()}
        slack = {name: _gain_lower_bound(gain, size(gain), standard_errors) for name, gain in gains.items()}
        rival = min(rivals, key=lambda name: (slack[name] > 0, rivals[name].mean()))  # an unbeaten one, if any
        loss = mean_interval(trial.losses, size(trial.losses), min(slack.values())) if slack[rival] > 0 else None
        return Advice(loss, rival, float(rivals[rival].mean()))


def effective_size(values: np.ndarray) -> float:
    """How many independent rows these rows in time order are worth: Korn and Graubard's size, from batch means."""
    from scipy.special import ndtri, stdtrit

    batches = min(_BATCHES, len(values))
    if batches < 2 or np.ptp(values) == 0:
        return len(values)
    variance = np.var([batch.mean() for batch in np.array_split(values, batches)], ddof=1) / batches
    widening = (stdtrit(batches - 1, _TAIL) / ndtri(_TAIL)) ** 2
    return len(values) / max(1.0, float(widening * variance * len(values) / values.var()))


def _gain_lower_bound(gains: np.ndarray, size: float, standard_errors: float) -> float:
    """The mean gain less some standard errors, on rows that are worth `size` independent ones.

    One more mistake is counted, since a few lucky predictions show no spread of their own.
    """
    return float(gains.mean() - (1 + standard_errors * np.sqrt(size * np.mean(gains**2) + 1)) / size)


def mean_interval(losses: np.ndarray, size: float, slack: float = np.inf) -> tuple[float, float]:
    """A 95% interval for the mean of `losses`, which are worth `size` independent rows.

    The bounds are Gaffke's, as in Learned-Miller and Thomas 2019: quantiles of the mean under flat Dirichlet weights,
    with one more loss of 0 or of 1. For zeros and ones they are Clopper and Pearson's, so they hold where mistakes are
    too few to show their own spread.

    Args:
        slack: if the interval is shown only because the mean passed a test, how much higher that could have been.
            Narrow passes are the lucky ones. So the upper bound is conditional on passing, and is capped by a far
            unconditional one, after the hybrid method of Andrews, Kitagawa and McCloskey 2024.

    >>> [round(bound, 3) for bound in mean_interval(np.zeros(100), 100)]
    [0.0, 0.038]
    """
    from scipy.stats import pearson3

    worst = max(1.0, float(losses.max()))
    lower = _dirichlet_moments(losses, size, extra=0)
    upper = _dirichlet_moments(losses, size, extra=worst)
    means = np.linspace(pearson3.isf(_TAIL, *upper), pearson3.isf(_FURTHEST_TAIL, *upper), 100)
    plausible = pearson3.sf(means, *upper) >= _TAIL * pearson3.sf(means - slack, *upper)
    bounds = pearson3.ppf(_TAIL, *lower), means[plausible].max(initial=means[0])
    return tuple(np.clip(bounds, 0, worst).tolist())


def _dirichlet_moments(losses: np.ndarray, size: float, extra: float) -> tuple[float, float, float]:
    """The exact skewness, mean and deviation of the mean of `losses` and `extra` under flat Dirichlet weights."""
    values = np.append(losses, extra)
    weights = np.append(np.full(len(losses), size / len(losses)), 1)
    mean = np.average(values, weights=weights)
    second, third = (np.average((values - mean) ** power, weights=weights) for power in (2, 3))
    deviation = max(np.sqrt(second / (size + 2)), 1e-12)
    return 2 * third / ((size + 2) * (size + 3) * deviation**3), mean, deviation


def significantly_higher(later: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether the mean of `later` is too high for a random share of all the values.

    This is a permutation test, whose distribution is matched by its first three moments.
    """
    from scipy.stats import pearson3

    pooled = np.concatenate([later, earlier], dtype=float)
    if np.ptp(pooled) == 0:
        return False
    count, total = len(later), len(pooled)
    centred = pooled - pooled.mean()
    share = (total - count) / (total - 1)
    variance = share * np.mean(centred**2) / count
    third = share * (total - 2 * count) / (total - 2) * np.mean(centred**3) / count**2
    excess = centred[:count].mean() - np.ptp(pooled) / (2 * count)  # less half a mistake, for continuity
    return bool(pearson3.sf(excess, third / variance**1.5, 0, variance**0.5) < _FALSE_ALARM)
