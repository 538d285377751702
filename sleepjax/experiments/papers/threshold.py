"""The choice of threshold in Esposito et al. 2022: unlikely edges are best ignored.

Ten arms have certain self-loops, and all other edges have probability q. Keeping those edges gives the rate
sqrt(T / q), and dropping them gives sqrt(K T), so the best threshold jumps from 1 to q at q = 1 / K.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj

NUM_ARMS = 10
CHANCES = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9]
GRAPHS = {q: np.where(np.eye(NUM_ARMS, dtype=bool), 1.0, q) for q in CHANCES}
ENV = sj.Environment(sj.Bernoulli([0.45] + [0.5] * (NUM_ARMS - 1)), sj.over("q", GRAPHS))


def sweep(quick: bool = False) -> dict[str, Any]:
    sizes = {"horizon": 4_000, "seeds": 4} if quick else {"horizon": 100_000, "seeds": 64}
    return {"learners": [sj.EdgeCatcher()], "env": ENV, "record": ["threshold"], "checkpoints": 1, **sizes}


def best_thresholds(result: xr.Dataset) -> xr.DataArray:
    best = [sj.graphs.best_threshold(graph, int(result.t[-1])).value for graph in GRAPHS.values()]
    return xr.DataArray(best, {"q": CHANCES})


def draw(result: xr.Dataset) -> Figure:
    horizon = int(result.t[-1])
    rates = {"Keep: √(T / q)": lambda q: np.sqrt(horizon / q), "Drop: √(K T)": np.sqrt(NUM_ARMS * horizon)}
    figure = Figure(figsize=(8, 3.1), layout="constrained")
    left, right = figure.subplots(1, 2)
    best = {"Best threshold": best_thresholds(result)}
    sj.plot(result, "threshold", x="q", band="quantile", level=0.8, bounds=best, logx=True, ax=left)
    sj.plot(result, x="q", bounds=rates, logx=True, ax=right)
    for ax in (left, right):
        ax.set(xlabel="Probability q of a side observation", ylim=(0, 1.05 * ax.get_ylim()[1]))
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def measure(result: xr.Dataset) -> pd.DataFrame:
    runs = sj.final(result).sel(learner="EdgeCatcher")
    columns = {
        "best threshold": best_thresholds(result),
        "mean threshold": runs.threshold.mean(["draw", "seed"]),
        "share that keep the edges": (runs.threshold < 1).mean(["draw", "seed"]),
        "regret": runs.regret.mean(["draw", "seed"]),
    }
    return pd.DataFrame({name: values.to_series() for name, values in columns.items()})


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("threshold.png")
