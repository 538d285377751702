"""Arms and rounds that pandas or a graph has named: the parts of an environment are matched by those names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.datasets.dataset import only_counts
from sleepjax.io.datasets.row_labels import as_pandas
from sleepjax.problems.availability import AwakeSets


def arm_names_of(values: Any) -> tuple[Any, ...] | None:
    """A table's columns or a Series' index, unless they only count 0, 1, 2, ..."""
    if not hasattr(values := as_pandas(values), "iloc"):
        return getattr(values, "columns", None)
    return None if only_counts(values.axes[-1]) else tuple(values.axes[-1])


def order_of(
    what: str, names: Sequence[Any] | None, arms: Sequence[Any] | None, other: str = "the losses"
) -> np.ndarray | None:
    """Where each of the losses' `arms` stands among another part's `names`, or None to match them by position."""
    if names is None or (arms is None and not _are_numbers(names)):
        return None
    given, wanted = [str(name) for name in names], [str(arm) for arm in arms or range(len(names))]
    if given == wanted or (list(names) == list(range(len(names))) and sorted(given) != sorted(wanted)):
        return None
    if sorted(given) != sorted(wanted) or len(set(given)) < len(given):
        odd = sorted(set(given) ^ set(wanted)) or [name for name in given if given.count(name) > 1]
        raise InputError(
            f"{what} and {other} name their arms differently: {odd[0]!r} is not in each exactly once. "
            "Give them the same names, or pass a plain array to match them by position."
        )
    places = {name: place for place, name in enumerate(given)}
    return np.array([places[arm] for arm in wanted])


def aligned(what: str, values: Any, arms: Sequence[Any] | None, rounds: Any = None) -> Any:
    """Labelled `values` as an array in the order of the losses' `arms` and `rounds`. Anything else is kept."""
    if isinstance(values, AwakeSets):
        return _aligned_sets(values, arms)
    values = as_pandas(values)
    order = order_of(what, tuple(values.axes[-1]) if hasattr(values, "iloc") else arm_names_of(values), arms)
    if not hasattr(values, "iloc") and order is None:
        return values
    if hasattr(values, "iloc") and values.ndim == 2:
        values = _by_rows(what, values, rounds)
    return np.asarray(values)[..., slice(None) if order is None else order]


def _aligned_sets(awake: AwakeSets, arms: Sequence[Any] | None) -> AwakeSets:
    """Sets that are Series of flags go by the arms' names, and a Series of probabilities by the sets' numbers."""
    flags = [one for one in awake.sets if hasattr(one, "iloc") and one.dtype == bool]
    arms = arms or (arm_names_of(flags[0]) if flags else None)
    sets = [aligned("An awake set", one, arms) if any(one is row for row in flags) else one for one in awake.sets]
    names = arm_names_of(awake.sets) if hasattr(awake.sets, "iloc") else None
    return AwakeSets(sets if flags else awake.sets, aligned("probabilities", awake.probabilities, names))


def _by_rows(what: str, table: Any, rows: Any) -> Any:
    if rows is None or table.index.equals(rows):
        return table
    if table.index.is_unique and rows.isin(table.index).all():
        return table.loc[rows]
    if only_counts(rows) or only_counts(table.index):
        return table
    raise InputError(
        f"{what} and the losses label their rows differently. "
        "Give them the same index, or pass a plain array to match them by position."
    )


def _are_numbers(names: Sequence[Any]) -> bool:
    """Whether these are the arms' own numbers, in some order."""
    return all(isinstance(name, int | np.integer) for name in names) and sorted(names) == list(range(len(names)))
