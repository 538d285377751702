"""KL-ABS on models that say how sure they are: its rule, and what it is for."""

import numpy as np
import pytest
from scipy.special import expit

import sleepjax as sj
from tests.learners.dense_loops import kl_abs_by_confidence
from tests.replay import watch

pytestmark = pytest.mark.slow
T = 20_000
RNG = np.random.default_rng(0)
LOGIT, NOISE = 4 * RNG.normal(size=T), RNG.normal(size=(4, T))
LABELS = RNG.random(T) < expit(LOGIT)
DATA = sj.Dataset(np.arange(T), LABELS)
WEAK = [LOGIT + 3 * NOISE[0], 5 * (LOGIT + 6 * NOISE[1])]  # the second is far too sure
HALF = np.arange(T) >= T // 2
COSTS = sj.over("cost", [0.05, 0.2])


def losses(scores, order="shuffled"):
    """KL-ABS's loss a round at each cost, in all and in the second half; and that of the best threshold."""
    env = sj.Abstention(DATA, COSTS, sj.experts.FromScores(scores, quantiles=[0]), order=order)
    loss = sj.simulate(sj.KLABS(), env, horizon=T, seeds=4, checkpoints=[T // 2, T]).loss.mean("seed").squeeze().values
    return loss[:, 1] / T, 2 * np.diff(loss)[:, 0] / T, env.baselines()["best threshold in hindsight"].values


def test_it_comes_close_to_the_best_threshold_and_weak_models_cost_little():
    alone, _, best = losses([LOGIT])
    pooled = losses([*WEAK, LOGIT])[0]
    assert (alone < 1.06 * best).all()
    assert (pooled < 1.05 * alone).all()


def test_it_beats_every_one_model_where_they_are_good_on_different_inputs():
    part = RNG.integers(3, size=T)
    ours, _, best = losses([np.where(part == model, LOGIT, NOISE[model] / 2) for model in range(3)])
    assert (ours < 0.9 * best).all()


@pytest.mark.parametrize(
    ("errors", "cost"), [([0.16], 0.2), ([0.035], 0.05), ([0.09], 0.1), ([0.4], 0.45), ([0.3, 0.18, 0.16], 0.2)]
)
def test_a_confidence_that_says_nothing_costs_few_mistakes(errors, cost):
    rng = np.random.default_rng(2)
    wrong = rng.random((len(errors), T)) < np.array(errors)[:, None]
    scores = np.where(wrong != LABELS, 1, -1) * rng.uniform(1.1, 5, wrong.shape)
    env = sj.Abstention(DATA, cost, sj.experts.FromScores(list(scores), quantiles=[0]), order="shuffled")
    assert sj.simulate(sj.KLABS(), env, horizon=T, seeds=8, checkpoints=1).loss.mean() < wrong.sum(1).min() + 50


def test_it_notices_a_model_break_and_recover():
    broken = np.abs(LOGIT) * np.sign(NOISE[3])  # as sure as ever, and right by chance
    assert (losses([np.where(HALF, broken, LOGIT)], "given")[1] < 1.1 * np.array(COSTS.values)).all()
    assert losses([np.where(HALF, LOGIT, broken)], "given")[1][1] < 0.13


@pytest.mark.parametrize("loss", ["zero-one", pytest.param("sigmoid", marks=pytest.mark.slow)])
def test_actions_follow_a_plain_loop(loss):
    """Three models, of which two are sure on different rows and one breaks, with a cost for each row."""
    rows, rng = np.arange(2_400), np.random.default_rng(1)
    own = [np.where(rows % 2 == model, LOGIT[rows], NOISE[model, rows]) for model in range(2)]
    scores = [own[0] * np.where(rows > 1_500, -1, 1), own[1], WEAK[0][rows]]
    costs = rng.uniform(0.02, 0.3, len(rows)).astype(np.float32)
    experts = sj.experts.FromScores(scores, [0.1, 2])
    env = sj.Abstention(sj.Dataset(rows, LABELS[rows]), costs, experts, loss=loss, replay=True)
    table, played, alarms = env.table(), watch(sj.KLABS(), env, len(rows)), []
    actions = [one.action if one.action < 6 else -1 for one in played]
    ties = [(one.state.choice.leader, one.state.choice.challenger) for one in played]
    offers = np.where(np.abs(scores).T > 0.1, [0, 2, 4], -1)
    assert list(kl_abs_by_confidence(actions, table.levels, 1.0 * table.errors, offers, costs, ties, alarms)) == actions
    assert [1_500 < row < 1_600 for row in alarms] == [True]
    assert sum(action // 2 == challenger for action, (_, challenger) in zip(actions, ties, strict=True)) > 200
    assert not any(one.feedback.model_losses.any() for one in played if one.action == 6)
