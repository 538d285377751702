"""Working out the separator, the titles and the header of delimited text from its first lines."""

import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sleepjax.errors import InputError
from sleepjax.io.files import EMPTY, Refusal, TextOptions, plural
from sleepjax.io.sheet import clean_text, find_decimal, is_missing, is_number, name_key, resembles_number

# --- Lines ---

NumberedLine: TypeAlias = tuple[int, str]  # counted from 1
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
INLINE_COMMENT = re.compile(r"\s+#(\s.*|[^\W\d].*)?$")


class Row(NamedTuple):
    """The line on which a row of the sample starts, and its cells without padding."""

    line: int
    cells: list[str]


def _is_comment(line: str, sep: str) -> bool:
    """Whether a line is a comment or a code fence. A row whose first cell is #N/A or #ff0000 is neither."""
    if line.startswith(("```", "// ")):
        return True
    if not line.startswith(("#", "%")) or SPREADSHEET_ERROR.match(line):
        return False
    return sep == " " or sep not in line or line[1] in " #%"


def data_lines(lines: Iterable[NumberedLine], sep: str) -> Iterator[NumberedLine]:
    """The lines that are no comments, and hold more than separators, quotes and dashes."""
    filler = f' \t\n\xa0\x1a",;-{sep}'
    for number, line in lines:
        start = line.lstrip()
        if start and line.strip(filler) and not (start[0] in "#%`/" and _is_comment(start, sep)):
            yield number, line


def split_line(
    number: int, line: str, rest: Iterator[NumberedLine], sep: str, inline_comments: bool = False
) -> list[str]:
    """The cells of the row that starts on `line`. A quoted cell may run on into the `rest` of the lines.

    This serves the sample, and the lines that pyarrow cannot read: those with single quotes, with spaces before a
    quote or as the separator, or with a comment at the end.
    """
    if "'" in line and _has_single_quotes(line, sep):
        quote, escape = "'", "\\"
    elif '"' in line:
        quote, escape = '"', None
    else:
        if "#" in line and (inline_comments or sep == " ") and not SPREADSHEET_ERROR.search(line):
            line = INLINE_COMMENT.sub("", line)
        return line.split() if sep == " " else line.rstrip("\n").split(sep)
    if sep == " ":
        line = line.replace("\t", " ").strip(" ")
    end_of_file = "\0"
    lines = itertools.chain([line], (text for _, text in rest), [end_of_file])
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, quotechar=quote, escapechar=escape)
    try:
        cells = next(reader)
    except csv.Error as error:
        if reader.line_num == 1:
            raise InputError(f"line {number} cannot be read: {error}.") from None
        cells = [end_of_file]  # The open quote ran into the limit on a cell's length.
    if reader.line_num > 1 and cells[-1].endswith(end_of_file):
        raise InputError(f"line {number} opens a quote that is never closed.")
    return cells


def _has_single_quotes(line: str, sep: str) -> bool:
    """Whether a whole cell is in single quotes, and none starts with a double quote."""
    edge = r"\s" if sep == " " else re.escape(sep)
    has_single = re.search(rf"(^|{edge}) *'(\\.|''|[^'\\])*' *({edge}|$)", line)
    return bool(has_single and not re.search(rf'(^|{edge}) *"', line))


def split_rows(lines: Iterable[str], sep: str, *, skip: int = 0, inline_comments: bool = False) -> list[Row]:
    """The rows of a sample, after its first `skip` lines."""
    numbered = itertools.islice(enumerate(lines, 1), skip, None)
    return [
        Row(number, [cell.strip() for cell in split_line(number, line, numbered, sep, inline_comments)])
        for number, line in data_lines(numbered, sep)
    ]


# --- The dialect ---

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
SAMPLE_LINES = 1000
SAMPLE_CHARACTERS = 50_000


class Dialect(NamedTuple):
    """How a file of delimited text is laid out."""

    sep: str
    decimal: str
    skip: int  # the number of lines above the first row of data
    names: Sequence[str | None]  # of each column, and None if there is no header
    how: str  # all this, in words for the user


def sample_lines(lines: Iterable[str]) -> list[str]:
    """Enough lines to see the dialect, ending outside quotes. Comments do not count."""
    sample = []
    count = size = quotes = 0
    for line in lines:
        sample.append(line)
        if line.strip() and line[0] not in "#%":
            count += 1
            size += len(line)
            quotes += line.count('"')
        enough = count >= SAMPLE_LINES or (count >= 24 and size >= SAMPLE_CHARACTERS)
        if enough and (quotes % 2 == 0 or count >= 2 * SAMPLE_LINES):
            break
    return sample


def find_dialect(lines: list[str], options: TextOptions, named: set[str]) -> Dialect:
    """The dialect of a file that begins with `lines`. `named` holds the names by which the user called some columns."""
    skip, sep = options.skip or 0, options.sep
    if len(lines) > skip and (hint := re.fullmatch(r'"?sep=(.)"?\n?', lines[skip], re.IGNORECASE)):  # Excel's own
        skip, sep = skip + 1, sep or hint[1]
    sep = sep or _find_separator(lines[skip:])
    rows = split_rows(lines, sep, skip=skip, inline_comments=options.inline_comments)
    if not rows:
        raise InputError(EMPTY)
    width = _usual_width([row.cells for row in rows])
    header, first = _find_header(rows, width, options, named)
    if first >= len(rows):
        raise InputError(EMPTY)
    names = None if header is None else rows[header].cells
    if names is None and options.header is None:
        names = _irregular_header(
            lines[skip : rows[first].line - 1], rows[first:], sep, width, not options.pairs_are_data
        )
    if names is not None and (len(names) < width or any(names[width:])):
        raise InputError(f"the header has {len(names)} names, but the rows have {width} cells.")
    decimal = options.decimal or find_decimal((cell for row in rows[first:] for cell in row.cells), sep)
    how = f"text separated by {SEPARATORS.get(sep, repr(sep))}{', decimal commas' if decimal == ',' else ''}"
    how += ", no header" if names is None else ", a header"
    if titles := first if header is None else header:
        how += f", {plural(titles, 'title line')} skipped"
    columns = [None] * width if names is None else [clean_text(name) for name in names[:width]]
    return Dialect(sep, decimal, rows[first].line - 1, columns, how)


def _find_header(rows: list[Row], width: int, options: TextOptions, named: set[str]) -> tuple[int | None, int]:
    """The index of the row of column names, if any, and that of the first row of data."""
    if options.header is None:
        return _HeaderFinder(rows, width).split(named, options.pairs_are_data)
    if not options.header:
        return None, 0
    wide = (index for index, row in enumerate(rows) if any(row.cells[max(width - 1, 0) : width]))
    header = 0 if options.skip is not None else next(wide, 0)
    return header, header + 1


def _usual_width(rows: list[list[str]]) -> int:
    """The commonest number of cells, less the columns at the right that are empty throughout."""
    width = max(statistics.multimode(map(len, rows[len(rows) // 2 :] if len(rows) > 8 else rows)))
    while width > 1 and not any(cells[width - 1] for cells in rows if len(cells) >= width):
        width -= 1
    return width


def _find_separator(lines: list[str]) -> str:
    """The separator that gives most rows one length and the most numbers. White space is the last resort."""
    shares: dict[str, float] = {}  # for each likely separator, the share of the cells that it makes numbers
    commas_are_decimal = False
    fault = None
    for sep in SEPARATORS:
        try:
            rows = [row.cells for row in split_rows(lines, sep)]
        except InputError as error:  # Quotes pair up only under the right separator.
            fault = error
            continue
        # Titles and the header may be split otherwise, so the later rows decide.
        rows = rows[len(rows) // 2 :][-50:] if len(rows) > 4 else rows[1:] or rows
        if 2 * sum(len(cells) > 1 for cells in rows) <= len(rows):
            continue
        given = [cell for cells in rows for cell in cells if cell]
        if sep == " " and all(cell.endswith(",") for cells in rows for cell in cells[:-1]):
            continue  # "7, 0.5" has a space after its separator.
        shares[sep] = statistics.fmean(map(is_number, given or [""]))
        # "Sensor 1,2" is two cells with a comma between them, but "a b 0,5" is three with a decimal comma.
        if sep != "," and (sep != " " or len(rows[-1]) > 2 or shares[sep] == 1):
            commas_are_decimal |= all(is_number(cell) for cell in given if "," in cell)
    if fault and not shares:
        raise fault
    if commas_are_decimal:
        shares.pop(",", None)
    if " " in shares and "\t" in shares and (_mixes_spaces_and_tabs(lines) or _is_aligned(lines)):
        shares.pop("\t")
    if len(shares) > 1 and shares.get(" ") != 1:
        shares.pop(" ", None)
    return max(shares, key=shares.__getitem__, default=" ")


def _mixes_spaces_and_tabs(lines: list[str]) -> bool:
    """Whether some row of numbers has spaces where the others have tabs."""
    return any(" " in line.strip() and all(map(is_number, line.split())) for line in lines if "\t" not in line)


def _is_aligned(lines: list[str]) -> bool:
    """Whether tabs only pad the cells: runs of spaces part numbers too, or a few rows have a tab too many."""
    rows = [line.strip() for line in lines[1:] if line.strip() and line[0] not in "#%"]
    if rows and all(re.match(r"[-+\d.?]+( {2,}[-+\d.?]+){2}", row) for row in rows):
        return True
    tabs = [row.count("\t") for row in rows]
    cells = {len(row.split()) for row in rows}
    return len(set(tabs)) > 1 and cells == {min(tabs) + 1} and 2 * tabs.count(min(tabs)) > len(tabs)


def _irregular_header(above: list[str], rows: list[Row], sep: str, width: int, has_row_names: bool) -> list[str] | None:
    """Column names in a comment, as NumPy writes them, or with no name for a column of row names, as R does.

    Texts in the first column count as row names only if `has_row_names`, since in an edge list they are nodes.
    """
    line = above[-1].strip() if above else ""
    header = [] if line.count('"') % 2 else split_rows([line.lstrip("#% ")], sep)
    if not header or width < 2:
        return None
    names = header[0].cells
    if line[0] in "#%":
        return names if len(names) == width and not any(map(is_number, names)) and ":" not in line else None
    if len(names) != width - 1:
        return None
    starts = [row.cells[0] for row in rows]
    is_square_matrix = starts == names[: len(starts)]
    is_numbered = any(starts == [str(start + index) for index in range(len(rows))] for start in (0, 1))
    is_named = has_row_names and width > 2 and len(set(starts)) == len(starts) > 1 and not any(map(is_number, starts))
    may_be_title = sep == " " and not line.startswith('"')
    return ["", *names] if is_square_matrix or ((is_numbered or is_named) and not may_be_title) else None


# --- The header ---

SOURCE_WORDS = ("source", "src", "from", "fromnodeid", "sender", "u", "node1", "nodea", "tail", "start", "origin")
TARGET_WORDS = ("target", "dst", "to", "tonodeid", "receiver", "v", "node2", "nodeb", "head", "end", "destination")
LABEL_WORDS = ("label", "labels", "target", "classlabel")


def _header_in_doubt(cause: str) -> Refusal:
    return Refusal(
        f"{cause} Pass header=True if it holds column names, header=False if it is data, or skip= to pass over lines.",
        assume={"header": True},
    )


class _HeaderFinder:
    """Tells titles, header and data apart by comparing the first rows of a sample with its second half."""

    def __init__(self, rows: Sequence[Row], width: int) -> None:
        self.rows = rows
        self.width = width
        self.cells = [row.cells for row in rows]
        body = [cells for cells in self.cells[len(rows) // 2 :] if len(cells) >= width]
        given = [[cells[column] for cells in body if not is_missing(cells[column])] for column in range(width)]
        # The columns of numbers and of text, and how often each text occurs in the latter.
        self.numeric = [column for column, cells in enumerate(given) if 2 * sum(map(is_number, cells)) > len(cells)]
        self.textual = sorted({column for column, cells in enumerate(given) if cells} - set(self.numeric))
        self.counts = Counter(
            cells[column] for cells in self.cells for column in self.textual if column < len(cells) and cells[column]
        )

    def split(self, named: set[str], pairs_are_data: bool) -> tuple[int | None, int]:
        """As `_find_header`. A text that recurs is data, even if it is among the `named`."""
        named = named - {str(position) for position in range(-self.width, self.width)}
        first = next((index for index in range(len(self.rows)) if self._is_data(index)), len(self.rows))
        if with_names := [index for index in range(min(first + 1, len(self.rows))) if self._has_names(index, named)]:
            for index in with_names:
                if not self.numeric or index + 1 >= first:
                    return index, index + 1
            raise InputError(
                f"line {self.rows[with_names[-1] + 1].line}, under the column names, is not a row of data. If it holds "
                "units or a note, delete it."
            )
        if not self.numeric:
            return self._split_without_numbers()
        if first == len(self.rows) or (first and self._is_full(first - 1) and self._follows_directly(first)):
            return self._header_above(first)
        if self._is_numbered_header(first, pairs_are_data) or self._is_mixed_header(first):
            return first, first + 1
        return self._header_above(first)

    def _has_names(self, index: int, named: set[str]) -> bool:
        unique = {clean_text(cell).casefold() for cell in self.cells[index] if self.counts[cell] < 2}
        return bool(named) and named <= unique and self._is_full(index, blanks=self.width // 2)

    def _header_above(self, first: int) -> tuple[int | None, int]:
        """`split`'s answer if the data starts at row `first`: the row above is the header, if it is wide enough."""
        above = first - 1
        if (
            above > 0
            and self._is_full(above - 1)
            and self._follows_directly(above)
            and not self._has_known_names(above)
        ):
            raise Refusal(
                f"lines {self.rows[above - 1].line} and {self.rows[above].line} both look like column names. Delete "
                f"one, or pass skip={self.rows[above - 1].line} to use the second.",
                assume={"skip": self.rows[above - 1].line},
            )
        return (above if above >= 0 and self._is_full(above, blanks=self.width // 2) else None), first

    def _follows_directly(self, index: int) -> bool:
        """Whether no blank line or comment stands between the row and the one above."""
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

    def _is_malformed_data(self, index: int) -> bool:
        """Whether the row is made of data, if of the wrong length or with another separator, and so is no title."""
        pieces = re.findall(r"[^\s,;|]+", " ".join(self.cells[index]))
        own = self.cells[index]
        is_found_elsewhere = [self.counts[piece] > (1 if piece in own else 0) for piece in pieces]
        return self._recurs(index) or all(
            found or is_number(piece) for piece, found in zip(pieces, is_found_elsewhere, strict=True)
        )

    def _is_data(self, index: int) -> bool:
        """Whether the row has numbers where the later rows do, or else shares a text with them."""
        cells = self.cells[index]
        if not self._is_full(index, blanks=self.width):
            below_names = (
                len(cells) == self.width and index > 0 and self._is_full(index - 1) and self._follows_directly(index)
            )
            return below_names or 2 * sum(map(is_number, cells)) > len(cells) or self._is_malformed_data(index)
        if not self.numeric:
            return self._recurs(index)
        given = [cells[column] for column in self.numeric if not is_missing(cells[column])]
        numbers = sum(map(resembles_number, given))
        if numbers:
            set_apart = (
                index + 2 < len(self.rows)
                and not self._follows_directly(index + 1)
                and self._follows_directly(index + 2)
            )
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
            raise _header_in_doubt(f"line {self.rows[index].line} counts {', '.join(cells[:4])}.")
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
            raise _header_in_doubt(f"nothing tells whether line {self.rows[index].line} is data.")
        return False

    def _has_known_names(self, index: int) -> bool:
        words = set(map(name_key, self.cells[index]))
        return bool(words & {*LABEL_WORDS, "class"} or (words & {*SOURCE_WORDS} and words & {*TARGET_WORDS}))

    def _split_without_numbers(self) -> tuple[int | None, int]:
        """Without numbers to go by, column names are known words, or texts that the data never repeats."""
        full = [index for index in range(len(self.rows)) if self._is_full(index) or self._is_malformed_data(index)]
        if not full:
            return None, 0
        for index in full[:10]:
            if self._has_known_names(index) and not self._recurs(index):
                return index, index + 1
        first = full[0]
        if self._is_malformed_data(first) or not any(map(self._recurs, full)):
            return None, first
        if self.width > 2 and all(map(self._recurs, full[1:])):
            return first, first + 1
        raise _header_in_doubt(f"nothing tells whether line {self.rows[first].line} is data.")
