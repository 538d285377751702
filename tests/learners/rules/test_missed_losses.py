"""A loss that a self-loop hides is made up for, and a graph known to lack one is refused."""

import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from tests.replay import watch

OWN_LOSS = [sj.Exp3(), sj.TsallisINF(), sj.TsallisINF("reduced-variance"), sj.SleepingExp3()]
SHOWN_AFTER = [kind(graph="after") for kind in (sj.Exp3SET, sj.Exp3IX, sj.Exp3S)]


@sj.pytree
class Faint(sj.Game):
    """Arm 0 loses 0.3 and arm 1 loses 0.6. Each shows only itself, with a chance that changes in round 2,000."""

    early: np.ndarray
    late: np.ndarray
    binary = True

    def round(self, state, key, t):
        means = jnp.array([0.3, 0.6])
        graph = jnp.diag(jnp.where(t < 2000, self.early, self.late))
        return sj.Round(sj.rules.uniform(key, jnp.arange(2)) < means, means, graph=graph)


def test_exp3_follows_a_plain_loop():
    env = sj.Environment(sj.Bernoulli([0.3, 0.6, 0.5]), np.diag([1, 0.5, 0.02]))
    estimates, misses, given_up = np.zeros(3), np.zeros(3), 0
    for step in watch(sj.Exp3(0.01), env, 400):
        np.testing.assert_allclose(step.state.estimates.value, estimates, rtol=1e-3)
        arm, weights = step.action, np.exp(-0.01 * estimates)
        chance = weights[arm] / weights.sum()
        if step.feedback.seen_own:
            estimates[arm] += (1 + misses[arm]) * step.feedback.loss / chance
            misses[arm] = 0
        elif misses[arm] >= np.sqrt(step.t):
            estimates[arm], given_up = estimates[arm] + 1 / chance, given_up + 1
        else:
            misses[arm] += 1
    assert given_up


@pytest.mark.slow
@pytest.mark.parametrize("learner", OWN_LOSS + SHOWN_AFTER, ids=lambda learner: learner.label)
def test_no_arm_gains_or_loses_by_being_seldom_seen(learner):
    loops = {"bad": ([1, 0.3],) * 2, "good": ([0.3, 1],) * 2, "fading": ([1, 1], [1, 0.1]), "never": ([1, 0],) * 2}
    games = sj.over("faint", {name: Faint(*np.float32(pair)) for name, pair in loops.items()})
    regret = sj.simulate(learner, games, horizon=20_000, seeds=8, checkpoints=1).regret
    assert (regret.mean("seed") < (1500 if isinstance(learner, sj.Exp3S) else 500)).all()  # uniform play has 3,000


def test_live_makes_up_for_a_loss_that_was_not_given():
    live, plays = sj.Live(sj.Exp3(eta=0.05), 2, horizon=400), []
    for _ in range(400):
        plays.append(live.act())
        hidden = plays[-1] == 1 and sum(plays) % 4
        live.observe({} if hidden else {plays[-1]: (0.3, 0.6)[plays[-1]]})
    assert np.mean(plays[200:]) < 0.25


@pytest.mark.parametrize("learner", [*OWN_LOSS, sj.UCB(), sj.AUER()], ids=lambda learner: learner.label)
def test_a_missing_self_loop_is_refused(learner):
    graph, refusal = sj.graphs.RevealingArm(), r"lacks a self-loop\. Use sj\.Exp3G"
    with pytest.raises(sj.InputError, match=refusal):
        sj.simulate(learner, sj.Environment(sj.Bernoulli([0.3, 0.6, 0.5]), graph), horizon=10, seeds=1)
    with pytest.raises(sj.InputError, match=refusal):
        sj.Live(learner, 3, horizon=10, graph=graph)
