"""Reading a result, whole or cut down by `sel`: its dimensions, its final values and its quantities by name.

A result is an `xarray.Dataset` over (learner, *swept axes, draw, seed, t), and `arm` too for some variables.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

import numpy as np
import xarray as xr

from sleepjax.errors import InputError, unknown_name
from sleepjax.protocol.problem import DIRECTIONS

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)

RUN_DIMS = ("draw", "seed")
BLOCK_SIZE = 2**20  # how many numbers are converted to float64 at a time


def as_result(result: object) -> xr.Dataset:
    """`result` as a Dataset with `t` in order and each run once, if it is a result or one of its variables."""
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name="(unnamed)" if result.name is None else result.name)
    if not isinstance(result, xr.Dataset):
        raise InputError(f"Expected a result of simulate (an xarray Dataset), not {type(result).__name__}.")
    for dim, size in result.sizes.items():
        if size == 0:
            raise InputError(f"The result is empty: the selection left nothing along {dim!r}.")
    if not result.data_vars:
        raise InputError("The result has no variables.")
    for dim in RUN_DIMS:
        if dim in result.indexes and not result.indexes[dim].is_unique:
            result = _without_repeated_runs(result, dim)
    if "t" in result.indexes and not result.indexes["t"].is_monotonic_increasing:
        return result.sortby("t")
    return result


def _without_repeated_runs(result: xr.Dataset, dim: str) -> xr.Dataset:
    """`result` without the repeats along `dim` that `xr.concat` leaves. A repeat fills the gaps in its first copy."""
    repeated = result.indexes[dim].duplicated()
    once = result.isel({dim: ~repeated})
    rest = result.isel({dim: repeated})
    while rest.sizes[dim]:
        repeated = rest.indexes[dim].duplicated()
        again = rest.isel({dim: ~repeated})
        rest = rest.isel({dim: repeated})
        places = {dim: once.indexes[dim].get_indexer(again.indexes[dim])}
        for name in [name for name, values in result.data_vars.items() if dim in values.dims]:
            old, new = once[name].variable[places], again[name].variable
            if (clash := (old != new) & old.notnull() & new.notnull()).any():
                index = again[dim].values[clash.any([one for one in clash.dims if one != dim]).values][0]
                raise InputError(
                    f"The result holds {dim} {index} twice, with different values of {name!r}. Join results with "
                    f"sj.merge, which checks their settings; or, if these are independent runs, renumber {dim!r}."
                )
            once[name].variable[places] = old.fillna(new)
    return once


def with_learners(result: xr.Dataset) -> xr.Dataset:
    """`result` with `learner` as a dimension. If the label is lost, it is blank."""
    if "learner" in result.dims:
        return result
    return result.expand_dims("learner" if "learner" in result.coords else {"learner": [""]})


def axes_of(data: xr.Dataset | xr.DataArray) -> list[str]:
    """The dimensions that tell experiments apart: `learner` and the swept axes."""
    return [str(dim) for dim in data.dims if dim not in (*RUN_DIMS, "t")]


def with_axis(result: xr.Dataset, name: str) -> xr.Dataset:
    """`result` with `name` as a dimension. It may be a scalar left by `sel`, or lie along another axis."""
    if name in result.dims:
        return result
    if name not in result.coords or result[name].ndim > 1:
        raise unknown_name("axis", name, axes_of(result))
    return result.swap_dims({result[name].dims[0]: name}) if result[name].ndim else result.expand_dims(name)


def is_numeric(values: xr.DataArray) -> bool:
    """Whether a coordinate holds numbers rather than names."""
    return values.dtype.kind in "iuf"


def blocks(data: xr.Dataset | xr.DataArray, dim: str) -> Iterator[dict[Hashable, slice]]:
    """Indexers that cut `data` along `dim` into pieces of about `BLOCK_SIZE` numbers."""
    length = data.sizes[dim]
    step = max(1, BLOCK_SIZE * length // int(np.prod(list(data.sizes.values()))))
    for start in range(0, length, step):
        yield {dim: slice(start, start + step)}


def final(result: Labelled) -> Labelled:
    """Every run's values at its last checkpoint, which differs from point to point when the horizon is swept.

    Args:
        result: a result of `simulate`, or one variable of it.

    Returns:
        The same without the dimension `t`. The coordinate `t` says where each value was read. Values past a point's
        own horizon are NaN in a result, so use this rather than `isel(t=-1)`.

    >>> regret = xr.DataArray([[1.0, np.nan], [2.0, 5.0]], {"horizon": [10, 99], "t": [10, 99]})
    >>> final(regret).values
    array([1., 5.])
    """
    data = as_result(result)
    if "t" in data.dims:
        last = _last_checkpoint(data)
        data = data.isel(t=last if last.ndim else int(last))
    if isinstance(result, xr.Dataset):
        return data
    return next(iter(data.data_vars.values())).rename(result.name)


def _last_checkpoint(result: xr.Dataset) -> xr.Variable:
    """The position in `t` of each point's horizon, over only the axes along which it changes."""
    timed = [name for name, values in result.data_vars.items() if "t" in values.dims]
    # A diagnostic can be NaN before the horizon, so the totals decide wherever they are present.
    names = [name for name in ("loss", "regret") if name in timed][:1] or timed
    reached = xr.Variable("t", np.zeros(result.sizes["t"], bool))
    for name in names:
        values = result[name].variable
        reached = reached | values.notnull().any([dim for dim in (*RUN_DIMS, "arm") if dim in values.dims])
    last = reached.reduce(_last_true, "t")
    for dim in last.dims:
        if (last == last.isel({dim: 0})).all():
            last = last.isel({dim: 0})
    return last


def _last_true(flags: np.ndarray, axis: int) -> np.ndarray:
    return flags.shape[axis] - 1 - np.flip(flags, axis).argmax(axis)


# The variables that add up over rounds, and their names in figures and tables.
TOTALS = {
    "regret": "Regret",
    "loss": "Cumulative loss",
    "abstained": "Rounds abstained",
    "expert_regret": "Regret against the best expert",
    "pulls": "Pulls",
    "observations": "Observations",
}
# Which way is better. Of pulls, observations and diagnostics, neither is.
BEST = dict.fromkeys(("regret", "loss", "abstained", "expert_regret"), "min") | {"optimal_plays": "max"}


@dataclasses.dataclass(frozen=True)
class Quantity:
    """What a user may ask for by name: a `formula` of the variables and coordinates named in `inputs`.

    `best` is "min" if less is better, "max" if more is, and None if that is not known.
    """

    label: str
    inputs: tuple[str, ...]
    formula: Callable[..., xr.DataArray] = lambda values: values
    best: str | None = None

    @property
    def is_rate(self) -> bool:
        """Whether it is measured per round."""
        return "t" in self.inputs

    def of(self, result: xr.Dataset) -> xr.DataArray:
        """Its values in float64."""
        return self.formula(*(result[name].astype(float) for name in self.inputs))

    def source(self, result: xr.Dataset) -> xr.Dataset:
        """`result` with only the variables that the formula reads, and those from which `final` finds the horizon."""
        return result[[name for name in result.data_vars if name in (*self.inputs, "loss", "regret")]]


def _per_round(total: xr.DataArray, t: xr.DataArray) -> xr.DataArray:
    return total / t


def _error(loss: xr.DataArray, abstained: xr.DataArray, t: xr.DataArray, cost: xr.DataArray) -> xr.DataArray:
    """The mean loss on the rounds with a prediction. NaN for a run that has made none."""
    return (loss - cost * abstained) / (t - abstained).where(abstained < t)


RATES = {
    f"{name}_per_round": Quantity(f"{label} per round", (name, "t"), _per_round, BEST.get(name))
    for name, label in TOTALS.items()
} | {
    "loss_per_round": Quantity("Loss per round", ("loss", "t"), _per_round, "min"),
    "fraction_abstained": Quantity("Fraction abstained", ("abstained", "t"), _per_round, "min"),
    "coverage": Quantity("Coverage", ("abstained", "t"), lambda abstained, t: 1 - abstained / t, "max"),
    "error": Quantity("Error when predicting", ("loss", "abstained", "t", "cost"), _error, "min"),
}


def quantities(result: xr.Dataset) -> dict[str, Quantity]:
    """Everything that `result` can give, by name."""
    recorded = {str(name): _recorded(str(name), values) for name, values in result.data_vars.items()}
    rates = {name: rate for name, rate in RATES.items() if all(part in result.variables for part in rate.inputs)}
    return recorded | {name: rate for name, rate in rates.items() if name not in recorded}


def _recorded(name: str, values: xr.DataArray) -> Quantity:
    # Arithmetic may hand a metric's attributes on to another variable, of which they need not be true.
    is_own = values.attrs.get("metric", name) == name and values.attrs.get("best") in DIRECTIONS
    best = values.attrs["best"] if is_own else BEST.get(name)
    return Quantity(TOTALS.get(name, name.replace("_", " ").capitalize()), (name,), best=best)


def quantity(result: xr.Dataset, name: str) -> Quantity:
    """The quantity called `name`, or an error that says why `result` cannot give it."""
    known = quantities(result)
    if isinstance(name, str) and name in known:
        return known[name]
    if isinstance(name, str) and name in RATES:
        missing = " and ".join(repr(part) for part in RATES[name].inputs if part not in result.variables)
        raise InputError(f"{name!r} needs {missing}, which this result does not have.")
    raise unknown_name("variable", name, known)
