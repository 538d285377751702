"""Check and time sleepjax on an accelerator, with default checkpoints: `python -m benchmarks.gpu`, from a checkout.

It needs no network, netCDF writer, Numba or PyMAB. `--tiny` goes through every step in a small size, on any device.
"""

import argparse
import sys
import time

import jax
import numpy as np

import sleepjax as sj
from benchmarks import gpu_cases
from benchmarks.timing import Table, agree, hardware, timed
from sleepjax.experiments.papers import abstention

LEARNERS = ["UCB", "Exp3", "Thompson", "AUERN", "EdgeCatcher", "UCBABS", "OwnUCB"]
ARMS = 10


def final_regret(name, **sizes):
    learner, _, env = gpu_cases.case(name, ARMS)
    return sj.simulate([learner], env, progress=False, **sizes).regret.values[..., -1].ravel()


def check_against_cpu(names, in_time, **sizes):
    """The random streams are the same on every device, so runs differ only where rounding tips a choice."""
    table = Table("Results against the CPU's", "learner", "mean regret", "on the CPU", "identical runs", "agree")
    for name in filter(in_time, names):
        here = final_regret(name, **sizes)
        with jax.default_device(jax.devices("cpu")[0]):
            there = final_regret(name, **sizes)
        same = f"{np.isclose(here, there, rtol=1e-4).mean():.0%}"
        table.add(name, float(here.mean()), float(there.mean()), same, agree(here, there))
        yield agree(here, there)


def time_beside_plain_jax(names, in_time, runs, horizon, unrolls):
    """Plain JAX keeps no curve, and is given the best of `unrolls`, both for its first call and for a repeat."""
    title = (
        f"{runs:,} runs of {horizon:,} rounds: seconds to the result, compiling included, and M rounds/s on repeating"
    )
    table = Table(title, "learner", "seconds", "plain JAX", "ratio", "M rounds/s", "plain JAX", "agree")
    for name in filter(in_time, names):
        gpu_cases.start_cold()
        ours = timed(lambda name=name: final_regret(name, horizon=horizon, seeds=runs))
        plain = gpu_cases.plain(name, ARMS, horizon, runs)
        trials = [timed(lambda f=plain, n=unroll: f(n), repeats=1) for unroll in unrolls]
        soonest, theirs = min(one.first for one in trials), min(trials, key=lambda one: one.best)
        # Plain JAX breaks ties by index, which shows in short runs.
        matches = agree(ours.values, theirs.values) or abs(ours.values.mean() / theirs.values.mean() - 1) < 0.03
        speeds = [runs * horizon / one.best / 1e6 for one in (ours, theirs)]
        table.add(name, ours.first, soonest, ours.first / soonest, *speeds, matches)
        yield matches


def time_the_papers_grid(tiny):
    """The sweep of Cortes et al. 2019, on random tables that stand in for its nine data sets."""
    rng, rows = np.random.default_rng(0), 200 if tiny else 10_000
    tables = {name: rng.normal(size=(rows, 10)) for name in abstention.DATA[: 1 if tiny else None]}
    data = {name: sj.Dataset(table, table[:, 0] + rng.normal(size=rows) > 0) for name, table in tables.items()}
    sweep = abstention.Abstention().sweep(data, quick=tiny)
    sweep["learners"] = sweep["learners"][: 1 if tiny else None]
    gpu_cases.start_cold()
    timing = timed(lambda: sj.simulate(**sweep, progress=False).loss.isel(t=-1), repeats=1)
    table = Table("The first paper's grid", "runs", "seconds to the result", "on repeating", "M rounds/s")
    runs = timing.values.size
    table.add(f"{runs:,}", timing.first, timing.best, runs * sweep["horizon"] / timing.best / 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", default=LEARNERS)
    parser.add_argument("--runs", type=int, nargs="+", default=[10**4, 10**3, 10**5, 10**6])
    parser.add_argument("--long", type=int, default=2 * 10**6, help="a horizon at which rounds are unrolled")
    parser.add_argument("--seconds", type=float, default=3600, help="start nothing new after this long")
    parser.add_argument("--tiny", action="store_true")
    args, started, skipped = parser.parse_args(), time.monotonic(), []

    def in_time(_):
        skipped.append(time.monotonic() - started > args.seconds)
        return not skipped[-1]

    print(hardware())
    gpu_cases.start_cold()
    check = {"horizon": 200, "seeds": 32} if args.tiny else {"horizon": 1000, "seeds": 256}
    matches = list(check_against_cpu(args.learners, in_time, **check))
    sizes = [(runs, min(10_000, max(2 * 10**9 // runs, 1000))) for runs in args.runs] + [(10**4, args.long)]
    for runs, horizon in [(32, 200)] if args.tiny else sizes:
        matches += time_beside_plain_jax(args.learners, in_time, runs, horizon, [1] if args.tiny else [1, 8])
    if in_time("the grid"):
        time_the_papers_grid(args.tiny)
    print(f"\n{time.monotonic() - started:.0f} s; {sum(skipped)} rows skipped; {matches.count(False)} disagree")
    sys.exit(not all(matches))


if __name__ == "__main__":
    main()
