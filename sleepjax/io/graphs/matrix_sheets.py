"""Telling a matrix from an edge list in a table, and reading the matrix."""

from typing import Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.graphs.base import Matrix
from sleepjax.io.graphs.edge_sheets import names_ends, probabilities, texts
from sleepjax.io.tables.sheet import Sheet


def holds_matrix(sheet: Sheet, weights: str | None) -> bool:
    """Whether the table is a matrix. A small square one that could as well be a list of edges is refused."""
    width = len(sheet.columns)
    names = {column.name for column in sheet.columns[1:]}
    if _has_node_names(sheet) or (len(names & set(sheet.columns[0].levels or ())) > 1 and not names_ends(sheet)):
        return True
    if width != len(sheet):  # a wide table is a faulty matrix, unless its header or its user says otherwise
        return width - sheet.has_row_names() > 4 and not names_ends(sheet) and weights is None
    if any(column.levels is not None for column in sheet.columns) or (names_ends(sheet) and width <= 4):
        return width > 4 and not names_ends(sheet)
    if width not in (2, 3, 4):
        return True
    values = sheet.numbers(sheet.columns)
    pairs = values[:, :2]
    if (pairs != np.round(pairs)).any():
        return True
    like_counts = weights and width > 2 and ((values == values.T).all() or not values.diagonal().any())
    if pairs.max() > 1 and not like_counts:
        return False
    if pairs.max() <= 1 and (width == 4 or len(np.unique(pairs, axis=0)) < width):
        return True
    if width == 3 and np.isin(values, (0, 1)).all():
        return True
    raise InputError(f"it could be a {width} x {width} matrix or {width} edges. Pass kind='matrix' or kind='edges'.")


def _has_node_names(sheet: Sheet) -> bool:
    """Whether the table is a square matrix after a first column that names its rows."""
    first, rest = sheet.columns[0], sheet.columns[1:]
    if len(rest) != len(sheet) or (rest[0].levels is not None and not sheet.is_mostly_numbers(rest[0])):
        return False
    if set(texts(first)) == {column.name for column in rest}:
        return True
    return not names_ends(sheet) and (first.levels is not None or sheet.has_row_names())


def read_matrix(sheet: Sheet, weights: str | None) -> Matrix:
    """The matrix, in the order of its rows. With `weights="ignore"` every entry but 0 is a certain edge."""
    labelled = _has_node_names(sheet)
    columns = sheet.columns[int(labelled) :]
    if not labelled and columns[0].levels is not None and not sheet.is_mostly_numbers(columns[0]):
        raise InputError(f"it names {len(sheet):,} rows and {len(columns) - 1:,} columns, so is not a square matrix.")
    if len(columns) != len(sheet):
        raise InputError(
            f"{len(sheet):,} rows of {len(columns):,} cells are not a square matrix. If each row is an edge, pass "
            "weights='ignore' to read its first two cells."
        )
    if weights not in (None, "ignore"):
        raise InputError(f"weights={weights!r} names a column of an edge list, and this is a matrix.")
    matrix = sheet.numbers(columns) != 0 if weights else probabilities(sheet, columns)
    names: list[Any] | None = [column.name for column in columns] if columns[0].name is not None else None
    if labelled:
        rows = texts(sheet.columns[0])
        if names is not None and set(names) != set(rows):
            spelling = {row.casefold(): row for row in rows}
            names = [spelling.get(name.casefold(), name) for name in names]
        numbered = names == [str(index) for index in range(len(rows))] and not set(names) & set(rows)
        if len(set(rows)) < len(rows) or (names is not None and not numbered and set(names) != set(rows)):
            raise InputError("the rows and the columns of the matrix must name the same nodes, once each.")
        if names is not None and not numbered:
            position = {name: index for index, name in enumerate(names)}
            matrix = matrix[:, [position[name] for name in rows]]
        names = rows
    if names is not None and all(name.isdecimal() for name in names):
        names = [int(name) for name in names]
    return Matrix(matrix, names)
