"""Tiles that hold one draw and seed at many swept values, whose runs share their rows."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import sleepjax as sj
from sleepjax.compiler.jaxprs import dependent_outputs
from sleepjax.compiler.lanes import Lanes
from sleepjax.engine.sweeps.program import Program
from sleepjax.engine.sweeps.tiles import default_program
from tests.engine.helpers import assert_run_is_rollout, assert_same_numbers, compilations

FEATURES = np.random.default_rng(0).normal(size=(1200, 3))
DATA = sj.Dataset(FEATURES, FEATURES[:, 0] + FEATURES[:, 1] ** 2 > 0.5)
COSTS = np.linspace(0.05, 0.6, 25)  # more than FS has room for in a tile, so its second has a spare lane
SIZES = {"horizon": 60, "checkpoints": [1, 7, 60], "key": 3, "record": ["action", "expert_regret"]}


def environment(cost=sj.over("cost", COSTS), **settings):  # noqa: B008
    return sj.Abstention(DATA, cost, **settings)


def program(learner, env, **sizes):
    return default_program(learner, env, jax.devices("cpu")[0], **{"horizon": 60, "seeds": 2} | sizes)


@pytest.mark.parametrize(("learner", "order"), [(sj.UCBABS(0.01), "shuffled"), (sj.FS(), "resampled")])
def test_each_run_is_its_rollout(learner, order):
    assert program(learner, environment(order=order)).lanes.one_seed
    result = sj.simulate(learner, environment(order=order), draws=2, seeds=2, **SIZES).isel(learner=0)
    for draw, seed, place in itertools.product((0, 1), (0, 1), (0, 12, 13, 24)):
        run = result.isel(draw=draw, seed=seed, cost=place)
        assert_run_is_rollout(run, learner, environment(COSTS[place], order=order), 3, SIZES["record"])


def test_more_draws_and_seeds_compile_nothing_and_shards_make_the_whole():
    few = sj.simulate(sj.FS(), environment(), draws=2, seeds=1, **SIZES)
    with compilations() as compiled:
        more = sj.simulate(sj.FS(), environment(), draws=3, seeds=3, **SIZES)
        shards = [sj.simulate(sj.FS(), environment(), draws=3, seeds=3, shard=(i, 2), **SIZES) for i in (0, 1)]
    assert not compiled
    assert_same_numbers(few, more.isel(draw=[0, 1], seed=[0]))
    assert_same_numbers(sj.merge(shards), more)


def test_a_sweep_that_was_cut_short_resumes(tmp_path, monkeypatch):
    def run(**more):
        return sj.simulate(sj.FS(), environment(), draws=2, seeds=1, **SIZES, **more)

    whole, starts = run(), []

    def half_way(program, t, times):
        if t:
            raise KeyboardInterrupt
        return 30

    monkeypatch.setattr(Program, "next_stop", half_way)
    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path / "result.nc")
    monkeypatch.setattr(Program, "next_stop", lambda _, t, times: starts.append(t) or 60)
    assert_same_numbers(run(out=tmp_path / "result.nc"), whole)
    assert 30 in starts


def test_full_supervision_keeps_one_table_of_errors_for_all_costs():
    fs = program(sj.FS(), environment())
    differs = fs.code.carry_that_differs([not common for common in fs.shared])
    assert [own for one, own in zip(fs.code.carry, differs, strict=True) if one.shape == (21, 100)] == [False]


def test_very_many_short_runs_take_wider_tiles():
    assert not program(sj.UCBABS(), environment(sj.over("cost", COSTS[:4])), horizon=10, seeds=10**5).lanes.one_seed


def test_a_loop_spreads_a_difference_only_as_far_as_its_body_and_test_do():
    def loop(limit, a, b, c):
        return lax.while_loop(lambda x: x[0] < limit, lambda x: (x[0] + 1, x[1] + x[2], 2 * x[2]), (a, b, c))

    jaxpr = jax.make_jaxpr(jax.jit(loop))(1, 1, 1, 1).jaxpr
    assert dependent_outputs(jaxpr, [False, False, False, True]) == [False, True, True]
    assert dependent_outputs(jaxpr, [True, False, False, False]) == [True, True, True]


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float32])
def test_long_rows_are_reduced_exactly(dtype):
    rows = np.random.default_rng(0).uniform(0 if dtype == np.uint8 else -99, 99, (3, 5, 70)).astype(dtype)
    if dtype == np.float32:
        rows[0, 0, 69], rows[1, 1] = np.nan, np.inf

    def reduced(x):
        return x.min(1), x.max(), (x > 0).sum(1, dtype=jnp.int32)

    for found, expected in zip(Lanes(3, 0).map(reduced, (0,))(rows), jax.vmap(reduced)(rows), strict=True):
        np.testing.assert_array_equal(found, expected)
