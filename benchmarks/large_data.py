"""Time and peak memory of loading a large CSV file and running abstention on it.

    python benchmarks/large_data.py [--rows 100000 1000000] [--draws 3 12] [--experts hyperplanes models]

Each file is written to a temporary folder, and each measurement is made in a fresh process. Linux and macOS only.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

FEATURES = 28


def sample(rows, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, FEATURES)).round(6)
    return features, (features[:, :4].sum(1) + features[:, 4] * features[:, 5] + rng.normal(size=rows) > 0).astype(int)


def write(path, rows):
    import pyarrow.csv

    features, labels = sample(rows, 0)
    pyarrow.csv.write_csv(pyarrow.table({f"f{i}": features[:, i] for i in range(FEATURES)} | {"label": labels}), path)


def fitted_models():
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.naive_bayes import GaussianNB
    from sklearn.tree import DecisionTreeClassifier

    models = [LogisticRegression(), GaussianNB(), DecisionTreeClassifier(max_depth=6)]
    return [model.fit(*sample(2_000, 1)) for model in (*models, HistGradientBoostingClassifier(max_iter=10))]


def run(path, family, draws):
    import sleepjax as sj

    experts = sj.experts.Hyperplanes() if family == "hyperplanes" else sj.experts.FromModels(fitted_models())
    start = time.perf_counter()
    data = sj.load_dataset(path, quiet=True)
    loaded = time.perf_counter()
    env = sj.Abstention(data, sj.over("cost", [0.05, 0.2, 0.4]), experts)
    sj.simulate([sj.UCBABS(), sj.UCBNT()], env, horizon=10_000, draws=draws, seeds=5)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"load {loaded - start:.1f} s, simulate {time.perf_counter() - loaded:.1f} s, peak {peak / 1e6:,.0f} MB"


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--draws", type=int, nargs="+", default=[3, 12])
    parser.add_argument("--experts", nargs="+", choices=["hyperplanes", "models"], default=["hyperplanes", "models"])
    options = parser.parse_args()
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.csv")
            in_fresh_process(write, path, rows)
            for family in options.experts:
                for draws in options.draws if family == "hyperplanes" else options.draws[:1]:  # models do not vary
                    print(
                        f"{rows:,} rows, {family}, {draws} draws:",
                        in_fresh_process(run, path, family, draws),
                        flush=True,
                    )
