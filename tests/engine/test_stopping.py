"""Learners that recommend an arm and that stop, against a plain loop over the same losses."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from sleepjax.engine.sweeps.program import Program
from sleepjax.engine.sweeps.runner import _Runner

MEANS = np.array([0.55, 0.4, 0.7])
ENV = sj.Environment(sj.Bernoulli(MEANS), np.ones((3, 3)))
RECORD = ["stopping_time", "correct", "simple_regret", "action", "pulls", "state"]


@sj.pytree
class Counter:
    """Sums every arm's losses, plays the arms in turn, and names the one with the least."""

    def init(self, problem):
        return jnp.zeros(problem.num_arms)

    def step(self, sums, obs):
        return sums + obs.last.losses, obs.t % len(sums)

    def recommend(self, sums):
        return sums.argmin()


@sj.pytree
class Race(Counter):
    """Stops once the leader is ahead by `lead`."""

    lead: float = 5.0

    def done(self, sums):
        return jnp.sort(sums)[1] - sums.min() >= self.lead


def sums_of(seeds, horizon):
    """(seed, t, arm): every arm's total loss."""
    total = sj.Metric("total", lambda play: play.round.losses)
    result = sj.simulate(sj.Uniform(), ENV, horizon=horizon, seeds=seeds, checkpoints="all", record=[total])
    return result.total.values[0, 0]


def test_runs_stop_when_a_plain_loop_does_and_play_no_more():
    seeds, horizon, times = 700, 150, np.array([1, 7, 20, 64, 65, 149, 150])
    result = sj.simulate(Race(), ENV, horizon=horizon, seeds=seeds, checkpoints=times, record=RECORD, batch_size=32)
    result, sums = result.isel(learner=0, draw=0), sums_of(seeds, horizon)
    ahead = np.diff(np.sort(sums)[..., :2])[..., 0] >= 5
    stops = np.where(ahead.any(1), ahead.argmax(1) + 1, np.inf)[:, None]
    played = np.minimum(times, stops).astype(int)
    assert np.isinf(stops).any()
    assert np.isin(stops, times).any()
    np.testing.assert_array_equal(result.stopping_time, np.where(stops <= times, stops, np.inf))
    np.testing.assert_array_equal(result.pulls.sum("arm"), played)
    np.testing.assert_array_equal(result.action, np.where(times <= stops, times % 3, -1))
    named = np.take_along_axis(sums.argmin(2), played - 1, 1)
    np.testing.assert_array_equal(result.correct, named == 1)
    np.testing.assert_allclose(result.simple_regret, MEANS[named] - 0.4, atol=1e-6)
    gaps = np.cumsum(MEANS[np.arange(1, horizon + 1) % 3] - 0.4)
    np.testing.assert_allclose(result.regret, gaps[played - 1], atol=1e-4)
    assert result.correct.best == "max"

    for seed in range(3):
        trace = sj.rollout(
            Race(), ENV.draw(), sj.run_key(0, 0, seed), horizon=horizon, checkpoints=times, record=RECORD
        )
        for name, values in trace.recorded.items():
            np.testing.assert_allclose(values, result[name][seed], atol=1e-5)


def test_a_fixed_budget_counts_the_last_round():
    result = sj.simulate(Counter(), ENV, horizon=9, seeds=50, checkpoints="all", record=["correct", "state"])
    sums = sums_of(50, 9)
    np.testing.assert_array_equal(result.correct[0, 0], sums.argmin(2) == 1)
    np.testing.assert_array_equal(result.state[0, 0, :, 1:], sums[:, :-1])  # A state is from before the feedback.


def test_the_rounds_computed_follow_those_played(monkeypatch):
    computed, play = [], Program.play

    def counted(program, inputs, carry, t, stop, times):
        computed.append(program.lanes.width * (stop - t))
        return play(program, inputs, carry, t, stop, times)

    monkeypatch.setattr(Program, "play", counted)
    race = Race(sj.over("lead", [5.0, 10.0, 20.0, 200.0]))
    result = sj.final(sj.simulate(race, ENV, horizon=10**8, seeds=1500, record=["stopping_time"]))
    assert np.isfinite(result.stopping_time).all()
    assert sum(computed) < 2 * result.stopping_time.sum()


def test_a_huge_cap_ends_a_rollout_too():
    def stop(key):
        return sj.rollout(Race(), ENV.draw(), key, horizon=10**9, checkpoints=3, record="stopping_time").stopping_time

    assert (jax.vmap(stop)(jax.random.split(jax.random.key(0), 40))[:, -1] < 1000).all()


def test_a_learner_that_is_done_at_once_plays_nothing():
    result = sj.final(sj.simulate(Race(0.0), ENV, horizon=150, seeds=2, record=RECORD, batch_size=32))
    assert (result.stopping_time == 0).all()
    assert (result.loss == 0).all()
    np.testing.assert_allclose(result.simple_regret, 0.15, atol=1e-6)


def test_an_interrupted_sweep_resumes_to_the_same_result(tmp_path, monkeypatch):
    def simulate(**more):
        return sj.simulate(Race(20.0), ENV, horizon=5000, seeds=200, record=RECORD, batch_size=32, **more)

    whole, starts, late, play = simulate(), [], itertools.count(), Program.play

    def interrupted(program, inputs, carry, t, stop, times):
        if t > 100 and next(late) == 1:  # in the middle of a chunk, when some runs have been played further
            raise KeyboardInterrupt
        return play(program, inputs, carry, t, stop, times)

    monkeypatch.setattr("sleepjax.engine.sweeps.sweep.usable_cores", lambda: 1)
    monkeypatch.setattr(Program, "play", interrupted)
    with pytest.raises(KeyboardInterrupt):
        simulate(out=tmp_path / "race.nc")
    monkeypatch.setattr(Program, "play", lambda *given: starts.append(given[3]) or play(*given))
    xr.testing.assert_equal(simulate(out=tmp_path / "race.nc"), whole)
    assert min(starts) > 100


def test_a_fault_in_a_pool_names_its_run():
    @sj.pytree
    class Wild(Race):
        def step(self, sums, obs):
            sums, arm = Race.step(self, sums, obs)
            return sums, jnp.where(obs.t == 70, 9, arm)

    ahead = np.diff(np.sort(sums_of(100, 69))[..., :2])[..., 0] >= 5
    with pytest.raises(sj.RunError, match=rf"out of range in round 70 \(draw 0, seed {ahead.any(1).argmin()}\)"):
        sj.simulate(Wild(), ENV, horizon=150, seeds=range(100), batch_size=128)


@pytest.mark.parametrize(("name", "words"), [("stopping_time", "done"), ("correct", "recommend")])
def test_a_learner_without_the_method_is_told_so(name, words):
    with pytest.raises(sj.InputError, match=f"needs a learner with the method {words}"):
        sj.simulate(sj.Uniform(), ENV, horizon=5, seeds=1, record=[name])


def test_the_checks_look_at_both_methods():
    @sj.pytree
    class Vague(Race):
        def recommend(self, sums):
            return sums

    assert sj.check_learner(Race(), ENV)
    assert "recommendation must be one integer" in str(sj.check_learner(Vague(), ENV, raises=False))


def test_stopping_times_come_unasked_and_the_bar_counts_runs(monkeypatch, capsys):
    counts, take_in = [], _Runner._take_in
    monkeypatch.setattr(
        _Runner, "_take_in", lambda runner, *given: take_in(runner, *given) or counts.append(runner.finished)
    )
    result = sj.simulate(Race(20.0), ENV, horizon=10**8, seeds=200, batch_size=32, progress=True)
    assert np.isfinite(sj.final(result.stopping_time)).all()
    assert len(set(counts)) > 3
    assert max(counts) == 200
    assert "200/200" in capsys.readouterr().err
