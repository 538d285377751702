"""The learners that forget, against plain NumPy loops."""

import numpy as np
import pytest

import sleepjax as sj
from tests.learners.dense_loops import assert_fair, follow, minimisers
from tests.learners.graph_references import PlainPairs
from tests.learners.small_problems import K, T, actions_on, problem
from tests.replay import watch


def weighted_ucb(actions, losses, awake, graph, beta, weight_at_age):
    """UCB in which a round counts according to its age, worked out afresh from the whole history."""
    seen = graph[actions] & awake
    for row in range(len(actions)):
        weights = weight_at_age(np.arange(row, -1, -1))  # of rounds 1 to t, the last of which is still to be played
        past = weights[1:, None] * seen[:row]
        count = np.maximum(past.sum(0), 1e-300)
        index = (past * losses[:row]).sum(0) / count - np.sqrt(beta * np.log(weights.sum()) / count)
        yield minimisers(np.where(past.any(0), index, -np.inf), awake[row]), True


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    ("learner", "beta", "weight_at_age"),
    [
        (sj.SlidingWindowUCB(beta=0.3, window=12), 0.3, lambda age: 1.0 * (age < 12)),
        (sj.DiscountedUCB(), 2, lambda age: (1 - 1 / (4 * T**0.5)) ** age),
    ],
    ids=["window", "discount"],
)
def test_actions_follow_the_rule(learner, beta, weight_at_age, binary):
    places = []
    for seed in range(4):
        setting = problem(seed, binary)
        actions = actions_on(learner, *setting, key=seed)
        places += follow(actions, weighted_ucb(actions, *setting, beta, weight_at_age))
    assert_fair(places)


@pytest.mark.parametrize("learner", [sj.SlidingWindowUCB(beta=2.0, window=10**9), sj.DiscountedUCB(discount=1.0)])
def test_without_forgetting_they_are_ucb_n(learner):
    np.testing.assert_array_equal(actions_on(learner, *problem(0)), actions_on(sj.UCBN(), *problem(0)))


@pytest.mark.parametrize("sleeping", [False, True])
def test_exp3_s_plays_the_distribution_of_its_rule(sleeping):
    losses, awake, graph = problem(1)
    graph, awake = (graph | np.eye(K, dtype=bool)) * 0.8, awake | (not sleeping)
    env = sj.Environment(sj.Table(losses), graph, awake if sleeping else None)
    gamma, weights, pairs = np.sqrt(K * np.log(K * T) / T), np.full(K, 1 / K), PlainPairs(K)
    eta, share, totals = gamma / K, np.e / T / K, np.zeros(K)
    for one, who, row in zip(watch(sj.Exp3S(), env, T), awake, losses, strict=True):
        weights = weights + share
        weights, gains = weights / weights.sum(), np.zeros(K)
        if who.any():
            reserve = who * np.exp(-eta * pairs.lags(who, totals))
            play = who * ((1 - gamma) * (weights + weights[~who].sum() * reserve / reserve.sum()) + gamma / K)
            play /= play.sum()
            np.testing.assert_allclose(one.state.play, play, rtol=2e-3)
            gains = one.feedback.seen * (1 - row) / np.maximum(play @ graph, 1e-300)
            pairs.add(-gains, play @ graph, who, np.log1p(eta / share) / eta)
            totals, gains = totals - gains, np.where(who, gains, play @ gains)
        weights = weights * np.exp(eta * gains)


def test_exp3_s_survives_a_sighting_that_had_almost_no_chance():
    env = sj.Environment(sj.Bernoulli([0.5, 0.0]), [[1, 0.002], [0, 0]])
    state = watch(sj.Exp3S(gamma=1.0), env, 5000)[-1].state
    assert state.weights.sum() == pytest.approx(1)


@pytest.mark.slow
def test_they_follow_a_best_arm_that_changes_and_sleeps():
    losses = sj.Switching([[0.2, 0.6, 0.8], [0.8, 0.6, 0.2]], period=5000)
    env = sj.Environment(losses, sj.graphs.Ring(directed=True), awake=[0.9, 0.5, 0.7], comparator="mean")
    learners = [sj.SlidingWindowUCB(), sj.DiscountedUCB(), sj.Exp3S(), sj.Exp3SET()]
    *forgetful, steady = sj.simulate(learners, env, horizon=30_000, seeds=8, checkpoints=1).regret.mean("seed").values
    assert max(forgetful) < steady / 2


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (sj.SlidingWindowUCB, "window", 0),
        (sj.SlidingWindowUCB, "window", 2.5),
        (sj.DiscountedUCB, "discount", 0),
        (sj.DiscountedUCB, "discount", 1.01),
        (sj.DiscountedUCB, "beta", -1),
        (sj.Exp3S, "gamma", 2),
        (sj.Exp3S, "alpha", 0),
    ],
)
def test_bad_settings_are_named(kind, name, value):
    with pytest.raises(sj.InputError, match=name):
        kind(**{name: value})
