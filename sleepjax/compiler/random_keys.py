"""The half of `Simplify` that turns `jax.random` into plain arithmetic, which gives the same bits.

A key of JAX's default generator is held as its two words. Other generators are left to JAX.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn

from sleepjax.compiler.interpreter import Rewriter, Value, bind, type_of
from sleepjax.compiler.primitives import materialize, threefry

# Operations that only move keys about, and so can be done to each word.
_MOVES = "slice squeeze reshape broadcast_in_dim transpose concatenate stack unstack split select_n dynamic_slice"
_WORD_BY_WORD = (*_MOVES.split(), "materialize")


class Words(NamedTuple):
    """An array of keys, as two uint32 arrays of its shape."""

    first: Array
    second: Array


class KeysAsWords(Rewriter):
    def split(self, value: Value) -> Value:
        if isinstance(value, Words) or not _is_key(jax.typeof(value)):
            return value
        return _words_of(random.key_data(value))

    def join(self, value: Value) -> Array:
        return random.wrap_key_data(jnp.stack(value, -1), impl="threefry2x32") if isinstance(value, Words) else value

    def replace(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value] | None:
        name, params = equation.primitive.name, equation.params
        if name == "threefry2x32":
            return list(threefry(*inputs))
        if name == "random_wrap" and _is_key(type_of(equation.outvars[0])):
            return [_words_of(inputs[0])]
        if not any(_is_key(type_of(var)) for var in equation.invars):
            return None
        values = list(map(self.split, inputs))
        key = values[0]
        if name in _WORD_BY_WORD:
            firsts = bind(equation, *(one.first if isinstance(one, Words) else one for one in values))
            seconds = bind(equation, *(one.second if isinstance(one, Words) else one for one in values))
            return list(map(Words, firsts, seconds))
        if name == "random_unwrap":
            return [jnp.stack(key, -1)]
        if name == "random_fold_in":
            return [Words(*threefry(key.first, key.second, 0, values[1]))]
        if not jax.threefry_partitionable.value or math.prod(params.get("shape", ())) >= 2**32:
            return None  # JAX then numbers its counters in another way.
        if name == "random_gamma" and not key.first.shape and jnp.size(values[1]):
            return self.inline(functools.partial(_gamma, log_space=params["log_space"]), equation, values)
        if name == "random_split":
            return [_counted(key, params["shape"])]
        if name == "random_bits" and params["bit_width"] <= 32:
            first, second = _counted(key, params["shape"])
            bits = (first ^ second).astype(type_of(equation.outvars[0]).dtype)
            # A core runs two short loops, the generator's and its user's, far better than one long one.
            return [materialize(bits) if bits.shape else bits]
        return None


def _is_key(kind: ShapedArray) -> bool:
    return str(getattr(kind, "dtype", None)) == "key<fry>"


def _words_of(data: Array) -> Words:
    return Words(*(lax.index_in_dim(data, word, -1, keepdims=False) for word in (0, 1)))


def _counted(key: Words, shape: tuple[int, ...]) -> Words:
    """Each key's words for the counters 0, 1, 2 and so on, laid out in `shape`."""
    counter = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    first, second = (word.reshape(*word.shape, *[1] * len(shape)) if word.shape else word for word in key)
    return Words(*threefry(first, second, 0, counter))


class _ProposalKeys(NamedTuple):
    later: Array  # for the next proposal, if the test refuses this one
    normal: Array
    test: Array

    @staticmethod
    def of(key: Array) -> "_ProposalKeys":
        return _ProposalKeys(*(random.fold_in(key, part) for part in range(3)))  # the keys that `split` gives

    @staticmethod
    def first(key: Array) -> "_ProposalKeys":
        return _ProposalKeys.of(random.fold_in(key, 0))


def _gamma(key: Array, alpha: Array, log_space: bool) -> Array:
    """`jax.random.gamma` or `loggamma`, on which JAX's Beta, Dirichlet and t rest, with JAX's keys and arithmetic.

    JAX repeats every entry's work until all are accepted. Here all get one proposal, and the few that are refused are
    drawn again one at a time.

    Reference: Marsaglia and Tsang 2000, A Simple Method for Generating Gamma Variables.
    """
    shape, alpha = alpha.shape, alpha.ravel()
    d = jnp.where(alpha >= 1, alpha, alpha + 1) - 1 / 3
    keys = random.split(key, len(d))

    def redraw_one(cubes: Array) -> Array:
        entry = (cubes < 0).argmax()
        own_d = lax.dynamic_index_in_dim(d, entry, keepdims=False, allow_negative_indices=False)
        start = _ProposalKeys.first(random.fold_in(key, entry)), -jnp.ones_like(own_d)
        _, cube = lax.while_loop(lambda last: last[1] < 0, lambda last: _propose(last[0], own_d), start)
        return cubes.at[entry].set(cube, mode="drop", wrap_negative_indices=False)

    cubes = jax.vmap(lambda key, d: _propose(_ProposalKeys.first(key), d)[1])(keys, d)
    cubes = lax.while_loop(lambda cubes: (cubes < 0).any(), redraw_one, cubes)

    draw = random.exponential if log_space else random.uniform  # A shape below 1 was drawn as that shape plus 1.
    extra = jax.vmap(lambda key: draw(random.fold_in(key, 1), dtype=alpha.dtype))(keys)
    if log_space:
        draws = jnp.log(d) + jnp.log(cubes) - jnp.where((alpha >= 1) | (extra == 0), 0, extra * (1 / alpha))
    else:
        draws = d * cubes * jnp.where(alpha >= 1, 1, (1 - extra) ** (1 / alpha))
    return draws.reshape(shape)


def _propose(keys: _ProposalKeys, d: Array) -> tuple[_ProposalKeys, Array]:
    """The keys of the next proposal, and this one's cube, which is -1 if it is refused."""
    x = random.normal(random.fold_in(keys.normal, 1), dtype=d.dtype)
    v = 1 + x * (jnp.asarray(1 / 3, d.dtype) / jnp.sqrt(d))
    square, cube = x * x, v * v * v
    u = random.uniform(keys.test, dtype=d.dtype)
    refused = (u >= 1 - 0.0331 * (square * square)) & (jnp.log(u) >= square * 0.5 + d * (1 - cube + jnp.log(cube)))
    again = keys._replace(normal=random.fold_in(keys.normal, 0))  # A v that is not positive is not even tested.
    following = jax.tree.map(lambda *pair: lax.select(v <= 0, *pair), again, _ProposalKeys.of(keys.later))
    return following, jnp.where((v <= 0) | refused, -1, cube)
