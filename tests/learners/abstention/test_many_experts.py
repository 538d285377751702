"""What UCB and EXP3-ABS keep so that a round on many experts is quick, against what it stands for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import sleepjax as sj
from sleepjax.learners.abstention.exp3_abs import Weights
from sleepjax.live import migrations as live_migrations


@pytest.mark.parametrize(
    ("eta", "functions", "members"),
    [(0.0, 4, 6), (0.05, 4, 6), (3.0, 4, 6), (1e6, 4, 6), (0.05, 21, 100), (0.05, 21, 62), (0.05, 600, 1)],
)
def test_multiplied_weights_stay_those_of_the_estimates(eta, functions, members):
    rng = np.random.default_rng(0)
    accepts, errors = rng.random((200, functions)) < 0.7, rng.integers(0, 4, (200, 1, members)).astype(np.float32)

    def step(weights, now):
        weights, totals = weights.charge(*now[:2], jnp.float32(0.25), jnp.float32(eta), now[2])
        return weights, (weights.relative / totals.sum(), totals / totals.sum())

    chances, by_function = jax.lax.scan(
        step, Weights.start((functions, members)), (accepts, errors, np.arange(1, 201))
    )[1]
    estimates = np.where(accepts[:, :, None], errors, 0.25).astype(float).cumsum(0)
    np.testing.assert_allclose(chances, special.softmax(-eta * estimates, axis=(1, 2)), rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(by_function, chances.sum(2), rtol=1e-5, atol=1e-9)


def test_ucb_on_many_arms_plays_a_lowest_bound():
    env = sj.Environment(sj.Bernoulli(np.linspace(0.1, 0.9, 600)))
    trace = sj.rollout(sj.UCB(), env.draw(), 0, horizon=2000, checkpoints=np.arange(1, 2001), record=["action"])
    count, total = np.zeros((2, 600))
    for t, (arm, loss) in enumerate(
        zip(trace.recorded["action"].tolist(), np.diff(trace.loss, prepend=0), strict=True), 1
    ):
        divisor = np.maximum(count, 1)
        bounds = np.where(count > 0, total / divisor - np.sqrt(2 * np.log(t) / divisor), -np.inf)
        assert bounds[arm] <= bounds.min() + 1e-5
        count[arm], total[arm] = count[arm] + 1, total[arm] + loss


def test_a_saved_plain_tally_on_many_arms_plays_on(tmp_path, monkeypatch):
    def play(live, rounds):
        actions = []
        for _ in range(rounds):
            actions.append(live.act())
            live.observe(actions[-1] % 7 / 8)
        return actions

    expected = play(sj.Live(sj.UCB(), 520, horizon=1000), 600)
    with monkeypatch.context() as earlier:
        migrations = live_migrations.MIGRATIONS
        earlier.setattr(
            live_migrations,
            "MIGRATIONS",
            migrations[: migrations.index(live_migrations._many_arms_keep_their_bounds_and_weights)],
        )
        earlier.setattr("sleepjax.learners.stochastic.ucb.SMALL", 1000)
        play(live := sj.Live(sj.UCB(), 520, horizon=1000), 530)
        assert not hasattr(live.state, "centres")
        live.save(tmp_path / "live.npz")
    assert play(sj.Live(sj.UCB(), 520, horizon=1000).load(tmp_path / "live.npz"), 70) == expected[530:]
