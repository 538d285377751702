"""Each abstention learner beside a factored Numba loop, on 2,100 experts at many costs, with the tables included.

python -m benchmarks.abstention_speed [--data FILE] [--learners UCB-ABS ...] [--costs 18] [--seeds 2]
"""

import argparse
import functools

import numpy as np

import sleepjax as sj
from benchmarks.rivals import numba_abstention
from benchmarks.timing import Table, timed
from sleepjax.experts.hyperplanes import Space

LEARNERS = {one.label: one() for one in (sj.UCBABS, sj.KLABS, sj.UCBNT, sj.UCBGT, sj.FS, sj.UCB, sj.Exp3ABS)}


def abstention_ratios(horizon, data=None, labels=tuple(LEARNERS), draws=4, num_costs=18, seeds=2):
    """Both sides get the same hyperplanes."""
    data = data or sj.load_dataset("digits", positive=8, quiet=True)
    table = Table(f"Abstention on {data.name}: M rounds/s", "learner", "simulate", "Numba", "ratio", "mean losses")
    costs = np.linspace(0.05, 0.9, num_costs)
    env = sj.Abstention(data, sj.over("cost", costs))
    space = Space(data, numba_abstention.RINGS)
    problem = (
        space.signed,
        space.ring,
        [env.table(0, draw).panel.forecasts.keywords["normals"] for draw in range(draws)],
    )
    for label in labels:
        run = functools.partial(sj.simulate, LEARNERS[label], env, horizon=horizon, draws=draws, seeds=seeds)
        ours = timed(lambda run=run: run(progress=False).loss.values[..., -1] / horizon)
        rival = timed(functools.partial(numba_abstention.mean_losses, label, *problem, costs, seeds, horizon))
        ratio = rival.best / ours.best
        speeds = (num_costs * draws * seeds * horizon / one.best / 1e6 for one in (ours, rival))
        table.add(label, *speeds, f"{ratio:.2f}x", f"{ours.values.mean():.3f}, {rival.values.mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", help="a file with two classes; by default, bundled digits")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--horizon", type=int, default=10_000)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--costs", type=int, default=18, help="how many, from 0.05 to 0.9")
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    data = given.data and sj.load_dataset(given.data, quiet=True)
    abstention_ratios(given.horizon, data, given.learners, given.draws, given.costs, given.seeds)
