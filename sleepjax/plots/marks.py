"""Drawing one series in one panel. Each function returns the artist that stands for it in the legend."""

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sleepjax.plots.style import Style
from sleepjax.results.statistics import HIGH, LOW, MEAN

MAX_BAND_POINTS = 2_000
MAX_DOTS = 200


def curve(ax: Axes, x: np.ndarray, y: xr.Dataset, style: Style, *, marked: bool) -> Artist:
    """The mean against `x`, inside its shaded band."""
    order = np.argsort(x)
    x, mean, low, high = x[order], _mean(ax, y)[order], y[LOW].values[order], y[HIGH].values[order]
    if np.isfinite(low).any():
        kept = _thinned(len(x))
        ax.fill_between(x[kept], low[kept], high[kept], color=style.color, alpha=0.18, linewidth=0)
    return _line(ax, x, mean, style, marked=marked or np.isfinite(mean).sum() == 1, joined=True)


def points(ax: Axes, x: np.ndarray | xr.Dataset, y: xr.Dataset, style: Style, *, joined: bool) -> Artist:
    """Means with their bands as bars. Where `x` is measured too, it has bars of its own."""
    mean = _mean(ax, y)
    if isinstance(x, xr.Dataset):
        ax.hlines(mean, x[LOW].values, x[HIGH].values, color=style.color, linewidth=0.9, alpha=0.6)
        x = x[MEAN].values
    ax.vlines(x, y[LOW].values, y[HIGH].values, color=style.color, linewidth=0.9, alpha=0.6)
    return _line(ax, x, mean, style, marked=True, joined=joined)


def distributions(ax: Axes, x: np.ndarray, runs: np.ndarray, style: Style, *, width: float) -> Artist:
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
        box = dict(
            zip(("whislo", "q1", "med", "q3", "whishi"), np.percentile(values, [5, 25, 50, 75, 95]), strict=True)
        )
        parts = {"boxprops": line, "whiskerprops": line, "capprops": line, "medianprops": line | {"linewidth": 1.8}}
        ax.bxp([box], positions=[position], widths=width, showfliers=False, manage_ticks=False, **parts)  # type: ignore[arg-type]
    return _line(ax, np.empty(0), np.empty(0), style, marked=False, joined=True)


def _line(ax: Axes, x: np.ndarray, y: np.ndarray, style: Style, *, marked: bool, joined: bool) -> Artist:
    marker, linestyle = style.marker if marked else "", style.linestyle if joined else "none"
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
