"""What all bounds share: evaluating a formula on each instance of a result, and checking its assumptions there."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sleepjax.engine.arguments import MAX_HORIZON, checkpoint_times
from sleepjax.engine.saving.provenance import describe
from sleepjax.engine.sweeps.grid import Grid
from sleepjax.errors import InputError, check_count, check_numbers
from sleepjax.learners.stochastic.ucb import UCB
from sleepjax.problems.availability import MAX_LISTED_ARMS, Everyone, Listed
from sleepjax.problems.bandit.referee import BanditInstance
from sleepjax.problems.base import Drawable
from sleepjax.problems.edges import GraphProcess
from sleepjax.protocol.axes import Axis, find_axes, over
from sleepjax.protocol.keys import key_words
from sleepjax.protocol.problem import Instance
from sleepjax.protocol.sparse import MAX_DENSE_ARMS
from sleepjax.results.selection import as_result

Env = Drawable | Axis | Callable[..., Drawable]  # as `simulate` takes it
At = xr.Dataset | ArrayLike  # a result, or rounds
Axes = Mapping[str, Any] | None


class Case(NamedTuple):
    """One draw of the environment at one point of the sweep."""

    instance: Instance
    t: np.ndarray  # the checkpoints up to its horizon, ascending
    where: dict[str, Any]  # its coordinates in the result


def evaluate_bound(
    name: str, formula: Callable[[Case], np.ndarray], env: Env, at: At, axes: Axes, *, reads_result: bool = False
) -> xr.DataArray:
    """`formula` over (*the environment's axes, draw, t), and NaN past each horizon. `at` is a result, or rounds."""
    if isinstance(at, xr.Dataset):
        grid, key, coords = _sweep_of_result(env, as_result(at), axes)
    else:
        grid, key, coords = _sweep_at_rounds(env, at, axes)
    names = list(grid.worlds[0].point)
    full = {axis: grid.coords[axis] for axis in names} | {dim: np.unique(coords[dim]) for dim in ("draw", "t")}
    values = np.full([len(along) for along in full.values()], np.nan)
    for world in grid.worlds:
        where = {axis: grid.coords[axis][index] for axis, index in world.point.items()}
        times = full["t"][full["t"] <= world.horizon]
        if not len(times) or any(axis in coords and value not in coords[axis].values for axis, value in where.items()):
            continue
        rows = values[tuple(world.point[axis] for axis in names)][:, : len(times)]
        world.env.forget_user_code()
        previous = None
        for number, draw in enumerate(full["draw"].tolist()):
            instance = world.env.make_instance(key, draw, False)
            try:
                if instance is previous and not reads_result:
                    rows[number] = rows[number - 1]
                else:
                    rows[number] = formula(Case(instance, times, where | {"draw": draw}))
            except InputError as error:
                place = f" ({grid.describe(world.point)})" if world.point else ""
                raise InputError(f"{name} does not apply: {error}{place}") from None
            previous = instance
    bound = xr.DataArray(values, full, list(full), name=name)
    return bound.sel({dim: coords[dim].variable for dim in full if dim in coords})


def _grid(env: Env, horizon: int | Axis, axes: Axes) -> Grid:
    return Grid([UCB()], env, horizon, axes)  # any learner will do: only the worlds are used


def _sweep_at_rounds(env: Env, rounds: ArrayLike, axes: Axes) -> tuple[Grid, np.ndarray, xr.Coordinates]:
    """Draw 0 under key 0, at the given rounds."""
    if isinstance(rounds, xr.DataArray) and rounds.name != "t":
        raise InputError("A bound takes the whole result, not one of its variables.")
    times = check_numbers("The rounds", rounds, 1, MAX_HORIZON, ndim=(0, 1))
    horizon = int(checkpoint_times(np.atleast_1d(times), [MAX_HORIZON])[-1])
    coords = xr.Dataset(coords={"draw": 0, "t": times.astype(np.int64)}).coords
    return _grid(env, horizon, axes), key_words(0), coords


def _sweep_of_result(env: Env, result: xr.Dataset, axes: Axes) -> tuple[Grid, np.ndarray, xr.Coordinates]:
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
    if isinstance(horizon, dict):
        horizon = over(horizon["name"], _axis_values(horizon))
    grid = _grid(env, horizon, given)
    if json.loads(json.dumps(describe(grid.env))) != settings["env"]:
        raise InputError("The result was simulated on another environment. Pass the env that simulate was given.")
    return grid, key_words(settings["key"]), result.coords


def _axis_values(saved: dict[str, Any]) -> Any:
    """The values of a saved axis, as `over` takes them."""
    if not isinstance(saved["values"], list) or any(isinstance(value, dict) for value in saved["values"]):
        raise InputError(f"The result does not hold the values of {saved['name']!r}. Pass axes= as for simulate.")
    return dict(zip(saved["labels"], saved["values"], strict=True)) if saved["labels"] else saved["values"]


# What the theorems read from an instance. Each reader refuses one that breaks the assumption behind it.


def bounded_bandit(instance: Instance) -> BanditInstance:
    """`instance`, if it is an `Environment`'s and its losses lie in [0, 1]."""
    if not isinstance(instance, BanditInstance):
        raise InputError("it is for an sj.Environment. For sj.Abstention use sj.bounds.ucb_abs.")
    if not instance.bounded:
        raise InputError("it assumes losses in [0, 1].")
    return instance


def stationary_means(instance: BanditInstance) -> np.ndarray:
    """The mean losses, of shape (1, arms), or (awake sets, arms) if they depend on the set."""
    losses = instance.losses
    if not losses.stationary or getattr(instance.availability, "schedule", None) is not None:
        raise InputError("it assumes losses and awake sets that are drawn from one distribution in every round.")
    if instance.comparator not in (None, "mean"):
        raise InputError(f"it bounds regret against the means, not comparator={instance.comparator!r}.")
    state = losses.start(jax.random.key(0))
    return np.array([losses.expected(state, jnp.int32(1), jnp.int32(k)) for k in range(losses.num_sets or 1)], float)


def ranked_means(instance: BanditInstance) -> tuple[np.ndarray, np.ndarray]:
    """The arms from best to worst, and their distinct means."""
    means = stationary_means(instance)
    if np.ptp(means, axis=0).any():
        raise InputError("it assumes that losses do not depend on the awake set. Use sj.bounds.ucb_slg.")
    order = np.argsort(means[0])
    ties = np.flatnonzero(np.diff(means[0, order]) == 0)
    if len(ties):
        first, second = sorted(order[ties[0] : ties[0] + 2])
        raise InputError(f"it needs distinct means, but arms {first} and {second} tie.")
    return order, means[0, order]


def graphs_of(instance: BanditInstance) -> np.ndarray:
    """The edge probabilities, of shape (1, arms, arms), or (awake sets, arms, arms)."""
    if isinstance(instance.graph, GraphProcess):
        raise InputError("nothing is known beforehand of the graphs of a GraphProcess.")
    size = check_count("The number of arms of a bound on a graph", instance.num_arms, high=MAX_DENSE_ARMS)
    return (np.eye(size, dtype=bool) if instance.graph is None else np.asarray(instance.graph)).reshape(-1, size, size)


def check_self_loops(instance: BanditInstance) -> None:
    if instance.graph is not None:
        loops = graphs_of(instance).diagonal(axis1=1, axis2=2) == 1
        if isinstance(instance.availability, Listed):
            loops = loops | ~instance.availability.masks
        if not loops.all():
            raise InputError(f"it assumes that each arm reveals itself, but arm {loops.all(0).argmin()} may not.")


def possible_sets(instance: BanditInstance) -> dict[int, np.ndarray]:
    """The mask of each awake set that has a positive probability, by region."""
    availability = instance.availability
    if isinstance(availability, Everyone):
        return {0: np.ones(instance.num_arms, bool)}
    if isinstance(availability, Listed):
        return {
            region: availability.masks[region]
            for region in np.flatnonzero(np.diff(availability.cumulative, prepend=0)).tolist()
        }
    unsure = np.flatnonzero((availability.chances > 0) & (availability.chances < 1))
    if len(unsure) > MAX_LISTED_ARMS:
        raise InputError(f"it has a term for each of 2^{len(unsure)} awake sets, and the limit is 2^{MAX_LISTED_ARMS}.")
    masks = np.tile(availability.chances == 1, (2 ** len(unsure), 1))
    masks[:, unsure] = np.arange(len(masks))[:, None] >> np.arange(len(unsure)) & 1
    return dict(enumerate(masks))
