"""`load_dataset`: from a file, a name or a DataFrame to a `Dataset`.

The source is read into a `Sheet` (formats.py or download.py), its label and features are chosen (columns.py), and those
become arrays (encoding.py).
"""

import contextlib
import dataclasses
import difflib
import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from sleepjax.errors import InputError, check_choice
from sleepjax.io import download
from sleepjax.io.columns import choose_columns
from sleepjax.io.dataset import Dataset, Field, Label, ReadOptions, Schema, encode_targets, is_pandas, task_fields
from sleepjax.io.encoding import (
    IN_USE,
    Encoded,
    columns_like,
    complete_rows,
    encode_features,
    encode_labels,
    encode_sheet,
    features_like,
    labels_like,
    match_columns,
    schema_of,
)
from sleepjax.io.files import announce, check_text_options, existing_file, plural, read_or_refuse, uncompressed_name
from sleepjax.io.formats import read_labelled
from sleepjax.io.sheet import Column, Handles, Sheet, each_handle, from_array, from_frame, plain_number, without_totals

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = Union[str, os.PathLike[str], np.ndarray, "pd.DataFrame"]


def load_dataset(
    source: Source | Dataset,
    *,
    like: Source | Dataset | None = None,
    label: str | int | None = None,
    positive: Label | None = None,
    task: str | None = None,
    drop: Handles = (),
    keep: Handles = (),
    categorical: Handles = (),
    categories: str | None = None,
    missing: str | None = None,
    totals: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    name: str | None = None,
    quiet: bool = False,
    **text_options: Any,
) -> Dataset:
    """Read labelled data, and say how it was read. What is ambiguous is refused, with the options that settle it.

    Without `label`, the label is the column that the file declares; or the one called `label` or `target`; or a first
    or last one called `class`, `outcome` or `y`; or an ARFF file's last attribute; or the last column, if it holds
    classes and no other is as likely; or, in a file without names, the first, if it is the only one of its kind. That
    last rule is wrong for a regression table whose one categorical feature comes first. Outside ARFF, a last column of
    measurements needs `task="regression"`.

    Empty cells, `?`, `NA`, `N/A`, `#N/A`, `NaN` and `null` are missing, and among numbers so are `none`, `-` and `.`. A
    row without a label is dropped. An unnamed index, ids, empty columns and text that hardly repeats, such as names and
    dates, are left out. Numbers with units or stray text, columns of a date type, and over 200 categories are refused.

    Args:
        source: a file (CSV and the like, LIBSVM, ARFF, KEEL, Parquet, .npz or .npy, perhaps compressed); a DataFrame
            or a matrix; one of the abstention paper's nine names; "openml:ID"; or a name that scikit-learn bundles.
            Text formats are told by their content. A .npz file holds `X` and `y`, and is never unpickled.
        like: a data set whose options, columns, categories, medians and classes to use, as a test file needs those of
            its training file. Columns are matched by name where both have names, and a new category counts as missing.
            Given a file, that is read first, with the same options.
        label: the label column, as a name in any letter case, a position from 0, "first" or "last".
        positive: a label to set against all the others.
        task: "binary", "multiclass" or "regression". Two distinct labels are binary. Text, up to 20 whole numbers, or
            a run of class numbers from 0 or 1 with similar counts are multiclass. Other numbers are regression.
        drop: columns to leave out.
        keep: columns that are features, even if they look like ids.
        categorical: columns that hold categories, even if they look like numbers.
        categories: "one-hot" (the default) gives a 0/1 feature for each category, and "codes" keeps one column,
            numbered in sorted order.
        missing: "fill" (the default) a number with its column's median and a category with all zeros or code -1,
            "drop" the row, or raise an "error".
        totals: "drop" or "keep" rows at the ends that look like totals or averages. By default they are refused.
        folder: where to find the file, or the nine by name. Nothing is then downloaded for those.
        name: what results and plots call the data.
        quiet: do not say on standard error how the data was read. `notes` keeps the same account.
        text_options: for a file that is ambiguous. `sep` is the character between cells, with " " for any white space;
            `decimal` is "." or ","; `header` says whether the first row holds names; `skip` counts lines to pass over;
            `encoding` is for a file that is not UTF-8; `spellings` is "merge" or "keep", for texts that differ only in
            letter case or a final period.

    Example:
        >>> load_dataset("digits", positive=8, quiet=True)
        <Dataset 'digits': 1,797 rows x 64 features, binary, 8 (174) against 'not 8' (1,623)>
    """
    check_text_options(text_options, load_dataset)
    check_choice("categories", categories, (None, "one-hot", "codes"))
    check_choice("missing", missing, (None, "fill", "drop", "error"))
    reading = {"categories": categories, "missing": missing, "totals": totals}
    given: dict[str, Any] = {option: value for option, value in reading.items() if value is not None}
    given |= text_options
    named = {"drop": drop, "keep": keep, "categorical": categorical}
    columns: dict[str, Any] = {option: each_handle(handles) for option, handles in named.items()}
    if isinstance(source, Dataset):
        idle = [option for option, value in ({"like": like, "label": label} | given).items() if value is not None]
        idle += [option for option, handles in columns.items() if handles]
        if idle:
            raise InputError(f"A Dataset's rows and columns are settled, so {idle[0]}= does not apply. Load its file.")
        return _with_task(source._changed(name=name) if name else source, positive, task)
    is_unread = like is None or isinstance(like, str | os.PathLike) or is_pandas(like)
    options = dataclasses.replace(
        ReadOptions() if is_unread else schema_of(like).options,
        label=label,
        positive=positive,
        task=task,
        folder=None if folder is None else Path(folder).expanduser(),
        **given,
        **columns,
    )
    if like is not None and not isinstance(like, Dataset):
        # The options that name columns are spent on the first table, and the second follows it.
        like = _load(like, options, None, None, quiet)
        options = dataclasses.replace(options, label=None, drop=(), keep=(), categorical=())
    return _load(source, options, like, name, quiet)


def _load(source: Source, options: ReadOptions, like: Dataset | None, name: str | None, quiet: bool) -> Dataset:
    source = _resolve(source, options.folder)
    if isinstance(source, Path):
        title = source.name
        name = name or uncompressed_name(source).stem
    else:
        title = source if isinstance(source, str) else "data"
    encode = partial(_encode, source, title) if like is None else partial(_encode_like, source, like)
    data = read_or_refuse(title, encode, options)._changed(name=str(name or title))
    IN_USE.add(schema_of(data))
    announce(" ".join([f"{title}: {data.describe()}.", *data.notes]), quiet)
    return data


def _encode(source: Source, title: str, options: ReadOptions) -> Dataset:
    """Read the source, and choose its columns, categories and classes from what it holds."""
    sheet = _read(source, options)
    sheet.check_not_only_names()
    positive = options.positive
    if positive is None and options.label is None and options.task in (None, "binary"):
        positive = sheet.positive
    notes: list[str] = []
    columns, label = choose_columns(sheet, options, notes)
    rows = complete_rows(sheet, columns, label, options.missing, notes)
    encoded = encode_features(columns, rows, options.categories, notes)
    labels = encode_labels(label, rows)
    *fields, label_field = (
        Field(one.position, one.name, one.levels, sheet.columns[one.position].levels is not None)
        for one in (*columns, label)
    )
    header = tuple(column.name for column in sheet.columns)
    schema = Schema(title, options, header, tuple(fields), label_field, sheet.first_index)
    # Declared categories are classes, even if they are many numbers.
    has_classes = label.declared and positive is None and len(np.unique(labels)) > 2
    task = options.task or ("multiclass" if has_classes else None)
    del sheet, columns, label  # Frees the table before the Dataset takes its own copy of the features.
    data = Dataset(encoded.features, labels, task=task, positive=positive, feature_names=encoded.names, notes=notes)
    return data._changed(
        missing=encoded.missing, label_name=label_field.name, schema=schema, **_index_fields(source, rows, options)
    )


def _encode_like(source: Source, like: Dataset, options: ReadOptions) -> Dataset:
    """Read the source with the columns, categories and classes of `like`."""
    if options.positive is not None or options.task not in (None, like.task):
        like = _with_task(like, options.positive, options.task)
    schema = schema_of(like)
    notes: list[str] = []
    sheet = _read_like(source, options, schema)
    columns, label = columns_like(sheet, schema, options, notes)
    rows = complete_rows(sheet, columns, label, options.missing, notes)
    encoded = features_like(like, columns, rows, notes)
    labels = labels_like(like, sheet, label, rows)
    return like._changed(
        features=np.ascontiguousarray(encoded.features),
        missing=encoded.missing,
        unfamiliar=encoded.unfamiliar,
        labels=labels,
        targets=encode_targets(labels, like.classes, like.positive),
        notes=tuple(notes),
        schema=dataclasses.replace(schema, is_from_like=True),
        rows=None,
        source=None,
        **_index_fields(source, rows, options),
    )


def load_new_rows(path: Path, like: Dataset) -> tuple[Encoded, list[Column]]:
    """The features of every row of a file, which needs no labels, as `like` was read; and its other columns.

    Those leave out the label, and are kept as text, since they may be ids such as 007.
    """
    schema = schema_of(like)
    path = existing_file(path)

    def read(options: ReadOptions) -> tuple[Encoded, list[Column], list[str]]:
        sheet = _read_like(path, options, schema, others_as_text=True)
        notes = [f"{plural(len(sheet), 'row')}, read as {sheet.how}, and like {schema.source}."]
        return encode_sheet(like, sheet, notes), _other_columns(sheet, schema), notes

    encoded, others, notes = read_or_refuse(path.name, read, schema.options)
    announce(f"{path.name}: {' '.join(notes)}", quiet=False)
    return encoded, others


def written_labels(source: str, folder: Path | None, data: Dataset) -> dict[Label, str]:
    """How the file of `data` writes each class that was read as a number, such as 007 or +1."""
    schema = schema_of(data)
    path = _resolve(source, None if folder is None else folder.expanduser())
    if data.classes is None or data.labels.dtype.kind == "U" or not isinstance(path, Path):
        return {}
    sheet = read_labelled(path, schema.options, schema, as_text=[schema.label.position])
    return {plain_number(text): text for text in sheet.columns[schema.label.position].levels or ()}


def _read_like(source: Source, options: ReadOptions, schema: Schema, others_as_text: bool = False) -> Sheet:
    """The table, in which "01" and "none" are text wherever `schema` had text."""
    sheet = _read(source, options, schema)
    pairs = zip(match_columns(sheet, schema, schema.columns), schema.columns, strict=True)
    texts = [column for column, field in pairs if field.is_text]
    texts += _other_columns(sheet, schema) if others_as_text else []
    if as_text := [column.position for column in texts if column.levels is None]:
        return _read(source, options, schema, as_text)
    return sheet


def _other_columns(sheet: Sheet, schema: Schema) -> list[Column]:
    """The columns that are neither features nor the label."""
    known = match_columns(sheet, schema, schema.columns)
    with contextlib.suppress(InputError):  # The table need not have the label.
        known += match_columns(sheet, schema, (schema.label,))
    return [column for column in sheet.columns if column not in known and not column.missing.all()]


def _index_fields(source: Source, rows: np.ndarray, options: ReadOptions) -> dict[str, object]:
    """The `index` and `unlabelled` of a Dataset that holds these `rows` of its source."""
    index = np.asarray(source.index) if is_pandas(source) else np.arange(len(rows))
    known = len(index) == len(rows) and not isinstance(source, np.ndarray)
    unlabelled = int((~rows).sum()) if options.missing == "fill" else 0
    return {"index": index[rows] if known else None, "unlabelled": unlabelled}


def _resolve(source: Source, folder: Path | None) -> Source:
    """A file as a Path and a name as a str. A file wins over a name, except that `folder` is searched by name first."""
    if not isinstance(source, str | os.PathLike):
        return source
    path = (folder or Path()) / Path(source).expanduser()
    text = os.fspath(source)
    known = text.lower() if text.lower().startswith("openml:") else download.known_name(text)
    if known and ((folder and known in download.PAPER) or not os.path.isfile(path)):
        return known
    if not os.path.exists(path) and text == path.stem:
        nearest = difflib.get_close_matches(text.lower(), download.NAMES, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"The names are {', '.join(download.NAMES)}."
        raise InputError(f"The file {path} does not exist, and no data set has that name. {hint}")
    return existing_file(path)


def _read(source: Source, options: ReadOptions, like: Schema | None = None, as_text: Collection[int] = ()) -> Sheet:
    if isinstance(source, str):
        return _read_named(source, options)
    if isinstance(source, Path):
        sheet = read_labelled(source, options, like, as_text)
    elif isinstance(source, np.ndarray):
        sheet = from_array(source)
    elif is_pandas(source) and source.ndim == 2:
        sheet = from_frame(source)
    else:
        raise InputError(
            f"load_dataset takes a path, a name or a DataFrame, not a {type(source).__name__}. For features and labels "
            "in memory, use Dataset(features, labels)."
        )
    return sheet if sheet.rest_are_features else without_totals(sheet, options.totals)


def _read_named(source: str, options: ReadOptions) -> Sheet:
    if source in download.BUNDLED:
        return download.read_bundled(source)
    if source in download.PAPER:
        return download.read_paper(source, options)
    number = source.removeprefix("openml:").strip()
    if not number.isdecimal():
        raise InputError("an OpenML data set goes by its number, as in 'openml:1471'.")
    return download.read_openml(int(number))


def _with_task(data: Dataset, positive: Label | None, task: str | None) -> Dataset:
    return data if positive is None and task is None else data._changed(**task_fields(data.labels, task, positive))
