"""Laying out graphs in the form that a run holds: matrices, or the adjacency lists of a `SparseGraph`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sleepjax.graphs.matrices import Adjacency, count_edges, dense, is_sparse, to_csr
from sleepjax.protocol.sparse import Rows, SparseGraph

_WIDEST_PIECE = 32
_ROOM = 1.25  # for later draws of a random graph, over the first


def for_runs(matrices: Sequence[Adjacency], stacked: bool, random: bool = False, like: Any = None) -> Any:
    """One graph, or if `stacked` one for each awake set, as an array or a `SparseGraph`.

    Args:
        random: leave room for other draws, so that they can share a compiled program.
        like: an earlier draw, whose form and, where they suffice, shapes are kept.
    """
    if not (all(map(is_sparse, matrices)) if like is None else isinstance(like, SparseGraph)):
        graph = np.stack(list(map(dense, matrices))) if stacked else dense(matrices[0])
        return graph if graph.dtype == bool else graph.astype(np.float32, copy=False)
    from scipy import sparse

    leaving = to_csr(sparse.vstack(list(map(to_csr, matrices))))
    entering = None if stacked else to_csr(leaving.T)  # only a learner that is told one graph reads it
    if entering is not None and not count_edges(leaving != entering) and (like is None or like.entering is None):
        entering = None
    loops = np.array([matrix.diagonal() for matrix in matrices], np.float32)
    return SparseGraph(
        _rows(leaving, random, like and like.leaving),
        None if entering is None else _rows(entering, random, like and like.entering),
        loops if stacked else loops[0],
    )


def _rows(matrix: Any, random: bool, like: Rows | None) -> Rows:
    size, lengths = matrix.shape[1], np.diff(matrix.indptr)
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
