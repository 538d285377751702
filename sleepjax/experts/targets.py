"""Choosing a model and a threshold for a target: a limit on the error among the answers, or on the share deferred.

A limit on the error is kept by Learn then Test (Angelopoulos et al. 2021). Each model gets an equal part of the chance
of failure, and its thresholds are tested in sequence, from the surest rows down, until one cannot be shown to keep the
limit. The sequence has several starts, so that an early mistake does not end it, and a start that is reached without a
failure inherits the level of those before it: the fallback procedure. A few rows place the starts and are then left
out, so the tested rows choose nothing, and the error need not fall as the confidence rises.
"""

import dataclasses

import numpy as np

from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.baselines import Baselines, sums_from_rank
from sleepjax.experts.panel import Rule
from sleepjax.io.files import plural

CONFIDENCE = 0.95
_PILOT_SHARE = 0.05  # of the rows, which place the starts,
_PILOT_ROWS = 200  # up to this many
_FIRST_START = 1.5  # times the rows that could pass without any mistake
_STAKES = 0.9 / 3.0 ** np.arange(5)  # shares of the largest bet that cannot lose everything


@dataclasses.dataclass(frozen=True)
class Target:
    """What a rule must keep to. The fields are those of `Abstention.rule`, and exactly one limit is given."""

    max_error: float | None = None
    max_defer: float | None = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        if self.max_error is None and self.confidence is not None:
            raise InputError("confidence= has no meaning without max_error=.")
        if (self.max_error is None) == (self.max_defer is None):
            raise InputError("Give one of max_error= and max_defer=.")
        for name, value in vars(self).items():
            if value is None:
                continue
            share = float(check_numbers(name, value, ndim=0))
            if not (0 <= share <= 1 if name == "max_defer" else 0 < share < 1):
                raise InputError(f"{name}= is a share between 0 and 1, as in 0.05 for 5%, not {share:g}.")
            object.__setattr__(self, name, share)

    def choose(self, baselines: Baselines) -> Rule:
        """The best model and threshold that meet the target on the rows of `baselines`."""
        if not baselines.confidences:
            raise InputError("A target sets a threshold on a model's confidence, and these experts state none.")
        if self.max_error is not None:
            return _most_answers(baselines, self.max_error, self.confidence or CONFIDENCE)
        assert self.max_defer is not None
        return _least_error(baselines, self.max_defer)


def _least_error(baselines: Baselines, max_defer: float) -> Rule:
    """The threshold with the least mean loss on its answers, of those that defer at most this share of the rows."""
    found = []
    for predictor, (values, ranks) in enumerate(baselines.ranks):
        answered = sums_from_rank(ranks, np.ones(len(ranks)), len(values))
        error = sums_from_rank(ranks, baselines.errors[:, predictor], len(values)) / answered
        excluded = int(error[(len(ranks) - answered) / len(ranks) <= max_defer].argmin())
        found.append((error[excluded], -answered[excluded], predictor, excluded))
    return baselines.rule(*min(found)[2:])


def _most_answers(baselines: Baselines, max_error: float, confidence: float) -> Rule:
    """The threshold that answers the most rows, of those that are shown to keep the limit."""
    rows = len(baselines.errors)
    level = (1 - confidence) / len(baselines.ranks)
    needed = int(np.ceil(np.log(level) / np.log1p(-max_error)))
    shares = _starting_shares(rows, needed)
    is_pilot = np.random.default_rng(0).permutation(rows) < (_pilot_rows(rows) if shares else 0)
    found = []
    for predictor, (values, ranks) in enumerate(baselines.ranks):
        mistakes = baselines.mistakes(predictor)
        p_values = _p_values(ranks[~is_pilot], mistakes[~is_pilot], len(values), max_error)
        starts = [int(np.quantile(ranks[is_pilot], 1 - share, method="lower")) for share in shares] or [0]
        if (excluded := _last_rejected(p_values, starts, level)) is not None:
            answered = ranks >= excluded
            found.append((-answered.sum(), mistakes[answered].sum(), predictor, excluded))
    if not found:
        raise InputError(
            f"No rule can be shown, with {100 * confidence:g}% confidence, to keep its error within {max_error:g} by "
            f"these {plural(rows, 'row')}. Even a rule that made no mistake would have to answer {needed:,} of them. "
            "Allow more error, judge the rule on more rows, or bring better models."
        )
    return baselines.rule(*min(found)[2:])


def _pilot_rows(rows: int) -> int:
    return min(_PILOT_ROWS, int(np.ceil(_PILOT_SHARE * rows)))


def _starting_shares(rows: int, needed: int) -> list[float]:
    """The shares of answered rows at which testing starts. Without any, only answering every row is tested."""
    first = max(_FIRST_START * needed / rows, 1 / _pilot_rows(rows))
    return [first * 2**doublings for doublings in range(int(np.ceil(-np.log2(first))))]


def _last_rejected(p_values: np.ndarray, starts: list[int], level: float) -> int | None:
    """The lowest rank that the fallback procedure reaches, going down from each of the descending `starts`.

    >>> _last_rejected(np.array([0.9, 0.04, 0.01, 0.01]), [3, 1], 0.05)
    1
    >>> _last_rejected(np.array([0.9, 0.04, 0.03, 0.01]), [3, 1], 0.05)
    3
    """
    last, held = None, 0.0
    for start, next_start in zip(starts, [*starts[1:], -1], strict=True):
        held += level / len(starts)
        rejected = np.logical_and.accumulate(p_values[next_start + 1 : start + 1][::-1] <= held)
        if rejected.any():
            last = start + 1 - int(rejected.sum())
        if not rejected.all():
            held = 0.0
    return last


def _p_values(ranks: np.ndarray, mistakes: np.ndarray, size: int, max_error: float) -> np.ndarray:
    """For each rank, a p-value against a mean error above `max_error` on the rows from that rank upwards.

    For wrong answers it is the binomial tail. For losses in [0, 1] it is 1 over the mean wealth of a few fixed bets on
    a low loss, which by Markov's inequality seldom grows unless the bets are favourable.
    """
    from scipy.special import logsumexp
    from scipy.stats import binom

    if mistakes.dtype == bool:
        answered = sums_from_rank(ranks, np.ones(len(ranks)), size)
        return binom.cdf(sums_from_rank(ranks, mistakes, size), answered, max_error)
    gains = (max_error - mistakes.astype(float)) / (1 - max_error)
    log_wealth = [sums_from_rank(ranks, np.log1p(stake * gains), size) for stake in _STAKES]
    return np.exp(-np.maximum(logsumexp(log_wealth, axis=0, b=1 / len(_STAKES)), 0))
