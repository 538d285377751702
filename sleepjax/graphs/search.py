"""The searches behind the NP-hard parameters: the heaviest independent set, and the lightest cover.

Each is a branch and bound with a fixed number of steps, on sets of arms held as the bits of Python integers, which for
small graphs is far quicker than starting a solver. What it leaves open goes to HiGHS until the deadline. Graphs that
are too large for either get the bounds of greedy.py.
"""

import dataclasses
import heapq
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sleepjax.errors import check_numbers
from sleepjax.graphs.greedy import clique_leaders, covering_rows, independent_arms
from sleepjax.graphs.matrices import Adjacency, count_edges, dense, is_sparse, to_csr

TIME_LIMIT = 10.0  # seconds
SEARCH_ARMS = 20_000  # a search holds K x K bits; larger graphs get greedy bounds
SEARCH_STEPS = 50_000  # arms that a search may visit; a count, so that results never depend on the machine
SEARCH_DEPTH = 300
MAX_ENTRIES = 300_000  # HiGHS overruns its time limit on larger programmes
TOLERANCE = 1e-9


class Parameter(float):
    """A graph parameter, usable as a number. Unless `exact`, it is an upper bound on the true value.

    `members` is the best witness found: arm numbers, or tuples of them where the witness is several sets.
    """

    exact: bool
    members: tuple[Any, ...]

    def __new__(cls, value: float, exact: bool = True, members: Sequence[int | tuple[int, ...]] = ()) -> "Parameter":
        self = super().__new__(cls, value)
        self.exact, self.members = bool(exact), tuple(members)
        return self

    @property
    def value(self) -> float:
        """The plain number: an int where it is whole."""
        return int(self) if self.is_integer() else float(self)

    def __str__(self) -> str:
        number = f"{self:,.0f}" if self.is_integer() or self >= 1000 else f"{self:.4g}"
        return number if self.exact else f"at most {number}"

    def __repr__(self) -> str:
        shown = repr(self.members)
        shown = shown if len(shown) < 80 else shown[:75] + "..."
        return f"Parameter(value={self.value}, exact={self.exact}, members={shown})"


@dataclasses.dataclass(frozen=True)
class Deadline:
    """The time by which HiGHS must stop. The default has passed, so only the counted searches run."""

    end: float = -math.inf

    @classmethod
    def after(cls, time_limit: float) -> "Deadline":
        return cls(time.monotonic() + float(check_numbers("time_limit", time_limit, 0, ndim=0)))

    @property
    def left(self) -> float:
        return max(0.0, self.end - time.monotonic())

    def share(self, fraction: float) -> "Deadline":
        """An earlier deadline, which leaves the rest of the time to later work."""
        return Deadline.after(self.left * fraction)


class _Solution(NamedTuple):
    """The best choice that HiGHS found (None if none), its bound on the least cost, and whether they meet."""

    chosen: list[int] | None = None
    bound: float = -math.inf
    optimal: bool = False


def solve_binary(costs: Sequence[float], rows: Sequence[int], low: float, high: float, deadline: Deadline) -> _Solution:
    """The cheapest choice of items that takes between `low` and `high` members from each set in `rows`."""
    if not deadline.left or sum(row.bit_count() for row in rows) > MAX_ENTRIES:
        return _Solution()
    from scipy import optimize, sparse

    columns = [item for row in rows for item in members(row)]
    starts = np.cumsum([0] + [row.bit_count() for row in rows])
    table = sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(len(rows), len(costs)))
    result = optimize.milp(
        costs,
        integrality=1,
        bounds=optimize.Bounds(0, 1),
        constraints=optimize.LinearConstraint(table, low, high),
        options={"time_limit": deadline.left, "mip_rel_gap": 0, "presolve": False},
    )
    if result.x is None:
        return _Solution()
    return _Solution(np.flatnonzero(result.x > 0.5).tolist(), result.mip_dual_bound, result.success)


# --- Sets of arms as the bits of Python integers ---

_BLOCK = 512  # rows of a sparse matrix that are dense at one time


def row_sets(matrix: Adjacency) -> list[int]:
    """Each row of a boolean matrix as the set of its true columns."""
    rows = to_csr(matrix) if is_sparse(matrix) else matrix
    blocks = (dense(rows[start : start + _BLOCK]) for start in range(0, rows.shape[0], _BLOCK))
    packed = (np.packbits(block, axis=1, bitorder="little") for block in blocks)
    return [int.from_bytes(bytes(row), "little") for block in packed for row in block]


def least_member(bits: int) -> int:
    """The least member of a set that is not empty."""
    return (bits & -bits).bit_length() - 1


def members(bits: int) -> Iterator[int]:
    """The members of a set, ascending."""
    while bits:
        low = bits & -bits
        yield low.bit_length() - 1
        bits ^= low


def neighbour_sets(joined: Adjacency) -> tuple[list[int], list[int]]:
    """A symmetric matrix's arms by rising degree, and in that numbering their neighbours, themselves left out."""
    order = np.argsort(joined.sum(axis=1) - joined.diagonal(), kind="stable")
    return order.tolist(), [row & ~(1 << arm) for arm, row in enumerate(row_sets(joined[order][:, order]))]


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


# --- Independent sets ---


def heaviest_independent_set(edges: Adjacency, deadline: Deadline, weights: np.ndarray | None = None) -> Parameter:
    """The greatest weight (by default, number) of arms with no edge between them in either direction."""
    if edges.shape[0] > SEARCH_ARMS:
        return _greedy_bounds(edges + edges.T, np.ones(edges.shape[0]) if weights is None else weights)
    order, neighbours = neighbour_sets(edges + edges.T)
    search = _IndependentSetSearch(neighbours, [1.0] * len(order) if weights is None else weights[order].tolist())
    parts = sorted(components(neighbours, search.undominated()), key=int.bit_count)
    chosen = 0
    total = 0.0
    exact = True
    for index, part in enumerate(parts):
        search.solve(part)
        if not search.exact and deadline.left:
            search.improve_with_solver(part, deadline.share(part.bit_count() / sum(map(int.bit_count, parts[index:]))))
        chosen |= search.best
        total += search.upper
        exact &= search.exact
    return Parameter(total, exact, sorted(order[arm] for arm in members(chosen)))


def _greedy_bounds(joined: Adjacency, weights: np.ndarray) -> Parameter:
    """The heaviest arms of cliques that partition the graph bound every independent set."""
    found = independent_arms(joined)
    heaviest = np.zeros(len(weights))
    np.maximum.at(heaviest, clique_leaders(joined), weights)
    return Parameter(heaviest.sum(), heaviest.sum() <= weights[found].sum() + TOLERANCE, found)


class _IndependentSetSearch:
    """Branch and bound, in which a partition into cliques gives the bound: a set has at most one arm of each."""

    def __init__(self, neighbours: list[int], weights: list[float]) -> None:
        self.neighbours = neighbours
        self.weights = weights
        self.steps = SEARCH_STEPS
        # For the component in hand: the best set found, its weight, and a bound on any set's weight.
        self.best = 0
        self.lower = self.upper = 0.0

    @property
    def exact(self) -> bool:
        return self.upper <= self.lower + TOLERANCE

    def undominated(self) -> int:
        """The arms left after dropping each one that a neighbour, as heavy and with no other conflict, can replace."""
        alive = pending = (1 << len(self.weights)) - 1
        while pending:
            batch, pending = pending & alive, 0
            for arm in members(batch):
                if not alive >> arm & 1:
                    continue
                # `arm` can replace those of its neighbours that are joined to all its other neighbours.
                replaced = around = self.neighbours[arm] & alive
                for other in members(around):
                    replaced &= self.neighbours[other] | 1 << other
                    if not replaced:
                        break
                for other in members(replaced):
                    if self.weights[other] <= self.weights[arm]:
                        alive ^= 1 << other
                        pending |= self.neighbours[other]
        return alive

    def solve(self, arms: int) -> None:
        """Search one component until it is solved or the steps run out."""
        self.best, self.lower = 0, 0.0
        free = arms
        while free:  # a greedy start
            arm = least_member(free)
            self.best |= 1 << arm
            self.lower += self.weights[arm]
            free &= ~(self.neighbours[arm] | 1 << arm)
        if arms == self.best:
            self.upper = self.lower
        elif arms.bit_count() > SEARCH_DEPTH:
            self.upper = self._bounds(arms)[-1][1]
        else:
            unexplored = self._expand(arms, 0, 0.0)
            self.upper = max(unexplored, self.lower)

    def _bounds(self, arms: int) -> list[tuple[int, float]]:
        """The arms clique by clique, each with a bound on the sets within it and those before it."""
        bounds, total = [], 0.0
        for clique in greedy_cliques(self.neighbours, arms):
            heaviest = 0.0
            for arm in members(clique):
                heaviest = max(heaviest, self.weights[arm])
                bounds.append((arm, total + heaviest))
            total += heaviest
        return bounds

    def _expand(self, free: int, chosen: int, weight: float) -> float:
        """Try to extend `chosen` from `free`. Returns a bound on the sets left untried, or 0 if there are none."""
        if weight > self.lower:
            self.best, self.lower = chosen, weight
        self.steps -= free.bit_count()
        for arm, bound in reversed(self._bounds(free)):
            if weight + bound <= self.lower + TOLERANCE:
                break
            free ^= 1 << arm
            rest = free & ~self.neighbours[arm]
            if self.steps < 0 or self._expand(rest, chosen | 1 << arm, weight + self.weights[arm]):
                return weight + bound
        return 0.0

    def improve_with_solver(self, arms: int, deadline: Deadline) -> None:
        """Improve both bounds with HiGHS, given cliques that hold every edge."""
        unheld = {arm: self.neighbours[arm] & arms for arm in members(arms)}
        if sum(map(int.bit_count, unheld.values())) > MAX_ENTRIES:
            return
        cliques = []
        for arm in unheld:
            while unheld[arm]:
                other = least_member(unheld[arm])
                common = self.neighbours[arm] & self.neighbours[other] & arms
                cliques.append(1 << arm | 1 << other | grow_clique(self.neighbours, common))
                for held in members(cliques[-1]):
                    unheld[held] &= ~cliques[-1]
        costs = [-weight if arm in unheld else 0.0 for arm, weight in enumerate(self.weights)]
        solution = solve_binary(costs, cliques, 0, 1, deadline)
        if solution.chosen is None:
            return
        found = [arm for arm in solution.chosen if arm in unheld]
        if (weight := sum(self.weights[arm] for arm in found)) > self.lower:
            self.best, self.lower = sum(1 << arm for arm in found), weight
        bound = min(self.upper, -solution.bound * (1 + 1e-6))
        bound = math.floor(bound) if all(cost.is_integer() for cost in costs) else bound
        self.upper = self.lower if solution.optimal else max(self.lower, bound)


# --- Covers: weak domination and cliques ---

MAX_CLIQUES = 20_000


def lightest_cover(covers: Adjacency, deadline: Deadline, costs: np.ndarray | None = None) -> Parameter:
    """The least cost (by default, number) of rows that hold a True in every column. Some rows must do so."""
    if not covers.shape[1]:
        return Parameter(0)
    costs = np.ones(covers.shape[0]) if costs is None else costs
    if max(covers.shape) > SEARCH_ARMS:
        rows = covering_rows(covers, costs)
        gains = covers.sum(axis=1)
        least = covers.shape[1] * (costs[gains > 0] / gains[gains > 0]).min()  # every column at the best price
        return Parameter(costs[rows].sum(), costs[rows].sum() <= least * (1 + TOLERANCE), rows.tolist())
    search = _CoverSearch(covers, costs.tolist())
    exact = search.expand((1 << covers.shape[1]) - 1, (1 << covers.shape[0]) - 1, [], 0.0)
    if not exact:
        solution = solve_binary(search.costs, search.rows_of, 1, math.inf, deadline)
        if solution.chosen is not None:
            search.offer(solution.chosen)
        exact = solution.optimal
    return Parameter(search.cost, exact, sorted(search.best))


class _CoverSearch:
    """Branch and bound on the column that the fewest rows cover, starting from the greedy cover."""

    def __init__(self, covers: Adjacency, costs: list[float]) -> None:
        self.columns_of, self.rows_of = row_sets(covers), row_sets(covers.T)
        self.costs = costs
        self.steps = SEARCH_STEPS
        self.cheapest = min(cost for cost, columns in zip(costs, self.columns_of, strict=True) if columns)
        self.whole = all(cost.is_integer() for cost in costs)
        self.best: list[int] = []
        self.cost = math.inf
        self.offer(self._greedy())

    def offer(self, rows: list[int]) -> None:
        if (cost := sum(self.costs[row] for row in rows)) < self.cost:
            self.best, self.cost = rows, cost

    def _prices(self, needed: int, allowed: int) -> list[tuple[float, int]]:
        """The rows that cover something needed, by rising cost per such column."""
        gains = ((row, (self.columns_of[row] & needed).bit_count()) for row in members(allowed))
        return sorted((self.costs[row] / gain, row) for row, gain in gains if gain)

    def _greedy(self) -> list[int]:
        needed, rows = (1 << len(self.rows_of)) - 1, []
        heap = self._prices(needed, (1 << len(self.costs)) - 1)
        while needed:
            price, row = heapq.heappop(heap)
            if not (gain := (self.columns_of[row] & needed).bit_count()):
                continue
            if self.costs[row] / gain > price:  # prices only rise, so they are refreshed when they come up
                heapq.heappush(heap, (self.costs[row] / gain, row))
            else:
                rows.append(row)
                needed &= ~self.columns_of[row]
        kept = sum(1 << row for row in rows)
        for row in rows:  # later choices can make an early one needless
            if all(self.rows_of[column] & kept != 1 << row for column in members(self.columns_of[row])):
                kept ^= 1 << row
        return list(members(kept))

    def _least_cost(self, needed: int, prices: list[tuple[float, int]], options: list[int]) -> float:
        """A lower bound: each column pays its best price, and columns that share no row need a row each."""
        priced, apart, used = 0.0, 0.0, 0
        for price, row in prices:
            priced += price * (self.columns_of[row] & needed).bit_count()
            needed &= ~self.columns_of[row]
            if not needed:
                break
        for rows in options:
            if not rows & used:
                apart += self.cheapest
                used |= rows
        bound = max(priced, apart)
        return math.ceil(bound - 1e-6) if self.whole else bound

    def expand(self, needed: int, allowed: int, chosen: list[int], cost: float) -> bool:
        """Try to complete `chosen` from `allowed`. Returns whether every way was tried or ruled out."""
        if not needed:
            self.offer(chosen)
            return True
        self.steps -= allowed.bit_count() + needed.bit_count()
        prices = self._prices(needed, allowed)
        options = sorted((self.rows_of[column] & allowed for column in members(needed)), key=int.bit_count)
        least = cost + self._least_cost(needed, prices, options)
        for row in (row for _, row in prices if options[0] >> row & 1):
            if least >= self.cost - TOLERANCE:
                break
            if self.steps < 0 or len(chosen) > SEARCH_DEPTH:
                return False
            allowed ^= 1 << row
            if not self.expand(needed & ~self.columns_of[row], allowed, [*chosen, row], cost + self.costs[row]):
                return False
        return True


def fewest_cliques(edges: Adjacency, deadline: Deadline) -> Parameter:
    """The fewest groups that partition the arms so that, within a group, each arm reveals each other one."""
    mutual = edges * edges.T
    if searched := mutual.shape[0] <= SEARCH_ARMS:
        order, neighbours = neighbour_sets(mutual)
        everyone = (1 << len(order)) - 1
        groups = [[order[arm] for arm in members(clique)] for clique in greedy_cliques(neighbours, everyone)]
    else:
        groups = _grouped(clique_leaders(mutual))
    exact = len(groups) == len(heaviest_independent_set(mutual, Deadline()).members)
    if not exact and searched and (cliques := _maximal_cliques(mutual)) is not None:
        cover = lightest_cover(cliques, deadline)
        exact = cover.exact
        if cover < len(groups):
            groups = _grouped(cliques[list(cover.members)].argmax(axis=0))
    return Parameter(len(groups), exact, sorted(tuple(sorted(group)) for group in groups))


def _grouped(owners: np.ndarray) -> list[list[int]]:
    """The arms that share an owner."""
    order = np.argsort(owners, kind="stable")
    return [group.tolist() for group in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)]


def _maximal_cliques(mutual: Adjacency) -> np.ndarray | None:
    """One boolean row per maximal clique, or None if there are too many."""
    import networkx as nx

    if count_edges(mutual) > MAX_ENTRIES:
        return None
    graph = nx.empty_graph(mutual.shape[0])
    graph.add_edges_from((one, other) for one, other in np.transpose(mutual.nonzero()).tolist() if one < other)
    cliques = list(itertools.islice(nx.find_cliques(graph), MAX_CLIQUES + 1))
    if len(cliques) > MAX_CLIQUES:
        return None
    table = np.zeros((len(cliques), mutual.shape[0]), bool)
    for row, clique in zip(table, cliques, strict=True):
        row[clique] = True
    return table
