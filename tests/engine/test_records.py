"""Late feedback, and what `record=` offers."""

import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from tests.problems.probe import Probe, assert_cumulative

T, K = 40, 3
RNG = np.random.default_rng(0)
TABLE, AWAKE = RNG.random((T, K), np.float32), RNG.random((T, K)) < 0.7
EVERY_ROUND = {"horizon": T, "checkpoints": "all"}


@sj.pytree
class Listener(Probe):
    def init(self, problem):
        return super().init(problem), jnp.zeros(problem.horizon, int)

    def step(self, state, obs):
        notes, action = super().step(state[0], obs)
        return (notes, state[1].at[obs.t - 1].set(obs.last.t)), action


@sj.pytree
class Rows(sj.Game):
    delay: int = sj.static()

    def round(self, state, key, t):
        return sj.Round(jnp.asarray(TABLE)[t - 1], awake=jnp.asarray(AWAKE)[t - 1], graph=jnp.ones((K, K), bool))


def table(delay):
    return sj.Environment(sj.Table(TABLE), sj.graphs.Full(), AWAKE, comparator="mean", delay=delay)


@pytest.mark.parametrize(("make", "delay"), [(table, 0), (table, 1), (table, 10**9), (Rows, 7)])
def test_feedback_arrives_late_and_says_from_when(make, delay):
    run = sj.rollout(Listener(sj.Needs(delay=True)), make(delay).draw(analyse=False), 0, record="action", **EVERY_ROUND)
    notes, rounds = run.state[0].read(), run.state[1]
    source = np.maximum(np.arange(T) - delay, 0)
    np.testing.assert_array_equal(rounds, source)
    np.testing.assert_array_equal(notes["losses"], np.r_[np.zeros((1, K)), TABLE * AWAKE][source])
    np.testing.assert_array_equal(notes["last_action"], np.r_[-1, run.action][source])
    np.testing.assert_array_equal(notes["awake"], AWAKE)


@pytest.mark.parametrize("learner", [sj.Exp3(), Probe()], ids=lambda learner: learner.label)
def test_a_learner_must_declare_that_it_can_use_late_feedback(learner):
    with pytest.raises(sj.InputError, match=rf"{learner.label} cannot run.*delay of 2 .*delay=True"):
        sj.rollout(learner, table(2).draw(), 0, horizon=T)


def test_true_means_and_optimal_plays():
    run = sj.rollout(sj.Uniform(), table(0).draw(), 0, record=["true_means", "optimal_plays", "action"], **EVERY_ROUND)
    np.testing.assert_array_equal(np.asarray(run.true_means)[AWAKE], TABLE[AWAKE])
    assert_cumulative(run.optimal_plays, np.asarray(run.action) == np.where(AWAKE, TABLE, 9).argmin(1))
    with pytest.raises(sj.InputError, match="no known means"):
        sj.rollout(sj.Uniform(), Rows(0), 0, horizon=T, record="optimal_plays")


@sj.pytree
class Talkative:
    def init(self, problem):
        return None

    def step(self, state, obs):
        return state, obs.awake.argmax()

    def diagnostics(self, state):
        return {"matrix": jnp.eye(2), "loss": 1.0, "words": "none"}


def test_a_diagnostic_matters_only_when_it_is_asked_for():
    instance = table(0).draw()
    assert sj.rollout(Talkative(), instance, 0, record="matrix", **EVERY_ROUND).matrix.shape == (T, 2, 2)
    with pytest.raises(sj.InputError, match="'words' must be numbers"):
        sj.rollout(Talkative(), instance, 0, horizon=T, record="words")


def test_a_metric_needs_a_name_of_its_own():
    with pytest.raises(sj.InputError, match="'regret' has the name"):
        sj.rollout(sj.Uniform(), table(0).draw(), 0, horizon=T, record=[sj.Metric("regret", lambda play: 1)])
