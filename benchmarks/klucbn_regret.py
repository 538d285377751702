"""Regret of KL-UCB-N beside AUER-N's, on a grid of sleeping bandits with random graphs.

    python benchmarks/klucbn_regret.py [--arms 5 20 50] [--horizon 10000] [--draws 8] [--seeds 4] [--key 1]

An instance is a number of arms, a spread of means, an edge density and an availability. Means and graphs are drawn
afresh for each draw. Every figure is AUER-N's mean regret over the other learner's, so higher is better.
"""

import argparse

import numpy as np
import pandas as pd

import sleepjax as sj

MEANS = {"0.05-0.95": (0.05, 0.95), "0.3-0.7": (0.3, 0.7), "0.45-0.55": (0.45, 0.55), "0.01-0.2": (0.01, 0.2)}
DENSITIES = [0.0, 0.1, 0.3, 0.6]
AVAILABILITIES = [0.3, 0.7, 1.0]


def final_regret(args):
    """Mean regret, with a row for each instance and a column for each learner."""
    means = {name: sj.RandomMeans(sj.over("arms", args.arms), low, high) for name, (low, high) in MEANS.items()}
    env = sj.Environment(
        sj.Bernoulli(sj.over("means", means)),
        graph=sj.graphs.ErdosRenyi(density=sj.over("density", DENSITIES)),
        awake=sj.over("availability", AVAILABILITIES),
    )
    sizes = {name: getattr(args, name) for name in ("horizon", "draws", "seeds", "key")}
    result = sj.simulate([sj.AUERN(), sj.KLUCBN(), sj.Thompson()], env, checkpoints=1, **sizes)
    return result.regret.isel(t=-1).mean(["draw", "seed"]).to_series().unstack("learner")


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def describe(ratios):
    ours = ratios["KL-UCB-N"]
    return {
        "instances": len(ours),
        "geometric mean": geometric_mean(ours),
        "worst": ours.min(),
        "at least 3x": (ours >= 3).sum(),
        "Thompson's geometric mean": geometric_mean(ratios["Thompson"]),
    }


def report(regret):
    ratios = regret.rdiv(regret["AUER-N"], axis=0)
    rows = {"all": describe(ratios)}
    for axis in ratios.index.names:
        rows |= {f"{axis} {value}": describe(group) for value, group in ratios.groupby(axis)}
    print(pd.DataFrame.from_dict(rows, orient="index").round(2).to_string())
    print("Worst instance:", dict(zip(ratios.index.names, map(str, ratios["KL-UCB-N"].idxmin()), strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--arms", type=int, nargs="+", default=[5, 20, 50])
    for name, default in {"horizon": 10_000, "draws": 8, "seeds": 4, "key": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    report(final_regret(parser.parse_args()))


if __name__ == "__main__":
    main()
