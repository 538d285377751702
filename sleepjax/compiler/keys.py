"""`jax.random` as plain arithmetic, which gives the same bits and fuses with the code that uses them.

A key of JAX's default generator is held as its two words. Other generators are left to JAX.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sleepjax.compiler.gamma import gamma
from sleepjax.compiler.jaxprs import bind
from sleepjax.compiler.primitives import materialize
from sleepjax.compiler.rewriting import Rewriter
from sleepjax.protocol.randomness import threefry

_THREEFRY = "threefry2x32"
_MOVES = ("slice", "squeeze", "reshape", "broadcast_in_dim", "transpose", "concatenate", "stack", "unstack", "split")


class Words(NamedTuple):
    first: Array
    second: Array


class FusedRandom(Rewriter):
    def split(self, value: Any) -> Any:
        if isinstance(value, Words) or not _is_key(jax.typeof(value)):
            return value
        return _words_of(jax.random.key_data(value))

    def join(self, value: Any) -> Any:
        return jax.random.wrap_key_data(jnp.stack(value, -1), impl=_THREEFRY) if isinstance(value, Words) else value

    def replace(self, equation: Any, inputs: list[Any]) -> list[Any] | None:
        name, params = equation.primitive.name, equation.params
        if name == "threefry2x32":
            return list(threefry(*inputs))
        if name == "random_wrap" and _is_key(equation.outvars[0].aval):
            return [_words_of(inputs[0])]
        if not any(_is_key(var.aval) for var in equation.invars):
            return None
        values = list(map(self.split, inputs))
        key = values[0]
        if name in (*_MOVES, "select_n", "dynamic_slice", "materialize"):
            halves = [bind(equation, *(one[i] if isinstance(one, Words) else one for one in values)) for i in (0, 1)]
            return list(map(Words, *halves))
        if name == "random_unwrap":
            return [jnp.stack(key, -1)]
        if name == "random_fold_in":
            return [Words(*threefry(*key, 0, values[1]))]
        if not jax.threefry_partitionable.value or math.prod(params.get("shape", ())) >= 2**32:
            return None
        if name == "random_gamma" and not key.first.shape and jnp.size(values[1]):
            return self.inline(functools.partial(gamma, log_space=params["log_space"]), equation, values)
        if name == "random_split":
            return [_counted(key, params["shape"])]
        if name == "random_bits" and params["bit_width"] <= 32:
            first, second = _counted(key, params["shape"])
            bits = (first ^ second).astype(equation.outvars[0].aval.dtype)
            return [
                materialize(bits) if bits.shape else bits
            ]  # A core overlaps two short loops far better than one long one.
        return None


def _is_key(kind: Any) -> bool:
    return str(getattr(kind, "dtype", None)) == "key<fry>"


def _words_of(data: Any) -> Words:
    return Words(*(lax.index_in_dim(data, word, -1, keepdims=False) for word in (0, 1)))


def _counted(key: Words, shape: tuple[int, ...]) -> Words:
    """Each key's encryption of 0, 1, 2... laid out in `shape`."""
    counter = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    halves = (half.reshape(*half.shape, *[1] * len(shape)) if half.shape else half for half in key)
    return Words(*threefry(*halves, 0, counter))
