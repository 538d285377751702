"""Section 4 of Cortes et al. 2019: where losses depend on who is awake, one mean for each arm is not enough.

Which of two arms is better depends on whether a third is awake. AUER-N's generalised sleeping regret is then linear,
and UCB-SLG's is logarithmic.
"""

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj

ENV = sj.instances.dependent(gap=0.4)


def sweep(quick: bool = False) -> dict[str, Any]:
    sizes = {"horizon": 20_000, "seeds": 4} if quick else {"horizon": 200_000, "seeds": 64}
    return {"learners": [sj.AUERN(), sj.UCBSLG()], "env": ENV, **sizes}


def draw(result: xr.Dataset) -> Figure:
    return sj.plot(result.sel(t=slice(10, None)), bounds=sj.bounds.ucb_slg(ENV, result), logx=True, logy=True)


def measure(result: xr.Dataset) -> pd.DataFrame:
    """Final regret, and its power of t over the last tenfold of rounds. Neither learner is tuned to the horizon."""
    fit = sj.fit_exponent(result.sel(t=slice(result.t[-1] / 10, None)), over="t")
    table = sj.summary(result)[["learner", "regret"]].merge(fit, on="learner").set_index("learner")
    return table[["regret", "exponent", "exponent_low", "exponent_high"]]


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("dependent.png")
