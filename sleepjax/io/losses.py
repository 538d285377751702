"""Reading a table of losses, and telling its arms from the columns that are something else."""

import dataclasses
import itertools
import os
import re
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_choice
from sleepjax.io.columns import holds_dates, holds_quantities
from sleepjax.io.files import Refusal, TextOptions, announce, check_text_options, existing_file, read_or_refuse
from sleepjax.io.formats import read_table
from sleepjax.io.sheet import Column, Handle, Handles, Sheet, each_handle, list_columns, without_totals

CLOCK = re.compile(
    "(t|round|step|timestep|index|id|iter|iteration|trial|epoch|episode|period|time|timestamp|date|datetime|hour|day"
    "|week|month|quarter|year)(s|no|number|id|index)?"
)
LOG_KEY = re.compile("(arm|action|expert|model|user|item|movie)(id)?")
LOG_VALUE = re.compile("loss|cost|reward|rating|click|score|value")
ARM_NAME = re.compile("(arm|action|expert|model|method|algorithm|learner|policy|forecaster)(s|id|name)?")
RUN_WORDS = ("seed", "run", "repeat", "fold")
LOG_WIDTH = 6  # the most columns among which a log's keys are sought
ENOUGH_STEPS = 7  # for a pattern in them to be no accident


@dataclasses.dataclass(frozen=True)
class LossOptions(TextOptions):
    inline_comments = True
    totals: str | None = None


class NamedLosses(np.ndarray):
    """An array that, like a DataFrame, has the names of its `columns`. What is computed from it has none."""

    columns: tuple[str, ...] | None = None

    def __array_wrap__(self, array: np.ndarray, context: object = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array


def load_losses(
    path: str | os.PathLike[str],
    *,
    columns: Handles = None,
    drop: Handles = (),
    index: bool | None = None,
    missing: str = "error",
    totals: str | None = None,
    quiet: bool = False,
    **text_options: Any,
) -> np.ndarray:
    """A T x K array for `sj.Table`, from a file with one row for each round and one column for each arm.

    Row names are left out: an unnamed index, or text that never repeats. So is a column with a name such as `round`,
    `month` or `timestamp` that holds text or moves one way. Any other column that looks like a clock is refused, and so
    are a table with a row for each arm and a log with a row for each round and arm.

    Args:
        path: delimited text with or without a header, Parquet or .npy.
        columns: the arms, by name or by position from 0. Nothing is then guessed about them.
        drop: columns to leave out.
        index: whether the first column numbers the rounds and is to be left out.
        missing: "asleep" gives NaN for an empty cell, which `sj.Table` takes for a sleeping arm. By default a gap is
            an "error".
        totals: "drop" or "keep" rows at the ends that look like totals or averages. By default they are refused.
        quiet: do not say on standard error how the file was read.
        text_options: `sep`, `decimal`, `header`, `skip` and `encoding`, as for `load_dataset`.

    Returns:
        A NumPy array. Its attribute `columns` holds the header's names, or None; `sj.Table` names the arms by it.
    """
    check_choice("index", index, (None, True, False))
    check_choice("missing", missing, ("error", "asleep"))
    check_text_options(text_options, load_losses)
    file = existing_file(path)
    wanted, unwanted = None if columns is None else each_handle(columns), each_handle(drop)

    def read(options: LossOptions) -> tuple[Sheet, list[Column]]:
        sheet = read_table(file, options, named=[*(wanted or ()), *unwanted])
        sheet.check_not_only_names()
        sheet = without_totals(sheet, options.totals)
        return sheet, _choose_arms(sheet, wanted, unwanted, index, missing)

    sheet, arms = read_or_refuse(file.name, read, LossOptions(totals=totals, **text_options))
    losses = np.stack([arm.values for arm in arms], axis=1, dtype=float).view(NamedLosses)
    names = tuple(arm.name or "" for arm in arms)
    if all(names) and len(set(names)) == len(names) and names != tuple(map(str, range(len(names)))):
        losses.columns = names
    notes = [f"{file.name}: {len(losses):,} rounds x {len(arms)} arms, read as {sheet.how}."]
    if left_out := [column for column in sheet.columns if column not in arms]:
        notes.append(f"Left out: {list_columns(left_out)}.")
    if gaps := np.isnan(losses).sum():
        notes.append(f"{gaps:,} empty cells are sleeping arms.")
    announce(" ".join(notes), quiet)
    return losses


def _choose_arms(
    sheet: Sheet, columns: list[Handle] | None, drop: list[Handle], index: bool | None, missing: str
) -> list[Column]:
    """The columns of losses, if none is in doubt. The other arguments are `load_losses`'s options."""
    dropped = sheet.find_all(drop)
    given = [one for one in (sheet.columns if columns is None else sheet.find_all(columns)) if one not in dropped]
    arms = [column for column in given if not (index and column.position == 0)]
    doubts: dict[Column, str] = {}
    if columns is None:
        sure = sheet.columns[:1] if index is False else []  # The user has said that this is an arm.
        arms = [column for column in arms if column in sure or not _is_row_label(sheet, column)]
        if not sure:
            _check_layout(sheet, given, arms, index)
        doubts = _suspected_clocks(arms, sure)
    if not arms:
        raise InputError("no column of losses is left.")
    for arm in arms:
        if arm.levels is not None:
            if sheet.is_mostly_numbers(arm):
                fix = "Pass index=True if it holds no losses." if arm.position == 0 else ""
            else:
                fix = f"If it is no arm, pass drop=[{arm.handle!r}]."
            doubts[arm] = str(sheet.not_a_number(arm, fix))
        elif np.isinf(arm.values).any():
            doubts[arm] = f"{sheet.where(np.isinf(arm.values))} has no finite number in {arm}."
    problems = [doubts[arm] for arm in arms if arm in doubts]
    if missing != "asleep" and (gappy := [arm for arm in arms if arm not in doubts and arm.missing.any()]):
        problems.append(
            f"{sheet.where(gappy[0].missing)} has no finite number in {gappy[0]}. Pass missing='asleep' if an arm "
            "sleeps where its cell is empty."
        )
    if problems:
        handles = [column.handle for column in sheet.columns if column in dropped or column in doubts]
        advice = f"If none of these columns is an arm, pass drop={handles}." if len(doubts) > 1 else ""
        raise Refusal(*problems, advice=advice)
    return arms


def _check_layout(sheet: Sheet, columns: list[Column], arms: list[Column], index: bool | None) -> None:
    """Refuse a table whose rows are not rounds. `columns` has the clocks and row names too."""
    otherwise = "or, if it is one already, name the arms with columns=."
    for column in () if index else columns:
        if ARM_NAME.fullmatch(column.name_key) and column.levels and len(column.levels) == len(sheet):
            raise InputError(
                f"{column} names an arm on each row. Transpose or pivot it into a table with a row for each round and "
                f"a column for each arm; {otherwise}"
            )
    if _is_event_log(arms) or _is_long_format(sheet, columns):
        raise InputError(
            "it looks like a log, with a row for each round and arm, or for each rating or play. To read it, pivot it "
            f"into a table with a row for each round and a column for each arm; {otherwise}"
        )


def _suspected_clocks(arms: list[Column], sure: list[Column]) -> dict[Column, str]:
    """The columns of numbers that may be no arms, each with its refusal."""
    numeric = [arm for arm in arms if arm.levels is None and not arm.missing.all()]
    sizes = np.array([np.nanmax(np.abs(arm.values)) for arm in numeric])
    doubts = {}
    for place, arm in enumerate(numeric):
        if arm not in sure and np.isfinite(sizes[place]) and (doubt := _why_suspect(arm, np.delete(sizes, place))):
            fix = "index=True" if arm.position == 0 else f"drop=[{arm.handle!r}]"
            doubts[arm] = (
                f"{arm} {doubt}. Pass {fix} if it is a clock or a key and no arm, or else name the arms with columns=."
            )
    return doubts


def _is_row_label(sheet: Sheet, column: Column) -> bool:
    """Whether the column plainly says which round a row is: by a name, a date or a count."""
    if sheet.is_mostly_numbers(column):
        return False
    if column.kind == "date" or (column.position == 0 and sheet.has_row_names()):
        return True
    is_called_clock = bool(CLOCK.fullmatch(column.name_key))
    if column.levels is not None:
        is_unique = len(column.levels) == len(sheet)
        # Losses with units, such as "0.5 s", may never repeat either. "Task 1" in the first column is a name.
        is_title = column.position == 0 and 2 * sum(level[:1].isalpha() for level in column.levels) >= len(sheet)
        return is_called_clock or (is_unique and (is_title or holds_dates(column) or not holds_quantities(column)))
    steps = np.diff(column.present)
    moves = is_called_clock and ((steps > 0).all() or (len(steps) > 2 and (steps < 0).all()))
    return bool(moves and (column.position == 0 or len(steps) >= ENOUGH_STEPS or column.present.max(initial=0) > 1))


def _why_suspect(column: Column, other_sizes: np.ndarray) -> str | None:
    """Why a column of numbers may be no arm, given the largest magnitude in each of the others."""
    values = column.present
    name = column.name_key
    steps = np.diff(values)
    if len(values) > 2 and (steps == 1).all():
        return "counts up by one"
    if values.max() <= 1:
        return None
    if name in ("total", "totals", "sum"):
        return "is named like a total"
    if len(other_sizes) and values.min() > 1000 * max(np.median(other_sizes), 1):
        return "is over a thousand times the other columns"
    is_whole = column.is_whole
    stands_out = 2 * (other_sizes <= 1).sum() >= max(len(other_sizes), 1)  # Most other columns stay within 1.
    if is_whole and CLOCK.fullmatch(name):
        return "is named like a clock"
    step = np.median(steps) if len(steps) >= (2 if is_whole else ENOUGH_STEPS) else 0
    if step and np.isclose(steps, step).mean() > (0.7 if len(steps) >= ENOUGH_STEPS else 0.99):
        return f"moves in steps of {step:g}"
    is_monotone = len(steps) >= ENOUGH_STEPS and ((steps >= 0).all() or (steps <= 0).all())
    if is_monotone and (is_whole or stands_out) and np.count_nonzero(steps) >= (1 if stands_out else 2):
        return "only ever moves one way"
    if is_whole and stands_out and len(other_sizes) > 1 and values.max() >= 5 and len(np.unique(values)) > 2:
        return f"holds whole numbers up to {values.max():,.0f}, beside losses of at most 1"
    return None


def _is_long_format(sheet: Sheet, columns: list[Column]) -> bool:
    """Whether two columns are keys: each repeats its values, and no pair of values repeats."""
    if not 3 <= len(columns) <= LOG_WIDTH:
        return False
    texts = [column for column in columns if column.levels is not None and not sheet.is_mostly_numbers(column)]
    clocks = [column for column in columns if CLOCK.fullmatch(column.name_key)]
    keys = [column for column in columns if column in (*texts, *clocks) or column.is_whole]
    codes = {key: np.unique(key.values, return_inverse=True)[1] for key in keys if not key.missing.any()}
    counts = {key: int(code.max()) + 1 for key, code in codes.items() if 0 < code.max() < len(sheet) - 1}
    runs = [column for column in columns if column.name_key in RUN_WORDS]
    if any(key in texts and key not in clocks for key in counts) and len({*columns} - {*texts, *clocks, *runs}) == 1:
        return True  # One column of numbers, and one that says whose they are.
    for one, other in itertools.combinations(counts, 2):
        cells = counts[one] * counts[other]
        if {one, other} & ({*texts} - {*clocks}):
            is_grid = cells <= 2 * len(sheet) or len(columns) == 3
        else:  # A date and an hour are one clock, and a few small losses may form a grid by chance.
            is_grid = cells == len(sheet) > 4 and not {one, other} <= {*clocks}
        if is_grid and len(np.unique(codes[one] * counts[other] + codes[other])) == len(sheet):
            return True
    return False


def _is_event_log(columns: list[Column]) -> bool:
    """Whether the names say so, or the first two columns look like keys, of which no pair repeats."""
    words = [column.name_key for column in columns]
    values = [column for column, name in zip(columns, words, strict=True) if LOG_VALUE.fullmatch(name)]
    has_key = any(map(LOG_KEY.fullmatch, words)) or any(column.is_whole for column in columns if column not in values)
    if values and has_key:
        return True
    if not 3 <= len(columns) <= 5 or not all(column.is_whole and not column.missing.any() for column in columns[:2]):
        return False
    pairs = np.stack([column.values for column in columns[:2]], axis=1)
    counts = [len(np.unique(keys)) for keys in pairs.T]
    is_grouped = (np.diff(pairs[:, 0]) >= 0).all() and 1 < counts[0] <= len(pairs) / 2 and pairs[:, 0].max() > 1
    expected_repeats = len(pairs) * (len(pairs) - 1) / 2 / counts[0] / counts[1]
    dwarfs_third = columns[2].levels is None and pairs.max(0).min() > 10 * columns[2].present.max(initial=1)
    return bool(is_grouped or dwarfs_third or expected_repeats >= 4) and len(np.unique(pairs, axis=0)) == len(pairs)
