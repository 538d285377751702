"""Cortes et al. 2019, after Theorems 1 and 3: denser feedback graphs lower the regret and its bounds.

Ten arms wake in four sets, on random graphs that run from bandit feedback to full information.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj

SETS = sj.AwakeSets([list(range(10)), list(range(0, 10, 2)), list(range(1, 10, 2)), list(range(3, 10))])
GRAPH = sj.graphs.ErdosRenyi(sj.over("density", [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]))
ENV = sj.Environment(sj.Bernoulli(np.linspace(0.05, 0.95, 10)), GRAPH, SETS)


def sweep(quick: bool = False) -> dict[str, Any]:
    sizes = {"horizon": 2_000, "draws": 2, "seeds": 2} if quick else {"horizon": 50_000, "draws": 16, "seeds": 4}
    return {"learners": [sj.AUERN(), sj.UCBSLG()], "env": ENV, "record": ["pulls", "observations"], **sizes}


def bounds(result: xr.Dataset) -> list[xr.DataArray]:
    return [sj.bounds.auer_n(ENV, result, measured=True), sj.bounds.ucb_slg(ENV, result)]


def draw(result: xr.Dataset) -> Figure:
    figure = sj.plot(result, x="density", bounds=bounds(result), logy=True)
    figure.axes[0].set_xlabel("Edge density")
    return figure


def measure(result: xr.Dataset) -> pd.DataFrame:
    table = sj.summary(result).pivot_table("regret", "density", "learner")
    return table.assign(**{str(bound.name): bound.isel(t=-1).mean("draw").to_series() for bound in bounds(result)})


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("density.png")
