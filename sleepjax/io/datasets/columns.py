"""Choosing a table's label and feature columns, and refusing those that would be misread."""

import dataclasses
import re

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.datasets.formats import Found
from sleepjax.io.datasets.label import find_label
from sleepjax.io.datasets.schema import Recipe
from sleepjax.io.datasets.texts import MAX_CATEGORIES, is_scale, is_too_varied, why_no_feature
from sleepjax.io.tables.cells import MISSING_TEXT
from sleepjax.io.tables.header import word
from sleepjax.io.tables.refusals import Refusal
from sleepjax.io.tables.sheet import Column, Sheet, listed

# id, "user id", PassengerId, userid, Index and "Sl. No." match; "acid", "Paid" and "glycemic index" do not.
ID_NAME = re.compile(
    r"(?i:(.*[\W_]|row|user|customer|patient)?id|id[\W_].*|uuid|index|idx|key|obs|row|row.?(names?|number|num|nr)|#"
    r"|(s|sl|sr|serial|row)?[\W_]*no\.?)|.*[a-z]I[dD]"
)
ID_ENDINGS = ("id", "no", "nr", "num", "number", "code")
TIME_WORDS = ("year", "month", "day", "date", "time", "timestamp")


def choose_columns(found: Found, recipe: Recipe, notes: list[str]) -> tuple[list[Column], Column]:
    """The tidied feature columns and the label. What was done is added to `notes`."""
    sheet, find_ids = found.sheet, not found.is_bare
    asked = None if recipe.label is None else sheet.find(recipe.label)
    dropped, categorical, kept = map(sheet.find_all, (recipe.drop, recipe.categorical, recipe.keep))
    if asked in dropped:
        raise InputError(f"{asked} is both the label and in drop=.")
    wanted = {column.position for column in (*kept, *categorical)}
    left_out = {"as asked": dropped}
    columns: list[Column] = []
    for given in sheet.columns:
        if given in dropped:
            continue
        column = _with_missing_marked(given)
        if given is not asked and (why := _why_unused(sheet, column, given.position in wanted, find_ids)):
            left_out.setdefault(why, []).append(column)
        else:
            columns.append(_tidy(sheet, column, given in categorical, recipe.text.spellings))
    _check_enough(sheet, columns, left_out)

    problems, label, reason = list[str](), None, ""
    if asked is not None:
        label = next(column for column in columns if column.position == asked.position)
    else:
        try:
            label, reason = _guess_label(found, columns, recipe)
        except InputError as error:
            problems.append(str(error))
    # Names and dates go only now, or the column beside them would pass for the last, and so for the label.
    for column in [column for column in columns if column is not label and column.position not in wanted]:
        if why := why_no_feature(column):
            left_out.setdefault(why, []).append(column)
            columns.remove(column)

    doubtful = []
    for column in columns:
        try:
            _check(sheet, column, column is label, recipe.text.spellings)
            if find_ids and column is not label and column.position not in wanted:
                _check_no_id(column)
        except InputError as error:
            problems.append(str(error))
            doubtful += [column] * (column is not label)
    if problems or label is None:
        advice = f"To leave out all these features, give drop= all of {[one.handle for one in (*dropped, *doubtful)]}."
        raise Refusal(*problems, advice=advice * (len(doubtful) > 1))
    _check_enough(sheet, columns, left_out)
    notes += [f"Read as {sheet.how}; the label is {label}{reason and f' ({reason})'}.", *_in_words(left_out)]
    return [column for column in columns if column is not label], label


def _in_words(left_out: dict[str, list[Column]]) -> list[str]:
    return [f"Left out {why}: {listed(some)}." for why, some in left_out.items() if some]


def _check_enough(sheet: Sheet, columns: list[Column], left_out: dict[str, list[Column]]) -> None:
    if len(columns) < 2:
        needed = f"a label and at least one feature are needed, but one column is left of {sheet.how}."
        raise InputError(" ".join([needed, *_in_words(left_out)]))


def _guess_label(found: Found, columns: list[Column], recipe: Recipe) -> tuple[Column, str]:
    last = found.sheet.columns[-1]
    if last.name and last not in found.sheet.find_all(recipe.drop) and _with_missing_marked(last).missing.all():
        raise InputError(f"the last column, {last.name!r}, is empty. If another is the label, name it by label=.")
    return find_label(columns, recipe.task, found.label_is_last and columns[-1].position == last.position)


def _with_missing_marked(column: Column) -> Column:
    """The column without the levels that stand for a missing cell, unless they were declared as categories."""
    if column.levels is None or column.declared:
        return column
    return column.respelt([None if text.lower() in MISSING_TEXT else text for text in column.levels])


def check_finite(sheet: Sheet, column: Column) -> None:
    """Refuse an infinite number."""
    if np.isinf(column.values).any():
        raise InputError(f"{sheet.where(np.isinf(column.values))} has an infinite number in {column}.")


def as_categories(column: Column) -> Column:
    """A column of numbers as one of categories."""
    distinct, codes = np.unique(column.values, return_inverse=True)
    texts = [None if np.isnan(value) else f"{value:.15g}" for value in distinct]
    return dataclasses.replace(Column.of_texts(column.position, column.name, codes, texts), declared=True)


def _why_unused(sheet: Sheet, column: Column, is_wanted: bool, find_ids: bool) -> str | None:
    if column.missing.all():
        return "as empty"
    if is_wanted:
        return None
    if column.position == 0 and sheet.has_row_names():
        return "as an unnamed index"
    is_named_id = find_ids and ID_NAME.fullmatch(column.name or "") and (column.levels is not None or column.is_whole)
    if is_named_id and len(np.unique(column.given)) > max(2, 0.75 * len(column.given)):
        return "as an id"
    if find_ids and _is_row_counter(sheet, column):
        return "as an id"
    is_unique = len(column.levels or ()) == len(column.given) > 2
    return "as free text" if column.kind == "string" and (is_too_varied(column) or is_unique) else None


def _is_row_counter(sheet: Sheet, column: Column) -> bool:
    """Whether a first column counts the rows in order, with no name to suggest that it measures something."""
    name = word(column.name or "")
    if column.position or len(sheet.columns) < 4 or (name and not name.endswith(ID_ENDINGS)):
        return False
    is_anchored = bool(name) or column.values[0] in (0, 1)  # Unnamed, 1900, 1901, ... may be years.
    return is_anchored and _numbers_the_rows(column) and bool((np.diff(column.values) == 1).all())


def _tidy(sheet: Sheet, column: Column, categorical: bool, spellings: str | None) -> Column:
    if column.levels is None:
        if categorical:
            check_finite(sheet, column)
        return as_categories(column) if categorical else column
    if categorical and not column.declared:
        column = column.with_one_spelling(spellings)
    column = column.with_one_spelling(spellings or "keep")
    return dataclasses.replace(column, declared=True, kind=None) if categorical else column


def _check(sheet: Sheet, column: Column, is_label: bool, spellings: str | None) -> None:
    """Refuse a column that would be misread: infinities, dates, numbers with stray text or units, two spellings."""
    if column.levels is None:
        return check_finite(sheet, column)
    options = f"categorical=[{column.handle!r}] or drop=[{column.handle!r}]"
    if column.kind == "date":
        raise InputError(f"{column} holds dates, which are not read as features. Pass {options}.")
    if column.kind is None and sheet.is_mostly_numbers(column) and (is_label or not is_scale(column)):
        raise sheet.not_a_number(column, f"Correct or empty that cell, or pass {options}.")
    if not column.declared and is_too_varied(column, np.inf if is_label else MAX_CATEGORIES):
        fix = "Choose another label=" if is_label else f"Leave it out with drop=[{column.handle!r}]"
        raise InputError(
            f"{column} has {len(column.levels):,} different texts, such as {column.levels[0]!r:.40}, which is too many "
            f"for categories. {fix}, or insist with categorical=[{column.handle!r}]."
        )
    column.with_one_spelling(spellings)


def _check_no_id(column: Column) -> None:
    if _numbers_the_rows(column):
        raise InputError(
            f"{column} may be an id, which would give away the label in a sorted file: its whole numbers follow one "
            f"another and never repeat. Pass drop=[{column.handle!r}], or keep=[{column.handle!r}] if it is a feature."
        )


def _numbers_the_rows(column: Column) -> bool:
    """Whether the column is 1, 2, 3, ... in any order, or rises for longer than ages would; and is no time."""
    values = column.values
    if len(values) < 10 or values[0] % 1 or not column.is_whole or column.missing.any():
        return False
    if (name := word(column.name or "")) in TIME_WORDS:
        return False
    is_a_run = np.ptp(values) == len(values) - 1 and len(np.unique(values)) == len(values)
    if is_a_run and values.min() in (0, 1):
        return True
    is_likely = name.endswith(ID_ENDINGS) or (column.position == 0 and not name and len(values) >= 20)
    return bool((is_likely or len(values) >= 100) and (is_a_run or (np.diff(values) > 0).all()))
