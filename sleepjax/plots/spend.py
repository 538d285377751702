"""`plot_spend`: routers' errors against what they spend, beside the rules that ignore the features."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sleepjax.errors import InputError
from sleepjax.plots.layout import arrange, label_panels, new_panels
from sleepjax.plots.style import (
    GREY,
    SMALL_FONT_SIZE,
    add_legend_below,
    assign_styles,
    check_figure_path,
    literal_text,
    save_figure,
)
from sleepjax.problems.contextual import Contextual
from sleepjax.problems.routing import BEST_SINGLE, SingleModels
from sleepjax.results.selection import as_result, final, with_axis


def plot_spend(result: xr.Dataset, env: Contextual, *, save: str | Path | None = None) -> Figure:
    """Draw each learner's mean error against its mean spend, with a dot for each run and a panel for each setting.

    The error is the loss less the price. The features have helped a learner below the solid line, which random mixes of
    single models reach. One below the dashed line also loses less in all than the best single model.

    Args:
        result: a result of `simulate` with `record=[env.spend]`, or a selection from one.
        env: the environment that it was run on. Its baselines are over all the rows, so make a whole pass.
        save: a file to write, such as `"spend.pdf"`.
    """
    path = None if save is None else check_figure_path(save)
    runs = final(with_axis(as_result(result), "learner"))
    if not isinstance(env, Contextual) or "spend" not in runs:
        raise InputError("plot_spend needs a result that has record=[env.spend], and its sj.Contextual.")
    rates = xr.Dataset({"spend": runs["spend"], "error": runs["loss"] - runs["spend"]}) / runs["t"]
    layout = arrange(rates, "t", "learner", None, None, None)
    panels = new_panels(layout, sharey=True)
    figure = panels[0].figure
    assert isinstance(figure, Figure)
    styles = assign_styles(figure, [str(label) for label in rates["learner"].values])
    models = env.single_models()
    entries: dict[str, Artist] = {}
    for ax, point in zip(panels, layout.panels, strict=True):
        here = rates.isel(point)
        for number, style in enumerate(styles):
            spend, error = (here[name].isel(learner=number).values.ravel() for name in ("spend", "error"))
            ax.plot(spend, error, ".", color=style.color, markersize=3, alpha=0.35, markeredgewidth=0)
            (entries[style.label],) = ax.plot(spend.mean(), error.mean(), style.marker, color=style.color, markersize=4)
        entries |= _draw_baselines(ax, _at_settings_of(here, models))
    label_panels(panels, layout, rates, "t", "Spend per round", "Error per round")
    add_legend_below(figure, entries)
    if path:
        save_figure(figure, path)
    return figure


def _at_settings_of(panel: xr.Dataset, models: xr.Dataset) -> xr.Dataset:
    for axis in set(models.dims) - {"arm"}:
        if axis not in panel.coords or panel[axis].item() not in models.indexes[axis]:
            raise InputError(f"The result and the environment differ in the axis {axis!r}.")
        models = models.sel({axis: panel[axis].item()})
    return models.dropna("arm")


def _draw_baselines(ax: Axes, by_arm: xr.Dataset) -> dict[str, Artist]:
    models = SingleModels(by_arm["loss"].values, by_arm["spend"].values)
    corners, ends = models.frontier(), np.array([models.spend.min(), models.spend.max()])
    (mixes,) = ax.plot(corners.spend, corners.error, color=GREY, linewidth=0.9, zorder=1)
    level = Line2D(ends, models.loss.min() - ends, linestyle="--", color=GREY, linewidth=0.9, zorder=1)
    ax.add_artist(level)  # which, unlike `plot`, does not stretch the axes to it
    ax.plot(models.spend, models.error, "x", color=GREY, markersize=4, zorder=1)
    for name, spend, error in zip(by_arm["arm"].values, models.spend, models.error, strict=True):
        is_dear = spend > ends.mean()
        side: dict[str, Any] = {"ha": "right", "va": "top"} if is_dear else {"ha": "left", "va": "bottom"}
        ax.annotate(
            str(name),
            (spend, error),
            (-3, -3) if is_dear else (3, 3),
            textcoords="offset points",
            color=GREY,
            fontsize=SMALL_FONT_SIZE - 1,
            **side,
            **literal_text(str(name)),
        )
    ax.margins(y=0.15)
    return {"random mix": mixes, f"loss of the {BEST_SINGLE}": level}
