"""Regions for unfactored experts. They follow from who predicts on each row, and never from a label."""

import numpy as np

from sleepjax.errors import InputError

FEW_SETS = 12  # so many awake sets are by default each a region
PARTS, LEAST_ROWS = 8, 100  # more are by default grouped into at most so many regions, of at least so many rows
MAX_REGIONS = 100_000


def regions_of(accepts: np.ndarray, rows: np.ndarray, rows_per_region: int | str | None) -> np.ndarray:
    """The region of each awake set.

    The sets are ranked by how many experts predict, so that inputs of like confidence lie together, and the ranking is
    cut whenever a region has enough rows. Rows where nobody predicts teach nothing, so they do not count.

    Args:
        accepts: (sets, experts): who predicts.
        rows: how many rows have each set.

    >>> regions_of(np.array([[1, 1], [0, 1], [1, 0]], bool), np.array([9, 4, 4]), 5).tolist()
    [1, 0, 0]
    """
    if rows_per_region in ("exact", 1) or (rows_per_region is None and len(rows) <= FEW_SETS):
        _check_count(len(rows))
        return np.arange(len(rows))
    least = max(LEAST_ROWS, int(rows.sum()) // PARTS) if rows_per_region is None else int(rows_per_region)
    predicting = accepts.sum(1, dtype=np.int32)
    order = np.argsort(predicting, kind="stable")
    reached = np.cumsum(np.where(predicting > 0, rows, 0)[order])
    starts, done = np.zeros(len(rows), np.int32), 0
    for count in range(1, len(rows)):
        _check_count(count)
        last = np.searchsorted(reached, done + least)
        if last >= len(rows) or reached[-1] - reached[last] < least:
            break
        starts[last + 1], done = 1, reached[last]
    region = np.empty(len(rows), np.int32)
    region[order] = np.cumsum(starts)
    return region


def _check_count(regions: int) -> None:
    if regions > MAX_REGIONS:
        raise InputError(f"These experts make more regions than the limit of {MAX_REGIONS:,}. Raise rows_per_region.")
