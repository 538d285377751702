"""The built-in graph families. Any setting may be `sj.over(...)`.

Those that take `self_loops` have them unless it is False.

To make many small graphs at once, `problems` passes `ErdosRenyi` and `Geometric` (also inside `Stochastic`) an `rng`
whose `random` has a leading axis of draws. They then return a stack of matrices, so they index from the last axis.
"""

import dataclasses
import math
import random
from collections.abc import Hashable, Sequence, Sized
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_choice, check_count, check_numbers
from sleepjax.graphs.base import Family, as_family, by_labels
from sleepjax.graphs.matrices import (
    ALWAYS_DENSE_ARMS,
    MAX_ARMS,
    SPARSE_DENSITY,
    Adjacency,
    check_matrix,
    check_size,
    dense,
    dense_or_sparse,
    from_edges,
    from_ranges,
    is_sparse,
    suits_sparse,
    with_loops,
)

MAX_DIMENSIONS = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class FaultyBandit(Family):
    """Each arm reveals only itself, and only with probability `eps`: a number, or one per arm."""

    eps: Any
    random = False

    def check(self) -> None:
        super().check()
        eps = check_numbers("eps", self.eps, 0, 1, ndim=(0, 1))
        if eps.ndim:
            self._fix_size(len(eps))

    def matrix(self, num_arms: int, rng: np.random.Generator) -> Adjacency:
        arms = np.arange(self.size(num_arms))
        return from_edges(len(arms), arms, arms, np.asarray(self.eps, np.float32))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RevealingArm(Family):
    """Arm number `arm` reveals every arm, itself included, and the others reveal nothing."""

    arm: int = 0
    random = False

    def check(self) -> None:
        super().check()
        check_count("The revealing arm", self.arm, low=0, high=(self.num_arms or MAX_ARMS) - 1)

    def matrix(self, num_arms: int, rng: np.random.Generator) -> Adjacency:
        size = self.size(num_arms)
        arm = check_count("The revealing arm", self.arm, low=0, high=size - 1)
        return from_ranges(size, 0, np.where(np.arange(size) == arm, size, 0))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class AppleTasting(RevealingArm):
    """Two arms: tasting (arm 0) reveals both losses, and shipping reveals none."""

    def check(self) -> None:
        self._fix_size(2)
        super().check()


@dataclasses.dataclass(frozen=True, eq=False)
class LooplessClique(Family):
    """Each arm reveals every arm but itself."""

    random = False

    def matrix(self, num_arms: int, rng: np.random.Generator) -> Adjacency:
        size = self.size(num_arms)
        return from_ranges(size, np.arange(size) + 1, size - 1)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _WithOptionalLoops(Family):
    """A family that lays out the edges between different arms, and leaves the diagonal to `self_loops`."""

    self_loops: bool = True

    def check(self) -> None:
        super().check()
        check_choice("self_loops", self.self_loops, (True, False))

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        raise NotImplementedError

    def matrix(self, num_arms: int, rng: np.random.Generator) -> Adjacency:
        return with_loops(self._edges(self.size(num_arms), rng), bool(self.self_loops))


@dataclasses.dataclass(frozen=True, eq=False)
class Full(_WithOptionalLoops):
    """Full information: each arm reveals every arm."""

    random = False

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        return from_ranges(size, 0, size)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Star(_WithOptionalLoops):
    """Arm 0 reveals every arm. The others reveal arm 0, unless `directed`."""

    directed: bool = False
    random = False

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        return from_ranges(size, 0, np.where(np.arange(size) == 0, size, int(not self.directed)))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Ring(_WithOptionalLoops):
    """Each arm reveals the `reach` arms after it round a circle, and those before it unless `directed`."""

    reach: int = 1
    directed: bool = False
    random = False

    def check(self) -> None:
        super().check()
        check_count("reach", self.reach, low=0)

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        after = min(int(self.reach), size)
        before = 0 if self.directed else after
        return from_ranges(size, np.arange(size) - before, before + 1 + after)


@dataclasses.dataclass(frozen=True, eq=False)
class Cliques(_WithOptionalLoops):
    """Disjoint cliques of consecutive arms. `groups` is how many (as equal as can be), or a list of their sizes."""

    groups: Any
    random = False

    def check(self) -> None:
        super().check()
        if isinstance(self.groups, Sized) and getattr(self.groups, "ndim", 1) > 0:
            check_size(len(self.groups) or 1)
        if check_numbers("groups", self.groups, ndim=(0, 1)).ndim:
            self._fix_size(sum(check_count("A clique's size", size) for size in self.groups))
        else:
            check_count("The number of cliques", self.groups, high=self.num_arms)

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        if np.ndim(self.groups):
            group = np.repeat(np.arange(len(self.groups)), np.asarray(self.groups, int))
        else:
            group = np.arange(size) * check_count("The number of cliques", self.groups, high=size) // size
        return from_ranges(size, np.searchsorted(group, group), np.bincount(group)[group])


@dataclasses.dataclass(frozen=True, eq=False)
class ErdosRenyi(_WithOptionalLoops):
    """Each pair of arms is joined with probability `density`, once per draw; each ordered pair if `directed`.

    Within a draw a higher density only adds edges, so a sweep over densities is paired.
    """

    density: float
    directed: bool = dataclasses.field(default=False, kw_only=True)

    def check(self) -> None:
        super().check()
        check_numbers("density", self.density, 0, 1, ndim=0)

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        return _erdos_renyi(size, float(self.density), self.directed, rng)


@dataclasses.dataclass(frozen=True, eq=False)
class PreferentialAttachment(_WithOptionalLoops):
    """A Barabasi-Albert graph per draw: each new node joins `links` older ones, chosen in proportion to degree.

    The nodes are shuffled, so that an arm's number says nothing about its degree.
    """

    links: int = 2

    def check(self) -> None:
        super().check()
        check_count("links", self.links)

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        if self.links >= size:
            raise InputError(f"PreferentialAttachment with {self.links} links needs more than {size} arms.")
        return _barabasi_albert(size, int(self.links), rng)


@dataclasses.dataclass(frozen=True, eq=False)
class Geometric(_WithOptionalLoops):
    """Arms lie uniformly in the unit cube of `dimensions`, once per draw, and reveal those within `radius`.

    Within a draw a larger radius only adds edges, so a sweep over radii is paired.
    """

    radius: float
    dimensions: int = dataclasses.field(default=2, kw_only=True)

    def check(self) -> None:
        super().check()
        check_numbers("radius", self.radius, 0, ndim=0)
        check_count("dimensions", self.dimensions, high=MAX_DIMENSIONS)

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        return _geometric(size, float(self.radius), int(self.dimensions), rng)


@dataclasses.dataclass(frozen=True, eq=False)
class Stochastic(Family):
    """Each edge of `graph` is realised afresh every round with probability `p`, a number or a K x K matrix.

    Self-loops are edges like any other, so the played arm's own loss is seen with probability `p` too, unless
    `certain_loops` leaves the diagonal of `graph` as it is. Probabilities already in `graph` are multiplied by `p`.
    A DataFrame is matched to the arms of `graph` by name.
    """

    graph: Any
    p: Any
    certain_loops: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def names(self) -> Sequence[Hashable] | None:
        return as_family(self.graph).names

    @property
    def random(self) -> bool:
        return as_family(self.graph).random

    def check(self) -> None:
        super().check()
        object.__setattr__(self, "graph", as_family(self.graph))
        if self.graph.num_arms is not None:
            self._fix_size(self.graph.num_arms)
        if is_sparse(self.p) or check_numbers("p", self.p, 0, 1, ndim=(0, 2)).ndim:
            chances, names = by_labels("p", self.p)
            chances = check_matrix("p", chances)
            self._fix_size(chances.shape[0])
            arms = [str(name) for name in self.graph.names or ()]
            if names and set(names) & set(arms):
                if sorted(names) != sorted(arms):
                    raise InputError("p and the graph name different arms. Give both the same names.")
                order = np.argsort(names)[np.argsort(np.argsort(arms))]
                chances = check_matrix("p", chances[order][:, order])
            object.__setattr__(self, "p", chances)

    def matrix(self, num_arms: int, rng: np.random.Generator) -> Adjacency:
        edges = dense_or_sparse(self.graph.matrix(self.size(num_arms), rng))
        matrix = dense_or_sparse(edges.astype(np.float32) * (self.p if np.ndim(self.p) else np.float32(self.p)))
        if not self.certain_loops:
            return matrix
        return with_loops(matrix, edges.diagonal() if is_sparse(edges) else edges.diagonal(0, -2, -1))


# --- Drawing random edges, in time and memory that grow with their number. Loops are left to the caller ---

MAX_COORDINATES = 10**8
_ARRIVALS = 2**14  # drawn at a time


def _both_ways(size: int, ones: np.ndarray, others: np.ndarray) -> Adjacency:
    return from_edges(size, np.concatenate([ones, others]), np.concatenate([others, ones]))


def _erdos_renyi(size: int, density: float, directed: bool, rng: np.random.Generator) -> Adjacency:
    """Independent edges. Given the same `rng`, a higher density only adds to them."""
    if size <= ALWAYS_DENSE_ARMS:
        return _sample_every_pair(size, density, directed, rng)
    if suits_sparse(size, density * size**2):
        return _sample_sparse_pairs(size, density, directed, rng)
    # A dense graph starts from the densest sparse one, so that the graphs are nested across both forms.
    first = dense(_sample_sparse_pairs(size, SPARSE_DENSITY, directed, rng))
    return first | _sample_every_pair(size, (density - SPARSE_DENSITY) / (1 - SPARSE_DENSITY), directed, rng)


def _sample_every_pair(size: int, density: float, directed: bool, rng: np.random.Generator) -> np.ndarray:
    edges = rng.random((size, size), np.float32) < density
    return edges if directed else np.where(np.tri(size, dtype=bool), edges, edges.swapaxes(-1, -2))


def _sample_sparse_pairs(size: int, density: float, directed: bool, rng: np.random.Generator) -> Adjacency:
    """Arrivals of a Poisson process land on uniform pairs, until each pair has been hit with chance `density`."""
    left = -math.log1p(-density) * size**2 / (1 if directed else 2)  # the time for which the process runs
    hits = []
    while left >= 0:
        times = rng.standard_exponential(_ARRIVALS).cumsum()
        hits.append(rng.integers(size, size=(_ARRIVALS, 2), dtype=np.int32)[times < left])
        left -= times[-1]
    sources, targets = np.concatenate(hits).T
    return from_edges(size, sources, targets) if directed else _both_ways(size, sources, targets)


def _barabasi_albert(size: int, links: int, rng: np.random.Generator) -> Adjacency:
    """From a star, each new node joins `links` older ones in proportion to degree. The nodes are then shuffled."""
    suits_sparse(size, 2 * links * (size - links))  # refuses too many edges before they are drawn
    choose = random.Random(int(rng.integers(2**63))).choice
    ends = [0] * links + list(range(1, links + 1))  # by node: the `links` that it joins, then itself as often
    for node in range(links + 1, size):
        older: set[int] = set()
        while len(older) < links:
            older.add(choose(ends))
        ends += [*older] + [node] * links
    pairs = np.argsort(rng.permutation(size)).astype(np.int32)[ends].reshape(-1, 2, links)
    return _both_ways(size, pairs[:, 0].ravel(), pairs[:, 1].ravel())


def _geometric(size: int, radius: float, dimensions: int, rng: np.random.Generator) -> Adjacency:
    """Uniform points in the unit cube, joined if within `radius`."""
    from scipy.spatial import KDTree, distance

    check_count("Geometric's arms x dimensions", size * dimensions, high=MAX_COORDINATES)
    points = rng.random((size, dimensions))
    if points.ndim > 2:  # a stack of draws
        return np.array([distance.cdist(one, one) for one in points]) <= radius
    if size > ALWAYS_DENSE_ARMS:
        degrees = [np.count_nonzero(distance.cdist(points[[arm]], points) <= radius) for arm in range(16)]
        if suits_sparse(size, size * float(np.mean(degrees))):
            return _both_ways(size, *KDTree(points).query_pairs(radius, output_type="ndarray").T)
    return np.concatenate([distance.cdist(points[row : row + 512], points) <= radius for row in range(0, size, 512)])
