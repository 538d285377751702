"""Trained experts against random hyperplanes, and multiclass and regression abstention, on held-out rows.

    python benchmarks/trained_experts.py DATA_FOLDER [NAME ...]

Prints the mean loss per round of UCB-ABS, KL-ABS and their comparator, for each data set, family and cost.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sleepjax as sj

COSTS, HORIZON, LEARNERS = [0.05, 0.2], 10_000, [sj.UCBABS(), sj.KLABS()]
BINARY = ("cod-rna", "phishing", "cifar")
FILES = {
    "letter": ("letter-recognition.data", {"label": "first"}, {}),
    "abalone": ("abalone.csv", {"label": "last", "task": "regression"}, {"loss": "absolute", "scale": 6}),
}


def families(name, train, loss):
    yield "trained", sj.experts.train(train, sj.over("cost", COSTS), **loss)
    if name in BINARY:
        yield "hyperplanes", sj.experts.Hyperplanes()
        return
    regression = train.task == "regression"
    linear = BayesianRidge() if regression else LogisticRegression(max_iter=300)
    forest = (RandomForestRegressor if regression else RandomForestClassifier)(50, random_state=0)
    models = [make_pipeline(StandardScaler(), linear), forest]
    yield "linear model and forest", sj.experts.FromModels([m.fit(train.features, train.labels) for m in models])


def measure(name, folder):
    if name in BINARY:
        data, loss = sj.load_dataset(name, folder=folder, quiet=True), {}
    else:
        file, options, loss = FILES[name]
        data = sj.load_dataset(folder / file, quiet=True, **options)
    train, test = data.split(0.5, key=0)
    for family, experts in families(name, train, loss):
        env = sj.Abstention(test, sj.over("cost", COSTS), experts, **loss)
        draws = 5 if family == "hyperplanes" else 1
        result = sj.simulate(LEARNERS, env, horizon=HORIZON, draws=draws, seeds=25 // draws, checkpoints=1)
        summary = sj.summary(result, "loss_per_round")
        table = summary.pivot(index="cost", columns="learner", values="loss_per_round")
        table["95% +-"] = (summary.loss_per_round_high - summary.loss_per_round).groupby(summary.cost).max()
        table["comparator"] = (result.loss - result.regret).mean(["learner", "draw", "seed", "t"]).values / HORIZON
        yield pd.concat({(name, family): table})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*BINARY, *FILES])
    arguments = parser.parse_args()
    for name in arguments.names:
        for table in measure(name, arguments.folder):
            print(table.round(3).to_string(), flush=True)
