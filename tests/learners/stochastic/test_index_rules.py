"""The index and greedy baselines, and KL-UCB-N, against plain NumPy loops."""

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import sleepjax as sj
from sleepjax.learners.rules.optimism import bernoulli_kl, kl_lower_bound
from tests.learners.dense_loops import assert_fair, follow, minimisers, observe, play, ucb1
from tests.learners.small_problems import K, T, actions_on, problem


def exact_bound(mean, radius):
    """By bisection in float64."""
    low, high = 0 * mean, mean
    for _ in range(32):
        q = (low + high) / 2
        with np.errstate(all="ignore"):
            kl = special.xlog1py(mean, (mean - q) / q) + special.xlog1py(1 - mean, (q - mean) / (1 - q))
        low, high = np.where(kl > radius, q, low), np.where(kl > radius, high, q)
    return high


def ucb_n(actions, losses, awake, graph, beta=2, through_neighbour=False):
    mean, count = np.zeros((2, K))
    for row, action in enumerate(actions):
        index = np.where(count == 0, -np.inf, mean - np.sqrt(beta * np.log(row + 1) / np.maximum(count, 1)))
        arms = minimisers(index, awake[row])
        if through_neighbour and action >= 0:
            revealers = [(arm, graph[:, arm] & awake[row]) for arm in arms]
            best = [minimisers(np.where(count, mean, 9), who) if who.any() else [arm] for arm, who in revealers]
            yield np.unique(np.concatenate(best)), len(arms) == 1
        else:
            yield arms, True
        observe(mean, count, graph[action] & awake[row], losses[row])


def kl_ucb_n(actions, losses, awake, graph, per_region=False):
    tables = {}
    for row, action in enumerate(actions):
        total, count, offered = tables.setdefault(per_region and awake[row].tobytes(), np.zeros((3, K)))
        n = np.maximum(count, 1)
        index = exact_bound(total / n, np.log(np.maximum(offered, 1) / n) / n)
        yield minimisers(np.where(count, index, -1), awake[row]), True
        seen = graph[action] & awake[row]
        total += seen * losses[row]
        count += seen
        offered += awake[row]


RULES = {
    "UCB-N": (sj.UCBN(), ucb_n),
    "UCB-MaxN": (sj.UCBMaxN(), lambda *run: ucb_n(*run, through_neighbour=True)),
    "AUER": (sj.AUER(), lambda *run: ucb1(*run[:3], [run[3]] * T, beta=8)),
    "FTAL": (sj.FTAL(), lambda *run: ucb_n(*run[:3], np.ones((K, K), bool), beta=0)),
    "Uniform": (sj.Uniform(), lambda _, losses, awake, graph: ((minimisers(np.zeros(K), who), True) for who in awake)),
    "KL-UCB-N": (sj.KLUCBN(), kl_ucb_n),
    "KL-UCB-N per region": (sj.KLUCBN(per_region=True), lambda *run: kl_ucb_n(*run, per_region=True)),
}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("binary", [True, False])
def test_actions_follow_the_rule(name, binary):
    (learner, loop), places = RULES[name], []
    for seed in range(4):
        losses, awake, graph = problem(seed, binary)
        setting = losses, awake, graph | np.eye(K, dtype=bool) if learner.needs.self_loops else graph
        actions = actions_on(learner, *setting, key=seed)
        places += follow(actions, loop(actions, *setting))
    if binary or name != "UCB-MaxN":  # whose neighbours' fractional means never tie here
        assert_fair(places)


@pytest.mark.parametrize(
    ("learner", "graph", "same"),
    [
        (sj.UCBN(), np.eye(K, dtype=bool), sj.UCB()),
        (sj.UCBMaxN(), np.eye(K, dtype=bool), sj.UCB()),
        (sj.KLUCBN(), np.ones((K, K), bool), sj.FTAL()),
    ],
)
def test_reductions(learner, graph, same):
    losses, awake, _ = problem(0)
    np.testing.assert_array_equal(actions_on(learner, losses, awake, graph), actions_on(same, losses, awake, graph))


def test_ftal_tries_an_unseen_arm_even_if_another_has_a_negative_mean():
    env = sj.Environment(sj.Table([[-5.0, 0.0]] * 3), awake=np.array([[1, 0], [1, 1], [1, 1]], bool), comparator="mean")
    assert play(sj.FTAL(), env, 3).tolist() == [0, 1, 0]


def test_ucb_max_n_does_not_wait_on_a_neighbour_that_seldom_reveals():
    env = sj.Environment(sj.Bernoulli([0.5, 0.2]), graph=np.array([[1, 1e-6], [1e-6, 1]]))
    assert sj.simulate([sj.UCBMaxN()], env, horizon=2000, seeds=16, checkpoints=1).regret.max() < 100


@pytest.mark.parametrize("sleeping", [False, True])
def test_eps_greedy_lp_draws_from_its_distribution(sleeping):
    graph = np.eye(K, dtype=bool)
    graph[0, :4] = graph[4, 5] = True
    cover = optimize.linprog(np.ones(K), -1.0 * graph.T, -np.ones(K)).x
    rng, places = np.random.default_rng(0), []
    for seed in range(20):
        losses, awake, _ = problem(seed)
        actions = actions_on(sj.EpsGreedyLP(c=2.0, d=0.3), losses, awake if sleeping else None, graph, key=seed)
        mean, count = np.zeros((2, K))
        for row, action in enumerate(actions):
            who = awake[row] | (not sleeping)
            if not who.any():
                assert action == -1
                continue
            plays = who * (cover + np.maximum(1 - (cover * who) @ graph, 0))
            epsilon = min(1, 2.0 * plays.sum() / (0.3**2 * (row + 1)))
            chances, leaders = epsilon * plays / plays.sum(), minimisers(np.where(count, mean, 9), who)
            chances[leaders] += (1 - epsilon) / len(leaders)
            assert chances[action] > 0
            order = np.argsort(chances)
            places.append(chances[order].cumsum()[order == action][0] - rng.random() * chances[action])
            observe(mean, count, graph[action] & who, losses[row])
    assert stats.kstest(places, "uniform").pvalue > 1e-3


def test_the_divergence_is_safe_at_the_ends():
    p, q = np.meshgrid(*[np.array([0, 1e-9, 0.3, 0.301, 1 - 2**-20, 1], np.float32)] * 2)
    exact = special.rel_entr(p, q, dtype=float) + special.rel_entr(1 - p.astype(float), 1 - q.astype(float))
    np.testing.assert_allclose(bernoulli_kl(p, q), exact, rtol=1e-6, atol=1e-9)


def test_the_kl_bound_is_right_to_float_precision():
    small = np.geomspace(1e-9, 0.5, 60)
    grid = np.meshgrid(np.r_[1e-35, small, 1 - small, np.linspace(0, 1, 41)], np.r_[0, np.geomspace(1e-19, 25, 150)])
    mean, radius = np.array(grid, np.float32)
    error = np.abs(jax.jit(kl_lower_bound)(mean, radius) - exact_bound(mean.astype(float), radius.astype(float)))
    assert (error <= 4e-7 * mean + 1e-35).all()


def test_kl_ucb_n_has_under_a_third_of_auer_ns_regret():
    graph = sj.graphs.ErdosRenyi(density=sj.over("density", [0.0, 0.3]))
    env = sj.Environment(sj.Bernoulli(sj.RandomMeans(8, 0.1, 0.9)), graph=graph, awake=0.7)
    result = sj.simulate([sj.AUERN(), sj.KLUCBN()], env, horizon=3000, draws=8, seeds=4, checkpoints=1)
    regret = result.regret.mean(["draw", "seed"])
    assert (3 * regret.sel(learner="KL-UCB-N") < regret.sel(learner="AUER-N")).all()


@pytest.mark.slow
def test_only_per_region_learns_losses_that_depend_on_who_is_awake():
    awake = sj.AwakeSets([[1, 1, 0], [1, 1, 1]], [0.5, 0.5])
    env = sj.Environment(sj.Bernoulli([[0.1, 0.7, 0.5], [0.7, 0.3, 0.9]]), awake=awake)
    learners = {"pooled": sj.KLUCBN(), "split": sj.KLUCBN(per_region=True)}
    regret = sj.simulate(learners, env, horizon=3000, seeds=16, checkpoints=1).regret
    assert regret.sel(learner="pooled").min() > 300
    assert regret.sel(learner="split").mean() < 25


def test_max_regions_makes_room_where_awake_sets_cannot_be_listed():
    env = sj.Environment(sj.Bernoulli(np.linspace(0.1, 0.9, 14)), awake=[0.5] + [1.0] * 13)
    with pytest.raises(sj.InputError, match="max_regions"):
        sj.simulate([sj.KLUCBN(per_region=True)], env, horizon=1000, seeds=4)
    assert sj.simulate([sj.KLUCBN(per_region=True, max_regions=2)], env, horizon=1000, seeds=4).regret.max() < 150


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sj.KLUCBN(max_regions=8), "per_region=True"),
        (lambda: sj.KLUCBN(per_region="yes"), "per_region"),
        (lambda: sj.KLUCBN(per_region=True, max_regions=0), "max_regions"),
        (lambda: sj.EpsGreedyLP(d=0), "d must"),
        (lambda: sj.EpsGreedyLP(c=-1), "c must"),
        (lambda: sj.GaussianThompson(sd=np.nan), "sd must"),
        (lambda: sj.UCBN(beta=-1), "beta must"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises(sj.InputError, match=cause):
        make()
