"""The weighted graph parameters of Esposito et al. 2022, on an instance where they beat the unweighted ones.

Nine sensors always answer, and the tenth with probability eps. EdgeCatcher's rate sqrt(alpha T / eps) treats all ten as
that faulty. OTCG's rate sqrt(alpha_w T), with alpha_w = 2 (9 + 1 / eps), pays for the one alone.
"""

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import sleepjax as sj

NUM_ARMS = 10


def one_faulty_sensor(horizon: int, eps: float) -> sj.Environment:
    """The gap is three times the default, at which uniform play would be barely worse than either learner."""
    return sj.instances.faulty_bandit(horizon, [eps] + [1.0] * (NUM_ARMS - 1), scale=6.0)


def sweep(quick: bool = False) -> dict[str, Any]:
    axes = {"eps": [0.05, 1.0] if quick else [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0]}
    sizes = {"horizon": 4_000, "draws": 4} if quick else {"horizon": 100_000, "draws": 64}
    learners = [sj.EdgeCatcher(), sj.OTCG()]
    return {"learners": learners, "env": one_faulty_sensor, "axes": axes, "seeds": 1, "checkpoints": 1, **sizes}


def rates(result: xr.Dataset) -> list[xr.DataArray]:
    return [sj.bounds.edge_catcher(one_faulty_sensor, result), sj.bounds.otcg(one_faulty_sensor, result)]


def draw(result: xr.Dataset) -> Figure:
    figure = sj.plot(result, x="eps", bounds=rates(result), logx=True, logy=True)
    figure.axes[0].set_xlabel("Faulty sensor's probability ε")
    figure.axes[0].yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.0f}", minor_formatter="")
    return figure


def measure(result: xr.Dataset) -> pd.DataFrame:
    table = sj.summary(result).pivot_table("regret", "eps", "learner")
    return table.assign(**{str(rate.name): rate.isel(t=-1).mean("draw").to_series() for rate in rates(result)})


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("weighted.png")
