import dataclasses

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import sleepjax as sj
from sleepjax import graphs as g
from sleepjax.protocol.axes import substitute


def sample(family, size, seed=0):
    return family.matrix(size, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("family", "rows"),
    [
        (g.Bandit(), "100 010 001"),
        (g.Full(), "111 111 111"),
        (g.LooplessClique(), "011 101 110"),
        (g.RevealingArm(arm=1), "000 111 000"),
        (g.AppleTasting(), "11 00"),
        (g.Star(), "111 110 101"),
        (g.Star(directed=True, self_loops=False), "011 000 000"),
        (g.Ring(), "1101 1110 0111 1011"),
        (g.Ring(reach=2, directed=True), "1110 0111 1011 1101"),
        (g.Cliques(2), "1100 1100 0011 0011"),
        (g.Cliques([1, 2], self_loops=False), "000 001 010"),
        (g.as_family(None), "10 01"),
        (g.as_family([[0, 1.0], [0, 1]]), "01 01"),
        (g.as_family(sparse.eye_array(2)), "10 01"),
    ],
)
def test_fixed_families(family, rows):
    expected = np.array([[digit == "1" for digit in row] for row in rows.split()])
    matrix = sample(family, len(expected))
    assert matrix.dtype == bool and not family.random
    np.testing.assert_array_equal(matrix, expected)


@pytest.mark.parametrize("family", [g.ErdosRenyi(0.3), g.PreferentialAttachment(2), g.Geometric(0.3)])
def test_random_families_are_undirected_looped_and_seeded(family):
    matrix = sample(family, 30)
    assert family.random and matrix.dtype == bool and matrix.diagonal().all() and (matrix == matrix.T).all()
    assert (matrix == sample(family, 30)).all() and (matrix != sample(family, 30, seed=1)).any()
    assert not sample(dataclasses.replace(family, self_loops=False), 30).diagonal().any()


@pytest.mark.parametrize("directed", [False, True])
def test_erdos_renyi_has_its_density_and_is_nested(directed):
    densities = [0, 0.2, 0.7, 1]
    matrices = np.array([sample(g.ErdosRenyi(density, directed=directed), 200) for density in densities])
    np.testing.assert_allclose(matrices[:, ~np.eye(200, dtype=bool)].mean(axis=1), densities, atol=0.012)
    assert (matrices[:-1] <= matrices[1:]).all()
    assert (matrices[1] != matrices[1].T).any() == directed


def test_geometric_and_preferential_attachment_have_the_expected_edges():
    line = sample(g.Geometric(0.25, dimensions=1, self_loops=False), 1200)
    assert line.mean() == pytest.approx(1 - 0.75**2, abs=0.02)
    assert sample(g.PreferentialAttachment(3, self_loops=False), 50).sum() == 2 * 3 * 47
    hubs = [sample(g.PreferentialAttachment(1), 20, seed).sum(axis=0).argmax() for seed in range(100)]
    assert 7 < np.mean(hubs) < 11


def test_stochastic_graphs():
    assert sample(g.FaultyBandit([0.5, 0.25]), 2).tolist() == [[0.5, 0], [0, 0.25]]
    assert sample(g.Stochastic(g.Full(), 0.5), 2).tolist() == [[0.5, 0.5], [0.5, 0.5]]
    assert sample(g.Stochastic([[1, 0.5], [1, 0]], 0.5, certain_loops=True), 2).tolist() == [[1, 0.25], [0.5, 0]]
    assert sample(g.Stochastic(g.AppleTasting(), [[1, 0.25], [1, 1]]), 2).tolist() == [[1, 0.25], [0, 0]]
    assert sample(g.Stochastic(None, 1), 2).dtype == sample(g.FaultyBandit(1), 2).dtype == np.float32
    named = g.Stochastic(nx.path_graph("ba"), 0.5)
    assert (named.names, named.num_arms, named.random) == (("a", "b"), 2, False)
    assert g.Stochastic(g.ErdosRenyi(0.5), 0.5).random


def test_networkx_nodes_are_sorted_and_named():
    graph = nx.DiGraph([(10, 2, {"p": 0.5}), (2, 2, {"p": 0.25})])
    assert g.as_family(graph).names == (2, 10)
    assert g.to_matrix(graph).tolist() == [[1, 0], [1, 1]]
    assert g.to_matrix(g.from_networkx(graph, probability="p")).tolist() == [[0.25, 0], [0.5, 1]]
    assert g.to_matrix(g.from_networkx(graph.to_undirected(), self_loops=False)).tolist() == [[1, 1], [1, 0]]
    assert g.as_family(nx.Graph([("a", 1)])).names == (1, "a")


def test_a_frame_of_probabilities_is_matched_to_the_graph_by_name():
    graph = nx.DiGraph([("c", "a", {"p": 0.5}), ("a", "b", {"p": 0.25})])
    chances = nx.to_pandas_adjacency(graph, weight="p")
    for p in (chances, chances.iloc[:, ::-1]):
        assert g.to_matrix(g.Stochastic(graph, p)).tolist() == [[0, 0.25, 0], [0, 0, 0], [0.5, 0, 0]]
    np.testing.assert_equal(g.analyse(chances.iloc[:, ::-1]), g.analyse(chances.to_numpy()))
    with pytest.raises(sj.InputError, match="p and the graph name different arms"):
        g.Stochastic(nx.path_graph("abz"), chances)


def test_a_matrix_is_copied():
    given = np.eye(2, dtype=bool)
    family = g.Matrix(given)
    given[0, 1] = True
    assert not g.to_matrix(family)[0, 1]


def test_settings_can_be_swept():
    family = g.Stochastic(g.Full(num_arms=sj.over("K", [2, 3])), sj.over("p", [0.25, 0.5, 2]))
    assert g.to_matrix(substitute(family, {"K": 1, "p": 1})).tolist() == [[0.5] * 3] * 3
    with pytest.raises(sj.InputError, match="p must be"):
        substitute(family, {"K": 0, "p": 2})


def test_a_users_family_is_random_unless_it_says_otherwise():
    @dataclasses.dataclass(frozen=True, eq=False)
    class Noisy(g.Family):
        top: float

        def matrix(self, num_arms, rng):
            return rng.uniform(0, self.top, (num_arms, num_arms)).astype(np.float32)

    assert Noisy(1).random and g.independence_number(Noisy(1, num_arms=4)) == 1
    with pytest.raises(sj.InputError, match=r"in \[0, 1\]"):
        g.describe(Noisy(9), num_arms=4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: g.Matrix([[1, 0, 0], [0, 1, 0]]), "square"),
        (lambda: g.Matrix([[1, 0], [1]]), "regular array"),
        (lambda: g.Matrix([[np.nan]]), "NaN"),
        (lambda: g.Matrix([[2]]), r"\[0, 1\]"),
        (lambda: g.Matrix([[1]], names="ab"), "2 names"),
        (lambda: g.Matrix(sparse.coo_array((10**9, 10**9))), "limited to 10,000,000"),
        (lambda: g.Matrix(2 * sparse.eye_array(600)), r"\[0, 1\]"),
        (lambda: g.Cliques(range(1, 10**9)), "limited to"),
        (lambda: sample(g.Ring(reach=10**9), 10**6), "50,000,000 edges"),
        (lambda: sample(g.ErdosRenyi(0.01), 10**6), "50,000,000 edges"),
        (lambda: sample(g.PreferentialAttachment(10**5), 10**6), "50,000,000 edges"),
        (lambda: sample(g.Geometric(0.5), 10**5), "50,000,000 edges"),
        (lambda: sample(g.Geometric(0.5, dimensions=1000), 10**7), "arms x dimensions"),
        (lambda: sample(g.Full(), 10**6), "limited to 20,000"),
        (lambda: g.Matrix([[1]], names=range(10**9)), "limited to"),
        (lambda: g.Geometric(0.1, dimensions=10**9), "limited to 1,000"),
        (lambda: g.ErdosRenyi(1.5), "density"),
        (lambda: g.AppleTasting(num_arms=3), "3 arms"),
        (lambda: sample(g.FaultyBandit([0.1, 0.2]), 3), "2 arms, but 3"),
        (lambda: sample(g.RevealingArm(arm=3), 3), "revealing arm"),
        (lambda: sample(g.Cliques(4), 3), "number of cliques"),
        (lambda: sample(g.PreferentialAttachment(3), 3), "3 links"),
        (lambda: g.Stochastic(np.eye(3), np.eye(2)), "3 arms"),
        (lambda: g.as_family(g.Full), "call it"),
        (lambda: g.as_family("edges.txt"), "load"),
        (lambda: g.from_networkx(nx.path_graph(2), probability="p"), "no attribute 'p'"),
        (lambda: g.from_networkx(nx.MultiGraph([(0, 1, {"p": 1}), (1, 0, {"p": 0})]), probability="p"), "again"),
        (lambda: g.describe(g.Full()), "num_arms="),
        (lambda: g.describe(g.ErdosRenyi(sj.over("d", [0.1])), num_arms=3), "swept over 'd'"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(sj.InputError, match=message):
        build()
