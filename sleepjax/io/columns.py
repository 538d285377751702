"""Choosing a table's label and feature columns, and refusing those that would be misread."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.dataset import ReadOptions, infer_task
from sleepjax.io.dialect import LABEL_WORDS
from sleepjax.io.files import Refusal, plural
from sleepjax.io.sheet import MISSING_TEXT, Column, Sheet, is_missing, list_columns

# id, "user id", PassengerId, userid, Index and "Sl. No." match; "acid", "Paid" and "glycemic index" do not.
ID_NAME = re.compile(
    r"(?i:(.*[\W_]|row|user|customer|patient)?id|id[\W_].*|uuid|index|idx|key|obs|row|row.?(names?|number|num|nr)|#"
    r"|(s|sl|sr|serial|row)?[\W_]*no\.?)|.*[a-z]I[dD]"
)
ID_ENDINGS = ("id", "no", "nr", "num", "number", "code")
TIME_WORDS = ("year", "month", "day", "date", "time", "timestamp")


def choose_columns(sheet: Sheet, options: ReadOptions, notes: list[str]) -> tuple[list[Column], Column]:
    """The tidied feature columns and the label. What was done is added to `notes`."""
    find_ids = not sheet.rest_are_features
    asked, dropped = _named_columns(sheet, options)
    categorical = sheet.find_all(options.categorical)
    wanted = {column.position for column in (*sheet.find_all(options.keep), *categorical)}

    # Leave out what is plainly neither a feature nor the label.
    left_out = {"as asked": dropped}
    columns: list[Column] = []
    for given in sheet.columns:
        if given in dropped:
            continue
        column = _with_missing_marked(given)
        if given is not asked and (why := _why_unused(sheet, column, given.position in wanted, find_ids)):
            left_out.setdefault(why, []).append(column)
        else:
            columns.append(_tidy(sheet, column, given in categorical, options.spellings))
    _check_enough(sheet, columns, left_out)

    # Find the label. From here on, problems are gathered so that one refusal names them all.
    problems = []
    label = None
    reason = ""
    if asked is not None:
        label = next(column for column in columns if column.position == asked.position)
    else:
        try:
            label, reason = _find_label(sheet, columns, dropped, options.task)
        except InputError as error:
            problems.append(str(error))

    # Names and dates go only now, or the column beside them would pass for the last, and so for the label.
    for column in list(columns):
        if column is not label and column.position not in wanted and (why := _why_no_feature(column)):
            left_out.setdefault(why, []).append(column)
            columns.remove(column)

    doubtful = []
    for column in columns:
        try:
            _check_readable(sheet, column, column is label, options.spellings)
            if find_ids and column is not label and column.position not in wanted:
                _check_no_id(column)
        except InputError as error:
            problems.append(str(error))
            if column is not label:
                doubtful.append(column)
    if problems or label is None:
        handles = [column.handle for column in (*dropped, *doubtful)]
        advice = f"To leave out all these features, give drop= all of {handles}." if len(doubtful) > 1 else ""
        raise Refusal(*problems, advice=advice)
    _check_enough(sheet, columns, left_out)
    because = f" ({reason})" if reason else ""
    notes += [f"Read as {sheet.how}; the label is {label}{because}.", *_in_words(left_out)]
    return [column for column in columns if column is not label], label


def _named_columns(sheet: Sheet, options: ReadOptions) -> tuple[Column | None, list[Column]]:
    """The label that the user or the source names, and the columns to drop, which include a source's other labels."""
    name = next(iter(sheet.labels), None) if options.label is None else options.label
    label = None if name is None else sheet.find(name)
    dropped = sheet.find_all(options.drop)
    if label in dropped:
        raise InputError(f"{label} is both the label and in drop=.")
    if len(sheet.labels) > 1:
        if options.label is None:
            listed = ", ".join(sheet.labels)
            raise InputError(f"it is a multi-target data set, with the labels {listed:.200}. Choose one with label=.")
        wanted = [label, *sheet.find_all(options.keep)]
        dropped += [column for column in sheet.find_all(sheet.labels) if column not in wanted]
    return label, dropped


def _in_words(left_out: dict[str, list[Column]]) -> list[str]:
    return [f"Left out {why}: {list_columns(some)}." for why, some in left_out.items() if some]


def _check_enough(sheet: Sheet, columns: list[Column], left_out: dict[str, list[Column]]) -> None:
    if len(columns) < 2:
        needed = f"a label and at least one feature are needed, but one column is left of {sheet.how}."
        raise InputError(" ".join([needed, *_in_words(left_out)]))


def _with_missing_marked(column: Column) -> Column:
    """The column without the levels that stand for a missing cell, unless they were declared as categories."""
    if column.levels is None or column.declared:
        return column
    return column.with_levels([None if text.lower() in MISSING_TEXT else text for text in column.levels])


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
    """Why the column is left out, in words for the user, or None if it stays."""
    if column.missing.all():
        return "as empty"
    if is_wanted:
        return None
    if column.position == 0 and sheet.has_row_names():
        return "as an unnamed index"
    is_named_id = find_ids and ID_NAME.fullmatch(column.name or "") and (column.levels is not None or column.is_whole)
    if is_named_id and len(np.unique(column.present)) > max(2, 0.75 * len(column.present)):
        return "as an id"
    if find_ids and _is_row_counter(sheet, column):
        return "as an id"
    is_unique = len(column.levels or ()) == len(column.present) > 2
    return "as free text" if column.kind == "string" and (is_too_varied(column) or is_unique) else None


def _is_row_counter(sheet: Sheet, column: Column) -> bool:
    """Whether a first column counts the rows in order, with no name to suggest that it measures something."""
    name = column.name_key
    if column.position or len(sheet.columns) < 4 or (name and not name.endswith(ID_ENDINGS)):
        return False
    is_anchored = bool(name) or column.values[0] in (0, 1)  # Unnamed, 1900, 1901, ... may be years.
    return is_anchored and _is_serial_number(column) and bool((np.diff(column.values) == 1).all())


def _tidy(sheet: Sheet, column: Column, categorical: bool, spellings: str | None) -> Column:
    """The column with the user's `categorical=` and `spellings=` applied."""
    if not categorical:
        return column.with_one_spelling(spellings or "keep")  # `_check_readable` refuses two spellings later.
    if column.levels is None:
        check_finite(sheet, column)
        return as_categories(column)
    return dataclasses.replace(column.with_one_spelling(spellings), declared=True, kind=None)


def _check_readable(sheet: Sheet, column: Column, is_label: bool, spellings: str | None) -> None:
    """Refuse a column that would be misread: infinities, dates, numbers with stray text or units, two spellings."""
    if column.levels is None:
        return check_finite(sheet, column)
    options = f"categorical=[{column.handle!r}] or drop=[{column.handle!r}]"
    if column.kind == "date":
        raise InputError(f"{column} holds dates, which are not read as features. Pass {options}.")
    if column.kind is None and sheet.is_mostly_numbers(column) and (is_label or not is_ordinal_scale(column)):
        raise sheet.not_a_number(column, f"Correct or empty that cell, or pass {options}.")
    if not column.declared and is_too_varied(column, np.inf if is_label else MAX_CATEGORIES):
        fix = "Choose another label=" if is_label else f"Leave it out with drop=[{column.handle!r}]"
        raise InputError(
            f"{column} has {len(column.levels):,} different texts, such as {column.levels[0]!r:.40}, which is too many "
            f"for categories. {fix}, or insist with categorical=[{column.handle!r}]."
        )
    column.with_one_spelling(spellings)


def _check_no_id(column: Column) -> None:
    if _is_serial_number(column):
        raise InputError(
            f"{column} may be an id, which would give away the label in a sorted file: its whole numbers follow one "
            f"another and never repeat. Pass drop=[{column.handle!r}], or keep=[{column.handle!r}] if it is a feature."
        )


def _is_serial_number(column: Column) -> bool:
    """Whether the column is 1, 2, 3, ... in any order, or rises for longer than ages would; and is no time."""
    values = column.values
    if len(values) < 10 or values[0] % 1 or not column.is_whole or column.missing.any():
        return False
    if (name := column.name_key) in TIME_WORDS:
        return False
    is_a_run = np.ptp(values) == len(values) - 1 and len(np.unique(values)) == len(values)
    if is_a_run and values.min() in (0, 1):
        return True
    is_likely = name.endswith(ID_ENDINGS) or (column.position == 0 and not name and len(values) >= 20)
    return bool((is_likely or len(values) >= 100) and (is_a_run or (np.diff(values) > 0).all()))


# --- Finding the label ---

CLASS_KINDS = ("text", "two values", "few values")
OUTCOME_WORDS = ("species", "variety", "category", "type", "kind", "diagnosis", "grade", "result", "decision")
TRAIT_WORDS = ("sex", "gender")
MANY_COLUMNS = 8


def _find_label(sheet: Sheet, columns: list[Column], dropped: list[Column], task: str | None) -> tuple[Column, str]:
    """The label column and the reason for it: its name, the format's convention, or its being the only likely end."""
    end = sheet.columns[-1]
    if end.name and end not in dropped and _with_missing_marked(end).missing.all():
        raise InputError(f"the last column, {end.name!r}, is empty. If another is the label, name it by label=.")
    if named := _label_by_name(columns):
        return named, "by its name"
    first, last = columns[0], columns[-1]
    if task == "regression" and last.levels is None:
        return last, "the last"
    if last.name and last.name_key in OUTCOME_WORDS and _content_kind(last) in CLASS_KINDS:
        return last, "the last"
    if sheet.label_is_last and last.position == end.position and last.kind is None and last.name_key not in TRAIT_WORDS:
        if first.declared and first.name_key in OUTCOME_WORDS:
            raise InputError(f"the label may be {last} or {first}. Name it with label=.")
        return last, "the last attribute"
    if chosen := _label_by_content(columns):
        if rival := _rival(chosen, columns):
            raise InputError(f"the label may be {chosen} or {rival}. Name it with label=.")
        return chosen, "the last" if chosen is last else "the first"
    raise InputError(
        f"cannot tell which column is the label: the first ({first.handle!r}) has {_summary(first)}, and the last "
        f"({last.handle!r}) has {_summary(last)}. Name it with label=, as a column name, a position from 0, 'first' "
        "or 'last'."
    )


def _label_by_name(columns: Sequence[Column]) -> Column | None:
    words = [column.name_key for column in columns]
    named = [column for column, name in zip(columns, words, strict=True) if name in LABEL_WORDS]
    if len(named) > 1:
        raise InputError(f"both {named[0]} and {named[1]} are named like a label. Choose one with label=.")
    # These often name features too (a travel class, a coordinate), so they count only at an end of the table.
    weak = ("class", "outcome") if "x" in words else ("class", "outcome", "y")
    if not named and any(name in weak for name in words[1:-1]):
        middle = columns[next(index for index in range(1, len(words) - 1) if words[index] in weak)]
        if words[-1] not in weak:
            raise InputError(f"{middle} may be the label or a feature. Name the label with label=.")
    named = named or [columns[index] for index in (-1, 0) if words[index] in weak]
    return named[0] if named else None


def _label_by_content(columns: Sequence[Column]) -> Column | None:
    """The end of the table that holds classes, if the other end looks like the features between them."""
    first, last = columns[0], columns[-1]
    first_kind, last_kind = _content_kind(first), _content_kind(last)
    if last_kind in CLASS_KINDS and (first_kind not in CLASS_KINDS or (last.declared and not first.declared)):
        return last
    middle = [_content_kind(column) for column in columns[1:-1]]
    first_blends, last_blends = (2 * middle.count(kind) > len(middle) for kind in (first_kind, last_kind))
    last_is_unique = last_kind not in (first_kind, *middle)
    unnamed = not first.name or first.name.isdecimal()
    first_is_feature = first_blends if last_kind != "text" else unnamed or middle.count(first_kind) >= MANY_COLUMNS
    first_is_feature |= first.name_key in TRAIT_WORDS
    if last_is_unique and last_kind in CLASS_KINDS and first_is_feature:
        return last
    if last_is_unique and last_kind == "counts" and first_kind not in ("two values", "few values"):
        return last
    # Under a header, a first column such as "sex" is a feature as often as it is the label.
    if unnamed and first_kind in CLASS_KINDS and first_kind not in (last_kind, *middle) and last_blends:
        return first
    return None


def _rival(chosen: Column, columns: Sequence[Column]) -> Column | None:
    """A column of two values that is as likely as a named column of text, such as a port or a sex, to be the label.

    Many such columns are features of one kind, and none of them stands out.
    """
    if not chosen.name or chosen.levels is None or chosen.declared:
        return None
    if len(chosen.levels) == 2 and chosen.name_key not in TRAIT_WORDS:
        return None
    others = [column for column in columns if column is not chosen and column.name_key not in TRAIT_WORDS]
    rivals = [column for column in others if len(np.unique(column.present)) == 2]
    return rivals[0] if 0 < len(rivals) < MANY_COLUMNS else None


def _content_kind(column: Column) -> str:
    """One of `CLASS_KINDS`, which a label may be, or else "constant", "names", "measurements" or "counts"."""
    given = column.present
    distinct = np.unique(given)
    if len(distinct) < 2:
        return "constant"
    repeats = len(distinct) == 2 or 3 * len(distinct) <= 2 * len(given)
    if column.levels is not None:
        return "text" if repeats else "names"
    if len(distinct) == 2:
        return "two values"
    if not repeats or (distinct != np.round(distinct)).any():
        return "measurements"
    return "counts" if infer_task(given) == "regression" else "few values"


def _summary(column: Column) -> str:
    count = len(np.unique(column.present))
    return plural(count, "distinct number" if column.levels is None else "distinct text")


# --- What a column of text holds: categories, dates, quantities with units, or free text ---

MAX_CATEGORIES = 200
FEW_LEVELS = 20  # on an ordinal scale
FEW_FORMS = 10  # in which quantities are written
ENOUGH_CELLS = 5  # for a text among numbers to be no typo
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"(\d{{4}}|\d\d?)([-/.])\d\d?\2(\d{{4}}|\d\d?)(\W|T|$)|(19|20)\d\d([-/]\d\d|-?[QW]\d\d?)$"
    rf"|(\d+\W)?{_MONTH}\W+\d",
    re.IGNORECASE,
)
# What may stand beside whole numbers on a scale: "more", "5more", "3+", ">4" or "5-9".
GRADE = re.compile(r"[^\W\d_][^\d]*|\d+ ?(\+|(or )?more|plus|- ?\d+)|[<>]=? ?\d+", re.IGNORECASE)


def is_too_varied(column: Column, limit: float = MAX_CATEGORIES) -> bool:
    """Whether there are too many different texts for categories."""
    count = len(column.levels or ())
    return count > limit or (count > 10 and 2 * count > len(column.present))


def holds_dates(column: Column) -> bool:
    """Whether the texts are dates, perhaps with times."""
    texts = _sample(column)
    return 10 * sum(bool(DATE.match(text)) for text in texts) > 9 * len(texts)


def holds_quantities(column: Column) -> bool:
    """Whether the texts are numbers written in a few ways, such as "12 kg" or "120/80". "P017" is a code instead."""
    texts = _sample(column)
    forms = Counter(re.sub(r"[-+]?\d[\d.,]*", "0", text) for text in texts)
    numeric = [count for form, count in forms.most_common() if "0" in form and not re.match(r"[^\W\d][\w-]*0", form)]
    return 10 * sum(numeric[:3]) >= 9 * len(texts) or (len(forms) <= FEW_FORMS and 2 * sum(numeric) >= len(texts))


def _why_no_feature(column: Column) -> str | None:
    """Why text that is too varied for categories is left out, or None if it may still be meant as a feature."""
    if column.declared or not is_too_varied(column):
        return None
    if holds_dates(column):
        return "as dates"
    is_name = column.name_key.endswith("name")
    return "as free text" if is_name or (is_too_varied(column, np.inf) and not holds_quantities(column)) else None


def is_ordinal_scale(column: Column) -> bool:
    """Whether a mix of whole numbers and texts is a set of categories, such as 2, 4 and "more". A typo is rarer."""
    levels = column.levels or ()
    counts = np.bincount(column.present, minlength=len(levels))
    others = [(text, count) for text, count in zip(levels, counts, strict=True) if not text.isdecimal()]
    return len(levels) <= FEW_LEVELS and all(GRADE.fullmatch(text) and count >= ENOUGH_CELLS for text, count in others)


def _sample(column: Column) -> list[str]:
    """The texts of some thousand rows, spread over the column."""
    levels, codes = column.levels or (), column.present
    return [levels[code] for code in codes[:: len(codes) // 2000 + 1] if not is_missing(levels[code])]
