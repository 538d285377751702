"""Sets of arms as Python integers, which makes small searches far quicker than starting a solver."""

from collections.abc import Iterator

import numpy as np


def row_sets(matrix: np.ndarray) -> list[int]:
    """Each row of a boolean matrix as the set of its true columns."""
    return [int.from_bytes(row, "little") for row in map(bytes, np.packbits(matrix, axis=1, bitorder="little"))]


def first(bits: int) -> int:
    """The least member of a set that is not empty."""
    return (bits & -bits).bit_length() - 1


def members(bits: int) -> Iterator[int]:
    """The members of a set, ascending."""
    while bits:
        low = bits & -bits
        yield low.bit_length() - 1
        bits ^= low


def neighbour_sets(joined: np.ndarray) -> tuple[list[int], list[int]]:
    """A symmetric matrix's arms by rising degree, and in that numbering their neighbours, themselves left out."""
    order = np.argsort(joined.sum(axis=1) - joined.diagonal(), kind="stable")
    ordered = joined.take(order, axis=0).take(order, axis=1)
    np.fill_diagonal(ordered, False)
    return order.tolist(), row_sets(ordered)


def grow_clique(neighbours: list[int], allowed: int) -> int:
    """A maximal clique within `allowed`, built by taking the least arm that fits."""
    clique = 0
    while allowed:
        low = allowed & -allowed
        clique |= low
        allowed &= neighbours[low.bit_length() - 1]
    return clique


def greedy_cliques(neighbours: list[int], arms: int) -> Iterator[int]:
    """A partition of `arms` into cliques."""
    while arms:
        clique = grow_clique(neighbours, arms)
        yield clique
        arms ^= clique


def components(neighbours: list[int], arms: int) -> Iterator[int]:
    """The connected components of the graph on `arms`."""
    while arms:
        component = frontier = arms & -arms
        while frontier:
            reached = 0
            for arm in members(frontier):
                reached |= neighbours[arm]
            frontier = reached & arms & ~component
            component |= frontier
        yield component
        arms ^= component
