"""The rows that experts are asked about: a data set's own, or new ones."""

from typing import Any, NamedTuple

import numpy as np

from sleepjax.errors import InputError, check_numbers
from sleepjax.io.datasets.dataset import Dataset
from sleepjax.io.datasets.encoding import filling
from sleepjax.io.datasets.like import encode_rows
from sleepjax.io.datasets.row_labels import as_pandas


class Inputs(NamedTuple):
    """Rows of features with their gaps filled, and where the gaps were."""

    features: np.ndarray
    missing: np.ndarray | None

    @staticmethod
    def of(data: Dataset, new: Any = None) -> "Inputs":
        """The rows of `data`, or `new` ones: a data set, a DataFrame or dict as the file had them, or encoded numbers.

        A vector is one row, unless there is one feature.
        """
        if new is None or isinstance(new, Dataset):
            rows = data if new is None else new
            if rows.feature_names != data.feature_names:
                raise InputError(f"{rows.name} has other features than {data.name}. Load it with like=.")
            return Inputs(rows.features, rows.missing)
        width = len(data.feature_names)
        if hasattr(new := as_pandas(new), "keys"):
            frame = _as_frame(new)
            if data.schema is not None:
                return Inputs(*encode_rows(data, frame)[:2])
            if set(data.feature_names) <= set(frame.columns):
                new = frame[list(data.feature_names)]
            elif not is_unnamed(data):
                raise InputError(f"The new rows must have the columns {', '.join(data.feature_names):.200}.")
        try:
            matrix = np.array(new, data.features.dtype, ndmin=1)
        except (TypeError, ValueError):
            raise InputError(f"The features must be numbers, as in {data.name}, not {new!r:.60}.") from None
        matrix = matrix.reshape(-1, 1 if width == 1 else len(matrix)) if matrix.ndim == 1 else matrix
        if matrix.shape[1:] != (width,):
            raise InputError(f"The features must be rows of {width} numbers, but have shape {matrix.shape}.")
        missing = np.isnan(matrix)
        for column in np.flatnonzero(missing.any(0)).tolist():
            matrix[missing[:, column], column] = filling(data, column)
        return Inputs(check_numbers("The features", matrix), missing if missing.any() else None)

    def matrix(self, block: slice, gaps: bool) -> np.ndarray:
        """A writable copy of some rows, with NaN in the gaps if `gaps`."""
        if gaps and self.missing is not None:
            return np.where(self.missing[block], np.nan, self.features[block])
        return self.features[block].copy()


def is_unnamed(data: Dataset) -> bool:
    """Whether the features have only the names that were made up for them."""
    return data.feature_names == tuple(f"x{index}" for index in range(len(data.feature_names)))


def _as_frame(rows: Any) -> Any:
    """A DataFrame, or one row as a dict or a Series, as a DataFrame."""
    import pandas as pd

    return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame([dict(rows)])
