"""Theorem 4 of Cortes et al. 2019: UCB-ABS's regret against its bound, as printed and as corrected.

In each of p equally likely regions one expert predicts, and errs on three rows in four. Abstaining costs 1/4, which
must be learned in every region. The printed bound weights each by 1 / p, so it does not grow with p.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj

ROWS = np.arange(4096)


def poor_experts(regions: int) -> sj.Abstention:
    labels = ROWS % 2
    predictions = np.where(ROWS % 4 == 0, labels, 1 - labels)
    accepts = (ROWS * regions // len(ROWS))[:, None] == np.arange(regions)
    experts = sj.experts.FromPredictions(np.tile(predictions[:, None], regions), accepts, rows_per_region=1)
    return sj.Abstention(sj.Dataset(ROWS, labels), cost=0.25, experts=experts)


def sweep(quick: bool = False) -> dict[str, Any]:
    axes = {"regions": [1, 16] if quick else [1, 2, 4, 8, 16, 32]}
    sizes = {"horizon": 20_000, "seeds": 2} if quick else {"horizon": 100_000, "seeds": 16}
    return {"learners": [sj.UCBABS()], "env": poor_experts, "axes": axes, "checkpoints": 1, **sizes}


def bounds(result: xr.Dataset) -> dict[str, xr.DataArray]:
    corrected = sj.bounds.ucb_abs(poor_experts, result).isel(t=-1, draw=0, drop=True)
    return {"Corrected": corrected, "As printed": corrected / corrected.regions}


def draw(result: xr.Dataset) -> Figure:
    figure = sj.plot(result, x="regions", bounds=bounds(result), logx=True, logy=True, title="Theorem 4")
    figure.axes[0].set(title="", xlabel="Number of regions p")
    return figure


def measure(result: xr.Dataset) -> pd.DataFrame:
    table = sj.summary(result).set_index("regions")[["regret", "regret_low", "regret_high"]]
    return table.assign(**{name: bound.to_series() for name, bound in bounds(result).items()})


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("theorem4.png")
