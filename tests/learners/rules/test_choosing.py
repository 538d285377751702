import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sleepjax.learners.rules.choosing import lowest, sample

SIZES = [1, 2, 10, 17, 32, 33, 100, 101, 250, 2101]


def evenly(count):
    return (jnp.arange(count) + 0.5) / count


@pytest.mark.parametrize("size", SIZES)
def test_each_allowed_minimum_gets_an_equal_share_of_the_chances(size):
    rng = np.random.default_rng(size)
    scores, allowed = rng.integers(3, size=size).astype(np.float32), rng.random(size) < 0.7
    allowed[-1] = True
    tied = np.flatnonzero(allowed & (scores == scores[allowed].min()))
    chosen = jax.jit(jax.vmap(lambda chance: lowest(jnp.asarray(scores), chance, allowed)))(evenly(3 * len(tied)))
    np.testing.assert_array_equal(np.sort(chosen), np.repeat(tied, 3))


@pytest.mark.parametrize("size", [5, 40])
def test_infinite_scores_do_not_let_a_barred_index_through(size):
    allowed = jnp.arange(size) == 3
    assert {int(lowest(jnp.full(size, jnp.inf), chance, allowed)) for chance in evenly(4)} == {3}


@pytest.mark.parametrize("size", SIZES)
def test_each_index_gets_its_weights_share_of_the_chances(size):
    weights = np.random.default_rng(size).integers(4, size=size)
    weights[size // 2] = 2
    chosen = jax.jit(jax.vmap(lambda chance: sample(jnp.asarray(weights / 7), chance)))(evenly(weights.sum()))
    np.testing.assert_array_equal(np.bincount(chosen, minlength=size), weights)


@pytest.mark.parametrize("size", [6, 100])
def test_the_extreme_chances_never_draw_a_negligible_weight(size):
    weights = jnp.zeros(size).at[0].set(1e-30).at[-1].set(1e-30).at[2].set(0.1).at[3].set(0.7)
    assert {int(sample(weights, jnp.float32(chance))) for chance in (2.0**-33, 1 - 2.0**-24)} == {2, 3}


@pytest.mark.parametrize("size", [6, 32, 1024])
def test_a_chance_on_the_border_of_two_weights_never_draws_a_negligible_one(size):
    weights = jnp.full(size, 1e-20).at[0].set(1).at[-1].set(1)
    assert int(sample(weights, jnp.float32(0.5))) in (0, size - 1)
