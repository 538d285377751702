"""Choosing the reader for a file's table, and the formats other than CSV: Parquet, NumPy's, LIBSVM and ARFF."""

import dataclasses
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from sleepjax.errors import InputError, unknown_name
from sleepjax.io.dataset import ReadOptions, Schema
from sleepjax.io.delimited import csv_line, read_csv_lines, read_delimited
from sleepjax.io.dialect import NumberedLine, sample_lines
from sleepjax.io.files import TextOptions, format_suffix, open_bytes, open_text, parsing
from sleepjax.io.sheet import (
    Column,
    Handle,
    Sheet,
    check_cells,
    clean_text,
    from_array,
    from_frame,
    plain_number,
    to_column,
)

BINARY_SUFFIXES = (".parquet", ".pq", ".npy")
# A date and a time of day, such as 2010/01/01 00:00, are not a label and a feature.
LIBSVM_ROW = re.compile(r"\s*(?!\S*\d[-/.]\d+[-/.]\d)[^\s:;]+(\s+qid:\d+)?(\s+\d+:[^\s:]+)+\s*(#.*\s*)?")
MULTI_LABEL = re.compile(rb"^[ \t]*(\d+(?:,\d+)+)(?:[ \t]+\d+:[^\s,]+)*[ \t]*$", re.MULTILINE)
FEATURE_ARRAYS = ("x", "features", "data", "arr_0")
LABEL_ARRAYS = ("y", "labels", "label", "target", "arr_1")


def read_table(
    path: Path, options: TextOptions, named: Iterable[Handle | None] = (), as_text: Collection[int] = ()
) -> Sheet:
    """The table in a file that declares nothing about it. `read_delimited` explains the arguments."""
    if format_suffix(path) not in BINARY_SUFFIXES:
        return read_delimited(path, options, named, as_text)
    if format_suffix(path) == ".npy":
        return from_array(np.asarray(_load_numpy(path)), "a NumPy array", as_text)
    import pandas as pd

    with open_bytes(path) as stream, parsing("Parquet"):
        frame = pd.read_parquet(stream)
    return from_frame(frame, "Parquet", as_text)


def read_labelled(path: Path, options: ReadOptions, like: Schema | None = None, as_text: Collection[int] = ()) -> Sheet:
    """A data set's table. Binary formats are told by their suffix, and text formats by their content."""
    if format_suffix(path) == ".npz":
        return _read_npz(path, options.label)
    if format_suffix(path) not in BINARY_SUFFIXES:
        with open_text(path, options.encoding) as stream:
            lines = [line for line in sample_lines(stream) if line.strip() and line.lstrip()[0] not in "#%"]
        if any(line.lstrip().lower().startswith(("@relation", "@attribute")) for line in lines[:5]):
            return read_arff(path, options.encoding)
        libsvm_rows = sum(bool(LIBSVM_ROW.fullmatch(line)) for line in lines)
        rows_with_spaces = sum(len(line.split("#")[0].split()) > 1 for line in lines)
        if options.sep is None and 2 * libsvm_rows > rows_with_spaces:
            return read_libsvm(path, options, like)
    named = [options.label, *options.drop, *options.keep, *options.categorical]
    if like is not None:
        named = [field.name for field in like.columns]
        # New rows need not have the label, so its name is sought only where the others could be positions.
        if set(named) <= {None, *map(str, range(len(like.header)))}:
            named = [like.label.name]
    return read_table(path, options, named, as_text)


def read_libsvm(path: Path, options: TextOptions, like: Schema | None = None) -> Sheet:
    """The rows of a LIBSVM file, made dense. It has at least the columns of a LIBSVM file `like`, used or not."""
    from sklearn.datasets import load_svmlight_file

    text = io.BytesIO()
    with open_text(path, options.encoding) as stream:
        text.writelines(b"\n" if index < (options.skip or 0) else line.encode() for index, line in enumerate(stream))
    text.seek(0)
    try:
        sparse, labels = load_svmlight_file(text, zero_based=True)
    except (ValueError, OverflowError) as error:
        line = text.getvalue().count(b"\n", 0, text.tell() - 1) + 1
        if match := MULTI_LABEL.search(text.getvalue()):
            raise InputError(
                f"it is a multi-label LIBSVM file, with several labels such as {match[1].decode()!r} on a row. A data "
                "set has one label a row: save a file for each label."
            ) from None
        raise InputError(
            f"line {line} is not a LIBSVM row, `label index:value ...` ({error}). skip= passes over a title."
        ) from None
    first = 1 if sparse.indices.min(initial=1) > 0 and sparse.shape[1] > 1 else 0  # the first feature's number
    if like is not None and like.first_index is not None:
        if first < like.first_index:
            raise InputError(f"it numbers its features from 0, but {like.source} numbers them from 1.")
        first = like.first_index
        sparse.resize(sparse.shape[0], max(sparse.shape[1], first + len(like.header) - 1))
    check_cells(max(sparse.shape[0], 1000), sparse.shape[1])  # A column costs about as much as 1,000 cells.
    dense = sparse.toarray(order="F")[:, first:]
    columns = [Column(index + 1, f"x{index}", dense[:, index]) for index in range(dense.shape[1])]
    columns.insert(0, Column(0, "label", labels))
    return Sheet(columns, "LIBSVM", labels=["label"], rest_are_features=True, first_index=first)


def _load_numpy(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """The array in a .npy file, or a dict of those in a .npz file. Nothing is unpickled."""
    with open_bytes(path) as stream, parsing("a NumPy file"):
        try:
            loaded = np.load(stream, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except ValueError:
            raise InputError("it is not a NumPy file of plain numbers or text. Objects are not unpickled.") from None


def _read_npz(path: Path, label: Handle | None) -> Sheet:
    """One table, or a matrix of features and a vector of labels, told by their names or else by their shapes."""
    arrays = _load_numpy(path)
    arrays = arrays if isinstance(arrays, dict) else {"table": arrays}
    if len(arrays) == 1:
        return from_array(arrays.popitem()[1], "a NumPy array")
    if label is not None and label not in arrays:
        raise unknown_name("array", label, arrays)
    vectors = [name for name, array in arrays.items() if array.ndim == 1 or array.shape[1:] == (1,)]
    labels = (
        [str(label)] if label is not None else [name for name in vectors if name.lower() in LABEL_ARRAYS] or vectors
    )
    others = [name for name, array in arrays.items() if name not in labels and array.ndim == 2]
    features = [name for name in others if name.lower() in FEATURE_ARRAYS] or others
    if len(labels) != 1 or len(features) != 1:
        raise InputError(f"it holds {', '.join(arrays)}. Save a matrix X and a vector y, or name the vector by label=.")
    table = from_array(arrays[features[0]], f"the NumPy array {features[0]!r}")
    values = arrays[labels[0]]
    if values.size != len(table):
        raise InputError(f"{features[0]} has {len(table):,} rows, but {labels[0]} has shape {values.shape}.")
    table.columns.append(to_column(len(table.columns), labels[0], values.ravel()))
    return dataclasses.replace(table, labels=labels, rest_are_features=True)


# --- ARFF, dense or sparse, and KEEL's variant of it ---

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


def read_arff(path: Path, encoding: str, keep: Callable[[str], bool] | None = None) -> Sheet:
    """The table in an ARFF or KEEL file. If `keep` is given, it is shown each row as CSV, and chooses those to read."""
    attributes, roles, start = _read_arff_header(path, encoding)
    omitted = [attribute.levels[0] if attribute.levels else "0" for attribute in attributes]
    is_text = [attribute.kind != "numeric" for attribute in attributes]

    def lines() -> Iterator[NumberedLine]:
        for number, line in _arff_lines(path, encoding):
            if number > start and line.lower() != "@end":
                row = _row_as_csv(number, line, omitted, is_text)
                if keep is None or keep(row):
                    yield number, row

    names = [attribute.name for attribute in attributes]
    sheet = read_csv_lines(lines, names, "ARFF", as_text=np.flatnonzero(is_text).tolist())
    for column, attribute in zip(list(sheet.columns), attributes, strict=True):
        if attribute.kind != "numeric":
            sheet.columns[column.position] = _decoded(sheet, column, attribute)
        elif column.levels is not None:
            raise sheet.not_a_number(column)
    outputs = sheet.find_all(roles.get("output", ()))
    if "input" in roles and outputs:
        used = [*sheet.find_all(roles["input"]), *outputs]
        sheet = sheet.only([column for column in sheet.columns if column in used])
    return dataclasses.replace(sheet, labels=[column.name or "" for column in outputs], label_is_last=True)


def _decoded(table: Sheet, column: Column, attribute: Attribute) -> Column:
    """A column of cells as written, with their quotes and escapes resolved. Only a bare ? is always missing."""
    cells = column.levels or ()
    names = _distinct_names([_unquote(cell) for cell in attribute.levels or cells])
    if attribute.levels is None:
        texts = [None if cell in ("?", "<null>") else names[_unquote(cell)] for cell in cells]
        return dataclasses.replace(column, kind=attribute.kind).with_levels(texts)
    alike = {plain_number(clean_text(value)): name for value, name in names.items()}  # 1.0 stands for a declared 1.
    texts = []
    for code, cell in enumerate(cells):
        value = _unquote(cell)
        texts.append(None if cell == "?" else names.get(value, alike.get(plain_number(clean_text(value)))))
        if texts[-1] is None and value not in ("?", "<null>"):  # The second is KEEL's missing cell.
            place = table.where(column.values == code)
            raise InputError(f"{place} has {value!r} in {column}, which its @attribute does not list.")
    return dataclasses.replace(column, declared=True).with_levels(texts)


def _distinct_names(values: Sequence[str]) -> dict[str, str]:
    """Each value without its padding; or in quotes, where the padding alone tells it from another."""
    plain = {value: clean_text(value) for value in values}
    counts = Counter(plain.values())
    return {value: name if name == value or counts[name] == 1 else ascii(value) for value, name in plain.items()}


def _arff_lines(path: Path, encoding: str) -> Iterator[NumberedLine]:
    with open_text(path, encoding) as stream:
        for number, line in enumerate(stream, 1):
            if "%" in line and (match := BEFORE_COMMENT.match(line)):
                line = match[0]
            if line := line.strip():
                yield number, line


def _read_arff_header(path: Path, encoding: str) -> tuple[list[Attribute], dict[str, list[str]], int]:
    """The attributes, the names of those that are declared as "input" or "output", and the line of @data."""
    attributes: list[Attribute] = []
    roles: dict[str, list[str]] = {}
    labels = 0
    for number, line in _arff_lines(path, encoding):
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


def _row_as_csv(number: int, line: str, omitted: list[str], is_text: list[bool]) -> str:
    """A dense or sparse row as CSV. Texts keep ARFF's quotes, so that each distinct one is decoded only once."""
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
        return line + "\n"  # The usual row is CSV already.
    else:
        cells = _cells(line)
        if len(cells) < len(omitted) or (is_quoted and len(cells) > len(omitted)):
            tokens = TOKEN.findall(line)
            if len(tokens) == len(omitted) or "," not in line:
                cells = tokens
    if is_quoted or "<null>" in line:
        pairs = itertools.zip_longest(cells, is_text[: len(cells)])
        cells = [cell if text else _unquote(cell).replace("<null>", "?") for cell, text in pairs]
    return csv_line(cells)


def _sparse_cells(number: int, line: str, omitted: list[str]) -> list[str]:
    """A sparse line omits zeros, and each nominal column's first value."""
    cells = list(omitted)
    for entry in filter(str.strip, _cells(line[1:-1])):
        match = re.fullmatch(rf"\s*(\d+)\s+({QUOTED}|[^{{}}]+)", entry)
        if not match or int(match[1]) >= len(cells) or not line.endswith("}"):
            raise InputError(f"line {number} has {entry.strip()!r}, where a sparse row needs {{column value, ...}}.")
        cells[int(match[1])] = match[2]
    return cells
