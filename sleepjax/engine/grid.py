"""The points of a sweep: its axes, and the learner, environment and horizon at each point."""

import inspect
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sleepjax.engine.arguments import as_arrays, check_horizon, check_learner_form
from sleepjax.engine.ledger import ALWAYS_RECORDED, RECORDABLE
from sleepjax.errors import InputError, check_count
from sleepjax.protocol.axes import Axis, find_axes, over, substitute
from sleepjax.protocol.records import label_of

Point = dict[str, int]  # an index along each of some axes
MAX_POINTS = 100_000
_RESERVED = ("learner", "draw", "seed", "t", "arm", "arm_name", *ALWAYS_RECORDED, *RECORDABLE)


class World(NamedTuple):
    point: Point
    env: Any
    horizon: int


class Pair(NamedTuple):
    """A learner and a world that agree on the axes they share."""

    label: str
    point: Point
    learner: Any
    world: int


class Grid:
    """Expands `over` in the learners, the environment and the horizon.

    Attributes:
        coords: each axis's coordinates, in the result's order.
        worlds: an environment and horizon for each point of the axes that touch them.
        pairs: each learner at each point of the axes that touch it or the worlds.
    """

    def __init__(self, learners: Any, env: Any, horizon: Any, axes: Mapping[str, Any] | None) -> None:
        self.learners = _by_label(learners)
        given = [over(name, values) for name, values in (axes or {}).items()]
        self.coords: dict[str, np.ndarray] = {}
        self._axes: dict[str, Axis] = {}
        self._meet([horizon, given])
        arguments = self._arguments(env, horizon) if _is_function(env) else None
        self.env = env if arguments is None else {"function": env, "arguments": arguments}
        self.worlds = list(self._worlds(env, arguments, horizon))
        self._meet(self.learners)
        check_count("The number of points in a sweep", math.prod(map(len, self.coords.values())), high=MAX_POINTS)
        self.pairs = [pair for label, learner in self.learners.items() for pair in self._pairs(label, learner)]
        for axis in given:
            if not any(axis.name in pair.point for pair in self.pairs):
                raise InputError(f"Nothing uses the axis {axis.name!r}: env must be a function with that parameter.")

    def describe(self, point: Point) -> str:
        return ", ".join(f"{name}={self.coords[name][index]}" for name, index in point.items())

    def _meet(self, setting: Any) -> list[str]:
        """Note the axes in `setting`, and return their names."""
        found = list(find_axes(setting))
        for axis in found:
            first = self._axes.setdefault(axis.name, axis)
            if len(first.values) != len(axis.values):
                counts = f"{len(first.values)} values in one place and {len(axis.values)} in another"
                raise InputError(f"Uses of the axis {axis.name!r} move together, but it has {counts}.")
            if axis.name not in self.coords:
                self.coords[axis.name] = _coordinates(axis)
        return list(dict.fromkeys(axis.name for axis in found))

    def _points(self, names: Iterable[str], fixed: Point) -> Iterator[Point]:
        free = [name for name in names if name not in fixed]
        sizes = [len(self.coords[name]) for name in free]
        check_count("The number of points in a sweep", math.prod(sizes), high=MAX_POINTS)
        for indices in itertools.product(*map(range, sizes)):
            yield fixed | dict(zip(free, indices, strict=True))

    def _arguments(self, function: Any, horizon: Any) -> dict[str, Any]:
        """What to pass an `env` that is a function: the axes that its parameters name or have as defaults."""
        known = {axis.name: axis for axis in find_axes(self.learners)} | self._axes | {"horizon": horizon}
        arguments = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if next(find_axes(parameter.default), None):
                arguments[name] = parameter.default
            elif name in known:
                arguments[name] = known[name]
            elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
                raise InputError(
                    f"env's parameter {name!r} names no axis. Give its values in axes={{{name!r}: [...]}}."
                )
        return arguments

    def _worlds(self, env: Any, arguments: dict[str, Any] | None, horizon: Any) -> Iterator[World]:
        inner: list[str] | None = None
        for outer in self._points(self._meet([horizon, arguments]), {}):
            rounds = check_horizon(substitute(horizon, outer))
            made = env if arguments is None else env(**substitute(arguments, outer))
            names = self._meet(made)
            if inner not in (None, names):
                raise InputError(f"env must use the same axes at every point, but has {inner} and then {names}.")
            inner = names
            for point in self._points(names, outer):
                concrete = substitute(made, point)
                if not hasattr(concrete, "make_instance"):
                    raise InputError(f"env must be an sj.Environment or an sj.Abstention, not {concrete!r:.60}.")
                yield World(point, concrete, rounds)

    def _pairs(self, label: str, learner: Any) -> Iterator[Pair]:
        names, made = self._meet(learner), {}
        for number, world in enumerate(self.worlds):
            for point in self._points(names, world.point):
                own = tuple(point[name] for name in names)
                if own not in made:
                    concrete = substitute(learner, point)
                    check_learner_form(concrete)
                    made[own] = as_arrays(concrete)
                yield Pair(label, point, made[own], number)


def _is_function(env: Any) -> bool:
    return callable(env) and not isinstance(env, type)


def _by_label(learners: Any) -> dict[str, Any]:
    if isinstance(learners, Mapping):
        labels, listed = [str(label) for label in learners], list(learners.values())
    else:
        listed = list(learners) if isinstance(learners, Iterable) and not isinstance(learners, str) else [learners]
        labels = [label_of(learner) for learner in listed]
    if not listed:
        raise InputError("There are no learners to simulate.")
    for label, count in Counter(labels).items():
        if count > 1:
            raise InputError(f"{count} learners share the label {label!r}. Name them in a dict: {{label: learner}}.")
    return dict(zip(labels, listed, strict=True))


def _coordinates(axis: Axis) -> np.ndarray:
    """Labels if given; else the values if they are plain, their names if those differ, and otherwise 0, 1, 2, ..."""
    import xarray

    if axis.name in _RESERVED or hasattr(xarray.Dataset, axis.name) or hasattr(xarray.DataArray, axis.name):
        raise InputError(f"An axis named {axis.name!r} would shadow a part of the result. Choose another name.")
    values = axis.labels or axis.values
    if all(np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf" for value in map(_plain, values)):
        coords = np.array(values)
    elif axis.labels or all(value is None or isinstance(value, str | int | float | np.generic) for value in values):
        coords = np.array([str(value) for value in values])
    else:
        names = [getattr(value, "name", None) or type(value).__name__ for value in values]
        return np.array(names, str) if len(set(names)) == len(names) else np.arange(len(names))
    if len(np.unique(coords)) < len(coords):
        raise InputError(f"The axis {axis.name!r} repeats a value. To keep both, label them in a dict.")
    return coords


def _plain(value: Any) -> Any:
    """`value` if NumPy can look at it cheaply and safely."""
    return value if isinstance(value, int | float) or hasattr(value, "dtype") else None
