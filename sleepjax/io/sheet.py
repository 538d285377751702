"""`Sheet`, the table in memory that every format is read into: columns of numbers or of text."""

import dataclasses
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_choice, first_few, unknown_name
from sleepjax.io.files import EMPTY, Refusal

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Handle: TypeAlias = str | int  # how a user names a column: by its name, or by its position from 0
Handles: TypeAlias = Handle | Iterable[Handle] | None

# --- Cells ---

MISSING_TEXT = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
MISSING_NUMBER = (*MISSING_TEXT, "none", "-", ".")  # Among texts, these three can be categories.
_SPACES = " \xa0\u202f'\u2019"


def _number_pattern(decimal: str) -> str:
    """A number with this decimal mark, and perhaps the other mark or spaces between thousands."""
    grouped = rf"[1-9]\d{{0,2}}([{'.,'.replace(decimal, '')}{_SPACES}]\d{{3}})+"
    return rf"^[+\-{chr(0x2212)}]?((({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"


PATTERNS = {decimal: _number_pattern(decimal) for decimal in ".,"}
_NUMBERS = {decimal: re.compile(pattern, re.IGNORECASE | re.ASCII) for decimal, pattern in PATTERNS.items()}


def is_number(cell: str, decimals: str = ".,") -> bool:
    """Whether the cell is a number under one of these decimal marks."""
    return any(_NUMBERS[decimal].match(cell) for decimal in decimals)


def plain_number(text: str) -> str | float:
    """The number that a category such as "1" or "1.0" stands for, or else the text."""
    return float(text) if re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)", text) else text


def is_missing(cell: str) -> bool:
    """Whether the cell stands for a missing number."""
    return cell.lower() in MISSING_NUMBER


def resembles_number(cell: str) -> bool:
    """Whether a person would call the cell a number, such as 12%, $5 or (0.5), but not 13.01.2020."""
    return is_number(cell) or bool(re.fullmatch(r"(?!\d+\.\d\d?\.\d+$)[^\w<>#]{0,3}\d[\d.,]*\W{0,3}", cell))


def find_decimal(cells: Iterable[str], sep: str) -> str:
    """The decimal mark that the cells prove. Cells such as 1,234 prove neither."""
    numbers = [cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
    point = next((cell for cell in numbers if not is_number(cell, ",")), None)
    comma = next((cell for cell in numbers if not is_number(cell, ".")), None)
    if point and comma:
        raise InputError(f"it has both {point!r} and {comma!r}. Name the decimal mark: decimal='.' or decimal=','.")
    if point or comma:
        return "." if point else ","
    for cell in numbers:
        if "," in cell or sep == ";":
            raise Refusal(
                f"the mark in {cell!r} may set off decimals or thousands. Name the decimal mark: decimal='.' or "
                "decimal=','.",
                assume={"decimal": "."},
            )
    return "."


def to_numbers(cells: "pa.Array", decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Arrow strings as floats, NaN where missing, and a mask of the cells that are neither numbers nor missing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def parse(strings: pa.Array) -> np.ndarray:
        return pc.cast(strings, pa.float64()).to_numpy(zero_copy_only=False, writable=True)

    cells = pc.utf8_trim_whitespace(cells)
    plain = cells
    if decimal == ",":  # A point then marks thousands, so it must make the quick cast fail.
        plain = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    try:
        return parse(plain), np.zeros(len(cells), bool)
    except pa.ArrowInvalid:
        valid = pc.match_substring_regex(cells, PATTERNS[decimal], ignore_case=True)
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_NUMBER))
    digits = pc.replace_substring_regex(pc.if_else(valid, cells, None), f"[{'.,'.replace(decimal, '')}{_SPACES}]", "")
    digits = pc.replace_substring(pc.replace_substring(digits, decimal, "."), "\u2212", "-")
    return parse(digits), ~pc.or_(valid, missing).to_numpy(zero_copy_only=False)


def clean_text(cell: str) -> str:
    """The cell without padding, and with accents in one form."""
    return unicodedata.normalize("NFC", cell.strip().strip("\0\ufeff\u200b"))


def name_key(name: str | None) -> str:
    """A column name without letter case, spaces and punctuation, for comparing it with known words."""
    return re.sub(r"[\W_]", "", (name or "").casefold())


def spelling_key(text: str) -> str:
    """What is left of a text when letter case, letter width and a final period are ignored."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


# --- Columns and sheets ---

MAX_CELLS = 400_000_000


def check_cells(rows: int, columns: int) -> None:
    """Refuse a table too large to hold as dense numbers."""
    if rows * columns > MAX_CELLS:
        raise InputError(f"{rows:,} rows x {columns:,} columns is past the limit of {MAX_CELLS:,} cells.")


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """One column of a table, of numbers or of text.

    Attributes:
        position: its place in the table, from 0.
        name: None if the table has no header.
        values: (rows,) floats, NaN where missing; or for text, int32 indices into `levels`, -1 where missing.
        levels: the distinct texts, or None for numbers.
        declared: whether the file or the user said that it is categorical.
        kind: "date" or "string", if the file gives it that type.
    """

    position: int
    name: str | None
    values: np.ndarray
    levels: tuple[str, ...] | None = None
    declared: bool = False
    kind: str | None = None

    def __str__(self) -> str:
        return f"column {self.handle!r}"

    @property
    def handle(self) -> Handle:
        """What a user types to name this column."""
        return self.name or self.position

    @property
    def name_key(self) -> str:
        return name_key(self.name)

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.levels is None else self.values < 0

    @property
    def present(self) -> np.ndarray:
        """The values that are not missing."""
        return self.values[~self.missing]

    @property
    def is_whole(self) -> bool:
        return self.levels is None and bool((self.present == np.round(self.present)).all())

    @classmethod
    def of_texts(cls, position: int, name: str | None, codes: np.ndarray, texts: Sequence[str | None]) -> "Column":
        """The column whose rows are `texts[codes]`, with its levels cleaned and sorted. None and -1 are missing."""
        cleaned = [None if text is None else clean_text(text) for text in texts]
        levels = sorted({text for text in cleaned if text is not None})
        index: dict[str | None, int] = {text: code for code, text in enumerate(levels)}
        recode = np.array([*(index.get(text, -1) for text in cleaned), -1], np.int32)
        return cls(position, name, recode[codes], tuple(levels))

    def with_levels(self, texts: Sequence[str | None]) -> "Column":
        """This column with each level replaced by the matching one of `texts`."""
        new = self.of_texts(self.position, self.name, self.values, texts)
        return dataclasses.replace(self, values=new.values, levels=new.levels)

    def with_one_spelling(self, spellings: str | None) -> "Column":
        """This column, after refusing or merging levels that look like two spellings of one text."""
        if self.levels is None or spellings == "keep" or (self.declared and spellings is None):
            return self
        counts = np.bincount(self.values[self.values >= 0], minlength=len(self.levels))
        usual: dict[str, str] = {}
        for code in np.argsort(-counts, kind="stable"):
            text = self.levels[code]
            if usual.setdefault(spelling_key(text), text) != text and spellings is None:
                raise Refusal(
                    f"{self} has both {usual[spelling_key(text)]!r} and {text!r}. Pass spellings='merge' if they are "
                    "the same, or spellings='keep' if not.",
                    assume={"spellings": "keep"},
                )
        return self.with_levels([usual[spelling_key(text)] for text in self.levels])


@dataclasses.dataclass(eq=False)
class Sheet:
    """A table, as columns of one length, and what its source declares about it.

    Attributes:
        how: how the file was read, in words for the user.
        lines: (rows,) the line on which each row starts, if it came from text.
        decimal: the decimal mark that its numbers were read with.
        comments: the lines above the data.
        labels: the columns that are declared to be labels.
        positive: the declared positive class.
        label_is_last: whether the format's convention puts the label last.
        rest_are_features: whether every other column is declared to be a feature, so that none can be an id.
        first_index: the number of a LIBSVM file's first feature.
    """

    columns: list[Column]
    how: str
    lines: np.ndarray | None = None
    decimal: str = "."
    comments: tuple[str, ...] = ()
    labels: Sequence[str] = ()
    positive: str | float | None = None
    label_is_last: bool = False
    rest_are_features: bool = False
    first_index: int | None = None

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def where(self, rows: ArrayLike) -> str:
        """The place of the first row that the mask `rows` marks."""
        row = int(np.argmax(rows))
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def find(self, wanted: Handle | None) -> Column:
        """The column with this name in any letter case, at this position from 0, or "first" or "last"."""
        text = clean_text(str(wanted))
        named = [column for column in self.columns if column.name == text]
        named = named or [column for column in self.columns if (column.name or "").casefold() == text.casefold()]
        if len(named) > 1:
            raise InputError(f"{len(named)} columns are called {text!r}. Give a position, counting from 0.")
        if named:
            return named[0]
        position = {"first": "0", "last": "-1"}.get(text.lower(), text)
        if not position.removeprefix("-").isdecimal():
            raise unknown_name("column", wanted, [column.handle for column in self.columns])
        if not -len(self.columns) <= int(position) < len(self.columns):
            raise InputError(f"there is no column {position}: the {len(self.columns)} columns count from 0.")
        return self.columns[int(position)]

    def find_all(self, wanted: Iterable[Handle]) -> list[Column]:
        return [self.find(name) for name in wanted]

    def only(self, columns: Sequence[Column]) -> "Sheet":
        """The sheet of these columns, numbered afresh."""
        renumbered = [dataclasses.replace(column, position=position) for position, column in enumerate(columns)]
        return dataclasses.replace(self, columns=renumbered)

    def check_not_only_names(self) -> None:
        """Refuse a lone row of texts and perhaps whole numbers, which is a header with nothing below it."""
        if len(self) > 1 or self.columns[0].name is not None or not any(one.levels for one in self.columns):
            return
        if all(one.levels or one.is_whole for one in self.columns):
            raise InputError(EMPTY)

    def has_row_names(self) -> bool:
        """Whether the first column is an index, which pandas and R write under an empty name."""
        first = self.columns[0]
        unnamed = first.name in ("", "Unnamed: 0") and len(self.columns) > 1
        return unnamed and len(np.unique(first.values)) == len(self)

    def is_mostly_numbers(self, column: Column) -> bool:
        """Whether a column of text is rather a column of numbers with some faulty cells."""
        if column.levels is None or column.declared:
            return False
        # The extra False is what the code -1, for a missing cell, picks out.
        is_present = np.array([not is_missing(text) for text in column.levels] + [False])
        is_numeric = np.array([resembles_number(text) for text in column.levels] + [False])
        most_cells = 2 * is_numeric[column.values].sum() >= is_present[column.values].sum()
        most_levels = 2 * is_numeric.sum() > is_present.sum()
        return bool(is_numeric.any() and (most_cells or most_levels))

    def not_a_number(self, column: Column, fix: str = "") -> InputError:
        """An error that points at the first cell of a text column that is not a number."""
        levels = column.levels or ()
        faulty = [not (is_missing(text) or is_number(text, self.decimal)) for text in levels]
        rows = np.array([*faulty, False])[column.values]
        text = levels[column.values[rows.argmax()]]
        if is_number(text) and not is_number(text, self.decimal):
            fix = f"The decimal mark was taken to be {self.decimal!r}: decimal= changes that."
        elif self.lines is not None and rows[0] and column.name is None:
            fix = f"If that line is a title or a header, pass skip= or header=True. {fix}"
        return InputError(f"{self.where(rows)} has {text!r:.60} in {column}, which is not a number. {fix}".strip())

    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        """The columns as a matrix, if every cell is a finite number."""
        for column in columns:
            if column.levels is not None:
                raise self.not_a_number(column)
            if not np.isfinite(column.values).all():
                raise InputError(f"{self.where(~np.isfinite(column.values))} has no finite number in {column}.")
        return np.stack([column.values for column in columns], axis=1)


def each_handle(wanted: Handles) -> list[Handle]:
    """The names or positions in an option that takes none, one or several columns."""
    if wanted is None:
        return []
    return [wanted] if isinstance(wanted, str | int) or not np.iterable(wanted) else list(wanted)


def list_columns(columns: Sequence[Column]) -> str:
    """The first few columns, for a message."""
    return first_few(columns, 3)


# --- Sheets from DataFrames and arrays ---


def from_frame(frame: "pd.DataFrame", how: str = "a DataFrame", as_text: Collection[int] = ()) -> Sheet:
    """The table of a DataFrame's columns. Its index is left out."""
    if frame.empty:
        raise InputError(EMPTY)
    named = enumerate(frame.items())
    return Sheet([to_column(place, str(name), series, place in as_text) for place, (name, series) in named], how)


def from_array(array: np.ndarray, how: str = "an array", as_text: Collection[int] = ()) -> Sheet:
    """The table of a matrix's columns, which have no names."""
    import pandas as pd

    if array.ndim != 2:
        raise InputError(f"a table has rows and columns, but this array has shape {array.shape}.")
    table = from_frame(pd.DataFrame(array), how, as_text)
    return Sheet([dataclasses.replace(column, name=None) for column in table.columns], how)


def to_column(position: int, name: str, values: "np.ndarray | pd.Series", as_text: bool = False) -> Column:
    """A vector as a column. Texts that are all numbers become numbers, as they would in a file.

    With `as_text` they stay texts, and so do integers, which may be ids too long for a float.
    """
    import pandas as pd
    import pyarrow as pa

    series = pd.Series(values).infer_objects()
    name = clean_text(name)
    declared = isinstance(series.dtype, pd.CategoricalDtype)
    if series.dtype.kind in ("bf" if as_text else "biuf"):
        return Column(position, name, series.to_numpy("f4" if series.dtype == "f4" else "f8", na_value=np.nan))
    if series.dtype.kind == "c":
        raise InputError(f"column {name!r} holds complex numbers.")
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:
        raise InputError(f"column {name!r} holds lists or other nested values.") from None
    texts = [value.decode() if isinstance(value, bytes) else str(value) for value in distinct]
    numbers, faulty = to_numbers(pa.array(texts, pa.string()), ".")
    if as_text or declared or faulty.any() or any("," in text for text in texts):
        kind = "date" if series.dtype.kind == "M" else None
        return dataclasses.replace(Column.of_texts(position, name, codes, texts), declared=declared, kind=kind)
    return Column(position, name, np.append(numbers, np.nan)[codes])


# --- Rows of totals ---

TOTAL_WORDS = ("total", "totals", "grandtotal", "sum", "average", "mean")
FOOTER_ROWS = 3  # the last rows, among which totals are sought
ENOUGH_ROWS = 8  # for a sum or a mean to match by more than chance
ENOUGH_COLUMNS = 30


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
        columns=[_slice_column(column, rows, sheet.decimal) for column in sheet.columns],
        lines=None if sheet.lines is None else sheet.lines[rows],
        how=f"{sheet.how}, less {len(sheet) - stop + start} of its rows as totals",
    )


def _sums_up(sheet: Sheet, row: int, others: slice) -> bool:
    """Whether the row is called a total, or its numbers are the sums or the means of the other rows'."""
    for column in sheet.columns:
        code = column.values[row]
        is_called_total = column.levels and code >= 0 and name_key(column.levels[code]) in TOTAL_WORDS
        if is_called_total and (column.values == code).sum() == 1:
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


def _slice_column(column: Column, rows: slice, decimal: str) -> Column:
    """These rows of the column, which are numbers if only the word "Total" made it text."""
    import pyarrow as pa

    part = dataclasses.replace(column, values=column.values[rows])
    if part.levels is None:
        return part
    used = np.isin(np.arange(len(part.levels)), part.values)
    part = part.with_levels([text if is_used else None for text, is_used in zip(part.levels, used, strict=True)])
    if part.declared or not part.levels:
        return part
    numbers, faulty = to_numbers(pa.array(part.levels), decimal)
    return part if faulty.any() else Column(part.position, part.name, np.append(numbers, np.nan)[part.values])
