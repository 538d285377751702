"""Building objects from parsed TOML.

A table is a call (`type`), an axis (`over`), a name from `[let]` (`use`) or a `file`. A call whose arguments hold axes
is made at each of their points, unless it builds settings, which keep their axes for `simulate` to expand.
"""

import contextlib
import dataclasses
import difflib
import functools
import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import sleepjax as sj
from sleepjax.engine.sweeps.grid import MAX_POINTS
from sleepjax.errors import InputError, check_choice, check_count, nearest_name, unknown_name
from sleepjax.experiments.names import TOP_NAMES, find_learner, find_public, member
from sleepjax.io.sheet import is_number
from sleepjax.protocol.axes import Axis, Settings, find_axes, substitute

Table = dict[str, Any]  # as tomllib parses it

FORMS = ("type", "over", "use", "file")
# Keys whose values are objects, where a text is short for a type or a file; and the subpackage that is searched first.
OBJECT_KEYS = {"env": "instances", "graph": "graphs", "experts": "experts", "losses": "", "awake": "", "learners": ""}


class LocatedError(InputError):
    """An error that already says where in the file it is."""


@contextlib.contextmanager
def located_at(place: str) -> Iterator[None]:
    """Put `place` before the message of an error in the input."""
    try:
        yield
    except LocatedError:
        raise
    except (InputError, OSError) as error:
        message = re.sub(
            r'sj\.over\(("\w+"), \[\.\.\.\]\)', r"{ over = \1, values = [...] }, which is sj.over in TOML", str(error)
        )
        raise LocatedError(f"{place}: {message}") from error


class Builder:
    """Builds the values of one document, with the document's folder as the working folder.

    Each method takes a value as parsed, its `place` for messages, and the `key` that it is given for.

    Attributes:
        declared: the values of each axis in `[axes]`.
        inline: for each axis that is given with its values elsewhere, the values at each such place.
        named: the built values of `[let]`.
    """

    def __init__(self, document: Table, folder: Path) -> None:
        self.document, self.folder = document, folder
        self.declared: Table = document.get("axes", {})
        self.inline: dict[str, list[object]] = defaultdict(list)
        self.used_axes: set[str] = set()
        self.named: dict[str, object] = {}
        self._collect_axes(document)
        for name, value in document.get("let", {}).items():
            self.named[name] = self.build(value, f"let.{name}", name)

    def build(self, value: object, place: str, key: str) -> Any:
        with located_at(place):
            if isinstance(value, list):
                if all(isinstance(one, int | float) for one in value):
                    return value
                return [self.build(one, f"{place}[{index}]", key) for index, one in enumerate(value)]
            value = self._expand_shorthand(value, key) if isinstance(value, str) else value
            return self._table(value, place, key) if isinstance(value, dict) else value

    def _expand_shorthand(self, text: str, key: str) -> str | Table | None:
        """The table that a text is short for."""
        if key == "data":
            return {"file": text}
        if key not in OBJECT_KEYS:
            return text
        if text.lower() == "none":
            return None
        if is_number(text, ".") and not Path(text).is_file():
            raise InputError(f"{text!r} is text, because of its quotes. For the number, write {key} = {text}.")
        is_type = ":" in text[2:] or text.partition(".")[0] in (text, *TOP_NAMES) or key in ("env", "learners")
        return {"type": text} if is_type and not Path(text).is_file() else {"file": text}

    def _table(self, table: Table, place: str, key: str) -> object:
        rest = {name: value for name, value in table.items() if name != "type"}
        if "type" in table:
            return self._call(self._find(_text(table, "type"), key), rest, place, key)
        if "over" in table:
            _check_only_keys(table, "over", "values")
            return self._axis(_text(table, "over"), table.get("values"), place, key)
        if "use" in table:
            _check_only_keys(table, "use")
            return self._use(_text(table, "use"), key)
        if "file" in table:
            return self._file(table, place, key)
        if key == "env":
            return self._call(sj.Abstention if {"data", "cost"} & set(table) else sj.Environment, rest, place, key)
        if key == "data" and "source" in table:
            return self._call(sj.load_dataset, rest, place, key)
        for name in table:
            if difflib.get_close_matches(name.lower(), FORMS, cutoff=0.7):
                raise unknown_name("key", name, FORMS)
        if key in (*OBJECT_KEYS, "data") or "values" in table:
            raise InputError(f"This table needs one of the keys {', '.join(FORMS)}, to say what it is.")
        return {name: self.build(value, f"{place}.{name}", "") for name, value in table.items()}

    def _find(self, name: str, key: str) -> object:
        first, *attributes = name.split(".")
        if first in self.named:
            return at_each_point(lambda value: functools.reduce(member, attributes, value), self.named[first])
        if key == "learners":
            return find_learner(name, self.folder)
        return find_public(name, self.folder, OBJECT_KEYS.get(key, ""))

    def _use(self, name: str, key: str) -> object:
        if name in self.named:
            return self.named[name]
        if name.lower() == "none":
            return None
        first = name.partition(".")[0]
        if ":" not in name and first not in (*self.named, *TOP_NAMES):
            raise unknown_name("name in [let]", first, self.named)
        return self._find(name, key)

    def _call(self, function: object, table: Table, place: str, key: str) -> object:
        example = first_value(function)
        implied = self._implied_arguments(example, table) if key == "env" and inspect.isroutine(example) else {}
        for name in table.keys() & parameters_of(sj.simulate).keys() - {"learners", "env"}:
            if callable(example) and name not in parameters_of(example):
                raise InputError(f"The key {name!r} belongs at the top level: move it above the first [table] line.")
        check_keys(example, [*table, *implied], ["type", "label"] if key == "learners" else ["type"])
        # These losses are numbers or columns, and a learner's settings are its own, whatever they are called.
        literal_keys = set(table) if key == "learners" else set()
        if example in (sj.Table, sj.Contextual):
            literal_keys.add("losses")
        given = {
            name: self.build(one, f"{place}.{name}", "" if name in literal_keys else name)
            for name, one in table.items()
        }
        if example is sj.Table and isinstance(table["losses"], str):
            given["losses"] = self._file({"file": table["losses"]}, place, "")
        return call(function, implied | given)

    def _implied_arguments(self, function: Callable[..., object], table: Table) -> dict[str, object]:
        """As in `simulate`, a function that makes the environment gets the horizon and the axes that it names."""
        implied = {}
        for name, parameter in parameters_of(function).items():
            if name in table:
                continue
            if name == "horizon":
                implied[name] = self.build(self.document["horizon"], name, name)
            elif name in self.declared or name in self.inline:
                implied[name] = self._axis(name, None, f"axes.{name}", name)
            elif next(find_axes(parameter.default), None):
                implied[name] = parameter.default
        return implied

    def _file(self, table: Table, place: str, key: str) -> object:
        loader: Callable[..., object] = sj.load_losses
        if key in ("data", "like"):
            loader = sj.load_dataset
        elif key == "graph":
            loader = sj.graphs.load
        options = {
            name: self.build(value, f"{place}.{name}", name if name == "like" else "") for name, value in table.items()
        }
        options[next(iter(parameters_of(loader)))] = options.pop("file")
        loaded = call(loader, options)
        return sj.Table(loaded) if key == "losses" else loaded

    def _axis(self, name: str, values: object, place: str, key: str) -> Axis:
        values = self._values_of(name) if values is None else values
        if not isinstance(values, list | dict):
            raise InputError(f"The values of the axis {name!r} must be a list, or a table from labels to values.")
        if isinstance(values, dict):
            return sj.over(
                name, {one: self.build(value, f"{place}.values.{one}", key) for one, value in values.items()}
            )
        axis = sj.over(name, self.build(values, f"{place}.values", key))
        return dataclasses.replace(axis, labels=plain_labels(values)) if key in (*OBJECT_KEYS, "data") else axis

    def _values_of(self, name: str) -> object:
        """The values of an axis that is given by its name alone."""
        if name in self.declared:
            self.used_axes.add(name)
            return self.declared[name]
        if name not in self.inline:
            raise InputError(f"It has no values. {unknown_name('axis', name, [*self.declared, *self.inline])}")
        if any(values != self.inline[name][0] for values in self.inline[name]):
            raise InputError(f"The axis {name!r} has different values in different places. Give its values here.")
        return self.inline[name][0]

    def _collect_axes(self, value: object) -> None:
        if isinstance(value, dict) and isinstance(value.get("over"), str) and "values" in value:
            self.inline[value["over"]].append(value["values"])
        if isinstance(value, dict | list):
            for part in value.values() if isinstance(value, dict) else value:
                self._collect_axes(part)


def _text(table: Table, key: str) -> str:
    if not isinstance(table[key], str):
        raise InputError(f"{key} must be a name in quotes, not {table[key]!r:.60}.")
    return table[key]


def _check_only_keys(table: Table, *keys: str) -> None:
    for key in table:
        check_choice("key", key, keys)


def parameters_of(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """The parameters that can be given by name."""
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {name: one for name, one in inspect.signature(function).parameters.items() if one.kind in named}


def check_keys(function: object, keys: Iterable[str], others: Iterable[str] = ()) -> None:
    """Refuse keys that `function` does not take, and the lack of one that it needs. `others` are valid keys too."""
    if not callable(function):
        raise InputError(f"{function!r:.60} is not a class or a function. To pass it as it is, write use, not type.")
    keys = list(keys)
    parameters = parameters_of(function)
    takes_any = any(one.kind is one.VAR_KEYWORD for one in inspect.signature(function).parameters.values())
    known = [*parameters, *others]
    for key in keys:
        if key not in known and not takes_any:
            raise unknown_name("key", key, known)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in keys:
            for key in keys:  # If `function` takes any key, an unknown one may be this one misspelt.
                if key not in known and nearest_name(key, known) == name:
                    raise unknown_name("key", key, known)
            raise InputError(f"The key {name!r} is missing.")


def call(function: Any, arguments: Mapping[str, object]) -> object:
    """`function(**arguments)`. Settings keep their axes; anything else is called at each point and becomes an axis."""
    arguments = dict(arguments)
    for field in dataclasses.fields(function) if dataclasses.is_dataclass(function) else ():
        if field.name in arguments and field.metadata.get("static"):
            arguments[field.name] = _hashable(arguments[field.name])
        elif isinstance(first_value(arguments.get(field.name)), list) and _needs_array(function, field):
            arguments[field.name] = at_each_point(_array, field.name, arguments[field.name])
    if isinstance(function, type) and issubclass(function, Settings):
        return function(**arguments)
    whole = _swept_by_callee(function, arguments)
    rest = {name: value for name, value in arguments.items() if name not in whole}
    return at_each_point(lambda called, given: called(**given, **whole), function, rest)


def at_each_point(function: Callable[..., object], *arguments: object) -> object:
    """`function` of `arguments`, or nested axes of its values at every point of their axes."""
    axes: dict[str, Axis] = {}
    for axis in find_axes(arguments):
        if len(axes.setdefault(axis.name, axis).values) != len(axis.values):
            raise InputError(f"Uses of the axis {axis.name!r} move together, so they need as many values each.")
    points = math.prod(len(axis.values) for axis in axes.values())
    check_count("The number of points in a sweep", points, high=MAX_POINTS)

    def expand(point: dict[str, int], free: list[Axis]) -> object:
        if not free:
            return function(*substitute(arguments, point))
        axis = free[0]
        values = tuple(expand(point | {axis.name: index}, free[1:]) for index in range(len(axis.values)))
        return Axis(axis.name, values, axis.labels or plain_labels(axis.values))

    return expand({}, list(axes.values()))


def first_value(value: Any) -> Any:
    """`value`, or if it is an axis, its value at the first point."""
    while isinstance(value, Axis):
        value = value.values[0]
    return value


def plain_labels(values: Iterable[object]) -> tuple[object, ...] | None:
    """`values`, if they are distinct numbers or texts, which can name whatever is made from them."""
    values = tuple(values)
    is_plain = all(isinstance(value, str | int | float) for value in values)
    return values if is_plain and len(set(values)) == len(values) else None


def _swept_by_callee(function: object, arguments: Mapping[str, object]) -> dict[str, Axis]:
    """`experts.train` takes an axis of costs whole, and trains for all of them at once."""
    cost = arguments.get("cost")
    if not isinstance(cost, Axis) or function is not sj.experts.train:
        return {}
    others = [axis.name for axis in find_axes([value for value in arguments.values() if value is not cost])]
    return {} if cost.name in others else {"cost": cost}


def _needs_array(owner: type, field: dataclasses.Field[object]) -> bool:
    """Whether a user's class declares `field` as an array, which TOML cannot write. Built-in classes take lists."""
    declared = str(field.type).lower()
    is_own = owner.__module__.startswith("sleepjax.")
    return not is_own and "array" in declared and not re.match(r"[\w.]*(list|tuple|sequence)\[", declared)


def _array(name: str, values: object) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"{name} is declared as an array, so its rows must have one length.") from None


def _hashable(value: object) -> object:
    """`value` with tuples for its lists, as a static field needs."""
    if isinstance(value, Axis):
        return dataclasses.replace(value, values=tuple(map(_hashable, value.values)))
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
