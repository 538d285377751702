"""The three classes of feedback graph in Esposito et al. 2022: regret of order T^(1/2), T^(2/3) and T.

Each class has its lower-bound instance on ten arms, with every edge at probability 1/2. The instances and the learners
are tuned to the horizon, so each horizon is a separate run.
"""

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj

INSTANCES: dict[str, Any] = {
    "Strongly observable": sj.instances.strongly_observable,
    "Weakly observable": sj.instances.weakly_observable,
    "Unobservable": sj.instances.unobservable,
}


def hard_instance(horizon: int, observability: str) -> sj.Environment:
    return INSTANCES[observability](horizon, eps=0.5)


def sweep(quick: bool = False) -> dict[str, Any]:
    return {
        "learners": [sj.EdgeCatcher(), sj.OTCG(), sj.Exp3G(), sj.Uniform()],
        "env": hard_instance,
        "axes": {"observability": list(INSTANCES)},
        "horizon": sj.over("horizon", [1_000, 4_000] if quick else [4_000, 16_000, 64_000, 256_000]),
        "draws": 8 if quick else 64,
        "seeds": 1,
        "checkpoints": 1,
    }


def draw(result: xr.Dataset) -> Figure:
    rate = {"The class's rate": sj.bounds.edge_catcher(hard_instance, result)}
    figure, exponents = sj.plot(result, x="horizon", bounds=rate, logx=True, logy=True), measure(result).exponent
    for ax, name in zip(figure.axes, INSTANCES, strict=True):
        lines = [f"{learner}: {exponents[name, learner]:.2f}" for learner in result.learner.values]
        ax.text(0.03, 0.98, "\n".join(["Fitted exponents", *lines]), transform=ax.transAxes, va="top", fontsize=6.5)
        low, high = ax.get_ylim()
        ax.set(xlabel="Horizon T", ylim=(low, high * (high / low) ** 0.35))  # room for the text
    return figure


def measure(result: xr.Dataset) -> pd.DataFrame:
    """The fitted power of T, and the regret at the longest horizon."""
    names = ["observability", "learner"]
    table = sj.fit_exponent(result).set_index(names)[["exponent", "exponent_low", "exponent_high"]]
    return table.assign(regret=sj.summary(result.isel(horizon=[-1])).set_index(names).regret).sort_index()


if __name__ == "__main__":
    result = sj.simulate(**sweep())
    print(measure(result).to_string())
    draw(result).savefig("observability.png")
