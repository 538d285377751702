import numpy as np
import pytest
from scipy.special import rel_entr

import sleepjax as sj
from benchmarks.best_arm import published_instances
from sleepjax.bounds import characteristic_time


def test_it_gives_the_published_values():
    times = characteristic_time(sj.over("instance", published_instances()))
    np.testing.assert_allclose(times.sel(instance=["ring", "star", "no loops"]), [190.3, 65.0, 128.0], atol=0.05)


def test_two_coins_match_a_search_over_shares():
    share = np.linspace(0.001, 0.999, 10_000)
    x = share * 0.125 + (1 - share) * 0.5
    first, second = (rel_entr(mean, x) + rel_entr(1 - mean, 1 - x) for mean in (0.125, 0.5))
    expected = 1 / (share * first + (1 - share) * second).max()
    assert float(characteristic_time(sj.Environment(sj.Bernoulli([0.125, 0.5])))) == pytest.approx(expected, rel=1e-5)


def test_it_follows_the_draws_of_a_result():
    env = sj.Environment(sj.Gaussian(sj.RandomMeans(2), sd=2.0))
    times = characteristic_time(env, sj.simulate(sj.Uniform(), env, horizon=5, draws=3, seeds=1))
    gaps = np.array([np.ptp(env.draw(0, draw).losses.means) for draw in range(3)])
    assert times.dims == ("draw",)
    np.testing.assert_allclose(times, 32 / gaps**2, rtol=1e-4)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (sj.Environment(sj.Bernoulli([0.2, 0.4]), np.diag([1, 0])), "no play reveals arm 1"),
        (sj.Environment(sj.Bernoulli([0.2, 0.4, 0.2])), "arms 0 and 2 tie"),
        (sj.Environment(sj.Bernoulli([0.2, 0.4]), awake=0.5), "always awake"),
        (sj.Environment(sj.Table(np.eye(2))), r"sj\.Bernoulli or sj\.Gaussian"),
    ],
)
def test_what_it_does_not_cover_is_refused(env, words):
    with pytest.raises(sj.InputError, match=words):
        characteristic_time(env)
