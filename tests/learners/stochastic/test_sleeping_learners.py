"""AUER-N, UCB-SLG, UCB and FS on `Environment`."""

import numpy as np
import pytest

import sleepjax as sj
from tests.learners import dense_loops as loops
from tests.learners.dense_loops import assert_fair, follow, play

T, K = 400, 5
LEARNERS = [sj.AUERN(beta=5), sj.UCBSLG(beta=5), sj.UCB(beta=2), sj.FS()]
each_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.label)


def problem(seed, binary=True):
    """Losses with two equal arms, a directed graph that lacks some self-loops, and rounds with nobody awake."""
    rng = np.random.default_rng(seed)
    means = rng.random(K)
    losses = (rng.random((T, K)) < means) * 1.0 if binary else rng.normal(means, 0.3, (T, K)).round(2)
    losses[:, 1] = losses[:, 3]
    sets = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [1, 1, 1, 0, 0], [0, 0, 0, 0, 0]], bool)
    regions = rng.choice(4, T, p=[0.4, 0.3, 0.2, 0.1])
    graph = rng.random((K, K)) < np.where(np.eye(K), 0.9, 0.4)
    return losses, sets[regions], graph, regions


def accepted(graph, learner):
    return graph | np.eye(K, dtype=bool) if learner.needs.self_loops else graph


def env_of(losses, awake, graph):
    return sj.Environment(sj.Table(losses), graph=graph, awake=awake)


@each_learner
@pytest.mark.parametrize("binary", [True, False])
def test_actions_follow_the_pseudo_code(learner, binary):
    places = []
    for seed in range(12):
        losses, awake, graph, regions = problem(seed, binary)
        graph = accepted(graph, learner)
        actions = play(learner, env_of(losses, awake, graph), T, key=seed)
        loop = {"UCB": loops.ucb1, "FS": loops.fs}.get(learner.label, loops.auer_n)
        options = {"regions": regions} if learner.label == "UCB-SLG" else {}
        places += follow(actions, loop(actions, losses, awake, [graph] * T, **options))
    assert_fair(places)


def test_beta_sets_the_radius():
    losses, awake, graph, _ = problem(0)
    actions = play(sj.AUERN(beta=0.3), env_of(losses, awake, graph), T)
    follow(actions, loops.auer_n(actions, losses, awake, [graph] * T, beta=0.3))
    with pytest.raises(AssertionError, match="the rule allows"):
        follow(actions, loops.auer_n(actions, losses, awake, [graph] * T))


@pytest.mark.parametrize("beta", [-1, np.nan, [1, 5]])
def test_bad_beta(beta):
    with pytest.raises(sj.InputError, match="beta"):
        sj.AUERN(beta=beta)


@each_learner
def test_hidden_losses_never_change_an_action(learner):
    losses, awake, graph, _ = problem(1)
    graph = accepted(graph, learner)
    actions = play(learner, env_of(losses, awake, graph), T)
    seen = awake if learner.label == "FS" else awake & graph[actions]
    np.testing.assert_array_equal(play(learner, env_of(np.where(seen, losses, 1 - losses), awake, graph), T), actions)
    assert (play(learner, env_of(np.where(seen, 1 - losses, losses), awake, graph), T) != actions).any()


@pytest.mark.slow
def test_relabelling_the_arms_changes_no_distribution():
    """Over a short horizon, where ties decide much."""
    means, chances, graph = np.array([0.3, 0.3, 0.5, 0.5, 0.7]), np.array([0.9, 0.9, 0.6, 0.8, 1]), problem(2)[2]
    graph = accepted(graph, sj.UCB())
    orders = np.arange(K), np.array([4, 2, 1, 0, 3])
    pulls = []
    for key, order in enumerate(orders):
        env = sj.Environment(sj.Bernoulli(means[order]), graph=graph[np.ix_(order, order)], awake=chances[order])
        result = sj.simulate(LEARNERS, env, horizon=30, seeds=2048, key=key, checkpoints=[1, 5, 30], record=["pulls"])
        pulls.append(result.pulls.isel(draw=0, arm=np.argsort(order)).transpose("seed", ...).values)
    error = np.sqrt((pulls[0].var(0) + pulls[1].var(0)) / 2048)
    assert (np.abs(pulls[0].mean(0) - pulls[1].mean(0)) <= 4.5 * error).all()


def test_with_everyone_awake_ucb_slg_is_auer_n():
    env = sj.Environment(sj.Bernoulli([0.3, 0.3, 0.4, 0.5, 0.6]), graph=0.7 * problem(3)[2])
    for key in range(3):
        np.testing.assert_array_equal(play(sj.UCBSLG(), env, T, key), play(sj.AUERN(), env, T, key))


def test_a_table_of_regions_changes_no_action():
    env = sj.Environment(sj.Bernoulli([0.3, 0.3, 0.4, 0.5, 0.6]), awake=[0.5, 1, 0.5, 0.5, 1])
    np.testing.assert_array_equal(play(sj.UCBSLG(max_regions=8), env, T), play(sj.UCBSLG(), env, T))


def test_only_ucb_slg_learns_when_losses_depend_on_the_awake_set():
    """Arm 0 is the better on average, but loses 0.4 more than arm 1 in the 30% of rounds when arm 2 is awake."""
    awake = sj.AwakeSets([[0, 1], [0, 1, 2]], [0.7, 0.3])
    env = sj.Environment(sj.Bernoulli([[0.1, 0.7, 0.5], [0.6, 0.2, 0.9]]), graph=np.ones((3, 3)), awake=awake)
    result = sj.simulate([sj.AUERN(), sj.UCBSLG()], env, horizon=20_000, seeds=4, checkpoints=[5000, 20_000])
    auer_n, ucb_slg = result.regret.mean(["draw", "seed"]).values
    assert np.diff(auer_n)[0] / 15_000 == pytest.approx(0.3 * 0.4, rel=0.05)
    assert ucb_slg[1] < ucb_slg[0] + 1 < 20
