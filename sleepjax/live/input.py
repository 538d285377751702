"""Checks of the masks and losses that a user tells `Live`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.problems.bandit.losses import LARGEST_LOSS
from sleepjax.problems.labels import order_of


class Labels:
    """Puts pandas' rows in one order in every round: that of `names`, or else of the first names that are met."""

    def __init__(self, size: int, names: Sequence[Any] | None = None) -> None:
        self.size, self.names = size, names

    def rows(self, what: str, values: Any) -> Any:
        if not hasattr(values, "iloc") or len(values) != self.size:
            return values
        labels = tuple(values.index)
        if self.names is None and set(labels) != set(range(self.size)):
            self.names = labels
        order = order_of(what, labels, None if set(labels) == set(range(self.size)) else self.names, "earlier input")
        return values if order is None else values.iloc[order]

    def matrix(self, what: str, graph: Any) -> Any:
        return self.rows(what, self.rows(what, graph).T).T if hasattr(graph, "iloc") else graph

    def knows(self, values: Any) -> bool:
        """Whether these rows are labelled by the same names or by their numbers, and not by something else."""
        labels = set(map(str, values.index)) if hasattr(values, "iloc") else None
        return labels in (set(map(str, self.names or ())), set(map(str, range(self.size))))


def mask_of(name: str, chosen: Any, size: int) -> np.ndarray:
    """Booleans from booleans or from a list of numbers. Flags of 0 and 1 are refused, since they could be either."""
    if isinstance(chosen, Mapping) or not np.iterable(chosen):
        raise InputError(f"{name} must be a list of numbers, or {size} booleans, not {chosen!r:.60}.")
    chosen = _by_number(chosen)
    array = np.array(chosen if hasattr(chosen, "shape") else list(chosen))
    if array.dtype == bool:
        if array.shape != (size,):
            raise InputError(f"{name} has shape {array.shape}, but needs {size} booleans.")
        return array
    members = [check_count(f"An entry of {name}", member, 0, size - 1) for member in array.tolist()]
    if len(set(members)) < len(members):
        raise InputError(f"{name} repeats a number: {members!r:.60}. For a mask, use booleans.")
    return np.isin(np.arange(size), members)


def losses_of(kind: str, losses: Any, wanted: np.ndarray, bounded: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which losses are given, and their values with 0 for the rest. Of a vector only the `wanted` ones are read."""
    size, (low, high) = len(wanted), (0, 1) if bounded else (-LARGEST_LOSS, LARGEST_LOSS)
    given, values = np.zeros(size, bool), np.zeros(size, np.float32)
    if isinstance(losses, Mapping):
        for name, loss in losses.items():
            index = check_count(f"The {kind} in observe", name, 0, size - 1)
            given[index], values[index] = True, check_numbers(f"The loss of {kind} {index}", loss, low, high, ndim=0)
    elif losses is not None:
        if np.shape(losses) != (size,):
            raise InputError(f"observe needs a loss for each of {size} {kind}s, or a dict, not {losses!r:.60}.")
        given[:], values[:] = wanted, check_numbers("The losses", np.where(wanted, _by_number(losses), 0), low, high)
    return given, values


def _by_number(values: Any) -> Any:
    """A Series whose index is the arms' numbers, in their order. Anything else is kept."""
    is_numbered = hasattr(values, "iloc") and set(values.index) == set(range(len(values)))
    return values.sort_index() if is_numbered else values


def require(kind: str, needed: np.ndarray, given: np.ndarray, reason: str) -> None:
    if (missing := needed & ~given).any():
        raise InputError(f"The loss of {kind} {missing.argmax()} is missing: {reason}.")


def features_of(features: Any, shape: tuple[int, ...] | None) -> np.ndarray | None:
    """A round's features, which must have the `shape` that was announced, if one was."""
    if features is None and shape is None:
        return None
    if features is None or (shape is not None and np.shape(features) != shape):
        raise InputError(f"act needs features= of shape {shape}, not {features!r:.60}.")
    return check_numbers("features", features, -LARGEST_LOSS, LARGEST_LOSS, ndim=(1, 2)).astype(np.float32)


def refuse_given(where: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{name}= has no meaning {where}.")
