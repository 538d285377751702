"""From parsed TOML to objects. A table is a call (`type`), an axis (`over`), a name (`use`) or a `file`."""

import contextlib
import dataclasses
import difflib
import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import sleepjax as sj
from sleepjax.errors import InputError, unknown_name
from sleepjax.experiments.calls import at_each_point, call, check_keys, parameters_of, plain_labels
from sleepjax.experiments.names import TOP_NAMES, find_learner, find_public, member
from sleepjax.io.tables.cells import is_number
from sleepjax.protocol.axes import Axis, find_axes

FORMS = ("type", "over", "use", "file")
# Keys whose values are objects, where a text is short for a type or a file; and the subpackage that is searched first.
HOMES = {"env": "instances", "graph": "graphs", "experts": "experts", "losses": "", "awake": "", "learners": ""}


class PlacedError(InputError):
    """An error that already says where in the file it is."""


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Put `place` before the message of an error in the input."""
    try:
        yield
    except PlacedError:
        raise
    except (InputError, OSError) as error:
        message = re.sub(
            r'sj\.over\(("\w+"), \[\.\.\.\]\)', r"{ over = \1, values = [...] }, which is sj.over in TOML", str(error)
        )
        raise PlacedError(f"{place}: {message}") from error


class Builder:
    """Builds the values of one document, with the document's folder as the working folder.

    Each method takes a value as parsed, its `place` for messages, and the `key` that it is given for.
    """

    def __init__(self, document: Mapping[str, Any], folder: Path) -> None:
        self.document, self.folder = document, folder
        self.declared: dict[str, Any] = document.get("axes", {})
        self.inline: dict[str, list[Any]] = defaultdict(list)
        self.used_axes: set[str] = set()
        self.named: dict[str, Any] = {}
        self._collect_axes(document)
        for name, value in document.get("let", {}).items():
            self.named[name] = self.build(value, f"let.{name}", name)

    def build(self, value: Any, place: str, key: str) -> Any:
        with at(place):
            if isinstance(value, list):
                if all(isinstance(one, int | float) for one in value):
                    return value
                return [self.build(one, f"{place}[{index}]", key) for index, one in enumerate(value)]
            value = self._spelt_out(value, key) if isinstance(value, str) else value
            return self._table(value, place, key) if isinstance(value, dict) else value

    def _spelt_out(self, text: str, key: str) -> Any:
        """The table that a text is short for."""
        if key == "data":
            return {"file": text}
        if key not in HOMES:
            return text
        if text.lower() == "none":
            return None
        if is_number(text, ".") and not Path(text).is_file():
            raise InputError(f"{text!r} is text, because of its quotes. For the number, write {key} = {text}.")
        is_type = ":" in text[2:] or text.partition(".")[0] in (text, *TOP_NAMES) or key in ("env", "learners")
        return {"type": text} if is_type and not Path(text).is_file() else {"file": text}

    def _table(self, table: dict[str, Any], place: str, key: str) -> Any:
        rest = {name: value for name, value in table.items() if name != "type"}
        if "type" in table:
            return self._call(self._find(_text(table, "type"), key), rest, place, key)
        if "over" in table:
            _only(table, "over", "values")
            return self._axis(_text(table, "over"), table.get("values"), place, key)
        if "use" in table:
            _only(table, "use")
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
        if key in (*HOMES, "data") or "values" in table:
            raise InputError(f"This table needs one of the keys {', '.join(FORMS)}, to say what it is.")
        return {name: self.build(value, f"{place}.{name}", "") for name, value in table.items()}

    def _find(self, name: str, key: str) -> Any:
        first, *attributes = name.split(".")
        if first in self.named:
            return at_each_point(lambda value: functools.reduce(member, attributes, value), self.named[first])
        if key == "learners":
            return find_learner(name, self.folder)
        return find_public(name, self.folder, HOMES.get(key, ""))

    def _use(self, name: str, key: str) -> Any:
        if name in self.named:
            return self.named[name]
        if name.lower() == "none":
            return None
        first = name.partition(".")[0]
        if ":" not in name and first not in (*self.named, *TOP_NAMES):
            raise unknown_name("name in [let]", first, self.named)
        return self._find(name, key)

    def _call(self, function: Any, table: dict[str, Any], place: str, key: str) -> Any:
        example = function
        while isinstance(example, Axis):
            example = example.values[0]
        implied = self._implied(example, table) if key == "env" and inspect.isroutine(example) else {}
        for name in table.keys() & parameters_of(sj.simulate).keys() - {"learners", "env"}:
            if callable(example) and name not in parameters_of(example):
                raise InputError(f"The key {name!r} belongs at the top level: move it above the first [table] line.")
        check_keys(example, [*table, *implied], ["type", "label"] if key == "learners" else ["type"])
        # These losses are numbers or columns, and a learner's settings are its own, whatever they are called.
        plain = table if key == "learners" else ["losses"] * (example in (sj.Table, sj.Contextual))
        given = {name: self.build(one, f"{place}.{name}", "" if name in plain else name) for name, one in table.items()}
        if example is sj.Table and isinstance(table["losses"], str):
            given["losses"] = self._file({"file": table["losses"]}, place, "")
        return call(function, implied | given)

    def _implied(self, function: Any, table: dict[str, Any]) -> dict[str, Any]:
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

    def _file(self, table: dict[str, Any], place: str, key: str) -> Any:
        is_data = key in ("data", "like")
        loader: Any = sj.load_dataset if is_data else sj.graphs.load if key == "graph" else sj.load_losses
        options = {
            name: self.build(value, f"{place}.{name}", "like" * (name == "like")) for name, value in table.items()
        }
        options[next(iter(parameters_of(loader)))] = options.pop("file")
        loaded = call(loader, options)
        return sj.Table(loaded) if key == "losses" else loaded

    def _axis(self, name: str, values: Any, place: str, key: str) -> Axis:
        values = self._values_of(name) if values is None else values
        if not isinstance(values, list | dict):
            raise InputError(f"The values of the axis {name!r} must be a list, or a table from labels to values.")
        if isinstance(values, dict):
            return sj.over(
                name, {one: self.build(value, f"{place}.values.{one}", key) for one, value in values.items()}
            )
        axis = sj.over(name, self.build(values, f"{place}.values", key))
        return dataclasses.replace(axis, labels=plain_labels(values)) if key in (*HOMES, "data") else axis

    def _values_of(self, name: str) -> Any:
        """The values of an axis that is given by its name alone."""
        if name in self.declared:
            self.used_axes.add(name)
            return self.declared[name]
        if name not in self.inline:
            raise InputError(f"It has no values. {unknown_name('axis', name, [*self.declared, *self.inline])}")
        if any(values != self.inline[name][0] for values in self.inline[name]):
            raise InputError(f"The axis {name!r} has different values in different places. Give its values here.")
        return self.inline[name][0]

    def _collect_axes(self, value: Any) -> None:
        if isinstance(value, dict) and isinstance(value.get("over"), str) and "values" in value:
            self.inline[value["over"]].append(value["values"])
        for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self._collect_axes(part)


def _text(table: dict[str, Any], key: str) -> str:
    if not isinstance(table[key], str):
        raise InputError(f"{key} must be a name in quotes, not {table[key]!r:.60}.")
    return table[key]


def _only(table: dict[str, Any], *keys: str) -> None:
    for key in table:
        if key not in keys:
            raise unknown_name("key", key, keys)
