"""Bounds for graphs too large to search, in time that grows with the edges.

Each stops after `STEPS` choices and finishes crudely, so its time is limited and its result is the same on any machine.
"""

import heapq
from typing import TYPE_CHECKING

import numpy as np

from sleepjax.graphs.matrices import Adjacency, to_csr

if TYPE_CHECKING:
    from scipy.sparse import csr_array

STEPS = 300_000


def _row(rows: "csr_array", index: int) -> np.ndarray:
    return rows.indices[rows.indptr[index] : rows.indptr[index + 1]]


def _by_degree(joined: "csr_array") -> np.ndarray:
    return np.argsort(np.diff(joined.indptr), kind="stable")


def independent_arms(joined: Adjacency) -> list[int]:
    """Arms with no edge between them in a symmetric graph, taken by rising degree."""
    joined = to_csr(joined)
    free = np.ones(joined.shape[0], bool)
    chosen = []
    for arm in _by_degree(joined)[:STEPS].tolist():
        if free[arm]:
            chosen.append(arm)
            free[_row(joined, arm)] = False
    return sorted(chosen)


def clique_leaders(joined: Adjacency) -> np.ndarray:
    """A partition of a symmetric graph into cliques, as the arm from which each arm's clique was grown."""
    joined = to_csr(joined)
    order = _by_degree(joined)
    joined = to_csr(joined[order][:, order])
    free = np.ones(len(order), bool)
    leaders = np.arange(len(order))
    for arm in range(min(len(order), STEPS)):
        if not free[arm]:
            continue
        free[arm] = False
        around = _row(joined, arm)
        fitting = set(around[free[around]].tolist())
        while fitting:
            other = min(fitting)
            fitting.remove(other)
            free[other] = False
            leaders[other] = arm
            fitting.intersection_update(_row(joined, other).tolist())
    return order[leaders][np.argsort(order)]


def covering_rows(matrix: Adjacency, costs: np.ndarray) -> np.ndarray:
    """Greedy set cover: rows that hold every column, taken by their cost for each column that they add."""
    covers = to_csr(matrix)
    needed = np.ones(covers.shape[1], bool)
    chosen = np.zeros(len(costs), bool)
    gains = np.diff(covers.indptr)
    useful = np.flatnonzero(gains)
    prices = costs[useful] / gains[useful]
    first = np.argsort(prices, kind="stable")[:STEPS]
    heap = list(zip(prices[first].tolist(), useful[first].tolist(), strict=True))
    for _ in range(STEPS):
        if not heap:
            break
        price, row = heapq.heappop(heap)
        if not (gain := np.count_nonzero(needed[_row(covers, row)])):
            continue
        if costs[row] / gain > price:  # prices only rise, so they are refreshed when they come up
            heapq.heappush(heap, (float(costs[row] / gain), row))
        else:
            chosen[row] = True
            needed[_row(covers, row)] = False
    if needed.any():  # each column that is left takes the row with the best price now
        rest = covers[:, needed]
        worth = np.diff(rest.indptr) / np.where(costs > 0, costs, 1)
        chosen[(rest * worth[:, None]).tocsc().argmax(axis=0)] = True
    return np.flatnonzero(chosen)
