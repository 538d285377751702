"""A graph of certain edges that differs from run to run, held as bits so that many runs' graphs stay in the cache."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import SMALL
from sleepjax.protocol.arrays import add_at, arms, take
from sleepjax.protocol.pytrees import pytree

_WORD = 32


@pytree
class BitGraph:
    """Like its matrix of 0s and 1s, it takes `vector @ graph` and `graph.diagonal()`."""

    words: Array  # edge (i, j) is bit i % 32 of entry (i // 32, j)

    @staticmethod
    def empty(size: int) -> "BitGraph":
        return BitGraph(jnp.zeros((-(-size // _WORD), size), jnp.uint32))

    def with_edges(self, arm: Array, ends: Array) -> "BitGraph":
        """Give `arm`, which has no edges yet, those to the flagged `ends`. An arm of -1 changes nothing."""
        return BitGraph(add_at(self.words, arm >> 5, jnp.where(ends, _bit(arm), 0)))

    def __rmatmul__(self, vector: Array) -> Array:
        total = jnp.zeros_like(vector)
        for arm, share in enumerate(vector):
            total += jnp.where(self.words[arm // _WORD] & jnp.uint32(1 << arm % _WORD) != 0, share, 0)
        return total

    def diagonal(self) -> Array:
        return edges_of(self).diagonal().astype(jnp.float32)


def compact(edges: Array) -> Any:
    """Boolean `edges` as a `BitGraph` at the sizes where that is faster, and otherwise as a matrix of floats.

    >>> graph = compact(jnp.tri(40, dtype=bool))
    >>> (jnp.ones(40) @ graph)[-3:].tolist(), int(leaving(graph, jnp.int32(33)).sum())
    ([3.0, 2.0, 1.0], 34)
    """
    size, count = len(edges), -(-len(edges) // _WORD)
    if not count * size <= SMALL < size**2:
        return edges.astype(jnp.float32)
    rows = jnp.pad(edges, ((0, -size % _WORD), (0, 0))).astype(jnp.uint32).reshape(count, _WORD, size)
    return BitGraph((rows * _bit(arms(_WORD))[None, :, None]).sum(1, dtype=jnp.uint32))


def leaving(graph: Any, arm: Array) -> Array:
    """Which arms `arm` reveals, in either form of `compact`."""
    if not isinstance(graph, BitGraph):
        return take(graph, arm) > 0
    return take(graph.words, arm >> 5) & _bit(arm) != 0


def edges_of(graph: Any) -> Array:
    """The inverse of `compact`."""
    if not isinstance(graph, BitGraph):
        return graph > 0
    size = graph.words.shape[1]
    bits = graph.words[:, None] & _bit(arms(_WORD))[None, :, None] != 0
    return bits.reshape(-1, size)[:size]


def _bit(arm: Any) -> Array:
    return jnp.uint32(1) << jnp.uint32(arm & (_WORD - 1))
