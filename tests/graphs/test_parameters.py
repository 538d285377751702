import functools
import itertools
import pickle

import networkx as nx
import numpy as np
import pytest

from sleepjax import graphs as g
from sleepjax.graphs import analysis, search
from sleepjax.protocol.learner import THRESHOLDS


def random_matrices(count, largest=9):
    rng = np.random.default_rng(0)
    for _ in range(count):
        size = rng.integers(1, largest + 1)
        edges = rng.random((size, size)) < rng.choice([0.15, 0.3, 0.5, 0.95])
        if rng.random() < 0.5:
            edges = np.triu(edges) | np.triu(edges).T
        if rng.random() < 0.5:
            np.fill_diagonal(edges, rng.random() < 0.5)
        yield (edges * rng.uniform(0.05, 1, edges.shape)).astype(np.float32)


def subsets(size):
    return (chosen for count in range(size + 1) for chosen in itertools.combinations(range(size), count))


def independent(p, arms):
    return all(not p[i, j] for i, j in itertools.permutations(arms, 2))


def clique(p, arms):
    return all(p[i, j] for i, j in itertools.permutations(arms, 2))


def weak_arms(p):
    arms = range(len(p))
    return [j for j in arms if p[:, j].any() and not p[j, j] and not all(p[i, j] for i in arms if i != j)]


def dominating(p, arms):
    return all(any(p[i, j] for i in arms) for j in weak_arms(p))


def kind(p):
    return "unobservable" if not p.any(axis=0).all() else "weak" if weak_arms(p) else "strong"


def weights(p):
    return [1 / float(row[row > 0].min()) if row.any() else 0 for row in p]


def alpha(p, weight=None):
    return max(sum(weight[i] if weight else 1 for i in arms) for arms in subsets(len(p)) if independent(p, arms))


def delta(p, weight=None):
    return min(sum(weight[i] if weight else 1 for i in arms) for arms in subsets(len(p)) if dominating(p, arms))


def cliques_needed(p):
    cliques = [frozenset(arms) for arms in subsets(len(p)) if clique(p, arms)]

    @functools.cache
    def needed(left):
        return 1 + min(needed(left - arms) for arms in cliques if min(left) in arms) if left else 0

    return needed(frozenset(range(len(p))))


@pytest.mark.parametrize(("steps", "seconds"), [(50_000, 0), (0, 60), (12, 0)], ids=["search", "HiGHS", "bounds"])
def test_parameters_against_brute_force(monkeypatch, steps, seconds):
    monkeypatch.setattr(search, "SEARCH_STEPS", steps)
    bounds = 0
    for p in random_matrices(250):
        a, d, c, aw, dw = found = [
            measure(p, time_limit=seconds)
            for measure in (
                g.independence_number,
                g.weak_domination_number,
                g.clique_cover,
                g.weighted_independence_number,
                g.weighted_domination_number,
            )
        ]
        truths = alpha(p), delta(p), cliques_needed(p), alpha(p, weights(p)) + alpha(p, weights(p.T))
        for result, truth in zip(found, (*truths, delta(p, weights(p))), strict=True):
            assert result.value == pytest.approx(truth) if result.exact else result >= truth - 1e-9
            bounds += not result.exact
        assert all(independent(p, arms) for arms in (a.members, *aw.members))
        assert len(a.members) == a or not a.exact
        assert dominating(p, d.members) and dominating(p, dw.members) and len(d.members) == d
        assert all(clique(p, arms) for arms in c.members) and len(c.members) == c
        assert sorted(itertools.chain(*c.members)) == list(range(len(p)))
        assert g.observability(p) == kind(p)
    assert (bounds > 0) == (steps == 12)


@pytest.mark.parametrize("density", [0.08, 0.2, 0.5])
def test_search_highs_and_networkx_agree_on_larger_graphs(monkeypatch, density):
    edges = g.to_matrix(g.ErdosRenyi(density, self_loops=False), num_arms=40)
    truth = nx.max_weight_clique(nx.complement(nx.from_numpy_array(edges)), weight=None)[1]
    searched = g.weak_domination_number(edges, time_limit=0)
    assert g.independence_number(edges, time_limit=0) == truth and searched.exact
    monkeypatch.setattr(search, "SEARCH_STEPS", 0)
    assert g.independence_number(edges, time_limit=0) > truth or density < 0.1
    assert g.independence_number(edges) == truth
    assert g.weak_domination_number(edges) == searched.value


def test_known_graphs():
    assert g.observability(g.AppleTasting()) == g.observability(g.LooplessClique(), num_arms=4) == "strong"
    assert g.independence_number(g.Ring(), num_arms=1001) == 500
    assert g.clique_cover(nx.petersen_graph()) == 5
    faulty = g.FaultyBandit([0.5, 0.25, 0.125])
    assert (g.sigma(faulty), g.weighted_independence_number(faulty), g.weighted_domination_number(faulty)) == (
        14,
        28,
        0,
    )


def test_thresholding_keeps_an_edge_at_the_threshold():
    p = [[0.7, 0.1], [0, 0.9]]
    assert g.support(g.threshold(p, np.float64(0.7))).tolist() == [[True, False], [False, True]]
    assert g.support(g.threshold(p, 0)).tolist() == [[True, True], [False, True]]


def test_a_bound_is_labelled_and_is_a_number():
    bound = pickle.loads(pickle.dumps(g.independence_number(g.ErdosRenyi(0.1), num_arms=400, time_limit=0)))
    assert not bound.exact and f"{bound}" == f"at most {bound.value}" and len(bound.members) < bound
    assert np.sqrt(bound) == pytest.approx(int(bound) ** 0.5)


def rate(p, level, horizon, weighted):
    kept = p * (p >= level)
    if kind(kept) == "strong":
        size = alpha(kept, weights(kept)) + alpha(kept, weights(kept.T)) if weighted else alpha(kept) / level
        return (size * horizon) ** 0.5
    size = delta(kept, weights(kept)) if weighted else delta(kept) / level
    loops = sum(1 / loop for loop in kept.diagonal() if loop) if weighted else 0
    return size ** (1 / 3) * horizon ** (2 / 3) + (loops * horizon) ** 0.5


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("horizon", [20, 10**6])
def test_best_threshold_against_trying_every_one(weighted, horizon):
    for p in random_matrices(80, largest=6):
        best = g.best_threshold(p, horizon, weighted=weighted)
        usable = [level for level in p[p > 0] if kind(p * (p >= level)) != "unobservable"]
        truth = min((rate(p, level, horizon, weighted) for level in usable), default=horizon)
        assert best.exact and best.regret == pytest.approx(truth, rel=1e-5)
        assert kind(g.threshold(p, best.value)) == best.observability


def test_analysis_against_brute_force():
    for p in random_matrices(80, largest=7):
        table = g.analyse(p)
        assert table.dominating.shape == (THRESHOLDS, len(p)) and (np.diff(table.threshold) >= 0).all()
        assert [array.dtype for array in table] == [np.float32, bool, bool, np.float32, bool, np.float32]
        assert ((p >= table.threshold[0]) == (p > 0)).all()
        for level, observable, strong, independence_number, chosen in zip(*table[:5], strict=True):
            kept = p * (p >= level)
            assert (observable, strong) == (kind(kept) != "unobservable", kind(kept) == "strong")
            assert independence_number == alpha(kept)
            assert dominating(kept, np.flatnonzero(chosen)) and chosen.sum() == delta(kept)
        for classes in (["strong"], ["strong", "weak"]):
            assert max((e for e in p[p > 0] if kind(p * (p >= e)) in classes), default=None) in [None, *table.threshold]
        assert len(set(table.threshold)) == min(THRESHOLDS, max(1, len(set(p[p > 0]))))
        assert ((table.cover @ p)[p.any(axis=0)] >= 1 - 1e-5).all()


def test_thresholds_are_spread_geometrically():
    p = np.geomspace(1e-6, 1, 900).reshape(30, 30)
    thresholds = g.analyse(p).threshold
    assert thresholds[-1] == np.float32(p[-1, 0]) and (thresholds[1:] / thresholds[:-1]).max() < 6


def test_cover_is_the_least():
    np.testing.assert_allclose(g.analyse(np.diag([0.5, 1e-12, 0])).cover, [2, 1e12, 0], rtol=1e-6)
    assert g.analyse(g.to_matrix(g.Ring(), num_arms=7)).cover.sum() == pytest.approx(7 / 3)
    assert g.analyse(g.to_matrix(g.Star(), num_arms=300)).cover.tolist() == [1] + [0] * 299


@pytest.mark.parametrize("family", [g.Star(), g.ErdosRenyi(0.1), g.Stochastic(g.PreferentialAttachment(), 0.3)])
def test_cover_without_the_solver_suffices_and_is_near_the_least(monkeypatch, family):
    p = g.to_matrix(family, num_arms=100)
    least = analysis.fractional_cover(p).sum()
    monkeypatch.setattr(analysis, "MAX_ENTRIES", 0)
    plays = analysis.fractional_cover(p)
    assert (plays @ p).min() >= 1 - 1e-5 and least * 0.9999 <= plays.sum() < 1.3 * least


def test_analysis_is_cached_by_content_and_ignores_the_clock(monkeypatch):
    p = g.to_matrix(g.ErdosRenyi(0.1, self_loops=False), num_arms=120).copy()
    table = g.analyse(p)
    assert g.analyse(p.astype(float)) is table and not table.cover.flags.writeable
    analysis._cache_slot.cache_clear()
    monkeypatch.setattr("time.monotonic", itertools.count(step=1000).__next__)
    np.testing.assert_equal(g.analyse(p), table)
    p[0] = True
    assert g.analyse(p).dominating[0].sum() == 1 < table.dominating[0].sum()


def test_least_plays_ignore_how_the_arms_are_numbered():
    np.testing.assert_allclose(analysis.fractional_cover(np.ones((4, 4), bool)), 0.25, rtol=1e-5)
    rng = np.random.default_rng(0)
    for _ in range(30):
        edges, order = (rng.random((8, 8)) < 0.4) | np.eye(8, dtype=bool), rng.permutation(8)
        renumbered = analysis.fractional_cover(edges[np.ix_(order, order)])
        np.testing.assert_allclose(renumbered, analysis.fractional_cover(edges)[order], atol=1e-4)
