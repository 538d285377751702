"""Finding the rows of totals or averages that spreadsheets put at the ends of a table."""

import dataclasses

import numpy as np

from sleepjax.errors import check_choice
from sleepjax.io.tables.cells import to_numbers
from sleepjax.io.tables.header import word
from sleepjax.io.tables.refusals import Refusal
from sleepjax.io.tables.sheet import Column, Sheet

TOTAL_WORDS = ("total", "totals", "grandtotal", "sum", "average", "mean")
FOOTER_ROWS, ENOUGH_ROWS, ENOUGH_COLUMNS = 3, 8, 30


def without_totals(sheet: Sheet, totals: str | None) -> Sheet:
    """The sheet, after refusing or dropping the rows at its ends that sum up the others."""
    check_choice("totals", totals, (None, "drop", "keep"))
    if totals == "keep" or len(sheet) < 3:
        return sheet
    footer = range(max(len(sheet) - FOOTER_ROWS, 2), len(sheet))
    stop = next((row for row in footer if _sums_up(sheet, row, slice(row))), len(sheet))
    start = int(_sums_up(sheet, 0, slice(1, stop)))
    if stop - start == len(sheet):
        return sheet
    if totals is None:
        place = sheet.where(np.arange(len(sheet)) == (0 if start else stop))
        raise Refusal(
            f"{place} is a row of totals or averages, not of data. Pass totals='drop' to leave it out, or "
            "totals='keep' if it is data.",
            assume={"totals": "drop"},
        )
    rows = slice(start, stop)
    return dataclasses.replace(
        sheet,
        columns=[_part(column, rows, sheet.decimal) for column in sheet.columns],
        lines=None if sheet.lines is None else sheet.lines[rows],
        how=f"{sheet.how}, less {len(sheet) - stop + start} of its rows as totals",
    )


def _sums_up(sheet: Sheet, row: int, others: slice) -> bool:
    """Whether the row is called a total, or its numbers are the sums or the means of the other rows'."""
    for column in sheet.columns:
        code = column.values[row]
        if (
            column.levels
            and code >= 0
            and word(column.levels[code]) in TOTAL_WORDS
            and (column.values == code).sum() == 1
        ):
            return True
    numeric = [column.values for column in sheet.columns if column.levels is None and np.isfinite(column.values[row])]
    sums, means = [], []
    for values in numeric[:ENOUGH_COLUMNS]:
        rest = values[others][np.isfinite(values[others])].astype(float)
        if np.count_nonzero(rest) > 1 and rest.min() < rest.max():
            is_outside = not rest.min() <= values[row] <= rest.max()
            sums.append(is_outside and np.isclose(values[row], rest.sum(), rtol=0.005, atol=0))
            means.append(len(rest) >= ENOUGH_ROWS and abs(values[row] - rest.mean()) <= 0.02 * rest.std())
    if len(sheet) <= ENOUGH_ROWS:  # A few small numbers often add up by chance.
        return row > 2 and len(sums) > 1 and all(sums)
    return 2 * sum(sums) > len(sums) or (len(means) > 1 and all(means))


def _part(column: Column, rows: slice, decimal: str) -> Column:
    """These rows of the column, which are numbers if only the word "Total" made it text."""
    import pyarrow as pa

    part = dataclasses.replace(column, values=column.values[rows])
    if part.levels is None:
        return part
    used = np.isin(np.arange(len(part.levels)), part.values)
    part = part.respelt([text if is_used else None for text, is_used in zip(part.levels, used, strict=True)])
    if part.declared or not part.levels:
        return part
    numbers, faulty = to_numbers(pa.array(part.levels), decimal)
    return part if faulty.any() else Column(part.position, part.name, np.append(numbers, np.nan)[part.values])
