"""`Abstention`: predict on a row of data and see its label, or abstain at a cost."""

import dataclasses
import weakref
from functools import cached_property
from typing import Any

import jax
import numpy as np

from sleepjax.data.dataset import Dataset
from sleepjax.environments.abstention_game import AbstentionInstance
from sleepjax.environments.base import Drawable
from sleepjax.errors import InputError, check_choice, check_numbers
from sleepjax.experts.base import Experts
from sleepjax.experts.hyperplanes import Hyperplanes
from sleepjax.experts.table import ExpertTable
from sleepjax.protocol.keys import draw_rng, key_words

_EXPERTS = 2  # the part of a draw that the experts' generator serves

# Environments that differ only in their cost share these arrays, for as long as some instance holds them.
_tables: weakref.WeakValueDictionary[Any, ExpertTable] = weakref.WeakValueDictionary()
_features: weakref.WeakKeyDictionary[Dataset, np.ndarray] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Abstention(Drawable):
    """Online learning with abstention on a data set. The label is shown only when the learner predicts.

    Args:
        cost: the loss of abstaining.
        experts: pairs of a predictor and an abstention function, from `sj.experts`.
        replay: take the rows in order, rather than drawing them with replacement.

    Reference: Cortes et al. 2019, section 5.
    """

    data: Dataset
    cost: float
    experts: Experts = dataclasses.field(default_factory=Hyperplanes)
    replay: bool = dataclasses.field(default=False, kw_only=True)

    def check(self) -> None:
        if not isinstance(self.data, Dataset):
            raise InputError(f"data must come from sj.load_dataset or sj.Dataset, not be {self.data!r:.60}.")
        if not isinstance(self.experts, Experts):
            raise InputError(f"experts must come from sj.experts, not be {self.experts!r:.60}.")
        check_numbers("cost", self.cost, 0, 1e20, ndim=0)
        check_choice("replay", self.replay, (True, False))
        self.experts.check_data(self.data)

    @cached_property
    def redrawn_bytes(self) -> int:
        return max(leaf.nbytes for leaf in jax.tree.leaves(self.table())) if self.experts.random else 0

    def table(self, key: Any = 0, index: int = 0) -> ExpertTable:
        """What the experts of draw `index` do on every row."""
        which = (*np.asarray(key_words(key)).tolist(), index) if self.experts.random else None
        name = self.data, self.experts, which
        table = _tables.get(name)
        if table is None:
            table = _tables[name] = self.experts.tabulate(self.data, draw_rng(key, index, _EXPERTS))
        if not self.experts.random:
            self._kept[:] = [table]
        return table

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> AbstentionInstance:
        if self.data not in _features:
            _features[self.data] = self.data.features.astype(np.float32, copy=False)
        table = self.table(key, index)
        return AbstentionInstance(
            table=table,
            features=_features[self.data],
            cost=np.float32(self.cost),
            subsets=table.subsets if analyse else None,
            unnested=analyse and table.unnested,
            bounded=bool(self.cost <= 1),
            replay=bool(self.replay),
        )

    @cached_property
    def _kept(self) -> list[ExpertTable]:
        """Holds the table of experts that are the same in every draw."""
        return []
