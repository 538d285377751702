"""Both kinds of Thompson sampling against NumPy, published values and PyMAB."""

import numpy as np
import pytest

import sleepjax as sj
from tests.replay import watch

T, RUNS = 200, 2048
MEANS = np.array([0.35, 0.45, 0.5, 0.6, 0.8])
GRAPH = np.eye(5, dtype=bool) | np.roll(np.eye(5, dtype=bool), 1, axis=1)


def assert_same_mean(ours, theirs):
    """Along the first axis, within four standard errors."""
    error = np.sqrt(ours.var(0) / len(ours) + theirs.var(0) / len(theirs))
    np.testing.assert_array_less(np.abs(ours.mean(0) - theirs.mean(0)), 4 * error)


def numpy_pulls(posterior, counted, losses, awake):
    """Each arm's plays in many runs of the textbook loop."""
    rng = np.random.default_rng(0)
    count, total, pulls = np.zeros((3, RUNS, len(MEANS)))
    for row in np.flatnonzero(awake.any(1)):
        action = np.where(awake[row], posterior(rng, total, count), np.inf).argmin(1)
        seen = GRAPH[action] & awake[row]
        pulls[np.arange(RUNS), action] += 1
        count += seen
        total += seen * counted(rng, np.broadcast_to(losses[row], seen.shape))
    return pulls


def beta_posterior(rng, total, count):
    return rng.beta(1 + total, 1 + count - total)


def normal_posterior(rng, total, count):
    n = np.maximum(count, 1)
    return rng.normal(np.where(count > 0, total / n, -1e6), 0.5 / np.sqrt(n))


@pytest.mark.parametrize(
    ("learner", "posterior", "counted", "binary"),
    [
        (sj.Thompson(), beta_posterior, lambda rng, losses: losses, True),
        (sj.Thompson(), beta_posterior, lambda rng, losses: rng.binomial(1, losses), False),
        (sj.GaussianThompson(sd=0.5), normal_posterior, lambda rng, losses: losses, False),
    ],
    ids=["binary", "fractional", "gaussian"],
)
@pytest.mark.slow
def test_plays_match_a_numpy_loop_on_a_graph_with_sleeping_arms(learner, posterior, counted, binary):
    rng = np.random.default_rng(1)
    losses = rng.binomial(1, MEANS, (T, 5)) if binary else MEANS + rng.uniform(-0.2, 0.2, (T, 5))
    awake = rng.random((T, 5)) < 0.6
    env = sj.Environment(sj.Table(losses), graph=GRAPH, awake=awake, comparator="ranking")
    result = sj.simulate([learner], env, horizon=T, seeds=RUNS, checkpoints=1, record=["pulls"])
    pulls = result.pulls.squeeze().transpose("seed", ...).values
    assert_same_mean(pulls, numpy_pulls(posterior, counted, losses, awake))


def test_the_posterior_counts_exactly_what_was_seen():
    env = sj.Environment(sj.Bernoulli(MEANS), graph=0.7 * GRAPH, awake=0.4)
    count, ones = np.zeros((2, 5))
    for now in watch(sj.Thompson(), env, T):
        np.testing.assert_array_equal([now.state.tally.count, now.state.tally.total.total], [count, ones])
        count, ones = count + now.feedback.seen, ones + now.feedback.losses


def test_the_gaussian_variants_default_noise_is_the_pooled_variance():
    played = watch(sj.GaussianThompson(), sj.Environment(sj.Gaussian(100 * MEANS, 30), GRAPH, awake=0.6), 100)
    seen = np.ma.array([now.feedback.losses for now in played[:-1]], mask=[~now.feedback.seen for now in played[:-1]])
    variance = ((seen - seen.mean(0)) ** 2).sum() / (seen.count(0) - 1).sum()
    expected = np.sqrt(variance + (seen.max() - seen.min()) ** 2 * np.log(100) / (16 * seen.count(0)))
    np.testing.assert_allclose(played[-1].state.noise.sd(np.float32(seen.count(0)), np.int32(100)), expected, rtol=1e-4)


def test_unbounded_losses_are_for_the_gaussian_variant_which_ignores_their_offset():
    def regret(learner):
        losses = sj.Gaussian(sj.over("offset", {offset: MEANS + offset for offset in (-100, 0, 100)}), 0.5)
        return sj.final(sj.simulate([learner], sj.Environment(losses), horizon=T, seeds=64)).regret.squeeze()

    with pytest.raises(sj.InputError, match=r"losses in \[0, 1\]"):
        regret(sj.Thompson())
    means = regret(sj.GaussianThompson(sd=0.5)).mean("seed")
    np.testing.assert_allclose(means, float(means[1]), rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rewards", "mean", "sd"), [([0.8, 0.9], 11.2, 10.0), ([0.9] + [0.85] * 7, 108.1, 45.1)], ids=["two", "eight"]
)
def test_published_regret(rewards, mean, sd):
    """Baudry, Kaufmann and Maillard 2020, from 5,000 runs."""
    env, runs = sj.Environment(sj.Bernoulli(1 - np.array(rewards))), 512
    regret = sj.simulate([sj.Thompson()], env, horizon=20_000, seeds=runs, checkpoints=1).regret
    assert abs(regret.mean() - mean) < 4 * sd * np.sqrt(1 / runs + 1 / 5000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "policy"), [(sj.UCB(), "UCBPolicy"), (sj.Thompson(), "BernoulliThompsonSamplingPolicy")]
)
def test_regret_agrees_with_pymab(learner, policy):
    pymab = pytest.importorskip("pymab")
    experiment = pymab.Experiment(
        environment=pymab.BanditEnvironment(means=1 - MEANS, reward_model=pymab.distributions.BernoulliReward()),
        policies={"peer": getattr(pymab.policies, policy)(n_arms=5)},
        config=pymab.ExperimentConfig(horizon=500, n_replicates=400, seed=0),
    )
    theirs = experiment.run().cumulative_regret_by_replicate[:, [49, 499], 0]
    ours = sj.simulate([learner], sj.Environment(sj.Bernoulli(MEANS)), horizon=500, seeds=RUNS, checkpoints=[50, 500])
    assert_same_mean(ours.regret.squeeze().values, theirs)
