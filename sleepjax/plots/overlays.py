"""Bounds drawn over the curves."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType, LineStyleType
from numpy.typing import ArrayLike

from sleepjax.errors import InputError
from sleepjax.io.dataset import is_default_index
from sleepjax.plots.style import GREY, Style, add_note, escape
from sleepjax.results.labels import join_text
from sleepjax.results.selection import RUN_DIMS, axes_of, is_numeric

Bound: TypeAlias = xr.DataArray | pd.Series | ArrayLike | Callable[[np.ndarray], ArrayLike]
Bounds: TypeAlias = Mapping[str, Bound] | xr.DataArray | list[xr.DataArray] | tuple[xr.DataArray, ...]

DASHES: tuple[LineStyleType, ...] = ("--", (0, (8, 2)), (0, (2, 1.5)), (0, (8, 2, 2, 2)))
HEADROOM = 1.0  # how far the y axis may grow on each side to show a bound, as a share of the curves' own range


def aligned_bounds(bounds: Bounds, result: xr.Dataset, x: str) -> dict[str, xr.DataArray]:
    """The user's `bounds` by label, each along `x` and on the result's own coordinates."""
    if not isinstance(bounds, Mapping):
        listed = bounds if isinstance(bounds, list | tuple) else [bounds]
        if not all(isinstance(bound, xr.DataArray) and bound.name is not None for bound in listed):
            raise InputError("Each bound needs a label: give bounds={label: bound}, or DataArrays that have names.")
        bounds = {str(bound.name): bound for bound in listed}
        if len(bounds) < len(listed):
            raise InputError("Two bounds have the same name. Label them with bounds={label: bound}.")
    return {str(name): _aligned(name, _as_array(name, bound, result[x]), result, x) for name, bound in bounds.items()}


def _as_array(label: str, bound: Bound, x: xr.DataArray) -> xr.DataArray:
    if callable(bound):
        bound = bound(x.values.astype(float) if is_numeric(x) else x.values)
    if isinstance(bound, pd.Series) and not is_default_index(bound.index):
        bound = xr.DataArray(bound.to_numpy(), {x.name: bound.index.to_numpy()})
    if isinstance(bound, xr.DataArray):
        return bound.astype(float)
    try:
        return xr.DataArray(np.broadcast_to(np.asarray(bound, float), x.shape), {x.name: x.values})
    except (TypeError, ValueError):
        wanted = f"a DataArray, a number, or a function that gives a number for each value of {x.name!r}"
        raise InputError(f"The bound {label!r} must be {wanted}.") from None


def _aligned(label: str, bound: xr.DataArray, result: xr.Dataset, x: str) -> xr.DataArray:
    # A bound that was selected at one value of an axis holds only there.
    bound = bound.expand_dims([name for name in axes_of(result) if name in bound.coords and not bound[name].ndim])
    bound = bound.reset_coords(drop=True)
    for dim in bound.dims:
        if dim not in result.coords or dim not in bound.coords:
            raise InputError(f"The bound {label!r} varies along {dim!r}, so it and the result need that coordinate.")
    for dim in sorted(bound.dims, key=lambda dim: dim == "t"):
        wanted = result[dim].reset_coords(drop=True)
        if dim == "t" == x:
            bound = bound.sortby("t").sel(t=slice(wanted.values[0], wanted.values[-1]))
        else:
            bound = bound.reindex({dim: np.unique(wanted.values)}).sel({dim: wanted})
    # A bound for each draw's instance bounds the mean over draws by its own mean.
    bound = bound.mean([dim for dim in RUN_DIMS if dim in bound.dims], skipna=False)
    if not np.isfinite(bound).any():
        raise InputError(f"The bound {label!r} has no finite value at the result's coordinates.")
    return bound if x in bound.dims else bound.drop_vars(x, errors="ignore").expand_dims({x: result[x].values})


def draw_bounds(
    panels: list[tuple[Axes, dict[str, int]]],
    bounds: Mapping[str, xr.DataArray],
    x: str,
    hue: str,
    styles: list[Style],
) -> dict[str, Artist]:
    """Draw each bound dashed, in its series' colour if it varies with `hue`. Returns the legend's entries."""
    dashes = {label: DASHES[number % len(DASHES)] for number, label in enumerate(bounds)}
    views = [(ax.get_xlim(), ax.get_ylim()) for ax, _ in panels]
    drawn: list[list[Line2D]] = [[] for _ in panels]
    for (ax, point), (x_range, y_range), lines in zip(panels, views, drawn, strict=True):
        ax.set(xlim=x_range, ylim=y_range)
        for label, bound in bounds.items():
            for values, color in _series_of(bound.isel(point, missing_dims="ignore"), x, hue, styles):
                shown = np.isfinite(values.values) & (values[x].values <= x_range[1])
                if shown.any():
                    points = values[x].values, np.where(shown, values, np.nan)
                    marker = "_" if shown.sum() == 1 else ""
                    lines += ax.plot(*points, label=label, lw=1.1, color=color, linestyle=dashes[label], marker=marker)
    for (ax, _), (_, y_range), lines in zip(panels, views, drawn, strict=True):
        _make_room(ax, y_range, lines)
    for (ax, _), lines in zip(panels, drawn, strict=True):
        _note_hidden(ax, lines)
    return {label: Line2D([], [], color=GREY, linestyle=dash, linewidth=1.1) for label, dash in dashes.items()}


def _series_of(bound: xr.DataArray, x: str, hue: str, styles: list[Style]) -> list[tuple[xr.DataArray, ColorType]]:
    """A bound's lines in one panel, with their colours. Names on the x axis become the positions 0, 1, ..."""
    bound = bound.sortby(x) if is_numeric(bound[x]) else bound.assign_coords({x: range(bound.sizes[x])})
    if hue not in bound.dims or hue == x:
        return [(bound, GREY)]
    return [(bound.isel({hue: index}), style.color) for index, style in enumerate(styles)]


def _heights(line: Line2D) -> np.ndarray:
    heights = np.asarray(line.get_ydata())
    return heights[np.isfinite(heights)]


def _make_room(ax: Axes, y_range: tuple[float, float], lines: list[Line2D]) -> None:
    """Widen the y axis to the bounds that end within reach. The rest would only flatten the curves."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array(y_range))
    reach, margin = HEADROOM * (high - low), 0.04 * (high - low)
    for line in lines:
        heights = scale.transform(_heights(line))
        if low - reach <= heights[-1] <= high + reach:
            ends = [max(heights.min() - margin, low - reach), min(heights.max() + margin, high + reach)]
            bottom, top = scale.inverted().transform(np.array(ends))
            ax.set_ylim(min(bottom, ax.get_ylim()[0]), max(top, ax.get_ylim()[1]))


def _note_hidden(ax: Axes, lines: list[Line2D]) -> None:
    """Give the last value of each bound that ends out of view."""
    bottom, top = ax.get_ylim()
    ends: dict[str, list[float]] = {}
    for line in lines:
        end = _heights(line)[-1]
        if not bottom <= end <= top:
            ends.setdefault(str(line.get_label()), []).append(end)
    notes = []
    for label, values in ends.items():
        rounded = [float(f"{end:.3g}") for end in (min(values), max(values))]
        span = " to ".join(dict.fromkeys(f"{end:,.10g}" for end in rounded))
        notes.append(join_text(["↑" if max(values) > top else "↓", label, f"ends at {span}"], escape, " "))
    if notes:
        add_note(ax, join_text(notes, escape, "\n"), 0.03, 0.98, va="top")
