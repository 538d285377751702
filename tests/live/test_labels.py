"""Labelled input to `Live`."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

NAMED = pd.DataFrame(True, ["good", "bad"], ["good", "bad"])


@sj.pytree
class Keeps:
    """Keeps what it was last shown."""

    needs = sj.Needs(graph="before", features=True)

    def init(self, problem):
        return jnp.zeros((2, 2), bool), jnp.zeros(problem.feature_shape)

    def step(self, state, obs):
        return (obs.graph, obs.features), obs.awake.argmax()


def test_flags_follow_the_graphs_names():
    assert sj.Live(sj.Hedge(), 2, horizon=3, graph=NAMED).act(pd.Series({"bad": False, "good": True})) == 0


@pytest.mark.parametrize("graph", [NAMED, None])
def test_losses_follow_the_graphs_names_or_else_their_own_first_order(graph):
    live, losses = sj.Live(sj.FTAL(), 2, horizon=9, graph=graph), pd.Series({"good": 0.0, "bad": 1.0})
    actions = []
    for t in range(6):
        actions.append(live.act())
        live.observe(losses if graph is None and t == 0 else losses.sort_index())
    assert actions[1:] == [0] * 5
    live.act()
    with pytest.raises(sj.InputError, match="'bad' is not in each"):
        live.observe(pd.Series({"good": 0.0, "other": 1.0}))


def test_refused_input_fixes_no_names():
    live = sj.Live(sj.LinUCB(), 2, horizon=9, feature_shape=2)
    with pytest.raises(sj.InputError, match="features"):
        live.act(features=pd.Series({"id": np.nan, "x": 2.0}))
    live.act(features=pd.Series({"y": 1.0, "x": 2.0}))
    with pytest.raises(sj.InputError, match="losses"):
        live.observe(pd.Series({"a": np.nan, "b": np.nan}))
    live.observe(pd.Series({"good": 0.0, "bad": 1.0}))
    assert live.t == 1


def test_the_first_order_outlasts_a_save(tmp_path):
    def start():
        return sj.Live(sj.LinUCB(), 2, horizon=9, feature_shape=2)

    features, losses = pd.Series({"y": 1.0, "x": 2.0}), pd.Series({"good": 0.0, "bad": 1.0})
    (live := start()).act(features=features)
    live.observe(losses)
    live.save(tmp_path / "live.npz")
    loaded = start().load(tmp_path / "live.npz")
    for _ in range(3):
        assert loaded.act(features=features.sort_index()) == live.act(features=features)
        loaded.observe(losses.sort_index())
        live.observe(losses)
    np.testing.assert_array_equal(loaded.state.weights, live.state.weights)


def test_a_rounds_graph_and_features_follow_their_labels():
    graph, features = pd.DataFrame([[True, True], [False, True]]), pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0]})
    live = sj.Live(Keeps(), 2, horizon=3, feature_shape=(2, 2))
    for step in 1, -1:
        live.act(graph=graph.iloc[::step, ::step], features=features.iloc[::step, ::step])
        live.observe(dict.fromkeys((0, 1), 0.0))
        np.testing.assert_array_equal(live.state[0], graph)
        np.testing.assert_array_equal(live.state[1], features)


def test_rows_of_features_that_name_other_things_keep_their_places():
    live = sj.Live(sj.LinUCB(), 2, horizon=3, feature_shape=(2, 1))
    for items in ["p", "q"], ["r", "s"]:
        assert live.act(features=pd.DataFrame({"x": [1.0, 2.0]}, items)) in (0, 1)
        live.observe(0.0)


def test_live_reads_a_series_by_the_arms_numbers():
    live = sj.Live(sj.FTAL(), 3, horizon=3)
    assert live.act(awake=pd.Series({2: True, 0: False, 1: False})) == 2
    live.observe(pd.Series({2: 1.0, 0: 0.0, 1: 0.0}))
    live.act()
    live.observe(pd.Series({1: 0.25, 2: 0.0, 0: 0.75}))
    assert live.act() == 1
