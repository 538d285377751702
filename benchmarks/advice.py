"""How well `sleepjax abstain` keeps its word: the figures in docs/abstention.md.

    python benchmarks/advice.py coverage [--repeats 200] [--run 5]
    python benchmarks/advice.py streams [--repeats 20] [--kinds independent] [--rows 1500] [--replay]

`coverage` draws scores whose every rule has a known loss. `streams` runs the whole advice, fitting included, on
synthetic files, and tries its rule on the rows that follow.
"""

import argparse
import contextlib
import io
import itertools
import re

import numpy as np
from scipy.special import expit

import sleepjax as sj
from sleepjax.cli.advising import Adviser
from sleepjax.experts.baselines import SHUFFLES, Advice, Baselines
from sleepjax.experts.classes import forecast_from_scores
from sleepjax.experts.forecast import Loss

KINDS = ["independent", "sorted by label", "sessions", "slow drift", "fast drift", "late break", "growing noise"]
MISTAKES = {"equal": None, "one at 0.2": [[0, 0.2], [1, 0]]}


def scored_rows(rng, rows, models, sharpness):
    """The chance of the second class, and each model's noisy view of it."""
    logits = sharpness * rng.normal(size=rows)
    return expit(logits), [expit(logits + rng.normal(size=rows) / 2) for _ in range(models)]


def rules_on(labels, scores, mistakes, ordered):
    data = sj.Dataset(np.zeros(len(labels)), labels)
    env = sj.Abstention(data, 0.0, sj.experts.FromScores(scores, quantiles=[0]), loss=mistakes)
    return Baselines(env.table(), ordered)


def stated_and_true(rows, models, sharpness, mistakes, costs, repeats, run=None, population=400_000):
    """For each cost and repeat, the interval's ends (NaN for no advice) and the advised rule's true loss.

    With `run`, the rows are judged in order, and each is repeated so many times.
    """
    rng = np.random.default_rng([rows, models, sharpness])
    chances, scores = scored_rows(rng, population, models, sharpness)
    loss = Loss.on(sj.Dataset([0, 1], [0, 1]), mistakes)
    matrix = np.array(mistakes or 1 - np.eye(2))
    truths = []  # for each model, the population's sorted confidences, and the summed errors from each one upwards
    for score in scores:
        forecast = loss.decide(forecast_from_scores("", score, None))
        expected = (1 - chances) * matrix[0, forecast.predicted] + chances * matrix[1, forecast.predicted]
        order = np.argsort(forecast.confidence)
        truths.append((forecast.confidence[order], np.append(np.cumsum(expected[order][::-1])[::-1], 0)))
    found = np.full((len(costs), repeats, 3), np.nan)
    for repeat in range(repeats):
        drawn = rng.integers(population, size=rows)
        labels = (rng.random(rows) < chances[drawn]).astype(int)
        drawn, labels = (np.repeat(values, run or 1) for values in (drawn, labels))
        rules = rules_on(labels, [score[drawn] for score in scores], mistakes, run is not None)
        for place, cost in enumerate(costs):
            advice = Advice.of(rules.cross_validate(cost, shuffles=SHUFFLES), matrix[labels, 1], rules.ordered)
            best = rules.best_threshold(cost)
            confidences, errors_above = truths[best.predictor]
            deferred = np.searchsorted(confidences, best.threshold, "right")
            truth = (cost * deferred + errors_above[deferred]) / population
            found[place, repeat] = *(advice.loss or (np.nan, np.nan)), truth
    return found


def coverage(repeats, run):
    import pandas as pd

    costs, cells = [0.01, 0.05, 0.2], []
    settings = {"rows": [200, 750, 1500, 4000], "models": [1, 3, 10], "sharpness": [4, 20], "mistakes": MISTAKES}
    for *setting, mistakes in itertools.product(*settings.values()):
        found = stated_and_true(*setting, MISTAKES[mistakes], costs, repeats, run)
        for cost, one in zip(costs, found, strict=True):
            low, high, truth = one[~np.isnan(one[:, 0])].T
            cells.append([*setting, mistakes, cost, len(truth), (truth > high).sum(), (truth < low).sum()])
    table = pd.DataFrame(cells, columns=[*settings, "cost", "advised", "too hopeful", "too gloomy"])
    for by in *settings, "cost", [*settings, "cost"]:
        sums = table.groupby(by)[["advised", "too hopeful", "too gloomy"]].sum().query("advised > 0")
        covered = 1 - (sums["too hopeful"] + sums["too gloomy"]) / sums["advised"]
        print(sums.assign(covered=covered.round(3)).to_string(), end="\n\n")


def stream(kind, rng, rows, regression):
    """Features and labels for `rows` rows, and for a quarter as many that follow them."""
    time = np.arange(rows * 5 // 4) / rows
    features, noise = rng.normal(size=(len(time), 4)), rng.normal(size=len(time)) / 4
    angle = {"slow drift": 0.4 * time, "fast drift": 1.5 * time, "late break": 2.0 * (time > 0.85)}.get(kind, 0)
    signal = np.cos(angle) * features[:, 0] + np.sin(angle) * features[:, 1]
    if kind == "sessions":  # Runs of 25 rows are near copies, and their labels have nothing to do with the features.
        session = np.arange(len(time)) // 25
        features, signal = features[session] + features / 20, 2 * rng.normal(size=len(time))[session]
    labels = signal + noise * (1 + 2 * time if kind == "growing noise" else 1)
    labels = labels if regression else (labels > 0).astype(int)
    order = np.argsort(labels[:rows], kind="stable") if kind == "sorted by label" else np.arange(rows)
    return sj.Dataset(features[order], labels[order]), features[rows:], labels[rows:]


def streams(repeats, kinds, rows, replay, cost=0.2):
    print("| rows are | task | alarms | advised | promised | lost next | lost more than deferring |")
    for kind, regression in itertools.product(kinds, [False, True]):
        alarms, outcomes = 0, []
        for repeat in range(repeats):
            data, features, labels = stream(kind, np.random.default_rng(repeat), rows, regression)
            adviser = Adviser(data, 0.5, None, replay, 0)
            with contextlib.redirect_stdout(io.StringIO()):
                finding, rule = adviser.advise(cost)
            words = finding["advice"]
            alarms += "goes by the last" in words
            if promise := re.search(r"expect to lose (\S+)", words):
                answers = rule(features)
                deferred = np.equal(answers, None)
                errors = np.minimum(
                    np.abs(np.where(deferred, 0, answers).astype(float) - labels) / adviser.loss.scale, 1
                )
                outcomes.append((float(promise[1]), np.where(deferred, cost, errors).mean()))
        cells = [kind, "regression" if regression else "binary", alarms, len(outcomes)]
        if outcomes:
            cells += [*np.mean(outcomes, 0).round(3), sum(lost > cost for _, lost in outcomes)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["coverage", "streams"])
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rows", type=int, default=1500)
    parser.add_argument("--run", type=int, help="for coverage in time order: the length of runs of equal rows")
    parser.add_argument("--replay", action="store_true")
    given = parser.parse_args()
    if given.what == "coverage":
        coverage(given.repeats or 200, given.run)
    else:
        streams(given.repeats or 20, given.kinds, given.rows, given.replay)
