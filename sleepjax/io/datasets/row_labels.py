"""Matching the rows of a DataFrame or Series to those of a data set, by its index."""

from typing import Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.datasets.dataset import Dataset, only_counts

_BY_POSITION = "or pass a plain array to match them by position."


def as_pandas(values: Any) -> Any:
    """A DataArray, or a list of Series as rows, as a pandas object that keeps the labels. Anything else is kept."""
    if hasattr(values, "to_pandas") and getattr(values, "ndim", 0) in (1, 2):
        return values.transpose(..., *{"arm"} & set(values.dims)).to_pandas()
    if isinstance(values, list | tuple) and values and all(hasattr(row, "iloc") and row.ndim == 1 for row in values):
        import pandas

        names = values[0].index
        if not all(row.index.equals(names) or _same_labels(row.index, names) for row in values):
            raise InputError(f"The Series in a list have different labels. Give them one index, {_BY_POSITION}")
        rows = [(row if row.index.equals(names) else row.loc[names]).to_numpy() for row in values]
        return pandas.DataFrame(rows, columns=names)
    return values


def by_rows_of(data: Dataset, what: str, values: Any) -> Any:
    """`values` in the order of the data's rows, if they have an index. Anything else is kept."""
    values = as_pandas(values)
    return values.iloc[places_of_rows(data, what, values.index)] if hasattr(values, "iloc") else values


def places_of_rows(data: Dataset, what: str, index: Any) -> np.ndarray | slice:
    """Where each of the data's rows stands in `index`, which may also hold the other rows that it was split from.

    An index of 0, 1, 2, ... may be labels or mere positions, and is refused where the two readings differ.
    """
    whole, places = data.origin
    labels = _as_index(np.arange(whole.length) if whole.labels is None else whole.labels)
    own, is_part = labels[places], data.rows is not None
    if index.equals(own):
        return slice(None)
    if index.equals(labels):
        return places
    if only_counts(index):
        if len(index) == len(data) and is_part:
            return slice(None)
        if len(index) == whole.length + data.unlabelled and _is_within(labels, index):
            _check_one_reading(what, labels.is_monotonic_increasing)
            return own.to_numpy()
        if len(index) == whole.length:
            return places
    elif _is_within(own, index):
        _check_one_reading(what, whole.labels is not None or (is_part and len(index) == len(data)))
        return index.get_indexer(own)
    elif len(index) == len(data):
        # Rows that are only numbered say nothing against an index of another kind.
        if only_counts(labels) and not (index.isin(labels).any() if is_part else labels.isin(index).all()):
            return slice(None)
        absent = own[~own.isin(index)].tolist()
        cause = f"lacks the row {absent[0]!r}" if absent else "repeats a label"
        raise InputError(
            f"{what} and {data.name} label their rows differently: the index of the former {cause}. "
            f"Give them the same index, {_BY_POSITION}"
        )
    raise InputError(f"{what} has {len(index):,} rows, but {data.name} has {len(data):,}.")


def _as_index(labels: np.ndarray) -> Any:
    import pandas

    return pandas.Index(labels.tolist() if labels.dtype == object else labels)


def _is_within(labels: Any, index: Any) -> bool:
    return index.is_unique and labels.nlevels == index.nlevels and bool(labels.isin(index).all())


def _same_labels(one: Any, other: Any) -> bool:
    return _is_within(one, other) and _is_within(other, one)


def _check_one_reading(what: str, is_plain: bool) -> None:
    if not is_plain:
        raise InputError(
            f"The index of only one of {what} and the data is shuffled, so their rows could be paired in two ways. "
            f"Make both from DataFrames with one index, {_BY_POSITION}"
        )
