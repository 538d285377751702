"""Means over runs, and the ranges around them.

Seeds of one draw share its instance, so with several draws only the draws' means are independent.
"""

import numpy as np
import xarray as xr
from scipy.special import betaincinv, ndtri, stdtrit

from sleepjax.errors import InputError, check_numbers
from sleepjax.results.selection import RUN_DIMS, Quantity, blocks

BANDS = ("interval", "quantile", "sd", None)
# The fields of an estimate. They are not identifiers, so that an axis may be called "mean" or "low".
MEAN, LOW, HIGH, RUNS = "(mean)", "(low)", "(high)", "(runs)"
QUANTILE, HEAVY_TAIL = "(quantile)", "(heavy tail)"
NAN_RUNS, INFINITE_RUNS, CENSORED = "(NaN runs)", "(infinite runs)", "(censored runs)"
# The samples whose mean falls short are those that lack the tail, and so understate the skew. Doubling it gives the
# coverage of a bootstrap-t interval (benchmarks/interval_coverage.py), without resampling at each checkpoint.
SKEW_FACTOR = 2
# A run is an outlier this many interquartile ranges beyond a quartile, as one in a thousand is if the tail is
# exponential. A tail is heavy if its outliers move the mean by HEAVY_SHARE of itself.
OUTLIER_RANGES = 5
HEAVY_SHARE = 0.1


def check_level(level: float, name: str = "level") -> float:
    """`level`, if it is a probability strictly between 0 and 1."""
    if not 0 < check_numbers(name, level, ndim=0) < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, as in 0.95, but is {level!r}.")
    return float(level)


def by_run(values: xr.DataArray) -> xr.DataArray:
    """`values` with `draw` and `seed` as its last two dimensions, and no coordinates along them."""
    along_runs = [name for name, coord in values.coords.items() if {name, *coord.dims} & {*RUN_DIMS}]
    values = values.drop_vars(along_runs)
    return values.expand_dims([dim for dim in RUN_DIMS if dim not in values.dims]).transpose(..., *RUN_DIMS)


def replicates(values: xr.DataArray) -> xr.DataArray:
    """The independent values, along a last dimension `seed`: each draw's mean, or the runs of the only draw.

    Draws and seeds that are mere padding stay NaN.
    """
    values = by_run(values)
    if values.sizes["draw"] == 1:
        return values.isel(draw=0)
    means = values.reduce(_mean, "seed").rename(draw="seed")
    has_one_draw = means.count("seed") == 1
    if not has_one_draw.any():
        return means
    # Where all draws but one are padding, that draw's seeds are the independent values.
    seeds = values.reduce(_mean, "draw")
    length = max(values.sizes[dim] for dim in RUN_DIMS)
    seeds, means = (one.pad(seed=(0, length - one.sizes["seed"])) for one in (seeds, means))
    return seeds.where(has_one_draw, means)


def half_width(samples: np.ndarray, level: float) -> np.ndarray:
    """Half the Student t interval for the mean along the last axis. NaN with fewer than two samples."""
    count = _count(samples)
    return _student(count, level) * _sd(samples) / np.sqrt(np.maximum(count, 1))


def interval_margins(samples: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """How far the mean's interval reaches below and above it: Student's, with more on the side of a skew.

    The addition is the Cornish-Fisher term of the t statistic. Few samples estimate a skew badly, so it at most doubles
    its side, and does not shorten the other.
    """
    count = np.maximum(_count(samples), 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        centred = samples - _mean(samples)[..., None]
        squares = centred**2
        skew = np.nan_to_num(_mean(squares * centred) / _mean(squares) ** 1.5)
    quantile = _student(count, level)
    margin = half_width(samples, level)
    share = SKEW_FACTOR * skew * (2 * quantile**2 + 1) / (6 * np.sqrt(count) * quantile)
    return margin * (1 + np.clip(-share, 0, 1)), margin * (1 + np.clip(share, 0, 1))


def share_interval(samples: np.ndarray, runs: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's interval for a share of `runs`, from its independent `samples` along the last axis.

    Where samples are draws' means, the number of trials is that which explains their variance (Korn and Graubard 1998).
    Runs that all agree say nothing of that variance, so each draw is then one trial. Draws' means can be skewed, so
    their interval is also at least as wide as that of any other mean.
    """
    count, share, tail = _count(samples), _mean(samples), (1 - level) / 2
    with np.errstate(invalid="ignore", divide="ignore"):
        trials = share * (1 - share) * (ndtri(tail) / half_width(samples, level)) ** 2
    trials = np.where(count > 1, np.fmin(np.fmax(trials, count), runs), np.nan)
    hits, misses = trials * share, trials * (1 - share)
    low = np.where(hits == 0, 0, betaincinv(hits, misses + 1, tail))
    high = np.where(misses == 0, 1, betaincinv(hits + 1, misses, 1 - tail))
    below, above = np.where(count < runs, interval_margins(samples, level), 0)
    return np.minimum(low, share - below).clip(0, 1), np.maximum(high, share + above).clip(0, 1)


def unseen_share(count: xr.DataArray, level: float) -> xr.DataArray:
    """How common a kind of run could be, and still be missed by `count` independent ones."""
    return 1 - ((1 - level) / 2) ** (1 / count.where(count > 1))


def _student(count: np.ndarray, level: float) -> np.ndarray:
    return stdtrit(np.maximum(count - 1, 1), (1 + level) / 2)


def over_runs(values: xr.DataArray, level: float, band: str | None = "interval", is_share: bool = False) -> xr.Dataset:
    """The `MEAN` of float64 `values` over runs, the ends `LOW` and `HIGH` of a band, and the number of `RUNS`.

    Runs that are NaN are left out, and counted as `NAN_RUNS`. Where all are, as past a horizon, there is no mean and
    none is counted. The band is NaN where there is no spread to measure.
    """
    values = by_run(values)
    runs = values.values.reshape(*values.shape[:-2], -1)
    independent = replicates(values).values
    mean, count = _mean(independent), _count(runs)
    if band == "quantile":
        low, high = _quantiles(runs, [(1 - level) / 2, (1 + level) / 2])
    elif band == "interval" and is_share:
        low, high = share_interval(independent, count, level)
    elif band == "interval":
        below, above = interval_margins(independent, level)
        low, high = mean - below, mean + above
    else:
        margin = _sd(runs) if band == "sd" else np.nan
        low, high = mean - margin, mean + margin
    fields = {MEAN: mean, LOW: low, HIGH: high, RUNS: count}
    fields |= {NAN_RUNS: np.where(count > 0, runs.shape[-1] - count, 0), INFINITE_RUNS: np.isinf(runs).sum(-1)}
    return xr.Dataset({name: (values.dims[:-2], field) for name, field in fields.items()}, values.coords)


def tails(values: xr.DataArray, quantile: float = 0.99) -> xr.Dataset:
    """A high `QUANTILE` of float64 `values` over runs, and whether their mean rests on a few: a `HEAVY_TAIL`."""
    values = by_run(values)
    runs = values.values.reshape(*values.shape[:-2], -1)
    first, third, high = _quantiles(runs, [0.25, 0.75, quantile])[..., None]
    with np.errstate(invalid="ignore"):
        is_outlier = np.maximum(first - runs, runs - third) > OUTLIER_RANGES * (third - first)
        mean = _mean(runs)
        is_heavy = np.abs(mean - _mean(np.where(is_outlier, np.nan, runs))) > HEAVY_SHARE * np.abs(mean)
    fields = {QUANTILE: high[..., 0], HEAVY_TAIL: is_heavy}
    return xr.Dataset({name: (values.dims[:-2], field) for name, field in fields.items()}, values.coords)


def band_of(result: xr.Dataset, quantity: Quantity, level: float, band: str | None = "interval") -> xr.Dataset:
    """`over_runs` of a quantity, a few checkpoints at a time so that no large float64 copy is made."""
    if "t" not in result.dims:
        return over_runs(quantity.of(result), level, band, quantity.is_share)
    pieces = (result.isel(block) for block in blocks(result, "t"))
    parts = [over_runs(quantity.of(piece), level, band, quantity.is_share) for piece in pieces]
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
            with np.errstate(invalid="ignore"):  # between two infinities
                found = quantile(rows[chosen], levels, axis=1)
            if np.isposinf(rows).any():  # NumPy gives NaN for some quantiles next to an infinity.
                found = np.where(np.isnan(found), quantile(rows[chosen], levels, axis=1, method="higher"), found)
            ends[:, chosen] = found
    return ends.reshape(len(levels), *samples.shape[:-1])
