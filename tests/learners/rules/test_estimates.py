"""The adversarial learners' rule for sleeping arms. Unequal but steady availability is in the battery."""

import jax
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.protocol.learner import MAX_PAIRED_ARMS
from sleepjax.rules import Estimates
from tests.learners.dense_loops import play
from tests.learners.graph_references import PlainEstimates

SHARING = [sj.Hedge(), sj.Exp3(), sj.Exp3SET(), sj.Exp3IX(), sj.TsallisINF(), sj.Exp3G(), sj.OTCG()]
T = 40_000


@jax.jit
def values(terms, chances, awake):
    def add(estimates, one):
        estimates = estimates.add(*one)
        return estimates, estimates.value

    return jax.lax.scan(add, Estimates.start(sj.Problem(4, 600)), (terms, chances, awake))[1]


def test_the_estimates_follow_a_plain_loop_as_arms_come_and_go():
    rng, plain = np.random.default_rng(0), PlainEstimates(4)
    terms, chances, awake = rng.random((600, 4)), rng.random((600, 4)) ** 4, rng.random((600, 4)) < [0.9, 0.5, 0.5, 0.1]
    awake[300:, 0] = awake[:200, 1] = False
    for ours, *one in zip(np.asarray(values(terms, chances, awake)), terms, chances, awake, strict=True):
        plain.add(*one)
        np.testing.assert_allclose(ours, plain.value, rtol=1e-4, atol=1e-3)
    assert plain.departures >= 2


def test_while_everyone_is_awake_they_are_the_sums_to_the_last_bit():
    terms, chances = np.random.default_rng(1).integers(1000, size=(2, 600, 4)) / 1024
    np.testing.assert_array_equal(values(terms, chances, np.ones((600, 4), bool)), terms.cumsum(0))


@pytest.mark.slow
@pytest.mark.parametrize("learner", SHARING, ids=lambda learner: learner.label)
def test_a_run_is_unchanged_until_an_arm_first_sleeps(learner):
    losses, graph, awake = (
        sj.Bernoulli([0.3, 0.5, 0.4]),
        sj.graphs.Stochastic(sj.graphs.Ring(), 0.7),
        np.ones((400, 3), bool),
    )
    awake[-1, 0] = False
    sleepy, wakeful = (play(learner, sj.Environment(losses, graph, who), 400) for who in (awake, None))
    np.testing.assert_array_equal(sleepy[:-1], wakeful[:-1])


def in_phases(*phases):
    """Exact losses in equal phases, with `None` for a sleeping arm, against each awake set's best."""
    table = np.repeat(np.array(phases, float), T // len(phases), axis=0)
    return sj.Environment(sj.Table(table), comparator="region")


# In the last 20% of each, a wrong choice costs at least 0.1 a round.
CHANGES = {
    "a better arm arrives as losses rise": in_phases([0.3, None, 0.5], [0.7, 0.6, 0.9]),
    "a worse arm arrives as losses fall": in_phases([0.6, None, 0.9], [0.1, 0.2, 0.4]),
    "the best leaves": in_phases([0.2, 0.4, 0.6], [None, 0.4, 0.6]),
    "the best leaves as a worse arrives": in_phases([0.1, 0.5, None], [None, 0.5, 0.7]),
    "two meet late": in_phases([0, 0.8, None], [0.4, None, 0.5], [0.4, None, 0.5], [None, 0.3, 0.5]),
    "each beats the next": in_phases(*[[0.1, 0.3, None], [None, 0.6, 0.8], [0.6, None, 0.4], [0.6, None, 0.4]] * 500),
}


@pytest.mark.parametrize(
    "learner",
    [pytest.param(one, marks=[pytest.mark.slow] * (one.label != "Hedge")) for one in [*SHARING, sj.Exp3Edge()]],
    ids=lambda learner: learner.label,
)
def test_regret_flattens_as_arms_arrive_and_leave(learner):
    regret = sj.simulate(learner, sj.over("change", CHANGES), horizon=T, seeds=4, checkpoints=[4 * T // 5, T]).regret
    assert (regret.diff("t").mean("seed") < 0.02 * T / 5).all()


@pytest.mark.slow
@pytest.mark.parametrize("change", [0.5, -0.15])
def test_a_better_arm_that_arrives_is_found_among_many(change):
    table = np.tile(np.linspace(0.3, 0.45, 150), (4000, 1))
    table[2000:] += change
    table[:, 0] = np.where(np.arange(4000) < 2000, np.nan, 0.2 + change)
    env = sj.Environment(sj.Table(table), sj.graphs.Full(), comparator="region")
    regret = sj.simulate(sj.Hedge(eta=0.5), env, horizon=4000, seeds=2, checkpoints=[2000, 4000]).regret
    assert (regret.diff("t") < 10).all()  # ignoring it costs 200


@pytest.mark.slow
@pytest.mark.parametrize("learner", [sj.Hedge(), sj.Exp3(), sj.TsallisINF()], ids=lambda learner: learner.label)
def test_many_arms_that_wake_at_random_need_no_pairs(learner):
    rng = np.random.default_rng(0)
    means = np.append(0.05, rng.uniform(0.25, 0.55, 23))
    losses = sj.Switching([means, means + 0.4, means], times=[5_000, 30_000])
    env = sj.Environment(losses, awake=rng.uniform(0.1, 1, 24), comparator="mean")
    assert sj.rules.Estimates.start(env.draw().referee(learner.needs, 10).problem).pairs is None
    regret = sj.simulate(learner, env, horizon=100_000, seeds=8, checkpoints=[10_000, 90_000, 100_000]).regret
    early, late, last = regret.mean("seed").values.ravel()
    assert last - late < 0.35 * early


@pytest.mark.parametrize("learner", [sj.Hedge(), sj.Exp3(), sj.Exp3S()], ids=lambda learner: learner.label)
def test_too_many_arms_to_pair_are_refused_unless_they_wake_at_random(learner):
    losses, table = sj.Bernoulli(np.full(MAX_PAIRED_ARMS + 1, 0.5)), np.eye(3, MAX_PAIRED_ARMS + 1, dtype=bool)
    with pytest.raises(sj.InputError, match=r"at most 1,000 arms.*AdaNormalHedge"):
        sj.rollout(learner, sj.Environment(losses, awake=table).draw(analyse=False), 0, horizon=3)
    for one, awake in (learner, 0.5), (sj.AdaNormalHedge(), table):
        problem = sj.Environment(losses, awake=awake).draw(analyse=False).referee(one.needs, 3).problem
        assert max(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(one.init, problem))) < 100 * MAX_PAIRED_ARMS


@pytest.mark.slow
@pytest.mark.parametrize("learner", [sj.Exp3Edge(), sj.Exp3S()], ids=lambda learner: learner.label)
def test_a_rare_sleep_does_not_stop_tracking(learner):
    losses = sj.Switching([[0.2, 0.5, 0.5, 0.5], [0.5, 0.2, 0.5, 0.5]], times=[T // 2])
    env = sj.Environment(losses, awake=sj.over("awake", [1 - 1e-12, 0.999]), comparator="mean")
    always, nearly = sj.simulate(learner, env, horizon=T, seeds=16, checkpoints=1).regret.mean("seed").values.ravel()
    assert nearly < 1.3 * always < 0.1 * T


@pytest.mark.slow
def test_others_explore_when_the_revealing_arm_has_left():
    graph = [[1, 1, 1, 1], [0, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0]]
    losses = sj.Switching([[0.9, 0.2, 0.5, 0.6], [0.9, 0.8, 0.5, 0.2]], times=[T // 10])
    awake = (np.arange(T)[:, None] < T // 10) | (np.arange(4) > 0)
    env = sj.Environment(losses, graph, awake, comparator="mean")
    regret = sj.simulate(sj.Exp3G(), env, horizon=T, seeds=4, checkpoints=[T // 2, T]).regret
    assert (regret.diff("t") < 0.05 * T / 2).all()


@pytest.mark.slow
def test_a_level_that_shifts_misleads_no_one_where_arms_sleep():
    """A mean over the rounds in which an arm was seen would compare high phases with low ones."""
    losses = sj.Switching([[0.7, 0.85, 1], [0, 0.15, 0.3]], period=1, growth=1.6)
    env = sj.Environment(losses, awake=[0.8, 0.9, 0.3], comparator="mean")
    regret = sj.simulate([*SHARING, sj.Uniform()], env, horizon=T, seeds=32, checkpoints=1, batch_size=32).regret
    assert (regret.drop_sel(learner="Uniform").mean("seed") < 0.2 * regret.sel(learner="Uniform").mean("seed")).all()
