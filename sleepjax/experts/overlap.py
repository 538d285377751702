"""The rows that something was trained on, so that it is never evaluated on them."""

import weakref

import numpy as np

from sleepjax.errors import InputError
from sleepjax.experts.table import row_blocks
from sleepjax.io.datasets.dataset import Dataset
from sleepjax.io.datasets.like import check_same_encoding


class TrainingRows:
    """A data set's layout, origin and row hashes, without the rows themselves."""

    def __init__(self, data: Dataset) -> None:
        self.name, self.fingerprint, self.source, self.rows = data.name, data.fingerprint, data.source, data.rows
        self.classes, self.feature_names, self.schema = data.classes, data.feature_names, data.schema
        self.hashes = np.unique(row_hashes(data.features))
        self._repeats: weakref.WeakKeyDictionary[Dataset, int] = weakref.WeakKeyDictionary()

    def check_layout(self, data: Dataset) -> None:
        """Refuse data with other features or classes."""
        check_same_encoding(self.schema, data)
        trained, given = self.feature_names, data.feature_names
        unnamed = tuple(f"x{index}" for index in range(len(trained)))
        if len(given) != len(trained) or (given != trained and unnamed not in (given, trained)):
            raise InputError(
                f"The experts were trained on {len(trained)} features ({', '.join(trained):.80}), "
                f"but {data.name} has {len(given)} ({', '.join(given):.80})."
            )
        tasks = [f"the classes {c.tolist()}" if c is not None else "regression" for c in (self.classes, data.classes)]
        if not np.array_equal(np.array(self.classes, object), np.array(data.classes, object)):
            raise InputError(f"The experts were trained for {tasks[0]:.120}, but {data.name} has {tasks[1]:.120}.")

    def check_unseen(self, data: Dataset, allow_repeats: bool) -> None:
        """Refuse data that holds training rows. Only parts of one parent can tell a row from its duplicates."""
        advice = "Use train, test = data.split(); train on the first and evaluate on the second."
        shared = self._shared(data)
        if shared:
            raise InputError(f"{shared:,} rows of {data.name} were used to train these experts. {advice}")
        if shared is None and not allow_repeats:
            if data not in self._repeats:
                self._repeats[data] = int(np.isin(row_hashes(data.features), self.hashes).sum())
            if self._repeats[data]:
                raise InputError(
                    f"{self._repeats[data]:,} rows of {data.name} equal rows used to train these experts. "
                    f"{advice} If they are separate records that happen to repeat, pass allow_repeats=True to train."
                )

    def _shared(self, data: Dataset) -> int | None:
        """How many training rows `data` holds, if their origins tell."""
        if self.fingerprint in (data.fingerprint, data.source):
            return len(data)
        if self.rows is not None and self.source == data.fingerprint:
            return len(self.rows)
        if self.rows is not None and data.rows is not None and self.source == data.source:
            return int(np.isin(data.rows, self.rows).sum())
        return None


def row_hashes(features: np.ndarray) -> np.ndarray:
    """64 bits for each row's features, the same in single and double precision."""
    import pandas as pd

    blocks = (features[block].astype(np.float32) + 0 for block in row_blocks(*features.shape))  # -0 is 0
    return np.concatenate([pd.util.hash_pandas_object(pd.DataFrame(block), index=False) for block in blocks])
