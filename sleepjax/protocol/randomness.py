"""Random numbers addressed by key and index, so that one of K can be drawn without the others.

The generator is `threefry`, which is JAX's own in a form that fuses into the code that uses the numbers.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import erfinv
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import as_word, materialize, threefry, threefry_on_host
from sleepjax.errors import InputError

_FIRST_STREAM = 2**31  # counters from here on are never used by `jax.random` on the same key


def words(key: Array, index: ArrayLike = 0, stream: ArrayLike = 0) -> tuple[Array, Array]:
    """Two independent 32-bit words for each entry of `index`. Other indices and streams give independent ones."""
    if isinstance(index, tuple | list):
        raise InputError(
            f"A random number takes an index, not a shape such as {index!r:.40}. For n numbers pass jnp.arange(n)."
        )
    data = jax.random.key_data(key)
    return threefry(data[0], data[1], as_word(stream) + as_word(_FIRST_STREAM), index)


def words_on_host(
    key0: np.ndarray, key1: np.ndarray, index: np.ndarray, stream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`words` for NumPy arrays of at least one dimension, with each key as its two words."""
    return threefry_on_host(key0, key1, stream.astype(np.uint32) + np.uint32(_FIRST_STREAM), index.astype(np.uint32))


def to_uniform(word: Array) -> Array:
    """A uniform number strictly between 0 and 1, with all 32 bits of resolution near 0."""
    return jnp.minimum((word.astype(jnp.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)


def to_normal(word: Array) -> Array:
    """A standard normal number: the lowest bit gives the sign, and the others the size by inversion."""
    size = jnp.float32(2**0.5) * erfinv(to_uniform(word))
    return lax.select(word & 1 == 1, size, -size)


def uniform(key: Array, index: ArrayLike = 0, stream: ArrayLike = 0) -> Array:
    """A uniform number in (0, 1) for each entry of `index`."""
    return to_uniform(words(key, index, stream)[0])


def normal(key: Array, index: ArrayLike = 0, stream: ArrayLike = 0) -> Array:
    """A standard normal number for each entry of `index`."""
    return to_normal(words(key, index, stream)[0])


def bernoulli(key: Array, probability: Array, index: ArrayLike = 0, stream: ArrayLike = 0) -> Array:
    """True with the given probability, for each entry of `index`."""
    numbers = uniform(key, index, stream)
    if numbers.size < jnp.size(probability):
        raise InputError(
            f"{jnp.size(probability)} probabilities need an index each, or their flips would not be independent. "
            "For n of them pass jnp.arange(n)."
        )
    return numbers < probability


def coins(key: Array, chances: Array, row: ArrayLike = 0) -> Array:
    """A coin flip for each of `chances` along the last axis. Flips in different rows are independent.

    A call of the generator gives two words, so flips j and j + half share a call.
    """
    count = chances.shape[-1]
    half = -(-count // 2)
    padded = jnp.pad(chances, [(0, 0)] * (chances.ndim - 1) + [(0, count % 2)])
    left, right = words(key, row * half + lax.broadcasted_iota(jnp.int32, padded[..., half:].shape, chances.ndim - 1))
    # A pair of flips is stored as two bits, so that the generator runs once for both.
    first = jnp.where(to_uniform(left) < padded[..., :half], 1, 0)
    second = jnp.where(to_uniform(right) < padded[..., half:], 2, 0)
    pairs = first + second
    masks = lax.broadcasted_iota(jnp.int32, (*chances.shape[:-1], 2, half), chances.ndim - 1) + 1
    flips = materialize(pairs.astype(jnp.int32))[..., None, :] & masks != 0
    return flips.reshape(padded.shape)[..., :count]


def coin(key: Array, chance: Array, place: Array, count: int, row: ArrayLike = 0) -> Array:
    """Flip number `place` of the `count` that `coins` makes, without the others."""
    half = -(-count // 2)
    left, right = words(key, row * half + jnp.where(place < half, place, place - half))
    return to_uniform(jnp.where(place < half, left, right)) < chance


def below(key: Array, limit: int | Array) -> Array:
    """A uniform integer in [0, limit), from 64 bits so that no value is measurably favoured."""
    high, low = words(key)
    product = high * as_word(limit)
    carry = product + _upper_product(low, limit) < product
    return (_upper_product(high, limit) + carry.astype(jnp.uint32)).astype(jnp.int32)


def _upper_product(word: Array, factor: int | Array) -> Array:
    """The upper 32 bits of a 64-bit product, from 16-bit halves."""
    a, b = word >> 16, word & 0xFFFF
    c, d = as_word(factor >> 16), as_word(factor & 0xFFFF)
    middle = a * d + ((b * d) >> 16)
    return a * c + (middle >> 16) + ((b * c + (middle & 0xFFFF)) >> 16)
