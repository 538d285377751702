"""`Lanes.map` gives what `jax.vmap` gives, whichever way round it lays the runs."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import sleepjax as sj
from sleepjax.compiler import lanes as lanes_module
from sleepjax.compiler.interpreter import Scan
from sleepjax.compiler.lanes import Lanes, PlainVmap
from sleepjax.compiler.unroll import EntriesApart
from sleepjax.protocol.arrays import add_at, put, take
from sleepjax.protocol.randomness import uniform
from tests.compiler import random_programs

WIDTH = 5
OWN = [True, True, True, False]  # which of `arguments` differ between runs
QUICKLY = {"xla_backend_optimization_level": 0}  # These test the rules. test_same_play.py has the real options.


def reductions(x, table, index, shared):
    tied = jnp.round(x)
    flags = (x > 1).any(), (x > -3).all()
    return x.sum(), x.min(), table.max(1), table.sum(), x[:3].prod(), flags, tied.argmin(), jnp.round(table).argmax(0)


def reshaping(x, table, index, shared):
    joined = jnp.concatenate([x, shared, x[:2]])
    return jnp.pad(x, (1, 2)).reshape(8, 5).T, joined, x[:, None] * shared[None, :], jnp.cumsum(x), jnp.sort(x), shared


def rows(x, table, index, shared):
    changed = put(x, index, 7.0), add_at(table, index, shared), put(shared, index, x[0]), table.at[index, 1].add(1)
    return changed, take(table, index), take(shared, index), table @ shared


def loops(x, table, index, shared):
    uneven = lax.while_loop(lambda c: c[0] < index, lambda c: (c[0] + 1, c[1] * 2, c[2] + 1), (0, x, table))
    scanned = lax.scan(lambda c, row: (c + row, (c * row).sum()), shared, table, reverse=True)
    counted = lax.fori_loop(0, (shared[0] > -9) * 3, lambda i, c: (c[1], c[0] + i), (x[:4], shared))
    nested = jax.vmap(lambda a: lax.while_loop(lambda b: b < index, lambda b: b + 1, a))(x[:3])
    return uneven, nested, scanned, counted, lax.scan(lambda c, _: (c + 1, table * c), 0.0, None, length=3)


def branches(x, table, index, shared):
    common = lax.cond(shared[0] > -9, lambda: (x * 2, shared), lambda: (x, x[:4]))
    return common, lax.cond(index > 2, lambda: table, lambda: -table), jax.nn.softmax(x), jax.nn.relu(x)


def randomness(x, table, index, shared):
    key = jax.random.fold_in(jax.random.key(0), index + 1)
    return jax.random.categorical(key, x), jax.random.beta(key, 1 + x**2, 2.0), jax.random.permutation(key, 4)


def own_randomness(x, table, index, shared):
    key, three = jax.random.fold_in(jax.random.key(0), index + 1), jnp.arange(3)
    square = three[:, None] * 3 + three[None, :]
    nested = jax.vmap(lambda stream: uniform(key, three, stream))(three)
    crossed = jax.vmap(lambda index, stream: uniform(key, index, stream), (0, 1))(square, square)
    return uniform(key), uniform(key, three), nested, crossed


def arguments():
    rng = np.random.default_rng(0)
    x, table = rng.normal(size=(WIDTH, 37)), rng.normal(size=(WIDTH, 19, 4))
    return jnp.float32(x), jnp.float32(table), jnp.array([0, 3, -1, 18, 2]), jnp.float32(rng.normal(size=4))


def by_lanes(lanes, function, arrays, own):
    """`lanes.map`, with the runs first in the arrays that are each run's `own`, and in the outputs."""
    axes = tuple(lanes.axis(array.shape[1:]) if flag else None for array, flag in zip(arrays, own, strict=True))

    def whole(*arrays):
        placed = [jnp.moveaxis(array, 0, axis) if axis else array for array, axis in zip(arrays, axes, strict=True)]
        return jax.tree.map(lanes.runs_first, lanes.map(function, axes)(*placed))

    with mock.patch.object(lanes_module, "Unroll", EntriesApart):  # as if the whole function were a round
        return jax.jit(whole, compiler_options=QUICKLY)(*arrays)


def by_vmap(function, arrays, own):
    return jax.jit(jax.vmap(function, [0 if flag else None for flag in own]), compiler_options=QUICKLY)(*arrays)


@functools.cache
def expected_of(function):
    return by_vmap(function, arguments(), OWN)


def assert_like_vmap(function, lanes):
    found, expected = by_lanes(lanes, function, arguments(), OWN), expected_of(function)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("small", [0, 40, 512])
@pytest.mark.parametrize("function", [reductions, reshaping, rows, loops, branches, randomness, own_randomness])
def test_values_are_those_of_vmap(function, small):
    assert_like_vmap(function, Lanes(WIDTH, small))


LAYOUTS = {"first": (0, True, 0), "mixed": (12, True, 0), "last": (512, True, 0), "apart": (512, False, 18)}


def assert_random_program_is_like_vmap(seed, layouts):
    function, (arrays, own) = random_programs.program(seed, steps=6), random_programs.inputs(seed)
    expected = by_vmap(function, arrays, own)
    for layout in layouts:
        found = by_lanes(Lanes(random_programs.WIDTH, *LAYOUTS[layout]), function, arrays, own)
        for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            np.testing.assert_array_equal(ours, theirs, f"output {number}, runs {layout}", strict=True)


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_random_programs_give_what_vmap_gives(seed):
    assert_random_program_is_like_vmap(seed, LAYOUTS)


@pytest.mark.parametrize("rows", [5, 20])
def test_a_huge_index_is_dropped_or_clipped_in_every_layout(rows):
    def function(x, index):
        at, options = x.at[index], {"wrap_negative_indices": False}
        changed = at.add(1, **options), at.set(7, mode="clip", **options), at.apply(jnp.negative)
        return changed, at.get(mode="fill", **options), take(x, index), take(x, index.astype(jnp.uint32))

    indices = np.array(random_programs.INDICES[-16:], np.int32)
    arrays = [np.arange(16 * rows, dtype=np.float32).reshape(16, rows), indices]
    expected = by_vmap(function, arrays, [True, True])
    for layout in LAYOUTS.values():
        found = by_lanes(Lanes(16, *layout), function, arrays, [True, True])
        jax.tree.map(np.testing.assert_array_equal, found, expected)
        np.testing.assert_array_equal((found[0][0] - arrays[0]).sum(1), (indices >= 0) & (indices < rows))


def test_argmin_finds_a_nan_as_jax_does():
    values = jnp.array([[1.0, jnp.nan, 0.0], [2.0, 1.0, 1.0]])
    assert Lanes(2, 0).map(jnp.argmin, (0,))(values).tolist() == [1, 1]


def test_a_jax_that_is_not_understood_gets_plain_vmap(monkeypatch):
    monkeypatch.setattr(Scan, "of", lambda equation, inputs: equation.params["renamed"])
    with pytest.warns(PlainVmap):
        assert_like_vmap(loops, Lanes(WIDTH, 40))


@pytest.mark.parametrize("shape", [(600,), (40, 3), (2, 40)])
@pytest.mark.slow
def test_rollout_under_vmap_gives_each_run_its_own_curve(shape):
    instance = sj.Environment(sj.Bernoulli([0.2, 0.5, 0.6]), awake=0.8).draw(0, 0)

    def run(key):
        return sj.rollout(sj.AUERN(), instance, key, horizon=60, checkpoints=[30, 60], record=["pulls"])

    batched = run
    for _ in shape:
        batched = jax.vmap(batched)
    keys = jax.random.split(jax.random.key(1), shape)
    traces = jax.jit(batched)(keys).check()
    for place in [(0,) * len(shape), tuple(size // 2 for size in shape), tuple(size - 1 for size in shape)]:
        alone = run(keys[place])
        np.testing.assert_array_equal(traces.pulls[place], alone.pulls)
        np.testing.assert_allclose(traces.regret[place], alone.regret, rtol=1e-5)
