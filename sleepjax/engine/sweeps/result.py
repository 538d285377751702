"""The result's arrays, which tiles fill in as they finish."""

import json
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sleepjax.engine.sweeps.draws import as_array
from sleepjax.engine.sweeps.grid import NAME, OWN_COORDINATES, Grid
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.engine.sweeps.tiles import Group, Tile
from sleepjax.errors import InputError, readable_bytes
from sleepjax.machine import free_memory
from sleepjax.problems.bandit.changing import Adversarial
from sleepjax.problems.bandit.losses import Losses, Table
from sleepjax.protocol.learner import is_built_in
from sleepjax.protocol.problem import Instance, Metric

if TYPE_CHECKING:
    import xarray as xr


class Variable(NamedTuple):
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    fill: float  # NaN if some runs have no value for some entries


def variables_of(sweep: Sweep) -> dict[str, Variable]:
    """The result's variables. Integers that have gaps, as under a swept horizon, are stored as float64 with NaN."""
    grid, runs = sweep.grid, list({id(run): run for run in sweep.traced}.values())
    sizes = {"learner": len(grid.learners), **{name: len(coords) for name, coords in grid.coords.items()}}
    sizes |= {"draw": len(sweep.draws), "seed": len(sweep.seeds), "t": len(sweep.times)}
    cut_short = len({world.horizon for world in grid.worlds}) > 1
    names = sorted(
        {name for run in runs for name in run.readings}, key=lambda one: (one not in ("loss", "regret"), one)
    )
    if "abstained" in names and not _has_metric(sweep, "abstained"):
        _check_cost_axis(grid)
    variables = {}
    for name in names:
        if name in grid.coords:
            raise InputError(f"An axis named {name!r} would shadow the recorded variable. Choose another name.")
        if name in (*OWN_COORDINATES, "cost") or not NAME.fullmatch(name):
            raise InputError(f"A result cannot hold a variable named {name!r}. Rename the diagnostic or metric.")
        found = [(run.readings[name], run.num_arms) for run in runs if name in run.readings]
        if len({one.ndim for one, _ in found}) > 1:
            raise InputError(f"The learners' {name!r} cannot be recorded together: they differ in their dimensions.")
        if all(arms and one.shape == (arms,) for one, arms in found):
            extra = {"arm": max(run.num_arms for run in runs)}
        else:
            lengths = zip(*(one.shape for one, _ in found), strict=True)
            extra = {f"{name}_{axis}": max(along) for axis, along in enumerate(lengths)}
        if taken := extra.keys() & {*grid.coords, *names}:
            raise InputError(f"The name {taken.pop()!r} is needed for a dimension of {name!r}. Choose another.")
        own, dtype = sizes | extra, np.result_type(*(one.dtype for one, _ in found))
        gaps = cut_short or len(found) < len(runs) or any(one.shape != tuple(extra.values()) for one, _ in found)
        dtype = np.dtype(np.float64) if gaps and dtype.kind != "f" else dtype
        variables[name] = Variable(tuple(own), tuple(own.values()), dtype, np.nan if gaps else 0)
    return variables


def _has_metric(sweep: Sweep, name: str) -> bool:
    return any(isinstance(one, Metric) and one.name == name for one in sweep.record)


def _check_cost_axis(grid: Grid) -> None:
    """Rates are worked out from the coordinate `cost`, so numbers under that name must be the costs of abstaining."""
    for world in grid.worlds if "cost" in grid.coords and grid.coords["cost"].dtype.kind in "iuf" else ():
        cost, shown = getattr(world.env, "cost", []), grid.coords["cost"][world.point.get("cost", 0)]
        if np.ndim(cost) == 0 and "cost" in world.point and not np.isclose(shown, cost, rtol=1e-6, atol=0):
            raise InputError(
                f"The axis 'cost' shows {shown:g} where abstaining costs {cost:g}. "
                "Give all its uses the same costs, or give it another name."
            )


def _kind_of_rounds(instance: Instance) -> str:
    """Whether runs meet "fresh" losses, or fixed data in one of `rows.ORDERS`. Of a user's own code it is not known."""
    losses = getattr(instance, "losses", None)
    if not is_built_in(instance) or (isinstance(losses, Losses) and not is_built_in(losses)):
        return ""
    if not isinstance(losses, Losses):
        return getattr(instance, "order", "")
    return "given" if isinstance(losses, Table | Adversarial) else getattr(losses, "order", "fresh")


def result_bytes(variables: dict[str, Variable]) -> int:
    return sum(math.prod(one.shape) * one.dtype.itemsize for one in variables.values())


def fits_in_memory(size: int) -> bool:
    return size <= 2**26 or size <= 0.8 * free_memory()


def check_result_fits(variables: dict[str, Variable]) -> None:
    size, shape = result_bytes(variables), variables["loss"].shape
    if not fits_in_memory(size):
        raise InputError(
            f"The result would take {readable_bytes(size)}, but {readable_bytes(free_memory())} of memory is free. "
            f"It has {math.prod(shape[:-1]):,} runs x {shape[-1]:,} checkpoints. "
            "Use fewer checkpoints, seeds or draws, record less, or cut the sweep into shards."
        )


class Result:
    """Tiles hold different runs, so threads may add them at once.

    Attributes:
        widths, comparators: of the tiles so far.
        checksum: of the draws so far, if they are `checked`.
    """

    def __init__(self, sweep: Sweep, checked: bool) -> None:
        self.sweep, self.variables = sweep, variables_of(sweep)
        self.arrays = {
            name: np.full(one.shape, one.fill, one.dtype) if one.fill else np.zeros(one.shape, one.dtype)
            for name, one in self.variables.items()
        }
        self.widths: dict[str, set[int]] = {label: set() for label in sweep.grid.learners}
        self.comparators = dict.fromkeys(run.comparator for run in sweep.traced)
        self.checksum = 0 if checked else None

    def expect(self, groups: list[Group], checksum: int) -> None:
        """Note what the result must say of these groups, whichever host runs them."""
        self.checksum = None if self.checksum is None else self.checksum + checksum
        for group in groups:
            self.widths[group.label].add(group.lanes.width)
            self.comparators[group.run.comparator] = None

    def add(self, tile: Tile, chunks: tuple[dict[str, np.ndarray], ...]) -> None:
        """Store a finished tile. A run is repeated along the axes that do not touch it."""
        grid, parts = self.sweep.grid, list(tile.parts())
        learner = list(grid.learners).index(tile.group.label)
        for name in chunks[0]:
            values = np.concatenate([chunk[name] for chunk in chunks], axis=1) if len(chunks) > 1 else chunks[0][name]
            filled = [slice(length) for length in values.shape[1:]]  # Other runs may be longer, or have more arms.
            done = 0
            for pair, draws, rows, seeds in parts:
                point = [grid.pairs[pair].point.get(axis, slice(None)) for axis in grid.coords]
                at_point = self.arrays[name][learner, *point]
                at_point[..., draws.places[rows], seeds, *filled] = values[done : done + len(rows)]
                done += len(rows)

    def dataset(self, attrs: dict[str, Any]) -> "xr.Dataset":
        import xarray as xr

        sweep = self.sweep
        coords: dict[str, Any] = {"learner": list(sweep.grid.learners), **sweep.grid.coords}
        coords |= {"draw": as_array(sweep.draws), "seed": as_array(sweep.seeds), "t": sweep.times.astype(np.int64)}
        for count in {variable.shape[-1] for variable in self.variables.values() if variable.dims[-1] == "arm"}:
            coords["arm"] = np.arange(count)
            given = (getattr(world.env, "arm_names", None) for world in sweep.grid.worlds)
            names = {() if one is None else tuple(map(str, one)) for one in given}
            if len(names) == 1 and names != {()}:
                coords["arm_name"] = "arm", list(*names)
        abstains = "abstained" in self.arrays and not _has_metric(sweep, "abstained")
        if abstains and "cost" not in coords and (costs := self._costs()) is not None:
            coords["cost"] = costs
        data = {name: (self.variables[name].dims, array) for name, array in self.arrays.items()}
        result = xr.Dataset(data, coords, attrs)
        for name, own_attrs in sweep.grid.coordinate_attrs().items():
            result[name].attrs.update(own_attrs)
        digests = json.loads(attrs.get("digests", "{}")).get("metrics", {})
        for metric in (one for one in sweep.record if isinstance(one, Metric)):
            result[metric.name].attrs.update(metric=metric.name, best=metric.best, digest=digests[metric.name])
        if "optimal_plays" in result:
            result["optimal_plays"].attrs.update(metric="optimal_plays", best="max")
        if "correct" in result and "correct" in sweep.record:
            result["correct"].attrs.update(best="max")
        pairs = zip(sweep.grid.pairs, sweep.traced, strict=True)
        if stopping := dict.fromkeys(pair.label for pair, run in pairs if run.can_stop):
            result["learner"].attrs.update(stopping=json.dumps(list(stopping)))
        if all(kinds := sorted({_kind_of_rounds(instance) for instance in sweep.drawer.first})):
            result["seed"].attrs.update(rounds=" ".join(kinds))
        return result

    def _costs(self) -> tuple[list[str], np.ndarray] | None:
        """The cost of abstaining, along whichever axes change it."""
        grid = self.sweep.grid
        if not all(np.ndim(getattr(world.env, "cost", [])) == 0 for world in grid.worlds):
            return None
        names = list(grid.worlds[0].point)
        costs = np.array([float(world.env.cost) for world in grid.worlds]).reshape([len(grid.coords[n]) for n in names])
        changing = [bool(np.ptp(costs, axis).any()) for axis in range(costs.ndim)]
        dims = [name for name, changes in zip(names, changing, strict=True) if changes]
        return dims, costs[tuple(slice(None) if changes else 0 for changes in changing)]
