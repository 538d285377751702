"""The defaults of the UCB learners and of Hedge on losses that [0, 1] does not hold."""

import numpy as np
import pytest

import sleepjax as sj
from tests.learners.dense_loops import play
from tests.replay import watch

slow = pytest.mark.slow
OTHERS = [sj.UCBMaxN, sj.UCBSLG, sj.SlidingWindowUCB, sj.DiscountedUCB]
K, T = 4, 200
GAPS = np.array([0, 0.2, 0.5, 1])
GRAPH = 0.7 * np.eye(K) + 0.3 * np.eye(K, k=1)


@pytest.mark.parametrize(("kind", "beta", "prior"), [(sj.UCB, 2, 0), (sj.AUERN, 5, 1)])
def test_the_default_follows_a_plain_loop(kind, beta, prior):
    env = sj.Environment(sj.Gaussian(10 * GAPS - 50, [10, 0.5, 3, 20]), GRAPH, awake=0.7)
    history = [[] for _ in range(K)]
    for step in watch(kind(), env, T):
        awake, known = step.obs.awake, np.array([bool(losses) for losses in history])
        means, sds = (np.array([statistic(losses or [0]) for losses in history]) for statistic in (np.mean, np.std))
        least = min(means[awake & known], default=0)
        scales = np.maximum(1, known * np.maximum(sds, means - least))
        scales[~known] = scales.max()
        n = np.array([len(losses) + prior for losses in history])
        totals = means * (n - prior) + prior * (least - np.clip(least, 0, 1))
        bounds = np.where(n, (totals - scales * np.sqrt(beta * np.log(step.t) * n)) / np.maximum(n, 1), -np.inf)
        if awake.any():
            assert bounds[step.action] <= bounds[awake].min() + 1e-3
        for arm in np.flatnonzero(step.feedback.seen):
            if kind is sj.AUERN or arm == step.action:
                history[arm].append(float(step.feedback.losses[arm]))


@sj.pytree
class Unpromised(sj.Game):
    """Losses that fill [0, 1], with the widest gap that it allows, of which the learner is promised nothing."""

    def round(self, state, key, t):
        losses = sj.rules.uniform(key, np.arange(K)) * np.float32([0, 1, 0.5, 0]) + np.float32([0, 0, 0, 1])
        return sj.Round(losses, awake=sj.rules.uniform(key, np.arange(K), 1) < 0.7)


@pytest.mark.parametrize("kind", [sj.AUERN, pytest.param(sj.SlidingWindowUCB, marks=slow)])
def test_within_the_unit_interval_the_default_is_the_papers_beta(kind):
    env = Unpromised()
    np.testing.assert_array_equal(play(kind(), env, T), play(kind(beta=kind.paper_beta), env, T))


@pytest.mark.parametrize("kind", [sj.UCB, *(pytest.param(kind, marks=slow) for kind in OTHERS)])
def test_no_run_locks_on_to_a_wrong_arm(kind):
    """With the paper's beta, some runs play one wrong arm throughout, and lose 2,000 units or more."""
    cases = {"noisy": (GAPS, np.ones(K)), "negative": (GAPS - 100, np.ones(K)), "risky": (0.2 * (GAPS > 0), GAPS == 0)}
    unit = 1e4
    losses = sj.over("case", {name: sj.Gaussian(unit * means, unit * sd) for name, (means, sd) in cases.items()})
    regret = sj.simulate(kind(), sj.Environment(losses), horizon=10_000, seeds=32, checkpoints=1).regret
    assert regret.max() / unit < 1200


def test_hedge_does_not_follow_the_leader_on_wide_losses():
    """Each round's leader loses 1,000, so following it costs 500 a round more than either arm."""
    table = 1000.0 * np.vstack([[0.5, 0], np.tile([[0, 1], [1, 0]], (1000, 1))])
    learners = {"default": sj.Hedge(), "given": sj.Hedge(np.sqrt(2 * np.log(2) / len(table)))}
    env = sj.Environment(sj.Table(table), comparator="arm")
    regret = sj.simulate(learners, env, horizon=len(table), seeds=8, checkpoints=1).regret.mean("seed")
    assert regret.sel(learner="given") > 900_000
    assert regret.sel(learner="default") < 1000 * np.sqrt(2 * len(table) * np.log(2))


def test_hedges_rate_counts_wide_rounds_by_their_squared_span():
    env, rounds = sj.Environment(sj.Gaussian(GAPS), awake=0.8), T
    for step in watch(sj.Hedge(), env, T):
        assert step.state.eta == pytest.approx(np.sqrt(2 * np.log(K) / rounds), rel=1e-4)
        if step.feedback.seen.any():
            rounds += max(np.ptp(step.feedback.losses[step.feedback.seen]) ** 2 / 4 - 1, 0)
