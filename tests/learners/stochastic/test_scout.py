"""Scout against a plain NumPy loop, and the cases that it exists for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import sleepjax as sj
from tests.learners.dense_loops import minimisers
from tests.learners.small_problems import K, T, actions_on, problem
from tests.replay import watch


class PlainScout:
    """The docstring's four steps, arm by arm in float64."""

    def __init__(self, graph, horizon):
        self.graph, self.horizon, self.sleepy = graph, horizon, 0
        self.count, self.total = np.full(len(graph), 4.0), np.full(len(graph), 2.0)
        self.stake, self.free = np.zeros((2, len(graph)))

    def leaders(self, awake):
        return minimisers(self.total / self.count, awake)

    def choices(self, t, awake, leader):
        """The arms that may be played, allowing for rounding."""
        n, mean, stake, risk = self.count, self.total / self.count, np.zeros(len(awake)), 0
        gap = mean - mean[leader]
        for arm in set(np.flatnonzero(awake)) - {leader}:
            middle = mean[leader] + gap[arm] / 2
            s = np.sqrt(middle * (1 - middle) * (1 / n[arm] + 1 / n[leader]))
            stake[[arm, leader]] += middle * (1 - middle) * norm.pdf(gap[arm] / s) / s
            risk += s * norm.pdf(gap[arm] / s) / (1 + (gap[arm] / s) ** 2)
        self.sleepy += not awake.all()
        self.stake += (stake - self.stake) / np.sqrt(1 + self.sleepy)
        self.free += (awake * self.graph[leader] - self.free) / np.sqrt(1 + self.sleepy)
        value = awake * self.stake / n**2
        bargain = np.where(awake, self.graph @ value / np.maximum(gap + risk, 1e-300), -1)
        paid = value / (1 / max(self.horizon - t, 1e-300) + 2 * self.free / n)
        profit = (self.graph - self.graph[leader]) @ paid - gap
        scouts = np.flatnonzero(awake & (bargain >= 0.9999 * bargain.max()))
        return {arm for arm in scouts if profit[arm] > -1e-6} | {leader for arm in scouts if profit[arm] < 1e-6}


@pytest.mark.parametrize("sleeping", [False, True])
def test_actions_follow_the_rule(sleeping):
    scouted = 0
    for seed in range(3):
        losses, awake, graph = problem(seed)
        graph, awake = graph * np.random.default_rng(seed).uniform(0.3, 1, (K, K)), awake | (not sleeping)
        env, plain = sj.Environment(sj.Table(losses), graph, awake if sleeping else None), PlainScout(graph, T)
        for one, who in zip(watch(sj.Scout(), env, T), awake, strict=True):
            tied = plain.leaders(who)
            chance = float(sj.rules.uniform(jax.random.wrap_key_data(one.obs.key))) if len(tied) > 1 else 0
            leader = tied[int(chance * len(tied))]
            assert one.action in (plain.choices(one.t, who, leader) or {-1}), one.t
            plain.count += one.feedback.seen
            plain.total += one.feedback.losses
            scouted += one.action != leader
    assert 0.05 < scouted / (3 * T) < 0.7


def test_with_full_information_it_follows_the_leader():
    losses, awake, full = problem(0)[0], np.ones((T, K), bool), np.ones((K, K), bool)
    np.testing.assert_array_equal(*(actions_on(learner, losses, awake, full) for learner in (sj.Scout(), sj.FTAL())))


REVEALING = np.float32([[1, 1, 1], [0, 0, 0], [0, 0, 0]])


@jax.jit
def late_step(counts, totals):
    """Round 10^8 of twice as many."""
    state, awake = (
        sj.Scout().init(sj.Problem(3, 2 * 10**8, binary=True, graph=jnp.asarray(REVEALING))),
        jnp.ones(3, bool),
    )
    nothing = sj.Feedback(0, awake, ~awake, jnp.zeros(3), False, 0.0)
    state = state._replace(tally=state.tally.add(counts, totals))
    return sj.Scout().step(state, sj.Obs(jnp.int32(10**8), jax.random.key(0), awake, nothing))


def test_means_that_round_to_1_leave_the_state_finite():
    state, _ = late_step(*np.full((2, 3), 10**8, np.int32))
    assert np.isfinite(state.averages.w).all()


@pytest.mark.parametrize(
    ("counts", "totals", "expected"),
    [
        ([9e7, 1e7, 1e7], [8.1e7, 5e6, 5.1e6], 1),  # every density underflows
        ([9e7, 1e7, 100], [8.1e7, 5e6, 70], 0),  # the last arm is 4 standard errors behind, with 10^8 rounds to go
        ([9e7, 1e7, 400], [8.1e7, 5e6, 280], 1),
    ],
)
def test_its_arithmetic_holds_after_10_to_the_8_rounds(counts, totals, expected):
    plain = PlainScout(REVEALING, 2 * 10**8)
    plain.count, plain.total = plain.count + counts, plain.total + totals
    assert plain.choices(10**8, np.ones(3, bool), np.argmin(plain.total / plain.count)) == {expected}
    assert late_step(np.int32(counts), np.int32(totals))[1] == expected


@pytest.mark.slow
def test_regret_flattens_on_every_class_of_observable_graph():
    graphs = {
        "bandit": sj.graphs.Bandit(),
        "loopless clique": sj.graphs.LooplessClique(),
        "loopless cycle": sj.graphs.Ring(directed=True, self_loops=False),
        "revealing arm": sj.graphs.RevealingArm(),
    }
    env = sj.Environment(sj.Bernoulli([0.9, 0.5, 0.3, 0.5]), sj.graphs.Stochastic(sj.over("graph", graphs), 0.5))
    result = sj.simulate([sj.Scout()], env, horizon=sj.over("horizon", [4_000, 64_000]), seeds=64, checkpoints=1)
    regret = sj.final(result).regret.median("seed")
    assert (regret.sel(horizon=64_000) < 3.5 * regret.sel(horizon=4_000)).all()  # sqrt(T) would give 4


@pytest.mark.slow
def test_it_scouts_in_one_awake_set_for_the_sake_of_another():
    """Arms 2 and 3 can be seen only while arm 1 leaves them far behind, but must be told apart when it sleeps."""
    env = sj.Environment(
        sj.Bernoulli([0.9, 0.05, 0.6, 0.7]), sj.graphs.RevealingArm(), sj.AwakeSets([[0, 1, 2, 3], [2, 3]])
    )
    regret = sj.simulate([sj.Scout()], env, horizon=100_000, seeds=64, checkpoints=[50_000, 100_000]).regret
    assert regret.diff("t").mean() < 100  # the wrong order would cost 2,500


@pytest.mark.slow
def test_it_uses_a_hub_that_thompson_neglects():
    env = sj.Environment(sj.Bernoulli(sj.RandomMeans(16, 0.3, 0.7)), sj.graphs.Star())
    regret = sj.simulate([sj.Scout(), sj.Thompson()], env, horizon=5000, draws=64, seeds=1, checkpoints=1).regret
    ours, theirs = regret.mean(["draw", "seed", "t"]).values
    assert ours < theirs / 1.5
