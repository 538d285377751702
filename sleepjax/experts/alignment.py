"""Which of a data set's classes each of a model's classes stands for."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sleepjax.errors import InputError, first_few
from sleepjax.io.datasets.dataset import Dataset

_HINT = "Say which label each stands for, in that order, with classes=[...]."


def class_count(data: Dataset) -> int:
    assert data.classes is not None
    return len(data.classes)


def align(name: str, own: np.ndarray, chosen: np.ndarray, data: Dataset, classes: Sequence[Any] | None) -> np.ndarray:
    """For each of a model's `own` classes, an index into `data.classes`; past its end if the data lacks that class.

    They are read as labels, or else as `data.targets`, signs, or the numbers of the sorted labels.

    Args:
        chosen: the model's prediction on each row, as an index into `own`; -1 for none.
        classes: the user's word for what they stand for.
    """
    labels = _Labels(data)
    if classes is not None:
        return labels.stated(name, classes, len(own))
    literal, codes = labels.literal(own), labels.coded(own)
    foreign = literal is not None and (literal >= class_count(data)).any()
    if codes and (foreign or (own.dtype == bool and data.labels.dtype != bool)):
        literal = None
    readings = codes if literal is None else [*codes, literal] if labels.merged and len(own) <= 2 else [literal, *codes]
    if not readings:
        raise InputError(
            f"{name} has the classes {_listed(own.tolist())}, which do not match the labels "
            f"{_listed(labels.raw.tolist())} of {data.name}. {_HINT}"
        )
    if literal is None or foreign or any(not np.array_equal(reading, literal) for reading in readings):
        _check_guess(name, own, readings[0], chosen, data)
    return readings[0]


def align_columns(name: str, count: int, data: Dataset, classes: Sequence[Any] | None) -> np.ndarray:
    """`align` for unnamed columns of scores: one for each of `data.classes`, or one for each sorted label."""
    labels = _Labels(data)
    if classes is not None:
        return labels.stated(name, classes, count)
    if count not in (class_count(data), len(labels.raw)):
        raise InputError(f"{name} scores {count} classes, but {data.name} has {class_count(data)}. {_HINT}")
    return np.arange(count) if count == class_count(data) else labels.raw_targets


def names_in(columns: Any) -> tuple[Any, ...]:
    """The names of columns, or none if pandas has merely numbered them."""
    return () if getattr(columns, "start", None) == 0 and columns.step == 1 else tuple(columns)


def are_classes(columns: Sequence[Any], data: Dataset) -> bool:
    """Whether the names of two or more columns are plainly the data's classes, and more than 0, 1, 2, ..."""
    names = [_spelling(column) for column in columns]
    return len(names) > 1 and names != list(range(len(names))) and _Labels(data).literal(_objects(names)) is not None


def classes_of_columns(name: str, columns: Sequence[Any], data: Dataset, classes: Sequence[Any] | None) -> Any:
    """The label that each named column of scores stands for; or `classes`, where the names do not say.

    Names are labels or the classes' numbers, perhaps within common text, as in `p_cat` and `p_dog`.
    """
    if len(columns) < 2:
        # One column scores the second of two classes, unless it is named for the first.
        known = _Labels(data).classes
        is_first = len(known) == 2 and isinstance(_spelling(known[0]), str) and list(columns) == known[:1]
        return known[::-1] if is_first and classes is None else classes
    labels, numbers = _Labels(data), list(range(len(columns)))
    for names in _cores(columns):
        # 0, 1, 2, ... are positions, unless the labels are among them and start from 0 too.
        if names == numbers and (classes is not None or not (0 in labels.index and labels.are_among(names))):
            return classes
        if labels.literal(_objects(names)) is not None:
            if classes is not None and [*map(_spelling, classes)] != names:
                raise InputError(f"classes is {_listed([*classes])}, but {name} names its columns {_listed(names)}.")
            return names
        if set(names) == set(numbers) and classes is None and len(names) == len(labels.raw):
            return [(labels.raw if labels.merged else labels.classes)[int(number)] for number in names]
    if classes is None:
        raise InputError(
            f"{name} has the columns {_listed([*columns])}, which do not match the labels "
            f"{_listed(labels.raw.tolist())} of {data.name}. {_HINT}"
        )
    return classes


def column_order(
    name: str, columns: Sequence[Any], first: Sequence[Any], classes: Sequence[Any] | None, data: Dataset
) -> list[int] | slice:
    """The order that puts new scores' `columns` as a model's `first` were, which stood for `classes`."""
    given, wanted = [*map(_spelling, columns)], [*map(_spelling, first)]
    if len(given) < 2 or given == wanted:
        return slice(None)
    if set(given) != set(wanted):
        if (named := classes_of_columns(name, columns, data, None)) is None:
            return slice(None)
        labels = _Labels(data)
        usual = labels.classes if len(given) == labels.count else labels.raw.tolist()
        given, wanted = [*map(_spelling, named)], [*map(_spelling, usual if classes is None else classes)]
    if set(given) != set(wanted) or len(given) != len(wanted):
        raise InputError(f"The new scores of {name} are for {_listed(given)}, but must be for {_listed(wanted)}.")
    return [given.index(label) for label in wanted]


def _cores(columns: Sequence[Any]) -> Iterator[list[Any]]:
    """The names as they are, and then without more and more of the text that all begin or end with."""
    yield [_spelling(column) for column in columns]
    if all(isinstance(column, str) for column in columns):
        ends = [len(os.path.commonprefix([column[::step] for column in columns])) for step in (1, -1)]  # noqa: RUF071
        for start, end in itertools.product(*(range(length + 1) for length in ends)):
            yield [_spelling(column[start : len(column) - end]) for column in columns]


def _objects(names: list[Any]) -> np.ndarray:
    return np.fromiter(names, object)


def check_column_order(name: str, chosen: np.ndarray, data: Dataset) -> None:
    """Where `positive=` reversed the sorted order of two labels, refuse two columns that are plainly in that order."""
    if not _Labels(data).merged and data.classes is not None and data.classes[0] > data.classes[1]:
        _check_guess(name, np.array(["column 0", "column 1"]), np.arange(2), chosen, data)


class _Labels:
    """A data set's distinct labels, and the class of each."""

    def __init__(self, data: Dataset) -> None:
        assert data.classes is not None
        self.classes, self.count = data.classes.tolist(), len(data.classes)
        self.merged = data.classes.dtype == object  # several labels make up the negative class
        self.raw = np.unique(data.labels) if self.merged else np.sort(data.classes)
        self.index = {_spelling(label): number for number, label in enumerate(data.classes.tolist())}
        self.index = {_spelling(label): 0 for label in self.raw.tolist()} | self.index
        self.raw_targets = np.array([self.index[_spelling(label)] for label in self.raw.tolist()])

    def are_among(self, names: list[Any]) -> bool:
        return {_spelling(label) for label in self.raw.tolist()} <= set(names)

    def literal(self, own: np.ndarray) -> np.ndarray | None:
        """`own` read as labels, if either set holds the other."""
        names = [_spelling(label) for label in own.tolist()]
        if not (set(names) <= set(self.index) or self.are_among(names)):
            return None
        return np.array([self.index.get(name, 0 if self.merged else self.count) for name in names])

    def coded(self, own: np.ndarray) -> list[np.ndarray]:
        """The readings of `own` as numbers that stand for classes, the likeliest first."""
        if own.dtype.kind not in "biuf":
            return []
        values, readings = set(own.tolist()), []
        if values <= set(range(self.count)):
            readings.append(own.astype(int))
        elif self.count == 2 and values <= {-1, 1}:
            readings.append((own > 0).astype(int))
        if values == set(range(len(self.raw))):
            readings.append(self.raw_targets[own.astype(int)])
        return readings

    def stated(self, name: str, classes: Sequence[Any], count: int) -> np.ndarray:
        if len(classes) != count:
            raise InputError(f"classes lists {len(classes)} labels, but {name} has {count} classes.")
        # Classes that the rows lack are told from misspelt ones by every label being there too.
        if (mapping := self.literal(_objects([*classes]))) is None:
            odd = _listed([label for label in classes if _spelling(label) not in self.index])
            raise InputError(f"classes has {odd}, but the labels are {_listed(self.raw.tolist())}.")
        return mapping


def _spelling(label: Any) -> Any:
    """One form for 1, 1.0 and True; one written as text takes it too, if that is how Python writes it."""
    if isinstance(label, str):
        if label in ("True", "False"):
            return label == "True"
        for read in (int, float):
            try:
                return read(label) if str(read(label)) == label and label != "nan" else label
            except ValueError:
                continue
    return label


def _listed(values: list[Any]) -> str:
    return first_few(values, 8, repr)


def _check_guess(name: str, own: np.ndarray, mapping: np.ndarray, chosen: np.ndarray, data: Dataset) -> None:
    """Refuse a guessed reading if another order of the classes is right more often, by more than chance explains."""
    from scipy.optimize import linear_sum_assignment

    count, made = max(class_count(data), int(mapping.max()) + 1), chosen >= 0
    pairs = mapping[chosen[made]] * count + data.targets[made]
    confusion = np.bincount(pairs, minlength=count**2).reshape(count, count)
    right, best = np.trace(confusion), confusion[linear_sum_assignment(confusion, maximize=True)].sum()
    if best - right > 3 * np.sqrt(len(pairs)):
        assert data.classes is not None
        read = [[*data.classes.tolist(), None][target] for target in mapping]
        raise InputError(
            f"The classes of {name} are {_listed(own.tolist())}. Read as {_listed(read)}, it is right on "
            f"{right / len(pairs):.0%} of the rows, but in another order on {best / len(pairs):.0%}. {_HINT}"
        )
