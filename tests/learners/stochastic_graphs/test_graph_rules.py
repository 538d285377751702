"""Exp3.G, EdgeCatcher and OTCG round by round against plain loops, and their graph searches against brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.learners.stochastic_graphs.bit_graph import BitGraph, adjacency_matrix, compact, out_neighbours
from sleepjax.learners.stochastic_graphs.graph_parameters import (
    cheapest_dominating_set,
    dominating_distribution,
    least_independence,
    strong_limits,
)
from sleepjax.protocol.keys import as_key
from sleepjax.protocol.randomness import uniform
from tests.learners import graph_references as plain
from tests.replay import watch

MEANS, HORIZON = [0.8, 0.3, 0.5, 0.6], 1200
GRAPHS = {
    "strong": [[0.7, 0.5, 0, 0.1], [0, 0.4, 0.6, 0], [0.05, 0, 0.9, 0], [0, 0.3, 0, 0.5]],
    "loopless": [[0, 0.8, 0.6, 0.7], [0.9, 0, 0.7, 0.6], [0.7, 0.9, 0, 0.8], [0.6, 0.7, 0.9, 0]],
    "weak": [[0.6, 0.8, 0.5, 0.05], [0, 0, 0, 0], [0, 0.1, 0, 0], [0, 0, 0, 0.7]],
}


def run(learner, name):
    graph = np.array(GRAPHS[name])
    return graph, watch(learner, sj.Environment(sj.Bernoulli(MEANS), graph=graph), HORIZON)


def assert_follows(rounds, expected, play_of, threshold_of=lambda state: state.threshold):
    chances = np.asarray(jax.vmap(lambda words: uniform(as_key(words)))(np.stack([one.obs.key for one in rounds])))
    for one, wanted, chance in zip(rounds, expected, chances, strict=True):
        assert threshold_of(one.state) == pytest.approx(wanted["threshold"], rel=1e-5), one.t
        assert getattr(one.state, "switch_time", 0) == wanted.get("switch_time", 0), one.t
        if "choices" in wanted:
            assert one.action in wanted["choices"], one.t
        else:
            assert np.allclose(play_of(one.state), wanted["play"], rtol=2e-3, atol=1e-6), one.t
            ends = np.r_[0, np.cumsum(wanted["play"])]
            assert ends[one.action] - 1e-4 <= chance <= ends[one.action + 1] + 1e-4, one.t


@pytest.mark.parametrize("name", GRAPHS)
def test_exp3g_follows_the_published_rule(name):
    graph, rounds = run(sj.Exp3G(constants="theory"), name)
    assert_follows(rounds, plain.exp3g(rounds, graph, HORIZON), lambda state: state.play)


@pytest.mark.parametrize(("name", "block"), [("strong", 0.1), ("weak", 0.5)])
def test_edge_catcher_follows_the_literal_rule_through_both_phases(name, block):
    constants = sj.EdgeCatcherConstants.theory(keep=0.6, strong_cost=0.1, weak_cost=0.4, block=block)
    _, rounds = run(sj.EdgeCatcher(constants=constants, check_every=1), name)
    last = rounds[-1].state
    assert 100 < last.switch_time < 500
    assert (last.reduction.state.explore == 0).any() == (name == "weak")
    assert_follows(rounds, plain.edge_catcher(rounds, HORIZON, constants), lambda state: state.reduction.state.play)


@pytest.mark.parametrize("name", ["strong", "weak"])
@pytest.mark.slow
def test_otcg_follows_the_literal_rule_and_commits_only_if_it_must(name):
    constants = sj.OTCGConstants.theory(confidence=0.1, keep=2, commit_cost=0.5, paid_cost=0.002)
    _, rounds = run(sj.OTCG(constants=constants, check_every=1), name)
    switch = rounds[-1].state.switch_time
    assert 100 < switch < 900 if name == "weak" else switch == 0
    expected = plain.otcg(rounds, HORIZON, constants)
    assert_follows(rounds, expected, lambda state: state.play, lambda state: state.graph.threshold)


@jax.jit
@jax.vmap
def search(graph):
    strong, key = strong_limits(graph), jax.random.key(0)
    cover = cheapest_dominating_set(graph, strong, lambda delta, level: delta / level, key)
    return least_independence(graph, strong.min(), key), cover


def random_graphs(size, count):
    rng = np.random.default_rng(size)
    graphs = rng.uniform(0.1, 1, (count, size, size)) * (rng.random((count, size, size)) < 0.5)
    graphs[:, range(size), range(size)] = rng.uniform(0.05, 0.4, (count, size))
    return graphs.astype(np.float32)


def test_small_graphs_get_their_exact_parameters():
    graphs = random_graphs(6, 20)
    independence, cover = jax.device_get(search(graphs))
    assert np.isfinite(cover.cost).sum() > 10
    for index, graph in enumerate(graphs):
        assert independence.alpha[index] / independence.threshold[index] == pytest.approx(
            plain.best_rate(graph, 1, np.inf)[0] ** 2, rel=1e-5
        )
        assert cover.cost[index] == pytest.approx(plain.best_rate(graph, np.inf, 1)[0] ** 3, rel=1e-5)


def test_large_graphs_get_close_upper_bounds():
    graphs = random_graphs(20, 5)
    for graph, alpha, level, _, weak_level, members in zip(graphs, *jax.tree.leaves(search(graphs)), strict=True):
        edges, weak_edges, members = graph >= float(level), graph >= float(weak_level), np.asarray(members)
        assert (plain.kind(edges), plain.kind(weak_edges)) == ("strong", "weak")
        exact = sj.graphs.independence_number(edges).value
        assert exact <= alpha <= 2 * exact + 1
        assert weak_edges[members].any(0)[plain.weak_arms(weak_edges)].all()
        assert members.sum() <= 2 * sj.graphs.weak_domination_number(weak_edges).value


@pytest.mark.parametrize("size", [5, 32, 70])
def test_a_compact_graph_acts_as_its_matrix(size):
    edges, play = np.random.default_rng(size).random((size, size)) < 0.4, np.linspace(0, 1, size, dtype=np.float32)

    @jax.jit
    def uses(graph, play):
        rows = jax.vmap(out_neighbours, (None, 0))(graph, jnp.arange(size))
        return adjacency_matrix(graph), graph.diagonal(), play @ graph, rows

    graph = jax.jit(compact)(edges)
    assert isinstance(graph, BitGraph) == (size > 5)
    for ours, theirs in zip(uses(graph, play), (edges, edges.diagonal(), play @ edges, edges), strict=True):
        np.testing.assert_allclose(np.float32(ours), np.float32(theirs), rtol=1e-5)


def test_tied_dominating_sets_are_equally_likely():
    ring = jnp.asarray(sj.graphs.to_matrix(sj.graphs.Ring(self_loops=False), num_arms=6), jnp.float32)

    @jax.jit
    @jax.vmap
    def members(key):
        return cheapest_dominating_set(ring, jnp.zeros(6), lambda delta, _: delta, key).members

    assert np.allclose(members(jax.random.split(jax.random.key(0), 2000)).mean(0), 4 / 6, atol=0.04)


@pytest.mark.parametrize("size", [6, 18])
def test_exploration_is_shared_between_equal_revealers(size):
    edges = np.zeros((size, size), bool)
    edges[[1, 4]] = True
    edges[2, :3] = True
    shares = jax.jit(dominating_distribution)(edges, np.ones(size, bool))
    assert np.allclose(shares, np.isin(range(size), [1, 4]) / 2, atol=1e-3)


def test_exploration_is_the_mean_of_the_smallest_dominating_sets():
    graphs = random_graphs(6, 40) > 0.4
    weak = np.array([np.isin(range(6), plain.weak_arms(edges)) & edges.any(0) for edges in graphs])
    found = jax.jit(jax.vmap(dominating_distribution))(graphs, weak)
    for edges, wanted, shares in zip(graphs, weak, np.asarray(found), strict=True):
        sets = [arms for arms in plain.subsets(6) if arms and edges[arms].any(0)[wanted].all()]
        smallest = np.ravel([arms for arms in sets if len(arms) == len(sets[0])])
        np.testing.assert_allclose(shares, np.bincount(smallest, minlength=6) / smallest.size, rtol=1e-6)
