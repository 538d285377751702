"""Tables from data that already has types: DataFrames, Parquet files and NumPy arrays."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.tables.cells import clean_text, to_numbers
from sleepjax.io.tables.refusals import EMPTY
from sleepjax.io.tables.sheet import Column, Sheet
from sleepjax.io.tables.streams import format_suffix, open_bytes

BINARY_SUFFIXES = (".parquet", ".pq", ".npy")


def from_frame(frame: Any, how: str = "a DataFrame") -> Sheet:
    """The table of a DataFrame's columns. Its index is left out."""
    if frame.empty:
        raise InputError(EMPTY)
    columns = [to_column(position, str(name), series) for position, (name, series) in enumerate(frame.items())]
    return Sheet(columns, how)


def from_array(array: np.ndarray, how: str = "an array") -> Sheet:
    """The table of a matrix's columns, which have no names."""
    import pandas as pd

    if array.ndim != 2:
        raise InputError(f"a table has rows and columns, but this array has shape {array.shape}.")
    table = from_frame(pd.DataFrame(array), how)
    return Sheet([dataclasses.replace(column, name=None) for column in table.columns], how)


def to_column(position: int, name: str, values: Any) -> Column:
    """A vector as a column. Texts that are all numbers become numbers, as they would in a file."""
    import pandas as pd
    import pyarrow as pa

    series, name = pd.Series(values).infer_objects(), clean_text(name)
    declared = isinstance(series.dtype, pd.CategoricalDtype)
    if series.dtype.kind in "biuf":
        return Column(position, name, series.to_numpy("f4" if series.dtype == "f4" else "f8", na_value=np.nan))
    if series.dtype.kind == "c":
        raise InputError(f"column {name!r} holds complex numbers.")
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:
        raise InputError(f"column {name!r} holds lists or other nested values.") from None
    texts = [value.decode() if isinstance(value, bytes) else str(value) for value in distinct]
    numbers, faulty = to_numbers(pa.array(texts, pa.string()), ".")
    if declared or faulty.any() or any("," in text for text in texts):
        kind = "date" if series.dtype.kind == "M" else None
        return dataclasses.replace(Column.of_texts(position, name, codes, texts), declared=declared, kind=kind)
    return Column(position, name, np.append(numbers, np.nan)[codes])


def load_numpy(path: Path) -> Any:
    """The array in a .npy file, or a dict of those in a .npz file. Nothing is unpickled."""
    with open_bytes(path) as stream:
        try:
            loaded = np.load(stream, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except ValueError:
            raise InputError("it is not a NumPy file of plain numbers or text. Objects are not unpickled.") from None


def read_binary(path: Path) -> Sheet:
    """The table in a file with one of `BINARY_SUFFIXES`."""
    import pandas as pd

    if format_suffix(path) == ".npy":
        return from_array(np.asarray(load_numpy(path)), "a NumPy array")
    with open_bytes(path) as stream:
        try:
            frame = pd.read_parquet(stream)
        except ValueError as error:
            raise InputError(f"it is not a readable Parquet file: {error}") from None
    return from_frame(frame, "Parquet")
