"""Reading dense and sparse ARFF files, and KEEL's variant of them."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.tables.cells import clean_text, plain_number
from sleepjax.io.tables.delimited import collect
from sleepjax.io.tables.rows import JOINER, TextRow
from sleepjax.io.tables.sheet import Column, Sheet
from sleepjax.io.tables.streams import open_text

QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
ROLE = re.compile(r"@(input|output)s?\s+(.+)", re.IGNORECASE)
KINDS = {
    "numeric": "numeric",
    "real": "numeric",
    "integer": "numeric",
    "{": "nominal",
    "string": "string",
    "date": "date",
}
CELL = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{QUOTED})(?=\s*(?:,|$))|[^,]*)\s*")
BEFORE_COMMENT = re.compile(rf"(?:{QUOTED}|[^%])*")
TOKEN = re.compile(rf"{QUOTED}|[^\s,]+")  # Weka takes white space for a separator too.
ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3][0-7]{2}|[0-7]{1,2}|.)")
CONTROLS = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
ROW_WEIGHT = re.compile(r"[\s,]+\{\s*([\d.eE+-]+)\s*\}$")
MEKA_LABELS = re.compile(r"@relation\s.*:.*-C\s+(-?\d+)", re.IGNORECASE)  # the first so many, or the last if negative


@dataclasses.dataclass(frozen=True)
class Attribute:
    """A declared column. `kind` is a value of `KINDS`, and `levels` lists a nominal one's values as written."""

    name: str
    kind: str
    levels: tuple[str, ...] | None


def read_arff(
    path: Path, encoding: str, keep: Callable[[TextRow], bool] | None = None
) -> tuple[Sheet, tuple[str, ...]]:
    """The table in an ARFF or KEEL file, or the rows of it that `keep` accepts; and the labels that it declares."""
    attributes, roles, start = _read_header(path, encoding)
    omitted = [attribute.levels[0] if attribute.levels else "0" for attribute in attributes]
    is_text = [attribute.kind != "numeric" for attribute in attributes]

    def rows() -> Iterator[TextRow]:
        lines = ((number, line) for number, line in _lines(path, encoding) if number > start and line.lower() != "@end")
        return filter(keep, (TextRow(number, _join(number, line, omitted, is_text)) for number, line in lines))

    table = collect(rows, [attribute.name for attribute in attributes], "ARFF", ".", np.flatnonzero(is_text).tolist())
    for column, attribute in zip(list(table.columns), attributes, strict=True):
        if attribute.kind != "numeric":
            table.columns[column.position] = _decoded(table, column, attribute)
        elif column.levels is not None:
            raise table.not_a_number(column)
    outputs = table.find_all(roles.get("output"))
    if "input" in roles and outputs:
        used = [*table.find_all(roles["input"]), *outputs]
        table = table.only([column for column in table.columns if column in used])
    return table, tuple(column.name or "" for column in outputs)


def _decoded(table: Sheet, column: Column, attribute: Attribute) -> Column:
    """A column of cells as written, with their quotes and escapes resolved. Only a bare ? is always missing."""
    cells = column.levels or ()
    names = _distinct_names([_unquote(cell) for cell in attribute.levels or cells])
    if attribute.levels is None:
        texts = [None if cell in ("?", "<null>") else names[_unquote(cell)] for cell in cells]
        return dataclasses.replace(column, kind=attribute.kind).respelt(texts)
    alike = {plain_number(clean_text(value)): name for value, name in names.items()}  # 1.0 stands for a declared 1.
    texts = []
    for code, cell in enumerate(cells):
        value = _unquote(cell)
        texts.append(None if cell == "?" else names.get(value, alike.get(plain_number(clean_text(value)))))
        if texts[-1] is None and value not in ("?", "<null>"):  # The second is KEEL's missing cell.
            place = table.where(column.values == code)
            raise InputError(f"{place} has {value!r} in {column}, which its @attribute does not list.")
    return dataclasses.replace(column, declared=True).respelt(texts)


def _distinct_names(values: Sequence[str]) -> dict[str, str]:
    """Each value without its padding; or in quotes, where the padding alone tells it from another."""
    plain = {value: clean_text(value) for value in values}
    counts = Counter(plain.values())
    return {value: name if name == value or counts[name] == 1 else ascii(value) for value, name in plain.items()}


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    with open_text(path, encoding) as stream:
        for number, line in enumerate(stream, 1):
            if "%" in line and (match := BEFORE_COMMENT.match(line)):
                line = match[0]
            if line := line.strip():
                yield number, line


def _read_header(path: Path, encoding: str) -> tuple[list[Attribute], dict[str, list[str]], int]:
    attributes: list[Attribute] = []
    roles: dict[str, list[str]] = {}
    labels = 0
    for number, line in _lines(path, encoding):
        if line.lower() == "@data" and attributes:
            if labels:
                roles["output"] = [one.name for one in (attributes[:labels] if labels > 0 else attributes[labels:])]
            return attributes, roles, number
        if match := ATTRIBUTE.fullmatch(line):
            kind = next((kind for start, kind in KINDS.items() if match[2].lower().startswith(start)), None)
            if kind is None:
                raise InputError(f"line {number} declares the type {match[2]!r}, which is not read.")
            levels = _levels(match[2]) if kind == "nominal" else None
            attributes.append(Attribute(clean_text(_unquote(match[1])), kind, levels))
        elif match := ROLE.fullmatch(line):
            roles[match[1].lower()] = list(map(_unquote, _cells(match[2])))
        elif match := MEKA_LABELS.match(line):
            labels = int(match[1])
        elif attributes:
            raise InputError(f"line {number} should be an @attribute or @data, but is {line!r:.60}.")
    raise InputError("an ARFF file needs @attribute lines and then @data.")


def _cells(line: str) -> list[str]:
    return CELL.findall(line) if "'" in line or '"' in line else line.split(",")


def _levels(declaration: str) -> tuple[str, ...]:
    """The values between the braces of a nominal attribute."""
    inside = declaration.removeprefix("{").removesuffix("}")
    cells = _cells(inside)
    return tuple(map(str.strip, cells if len(cells) > 1 else TOKEN.findall(inside)))


def _unquote(cell: str) -> str:
    """The value that a cell stands for. Within quotes, escapes are Java's."""

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        if code[0] in "01234567":
            return chr(int(code, 8))
        return chr(int(code[1:], 16)) if len(code) > 1 else CONTROLS.get(code, code)

    cell = clean_text(cell)
    if not re.fullmatch(QUOTED, cell):
        return cell
    # Java writes a character beyond 16 bits as two escapes, which UTF-16 joins.
    return ESCAPE.sub(character, cell[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16", "backslashreplace")


def _join(number: int, line: str, omitted: list[str], is_text: list[bool]) -> str:
    """A dense or sparse line's cells. Texts keep their quotes, so that each distinct one is decoded only once."""
    if line.endswith("}") and (weight := ROW_WEIGHT.search(line, max(len(line) - 64, 0))):
        if plain_number(weight[1]) != 1:
            raise InputError(
                f"line {number} gives its row the weight {weight[1]}, but all rows count alike here. Delete the "
                "weights, or repeat the rows."
            )
        line = line[: weight.start()]
    is_quoted = "'" in line or '"' in line
    if line.startswith("{"):
        cells = _sparse_cells(number, line, omitted)
    elif not is_quoted and line.count(",") == len(omitted) - 1 and "<" not in line:
        return line.replace(",", JOINER)  # The usual row needs no more than this.
    else:
        cells = _cells(line)
        if len(cells) < len(omitted) or (is_quoted and len(cells) > len(omitted)):
            cells = tokens if len(tokens := TOKEN.findall(line)) == len(omitted) or "," not in line else cells
    if is_quoted or "<null>" in line:
        pairs = itertools.zip_longest(cells, is_text[: len(cells)])
        cells = [cell if text else _unquote(cell).replace("<null>", "?") for cell, text in pairs]
    return JOINER.join(cells)


def _sparse_cells(number: int, line: str, omitted: list[str]) -> list[str]:
    """A sparse line omits zeros, and each nominal column's first value."""
    cells = list(omitted)
    for entry in filter(str.strip, _cells(line[1:-1])):
        match = re.fullmatch(rf"\s*(\d+)\s+({QUOTED}|[^{{}}]+)", entry)
        if not match or int(match[1]) >= len(cells) or not line.endswith("}"):
            raise InputError(f"line {number} has {entry.strip()!r}, where a sparse row needs {{column value, ...}}.")
        cells[int(match[1])] = match[2]
    return cells
