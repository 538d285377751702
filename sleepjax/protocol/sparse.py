"""A large feedback graph with few edges as adjacency lists, and the list of the arms that a round reveals on it.

`sleepjax.problems.edges` says where a run uses these in place of a matrix.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import DTypeLike

from sleepjax.compiler.primitives import materialize
from sleepjax.errors import InputError
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.windows import Tree, gather, in_windows

MAX_DENSE_ARMS = 20_000  # 1.6 GB of float32


@pytree
class Rows:
    """Adjacency lists, cut into pieces of one width. A list's last piece is padded with the arm `num_arms`.

    Attributes:
        ends: (pieces, width): the other end of each edge.
        chances: (pieces, width): the edges' probabilities, or None if all are 1.
        owners: (pieces,): the list that each piece belongs to.
        firsts: (lists + 1,): each list's first piece, and then the number of pieces in use.
        longest: no list has more pieces.
    """

    ends: Array | np.ndarray
    chances: Array | np.ndarray | None
    owners: Array | np.ndarray
    firsts: Array | np.ndarray
    num_arms: int = static()
    longest: int = static()

    def span(self, row: ArrayLike) -> tuple[Array, Array]:
        """A list's first piece, and how many it has. A list past the last has none."""
        first = gather(self.firsts, jnp.asarray(row))
        return first, gather(self.firsts, jnp.asarray(row) + 1) - first

    def piece(self, number: Array) -> tuple[Array, Array | None]:
        return gather((self.ends, self.chances), number)

    def most_entries(self, lists: int) -> int:
        """A limit on the entries of so many lists together."""
        return min(len(self.ends), lists * self.longest) * self.ends.shape[1]

    def sums(self, values: Array) -> Array:
        """For each list, the sum of `values` at its ends, times their chances."""
        terms = _weighted_sum(self.num_arms, values, self.ends, self.chances)
        return jax.ops.segment_sum(terms, self.owners, len(self.firsts) - 1, indices_are_sorted=True)

    def sum_of(self, values: Array, row: Array) -> Array:
        """One of the `sums`, at a cost that grows with that list's length."""
        first, count = self.span(row)

        def term(piece: Array, _: Array) -> tuple[Array, Array]:
            return arms(1), _weighted_sum(self.num_arms, values, *self.piece(materialize(first + piece)))[None]

        return in_windows(count, self.longest, term, jnp.zeros(1, jnp.float32), add=True)[0]


def _weighted_sum(size: int, values: Array, ends: Array | np.ndarray, chances: Array | np.ndarray | None) -> Array:
    terms = jnp.where(ends < size, gather(values, ends), 0)
    return (terms if chances is None else terms * chances).sum(-1)


@pytree
class Sightings:
    """The arms that were seen in a round and their losses, as a list in pieces.

    Attributes:
        arms, losses: (pieces, width), padded with the arm `num_arms` and a loss of 0.
        count: how many of the pieces are in use.
    """

    arms: Array
    losses: Array
    count: Array
    num_arms: int = static()

    def update(self, change: Callable[[Tree, Array, Array], Tree], tree: Tree) -> Tree:
        """`tree`, which has an entry for each arm, with `change(entries, arms, losses)` for the arms that were seen."""

        def changed(row: Array, tree: Tree) -> tuple[Array, Tree]:
            some, losses = gather((self.arms, self.losses), row)
            return some, change(gather(tree, some), some, losses)

        return in_windows(self.count, len(self.arms), changed, tree)

    def spread(self) -> tuple[Array, Array]:
        """Whether each arm was seen, and its loss or 0."""
        blank = jnp.zeros(self.num_arms, bool), jnp.zeros(self.num_arms, jnp.float32)
        return self.update(lambda _, some, losses: (some < self.num_arms, losses), blank)

    def without_gaps(self) -> "Sightings":
        """The same list, with all the padding moved to its end."""
        shape, size = self.arms.shape, self.num_arms
        counts = (self.arms < size).sum(1, dtype=jnp.int32)
        starts = jnp.cumsum(counts, dtype=jnp.int32) - counts

        def move_piece(piece: Array, _: object) -> tuple[Array, tuple[Array, Array]]:
            some, losses, start = gather((self.arms, self.losses, starts), piece)
            places = jnp.where(some < size, start + jnp.cumsum(some < size, dtype=jnp.int32) - 1, self.arms.size)
            return places, (some, losses)

        blank = jnp.full(self.arms.size, size, jnp.int32), jnp.zeros(self.arms.size, jnp.float32)
        some, losses = in_windows(self.count, shape[0], move_piece, blank)
        return Sightings(some.reshape(shape), losses.reshape(shape), -(-counts.sum(dtype=jnp.int32) // shape[1]), size)


@pytree
class SparseGraph:
    """The K x K matrix of a graph's edge probabilities, held as adjacency lists.

    Like a matrix it takes `vector @ graph`, `graph @ vector`, `graph[arm]`, `graph.T`, `graph.diagonal()`,
    `graph >= level`, `len` and `.shape`. `graph.toarray()` is the matrix itself, up to 20,000 arms.

    Attributes:
        leaving: each arm's edges. Where each awake set has its own graph, the sets' lists follow one another.
        entering: the edges into each arm, or None if they are the same.
        loops: the diagonal: (K,), or (sets, K).
    """

    leaving: Rows
    entering: Rows | None
    loops: Array | np.ndarray

    __array_ufunc__ = None  # so that NumPy leaves `vector @ graph` to this class

    def __len__(self) -> int:
        return self.leaving.num_arms

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.loops.shape, len(self))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "SparseGraph":
        return self if self.entering is None else SparseGraph(self.entering, self.leaving, self.loops)

    def diagonal(self) -> Array | np.ndarray:
        return self.loops

    def __matmul__(self, vector: Array) -> Array:
        return self.leaving.sums(jnp.asarray(vector, jnp.float32))

    def __rmatmul__(self, vector: Array) -> Array:
        return self.T @ vector

    def __getitem__(self, arm: ArrayLike) -> Array:
        if jnp.ndim(arm):
            raise InputError("A sparse graph gives one row at a time: use graph[i][j].")

        first, count = self.leaving.span(arm)

        def place(piece: Array, _: Array) -> tuple[Array, Array]:
            ends, chances = self.leaving.piece(first + piece)
            return ends.astype(jnp.int32), jnp.ones(len(ends)) if chances is None else chances

        return in_windows(count, self.leaving.longest, place, jnp.zeros(len(self), jnp.float32))

    def __ge__(self, level: ArrayLike) -> "SparseGraph":
        """The graph of the edges whose probability is at least `level`, in (0, 1], all made certain."""

        def kept(rows: Rows) -> Rows:
            if rows.chances is None:
                return rows
            return dataclasses.replace(rows, chances=(rows.chances >= level).astype(jnp.float32))

        return SparseGraph(
            kept(self.leaving), self.entering and kept(self.entering), (self.loops >= level).astype(jnp.float32)
        )

    def toarray(self, first: Array | int = 0) -> Array:
        """The matrix, bool if the graph is certain. Where each awake set has its own, the one from list `first` on."""
        rows, size = self.leaving, len(self)
        if size > MAX_DENSE_ARMS:
            raise InputError(
                f"it asks for the graph as a K x K matrix, which is limited to {MAX_DENSE_ARMS:,} arms, and there are "
                f"{size:,}. A learner that declares sj.Needs(sparse=True) is given adjacency lists."
            )
        chances = jnp.asarray(True if rows.chances is None else rows.chances)
        entries = jnp.zeros((size, size), chances.dtype).at[(rows.owners - first)[:, None], rows.ends.astype(jnp.int32)]
        return entries.set(chances, mode="drop", wrap_negative_indices=False)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        matrices = [self.toarray(first) for first in range(0, self.loops.size, len(self))]
        return np.array(matrices, dtype).reshape(self.shape)

    @staticmethod
    def identity(size: int) -> "SparseGraph":
        """Bandit feedback."""
        rows = Rows(arms(size)[:, None], None, arms(size), arms(size + 1), size, 1)
        return SparseGraph(rows, None, jnp.ones(size, jnp.float32))
