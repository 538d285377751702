"""Which edges of the feedback graph are there in a round. Only those that are asked for are drawn."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import SMALL, materialize
from sleepjax.protocol.arrays import arms, pack, take, unpack
from sleepjax.protocol.axes import Settings
from sleepjax.protocol.learner import SelfLoops
from sleepjax.protocol.randomness import bernoulli, coin, coins
from sleepjax.protocol.sparse import MAX_DENSE_ARMS, Rows, Sightings, SparseGraph
from sleepjax.protocol.windows import gather, in_windows


class GraphProcess(Settings):
    """Base of feedback graphs that change with time. Subclass it under `@sj.pytree`, and define `probabilities`."""

    def probabilities(self, key: Array, t: Array) -> Array:
        """Round `t`'s K x K matrix of the chances that playing i reveals j. A boolean matrix is taken as it is."""
        raise NotImplementedError(f"{type(self).__name__} must define probabilities(key, t).")


class Edges(NamedTuple):
    """One round's graph. Edge (i, j) has its own random number, whichever way it is asked for."""

    rows: Array | None  # the chances, or None for bandit feedback
    packed: Array | None  # from `packed_rows`
    first_row: Any  # where this round's graph starts, when each awake set has its own
    key: Array
    num_arms: int

    def leaving(self, arm: Array) -> Array:
        if self.rows is None:
            return arms(self.num_arms) == arm
        if self.packed is not None:
            return unpack(take(self.packed, self.first_row + arm), self.num_arms) & (arm >= 0)
        chances = take(self.rows, self.first_row + arm)
        return (chances if chances.dtype == bool else coins(self.key, chances, arm)) & (arm >= 0)

    def loop(self, arm: Array) -> Array:
        if self.rows is None:
            return arm >= 0
        chance = take(self.rows.ravel(), (self.first_row + arm) * self.num_arms + arm)
        there = chance if chance.dtype == bool else coin(self.key, chance, arm, self.num_arms, arm)
        return materialize((there & (arm >= 0)).astype(jnp.int32)) > 0

    def chances(self) -> Array:
        if self.rows is None:
            return jnp.eye(self.num_arms, dtype=bool)
        return jax.lax.dynamic_slice_in_dim(self.rows, self.first_row, self.num_arms)

    def matrix(self) -> Array:
        chances = self.chances()
        return chances if chances.dtype == bool else coins(self.key, chances, arms(self.num_arms)[:, None])


class SparseEdges(NamedTuple):
    """`Edges` for a `SparseGraph`. They are the same edges as its matrix would have."""

    graph: SparseGraph
    first_row: Any
    key: Array

    def sightings(self, arm: Array, awake: Array | None, losses_of: Callable[[Array], Array]) -> Sightings:
        """The arms that `arm` reveals and that are `awake` (None for all), and their losses. Only these are drawn."""
        rows, size = self.graph.leaving, len(self.graph)
        first, count = rows.span(jnp.where(arm >= 0, self.first_row + arm, len(rows.firsts)))

        def listed(piece: Array, _: Any) -> tuple[Array, Any]:
            ends, chances = rows.piece(first + piece)
            ends = materialize(ends.astype(jnp.int32))
            seen = (ends < size) & (True if awake is None else gather(awake, ends))
            seen &= True if chances is None else self._there(chances, arm, ends)
            return piece[None], (jnp.where(seen, ends, size)[None], jnp.where(seen, losses_of(ends), 0)[None])

        shape = rows.longest, rows.ends.shape[1]
        blank = jnp.full(shape, size, jnp.int32), jnp.zeros(shape, jnp.float32)
        found = Sightings(*in_windows(count, rows.longest, listed, blank), count, size)
        return found if awake is None and rows.chances is None else _without_gaps(found)

    def loop(self, arm: Array) -> Array:
        chance = take(self.graph.loops.ravel(), self.first_row + arm)
        return (chance > 0 if self.graph.leaving.chances is None else self._there(chance, arm, arm)) & (arm >= 0)

    def chances(self) -> Array:
        return self.graph.toarray(self.first_row)

    def matrix(self) -> Array:
        return Edges(self.chances(), None, 0, self.key, len(self.graph)).matrix()

    def lists(self, shown: Array) -> SparseGraph:
        """`matrix` as a graph of certain edges, or of none unless `shown`."""
        size, graph = len(self.graph), self.graph

        def realised(rows: Rows, entering: bool) -> Rows:
            ends = jnp.broadcast_arrays(rows.owners[:, None], rows.ends.astype(jnp.int32))
            there = shown if rows.chances is None else shown & self._there(rows.chances, *ends[:: 1 - 2 * entering])
            return dataclasses.replace(rows, ends=jnp.where(there, rows.ends, size), chances=None)

        loops = shown & self._there(graph.loops, arms(size), arms(size))
        return SparseGraph(realised(graph.leaving, False), realised(graph.T.leaving, True), loops.astype(jnp.float32))

    def _there(self, chances: Array, sources: Array, targets: Array) -> Array:
        if len(self.graph) > MAX_DENSE_ARMS:  # numbering the pairs as a matrix does would overflow
            return bernoulli(self.key, chances, targets, sources)
        return coin(self.key, chances, targets, len(self.graph), sources)


def _without_gaps(found: Sightings) -> Sightings:
    """The list closed up, since its gaps would tell the learner of edges that it has not seen."""
    shape, size = found.arms.shape, found.num_arms
    counts = (found.arms < size).sum(1, dtype=jnp.int32)
    starts = jnp.cumsum(counts, dtype=jnp.int32) - counts

    def moved(row: Array, _: Any) -> tuple[Array, Any]:
        some, losses, start = gather((found.arms, found.losses, starts), row)
        return jnp.where(some < size, start + jnp.cumsum(some < size, dtype=jnp.int32) - 1, found.arms.size), (
            some,
            losses,
        )

    blank = jnp.full(found.arms.size, size, jnp.int32), jnp.zeros(found.arms.size, jnp.float32)
    some, losses = in_windows(found.count, shape[0], moved, blank)
    return Sightings(some.reshape(shape), losses.reshape(shape), -(-counts.sum(dtype=jnp.int32) // shape[1]), size)


def edges_of(graph: Any, packed: Array | None, num_arms: int, key: Array, region: Any) -> Edges | SparseEdges:
    """The round's edges, from one graph or from one for each awake set."""
    first_row = region * num_arms if getattr(graph, "ndim", 2) == 3 else 0
    if isinstance(graph, SparseGraph):
        return SparseEdges(graph, first_row, key)
    return Edges(None if graph is None else graph.reshape(-1, num_arms), packed, first_row, key, num_arms)


def self_loops_of(graph: Any) -> SelfLoops:
    """What can be promised of the self-loops of a graph that is still on the host."""
    if graph is None or isinstance(graph, GraphProcess):
        return "certain" if graph is None else "unknown"
    loops = graph.loops if isinstance(graph, SparseGraph) else graph.diagonal(0, -2, -1)
    if loops.min() > 0:
        return "certain" if loops.min() == 1 else "faulty"
    return "missing" if graph.ndim == 2 else "unknown"  # an awake set's graph needs no loops on its sleepers


def packed_rows(graph: Any) -> Array | None:
    """A small fixed graph's rows as bits."""
    if graph is None or isinstance(graph, GraphProcess | SparseGraph) or graph.dtype != bool or graph.shape[-1] > SMALL:
        return None
    return pack(graph.reshape(-1, graph.shape[-1]))
