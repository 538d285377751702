"""The table that a run reads: what one draw of experts does on every row of a data set, and its regions."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sleepjax.errors import InputError
from sleepjax.protocol.pytrees import pytree, static

if TYPE_CHECKING:
    from sleepjax.experts.panel import Panel

LEVELS = 26  # into which a predictor's confidence is binned
MAX_REGIONS = 100_000
_EXACT_PATTERNS = 12  # By default, up to this many patterns are each a region.
_COARSE_REGIONS = 8  # More are grouped into at most this many regions,
_COARSE_ROWS = 100  # of at least this many rows each.
_BLOCK = 2**20  # numbers worked on at a time


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of the rows, small enough that temporary arrays stay in the cache."""
    step = max(1, _BLOCK // columns)
    return (slice(start, start + step) for start in range(0, rows, step))


class RowGroups:
    """Sums the rows of a matrix by group. They are added 255 at a time in their own dtype, so that flags fit a byte.

    Attributes:
        sizes: (count,) the number of rows in each group.
        present: the groups that have any rows.
    """

    def __init__(self, groups: np.ndarray, count: int) -> None:
        self.sizes = np.bincount(groups, minlength=count)
        self.present = np.flatnonzero(self.sizes)
        self._order = np.argsort(groups.astype(np.min_scalar_type(count)), kind="stable").astype(np.int32)
        ends = np.cumsum(self.sizes[self.present])
        self._batch_bounds = np.union1d(np.arange(0, len(groups), 255), ends).astype(np.int32)
        self._first_batches = np.searchsorted(self._batch_bounds, np.append(0, ends[:-1]))

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """One row of sums for each group that is `present`."""
        from scipy.sparse import csr_array

        shape = len(self._batch_bounds) - 1, len(rows)
        batches = csr_array((np.ones(len(rows), rows.dtype), self._order, self._batch_bounds), shape)
        return np.add.reduceat(batches @ rows, self._first_batches, dtype=float)


@pytree
class ExpertTable:
    """The experts' losses and abstentions, and the means that regret is measured with. Build one with `of`.

    *Factored* experts pair every predictor with every abstention function: expert `f * members + m` is function f with
    predictor m. *Unfactored* experts each have a function of their own: there is one member, and expert f predicts
    with `predictor[f]`. A *pattern* is a set of functions that predict together on some row, which is an awake set. A
    *region* is one pattern, or a group of them. The arrays are NumPy's on the host, and JAX's inside a run.

    Attributes:
        errors: (rows, predictors) the loss of predicting, in [0, 1]; uint8 under the zero-one loss.
        pattern: (rows,) each row's pattern.
        accepts: (patterns, functions) whether each function predicts.
        region: (patterns,) each pattern's region.
        predictor: (functions,) each function's predictor; None if factored.
        means: (regions, members) if factored, else (regions, functions): the mean loss where the expert predicts.
        best: (patterns,) the lowest of those means among the predicting experts; infinite if none predicts.
        leader: (patterns,) the expert that has it.
        error_rate: (experts,) the loss on predictions, averaged over all rows.
        abstention_rate: (experts,) the share of rows abstained on. Mean loss is `error_rate + cost * abstention_rate`.
        levels: (rows, predictors) each predictor's confidence, binned into `LEVELS`; None if they state none.
        offers: (patterns, predictors) each predictor's first expert that predicts, or -1; None without `levels`.
        exact_regions: whether each region is one pattern.
        panel: the predictors themselves, for new rows. It is no part of the pytree, and stays on the host.
    """

    errors: Any
    pattern: Any
    accepts: Any
    region: Any
    predictor: Any
    means: Any
    best: Any
    leader: Any
    error_rate: np.ndarray
    abstention_rate: np.ndarray
    levels: Any
    offers: Any
    exact_regions: bool = static()
    panel: ClassVar["Panel"]

    @staticmethod
    def of(
        panel: "Panel",
        errors: np.ndarray,
        pattern: np.ndarray,
        accepts: np.ndarray,
        predictor: np.ndarray | None = None,
        region: np.ndarray | None = None,
        levels: np.ndarray | None = None,
        by_pattern: RowGroups | None = None,
    ) -> "ExpertTable":
        """The table of factored experts, or with `predictor` of unfactored ones, whose patterns `region` may group.

        Args:
            by_pattern: the rows grouped by `pattern`, if many draws share that work.
        """
        assert region is None or predictor is not None
        if predictor is None and errors.shape[1] == 1:
            predictor = np.zeros(accepts.shape[1], np.int32)
        if region is None:
            region = np.arange(len(accepts))
        members = errors.shape[1]
        if predictor is None:  # Each pattern is a region, where a predictor has one mean with every function.
            by_pattern = by_pattern or RowGroups(pattern, len(accepts))
            totals = np.zeros((len(accepts), members))
            totals[by_pattern.present] = by_pattern.sums(errors)
            counts = accepts * by_pattern.sizes[:, None]
            means = totals / np.maximum(counts.max(1, keepdims=True), 1)
            best = np.where(accepts.any(1), means.min(1), np.inf)
            leader = accepts.argmax(1) * members + means.argmin(1)
            total_error = (accepts.T.astype(float) @ totals).ravel()
            rows_predicted = np.repeat(counts.sum(0), members)
        else:
            totals, counts = _sums_by_region(errors, pattern, accepts, predictor, region)
            means = totals / np.maximum(counts, 1)
            best, leader = _best_by_pattern(means, accepts, region)
            total_error, rows_predicted = totals.sum(0), counts.sum(0)
        table = ExpertTable(
            errors=errors,
            pattern=pattern.astype(np.int32, copy=False),
            accepts=accepts,
            region=region.astype(np.int32),
            predictor=None if predictor is None else predictor.astype(np.int32),
            means=means.astype(np.float32),
            best=best.astype(np.float32),
            leader=leader.astype(np.int32),
            error_rate=(total_error / len(errors)).astype(np.float32),
            abstention_rate=(1 - rows_predicted / len(errors)).astype(np.float32),
            levels=levels,
            offers=None if levels is None or predictor is None else first_experts(accepts, predictor),
            exact_regions=len(np.unique(region)) == len(accepts),
        )
        vars(table)["panel"] = panel
        return table

    @property
    def functions(self) -> int:
        return self.accepts.shape[1]

    @property
    def members(self) -> int:
        """The number of experts that share each function."""
        return self.errors.shape[1] if self.predictor is None else 1

    @property
    def binary(self) -> bool:
        return self.errors.dtype == np.uint8

    def predictor_of(self, expert: int | np.ndarray) -> int | np.ndarray:
        return expert % self.members if self.predictor is None else self.predictor[expert]

    def mean_losses(self, cost: float | np.floating | np.ndarray) -> np.ndarray:
        """Each expert's mean loss, where abstaining has one cost or one for each row."""
        if np.ndim(cost) == 0:
            return self.error_rate + np.multiply(cost, self.abstention_rate)
        paid = np.bincount(self.pattern, np.asarray(cost), len(self.accepts)) / len(self.pattern)
        return self.error_rate + np.repeat(np.einsum("p,pf->f", paid, ~self.accepts), self.members)

    @cached_property
    def rows_per_region(self) -> np.ndarray:
        return np.bincount(self.region[self.pattern], minlength=len(self.means))

    @cached_property
    def subsets(self) -> np.ndarray:
        """(functions, functions): entry (i, j) is true if function j predicts only where function i does."""
        conflict = np.zeros((self.functions, self.functions), bool)
        for block in row_blocks(*self.accepts.shape):
            accepts = self.accepts[block].astype(np.float32)
            conflict |= (1 - accepts).T @ accepts > 0
        return ~conflict

    @cached_property
    def unnested(self) -> bool:
        """Whether no function predicts only where another does."""
        return int(self.subsets.sum()) == self.functions


def _sums_by_region(
    errors: np.ndarray, pattern: np.ndarray, accepts: np.ndarray, predictor: np.ndarray, region: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(regions, experts): each unfactored expert's total loss on the rows where it predicts, and their number."""
    regions = int(region.max()) + 1
    totals, counts = np.zeros((2, regions, accepts.shape[1]))
    for block in row_blocks(len(errors), accepts.shape[1]):
        predicting = accepts[pattern[block]].view(np.uint8)
        by_region = RowGroups(region[pattern[block]], regions)
        totals[by_region.present] += by_region.sums(errors[block][:, predictor] * predicting)
        counts[by_region.present] += by_region.sums(predicting)
    return totals, counts


def _best_by_pattern(means: np.ndarray, accepts: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    best = np.empty(len(accepts))
    leader = np.empty(len(accepts), int)
    for block in row_blocks(*accepts.shape):
        regions_here = region[block]
        means_here = means[regions_here]
        offered = np.where(accepts[block], means_here, np.inf)
        best[block] = offered.min(1)
        leader[block] = offered.argmin(1)
    return best, leader


def first_experts(accepts: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    """For each row of `accepts` and each predictor, its first expert that predicts, or -1. `predictor` is sorted."""
    count = accepts.shape[1]
    numbers = np.where(accepts, np.arange(count, dtype=np.int16), np.int16(count))
    first = np.minimum.reduceat(numbers, np.unique(predictor, return_index=True)[1], axis=1)
    return np.where(first < count, first, np.int16(-1))


def group_patterns(accepts: np.ndarray, rows: np.ndarray, rows_per_region: int | str | None) -> np.ndarray:
    """The region of each pattern of unfactored experts. No label is used.

    The patterns are ranked by how many experts predict, so that inputs of like confidence lie together, and the ranking
    is cut whenever a region has enough rows. Rows where nobody predicts teach nothing, so they do not count.

    Args:
        accepts: (patterns, experts) who predicts.
        rows: (patterns,) how many rows have each pattern.
        rows_per_region: as for `FromModels`.

    >>> group_patterns(np.array([[1, 1], [0, 1], [1, 0]], bool), np.array([9, 4, 4]), 5).tolist()
    [1, 0, 0]
    """
    if rows_per_region in ("exact", 1) or (rows_per_region is None and len(rows) <= _EXACT_PATTERNS):
        _check_region_count(len(rows))
        return np.arange(len(rows))
    least = max(_COARSE_ROWS, int(rows.sum()) // _COARSE_REGIONS) if rows_per_region is None else int(rows_per_region)
    predicting = accepts.sum(1, dtype=np.int32)
    order = np.argsort(predicting, kind="stable")
    rows_so_far = np.cumsum(np.where(predicting > 0, rows, 0)[order])
    starts_region = np.zeros(len(rows), np.int32)
    rows_grouped = 0
    for count in range(1, len(rows)):
        _check_region_count(count)
        last = np.searchsorted(rows_so_far, rows_grouped + least)
        if last >= len(rows) or rows_so_far[-1] - rows_so_far[last] < least:
            break
        starts_region[last + 1] = 1
        rows_grouped = rows_so_far[last]
    region = np.empty(len(rows), np.int32)
    region[order] = np.cumsum(starts_region)
    return region


def _check_region_count(regions: int) -> None:
    if regions > MAX_REGIONS:
        raise InputError(f"These experts make more regions than the limit of {MAX_REGIONS:,}. Raise rows_per_region.")
