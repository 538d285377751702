"""Named axes: `over` stands in for any setting, and `substitute` puts a value in its place."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from sleepjax.errors import InputError

MAX_POINTS = 100_000  # in a sweep, over all its axes


@dataclasses.dataclass(frozen=True, eq=False)
class Axis:
    """A setting that takes several values. `labels` name them in the result, where the user gave names."""

    name: str
    values: tuple[Any, ...]
    labels: tuple[Any, ...] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Lookup(Axis):
    """A learner's setting for each of the `keys` of a problem's axis. It follows that axis by value."""

    keys: tuple[Any, ...] = ()


def over(name: str, values: Iterable[Any] | Mapping[Any, Any]) -> Any:
    """Sweep a setting: use this in its place, and the result gains an axis called `name`.

    Uses of one name move together, by position. Give a dict to label values that are not numbers or text, or that
    differ between learners.

    >>> over("cost", [0.05, 0.5]).values
    (0.05, 0.5)
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"An axis name must be a Python identifier, not {name!r}.")
    if isinstance(values, str | bytes | set | frozenset) or not np.iterable(values):
        raise InputError(f"Axis {name!r} needs a list of values, not {values!r}.")
    listed = tuple(itertools.islice(values, MAX_POINTS + 1))
    if not listed:
        raise InputError(f"Axis {name!r} has no values.")
    if len(listed) > MAX_POINTS:
        raise InputError(f"A sweep is limited to {MAX_POINTS:,} points, but the axis {name!r} has more values.")
    return Axis(name, tuple(values.values()), listed) if isinstance(values, Mapping) else Axis(name, listed)


def _is_named_tuple(setting: object) -> bool:
    return isinstance(setting, tuple) and hasattr(setting, "_asdict")


def parts_of(setting: Any) -> dict[Any, Any]:
    """The settings nested directly inside `setting`."""
    if dataclasses.is_dataclass(setting) and not isinstance(setting, type):
        return {field.name: getattr(setting, field.name) for field in dataclasses.fields(setting) if field.init}
    if _is_named_tuple(setting):
        return setting._asdict()
    if type(setting) in (list, tuple):
        return dict(enumerate(setting))
    return setting if type(setting) is dict else {}


def find_axes(setting: object) -> Iterator[Axis]:
    """Every axis inside `setting`, at any depth."""
    if isinstance(setting, Axis):
        yield setting
        yield from find_axes(setting.values)
    else:
        for part in parts_of(setting).values():
            if not isinstance(part, float | int):
                yield from find_axes(part)


def substitute(setting: Any, point: Mapping[str, int]) -> Any:
    """`setting` with each axis replaced by its value number `point[name]`. Untouched parts keep their identity.

    Axes that `point` does not name stay as they are.
    """
    return replace_axes(setting, lambda axis: axis.values[point[axis.name]] if axis.name in point else axis)


def replace_axes(setting: Any, replacement: Callable[[Axis], object]) -> Any:
    """`setting` with each axis, at any depth, passed through `replacement`. Untouched parts keep their identity."""
    if isinstance(setting, Axis) and (replaced := replacement(setting)) is not setting:
        return replace_axes(replaced, replacement)
    parts = parts_of(setting)
    filled = {
        name: part if isinstance(part, float | int) else replace_axes(part, replacement) for name, part in parts.items()
    }
    if all(filled[name] is part for name, part in parts.items()):
        return setting
    if dataclasses.is_dataclass(setting) and not isinstance(setting, type):
        return dataclasses.replace(setting, **filled)
    if _is_named_tuple(setting):
        return setting._replace(**filled)
    return filled if isinstance(setting, dict) else type(setting)(filled.values())


def same_setting(one: Any, other: Any) -> bool:
    """Whether two settings hold the same values. Floats may differ by their rounding to float32."""
    if one is other:
        return True
    if hasattr(one, "fingerprint"):
        return bool(one.fingerprint == getattr(other, "fingerprint", None))
    if (parts_of(one) and parts_of(other)) or dataclasses.is_dataclass(one):
        first, second = parts_of(one), parts_of(other)
        is_alike = type(one) is type(other) or {type(one), type(other)} == {list, tuple}
        return is_alike and first.keys() == second.keys() and all(same_setting(first[n], second[n]) for n in first)
    if hasattr(one, "equals"):
        return bool(one.equals(other))
    if not all(
        isinstance(part, str | float | int | list | tuple) or hasattr(part, "__array__") for part in (one, other)
    ):
        return False
    arrays = [np.asarray(part) for part in (one, other)]
    kinds = {array.dtype.kind for array in arrays}
    if "f" in kinds and kinds <= set("iuf") and arrays[0].shape == arrays[1].shape:
        return np.allclose(arrays[0], arrays[1], rtol=2e-7, atol=0, equal_nan=True)
    return np.array_equal(arrays[0], arrays[1])


class Settings:
    """Base of frozen dataclasses whose fields may hold axes. `check` runs once every field has a known value."""

    def __post_init__(self) -> None:
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(vars(self)))
        if not traced and next(find_axes(self), None) is None:
            self.check()

    def check(self) -> None:
        """Raise `InputError` if a setting cannot be used."""
