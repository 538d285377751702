"""ML-Poly and AdaNormalHedge: their rules, and their bounds against each expert over the rounds when it is awake."""

import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

T, K = 2000, 6


def ml_poly(regrets):
    return np.maximum(regrets.sum(0), 0) / ((regrets**2).max(initial=1) + (regrets**2).sum(0))


def ada_normal_hedge(regrets):
    def phi(total):
        return np.exp(np.maximum(total, 0) ** 2 / (3 * (np.abs(regrets).sum(0) + 1)))

    return (phi(regrets.sum(0) + 1) - phi(regrets.sum(0) - 1)) / 2


def ml_poly_bound(regrets):
    return np.sqrt(K * (1 + np.log(1 + T)) * (1 + (regrets**2).cumsum(0)))


def ada_normal_hedge_bound(regrets):
    return np.sqrt(3 * np.abs(regrets).cumsum(0) * np.log(K * (2.5 + 1.5 * np.log(1 + T)) * (1 + np.log(K))))


RULES = {sj.MLPoly: ml_poly, sj.AdaNormalHedge: ada_normal_hedge}
BOUNDS = {sj.MLPoly: ml_poly_bound, sj.AdaNormalHedge: ada_normal_hedge_bound}
both = pytest.mark.parametrize("cls", RULES, ids=lambda cls: cls.__name__)


def follow(rule, table, played):
    """Yields each round's probabilities. A gap is a sleeper. Where the rule leaves the play open, `played` is taken."""
    regrets = np.zeros(table.shape)
    for t, losses in enumerate(table):
        awake = ~np.isnan(losses)
        weights = rule(regrets[:t]) * awake
        p = weights / weights.sum() if weights.any() else np.full(K, 1 / K) if awake.all() else played[t] * awake
        assert p.sum() == pytest.approx(int(awake.any()))
        regrets[t, awake] = p[awake] @ losses[awake] - losses[awake]
        yield p


def tables():
    """Sequences on which a ranking by mean loss goes wrong, and ordinary ones. All have rounds with nobody awake."""
    rng, t = np.random.default_rng(0), np.arange(T)[:, None]
    noise, gaps = rng.random((2, T, K))
    arrivals = np.arange(K) * T // K
    found = {
        "unequal": np.where(gaps < np.linspace(0.05, 0.9, K), noise * np.linspace(0.4, 1, K), np.nan),
        "better arms arrive in harder times": np.where(t >= arrivals, 0.3 + 0.6 * t / T - 0.05 * np.arange(K), np.nan),
        "specialists wake for the hard rounds": np.where(
            t % K == np.arange(K), 0.6 + 0.1 * noise, np.where(np.arange(K) == 0, 0.9 * (t % K > 0), np.nan)
        ),
        "the leader loses next": np.where(t % K == np.arange(K), 1, 0.4 + 0.01 * noise),
        "the best changes": np.where(
            gaps < 0.8, 0.99 * (noise < np.where(t < T / 3, 1, -1) * (arrivals / T - 0.5) + 0.5), np.nan
        ),
    }
    return {name: np.where(t % 97 == 5, np.nan, table).astype(np.float32) for name, table in found.items()}


TABLES = tables()


def check_rule(cls, table, played):
    np.testing.assert_allclose(played, list(follow(RULES[cls], table.astype(float), played)), atol=2e-4)


def run(cls, table, seeds=8):
    env = sj.Environment(sj.Table(table), comparator="arm")
    record = ["probabilities", "action"]
    result = sj.simulate(cls(), env, horizon=T, seeds=seeds, checkpoints=range(1, T + 1), record=record)
    return result.probabilities.values.reshape(seeds, T, K)[0], result.action.values.reshape(seeds, T)


@both
def test_probabilities_follow_a_plain_loop(cls):
    table = TABLES["unequal"]
    check_rule(cls, table, run(cls, table)[0])


@both
def test_the_second_best_is_played_while_the_best_sleeps(cls):
    table = np.where(np.isnan(TABLES["the best changes"]), np.nan, np.float32(np.linspace(0.1, 0.9, K)))
    expected = np.nansum(run(cls, table)[0] * table, axis=1)
    assert (expected - pd.DataFrame(table).min(axis=1))[T // 4 :].sum() < 1


@both
def test_each_experts_regret_is_within_the_bound_in_every_round(cls):
    for name, table in TABLES.items():
        expected = np.nansum(run(cls, table)[0] * table, axis=1, keepdims=True)
        regrets = np.nan_to_num(expected - table)
        assert (regrets.cumsum(0) <= BOUNDS[cls](regrets) + 1e-4).all(), name
    uniform = np.nan_to_num(pd.DataFrame(table).mean(axis=1).to_numpy()[:, None] - table)
    assert (uniform.cumsum(0) > BOUNDS[cls](uniform)).any()


@both
def test_actions_are_drawn_from_the_recorded_probabilities(cls):
    probabilities, actions = run(cls, TABLES["the best changes"])
    played = actions[..., None] == np.arange(K)
    assert not played[:, probabilities == 0].any()
    errors = (played - probabilities).sum((0, 1)) / np.sqrt(8 * (probabilities * (1 - probabilities)).sum(0))
    assert np.abs(errors).max() < 4


def test_ml_poly_takes_wide_losses_at_a_high_level():
    table = (np.round(TABLES["unequal"] * 50) + 1e4).astype(np.float32)
    check_rule(sj.MLPoly, table - 1e4, run(sj.MLPoly, table)[0])
    with pytest.raises(sj.InputError, match=r"AdaNormalHedge cannot run .* \[0, 1\]"):
        run(sj.AdaNormalHedge, table)


@both
def test_live_follows_the_same_rule_across_a_save(cls, tmp_path):
    table, live = TABLES["unequal"][:60], sj.Live(cls(), num_arms=K, horizon=60)
    table, played = table[~np.isnan(table).all(1)], []
    for t, losses in enumerate(table):
        if t == 30:
            live.save(tmp_path / "live.npz")
            live = sj.Live(cls(), num_arms=K, horizon=60).load(tmp_path / "live.npz")
        live.act(awake=~np.isnan(losses))
        played.append(np.array(cls().diagnostics(live.state)["probabilities"]))
        live.observe({arm: loss for arm, loss in enumerate(losses) if not np.isnan(loss)})
    check_rule(cls, table, played)


@both
def test_both_gain_on_uniform_play_among_real_pollsters(cls, data_dir):
    table = pd.read_csv(data_dir / "pollsters.csv")
    env, rounds = sj.Environment(sj.Table(table), comparator="arm"), len(table)
    trace = sj.simulate(cls(), env, horizon=rounds, seeds=1, checkpoints=range(1, rounds + 1), record=["probabilities"])
    loss = np.nansum(trace.probabilities.values.reshape(table.shape) * table.to_numpy())
    assert loss < table.mean(axis=1).sum() - 12
