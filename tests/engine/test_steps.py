import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from tests.engine.test_stopping import ENV, Race

MEANS = sj.Bernoulli([0.3, 0.5, 0.7])
X = np.random.default_rng(0).uniform(-1, 1, (50, 2))


@pytest.mark.parametrize(
    ("learner", "env"),
    [
        (sj.AUERN(), sj.Environment(MEANS, sj.graphs.Ring(), awake=0.6, delay=2)),
        (sj.Thompson(), sj.Environment(MEANS)),
        (sj.UCBABS(), sj.Abstention(sj.Dataset(X, X[:, 0] > 0), 0.3, sj.experts.Hyperplanes(3, rings=2))),
    ],
    ids=["delay", "loops", "abstention"],
)
def test_steps_are_the_rounds_of_rollout(learner, env):
    rounds = list(sj.steps(learner, env.draw(), 3, horizon=15))
    trace = sj.rollout(learner, env.draw(), 3, horizon=15, checkpoints="all", record="action")
    assert [one.t for one in rounds] == [int(one.obs.t) for one in rounds] == list(range(1, 16))
    np.testing.assert_array_equal([one.action for one in rounds], trace.action)
    np.testing.assert_allclose(np.cumsum([one.loss for one in rounds]), trace.loss, atol=1e-5)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), rounds[-1].state, trace.state)


def test_a_step_never_meets_a_tracer_even_in_a_branch():
    seen = []

    @sj.pytree
    class Chatty:
        def init(self, problem):
            return 0

        def step(self, count, obs):
            jax.lax.cond(obs.t > 1, lambda: seen.append((int(count), int(obs.last.action))), lambda: None)
            return count + 1, 2 if obs.t < 4 else 7

    rounds = sj.steps(Chatty(), sj.Environment(MEANS).draw(), 0, horizon=10**9)
    assert [int(next(rounds).state) for _ in range(3)] == [1, 2, 3]
    assert seen == [(1, 2), (2, 2)]
    assert isinstance(jax.jit(lambda x: seen.append(x) or x)(1), jax.Array)
    assert isinstance(seen[-1], jax.core.Tracer)  # Between rounds, jit is the caller's again.
    with pytest.raises(sj.RunError, match="Chatty played an arm that is out of range in round 4"):
        next(rounds)


def test_a_nan_is_raised_in_its_round():
    @sj.pytree
    class Dividing:
        def init(self, problem):
            return jnp.ones(())

        def step(self, state, obs):
            return (3.0 - obs.t) / (3.0 - obs.t), 0

    with pytest.raises(sj.RunError, match=r"non-finite .* round 3"):
        list(sj.steps(Dividing(), sj.Environment(MEANS).draw(), 0, horizon=5))


def test_an_infinity_is_raised_only_if_it_lasts_to_the_end():
    @sj.pytree
    class Passing:
        def init(self, problem):
            return jnp.ones(())

        def step(self, state, obs):
            return 1 / (2.0 - obs.t), 0

    instance = sj.Environment(MEANS).draw()
    assert len(list(sj.steps(Passing(), instance, 0, horizon=3))) == 3
    with pytest.raises(sj.RunError, match=r"non-finite .* round 2"):
        list(sj.steps(Passing(), instance, 0, horizon=2))


def test_steps_end_with_a_learner_that_is_done():
    trace = sj.rollout(Race(2.0), ENV.draw(), 1, horizon=500, record="stopping_time")
    assert len(list(sj.steps(Race(2.0), ENV.draw(), 1, horizon=500))) == trace.stopping_time[-1]


def test_bad_arguments_are_refused_before_the_first_round():
    with pytest.raises(sj.InputError, match="steps takes an instance"):
        sj.steps(sj.UCB(), ENV, 0, horizon=5)


@pytest.mark.parametrize("change", [lambda state: jnp.append(state, 1), lambda state: state / 2, lambda state: [state]])
def test_a_state_that_could_not_be_compiled_is_refused_in_its_round(change):
    @sj.pytree
    class Changing:
        def init(self, problem):
            return jnp.zeros(1, int)

        def step(self, state, obs):
            return change(state) if obs.t == 2 else state, 0

    with pytest.raises(sj.InputError, match="In round 2, Changing's state changes"):
        list(sj.steps(Changing(), sj.Environment(MEANS).draw(), 0, horizon=5))
