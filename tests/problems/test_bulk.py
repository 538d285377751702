"""Instances that are made in bulk are those that are made one at a time."""

import dataclasses

import jax
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.problems.bandit.bulk import Generators
from sleepjax.protocol.keys import draw_rng, key_words

KEY, INDICES = key_words(2**64 - 5), np.array([0, 7, 2**31 - 1, *range(100, 700)], np.int32)
MEANS = sj.RandomMeans(5, 0.1, 0.8)


@pytest.mark.parametrize("key", [0, 3, 2**64 - 5])
@pytest.mark.parametrize(("shape", "dtype"), [((9,), np.float64), ((3, 5), np.float32), ((40, 40), np.float32)])
def test_the_generators_give_numpys_bits(key, shape, dtype):
    expected = np.array([draw_rng(key, index, 1).random(shape, dtype) for index in INDICES.tolist()])
    np.testing.assert_array_equal(Generators(key_words(key), INDICES, 1).random(shape, dtype), expected, strict=True)


@pytest.mark.parametrize(
    "env",
    [
        sj.Environment(sj.Bernoulli(MEANS)),
        sj.Environment(sj.Gaussian(MEANS, 0.1), sj.graphs.Ring(), awake=0.5),
        sj.Environment(sj.Bernoulli(lambda rng: rng.random((2, 3))), awake=sj.AwakeSets([[0], [1, 2]])),
        sj.Environment(sj.Bernoulli(MEANS), sj.graphs.ErdosRenyi(0.4), awake=sj.AwakeSets([[0, 4], [1, 2]])),
        sj.Environment(sj.Bernoulli([0.5] * 4), sj.graphs.ErdosRenyi(0.4, directed=True, self_loops=False)),
        sj.Environment(sj.Bernoulli(MEANS), sj.graphs.Stochastic(sj.graphs.Geometric(0.5), 0.3, certain_loops=True)),
        sj.Environment(sj.Bernoulli(MEANS), sj.graphs.PreferentialAttachment()),
        sj.Environment(sj.Bernoulli([0.5] * 4)),
    ],
)
def test_each_row_of_a_stack_is_that_draw(env):
    leaves, tree = jax.tree.flatten(env.make_instances(KEY, INDICES, analyse=False))
    for row in (0, 1, 2, 602):
        alone, own_tree = jax.tree.flatten(env.make_instance(KEY, int(INDICES[row]), analyse=False))
        assert tree == own_tree
        for stack, one in zip(leaves, alone, strict=True):
            np.testing.assert_array_equal(stack[row] if stack.ndim > one.ndim else stack, one, strict=True)


@pytest.mark.parametrize(
    ("bad", "message"), [([0.5, 1.5], "in \\[0, 1\\]"), ([0.5, np.nan], "NaN"), ([0.5] * 3, "has 3 arms")]
)
def test_a_bad_draw_among_many_is_refused(bad, message):
    calls = iter(range(10**6))
    env = sj.Environment(sj.Bernoulli(lambda rng: bad if next(calls) > 20 and rng.random() < 0.1 else [0.5, 0.5]))
    with pytest.raises(sj.InputError, match=message):
        sj.simulate(sj.UCB(), env, horizon=5, seeds=1, draws=200)


def test_a_users_fixed_family_is_asked_again_in_each_call():
    settings = {}

    @dataclasses.dataclass(frozen=True, eq=False)
    class Mine(sj.graphs.Family):
        random = False

        def matrix(self, num_arms, rng):
            return np.full((num_arms, num_arms), settings.get("full", False)) | np.eye(num_arms, dtype=bool)

    env = sj.Environment(sj.Bernoulli([0.5] * 3), Mine())
    for settings["full"], seen in [(False, 1), (True, 3)]:
        assert env.draw(analyse=False).graph[0].sum() == seen
    settings.clear()
    assert sj.simulate(sj.Uniform(), env, horizon=1, seeds=1, record="observations").observations.sum() == 1
