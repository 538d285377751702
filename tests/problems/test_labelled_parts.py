"""Parts of an environment whose labels come in other forms than one DataFrame."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sleepjax as sj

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


def test_live_reads_a_series_by_the_arms_numbers():
    live = sj.Live(sj.FTAL(), 3, horizon=3)
    assert live.act(awake=pd.Series({2: True, 0: False, 1: False})) == 2
    live.observe(pd.Series({2: 1.0, 0: 0.0, 1: 0.0}))
    live.act()
    live.observe(pd.Series({1: 0.25, 2: 0.0, 0: 0.75}))
    assert live.act() == 1
