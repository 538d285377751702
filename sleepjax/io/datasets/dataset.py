"""The record of a labelled data set."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sleepjax.errors import InputError, check_choice, check_count, check_numbers
from sleepjax.io.datasets.schema import Schema
from sleepjax.io.datasets.targets import check_labels, encode_targets, resolve_classes


class Split(NamedTuple):
    """Two disjoint parts of one data set."""

    train: "Dataset"
    test: "Dataset"


class Whole(NamedTuple):
    """The rows of a data set before any split: their number, and their labels if they have any."""

    length: int
    labels: np.ndarray | None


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
        features: a read-only float copy, unscaled. float32 stays float32.
        labels: the original values, also when `positive` is given.
        classes: the sorted distinct labels; [negative, positive] for a binary task; None for regression.
        targets: each row's int32 index into `classes`, or its float label for regression.
        missing: a mask of the cells of `features` that `load_dataset` filled in, or None if there are none.
        index: each row's label in the pandas object that it came from, or its number in the file; None for arrays.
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
    positive: Any
    feature_names: tuple[str, ...]
    name: str
    notes: tuple[str, ...]
    missing: np.ndarray | None = None
    index: np.ndarray | None = None
    unlabelled: int = 0
    label_name: str | None = None
    schema: Schema | None = None
    rows: np.ndarray | None = None
    source: str | None = None
    _origin: tuple[Whole, np.ndarray]

    def __init__(
        self,
        features: Any,
        labels: Any,
        *,
        task: str | None = None,
        positive: Any = None,
        feature_names: Iterable[object] | None = None,
        name: str = "data",
        notes: Iterable[str] = (),
    ) -> None:
        matrix, values = _check_features(features), check_labels(labels)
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
        task, classes, positive = resolve_classes(values, task, positive)
        self._fill(
            features=matrix,
            labels=values,
            task=task,
            classes=classes,
            targets=encode_targets(values, classes, positive),
            positive=positive,
            feature_names=names,
            index=index,
            name=str(name),
            notes=tuple(notes),
        )

    def _fill(self, **fields: Any) -> None:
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
            (negative, positive), count = self.classes.tolist(), int(self.targets.sum())
            task = f"binary, {positive!r} ({count:,}) against {negative!r} ({len(self) - count:,})"
        else:
            task = f"{len(self.classes)} classes"
        return f"{len(self):,} rows x {self.features.shape[1]} features, {task}"

    @property
    def origin(self) -> tuple[Whole, np.ndarray]:
        """The rows before any split, and where these stand among them."""
        return (Whole(len(self), self.index), np.arange(len(self))) if self.rows is None else self._origin

    def with_gaps(self, rows: Any = slice(None)) -> np.ndarray:
        """A copy of these rows of `features`, with NaN again in the cells that were missing."""
        features = self.features[rows]
        return features.copy() if self.missing is None else np.where(self.missing[rows], np.nan, features)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the features, their gaps, the labels, the task and the classes. Names and notes are left out."""
        classes = None if self.classes is None else self.classes.tolist()
        layout = (self.features.shape, self.features.dtype.str, self.labels.dtype.str, self.task, classes)
        digest = hashlib.sha256(repr(layout).encode())
        for array in (self.features, self.labels, *([] if self.missing is None else [self.missing])):
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()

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
        order, how = (rng.permutation(len(self)), "shuffled") if shuffle else (np.arange(len(self)), "in order")
        return Split(self._part("train", order[:count], how), self._part("test", order[count:], how))

    def _part(self, role: str, rows: np.ndarray, how: str) -> "Dataset":
        whole, places = self.origin
        return self._changed(
            **{field: getattr(self, field)[rows] for field in ("features", "labels", "targets")},
            missing=self.missing[rows] if self.missing is not None and self.missing[rows].any() else None,
            index=None if self.index is None else self.index[rows],
            name=f"{self.name} ({role})",
            notes=(*self.notes, f"The {role} part: {len(rows):,} of {len(self):,} rows, {how}."),
            rows=rows,
            _origin=(whole, places[rows]),
            source=self.fingerprint,
        )

    def _changed(self, **fields: Any) -> "Dataset":
        """A copy with other values in these fields. It shares the rest."""
        changed = object.__new__(Dataset)
        changed._fill(**{name: value for name, value in vars(self).items() if name != "fingerprint"} | fields)
        return changed


def _check_features(features: Any) -> np.ndarray:
    if hasattr(features, "select_dtypes"):
        other = features.select_dtypes(exclude=["number", "bool"]).columns
        if len(other):
            raise InputError(f"Column {other[0]!r} is not numeric. load_dataset(frame, label=...) encodes categories.")
    matrix = check_numbers("features", features.toarray() if hasattr(features, "toarray") else features, ndim=(1, 2))
    dtype = np.float32 if matrix.dtype.itemsize <= 4 else np.float64
    return np.array(matrix.reshape(len(matrix), -1), dtype=dtype, order="C")


def only_counts(index: Any) -> bool:
    """Whether a pandas index is 0, 1, 2, ..., as when nobody gave it labels."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _shared_index(features: Any, labels: Any) -> np.ndarray | None:
    """The rows' labels, if pandas gave any. Two indexes are refused if pairing by position would go against them."""
    indexes = [part.index for part in (features, labels) if hasattr(part, "iloc")]
    if len(indexes) == 2 and not indexes[0].equals(indexes[1]):
        reordered = indexes[0].nlevels == indexes[1].nlevels and indexes[0].isin(indexes[1]).all()
        if reordered or not any(map(only_counts, indexes)):
            raise InputError(
                f"features and labels have {'the same index in different orders' if reordered else 'different indexes'}"
                ". Pass labels.loc[features.index] to pair them by index, or labels.to_numpy() to pair them by "
                "position."
            )
    return np.array(indexes[0]) if indexes else None
