"""Which edges of the feedback graph are there in a round. Only those that are asked for are drawn.

Inside a run, a graph's edge probabilities have one of two forms:

- a matrix, whose entry (i, j) is the probability that playing i reveals j. It is boolean if every edge is certain;
- a `SparseGraph`, which holds the same matrix as adjacency lists, if it is large and has few edges.

Either has a leading axis if each awake set has its own graph, and `None` stands for bandit feedback. Referees read
them only through `RoundGraph`, which adds the round's random key.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.compiler.primitives import SMALL, materialize
from sleepjax.protocol.arrays import arms, pack, take, unpack
from sleepjax.protocol.axes import Settings
from sleepjax.protocol.learner import SelfLoops
from sleepjax.protocol.randomness import bernoulli, coin, coins
from sleepjax.protocol.sparse import MAX_DENSE_ARMS, Rows, Sightings, SparseGraph
from sleepjax.protocol.windows import gather, in_windows

Graph = Array | np.ndarray | SparseGraph | None


class GraphProcess(Settings):
    """Base of feedback graphs that change with time. Subclass it under `@sj.pytree`, and define `probabilities`."""

    def probabilities(self, key: Array, t: Array) -> Array:
        """Round `t`'s K x K matrix of the chances that playing i reveals j. A boolean matrix is taken as it is."""
        raise NotImplementedError(f"{type(self).__name__} must define probabilities(key, t).")


class RoundGraph(NamedTuple):
    """One round's realised graph. Edge (i, j) has its own random number, in whichever form it is held or asked for.

    Attributes:
        graph: the edge probabilities. The rows of several awake sets' graphs follow one another: (sets x K, K).
        first_row: where the graph of this round's awake set starts.
        bits: the same rows from `row_bits`, if they have been made.
    """

    graph: Graph
    num_arms: int
    key: Array
    first_row: Array | int = 0
    bits: Array | None = None

    @staticmethod
    def of(
        graph: Graph, num_arms: int, key: Array, awake_set: Array | None = None, bits: Array | None = None
    ) -> "RoundGraph":
        if graph is None:
            return RoundGraph(None, num_arms, key)
        first_row = awake_set * num_arms if graph.ndim == 3 and awake_set is not None else 0
        rows = graph if isinstance(graph, SparseGraph) else graph.reshape(-1, num_arms)
        return RoundGraph(rows, num_arms, key, first_row, bits)

    def revealed_by(self, arm: Array) -> Array:
        """A flag for each arm that playing `arm` reveals. On a sparse graph, `sightings` is far quicker."""
        if self.graph is None:
            return arms(self.num_arms) == arm
        if self.bits is not None:
            return unpack(take(self.bits, self.first_row + arm), self.num_arms) & (arm >= 0)
        chances = take(self.graph, self.first_row + arm)
        there = chances if chances.dtype == bool else coins(self.key, chances, arm)
        return there & (arm >= 0)

    def sightings(self, arm: Array, awake: Array | None, losses_of: Callable[[Array], Array]) -> Sightings:
        """On a sparse graph: the `awake` arms (None for all) that `arm` reveals. Only their losses are drawn."""
        assert isinstance(self.graph, SparseGraph)
        rows, size = self.graph.leaving, self.num_arms
        first, count = rows.span(jnp.where(arm >= 0, self.first_row + arm, len(rows.firsts)))

        def list_piece(piece: Array, _: object) -> tuple[Array, tuple[Array, Array]]:
            ends, chances = rows.piece(first + piece)
            ends = materialize(ends.astype(jnp.int32))
            seen = (ends < size) & (True if awake is None else gather(awake, ends))
            seen &= True if chances is None else self._flip(chances, arm, ends)
            return piece[None], (jnp.where(seen, ends, size)[None], jnp.where(seen, losses_of(ends), 0)[None])

        shape = rows.longest, rows.ends.shape[1]
        nobody = jnp.full(shape, size, jnp.int32), jnp.zeros(shape, jnp.float32)
        found = Sightings(*in_windows(count, rows.longest, list_piece, nobody), count, size)
        # Gaps in the list would tell the learner of edges that it has not seen.
        return found if awake is None and rows.chances is None else found.without_gaps()

    def has_loop(self, arm: Array) -> Array:
        """Whether playing `arm` reveals its own loss."""
        if self.graph is None:
            return arm >= 0
        if isinstance(self.graph, SparseGraph):
            chance = take(self.graph.loops.ravel(), self.first_row + arm)
            there = chance > 0 if self.graph.leaving.chances is None else self._flip(chance, arm, arm)
            return there & (arm >= 0)
        chance = take(self.graph.ravel(), (self.first_row + arm) * self.num_arms + arm)
        there = chance if chance.dtype == bool else coin(self.key, chance, arm, self.num_arms, arm)
        return materialize((there & (arm >= 0)).astype(jnp.int32)) > 0

    def probabilities(self) -> Array:
        """The round's K x K matrix of edge probabilities, which is boolean if all edges are certain."""
        if self.graph is None:
            return jnp.eye(self.num_arms, dtype=bool)
        if isinstance(self.graph, SparseGraph):
            return self.graph.toarray(self.first_row)
        return jax.lax.dynamic_slice_in_dim(self.graph, self.first_row, self.num_arms)

    def realised(self, allow_sparse: bool, shown: Array | bool = True) -> Array | SparseGraph:
        """All the edges that are there, or none unless `shown`. One sparse graph stays so, if that is allowed."""
        if allow_sparse and isinstance(self.graph, SparseGraph) and self.graph.ndim == 2:
            return self._realised_lists(self.graph, shown)
        chances = self.probabilities()
        there = chances if chances.dtype == bool else coins(self.key, chances, arms(self.num_arms)[:, None])
        return there & shown

    def _realised_lists(self, graph: SparseGraph, shown: Array | bool) -> SparseGraph:
        size = self.num_arms

        def realise(rows: Rows, entering: bool) -> Rows:
            owners, ends = jnp.broadcast_arrays(rows.owners[:, None], rows.ends.astype(jnp.int32))
            sources, targets = (ends, owners) if entering else (owners, ends)
            there = shown if rows.chances is None else shown & self._flip(rows.chances, sources, targets)
            return dataclasses.replace(rows, ends=jnp.where(there, rows.ends, size), chances=None)

        loops = shown & self._flip(graph.loops, arms(size), arms(size))
        return SparseGraph(realise(graph.leaving, False), realise(graph.T.leaving, True), loops.astype(jnp.float32))

    def _flip(self, chances: Array | np.ndarray, sources: Array, targets: Array) -> Array:
        """Whether each of these edges of a sparse graph is there."""
        chances = jnp.asarray(chances)
        if self.num_arms > MAX_DENSE_ARMS:  # numbering the pairs as a matrix does would overflow
            return bernoulli(self.key, chances, targets, sources)
        return coin(self.key, chances, targets, self.num_arms, sources)


def row_bits(graph: Graph | GraphProcess) -> Array | None:
    """A small boolean matrix's rows as bits, which are quicker to fetch. They are made once, before the first round."""
    if graph is None or isinstance(graph, GraphProcess | SparseGraph) or graph.dtype != bool or graph.shape[-1] > SMALL:
        return None
    return pack(graph.reshape(-1, graph.shape[-1]))


def hidden_arm_of(graph: Graph | GraphProcess) -> int | None:
    """An arm that no play reveals, if this is one graph that is still on the host."""
    if graph is None or isinstance(graph, GraphProcess) or graph.ndim != 2:
        return None
    if isinstance(graph, SparseGraph):
        ends = np.asarray(graph.leaving.ends)
        is_seen = np.isin(np.arange(len(graph)), ends[ends < len(graph)])
    else:
        is_seen = np.asarray(graph).any(0)
    return None if is_seen.all() else int(is_seen.argmin())


def self_loops_of(graph: Graph | GraphProcess) -> SelfLoops:
    """What can be promised of the self-loops of a graph that is still on the host."""
    if graph is None:
        return "certain"
    if isinstance(graph, GraphProcess):
        return "unknown"
    loops = graph.loops if isinstance(graph, SparseGraph) else graph.diagonal(0, -2, -1)
    if loops.min() > 0:
        return "certain" if loops.min() == 1 else "faulty"
    return "missing" if graph.ndim == 2 else "unknown"  # an awake set's graph needs no loops on its sleepers
