"""Which axis of a result goes to colours, rows and columns, and the grid of panels that follows."""

import dataclasses
import itertools
import math
from collections.abc import Mapping

import xarray as xr
from matplotlib.axes import Axes

from sleepjax.errors import InputError
from sleepjax.plots.style import FONT_SIZE, MAX_SERIES, SMALL_FONT_SIZE, PaperFigure, escape, literal_text, wrapped
from sleepjax.results.labels import coordinate_values, join_text, setting_text
from sleepjax.results.selection import RUN_DIMS, axes_of

MAX_PANELS = 64
MAX_COLUMNS = 6


@dataclasses.dataclass(frozen=True)
class Arrangement:
    """The axis shown as colours, and each panel's positions along the other axes, row by row."""

    hue: str
    panels: list[dict[str, int]]
    columns: int


def arrange(
    result: xr.Dataset, along: str, hue: str | None, row: str | None, col: str | None, wrap: int | None
) -> Arrangement:
    """Give a place to every axis that the user has not placed. `along` is the one that curves run along."""
    placed = [name for name in (along, row, col) if name is not None]
    for name in (hue, row, col):
        if name is not None and name not in axes_of(result):
            raise InputError(f"{name!r} cannot be hue, row or col: choose from {axes_of(result)}.")
        if name is not None and (placed.count(name) > 1 or name == hue == along != "learner"):
            raise InputError(f"The axis {name!r} is given two places in the plot. Give it one.")
    free = [name for name in axes_of(result) if name not in (*placed, hue) and result.sizes[name] > 1]
    if hue is None:
        hue = free[0] if free and "learner" in (row, col) else "learner"
    free = [name for name in free if name != hue]
    if col is None and free:
        col = min(reversed(free), key=lambda name: result.sizes[name])
    down = [name for name in (row, *free) if name is not None and name != col]
    facets = down if col is None else [*down, col]
    sizes = {name: result.sizes[name] for name in facets}
    _check_counts(sizes, hue, result.sizes[hue])

    panels = [dict(zip(facets, point, strict=True)) for point in itertools.product(*map(range, sizes.values()))]
    across = sizes[col] if col else 1
    is_grid = row is not None or (down and across <= MAX_COLUMNS)
    columns = wrap or (across if is_grid else _wrapped_columns(len(panels)))
    return Arrangement(hue, panels, min(columns, len(panels)))


def _wrapped_columns(count: int) -> int:
    """Three panels fit across a page; more go side by side only where the figure would be over six rows long."""
    return 2 if count == 4 else min(max(3, math.ceil(count / 6)), MAX_COLUMNS)


def _check_counts(facets: Mapping[str, int], hue: str, series: int) -> None:
    if math.prod(facets.values()) > MAX_PANELS:
        product = " x ".join(f"{size} of {name!r}" for name, size in facets.items())
        largest = max(facets, key=lambda name: facets[name])
        raise InputError(
            f"This plot would have {math.prod(facets.values()):,} panels ({product}); the limit is {MAX_PANELS}. "
            f"Plot final values with x={largest!r}, or choose some with result.sel({largest}=[...])."
        )
    if series > MAX_SERIES:
        raise InputError(
            f"{series:,} values of {hue!r} cannot be told apart in one panel; the limit is {MAX_SERIES}. "
            f"Plot final values with x={hue!r}, or choose some with result.sel({hue}=[...])."
        )


def new_panels(layout: Arrangement, sharey: bool) -> list[Axes]:
    """Empty panels in a new figure: one fits a column of a paper, and two or three fit its page."""
    count, columns = len(layout.panels), layout.columns
    rows = math.ceil(count / columns)
    width, height = (3.4, 2.55) if columns <= 2 else (2.3, 1.95)
    figure = PaperFigure(figsize=(width * columns, height * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    panels: list[Axes] = []
    for position in range(count):
        ax = figure.add_subplot(grid[position], sharey=panels[0] if sharey and panels else None)
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(which="both", labelsize=SMALL_FONT_SIZE)
        ax.grid(color="0.92", linewidth=0.6)
        ax.set_axisbelow(True)
        for axis in (ax.xaxis, ax.yaxis):
            axis.label.set_fontsize(FONT_SIZE)
            axis.get_offset_text().set_fontsize(SMALL_FONT_SIZE)
        panels.append(ax)
    return panels


def label_panels(
    panels: list[Axes], layout: Arrangement, result: xr.Dataset, x: str, x_label: str, y_label: str
) -> None:
    """Title each panel with its settings, but for that on the `x` axis, and name the axes at the edges of the grid."""
    shown = (*RUN_DIMS, "t", layout.hue, x)
    fixed = {str(name): 0 for name, values in result.coords.items() if values.size == 1 and name not in shown}
    width = 44 if layout.columns <= 2 else 30
    for position, (ax, point) in enumerate(zip(panels, layout.panels, strict=True)):
        texts = [setting_text(name, coordinate_values(result, name)[index]) for name, index in (point | fixed).items()]
        if parts := [wrapped(text, width) for text in texts if text]:
            between = ", " if len(", ".join(parts)) <= width else "\n"
            title = join_text(parts, escape, between)
            ax.set_title(title, fontsize=FONT_SIZE, **literal_text(title))
        if position + layout.columns >= len(panels):
            ax.set_xlabel(x_label, **literal_text(x_label))
        if position % layout.columns == 0:
            ax.set_ylabel(y_label, **literal_text(y_label))
