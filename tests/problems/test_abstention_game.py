"""`Abstention`'s feedback and records against accounts kept in NumPy, and the hyperplanes against their definition."""

import numpy as np
import pytest

import sleepjax as sj
from sleepjax.protocol.keys import draw_rng
from tests.problems.given_experts import KINDS, READINGS, ROWS, given
from tests.problems.probe import assert_cumulative, assert_frequency, probe

COST = 0.3


def region_means(dense):
    """For each row: every expert's mean loss on the rows of its region where it predicts, or else the cost."""
    same = (dense.region[:, None] == dense.region).astype(float)
    means = same @ (dense.losses * dense.predicts) / np.maximum(same @ dense.predicts, 1)
    return np.where(dense.predicts, means, dense.cost)


def with_abstaining_arm(values, value):
    return np.column_stack([values, np.full(len(values), value)])


@pytest.mark.parametrize("view", ["sleeping", "experts"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_feedback_and_records(kind, view):
    experts = given(kind)
    dense, run = experts.dense(COST), probe(experts.env(COST, replay=False), ROWS, view=view)
    rounds, arms = np.arange(len(run.row)), run.awake.shape[1]
    predicts = with_abstaining_arm(dense.predicts, False)[run.row]
    losses, means = (with_abstaining_arm(values, COST)[run.row] for values in (dense.losses, region_means(dense)))
    awake = with_abstaining_arm(predicts[:, :-1], True) if view == "sleeping" else np.ones_like(predicts[:, :-1])
    labelled = predicts[rounds, run.action]
    seen = awake & (labelled[:, None] | ~predicts[:, :arms])
    assert 0.05 < labelled.mean() < 0.95
    np.testing.assert_array_equal(run.awake, awake)
    np.testing.assert_array_equal(run.last_awake, awake)
    np.testing.assert_array_equal(run.region, dense.region[run.row])
    np.testing.assert_array_equal(run.last_region, run.region)
    np.testing.assert_array_equal(run.labelled, labelled)
    np.testing.assert_array_equal(run.seen, seen)
    np.testing.assert_allclose(run.losses, np.where(seen, losses[:, :arms], 0), atol=1e-6)
    np.testing.assert_allclose(run.own_loss, losses[rounds, run.action], atol=1e-6)
    assert_cumulative(run.loss, losses[rounds, run.action])
    assert_cumulative(run.abstained, ~labelled)
    assert_cumulative(run.pulls, run.action[:, None] == np.arange(arms))
    assert_cumulative(run.observations, seen)
    counted = losses if kind == "coarse" else means
    assert_cumulative(run.regret, counted[rounds, run.action] - counted[rounds, means.argmin(1)])
    assert_cumulative(run.expert_regret, counted[rounds, run.action] - dense.losses.mean(0).min())


@pytest.mark.parametrize("kind", KINDS)
def test_replayed_rows_are_compared_with_what_was_best_on_them(kind):
    experts = given(kind)
    dense, run = experts.dense(COST), probe(experts.env(COST, replay=True), ROWS, view="experts")
    losses = with_abstaining_arm(dense.losses, COST)[:-1]
    best = sum(np.cumsum(losses * (dense.region[:-1, None] == one), 0).min(1) for one in np.unique(dense.region))
    assert "hindsight" in run.name
    np.testing.assert_allclose(run.regret, run.loss - best, atol=1e-3)
    np.testing.assert_allclose(run.expert_regret, run.loss - np.cumsum(losses[:, :-1], 0).min(1), atol=1e-3)


def test_rows_are_drawn_uniformly_with_replacement():
    env = given("inside ring").env(COST, replay=False)
    rows = probe(env, 20 * ROWS, view="sleeping").row
    assert set(rows) == set(range(ROWS))
    assert_frequency(rows[:, None] // 60 == np.arange(10), 0.1)
    assert len(set(rows[: ROWS - 1])) == pytest.approx(ROWS * (1 - 1 / np.e), abs=35)


def test_replay_takes_the_rows_in_order_and_an_ideal_learner_sees_every_label():
    experts = given("inside ring")
    run = probe(experts.env(COST), ROWS, view="experts", all_losses=True)
    np.testing.assert_array_equal(run.row, np.arange(ROWS - 1))
    assert run.seen.all()
    np.testing.assert_allclose(run.losses, experts.dense(COST).losses[:-1], atol=1e-6)


@pytest.mark.parametrize("reading", READINGS)
def test_hyperplanes_follow_their_definition(reading):
    rng = np.random.default_rng(1)
    raw = np.column_stack([rng.normal(50, 9, 300), rng.random(300), np.full(300, 7.0)])
    labels = rng.choice([-1, 1], 300)
    table = sj.Abstention(sj.Dataset(raw, labels), COST, sj.experts.Hyperplanes(6, rings=5, abstain=reading)).table()
    x = np.zeros_like(raw)
    x[:, :2] = 2 * (raw[:, :2] - raw[:, :2].min(0)) / np.ptp(raw[:, :2], axis=0) - 1
    normals = draw_rng(key=0, index=0, part=2).standard_normal((6, 3))
    ring = np.minimum(np.floor(4 * np.linalg.norm(x, axis=1) / np.sqrt(3)), 4)
    predicts = READINGS[reading](ring[:, None], np.arange(5))
    assert len(set(ring)) > 2
    np.testing.assert_array_equal(table.errors, labels[:, None] * (x @ normals.T) <= 0)
    np.testing.assert_array_equal(table.accepts[table.pattern], predicts)
    np.testing.assert_array_equal(table.region[table.pattern], ring)
    np.testing.assert_array_equal(table.subsets, np.tri(5).T if reading == "inside ball" else np.eye(5))


def test_the_origin_is_a_mistake_and_the_corners_are_in_the_last_ring():
    data = sj.Dataset([[0.1, 3], [0.3, 5], [0.1, 5]], [0, 1, 1])
    table = sj.Abstention(data, COST, sj.experts.Hyperplanes(8)).table()
    assert table.pattern.tolist() == [20, 20, 20]
    table = sj.Abstention(sj.Dataset([0.0, 1, 2], [0, 1, 1]), COST, sj.experts.Hyperplanes(8)).table()
    assert table.pattern.tolist() == [20, 0, 20]
    assert table.errors[1].all()


def test_a_sweep_of_costs_makes_each_draws_table_once(monkeypatch):
    made, tabulate = [], sj.experts.Hyperplanes.tabulate
    monkeypatch.setattr(sj.experts.Hyperplanes, "tabulate", lambda *given: made.append(1) or tabulate(*given))
    data = sj.Dataset(np.random.default_rng(0).normal(size=(9_000, 2)), np.arange(9_000) % 2)
    env = sj.Abstention(data, sj.over("cost", [0.1, 0.2, 0.3]), sj.experts.Hyperplanes(8, rings=2))
    sj.simulate(sj.UCBABS(), env, horizon=2, draws=5, seeds=1)
    assert len(made) == 5


def test_hyperplanes_belong_to_the_draw_and_not_to_the_cost():
    rng = np.random.default_rng(3)
    data = sj.Dataset(rng.normal(size=(50, 3)), rng.integers(2, size=50))
    errors = sj.Abstention(data, 0.1).draw(5, 1).table.errors.copy()
    np.testing.assert_array_equal(sj.Abstention(data, 0.7).draw(5, 1).table.errors, errors)
    for key, index in (5, 2), (6, 1):
        assert (sj.Abstention(data, 0.1).draw(key, index).table.errors != errors).any()
