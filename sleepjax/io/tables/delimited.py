"""Reading delimited text into a table, a block of rows at a time."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.tables.cells import clean_text, to_numbers
from sleepjax.io.tables.dialect import find_dialect, sample_lines
from sleepjax.io.tables.options import TextOptions
from sleepjax.io.tables.refusals import EMPTY
from sleepjax.io.tables.rows import JOINER, TextRow, split_rows
from sleepjax.io.tables.sheet import Column, Sheet, check_cells, each_handle
from sleepjax.io.tables.streams import open_text

BLOCK_CELLS = 200_000


@contextmanager
def about(name: str) -> Iterator[None]:
    """Start every InputError raised inside with the name of the file that it is about."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(name):
            raise
        raise InputError(f"{name}: {error}") from None


def read_delimited(
    path: Path,
    options: TextOptions,
    *,
    as_text: Collection[int] = (),
    named: Iterable[Any] = (),
    inline_comments: bool = False,
    pairs_are_data: bool = False,
) -> Sheet:
    """The table in a file of delimited text.

    Args:
        path: the file, perhaps compressed.
        options: what the user said about it.
        as_text: positions of columns to keep as text even if they hold numbers.
        named: the options that name columns, each with none, one or several. A row with those names is the header.
        inline_comments: whether " # ..." may follow a row. It always may where spaces separate the cells.
        pairs_are_data: whether a first row of just 0 and 1 is data, as in an edge list, and not a header from pandas.
    """
    with open_text(path, options.encoding) as stream:
        skipped = ["\n" for _ in itertools.islice(stream, options.skip or 0)]
        sample = skipped + sample_lines(stream)
    dialect = find_dialect(sample, options, _names_among(named), inline_comments, pairs_are_data)

    def rows() -> Iterator[TextRow]:
        with open_text(path, options.encoding) as stream:
            yield from split_rows(stream, dialect.sep, skip=dialect.skip, inline_comments=inline_comments)

    table = collect(rows, dialect.names or [None] * dialect.width, dialect.describe(), dialect.decimal, as_text)
    table.comments = tuple(filter(None, map(str.strip, sample[: dialect.skip])))
    return table


def _names_among(options: Iterable[Any]) -> set[str]:
    """The columns that are given as text, in lower case."""
    handles = (handle for option in options for handle in each_handle(option))
    names = {clean_text(handle).casefold() for handle in handles if isinstance(handle, str)}
    return {name for name in names if name not in ("", "first", "last")}


def collect(
    rows: Callable[[], Iterator[TextRow]], names: Sequence[str | None], how: str, decimal: str, as_text: Collection[int]
) -> Sheet:
    """The table of `rows()`, which is called a second time if a column's first text comes after the first block."""
    import pyarrow as pa

    width = len(names)
    textual = np.isin(np.arange(width), list(as_text))
    matrix, lines, count, late = np.empty((0, width)), [], 0, False
    texts: dict[int, list[Any]] = {}
    remaining = rows()
    while block := list(itertools.islice(remaining, max(BLOCK_CELLS // width, 1))):
        count += len(block)
        check_cells(count, width)
        cells = _split_block(block, width)
        numeric = np.flatnonzero(~textual)
        chosen = cells.filter(np.tile(~textual, len(block))) if textual.any() else cells
        values, faulty = (array.reshape(len(block), -1) for array in to_numbers(chosen, decimal))
        late |= count > len(block) and bool(faulty.any())
        textual[numeric[faulty.any(axis=0)]] = True
        if count > len(matrix):  # Growing in place never holds two copies, as joining the blocks at the end would.
            matrix.resize((count + count // 4, width), refcheck=False)
        matrix[count - len(block) : count, numeric] = values
        lines.append(np.array([row.line for row in block]))
        for position in np.flatnonzero(textual).tolist():
            texts.setdefault(position, []).append(cells.take(np.arange(position, len(cells), width)))
    if not count:
        raise InputError(EMPTY)
    if late:
        del matrix, texts
        return collect(rows, names, how, decimal, np.flatnonzero(textual).tolist())
    matrix.resize((count, width), refcheck=False)
    columns = [Column(position, name, matrix[:, position]) for position, name in enumerate(names)]
    for position, pieces in texts.items():
        coded = pa.chunked_array(pieces).dictionary_encode().combine_chunks()
        levels = coded.dictionary.to_pylist()
        columns[position] = Column.of_texts(position, names[position], coded.indices.to_numpy(), levels)
    return Sheet(columns, how, np.concatenate(lines), decimal)


def _split_block(block: list[TextRow], width: int) -> Any:
    """The block's cells, row after row, as one Arrow array."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def split(rows: Iterable[str]) -> Any:
        return pc.split_pattern(pa.array(list(rows), pa.string()), JOINER)

    cells = split(row.joined for row in block)
    if (cells.value_lengths().to_numpy() != width).any():
        cells = split(_fit(row, width) for row in block)
    return cells.flatten()


def _fit(row: TextRow, width: int) -> str:
    """The row without empty cells past `width`. Any other difference in length is an error."""
    cells = row.joined.split(JOINER)
    if len(cells) < width or "".join(cells[width:]).strip():
        raise InputError(
            f"line {row.line} has {len(cells)} cell{'s' * (len(cells) > 1)}, where {width} are expected. Correct that "
            "line, or pass sep= if the separator was mistaken, or skip= if the line is above the table."
        )
    return JOINER.join(cells[:width])
