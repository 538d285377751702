"""What a vector of labels means: the task, its classes and the index of each row's class."""

from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_choice, check_numbers, unknown_name

TASKS = ("binary", "multiclass", "regression")
FEW_CLASSES = 20


def check_labels(labels: Any) -> np.ndarray:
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


def find_class(values: np.ndarray, wanted: Any) -> Any:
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


def resolve_classes(labels: np.ndarray, task: str | None, positive: Any) -> tuple[str, np.ndarray | None, Any]:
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


def encode_targets(labels: np.ndarray, classes: np.ndarray | None, positive: Any) -> np.ndarray:
    """Each label's index into `classes`, or the labels as floats where there are no classes."""
    if classes is None:
        return labels if labels.dtype.kind == "f" else labels.astype(float)
    return (np.searchsorted(classes, labels) if positive is None else labels == positive).astype(np.int32)
