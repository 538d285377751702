import networkx as nx
import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

PATH = [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
ONE_WAY = [[1, 1, 0], [0, 1, 1], [0, 0, 1]]
IGNORE = {"weights": "ignore"}
MARKET = "%%MatrixMarket matrix coordinate "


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
        ("# Directed graph: roads\n# Nodes: 3\n0\t1\n1\t2\n", {}, (0, 1, 2), ONE_WAY),
        ("# Directed graph: roads\n0 1\n1 2\n", {"directed": False}, (0, 1, 2), PATH),
        ("# Undirected graph\n0 1 0.5\n", {}, (0, 1), [[1, 0.5], [0.5, 1]]),
        ("# directed: false\n0 1 0.5\n", {}, (0, 1), [[1, 0.5], [0.5, 1]]),
        ("% asym unweighted\n% 2 3 3\n1 2\n2 3\n", {}, (1, 2, 3), ONE_WAY),
        ("% sym positive\n1 2 1 1700000000\n2 3 1 1700000009\n", IGNORE, (1, 2, 3), PATH),
        ("Source,Target,Type,Id\na,b,Directed,0\nb,c,Undirected,1\n", {}, tuple("abc"), [PATH[0], PATH[2], PATH[2]]),
        ("Source,Target,Type,Weight\na,b,Undirected,0.5\n", {}, ("a", "b"), [[1, 0.5], [0.5, 1]]),
        ("start,end,source,target\n5,9,a,b\n6,8,b,c\n", IGNORE, ("a", "b", "c"), PATH),
        ("from,to,kind\na,b,friend\nb,c,foe\n", {}, ("a", "b", "c"), PATH),
        ("from,to,count\na,b,12\nb,c,3\na,b,1\nb,a,4\n", IGNORE | {"directed": False}, ("a", "b", "c"), PATH),
        ("from,to,km,link\na,b,3,0.5\n", {"weights": "link"}, ("a", "b"), [[1, 0.5], [0, 1]]),
        (",a,b\na,0,7\nb,0,2\n", IGNORE, ("a", "b"), [[0, 1], [0, 1]]),
        ("0  1\n1\t2\n2\t1\n1\t0\n", {}, (0, 1, 2), PATH),
        ("3 2\n1 2\n2 3\n", {"skip": 1}, (1, 2, 3), PATH),
        ("3 2\n1 2\n2 3\n", {"header": False, "directed": False}, (1, 2, 3), PATH),
        ("1 1 0\n1 2 0.5\n2 2 0.25\n2 1 0\n", {"self_loops": True}, (1, 2), [[1, 0.5], [0, 0.25]]),
        ("1 1 0\n1 2 0.5\n", {}, (1, 2), [[0, 0.5], [0, 1]]),
        (MARKET + "pattern symmetric\n% note\n3 3 2\n2 1\n3 2\n", {}, (0, 1, 2), PATH),
        (MARKET + "real general\n2 2 2\n1 2 0.5\n2 2 1\n", {}, None, [[0, 0.5], [0, 1]]),
        (MARKET + "integer general\n3 3 2\n1 2 7\n2 3 9\n", IGNORE, (0, 1, 2), ONE_WAY),
        ('% note\n*Vertices 3\n1 "a b"\n2 c\n3 d\n*Arcs\n*Edges\n1 2\n2 3\n', {}, ("a b", "c", "d"), PATH),
        ("*Vertices 3\n*Arcs\n1 2 0.5\n*Edges\n2 3\n", {}, (1, 2, 3), [[1, 0.5, 0], *PATH[2:] * 2]),
        ("*Vertices 3\n1 a\n2 a\n3 b\n*Edgeslist\n2 1 3\n", {}, (1, 2, 3), PATH),
        ("*Vertices 3\n*Arcslist\n1 2\n2 3\n*Partition p\n*Vertices 3\n1\n1\n2\n", {}, (1, 2, 3), ONE_WAY),
        ('*Vertices 3\n*Arcs :1 "likes"\n1 2 1 c Blue\n*Arcs\n2: 2 3\n', {}, (1, 2, 3), ONE_WAY),
        ("*Vertices 2\n*Matrix\n0 0.5\n0.25 0.000\n", {}, (1, 2), [[1, 0.5], [0.25, 1]]),
        ("Source,Target,Weight\na,b,1\nb,c,1\n", {}, ("a", "b", "c"), PATH),
        ("Source,Target,Weight\na,b,\nb,c,\n", {}, ("a", "b", "c"), PATH),
        ("from,to,value\na,b,1\nb,c,1\n", {}, ("a", "b", "c"), PATH),
        ("0 1 1.0\n1 2 1.0\n", {}, (0, 1, 2), PATH),
        ("# Directed graph\n0 1 1\n1 2 1\n", {}, (0, 1, 2), ONE_WAY),
        ("src,dst,p\n0,1,1\n1,2,1\n", {}, (0, 1, 2), ONE_WAY),
        ("from,to,directed\na,b,True\nb,c,False\n", {}, tuple("abc"), [PATH[0], PATH[2], PATH[2]]),
        ("# A directed graph\n0 1\n1 2\n2 1\n", {}, (0, 1, 2), [PATH[0], PATH[2], PATH[2]]),
        ("# Undirected\n0 1\n1 2\n2 1\n", {}, (0, 1, 2), PATH),
        ("0 1\n0 1\n1 1\n1 2\n", {}, (0, 1, 2), PATH),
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
        (",a,b\na,1,0\nb,0,1\nall,1,1\n", "not a square matrix"),
        ("ann bob\nbob Ann\n", "spellings="),
        (",a,b\na,1,0\nc,0,1\n", "same nodes"),
        ("3 2\n1 2\n2 3\n", "may count 3 nodes and 2 edges"),
        ("9 9 3\n1 2 1\n2 3 1\n3 4 1\n", "may count 9 nodes and 3 edges"),
        ("# A directed graph\n0 1\n1 2\n", "directed=True"),
        ("% bip unweighted\n1 1\n1 2\n2 1\n", "bipartite"),
        ("from,to,distance\na,b,0.5\n", "weights='distance'"),
        ("1 2 1 1700000000\n2 3 1 1700000009\n", "weights='ignore'"),
        (MARKET + "real general\n2 2 1\n1 2 3.5\n", "weights='ignore'"),
        (MARKET + "real general\n2 3 1\n1 2 0.5\n", "2 x 3"),
        (MARKET + "real general\n2 2 2\n1 2 0.5\n", "not readable as Matrix Market"),
        (MARKET + "pattern general\n9 9 10000000000\n1 2\n", "too short"),
        (MARKET + "pattern general\n1000000000 1000000000 1\n1 2\n", "limited to"),
        ("*Vertices 1000000000\n*Edges\n1 2\n", "limited to"),
        ("*Vertices 2\n*Edges\n1 3\n", "line 3 joins 1 and 3"),
        ("*Vertices 4 2\n*Edges\n1 3\n2 1\n", "line 4 joins 1 and 2, which are of one mode"),
        ("*Vertices 5 2\n*Matrix\n1 0\n0 1\n1 1\n1 0\n", "2 rows of 3 numbers"),
        ("*Vertices 2\n*Edges\n1 2\n*Network b\n*Vertices 2\n", "second network"),
        ("0 1\n1 0\n1 2\n", "1 of its 2 pairs both ways.*directed=True"),
        ("from,to,weight\na,b,1\nb,a,1\nb,c,1\n", "1 of its 2 pairs both ways"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(write, text, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.graphs.load(write(text))


@pytest.mark.parametrize(
    "section",
    [
        "*Matrix\n1 0 1\n0 1 0",
        "*Matrix :1\n1 0 0\n0 1 0\n*Matrix :2\n0 0 1\n0 0 0",
        "*Matrix\n0 0 1 0 1\n0 0 0 1 0\n1 0 0 0 0\n0 1 0 0 0\n1 0 0 0 0",
        "*Edges\n1 3\n1 5\n4 2",
        "*Edgeslist\n1 3 5\n2 4",
        "*Arcs\n1 3\n3 1\n2 4\n*Arcslist\n4 2\n*Edges\n1 5",
    ],
)
def test_a_two_mode_pajek_network_joins_its_modes(write, section):
    graph = sj.graphs.load(write(f"*Vertices 5 2\n{section}\n"), self_loops=False)
    assert np.argwhere(graph.probabilities).tolist() == [[0, 2], [0, 4], [1, 3], [2, 0], [3, 1], [4, 0]]


@pytest.mark.filterwarnings("error")
def test_matrix_market_raises_no_warning(write):
    assert sj.graphs.load(write(MARKET + "pattern symmetric\n3 3 2\n2 1\n3 2\n")).probabilities.tolist() == PATH


def test_too_many_nodes_are_refused_before_they_are_listed(write):
    with pytest.raises(sj.InputError, match="limited to 10,000,000"):
        sj.graphs.load(write("0 1\n"), nodes=range(10**9))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize(
    ("name", "save"), [("a.gml", nx.write_gml), ("a.graphml.gz", nx.write_graphml), ("a.net", nx.write_pajek)]
)
def test_formats_that_networkx_writes(tmp_path, kind, name, save):
    graph = kind([(10, 2, {"weight": 0.5}), (2, 0, {"weight": 0.25})])
    graph.add_node(7)
    save(graph, tmp_path / name)
    loaded, expected = sj.graphs.load(tmp_path / name), nx.to_numpy_array(graph, [0, 2, 7, 10]) + np.eye(4)
    assert (loaded.names, loaded.probabilities.tolist()) == ((0, 2, 7, 10), expected.tolist())
    graph[10][2]["weight"] = 3
    save(graph, tmp_path / name)
    with pytest.raises(sj.InputError, match="weights='ignore'"):
        sj.graphs.load(tmp_path / name)
    np.testing.assert_array_equal(sj.graphs.load(tmp_path / name, weights="ignore").probabilities, expected > 0)


def test_gml_without_labels_and_with_an_edge_repeated(tmp_path):
    edge = "edge [ source 1 target 2 ]"
    (tmp_path / "a.gml").write_text(f"graph\n[ directed 1 node [ id 1 ] node [ id 2 ] {edge} {edge} ]")
    assert sj.graphs.load(tmp_path / "a.gml").probabilities.tolist() == [[1, 1], [0, 1]]
    (tmp_path / "a.gml").write_text("graph [ node [")
    with pytest.raises(sj.InputError, match="not readable as GML"):
        sj.graphs.load(tmp_path / "a.gml")


def test_a_large_edge_list_stays_sparse(write):
    graph = sj.graphs.load(write("".join(f"{node} {node + 1}\n" for node in range(0, 30_000, 2))))
    assert graph.probabilities.shape == (30_000, 30_000) and graph.probabilities.nnz == 60_000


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


def test_parquet_keeps_long_ids_apart_and_asks_about_a_third_column(tmp_path):
    first = 2**60
    pd.DataFrame({"a": [first, first + 1], "b": [first + 1, first + 2], "km": 0.5}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(sj.InputError, match="weights='km'"):
        sj.graphs.load(tmp_path / "a.parquet")
    graph = sj.graphs.load(tmp_path / "a.parquet", weights="ignore")
    assert (graph.names, graph.probabilities.tolist()) == (tuple(str(first + node) for node in range(3)), PATH)


def test_real_graphs(data_dir, capsys):
    facebook = sj.graphs.load(data_dir / "graphs" / "facebook_combined.txt").probabilities
    assert facebook.shape == (4039, 4039) and facebook.sum() == 2 * 88_234 + 4039
    assert "undirected" in capsys.readouterr().err
    sensors = sj.graphs.load(data_dir / "graphs" / "grenoble_link_probabilities.txt").probabilities
    source, target, chance = np.loadtxt(data_dir / "graphs" / "grenoble_link_probabilities.txt", unpack=True)
    expected = np.eye(50, dtype=np.float32)
    expected[source.astype(int), target.astype(int)] = chance
    np.testing.assert_array_equal(sensors, expected)
