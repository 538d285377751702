"""Working out how a file of delimited text is laid out, from its first lines."""

import dataclasses
import re
import statistics
from collections.abc import Iterable

from sleepjax.errors import InputError
from sleepjax.io.tables.cells import clean_text, find_decimal, is_number
from sleepjax.io.tables.header import Top
from sleepjax.io.tables.options import TextOptions
from sleepjax.io.tables.refusals import EMPTY
from sleepjax.io.tables.rows import TextRow, split_rows

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
SAMPLE_LINES, SAMPLE_CHARACTERS = 1000, 50_000


@dataclasses.dataclass(frozen=True)
class Dialect:
    """The data follows the first `skip` lines, `width` cells to a row."""

    sep: str
    decimal: str
    skip: int
    width: int
    names: tuple[str, ...] | None
    titles: int

    def describe(self) -> str:
        parts = [f"text separated by {SEPARATORS.get(self.sep, repr(self.sep))}"]
        parts += ["decimal commas"] if self.decimal == "," else []
        parts += ["no header" if self.names is None else "a header"]
        parts += [f"{self.titles} title line{'s' * (self.titles > 1)} skipped"] if self.titles else []
        return ", ".join(parts)


def sample_lines(lines: Iterable[str]) -> list[str]:
    """Enough lines to see the dialect, ending outside quotes. Comments do not count."""
    sample, count, size, quotes = [], 0, 0, 0
    for line in lines:
        sample.append(line)
        if line.strip() and line[0] not in "#%":
            count, size, quotes = count + 1, size + len(line), quotes + line.count('"')
        enough = count >= SAMPLE_LINES or (count >= 24 and size >= SAMPLE_CHARACTERS)
        if enough and (quotes % 2 == 0 or count >= 2 * SAMPLE_LINES):
            break
    return sample


def find_dialect(
    lines: list[str], options: TextOptions, named: set[str], inline_comments: bool, pairs_are_data: bool
) -> Dialect:
    """The dialect of a file that begins with `lines`. The other arguments are those of `read_delimited`."""
    skip, sep = options.skip or 0, options.sep
    if len(lines) > skip and (hint := re.fullmatch(r'"?sep=(.)"?\n?', lines[skip], re.IGNORECASE)):  # Excel's own
        skip, sep = skip + 1, sep or hint[1]
    sep = sep or _find_separator(lines[skip:])
    rows = list(split_rows(lines, sep, skip=skip, inline_comments=inline_comments))
    if not rows:
        raise InputError(EMPTY)
    width = _usual_width([row.cells for row in rows])
    header, first = _find_header(rows, width, options, named, pairs_are_data)
    if first >= len(rows):
        raise InputError(EMPTY)
    names = None if header is None else rows[header].cells
    if names is None and options.header is None:
        names = _names_above(lines[skip : rows[first].line - 1], rows[first:], sep, width, not pairs_are_data)
    if names is not None and (len(names) < width or any(names[width:])):
        raise InputError(f"the header has {len(names)} names, but the rows have {width} cells.")
    return Dialect(
        sep=sep,
        decimal=options.decimal or find_decimal((cell for row in rows[first:] for cell in row.cells), sep),
        skip=rows[first].line - 1,
        width=width,
        names=None if names is None else tuple(map(clean_text, names[:width])),
        titles=first if header is None else header,
    )


def _find_header(
    rows: list[TextRow], width: int, options: TextOptions, named: set[str], pairs_are_data: bool
) -> tuple[int | None, int]:
    if options.header is None:
        return Top(rows, width).split(named, pairs_are_data)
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
    shares, commas_are_decimal, fault = {}, False, None
    for sep in SEPARATORS:
        try:
            rows = [row.cells for row in split_rows(lines, sep)]
        except InputError as error:  # Quotes pair up only under the right separator.
            fault = error
            continue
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
    if " " in shares and any(
        " " in line.strip() and all(map(is_number, line.split())) for line in lines if "\t" not in line
    ):
        shares.pop("\t", None)  # Some rows have spaces where the others have tabs.
    if " " in shares and "\t" in shares and _is_aligned(lines):
        shares.pop("\t")
    if len(shares) > 1 and shares.get(" ") != 1:
        shares.pop(" ", None)
    return max(shares, key=shares.__getitem__, default=" ")


def _is_aligned(lines: list[str]) -> bool:
    """Whether tabs only pad the cells: runs of spaces part numbers too, or a few rows have a tab too many."""
    rows = [line.strip() for line in lines[1:] if line.strip() and line[0] not in "#%"]
    if rows and all(re.match(r"[-+\d.?]+( {2,}[-+\d.?]+){2}", row) for row in rows):
        return True
    tabs = [row.count("\t") for row in rows]
    cells = {len(row.split()) for row in rows}
    return len(set(tabs)) > 1 and cells == {min(tabs) + 1} and 2 * tabs.count(min(tabs)) > len(tabs)


def _names_above(above: list[str], rows: list[TextRow], sep: str, width: int, has_row_names: bool) -> list[str] | None:
    """Column names in a comment, as NumPy writes them, or with no name for a column of row names, as R does.

    Texts in the first column count as row names only if `has_row_names`, since in an edge list they are nodes.
    """
    line = above[-1].strip() if above else ""
    names = next((row.cells for row in split_rows([line.lstrip("#% ")], sep) if line.count('"') % 2 == 0), None)
    if not names or width < 2:
        return None
    if line[0] in "#%":
        return names if len(names) == width and not any(map(is_number, names)) and ":" not in line else None
    starts = [row.cells[0] for row in rows]
    numbered = any(starts == [str(start + index) for index in range(len(rows))] for start in (0, 1))
    distinct = has_row_names and len(set(starts)) == len(starts) > 1 and not any(map(is_number, starts))
    indexed = starts == names[: len(starts)] or (
        (numbered or (distinct and width > 2)) and (sep != " " or line.startswith('"'))
    )
    return ["", *names] if len(names) == width - 1 and indexed else None
