"""All that must be the same for a saved `Live` to mean the same, as named values that JSON can hold."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from sleepjax.hashing import hash_of, without_addresses
from sleepjax.protocol.learner import Problem, label_of


class Setup(NamedTuple):
    """What a `Live` was made with. `identity` holds the arrays of its graph, or its experts' error rates."""

    learner: Any
    problem: Problem
    identity: object


class Setting(NamedTuple):
    """A file that was saved before a setting existed can be loaded as long as it `is_default`."""

    value: object
    is_default: bool


def settings_of(setup: Setup) -> dict[str, Setting]:
    """The learner's fields and `Live`'s arguments. What is worked out from them, such as a graph's analysis, is not."""
    learner, problem, identity = setup
    experts = problem.experts
    arguments = {
        "num_arms": problem.num_arms if experts is None else experts.num_experts,
        "horizon": int(problem.horizon),
        "sleeping": not problem.all_awake,
        "binary": bool(problem.binary),
        "max_regions": problem.num_regions,
        "feature_shape": problem.feature_shape,
        "cost": problem.cost,
        "predictors": experts and experts.members,
        "subsets": experts and experts.subsets,
    }
    values = {name: _value(argument) for name, argument in arguments.items()}
    values["graph" if experts is None else "experts"] = None if identity is None else _checksum(identity)
    of_problem = {name: Setting(value, value is None or value is False) for name, value in values.items()}
    return dict(_settings_in("learner", learner, is_default=False)) | of_problem


def defaults_of(record: Any) -> dict[str, Any]:
    """The fields of a dataclass or a named tuple, each with its default or `dataclasses.MISSING`."""
    if isinstance(record, type):
        return {}
    if dataclasses.is_dataclass(record):
        return {
            field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            for field in dataclasses.fields(record)
        }
    return {name: record._field_defaults.get(name, dataclasses.MISSING) for name in getattr(record, "_fields", ())}


def equals_default(value: object, default: object) -> bool:
    if isinstance(value, np.ndarray) and isinstance(default, float):
        default = np.float32(default)
    return dict(_settings_in("", value, True)) == dict(_settings_in("", default, True))


def _settings_in(name: str, value: object, is_default: bool) -> Iterator[tuple[str, Setting]]:
    """A record's name and then each of its fields, or the leaves of any other pytree."""

    def is_record(part: object) -> bool:
        return bool(defaults_of(part)) or (hasattr(part, "step") and not jax.tree_util.all_leaves([part]))

    parts = jax.tree.leaves_with_path(value, is_leaf=lambda part: part is None or is_record(part))
    if [path for path, _ in parts] != [()]:
        yield name, Setting(f"a collection of {len(parts)}", is_default)
    for path, part in parts:
        place = name + jax.tree_util.keystr(path)
        if not is_record(part):
            yield place, Setting(_value(part), is_default)
            continue
        yield place, Setting(label_of(part), is_default)
        fields = defaults_of(part)
        for field, default in fields.items():
            inner = getattr(part, field)
            yield from _settings_in(f"{place}.{field}", inner, is_default or equals_default(inner, default))
        if not fields:  # a learner that was registered by hand
            for inner_path, leaf in jax.tree.leaves_with_path(part):
                yield place + jax.tree_util.keystr(inner_path), Setting(_value(leaf), is_default)


def _value(leaf: object) -> object:
    """A leaf as JSON can hold it: a number or a text as it is, an array by its checksum, and all else by its repr."""
    if isinstance(leaf, np.ndarray | np.generic | jax.Array):
        array = np.asarray(leaf)
        if array.ndim:
            return _checksum(array)
        leaf = float(str(array)) if array.dtype.kind == "f" else array.item()  # 0.1, and not 0.10000000149
    if leaf is None or isinstance(leaf, str | int) or (isinstance(leaf, float) and np.isfinite(leaf)):
        return leaf
    return without_addresses(repr(sorted(map(repr, leaf)) if isinstance(leaf, set | frozenset) else leaf))


def _checksum(arrays: object) -> str:
    """The same whether numbers have 32 bits or 64, which depends on the libraries' versions."""
    parts: list[str | np.ndarray] = []
    for array in map(np.asarray, jax.tree.leaves(arrays)):
        dtype = {"b": "?", "i": "<i8", "u": "<i8"}.get(array.dtype.kind, "<f4")
        parts += [repr(array.shape), np.asarray(array, dtype)]
    return f"an array with checksum {hash_of(*parts)[:16]}"
