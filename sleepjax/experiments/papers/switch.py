"""OTCG's switch in Esposito et al. 2022: be optimistic if you can, commit if you must.

A costly arm reveals all ten arms with probability 1/2, and each other arm sees itself with probability q. For large q
the self-loops are enough, and OTCG should stay optimistic. For small q it should commit to the weakly observable graph
without them. The rival is OTCG with its switch turned off.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj

NUM_ARMS = 10
CHANCES = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
GRAPHS = {q: np.where(np.arange(NUM_ARMS)[:, None] == 0, 0.5, q * np.eye(NUM_ARMS)) for q in CHANCES}
ENV = sj.Environment(sj.Bernoulli([0.9, 0.4] + [0.5] * (NUM_ARMS - 2)), sj.over("q", GRAPHS))


def sweep(quick: bool = False) -> dict[str, Any]:
    learners = {"OTCG": sj.OTCG(), "OTCG, never committing": sj.OTCG(constants=sj.OTCGConstants(paid_cost=0.0))}
    sizes = {"horizon": 4_000, "seeds": 4} if quick else {"horizon": 100_000, "seeds": 32}
    return {"learners": learners, "env": ENV, "record": ["phase", "switch_time"], **sizes}


def draw(result: xr.Dataset) -> Figure:
    figure = Figure(figsize=(8, 3.1), layout="constrained")
    left, right = figure.subplots(1, 2)
    shown = result.sel(learner="OTCG", q=CHANCES[-5:], t=slice(100, None), drop=True)
    sj.plot(shown.assign(committed=shown.phase - 1), "committed", hue="q", band=None, logx=True, ax=left)
    sj.plot(result, x="q", logx=True, ax=right)
    left.set(ylabel="Share of runs that have committed")
    right.set(xlabel="Probability q of a self-loop", ylim=(0, None))
    for ax in (left, right):
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def measure(result: xr.Dataset) -> pd.DataFrame:
    """The regrets, the class that the weighted rates prefer, and whether and when OTCG commits."""
    switch = sj.final(result).switch_time.sel(learner="OTCG")
    best = {q: sj.graphs.best_threshold(graph, int(result.t[-1]), weighted=True) for q, graph in GRAPHS.items()}
    regret = sj.summary(result).pivot_table("regret", "q", "learner")
    return regret.assign(
        best_class=pd.Series({q: threshold.observability for q, threshold in best.items()}),
        committed=(switch > 0).mean(["draw", "seed"]).to_series(),
        switch_time=switch.where(switch > 0).mean(["draw", "seed"]).to_series(),
    )


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("switch.png")
