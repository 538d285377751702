"""Which edges of the feedback graph are there in a round. Only those that are asked for are drawn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError
from sleepjax.protocol.arrays import SMALL, arms, once, pack, take, unpack
from sleepjax.protocol.axes import Settings
from sleepjax.protocol.randomness import coin, coins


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

    @staticmethod
    def of(graph: Any, packed: Array | None, num_arms: int, key: Array, t: Array, region: Array | None) -> "Edges":
        if isinstance(graph, GraphProcess):
            graph = jnp.asarray(graph.probabilities(jax.random.fold_in(key, 0), t))
            if graph.shape != (num_arms, num_arms):
                raise InputError(f"The graph process gives shape {graph.shape}, but the losses have {num_arms} arms.")
        if graph is None or graph.ndim == 2:
            return Edges(graph, packed, 0, key, num_arms)
        assert region is not None
        return Edges(graph.reshape(-1, num_arms), packed, region * num_arms, key, num_arms)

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
        return once((there & (arm >= 0)).astype(jnp.int32)) > 0

    def matrix(self) -> Array:
        if self.rows is None:
            return jnp.eye(self.num_arms, dtype=bool)
        chances = jax.lax.dynamic_slice_in_dim(self.rows, self.first_row, self.num_arms)
        return chances if chances.dtype == bool else coins(self.key, chances, arms(self.num_arms)[:, None])


def packed_rows(graph: Any) -> Array | None:
    """A small fixed graph's rows as bits."""
    if graph is None or isinstance(graph, GraphProcess) or graph.dtype != bool or graph.shape[-1] > SMALL:
        return None
    return pack(graph.reshape(-1, graph.shape[-1]))
