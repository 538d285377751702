"""How soon BestArm stops beside the published learners, and how often it is wrong.

    python -m benchmarks.best_arm [--seeds 4000]

The first table has the three instances of Russo, Song and Pacchiano 2025, Pure Exploration with Feedback Graphs, with
ln(1 / delta) = 7. Their rewards are negated into losses. The second has harder instances and larger deltas.
"""

import numpy as np
import pandas as pd

import sleepjax as sj
from benchmarks.comparing import parser_for

DELTA = float(np.exp(-7))
# The mean stopping times in the authors' stored results, over 50 runs at the practical threshold.
PUBLISHED = pd.DataFrame(
    {"TaS-FG": [3105, 1448, 2120], "their heuristic": [3826, 2291, 2924], "UCB-FG-E": [6257, 1534, 3198]},
    index=["ring", "star", "no loops"],
)


def ring(size):
    return 0.3 * np.roll(np.eye(size), 1, axis=1) + 0.7 * np.roll(np.eye(size), -1, axis=1)


def published_instances():
    star = np.diag([0, 0.6, 0.6, 0.6, 0.8])
    star[0] = 0.25, 0.25, 0.25, 0.25, 0.2
    p = 0.5 / np.arange(1, 6)[:, None]
    no_loops = np.where(np.arange(5) % 2, p, 1 - p) * (1 - np.eye(5))
    even, one_apart = -np.linspace(0, 1, 5), -np.array([0.5, 0.5, 0.5, 0.5, 1])
    parts = {"ring": (even, ring(5)), "star": (one_apart, star), "no loops": (even, no_loops)}
    return {name: sj.Environment(sj.Gaussian(means, sd=1.0), graph) for name, (means, graph) in parts.items()}


def harder_instances():
    """All have noise of scale 1/2, which coins near 1/2 nearly reach."""
    one_ahead = sj.Bernoulli([0.6, 0.6, 0.4, 0.6, 0.6])
    return {
        "2 coins, gap 0.05": sj.Environment(sj.Bernoulli([0.525, 0.475])),
        "2 Gaussians seen together, gap 0.05": sj.Environment(sj.Gaussian([0.05, 0], sd=0.5), np.ones((2, 2))),
        "50 coins, gaps 0.3": sj.Environment(sj.Bernoulli(np.append(np.full(49, 0.65), 0.35))),
        "50 Gaussians seen together, gaps 0.15": sj.Environment(
            sj.Gaussian(np.append(np.full(49, 0.15), 0), sd=0.5), np.ones((50, 50))
        ),
        "5 coins, loopless clique": sj.Environment(one_ahead, sj.graphs.LooplessClique()),
        "5 coins, revealing arm": sj.Environment(one_ahead, sj.graphs.RevealingArm()),
        "5 coins, ring with chances 0.03 and 0.07": sj.Environment(one_ahead, ring(5) / 10),
    }


def stops(learners, env, seeds):
    options = {"horizon": 10**8, "checkpoints": 1, "record": ["stopping_time", "correct"], "progress": False}
    return sj.final(sj.simulate(learners, env, seeds=seeds, **options)).squeeze("draw", drop=True)


def published_table(seeds):
    learners = {
        "BestArm": sj.BestArm(DELTA, sd=1.0),
        "known graph": sj.BestArm(DELTA, sd=1.0, known_graph=True),
        "proven": sj.BestArm(DELTA, sd=1.0, threshold="proven"),
    }
    rows = {}
    for name, env in published_instances().items():
        result = stops(learners, env, seeds)
        means, errors = result.stopping_time.mean("seed"), result.stopping_time.std("seed") / seeds**0.5
        rows[name] = {one: f"{means.sel(learner=one):,.0f} ± {errors.sel(learner=one):.0f}" for one in learners}
        rows[name] |= {"wrong": int((1 - result.correct).sum()), "T*": f"{sj.bounds.characteristic_time(env):.1f}"}
    return PUBLISHED.join(pd.DataFrame(rows).T)


def error_table(seeds):
    learner = sj.BestArm(sj.over("delta", [0.01, 0.05, 0.2, 0.5]), sd=0.5)
    rows = {}
    for name, env in harder_instances().items():
        result = stops(learner, env, seeds).squeeze("learner", drop=True)
        rows[name] = (1 - result.correct).mean("seed").to_series()
        rows[name]["rounds at 0.05"] = float(result.stopping_time.sel(delta=0.05).mean().round())
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    given = parser_for(__doc__, seeds=4000).parse_args()
    print(f"Mean stopping times\n{published_table(given.seeds).to_string()}", flush=True)
    print(f"\nThe share of runs that name a wrong arm\n{error_table(given.seeds).to_string()}")
