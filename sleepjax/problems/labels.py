"""Arms and rounds that pandas or a graph has named: the parts of an environment are matched by those names."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.dataset import as_pandas, is_default_index, is_pandas
from sleepjax.problems.availability import AwakeSets

if TYPE_CHECKING:
    import pandas as pd

Names = Sequence[Hashable] | None


def are_arm_numbers(names: Sequence[Hashable]) -> bool:
    """Whether these are 0, 1, 2, ... in some order, and so the arms' own numbers."""
    return set(names) == set(range(len(names)))


def arm_names_of(values: object) -> tuple[Hashable, ...] | None:
    """A table's columns or a Series' index, unless they only count 0, 1, 2, ..."""
    table = as_pandas(values)
    if not is_pandas(table):
        return getattr(table, "columns", None)
    return None if is_default_index(table.axes[-1]) else tuple(table.axes[-1])


def order_of(what: str, names: Names, arms: Names, other: str = "the losses") -> np.ndarray | None:
    """Where each of `arms` stands among another part's `names`, or None if the two are matched by position.

    Args:
        what, other: what an error calls the owners of `names` and of `arms`.
        arms: None if the arms have only their numbers.

    >>> order_of("awake", ["b", "c", "a"], ["a", "b", "c"]).tolist()
    [2, 0, 1]
    """
    if names is None:
        return None
    if arms is None and not (all(isinstance(name, int | np.integer) for name in names) and are_arm_numbers(names)):
        return None
    given = [str(name) for name in names]
    wanted = [str(arm) for arm in arms or range(len(names))]
    same_names = sorted(given) == sorted(wanted)
    only_positions = list(names) == list(range(len(names)))
    if given == wanted or (only_positions and not same_names):
        return None
    if not same_names or len(set(given)) < len(given):
        odd = sorted(set(given) ^ set(wanted)) or [name for name in given if given.count(name) > 1]
        raise InputError(
            f"{what} and {other} name their arms differently: {odd[0]!r} is not in each exactly once. "
            "Give them the same names, or pass a plain array to match them by position."
        )
    places = {name: place for place, name in enumerate(given)}
    return np.array([places[arm] for arm in wanted])


def aligned(what: str, values: object, arms: Names, rounds: "pd.Index | None" = None) -> Any:
    """Labelled `values` as an array in the order of the losses' `arms` and `rounds`. Anything else is kept."""
    if isinstance(values, AwakeSets):
        return _aligned_sets(values, arms)
    table = as_pandas(values)
    order = order_of(what, tuple(table.axes[-1]) if is_pandas(table) else arm_names_of(table), arms)
    if not is_pandas(table) and order is None:
        return table
    if is_pandas(table) and table.ndim == 2:
        table = _by_rows(what, table, rounds)
    return np.asarray(table)[..., slice(None) if order is None else order]


def _aligned_sets(awake: AwakeSets, arms: Names) -> AwakeSets:
    """Sets that are Series of flags go by the arms' names, and a Series of probabilities by the sets' names."""

    def has_flags(one: object) -> bool:
        return is_pandas(one) and one.dtype == bool

    sets = awake.sets
    if flagged := list(filter(has_flags, sets)):
        arms = arms or arm_names_of(flagged[0])
        sets = [aligned("An awake set", one, arms) if has_flags(one) else one for one in sets]
    return AwakeSets(sets, aligned("probabilities", awake.probabilities, set_names_of(awake)))


def set_names_of(awake: AwakeSets) -> Names:
    return arm_names_of(awake.sets) if is_pandas(awake.sets) else None


def _by_rows(what: str, table: "pd.DataFrame", rows: "pd.Index | None") -> "pd.DataFrame":
    if rows is None or table.index.equals(rows):
        return table
    if table.index.is_unique and rows.isin(table.index).all():
        return table.loc[rows]
    if is_default_index(rows) or is_default_index(table.index):
        return table
    raise InputError(
        f"{what} and the losses label their rows differently. "
        "Give them the same index, or pass a plain array to match them by position."
    )
