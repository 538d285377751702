"""LinUCB beside a Numba loop and Vowpal Wabbit, at several sizes: python -m benchmarks.contextual_speed"""

import tempfile
from pathlib import Path

import numba
import numpy as np

import sleepjax as sj
from benchmarks.rivals import vowpal
from benchmarks.rivals.numba_loops import in_parallel, kernel
from benchmarks.timing import Table, agree, hardware, timed
from sleepjax.machine import usable_cores

ROWS, ALPHA = 10_000, 0.5
SIZES = [(2, 4, 1024), (10, 8, 256), (26, 16, 64), (26, 16, 8), (100, 8, 32), (5, 60, 32)]  # arms, features, runs


@numba.njit(fastmath=True, inline="always")
def _row_times(matrices, arm, i, x):
    product = np.float32(0)
    for j in range(len(x)):
        product += matrices[arm, i, j] * x[j]
    return product


@in_parallel
@kernel
def numba_lin_ucb(features, horizon, labels, arms):
    """Each arm's inverse in float32 by Sherman and Morrison's formula."""
    size, mistakes = features.shape[1], 0.0
    inverses, weights = np.zeros((arms, size, size), np.float32), np.zeros((arms, size), np.float32)
    step = np.zeros(size, np.float32)
    for arm in range(arms):
        inverses[arm] += np.eye(size, dtype=np.float32)
    for row in np.random.permutation(horizon):
        x, highest, played, scale, predicted = features[row], -1e30, 0, np.float32(0), np.float32(0)
        for arm in range(arms):
            variance, mean = np.float32(0), np.float32(0)
            for i in range(size):
                variance += _row_times(inverses, arm, i, x) * x[i]
                mean += weights[arm, i] * x[i]
            bound = mean + ALPHA * np.sqrt(variance)
            if bound > highest:
                highest, played, scale, predicted = bound, arm, np.float32(1) / (np.float32(1) + variance), mean
        reward = np.float32(labels[row] == played)
        mistakes += 1 - reward
        for i in range(size):
            step[i] = _row_times(inverses, played, i, x)
        for i in range(size):
            weights[played, i] += step[i] * scale * (reward - predicted)
            for j in range(size):
                inverses[played, i, j] -= step[i] * scale * step[j]
    return mistakes


def row(arms, size, runs, folder):
    rng = np.random.default_rng(0)
    raw = rng.normal(size=(ROWS, size))
    labels = (raw @ rng.normal(size=(size, arms)) + rng.normal(size=(ROWS, arms))).argmax(1)
    env = sj.Contextual(sj.Dataset(raw, labels), losses=labels[:, None] != np.arange(arms))
    features = env.draw(analyse=False).losses.features
    ours = timed(lambda: sj.simulate(sj.LinUCB(ALPHA), env, horizon=ROWS, seeds=runs).loss.values[..., -1])
    loop = timed(lambda: numba_lin_ucb(features, ROWS, runs, labels, arms), repeats=1)
    vowpal.write(path := Path(folder) / f"{arms}-{size}.vw", features[:, :-1], labels, 0)
    one_pass = min(vowpal.run(path, arms, "--squarecb")[1] for _ in range(2))
    seconds = ours.best, loop.best, one_pass * runs / usable_cores()  # as if it had a process on each core
    speeds, ratios = (runs * ROWS / one / 1e6 for one in seconds), (f"{one / ours.best:.1f}x" for one in seconds[1:])
    return arms, size, runs, *speeds, *ratios, "yes" if agree(loop.values, ours.values) else "NO"


def main():
    print(hardware())
    columns = "K", "d", "runs", "simulate", "Numba", "VW", "over Numba", "over VW", "agree"
    table = Table("LinUCB: M rounds/s", *columns)
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            table.add(*row(*size, folder))


if __name__ == "__main__":
    main()
