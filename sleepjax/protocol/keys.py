"""How one key becomes those of each draw, run, stream and round."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.tracing import is_key
from sleepjax.errors import InputError, check_count
from sleepjax.protocol.problem import RoundKeys
from sleepjax.protocol.randomness import words, words_on_host

Key = int | Array | np.ndarray  # a whole number, a JAX key, or its two words
_STREAMS = len(RoundKeys._fields) - 1
STREAM_WORDS = 2 * _STREAMS


def key_words(key: Key) -> Any:
    """The two 32-bit words of a whole number or a JAX key. The number n stands for `jax.random.key(n)`."""
    if np.ndim(key) == 0 and not (isinstance(key, jax.Array) and is_key(key)):
        if isinstance(key, jax.core.Tracer):
            return jax.random.key_data(jax.random.key(key, impl="threefry2x32"))
        return np.array(divmod(check_count("key", key, 0, 2**64 - 1), 2**32), np.uint32)
    data = jax.random.key_data(key) if isinstance(key, jax.Array) else np.asarray(key)
    if data.shape != (2,) or data.dtype != np.uint32:
        raise InputError("key must be a whole number or one key from jax.random.key with the default generator.")
    return data


def as_key(data: ArrayLike) -> Array:
    return jax.random.wrap_key_data(jnp.asarray(data), impl="threefry2x32")


def run_key(key: Key, draw: ArrayLike, seed: ArrayLike) -> Array:
    """The key that `simulate(..., key=key)` gives to this draw and seed, to repeat that run with `rollout`."""
    return as_key(jnp.stack(words(as_key(key_words(key)), seed, draw)))


def draw_rng(key: Key, index: int, part: int) -> np.random.Generator:
    """The host's generator for one part of draw number `index`, such as its means or its graph."""
    return np.random.default_rng([*np.asarray(key_words(key)).tolist(), index, part])


def streams_of(key: Key) -> list[Array]:
    """A run's random streams, as the two words of each one's key."""
    first, second = words(as_key(key_words(key)), jnp.arange(_STREAMS))
    return [word[stream] for stream in range(_STREAMS) for word in (first, second)]


def streams_on_host(key: np.ndarray, draws: np.ndarray, seeds: np.ndarray) -> list[np.ndarray]:
    """`streams_of(run_key(key, draw, seed))` for vectors of draws and seeds, in NumPy, so that nothing is compiled."""
    runs = words_on_host(key[:1], key[1:], seeds, draws)
    first, second = words_on_host(*runs, np.arange(_STREAMS)[:, None], np.zeros(1))
    return [word[stream] for stream in range(_STREAMS) for word in (first, second)]


def round_keys(streams: Sequence[Array], t: Array) -> RoundKeys:
    """The keys of round `t`. Threefry's outputs under neighbouring keys are independent, so adding `t` suffices."""
    pairs = zip(streams[::2], streams[1::2], strict=True)
    return RoundKeys(t, *(as_key(jnp.stack([first, second + t.astype(jnp.uint32)])) for first, second in pairs))
