import functools

import numpy as np
import pytest

import sleepjax as sj

instances = sj.instances


def means_of(env, draws=40):
    return np.array([env.draw(0, draw, analyse=False).losses.means for draw in range(draws)], float)


def test_strong_instance_hides_an_arm_in_a_largest_independent_set():
    env = instances.strongly_observable(10_000, eps=0.25, graph=sj.graphs.Star(num_arms=5))
    means = means_of(env)
    np.testing.assert_allclose(np.sort(means), [[0.5 - 2 * (4 / 2500) ** 0.5, 0.5, 0.5, 0.5, 1]] * 40, rtol=1e-6)
    assert set(means.argmin(1)) == {1, 2, 3, 4}
    assert set(np.unique(env.draw(analyse=False).graph)) == {0, 0.25}
    assert set(means_of(instances.strongly_observable(100, 3, graph=sj.graphs.Full())).argmin(1)) == {0, 1, 2}


@pytest.mark.parametrize("graph", [None, sj.graphs.Ring(directed=True, self_loops=False)])
def test_weak_instance_shows_its_sign_only_to_bad_arms(graph):
    env = instances.weakly_observable(64_000, num_arms=4, eps=0.125, graph=graph)
    means, edges = means_of(env), env.draw(analyse=False).graph
    (hidden,) = np.flatnonzero(np.ptp(means, axis=0))
    np.testing.assert_allclose(np.unique(means[:, hidden]), [0.4, 0.6], rtol=1e-6)
    assert (means[:, edges[:, hidden] > 0] == 1).all()
    assert (means == 0.5).sum(1).tolist() == [1] * 40


def test_faulty_bandit_gap():
    np.testing.assert_allclose(means_of(instances.faulty_bandit(10_000, 0.25, 4)).min(1), 0.42, rtol=1e-6)
    np.testing.assert_allclose(means_of(instances.faulty_bandit(10_000, [0.2, 0.25])).min(1), 0.44, rtol=1e-6)
    assert means_of(instances.faulty_bandit(10, 0.01)).min() == 0


def test_sleeping_pairs_takes_the_harder_pairing():
    assert instances.sleeping_pairs([0.9, 0.1, 0.2, 0.6]).awake.sets == [[1, 2], [3, 0]]
    assert instances.sleeping_pairs([0.9, 0.1, 0.5, 0.6]).awake.sets == [[2, 3]]
    assert instances.sleeping_pairs([0.6, 0.4]).draw().availability.masks.tolist() == [[True, True]]


@pytest.mark.parametrize(
    ("instance", "exponent"),
    [(instances.strongly_observable, 1 / 2), (instances.weakly_observable, 2 / 3), (instances.unobservable, 1)],
)
def test_regret_grows_at_the_class_rate(instance, exponent):
    horizons = [5_000, 80_000]
    env = functools.partial(instance, num_arms=3)
    result = sj.simulate([sj.Exp3G()], env, horizon=sj.over("horizon", horizons), draws=32, seeds=1, checkpoints=1)
    short, long = sj.final(result).regret.mean(["draw", "seed"]).values.ravel()
    assert np.log(long / short) / np.log(16) == pytest.approx(exponent, abs=0.08)


def test_dependent_instance_separates_auer_n_from_ucb_slg():
    result = sj.simulate(
        [sj.AUERN(), sj.UCBSLG()], instances.dependent(), horizon=40_000, seeds=8, checkpoints=[4000, 40_000]
    )
    pooled, apart = result.regret.mean(["draw", "seed"]).values
    assert pooled[1] == pytest.approx(0.2 * 40_000, rel=0.05)
    assert apart[1] < 2 * apart[0] < pooled[1] / 10


def test_shifting_level_misleads_ucb():
    result = sj.simulate(
        [sj.UCB(), sj.Exp3()], instances.shifting_level(), horizon=50_000, draws=2, seeds=4, checkpoints=1
    )
    ucb, exp3 = result.regret.mean(["draw", "seed"]).values.ravel()
    assert ucb > 2 * exp3 > 0


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: instances.strongly_observable(100, graph=sj.graphs.RevealingArm()), "it is weakly observable"),
        (lambda: instances.weakly_observable(100, num_arms=2), "it is strongly observable"),
        (lambda: instances.unobservable(graph=sj.graphs.Full()), "not observable"),
        (lambda: instances.strongly_observable(100, graph=sj.graphs.ErdosRenyi(0.5)), "to_matrix"),
        (lambda: instances.strongly_observable(100, graph=np.eye(2) / 2), "eps="),
        (lambda: instances.strongly_observable(sj.over("horizon", [10, 20])), "the function itself"),
        (lambda: instances.faulty_bandit(100, 0), "above 0"),
        (lambda: instances.sleeping_pairs([0.5, 0.2, 0.5]), "0.5 is repeated"),
    ],
)
def test_bad_settings(make, cause):
    with pytest.raises(sj.InputError, match=cause):
        make()
