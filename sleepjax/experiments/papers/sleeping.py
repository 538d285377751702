"""The theorems of Cortes et al. 2019, Online Learning with Sleeping Experts and Feedback Graphs."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj

# %% theorem1


class Theorem1:
    """Theorem 1: AUER-N's sleeping regret against its bound.

    The bound has a factor E[max T_j / Q_j], an arm's pulls over its observations. It is drawn with that factor at 1,
    which is the bandit's bound, and with the factor measured on these runs.
    """

    def __init__(self) -> None:
        graphs = {"Bandit feedback": sj.graphs.Bandit(), "Ring": sj.graphs.Ring(), "Full information": sj.graphs.Full()}
        self.env = sj.Environment(sj.Bernoulli(np.linspace(0.15, 0.85, 8)), sj.over("graph", graphs), awake=0.7)

    def sweep(self, quick: bool = False) -> dict[str, object]:
        sizes = {"horizon": 2_000, "seeds": 4} if quick else {"horizon": 200_000, "seeds": 64}
        return {"learners": [sj.AUERN()], "env": self.env, "record": ["pulls", "observations"], **sizes}

    def bounds(self, result: xr.Dataset) -> list[xr.DataArray]:
        return [sj.bounds.auer_n(self.env, result), sj.bounds.auer_n(self.env, result, measured=True)]

    def draw(self, result: xr.Dataset) -> Figure:
        figure = sj.plot(result.sel(t=slice(10, None)), bounds=self.bounds(result), logx=True, logy=True, sharey=True)
        figure.axes[0].set_ylim(top=2 * self.bounds(result)[0].max().item())
        return figure

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        table = sj.summary(result).set_index("graph")[["regret", "regret_low", "regret_high"]]
        return table.assign(**{str(bound.name): bound.isel(t=-1, draw=0).to_series() for bound in self.bounds(result)})


# %% theorem2


class Theorem2:
    """Theorem 2: the lower bound of order ln T x the sum of 1 / gap between neighbours.

    Six arms have evenly spaced means, and wake in disjoint pairs. The theorem has no constant, so the test is whether
    regret grows in a straight line against ln t, with a slope in proportion to the sum.
    """

    def __init__(self) -> None:
        offsets = np.arange(6) - 2.5
        envs = {gap: sj.instances.sleeping_pairs(0.5 + gap * offsets) for gap in (0.04, 0.08, 0.16)}
        self.env = sj.over("gap", envs)

    def sweep(self, quick: bool = False) -> dict[str, object]:
        sizes = {"horizon": 2_000, "seeds": 4} if quick else {"horizon": 1_000_000, "seeds": 32}
        return {"learners": [sj.AUERN(), sj.KLUCBN()], "env": self.env, **sizes}

    def draw(self, result: xr.Dataset) -> Figure:
        rate = {"Theorem 2's rate, without its constant": sj.bounds.sleeping_lower(self.env, result)}
        return sj.plot(result.sel(t=slice(100, None)), bounds=rate, logx=True)

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        """The growth of regret over the last tenfold of rounds, as a multiple of the rate's growth."""
        last = result.sel(t=slice(result.t[-1] / 10, None))
        regret, rate = last.regret.mean(["draw", "seed"]), sj.bounds.sleeping_lower(self.env, last).mean("draw")
        growth = (regret.isel(t=-1) - regret.isel(t=0)) / (rate.isel(t=-1) - rate.isel(t=0))
        table = xr.Dataset({"regret": regret.isel(t=-1), "rate": rate.isel(t=-1), "growth / rate's": growth})
        return table.reset_coords(drop=True).to_dataframe(["learner", "gap"])


# %% theorem3


def disjoint_pairs(pairs: int) -> sj.Environment:
    sets = sj.AwakeSets([[2 * pair, 2 * pair + 1] for pair in range(pairs)])
    return sj.Environment(sj.Bernoulli([0.25, 0.75] * pairs), awake=sets)


class Theorem3:
    """Theorem 3: UCB-SLG's regret against its bound, as printed and as corrected.

    The awake sets are p equally likely, disjoint pairs of arms. The printed bound weights each by 1 / p, so it does not
    grow with p. Every pair must be learned on its own, though, and regret does grow.
    """

    def sweep(self, quick: bool = False) -> dict[str, object]:
        axes = {"pairs": [1, 16] if quick else [1, 2, 4, 8, 16, 32]}
        sizes = {"horizon": 20_000, "seeds": 2} if quick else {"horizon": 100_000, "seeds": 16}
        return {"learners": [sj.UCBSLG()], "env": disjoint_pairs, "axes": axes, "checkpoints": 1, **sizes}

    def bounds(self, result: xr.Dataset) -> dict[str, xr.DataArray]:
        corrected = sj.bounds.ucb_slg(disjoint_pairs, result).isel(t=-1, draw=0, drop=True)
        return {"Corrected": corrected, "As printed": corrected / corrected.pairs}

    def draw(self, result: xr.Dataset) -> Figure:
        bounds, xlabel = self.bounds(result), "Number of awake sets p"
        return sj.plot(result, x="pairs", bounds=bounds, logx=True, logy=True, title="Theorem 3", xlabel=xlabel)

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        table = sj.summary(result).set_index("pairs")[["regret", "regret_low", "regret_high"]]
        return table.assign(**{name: bound.to_series() for name, bound in self.bounds(result).items()})


# %% theorem4


ROWS = np.arange(4096)


def poor_experts(regions: int) -> sj.Abstention:
    labels = ROWS % 2
    predictions = np.where(ROWS % 4 == 0, labels, 1 - labels)
    accepts = (ROWS * regions // len(ROWS))[:, None] == np.arange(regions)
    experts = sj.experts.FromPredictions(np.tile(predictions[:, None], regions), accepts, rows_per_region=1)
    return sj.Abstention(sj.Dataset(ROWS, labels), cost=0.25, experts=experts)


class Theorem4:
    """Theorem 4: UCB-ABS's regret against its bound, as printed and as corrected.

    In each of p equally likely regions one expert predicts, and errs on three rows in four. Abstaining costs 1/4, which
    must be learned in every region. The printed bound weights each by 1 / p, so it does not grow with p.
    """

    def sweep(self, quick: bool = False) -> dict[str, object]:
        axes = {"regions": [1, 16] if quick else [1, 2, 4, 8, 16, 32]}
        sizes = {"horizon": 20_000, "seeds": 2} if quick else {"horizon": 100_000, "seeds": 16}
        return {"learners": [sj.UCBABS()], "env": poor_experts, "axes": axes, "checkpoints": 1, **sizes}

    def bounds(self, result: xr.Dataset) -> dict[str, xr.DataArray]:
        corrected = sj.bounds.ucb_abs(poor_experts, result).isel(t=-1, draw=0, drop=True)
        return {"Corrected": corrected, "As printed": corrected / corrected.regions}

    def draw(self, result: xr.Dataset) -> Figure:
        shown = result.drop_vars("cost")  # which would be the panel's title
        bounds, xlabel = self.bounds(result), "Number of regions p"
        return sj.plot(shown, x="regions", bounds=bounds, logx=True, logy=True, title="Theorem 4", xlabel=xlabel)

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        table = sj.summary(result).set_index("regions")[["regret", "regret_low", "regret_high"]]
        return table.assign(**{name: bound.to_series() for name, bound in self.bounds(result).items()})


# %% density


class Density:
    """After Theorems 1 and 3: denser feedback graphs lower the regret and its bounds.

    Ten arms wake in four sets, on random graphs that run from bandit feedback to full information.
    """

    def __init__(self) -> None:
        sets = sj.AwakeSets([list(range(10)), list(range(0, 10, 2)), list(range(1, 10, 2)), list(range(3, 10))])
        graph = sj.graphs.ErdosRenyi(sj.over("density", [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]))
        self.env = sj.Environment(sj.Bernoulli(np.linspace(0.05, 0.95, 10)), graph, sets)

    def sweep(self, quick: bool = False) -> dict[str, object]:
        sizes = {"horizon": 2_000, "draws": 2, "seeds": 2} if quick else {"horizon": 50_000, "draws": 16, "seeds": 4}
        return {"learners": [sj.AUERN(), sj.UCBSLG()], "env": self.env, "record": ["pulls", "observations"], **sizes}

    def bounds(self, result: xr.Dataset) -> list[xr.DataArray]:
        return [sj.bounds.auer_n(self.env, result, measured=True), sj.bounds.ucb_slg(self.env, result)]

    def draw(self, result: xr.Dataset) -> Figure:
        return sj.plot(result, x="density", bounds=self.bounds(result), logy=True, xlabel="Edge density")

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        table = sj.summary(result).pivot_table("regret", "density", "learner")
        for bound in self.bounds(result):
            table[bound.name] = bound.isel(t=-1).mean("draw").to_series()
        return table


# %% dependent


class Dependent:
    """Section 4: where losses depend on who is awake, one mean for each arm is not enough.

    Which of two arms is better depends on whether a third is awake. AUER-N's generalised sleeping regret is then
    linear, and UCB-SLG's is logarithmic.
    """

    def __init__(self) -> None:
        self.env = sj.instances.dependent(gap=0.4)

    def sweep(self, quick: bool = False) -> dict[str, object]:
        sizes = {"horizon": 20_000, "seeds": 4} if quick else {"horizon": 200_000, "seeds": 64}
        return {"learners": [sj.AUERN(), sj.UCBSLG()], "env": self.env, **sizes}

    def draw(self, result: xr.Dataset) -> Figure:
        return sj.plot(result.sel(t=slice(10, None)), bounds=sj.bounds.ucb_slg(self.env, result), logx=True, logy=True)

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        """Final regret, and its power of t over the last tenfold of rounds. Neither learner is tuned to the horizon."""
        fit = sj.fit_exponent(result.sel(t=slice(result.t[-1] / 10, None)), over="t")
        table = sj.summary(result)[["learner", "regret"]].merge(fit, on="learner").set_index("learner")
        return table[["regret", "exponent", "exponent_low", "exponent_high"]]
