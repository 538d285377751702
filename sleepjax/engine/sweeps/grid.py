"""The points of a sweep: its axes, and the learner, environment and horizon at each point."""

import functools
import inspect
import itertools
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sleepjax.engine.arguments import as_arrays, check_horizon, check_learner_form
from sleepjax.engine.ledger import ALWAYS_RECORDED, RECORDABLE
from sleepjax.errors import InputError, first_few
from sleepjax.protocol.axes import MAX_POINTS, Axis, Lookup, find_axes, over, replace_axes, same_setting, substitute
from sleepjax.protocol.keys import Key, draw_rng
from sleepjax.protocol.learner import AnyLearner, label_of
from sleepjax.protocol.problem import Instance
from sleepjax.protocol.tex import Tex

Point = dict[str, int]  # an index along each of some axes
Learners = AnyLearner | Iterable[AnyLearner] | Mapping[Any, AnyLearner]
_ENV_RNG_PART = 100  # the part of a draw, for `draw_rng`, that an `env` function's `rng` serves
NAME = re.compile(r"[^\W\d_]([\w .-]{0,60}\w)?")  # of a variable or an attribute
OWN_COORDINATES = ("learner", "draw", "seed", "t", "arm", "arm_name")
_SELECTION_OPTIONS = ("indexers", "method", "tolerance", "missing_dims")  # keywords of xarray's sel and isel


class World(NamedTuple):
    """The environment and horizon at one point of the axes that touch them."""

    point: Point
    env: Any
    horizon: int


class Pair(NamedTuple):
    """A learner and a world, by its number, that agree on the axes they share. `note` is the learner's."""

    label: str
    point: Point
    learner: AnyLearner
    world: int
    note: str


class Redrawn(NamedTuple):
    """One point of an `env` function that makes another environment in each draw. `per_draw` names what it takes."""

    function: Callable[..., Any]
    per_draw: list[str]
    axes: list[Axis]
    point: Point

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> Instance:
        made = self.function(**_of_draw(self.per_draw, key, index))
        _check_same_axes(self.axes, list(find_axes(made)), "draw")
        return _at_point(made, self.point).draw(key, index, analyse=analyse)

    def forget_user_code(self) -> None:
        """It keeps nothing."""


def _of_draw(names: list[str], key: Key, index: int) -> dict[str, object]:
    return {name: index if name == "draw" else draw_rng(key, index, _ENV_RNG_PART) for name in names}


class Grid:
    """Expands `over` in the learners, the environment and the horizon.

    Attributes:
        coords: each axis's coordinates, in the result's order.
        keys: for each axis of the worlds, a `Lookup` without values, whose keys tell its points apart.
        worlds: an environment and horizon for each point of the axes that touch them.
        pairs: each learner at each point of the axes that touch it or the worlds.
    """

    def __init__(
        self, learners: Learners, env: object, horizon: object, axes: Mapping[str, Iterable[Any]] | None
    ) -> None:
        self.learners = by_label(learners)
        if not isinstance(axes, Mapping | None):
            raise InputError(f"axes must be a dict from names to lists of values, not {axes!r:.60}.")
        given = [over(name, values) for name, values in (axes or {}).items()]
        self.coords: dict[str, np.ndarray] = {}
        self._uses: dict[str, list[Axis]] = {}
        arguments = _arguments(env, horizon, [given, horizon, self.learners]) if _is_function(env) else None
        self.env = env if arguments is None else {"function": env, "arguments": arguments}
        _check_size({axis.name: axis for axis in find_axes([self.learners, given, self.env, horizon])}.values())
        self._register_axes([given, arguments, horizon])
        self.worlds = list(self._worlds(env, arguments, horizon))
        shared = {name: list(uses) for name, uses in self._uses.items()}
        self.keys = {name: _blank_lookup(uses) for name, uses in shared.items()}
        self.learners = {
            label: _with_tuned_settings(label, learner, shared) for label, learner in self.learners.items()
        }
        self._register_axes(self.learners)
        self._check_learners_axes(shared)
        self.pairs = [pair for label, learner in self.learners.items() for pair in self._pairs(label, learner)]
        for axis in given:
            if not any(axis.name in pair.point for pair in self.pairs):
                raise InputError(f"Nothing uses the axis {axis.name!r}: env must be a function with that parameter.")

    def describe(self, point: Point) -> str:
        return ", ".join(f"{name}={self.coords[name][index]}" for name, index in point.items())

    def coordinate_attrs(self) -> dict[str, dict[str, str]]:
        """The attributes of a result's coordinates, as JSON.

        Any coordinate's `tex` lists its values that are LaTeX. The learners' `axes` gives the axes that touch each
        one's runs, and `notes` gives the `note` of each that has one at all of its points.
        """
        touching = {pair.label: list(pair.point) for pair in self.pairs}
        found: dict[str, dict[str, None]] = {label: {} for label in self.learners}
        for pair in self.pairs:
            found[pair.label][pair.note] = None
        notes = {label: " or ".join(texts) for label, texts in found.items() if all(texts)}
        remarks = {"learner": {"axes": json.dumps(touching), "notes": json.dumps(notes)}}
        texts = {name: [one for use in uses for one in use.labels or use.values] for name, uses in self._uses.items()}
        for name, values in (texts | {"learner": list(self.learners)}).items():
            if marked := [value for value in values if isinstance(value, Tex)]:
                remarks.setdefault(name, {})["tex"] = json.dumps(marked)
        return remarks

    def _register_axes(self, setting: object) -> list[str]:
        """Note the axes in `setting`, and return their names."""
        found = list(find_axes(setting))
        for axis in found:
            uses = self._uses.setdefault(axis.name, [])
            if not any(axis is use for use in uses):
                check_axis_name(axis.name)
                for use in uses:
                    _check_together(use, axis)
                uses.append(axis)
                _check_size(uses[0] for uses in self._uses.values())
                self.coords[axis.name] = coordinates_of(uses)
        return list(dict.fromkeys(axis.name for axis in found))

    def _check_learners_axes(self, shared: dict[str, list[Axis]]) -> None:
        """Refuse a learner's values on an axis whose coordinates would misname them."""
        for label, learner in self.learners.items():
            own: dict[str, list[Axis]] = {}
            for axis in find_axes(learner):
                own.setdefault(axis.name, []).append(axis)
            for name, uses in own.items():
                if any(use.labels for use in self._uses[name]):
                    continue
                leader = keys_of(shared.get(name) or self._uses[name])
                if any(same_setting(use.values, leader) for use in uses):
                    continue
                # A setting may differ from the problem's that it moves with, but the same values must be in one order.
                if name not in shared or any(_is_reordered(use.values, leader) for use in uses):
                    raise InputError(
                        f"{label} has other values on the axis {name!r}, or another order, than the result would show: "
                        f"{first_few(self.coords[name].tolist(), 8)}. Give its axis another name, or label the values "
                        "in a dict to move them together."
                    )

    def _points(self, names: Iterable[str], fixed: Point) -> Iterator[Point]:
        free = [name for name in names if name not in fixed]
        for indices in itertools.product(*(range(len(self.coords[name])) for name in free)):
            yield fixed | dict(zip(free, indices, strict=True))

    def _worlds(self, env: Any, arguments: dict[str, object] | None, horizon: object) -> Iterator[World]:
        first = None
        per_draw = [] if arguments is None else [name for name in _asked_of_draws(env) if name not in arguments]
        for outer in self._points(self._register_axes([arguments, horizon]), {}):
            rounds = check_horizon(substitute(horizon, outer))
            made = env
            if arguments is not None:
                function = functools.partial(env, **substitute(arguments, outer))
                made = function(**_of_draw(per_draw, 0, 0))
            if first is None:
                first, names = list(find_axes(made)), self._register_axes(made)
            elif arguments is not None:
                _check_same_axes(first, list(find_axes(made)), "point")
            for point in self._points(names, outer):
                at_point = Redrawn(function, per_draw, first, point) if per_draw else _at_point(made, point)
                yield World(point, at_point, rounds)

    def _pairs(self, label: str, learner: AnyLearner) -> Iterator[Pair]:
        names, made = self._register_axes(learner), {}
        for number, world in enumerate(self.worlds):
            for point in self._points(names, world.point):
                own = tuple(point[name] for name in names)
                if own not in made:
                    concrete = substitute(learner, point)
                    check_learner_form(concrete)
                    made[own] = as_arrays(concrete), str(getattr(concrete, "note", None) or "")
                yield Pair(label, point, made[own][0], number, made[own][1])


def _blank_lookup(uses: list[Axis]) -> Lookup:
    keys = keys_of(uses)
    return Lookup(uses[0].name, (), keys if any(use.labels for use in uses) else None, keys)


def _with_tuned_settings(label: str, learner: AnyLearner, shared: dict[str, list[Axis]]) -> AnyLearner:
    """`learner` with its tuned settings in the order of the worlds' axes."""
    return replace_axes(
        learner,
        lambda axis: _lookup_as_axis(label, axis, shared.get(axis.name, [])) if isinstance(axis, Lookup) else axis,
    )


def _is_reordered(values: tuple[object, ...], others: tuple[object, ...]) -> bool:
    """Whether both are the same distinct numbers or texts, in two orders."""
    if not all(isinstance(value, str | int | float | np.generic) for value in (*values, *others)):
        return False
    return values != others and set(values) == set(others)


def _is_function(env: object) -> bool:
    return callable(env) and not isinstance(env, type) and not hasattr(env, "make_instance")


def _at_point(env: object, point: Point) -> Any:
    concrete = substitute(env, point)
    if isinstance(concrete, type) or not hasattr(concrete, "make_instance"):
        raise InputError(f"env must be an sj.Environment, an sj.Abstention or an sj.Game, not {concrete!r:.60}.")
    return concrete


def _asked_of_draws(function: Any) -> list[str]:
    """Its parameters that get each draw's generator and number. A `draw` with a default may mean something else."""
    parameters = inspect.signature(function).parameters.values()
    return [one.name for one in parameters if one.name == "rng" or (one.name == "draw" and one.default is one.empty)]


def _arguments(function: Any, horizon: object, settings: object) -> dict[str, object]:
    """What to pass an `env` that is a function: the axes that its parameters default to, or name in `settings`."""
    axes = [axis for axis in find_axes(settings) if not isinstance(axis, Lookup)]
    known = {axis.name: axis for axis in reversed(axes)} | {"horizon": horizon}
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if next(find_axes(parameter.default), None):
            arguments[name] = parameter.default
        elif name in known:
            arguments[name] = known[name]
        elif name in ("rng", "draw"):
            continue
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            raise InputError(f"env's parameter {name!r} names no axis. Give its values in axes={{{name!r}: [...]}}.")
    return arguments


def _check_size(axes: Iterable[Axis]) -> None:
    if (count := math.prod(len(axis.values) for axis in axes)) > MAX_POINTS:
        raise InputError(f"A sweep is limited to {MAX_POINTS:,} points, but its axes make {count:,}.")


def _check_together(one: Axis, other: Axis) -> None:
    """Refuse two uses of a name that cannot be paired by position."""
    pairs = (one, other), (other, one)
    if len(one.values) != len(other.values):
        found = f"{len(one.values)} values in one place and {len(other.values)} in another"
    elif one.labels and other.labels and one.labels != other.labels:
        found = f"the labels {one.labels} in one place and {other.labels} in another"
    elif any(
        first.labels and not second.labels and _is_reordered(first.labels, second.values) for first, second in pairs
    ):
        found = "its values in one place in another order than its labels in another"
    else:
        return
    raise InputError(f"Uses of the axis {one.name!r} move together, but it has {found}.")


def _check_same_axes(first: list[Axis], later: list[Axis], where: str) -> None:
    """An axis has one set of coordinates, which must be true at every point and draw of an `env` that is a function."""
    names = [[axis.name for axis in axes] for axes in (first, later)]
    if names[0] != names[1]:
        raise InputError(f"env must use the same axes at every {where}, but has {names[0]} and then {names[1]}.")
    labelled = {axis.name for axis in first if axis.labels}
    for one, other in zip(first, later, strict=True):
        _check_together(one, other)
        if one.name not in labelled and is_plain(one) and not (is_plain(other) and one.values == other.values):
            raise InputError(f"env gives the axis {one.name!r} other values at another {where}. Label them in a dict.")


def by_label(learners: Any) -> dict[str, AnyLearner]:
    """One learner, a list or a dict, as a dict from distinct labels."""
    if isinstance(learners, Mapping):
        labels, listed = [str(label) for label in learners], list(learners.values())
    else:
        several = isinstance(learners, Iterable) and not isinstance(learners, str) and not hasattr(learners, "step")
        listed = list(learners) if several else [learners]
        if any(isinstance(learner, Axis) for learner in listed):
            raise InputError("A learner that is itself swept needs a label: {label: sj.over(...)}.")
        labels = [label_of(learner) for learner in listed]
    if not listed:
        raise InputError("There are no learners to simulate.")
    for label, count in Counter(labels).items():
        check_text("A learner's label", label)
        if count > 1:
            raise InputError(f"{count} learners share the label {label!r}. Name them in a dict: {{label: learner}}.")
    return dict(zip(labels, listed, strict=True))


def check_text(what: str, text: str) -> str:
    """`text`, if netCDF can hold it."""
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"{what} holds a character that cannot be saved: {text!r:.60}.")
    return str(text)


def check_axis_name(name: str) -> None:
    """xarray's own names count once it has been imported. A first sweep imports it while compiling, and asks again."""
    xarray = sys.modules.get("xarray")
    taken = name in (*OWN_COORDINATES, *ALWAYS_RECORDED, *RECORDABLE, *_SELECTION_OPTIONS) or name.startswith("_")
    if taken or any(hasattr(getattr(xarray, kind, object), name) for kind in ("Dataset", "DataArray")):
        other = {"data": "dataset", "T": "horizon"}.get(name, f"{name.strip('_')}_value")
        raise InputError(
            f"An axis named {name!r} would shadow a part of the result. Choose another name, such as {other!r}."
        )


def coordinates_of(uses: Sequence[Axis]) -> np.ndarray:
    """From the uses of one name: their labels; else the first plain values; else the values' names; else 0, 1, ..."""
    name = uses[0].name
    plain = [use.labels for use in uses if use.labels] + [use.values for use in uses if is_plain(use)]
    if not plain:
        names = [_name_of(value) for value in uses[0].values]
        return _texts(name, names) if len(set(names)) == len(names) else np.arange(len(names))
    kinds = {np.asarray(value).dtype.kind if _is_scalar(value) else "O" for value in plain[0]}
    coords = np.array(plain[0]) if kinds <= set("iuf") or kinds == {"b"} else _texts(name, plain[0])
    if len(np.unique(coords)) < len(coords):
        raise InputError(f"The axis {name!r} repeats a value. To keep both, label them in a dict.")
    return coords


def keys_of(uses: Sequence[Axis]) -> tuple[Any, ...]:
    """What tells the points of an axis apart in any sweep: its labels, else its first plain values, else its values."""
    return next((use.labels for use in uses if use.labels), None) or _values_of(uses)


def _lookup_as_axis(label: str, lookup: Lookup, uses: Sequence[Axis]) -> Axis:
    """A learner's `lookup` as an axis with its value for each point of the problem's `uses` of that name."""
    if not uses:
        raise InputError(
            f"{label} was tuned for each value of {lookup.name!r}, but the environment and horizon have no such axis. "
            f"Sweep it, if only with one value: sj.over({lookup.name!r}, [...])."
        )
    exact = {key: place for place, key in enumerate(lookup.keys) if isinstance(key, str | int | float)}

    def place_of(key: object) -> int | None:
        if isinstance(key, str | int | float) and key in exact:
            return exact[key]
        return next((place for place, known in enumerate(lookup.keys) if same_setting(known, key)), None)

    # Points that were tuned without labels are known by their values, whatever they are called now.
    keys = keys_of(uses) if lookup.labels else _values_of(uses)
    values = []
    for key in keys:
        if (place := place_of(key)) is None:
            raise InputError(
                f"{label} was tuned for {lookup.name} = {first_few(lookup.keys, 8, _brief)}, and has no setting for "
                f"{_brief(key)}. Tune it there too, or give points that stand for each other one label in a dict."
            )
        values.append(lookup.values[place])
    return Axis(lookup.name, tuple(values))


def _values_of(uses: Sequence[Axis]) -> tuple[Any, ...]:
    return next(filter(is_plain, uses), uses[0]).values


def _brief(value: object) -> str:
    return f"{value if _is_scalar(value) else repr(value)!s:.40}"


def is_plain(axis: Axis) -> bool:
    """Whether its values can stand for themselves in a result."""
    return all(map(_is_scalar, axis.values))


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, str | int | float) or getattr(value, "shape", None) == ()


def _name_of(value: object) -> str:
    if _is_scalar(value):
        return str(value)
    names = (getattr(value, attribute, None) for attribute in ("name", "__name__"))
    return next((name for name in names if isinstance(name, str) and name), type(value).__name__)


def _texts(name: str, values: Sequence[object]) -> np.ndarray:
    return np.array([check_text(f"The axis {name!r}", str(value)) for value in values])
