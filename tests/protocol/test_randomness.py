import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

import sleepjax as sj
from sleepjax.compiler.primitives import threefry, threefry_20_rounds, threefry_on_host
from sleepjax.protocol import randomness
from sleepjax.protocol.keys import round_keys, streams_of

COUNT = 100_000


def over_rounds(draw):
    """`draw(keys)` in each of many rounds of one run."""
    streams = streams_of(sj.run_key(0, 0, 0))
    return np.asarray(jax.jit(jax.vmap(lambda t: draw(round_keys(streams, t))))(jnp.arange(1, COUNT + 1)))


def test_the_generator_is_jaxs_threefry():
    key, counters = jax.random.bits(jax.random.key(0), (2,)), jax.random.bits(jax.random.key(1), (2, 100))
    forms = threefry, jax.jit(threefry), threefry_20_rounds, lambda *words: threefry_on_host(*map(np.atleast_1d, words))
    for form in forms:
        np.testing.assert_array_equal(np.stack(form(key[0], key[1], *counters)), threefry_2x32(key, counters))


def test_uniform_and_normal_numbers_have_their_distributions_across_rounds():
    assert stats.kstest(over_rounds(lambda keys: randomness.uniform(keys.losses, 3)), "uniform").pvalue > 1e-3
    assert stats.kstest(over_rounds(lambda keys: randomness.normal(keys.losses, 3)), "norm").pvalue > 1e-3


def test_rounds_streams_and_indices_are_uncorrelated():
    drawn = over_rounds(lambda keys: jnp.stack([randomness.uniform(key, jnp.arange(3)) for key in keys[1:]]).ravel())
    correlations = np.corrcoef(np.hstack([drawn[1:], drawn[:-1]]).T)
    assert np.abs(correlations - np.eye(len(correlations))).max() < 4.5 / np.sqrt(COUNT)


def test_the_extreme_words_give_usable_numbers():
    extremes = jnp.array([0, 1, 2**32 - 2, 2**32 - 1], jnp.uint32)
    uniforms = randomness.to_uniform(extremes)
    assert ((uniforms > 0) & (uniforms < 1)).all()
    assert jnp.isfinite(randomness.to_normal(extremes)).all()


@pytest.mark.parametrize("limit", [1, 7, 245_057, 2**31 - 1])
def test_below_is_the_exact_product_of_64_bits_and_the_limit(limit):
    keys = jax.random.split(jax.random.key(limit), 500)
    high, low = jax.vmap(randomness.words)(keys)
    expected = [((int(a) << 32 | int(b)) * limit) >> 64 for a, b in zip(high.tolist(), low.tolist(), strict=True)]
    assert jax.vmap(lambda key: randomness.below(key, limit))(keys).tolist() == expected


def test_a_number_stands_for_the_jax_key_of_that_number():
    assert sj.run_key(7, 1, 2) == sj.run_key(jax.random.key(7), 1, 2) == sj.run_key(jax.random.PRNGKey(7), 1, 2)
    assert sj.run_key(7, 1, 2) != sj.run_key(7, 2, 1)


@pytest.mark.parametrize("count", [1, 4, 5])
def test_a_coin_is_the_same_alone_in_its_row_or_in_a_matrix(count):
    chances, rows = jnp.linspace(0.1, 0.9, 3 * count).reshape(3, count), jnp.arange(3)
    whole = over_rounds(lambda keys: randomness.coins(keys.edges, chances, rows[:, None]))
    np.testing.assert_array_equal(whole[:, 2], over_rounds(lambda keys: randomness.coins(keys.edges, chances[2], 2)))
    last = over_rounds(lambda keys: randomness.coin(keys.edges, chances[1, -1], jnp.int32(count - 1), count, 1))
    np.testing.assert_array_equal(whole[:, 1, -1], last)
    np.testing.assert_allclose(whole.mean(0), chances, atol=2.5 / np.sqrt(COUNT))
    correlations = np.corrcoef(whole.reshape(COUNT, -1).T)
    assert np.abs(correlations - np.eye(3 * count)).max() < 4.5 / np.sqrt(COUNT)
