"""The errors that sleepjax raises, and the checks of user input that several parts share."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause."""


class RunError(InputError):
    """A run broke the protocol: an action asleep or out of range, a non-finite number, or a full table of regions."""


class OtherWorkError(InputError):
    """The file that `out=` names holds other work than this sweep's, and was left as it is."""


def nearest_name(name: object, choices: Iterable[object]) -> str | None:
    """The choice that `name` may be a misspelling of, ignoring case.

    >>> nearest_name("Sedes", ["draws", "seeds"])
    'seeds'
    """
    known = _by_lower_case(choices)
    matches = difflib.get_close_matches(str(name).lower(), known, n=1, cutoff=0.5)
    return known[matches[0]] if matches else None


def _by_lower_case(choices: Iterable[object]) -> dict[str, str]:
    known: dict[str, str] = {}
    for choice in map(str, choices):
        known.setdefault(choice.lower(), choice)
    return known


def unknown_name(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """An error for a name that is not among `choices`, pointing at the nearest one."""
    known = list(_by_lower_case(choices).values())
    nearest = nearest_name(name, known)
    hint = "" if nearest is None else f" Did you mean {nearest!r}?"
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {first_few(known, 30) or 'nothing'}.")


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a `value` that is not one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise unknown_name(name, value, choices)


def check_count(name: str, value: object, low: int = 1, high: int | None = None) -> int:
    """`value` as an int, if it is a whole number in [low, high]."""
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "iuf" or not np.isfinite(number) or number != int(number):
        raise InputError(f"{name} must be a whole number, not {value!r}.{_sweep_hint(name, number)}")
    if number < low:
        raise InputError(f"{name} must be at least {low}, not {int(number):,}.")
    if high is not None and int(number) > high:
        raise InputError(f"{name} is limited to {high:,}, but is {int(number):,}.")
    return int(number)


def check_numbers(
    name: str, values: object, low: float = -np.inf, high: float = np.inf, ndim: int | tuple[int, ...] | None = None
) -> np.ndarray:
    """`values` as a non-empty float array, if all are finite and within [low, high]."""
    try:
        array = np.asarray(values)
        array = array if array.dtype.kind == "f" else array.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers in a regular array, not {values!r:.80}.") from None
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if allowed is not None and array.ndim not in allowed:
        shapes = " or ".join(("a number", "a vector", "a matrix", "a 3-D array")[rank] for rank in allowed)
        hint = _sweep_hint(name, array) if 0 in allowed else ""
        raise InputError(f"{name} must be {shapes}, but has shape {array.shape}.{hint}")
    if array.size == 0:
        raise InputError(f"{name} is empty.")
    bad = ~(np.isfinite(array) & (array >= low) & (array <= high))
    if bad.any():
        index = np.unravel_index(bad.argmax(), array.shape)
        where = f" at index {', '.join(map(str, index))}" if index else ""
        wanted = "finite" if (low, high) == (-np.inf, np.inf) else f"finite and in [{low:g}, {high:g}]"
        found = "NaN" if np.isnan(array[index]) else f"{array[index]:g}"
        raise InputError(f"{name} must be {wanted}, but is {found}{where}.")
    return array


def _sweep_hint(name: str, values: np.ndarray) -> str:
    """What to write instead, if a list was given for one number."""
    if values.ndim != 1 or not values.size:
        return ""
    return f' To sweep a setting, write sj.over("{name.split()[-1]}", [...]).'


def first_few(values: Sequence[Item], most: int, text: Callable[[Item], str] = str) -> str:
    """A list for a message.

    >>> first_few("abc", 2)
    'a, b, ...'
    """
    return ", ".join(map(text, values[:most])) + (", ..." if len(values) > most else "")


def readable_bytes(count: float) -> str:
    """A size for a message.

    >>> readable_bytes(2.5e9)
    '2.5 GB'
    """
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.0f} PB"
