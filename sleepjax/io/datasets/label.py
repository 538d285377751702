"""Finding the label column of a table, or saying that it cannot be told."""

from collections.abc import Sequence

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.datasets.targets import infer_task
from sleepjax.io.tables.header import LABEL_WORDS, word
from sleepjax.io.tables.sheet import Column

CLASS_KINDS = ("text", "two values", "few values")
OUTCOME_WORDS = ("species", "variety", "category", "type", "kind", "diagnosis", "grade", "result", "decision")
TRAIT_WORDS = ("sex", "gender")
MANY = 8


def find_label(columns: Sequence[Column], task: str | None, label_is_last: bool) -> tuple[Column, str]:
    """The label column and the reason for it: its name, the format's convention, or its being the only likely end."""
    if named := _by_name(columns):
        return named, "by its name"
    first, last = columns[0], columns[-1]
    if task == "regression" and last.levels is None:
        return last, "the last"
    if last.name and word(last.name) in OUTCOME_WORDS and _kind(last) in CLASS_KINDS:
        return last, "the last"
    if label_is_last and last.kind is None and word(last.name or "") not in TRAIT_WORDS:
        if first.declared and word(first.name or "") in OUTCOME_WORDS:
            raise InputError(f"the label may be {last} or {first}. Name it with label=.")
        return last, "the last attribute"
    if chosen := _by_content(columns):
        if rival := _rival(chosen, columns):
            raise InputError(f"the label may be {chosen} or {rival}. Name it with label=.")
        return chosen, "the last" if chosen is last else "the first"
    raise InputError(
        f"cannot tell which column is the label: the first ({first.handle!r}) has {_summary(first)}, and the last "
        f"({last.handle!r}) has {_summary(last)}. Name it with label=, as a column name, a position from 0, 'first' "
        "or 'last'."
    )


def _by_name(columns: Sequence[Column]) -> Column | None:
    words = [word(column.name or "") for column in columns]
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


def _by_content(columns: Sequence[Column]) -> Column | None:
    first, last = columns[0], columns[-1]
    first_kind, last_kind = _kind(first), _kind(last)
    if last_kind in CLASS_KINDS and (first_kind not in CLASS_KINDS or (last.declared and not first.declared)):
        return last
    middle = [_kind(column) for column in columns[1:-1]]
    first_blends, last_blends = (2 * middle.count(kind) > len(middle) for kind in (first_kind, last_kind))
    last_is_unique = last_kind not in (first_kind, *middle)
    unnamed = not first.name or first.name.isdecimal()
    first_is_feature = first_blends if last_kind != "text" else unnamed or middle.count(first_kind) >= MANY
    first_is_feature |= word(first.name or "") in TRAIT_WORDS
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
    if len(chosen.levels) == 2 and word(chosen.name) not in TRAIT_WORDS:
        return None
    others = [column for column in columns if column is not chosen and word(column.name or "") not in TRAIT_WORDS]
    rivals = [column for column in others if len(np.unique(column.given)) == 2]
    return rivals[0] if 0 < len(rivals) < MANY else None


def _kind(column: Column) -> str:
    given = column.given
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
    count = len(np.unique(column.given))
    return f"{count:,} distinct {'number' if column.levels is None else 'text'}{'s' * (count != 1)}"
