"""Telling the title, the column names and the data apart at the top of a table."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from sleepjax.io.tables.cells import clean_text, is_missing, is_number, resembles_number
from sleepjax.io.tables.refusals import Refusal
from sleepjax.io.tables.rows import TextRow

SOURCE_WORDS = ("source", "src", "from", "fromnodeid", "sender", "u", "node1", "nodea", "tail", "start", "origin")
TARGET_WORDS = ("target", "dst", "to", "tonodeid", "receiver", "v", "node2", "nodeb", "head", "end", "destination")
LABEL_WORDS = ("label", "labels", "target", "classlabel")


def word(name: str) -> str:
    """A column name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _doubt(cause: str) -> Refusal:
    return Refusal(
        f"{cause} Pass header=True if it holds column names, header=False if it is data, or skip= to pass over lines.",
        assume={"header": True},
    )


class Top:
    """The first rows of a table, `width` cells wide, and what the later of them say about each column."""

    def __init__(self, rows: Sequence[TextRow], width: int) -> None:
        self.rows, self.width = rows, width
        self.cells = [row.cells for row in rows]
        body = [cells for cells in self.cells[len(rows) // 2 :] if len(cells) >= width]
        given = [[cells[column] for cells in body if not is_missing(cells[column])] for column in range(width)]
        self.numeric = [column for column, cells in enumerate(given) if 2 * sum(map(is_number, cells)) > len(cells)]
        self.textual = sorted({column for column, cells in enumerate(given) if cells} - set(self.numeric))
        self.counts = Counter(
            cells[column] for cells in self.cells for column in self.textual if column < len(cells) and cells[column]
        )

    def split(self, named: set[str], pairs_are_data: bool) -> tuple[int | None, int]:
        """The index of the row of column names, if any, and that of the first row of data.

        `named` holds the names by which the user called some columns. A text that recurs is data, not a name.
        """
        named = named - {str(position) for position in range(-self.width, self.width)}
        first = next((index for index in range(len(self.rows)) if self._is_data(index)), len(self.rows))
        for index in range(min(first + 1, len(self.rows))) if named else ():
            is_above_data = not self.numeric or index + 1 >= first
            has_names = named <= {clean_text(cell).casefold() for cell in self.cells[index] if self.counts[cell] < 2}
            if has_names and is_above_data and self._is_full(index, blanks=self.width // 2):
                return index, index + 1
        if not self.numeric:
            return self._split_texts()
        if first == len(self.rows) or (first and self._is_full(first - 1) and self._adjoins(first)):
            return self._names_above(first)
        if self._is_numbered_header(first, pairs_are_data) or self._is_mixed_header(first):
            return first, first + 1
        return self._names_above(first)

    def _names_above(self, first: int) -> tuple[int | None, int]:
        above = first - 1
        if above > 0 and self._is_full(above - 1) and self._adjoins(above) and not self._has_known_names(above):
            raise Refusal(
                f"lines {self.rows[above - 1].line} and {self.rows[above].line} both look like column names. Delete "
                f"one, or pass skip={self.rows[above - 1].line} to use the second.",
                assume={"skip": self.rows[above - 1].line},
            )
        return (above if above >= 0 and self._is_full(above, blanks=self.width // 2) else None), first

    def _adjoins(self, index: int) -> bool:
        return self.rows[index].line == self.rows[index - 1].line + 1

    def _is_full(self, index: int, blanks: int = 0) -> bool:
        """Whether the row has a cell for each column, but for `blanks` of them and the first, which may be an index."""
        cells = self.cells[index]
        if len(cells) < self.width or any(cells[self.width :]):
            return False
        return cells[1 : self.width].count("") <= min(blanks, max(self.width - 2, 0))

    def _recurs(self, index: int) -> bool:
        """Whether one of the row's texts is found again in a column of text."""
        cells = self.cells[index]
        return any(self.counts[cells[column]] > 1 for column in self.textual if column < len(cells))

    def _is_stray(self, index: int) -> bool:
        """Whether the row is made of data, if of the wrong length or with another separator, and so is no title."""
        pieces = re.findall(r"[^\s,;|]+", " ".join(self.cells[index]))
        return self._recurs(index) or all(
            is_number(piece) or self.counts[piece] > (piece in self.cells[index]) for piece in pieces
        )

    def _is_data(self, index: int) -> bool:
        cells = self.cells[index]
        if not self._is_full(index, blanks=self.width):
            below_names = len(cells) == self.width and index > 0 and self._is_full(index - 1) and self._adjoins(index)
            return below_names or 2 * sum(map(is_number, cells)) > len(cells) or self._is_stray(index)
        if not self.numeric:
            return self._recurs(index)
        given = [cells[column] for column in self.numeric if not is_missing(cells[column])]
        numbers = sum(map(resembles_number, given))
        if numbers:
            set_apart = index + 2 < len(self.rows) and not self._adjoins(index + 1) and self._adjoins(index + 2)
            return numbers == len(given) or (2 * numbers >= len(given) and not set_apart)
        return self._recurs(index) if given else any(cells[1:])

    def _is_numbered_header(self, index: int, pairs_are_data: bool) -> bool:
        """Whether a row of numbers names the columns, as the 0,1,2 that pandas writes does."""
        cells, rest = self.cells[index][: self.width], self.cells[index + 1 :]
        columns = [column for column, cell in enumerate(cells) if cell.isdecimal()]
        others = [cell for cell in cells if not cell.isdecimal()]
        if len(cells) < self.width or len(columns) < 2 or not rest or any(map(is_number, others)):
            return False
        numbers = [int(cells[column]) for column in columns]
        if numbers != list(range(numbers[0], numbers[0] + len(numbers))) or any(self.counts[c] > 1 for c in others):
            return False
        below = [[row[column] for row in rest if column < len(row)] for column in columns]
        unlike = [10 * sum(map(str.isdecimal, column)) <= len(column) for column in below]
        if numbers[0] == 0 and (any(unlike) or others):
            return True
        if len(numbers) > 2 and (all(unlike) or {cell for column in below for cell in column} <= {"0", "1"}):
            return True
        if (numbers[0] == 0 and not (pairs_are_data and self.width == 2)) or any(unlike):
            raise _doubt(f"line {self.rows[index].line} counts {', '.join(cells[:4])}.")
        return False

    def _is_mixed_header(self, index: int) -> bool:
        """Whether a row such as 400,450,550,kind names the columns: its numbers rise, and only its text is unique."""
        cells, rest = self.cells[index], range(index + 1, len(self.rows))
        if not self.textual or len(rest) < 8 or self._recurs(index) or not all(map(self._recurs, rest)):
            return False
        if self._has_known_names(index):
            return True
        numbers = [cell for cell in cells if re.fullmatch(r"\d+(\.\d+)?", cell)]
        if len(numbers) == len(self.numeric) > 1 and all(float(a) < float(b) for a, b in itertools.pairwise(numbers)):
            raise _doubt(f"nothing tells whether line {self.rows[index].line} is data.")
        return False

    def _has_known_names(self, index: int) -> bool:
        words = set(map(word, self.cells[index]))
        return bool(words & {*LABEL_WORDS, "class"} or (words & {*SOURCE_WORDS} and words & {*TARGET_WORDS}))

    def _split_texts(self) -> tuple[int | None, int]:
        """Without numbers to go by, column names are known words, or texts that the data never repeats."""
        full = [index for index in range(len(self.rows)) if self._is_full(index) or self._is_stray(index)]
        if not full:
            return None, 0
        for index in full[:10]:
            if self._has_known_names(index) and not self._recurs(index):
                return index, index + 1
        first = full[0]
        if self._is_stray(first) or not any(map(self._recurs, full)):
            return None, first
        if self.width > 2 and all(map(self._recurs, full[1:])):
            return first, first + 1
        raise _doubt(f"nothing tells whether line {self.rows[first].line} is data.")
