"""Turning columns into features and labels, afresh or as an earlier table was (`like=`)."""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.columns import as_categories, check_finite
from sleepjax.io.dataset import Dataset, Field, ReadOptions, Schema
from sleepjax.io.sheet import (
    MISSING_TEXT,
    Column,
    Sheet,
    check_cells,
    from_array,
    from_frame,
    list_columns,
    plain_number,
    spelling_key,
)

if TYPE_CHECKING:
    import pandas as pd

# --- Encoding ---


class Encoded(NamedTuple):
    """A table's columns as numbers.

    Attributes:
        features: (rows, d).
        missing: (rows, d), the cells that were filled in. None if none were.
        names: of the d features.
        unfamiliar: (rows,), for a table that was read like another: the rows with a category that the other lacks.
    """

    features: np.ndarray
    missing: np.ndarray | None
    names: list[str]
    unfamiliar: np.ndarray | None = None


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
    columns: Sequence[Column], rows: np.ndarray, categories: str, notes: list[str], like: Dataset | None = None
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
    matrix = np.empty(shape, np.float32 if single else float, order="F")
    start = filled = unknown = 0
    for column, block in zip(columns, names, strict=True):
        values, absent = column.values[rows], column.missing[rows]
        if column.levels is not None:
            unknown += absent.sum()
            values = values[:, None] == np.arange(len(block)) if one_hot else values
        elif absent.any():
            filled += absent.sum()
            values[absent] = np.median(column.present) if like is None else fill_value(like, start)
        matrix[:, start : start + len(block)] = values.reshape(len(matrix), -1)
        start += len(block)
    if coded := [column for column in columns if column.levels is not None]:
        how = "One-hot encoded" if one_hot else "Numbered in sorted order the categories of"
        notes.append(f"{how} {len(coded)} of the {len(columns)} feature columns ({list_columns(coded)}).")
    missing = None
    if filled or unknown:
        missing = np.repeat(np.stack([column.missing[rows] for column in columns], 1), list(map(len, names)), 1)
        done = [f"{filled:,} filled with the column's median"] if filled else []
        done += [f"{unknown:,} categories set to {'all zeros' if one_hot else -1}"] if unknown else []
        notes.append(f"Missing cells: {filled + unknown:,} ({'; '.join(done)}).")
    return Encoded(matrix, missing, [name for block in names for name in block])


def fill_value(like: Dataset, feature: int) -> float:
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


# --- Encoding a table like another ---

IN_USE: "weakref.WeakSet[Schema]" = weakref.WeakSet()  # of the data sets still alive, for `check_read_alike`
_ADVICE = "Read the test file as the training file was read, with load_dataset(test_file, like=train)."


def schema_of(data: object) -> Schema:
    """How `data` was read."""
    if not isinstance(data, Dataset) or data.schema is None:
        raise InputError(f"like= takes a file, or a data set that load_dataset has read, not {data!r:.80}.")
    return data.schema


def match_columns(sheet: Sheet, schema: Schema, fields: tuple[Field, ...]) -> list[Column]:
    """The sheet's column for each field: by name where both tables have names, and otherwise by position."""
    header = tuple(column.name for column in sheet.columns)
    if header != schema.header and any(header) and all(field.name for field in fields):
        names = {(name or "").casefold() for name in header}
        for field in fields:
            if (field.name or "").casefold() not in names:
                role = "the label" if field == schema.label else "a feature"
                raise InputError(f"it has no column {field.name!r}, which is {role} of {schema.source}.")
        return [sheet.find(field.name) for field in fields]
    positions = [field.position for field in fields]
    if schema.label not in fields and len(header) == len(schema.header) - 1:  # The table lacks just the label.
        positions = [position - 1 if position > schema.label.position else position for position in positions]
    elif len(header) != len(schema.header):
        raise InputError(f"it has {len(header)} columns, but {schema.source} has {len(schema.header)}.")
    return [sheet.columns[position] for position in positions]


def columns_like(sheet: Sheet, schema: Schema, options: ReadOptions, notes: list[str]) -> tuple[list[Column], Column]:
    """The feature columns and the label, in the order and the spelling of `schema`. New categories are still there."""
    fields = (*schema.columns, schema.label)
    if options.label is None:
        found = match_columns(sheet, schema, fields)
    else:
        found = [*match_columns(sheet, schema, schema.columns), sheet.find(options.label)]
    numeric = [column for field, column in zip(schema.columns, found, strict=False) if field.levels is None]
    removed = set(found[:-1]) & {found[-1], *sheet.find_all(options.drop)}
    made_categorical = set(numeric) & set(sheet.find_all(options.categorical))
    if removed or made_categorical or options.categories != schema.options.categories:
        raise InputError(
            f"like= keeps the features of {schema.source}. Pass the options that change them when reading it."
        )
    notes.append(f"Read as {sheet.how}, and like {schema.source}; the label is {found[-1]}.")
    if unused := [column for column in sheet.columns if column not in found]:
        notes.append(f"Left out: {list_columns(unused)}.")
    *columns, label = (_spelt_like(sheet, *pair, options.spellings) for pair in zip(found, fields, strict=True))
    return columns, label


def features_like(data: Dataset, columns: list[Column], rows: np.ndarray, notes: list[str]) -> Encoded:
    """The features of `rows` in the layout of `data`. A category that it lacks counts as missing."""
    schema = schema_of(data)
    coded, new, unfamiliar = [], [], np.zeros(len(rows), bool)
    for column, field in zip(columns, schema.columns, strict=True):
        if field.levels is not None and column.levels is not None:
            known = {level: code for code, level in enumerate(field.levels)}
            codes = np.array([*(known.get(level, -1) for level in column.levels), -1], np.int32)[column.values]
            new += [f"{level!r} in {column}" for level in column.levels if level not in known]
            unfamiliar |= (codes < 0) & ~column.missing
            column = dataclasses.replace(column, values=codes, levels=field.levels)
        coded.append(column)
    if new:
        notes.append(f"Categories that {schema.source} lacks count as missing: {', '.join(new):.200}.")
    return encode_features(coded, rows, schema.options.categories, notes, data)._replace(unfamiliar=unfamiliar[rows])


def labels_like(data: Dataset, sheet: Sheet, label: Column, rows: np.ndarray) -> np.ndarray:
    """The labels of `rows`, each of which must fall in a class of `data`."""
    labels = encode_labels(label, rows, as_text=data.labels.dtype.kind == "U")
    if labels.dtype.kind == "U" and data.labels.dtype.kind != "U":
        raise sheet.not_a_number(label, f"The labels of {data.name} are numbers.")
    if data.classes is not None and data.classes.dtype != object and (new := ~np.isin(labels, data.classes)).any():
        place = sheet.where(np.arange(len(rows)) == np.flatnonzero(rows)[new.argmax()])
        raise InputError(
            f"{place} has the label {labels[new][0].item()!r}, but the classes of {data.name} are "
            f"{data.classes.tolist()!s:.200}."
        )
    return labels


def encode_rows(data: Dataset, table: "np.ndarray | pd.DataFrame") -> Encoded:
    """The features of a DataFrame or matrix of raw rows, which need no label, as `data` was encoded."""
    return encode_sheet(data, from_array(table) if isinstance(table, np.ndarray) else from_frame(table), [])


def encode_sheet(data: Dataset, sheet: Sheet, notes: list[str]) -> Encoded:
    """The features of every row of `sheet`, which needs no label, as `data` was encoded."""
    schema = schema_of(data)
    pairs = zip(match_columns(sheet, schema, schema.columns), schema.columns, strict=True)
    columns = [_spelt_like(sheet, *pair, schema.options.spellings) for pair in pairs]
    return features_like(data, columns, np.ones(len(sheet), bool), notes)


def _spelt_like(sheet: Sheet, column: Column, field: Field, spellings: str | None) -> Column:
    """The column under the field's name, with the field's spelling of the categories that they share."""
    if field.levels is None:
        if column.levels is not None:
            numbers = [plain_number(level) for level in column.levels]
            if any(isinstance(number, str) for number in numbers):
                raise sheet.not_a_number(column, "In the training data, that column holds numbers.")
            column = Column(column.position, column.name, np.array([*numbers, np.nan])[column.values])
        check_finite(sheet, column)
        return dataclasses.replace(column, name=field.name)
    if column.levels is None:
        column = as_categories(column)
    known = set(field.levels)
    same_number = {plain_number(level): level for level in field.levels}
    same_word = {spelling_key(level): level for level in field.levels}
    texts: list[str | None] = []
    for text in column.levels or ():
        text = text if text in known else same_number.get(plain_number(text), text)
        usual = text if text in known or spellings == "keep" else same_word.get(spelling_key(text), text)
        if usual != text and spellings is None:
            raise InputError(
                f"{column} has {text!r} where the training data has {usual!r}. Load the data with "
                "spellings='merge' if they are the same, or spellings='keep' if not."
            )
        texts.append(None if text.lower() in MISSING_TEXT and text not in known else usual)
    return dataclasses.replace(column.with_levels(texts), name=field.name)


def check_same_encoding(trained: Schema | None, data: Dataset) -> None:
    """Refuse data whose columns, or whose categories, are in another order than those of `trained`."""
    if trained is not None and data.schema is not None and (difference := _difference(trained, data.schema)):
        raise InputError(f"The training data and {data.name} were encoded apart: {difference}. {_ADVICE}")


def check_read_alike(model: str, data: Dataset) -> None:
    """Refuse to give a model that knows no column names a file that was encoded apart from its likely training file.

    The model cannot say what it was fitted on. So this looks among the data sets in use for those with the same
    columns, and refuses only if there are some and `data` agrees with none.
    """
    own = data.schema
    if own is None or own.is_from_like or data.source is not None:
        return
    differences = {
        other: _difference(other, own) for other in IN_USE if other is not own and _outline(other) == _outline(own)
    }
    if differences and all(differences.values()):
        other = min(differences, key=lambda schema: schema.source)
        raise InputError(
            f"{model} knows its features only by position, and {other.source} and {own.source} were encoded apart: "
            f"{differences[other]}. {_ADVICE}"
        )


def _outline(schema: Schema) -> tuple[int, list[str]]:
    """What two files of one data set have in common, if a model fitted on one would run on the other."""
    width = 0
    if schema.options.categories == "one-hot":
        width = sum(len(field.levels) if field.levels else 1 for field in schema.columns)
    return width, sorted(field.name or "" for field in schema.columns)


def _difference(first: Schema, second: Schema) -> str | None:
    if first.first_index is not None and second.first_index not in (None, first.first_index):
        return f"one numbers its features from {first.first_index}, and the other from {second.first_index}"
    for one, other in zip(first.columns, second.columns, strict=False):
        if one.name and other.name and one.name.casefold() != other.name.casefold():
            return f"one has the column {one.name!r} where the other has {other.name!r}"
        for pair in zip(one.levels or (), other.levels or (), strict=False):
            if spelling_key(pair[0]) != spelling_key(pair[1]):
                return f"in column {one.name or one.position!r}, one has {pair[0]!r} where the other has {pair[1]!r}"
    return None
