import io

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest

from sleepjax import graphs as g


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_each_class_gets_its_rate():
    strong = g.describe(g.Cliques([2, 2, 2, 2]), horizon=10_000)
    assert "strongly observable" in repr(strong) and "sqrt(alpha T) = 200," in repr(strong)
    assert strong.weighted_independence == g.weighted_independence_number(strong.graph) == 8
    weak = repr(g.describe(g.Stochastic(g.RevealingArm(arm=2), 0.125), horizon=1000, num_arms=5))
    assert "weakly observable" in weak and "1, by playing 2" in weak and "T^(2/3) = 200," in weak
    blind = g.describe(g.from_networkx(nx.DiGraph([("hub", "a"), ("a", "a")]), self_loops=False))
    assert blind.unseen == ("hub",) and "never seen" in repr(blind) and "linear in T" in repr(blind)
    assert "too few rounds" in repr(g.describe(None, horizon=5, num_arms=9))


def test_bounds_are_called_bounds():
    text = repr(g.describe(g.ErdosRenyi(0.1), num_arms=400, time_limit=0))
    assert "at most" in text and "sqrt(alpha T) <=" in text


def test_drawing_keeps_names_literal_and_shows_direction():
    names = [r"$\nonsense$", "a_b", "50%"]
    figure, ax = plt.subplots()
    assert g.describe(g.Matrix([[1, 0.3, 1], [0, 0, 0], [1, 0, 0]], names)).draw(ax) is figure
    figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.texts] == names
    assert len(ax.patches) == 1 and len(ax.collections[0].get_segments()) == 1


@pytest.mark.parametrize("matrix", [np.zeros((1, 1)), np.eye(5), np.ones((500, 500)), np.eye(200, k=100)])
def test_every_arm_is_drawn_somewhere(matrix):
    ax = g.draw(matrix).axes[0]
    points = np.asarray(ax.collections[1].get_offsets())
    assert np.isfinite(points).all() and len(np.unique(points, axis=0)) == len(matrix)
    assert ("sample" in ax.get_title()) == (len(matrix) == 500)


def test_grenoble(data_dir):
    path = data_dir / "graphs" / "grenoble_link_probabilities.txt"
    network = nx.read_weighted_edgelist(path, nodetype=int, create_using=nx.DiGraph)
    found = g.describe(g.from_networkx(network, self_loops=False, probability="weight"))
    assert found.observability == "weak" and found.threshold.exact and found.domination.exact
    assert found.independence == nx.max_weight_clique(nx.complement(network.to_undirected()), weight=None)[1]
    assert {seen for arm in found.domination.members for seen in network[arm]} == set(network)
    assert len(found.draw().axes[0].texts) == 50


def test_facebook(data_dir):
    network = nx.read_edgelist(data_dir / "graphs" / "facebook_combined.txt", nodetype=int)
    found = g.describe(network, time_limit=0)
    witness = found.independence.members
    assert not network.subgraph(witness).edges and len(witness) <= found.independence < 1.15 * len(witness)
    table = g.analyse(found.graph.probabilities)
    assert table.independence[0] == found.independence and table.cover.sum() == pytest.approx(10)  # ten ego networks
    assert len(found.draw().axes[0].collections[0].get_segments()) == 88_234
