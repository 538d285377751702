"""Choosing what to draw: the part of a result that --sel names, and a view that suits the size of its sweep."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj
from sleepjax.cli.deferring import as_bounds, saved_baselines
from sleepjax.cli.messages import note
from sleepjax.errors import InputError, check_choice, unknown_name
from sleepjax.experiments.names import plain
from sleepjax.plots.layout import MAX_PANELS
from sleepjax.plots.style import MAX_SERIES
from sleepjax.results.labels import unused_axes, value_text
from sleepjax.results.selection import RATES, axes_of, is_numeric

MAX_CURVE_PANELS = 9
FIRST_ROUND = 10  # before it, the noise in a rate would set the scale of the whole figure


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


def draw(result: xr.Dataset, options: Mapping[str, Any]) -> Figure:
    """`sj.plot`, with choices made where `options` make none.

    A small sweep gets curves against t. A large one, one over horizons or one with baselines gets final values against
    an axis.
    """
    options = {**options, **({"band": None} if options.get("band") == "none" else {})}
    placed = [options.get(name) for name in ("hue", "row", "col")]
    free = [name for name in axes_of(result) if name not in ("learner", "arm", *placed) and result.sizes[name] > 1]
    baselines = saved_baselines(result)
    if "x" not in options and ("horizon" in free or _count(result, free) > (1 if baselines else MAX_CURVE_PANELS)):
        options["x"] = max(free, key=lambda name: (name == "horizon", is_numeric(result[name]), result.sizes[name]))
    along = "cost" if options.get("x") in RATES else options.get("x")
    free = [name for name in free if name != along]
    while _count(result, free) > MAX_PANELS:
        name = max(free, key=lambda name: result.sizes[name])
        free.remove(name)
        result = result.isel({name: [0]})
        note(f"The figure shows only {name}={value_text(result[name].values[0])}. sleepjax plot --sel chooses others.")
    if "abstained" in result and "y" not in options:
        options = {"y": "loss_per_round", "sharey": True, **options}  # as in the paper's figures
        if "x" not in options and result["t"].ndim and result["t"][-1] >= 100 * FIRST_ROUND:
            result = result.sel(t=slice(FIRST_ROUND, None))
    if baselines and options.get("y") == "loss_per_round":
        against_rounds_or_costs = options.get("x", "t") in ("t", "cost") and options.get("kind", "curve") == "curve"
        options["bounds"] = as_bounds(baselines[1]) if against_rounds_or_costs else None
    return sj.plot(result, **options)


def _count(result: xr.Dataset, axes: list[str]) -> int:
    """The most points of `axes` that any learner has, or all of them if the series would not fit a panel."""

    def points(idle: set[str]) -> int:
        return math.prod(result.sizes[name] for name in axes if name not in idle)

    idle = unused_axes(result)
    counts = [points(names) for names in idle]
    return max(counts) if sum(counts) <= MAX_SERIES * points(set().union(*idle)) else points(set())


def _position(axis: xr.DataArray, text: str) -> int:
    labels = [str(value) for value in axis.values]
    found = [index for index, label in enumerate(labels) if label == text]
    if not found and is_numeric(axis):
        try:
            found = np.flatnonzero(np.isclose(axis.values, float(text), rtol=1e-7, atol=0)).tolist()
        except ValueError:
            found = []
    elif not found and axis.name == "learner":
        found = [index for index, label in enumerate(labels) if plain(label) == plain(text)]
    if len(found) != 1:
        raise unknown_name(f"value of {axis.name}", text, labels)
    return found[0]
