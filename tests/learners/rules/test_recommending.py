"""The learners that tally name their leader."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.learners.rules.recommending import Tallying
from tests.learners.test_battery import LEARNERS

TALLYING = [cls() for cls in LEARNERS if issubclass(cls, Tallying)] + [sj.KLUCBN(per_region=True)]


@pytest.mark.parametrize("learner", TALLYING, ids=lambda learner: learner.label)
def test_it_names_the_lowest_mean_of_the_arms_seen(learner):
    """Arm 0 is unseen, and an imagined loss of 0 would put arm 1 ahead of arm 2."""
    instance = sj.Environment(sj.Bernoulli([0.5] * 4), np.ones((4, 4))).draw(analyse=learner.needs.analysis)
    state = learner.init(instance.referee(learner.needs, 100).problem)
    step, awake = jax.jit(learner.step), np.ones(4, bool)
    for t, (arm, loss) in enumerate([(1, 1.0), (2, 1.0), (2, 1.0), (3, 1.0), (2, 0.0), (2, 1.0)], 1):
        seen = np.arange(4) == arm
        last = sj.Feedback(arm, awake, seen, seen * np.float32(loss), True, loss, region=0, t=t)
        state, _ = step(state, sj.Obs(t + 1, jax.random.key(t), awake, last, region=0))
    assert learner.recommend(state) == learner.recommend(state, jax.random.key(0)) == 2


def test_ties_favour_no_arm():
    """After one round of full information, the best arm is the leader in 1/3 of the cases in which all three tie."""
    means = sj.over("best", {"first": [0.4, 0.6, 0.6], "last": [0.6, 0.6, 0.4]})
    env = sj.Environment(sj.Bernoulli(means), np.ones((3, 3)))
    correct = sj.simulate(sj.UCBN(), env, horizon=1, seeds=4000, record=["correct"]).correct.mean("seed")
    expected = 0.6 * (0.6**2 + 2 * 0.6 * 0.4 / 2 + 0.4**2 / 3) + 0.4 * 0.6**2 / 3
    np.testing.assert_allclose(correct, expected, atol=0.025)


def test_a_subclass_without_a_tally_is_told_what_to_do():
    with pytest.raises(sj.InputError, match="must define its own recommend"):
        sj.UCB().recommend(jnp.zeros(3))
