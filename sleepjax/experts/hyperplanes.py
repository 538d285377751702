"""The experts of Cortes et al. 2019: random hyperplanes, each paired with every one of some concentric rings."""

import dataclasses
import math
import operator
import weakref
from collections.abc import Iterator
from functools import partial

import numpy as np

from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.experts.base import Experts
from sleepjax.experts.classes import forecast_from_scores
from sleepjax.experts.forecast import Forecast, Loss
from sleepjax.experts.panel import NewRows, Panel, encode_new_rows
from sleepjax.experts.table import ExpertTable, RowGroups, row_blocks
from sleepjax.io.dataset import Dataset

# Whether function r predicts on an input in ring k, as a relation of (k, r).
_PREDICTS = {"inside ring": operator.ne, "outside ring": operator.eq, "inside ball": operator.ge}
MAX_BYTES = 2**31 - 1  # of the losses of every hyperplane on every row
_SMALL_PRODUCT = 2**17  # multiplications
_CACHE_LINE = 64  # bytes


@dataclasses.dataclass(frozen=True)
class Hyperplanes(Experts):
    """`count` hyperplanes through the origin with standard normal directions, times `rings` abstention functions.

    Each of the d features is scaled to [-1, 1], a constant one to 0, and x lies in ring
    `min(floor((rings - 1) |x| / sqrt(d)), rings - 1)`. The rings are the regions. A point on a hyperplane is a mistake.
    Expert `r * count + h` is hyperplane h with function r. A draw's table is limited to 2 GB: a byte for each row and
    hyperplane, or four with any loss but zero-one.

    Args:
        abstain: where function r abstains. "inside ring" r; "outside ring" r; or "inside ball", in the rings below r.
            For KL-ABS and UCB-ABS this only changes which of several equal experts is played.

    Reference: Cortes et al. 2019, section 6, which does not say where an expert abstains.
    """

    count: int = 100
    rings: int = 21
    abstain: str = "inside ring"
    random = True

    def check(self) -> None:
        self._set("count", check_count("The number of hyperplanes", self.count, high=100_000))
        self._set("rings", check_count("rings", self.rings, low=2, high=1000))
        check_choice("abstain", self.abstain, _PREDICTS)

    def check_data(self, data: Dataset, loss: Loss) -> None:
        if data.task != "binary":
            raise InputError(
                f"Hyperplanes need two classes, but {data.name} is a {data.task} task. "
                "Set one class against the rest with positive= (--positive on the command line), "
                "or use sj.experts.train or sj.experts.FromModels."
            )
        most = MAX_BYTES // loss.dtype.itemsize
        if len(data) * self.count > most:
            raise InputError(f"{len(data):,} rows x {self.count:,} hyperplanes is above the limit of {most:,}.")

    def tabulate(self, data: Dataset, loss: Loss, rng: np.random.Generator) -> ExpertTable:
        space = _spaces.get(data)
        if space is None or space.rings != self.rings:
            space = _spaces[data] = Space(data, self.rings)
        normals = np.ascontiguousarray(rng.standard_normal((self.count, data.features.shape[1])).T, np.float32)
        errors = _aligned_empty((len(data), self.count), loss.dtype)
        for block in row_blocks(len(data), 4 * self.count):
            margins = _matmul_on_one_thread(space.signed[block], normals)
            if loss.binary:
                np.less_equal(margins, 0, out=errors[block].view(bool))
            else:
                errors[block] = _losses(margins, data.targets[block], loss)
        index = np.arange(self.rings)
        accepts = _PREDICTS[self.abstain](index[:, None], index[None, :])
        forecasts = partial(_forecasts, data, space, accepts, normals=normals)
        panel = Panel(data, loss, ["a hyperplane"] * self.count, forecasts)
        return ExpertTable.of(panel, errors, space.ring, accepts, by_pattern=space.by_ring)


class Space:
    """What all draws of hyperplanes on one data set share.

    Attributes:
        signed: (rows, features) the scaled features times the label's sign, so that `signed @ normal` is a margin.
        ring: (rows,) each row's ring.
    """

    def __init__(self, data: Dataset, rings: int) -> None:
        self.rings = rings
        self._low = data.features.min(0).astype(np.float64)
        self._span = data.features.max(0) - self._low
        self.signed = np.empty(data.features.shape, np.float32)
        self.ring = np.empty(len(data), np.int32)
        for block in row_blocks(*data.features.shape):
            scaled = self.scale(data.features[block])
            self.ring[block] = self.ring_of(scaled)
            self.signed[block] = scaled * (2 * data.targets[block, None] - 1)
        self.by_ring = RowGroups(self.ring, rings)

    def scale(self, features: np.ndarray) -> np.ndarray:
        varies = self._span > 0
        return np.where(varies, 2 * (features - self._low) / np.where(varies, self._span, 1) - 1, 0)

    def ring_of(self, scaled: np.ndarray) -> np.ndarray:
        radius = (self.rings - 1) * np.linalg.norm(scaled, axis=1) / np.sqrt(scaled.shape[1])
        return np.minimum(radius + 1e-9, self.rings - 1).astype(np.int32)  # Equal norms must round alike.


_spaces: weakref.WeakKeyDictionary[Dataset, Space] = weakref.WeakKeyDictionary()


def _forecasts(
    data: Dataset, space: Space, by_ring: np.ndarray, new: NewRows, normals: np.ndarray
) -> Iterator[Forecast]:
    """`by_ring` says which of (rings, functions) predict, and `normals` are (features, hyperplanes)."""
    features, _ = encode_new_rows(data, new)
    scaled = space.scale(features)
    accepts = by_ring[space.ring_of(scaled)]
    for scores in (scaled.astype(np.float32) @ normals).T:
        yield forecast_from_scores("a hyperplane", scores, "margins")._replace(accepts=accepts)


def _matmul_on_one_thread(rows: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """`rows @ normals` as a stack of small products, for which BLAS starts no threads to compete with the runs."""
    step = max(16, _SMALL_PRODUCT // normals.size)
    stacked = np.zeros((math.ceil(len(rows) / step), step, len(normals)), np.float32)
    stacked.reshape(-1, len(normals))[: len(rows)] = rows
    return (stacked @ normals).reshape(-1, normals.shape[1])[: len(rows)]


def _aligned_empty(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """An empty array that starts on a cache line, so that JAX on a CPU uses it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def _losses(margins: np.ndarray, targets: np.ndarray, loss: Loss) -> np.ndarray:
    """The loss for each of (rows, hyperplanes) margins y h(x). A margin of 0 predicts the wrong class."""
    flat = margins.ravel()
    targets = np.repeat(targets, margins.shape[1])
    scores = np.stack([np.zeros_like(flat), np.where(targets, flat, -flat)]).T
    forecast = Forecast(np.where(flat > 0, targets, 1 - targets), scores)
    return loss.of("A hyperplane", forecast, targets).reshape(margins.shape)
