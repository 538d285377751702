"""Calling a class or function with the keys of a table, some of which may hold axes."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import sleepjax as sj
from sleepjax.engine.sweeps.grid import MAX_POINTS
from sleepjax.errors import InputError, check_count, unknown_name
from sleepjax.protocol.axes import Axis, Settings, find_axes, substitute


def parameters_of(function: Any) -> dict[str, inspect.Parameter]:
    """The parameters that can be given by name."""
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {name: one for name, one in inspect.signature(function).parameters.items() if one.kind in named}


def check_keys(function: Any, keys: Iterable[str], others: Iterable[str] = ()) -> None:
    """Refuse keys that `function` does not take, and the lack of one that it needs. `others` are valid keys too."""
    if not callable(function):
        raise InputError(f"{function!r:.60} is not a class or a function. To pass it as it is, write use, not type.")
    keys, parameters = list(keys), parameters_of(function)
    takes_any = any(one.kind is one.VAR_KEYWORD for one in inspect.signature(function).parameters.values())
    known = [*parameters, *others]
    for key in keys:
        if key not in known and not takes_any:
            raise unknown_name("key", key, known)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in keys:
            for key in keys:  # `function` would have to refuse these itself, so one may be this key misspelt
                if key not in known and f"mean {name!r}" in str(error := unknown_name("key", key, known)):
                    raise error
            raise InputError(f"The key {name!r} is missing.")


def call(function: Any, arguments: Mapping[str, Any]) -> Any:
    """`function(**arguments)`. Settings keep their axes; anything else is called at each point and becomes an axis."""
    if dataclasses.is_dataclass(function):
        static = {field.name for field in dataclasses.fields(function) if field.metadata.get("static")}
        arguments = {name: _hashable(value) if name in static else value for name, value in arguments.items()}
    if isinstance(function, type) and issubclass(function, Settings):
        return function(**arguments)
    whole = _swept_by_callee(function, arguments)
    rest = {name: value for name, value in arguments.items() if name not in whole}
    return at_each_point(lambda called, given: called(**given, **whole), function, rest)


def at_each_point(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function` of `arguments`, or nested axes of its values at every point of their axes."""
    axes: dict[str, Axis] = {}
    for axis in find_axes(arguments):
        if len(axes.setdefault(axis.name, axis).values) != len(axis.values):
            raise InputError(f"Uses of the axis {axis.name!r} move together, so they need as many values each.")
    points = math.prod(len(axis.values) for axis in axes.values())
    check_count("The number of points in a sweep", points, high=MAX_POINTS)

    def expand(point: dict[str, int], free: list[Axis]) -> Any:
        if not free:
            return function(*substitute(arguments, point))
        axis = free[0]
        values = tuple(expand(point | {axis.name: index}, free[1:]) for index in range(len(axis.values)))
        return Axis(axis.name, values, axis.labels or plain_labels(axis.values))

    return expand({}, list(axes.values()))


def plain_labels(values: Iterable[Any]) -> tuple[Any, ...] | None:
    """`values`, if they are distinct numbers or texts, which can name whatever is made from them."""
    values = tuple(values)
    is_plain = all(isinstance(value, str | int | float) for value in values)
    return values if is_plain and len(set(values)) == len(values) else None


def _swept_by_callee(function: Any, arguments: Mapping[str, Any]) -> dict[str, Axis]:
    """`experts.train` takes an axis of costs whole, and trains for all of them at once."""
    cost = arguments.get("cost")
    if not isinstance(cost, Axis) or function is not sj.experts.train:
        return {}
    others = [axis.name for axis in find_axes([value for value in arguments.values() if value is not cost])]
    return {} if cost.name in others else {"cost": cost}


def _hashable(value: Any) -> Any:
    if isinstance(value, Axis):
        return dataclasses.replace(value, values=tuple(map(_hashable, value.values)))
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
