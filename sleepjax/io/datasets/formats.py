"""Choosing the reader for a file of labelled data, and the formats that say which column is the label."""

import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from sleepjax.errors import InputError, unknown_name
from sleepjax.io.datasets.arff import read_arff
from sleepjax.io.datasets.schema import Recipe, Schema
from sleepjax.io.tables.arrays import BINARY_SUFFIXES, from_array, load_numpy, read_binary, to_column
from sleepjax.io.tables.delimited import read_delimited
from sleepjax.io.tables.dialect import sample_lines
from sleepjax.io.tables.options import TextOptions
from sleepjax.io.tables.sheet import Column, Sheet, check_cells
from sleepjax.io.tables.streams import format_suffix, open_text

# A date and a time of day, such as 2010/01/01 00:00, are not a label and a feature.
LIBSVM_ROW = re.compile(r"\s*(?!\S*\d[-/.]\d+[-/.]\d)[^\s:;]+(\s+qid:\d+)?(\s+\d+:[^\s:]+)+\s*(#.*\s*)?")
MULTI_LABEL = re.compile(rb"^[ \t]*(\d+(?:,\d+)+)(?:[ \t]+\d+:[^\s,]+)*[ \t]*$", re.MULTILINE)
FEATURE_ARRAYS, LABEL_ARRAYS = ("x", "features", "data", "arr_0"), ("y", "labels", "label", "target", "arr_1")


class Found(NamedTuple):
    """A table, and what its source declares.

    Attributes:
        labels: the columns that it names as labels.
        positive: its positive class.
        is_bare: whether it declares every other column to be a feature, so that none can be an id.
        first_index: the number of a LIBSVM file's first feature.
        label_is_last: whether its format's convention puts the label last.
    """

    sheet: Sheet
    labels: tuple[str, ...] = ()
    positive: Any = None
    is_bare: bool = False
    first_index: int | None = None
    label_is_last: bool = False


def read_file(path: Path, recipe: Recipe, like: Schema | None = None, as_text: Collection[int] = ()) -> Found:
    """Binary formats are told by their suffix, and text formats by their content."""
    options = recipe.text
    if format_suffix(path) == ".npz":
        return _read_npz(path, recipe.label)
    if format_suffix(path) in BINARY_SUFFIXES:
        return Found(read_binary(path))
    with open_text(path, options.encoding) as stream:
        lines = [line for line in sample_lines(stream) if line.strip() and line.lstrip()[0] not in "#%"]
    if any(line.lstrip().lower().startswith(("@relation", "@attribute")) for line in lines[:5]):
        return Found(*read_arff(path, options.encoding), label_is_last=True)
    sparse = sum(bool(LIBSVM_ROW.fullmatch(line)) for line in lines)
    if options.sep is None and 2 * sparse > sum(len(line.split("#")[0].split()) > 1 for line in lines):
        return read_libsvm(path, options, like)
    named = [recipe.label, recipe.drop, recipe.keep, recipe.categorical]
    if like is not None:
        named = [field.name for field in (*like.columns, like.label)]
    return Found(read_delimited(path, options, as_text=as_text, named=named))


def read_libsvm(path: Path, options: TextOptions, like: Schema | None = None) -> Found:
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
    first = int(sparse.indices.min(initial=1) > 0 and sparse.shape[1] > 1)
    if like is not None and like.first_index is not None:
        if first < like.first_index:
            raise InputError(f"it numbers its features from 0, but {like.source} numbers them from 1.")
        first = like.first_index
        sparse.resize(sparse.shape[0], max(sparse.shape[1], first + len(like.header) - 1))
    check_cells(max(sparse.shape[0], 1000), sparse.shape[1])  # A column costs about as much as 1,000 cells.
    dense = sparse.toarray(order="F")[:, first:]
    columns = [Column(index + 1, f"x{index}", dense[:, index]) for index in range(dense.shape[1])]
    return Found(Sheet([Column(0, "label", labels), *columns], "LIBSVM"), ("label",), is_bare=True, first_index=first)


def _read_npz(path: Path, label: Any) -> Found:
    arrays = load_numpy(path)
    arrays = arrays if isinstance(arrays, dict) else {"table": arrays}
    if len(arrays) == 1:
        return Found(from_array(arrays.popitem()[1], "a NumPy array"))
    if label is not None and label not in arrays:
        raise unknown_name("array", label, arrays)
    vectors = [name for name, array in arrays.items() if array.ndim == 1 or array.shape[1:] == (1,)]
    labels = [label] if label is not None else [name for name in vectors if name.lower() in LABEL_ARRAYS] or vectors
    others = [name for name, array in arrays.items() if name not in labels and array.ndim == 2]
    features = [name for name in others if name.lower() in FEATURE_ARRAYS] or others
    if len(labels) != 1 or len(features) != 1:
        raise InputError(f"it holds {', '.join(arrays)}. Save a matrix X and a vector y, or name the vector by label=.")
    table, values = from_array(arrays[features[0]], f"the NumPy array {features[0]!r}"), arrays[labels[0]]
    if values.size != len(table):
        raise InputError(f"{features[0]} has {len(table):,} rows, but {labels[0]} has shape {values.shape}.")
    table.columns.append(to_column(len(table.columns), labels[0], values.ravel()))
    return Found(table, (labels[0],), is_bare=True)
