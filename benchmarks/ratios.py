"""sleepjax beside what a user could run instead, in one process and on the same problem."""

import functools
import math

import numpy as np

import sleepjax as sj
from benchmarks.cases import awake_sets, through_rollout, through_simulate
from benchmarks.rivals import graph_learners, numba_loops, peer, plain_jax
from benchmarks.timing import Table, agree, spread_means, timed

RULES = ("UCB", "Exp3", "Thompson", "AUER-N", "UCB-SLG", "Exp3.G", "EdgeCatcher", "OTCG")
_GRAPH_RULES = {"Exp3.G": sj.Exp3G, "EdgeCatcher": sj.EdgeCatcher, "OTCG": sj.OTCG}
_MOST_GRAPH_ARMS = 50  # their rivals do K^2 work a round
# What the slowest rivals are given, as a share of the runs.
_SHARES = {
    ("OTCG", "plain JAX"): 1 / 8,
    ("OTCG", "Numba"): 1 / 4,
    ("EdgeCatcher", "plain JAX"): 1 / 2,
    ("Exp3.G", "plain JAX"): 1 / 2,
    "PyMAB": 1 / 1024,
    ("Thompson", "PyMAB"): 1 / 256,
    ("Thompson", "plain JAX"): 1 / 16,
    ("Thompson", "Numba"): 1 / 4,
}


def _problem(rule, arms, horizon):
    """A learner, its environment, and its rivals as functions of (means, horizon, runs)."""
    rng, losses = np.random.default_rng(arms), sj.Bernoulli(spread_means(arms))
    graph = (rng.random((arms, arms)) < 0.3) | np.eye(arms, dtype=bool)
    eta, sets = math.sqrt(2 * math.log(arms) / (arms * horizon)), awake_sets(arms)
    if rule in _GRAPH_RULES:
        chances = graph * rng.uniform(0.1, 0.9, graph.shape)
        rivals = {
            name: lambda means, *sizes, version=version: graph_learners.VERSIONS[rule][version](means, chances, *sizes)
            for name, version in (("plain JAX", "jax"), ("Numba", "numba"))
        }
        return _GRAPH_RULES[rule](), sj.Environment(losses, graph=chances), rivals
    learner, parts, name, settings = {
        "UCB": (sj.UCB(), {}, "ucb", ()),
        "Exp3": (sj.Exp3(eta=eta), {}, "exp3", (eta,)),
        "Thompson": (sj.Thompson(), {}, "thompson", ()),
        "AUER-N": (sj.AUERN(), {"graph": graph, "awake": 0.7}, "auer_n", (graph, 0.7)),
        "UCB-SLG": (sj.UCBSLG(), {"graph": graph, "awake": sj.AwakeSets(sets)}, "ucb_slg", (graph, sets)),
    }[rule]
    modules = {"plain JAX": plain_jax, "Numba": numba_loops, "PyMAB": peer}
    found = {label: getattr(module, name) for label, module in modules.items() if hasattr(module, name)}
    rivals = {label: lambda *sizes, rival=rival: rival(*sizes, *settings) for label, rival in found.items()}
    return learner, sj.Environment(losses, **parts), rivals


def bandit_ratios(rules, arm_counts, horizon):
    columns = "simulate", "rollout", "plain JAX", "Numba", "PyMAB"
    table = Table("Beside the alternatives: M rounds/s", "rule", "K", *columns, "ratio", "agree")
    for rule in rules:
        for arms in (arms for arms in arm_counts if rule not in _GRAPH_RULES or arms <= _MOST_GRAPH_ARMS):
            numbers = {"Thompson": 2560, "UCB": 40_960, "Exp3": 40_960}.get(
                rule, 5120 if rule in _GRAPH_RULES else 20_480
            )
            runs, means = max(256, min(4096, numbers // arms // 64 * 64)), spread_means(arms)
            learner, env, rivals = _problem(rule, arms, horizon)
            ours = timed(through_simulate(learner, env, horizon, runs))
            seconds = {"simulate": ours.best, "rollout": timed(through_rollout(learner, env, horizon, runs), 1).best}
            matches = True
            for name, rival in rivals.items():
                fewer = max(4, round(runs * _SHARES.get((rule, name), _SHARES.get(name, 1))))
                timing = timed(
                    functools.partial(rival, means, horizon, fewer),
                    repeats=1 if fewer < runs or name == "plain JAX" else 2,
                )
                seconds[name], matches = timing.best * runs / fewer, matches and agree(ours.values, timing.values)
            ratio = min(seconds[name] for name in rivals) / ours.best
            speeds = [runs * horizon / seconds[name] / 1e6 if name in seconds else "" for name in columns]
            table.add(rule, arms, *speeds, f"{ratio:.1f}x", "yes" if matches else "NO")
