"""The Beta sampler against SciPy's distribution function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from sleepjax.learners.rules import beta

SHAPES = [1, 2, 5, 30, 1000, 10**5, 10**7, 2 * 10**9]
DRAWS = 2**14


@jax.jit
def draw(a, b, seed):
    keys = jax.random.split(jax.random.key(seed), DRAWS)
    return jax.lax.map(lambda key: beta.beta_odds(key, a, b), keys, batch_size=256)


def ranks(a, b, seed=0):
    """Each draw's place in its distribution, which is uniform for an exact sampler."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    odds = np.asarray(draw(jnp.asarray(a), jnp.asarray(b), seed), float)
    assert (np.isfinite(odds) & (odds > 0)).all()
    # SciPy is slow where both shapes are huge. There the log odds are normal with one correction, to within 1e-7.
    huge = np.minimum(a, b) >= 1e7
    mean, variance, third = (special.polygamma(k, a) - (-1) ** k * special.polygamma(k, b) for k in range(3))
    z = (np.log(odds) - mean) / np.sqrt(variance)
    result = stats.norm.cdf(z) - stats.norm.pdf(z) * third / variance**1.5 * (z**2 - 1) / 6
    result[:, ~huge] = special.betainc(a[~huge], b[~huge], (odds / (1 + odds))[:, ~huge])
    return result


def test_draws_are_beta_for_every_pair_of_shapes():
    a, b = (grid.ravel()[:-3] for grid in np.meshgrid(SHAPES[::-1], SHAPES[::-1]))  # 61 entries, so that it pads
    places = ranks(a, b)
    assert stats.kstest(places, "uniform", axis=0).pvalue.min() > 1e-3 / len(a)
    assert stats.kstest(places.ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize(("a", "b"), [(1, 1), (2, 1), (5, 1), (1, 10**7)])
def test_small_shapes_are_right_in_the_tails_and_independent(a, b):
    """Here rejections are most frequent, and a million draws would show a slight bias."""
    places = ranks([a] * 61, [b] * 61, seed=a + b)
    tail = np.array([0, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.3])
    edges = np.r_[tail, 0.5, 1 - tail[::-1]]
    assert stats.chisquare(np.histogram(places, edges)[0], np.diff(edges) * places.size).pvalue > 1e-3
    assert np.abs(np.corrcoef(places.T) - np.eye(61)).max() < 5 / np.sqrt(DRAWS)
    assert stats.chisquare(np.bincount(places.argmin(1))).pvalue > 1e-3


def test_the_public_draws_are_right_for_shapes_below_one_too():
    a, b = jnp.array([0.1, 0.5, 0.5, 3, 40]), jnp.array([2, 0.5, 7, 0.8, 9])
    draws = jax.jit(jax.vmap(lambda key: beta.beta(key, a, b)))(jax.random.split(jax.random.key(0), DRAWS))
    assert stats.kstest(special.betainc(*np.float64([a, b]), np.float64(draws)), "uniform").pvalue.min() > 1e-3


@pytest.mark.parametrize("shape", SHAPES)
def test_the_chance_of_acceptance_is_right_to_float_precision(shape):
    normal = np.linspace(-6, 6, 2001, dtype=np.float32)
    value, log_chance = jax.jit(beta._gamma_proposal)(jnp.float32(shape), normal)
    d, z = shape - 1 / 3, normal.astype(float)
    s = np.maximum(z / np.sqrt(9 * d), -1 + 1e-15)
    exact = np.exp(z**2 / 2 + d * (3 * np.log1p(s) - s * (3 + s * (3 + s))))  # Marsaglia and Tsang's own form
    assert (np.abs(np.exp(log_chance) - exact) < 5e-7 * (1 + z**2)).all()
    np.testing.assert_allclose(np.maximum(value, 0), d * (1 + s) ** 3, rtol=1e-6, atol=1e-6 * d)


def test_the_normals_are_box_and_mullers():
    first, second = np.random.default_rng(0).integers(2**32, size=(2, 10**5), dtype=np.uint32)
    x, y = jax.jit(beta._normal_pair)(first, second)
    angle = ((second >> 9) + 0.5) * np.pi / 2**23 - np.pi / 2
    np.testing.assert_allclose(np.arctan2(x, np.abs(y)), angle, atol=1e-6)
    np.testing.assert_allclose(np.exp(-(x**2 + y**2) / 2), (first >> 8) / 2**24, atol=1e-6)
    assert ((y < 0) == (second >> 8 & 1)).mean() > 0.9999
