"""Theorem 1 of Cortes et al. 2019: AUER-N's sleeping regret against its bound.

The bound has a factor E[max T_j / Q_j], an arm's pulls over its observations. It is drawn with that factor at 1, which
is the bandit's bound, and with the factor measured on these runs.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj

GRAPHS = {"Bandit feedback": sj.graphs.Bandit(), "Ring": sj.graphs.Ring(), "Full information": sj.graphs.Full()}
ENV = sj.Environment(sj.Bernoulli(np.linspace(0.15, 0.85, 8)), sj.over("graph", GRAPHS), awake=0.7)


def sweep(quick: bool = False) -> dict[str, Any]:
    sizes = {"horizon": 2_000, "seeds": 4} if quick else {"horizon": 200_000, "seeds": 64}
    return {"learners": [sj.AUERN()], "env": ENV, "record": ["pulls", "observations"], **sizes}


def bounds(result: xr.Dataset) -> list[xr.DataArray]:
    return [sj.bounds.auer_n(ENV, result), sj.bounds.auer_n(ENV, result, measured=True)]


def draw(result: xr.Dataset) -> Figure:
    figure = sj.plot(result.sel(t=slice(10, None)), bounds=bounds(result), logx=True, logy=True, sharey=True)
    figure.axes[0].set_ylim(top=2 * bounds(result)[0].max().item())
    return figure


def measure(result: xr.Dataset) -> pd.DataFrame:
    table = sj.summary(result).set_index("graph")[["regret", "regret_low", "regret_high"]]
    return table.assign(**{str(bound.name): bound.isel(t=-1, draw=0).to_series() for bound in bounds(result)})


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("theorem1.png")
