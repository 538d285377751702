"""One draw of a graph, an `Adjacency`, in which entry (i, j) is the probability that playing i reveals j.

A NumPy matrix and a SciPy CSR array both take `a + b` and `a * b` (or and and, on booleans), `a >= level`, `@`, `.T`,
`.diagonal()` and `a[:, mask]`. The functions here do what the two libraries spell differently.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.protocol.sparse import MAX_DENSE_ARMS, Rows, SparseGraph

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Adjacency: TypeAlias = Union[np.ndarray, "csr_array"]  # (K, K), bool or float32

MAX_ARMS = 10**7
MAX_EDGES = 50_000_000  # of a sparse graph, each direction counted
ALWAYS_DENSE_ARMS = 512
SPARSE_DENSITY = 1 / 16


def check_size(num_arms: object) -> int:
    """`num_arms` as an int, if a graph can have that many."""
    if type(num_arms) is int and 1 <= num_arms <= MAX_ARMS:
        return num_arms
    return check_count("A graph's number of arms", num_arms, high=MAX_ARMS)


def suits_sparse(size: int, edges: float) -> bool:
    """Whether a graph with about this many edges is held sparse. One that fits neither form is refused."""
    if size <= MAX_DENSE_ARMS:
        return size > ALWAYS_DENSE_ARMS and edges <= SPARSE_DENSITY * size**2
    if edges > MAX_EDGES:
        raise InputError(
            f"A graph is limited to {MAX_DENSE_ARMS:,} arms or else to {MAX_EDGES:,} edges, but this one has {size:,} "
            f"arms and about {edges:,.0f} edges."
        )
    return True


def is_sparse(matrix: object) -> TypeGuard["csr_array"]:
    return hasattr(matrix, "tocsr")


def dense(matrix: Adjacency) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else np.asarray(matrix)


def dense_if_allowed(matrix: Adjacency) -> Adjacency:
    return dense(matrix) if max(matrix.shape) <= MAX_DENSE_ARMS else matrix


def count_edges(matrix: Adjacency) -> int:
    return int(matrix.count_nonzero() if is_sparse(matrix) else np.count_nonzero(matrix))


def to_csr(matrix: Adjacency) -> "csr_array":
    """A copy as a CSR array with sorted rows, and without repeats or stored zeros."""
    from scipy import sparse

    rows = sparse.csr_array(matrix, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def dense_or_sparse(matrix: Adjacency) -> Adjacency:
    """A square matrix, as a family may give it, in the form that suits it."""
    size = np.shape(matrix)[-1]
    return to_csr(matrix) if size > ALWAYS_DENSE_ARMS and suits_sparse(size, count_edges(matrix)) else dense(matrix)


def check_matrix(name: str, values: Any) -> Adjacency:
    """A read-only copy of a square matrix of probabilities: bool if all are 0 or 1, and otherwise float32."""
    if getattr(values, "ndim", None) == 2 and max(values.shape):
        check_count(
            f"{name}'s number of arms", max(values.shape), high=MAX_ARMS if is_sparse(values) else MAX_DENSE_ARMS
        )
    if is_sparse(values):
        values = to_csr(values)
        entries = values.data
        if values.nnz and values.dtype != bool:
            check_numbers(f"{name}'s stored entries", entries, 0, 1)
    elif isinstance(values, np.ndarray) and values.dtype == bool and values.ndim == 2 and values.size:
        entries = values = np.asarray(values)
    else:
        entries = values = check_numbers(name, values, 0, 1, ndim=2)
    if values.ndim != 2 or values.shape[0] != values.shape[1] or not values.shape[0]:
        raise InputError(f"{name} must be a square matrix, but has shape {values.shape}.")
    dtype = bool if values.dtype == bool or ((entries == 0) | (entries == 1)).all() else np.float32
    matrix = dense_or_sparse(values.astype(dtype) if is_sparse(values) else np.array(values, dtype, order="C"))
    for array in arrays_of(matrix):
        array.flags.writeable = False
    return matrix


def arrays_of(matrix: Adjacency) -> tuple[np.ndarray, ...]:
    """The arrays that hold a checked matrix."""
    return (matrix.indptr, matrix.indices, matrix.data) if is_sparse(matrix) else (matrix,)


def from_edges(size: int, sources: np.ndarray, targets: np.ndarray, chances: ArrayLike = True) -> Adjacency:
    """The matrix of these edges. Only a certain edge may be listed twice."""
    chances = np.asarray(chances)
    if suits_sparse(size, len(sources)):
        from scipy import sparse

        ends = np.asarray(sources, np.int32), np.asarray(targets, np.int32)
        return to_csr(sparse.coo_array((np.broadcast_to(chances, len(sources)), ends), shape=(size, size)))
    matrix = np.zeros((size, size), chances.dtype)
    matrix[sources, targets] = chances
    return matrix


def from_ranges(size: int, first: int | np.ndarray, count: int | np.ndarray) -> Adjacency:
    """The graph in which arm i reveals `count[i]` consecutive arms from `first[i]`, round a circle."""
    first, count = np.broadcast_to(first, size) % size, np.broadcast_to(np.minimum(count, size), size)
    if suits_sparse(size, total := int(count.sum())):
        targets = (np.arange(total) + np.repeat(first - (np.cumsum(count) - count), count)) % size
        return from_edges(size, np.repeat(np.arange(size, dtype=np.int32), count), targets)
    # Each row is four stretches: edges that wrapped round, no edges, the edges from `first`, and no edges.
    wrapped = np.maximum(first + count - size, 0)
    stretches = np.stack([wrapped, first - wrapped, count - wrapped, size - first - count + wrapped], axis=1)
    return np.repeat(np.tile([True, False], 2 * size), stretches.ravel()).reshape(size, size)


def with_loops(matrix: Adjacency, loops: bool | np.ndarray) -> Adjacency:
    """`matrix`, which may be changed in place, with `loops` on its diagonal."""
    if not is_sparse(matrix):
        np.einsum("...ii->...i", matrix)[:] = loops  # a view of the diagonal, also of a stack of draws
        return matrix
    edges = matrix.tocoo()
    arms = np.arange(matrix.shape[0], dtype=np.int32)
    kept = edges.row != edges.col
    chances = np.concatenate([edges.data[kept], np.broadcast_to(loops, len(arms))], dtype=matrix.dtype)
    return from_edges(len(arms), np.append(edges.row[kept], arms), np.append(edges.col[kept], arms), chances)


def with_missing_loops(matrix: Adjacency) -> Adjacency:
    """`with_loops`, giving a certain loop to each arm that has none."""
    loops = matrix.diagonal()
    return with_loops(matrix, loops + (loops == 0))


def max_probability(matrix: Adjacency, axis: int) -> np.ndarray:
    """The greatest probability among each arm's entering (axis 0) or leaving (axis 1) edges; 0 if it has none."""
    return dense(matrix.max(axis=axis)).ravel()


def min_probability(matrix: Adjacency, axis: int) -> np.ndarray:
    """The least probability among each arm's entering (axis 0) or leaving (axis 1) edges; inf if it has none."""
    if is_sparse(matrix):
        edges = to_csr(matrix).tocoo()
        found = np.full(matrix.shape[1 - axis], np.inf, np.float32)
        np.minimum.at(found, edges.row if axis else edges.col, edges.data.astype(np.float32))
        return found
    if matrix.dtype == bool:
        return np.where(matrix.any(axis=axis), np.float32(1), np.inf)
    return matrix.min(axis=axis, where=matrix > 0, initial=np.inf)


# --- The form that a run holds ---

_WIDEST_PIECE = 32
_ROOM = 1.25  # for later draws of a random graph, over the first


def for_runs(
    matrices: Sequence[Adjacency], stacked: bool, random: bool = False, like: object = None
) -> np.ndarray | SparseGraph:
    """One graph, or if `stacked` one for each awake set, as an array or a `SparseGraph`.

    Args:
        random: leave room for other draws, so that they can share a compiled program.
        like: an earlier draw, whose form and, where they suffice, shapes are kept.
    """
    earlier = like if isinstance(like, SparseGraph) else None
    as_lists = all(map(is_sparse, matrices)) if like is None else earlier is not None
    if not as_lists:
        graph = np.stack([dense(matrix) for matrix in matrices]) if stacked else dense(matrices[0])
        return graph if graph.dtype == bool else graph.astype(np.float32, copy=False)
    from scipy import sparse

    leaving = to_csr(sparse.vstack([to_csr(matrix) for matrix in matrices]))
    entering = None  # Only a learner that is told one graph reads these, and a symmetric graph needs none.
    if not stacked:
        transposed = to_csr(leaving.T)
        earlier_entering = None if earlier is None else earlier.entering
        if earlier_entering is not None or count_edges(leaving != transposed):
            entering = _adjacency_lists(transposed, random, earlier_entering)
    loops = np.array([matrix.diagonal() for matrix in matrices], np.float32)
    return SparseGraph(
        _adjacency_lists(leaving, random, None if earlier is None else earlier.leaving),
        entering,
        loops if stacked else loops[0],
    )


def _adjacency_lists(matrix: "csr_array", random: bool, like: Rows | None) -> Rows:
    """The matrix's rows, cut into pieces whose width is a power of two near the rows' mean length."""
    size = matrix.shape[1]
    lengths = np.diff(matrix.indptr)
    width = min(1 << int(lengths.mean() * 0.9).bit_length(), _WIDEST_PIECE) if like is None else like.ends.shape[1]
    pieces = -(-lengths // width)
    firsts = np.append(0, np.cumsum(pieces))
    room = len(like.ends) if like else int(firsts[-1] * (_ROOM if random else 1)) + 1
    while room < firsts[-1]:
        room *= 2
    places = np.arange(matrix.nnz) + np.repeat(firsts[:-1] * width - matrix.indptr[:-1], lengths)

    def laid_out(values: np.ndarray, filler: int, dtype: type) -> np.ndarray:
        entries: np.ndarray = np.full(room * width, filler, dtype)
        entries[places] = values
        return entries.reshape(room, width)

    return Rows(
        ends=laid_out(matrix.indices, size, np.uint16 if size < 2**16 else np.int32),  # short ones are fetched faster
        chances=None if matrix.dtype == bool else laid_out(matrix.data, 0, np.float32),
        owners=np.repeat(np.arange(len(firsts), dtype=np.int32), np.append(pieces, room - firsts[-1])),
        firsts=firsts.astype(np.int32),
        num_arms=size,
        longest=-(-size // width) if random else max(int(pieces.max()), 1),
    )
