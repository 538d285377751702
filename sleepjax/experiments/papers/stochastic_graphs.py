"""The claims of Esposito et al. 2022, Learning on the Edge."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import sleepjax as sj

NUM_ARMS = 10


def label_log_y_in_full(figure: Figure) -> None:
    """Ticks at 1, 2 and 5 times the powers of ten, for a y axis that spans few decades."""
    figure.axes[0].yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.0f}", minor_formatter="")


# %% sensors


class Sensors:
    """The faulty sensors: each of ten answers with probability eps, and regret grows as eps^(-1/2).

    The hardest gap grows as eps^(-1/2) too, so uniform play has the same exponent. It is there to show the level.
    """

    def __init__(self) -> None:
        self.env = sj.instances.faulty_bandit

    def sweep(self, quick: bool = False) -> dict[str, object]:
        axes = {"eps": [0.25, 1.0] if quick else [0.02, 0.05, 0.1, 0.2, 0.5, 1.0]}
        sizes = {"horizon": 4_000, "draws": 4} if quick else {"horizon": 100_000, "draws": 64}
        learners = [sj.EdgeCatcher(), sj.OTCG(), sj.Exp3G(), sj.Uniform()]
        return {"learners": learners, "env": self.env, "axes": axes, "seeds": 1, "checkpoints": 1, **sizes}

    def draw(self, result: xr.Dataset) -> Figure:
        rate = {"√(K T / ε)": sj.bounds.edge_catcher(self.env, result)}
        figure = sj.plot(
            result, x="eps", bounds=rate, logx=True, logy=True, xlabel="Probability ε that a sensor answers"
        )
        label_log_y_in_full(figure)
        return figure

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        """The fitted power of eps, and regret as a share of uniform play's, averaged over eps."""
        regret = sj.final(result).regret.mean(["draw", "seed"])
        share = (regret / regret.sel(learner="Uniform", drop=True)).mean("eps")
        table = sj.fit_exponent(result, over="eps").set_index("learner")[["exponent", "exponent_low", "exponent_high"]]
        return table.assign(share_of_uniform=share.to_series())


# %% observability


INSTANCES: dict[str, Callable[..., sj.Environment]] = {
    "Strongly observable": sj.instances.strongly_observable,
    "Weakly observable": sj.instances.weakly_observable,
    "Unobservable": sj.instances.unobservable,
}


def hard_instance(horizon: int, observability: str) -> sj.Environment:
    return INSTANCES[observability](horizon, eps=0.5)


class Observability:
    """The three classes of feedback graph: regret of order T^(1/2), T^(2/3) and T.

    Each class has its lower-bound instance on ten arms, with every edge at probability 1/2. The instances and the
    learners are tuned to the horizon, so each horizon is a separate run.
    """

    def sweep(self, quick: bool = False) -> dict[str, object]:
        return {
            "learners": [sj.EdgeCatcher(), sj.OTCG(), sj.Exp3G(), sj.Uniform()],
            "env": hard_instance,
            "axes": {"observability": list(INSTANCES)},
            "horizon": sj.over("horizon", [1_000, 4_000] if quick else [4_000, 16_000, 64_000, 256_000]),
            "draws": 8 if quick else 64,
            "seeds": 1,
            "checkpoints": 1,
        }

    def draw(self, result: xr.Dataset) -> Figure:
        rate = {"The class's rate": sj.bounds.edge_catcher(hard_instance, result)}
        figure = sj.plot(result, x="horizon", bounds=rate, logx=True, logy=True, xlabel="Horizon T")
        exponents = self.measure(result).exponent
        for ax, name in zip(figure.axes, INSTANCES, strict=True):
            lines = [f"{learner}: {exponents[name, learner]:.2f}" for learner in result.learner.values]
            ax.text(0.03, 0.98, "\n".join(["Fitted exponents", *lines]), transform=ax.transAxes, va="top", fontsize=6.5)
            low, high = ax.get_ylim()
            ax.set_ylim(low, high * (high / low) ** 0.35)  # room for the text
        return figure

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        """The fitted power of T, and the regret at the longest horizon."""
        names = ["observability", "learner"]
        table = sj.fit_exponent(result).set_index(names)[["exponent", "exponent_low", "exponent_high"]]
        return table.assign(regret=sj.summary(result.isel(horizon=[-1])).set_index(names).regret).sort_index()


# %% threshold


class Threshold:
    """The choice of threshold: unlikely edges are best ignored.

    Ten arms have certain self-loops, and all other edges have probability q. Keeping those edges gives the rate
    sqrt(T / q), and dropping them gives sqrt(K T), so the best threshold jumps from 1 to q at q = 1 / K.
    """

    def __init__(self) -> None:
        self.chances = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9]
        self.graphs = {q: np.where(np.eye(NUM_ARMS, dtype=bool), 1.0, q) for q in self.chances}
        self.env = sj.Environment(sj.Bernoulli([0.45] + [0.5] * (NUM_ARMS - 1)), sj.over("q", self.graphs))

    def sweep(self, quick: bool = False) -> dict[str, object]:
        sizes = {"horizon": 4_000, "seeds": 4} if quick else {"horizon": 100_000, "seeds": 64}
        return {"learners": [sj.EdgeCatcher()], "env": self.env, "record": ["threshold"], "checkpoints": 1, **sizes}

    def best_thresholds(self, result: xr.Dataset) -> xr.DataArray:
        best = [sj.graphs.best_threshold(graph, int(result.t[-1])).value for graph in self.graphs.values()]
        return xr.DataArray(best, {"q": self.chances})

    def draw(self, result: xr.Dataset) -> Figure:
        horizon = int(result.t[-1])
        rates = {"Keep: √(T / q)": lambda q: np.sqrt(horizon / q), "Drop: √(K T)": np.sqrt(NUM_ARMS * horizon)}
        figure = Figure(figsize=(8, 3.1), layout="constrained")
        left, right = figure.subplots(1, 2)
        best = {"Best threshold": self.best_thresholds(result)}
        sj.plot(result, "threshold", x="q", band="quantile", level=0.8, bounds=best, logx=True, ax=left)
        sj.plot(result, x="q", bounds=rates, logx=True, ax=right)
        for ax in (left, right):
            ax.set(xlabel="Probability q of a side observation", ylim=(0, 1.05 * ax.get_ylim()[1]))
            ax.spines[["top", "right"]].set_visible(False)
        return figure

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        runs = sj.final(result).sel(learner="EdgeCatcher")
        columns = {
            "best threshold": self.best_thresholds(result),
            "mean threshold": runs.threshold.mean(["draw", "seed"]),
            "share that keep the edges": (runs.threshold < 1).mean(["draw", "seed"]),
            "regret": runs.regret.mean(["draw", "seed"]),
        }
        return pd.DataFrame({name: values.to_series() for name, values in columns.items()})


# %% switch


class Switch:
    """OTCG's switch: be optimistic if you can, commit if you must.

    A costly arm reveals all ten arms with probability 1/2, and each other arm sees itself with probability q. For large
    q the self-loops are enough, and OTCG should stay optimistic. For small q it should commit to the weakly observable
    graph without them. The rival is OTCG with its switch turned off.
    """

    def __init__(self) -> None:
        self.chances = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
        self.graphs = {q: np.where(np.arange(NUM_ARMS)[:, None] == 0, 0.5, q * np.eye(NUM_ARMS)) for q in self.chances}
        self.env = sj.Environment(sj.Bernoulli([0.9, 0.4] + [0.5] * (NUM_ARMS - 2)), sj.over("q", self.graphs))

    def sweep(self, quick: bool = False) -> dict[str, object]:
        learners = {"OTCG": sj.OTCG(), "OTCG, never committing": sj.OTCG(constants=sj.OTCGConstants(paid_cost=0.0))}
        sizes = {"horizon": 4_000, "seeds": 4} if quick else {"horizon": 100_000, "seeds": 32}
        return {"learners": learners, "env": self.env, "record": ["phase", "switch_time"], **sizes}

    def draw(self, result: xr.Dataset) -> Figure:
        figure = Figure(figsize=(8, 3.1), layout="constrained")
        left, right = figure.subplots(1, 2)
        shown = result.sel(learner="OTCG", q=self.chances[-5:], t=slice(100, None), drop=True)
        sj.plot(shown.phase - 1, hue="q", band=None, logx=True, ylabel="Share of runs that have committed", ax=left)
        sj.plot(result, x="q", logx=True, xlabel="Probability q of a self-loop", ax=right)
        right.set_ylim(bottom=0)
        for ax in (left, right):
            ax.spines[["top", "right"]].set_visible(False)
        return figure

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        """The regrets, the class that the weighted rates prefer, and whether and when OTCG commits."""
        switch = sj.final(result).switch_time.sel(learner="OTCG")
        best = {
            q: sj.graphs.best_threshold(graph, int(result.t[-1]), weighted=True) for q, graph in self.graphs.items()
        }
        regret = sj.summary(result).pivot_table("regret", "q", "learner")
        return regret.assign(
            best_class=pd.Series({q: threshold.observability for q, threshold in best.items()}),
            committed=(switch > 0).mean(["draw", "seed"]).to_series(),
            switch_time=switch.where(switch > 0).mean(["draw", "seed"]).to_series(),
        )


# %% weighted


def one_faulty_sensor(horizon: int, eps: float) -> sj.Environment:
    """The gap is three times the default, at which uniform play would be barely worse than either learner."""
    return sj.instances.faulty_bandit(horizon, [eps] + [1.0] * (NUM_ARMS - 1), scale=6.0)


class Weighted:
    """The weighted graph parameters, on an instance where they beat the unweighted ones.

    Nine sensors always answer, and the tenth with probability eps. EdgeCatcher's rate sqrt(alpha T / eps) treats all
    ten as that faulty. OTCG's rate sqrt(alpha_w T), with alpha_w = 2 (9 + 1 / eps), pays for the one alone.
    """

    def sweep(self, quick: bool = False) -> dict[str, object]:
        axes = {"eps": [0.05, 1.0] if quick else [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0]}
        sizes = {"horizon": 4_000, "draws": 4} if quick else {"horizon": 100_000, "draws": 64}
        learners = [sj.EdgeCatcher(), sj.OTCG()]
        return {"learners": learners, "env": one_faulty_sensor, "axes": axes, "seeds": 1, "checkpoints": 1, **sizes}

    def rates(self, result: xr.Dataset) -> list[xr.DataArray]:
        return [sj.bounds.edge_catcher(one_faulty_sensor, result), sj.bounds.otcg(one_faulty_sensor, result)]

    def draw(self, result: xr.Dataset) -> Figure:
        rates = self.rates(result)
        figure = sj.plot(result, x="eps", bounds=rates, logx=True, logy=True, xlabel="Faulty sensor's probability ε")
        label_log_y_in_full(figure)
        return figure

    def measure(self, result: xr.Dataset) -> pd.DataFrame:
        table = sj.summary(result).pivot_table("regret", "eps", "learner")
        return table.assign(**{str(rate.name): rate.isel(t=-1).mean("draw").to_series() for rate in self.rates(result)})
