"""The parts of an environment are matched by their labels, in whatever form those come."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sleepjax as sj

RNG = np.random.default_rng(0)
MEANS = pd.Series({"a": 0.25, "b": 0.5, "c": 0.75})


def test_series_in_a_list_are_matched_by_name():
    assert sj.Switching([MEANS, MEANS[::-1]], period=5).means.tolist() == [MEANS.tolist()] * 2
    assert sj.Table([MEANS, MEANS[::-1]]).losses.tolist() == [MEANS.tolist()] * 2
    with pytest.raises(sj.InputError, match="different labels"):
        sj.Table([MEANS, MEANS.rename({"a": "z"})])


def test_data_arrays_are_matched_by_their_coordinates():
    env = sj.Environment(sj.Bernoulli(xr.DataArray(MEANS)), awake=xr.DataArray(MEANS[::-1]))
    assert env.arm_names == ("a", "b", "c")
    assert env.draw().availability.chances.tolist() == MEANS.tolist()
    assert sj.Table(xr.DataArray(np.ones((3, 5)), dims=("arm", "t"))).losses.shape == (5, 3)


def test_awake_sets_are_matched_by_name_and_their_probabilities_by_number():
    sets = sj.AwakeSets([MEANS[::-1] < 0.3, MEANS > 0.3], pd.Series({1: 0.75, 0: 0.25}))
    who = sj.Environment(sj.Bernoulli(MEANS), awake=sets).draw().availability
    assert who.masks.tolist() == [[True, False, False], [False, True, True]]
    assert who.cumulative.tolist() == [0.25, 1]


def test_labels_that_cannot_be_followed_are_refused():
    with pytest.raises(sj.InputError, match="name their arms differently"):
        sj.Environment(sj.Bernoulli(MEANS), awake=pd.Series({2: 0.5, 0: 1, 1: 1}))
    with pytest.raises(sj.InputError, match="another order"):
        sj.Environment(sj.Bernoulli(lambda rng: MEANS), awake=MEANS[::-1])


def test_contextual_matches_tables_to_the_rows_of_a_split():
    rows = pd.DataFrame({"x": np.arange(8.0), "a": np.arange(8) / 8, "b": 0.5}, index=list("stuvwxyz"))
    test, table = sj.Dataset(rows[["x"]], np.arange(8) % 2).split().test, rows[["b", "a"]][::-1]
    instance = sj.Contextual(test, table, awake=table > 0.4, order="given").draw()
    expected, who = rows.loc[test.index, ["b", "a"]], instance.availability
    assert instance.losses.table.tolist() == expected.values.tolist()
    assert who.masks[who.schedule].tolist() == (expected > 0.4).values.tolist()


def test_a_graph_that_is_a_data_frame_is_matched_by_name():
    graph = pd.DataFrame([[1, 1, 0], [0, 1, 0], [0, 0, 1]], MEANS.index, MEANS.index)
    env = sj.Environment(sj.Bernoulli(MEANS), graph.loc[list("cab"), list("bca")])
    assert np.array_equal(env.draw().graph, graph)
    numbered = pd.DataFrame(graph.values)
    assert np.array_equal(sj.graphs.to_matrix(numbered.loc[[2, 0, 1], [1, 2, 0]]), graph)
    with pytest.raises(sj.InputError, match="name different arms"):
        sj.graphs.Matrix(graph.rename(columns={"a": "z"}))


FRAME = pd.DataFrame(RNG.random((6, 3)), columns=["b", "c", "a"], index=list("uvwxyz"))


def test_parts_are_matched_by_their_names():
    awake = FRAME > 0.4
    graph = nx.DiGraph([("a", "b"), ("b", "c")])
    env = sj.Environment(sj.Table(FRAME), graph, awake.iloc[::-1, [2, 0, 1]], comparator="ranking")
    instance = env.draw(analyse=False)
    np.testing.assert_array_equal(instance.availability.masks[instance.availability.schedule], awake)
    np.testing.assert_array_equal(instance.graph, [[1, 1, 0], [0, 1, 0], [1, 0, 1]])
    assert list(env.arm_names) == ["b", "c", "a"]
    chances = pd.Series({"a": 0.25, "b": 0.5, "c": 1})
    coins = sj.Environment(sj.Bernoulli(FRAME.iloc[0]), awake=chances).draw(analyse=False)
    assert coins.availability.chances.tolist() == [0.5, 1, 0.25]
    assert sj.Gaussian(FRAME.iloc[0], sd=chances).sd.tolist() == [0.5, 1, 0.25]


@pytest.mark.parametrize(
    ("awake", "words"),
    [(FRAME.rename(columns={"a": "A"}) > 0, "name their arms differently: 'A'"), (FRAME.rename(str.upper) > 0, "rows")],
)
def test_names_that_disagree_are_refused(awake, words):
    with pytest.raises(sj.InputError, match=words):
        sj.Environment(sj.Table(FRAME), awake=awake)


def test_a_named_sd_follows_drawn_means():
    losses = sj.Gaussian(lambda rng: pd.Series({"a": 0.1, "b": 0.9}), pd.Series({"b": 5.0, "a": 0.0}))
    assert sj.Environment(losses).draw().losses.sd.tolist() == [0, 5]


@pytest.mark.parametrize(
    ("rows", "sets"), [(["night", "day"], pd.Series({"day": [0, 1], "night": [0]})), ([1, 0], [[0, 1], [0]])]
)
def test_rows_of_means_must_be_in_the_awake_sets_order(rows, sets):
    means = pd.DataFrame([[0.1, 0.2], [0.8, 0.9]], rows)
    with pytest.raises(sj.InputError, match="another order than the awake sets"):
        sj.Environment(sj.Bernoulli(means), awake=sj.AwakeSets(sets))
    assert sj.Environment(sj.Bernoulli(means.iloc[::-1]), awake=sj.AwakeSets(sets)).draw().losses.means[0, 0] > 0.5
