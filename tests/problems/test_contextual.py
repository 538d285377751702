"""Data sets as bandits, linear losses, and the two markets."""

import jax
import numpy as np
import pandas as pd
import pytest

import sleepjax as sj
from tests.problems.probe import assert_cumulative, assert_frequency, probe

ROWS = 60
LABELS = np.arange(ROWS) % 3
DATA = sj.Dataset(np.c_[np.arange(ROWS), np.full(ROWS, 5)], LABELS)


FEATURES = sj.Metric("features", lambda play: play.round.features)


def rows_of(order):
    """The rows of 150 runs, told by their first feature."""
    sizes = {"horizon": ROWS, "seeds": 150, "checkpoints": "all"}
    result = sj.simulate(sj.Uniform(), sj.Contextual(DATA, order=order), record=[FEATURES], **sizes)
    features = np.diff(result.features.values[0, 0], axis=1, prepend=0)
    assert np.abs(features[..., 1:] - [0, 1]).max() < 1e-5
    return np.rint(features[..., 0] * np.arange(ROWS).std() + (ROWS - 1) / 2).astype(int)


def test_each_seed_makes_its_own_shuffled_pass():
    passes = rows_of("shuffled")
    assert (np.sort(passes) == np.arange(ROWS)).all()
    assert_frequency(passes < ROWS // 2, 0.5)
    assert (rows_of("given") == np.arange(ROWS)).all()
    assert len(set(rows_of("resampled")[0])) < 0.8 * ROWS


def test_a_wrong_class_loses_one():
    run = probe(sj.Contextual(DATA, graph=sj.graphs.Full(), order="given"), ROWS)
    np.testing.assert_array_equal(run.losses, 1 - np.eye(3)[LABELS[:-1]])
    assert_cumulative(run.regret, run.action != LABELS[:-1])
    assert run.name == "each row's best awake arm"


def test_named_columns_are_losses_and_no_longer_features():
    small, large = np.where(LABELS == 1, np.nan, 0.5), LABELS / 2
    data = sj.load_dataset(pd.DataFrame({"x": LABELS**2, "small": small, "large": large}), label="large", quiet=True)
    prices = pd.Series({"large": 0.25, "small": 0})
    env = sj.Contextual(data, ["small", "large"], sj.graphs.Full(), prices=prices, order="given")
    run, losses = probe(env, ROWS), np.c_[small, large + 0.25][:-1]
    assert env.draw().losses.feature_shape == (2,)
    np.testing.assert_array_equal(run.awake, ~np.isnan(losses))
    np.testing.assert_array_equal(run.losses, np.nan_to_num(losses))
    assert_cumulative(run.regret, losses[np.arange(ROWS - 1), run.action] - np.nanmin(losses, axis=1))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sj.Contextual(DATA, losses=["x0", "x2"]), "Unknown column 'x2'"),
        (lambda: sj.Contextual(DATA, losses=np.eye(3)), "3 rows, but the data has 60"),
        (lambda: sj.Contextual(DATA, prices=[1, 2]), "2 prices, but 3 arms"),
        (lambda: sj.Contextual(sj.Dataset(LABELS, np.linspace(0, 1, ROWS))), "not classes"),
        (lambda: sj.Contextual(sj.Dataset([0, np.nan], [0, 1])), "features.*NaN"),
        (lambda: sj.simulate(sj.LinUCB(), sj.Contextual(DATA), horizon=61, seeds=1), 'order="resampled"'),
        (lambda: sj.simulate(sj.LinUCB(), sj.Environment(sj.Linear(100, 10**4)), horizon=9, seeds=1), "memory"),
        (lambda: sj.simulate(sj.LinUCB(), sj.Environment(sj.Bernoulli([0.5])), horizon=9, seeds=1), "needs features"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(sj.InputError, match=words):
        make()


def test_linear_losses_have_linear_means_that_are_new_in_each_draw():
    env = sj.Environment(sj.Linear(3, 4))
    weights = [env.draw(0, index).losses.weights for index in range(2)]
    assert (weights[0] != weights[1]).all()
    run = sj.rollout(
        sj.Uniform(), env.draw(), 0, horizon=50, checkpoints="all", record=["true_means", "action", FEATURES]
    )
    means = np.diff(run.features, axis=0, prepend=0) @ weights[0].T
    np.testing.assert_allclose(run.true_means, means, atol=1e-5)
    assert_cumulative(run.regret, means[np.arange(50), run.action] - means.min(1))


@pytest.mark.parametrize(
    "game", [sj.instances.first_price_auction(5), sj.instances.newsvendor(5)], ids=["bid", "stock"]
)
def test_a_market_states_its_true_means_and_reveals_only_what_can_be_worked_out(game):
    rounds = jax.device_get(jax.vmap(lambda key: game.round(None, key, 1))(jax.random.split(jax.random.key(0), 20_000)))
    for part in rounds.features[:, 0] < 0.3, rounds.features[:, 0] >= 0.3:
        np.testing.assert_allclose(rounds.losses[part].mean(0), rounds.means[part].mean(0), atol=0.005)
    assert 0 <= rounds.losses.min() < rounds.losses.max() <= 1
    if hasattr(game, "cost"):
        assert (rounds.graph == np.tri(5)).all()
    else:
        won = rounds.losses != 0.5
        assert not (rounds.graph & (won[:, :, None] != won[:, None, :])).any()
        assert rounds.graph.sum(2).mean() > 2


FRAME = pd.DataFrame({"x": np.sin(np.arange(ROWS)), "small": LABELS == 0, "large": np.arange(ROWS) % 7 == 0}) * 1.0
MODELS, SHUFFLED = ["small", "large"], FRAME.sample(frac=1, random_state=0)


def routed(data, losses):
    return sj.Contextual(data, losses).draw(analyse=False).losses


def loaded(source):
    return sj.load_dataset(source, label="large", quiet=True)


def test_a_table_of_losses_is_matched_by_its_index_and_is_no_feature(tmp_path):
    FRAME.to_csv(tmp_path / "routing.csv", index=False)
    whole = loaded(FRAME), loaded(tmp_path / "routing.csv"), loaded(FRAME[::-1]), sj.Dataset(FRAME, LABELS)
    for data in (*whole, whole[0].split().test):
        by_name, by_table = routed(data, MODELS), routed(data, SHUFFLED[MODELS])
        np.testing.assert_array_equal(by_table.table, by_name.table)
        np.testing.assert_array_equal(by_table.features, by_name.features)
    assert routed(whole[3], 1 - FRAME[MODELS]).feature_shape == (4,)


def test_rows_that_could_be_paired_in_two_ways_are_refused():
    for data, losses in (DATA, SHUFFLED), (loaded(SHUFFLED), SHUFFLED.reset_index()):
        with pytest.raises(sj.InputError, match="two ways"):
            sj.Contextual(data, losses[MODELS])


def test_gaps_in_the_labels_column_do_not_drop_rounds():
    gapped = FRAME.assign(large=FRAME.large.where(LABELS > 0))
    with pytest.raises(sj.InputError, match="read as the label"):
        sj.Contextual(loaded(gapped), MODELS)
    rows = routed(loaded(gapped.fillna(0)), gapped[MODELS])
    assert np.isnan(rows.table).sum() == ROWS // 3
    assert rows.feature_shape == (2,)


def test_numbered_arms_are_matched_by_their_numbers():
    env = sj.Environment(sj.Bernoulli(pd.Series({1: 0.2, 0: 0.7})), awake=pd.Series([0.25, 0.5]))
    assert env.draw().availability.chances.tolist() == [0.5, 0.25]
