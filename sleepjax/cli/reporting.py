"""Showing a result: the part that --sel names, a table in the terminal, and a figure that suits the sweep's size."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj
from sleepjax.cli.deferring import as_bounds, print_comparison, saved_baselines, tidy_figure
from sleepjax.cli.destinations import PNG, figure_names, remove_figures, save_figure
from sleepjax.cli.flags import Drawing
from sleepjax.cli.messages import describe_failure, naming_flags, note
from sleepjax.errors import InputError, check_choice, unknown_name
from sleepjax.experiments.names import normal_form
from sleepjax.io.files import plural
from sleepjax.plots.chart import traced_axis
from sleepjax.plots.layout import MAX_PANELS
from sleepjax.plots.style import MAX_SERIES, check_figure_path
from sleepjax.results.labels import unused_axes, value_text
from sleepjax.results.remarks import rounds_text
from sleepjax.results.selection import (
    ANSWERS,
    axes_of,
    default_variable,
    has_built_in,
    has_stopping_times,
    is_numeric,
    quantities,
)
from sleepjax.results.table import CAVEATS

MAX_ROWS = 200
MAX_CURVE_PANELS = 9
FIRST_ROUND = 10  # before it, the noise in a rate would set the scale of the whole figure
_FURTHER = {"median": "median", "if_stopped": "in stopped runs", "q99": "99th percentile"}
_RATES = {"loss_per_round": ("loss/round", "{:.4f}"), "fraction_abstained": ("abstained", "{:.1%}")}


def report(
    result: xr.Dataset,
    path: Path,
    options: Mapping[str, Any],
    overwrite: bool,
    figure: Path | None = None,
    is_new: bool = False,
) -> None:
    """Draw the result that is saved at `path`, and print its summary. `is_new` says that this command saved it."""
    try:  # The figure comes first, so that a closed pipe does not cost it.
        with naming_flags(vars(Drawing())):
            if is_new and overwrite:
                remove_figures(path, PNG)
            names = iter([check_figure_path(figure)]) if figure else figure_names(path, *PNG)
            target = save_figure(default_figure(result, options), names, overwrite)
    except Exception as error:
        if not is_new:
            raise
        print_summary(result)
        raise InputError(f"The result is saved in {path}, but its figure failed. {describe_failure(error)}") from error
    print_summary(result)
    if is_new:
        print(f"Result: {path}")
    print(f"Figure: {target}")


def print_summary(result: xr.Dataset) -> None:
    """Print final means, with the learners together at each point of the axes."""
    variable = default_variable(result)
    if variable not in ("regret", "loss") or variable not in result:
        return
    if baselines := saved_baselines(result):
        print_comparison(result, *baselines)
        return
    table = sj.summary(result, variable)
    is_heavy = _print_rows(table, variable)
    for name in ANSWERS:
        if has_built_in(result, name) and result[name].notnull().any():
            answers = sj.summary(result, name)
            is_heavy |= _print_rows(answers[answers["runs"] > 0], name)
    runs = plural(int(table["runs"].max()), "run")
    comparator = f" Comparator: {result.attrs.get('comparator', 'unknown')}." if variable == "regret" else ""
    print(f"\nMeans of {runs} {rounds_text(sj.final(result))}.{comparator}")
    for remark in ("interval", *CAVEATS):
        if remark in table.attrs:
            print(table.attrs[remark])
    if is_heavy:
        print("* This mean rests on a few runs.")
    for label, text in table.attrs.get("notes", {}).items():
        if (table["learner"] == label).any():
            print(f"{label}: {text}.")


def _print_rows(table: pd.DataFrame, variable: str) -> bool:
    """Print the first rows of a `summary`, grouped by the problem's axes. Returns whether any has a heavy tail."""
    settings = [name for name in table.columns[: table.columns.get_loc("t")] if name != "learner"]
    learners_axes = [name for name in settings if table[name].isna().any()]  # blank for the other learners
    axes = [name for name in settings if name not in learners_axes]
    labels = [name for name in (*axes, "learner", *learners_axes) if name in table]
    if axes:
        table = table.iloc[np.argsort(table.groupby(axes, sort=False).ngroup().to_numpy(), kind="stable")]
    shown = table.head(MAX_ROWS)
    columns = {name: ["" if pd.isna(value) else value_text(value) for value in shown[name]] for name in labels}
    columns |= _number_columns(shown, variable)
    cells = [_aligned([name, *texts], left=name in labels) for name, texts in columns.items()]
    heading, *rows = ("  ".join(row) for row in zip(*cells, strict=True))
    points = list(zip(*(columns[name] for name in axes), strict=True))
    is_grouped = len(set(points)) < len(points)

    print(f"\n{heading}\n{'-' * len(heading)}")
    for index, (row, is_heavy) in enumerate(zip(rows, shown["heavy_tail"], strict=True)):
        if is_grouped and index > 0 and points[index] != points[index - 1]:
            print()
        print(f"{row} *" if is_heavy else row)
    if len(table) > MAX_ROWS:
        print(f"... and {len(table) - MAX_ROWS:,} more rows. Choose some with sleepjax plot --sel, or use sj.summary.")
    return bool(shown["heavy_tail"].any())


def _number_columns(table: pd.DataFrame, variable: str) -> dict[str, list[str]]:
    """The texts of a `summary`'s estimates, by heading."""
    columns = {variable: [_number(value) for value in table[variable]]}
    if f"{variable}_at_least" in table:
        bounds = zip(table[f"{variable}_at_least"], table["censored"], strict=True)
        columns[variable] = [f"{'>= ' if censored else ''}{_number(value)}" for value, censored in bounds]
    has_spread = table[f"{variable}_low"].notna().any()
    if has_spread:
        bounds = zip(table[f"{variable}_low"], table[f"{variable}_high"], strict=True)
        columns["95% interval"] = [f"{_number(low)} to {_number(high)}" for low, high in bounds]
    for suffix, heading in _FURTHER.items():
        if has_spread and f"{variable}_{suffix}" in table:
            columns[heading] = [_number(value) for value in table[f"{variable}_{suffix}"]]
    for name, (heading, form) in _RATES.items():
        if name in table:
            columns[heading] = [form.format(value) for value in table[name]]
    for name, heading in {"censored": "censored", "nan_runs": "NaN runs"}.items():
        if name in table:
            columns[heading] = [f"{count:,}" for count in table[name]]
    return columns


def _number(value: float) -> str:
    if math.isnan(value):
        return "-"
    if 0.999 < value < 1:  # A share is not rounded up to all.
        return f"{value:.6g}"
    return f"{value:.3g}" if 0 < abs(value) < 1 else f"{value:,.1f}"


def _aligned(texts: list[str], left: bool) -> list[str]:
    width = max(map(len, texts))
    return [text.ljust(width) if left else text.rjust(width) for text in texts]


def select(result: xr.Dataset, selections: Iterable[str]) -> xr.Dataset:
    """`result` with only the values that each "axis=value,value" names."""
    kept: dict[str, list[int]] = {}
    for selection in selections:
        name, equals, text = selection.partition("=")
        if not equals:
            raise InputError(f"--sel takes AXIS=VALUE,VALUE as in cost=0.1,0.2, not {selection!r}.")
        check_choice("axis", name, result.indexes)
        parts = [text] if text in map(str, result[name].values) else text.split(",")
        kept.setdefault(name, []).extend(_position(result[name], part.strip()) for part in parts)
    return result.isel({name: list(dict.fromkeys(positions)) for name, positions in kept.items()})


def default_figure(result: xr.Dataset, options: Mapping[str, Any]) -> Figure:
    """`sj.plot`, with choices made where `options` make none.

    A small sweep gets curves against t. A large one, one over horizons or one with baselines gets final values against
    an axis. Runs that stop get their stopping times.
    """
    options = dict(options)
    if options.get("band") == "none":
        options["band"] = None
    placed = [options.get(name) for name in ("hue", "row", "col")]
    shown = options.get("y", default_variable(result))
    axes = axes_of(result[shown] if shown in result.data_vars else result.get("loss", result))
    free = [name for name in axes if name not in ("learner", "arm", *placed) and result.sizes[name] > 1]
    baselines = saved_baselines(result)
    if "x" not in options and (
        "horizon" in free or _count_points(result, free) > (1 if baselines else MAX_CURVE_PANELS)
    ):
        options["x"] = max(free, key=lambda name: (name == "horizon", is_numeric(result[name]), result.sizes[name]))
    along = options.get("x", "t")
    if along in quantities(result):
        along = traced_axis(result, placed)
    free = [name for name in free if name != along]
    while _count_points(result, free) > MAX_PANELS:
        name = max(free, key=lambda name: result.sizes[name])
        free.remove(name)
        result = result.isel({name: [0]})
        note(f"The figure shows only {name}={value_text(result[name].values[0])}. sleepjax plot --sel chooses others.")
    if "y" not in options and has_stopping_times(result) and result["stopping_time"].notnull().any():
        options = {"y": "stopping_time", "kind": "curve" if "x" in options else "distribution", **options}
    if "y" not in options and has_built_in(result, "abstained"):
        options = {"y": "loss_per_round", "sharey": True, **options}  # as in the paper's figures
        if "x" not in options and result["t"].ndim and result["t"][-1] >= 100 * FIRST_ROUND:
            result = result.sel(t=slice(FIRST_ROUND, None))
    if baselines and options.get("y") == "loss_per_round":
        against_rounds_or_costs = options.get("x", "t") in ("t", "cost") and options.get("kind", "curve") == "curve"
        options["bounds"] = as_bounds(baselines[1]) if against_rounds_or_costs else None
    figure = sj.plot(result, **options)
    if baselines and options.get("bounds") and not options.get("logy"):
        tidy_figure(figure)
    return figure


def _count_points(result: xr.Dataset, axes: list[str]) -> int:
    """The most points of `axes` that any learner has, or all of them if the series would not fit a panel."""

    def points(unused: set[str]) -> int:
        return math.prod(result.sizes[name] for name in axes if name not in unused)

    unused = unused_axes(result)
    counts = [points(names) for names in unused]
    return max(counts) if sum(counts) <= MAX_SERIES * points(set().union(*unused)) else points(set())


def _position(axis: xr.DataArray, text: str) -> int:
    labels = [str(value) for value in axis.values]
    found = [index for index, label in enumerate(labels) if label == text]
    if not found and is_numeric(axis):
        with contextlib.suppress(ValueError):
            found = np.flatnonzero(np.isclose(axis.values, float(text), rtol=1e-7, atol=0)).tolist()
    elif not found and axis.name == "learner":
        found = [index for index, label in enumerate(labels) if normal_form(label) == normal_form(text)]
    if len(found) != 1:
        raise unknown_name(f"value of {axis.name}", text, labels)
    return found[0]
