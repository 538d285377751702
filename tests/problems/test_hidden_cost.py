"""A cost of abstaining that is learned only by paying it: nobody foresees it, and learners find its mean."""

import dataclasses
import json

import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.engine.saving.provenance import describe
from tests.problems.given_experts import ROWS, Given, given
from tests.problems.probe import Probe, assert_cumulative, probe

PRICE = 0.05


def with_a_person(kind="unfactored", order="resampled"):
    experts = given(kind)
    wrong = np.random.default_rng(1).random(ROWS) < 0.1 + 0.1 * experts.pattern
    return experts, wrong, dataclasses.replace(experts.env(PRICE, replay=False), hidden_cost=wrong, order=order)


@sj.pytree
class Keeper(Probe):
    """Plays at random, and keeps what each round showed of the cost."""

    def init(self, problem):
        return super().init(problem), jnp.zeros((problem.horizon, 3)).at[:, 2].set(problem.cost)

    def step(self, state, obs):
        notes, action = super().step(state[0], obs)
        return (notes, state[1].at[obs.t - 1, :2].set(jnp.stack([obs.cost, obs.last.cost]))), action


def test_the_cost_that_is_shown_comes_from_earlier_deferrals_alone():
    experts, wrong, env = with_a_person(order="given")
    notes, costs = sj.rollout(Keeper(), env.draw(), 0, horizon=ROWS).state
    deferred = notes.read()["labelled"][1:] == 0
    expected = np.full(ROWS, PRICE)
    for row, region in enumerate(experts.pattern):
        earlier = experts.pattern[:row] == region
        if n := (seen := earlier & deferred[:row]).sum():
            mean = wrong[:row][seen].mean()
            expected[row] += max(0, mean - np.sqrt(2 * mean * np.log((earlier.sum() + 1) / n) / n))
    np.testing.assert_allclose(costs[:, 0], expected, atol=1e-4)
    np.testing.assert_array_equal(costs[1:, 1], costs[:-1, 0])
    np.testing.assert_allclose(costs[:, 2], PRICE, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "view"), [("unfactored", "sleeping"), pytest.param("coarse", "experts", marks=pytest.mark.slow)]
)
def test_a_prediction_does_not_show_it_and_the_comparator_goes_by_its_mean(kind, view):
    experts, wrong, env = with_a_person(kind)
    dense, run = experts.dense(PRICE + wrong[:, None]), probe(env, ROWS, view=view, graph="chances")
    rounds, arms = np.arange(len(run.row)), run.awake.shape[1]
    same = (dense.region[:, None] == dense.region).astype(float)
    errors = same @ (dense.losses * dense.predicts) / np.maximum(same @ dense.predicts, 1)
    predicts = np.c_[dense.predicts, np.zeros(ROWS, bool)]
    means = np.where(predicts, np.c_[errors, wrong], PRICE + (same @ wrong / same.sum(1))[:, None])[run.row]
    losses = np.c_[dense.losses, PRICE + wrong][run.row]
    seen = run.awake & (predicts[run.row, :arms] == run.labelled[:, None])
    np.testing.assert_array_equal(run.seen, seen)
    np.testing.assert_array_equal(run.graph[rounds, run.action] & run.awake, seen)
    np.testing.assert_allclose(run.losses, np.where(seen, losses[:, :arms], 0), atol=1e-6)
    assert_cumulative(run.loss, losses[rounds, run.action])
    counted = losses if kind == "coarse" else means
    assert_cumulative(run.regret, counted[rounds, run.action] - counted[rounds, means.argmin(1)])


@pytest.mark.slow
def test_learners_find_where_the_person_is_better():
    """The model errs on 20% of each region's rows, and the person on 0%, 5% and 50%: the best loss is 0.35 / 3."""
    rng, pattern = np.random.default_rng(0), np.arange(6000) % 3
    errors = rng.permuted(np.tile(np.arange(2000)[:, None] < 400, 3), axis=0).reshape(-1, 1).astype(np.uint8)
    wrong = rng.permuted(np.arange(2000)[:, None] < [0, 100, 1000], axis=0).ravel()
    experts = Given(errors, pattern, np.eye(3, dtype=bool), np.zeros(3, int))
    env = dataclasses.replace(experts.env(PRICE, replay=False), hidden_cost=wrong)
    final = sj.final(sj.simulate([sj.KLABS(), sj.UCBABS(beta=0.1)], env, horizon=20_000, seeds=8)).mean("seed")
    np.testing.assert_allclose(final.loss / 20_000, 0.35 / 3, atol=0.005)
    np.testing.assert_allclose(final.abstained / 20_000, 2 / 3, atol=0.03)


def test_fixed_rules_do_not_foresee_it():
    """A calibrated model errs with a chance uniform on [0, 0.5], and deferring costs 0.25: the best loss is 0.1875."""
    rng = np.random.default_rng(0)
    chance, wrong = rng.uniform(size=40_000), rng.random(40_000) < 0.2
    data = sj.Dataset(chance, rng.random(40_000) < chance)
    experts = sj.experts.FromScores({"model": np.c_[1 - chance, chance]})
    env = sj.Abstention(data, PRICE, experts, hidden_cost=wrong)
    losses = {name: float(loss) for name, loss in env.baselines().items()}
    assert [losses.pop("always abstain"), losses.pop("always predict")] == pytest.approx([0.25, 0.25], abs=0.006)
    assert list(losses.values()) == pytest.approx([0.1875] * 3, abs=0.006)
    assert (
        env.rule().name == sj.Abstention(data, sj.over("cost", [1]), experts, hidden_cost=wrong).rule(cost=PRICE).name
    )
    with pytest.warns(UserWarning, match="0.05 or 1.05 on every row.*hidden_cost=") as caught:
        foreseen = sj.Abstention(data, PRICE + wrong, experts)
    assert caught[0].filename == __file__
    assert foreseen.baselines()["Chow's rule"] < 0.11


@pytest.mark.parametrize("learner", [sj.FS(), sj.UCBNT(), sj.UCBGT(), sj.Exp3ABS()], ids=lambda one: one.label)
def test_learners_that_must_be_told_it_are_refused(learner):
    with pytest.raises(sj.InputError, match=f"{learner.label} cannot run.*hidden_cost"):
        sj.simulate(learner, with_a_person()[2], horizon=5, seeds=1)


def test_refusals_and_settings():
    _, wrong, env = with_a_person()
    with pytest.raises(sj.InputError, match="Live does not learn a hidden_cost"):
        sj.Live(sj.KLABS(), env, horizon=5)
    for bad, words in ((wrong[1:], "has 599 rows"), (2.0 * wrong, r"in \[0, 1\]"), (0.1, "must be a vector")):
        with pytest.raises(sj.InputError, match=f"hidden_cost.*{words}"):
            dataclasses.replace(env, hidden_cost=bad)
    assert "hidden_cost" in describe(env)
    assert "hidden_cost" not in json.dumps(describe(dataclasses.replace(env, hidden_cost=None)))
