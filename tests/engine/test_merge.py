"""Shards and `merge`."""

import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from sleepjax.engine.sweeps.indices import block_of
from tests.engine.helpers import SMALL

ENV = sj.Environment(sj.Bernoulli(sj.RandomMeans(3)), awake=sj.over("p", [0.5, 0.9]))
RUNS = {"seeds": [8, 2, 5, 0, 1], "draws": [4, 1, 7, 0]}


def simulate(env=ENV, **changes):
    return sj.simulate(sj.AUERN(), env, **SMALL | RUNS | {"record": "pulls", "attrs": {"by": "é"}} | changes)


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
        ([], "no shards"),
        ([shards[0], shards[2]], "Missing shard 1/3"),
        (shards[1], r"Missing shards 0/3 \(also called 3/3\), 2/3"),
        ([*shards, sj.save(shards[1], tmp_path / "copy.nc")], "result 2 and .*copy.nc overlap: both are shard 1/3"),
        ([*shards[:2], simulate()], "result 3 is not a shard"),
        ([*shards[:2], 3], "results or their files"),
    ]:
        with pytest.raises(sj.InputError, match=message):
            sj.merge(given)


def test_shards_of_other_sweeps_are_named(shards):
    for other, message in [
        (simulate(shard=(2, 3), key=1), "result 3 does not match result 1: .* other settings"),
        (simulate(shard=(2, 4)), "result 3 is one of 4 shards"),
        (shards[2].isel(t=[0, 1]), "differ in 't'"),
        (shards[2].isel(p=[1, 0]), "differ in 'p'"),
        (shards[2].drop_vars("pulls"), "differ in 'pulls'"),
        (shards[2].isel(seed=[0]), "each draw and seed once"),
        (shards[2].isel(draw=[0]), "each draw and seed once"),
        (shards[2].isel(seed=0), "lost its draws or seeds"),
    ]:
        with pytest.raises(sj.InputError, match=message):
            sj.merge([*shards[:2], other])
