"""Shards, and `merge` of them and of other seeds, draws and learners."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from sleepjax.engine.sweeps.draws import block_of
from tests.engine.helpers import SMALL
from tests.results.synthetic import Fixed

ENV = sj.Environment(sj.Bernoulli(sj.RandomMeans(3)), awake=sj.over("p", [0.5, 0.9]))
RUNS = {"seeds": [8, 2, 5, 0, 1], "draws": [4, 1, 7, 0]}


def simulate(env=ENV, learners=None, **changes):
    return sj.simulate(
        learners or sj.AUERN(), env, **SMALL | RUNS | {"record": "pulls", "attrs": {"by": "é"}} | changes
    )


@pytest.fixture(scope="module")
def shards():
    return [simulate(shard=(index, 3)) for index in range(3)]


@pytest.mark.parametrize("count", [1, 3, 5, 6])
def test_merged_shards_are_the_whole_result(count, tmp_path):
    files = [tmp_path / f"{index}.nc" for index in range(count, 0, -1)]
    for file in files:
        simulate(shard=(int(file.stem), count), out=file)
    whole = simulate(out=tmp_path / "whole.nc")
    xr.testing.assert_identical(sj.merge(files), whole)
    assert sj.merge(files).pulls.dtype == whole.pulls.dtype


def test_blocks_hold_each_run_once():
    for draws, seeds, count in [(1, 7, 7), (7, 1, 3), (5, 5, 10), (3, 100, 64), (4, 6, 24)]:
        held = np.zeros((draws, seeds), int)
        for index in range(count):
            block = np.ix_(*block_of(range(draws), range(seeds), index, count))
            held[block] += 1
            assert held[block].size
        assert (held == 1).all()


def test_shards_from_different_machines_say_so(shards):
    merged = sj.merge([shards[0].assign_attrs(device="other", batch_width='{"AUER-N": [64]}'), *shards[1:]])
    assert merged.device.splitlines() == ["other", shards[1].device]
    assert merged.batch_width == '{"AUER-N": [4, 64]}'


def test_missing_and_overlapping_shards_are_named(shards, tmp_path):
    for given, message in [
        ([], "no results"),
        ([shards[0], shards[2]], "Missing shard 1/3"),
        (shards[1], r"Missing shards 0/3 \(also called 3/3\), 2/3"),
        ([*shards, sj.save(shards[1], tmp_path / "copy.nc")], "result 2 and .*copy.nc overlap: both hold draw"),
        ([*shards, simulate()], "result 1 and result 4 overlap"),
        ([*shards[:2], 3], "results or their files"),
    ]:
        with pytest.raises(sj.InputError, match=message):
            sj.merge(given)


def test_shards_of_other_sweeps_are_named(shards):
    for other, message in [
        (simulate(shard=(2, 3), key=1), "result 3 does not match result 1: .* other settings. Its key is 1, not 0"),
        (simulate(shard=(2, 4)), "result 3 is one of 4 shards"),
        (shards[2].isel(t=[0, 1]), "differ in 't'"),
        (shards[2].isel(p=[1, 0]), "differ in 'p'"),
        (shards[2].drop_vars("pulls"), "differ in 'pulls'"),
        (shards[2].isel(seed=[0]), "do not hold each seed"),
        (shards[2].isel(draw=[0]), "No result holds draw 1, seed 0"),
        (shards[2].isel(seed=0), "lost its draws or seeds"),
    ]:
        with pytest.raises(sj.InputError, match=message):
            sj.merge([*shards[:2], other])


def test_seeds_draws_and_learners_are_added():
    mine = {sj.tex("$m$"): Fixed(sj.over("a", [0, 1]))}
    env, runs = sj.Environment(sj.Bernoulli(sj.RandomMeans(3))), {"draws": 2, "seeds": 4}
    whole = simulate(env, {"AUER-N": sj.AUERN(), **mine}, **runs)
    later = [simulate(env, draws=[1], seeds=4), simulate(env, draws=1, seeds=range(2, 4))]
    merged = sj.merge([sj.merge([*later, simulate(env, draws=1, seeds=2)]), simulate(env, mine, **runs)])
    xr.testing.assert_identical(merged.drop_attrs(deep=False), whole.drop_attrs(deep=False))
    assert json.loads(merged.settings) == json.loads(whole.settings)
    assert merged.pulls.dtype == whole.pulls.dtype and merged.comparator == whole.comparator
    assert len(sj.summary(merged)) == 3
    assert sj.bounds.auer_n(env, merged).equals(sj.bounds.auer_n(env, whole))
    unrecorded = simulate(env, mine, record=(), **runs).sel(a=1)
    replaced = sj.merge([whole.sel(learner="AUER-N", a=0).drop_vars("a"), unrecorded])
    assert replaced.pulls.isnull().all(["draw", "seed", "t", "arm"]).values.tolist() == [False, True]
    assert replaced.regret.variable.equals(whole.regret.sel(a=1).variable)


def test_other_experiments_are_refused_by_name():
    first, more = simulate(seeds=2), {"seeds": [2, 3]}
    other_env = sj.Environment(sj.Bernoulli(sj.RandomMeans(4)), awake=ENV.awake)
    for other, message in [
        (simulate(seeds=[1, 2]), "result 1 and result 2 overlap: both hold draw 4, seed 1 of 'AUER-N'"),
        (simulate(learners=sj.AUERN(beta=1), **more), "Its AUER-N.beta is 1, not null"),
        (simulate(other_env, **more), "Its env.losses.means.num_arms is 4, not 3"),
        (simulate(checkpoints=2, **more), "Its checkpoints is"),
        (simulate(learners={"B": sj.AUERN()}, **more), "No result holds draw 4, seed 2 of 'AUER-N'"),
        (simulate(**more).isel(p=0, drop=True), "lost its axis 'p'"),
        (simulate(**more).isel(p=0), "differ in 'p'"),
        (simulate(**more).drop_attrs(), "lost its settings"),
    ]:
        with pytest.raises(sj.InputError, match=message):
            sj.merge([first, other])


def test_what_no_setting_shows_is_refused_too():
    def env(gap):
        return sj.Environment(sj.Bernoulli(lambda rng: 0.2 + gap * rng.random(3)))

    class Edited(Fixed):
        def step(self, state, obs):
            return state, obs.t % 3

    Edited.__name__ = "Fixed"
    first = simulate(env(0.1), Fixed(), seeds=2)
    with pytest.raises(sj.InputError, match="env has the same settings, but other data"):
        sj.merge([first, simulate(env(0.2), {"B": Fixed()}, seeds=2)])
    with pytest.raises(sj.InputError, match="'Fixed' ran other code"):
        sj.merge([first, simulate(env(0.1), sj.pytree(Edited)(), seeds=[2, 3])])


def test_a_result_of_format_1_is_joined():
    old = sj.load(Path(__file__).parents[1] / "fixtures" / "format1.nc")
    env, horizon = sj.Environment(sj.Bernoulli([0.0, 1.0])), sj.over("horizon", [2, 4])
    new = sj.simulate({"new": Fixed()}, env, horizon=horizon, seeds=[1, 3], checkpoints=[1, 2, 4])
    merged = sj.merge([old, new])
    assert sj.summary(merged).regret.tolist() == [2, 4, 0, 0]
    assert merged.sel(learner=["Fixed"]).equals(old)
    with pytest.warns(UserWarning, match="nothing shows that its 'Fixed' ran the same code"):
        sj.merge([old, old.assign_coords(seed=[0, 2]).assign_attrs(digests='{"env": "0", "learners": {}}')])
    edited = json.dumps(json.loads(old.fingerprint) | {"code": "edited"})
    assert sj.merge([old, old.assign_coords(seed=[0, 2])]).seed.values.tolist() == [0, 1, 2, 3]
    with pytest.raises(sj.InputError, match="'Fixed' ran other code"):
        sj.merge([old, old.assign_coords(seed=[0, 2]).assign_attrs(fingerprint=edited)])
