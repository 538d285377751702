"""`simulate` against `rollout`, and what its runs may and may not depend on."""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.engine.arguments import checkpoint_times
from sleepjax.engine.sweeps import draws
from sleepjax.engine.sweeps.program import Program
from sleepjax.engine.sweeps.tiles import default_program
from tests.engine.helpers import ENV, MEANS, SMALL, Fixed, assert_run_is_rollout, assert_same_numbers, compilations

RANDOM = sj.Environment(sj.Bernoulli(sj.RandomMeans(3)), graph=sj.graphs.ErdosRenyi(density=0.4), awake=0.8)
RECORD = ["action", "pulls", "observations", "expert_regret", "estimates"]
ONE_RUN = {"horizon": SMALL["horizon"], "checkpoints": SMALL["checkpoints"]}


def simulate(learners=None, **changes):
    arguments = SMALL | {"seeds": 5, "draws": 3, "key": 7, "record": RECORD} | changes
    return sj.simulate(learners or sj.AUERN(), RANDOM, **arguments)


@pytest.fixture(scope="module")
def result():
    return simulate().sel(learner="AUER-N")


def test_every_run_is_a_rollout(result):
    assert result.pulls.dims == ("draw", "seed", "t", "arm")
    for draw, seed in itertools.product(range(3), range(5)):
        assert_run_is_rollout(result.sel(draw=draw, seed=seed), sj.AUERN(), RANDOM, 7, RECORD)
    assert len(np.unique(result.regret.sel(t=60))) == 15


def test_users_can_jit_and_vmap_over_draws_and_keys(result):
    def curves(draw):
        instance = RANDOM.draw(7, draw)
        keys = jax.vmap(lambda seed: sj.run_key(7, draw, seed))(jnp.arange(5))
        return jax.vmap(lambda key: sj.rollout(sj.AUERN(), instance, key, **ONE_RUN))(keys)

    trace = jax.jit(jax.vmap(curves))(jnp.arange(3)).check()
    np.testing.assert_array_equal(trace.loss, result.loss)
    np.testing.assert_allclose(trace.regret, result.regret, atol=1e-5)


def test_users_can_vmap_over_a_learners_numbers():
    betas, instance, key = [0.01, 0.5, 5.0], RANDOM.draw(7, 1), sj.run_key(7, 1, 2)
    swept = simulate(sj.AUERN(beta=sj.over("beta", betas))).sel(learner="AUER-N", draw=1, seed=2)
    regret = jax.jit(jax.vmap(lambda beta: sj.rollout(sj.AUERN(beta=beta), instance, key, **ONE_RUN).regret))
    np.testing.assert_allclose(regret(jnp.array(betas)), swept.regret, atol=1e-5)
    assert len(np.unique(swept.regret.sel(t=60))) == 3


@pytest.mark.parametrize("batch_size", [1, 16])
def test_batching_changes_no_run(result, batch_size):
    other = simulate(batch_size=batch_size).sel(learner="AUER-N")
    assert json.loads(other.batch_width) == {"AUER-N": [batch_size]}
    np.testing.assert_array_equal(other.action, result.action)
    np.testing.assert_allclose(other.regret, result.regret, atol=1e-5)


def test_chunks_and_the_draws_held_at_once_change_no_run(result, monkeypatch):
    monkeypatch.setattr(Program, "next_stop", lambda _, t, times: min(t + 3, 60))
    monkeypatch.setitem(draws._HELD_DRAWS, "cpu", 1)
    assert_same_numbers(simulate().sel(learner="AUER-N"), result)


@pytest.mark.parametrize(("overhead", "low", "high"), [(1e-4, 0.2, 0.3), (1.0, 4, 6)])
def test_chunks_stay_long_beside_a_slow_init(overhead, low, high, monkeypatch):
    """On a clock by which a round takes 0.1 microseconds."""
    monkeypatch.setattr("sleepjax.engine.sweeps.tiles.cached_program", lambda make, *arguments: make(*arguments))
    program = default_program(Fixed(), ENV, jax.devices("cpu")[0], horizon=10**9, seeds=4, checkpoints=1)
    for _ in range(20):
        rounds = program.next_stop(0, np.array([10**9]))
        program.took(rounds, seconds := overhead + 1e-7 * rounds)
    assert low < seconds < high


def test_a_function_draws_the_means_and_the_availability_together(tmp_path):
    def env(rng, gap):
        """The best arm is the only one that sleeps."""
        best = np.arange(3) == rng.integers(3)
        return sj.Environment(sj.Bernoulli(0.5 - gap * best), awake=1.0 - best)

    def swept(rng):
        return sj.Environment(sj.Bernoulli(rng.random(3)), awake=sj.over("p", [0.5, 0.9]))

    runs = SMALL | {"seeds": 4, "draws": 8, "record": ["true_means", "pulls"]}
    result = sj.simulate(sj.AUERN(), env, axes={"gap": [0.1, 0.4]}, **runs).sel(t=60, learner="AUER-N")
    best = result.true_means.argmin("arm")
    assert set(np.unique(best)) == {0, 1, 2}
    assert (best[0] == best[1]).all()
    assert result.pulls.isel(arm=best).max() == 0
    whole = sj.simulate(sj.AUERN(), swept, out=tmp_path / "whole.nc", **runs)
    assert (whole.true_means.sel(p=0.5) == whole.true_means.sel(p=0.9)).all()
    assert_same_numbers(sj.merge(sj.simulate(sj.AUERN(), swept, shard=(n, 2), **runs) for n in range(2)), whole)
    assert not np.array_equal(sj.simulate(sj.AUERN(), swept, key=1, **runs).true_means, whole.true_means)
    with pytest.raises(sj.InputError, match="Every draw must have the same arms"):
        sj.simulate(Fixed(), lambda rng: sj.Environment(sj.Bernoulli([0.5] * rng.integers(2, 4))), **runs)
    with pytest.raises(sj.InputError, match="other values at another draw"):
        sj.simulate(Fixed(), lambda rng: sj.Environment(ENV.losses, awake=sj.over("p", rng.random(2))), **runs)


def test_a_diagnostics_extra_dimensions_get_names_of_their_own(tmp_path):
    @sj.pytree
    class Shaped(Fixed):
        size: int = sj.static(default=2)

        def diagnostics(self, state):
            return {"by_arm": jnp.ones(3), "other": jnp.arange(self.size), "table": jnp.eye(self.size, 3) * state}

    learners = {"two": Shaped(), "four": Shaped(size=4)}
    runs = SMALL | {"seeds": 1, "record": ["by_arm", "other", "table"], "out": tmp_path / "result.nc"}
    run = sj.simulate(learners, sj.Environment(ENV.losses), **runs).sel(draw=0, seed=0, t=7)
    assert [run[name].dims[1:] for name in runs["record"]] == [("arm",), ("other_0",), ("table_0", "table_1")]
    np.testing.assert_array_equal(run.other, [[0, 1, np.nan, np.nan], [0, 1, 2, 3]])
    np.testing.assert_array_equal(run.table.sel(learner="four"), 7 * np.eye(4, 3))


def test_the_rest_of_the_sweep_changes_no_run(result):
    learners = {"other": sj.AUERN(beta=sj.over("beta", [1, 2])), "mine": sj.AUERN()}
    other = simulate(learners, seeds=[4, 2**31 - 1, 1], draws=[2, 0])
    assert other.seed.values.tolist() == [4, 2**31 - 1, 1]
    runs = {"seed": [4, 1], "draw": [2, 0]}
    assert_same_numbers(other.sel(learner="mine", beta=2, **runs), result.sel(**runs))


@pytest.mark.parametrize("seeds", [range(2, 5), np.arange(2, 5), (2, 3, 4), iter([2, 3, 4])])
def test_seeds_may_be_any_list(result, seeds):
    assert_same_numbers(simulate(seeds=seeds).sel(learner="AUER-N"), result.sel(seed=[2, 3, 4]))


def test_a_number_and_a_jax_key_are_one_key(result):
    for key in (jax.random.key(7), jax.random.PRNGKey(7)):
        assert_same_numbers(simulate(key=key).sel(learner="AUER-N"), result)
    assert not np.array_equal(simulate(key=8).loss[0], result.loss)


def test_learners_meet_the_same_losses():
    learners = {"a": Fixed(1), "b": Fixed(1), "c": Fixed(2)}
    loss = sj.simulate(learners, sj.Environment(sj.Bernoulli(MEANS)), seeds=4, **SMALL).loss
    np.testing.assert_array_equal(loss[0], loss[1])
    assert not np.array_equal(loss[0], loss[2])


@pytest.mark.parametrize(
    ("checkpoints", "expected"),
    [
        (1, [1000]),
        (4, [1, 10, 100, 1000]),
        ([1000, 5, 5, 20.0, 3], [3, 5, 20, 1000]),
        (range(100, 500, 100), [100, 200, 300, 400]),
        (iter([4, 3, 2, 1]), [1, 2, 3, 4]),
        ("all", list(range(1, 1001))),
        (10**12, list(range(1, 1001))),
    ],
)
def test_checkpoints_in_every_form(checkpoints, expected):
    env = sj.Environment(sj.Bernoulli([0.25, 0.75]))
    result = sj.simulate(Fixed(1), env, horizon=1000, seeds=1, checkpoints=checkpoints, record="rounds").squeeze("seed")
    assert result.t.values.tolist() == result.rounds[0, 0].values.tolist() == expected
    np.testing.assert_array_equal(result.regret[0, 0], np.array(expected) / 2)


def test_a_count_gives_that_many_checkpoints():
    for count, horizon in itertools.product([2, 3, 50, 199, 200], [200, 201, 250, 10**4, 10**9]):
        times = checkpoint_times(count, [horizon])
        assert (len(times), times[0], times[-1]) == (count, 1, horizon)


def test_records_agree_with_each_other():
    env = sj.Environment(sj.Bernoulli(MEANS), graph=[[1, 1, 0], [0, 1, 0], [0, 0, 1]])
    run = sj.simulate(sj.AUERN(), env, horizon=60, seeds=1, checkpoints="all", record=RECORD).squeeze()
    pulls = np.eye(3, dtype=int)[run.action.values].cumsum(0)
    np.testing.assert_array_equal(run.pulls, pulls)
    np.testing.assert_array_equal(run.observations, pulls @ np.array(env.graph))
    np.testing.assert_allclose(run.regret, pulls @ (np.array(MEANS) - 0.3), atol=1e-5)
    assert run.pulls.dtype == run.action.dtype == np.int32


def test_what_a_learner_lacks_is_nan():
    env = sj.Environment(sj.Bernoulli(MEANS))
    result = sj.simulate([Fixed(), sj.UCB()], env, seeds=4, record=["rounds", "estimates"], **SMALL)
    assert result.rounds.notnull().mean(["draw", "seed", "t"]).values.tolist() == [1, 0]
    assert result.estimates.notnull().mean(["draw", "seed", "t", "arm"]).values.tolist() == [0, 1]


@pytest.fixture(scope="module")
def data():
    features = np.random.default_rng(0).normal(size=(50, 2))
    return sj.Dataset(features, features[:, 0] > 0)


@pytest.mark.slow
def test_the_two_views_of_abstention_share_the_arm_axis(data):
    env, learners = sj.Abstention(data, 0.2, sj.experts.Hyperplanes(2, rings=2)), [sj.UCBABS(), sj.UCB()]
    result = sj.simulate(learners, env, seeds=2, draws=2, record=["pulls"], **SMALL)
    assert result.pulls.isnull().any(["draw", "seed", "t"]).values.tolist() == [[False] * 5, [False] * 4 + [True]]
    np.testing.assert_array_equal(result.pulls.sel(learner="UCB-ABS", arm=4), result.abstained[0])
    assert float(result.cost) == 0.2
    for learner in learners:
        assert_run_is_rollout(result.sel(learner=learner.label, draw=1, seed=1), learner, env, record=["pulls"])


def test_new_numbers_compile_nothing(data):
    def run(cost=0.2, beta=5.0, **changes):
        env = sj.Abstention(data, cost, sj.experts.Hyperplanes(2, rings=2))
        return sj.simulate(sj.UCBABS(beta=beta), env, **{"seeds": 2, "draws": 2, "record": "pulls"} | SMALL | changes)

    news = [
        *({"cost": cost} for cost in (0.4, 1, np.float64(0.1), sj.over("cost", [0, 0.3]))),
        *({"beta": beta} for beta in (2, 2.5, np.int64(3), jnp.float32(1), sj.over("beta", [1, 1.5]))),
        *({"seeds": seeds} for seeds in (9, [11, 5])),
        *({"key": key} for key in (3, 2**40, jax.random.key(1))),
        {"draws": 3},
        {"horizon": 61},  # which this learner does not read
        {"checkpoints": [2, 3, 4, 50]},
    ]
    run()
    with compilations() as compiled:
        for changes in news:
            run(**changes)
            assert not compiled, changes
        run(record=())
    assert compiled


@pytest.mark.slow
def test_64_bit_mode_changes_nothing():
    def run():
        env = sj.Environment(sj.Gaussian(MEANS, 0.1), graph=np.full((3, 3), 0.5), awake=0.8)
        return sj.simulate(sj.AUERN(), env, seeds=4, record=RECORD, **SMALL)

    usual = run()
    jax.config.update("jax_enable_x64", True)
    try:
        assert_same_numbers(run(), usual)
    finally:
        jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("losses", [sj.Bernoulli([0.9, 0.95]), sj.Gaussian([0.9, 1.0], 0.01)])
@pytest.mark.slow
def test_sums_stay_right_past_the_end_of_float32s_integers(losses):
    horizon = 2 * 10**7
    run = sj.simulate(sj.UCB(), sj.Environment(losses), horizon=horizon, seeds=1, checkpoints=1, record=RECORD)
    run, means = run.squeeze(), losses.means.astype(float)
    assert run.pulls.sum() == horizon
    np.testing.assert_allclose(run.regret, run.pulls.values @ (means - means[0]), rtol=1e-6)
    np.testing.assert_allclose(run.loss, run.pulls.values @ run.estimates.values.astype(float), rtol=1e-6)
    np.testing.assert_allclose(run.estimates[0], means[0], atol=3e-4)  # four standard errors of the Bernoulli mean


def test_the_result_says_how_it_was_made():
    class Noted(sj.Environment):
        notes = "Two arms were left out."

    result = sj.simulate(sj.AUERN(), Noted(ENV.losses, awake=0.8), seeds=4, key=3, attrs={"trial": "7"}, **SMALL)
    settings = json.loads(result.settings)
    assert settings["learners"] == {"AUER-N": {"type": "AUERN", "beta": None}}
    assert (settings["env"]["losses"]["means"], settings["seeds"], settings["key"]) == (MEANS, 4, 3)
    assert json.loads(result.versions)["jax"] == jax.__version__
    assert (result.notes, result.trial) == (Noted.notes, "7")


def test_a_progress_bar_is_shown_on_request(capsys):
    sj.simulate(sj.AUERN(), ENV, seeds=4, **SMALL)
    assert capsys.readouterr().err == ""
    sj.simulate(sj.AUERN(), ENV, seeds=4, progress=True, **SMALL)
    assert "100%" in capsys.readouterr().err


def test_a_cpus_tile_counts_its_rounds_once_for_all_its_runs():
    program = default_program(Fixed(), ENV, jax.devices("cpu")[0], horizon=1000, seeds=32, batch_size=32)
    loops = program.executable.lower().as_text().split("cond {")[1:]
    assert loops
    assert not any("tensor<32x" in loop.split("} do {")[0] for loop in loops)


def test_a_function_may_pick_its_instance_by_the_draws_number():
    own = [sj.Environment(sj.Bernoulli([mean, mean])) for mean in (0.0, 1.0, 1.0, 0.0)]
    result = sj.simulate(sj.Uniform(), lambda draw: own[draw], horizon=5, draws=[1, 2, 3], seeds=1)
    assert sj.final(result).loss.values.ravel().tolist() == [5, 5, 0]
