import networkx as nx
import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

PATH = [[1, 1, 0], [1, 1, 1], [0, 1, 1]]


@pytest.mark.parametrize(
    ("text", "options", "names", "matrix"),
    [
        ("# FromNodeId\tToNodeId\n10\t2\n2\t0\n", {}, (0, 2, 10), PATH),
        ("0 1\n1 2 # last\n", {}, (0, 1, 2), PATH),
        ("My graph\nsrc dst\n0 1\n1 2\n", {}, (0, 1, 2), PATH),
        ("b a\nb c\n", {}, ("a", "b", "c"), PATH),
        ("Sensor 1,Sensor 2\nSensor 2,Sensor 3\n", {}, ("Sensor 1", "Sensor 2", "Sensor 3"), PATH),
        ("NA,EU\nNA,SA\n", {}, ("EU", "NA", "SA"), PATH),
        ("To,From\na,b\n", {"directed": True, "self_loops": False}, ("a", "b"), [[0, 0], [1, 0]]),
        ("0 1 0.5\n1 1 0.25\n", {}, (0, 1), [[1, 0.5], [0, 0.25]]),
        ("0 1 0.5\n", {"directed": False}, (0, 1), [[1, 0.5], [0.5, 1]]),
        ("p,dst,src,note\n0.5,b,a,x\n0.25,a,b,x\n", {}, ("a", "b"), [[1, 0.5], [0.25, 1]]),
        ("0 2\n", {"nodes": range(3)}, (0, 1, 2), [[1, 0, 1], [0, 1, 0], [1, 0, 1]]),
        ("9007199254740993 9007199254740992\n", {}, ("9007199254740992", "9007199254740993"), [[1, 1], [1, 1]]),
        ("0 0.5\n1 0.25\n", {}, None, [[0, 0.5], [1, 0.25]]),
        ("1 1 0\n1 1 1\n0 1 1\n", {}, None, PATH),
        (",b,A\na,0.5,0\nb,1,0.25\n", {}, ("a", "b"), [[0, 0.5], [0.25, 1]]),
        ("1 0\n0 1\n", {"kind": "matrix"}, None, [[1, 0], [0, 1]]),
    ],
)
def test_reading(write, text, options, names, matrix):
    graph = sj.graphs.load(write(text), **options)
    assert (graph.names, graph.probabilities.tolist()) == (names, matrix)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 0\n0 1\n", "kind="),
        ("0 1 0.5\n1 2 7\n", "line 2 has 7, which is not a probability"),
        ("0 1 0.5\n0 1 0.25\n", "again with another probability"),
        ("a b\nb c 0.5\nc a 0.5\nc b 0.5\n", "line 1 has 2 cells"),
        ("0.5 0.5 0.5\n0.1 0.2 0.3\n", "must be square"),
        ("0 1\n1 2\n2 x\n3 4\n4 5\n5 6\n", "named=True"),
        ("ann bob\nbob Ann\n", "spellings="),
        (",a,b\na,1,0\nc,0,1\n", "same nodes"),
        ("".join(f"{node} {node + 1}\n" for node in range(0, 20_002, 2)), "limited to 20,000"),
    ],
    ids=range(9),
)
def test_refusals(write, text, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.graphs.load(write(text))


def test_files_that_libraries_write(tmp_path):
    nx.write_edgelist(nx.path_graph(4), tmp_path / "path.edgelist")
    expected = nx.to_numpy_array(nx.path_graph(4)) + np.eye(4)
    np.testing.assert_array_equal(sj.graphs.load(tmp_path / "path.edgelist").probabilities, expected)
    for size in (2, 3, 5):
        matrix = np.random.default_rng(size).random((size, size), np.float32)
        np.save(tmp_path / "a.npy", matrix)
        np.savetxt(tmp_path / "b.txt", matrix)
        pd.DataFrame(matrix).to_csv(tmp_path / "c.csv")
        pd.DataFrame(matrix).to_csv(tmp_path / "d.csv", index=False)
        for name in ("a.npy", "b.txt", "c.csv", "d.csv"):
            np.testing.assert_array_equal(sj.graphs.load(tmp_path / name).probabilities, matrix)


def test_real_graphs(data_dir, capsys):
    facebook = sj.graphs.load(data_dir / "graphs" / "facebook_combined.txt").probabilities
    assert facebook.shape == (4039, 4039) and facebook.sum() == 2 * 88_234 + 4039
    assert "undirected" in capsys.readouterr().err
    sensors = sj.graphs.load(data_dir / "graphs" / "grenoble_link_probabilities.txt").probabilities
    source, target, chance = np.loadtxt(data_dir / "graphs" / "grenoble_link_probabilities.txt", unpack=True)
    expected = np.eye(50, dtype=np.float32)
    expected[source.astype(int), target.astype(int)] = chance
    np.testing.assert_array_equal(sensors, expected)
