"""Reading delimited text into a `Sheet`, a block of rows at a time.

pyarrow splits the rows and parses the numbers. It reads only standard CSV and counts no lines, so the lines pass
through `_csv_lines` first, which numbers them, leaves out comments and rewrites those that are written otherwise.
"""

import array
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.dialect import Dialect, NumberedLine, data_lines, find_dialect, sample_lines, split_line
from sleepjax.io.files import EMPTY, TextOptions, open_text, plural
from sleepjax.io.sheet import MISSING_NUMBER, Column, Handle, Sheet, check_cells, clean_text, to_numbers

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK_CELLS = 200_000
LEAST_BLOCK_ROWS = 500  # pyarrow has a fixed cost for each column of a block
_GAPS = [*MISSING_NUMBER, *map(str.upper, MISSING_NUMBER), "NaN", "None"]  # other spellings take the slower route


def read_delimited(path: Path, options: TextOptions, named: Iterable[Handle | None], as_text: Collection[int]) -> Sheet:
    """The table in a file of delimited text, perhaps compressed.

    Args:
        named: the columns that the user's options refer to. A row with their names is the header.
        as_text: positions of columns to keep as text even if they hold numbers.
    """
    with open_text(path, options.encoding) as stream:
        skipped = ["\n" for _ in itertools.islice(stream, options.skip or 0)]
        sample = skipped + sample_lines(stream)
    names = {clean_text(handle).casefold() for handle in named if isinstance(handle, str)}
    dialect = find_dialect(sample, options, names - {"", "first", "last"})
    delimiter = dialect.sep if "!" <= dialect.sep <= "~" else "\t"  # pyarrow needs one ASCII character

    def lines() -> Iterator[NumberedLine]:
        with open_text(path, options.encoding) as stream:
            yield from _csv_lines(stream, dialect, delimiter, options.inline_comments)

    sheet = read_csv_lines(lines, dialect.names, dialect.how, as_text, delimiter, dialect.decimal)
    sheet.comments = tuple(line.strip() for line in sample[: dialect.skip] if line.strip())
    return sheet


def _csv_lines(
    stream: Iterable[str], dialect: Dialect, delimiter: str, inline_comments: bool
) -> Iterator[NumberedLine]:
    """The rows of data as standard CSV. In most files they are that already."""
    sep = re.escape(dialect.sep)
    quotes_whole_cells = re.compile(rf'(?:[^"]*+(?<![^{sep}])(?:"[^"]*+")++(?![^{sep}\n]))++[^"]*+')
    numbered = itertools.islice(enumerate(stream, 1), dialect.skip, None)
    for number, line in data_lines(numbered, dialect.sep):
        if dialect.sep != delimiter:
            is_standard = False
        elif '"' in line:
            is_standard = quotes_whole_cells.fullmatch(line) is not None
        else:
            is_standard = "'" not in line and not (inline_comments and "#" in line)
        if not is_standard:
            line = csv_line(split_line(number, line, numbered, dialect.sep, inline_comments), delimiter)
        yield number, line


def csv_line(cells: Sequence[str], delimiter: str = ",") -> str:
    """The cells as a line of standard CSV."""
    line = delimiter.join(cells)
    if not line or '"' in line or "\n" in line or line.count(delimiter) >= len(cells):
        line = '"' + f'"{delimiter}"'.join(cell.replace('"', '""') for cell in cells) + '"'
    return line + "\n"


def read_csv_lines(
    lines: Callable[[], Iterator[NumberedLine]],
    names: Sequence[str | None],
    how: str,
    as_text: Collection[int] = (),
    delimiter: str = ",",
    decimal: str = ".",
) -> Sheet:
    """The table in some lines of standard CSV. A column is text if it is in `as_text` or any of its cells is.

    `lines` is called a second time if a column's first text comes after the first block.
    """
    import pyarrow as pa

    width = len(names)
    texts: dict[int, list[pa.Array]] = {position: [] for position in as_text}
    # These grow in place. Joining the blocks at the end would hold every number twice.
    numbers = {position: array.array("d") for position in range(width) if position not in texts}
    line_numbers = array.array("q")
    found_text_late = False
    remaining = lines()
    while block := list(itertools.islice(remaining, max(BLOCK_CELLS // width, LEAST_BLOCK_ROWS))):
        check_cells(len(line_numbers) + len(block), width)
        for position, cells in enumerate(_parse_block(block, width, list(numbers), delimiter, decimal)):
            if isinstance(cells, np.ndarray):
                numbers[position].frombytes(cells.tobytes())
                continue
            if position in numbers:
                del numbers[position]
                found_text_late |= len(line_numbers) > 0
            texts.setdefault(position, []).extend(cells.chunks)
        line_numbers.extend([number for number, _ in block])
    if not line_numbers:
        raise InputError(EMPTY)
    if found_text_late:
        as_text = list(texts)
        del numbers, texts
        return read_csv_lines(lines, names, how, as_text, delimiter, decimal)

    columns = []
    for position, name in enumerate(names):
        if position in numbers:
            columns.append(Column(position, name, np.asarray(numbers[position])))
        else:
            coded = pa.chunked_array(texts[position]).dictionary_encode().combine_chunks()
            columns.append(Column.of_texts(position, name, coded.indices.to_numpy(), coded.dictionary.to_pylist()))
    return Sheet(columns, how, np.asarray(line_numbers), decimal)


def _parse_block(
    block: list[NumberedLine], width: int, numeric: list[int], delimiter: str, decimal: str
) -> list["np.ndarray | pa.ChunkedArray"]:
    """Each column as floats, if it is among `numeric` and holds only numbers and gaps; and otherwise as strings."""
    import pyarrow as pa
    from pyarrow import csv

    names = [str(position) for position in range(width)]

    def parse(lines: list[str], floats: Collection[int] = ()) -> list[pa.ChunkedArray]:
        content = pa.scalar("".join(lines), pa.large_string()).as_buffer()
        types = dict.fromkeys(names, pa.string()) | {names[position]: pa.float64() for position in floats}
        return csv.read_csv(
            content,
            csv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(content) + 1, 2**30)),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            csv.ConvertOptions(column_types=types, null_values=_GAPS, decimal_point=decimal, check_utf8=False),
        ).columns

    lines = [line for _, line in block]
    try:
        columns = parse(lines, numeric)
    except pa.ArrowInvalid:
        pass  # There is a text, a number such as 1,234.5, or a row of another length.
    else:
        return [column.to_numpy() if column.type == pa.float64() else column for column in columns]

    try:
        columns = parse(lines)
    except pa.ArrowInvalid:
        columns = parse([_without_padding(number, line, width, delimiter) for number, line in block])
    cells = pa.chunked_array([chunk for position in numeric for chunk in columns[position].chunks], pa.string())
    values, is_text = (one.reshape(len(numeric), len(block)) for one in to_numbers(cells.combine_chunks(), decimal))
    for index, position in enumerate(numeric):
        if not is_text[index].any():
            columns[position] = values[index]
    return columns


def _without_padding(number: int, line: str, width: int, delimiter: str) -> str:
    """A line of CSV without empty cells past `width`. Any other difference in length is an error."""
    cells = split_line(number, line, iter(()), delimiter) if '"' in line else line.rstrip("\n").split(delimiter)
    if len(cells) < width or "".join(cells[width:]).strip():
        raise InputError(
            f"line {number} has {plural(len(cells), 'cell')}, where {width} are expected. Correct that line, or pass "
            "sep= if the separator was mistaken, or skip= if the line is above the table."
        )
    return csv_line(cells[:width], delimiter)
