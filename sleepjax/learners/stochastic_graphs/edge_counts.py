"""Exp3-Edge's estimate of the graph: (1 + times that playing i revealed j) / (1 + plays of i with j awake)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.weights import seen_chances
from sleepjax.protocol.arrays import add_at, arms
from sleepjax.protocol.learner import Feedback, Problem
from sleepjax.protocol.windows import Body, gather, in_windows

_WINDOW = 64


class PairCounts(NamedTuple):
    """A count for every pair of arms."""

    edges: Array
    trials: Array  # a single column if no arm ever sleeps

    def add(self, last: Feedback, after: Array) -> "PairCounts":
        tried = last.awake if self.trials.shape[1] > 1 else jnp.ones(1)
        return PairCounts(add_at(self.edges, last.action, last.seen), add_at(self.trials, last.action, tried))

    def seen_chances(self, play: Array) -> Array:
        """play @ the estimated graph."""
        return seen_chances(play, self._graph)

    def revealed(self, values: Array) -> Array:
        """The estimated graph @ values."""
        return seen_chances(values, self._graph.T)

    @property
    def _graph(self) -> Array:
        return self.edges.astype(jnp.float32) * (1 / self.trials.astype(jnp.float32))


class ListedCounts(NamedTuple):
    """The same where no arm sleeps, with a count only for each of the `found` edges that have been seen so far."""

    sources: Array
    targets: Array
    hits: Array
    found: Array
    trials: Array

    def add(self, last: Feedback, after: Array) -> "ListedCounts":
        """Count a round. `after` was worked out from the old counts: waiting for it saves copying them."""
        size, room = len(self.trials), self.hits.size

        def look_up(row: Array, _: Array) -> tuple[Array, Array]:
            sources, targets = gather((self.sources, self.targets), row)
            return jnp.where(sources == last.action, targets, size), row * _WINDOW + arms(_WINDOW)

        places = self._each_row(look_up, jnp.full(size, room, jnp.int32))
        places, _ = lax.optimization_barrier((places, after))
        new = last.seen & (places == room)
        finishes = self.found + jnp.cumsum(new, dtype=jnp.int32)
        cells = jnp.divmod(jnp.where(new, finishes - 1, jnp.where(last.seen, places, room)), _WINDOW)
        return ListedCounts(
            self.sources.at[cells].set(last.action, mode="drop"),
            self.targets.at[cells].set(arms(size), mode="drop"),
            self.hits.at[cells].add(1, mode="drop"),
            finishes[-1],
            add_at(self.trials, last.action, 1),
        )

    def seen_chances(self, play: Array) -> Array:
        return self._product(play / self.trials.astype(jnp.float32), 1)

    def revealed(self, values: Array) -> Array:
        return self._product(values, -1) / self.trials.astype(jnp.float32)

    def _product(self, values: Array, direction: int) -> Array:
        """values @ (1 + the hits), or with a direction of -1, (1 + the hits) @ values."""

        def push(row: Array, _: Array) -> tuple[Array, Array]:
            origins, destinations = gather((self.sources, self.targets), row)[::direction]
            return destinations, gather(values, origins) * gather(self.hits, row).astype(jnp.float32)

        return values.sum() + self._each_row(push, jnp.zeros_like(values), add=True)

    def _each_row(self, body: Body, vector: Array, add: bool = False) -> Array:
        return in_windows(-(-self.found // _WINDOW), len(self.hits), body, vector, add)


def edge_counts(problem: Problem) -> PairCounts | ListedCounts:
    """The counts before round 1, listed if the graph is known to have few edges."""
    size = problem.num_arms
    if problem.max_edges is None or not problem.all_awake:
        return PairCounts(
            jnp.ones((size, size), jnp.int32), jnp.ones((size, 1 if problem.all_awake else size), jnp.int32)
        )
    nobody = jnp.full((-(-problem.max_edges // _WINDOW), _WINDOW), size, jnp.int32)
    return ListedCounts(nobody, nobody + 0, jnp.zeros_like(nobody), jnp.int32(0), jnp.ones(size, jnp.int32))
