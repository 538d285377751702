"""What a column of text holds: categories, dates, quantities with units, or names and remarks."""

import re
from collections import Counter

import numpy as np

from sleepjax.io.tables.cells import is_missing
from sleepjax.io.tables.header import word
from sleepjax.io.tables.sheet import Column

MAX_CATEGORIES = 200
FEW_LEVELS, FEW_FORMS, ENOUGH_CELLS = 20, 10, 5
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
    return count > limit or (count > 10 and 2 * count > len(column.given))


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


def why_no_feature(column: Column) -> str | None:
    """Why text that is too varied for categories is left out, or None if it may still be meant as a feature."""
    if column.declared or not is_too_varied(column):
        return None
    if holds_dates(column):
        return "as dates"
    is_name = word(column.name or "").endswith("name")
    return "as free text" if is_name or (is_too_varied(column, np.inf) and not holds_quantities(column)) else None


def is_scale(column: Column) -> bool:
    """Whether a mix of whole numbers and texts is a set of categories, such as 2, 4 and "more". A typo is rarer."""
    levels = column.levels or ()
    counts = np.bincount(column.given, minlength=len(levels))
    others = [(text, count) for text, count in zip(levels, counts, strict=True) if not text.isdecimal()]
    return len(levels) <= FEW_LEVELS and all(GRADE.fullmatch(text) and count >= ENOUGH_CELLS for text, count in others)


def _sample(column: Column) -> list[str]:
    """The texts of some thousand rows, spread over the column."""
    levels, codes = column.levels or (), column.given
    return [levels[code] for code in codes[:: len(codes) // 2000 + 1] if not is_missing(levels[code])]
