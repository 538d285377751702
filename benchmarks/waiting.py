"""The waits that a user meets apart from the rounds themselves."""

import os
import subprocess
import tempfile
import time

import sleepjax as sj
from benchmarks.cases import run_process
from benchmarks.timing import Table, timed

_PAPER_GRID = """
import sys, numpy as np, sleepjax as sj
from sleepjax.io.download import PAPER
data = sj.over("dataset", {name: sj.load_dataset(name, folder=sys.argv[1], quiet=True) for name in PAPER})
env = sj.Abstention(data, cost=sj.over("cost", np.linspace(0.05, 0.9, 18)))
sj.simulate([sj.UCBABS(), sj.UCBGT(), sj.UCBNT(), sj.UCB(), sj.FS()], env, horizon=10_000, draws=5, seeds=5)
"""


def waits(data_folder):
    table = Table("Waiting", "what", "seconds")

    def best_of_three(*arguments):
        return min(run_process(*arguments)[0] for _ in range(3))

    table.add("`import jax`", best_of_three("-c", "import jax"))
    table.add("`import sleepjax`", best_of_three("-c", "import sleepjax"))
    table.add("`from sleepjax import UCB, simulate`", best_of_three("-c", "from sleepjax import UCB, simulate"))
    table.add("`sleepjax --help`", best_of_three("-m", "sleepjax", "--help"))
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": os.environ | {"SLEEPJAX_CACHE": folder}, "stderr": subprocess.DEVNULL}
        for state in ("first time", "with the compilation cache"):
            table.add(f"`sleepjax demo`, {state}", run_process("-m", "sleepjax", "demo", "--overwrite", **options)[0])
        env = sj.Environment(sj.Bernoulli([0.3, 0.5, 0.7]))
        small = timed(lambda: sj.simulate([sj.UCB()], env, horizon=1000, seeds=10).regret, repeats=5)
        table.add("`simulate`, 10 runs of 1,000 rounds, first call", small.first)
        table.add("the same, compiled", small.best)
        result, start = sj.simulate([sj.UCB()], env, horizon=1000, seeds=10**5), time.perf_counter()
        sj.plot(result, save=f"{folder}/plot.png")
        table.add("`sj.plot` of 100,000 runs, saved", time.perf_counter() - start)
    if data_folder:
        seconds, megabytes, _ = run_process("-c", _PAPER_GRID, data_folder)
        table.add(f"the first paper's whole grid, from a cold start ({megabytes:,.0f} MB at the peak)", seconds)
