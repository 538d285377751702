"""Figures 3 to 11 of Cortes et al. 2019: online learning with abstention on nine data sets.

Where the paper is silent, this assumes:

- Rings. It gives 21 radii, but not what an expert does between them. Here one abstains inside its ring, and every
  hyperplane is paired with every ring. Other readings change the baselines' losses, and so can change the orderings.
- Scaling. Each feature is scaled to [-1, 1], which suits a largest radius of sqrt(d). Four outlying rows of eye then
  squeeze the rest into one ring.
- Horizon. 10,000 rounds, with rows drawn with replacement. UCB-ABS starts behind UCB-GT and FS at low costs, so a
  shorter horizon would favour them.
- Costs. The text gives 0.05 to 0.9, the appendix also shows 0.95, and those of Figures 3, 10 and 11 are not given.
- Data. The documented numbers use 10,000 rows of HIGGS and 92,962 of covtype (class 2 against the rest); the training
  files of ijcnn, cod-rna and guide; and horses against ships, from JPEG copies of CIFAR.
- Learners. UCB-GT and UCB-NT, from Cortes et al. 2018, are unchecked against that paper. UCB is UCB1: trying each of
  2,100 experts once takes a fifth of the horizon. Means start at 0, and ties are broken at random.
"""

from typing import Any, ClassVar

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import sleepjax as sj

Panels = dict[str, dict[str, list[str] | list[float]]]  # for each figure, its values of each axis

DATA = ["eye", "higgs", "skin", "covtype", "cod-rna", "guide", "ijcnn", "cifar", "phishing"]
COSTS = [step / 20 for step in range(1, 19)]
MAIN: dict[str, list[str] | list[float]] = {"dataset": ["eye", "higgs", "skin", "covtype"], "cost": [0.05, 0.2, 0.5]}
APPENDIX_COSTS = [0.05, 0.5, 0.95]
LOOKS: dict[str, Any] = {"UCB-ABS": {"linewidth": 2.6}, "FS": {"linestyle": "--"}}  # These two often coincide.


def paper_runs(env: sj.Abstention, quick: bool) -> dict[str, object]:
    """The five learners, on five draws of the rows for each of five draws of the experts."""
    return {
        "learners": [sj.UCBABS(), sj.UCBGT(), sj.UCBNT(), sj.UCB(), sj.FS()],
        "env": env,
        "horizon": 200 if quick else 10_000,
        "draws": 2 if quick else 5,
        "seeds": 1 if quick else 5,
        "checkpoints": 80,
    }


def paper_plot(result: xr.Dataset, y: str, **options: Any) -> Figure:
    figure = sj.plot(result.sel(t=slice(10, None)), y, band="sd", **options)
    for line in figure.findobj(Line2D):
        line.set(**LOOKS.get(str(line.get_label()), {}))
    return figure


# %% abstention


class Abstention:
    """Figures 3 to 10, and the final loss against the cost: 100 hyperplanes x 21 rings."""

    PANELS: ClassVar[Panels] = {
        "figure3": MAIN,
        "figure4": {"dataset": ["eye"], "cost": COSTS},
        "figure5": {"dataset": ["higgs"], "cost": COSTS},
        "figure6": {"dataset": ["skin", "cod-rna", "guide", "ijcnn"], "cost": APPENDIX_COSTS},
        "figure7": {"dataset": ["cifar", "covtype", "phishing"], "cost": APPENDIX_COSTS},
        "figure8": {"dataset": ["eye"], "cost": COSTS},
        "figure9": {"dataset": ["higgs"], "cost": COSTS},
        "figure10": {
            "dataset": ["skin", "cod-rna", "guide", "ijcnn", "cifar", "covtype", "phishing"],
            "cost": [0.05, 0.5],
        },
        "costs": {"dataset": DATA, "cost": COSTS},
    }
    DATASETS = DATA

    def sweep(self, data: dict[str, sj.Dataset], quick: bool = False) -> dict[str, object]:
        costs = sj.over("cost", sorted({*COSTS, *APPENDIX_COSTS}))
        return paper_runs(sj.Abstention(sj.over("dataset", data), costs, sj.experts.Hyperplanes(100, rings=21)), quick)

    def variable(self, figure: str) -> str:
        return "fraction_abstained" if figure in ("figure8", "figure9", "figure10") else "loss_per_round"

    def draw(self, result: xr.Dataset, figure: str) -> Figure:
        options: dict[str, Any] = {"row": "cost", "col": "dataset", "sharey": figure != "figure10"}
        if figure == "costs":
            options = {"x": "cost", "wrap": 3}
        elif not 1 < result.sizes["dataset"] <= 4:  # The data sets do not make a row.
            options |= {"row": "dataset", "col": "cost", "wrap": 3 if result.sizes["dataset"] == 1 else 4}
        return paper_plot(result, self.variable(figure), **options)

    def measure(self, result: xr.Dataset, figure: str) -> pd.DataFrame:
        """Final means. For "costs": their average, and at how many UCB-ABS wins and loses by a paired 95% interval."""
        if figure == "costs":
            pairs = sj.compare(result, "UCB-ABS", variable="loss_per_round")
            pairs = pairs.assign(wins=pairs.difference_high < 0, loses=pairs.difference_low > 0)
            counts = pairs.pivot_table(["wins", "loses"], "dataset", "baseline", "sum", sort=False)
            loss = sj.summary(result).pivot_table("loss_per_round", "dataset", "learner", sort=False)
            return pd.concat({"loss": loss, "UCB-ABS wins": counts["wins"], "UCB-ABS loses": counts["loses"]}, axis=1)
        return sj.summary(result).pivot_table(self.variable(figure), ["dataset", "cost"], "learner", sort=False)


# %% more_experts


class MoreExperts:
    """Figure 11: Figure 3 with 200 hyperplanes x 41 rings in place of 100 x 21."""

    PANELS: ClassVar[Panels] = {"figure11": MAIN}
    DATASETS = MAIN["dataset"]
    FEW, MANY = "100 x 21", "200 x 41"

    def sweep(self, data: dict[str, sj.Dataset], quick: bool = False) -> dict[str, object]:
        """Both families of experts on the same rows, for the table to compare."""
        few, many = sj.experts.Hyperplanes(100, rings=21), sj.experts.Hyperplanes(200, rings=41)
        experts = sj.over("experts", {self.FEW: few, self.MANY: many})
        return paper_runs(sj.Abstention(sj.over("dataset", data), sj.over("cost", MAIN["cost"]), experts), quick)

    def draw(self, result: xr.Dataset, figure: str) -> Figure:
        shown, title = result.sel(experts=self.MANY, drop=True), "200 hyperplanes x 41 rings"
        return paper_plot(shown, "loss_per_round", row="cost", col="dataset", sharey=True, title=title)

    def measure(self, result: xr.Dataset, figure: str) -> pd.DataFrame:
        """The change in final loss per round from the smaller family to the larger."""
        loss = sj.summary(result).pivot_table("loss_per_round", ["experts", "dataset", "cost"], "learner", sort=False)
        return (loss.loc[self.MANY] - loss.loc[self.FEW]).rename_axis(columns="change in loss")
