"""The faulty sensors of Esposito et al. 2022: each of ten answers with probability eps, and regret grows as eps^(-1/2).

The hardest gap grows as eps^(-1/2) too, so uniform play has the same exponent. It is there to show the level.
"""

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import sleepjax as sj

ENV = sj.instances.faulty_bandit


def sweep(quick: bool = False) -> dict[str, Any]:
    axes = {"eps": [0.25, 1.0] if quick else [0.02, 0.05, 0.1, 0.2, 0.5, 1.0]}
    sizes = {"horizon": 4_000, "draws": 4} if quick else {"horizon": 100_000, "draws": 64}
    learners = [sj.EdgeCatcher(), sj.OTCG(), sj.Exp3G(), sj.Uniform()]
    return {"learners": learners, "env": ENV, "axes": axes, "seeds": 1, "checkpoints": 1, **sizes}


def draw(result: xr.Dataset) -> Figure:
    rate = {"√(K T / ε)": sj.bounds.edge_catcher(ENV, result)}
    figure = sj.plot(result, x="eps", bounds=rate, logx=True, logy=True)
    figure.axes[0].set_xlabel("Probability ε that a sensor answers")
    figure.axes[0].yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.0f}", minor_formatter="")
    return figure


def measure(result: xr.Dataset) -> pd.DataFrame:
    """The fitted power of eps, and regret as a share of uniform play's, averaged over eps."""
    regret = sj.final(result).regret.mean(["draw", "seed"])
    share = (regret / regret.sel(learner="Uniform", drop=True)).mean("eps")
    table = sj.fit_exponent(result, over="eps").set_index("learner")[["exponent", "exponent_low", "exponent_high"]]
    return table.assign(share_of_uniform=share.to_series())


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("sensors.png")
