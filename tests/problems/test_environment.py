"""`Environment`'s feedback and records against accounts kept in NumPy."""

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import sleepjax as sj
from tests.problems.probe import assert_cumulative, assert_frequency, probe

T, K = 2000, 4
rng = np.random.default_rng(0)
MEANS = np.array([0.6, 0.2, 0.4, 0.9])
SETS = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 0], [1, 0, 1, 1], [1, 1, 1, 1]], bool)
SET_CHANCES = [0.2, 0.3, 0.1, 0.4, 0.0]
SET_MEANS = rng.random((len(SETS), K))
SET_GRAPHS = rng.random((len(SETS), K, K)) < 0.5
GRAPH = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]], bool)
CHANCES = np.array([[0.5, 0.1, 0, 1], [0.9, 1, 0.3, 0], [0, 0.6, 0.2, 0.7], [0.4, 0, 0.8, 0]])
TABLE = rng.normal(MEANS, 1, (T, K)).astype(np.float32)
BITS = (rng.random((T, K)) < MEANS).astype(float)
SCHEDULE = rng.random((T, K)) < 0.6


def check_feedback(run, losses, graphs):
    """`losses` and `graphs` are every round's, or one for all."""
    rounds, played = np.arange(len(run.action)), run.action >= 0
    np.testing.assert_array_equal(played, run.awake.any(1))
    assert run.awake[rounds, run.action][played].all()
    seen = np.broadcast_to(graphs, (len(rounds), *graphs.shape[-2:]))[rounds, run.action] & run.awake
    loss, own = np.where(played, losses[rounds, run.action], 0), seen[rounds, run.action]
    np.testing.assert_array_equal(run.seen, seen)
    np.testing.assert_allclose(run.losses, np.where(seen, losses[rounds], 0), atol=1e-6)
    np.testing.assert_array_equal(run.seen_own, own)
    np.testing.assert_allclose(run.own_loss, np.where(own, loss, 0), atol=1e-6)
    np.testing.assert_array_equal(run.last_action, run.action)
    np.testing.assert_array_equal(run.last_awake, run.awake)
    np.testing.assert_array_equal(run.last_region, run.region)
    assert_cumulative(run.loss, loss)
    assert_cumulative(run.observations, seen)
    assert_cumulative(run.pulls, run.action[:, None] == np.arange(seen.shape[1]))


def check_regret(run, values, comparator):
    """`values` are the means or the realised losses that regret is counted in, for all rounds or for each."""
    rounds = np.arange(len(run.action))
    values = np.broadcast_to(values, run.awake.shape) if values.ndim == 1 else values[rounds].astype(float)
    ahead = np.where(run.awake, values[rounds, run.action][:, None] - values, 0)
    if comparator == "region":
        regret = sum(
            np.cumsum(ahead * (run.awake == mask).all(1)[:, None], axis=0)[:, mask].max(1)
            for mask in np.unique(run.awake, axis=0)
            if mask.any()
        )
    else:
        order = values if comparator == "mean" else TABLE.mean(0, where=SCHEDULE)
        regret = np.cumsum(ahead[rounds, np.where(run.awake, order, np.inf).argmin(1)])
    np.testing.assert_allclose(run.regret, regret, atol=1e-3, rtol=1e-5)
    np.testing.assert_allclose(run.expert_regret, np.cumsum(ahead, axis=0).max(1), atol=1e-3, rtol=1e-5)


def assert_regions_number_the_sets(run):
    pairs = np.unique(np.column_stack([run.region, run.awake]), axis=0)
    assert len(pairs) == len(np.unique(run.region)) == len(np.unique(run.awake, axis=0))


def full_information(env):
    """Every awake arm's loss in the same rounds, which no action may change."""
    run = probe(env, T, all_losses=True)
    check_feedback(run, run.losses, np.ones((K, K), bool))
    return run


def test_bernoulli_bandit_with_everyone_awake():
    env = sj.Environment(sj.Bernoulli(MEANS))
    run, losses = probe(env, T), full_information(env).losses
    assert run.awake.all()
    assert run.graph is None
    assert run.last_graph is None
    assert_frequency(losses, MEANS)
    assert_frequency(losses[:, :2] * losses[:, 2:], MEANS[:2] * MEANS[2:])
    assert_frequency(losses[1::2] * losses[:-1:2], MEANS**2)
    check_feedback(run, losses, np.eye(K, dtype=bool))
    check_regret(run, MEANS, "mean")


def test_gaussian_losses_with_independent_availability_and_a_directed_graph():
    sd, chances = np.array([0.1, 1, 2, 0.5]), np.array([0.3, 0.5, 0.6, 0.2])
    env = sj.Environment(sj.Gaussian(MEANS, sd), graph=GRAPH, awake=chances)
    run, losses = probe(env, T), full_information(env).losses
    assert_frequency(run.awake, chances)
    assert_frequency(~run.awake.any(1), np.prod(1 - chances))
    for quantile, chance in (-1, 0.158655), (0, 0.5), (2, 0.97725):
        assert_frequency(run.awake & (losses < MEANS + quantile * sd), chance, run.awake)
    assert_regions_number_the_sets(run)
    check_feedback(run, losses, GRAPH)
    check_regret(run, MEANS, "mean")


def test_means_and_graphs_for_each_awake_set():
    awake = sj.AwakeSets([np.flatnonzero(mask) for mask in SETS], SET_CHANCES)
    env = sj.Environment(sj.Bernoulli(SET_MEANS), graph=list(SET_GRAPHS), awake=awake)
    run, losses = probe(env, T, graph="before"), full_information(env).losses
    np.testing.assert_array_equal(run.awake, SETS[run.region])
    assert_frequency(run.region[:, None] == np.arange(len(SETS)), SET_CHANCES)
    for region, mask in enumerate(SETS):
        assert_frequency(losses[run.region == region], SET_MEANS[region] * mask)
    np.testing.assert_array_equal(run.graph, SET_GRAPHS[run.region])
    check_feedback(run, losses, SET_GRAPHS[run.region])
    check_regret(run, SET_MEANS[run.region], "mean")


@pytest.mark.parametrize(
    ("losses", "awake", "comparator", "words"),
    [
        (TABLE, None, None, "hindsight"),
        (TABLE, SCHEDULE, None, "hindsight"),
        (BITS, 0.5, "region", "hindsight"),
        (TABLE, SCHEDULE, "ranking", "whole table"),
        (TABLE, sj.AwakeSets(SETS), "mean", "by its mean"),
    ],
)
@pytest.mark.slow
def test_a_given_sequence_under_each_comparator(losses, awake, comparator, words):
    graph = nx.path_graph(K)
    run = probe(sj.Environment(sj.Table(losses), graph=graph, awake=awake, comparator=comparator), T)
    if awake is SCHEDULE:
        np.testing.assert_array_equal(run.awake, SCHEDULE[:-1])
    assert words in run.name
    assert_regions_number_the_sets(run)
    check_feedback(run, losses, nx.to_numpy_array(graph) + np.eye(K) > 0)
    check_regret(run, losses, comparator or "region")


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
def test_arms_that_tie_in_the_ranking_count_equally_however_they_are_numbered(order):
    losses = np.array([[1, 0, 1], [1, 0, 1], [0, 1, 1], [0, 1, 1]])[:, order]
    instance = sj.Environment(sj.Table(losses), comparator="ranking").draw()
    trace = sj.rollout(sj.Uniform(), instance, 0, horizon=4, checkpoints="all")
    np.testing.assert_allclose(trace.loss - trace.regret, [0.5, 1, 1.5, 2])


@pytest.mark.slow
def test_stochastic_edges_are_independent_and_the_same_whoever_sees_them():
    env = sj.Environment(sj.Table(TABLE), graph=CHANCES, awake=0.8)
    shown, blind = probe(env, T, graph="after"), probe(env, T)
    edges = shown.last_graph
    assert shown.graph is None
    assert_frequency(edges, CHANCES)
    assert_frequency(edges[1::2] & edges[:-1:2], CHANCES**2)
    flat, chances, (first, second) = edges.reshape(-1, K * K), CHANCES.ravel(), np.triu_indices(K * K, 1)
    assert_frequency(flat[:, first] & flat[:, second], chances[first] * chances[second])
    assert_frequency(edges[:, 0] & shown.awake, CHANCES[0] * 0.8)
    check_feedback(shown, TABLE, edges)
    check_feedback(blind, TABLE, edges)


@sj.pytree
class Rotating(sj.GraphProcess):
    def probabilities(self, key, t):
        return jnp.roll(jnp.eye(K, dtype=bool), t, axis=1)


@sj.pytree
class FromRewards(sj.Losses):
    """A user's losses, whose field `means` is not the mean loss."""

    means: np.ndarray
    num_arms = K
    stationary = True

    def expected(self, state, t, region):
        return 1 - self.means


def test_a_users_own_losses_and_graph():
    run = probe(sj.Environment(FromRewards(MEANS.astype(np.float32)), graph=Rotating()), T, graph="before")
    graphs = np.stack([np.roll(np.eye(K, dtype=bool), t, axis=1) for t in range(1, T)])
    np.testing.assert_array_equal(run.graph, graphs)
    check_feedback(run, np.tile(1 - MEANS, (T, 1)), graphs)
    check_regret(run, 1 - MEANS, "mean")


def test_random_means_belong_to_the_draw():
    env = sj.Environment(sj.Bernoulli(sj.RandomMeans(K, 0.2, 0.7)))
    means = np.array([env.draw(0, index).losses.means for index in range(50)])
    assert len(np.unique(means)) == means.size
    assert 0.2 <= means.min() < 0.25 < 0.65 < means.max() <= 0.7
    check_regret(probe(env, T), means[0], "mean")


def test_the_region_table_numbers_sets_as_they_appear_and_reports_when_full():
    chances = np.ones(40)
    chances[[0, 7, 31, 32, 33, 39]] = 0.5  # 64 sets, which differ in both words of a packed set

    def run_with(chances):
        return probe(sj.Environment(sj.Bernoulli(np.full(40, 0.5)), awake=chances), 600, regions=True, max_regions=64)

    run, numbers = run_with(chances), {}
    assert run.region.tolist() == [numbers.setdefault(mask.tobytes(), len(numbers)) for mask in run.awake]
    assert len(numbers) == 64
    np.testing.assert_array_equal(run.last_region, run.region)
    with pytest.raises(sj.RunError, match=r"max_regions=.*round 65\b"):
        run_with(np.full(40, 0.5))
