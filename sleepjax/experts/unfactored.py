"""What families share in which each predictor has abstention functions of its own."""

import dataclasses
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_choice, check_count, check_numbers
from sleepjax.experts.base import Experts
from sleepjax.experts.forecast import KINDS
from sleepjax.experts.held import Held
from sleepjax.experts.loss import Loss
from sleepjax.experts.panel import Ask, Model, Panel, at_quantiles, in_words, stacked
from sleepjax.experts.partition import regions_of
from sleepjax.experts.table import ExpertTable
from sleepjax.io.datasets.dataset import Dataset
from sleepjax.protocol.axes import find_axes

MAX_EXPERTS = 5_000
MAX_ENTRIES = 2**28  # rows x experts
QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75)  # closer together where the errors are


@dataclasses.dataclass(frozen=True)
class Unfactored(Experts):
    """Experts numbered predictor by predictor.

    Args:
        rows_per_region: the fewest rows in a region, or "exact" to make each awake set a region. By default up to 12
            awake sets are kept exact, and more are grouped into at most 8 regions of at least 100 rows.
    """

    rows_per_region: int | str | None = dataclasses.field(default=None, kw_only=True)

    def check(self) -> None:
        if isinstance(self.rows_per_region, str):
            check_choice("rows_per_region", self.rows_per_region, ["exact"])
        elif self.rows_per_region is not None:
            self._settle("rows_per_region", check_count("rows_per_region", self.rows_per_region))

    def consult(self, data: Dataset, loss: Loss) -> Ask:
        """The predictors at work on `data`."""
        raise NotImplementedError

    def thresholds_for(self, confidence: np.ndarray) -> list[tuple[str, float]]:
        """For a predictor that brings no abstention functions of its own: each rule in words, and its threshold."""
        raise NotImplementedError

    def tabulate(self, data: Dataset, loss: Loss, rng: np.random.Generator) -> ExpertTable:
        models, errors, packed, levels, ask = [], [], [], [], self.consult(data, loss)
        for opinion in ask(None):
            models.append(model := Model.of(opinion, self.thresholds_for))
            errors.append(loss.of(opinion.name, opinion.forecast, data.targets, data.classes))
            packed.append(np.packbits(model.accepts(opinion), axis=1))
            levels.append(model.levels(opinion))
        counts, bits = [len(model.rules) for model in models], np.ascontiguousarray(np.concatenate(packed, axis=1))
        keys = bits.view(f"V{bits.shape[1]}")[:, 0]
        _, first, pattern, rows = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        unpacked = [np.unpackbits(part[first], axis=1, count=count) for part, count in zip(packed, counts, strict=True)]
        accepts = np.concatenate(unpacked, axis=1).view(bool)
        predictor = np.repeat(np.arange(len(counts)), counts)
        region = regions_of(accepts, rows, self.rows_per_region)
        errors_by_row, panel = np.stack(errors, axis=1), Panel(models, ask)
        return ExpertTable.of(errors_by_row, pattern, accepts, predictor, region, stacked(levels), panel)

    def _settle(self, field: str, value: Any) -> None:
        object.__setattr__(self, field, value)

    def _is_open(self, field: str) -> bool:
        """Whether `field` still holds the user's own objects, which are copied as soon as no axis is among them."""
        value = getattr(self, field)
        held = isinstance(value, Held) or (type(value) is tuple and value and all(isinstance(v, Held) for v in value))
        return value is not None and not held and next(find_axes(value), None) is None

    def _settle_classes(self) -> None:
        classes = vars(self)["classes"]
        if classes is not None:
            if np.ndim(classes) != 1:
                raise InputError(f"classes must be a list of labels, not {classes!r:.60}.")
            self._settle("classes", tuple(np.array(classes, object).tolist()))


@dataclasses.dataclass(frozen=True)
class Thresholded(Unfactored):
    """Each predictor with each threshold gamma: the expert predicts where confidence > gamma."""

    _: dataclasses.KW_ONLY
    quantiles: Any = None
    kind: str | None = None
    classes: Any = None

    def check(self) -> None:
        super().check()
        check_choice("kind", self.kind, KINDS)
        self._settle_classes()
        if self.gammas is not None and self.quantiles is not None:
            raise InputError("Give thresholds or quantiles, not both.")
        for field, low, high in (("thresholds", -np.inf, np.inf), ("quantiles", 0, 1)):
            if (values := getattr(self, field)) is not None:
                self._settle(field, tuple(check_numbers(field, values, low, high, (0, 1)).ravel().tolist()))

    @property
    def gammas(self) -> tuple[float, ...] | None:
        return vars(self)["thresholds"]

    @property
    def levels(self) -> tuple[float, ...]:
        return self.gammas or self.quantiles or QUANTILES

    def thresholds_for(self, confidence: np.ndarray) -> list[tuple[str, float]]:
        if self.gammas:
            return [(f"confidence > {gamma}", gamma) for gamma in self.gammas]
        return [(in_words(gamma), gamma) for gamma in at_quantiles(confidence, self.levels)]


def check_size(data: Dataset, experts: int) -> None:
    check_count("The number of experts", experts, high=MAX_EXPERTS)
    if len(data) * experts > MAX_ENTRIES:
        raise InputError(f"{len(data):,} rows x {experts:,} experts is above the limit of {MAX_ENTRIES:,}.")
