"""A result as a table in the terminal and a figure on disk."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import sleepjax as sj
from sleepjax.cli.deferring import print_comparison, saved_baselines
from sleepjax.cli.destinations import PNG, figure_names, remove_figures, save_figure
from sleepjax.cli.flags import Drawing
from sleepjax.cli.messages import describe_failure, naming_flags
from sleepjax.cli.views import draw
from sleepjax.errors import InputError
from sleepjax.plots.style import check_figure_path
from sleepjax.results.labels import value_text

MAX_ROWS = 200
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
            target = save_figure(draw(result, options), names, overwrite)
    except Exception as error:
        if not is_new:
            raise
        print_summary(result)
        raise InputError(f"The result is saved in {path}, but its figure failed. {describe_failure(error)}") from error
    print_summary(result)
    print(f"Result: {path}\n" * is_new + f"Figure: {target}")


def print_summary(result: xr.Dataset) -> None:
    """Print final means, with the learners together at each point of the axes."""
    if "regret" not in result:
        return
    if baselines := saved_baselines(result):
        print_comparison(result, *baselines)
        return
    table = sj.summary(result)
    settings = [name for name in table.columns[: table.columns.get_loc("t")] if name != "learner"]
    own = [name for name in settings if table[name].isna().any()]  # blank for the learners that they leave alone
    axes = [name for name in settings if name not in own]
    names = [*axes, *["learner"] * ("learner" in table), *own]
    if axes:
        table = table.iloc[np.argsort(table.groupby(axes, sort=False).ngroup().to_numpy(), kind="stable")]
    shown = table.head(MAX_ROWS)
    columns = {name: ["" if pd.isna(value) else value_text(value) for value in shown[name]] for name in names}
    columns["regret"] = [_number(value) for value in shown["regret"]]
    if shown["regret_low"].notna().any():
        bounds = zip(shown["regret_low"], shown["regret_high"], strict=True)
        columns["95% interval"] = [f"{_number(low)} to {_number(high)}" for low, high in bounds]
        columns["99th percentile"] = [_number(value) for value in shown["regret_q99"]]
    for name, (heading, form) in _RATES.items():
        if name in shown:
            columns[heading] = [form.format(value) for value in shown[name]]
    if "nan_runs" in shown:
        columns["NaN runs"] = [f"{count:,}" for count in shown["nan_runs"]]
    cells = [_aligned([name, *texts], left=name in names) for name, texts in columns.items()]
    heading, *rows = ("  ".join(row) for row in zip(*cells, strict=True))
    rows = [row + " *" * is_heavy for row, is_heavy in zip(rows, shown["heavy_tail"], strict=True)]
    points = list(zip(*(columns[name] for name in axes), strict=True))
    is_grouped = len(set(points)) < len(points)
    print(f"\n{heading}\n{'-' * len(heading)}")
    for index, row in enumerate(rows):
        print("\n" * (is_grouped and index > 0 and points[index] != points[index - 1]) + row)
    if len(table) > MAX_ROWS:
        print(f"... and {len(table) - MAX_ROWS:,} more rows. Choose some with sleepjax plot --sel, or use sj.summary.")
    when = f"after {int(table['t'].iloc[0]):,} rounds" if table["t"].nunique() == 1 else "at each horizon"
    runs = int(table["runs"].max())
    print(
        f"\nMeans of {runs:,} run{'s' * (runs != 1)} {when}. Comparator: {result.attrs.get('comparator', 'unknown')}."
    )
    if "nan_runs" in table:
        print(table.attrs["nan_runs"])
    if shown["heavy_tail"].any():
        print("* This mean rests on a few runs.")
    for label, text in table.attrs.get("notes", {}).items():
        if (table["learner"] == label).any():
            print(f"{label}: {text}.")


def _number(value: float) -> str:
    return f"{value:.3g}" if 0 < abs(value) < 1 else f"{value:,.1f}"


def _aligned(texts: list[str], left: bool) -> list[str]:
    width = max(map(len, texts))
    return [text.ljust(width) if left else text.rjust(width) for text in texts]
