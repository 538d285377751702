"""The share of rows answered under a limit on the error, beside two other methods: the table in docs/abstention.md.

    python benchmarks/targets.py DATA_FOLDER [--repeats 20]

It needs MAPIE. Models are fitted on 30% of at most 20,000 rows. Each repeat draws the judged rows from the rest, with
replacement, so a rule's true error and share of answers are those on the rest. Every method chooses among the three
models at 95% confidence; the others do so by giving each model a third of the chance of failure.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import binom

import sleepjax as sj
from sleepjax.experts.baselines import Baselines

CASES = {  # the file, its label, and the limit
    "letter": ("letter-recognition.data", "first", 0.02),
    "phishing": ("phishing", None, 0.02),
    "cod-rna": ("cod-rna", None, 0.02),
    "ijcnn": ("ijcnn1.bz2", None, 0.01),
    "cifar": ("cifar.csv", "last", 0.05),
    "higgs": ("higgs.csv", "first", 0.2),
}
ROWS = (1000, 5000)
FAILURE = 0.05


def selection_with_guaranteed_risk(confidence, wrong, limit, failure):
    """The least confidence that is answered, by Geifman and El-Yaniv's (2017) binary search."""
    ordered = np.sort(confidence)
    steps = int(np.ceil(np.log2(len(ordered))))
    low, high, least = -1, len(ordered) - 1, np.inf
    for _ in range(steps):
        middle = (low + high + 1) // 2
        answered = confidence >= ordered[middle]
        if binom.cdf(wrong[answered].sum(), answered.sum(), limit) <= failure / steps:
            high, least = middle, ordered[middle]
        else:
            low = middle
    return least


def mapie(confidence, wrong, limit, failure):
    """The same, by MAPIE's control of the precision of "this answer is right", with its default grid and test."""
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(lambda x: np.c_[1 - x, x], "precision", 1 - limit, 1 - failure)
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(confidence, (~wrong).astype(int))
    return min(controller.valid_predict_params, default=np.inf)


def answered_by_each(whole, drawn, limit):
    """For each method: its model, and which of all the rows it answers."""
    models = range(len(whole.confidences))
    labels = np.arange(len(drawn)) % 2
    signs = [np.where(labels ^ whole.mistakes(model)[drawn], 1, -1) for model in models]
    scores = {str(model): signs[model] * (1 + whole.confidences[model][drawn]) for model in models}
    env = sj.Abstention(sj.Dataset(labels, labels), experts=sj.experts.FromScores(scores, quantiles=[0]))
    try:
        rule = env.rule(max_error=limit, confidence=1 - FAILURE)
        model = int(rule.name.partition(",")[0])
        yield model, 1 + whole.confidences[model] > rule.threshold
    except sj.InputError:
        yield 0, np.zeros(len(whole.errors), bool)
    for method in selection_with_guaranteed_risk, mapie:
        masks = [
            confidence >= method(confidence[drawn], whole.mistakes(model)[drawn], limit, FAILURE / len(models))
            for model, confidence in enumerate(whole.confidences)
        ]
        yield max(enumerate(masks), key=lambda pair: pair[1][drawn].sum())


def cells(whole, rows, limit, repeats):
    """Each method's mean share of answers, and how often ours broke the limit."""
    rng, shares, broken = np.random.default_rng(0), [], 0
    for _ in range(repeats):
        found = list(answered_by_each(whole, rng.integers(len(whole.errors), size=rows), limit))
        shares.append([answered.mean() for _, answered in found])
        model, answered = found[0]
        broken += whole.mistakes(model)[answered].sum() > limit * answered.sum()
    return " / ".join(f"{100 * share:.1f}" for share in np.mean(shares, 0)), broken


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=20)
    given = parser.parse_args()
    print("| data | limit |", *(f"{rows:,} judged rows |" for rows in ROWS), "limit broken |")
    for name, (file, label, limit) in CASES.items():
        data = sj.load_dataset(given.folder / file, label=label, quiet=True)
        train, test = (data.split(20_000 / len(data)).train if len(data) > 20_000 else data).split(0.3)
        whole = Baselines(sj.Abstention(test, experts=sj.experts.fit(train)).table())
        shares, broken = zip(*(cells(whole, rows, limit, given.repeats) for rows in ROWS), strict=True)
        print(f"| {name} | {limit:.0%} | {' | '.join(shares)} | {sum(broken)} |", flush=True)
