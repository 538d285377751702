"""Means over runs, and the ranges around them.

Seeds of one draw share its instance, so with several draws only the draws' means are independent.
"""

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from sleepjax.errors import InputError, check_numbers
from sleepjax.results.quantities import Quantity
from sleepjax.results.selection import RUN_DIMS, blocks

BANDS = ("interval", "quantile", "sd", None)
# The fields of an estimate. They are not identifiers, so that an axis may be called "mean" or "low".
MEAN, LOW, HIGH, RUNS = "(mean)", "(low)", "(high)", "(runs)"


def check_level(level: float) -> float:
    """`level`, if it is a probability strictly between 0 and 1."""
    if not 0 < check_numbers("level", level, ndim=0) < 1:
        raise InputError(f"level must lie strictly between 0 and 1, as in 0.95, but is {level!r}.")
    return float(level)


def by_run(values: xr.DataArray) -> xr.DataArray:
    """`values` with `draw` and `seed` as its last two dimensions, and no coordinates along them."""
    along_runs = [name for name, coord in values.coords.items() if {name, *coord.dims} & {*RUN_DIMS}]
    values = values.drop_vars(along_runs)
    return values.expand_dims([dim for dim in RUN_DIMS if dim not in values.dims]).transpose(..., *RUN_DIMS)


def replicates(values: xr.DataArray) -> xr.DataArray:
    """The independent values, along a last dimension `seed`: each draw's mean, or the runs of the only draw."""
    values = by_run(values)
    if values.sizes["draw"] == 1:
        return values.isel(draw=0)
    return values.reduce(_mean, "seed").rename(draw="seed")


def half_width(samples: np.ndarray, level: float) -> np.ndarray:
    """Half the Student t interval for the mean along the last axis. NaN with fewer than two samples."""
    count = _count(samples)
    return stdtrit(np.maximum(count - 1, 1), (1 + level) / 2) * _sd(samples) / np.sqrt(np.maximum(count, 1))


def over_runs(values: xr.DataArray, level: float, band: str | None = "interval") -> xr.Dataset:
    """The `MEAN` of float64 `values` over runs, the ends `LOW` and `HIGH` of a band, and the number of `RUNS`.

    Runs that are NaN are left out. The band is NaN where there is no spread to measure.
    """
    values = by_run(values)
    runs = values.values.reshape(*values.shape[:-2], -1)
    independent = replicates(values).values
    mean = _mean(independent)
    if band == "quantile":
        low, high = _quantiles(runs, [(1 - level) / 2, (1 + level) / 2])
    else:
        reach = half_width(independent, level) if band == "interval" else _sd(runs) if band == "sd" else np.nan
        low, high = mean - reach, mean + reach
    fields = {MEAN: mean, LOW: low, HIGH: high, RUNS: _count(runs)}
    return xr.Dataset({name: (values.dims[:-2], field) for name, field in fields.items()}, values.coords)


def measure(result: xr.Dataset, quantity: Quantity, level: float, band: str | None = "interval") -> xr.Dataset:
    """`over_runs` of a quantity, a few checkpoints at a time so that no large float64 copy is made."""
    if "t" not in result.dims:
        return over_runs(quantity.of(result), level, band)
    parts = [over_runs(quantity.of(result.isel(block)), level, band) for block in blocks(result, "t")]
    if "t" not in parts[0].dims:
        return parts[0].expand_dims(t=result["t"].values)
    return xr.concat(parts, "t", data_vars="all", coords="minimal", compat="override", join="override")


# NumPy's own nan-functions warn at every empty slice, and those are ordinary here: past a horizon, or a single run.


def _count(samples: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.sum(~np.isnan(samples), axis)


def _mean(samples: np.ndarray, axis: int = -1) -> np.ndarray:
    count = _count(samples, axis)
    return np.nansum(samples, axis) / np.where(count > 0, count, np.nan)


def _sd(samples: np.ndarray) -> np.ndarray:
    count = _count(samples)
    with np.errstate(invalid="ignore"):
        mean = _mean(samples)
        squares = np.nansum((samples - mean[..., None]) ** 2, -1)
    return np.sqrt(squares / np.where((count > 1) & np.isfinite(mean), count - 1, np.nan))


def _quantiles(samples: np.ndarray, levels: list[float]) -> np.ndarray:
    rows = samples.reshape(-1, samples.shape[-1])
    count = _count(rows)
    ends = np.full((len(levels), len(rows)), np.nan)
    for chosen, quantile in ((count == rows.shape[1], np.quantile), (count < rows.shape[1], np.nanquantile)):
        chosen = chosen & (count > 1)
        if chosen.any():
            ends[:, chosen] = quantile(rows[chosen], levels, axis=1)
    return ends.reshape(len(levels), *samples.shape[:-1])
