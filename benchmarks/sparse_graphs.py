"""Large sparse graphs beside Numba on adjacency lists: python -m benchmarks.sparse_graphs [--file EDGES] [--memory]"""

import argparse
import functools
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import sleepjax as sj
from benchmarks.timing import Table, agree, hardware, timed

ETA = 0.01
GRAPHS = {  # a family, and its number of arms
    "heavy-tailed": (sj.graphs.PreferentialAttachment(5), 10_000),
    "geometric": (sj.graphs.Geometric(0.06), 2_000),
    "uniform": (sj.graphs.ErdosRenyi(4e-4), 50_000),
}


def ratios(graphs, horizon, runs):
    from benchmarks.rivals import adjacency_lists

    table = Table("Sparse graphs: M rounds/s", "graph", "K", "rule", "simulate", "Numba", "ratio", "agree")
    rules = (sj.AUERN(), adjacency_lists.auer_n, ()), (sj.Exp3SET(eta=ETA), adjacency_lists.exp3_set, (ETA,))
    for name, graph in graphs.items():
        lists, size = graph.probabilities, graph.num_arms
        means, rounds = np.random.default_rng(size).uniform(0.1, 0.9, size), horizon * 4000 // max(size, 4000)
        env = sj.Environment(sj.Bernoulli(means), graph)
        for learner, rival, settings in rules:
            simulate = functools.partial(sj.simulate, learner, env, horizon=rounds, seeds=runs, progress=False)
            ours = timed(lambda simulate=simulate: simulate().regret.values[..., -1])
            theirs = timed(functools.partial(rival, means, rounds, runs, lists.indptr, lists.indices, *settings))
            speeds = (runs * rounds / one.best / 1e6 for one in (ours, theirs))
            verdict = f"{theirs.best / ours.best:.2f}x", "yes" if agree(ours.values, theirs.values) else "NO"
            table.add(name, f"{size:,}", learner.label, *speeds, *verdict)


def memory(nodes=200_000, edges=2_000_000):
    """Read a file of random edges and run on it, giving each step's time and the process's peak memory so far."""
    table, rng = Table(f"{nodes:,} nodes, {edges:,} edges", "step", "seconds", "peak MB"), np.random.default_rng(0)

    def step(name, work):
        start, done = time.perf_counter(), work()
        table.add(name, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000)
        return done

    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder) / "edges.txt", rng.integers(nodes, size=(edges, 2)), "%d")
        graph = step("load", lambda: sj.graphs.load(path, nodes=range(nodes), directed=False, quiet=True))
    env = step("Environment", lambda: sj.Environment(sj.Bernoulli(rng.uniform(0.1, 0.9, nodes)), graph))
    for learner in sj.AUERN(), sj.Exp3SET(eta=ETA), sj.Exp3IX(), sj.Exp3Edge(), sj.Exp3G():
        simulate = functools.partial(sj.simulate, learner, env, horizon=100, seeds=4, progress=False)
        step(f"{learner.label}, 4 runs of 100 rounds", simulate)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, help="an undirected edge list, to time beside the random graphs")
    parser.add_argument("--memory", action="store_true", help="measure memory on 200,000 nodes instead (Linux)")
    parser.add_argument("--horizon", type=int, default=10_000, help="up to 4,000 arms; shorter in proportion above")
    parser.add_argument("--runs", type=int, default=32)
    args = parser.parse_args()
    print(hardware())
    if args.memory:
        return memory()
    graphs = {args.file.stem: sj.graphs.load(args.file, quiet=True)} if args.file else {}
    for name, (family, size) in GRAPHS.items():
        graphs[name] = sj.graphs.Matrix(family.matrix(size, np.random.default_rng(0)))
    return ratios(graphs, args.horizon, args.runs)


if __name__ == "__main__":
    main()
