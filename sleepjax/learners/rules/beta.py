"""Exact draws from Beta(a, b), made for many small vectors side by side.

A draw is made as its odds x / (1 - x), which are the ratio of two Gamma variables. Odds are ordered as the draws
are, and float32 resolves them near x = 1 as well as near x = 0.

Reference: Marsaglia and Tsang 2000, A Simple Method for Generating Gamma Variables.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax, nn

from sleepjax.compiler.primitives import materialize
from sleepjax.learners.rules.choosing import fold
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.randomness import to_uniform, uniform, words

_ROWS = 16
_REJECTED = -1.0
_PADDING = 2.0**30  # a shape so large that it is as good as never rejected

# Taylor series, each long enough for float32 on the range where it is used.
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(7)]
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]
_LOG_TAIL = [(-1) ** (k + 1) / k for k in range(4, 10)]


class _Retries(NamedTuple):
    odds: Array  # (rows, columns)
    pending: Array  # (columns,): a bit for each row that has no accepted draw yet
    stream: Array


def beta(key: Array, a: Array, b: Array, stream: int = 1) -> Array:
    """An independent Beta(a, b) draw for each entry of two positive vectors. It uses the streams from `stream` on.

    A Gamma(a) variable is a Gamma(a + 1) variable times uniform^(1 / a), which brings small shapes within reach.

    >>> import jax
    >>> round(float(beta(jax.random.key(0), jnp.array([3e9]), jnp.array([1e9]))[0]), 2)
    0.75
    """
    a, b = jnp.broadcast_arrays(a.astype(jnp.float32), b.astype(jnp.float32))
    first, second = (jnp.log(to_uniform(word)) for word in words(key, arms(len(a)), stream))
    return nn.sigmoid(jnp.log(beta_odds(key, a + 1, b + 1, stream + 1)) + first / a - second / b)


def beta_odds(key: Array, a: Array, b: Array, stream: int = 0) -> Array:
    """The odds of `beta`'s draws, which are cheaper, for shapes of at least 1.

    One proposal is made for every entry. About 1 / (36 a) + 1 / (36 b) of them are rejected, and runs side by side wait
    for each other's retries. So the entries are folded into columns, and a retry redraws one entry of each column.

    >>> import jax
    >>> round(float(beta_odds(jax.random.key(0), jnp.array([3e9]), jnp.array([1e9]))[0]), 2)
    3.0
    """
    size = len(a)
    a, b = materialize([fold(shape.astype(jnp.float32), _ROWS, _PADDING) for shape in (a, b)])
    fraction = materialize(uniform(key, 0, stream))
    bits = jnp.uint32(1) << lax.broadcasted_iota(jnp.uint32, a.shape, 0)

    def retry(state: _Retries) -> _Retries:
        bit = state.pending & -state.pending
        chosen = bits == bit[None]
        a_chosen, b_chosen = materialize([jnp.where(chosen, x, 1).max(0) for x in (a, b)])
        odds = materialize(_propose(a_chosen, b_chosen, *words(key, arms(len(bit)), state.stream), fraction))
        pending = jnp.where(odds == _REJECTED, state.pending, state.pending ^ bit)
        return _Retries(jnp.where(chosen, odds[None], state.odds), pending, state.stream + 1)

    odds = materialize(_propose(a, b, *words(key, arms(a.size).reshape(a.shape), stream + 1), fraction))
    first = _Retries(odds, jnp.where(odds == _REJECTED, bits, 0).sum(0, dtype=jnp.uint32), jnp.int32(stream + 2))
    return lax.while_loop(lambda state: state.pending.any(), retry, first).odds.ravel()[:size]


def _propose(a: Array, b: Array, first: Array, second: Array, fraction: Array) -> Array:
    """The ratio of two proposed Gamma variables, or `_REJECTED`, from two random words.

    Each word gives 24 bits to the normals, and 8 to the uniform number that decides on acceptance. That number's lower
    digits, `fraction`, matter to one proposal in 2^16. Proposals share them, which couples two with probability 2^-32.
    """
    normal_a, normal_b = _normal_pair(first, second)
    (x, log_x), (y, log_y) = _gamma_proposal(a, normal_a), _gamma_proposal(b, normal_b)
    whole = ((first & 0xFF) << 8 | (second & 0xFF)).astype(jnp.float32)
    return jnp.where(fraction < 2**16 * jnp.exp(log_x + log_y) - whole, x / y, _REJECTED)


def _normal_pair(first: Array, second: Array) -> tuple[Array, Array]:
    """Box and Muller's two normals from the top 24 bits of two words. `jnp.sin` would not vectorise on every CPU."""
    radius = jnp.sqrt(-2 * jnp.log(((first >> 8).astype(jnp.float32) + 0.5) * 2.0**-24))
    angle = ((second >> 9).astype(jnp.float32) - (2**22 - 0.5)) * (math.pi * 2.0**-23)  # on the right half circle
    sine, cosine = angle * _polynomial(_SINE, angle**2), _polynomial(_COSINE, angle**2)
    return radius * sine, radius * jnp.where(second & 0x100 == 0, cosine, -cosine)


def _gamma_proposal(shape: Array, normal: Array) -> tuple[Array, Array]:
    """d (1 + s)^3 with d = shape - 1/3 and s = normal / sqrt(9 d), and the log of the chance of accepting it.

    That log is 3 d (ln(1 + s) - s + s^2/2 - s^3/3). Its terms cancel for small s, where its series takes over.
    """
    d = shape - 1 / 3
    s = normal * lax.rsqrt(9 * d)
    direct = jnp.log(jnp.maximum(1 + s, 0)) - s * _polynomial([1, -1 / 2, 1 / 3], s)
    return d * (1 + s) ** 3, 3 * d * jnp.where(jnp.abs(s) < 0.2, s**4 * _polynomial(_LOG_TAIL, s), direct)


def _polynomial(coefficients: list[float], x: Array) -> Array:
    """Horner's rule, with the constant term first. `jnp.polyval` is a loop, which would not fuse."""
    value: Array | float = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return jnp.asarray(value)
