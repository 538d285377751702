"""Theorem 2 of Cortes et al. 2019: the lower bound of order ln T x the sum of 1 / gap between neighbours.

Six arms have evenly spaced means, and wake in disjoint pairs. The theorem has no constant, so the test is whether
regret grows in a straight line against ln t, with a slope in proportion to the sum.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj

NUM_ARMS = 6
MEANS = {gap: 0.5 + gap * (np.arange(NUM_ARMS) - (NUM_ARMS - 1) / 2) for gap in (0.04, 0.08, 0.16)}
ENV = sj.over("gap", {gap: sj.instances.sleeping_pairs(means) for gap, means in MEANS.items()})


def sweep(quick: bool = False) -> dict[str, Any]:
    sizes = {"horizon": 2_000, "seeds": 4} if quick else {"horizon": 1_000_000, "seeds": 32}
    return {"learners": [sj.AUERN(), sj.KLUCBN()], "env": ENV, **sizes}


def draw(result: xr.Dataset) -> Figure:
    rate = {"Theorem 2's rate, without its constant": sj.bounds.sleeping_lower(ENV, result)}
    return sj.plot(result.sel(t=slice(100, None)), bounds=rate, logx=True)


def measure(result: xr.Dataset) -> pd.DataFrame:
    """The growth of regret over the last tenfold of rounds, as a multiple of the rate's growth."""
    last = result.sel(t=slice(result.t[-1] / 10, None))
    regret, rate = last.regret.mean(["draw", "seed"]), sj.bounds.sleeping_lower(ENV, last).mean("draw")
    growth = (regret.isel(t=-1) - regret.isel(t=0)) / (rate.isel(t=-1) - rate.isel(t=0))
    table = xr.Dataset({"regret": regret.isel(t=-1), "rate": rate.isel(t=-1), "growth / rate's": growth})
    return table.reset_coords(drop=True).to_dataframe(["learner", "gap"])


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("theorem2.png")
