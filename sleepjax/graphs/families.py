"""The built-in graph families. Any setting may be `sj.over(...)`.

Those that take `self_loops` have them unless it is False.
"""

import dataclasses
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_choice, check_count, check_numbers
from sleepjax.graphs import random_graphs
from sleepjax.graphs.base import Family, as_family
from sleepjax.graphs.matrices import (
    MAX_ARMS,
    Adjacency,
    canonical,
    check_matrix,
    check_size,
    from_edges,
    from_ranges,
    is_sparse,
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
class _Shape(Family):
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
class Full(_Shape):
    """Full information: each arm reveals every arm."""

    random = False

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        return from_ranges(size, 0, size)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Star(_Shape):
    """Arm 0 reveals every arm. The others reveal arm 0, unless `directed`."""

    directed: bool = False
    random = False

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        return from_ranges(size, 0, np.where(np.arange(size) == 0, size, int(not self.directed)))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Ring(_Shape):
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
class Cliques(_Shape):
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
class ErdosRenyi(_Shape):
    """Each pair of arms is joined with probability `density`, once per draw; each ordered pair if `directed`.

    Within a draw a higher density only adds edges, so a sweep over densities is paired.
    """

    density: float
    directed: bool = dataclasses.field(default=False, kw_only=True)

    def check(self) -> None:
        super().check()
        check_numbers("density", self.density, 0, 1, ndim=0)

    def _edges(self, size: int, rng: np.random.Generator) -> Adjacency:
        return random_graphs.erdos_renyi(size, float(self.density), self.directed, rng)


@dataclasses.dataclass(frozen=True, eq=False)
class PreferentialAttachment(_Shape):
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
        return random_graphs.barabasi_albert(size, int(self.links), rng)


@dataclasses.dataclass(frozen=True, eq=False)
class Geometric(_Shape):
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
        return random_graphs.geometric(size, float(self.radius), int(self.dimensions), rng)


@dataclasses.dataclass(frozen=True, eq=False)
class Stochastic(Family):
    """Each edge of `graph` is realised afresh every round with probability `p`, a number or a K x K matrix.

    Self-loops are edges like any other, so the played arm's own loss is seen with probability `p` too, unless
    `certain_loops` leaves the diagonal of `graph` as it is. Probabilities already in `graph` are multiplied by `p`.
    """

    graph: Any
    p: Any
    certain_loops: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def names(self) -> Sequence[Any] | None:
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
            object.__setattr__(self, "p", check_matrix("p", self.p))
            self._fix_size(self.p.shape[0])

    def matrix(self, num_arms: int, rng: np.random.Generator) -> Adjacency:
        edges = self.graph.matrix(self.size(num_arms), rng)
        edges = canonical(edges if is_sparse(edges) else np.asarray(edges))
        matrix = canonical(edges.astype(np.float32) * (self.p if np.ndim(self.p) else np.float32(self.p)))
        return (
            with_loops(matrix, edges.diagonal() if is_sparse(edges) else edges.diagonal(0, -2, -1))
            if self.certain_loops
            else matrix
        )
