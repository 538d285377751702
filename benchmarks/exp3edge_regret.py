"""Exp3-Edge beside EdgeCatcher and OTCG, each with its default settings.

python benchmarks/exp3edge_regret.py [--graphs held-out|tuning] [--losses NAME ...] [--draws 8] [--seeds 1]
"""

import argparse
import dataclasses

import numpy as np

import sleepjax as sj

K, HORIZON = 10, 100_000
EYE = np.eye(K)
BEST_MEAN = 0.3
FLOOR, CAP = 10, 4  # so that regrets near or below 0 neither break nor swamp a mean of ratios


def chances(rng, low, high, shape=(K, K)):
    """Unequal edge probabilities, uniform in their logarithm."""
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))


def rows(*seen):
    """The graph in which arm i reveals the arms `seen[i]`, and later arms reveal nothing."""
    edges = np.zeros((K, K))
    for arm, targets in enumerate(seen):
        edges[arm, targets] = 1
    return edges


def ring(*steps):
    return sum(np.roll(EYE, step, axis=1) for step in steps)


def tree():
    """Arm i reveals arms 3i + 1 to 3i + 3, and the root reveals itself."""
    return rows([0, 1, 2, 3], [4, 5, 6], [7, 8, 9])


def loopless_random(rng, density):
    """Random edges, and a random cycle so that every arm can be seen."""
    order = rng.permutation(K)
    return np.maximum(rng.random((K, K)) < density, ring(1)[order][:, order]) * (1 - EYE)


# Each graph: its class, how many of the first arms are costly because they reveal the others, and how it is drawn.
GRAPHS = {
    "tuning": {
        "faulty bandit": ("strong", 0, lambda rng: EYE * chances(rng, 0.1, 1)),
        "complete": ("strong", 0, lambda rng: chances(rng, 0.05, 0.9)),
        "random": ("strong", 0, lambda rng: np.maximum(EYE, rng.random((K, K)) < 0.25) * chances(rng, 0.1, 0.9)),
        "revealing arm": ("weak", 1, lambda rng: rows(range(K)) * chances(rng, 0.2, 0.9)),
        "two halves": ("weak", 2, lambda rng: rows(range(0, K, 2), range(1, K, 2)) * chances(rng, 0.1, 0.9)),
        "loopless cycle": ("weak", 0, lambda rng: ring(1) * chances(rng, 0.2, 0.9)),
    },
    "held-out": {
        "cliques": ("strong", 0, lambda rng: (np.arange(K)[:, None] // 4 == np.arange(K) // 4) * chances(rng, 0.1, 1)),
        "ring": ("strong", 0, lambda rng: ring(-1, 0, 1) * chances(rng, 0.05, 0.8)),
        "loopless clique": ("strong", 0, lambda rng: (1 - EYE) * chances(rng, 0.1, 0.7)),
        "star, faint loops": (
            "strong",
            1,
            lambda rng: np.maximum(rows(range(K)) * chances(rng, 0.4, 1), EYE * chances(rng, 0.02, 0.3)),
        ),
        "tree": ("weak", 1, lambda rng: tree() * chances(rng, 0.15, 1)),
        "loopless random": ("weak", 0, lambda rng: loopless_random(rng, 0.2) * chances(rng, 0.1, 0.9)),
        "three watchers": (
            "weak",
            3,
            lambda rng: rows(range(5), range(3, 8), [0, 2, 7, 8, 9]) * chances(rng, 0.1, 0.8),
        ),
        "half looped": (
            "weak",
            1,
            lambda rng: (rows(range(5, K)) + np.diag(np.arange(K) < 5)) * chances(rng, 0.15, 0.9),
        ),
    },
}


def phase_means(rng, costly, phases):
    """In each phase a different arm has mean 0.3. The others are 0.05 to 0.4 worse, and costly arms have 0.9."""
    means = np.tile(BEST_MEAN + rng.uniform(0.05, 0.4, K), (phases, 1))
    means[np.arange(phases), costly + rng.permutation(K - costly)[:phases]] = BEST_MEAN
    means[:, :costly] = 0.9
    return means


# The last round of each phase but the final one. Regret is against the best fixed arm.
LOSSES = {"stochastic": [], "one switch": [HORIZON // 3], "four switches": [5_000, 15_000, 35_000, 60_000]}


@dataclasses.dataclass(frozen=True, eq=False)
class Drawn(sj.graphs.Family):
    make: object

    def matrix(self, num_arms, rng):
        return self.make(rng)


def environment(graph, times):
    _, costly, make = graph
    if not times:
        return sj.Environment(sj.Bernoulli(lambda rng: phase_means(rng, costly, 1)[0]), Drawn(make))
    return sj.Environment(sj.Switching(lambda rng: phase_means(rng, costly, len(times) + 1), times=times), Drawn(make))


def advantage(regret):
    """The better rival's regret over Exp3-Edge's. Regret can be negative, so both are raised to `FLOOR` first."""
    floored = regret.clip(FLOOR)
    return floored.sel(learner=["EdgeCatcher", "OTCG"]).min("learner") / floored.sel(learner="Exp3-Edge")


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def report(graphs, losses, draws, seeds):
    result = sj.simulate(
        [sj.EdgeCatcher(), sj.OTCG(), sj.Exp3Edge()],
        lambda graph: environment(graphs[graph], LOSSES[losses]),
        axes={"graph": list(graphs)},
        horizon=HORIZON,
        draws=draws,
        seeds=seeds,
        checkpoints=1,
    ).isel(t=-1, drop=True)
    regret = result.regret.mean(["draw", "seed"])
    print(f"\n{losses}\n{regret.to_pandas().T.round().astype(int).to_string()}")
    ratios = advantage(regret).values
    print(f"geometric mean ratio, each capped at {CAP}: {geometric_mean(np.minimum(ratios, CAP)):.2f}")
    if regret.min() > FLOOR:
        strong = np.array([graph[0] == "strong" for graph in graphs.values()])
        for kind, chosen in ("all", ratios), ("strong", ratios[strong]), ("weak", ratios[~strong]):
            print(f"uncapped, {kind} graphs: {geometric_mean(chosen):.2f}")
    if LOSSES[losses]:
        tracking = advantage(result.loss.mean(["draw", "seed"]) - BEST_MEAN * HORIZON)
        print(f"against each phase's best arm: {geometric_mean(tracking.values):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", choices=GRAPHS, default="held-out")
    parser.add_argument("--losses", choices=LOSSES, nargs="+", default=list(LOSSES))
    parser.add_argument("--draws", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    for name in options.losses:
        report(GRAPHS[options.graphs], name, options.draws, options.seeds)
