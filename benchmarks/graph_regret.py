"""Regret on stochastic graphs, for docs/regret.md: python benchmarks/graph_regret.py PART [--data DIR]."""

import argparse
import functools
from pathlib import Path

import numpy as np

import sleepjax as sj

LEARNERS = [sj.Exp3G(), sj.EdgeCatcher(), sj.OTCG()]
HORIZON = 200_000


def typical_means(size, gap=0.1):
    """One arm is better than most by `gap`, and arm 0, which reveals the others in some graphs, is costly."""
    means = np.full(size, 0.5)
    means[0], means[2 * size // 3] = 0.9, 0.5 - gap
    return means


def with_probabilities(supports, seed):
    rng = np.random.default_rng(seed)
    return {name: support * rng.uniform(0.1, 0.9, (10, 10)) for name, support in supports.items()}


def matrix(family):
    return sj.graphs.to_matrix(family, num_arms=10)


def tuning_graphs():
    """The graphs on which the practical constants were chosen."""
    families = {
        "faulty bandit": sj.graphs.Bandit(),
        "complete": sj.graphs.Full(),
        "revealing arm": sj.graphs.RevealingArm(),
        "loopless ring": sj.graphs.Ring(self_loops=False),
    }
    return with_probabilities({name: matrix(family) for name, family in families.items()}, seed=1)


def held_out_graphs():
    """Graphs that played no part in that choice."""
    hubs = np.zeros((10, 10), bool)
    hubs[0, :5] = hubs[1, 5:] = True
    supports = {
        "sparse": matrix(sj.graphs.ErdosRenyi(0.3, directed=True)),
        "three cliques": matrix(sj.graphs.Cliques(3)),
        "loopless clique": matrix(sj.graphs.LooplessClique()),
        "two hubs": hubs,
        "loopless star": matrix(sj.graphs.Star(self_loops=False)),
        "loopless random": matrix(sj.graphs.ErdosRenyi(0.4, self_loops=False)),
    }
    return with_probabilities(supports, seed=2)


def sensor_graphs(data):
    links = sj.graphs.to_matrix(sj.graphs.load(Path(data) / "graphs" / "grenoble_link_probabilities.txt"))
    loops = np.eye(len(links), dtype=bool)
    return {"no self-loops": np.where(loops, 0, links), "self-loops": np.where(loops, 1, links)}


def regrets(graphs, losses, horizon, seeds):
    """Mean final regret, with a row for each graph and a column for each learner."""
    env = sj.Environment(losses, graph=sj.over("graph", graphs))
    regret = sj.simulate([sj.Uniform(), *LEARNERS], env, horizon=horizon, seeds=seeds, checkpoints=1).regret
    table = regret.mean(["draw", "seed", "t"]).transpose("graph", "learner").to_pandas().round().astype(int)
    table.insert(0, "class", [sj.graphs.observability(graph) for graph in graphs.values()])
    return table


def exponents(env, over, **options):
    """The power of the axis `over` with which each learner's regret grows."""
    return sj.fit_exponent(sj.simulate(LEARNERS, env, seeds=1, checkpoints=1, **options), over=over)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    instances = ["strongly_observable", "weakly_observable", "unobservable", "faulty_bandit"]
    parser.add_argument("part", choices=["held-out", "tuning", "switching", "sensors", *instances])
    parser.add_argument("--data", help="the folder that holds graphs/grenoble_link_probabilities.txt")
    parser.add_argument("--horizon", type=int, default=HORIZON, help="for the regret tables")
    given = parser.parse_args()
    means, horizon = typical_means(10), given.horizon
    if given.part in ("held-out", "tuning"):
        graphs = tuning_graphs() if given.part == "tuning" else held_out_graphs()
        table = regrets(graphs, sj.Bernoulli(means), horizon, seeds=16)
    elif given.part == "switching":  # arm 3 leads for the first third, and arm 6 is best in the end
        losses = sj.Switching([means[[0, 1, 2, 6, 4, 5, 3, 7, 8, 9]], means], times=[horizon // 3])
        table = regrets(held_out_graphs(), losses, horizon, seeds=16)
    elif given.part == "sensors":
        if given.data is None:
            parser.error("sensors needs --data")
        table = regrets(sensor_graphs(given.data), sj.Bernoulli(typical_means(50, gap=0.2)), horizon, seeds=4)
    elif given.part == "faulty_bandit":
        env = functools.partial(sj.instances.faulty_bandit, 32_000, num_arms=4)
        table = exponents(env, "eps", horizon=32_000, axes={"eps": [0.04, 0.64]}, draws=32)
    else:
        env = functools.partial(getattr(sj.instances, given.part), num_arms=4, eps=0.5)
        horizons = sj.over("horizon", [2_000, 32_000])
        table = exponents(env, "horizon", horizon=horizons, draws=64)
    print(table.to_string())


if __name__ == "__main__":
    main()
