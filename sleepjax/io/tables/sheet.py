"""A table in memory: columns of numbers or of text, which remember the lines they came from."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, first_few, unknown_name
from sleepjax.io.tables.cells import clean_text, is_missing, is_number, resembles_number, spelling_key
from sleepjax.io.tables.refusals import EMPTY, Refusal

MAX_CELLS = 400_000_000


def check_cells(rows: int, columns: int) -> None:
    """Refuse a table too large to hold as dense numbers."""
    if rows * columns > MAX_CELLS:
        raise InputError(f"{rows:,} rows x {columns:,} columns is past the limit of {MAX_CELLS:,} cells.")


def announce(sentence: str, quiet: bool) -> None:
    """Tell the user, on standard error, how their file was read."""
    if not quiet:
        print(sentence, file=sys.stderr)


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """Numbers, NaN where missing; or, if there are `levels`, each row's index into those texts, -1 where missing.

    `position` counts from 0. A `declared` column is categorical by the word of its file or its user. `kind` is
    "date" or "string" where the file gives the column that type.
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
    def handle(self) -> str | int:
        """What a user types to name this column."""
        return self.name or self.position

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.levels is None else self.values < 0

    @property
    def given(self) -> np.ndarray:
        return self.values[~self.missing]

    @property
    def is_whole(self) -> bool:
        return self.levels is None and bool((self.given == np.round(self.given)).all())

    @classmethod
    def of_texts(cls, position: int, name: str | None, codes: np.ndarray, texts: Sequence[str | None]) -> "Column":
        """The column whose rows are `texts[codes]`, with its levels cleaned and sorted. None and -1 are missing."""
        cleaned = [None if text is None else clean_text(text) for text in texts]
        levels = sorted({text for text in cleaned if text is not None})
        index: dict[str | None, int] = {text: code for code, text in enumerate(levels)}
        recode = np.array([*(index.get(text, -1) for text in cleaned), -1], np.int32)
        return cls(position, name, recode[codes], tuple(levels))

    def respelt(self, texts: Sequence[str | None]) -> "Column":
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
        return self.respelt([usual[spelling_key(text)] for text in self.levels])


@dataclasses.dataclass(eq=False)
class Sheet:
    """Columns of one length.

    `how` says how the file was read, `lines` holds each row's line in it, and `comments` the lines above the data.
    """

    columns: list[Column]
    how: str
    lines: np.ndarray | None = None
    decimal: str = "."
    comments: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def where(self, rows: ArrayLike) -> str:
        """The place of the first row that the mask `rows` marks."""
        row = int(np.argmax(rows))
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def find(self, wanted: Any) -> Column:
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

    def find_all(self, wanted: Any) -> list[Column]:
        """`find` for none, one or several columns."""
        return [self.find(name) for name in each_handle(wanted)]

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
        given = np.array([not is_missing(text) for text in column.levels] + [False])
        numeric = np.array([*map(resembles_number, column.levels), False])
        by_cell = 2 * numeric[column.values].sum() >= given[column.values].sum()
        return bool(numeric.any() and (by_cell or 2 * numeric.sum() > given.sum()))

    def not_a_number(self, column: Column, fix: str = "") -> InputError:
        """An error that points at the first cell of a text column that is not a number."""
        levels = column.levels or ()
        faulty = [not (is_missing(text) or (is_number(text, self.decimal) and _is_ascii(text))) for text in levels]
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


def each_handle(wanted: Any) -> list[Any]:
    """The names or positions in an option that takes none, one or several columns."""
    return [] if wanted is None else list(wanted) if np.iterable(wanted) and not isinstance(wanted, str) else [wanted]


def listed(columns: Sequence[Column]) -> str:
    """The first few columns, for a message."""
    return first_few(columns, 3)


def _is_ascii(number: str) -> bool:
    return all(character.isascii() for character in number if character.isdigit())
