import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from tests.replay import watch

ROWS = np.array([[0.1, 0.9], [0.8, 0.3], [0.5, 0.0]])


def means_at(losses, times):
    return np.asarray(jax.jit(jax.vmap(lambda it, t: it.expected(None, t, None), (None, 0)))(losses, jnp.array(times)))


@pytest.mark.parametrize(
    ("options", "lengths"),
    [
        ({"period": 3}, [3] * 10),
        ({"times": [2, 3, 10, 11]}, [2, 1, 7, 1, 50]),
        ({"period": 2, "growth": 1.5}, [2, 3, 5, 7, 10, 15]),
        ({"period": 5, "growth": 1.01}, [5] * 10 + [6] * 5),
    ],
)
def test_switching_phases(options, lengths):
    phases = np.repeat(np.arange(len(lengths)), lengths)
    np.testing.assert_allclose(means_at(sj.Switching(ROWS, **options), 1 + np.arange(len(phases))), ROWS[phases % 3])


def test_switching_is_exact_in_late_rounds():
    last = 2**29 - 1  # of phase 28
    np.testing.assert_allclose(means_at(sj.Switching(ROWS, period=1, growth=2), [last, last + 1]), ROWS[[1, 2]])
    np.testing.assert_allclose(means_at(sj.Switching(ROWS, period=1), [10**9 - 1, 10**9]), ROWS[[2, 0]])


@pytest.mark.parametrize("period", [7, 300_000_007])
def test_drifting_is_right_in_late_rounds(period):
    times = np.concatenate([1 + np.arange(30), 10**9 - np.arange(30)])
    phase, elapsed = np.divmod(times - 1, period)
    share = (1 - np.cos(np.pi * elapsed / period))[:, None] / 2
    expected = (1 - share) * ROWS[phase % 3] + share * ROWS[(phase + 1) % 3]
    np.testing.assert_allclose(means_at(sj.Drifting(ROWS, period), times), expected, atol=1e-6)


def test_swept_switching_gives_the_expected_loss():
    env = sj.Environment(sj.Switching([[0.1], [0.9]], period=100, growth=sj.over("growth", [1.5, 3.0])))
    result = sj.simulate([sj.UCB()], env, horizon=400, seeds=32, checkpoints=[400])
    np.testing.assert_allclose(result.loss.mean(["draw", "seed"]).values.ravel(), [160, 280], atol=4)


def test_random_walk_is_clipped_and_shared_by_learners():
    env = sj.Environment(sj.RandomWalk(3, step=0.2), sj.graphs.Full())
    runs = watch(sj.UCB(), env, 500), watch(sj.Exp3(), env, 500), watch(sj.UCB(), env, 500, seed=1)
    walk, same, other = (np.array([one.feedback.losses for one in run]) for run in runs)
    assert (walk == same).all()
    assert (walk != other).mean() > 0.9
    assert (walk.min(), walk.max()) == (0, 1)
    steps = np.diff(walk, axis=0)[np.abs(walk[:-1] - 0.5) < 0.3]
    assert 0.19 < np.abs(steps).max() <= 0.2 + 1e-6
    assert steps.std() == pytest.approx(0.2 / 3**0.5, rel=0.1)


@pytest.mark.parametrize("num_arms", [2, 10])
@pytest.mark.slow
def test_adversarial_defeats_averaging_but_not_exp3(num_arms):
    horizon = 100_000
    env = sj.Environment(sj.Adversarial(horizon, num_arms))
    result = sj.simulate([sj.FS(), sj.UCB(), sj.Exp3()], env, horizon=horizon, seeds=8, checkpoints=[horizon])
    leader, ucb, exp3 = result.regret.mean(["draw", "seed"]).values.ravel()
    assert min(leader, ucb) > horizon / 10
    assert exp3 < np.sqrt(2 * num_arms * horizon * np.log(num_arms))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sj.Switching(ROWS), "either period= or times="),
        (lambda: sj.Switching(ROWS, period=2, times=[3]), "not both"),
        (lambda: sj.Switching(ROWS, times=[3, 3]), "increasing"),
        (lambda: sj.Switching(ROWS, times=[3], growth=2), "growth="),
        (lambda: sj.Switching(ROWS, period=2, growth=0.5), "growth must"),
        (lambda: sj.Switching(ROWS, period=1, growth=1 + 1e-9), "hardly lengthen"),
        (lambda: sj.Switching([0.1, 0.2], period=2), "matrix"),
        (lambda: sj.Drifting(2 * ROWS, 5), r"\[0, 1\]"),
        (lambda: sj.Drifting(ROWS, 0.5), "whole number"),
        (lambda: sj.RandomWalk(3, step=-1), "step"),
        (lambda: sj.Adversarial(100, num_arms=1), "at least 2"),
    ],
)
def test_bad_settings(make, cause):
    with pytest.raises(sj.InputError, match=cause):
        make()
