"""A deterministic graph that differs from run to run, held as bits so that many runs' graphs stay in the cache."""

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import SMALL
from sleepjax.protocol.arrays import add_at, arms, take
from sleepjax.protocol.pytrees import pytree

_WORD = 32  # bits; `arm >> 5` is `arm // _WORD`, without the steps that a traced division takes


@pytree
class BitGraph:
    """Like its matrix of 0s and 1s, it takes `vector @ graph` and `graph.diagonal()`.

    Attributes:
        words: uint32 (ceil(K / 32), K). Edge (i, j) is bit i % 32 of entry (i // 32, j).
    """

    words: Array

    @staticmethod
    def empty(size: int) -> "BitGraph":
        return BitGraph(jnp.zeros((_num_words(size), size), jnp.uint32))

    def with_edges(self, arm: Array, targets: Array) -> "BitGraph":
        """Give `arm`, which has no edges yet, an edge to each arm in the mask. An arm of -1 changes nothing."""
        return BitGraph(add_at(self.words, arm >> 5, jnp.where(targets, _bit(arm), 0)))

    def __rmatmul__(self, vector: Array) -> Array:
        total = jnp.zeros_like(vector)
        for arm, value in enumerate(vector):
            row = self.words[arm // _WORD] & jnp.uint32(1 << arm % _WORD) != 0
            total += jnp.where(row, value, 0)
        return total

    def diagonal(self) -> Array:
        return adjacency_matrix(self).diagonal().astype(jnp.float32)


CompactGraph = BitGraph | Array  # what `compact` returns


def compact(edges: Array) -> CompactGraph:
    """A boolean matrix as a `BitGraph` at the sizes where that is faster, and otherwise as a matrix of floats.

    >>> graph = compact(jnp.tri(40, dtype=bool))
    >>> (jnp.ones(40) @ graph)[-3:].tolist(), int(out_neighbours(graph, jnp.int32(33)).sum())
    ([3.0, 2.0, 1.0], 34)
    """
    size = len(edges)
    if not _num_words(size) * size <= SMALL < size**2:
        return edges.astype(jnp.float32)
    rows = jnp.pad(edges, ((0, -size % _WORD), (0, 0))).astype(jnp.uint32).reshape(-1, _WORD, size)
    return BitGraph((rows * _bit(arms(_WORD))[None, :, None]).sum(1, dtype=jnp.uint32))


def adjacency_matrix(graph: CompactGraph) -> Array:
    """The boolean (K, K) matrix: the inverse of `compact`."""
    if not isinstance(graph, BitGraph):
        return graph > 0
    size = graph.words.shape[1]
    bits = graph.words[:, None] & _bit(arms(_WORD))[None, :, None] != 0
    return bits.reshape(-1, size)[:size]


def out_neighbours(graph: CompactGraph, arm: Array) -> Array:
    """A mask of the arms that `arm` reveals."""
    if not isinstance(graph, BitGraph):
        return take(graph, arm) > 0
    return take(graph.words, arm >> 5) & _bit(arm) != 0


def _num_words(size: int) -> int:
    return -(-size // _WORD)


def _bit(arm: Array) -> Array:
    return jnp.uint32(1) << jnp.uint32(arm & (_WORD - 1))
