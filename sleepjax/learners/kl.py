"""The Kullback-Leibler divergence between two coins."""

from typing import Any

import jax.numpy as jnp
from jax import Array


def bernoulli_kl(p: Any, q: Any) -> Array:
    """p ln(p / q) + (1 - p) ln((1 - p) / (1 - q)) for p and q in [0, 1], with 0 ln 0 = 0.

    It is never NaN or negative, and is infinite where q is 0 or 1 and p differs from it.

    >>> [round(float(bernoulli_kl(p, q)), 4) for p, q in [(0.0, 0.5), (1.0, 1.0), (0.5, 0.0)]]
    [0.6931, 0.0, inf]
    """
    p, q = jnp.asarray(p, jnp.float32), jnp.asarray(q, jnp.float32)
    return jnp.maximum(_term(p, q, p - q) + _term(1 - p, 1 - q, q - p), 0)


def _term(p: Array, q: Array, difference: Array) -> Array:
    """p ln(p / q), from the difference p - q so that no digits are lost where the two are close."""
    size = jnp.log1p(jnp.abs(difference) / jnp.minimum(p, q))
    return jnp.where(p > 0, p * jnp.where(difference < 0, -size, size), 0)
