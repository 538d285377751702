"""Intervals that hold where mistakes are rare, and rows in time order that are judged forward only."""

import numpy as np
import pytest
from scipy.stats import beta, hypergeom

import sleepjax as sj
from benchmarks.advice import MISTAKES, stated_and_true
from sleepjax.experts.baselines import effective_size, mean_interval, significantly_higher

HELD_OUT = "threshold, cross-validated"


@pytest.mark.parametrize(
    ("rows", "models", "sharpness", "mistakes", "cost", "run", "widest"),
    [
        (1500, 3, 20, "equal", 0.01, None, 0.007),
        (750, 1, 4, "one at 0.2", 0.05, None, 0.015),
        (400, 1, 4, "equal", 0.3, 5, 0.08),
    ],
)
def test_the_interval_covers_the_advised_rules_true_loss(rows, models, sharpness, mistakes, cost, run, widest):
    found = stated_and_true(rows, models, sharpness, MISTAKES[mistakes], [cost], 150, run, population=100_000)[0]
    low, high, truth = found[~np.isnan(found[:, 0])].T
    assert len(truth) > 120
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    assert np.mean(high - low) < widest


@pytest.mark.parametrize("mistakes", [1, 5, 300])
def test_on_zeros_and_ones_the_interval_is_clopper_and_pearsons(mistakes):
    exact = beta.ppf(0.02, mistakes, 1001 - mistakes), beta.isf(0.02, mistakes + 1, 1000 - mistakes)
    assert mean_interval(1.0 * (np.arange(1000) < mistakes), 1000) == pytest.approx(exact, rel=0.01, abs=2e-6)


def test_only_a_narrow_pass_raises_the_upper_bound():
    losses = 1.0 * (np.arange(1000) < 100)
    plain, narrow, wide = (mean_interval(losses, 1000, spare) for spare in (np.inf, 0.001, 0.1))
    assert wide == pytest.approx(plain, abs=1e-4)
    assert narrow == pytest.approx((plain[0], beta.isf(0.0025, 101, 900)), abs=1e-4)


def test_repeated_rows_count_once():
    rng = np.random.default_rng(0)
    assert 250 < np.median([effective_size(np.repeat(rng.random(500), 20)) for _ in range(50)]) < 500


@pytest.mark.parametrize("mistakes", [1, 3, 10, 100])
def test_independent_rows_seldom_seem_to_get_worse(mistakes):
    late = np.arange(mistakes + 1)
    alarms = [significantly_higher(np.arange(300) < count, np.arange(600) < mistakes - count) for count in late]
    assert hypergeom.pmf(late, 900, mistakes, 300) @ alarms < 0.006
    assert alarms[-1] == (mistakes >= 10)


@pytest.mark.parametrize("how", ["order", "replay", "split"])
def test_rows_in_time_order_are_judged_forward_only(how):
    """A model is right on three fifths of the rows, and then wrong. Only the last fifth knows to abstain."""
    whole = sj.Dataset(np.arange(200.0), np.arange(200) % 2)
    data = whole.split(shuffle=False).test if how == "split" else sj.Dataset(whole.features[100:], whole.labels[100:])
    scores = sj.experts.FromScores(np.where((data.targets == 1) == (np.arange(100) < 60), 0.9, 0.1))
    options = {"order": {"order": "given"}, "replay": {"replay": True}, "split": {}}[how]
    assert sj.Abstention(data, 0.2, scores, **options).baselines()[HELD_OUT] == pytest.approx((0 + 0 + 1 + 0.2) / 4)


def test_shuffled_rows_are_judged_by_all_the_others():
    data = sj.Dataset(np.arange(100.0), np.arange(100) % 2)
    scores = sj.experts.FromScores(np.where((data.targets == 1) == (np.arange(100) < 60), 0.9, 0.1))
    assert sj.Abstention(data, 0.2, scores).baselines()[HELD_OUT] == pytest.approx(0.2)
