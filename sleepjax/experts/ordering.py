"""What the order of a data set's rows may mean: time, or only that they are sorted by label."""

import numpy as np

from sleepjax.io.datasets.dataset import Dataset

_BLOCKS = 0.1  # labels are in blocks if they change less often than this share of what shuffling would give


def kept_in_order(data: Dataset) -> bool:
    """Whether `data` is a part made by `split(shuffle=False)`."""
    return data.rows is not None and bool((np.diff(data.rows) == 1).all())


def sorted_by_class(data: Dataset) -> bool:
    """Whether all the rows of each of several classes are together."""
    return data.classes is not None and any(map(_one_block_each, (data.targets, data.labels)))


def lateness(data: Dataset, key: int) -> np.ndarray:
    """How late each row is, from 0 to 1: in the file, or where labels come in blocks among the rows of its label.

    The end of a file that is sorted by label would hold one label alone, and say nothing of time.

    >>> (lateness(Dataset(np.arange(4.0), ["a", "a", "b", "b"]), 0) > 0.5).tolist()
    [False, True, False, True]
    """
    _, labels, counts = np.unique(data.labels, return_inverse=True, return_counts=True)
    steps, rows = np.diff(labels), len(data)
    in_blocks = np.count_nonzero(steps) < _BLOCKS * rows * (1 - ((counts / rows) ** 2).sum())
    if not (in_blocks or sorted_by_class(data) or (steps >= 0).all() or (steps <= 0).all()):
        return (np.arange(rows) + 0.5) / rows
    ranks = np.empty(rows)
    ranks[np.argsort(labels, kind="stable")] = np.arange(rows) - np.repeat(np.cumsum(counts) - counts, counts)
    return (ranks + np.random.default_rng(key).random(rows)) / counts[labels]  # A label's only row may fall anywhere.


def _one_block_each(labels: np.ndarray) -> bool:
    return 0 < int(np.count_nonzero(labels[1:] != labels[:-1])) < len(np.unique(labels))
