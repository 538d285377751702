"""What a plot shows: the numbers for each series, and the marks that suit its x axis."""

import dataclasses
import math
from collections.abc import Collection

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, NullLocator

from sleepjax.errors import InputError, unknown_name
from sleepjax.plots.style import Style, set_name_ticks
from sleepjax.results.labels import coordinate_values, value_text
from sleepjax.results.remarks import censored_runs
from sleepjax.results.selection import (
    DERIVED,
    RUN_DIMS,
    Quantity,
    axes_of,
    final,
    has_stopping_times,
    is_numeric,
    quantities,
    quantity,
    with_axis,
    with_learners,
)
from sleepjax.results.statistics import CENSORED, HIGH, INFINITE_RUNS, LOW, MEAN, NAN_RUNS, band_of, by_run

MAX_BAND_POINTS = 2_000
MAX_DOTS = 200


@dataclasses.dataclass(frozen=True)
class Chart:
    """What is drawn against what.

    Attributes:
        data: the result, with only the variables that are needed; final values, unless `along` is "t".
        x: a second quantity for the x axis, such as coverage. If None, the x axis shows the values of `along`.
        along: the dimension that each series runs along.
        is_distribution: whether single runs are drawn rather than means.
    """

    data: xr.Dataset
    y: Quantity
    x: Quantity | None
    along: str
    is_distribution: bool

    @property
    def is_categorical(self) -> bool:
        """Whether the x axis holds names at the positions 0, 1, ..."""
        return self.x is None and (self.is_distribution or not is_numeric(self.data[self.along]))

    @property
    def has_lower_bounds(self) -> bool:
        """Whether it shows stopping times, which are too low where runs are censored."""
        return self.y.is_capped or (self.x is not None and self.x.is_capped)

    @property
    def x_label(self) -> str:
        return self.x.label if self.x else {"t": "Round t", "learner": ""}.get(self.along, self.along)

    @property
    def y_label(self) -> str:
        return "min(stopping time, t)" if self.y.is_capped and self.along == "t" else self.y.label

    def log_x(self, asked: bool | None) -> bool:
        """Whether the x axis is logarithmic: by default for rates, runs that stop, and values that grow by factors."""
        if self.is_categorical and asked:
            raise InputError(f"logx needs numbers on the x axis, but this plot shows {self.along!r} as names.")
        if self.is_categorical or self.x:
            return bool(asked)
        values = np.unique(self.data[self.along].values).astype(float)
        if asked and values[0] <= 0:
            raise InputError(f"logx would hide {self.along} = {values[0]:g}. Leave that value out with result.sel.")
        if asked is not None:
            return asked
        if self.along == "t":
            return self.y.is_rate or has_stopping_times(self.data)
        if len(values) < 3 or values[0] <= 0 or not 16 <= values[-1] / values[0] < np.inf:
            return False
        # The scale on which the values are more evenly spaced.
        steps, log_steps = np.diff(values), np.diff(np.log(values))
        return bool(log_steps.max() / log_steps.mean() < steps.max() / steps.mean())

    def numbers(self, level: float, band: str | None) -> xr.Dataset:
        """The fields of `over_runs` for all panels and series, and those of `x` with the prefix "x_".

        For a distribution, `MEAN` holds the single runs. `CENSORED` counts runs at their last checkpoint.
        """
        numbers = band_of(self.data, self.y, level, None if self.is_distribution else band)
        if self.is_distribution:
            numbers[MEAN] = by_run(self.y.of(self.data))
        if self.x:
            numbers = numbers.assign({f"x_{k}": v for k, v in band_of(self.data, self.x, level, band).items()})
            for name in (NAN_RUNS, INFINITE_RUNS):
                numbers[name] = xr.ufuncs.maximum(numbers[name], numbers[f"x_{name}"])
        censored = censored_runs(final(self.data), self.x if self.x and self.x.awaits_stop else self.y)
        if self.along == "t" and "t" in censored.coords:
            censored = censored.drop_vars("t").where(self.data["t"] == censored["t"].variable, 0)
        numbers[CENSORED] = censored.variable
        return numbers.expand_dims(
            {dim: self.data[dim].values for dim in axes_of(self.data) if dim not in numbers.dims}
        )

    def draw(self, ax: Axes, numbers: xr.Dataset, style: Style, slot: int, slots: int) -> Artist:
        """Draw one series, which is number `slot` of the `slots` that stand side by side at each name."""
        if self.has_lower_bounds and (is_bound := numbers[CENSORED].values > 0).any():
            heights = numbers[MEAN].max([dim for dim in RUN_DIMS if dim in numbers.dims]).values
            places = numbers[f"x_{MEAN}"].values if self.x else self._positions(slot, slots)
            ax.scatter(places[is_bound], heights[is_bound], 45, "white", marker="^", edgecolors=style.color, zorder=3)
        if self.x:
            numbers = numbers.sortby(self.along) if is_numeric(numbers[self.along]) else numbers
            x = xr.Dataset({name: numbers[f"x_{name}"] for name in (MEAN, LOW, HIGH)})
            return _draw_points(ax, x, numbers, style, joined=True)
        positions = self._positions(slot, slots)
        if self.is_distribution:
            runs = numbers[MEAN].transpose(self.along, ...).values.reshape(len(positions), -1)
            return _draw_distributions(ax, positions, runs, style, width=0.8 * self._width(slots))
        if self.is_categorical or len(positions) == 1:
            return _draw_points(ax, positions, numbers, style, joined=False)
        return _draw_curve(ax, positions, numbers, style, marked=self.along != "t" and len(positions) <= 40)

    def _positions(self, slot: int, slots: int) -> np.ndarray:
        """Where a series' points stand on the x axis."""
        values = self.data[self.along].values
        if not self.is_categorical:
            return values
        return np.arange(len(values)) + (slot - (slots - 1) / 2) * self._width(slots)

    def _width(self, slots: int) -> float:
        return (0.8 if self.is_distribution else 0.6) / slots

    def set_ticks(self, ax: Axes) -> None:
        """Put names or short numbers on the x axis."""
        values = self.data[self.along].values
        if self.is_categorical:
            set_name_ticks(ax, coordinate_values(self.data, self.along))
        elif self.x is None and ax.get_xscale() == "linear" and values.dtype.kind in "iu":
            ax.locator_params(axis="x", integer=True)
            if values.max() >= 10_000:
                ax.xaxis.set_major_formatter(EngFormatter(sep="", usetex=False, useMathText=False))
        elif self.x is None and ax.get_xscale() == "log" and self.along != "t" and values.max() < 100 * values.min():
            # Within two decades the powers of ten are too few to read by.
            ticks = np.unique(values)[:: math.ceil(len(values) / 6)]
            ax.set_xticks(ticks, [value_text(tick) for tick in ticks])
            ax.xaxis.set_minor_locator(NullLocator())


def choose_chart(result: xr.Dataset, y: str, x: str, is_distribution: bool, placed: Collection[str | None]) -> Chart:
    """The chart of `y` against `x`. Unless `x` is the round, it shows final values."""
    shown = quantity(result, y)
    result = with_learners(result)
    is_axis = x == "t" or (x in (*result.coords, *result.dims) and x not in RUN_DIMS)
    if not is_axis and x not in (*quantities(result), *DERIVED, "regret"):
        raise unknown_name("x axis", x, ["t", *axes_of(result), *quantities(result)])
    measured = None if is_axis else quantity(result, x)
    data = dataclasses.replace(shown, inputs=shown.inputs + (measured.inputs if measured else ())).source(result)
    if x == "t" and "t" in data.dims and not is_distribution:
        return Chart(data, shown, None, "t", False)
    data = final(data)
    if measured is None:
        along = "learner" if x == "t" else x
        return Chart(with_axis(data, along), shown, None, along, is_distribution)
    if is_distribution:
        raise InputError(f"Distributions stand along an axis such as 'learner', and {x!r} is a variable.")
    return Chart(data, shown, measured, traced_axis(data, placed), False)


def traced_axis(result: xr.Dataset, placed: Collection[str | None]) -> str:
    """The axis that traces out a curve of one quantity against another, among those not `placed` as hue, row or col.

    It is the one that changes the cost of abstaining, or else the only swept one that holds numbers. Failing those it
    is "learner", so that each series is one point.
    """
    free = [name for name in axes_of(result) if name not in (*placed, "arm")]
    if "cost" in result.coords and (costs := [str(dim) for dim in result["cost"].dims if dim in free]):
        return costs[0]
    swept = [name for name in free if name in result.coords and result.sizes[name] > 1 and is_numeric(result[name])]
    return swept[0] if len(swept) == 1 else "learner"


# Each of these draws one series in one panel, and returns the artist that stands for it in the legend.


def _draw_curve(ax: Axes, x: np.ndarray, y: xr.Dataset, style: Style, *, marked: bool) -> Artist:
    """The mean against `x`, inside its shaded band."""
    order = np.argsort(x)
    x = x[order]
    mean = _mean(ax, y)[order]
    low, high = y[LOW].values[order], y[HIGH].values[order]
    if np.isfinite(low).any():
        kept = _thinned(len(x))
        ax.fill_between(x[kept], low[kept], high[kept], color=style.color, alpha=0.18, linewidth=0)
    return _line(ax, x, mean, style, marked=marked or np.isfinite(mean).sum() == 1, joined=True)


def _draw_points(ax: Axes, x: np.ndarray | xr.Dataset, y: xr.Dataset, style: Style, *, joined: bool) -> Artist:
    """Means with their bands as bars. Where `x` is measured too, it has bars of its own."""
    mean = _mean(ax, y)
    if isinstance(x, xr.Dataset):
        ax.hlines(mean, x[LOW].values, x[HIGH].values, color=style.color, linewidth=0.9, alpha=0.6)
        x = x[MEAN].values
    ax.vlines(x, y[LOW].values, y[HIGH].values, color=style.color, linewidth=0.9, alpha=0.6)
    return _line(ax, x, mean, style, marked=True, joined=joined)


def _draw_distributions(ax: Axes, x: np.ndarray, runs: np.ndarray, style: Style, *, width: float) -> Artist:
    """For each row of `runs`: dots for the runs, a box for the quartiles, and whiskers from 5% to 95%."""
    line = {"color": style.color, "linewidth": 1.0, "linestyle": style.linestyle}
    for position, values in zip(x, runs, strict=True):
        values = np.sort(values[np.isfinite(values)])
        if not len(values):
            continue
        # Evenly spaced ranks keep the shape of a large sample, and its best and worst run.
        dots = values[np.linspace(0, len(values) - 1, min(len(values), MAX_DOTS)).round().astype(int)]
        jitter = np.random.default_rng(0).uniform(-0.35, 0.35, len(dots))
        ax.scatter(position + width * jitter, dots, s=5, color=style.color, alpha=0.35, linewidths=0)
        percentiles = np.percentile(values, [5, 25, 50, 75, 95])
        box = dict(zip(("whislo", "q1", "med", "q3", "whishi"), percentiles, strict=True))
        parts = {"boxprops": line, "whiskerprops": line, "capprops": line, "medianprops": line | {"linewidth": 1.8}}
        ax.bxp([box], positions=[position], widths=width, showfliers=False, manage_ticks=False, **parts)  # type: ignore[arg-type]
    return _line(ax, np.empty(0), np.empty(0), style, marked=False, joined=True)


def _line(ax: Axes, x: np.ndarray, y: np.ndarray, style: Style, *, marked: bool, joined: bool) -> Artist:
    marker = style.marker if marked else ""
    linestyle = style.linestyle if joined else "none"
    (line,) = ax.plot(x, y, label=style.label, color=style.color, linestyle=linestyle, marker=marker, ms=3.5, lw=1.4)
    return line


def _mean(ax: Axes, y: xr.Dataset) -> np.ndarray:
    """The means, with a gap wherever a log axis has no place for them."""
    mean = y[MEAN].values
    return np.where(mean > 0, mean, np.nan) if ax.get_yscale() == "log" else mean


def _thinned(count: int) -> np.ndarray:
    """Positions that outline a band on a linear or a log axis. matplotlib thins lines itself, but not areas."""
    even = np.linspace(1, count, min(count, MAX_BAND_POINTS))
    return np.unique(np.round([even, np.geomspace(1, count, len(even))]).astype(int)) - 1
