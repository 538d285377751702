"""Turning columns with categories and missing cells into features and labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.tables.cells import plain_number
from sleepjax.io.tables.sheet import Column, Sheet, check_cells, listed


class Encoded(NamedTuple):
    """A matrix of features, a mask of the cells that were filled in (None if none were), and the features' names."""

    features: np.ndarray
    missing: np.ndarray | None
    names: list[str]


def complete_rows(sheet: Sheet, columns: Sequence[Column], label: Column, missing: str, notes: list[str]) -> np.ndarray:
    """A mask of the rows to keep. A label is never filled in."""
    lost = label.missing
    for column in () if missing == "fill" else (label, *columns):
        if missing == "error" and column.missing.any():
            raise InputError(f"{sheet.where(column.missing)} has a missing cell in {column}.")
        lost = lost | column.missing
    if lost.all():
        raise InputError(f"every row lacks {'its label' if label.missing.all() else 'a cell'}.")
    if lost.any():
        notes.append(f"Dropped {lost.sum():,} of the rows for a missing {'label' if missing == 'fill' else 'cell'}.")
    return ~lost


def encode_features(
    columns: Sequence[Column], rows: np.ndarray, categories: str, notes: list[str], like: Encoded | None = None
) -> Encoded:
    """The features of `rows`. A missing number becomes its column's median, or that of the same feature in `like`."""
    one_hot = categories == "one-hot"
    names: list[list[str]] = []
    for index, column in enumerate(columns):
        name = column.name or f"x{index}"
        names.append([f"{name}={level}" for level in column.levels] if one_hot and column.levels else [name])
    shape = int(rows.sum()), sum(map(len, names))
    check_cells(*shape)
    single = all(column.values.dtype == np.float32 for column in columns)
    matrix, start, filled, unknown = np.empty(shape, np.float32 if single else float, order="F"), 0, 0, 0
    for column, block in zip(columns, names, strict=True):
        values, absent = column.values[rows], column.missing[rows]
        if column.levels is not None:
            unknown += absent.sum()
            values = values[:, None] == np.arange(len(block)) if one_hot else values
        elif absent.any():
            filled += absent.sum()
            values[absent] = np.median(column.given) if like is None else filling(like, start)
        matrix[:, start : start + len(block)] = values.reshape(len(matrix), -1)
        start += len(block)
    if coded := [column for column in columns if column.levels is not None]:
        how = "One-hot encoded" if one_hot else "Numbered in sorted order the categories of"
        notes.append(f"{how} {len(coded)} of the {len(columns)} feature columns ({listed(coded)}).")
    missing = None
    if filled or unknown:
        missing = np.repeat(np.stack([column.missing[rows] for column in columns], 1), list(map(len, names)), 1)
        done = [f"{filled:,} filled with the column's median"] if filled else []
        done += [f"{unknown:,} categories set to {'all zeros' if one_hot else -1}"] if unknown else []
        notes.append(f"Missing cells: {filled + unknown:,} ({'; '.join(done)}).")
    return Encoded(matrix, missing, [name for block in names for name in block])


def filling(like: Any, feature: int) -> float:
    """What stands in a feature's gaps: the value that the rows `like` were filled with, or else their median."""
    values = like.features[:, feature]
    if like.missing is not None and like.missing[:, feature].any():
        return values[like.missing[:, feature].argmax()]
    return np.median(values)


def encode_labels(column: Column, rows: np.ndarray, as_text: bool = False) -> np.ndarray:
    """The labels as text, or as numbers where they all are; whole numbers become integers."""
    values = column.values[rows]
    if column.levels is not None:
        levels = np.array(column.levels)
        numbers = {number for number in map(plain_number, column.levels) if not isinstance(number, str)}
        if as_text or len(numbers) < len(levels):  # Some are texts, or two classes such as 1.1 and 1.10 would merge.
            return levels[values]
        values = levels.astype(float)[values]
    whole = (values == np.round(values)).all() and np.abs(values).max() < 2**53
    return values.astype(np.int64) if whole else values
