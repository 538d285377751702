"""What `Abstention` asks of a family of experts."""

import numpy as np

from sleepjax.experts.loss import Loss
from sleepjax.experts.table import ExpertTable
from sleepjax.io.datasets.dataset import Dataset
from sleepjax.protocol.axes import Settings


class Experts(Settings):
    """Base of expert families: frozen, hashable dataclasses. Equal families share their tables."""

    random = False  # whether the experts differ between draws; their regions may not

    @property
    def judges_new_rows(self) -> bool:
        """Whether the table's `panel` can answer for other inputs than the data's own."""
        return False

    @property
    def runs_user_code(self) -> bool:
        """Whether the table may change while the fields stay equal."""
        return False

    def check_data(self, data: Dataset, loss: Loss) -> None:
        """Raise `InputError` if these experts cannot be used on `data`."""

    def tabulate(self, data: Dataset, loss: Loss, rng: np.random.Generator) -> ExpertTable:
        """What one draw of the experts does on every row."""
        raise NotImplementedError
