"""Figure 11 of Cortes et al. 2019: Figure 3 with 200 hyperplanes x 41 rings in place of 100 x 21.

Run it as `python more_experts.py [FOLDER]`. Without a folder the data sets are downloaded.
"""

import sys
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import sleepjax as sj

DATA = ["eye", "higgs", "skin", "covtype"]
COSTS = [0.05, 0.2, 0.5]
PANELS = {"figure11": {"dataset": DATA, "cost": COSTS}}
FEW, MANY = "100 x 21", "200 x 41"
LOOKS: dict[str, Any] = {"UCB-ABS": {"linewidth": 2.6}, "FS": {"linestyle": "--"}}  # These two often coincide.


def sweep(data: dict[str, sj.Dataset], quick: bool = False) -> dict[str, Any]:
    """Both families of experts on the same rows, for the table to compare."""
    experts = {FEW: sj.experts.Hyperplanes(100, rings=21), MANY: sj.experts.Hyperplanes(200, rings=41)}
    return {
        "learners": [sj.UCBABS(), sj.UCBGT(), sj.UCBNT(), sj.UCB(), sj.FS()],
        "env": sj.Abstention(sj.over("dataset", data), sj.over("cost", COSTS), sj.over("experts", experts)),
        "horizon": 200 if quick else 10_000,
        "draws": 2 if quick else 5,
        "seeds": 1 if quick else 5,
        "checkpoints": 80,
    }


def draw(result: xr.Dataset, figure: str = "figure11") -> Figure:
    shown = result.sel(experts=MANY, t=slice(10, None), drop=True)
    title = "200 hyperplanes x 41 rings"
    drawn = sj.plot(shown, "loss_per_round", band="sd", row="cost", col="dataset", sharey=True, title=title)
    for line in drawn.findobj(Line2D):
        line.set(**LOOKS.get(str(line.get_label()), {}))
    return drawn


def measure(result: xr.Dataset, figure: str = "figure11") -> pd.DataFrame:
    """The change in final loss per round from the smaller family to the larger."""
    loss = sj.summary(result).pivot_table("loss_per_round", ["experts", "dataset", "cost"], "learner", sort=False)
    return (loss.loc[MANY] - loss.loc[FEW]).rename_axis(columns="change in loss")


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else None
    result = sj.simulate(**sweep({name: sj.load_dataset(name, folder=folder) for name in DATA}))
    print(measure(result).to_string())
    draw(result).savefig("figure11.png")
