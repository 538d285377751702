"""The examples of games with their own actions: each learns, draws its figure and passes both checks."""

import numpy as np
import pytest

import sleepjax as sj
from examples import conformal, duels, network, selective, semi_bandit

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example and draws its figure. It gives the mean over runs."""
    monkeypatch.chdir(tmp_path)

    def mean_result(example, **sizes):
        result = example.run(**sizes)
        assert len(example.plot(result).axes) <= 2
        assert len(list(tmp_path.glob("*.png"))) == 1
        return result.mean(["draw", "seed"]).squeeze("learner")

    return mean_result


def test_the_optimist_beats_uniform_choices_of_m_arms(run):
    regret = run(semi_bandit, horizon=3000, seeds=8).regret.sel(beta=0.5, t=3000)
    means = np.asarray(semi_bandit.GAME.means)
    awake = np.random.default_rng(0).random((1000, len(means))) < semi_bandit.GAME.awake
    for m in regret.m.values:
        uniform = np.mean([m * means[row].mean() - np.sort(means[row])[:m].sum() for row in awake])
        assert 0 < regret.sel(m=m) < 0.2 * 3000 * uniform


def test_the_challenger_beats_uniform_duels(run):
    regret = run(duels, horizon=3000, seeds=8).regret.sel(t=3000)
    skill = np.asarray(duels.GAME.skill)
    for chance in regret.awake.values:
        awake = np.random.default_rng(0).random((1000, len(skill))) < chance
        uniform = np.mean([np.mean(1 / (1 + np.exp(skill[row] - skill[row].max()))) - 0.5 for row in awake if any(row)])
        assert 0 < regret.sel(awake=chance) < 0.3 * 3000 * uniform


def test_agents_learn_and_gain_by_sharing(run):
    alone, neighbours, everyone = run(network, horizon=1000, seeds=8).regret.sel(t=1000)
    assert alone < 0.5 * 1000 * (network.GAME.means.mean() - network.GAME.means.min())
    assert neighbours < 0.75 * alone
    assert everyone < 0.75 * neighbours


def test_caution_trades_answers_for_mistakes(run):
    last = run(selective, horizon=1000, draws=16).sel(t=1000)
    assert (last.abstained.diff("caution") > 0).all()
    assert (last.risk.diff("caution") < 0).all()
    middle = last.sel(caution=2.0)
    assert middle.abstained < 300
    assert middle.risk < 0.1  # Guessing errs half the time, whenever it abstains.


def test_the_tracker_keeps_the_coverage_that_a_fixed_threshold_loses(run):
    coverage = run(conformal, horizon=2000, seeds=32).local_coverage
    before, after = (coverage.sel(t=slice(start, start + 700)).mean("t") for start in (300, 1300))
    np.testing.assert_allclose([*before, after.sel(rate=0.1)], conformal.TARGET, atol=0.01)
    assert after.sel(rate=0.0) < 0.65


@pytest.mark.parametrize(
    ("learner", "game"),
    [
        (semi_bandit.Optimist(), semi_bandit.GAME),
        (duels.Challenger(), duels.GAME),
        (network.Team(), network.GAME),
        (selective.Cautious(), selective.GAME),
        (conformal.QuantileTracker(), conformal.GAME),
    ],
    ids=lambda part: type(part).__name__,
)
def test_both_checks_pass(learner, game):
    assert sj.check_environment(game)
    assert sj.check_learner(learner, game)
