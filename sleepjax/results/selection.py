"""Reading a result, whole or cut down by `sel`: its dimensions, its final values and its quantities by name.

A result is an `xarray.Dataset` over (learner, *swept axes, draw, seed, t), and `arm` too for some variables.
"""

import dataclasses
import json
from collections.abc import Callable, Hashable, Iterator
from operator import truediv
from typing import TypeVar

import numpy as np
import xarray as xr

from sleepjax.errors import InputError, unknown_name
from sleepjax.protocol.problem import DIRECTIONS
from sleepjax.results.labels import stopping_learners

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
        own horizon are NaN in a result, so use this rather than `isel(t=-1)`. The `stopping_time` of a run that met
        the cap stays infinite.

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
    last = result.sizes["t"] - 1 - reached.isel(t=slice(None, None, -1)).reduce(np.argmax, "t")
    for dim in last.dims:
        if (last == last.isel({dim: 0})).all():
            last = last.isel({dim: 0})
    return last


# The variables that add up over rounds, and their names in figures and tables.
TOTALS = {
    "regret": "Regret",
    "loss": "Cumulative loss",
    "abstained": "Rounds abstained",
    "expert_regret": "Regret against the best expert",
    "pulls": "Pulls",
    "observations": "Observations",
}
# Other built-in variables. A user's names are shown as they were typed.
LABELS = TOTALS | {
    "optimal_plays": "Optimal plays",
    "true_means": "True means",
    "action": "Action",
    "stopping_time": "Stopping time",
    "correct": "Share correct",
    "simple_regret": "Simple regret",
}
ANSWERS = ("stopping_time", "correct", "simple_regret")  # of a run as a whole, rather than sums over its rounds
# Which way is better. Of pulls, observations and diagnostics, neither is.
BEST = dict.fromkeys(("regret", "loss", "abstained", "expert_regret", "stopping_time", "simple_regret"), "min")
BEST |= dict.fromkeys(("optimal_plays", "correct"), "max")


@dataclasses.dataclass(frozen=True)
class Quantity:
    """What a user may ask for by name: a `formula` of the variables and coordinates named in `inputs`.

    Attributes:
        best: "min" if less is better, "max" if more is, and None if that is not known.
        is_share: whether each run's value is 0 or 1.
        is_capped: whether a run that has not stopped counts as stopping now, which makes its value a lower bound.
        awaits_stop: whether the value is unfinished in a run that has not stopped.
    """

    label: str
    inputs: tuple[str, ...]
    formula: Callable[..., xr.DataArray] = lambda values: values
    best: str | None = None
    is_share: bool = False
    is_capped: bool = False
    awaits_stop: bool = True

    @property
    def is_rate(self) -> bool:
        """Whether it is measured per round."""
        return "t" in self.inputs and not self.is_capped

    def of(self, result: xr.Dataset) -> xr.DataArray:
        """Its values in float64. The input `t` stands for the rounds that each run has played."""
        inputs = (_rounds_played(result) if name == "t" else result[name] for name in self.inputs)
        return self.formula(*(values.astype(float) for values in inputs))

    def source(self, result: xr.Dataset) -> xr.Dataset:
        """`result` with only the variables that the formula reads, and those that show where runs end."""
        return result[[name for name in result.data_vars if name in (*self.inputs, "loss", "regret", "stopping_time")]]


def has_built_in(result: xr.Dataset, name: str) -> bool:
    """Whether `result` has the variable `name`, and it is not a user's `Metric` of that name."""
    if name not in result.data_vars:
        return False
    # The variable's attributes survive renaming and selecting it, and the result's survive arithmetic.
    metrics = json.loads(result.attrs.get("digests", "{}")).get("metrics", {})
    return name not in metrics and not (result[name].attrs.get("metric") == name and "digest" in result[name].attrs)


def has_stopping_times(result: xr.Dataset) -> bool:
    """Whether `result` says when its runs stopped."""
    return has_built_in(result, "stopping_time")


def lacks_stopping_times(result: xr.Dataset) -> bool:
    """Whether some of its runs may have stopped, and it does not say when."""
    return bool(stopping_learners(result)) and not has_stopping_times(result)


def _rounds_played(result: xr.Dataset) -> xr.DataArray:
    t = result["t"].astype(float)
    return xr.ufuncs.fmin(result["stopping_time"], t) if has_stopping_times(result) else t


def _error(loss: xr.DataArray, abstained: xr.DataArray, t: xr.DataArray, cost: xr.DataArray) -> xr.DataArray:
    """The mean loss on the rounds with a prediction. NaN for a run that has made none."""
    return (loss - cost * abstained) / (t - abstained).where(abstained < t)


def _stopped(time: xr.DataArray) -> xr.DataArray:
    return xr.ufuncs.isfinite(time).where(time.notnull()).astype(float)


DERIVED = {
    f"{name}_per_round": Quantity(f"{label} per round", (name, "t"), truediv, BEST.get(name))
    for name, label in TOTALS.items()
} | {
    "loss_per_round": Quantity("Loss per round", ("loss", "t"), truediv, "min"),
    "fraction_abstained": Quantity("Fraction abstained", ("abstained", "t"), truediv, "min"),
    "coverage": Quantity("Coverage", ("abstained", "t"), lambda abstained, t: 1 - abstained / t, "max"),
    "error": Quantity("Error when predicting", ("loss", "abstained", "t", "cost"), _error, "min"),
    "stopped": Quantity("Share of runs stopped", ("stopping_time",), _stopped, "max", is_share=True, awaits_stop=False),
}


def quantities(result: xr.Dataset) -> dict[str, Quantity]:
    """Everything that `result` can give, by name."""
    recorded = {str(name): _recorded(result, str(name)) for name in result.data_vars}
    return recorded | {name: one for name, one in DERIVED.items() if name not in recorded and not _lacks(result, one)}


def _lacks(result: xr.Dataset, derived: Quantity) -> list[str]:
    needed = [*derived.inputs, *(["stopping_time"] if derived.is_rate and lacks_stopping_times(result) else [])]
    return [name for name in needed if name not in result.coords and not has_built_in(result, name)]


def _recorded(result: xr.Dataset, name: str) -> Quantity:
    values = result[name]
    # Arithmetic may hand a metric's attributes on to another variable, of which they need not be true.
    is_own = values.attrs.get("metric", name) == name and values.attrs.get("best") in DIRECTIONS
    best = values.attrs["best"] if is_own else BEST.get(name)
    if not has_built_in(result, name):
        return Quantity(name, (name,), best=best)
    # A user may have rescaled these two, after which they are no longer rounds, or zeros and ones.
    if name == "stopping_time" and "t" in result.coords and values.equals(values.round()):
        return Quantity(LABELS[name], (name, "t"), xr.ufuncs.minimum, best, is_capped=True)
    is_share = name == "correct" and bool(values.fillna(0).isin([0, 1]).all())
    return Quantity(LABELS.get(name, name), (name,), best=best, is_share=is_share)


def default_variable(result: xr.Dataset) -> str:
    """What is shown unless the user says otherwise: regret; the loss, in a game without it; or the only variable."""
    if len(result.data_vars) == 1:
        return str(next(iter(result.data_vars)))
    return "loss" if "loss" in result.data_vars and "regret" not in result.data_vars else "regret"


def quantity(result: xr.Dataset, name: str) -> Quantity:
    """The quantity called `name`, or an error that says why `result` cannot give it."""
    known = quantities(result)
    if isinstance(name, str) and name in known:
        return known[name]
    if name in ("regret", "regret_per_round") and "loss" in known and "regret" not in known:
        raise InputError(
            "This result has no regret: a game with its own outcome has one only if it gives Outcome(regret=). "
            'Ask for "loss" or "loss_per_round".'
        )
    if isinstance(name, str) and name in DERIVED:
        missing = _lacks(result, DERIVED[name])
        if metrics := [part for part in missing if part in result.data_vars]:
            raise InputError(f"{name!r} needs the built-in {metrics[0]!r}, but here that is the name of a Metric.")
        raise InputError(f"{name!r} needs {' and '.join(map(repr, missing))}, which this result does not have.")
    if name in ANSWERS:
        raise InputError(f"This result has no {name!r}. Give simulate record=[{name!r}].")
    raise unknown_name("variable", name, known)
