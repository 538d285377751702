"""Learners for changing losses on stochastic graphs: Exp3-Edge beside EdgeCatcher and OTCG, as they come and tuned.

    python -m benchmarks.exp3edge_regret [--graphs held-out|tuning] [--draws 32]

Regret is against each round's best mean, at K = 10 and T = 100,000. Exp3-Edge's constants were chosen on the tuning
graphs. The rivals' learning rates are tuned for each kind of losses, on other draws of the graphs that are run.
"""

import numpy as np

import sleepjax as sj
from benchmarks.comparing import Drawn, cells, geometric_mean, mean_and_tail, parser_for, show, tuned

K, HORIZON = 10, 100_000
EYE = np.eye(K)
BEST_MEAN = 0.3
PERIOD = 2000  # the means can change only at its multiples, so that all cases share compiled code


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
    """The graph in which arm i reveals arm i + step, modulo K, for each of `steps`."""
    return sum(np.roll(EYE, step, axis=1) for step in steps)


def tree():
    """Arm i reveals arms 3i + 1 to 3i + 3, and the root reveals itself."""
    return rows([0, 1, 2, 3], [4, 5, 6], [7, 8, 9])


def loopless_random(rng, density):
    """Random edges, and a random cycle so that every arm can be seen."""
    order = rng.permutation(K)
    return np.maximum(rng.random((K, K)) < density, ring(1)[order][:, order]) * (1 - EYE)


# Each graph: how many of the first arms are costly because they reveal the others, and how it is drawn.
GRAPHS = {
    "tuning": {
        "faulty bandit": (0, lambda rng: EYE * chances(rng, 0.1, 1)),
        "complete": (0, lambda rng: chances(rng, 0.05, 0.9)),
        "random": (0, lambda rng: np.maximum(EYE, rng.random((K, K)) < 0.25) * chances(rng, 0.1, 0.9)),
        "revealing arm": (1, lambda rng: rows(range(K)) * chances(rng, 0.2, 0.9)),
        "two halves": (2, lambda rng: rows(range(0, K, 2), range(1, K, 2)) * chances(rng, 0.1, 0.9)),
        "loopless cycle": (0, lambda rng: ring(1) * chances(rng, 0.2, 0.9)),
    },
    "held-out": {
        "cliques": (0, lambda rng: (np.arange(K)[:, None] // 4 == np.arange(K) // 4) * chances(rng, 0.1, 1)),
        "ring": (0, lambda rng: ring(-1, 0, 1) * chances(rng, 0.05, 0.8)),
        "loopless clique": (0, lambda rng: (1 - EYE) * chances(rng, 0.1, 0.7)),
        "star, faint loops": (
            1,
            lambda rng: np.maximum(rows(range(K)) * chances(rng, 0.4, 1), EYE * chances(rng, 0.02, 0.3)),
        ),
        "tree": (1, lambda rng: tree() * chances(rng, 0.15, 1)),
        "loopless random": (0, lambda rng: loopless_random(rng, 0.2) * chances(rng, 0.1, 0.9)),
        "three watchers": (
            3,
            lambda rng: rows(range(5), range(3, 8), [0, 2, 7, 8, 9]) * chances(rng, 0.1, 0.8),
        ),
        "half looped": (
            1,
            lambda rng: (rows(range(5, K)) + np.diag(np.arange(K) < 5)) * chances(rng, 0.15, 0.9),
        ),
        "faulty bandit, 0.03": (0, lambda rng: EYE * 0.03),
    },
}


def switching(*periods):
    """After each of `periods`, another arm has mean 0.3. The rest are 0.05 to 0.4 worse, and costly arms have 0.9."""

    def draw(rng, costly):
        phase = np.searchsorted(periods, np.arange(HORIZON // PERIOD), side="right")
        means = np.tile(BEST_MEAN + rng.uniform(0.05, 0.4, K), (len(phase), 1))
        means[np.arange(len(phase)), costly + rng.permutation(K - costly)[phase]] = BEST_MEAN
        means[:, :costly] = 0.9
        return means

    return draw


def jumping(rng, costly):
    """The gaps stay the same, and all means jump together by 1/2 in every period."""
    means = switching()(rng, costly)
    return (means + np.arange(len(means))[:, None] % 2) / 2


LOSSES = {"fixed": switching(), "one switch": switching(17), "four": switching(3, 8, 18, 30), "jumps": jumping}
PAPERS = [sj.EdgeCatcher(), sj.OTCG()]
OTHERS = [sj.Thompson(), sj.Exp3G(), sj.Exp3S(), sj.SlidingWindowUCB()]
RATE = sj.over("rate", [2.0, 8.0, 32.0, 128.0, 512.0])
GRIDS = [
    sj.EdgeCatcher(constants=sj.EdgeCatcherConstants(strong_rate=RATE, weak_rate=RATE)),
    sj.OTCG(constants=sj.OTCGConstants(rate=RATE, commit_rate=RATE)),
]


def report(graphs, draws):
    """Print each learner's regret on each of `graphs` under each of `LOSSES`, and Exp3-Edge's gains."""

    def env(losses, graph):
        costly, make = graphs[graph]
        process = sj.Switching(lambda rng: LOSSES[losses](rng, costly), period=PERIOD)
        return sj.Environment(process, Drawn(lambda _, rng: make(rng)), comparator="mean")

    options = {"axes": {"losses": list(LOSSES), "graph": list(graphs)}, "horizon": HORIZON, "seeds": 1}
    learners = {learner.label: learner for learner in [sj.Exp3Edge(), *PAPERS, *OTHERS]}
    best = tuned(GRIDS, env, draws=max(1, draws // 8), per="losses", **options)
    mean, tail = mean_and_tail(sj.simulate(learners | best, env, draws=draws, checkpoints=1, **options))
    show("Mean (99th percentile)", cells(mean, tail))
    overall = [table.groupby("losses", sort=False).apply(geometric_mean).T for table in (mean, tail)]
    show("Their geometric means over the graphs", cells(*overall))
    for kind, rivals in {"default": [learner.label for learner in PAPERS], "tuned": list(best)}.items():
        gains = (mean[rivals].min(axis=1) / mean["Exp3-Edge"]).groupby("losses", sort=False)
        show(f"The better {kind} rival's regret over Exp3-Edge's", gains.agg([geometric_mean, "min"]))


def high_jumps(draws):
    """Three means that jump together by 0.7 after ever longer phases, on a bandit that seldom shows a loss."""
    losses = sj.Switching([[0.7, 0.85, 1], [0, 0.15, 0.3]], period=sj.over("period", [10, 1000, 5000]), growth=2)
    env = sj.Environment(losses, sj.graphs.FaultyBandit(0.03), comparator="mean")
    result = sj.simulate([sj.Exp3Edge(), sj.OTCG()], env, horizon=HORIZON, seeds=draws, checkpoints=1)
    show("High jumps on FaultyBandit(0.03)", cells(*mean_and_tail(result)))


if __name__ == "__main__":
    parser = parser_for(__doc__, draws=32)
    parser.add_argument("--graphs", choices=GRAPHS, default="held-out")
    given = parser.parse_args()
    report(GRAPHS[given.graphs], given.draws)
    high_jumps(given.draws)
