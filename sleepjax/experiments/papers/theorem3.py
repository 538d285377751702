"""Theorem 3 of Cortes et al. 2019: UCB-SLG's regret against its bound, as printed and as corrected.

The awake sets are p equally likely, disjoint pairs of arms. The printed bound weights each by 1 / p, so it does not
grow with p. Every pair must be learned on its own, though, and regret does grow.
"""

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj


def disjoint_pairs(pairs: int) -> sj.Environment:
    sets = sj.AwakeSets([[2 * pair, 2 * pair + 1] for pair in range(pairs)])
    return sj.Environment(sj.Bernoulli([0.25, 0.75] * pairs), awake=sets)


def sweep(quick: bool = False) -> dict[str, Any]:
    axes = {"pairs": [1, 16] if quick else [1, 2, 4, 8, 16, 32]}
    sizes = {"horizon": 20_000, "seeds": 2} if quick else {"horizon": 100_000, "seeds": 16}
    return {"learners": [sj.UCBSLG()], "env": disjoint_pairs, "axes": axes, "checkpoints": 1, **sizes}


def bounds(result: xr.Dataset) -> dict[str, xr.DataArray]:
    corrected = sj.bounds.ucb_slg(disjoint_pairs, result).isel(t=-1, draw=0, drop=True)
    return {"Corrected": corrected, "As printed": corrected / corrected.pairs}


def draw(result: xr.Dataset) -> Figure:
    figure = sj.plot(result, x="pairs", bounds=bounds(result), logx=True, logy=True, title="Theorem 3")
    figure.axes[0].set_xlabel("Number of awake sets p")
    return figure


def measure(result: xr.Dataset) -> pd.DataFrame:
    table = sj.summary(result).set_index("pairs")[["regret", "regret_low", "regret_high"]]
    return table.assign(**{name: bound.to_series() for name, bound in bounds(result).items()})


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("theorem3.png")
