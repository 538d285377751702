"""The contextual learners against plain float64 loops, and SquareCB.G's programme against SciPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import sleepjax as sj
from sleepjax.learners.contextual.regression import Regression
from sleepjax.learners.contextual.square_cb_g import best_distribution
from sleepjax.protocol.randomness import normal
from tests.replay import watch

K, D, T = 4, 3, 400
BANDIT = sj.Environment(sj.Linear(K, D))
SLEEPY = sj.Environment(sj.Linear(K, D), sj.graphs.Stochastic(sj.graphs.Ring(), 0.6), awake=0.7)


class PlainRegression:
    """Each arm's precision matrix and weights, with a linear solve for every use."""

    def __init__(self, logistic):
        self.link, self.logistic = expit if logistic else lambda score: score, logistic
        self.precision, self.weights = np.tile(np.eye(D) * (D / 4 if logistic else 1), (K, 1, 1)), np.zeros((K, D))

    def learn(self, x, feedback):
        for arm in np.flatnonzero(feedback.seen):
            mean = self.link(self.weights[arm] @ x)
            self.precision[arm] += (mean * (1 - mean) if self.logistic else 1) * np.outer(x, x)
            self.weights[arm] += np.linalg.solve(self.precision[arm], x) * (1 - feedback.losses[arm] - mean)

    def widths(self, x):
        return np.sqrt([x @ np.linalg.solve(matrix, x) for matrix in self.precision])


def followed(learner, env, logistic):
    """Each round in which somebody is awake, its features, and the regression that it should rest on."""
    plain = PlainRegression(logistic)
    for one in watch(learner, env, T):
        np.testing.assert_allclose(getattr(one.state, "oracle", one.state).weights, plain.weights, atol=1e-4)
        if one.obs.awake.any():
            yield one, one.obs.features.astype(float), plain
        plain.learn(one.obs.features.astype(float), one.feedback)


@pytest.mark.parametrize(
    ("learner", "env"),
    [(sj.LinUCB(0.7), BANDIT), (sj.LinUCB(0.7), SLEEPY), (sj.LogisticUCB(0.7), SLEEPY), (sj.LinTS(0.7), BANDIT)],
    ids=["LinUCB alone", "LinUCB on a graph", "logistic", "LinTS"],
)
def test_the_best_awake_score_is_played(learner, env):
    for one, x, plain in followed(learner, env, isinstance(learner, sj.LogisticUCB)):
        key = jax.random.wrap_key_data(one.obs.key)
        factor = np.asarray(normal(key, np.arange(K), stream=1)) if isinstance(learner, sj.LinTS) else 1
        scores = np.where(one.obs.awake, plain.weights @ x + 0.7 * factor * plain.widths(x), -np.inf)
        assert scores[one.action] > scores.max() - 1e-4


def value(p, gaps, graph):
    sight = np.maximum(graph.T @ p, 1e-300)
    return p @ gaps + (((p - np.eye(len(p))) ** 2 / sight).sum(1) - gaps).max()


def scipy_solution(gaps, graph):
    size, scale = len(gaps), 1 + gaps.max() ** 0.5

    def slack(point):
        return point[-1] - (((point[:-1] - np.eye(size)) ** 2 / (graph.T @ point[:-1])).sum(1) - gaps) / scale

    rules = [{"type": "ineq", "fun": slack}, {"type": "eq", "fun": lambda point: point[:-1].sum() - 1}]
    start, bounds = np.append(np.full(size, 1 / size), 10 * size), [(1e-9, 1)] * size + [(None, None)]
    found = minimize(
        lambda point: point[:-1] @ gaps / scale + point[-1], start, bounds=bounds, constraints=rules, tol=1e-11
    )
    return found.x[:-1] / found.x[:-1].sum()


@pytest.mark.parametrize("kind", ["bandit", "directed", "loopless", "stochastic", "revealing"])
def test_the_programme_is_solved_as_scipy_solves_it(kind):
    rng, size, solve = np.random.default_rng(0), 7, jax.jit(best_distribution)
    for level in 0.1, 3, 30, 300, 3000:
        loops, edges = np.eye(size), rng.random((size, size)) < 0.3
        graph = {
            "bandit": loops,
            "directed": np.maximum(loops, edges),
            "loopless": 1 - loops,
            "stochastic": np.maximum(np.roll(loops, 1, 1), edges) * rng.uniform(0.1, 1, edges.shape),
            "revealing": np.outer(loops[0], np.ones(size)),
        }[kind]
        awake = np.arange(size) < size - (kind != "stochastic")
        gaps, among = level * rng.random(size), graph[np.ix_(awake, awake)]
        gaps -= gaps[awake].min()
        ours, theirs = np.asarray(solve(gaps * awake, graph, awake), float), scipy_solution(gaps[awake], among)
        assert not ours[~awake].any()
        least = value(theirs, gaps[awake], among)
        assert value(ours[awake], gaps[awake], among) == pytest.approx(least, rel=5e-3, abs=2e-3)
        np.testing.assert_allclose(ours[awake], theirs, atol=0.01)


def inverse_gaps(gaps, graph):
    chances = 1 / (len(gaps) + gaps)
    chances[gaps.argmin()] += 1 - chances.sum()
    return chances


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "rule"), [(sj.SquareCB(0.3), inverse_gaps), (sj.SquareCBG(0.3), scipy_solution)])
def test_arms_are_played_as_often_as_their_chances_say(learner, rule):
    """By rank of predicted loss, so that errors in the chances add up over the rounds."""
    played, chances, graph = np.zeros(K), np.zeros((T, K)), np.asarray(SLEEPY.draw(analyse=False).graph, float)
    for one, x, plain in followed(learner, SLEEPY, logistic=True):
        losses = 1 - expit(plain.weights @ x)
        ranked = [arm for arm in np.argsort(losses) if one.obs.awake[arm]]
        gaps = 0.3 * np.sqrt(K * one.t) * (losses[ranked] - losses[ranked[0]])
        tied = (gaps < 1e-3).sum() > 1
        chances[one.t - 1, : len(ranked)] = rule(gaps, graph[np.ix_(ranked, ranked)]) if len(ranked) > 1 else 1
        np.testing.assert_allclose(
            one.state.probabilities[ranked], chances[one.t - 1, : len(ranked)], atol=1 if tied else 0.03
        )
        played[ranked.index(one.action)] += 1
    assert (np.abs(played - chances.sum(0)) <= 3.5 * np.sqrt((chances * (1 - chances)).sum(0))).all()
    assert 0.5 < played[0] / played.sum() < 0.9


def test_a_users_model_takes_its_optimisers_steps():
    learner = sj.SquareCB(model=lambda params, x: params @ x, params=jnp.zeros((K, D)), optimizer=optax.sgd(0.1))
    weights = np.zeros((K, D))
    for one in watch(learner, SLEEPY, 100):
        np.testing.assert_allclose(one.state.oracle.params, weights, atol=1e-5)
        x = one.obs.features
        weights -= 0.2 * np.outer(one.feedback.seen * (weights @ x - one.feedback.losses), x)
    with pytest.raises(sj.InputError, match=r"model.* of shape \(4,\)"):
        sj.rollout(dataclasses.replace(learner, params=jnp.zeros((5, D))), BANDIT.draw(), 0, horizon=5)


@pytest.mark.slow
def test_only_a_learner_that_uses_the_graph_learns_on_apple_tasting():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    env = sj.Contextual(sj.Dataset(x, x[:, 0] > 0), graph=[[0, 0], [1, 1]])
    learners = [sj.SquareCB(gamma=1e4), sj.SquareCBG()]
    loss = sj.final(sj.simulate(learners, env, horizon=3000, seeds=8, checkpoints=1)).loss.mean(["draw", "seed"])
    assert loss.sel(learner="SquareCB.G") < 0.07 * 3000


@pytest.mark.slow
@pytest.mark.parametrize("logistic", [False, True])
def test_the_regression_is_right_after_ten_million_rounds(logistic):
    """Two indicators and a constant are collinear, and the losses change half-way."""
    rows, rounds = np.array([[1, 0, 1], [0, 1, 1]], np.float32), 10**7
    chances = np.array([[0.3, 0.6], [0.34, 0.56]])

    def learn(t, regression):
        kind, chance = t % 2, jnp.asarray(chances, jnp.float32)[t // (rounds // 2), t % 2]
        loss = (sj.rules.uniform(jax.random.key(0), t) < chance).astype(jnp.float32)
        seen = jnp.ones(1, bool)
        return regression.add(sj.Feedback(0, seen, seen, loss[None], True, loss, features=jnp.asarray(rows)[kind]))

    first = Regression.start(sj.Problem(1, rounds, feature_shape=(3,), own_only=True), logistic)
    last = jax.jit(lambda first: jax.lax.fori_loop(0, rounds, learn, first))(first)
    for row, column in zip(rows, chances.T, strict=True):
        means = np.repeat(column, rounds // 4).cumsum() / np.arange(1, rounds // 2 + 1)
        assert last.losses(row)[0] == pytest.approx(means[-1], abs=1e-3)
        information = (means * (1 - means)).sum() if logistic else len(means)
        assert last.fit(row).width[0] == pytest.approx(information**-0.5, rel=0.003)
