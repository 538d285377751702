"""What `Abstention` asks of a family of experts."""

import numpy as np

from sleepjax.data.dataset import Dataset
from sleepjax.experts.table import ExpertTable
from sleepjax.protocol.axes import Settings


class Experts(Settings):
    """Base of expert families: frozen, hashable dataclasses. Equal families share their tables."""

    random = False  # whether the experts differ between draws

    def check_data(self, data: Dataset) -> None:
        """Raise `InputError` if these experts cannot be used on `data`."""

    def tabulate(self, data: Dataset, rng: np.random.Generator) -> ExpertTable:
        """What one draw of the experts does on every row."""
        raise NotImplementedError
