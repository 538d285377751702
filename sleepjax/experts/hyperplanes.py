"""The experts of Cortes et al. 2019: random hyperplanes, each paired with every one of some concentric rings."""

import dataclasses
import operator

import numpy as np

from sleepjax.data.dataset import Dataset
from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.experts.base import Experts
from sleepjax.experts.forecast import Forecast
from sleepjax.experts.loss import Loss
from sleepjax.experts.table import ExpertTable, row_blocks

# Whether function r predicts on an input in ring k, as a relation of (k, r).
_PREDICTS = {"inside ring": operator.ne, "outside ring": operator.eq, "inside ball": operator.ge}
MAX_BYTES = 2**31 - 1  # of the losses of every hyperplane on every row


@dataclasses.dataclass(frozen=True)
class Hyperplanes(Experts):
    """`count` hyperplanes through the origin with standard normal directions, times `rings` abstention functions.

    Features are scaled to [-1, 1], and x lies in ring min(floor((rings - 1) |x| / sqrt(d)), rings - 1).
    Expert `r * count + h` is hyperplane h with function r.

    Args:
        abstain: where function r abstains. "inside ring" r; "outside ring" r; or "inside ball", in the rings below r.

    Reference: Cortes et al. 2019, section 6, which does not say where an expert abstains.
    """

    count: int = 100
    rings: int = 21
    abstain: str = "inside ring"
    random = True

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
        rows, dimension = data.features.shape
        normals = rng.standard_normal((self.count, dimension)).T.astype(np.float32)
        low = data.features.min(0).astype(np.float64)
        span = data.features.max(0) - low
        errors, ring = np.empty((rows, self.count), loss.dtype), np.empty(rows, np.int32)
        for block in row_blocks(rows, max(self.count, dimension)):
            scaled = np.where(span > 0, 2 * (data.features[block] - low) / np.where(span > 0, span, 1) - 1, 0)
            radius = (self.rings - 1) * np.linalg.norm(scaled, axis=1) / np.sqrt(dimension)
            ring[block] = np.minimum(radius + 1e-9, self.rings - 1)  # rounding must not split rows of equal norm
            signed = scaled * (2 * data.targets[block, None] - 1)
            margins = signed.astype(np.float32) @ normals
            errors[block] = margins <= 0 if loss.binary else _losses(margins, data.targets[block], data, loss)
        index = np.arange(self.rings)
        return ExpertTable.of(errors, ring, _PREDICTS[self.abstain](index[:, None], index[None, :]))


def _losses(margins: np.ndarray, targets: np.ndarray, data: Dataset, loss: Loss) -> np.ndarray:
    """The loss for each of (rows, hyperplanes) margins y h(x). A margin of 0 predicts the wrong class."""
    flat, targets = margins.ravel(), np.repeat(targets, margins.shape[1])
    scores = np.stack([np.zeros_like(flat), np.where(targets, flat, -flat)]).T
    forecast = Forecast(np.where(flat > 0, targets, 1 - targets), scores)
    return loss.of("A hyperplane", forecast, targets, data.classes).reshape(margins.shape)
