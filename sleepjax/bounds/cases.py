"""Working out a formula on each instance that a result was simulated on."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from sleepjax.engine.arguments import MAX_HORIZON, checkpoint_times
from sleepjax.engine.saving.provenance import describe
from sleepjax.engine.sweeps.grid import Grid
from sleepjax.errors import InputError, check_numbers
from sleepjax.learners.stochastic.ucb import UCB
from sleepjax.protocol.axes import find_axes, over
from sleepjax.protocol.keys import key_words
from sleepjax.results.selection import as_result

Axes = Mapping[str, Any] | None


class Case(NamedTuple):
    """One draw of the environment at one point of the sweep."""

    instance: Any
    t: np.ndarray  # the checkpoints up to its horizon, ascending
    where: dict[str, Any]  # its coordinates in the result


def tabulate(
    name: str, formula: Callable[[Case], np.ndarray], env: Any, at: Any, axes: Axes, *, reads_result: bool = False
) -> xr.DataArray:
    """`formula` over (*the environment's axes, draw, t), and NaN past each horizon. `at` is a result, or rounds."""
    grid, key, coords = (
        _simulated(env, as_result(at), axes) if isinstance(at, xr.Dataset) else _unsimulated(env, at, axes)
    )
    names = list(grid.worlds[0].point)
    full = {axis: grid.coords[axis] for axis in names} | {dim: np.unique(coords[dim]) for dim in ("draw", "t")}
    values = np.full([len(along) for along in full.values()], np.nan)
    for world in grid.worlds:
        where = {axis: grid.coords[axis][index] for axis, index in world.point.items()}
        times, previous = full["t"][full["t"] <= world.horizon], None
        if not len(times) or any(axis in coords and value not in coords[axis].values for axis, value in where.items()):
            continue
        rows = values[tuple(world.point[axis] for axis in names)][:, : len(times)]
        world.env.forget_user_code()
        for number, draw in enumerate(full["draw"].tolist()):
            instance = world.env.make_instance(key, draw, False)
            try:
                known = instance is previous and not reads_result
                rows[number] = rows[number - 1] if known else formula(Case(instance, times, where | {"draw": draw}))
            except InputError as error:
                place = f" ({grid.describe(world.point)})" if world.point else ""
                raise InputError(f"{name} does not apply: {error}{place}") from None
            previous = instance
    bound = xr.DataArray(values, full, list(full), name=name)
    return bound.sel({dim: coords[dim].variable for dim in full if dim in coords})


def _grid(env: Any, horizon: Any, axes: Axes) -> Grid:
    return Grid([UCB()], env, horizon, axes)  # any learner will do: only the worlds are used


def _unsimulated(env: Any, rounds: Any, axes: Axes) -> tuple[Grid, np.ndarray, Any]:
    """Draw 0 under key 0, at the given rounds."""
    if isinstance(rounds, xr.DataArray) and rounds.name != "t":
        raise InputError("A bound takes the whole result, not one of its variables.")
    times = check_numbers("The rounds", rounds, 1, MAX_HORIZON, ndim=(0, 1))
    horizon = int(checkpoint_times(np.atleast_1d(times), [MAX_HORIZON])[-1])
    coords = xr.Dataset(coords={"draw": 0, "t": times.astype(np.int64)}).coords
    return _grid(env, horizon, axes), key_words(0), coords


def _simulated(env: Any, result: xr.Dataset, axes: Axes) -> tuple[Grid, np.ndarray, Any]:
    """The sweep that made `result`, if `env` is its environment."""
    if "settings" not in result.attrs or not {"draw", "t"} <= set(result.coords):
        raise InputError("A bound needs a result of simulate, whole or cut down by sel, but not averaged.")
    settings = json.loads(result.attrs["settings"])
    given = dict(axes or {})
    parameters = inspect.signature(env).parameters if callable(env) else {}
    for name, saved in settings["env"].get("arguments", {}).items():
        own = name in parameters and next(find_axes(parameters[name].default), None)
        if name in parameters and name != "horizon" and name not in given and not own:
            given[name] = _axis_values(saved)
    horizon = settings["horizon"]
    grid = _grid(env, over(horizon["name"], _axis_values(horizon)) if isinstance(horizon, dict) else horizon, given)
    if json.loads(json.dumps(describe(grid.env))) != settings["env"]:
        raise InputError("The result was simulated on another environment. Pass the env that simulate was given.")
    return grid, key_words(settings["key"]), result.coords


def _axis_values(saved: dict[str, Any]) -> Any:
    """The values of a saved axis, as `over` takes them."""
    if not isinstance(saved["values"], list) or any(isinstance(value, dict) for value in saved["values"]):
        raise InputError(f"The result does not hold the values of {saved['name']!r}. Pass axes= as for simulate.")
    return dict(zip(saved["labels"], saved["values"], strict=True)) if saved["labels"] else saved["values"]
