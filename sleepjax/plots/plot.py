"""`plot`: any quantity of a result against the round or an axis."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.plots.chart import Chart, choose_chart
from sleepjax.plots.layout import Arrangement, arrange, label_panels, new_panels
from sleepjax.plots.overlays import Bounds, aligned_bounds, draw_bounds
from sleepjax.plots.style import (
    FONT_SIZE,
    MAX_SERIES,
    Style,
    add_legend,
    add_legend_below,
    add_note,
    assign_styles,
    avoid_magnifying_rounding,
    check_figure_path,
    escape,
    label_short_log_axis,
    literal_text,
    save_figure,
    shade_styles,
)
from sleepjax.results.labels import coordinate_values, fold_learner_axes, join_text, setting_text
from sleepjax.results.remarks import cap_of, count_text, uncounted_note
from sleepjax.results.selection import as_result, default_variable, is_numeric, with_axis
from sleepjax.results.statistics import BANDS, CENSORED, INFINITE_RUNS, MEAN, NAN_RUNS, check_level

_NAMED_SERIES = 4  # in a note


def plot(
    result: xr.Dataset,
    y: str | None = None,
    x: str = "t",
    *,
    kind: str = "curve",
    band: str | None = "interval",
    level: float = 0.95,
    hue: str | None = None,
    row: str | None = None,
    col: str | None = None,
    wrap: int | None = None,
    bounds: Bounds | None = None,
    logx: bool | None = None,
    logy: bool = False,
    sharey: bool | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    ax: Axes | None = None,
    save: str | Path | None = None,
) -> Figure:
    """Draw the mean over runs of `y` against `x`, with a colour for each learner and a panel for each other setting.

    An axis that sweeps only some of the learners gives shades of their colours instead. The limits are 35 series and
    64 panels. One panel is 3.4 inches wide, to fit a column of a paper; two or three fit its page. The colours are
    Okabe and Ito's, with further line styles after seven series. Text is shown as typed, unless it is an `sj.tex`.
    A panel says so if its series leave out runs that are NaN, or have runs that had not stopped at the cap. Those count
    as stopping there, and a triangle marks each stopping time that is thus only a lower bound.

    Args:
        result: a result of `simulate`, or a selection from one.
        y: by default regret, or the loss in a game without it. A variable of the result; or `"loss_per_round"`,
            `"regret_per_round"`, `"fraction_abstained"`, `"coverage"`, `"error"` (the mean loss on rounds with a
            prediction) or `"stopped"` (the share of runs that have).
        x: `"t"` for curves; an axis, for final values against it; or a second quantity, as in
            `y="error", x="coverage"`, for final values. Those are joined along the costs, or else along the only
            numeric axis that is swept and is not `hue`, `row` or `col`.
        kind: `"curve"` for means, or `"distribution"` for the final values of single runs: a box for the quartiles,
            whiskers from 5% to 95%, and a dot for each run (above 200 runs, for 200 evenly spaced ranks).
        band: `"interval"` for `summary`'s interval of the mean, `"quantile"` for the central share `level` of the runs,
            `"sd"` for one standard deviation of the runs, or `None`.
        level: the confidence of an interval, or the share of runs inside a quantile band.
        hue: the axis shown as colours.
        row: the axis that runs down the panels.
        col: the axis that runs across them.
        wrap: the number of panels side by side.
        bounds: dashed lines in the units of `y`: `{label: bound}`, or one or more named DataArrays. A bound is a
            DataArray over some of the result's dimensions, a Series indexed by the x values, a function of them, or a
            number. One that varies by draw is averaged over draws, and one over `t` is read at each horizon when x is
            an axis. The y axis grows by at most the curves' own range to show it; beyond that the panel gives its last
            value, and `logy` helps.
        logx: a log x axis. By default against `t` for rates and runs that stop, and for axes whose values grow by
            factors.
        logy: a log y axis.
        sharey: one y range for all panels. By default only where learners are in separate panels.
        title: text above the panels.
        xlabel, ylabel: the names of the axes, in place of those of `x` and `y`.
        ax: matplotlib axes to draw in, for a plot of one panel. A learner keeps its colour throughout a figure.
        save: a file to write, such as `"regret.png"` or `"regret.pdf"`. PDFs embed TrueType fonts, as they do through
            the returned figure's `savefig`, unless that is your own figure.

    Returns:
        The matplotlib Figure. pyplot does not hold it, so it need not be closed. Its `show()` opens a window.

    >>> result = xr.Dataset({"regret": (("seed", "t"), [[1.0, 4.0], [2.0, 6.0]])}, {"t": [10, 100]})
    >>> plot(result).axes[0].lines[0].get_ydata()
    array([1.5, 5. ])
    """
    check_choice("kind", kind, ("curve", "distribution"))
    check_choice("band", band, BANDS)
    level = check_level(level)
    path = None if save is None else check_figure_path(save)
    result = as_result(result)
    y = default_variable(result) if y is None else y
    for option, text in (("xlabel", xlabel), ("ylabel", ylabel)):
        if not isinstance(text, str | None):
            raise InputError(f"{option} must be text, not {text!r:.60}.")
    placed = hue, row, col
    for name in placed:
        if name is not None:
            result = with_axis(result, name)
    chart = choose_chart(result, y, x, kind == "distribution", placed)
    if bounds is not None and chart.x:
        raise InputError(f"Bounds are drawn against t or an axis, and {x!r} is a variable.")
    overlays = {} if bounds is None else aligned_bounds(bounds, chart.data, chart.along)
    learners = coordinate_values(chart.data, "learner")
    chart, overlays, positions = _fold_own_axes(chart, overlays, placed)
    layout = arrange(chart.data, chart.along, hue, row, col, None if wrap is None else check_count("wrap", wrap))
    logx = chart.log_x(logx)
    numbers = chart.numbers(level, band)
    if not (numbers[MEAN] > 0 if logy else np.isfinite(numbers[MEAN])).any():
        raise InputError(f"There is nothing to draw: {y!r} has no {'positive' if logy else 'finite'} value.")

    sharey = "learner" in layout.panels[0] if sharey is None else sharey
    panels = new_panels(layout, sharey) if ax is None else [_single_panel(ax, layout)]
    figure: Any = panels[0].figure.figure  # through a subfigure, if there is one
    styles = _series_styles(figure, chart.data, layout.hue, learners, positions)
    entries: dict[str, Artist] = {}
    for panel, point in zip(panels, layout.panels, strict=True):
        if logx:
            panel.set_xscale("log")
        if logy:
            panel.set_yscale("log")
        entries |= _draw_panel(panel, chart, numbers, point, layout.hue, styles)
        chart.set_ticks(panel)
    if note := uncounted_note(result):
        add_note(panels[0], note, 0.03, 0.03)
    for panel in panels:
        avoid_magnifying_rounding(panel)
    entries = {style.label: entries[style.label] for style in styles if style.label and style.label in entries}
    if chart.is_categorical and chart.along == layout.hue:
        entries = {}
    if overlays:
        entries |= draw_bounds(list(zip(panels, layout.panels, strict=True)), overlays, chart.along, layout.hue, styles)
    for panel in panels:
        label_short_log_axis(panel)
    xlabel, ylabel = chart.x_label if xlabel is None else xlabel, chart.y_label if ylabel is None else ylabel
    label_panels(panels, layout, chart.data, chart.x_label or "learner", xlabel, ylabel)
    _add_legend_and_title(figure, ax, entries, title)
    if path:
        save_figure(figure, path)
    return figure


def _single_panel(ax: object, layout: Arrangement) -> Axes:
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    if len(layout.panels) > 1:
        raise InputError(
            f"ax holds one panel, but the axes {list(layout.panels[0])} make {len(layout.panels)}. "
            "Choose one value of each with result.sel, or show one as x= or hue=."
        )
    return ax


def _fold_own_axes(
    chart: Chart, overlays: dict[str, xr.DataArray], placed: tuple[str | None, ...]
) -> tuple[Chart, dict[str, xr.DataArray], list[int]]:
    """Make each learner's own settings series rather than panels, unless they have a place or would be too many."""
    keep = {chart.along, *placed, *(dim for bound in overlays.values() for dim in bound.dims)}
    data, positions = fold_learner_axes(chart.data, escape, keep)
    if len(positions) > MAX_SERIES:
        data, positions = fold_learner_axes(chart.data, escape, chart.data.dims)
    overlays = {label: bound.isel(learner=positions, missing_dims="ignore") for label, bound in overlays.items()}
    return dataclasses.replace(chart, data=data), overlays, positions


def _series_styles(
    figure: Figure, data: xr.Dataset, hue: str, learners: list[str], positions: list[int]
) -> list[Style]:
    labels = [setting_text(hue, value) for value in coordinate_values(data, hue)]
    if hue == "learner" and len(positions) > len(learners):
        return shade_styles(assign_styles(figure, learners), positions, labels)
    return assign_styles(figure, labels, data[hue].values if is_numeric(data[hue]) else None)


def _draw_panel(
    ax: Axes, chart: Chart, numbers: xr.Dataset, point: dict[str, int], hue: str, styles: list[Style]
) -> dict[str, Artist]:
    """Draw each series that has values in this panel. Returns their entries for the legend."""
    lone = {dim: 0 for dim, size in numbers.sizes.items() if size == 1 and dim != chart.along}
    entries = {}
    shown = {}
    for index in [point[hue]] if hue in point else range(len(styles)):
        if hue == chart.along:
            # The series keeps its own position on the x axis, and is blank at the others.
            series = numbers.isel(lone | point).where(xr.DataArray(np.arange(len(styles)) == index, dims=hue))
        else:
            series = numbers.isel(lone | point | {hue: index})
        if np.isfinite(series[MEAN]).any():
            slot, slots = (0, 1) if hue in (chart.along, *point) else (index, len(styles))
            entries[styles[index].label] = chart.draw(ax, series, styles[index], slot, slots)
        if series[MEAN].notnull().any():
            shown[styles[index].label] = series
    _note_unusual_runs(ax, chart, shown)
    return entries


def _note_unusual_runs(ax: Axes, chart: Chart, shown: dict[str, xr.Dataset]) -> None:
    """Say which series have runs that are censored, NaN or infinite, and the most that each has at any point."""
    lines = []
    if censored := {label: _censored_points(chart, one) for label, one in shown.items() if one[CENSORED].sum()}:
        bound = "\n△ marks a lower bound" if chart.has_lower_bounds else ""
        cap = cap_of(*censored.values())
        lines += _listing(f"Censored at {cap}{bound}", {label: count_text(one) for label, one in censored.items()})
    for field, heading in ((NAN_RUNS, "Runs left out as NaN"), (INFINITE_RUNS, "Infinite runs, not drawn")):
        counts = {label: f"up to {int(one[field].max()):,}" for label, one in shown.items() if one[field].sum()}
        lines += _listing(heading, counts) if counts else []
    if lines:
        add_note(ax, join_text(lines, escape, "\n"), 0.03, 0.8, va="top", zorder=0.9)  # under the curves


def _censored_points(chart: Chart, series: xr.Dataset) -> xr.DataArray:
    """A series' censored runs at each of its points, with the cap `t` there."""
    counts = series[CENSORED]
    return counts.isel(t=counts.values > 0) if chart.along == "t" else counts


def _listing(heading: str, counts: dict[str, str]) -> list[str]:
    lines = [join_text([label, count], escape, ": ") if label else count for label, count in counts.items()]
    if len(lines) > _NAMED_SERIES:
        lines[_NAMED_SERIES:] = [f"and in {len(lines) - _NAMED_SERIES} more series"]
    return [heading, *lines]


def _add_legend_and_title(figure: Figure, ax: Axes | None, entries: dict[str, Artist], title: str | None) -> None:
    """Add the legend and title: around the panels of a new figure, or inside the user's own axes."""
    if ax is None:
        if entries:
            add_legend_below(figure, entries)
        if title:
            figure.suptitle(title, fontsize=FONT_SIZE + 1, **literal_text(title))
        return
    if entries:
        earlier = {str(label): handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
        others = {label: handle for label, handle in earlier.items() if label not in entries}
        add_legend(ax, others | entries, loc="best")
    if title:
        ax.set_title(title, **literal_text(title))
