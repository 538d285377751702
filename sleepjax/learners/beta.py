"""Exact draws from Beta(a, b) for a, b >= 1, made for many small vectors side by side.

A draw is returned as its odds x / (1 - x), which are the ratio of two Gamma variables. Odds are ordered as the draws
are, and float32 resolves them near x = 1 as well as near x = 0.

Reference: Marsaglia and Tsang 2000, A Simple Method for Generating Gamma Variables.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.protocol.arrays import arms, once
from sleepjax.protocol.randomness import to_normal, uniform, words

_ROWS = 16
_REJECTED = -1.0


class _Retries(NamedTuple):
    odds: Array  # (rows, columns)
    pending: Array  # (columns,): a bit for each row that has no accepted draw yet
    stream: Array


def beta_odds(key: Array, a: Array, b: Array, stream: int = 0) -> Array:
    """The odds of an independent Beta(a, b) draw for each entry of two vectors. It uses the streams from `stream` on.

    One proposal is made for every entry. About 1 / (36 a) + 1 / (36 b) of them are rejected, and runs side by side wait
    for each other's retries. So the entries are folded into columns, and a retry redraws one entry of each column.

    >>> import jax
    >>> round(float(beta_odds(jax.random.key(0), jnp.array([3e9]), jnp.array([1e9]))[0]), 2)
    3.0
    """
    size = len(a)
    columns = -(-size // _ROWS)
    a, b = (jnp.pad(x.astype(jnp.float32), (0, -size % columns), mode="edge").reshape(-1, columns) for x in (a, b))
    bits = jnp.uint32(1) << lax.broadcasted_iota(jnp.uint32, a.shape, 0)

    def retry(state: _Retries) -> _Retries:
        bit = state.pending & -state.pending
        chosen = bits == bit[None]
        shapes = once([jnp.where(chosen, x, 1).max(0) for x in (a, b)])
        odds = once(_propose(key, *shapes, arms(columns), state.stream))
        pending = jnp.where(odds == _REJECTED, state.pending, state.pending ^ bit)
        return _Retries(jnp.where(chosen, odds[None], state.odds), pending, state.stream + 2)

    odds = once(_propose(key, a, b, arms(a.size).reshape(a.shape), stream))
    first = _Retries(odds, jnp.where(odds == _REJECTED, bits, 0).sum(0), jnp.int32(stream + 2))
    return lax.while_loop(lambda state: state.pending.any(), retry, first).odds.ravel()[:size]


def _propose(key: Array, a: Array, b: Array, index: Array, stream: Any) -> Array:
    """The ratio of two proposed Gamma variables, or `_REJECTED`."""
    first, second = words(key, index, stream)
    (x, log_x), (y, log_y) = _gamma_proposal(a, to_normal(first)), _gamma_proposal(b, to_normal(second))
    return jnp.where(uniform(key, index, stream + 1) < jnp.exp(log_x + log_y), x / y, _REJECTED)


def _gamma_proposal(shape: Array, normal: Array) -> tuple[Array, Array]:
    """d (1 + s)^3 with d = shape - 1/3 and s = normal / sqrt(9 d), and the log of the chance of accepting it.

    That log is 3 d (ln(1 + s) - s + s^2/2 - s^3/3). Its terms cancel for small s, where its series takes over.
    """
    d = shape - 1 / 3
    s = normal * lax.rsqrt(9 * d)
    series = 0.0
    for power in range(11, 3, -1):
        series = 1 / power - s * series
    direct = jnp.log(jnp.maximum(1 + s, 0)) - s * (1 - s * (1 / 2 - s / 3))
    small = jnp.abs(s) < 1 / 4
    value = jnp.where(small, d + d * s * (3 + s * (3 + s)), d * (1 + s) ** 3)
    return value, 3 * d * jnp.where(small, -(s**4) * series, direct)
