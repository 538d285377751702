"""Check and time sleepjax on an accelerator: `python -m benchmarks.gpu`, from a checkout. It stops within 8 minutes.

It needs no network, netCDF writer, Numba or PyMAB. Without an accelerator it runs the same steps on the CPU.
"""

import argparse
import sys
import time
from unittest import mock

import jax
import numpy as np

import sleepjax as sj
from benchmarks.rivals import plain_jax
from benchmarks.timing import Table, agree, hardware, spread_means, timed
from sleepjax.engine.core.run import Pace

ARMS = 10
PACES = (Pace(1, 1), Pace(32, 1), Pace(32, 4), Pace(32, 8), Pace(128, 16))


def final_regret(learner, env, **sizes):
    return sj.simulate([learner], env, checkpoints=1, progress=False, **sizes).regret.values.ravel()


def check_against_cpu(in_time):
    """The random streams are the same on every backend, so runs differ only where rounding tips a choice."""
    table = Table("Results against the CPU's", "learner", "mean regret", "on the CPU", "identical runs", "agree")
    losses, rng = sj.Bernoulli(spread_means(ARMS)), np.random.default_rng(0)
    sleeping = sj.Environment(losses, graph=sj.graphs.ErdosRenyi(0.3), awake=0.7)
    stochastic = sj.Environment(losses, graph=sj.graphs.Stochastic(sj.graphs.Ring(), 0.5))
    features = rng.normal(size=(2000, 4))
    abstention = sj.Abstention(sj.Dataset(features, features[:, 0] + rng.normal(size=2000) > 0), cost=0.2)
    cases = [(sj.UCB(), sj.Environment(losses)), (sj.UCBSLG(), sleeping), (sj.Thompson(), sleeping)]
    cases += [(sj.Exp3G(), stochastic), (sj.OTCG(), stochastic), (sj.UCBABS(), abstention)]
    for learner, env in cases:
        if in_time():
            here = final_regret(learner, env, horizon=1000, seeds=256)
            with jax.default_device(jax.devices("cpu")[0]):
                there = final_regret(learner, env, horizon=1000, seeds=256, batch_size=32)
            same = f"{np.isclose(here, there, rtol=1e-4).mean():.0%}"
            table.add(learner.label, float(here.mean()), float(there.mean()), same, agree(here, there))
            yield agree(here, there)


def horizon_for(runs):
    """Enough rounds to outweigh the start-up, and few enough for plain JAX to finish soon."""
    return int(np.clip((2e7 if jax.default_backend() == "cpu" else 2e9) / runs, 50, 20_000))


def time_beside_plain_jax(in_time):
    table = Table(f"UCB, K = {ARMS}: M rounds/s", "runs", "sleepjax", "plain JAX", "unrolled x8", "ratio", "agree")
    means = spread_means(ARMS)
    env = sj.Environment(sj.Bernoulli(means))
    for runs in (10**power for power in range(2, 7)):
        if in_time():
            horizon = horizon_for(runs)
            ours = timed(lambda: final_regret(sj.UCB(), env, horizon=horizon, seeds=runs))  # noqa: B023
            plain = [timed(lambda: plain_jax.ucb(means, horizon, runs, unroll=unroll)) for unroll in (1, 8)]  # noqa: B023
            speeds = [runs * horizon / one.best / 1e6 for one in (ours, *plain)]
            # Plain JAX breaks ties by index, which shows in very short runs.
            matches = agree(ours.values, plain[0].values) or abs(ours.values.mean() / plain[0].values.mean() - 1) < 0.03
            table.add(f"{runs:,}", *speeds, speeds[0] / max(speeds[1:]), matches)
            yield matches


def try_settings(in_time):
    table = Table(f"UCB, K = {ARMS}: other settings", "runs", "block", "unroll", "batch_size", "M rounds/s")
    env, default = sj.Environment(sj.Bernoulli(spread_means(ARMS))), Pace.for_platform(jax.default_backend())
    trials = [(runs, pace, None) for runs in (10**3, 10**5) for pace in PACES]
    for runs, pace, width in trials + [(10**6, default, 2**power) for power in (8, 14, 17, 20)]:
        if in_time():
            sizes = {"horizon": horizon_for(runs), "seeds": runs, "batch_size": width}
            if width == 2**8 and jax.default_backend() != "cpu":
                continue
            with mock.patch.object(Pace, "for_platform", return_value=pace):
                seconds = timed(lambda: final_regret(sj.UCB(), env, **sizes), repeats=1).best  # noqa: B023
            table.add(f"{runs:,}", *pace, width or "default", runs * sizes["horizon"] / seconds / 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=400, help="start nothing new after this long")
    started, limit, skipped = time.monotonic(), parser.parse_args().seconds, []

    def in_time():
        skipped.append(time.monotonic() - started > limit)
        return not skipped[-1]

    print(hardware())
    matches = [*check_against_cpu(in_time), *time_beside_plain_jax(in_time)]
    try_settings(in_time)
    print(f"\n{time.monotonic() - started:.0f} s; {sum(skipped)} rows skipped; {matches.count(False)} disagree")
    sys.exit(not all(matches))


if __name__ == "__main__":
    main()
