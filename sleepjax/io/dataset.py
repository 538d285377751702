"""`Dataset`: labelled rows, what their labels mean, and how other tables are matched to those rows."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from sleepjax.errors import InputError, check_choice, check_count, check_numbers, unknown_name
from sleepjax.hashing import hash_of
from sleepjax.io.files import TextOptions
from sleepjax.io.sheet import Handle

if TYPE_CHECKING:
    import pandas as pd

Label: TypeAlias = str | float

# --- How a data set was made from a table, so that another table can be read in the same way ---


@dataclasses.dataclass(frozen=True)
class ReadOptions(TextOptions):
    """The options of `load_dataset`."""

    label: Handle | None = None
    positive: Label | None = None
    task: str | None = None
    drop: Sequence[Handle] = ()
    keep: Sequence[Handle] = ()
    categorical: Sequence[Handle] = ()
    categories: str = "one-hot"
    missing: str = "fill"
    totals: str | None = None
    folder: Path | None = None


class Field(NamedTuple):
    """A column without its cells. `levels` are its categories, and `is_text` says that they were not numbers."""

    position: int
    name: str | None
    levels: tuple[str, ...] | None
    is_text: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a data set's features and labels came from.

    Attributes:
        source: what the table was called.
        header: the name, if any, of every column of the table.
        first_index: the number of a LIBSVM file's first feature.
        is_from_like: whether all this was taken from another table, by `like=`.
    """

    source: str
    options: ReadOptions
    header: tuple[str | None, ...]
    columns: tuple[Field, ...]
    label: Field
    first_index: int | None = None
    is_from_like: bool = False


# --- The data set ---


class Split(NamedTuple):
    """Two disjoint parts of one data set."""

    train: "Dataset"
    test: "Dataset"


class Dataset:
    """Rows of raw features with one label each. Immutable, and equal only to itself.

    Args:
        features: rows x d numbers, as an array or a DataFrame. A vector is one feature. `load_dataset` also takes
            categories and missing cells.
        labels: one text or number for each row.
        task: "binary", "multiclass" or "regression". Inferred from the labels if left out.
        positive: a label to set against all the others, which makes the task binary.
        feature_names: by default a DataFrame's columns, or x0, x1, ...
        name: what results and plots call the data.
        notes: sentences on how the data was read.

    Attributes:
        features: (rows, d), a read-only float copy, unscaled. float32 stays float32.
        labels: (rows,), the original values, also when `positive` is given.
        classes: the sorted distinct labels; [negative, positive] for a binary task; None for regression.
        targets: (rows,), each row's int32 index into `classes`, or its float label for regression.
        missing: (rows, d), a mask of the cells of `features` that `load_dataset` filled in, or None if there are none.
        unfamiliar: (rows,), after `like=`: a mask of the rows with a category that the other data lacks.
        index: (rows,), each row's label in the pandas object it came from, or its number in the file; None for arrays.
        unlabelled: how many rows `load_dataset` dropped for want of a label.
        label_name: the name of the column that the labels came from, if it had one.
        schema: the columns and categories that `load_dataset` made the features from, for its `like=`.
        rows, source: for a part made by `split`, its indices into the parent and the parent's fingerprint.

    Example:
        >>> data = Dataset([[0.1], [0.7], [0.4]], ["cat", "dog", "eel"], positive="dog")
        >>> data.task, data.targets.tolist()
        ('binary', [0, 1, 0])
    """

    features: np.ndarray
    labels: np.ndarray
    task: str
    classes: np.ndarray | None
    targets: np.ndarray
    positive: Label | None
    feature_names: tuple[str, ...]
    name: str
    notes: tuple[str, ...]
    missing: np.ndarray | None = None
    unfamiliar: np.ndarray | None = None
    index: np.ndarray | None = None
    unlabelled: int = 0
    label_name: str | None = None
    schema: Schema | None = None
    rows: np.ndarray | None = None
    source: str | None = None
    _origin: tuple[np.ndarray, np.ndarray]

    def __init__(
        self,
        features: "ArrayLike | pd.DataFrame",
        labels: "ArrayLike | pd.Series",
        *,
        task: str | None = None,
        positive: Label | None = None,
        feature_names: Iterable[object] | None = None,
        name: str = "data",
        notes: Iterable[str] = (),
    ) -> None:
        matrix = _check_features(features)
        values = check_labels(labels)
        if len(values) != len(matrix):
            raise InputError(f"features has {len(matrix):,} rows, but there are {len(values):,} labels.")
        index = _shared_index(features, labels)
        if feature_names is None:
            feature_names = getattr(features, "columns", [f"x{index}" for index in range(matrix.shape[1])])
        names = tuple(map(str, feature_names))
        if len(names) != matrix.shape[1]:
            raise InputError(f"features has {matrix.shape[1]} columns, but there are {len(names)} feature_names.")
        columns = tuple(map(str, getattr(features, "columns", names)))
        if columns != names and sorted(columns) == sorted(names):
            raise InputError("feature_names lists the columns of features in another order. Pass features[names].")
        self._fill(features=matrix, labels=values, feature_names=names, index=index, name=str(name), notes=tuple(notes))
        self._fill(**task_fields(values, task, positive))

    def _fill(self, **fields: object) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)
        vars(self).update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A Dataset is immutable. Build a new one to change {name!r}.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __len__(self) -> int:
        return len(self.features)

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r}: {self.describe()}>"

    def describe(self) -> str:
        """The size and the task, in a few words."""
        if self.classes is None:
            task = f"regression on {self.targets.min():g} to {self.targets.max():g}"
        elif self.task == "binary":
            negative, positive = self.classes.tolist()
            count = int(self.targets.sum())
            task = f"binary, {positive!r} ({count:,}) against {negative!r} ({len(self) - count:,})"
        else:
            task = f"{len(self.classes)} classes"
        return f"{len(self):,} rows x {self.features.shape[1]} features, {task}"

    @property
    def origin(self) -> tuple[np.ndarray, np.ndarray]:
        """The `index`, or else the numbers, of the rows before any split; and where these rows stand among them."""
        places = np.arange(len(self))
        return (places if self.index is None else self.index, places) if self.rows is None else self._origin

    def with_gaps(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A copy of these rows of `features`, with NaN again in the cells that were missing."""
        features = self.features[rows]
        return features.copy() if self.missing is None else np.where(self.missing[rows], np.nan, features)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the features, their gaps, the labels, the task and the classes. Names and notes are left out."""
        classes = None if self.classes is None else self.classes.tolist()
        layout = (self.features.shape, self.features.dtype.str, self.labels.dtype.str, self.task, classes)
        return hash_of(repr(layout), self.features, self.labels, b"" if self.missing is None else self.missing)

    def split(self, fraction: float = 0.5, key: int = 0, *, shuffle: bool = True) -> Split:
        """Shuffle the rows with the seed `key`, and put `fraction` of them in `train` and the rest in `test`.

        With `shuffle=False` the rows keep their order, so that for rows in time order `train` is the past.
        Both parts keep this data set's task and classes, even where one lacks a class.

        >>> Dataset([1.0, 2.0, 3.0, 4.0], [0, 1, 0, 1]).split(0.25, shuffle=False).test.rows.tolist()
        [1, 2, 3]
        """
        check_choice("shuffle", shuffle, (True, False))
        count = round(float(check_numbers("fraction", fraction, 0, 1, ndim=0)) * len(self))
        if not 0 < count < len(self):
            raise InputError(f"fraction={fraction} of {len(self):,} rows leaves one part empty.")
        rng = np.random.default_rng(check_count("key", key, low=0))
        order = rng.permutation(len(self)) if shuffle else np.arange(len(self))
        how = "shuffled" if shuffle else "in order"
        return Split(part_of(self, "train", order[:count], how), part_of(self, "test", order[count:], how))

    def _changed(self, **fields: object) -> "Dataset":
        """A copy with other values in these fields. It shares the rest."""
        changed = object.__new__(Dataset)
        changed._fill(**{name: value for name, value in vars(self).items() if name != "fingerprint"} | fields)
        return changed


def part_of(data: Dataset, role: str, rows: np.ndarray, how: str) -> Dataset:
    """Some `rows` of `data`, which know where they came from. `role` and `how` go in the name and the notes."""
    whole, places = data.origin
    return data._changed(
        **{field: getattr(data, field)[rows] for field in ("features", "labels", "targets")},
        missing=data.missing[rows] if data.missing is not None and data.missing[rows].any() else None,
        unfamiliar=None if data.unfamiliar is None else data.unfamiliar[rows],
        index=None if data.index is None else data.index[rows],
        name=f"{data.name} ({role})",
        notes=(*data.notes, f"The {role} part: {len(rows):,} of {len(data):,} rows, {how}."),
        rows=rows,
        _origin=(whole, places[rows]),
        source=data.fingerprint,
    )


def _check_features(features: "ArrayLike | pd.DataFrame") -> np.ndarray:
    if hasattr(features, "select_dtypes"):
        other = features.select_dtypes(exclude=["number", "bool"]).columns
        if len(other):
            raise InputError(f"Column {other[0]!r} is not numeric. load_dataset(frame, label=...) encodes categories.")
    matrix = check_numbers("features", features.toarray() if hasattr(features, "toarray") else features, ndim=(1, 2))
    dtype = np.float32 if matrix.dtype.itemsize <= 4 else np.float64
    return np.array(matrix.reshape(len(matrix), -1), dtype=dtype, order="C")


def is_pandas(values: object) -> "TypeGuard[pd.Series | pd.DataFrame]":
    """Whether this is a Series or a DataFrame, without importing pandas."""
    return hasattr(values, "iloc")


def is_default_index(index: "pd.Index") -> bool:
    """Whether a pandas index is 0, 1, 2, ..., as when nobody gave it labels."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _shared_index(features: "pd.DataFrame", labels: "pd.Series") -> np.ndarray | None:
    """The rows' labels, if pandas gave any. Two indexes are refused if pairing by position would go against them."""
    indexes = [part.index for part in (features, labels) if is_pandas(part)]
    if len(indexes) == 2 and not indexes[0].equals(indexes[1]):
        reordered = indexes[0].nlevels == indexes[1].nlevels and indexes[0].isin(indexes[1]).all()
        if reordered or not any(map(is_default_index, indexes)):
            raise InputError(
                f"features and labels have {'the same index in different orders' if reordered else 'different indexes'}"
                ". Pass labels.loc[features.index] to pair them by index, or labels.to_numpy() to pair them by "
                "position."
            )
    return np.array(indexes[0]) if indexes else None


# --- Labels, tasks and classes ---

TASKS = ("binary", "multiclass", "regression")
FEW_CLASSES = 20


def check_labels(labels: "ArrayLike | pd.Series") -> np.ndarray:
    """A 1-D copy of `labels`, all text or all numbers, with none missing."""
    values = np.array(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"labels must be a vector with one label a row, but has shape {values.shape}.")
    if values.dtype.kind == "O":
        items = values.tolist()
        is_text = np.array([isinstance(item, str | bytes) for item in items])
        if is_text.any() and not is_text.all():
            index = int(is_text.argmin())
            raise InputError(f"labels must be all text or all numbers, but is {items[index]!r} at index {index}.")
        values = np.array(items)
    if values.dtype.kind == "S":
        values = np.char.decode(values)
    if values.dtype.kind in "mMc":
        raise InputError(f"labels must be text or real numbers, not {values.dtype}.")
    return values if values.dtype.kind in "Ubiu" else check_numbers("labels", values, ndim=1)


def infer_task(labels: np.ndarray) -> str:
    """Two values are binary. Text, a few whole numbers, or a well-filled run of them are classes. Else regression."""
    values, counts = np.unique(labels, return_counts=True)
    if len(values) <= 2:
        return "binary"
    if values.dtype.kind == "U":
        return "multiclass"
    if np.any(values != np.round(values)):
        return "regression"
    numbered = values[0] in (0, 1) and np.all(np.diff(values) == 1) and counts.min() >= max(2, counts.max() / 4)
    return "multiclass" if len(values) <= FEW_CLASSES or numbered else "regression"


def find_class(values: np.ndarray, wanted: Label) -> Label:
    """The label that `wanted` names. The text "2" names the number 2, and letter case matters only between labels."""
    known = values.tolist()
    spelling = str(wanted).strip()
    matches = [value for value in known if str(value) == spelling]
    matches = matches or [value for value in known if str(value).casefold() == spelling.casefold()]
    if not matches and values.dtype.kind != "U":
        try:
            matches = values[values == float(wanted)].tolist()
        except (TypeError, ValueError):
            matches = []
    if len(matches) != 1:
        raise unknown_name("positive class", wanted, known)
    return matches[0]


def task_fields(labels: np.ndarray, task: str | None, positive: Label | None) -> dict[str, object]:
    """The fields of a `Dataset` that follow from its labels and these two arguments."""
    task, classes, positive = _resolve_classes(labels, task, positive)
    targets = encode_targets(labels, classes, positive)
    return {"task": task, "classes": classes, "positive": positive, "targets": targets}


def _resolve_classes(
    labels: np.ndarray, task: str | None, positive: Label | None
) -> tuple[str, np.ndarray | None, Label | None]:
    """The task, its classes and the positive label as `labels` spells it."""
    if task is not None:
        check_choice("task", task, TASKS)
    if positive is not None and task not in (None, "binary"):
        raise InputError(f"positive= makes a binary task, so it cannot be combined with task={task!r}.")
    task = "binary" if positive is not None else task or infer_task(labels)
    if task == "regression":
        if labels.dtype.kind == "U":
            raise InputError(f"Regression needs numeric labels, but the first is {labels[0].item()!r}.")
        return task, None, None
    values = np.unique(labels)
    if len(values) < 2:
        raise InputError(f"Every label is {values[0].item()!r}, and classification needs at least two classes.")
    if positive is None:
        if task == "binary" and len(values) > 2:
            raise InputError(f"The labels take {len(values):,} values. For a binary task, pick one with positive=.")
        return task, values, None
    positive = find_class(values, positive)
    if len(values) > 2:
        return task, np.array([f"not {positive}", positive], dtype=object), positive
    return task, values if values[1] == positive else values[::-1].copy(), positive


def encode_targets(labels: np.ndarray, classes: np.ndarray | None, positive: Label | None) -> np.ndarray:
    """Each label's index into `classes`, or the labels as floats where there are no classes."""
    if classes is None:
        return labels if labels.dtype.kind == "f" else labels.astype(float)
    return (np.searchsorted(classes, labels) if positive is None else labels == positive).astype(np.int32)


# --- Matching a pandas object's rows to a data set's, by its index ---

_BY_POSITION = "or pass a plain array to match them by position."


def as_pandas(values: Any) -> Any:
    """A DataArray, or a list of Series as rows, as a pandas object that keeps the labels. Anything else is kept."""
    if hasattr(values, "to_pandas") and getattr(values, "ndim", 0) in (1, 2):
        return values.transpose(..., *{"arm"} & set(values.dims)).to_pandas()
    if isinstance(values, list | tuple) and values and all(is_pandas(row) and row.ndim == 1 for row in values):
        import pandas

        names = values[0].index
        if not all(row.index.equals(names) or _same_labels(row.index, names) for row in values):
            raise InputError(f"The Series in a list have different labels. Give them one index, {_BY_POSITION}")
        rows = [(row if row.index.equals(names) else row.loc[names]).to_numpy() for row in values]
        return pandas.DataFrame(rows, columns=names)
    return values


def align_rows(data: Dataset, what: str, values: Any) -> Any:
    """`values` in the order of the data's rows, if they have an index. Anything else is kept."""
    values = as_pandas(values)
    return values.iloc[row_positions(data, what, values.index)] if is_pandas(values) else values


def row_positions(data: Dataset, what: str, index: "pd.Index") -> np.ndarray | slice:
    """Where each of the data's rows stands in `index`, which may also hold the other rows that it was split from.

    An index of 0, 1, 2, ... may be labels or mere positions, and is refused where the two readings differ.
    """
    import pandas

    whole, places = data.origin
    labels = pandas.Index(whole.tolist() if whole.dtype == object else whole)
    own = labels[places]
    is_part = data.rows is not None
    if index.equals(own):
        return slice(None)
    if index.equals(labels):
        return places
    if is_default_index(index):
        if len(index) == len(data) and is_part:
            return slice(None)
        if len(index) == len(whole) + data.unlabelled and _is_within(labels, index):
            _check_unambiguous(what, labels.is_monotonic_increasing)
            return own.to_numpy()
        if len(index) == len(whole):
            return places
    elif _is_within(own, index):
        _check_unambiguous(what, data.index is not None or (is_part and len(index) == len(data)))
        return index.get_indexer(own)
    elif len(index) == len(data):
        # Rows that are only numbered say nothing against an index of another kind.
        if is_default_index(labels) and not (index.isin(labels).any() if is_part else labels.isin(index).all()):
            return slice(None)
        absent = own[~own.isin(index)].tolist()
        cause = f"lacks the row {absent[0]!r}" if absent else "repeats a label"
        raise InputError(
            f"{what} and {data.name} label their rows differently: the index of the former {cause}. "
            f"Give them the same index, {_BY_POSITION}"
        )
    raise InputError(f"{what} has {len(index):,} rows, but {data.name} has {len(data):,}.")


def _is_within(labels: "pd.Index", index: "pd.Index") -> bool:
    return index.is_unique and labels.nlevels == index.nlevels and bool(labels.isin(index).all())


def _same_labels(one: "pd.Index", other: "pd.Index") -> bool:
    return _is_within(one, other) and _is_within(other, one)


def _check_unambiguous(what: str, is_unambiguous: bool) -> None:
    if not is_unambiguous:
        raise InputError(
            f"The index of only one of {what} and the data is shuffled, so their rows could be paired in two ways. "
            f"Make both from DataFrames with one index, {_BY_POSITION}"
        )
