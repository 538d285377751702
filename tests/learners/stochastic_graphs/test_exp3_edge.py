"""Exp3-Edge beside a plain NumPy loop, and on the problems that it is for."""

import numpy as np
import pytest
from scipy import special

import sleepjax as sj
from tests.learners import dense_loops
from tests.learners.graph_references import PlainPairs
from tests.replay import watch

HORIZON = 30_000


def plain_rounds(steps, size):
    """Each round's distribution, and how many lags were at their limit, following the rule in its docstring."""
    lags, baselines, sightings, scale = np.zeros(size), np.zeros(size), np.zeros(size), 1.0
    edges, trials, explore = np.ones((size, size)), np.ones((size, size)), np.full(size, 0.5 / size)
    pairs = PlainPairs(size)
    for step in steps:
        awake, seen, t = step.obs.awake, step.feedback.seen, step.t + 1
        if not awake.any():
            explore = np.maximum(explore, 1e-3 / t)
            yield np.zeros(size), 0
            continue
        behind = pairs.lags(awake, lags)
        gaps = np.where(awake, behind - behind[awake].min(), np.inf) / scale
        exploit, doubts = special.softmax(-3 * gaps), (1 + gaps) ** -2 / ((1 + gaps) ** -2).sum()
        play = (1 - explore[awake].sum()) * exploit + explore * awake
        graph, usual = edges / trials, exploit @ baselines
        chances, stakes = play @ graph, np.minimum(doubts, 1 - doubts) ** 1.5 / scale
        divisors = chances + 0.3 * np.sqrt(doubts) / scale
        surprises = seen * (step.feedback.losses - baselines)
        estimates, limit = baselines + surprises / divisors, scale * (1.5 * np.sqrt(size) + t ** (1 / 6))
        pairs.add(estimates, chances, awake, limit)
        lags = np.minimum(lags + estimates, (lags + estimates).min() + limit)
        yield play, np.isclose(pairs.lags(awake, lags - lags.min()), limit).sum()
        worth, costs = 0.1 * graph @ (stakes / chances**2), np.maximum(baselines - usual, 0) + 0.05
        explore = np.maximum(explore * np.where(awake, np.clip(np.sqrt(worth / costs), 0.5, 2), 1), 1e-3 / t)
        explore *= min(1, 0.5 / explore.sum())
        scale += min(1, 0.15 * (stakes / divisors).sum() / max(np.sqrt(doubts).sum() - 1, 1e-4))
        sightings += seen
        baselines += surprises / np.minimum(sightings + 1, 100)
        edges[step.action] += seen
        trials[step.action] += awake


@pytest.mark.parametrize("awake", [None, 0.5])
def test_it_follows_a_plain_loop(awake):
    graph = np.random.default_rng(0).choice([0, 0.3, 0.8], (5, 5))
    steps = watch(sj.Exp3Edge(), sj.Environment(sj.Bernoulli([0.6, 0.2, 0.5, 0.8, 0.4]), graph, awake), 1000)
    plays, limited = zip(*plain_rounds(steps, 5), strict=True)
    np.testing.assert_allclose([step.state.play for step in steps], plays, rtol=0.01, atol=1e-5)
    assert any(limited) or awake
    assert all(play[step.action] > 0 for step, play in zip(steps, plays, strict=True) if step.action >= 0)


def regret(env):
    return sj.simulate([sj.Exp3Edge()], env, horizon=HORIZON, seeds=8, checkpoints=1).regret.mean().item()


@sj.pytree
class Scripted(sj.GraphProcess):
    graphs: np.ndarray

    def probabilities(self, key, t):
        return self.graphs[t - 1]


def test_only_the_played_arms_edges_change_its_actions():
    losses = sj.Bernoulli([0.6, 0.2, 0.5, 0.8])
    graphs = np.random.default_rng(0).random((300, 4, 4)) < 0.5
    played = dense_loops.play(sj.Exp3Edge(), sj.Environment(losses, Scripted(graphs)), 300)
    own = (np.arange(4) == played[:, None])[..., None]
    for flipped, matters in (~own, False), (own, True):
        assert (
            dense_loops.play(sj.Exp3Edge(), sj.Environment(losses, Scripted(graphs ^ flipped)), 300) != played
        ).any() == matters


def test_it_finds_a_costly_arm_that_seldom_reveals():
    graph = np.zeros((5, 5), np.float32)
    graph[3] = 0.1
    blind_guess = 0.75 * 0.3 * HORIZON  # among the four cheap arms
    assert regret(sj.Environment(sj.Bernoulli([0.6, 0.6, 0.3, 1.0, 0.6]), graph)) < blind_guess / 2


def test_it_does_not_favour_an_arm_for_being_seldom_seen():
    graph = np.diag(np.float32([1, 0.05, 0.05, 0.05, 0.05]))
    assert regret(sj.Environment(sj.Bernoulli([0.4, 0.7, 0.7, 0.7, 0.7]), graph)) < 0.2 * 0.3 * HORIZON


def test_it_withstands_losses_that_defeat_following_the_leader():
    table = np.tile([[0.0, 1.0], [1.0, 0.0]], (HORIZON // 2, 1))
    table[0] = 0, 0.5
    assert regret(sj.Environment(sj.Table(table), sj.graphs.Full())) < 3 * HORIZON**0.5


def test_it_returns_to_an_arm_that_began_badly():
    """An arm that it cannot see from the early leader ends 0.2 T ahead."""
    graph = np.zeros((3, 3), np.float32)
    graph[0] = 0.5
    losses = sj.Switching([[1, 0.2, 0.8], [1, 0.8, 0.2]], times=[HORIZON // 3])
    assert regret(sj.Environment(losses, graph)) < 0.02 * HORIZON
