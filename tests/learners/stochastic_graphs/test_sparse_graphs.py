"""A graph held as adjacency lists has the same edges and losses as its matrix, so runs on the two must agree."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import sleepjax as sj
from sleepjax.graphs import matrices
from sleepjax.protocol import windows
from tests.replay import watch

pytestmark = pytest.mark.slow
K = 40
RNG = np.random.default_rng(0)
LOSSES = sj.Bernoulli(RNG.uniform(0.1, 0.9, K))
EDGES = (RNG.random((K, K)) < 0.15) | np.eye(K, dtype=bool) | (np.arange(K) == 3)[:, None]
CHANCES = EDGES * RNG.uniform(0.3, 1, (K, K))
WEAK = EDGES & ~np.diag(np.arange(K) > 5)
SETS = sj.AwakeSets(RNG.random((2, K)) < 0.7)


def both_forms(monkeypatch, *parts):
    dense = sj.Environment(*parts)
    monkeypatch.setattr(matrices, "ALWAYS_DENSE_ARMS", 0)
    monkeypatch.setattr(matrices, "SPARSE_DENSITY", 1)
    sparse = sj.Environment(*parts)
    assert isinstance(sparse.draw(analyse=False).graph, sj.SparseGraph)
    assert isinstance(dense.draw(analyse=False).graph, np.ndarray)
    return dense, sparse


def assert_same_play(learner, envs):
    options = {"horizon": 150, "seeds": 3, "checkpoints": "all", "record": ["action"]}
    np.testing.assert_array_equal(*(sj.simulate(learner, env, **options).action for env in envs))


@sj.pytree
class ByTheMatrix:
    needs = sj.Needs(graph="known")

    def init(self, problem):
        return jnp.linalg.matrix_power(problem.graph, 2).sum(0)

    def step(self, state, obs):
        return state + obs.last.losses, jnp.argmin(state)


@sj.pytree
class Contrary(sj.Exp3SET):
    def step(self, state, obs):
        last = dataclasses.replace(obs.last, losses=obs.last.seen - obs.last.losses)
        return super().step(state, dataclasses.replace(obs, last=last))


@pytest.mark.parametrize(
    ("learner", "parts"),
    [
        (sj.AUERN(), (LOSSES, [CHANCES, CHANCES.T], SETS)),
        (sj.UCBN(), (LOSSES, EDGES)),
        (sj.Exp3Edge(), (LOSSES, CHANCES)),
        (ByTheMatrix(), (LOSSES, CHANCES)),
        (sj.Exp3G(), (LOSSES, WEAK)),
        (sj.Exp3G(), (LOSSES, CHANCES, 0.8)),
        (sj.Exp3IX(), (LOSSES, EDGES | EDGES.T)),
        (sj.Exp3SET(graph="after"), (LOSSES, CHANCES)),
        (sj.Exp3IX(graph="after"), (LOSSES, [EDGES, WEAK], SETS)),
        (sj.UCBMaxN(), (sj.Gaussian(LOSSES.means, 0.1), CHANCES)),
        (sj.EpsGreedyLP(c=0.01), (sj.Table(RNG.random((150, K))), EDGES)),
        (sj.Scout(), (LOSSES, CHANCES)),
        (sj.UCB(), (LOSSES, CHANCES)),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else type(value).__name__,
)
def test_both_forms_play_alike(monkeypatch, learner, parts):
    assert_same_play(learner, both_forms(monkeypatch, *parts))


@pytest.mark.parametrize("learner", [sj.AUERN(), sj.Exp3SET(eta=0.1), sj.Exp3Edge()])
def test_both_forms_play_alike_in_an_accelerators_layout(monkeypatch, learner):
    monkeypatch.setattr(windows, "loops_are_cheap", lambda: False)
    assert_same_play(learner, both_forms(monkeypatch, LOSSES, CHANCES))


@pytest.mark.parametrize("learner", [sj.Exp3SET(eta=3.0), Contrary(eta=3.0)])
def test_kept_weights_follow_exp3_set(monkeypatch, learner):
    estimates, rounds = np.zeros(K), watch(learner, both_forms(monkeypatch, LOSSES, CHANCES)[1], 300)
    below, spread = [], np.random.default_rng(0)
    for one in rounds:
        kept, last = one.state.estimates, one.feedback
        np.testing.assert_allclose(kept.sums.total[:K], estimates, rtol=2e-3)
        estimates = kept.sums.total[:K].astype(float)
        play = np.exp(3 * (estimates.min() - estimates))
        play /= play.sum()
        np.testing.assert_allclose(kept.weights.ravel()[:K] / kept.masses.sum(), play, rtol=1e-3, atol=1e-12)
        below.append(play[: one.action].sum() + spread.random() * play[one.action])
        losses = last.seen - last.losses if isinstance(learner, Contrary) else last.losses
        estimates = estimates + losses / np.maximum(play @ CHANCES, 1e-25)
    assert stats.kstest(below, "uniform").pvalue > 0.001  # each arm was drawn from `play`
    assert rounds[-1].state.estimates.base > 0  # the weights faded, and were scaled up


def test_the_list_holds_what_was_seen_and_nothing_else(monkeypatch):
    for one in watch(sj.Uniform(), both_forms(monkeypatch, LOSSES, CHANCES, 0.8)[1], 100):
        listed, seen = one.feedback.sightings, np.flatnonzero(one.feedback.seen)
        assert listed.arms.ravel().tolist() == [*seen] + [K] * (listed.arms.size - len(seen))
        assert listed.count == -(-len(seen) // listed.arms.shape[1])
        assert listed.losses.sum() == one.feedback.losses.sum()


def test_a_sparse_graph_acts_as_its_matrix(monkeypatch):
    matrix, graph = (env.draw(analyse=False).graph for env in both_forms(monkeypatch, LOSSES, CHANCES))
    values = RNG.random(K, np.float32)

    def uses(graph):
        return values @ graph, graph @ values, graph[3], graph.T[5], graph.diagonal(), values @ (graph >= 0.5)

    np.testing.assert_allclose(jax.jit(uses)(graph), uses(matrix), rtol=1e-5)
    np.testing.assert_array_equal(graph, matrix)


def test_draws_of_a_random_graph_share_their_shapes():
    env = sj.Environment(sj.Bernoulli(sj.RandomMeans(600)), sj.graphs.ErdosRenyi(0.0125))
    graphs = [env.draw(index=index, analyse=False).graph for index in range(8)]
    assert len({str(jax.tree.map(np.shape, graph)) for graph in graphs}) == 1
    assert len({int(graph.leaving.firsts[-1]) for graph in graphs}) > 1


def test_a_graph_too_large_for_a_matrix():
    size = 30_000
    env = sj.Environment(sj.Bernoulli(sj.RandomMeans(size)), sj.graphs.Stochastic(sj.graphs.Ring(reach=5), 0.5))
    result = sj.simulate([sj.UCBN(), sj.Exp3G()], env, horizon=200, seeds=2, record=["observations"]).isel(t=-1)
    np.testing.assert_allclose(result.observations.sum("arm"), 200 * 11 * 0.5, rtol=0.1)
    assert sj.simulate(sj.Exp3G(), sj.Environment(env.losses), horizon=10, seeds=1).regret.max() > 0
    with pytest.raises(sj.InputError, match=r"limited to 20,000 arms.*sparse=True"):
        sj.simulate(ByTheMatrix(), env, horizon=10, seeds=1)
