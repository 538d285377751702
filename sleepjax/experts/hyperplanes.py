"""The experts of Cortes et al. 2019: random hyperplanes, each paired with every one of some concentric rings."""

import dataclasses
import operator
import weakref
from typing import Any, NamedTuple

import numpy as np

from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.experts.base import Experts
from sleepjax.experts.forecast import Forecast, by_class
from sleepjax.experts.inputs import Inputs
from sleepjax.experts.loss import Loss
from sleepjax.experts.panel import Answers
from sleepjax.experts.table import ExpertTable, RowGroups, row_blocks
from sleepjax.io.datasets.dataset import Dataset

# Whether function r predicts on an input in ring k, as a relation of (k, r).
_PREDICTS = {"inside ring": operator.ne, "outside ring": operator.eq, "inside ball": operator.ge}
MAX_BYTES = 2**31 - 1  # of the losses of every hyperplane on every row
_SMALL_PRODUCT = 2**17  # multiplications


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
    random = judges_new_rows = True

    def check(self) -> None:
        object.__setattr__(self, "count", check_count("The number of hyperplanes", self.count, high=100_000))
        object.__setattr__(self, "rings", check_count("rings", self.rings, low=2, high=1000))
        check_choice("abstain", self.abstain, _PREDICTS)

    def check_data(self, data: Dataset, loss: Loss) -> None:
        if data.task != "binary":
            raise InputError(
                f"Hyperplanes need two classes, but {data.name} is a {data.task} task. "
                "Set one class against the rest with positive= (--positive on the command line), "
                "or use sj.experts.train or sj.experts.FromModels."
            )
        if len(data) * self.count > (most := MAX_BYTES // loss.dtype.itemsize):
            raise InputError(f"{len(data):,} rows x {self.count:,} hyperplanes is above the limit of {most:,}.")

    def tabulate(self, data: Dataset, loss: Loss, rng: np.random.Generator) -> ExpertTable:
        if (space := _spaces.get(data)) is None or space.rings != self.rings:
            space = _spaces[data] = Space(data, self.rings)
        normals = np.ascontiguousarray(rng.standard_normal((self.count, len(space.low))).T, np.float32)
        errors = _aligned((len(data), self.count), loss.dtype)
        for block in row_blocks(len(data), 4 * self.count):
            margins = _product(space.signed[block], normals)
            if loss.binary:
                np.less_equal(margins, 0, out=errors[block].view(bool))
            else:
                errors[block] = _losses(margins, data.targets[block], data, loss)
        index = np.arange(self.rings)
        accepts = _PREDICTS[self.abstain](index[:, None], index[None, :])
        planes = _Planes(data, space, normals, accepts)
        return ExpertTable.of(errors, space.ring, accepts, panel=planes, by_pattern=space.by_ring)


class Space:
    """What all draws on one data set share: its scaling, and each row's ring and scaled features times its sign."""

    def __init__(self, data: Dataset, rings: int) -> None:
        self.rings, self.low = rings, data.features.min(0).astype(np.float64)
        self.span = data.features.max(0) - self.low
        self.signed, self.ring = np.empty(data.features.shape, np.float32), np.empty(len(data), np.int32)
        for block in row_blocks(*data.features.shape):
            scaled, self.ring[block] = self.place(data.features[block])
            self.signed[block] = scaled * (2 * data.targets[block, None] - 1)
        self.by_ring = RowGroups(self.ring, rings)

    def place(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scaled features, and their rings."""
        scaled = np.where(self.span > 0, 2 * (features - self.low) / np.where(self.span > 0, self.span, 1) - 1, 0)
        radius = (self.rings - 1) * np.linalg.norm(scaled, axis=1) / np.sqrt(len(self.low))
        return scaled, np.minimum(radius + 1e-9, self.rings - 1).astype(np.int32)  # equal norms must round alike


_spaces: weakref.WeakKeyDictionary[Dataset, Space] = weakref.WeakKeyDictionary()


class _Planes(NamedTuple):
    """One draw, as it judges new rows."""

    data: Dataset
    space: Space
    normals: np.ndarray
    accepts: np.ndarray

    def answer(self, new: Any) -> Answers:
        scaled, ring = self.space.place(Inputs.of(self.data, new).features)
        sides = (scaled.astype(np.float32) @ self.normals).T
        return Answers([by_class("a hyperplane", side, "margins") for side in sides], self.accepts[ring], None)


def _product(rows: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """`rows @ normals` as a stack of small products, for which BLAS starts no threads to compete with the runs."""
    step = max(16, _SMALL_PRODUCT // normals.size)
    stacked = np.zeros((-(-len(rows) // step), step, len(normals)), np.float32)
    stacked.reshape(-1, len(normals))[: len(rows)] = rows
    return (stacked @ normals).reshape(-1, normals.shape[1])[: len(rows)]


def _aligned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """An empty array that starts on a cache line, so that JAX on a CPU uses it without a copy."""
    size = shape[0] * shape[1] * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _losses(margins: np.ndarray, targets: np.ndarray, data: Dataset, loss: Loss) -> np.ndarray:
    """The loss for each of (rows, hyperplanes) margins y h(x). A margin of 0 predicts the wrong class."""
    flat, targets = margins.ravel(), np.repeat(targets, margins.shape[1])
    scores = np.stack([np.zeros_like(flat), np.where(targets, flat, -flat)]).T
    forecast = Forecast(np.where(flat > 0, targets, 1 - targets), scores)
    return loss.of("A hyperplane", forecast, targets, data.classes).reshape(margins.shape)
