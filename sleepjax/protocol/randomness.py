"""Random numbers addressed by key and index, so that one of K can be drawn without the others.

The generator is JAX's own, Threefry-2x32 with 20 rounds. It is spelled out here because on a CPU `jax.random` runs it
as a loop of separate kernels, whereas plain arithmetic fuses into the code that uses the numbers.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo
from jax.interpreters import batching, mlir
from jax.scipy.special import erfinv

from sleepjax.compiler.primitives import materialize
from sleepjax.errors import InputError

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_FIRST_STREAM = 2**31  # counters from here on are never used by `jax.random` on the same key


def _word(value: Any) -> Array:
    return jnp.uint32(value) if isinstance(value, int) else jnp.asarray(value).astype(jnp.uint32)


def _encrypt(key0: Any, key1: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """Encrypt the counter (left, right), in NumPy or JAX. Reference: Salmon, Moraes, Dror and Shaw 2011."""
    schedule = key0, key1, key0 ^ key1 ^ np.uint32(_PARITY)
    left, right = left + key0, right + key1
    for group in range(5):
        for rotation in _ROTATIONS[group % 2]:
            left = left + right
            right = ((right << rotation) | (right >> (32 - rotation))) ^ left
        left = left + schedule[(group + 1) % 3]
        right = right + schedule[(group + 2) % 3] + np.uint32(group + 1)
    return left, right


threefry_20_rounds = jax.jit(_encrypt)


class _Lowered:
    """Words in StableHLO, with the operators that `_encrypt` uses. This spares tracing it for each shape."""

    def __init__(self, value: Any, constant: Callable[[int], Any]) -> None:
        self.value, self.constant = value, constant

    def _apply(self, operation: Callable[..., Any], other: Any) -> "_Lowered":
        operand = other.value if isinstance(other, _Lowered) else self.constant(int(other))
        return _Lowered(operation(self.value, operand), self.constant)

    __add__, __xor__, __or__, __lshift__, __rshift__ = map(
        functools.partial(functools.partialmethod, _apply),
        (hlo.add, hlo.xor, hlo.or_, hlo.shift_left, hlo.shift_right_logical),
    )


def _lower(context: Any, *arrays: Any) -> list[Any]:
    wide = ir.RankedTensorType.get(context.avals_out[0].shape, arrays[0].type.element_type)

    def widened(array: Any) -> Any:
        return array if array.type == wide else hlo.broadcast_in_dim(wide, array, list(range(array.type.rank)))

    constant = functools.cache(lambda number: widened(mlir.ir_constant(np.uint32(number))))
    return [word.value for word in _encrypt(*(_Lowered(widened(array), constant) for array in arrays))]


def _two_words(*arrays: Any) -> list[Any]:
    return [
        max(arrays, key=lambda array: array.ndim).update(shape=jnp.broadcast_shapes(*(x.shape for x in arrays)))
    ] * 2


# The generator as one elementwise operation, which is far quicker to trace and to batch than its hundred steps.
_threefry = Primitive("threefry")
_threefry.multiple_results = True
_threefry.def_impl(threefry_20_rounds)
_threefry.def_abstract_eval(_two_words)
batching.defbroadcasting(_threefry)
mlir.register_lowering(_threefry, _lower)


def threefry(*key_and_counter: Any) -> tuple[Array, Array]:
    """`threefry_20_rounds` of four whole numbers or arrays."""
    arrays = list(map(_word, key_and_counter))
    rank = max(array.ndim for array in arrays)
    left, right = _threefry.bind(*(lax.broadcast_to_rank(array, rank) if array.ndim else array for array in arrays))
    return left, right


def words(key: Array, index: Any = 0, stream: Any = 0) -> tuple[Array, Array]:
    """Two independent 32-bit words for each entry of `index`. Other indices and streams give independent ones."""
    if isinstance(index, tuple | list):
        raise InputError(
            f"A random number takes an index, not a shape such as {index!r:.40}. For n numbers pass jnp.arange(n)."
        )
    data = jax.random.key_data(key)
    return threefry(data[0], data[1], _word(stream) + _word(_FIRST_STREAM), index)


def words_on_host(key0: np.ndarray, key1: np.ndarray, index: np.ndarray, stream: np.ndarray) -> tuple[Any, Any]:
    """`words` for NumPy arrays of at least one dimension, with each key as its two words."""
    return _encrypt(key0, key1, stream.astype(np.uint32) + np.uint32(_FIRST_STREAM), index.astype(np.uint32))


def to_uniform(word: Array) -> Array:
    """A uniform number strictly between 0 and 1, with all 32 bits of resolution near 0."""
    return jnp.minimum((word.astype(jnp.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)


def to_normal(word: Array) -> Array:
    """A standard normal number: the lowest bit gives the sign, and the others the size by inversion."""
    size = jnp.float32(2**0.5) * erfinv(to_uniform(word))
    return lax.select(word & 1 == 1, size, -size)


def uniform(key: Array, index: Any = 0, stream: Any = 0) -> Array:
    """A uniform number in (0, 1) for each entry of `index`."""
    return to_uniform(words(key, index, stream)[0])


def normal(key: Array, index: Any = 0, stream: Any = 0) -> Array:
    """A standard normal number for each entry of `index`."""
    return to_normal(words(key, index, stream)[0])


def bernoulli(key: Array, probability: Array, index: Any = 0, stream: Any = 0) -> Array:
    """True with the given probability, for each entry of `index`."""
    numbers = uniform(key, index, stream)
    if numbers.size < jnp.size(probability):
        raise InputError(
            f"{jnp.size(probability)} probabilities need an index each, or their flips would not be independent. "
            "For n of them pass jnp.arange(n)."
        )
    return numbers < probability


def coins(key: Array, chances: Array, row: Any = 0) -> Array:
    """A flip for each of `chances` along the last axis, two to a call of the generator. Each `row` has its own."""
    count = chances.shape[-1]
    half = -(-count // 2)
    padded = jnp.pad(chances, [(0, 0)] * (chances.ndim - 1) + [(0, count % 2)])
    left, right = words(key, row * half + lax.broadcasted_iota(jnp.int32, padded[..., half:].shape, chances.ndim - 1))
    both = jnp.where(to_uniform(left) < padded[..., :half], 1, 0) + jnp.where(
        to_uniform(right) < padded[..., half:], 2, 0
    )
    masks = lax.broadcasted_iota(jnp.int32, (*chances.shape[:-1], 2, half), chances.ndim - 1) + 1
    return (materialize(both.astype(jnp.int32))[..., None, :] & masks != 0).reshape(padded.shape)[..., :count]


def coin(key: Array, chance: Array, place: Array, count: int, row: Any = 0) -> Array:
    """Flip number `place` of the `count` that `coins` makes, without the others."""
    half = -(-count // 2)
    left, right = words(key, row * half + jnp.where(place < half, place, place - half))
    return to_uniform(jnp.where(place < half, left, right)) < chance


def below(key: Array, limit: int | Array) -> Array:
    """A uniform integer in [0, limit), from 64 bits so that no value is measurably favoured."""
    high, low = words(key)
    product = high * _word(limit)
    carry = product + _upper_product(low, limit) < product
    return (_upper_product(high, limit) + carry.astype(jnp.uint32)).astype(jnp.int32)


def _upper_product(word: Array, factor: int | Array) -> Array:
    """The upper 32 bits of a 64-bit product, from 16-bit halves."""
    a, b, c, d = word >> 16, word & 0xFFFF, _word(factor >> 16), _word(factor & 0xFFFF)
    middle = a * d + ((b * d) >> 16)
    return a * c + (middle >> 16) + ((b * c + (middle & 0xFFFF)) >> 16)
