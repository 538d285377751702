"""What a plot shows: the numbers for each series, and the marks that suit its x axis."""

import dataclasses

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, NullLocator

from sleepjax.errors import InputError, unknown_name
from sleepjax.plots import marks
from sleepjax.plots.style import Style, name_ticks
from sleepjax.results.labels import coordinate_values, value_text
from sleepjax.results.selection import (
    RATES,
    RUN_DIMS,
    Quantity,
    axes_of,
    final,
    is_numeric,
    quantities,
    quantity,
    with_axis,
    with_learners,
)
from sleepjax.results.statistics import HIGH, LOW, MEAN, NAN_RUNS, band_of, by_run, nan_runs


@dataclasses.dataclass(frozen=True)
class Chart:
    """`y` at each value of the dimension `along`: against those values, or against `x` where that is measured too."""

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
    def x_label(self) -> str:
        """The name of the x axis."""
        return self.x.label if self.x else {"t": "Round t", "learner": ""}.get(self.along, self.along)

    def log_x(self, asked: bool | None) -> bool:
        """Whether the x axis is logarithmic: by default for rates against t, and for values that grow by factors."""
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
            return self.y.is_rate
        if len(values) < 3 or values[0] <= 0 or not 16 <= values[-1] / values[0] < np.inf:
            return False
        steps, log_steps = np.diff(values), np.diff(np.log(values))
        return bool(log_steps.max() / log_steps.mean() < steps.max() / steps.mean())

    def numbers(self, level: float, band: str | None) -> xr.Dataset:
        """Everything that is drawn, over all panels and series."""
        if self.is_distribution:
            runs = by_run(self.y.of(self.data))
            left_out = runs.dims[:-2], nan_runs(runs.values.reshape(*runs.shape[:-2], -1))
            numbers = xr.Dataset({MEAN: runs, NAN_RUNS: left_out})
        else:
            numbers = band_of(self.data, self.y, level, band)
        if self.x:
            numbers = numbers.assign({f"x_{k}": v for k, v in band_of(self.data, self.x, level, band).items()})
            numbers[NAN_RUNS] = xr.ufuncs.maximum(numbers[NAN_RUNS], numbers[f"x_{NAN_RUNS}"])
        return numbers.expand_dims(
            {dim: self.data[dim].values for dim in axes_of(self.data) if dim not in numbers.dims}
        )

    def draw(self, ax: Axes, numbers: xr.Dataset, style: Style, slot: int, slots: int) -> Artist:
        """Draw one series, which is number `slot` of the `slots` that stand side by side at each name."""
        if self.x:
            numbers = numbers.sortby(self.along) if is_numeric(numbers[self.along]) else numbers
            x = xr.Dataset({name: numbers[f"x_{name}"] for name in (MEAN, LOW, HIGH)})
            return marks.points(ax, x, numbers, style, joined=True)
        values = numbers[self.along].values
        if not self.is_categorical:
            if len(values) == 1:
                return marks.points(ax, values, numbers, style, joined=False)
            return marks.curve(ax, values, numbers, style, marked=self.along != "t" and len(values) <= 40)
        width = (0.8 if self.is_distribution else 0.6) / slots
        positions = np.arange(len(values)) + (slot - (slots - 1) / 2) * width
        if self.is_distribution:
            runs = numbers[MEAN].transpose(self.along, ...).values.reshape(len(values), -1)
            return marks.distributions(ax, positions, runs, style, width=0.8 * width)
        return marks.points(ax, positions, numbers, style, joined=False)

    def set_ticks(self, ax: Axes) -> None:
        """Put names or short numbers on the x axis."""
        values = self.data[self.along].values
        if self.is_categorical:
            name_ticks(ax, coordinate_values(self.data, self.along))
        elif self.x is None and ax.get_xscale() == "linear" and values.dtype.kind in "iu":
            ax.locator_params(axis="x", integer=True)
            if values.max() >= 10_000:
                ax.xaxis.set_major_formatter(EngFormatter(sep="", usetex=False, useMathText=False))
        elif self.x is None and ax.get_xscale() == "log" and self.along != "t" and values.max() < 100 * values.min():
            # Within two decades the powers of ten are too few to read by.
            ticks = np.unique(values)[:: -(-len(values) // 6)]
            ax.set_xticks(ticks, [value_text(tick) for tick in ticks])
            ax.xaxis.set_minor_locator(NullLocator())


def choose_chart(result: xr.Dataset, y: str, x: str, is_distribution: bool) -> Chart:
    """The chart of `y` against `x`. Unless `x` is the round, it shows final values."""
    shown = quantity(result, y)
    result = with_learners(result)
    is_axis = x == "t" or (x in (*result.coords, *result.dims) and x not in RUN_DIMS)
    if not is_axis and x not in (*quantities(result), *RATES):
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
    # Each learner's curve is traced out by the cost of abstaining; without a sweep of costs it is one point.
    along = str(data["cost"].dims[0]) if "cost" in data.coords and data["cost"].ndim else "learner"
    return Chart(data, shown, measured, along, False)
