import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from sleepjax import graphs as g
from sleepjax.graphs import analysis, greedy, matrices, parameters, search


def held(family, size, seed=0):
    return family.matrix(size, np.random.default_rng(seed))


@pytest.mark.parametrize(
    "family",
    [
        g.Bandit(),
        g.FaultyBandit(0.5),
        g.RevealingArm(arm=3),
        g.Star(self_loops=False),
        g.Ring(reach=3),
        g.Cliques(70),
        g.PreferentialAttachment(3),
        g.Geometric(0.05),
        g.Stochastic(g.Ring(directed=True), 0.25, certain_loops=True),
        g.Stochastic(g.Full(), sparse.eye_array(600, k=1) / 2),
    ],
    ids=lambda family: type(family).__name__,
)
def test_a_family_is_the_same_in_both_forms(monkeypatch, family):
    rows = held(family, 600)
    monkeypatch.setattr(matrices, "SPARSE_DENSITY", 0)
    matrix = held(family, 600)
    assert sparse.issparse(rows) and isinstance(matrix, np.ndarray) and rows.dtype == matrix.dtype
    np.testing.assert_array_equal(rows.toarray(), matrix)


@pytest.mark.parametrize("directed", [False, True])
def test_large_erdos_renyi_has_its_density_and_is_nested_across_forms(directed):
    densities = [0, 0.01, 0.06, 0.07, 0.5, 1]
    drawn = np.array([g.to_matrix(g.ErdosRenyi(one, directed=directed), num_arms=700) for one in densities])
    np.testing.assert_allclose(drawn[:, ~np.eye(700, dtype=bool)].mean(axis=1), densities, rtol=0.05)
    assert (drawn[:-1] <= drawn[1:]).all() and (drawn[1] != drawn[1].T).any() == directed


def test_the_form_follows_the_graph_and_not_how_it_was_given():
    assert sparse.issparse(g.Matrix(np.eye(600)).probabilities)
    assert sparse.issparse(g.as_family(nx.path_graph(600)).probabilities)
    assert isinstance(g.Matrix(sparse.csr_matrix(np.ones((600, 600)))).probabilities, np.ndarray)
    assert isinstance(g.to_matrix(None, num_arms=600), np.ndarray)
    assert g.to_matrix(g.Ring(), num_arms=10**5).nnz == 3 * 10**5


def random_graphs():
    rng = np.random.default_rng(0)
    for size in rng.integers(2, 12, 12):
        edges = rng.random((size, size)) < rng.uniform(0.1, 0.9)
        yield (edges * rng.choice([0.25, 0.5, 1], edges.shape)).astype(np.float32)


def test_both_forms_get_the_same_description_and_analysis(monkeypatch):
    expected = [(repr(g.describe(p, time_limit=5)), analysis._analyse(p)) for p in random_graphs()]
    monkeypatch.setattr(matrices, "ALWAYS_DENSE_ARMS", 0)
    monkeypatch.setattr(matrices, "SPARSE_DENSITY", 1)
    for p, (text, table) in zip(random_graphs(), expected, strict=True):
        found = g.describe(p, time_limit=5)
        assert sparse.issparse(found.graph.probabilities) and repr(found) == text
        ours = analysis._analyse(matrices.to_csr(p))
        np.testing.assert_equal(ours[:5], table[:5])
        assert ours.cover.sum() == pytest.approx(table.cover.sum(), rel=1e-4)


@pytest.mark.parametrize("steps", [2, 1000])
def test_greedy_bounds_hold_and_have_true_witnesses(monkeypatch, steps):
    measures = g.independence_number, g.weak_domination_number, g.clique_cover, g.weighted_domination_number
    truths = [[measure(p) for measure in measures] for p in random_graphs()]
    monkeypatch.setattr(greedy, "STEPS", steps)
    monkeypatch.setattr(search, "SEARCH_ARMS", 0)
    for p, truth in zip(random_graphs(), truths, strict=True):
        alpha, delta, cliques, _ = found = [measure(p) for measure in measures]
        assert all(bound == true if bound.exact else bound >= true for bound, true in zip(found, truth, strict=True))
        apart = p - np.diag(p.diagonal())
        assert not apart[np.ix_(alpha.members, alpha.members)].any()
        assert p[list(delta.members)].any(axis=0)[parameters.ArmThresholds(p).weak_arms()].all()
        assert sorted(arm for clique in cliques.members for arm in clique) == list(range(len(p)))
        assert all((p + np.eye(len(p)))[np.ix_(clique, clique)].all() for clique in cliques.members)


def test_a_graph_too_large_to_be_dense_is_described_and_analysed():
    found = g.describe(g.Cliques(3000, self_loops=False), num_arms=21_000)
    assert (found.independence, found.clique_cover, found.domination) == (3000, 3000, 6000)
    assert found.independence.exact and found.observability == "weak"
    assert g.analyse(found.graph.probabilities).cover.sum() == pytest.approx(3500, rel=1e-3)
