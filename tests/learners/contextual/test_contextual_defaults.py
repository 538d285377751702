"""The contextual learners' defaults, shared weights and forgetting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from tests.replay import watch

K, D = 4, 3
LEARNERS = [sj.LinUCB, sj.LinTS, sj.LogisticUCB, sj.SquareCB]


@sj.pytree
class Items(sj.Game):
    """Each arm has features of its own, and all share the weights, whose sign changes after round `turn`."""

    num_arms: int = sj.static(default=K)
    on_a_graph: bool = sj.static(default=False)
    scale: float = 1.0
    shift: float = 0.0
    turn: int = 10**9

    def round(self, state, key, t):
        first, second, third = jax.random.split(key, 3)
        features = jax.random.normal(first, (self.num_arms, D))
        means = features @ jnp.array([0.3, -0.2, 0.1]) * jnp.where(t > self.turn, -1, 1)
        losses = jnp.round(64 * (means + 0.3 * jax.random.normal(second, means.shape))) / 64  # exact in other units
        awake, graph = (
            (jax.random.bernoulli(third, 0.6, means.shape), jnp.full((K, K), 0.5)) if self.on_a_graph else (None, None)
        )
        return sj.Round(self.scale * losses + self.shift, self.scale * means + self.shift, features, awake, graph)


@sj.pytree
class Coins(sj.Game):
    """A feature that hardly matters. With `steady`, arm 0 always loses its mean."""

    means: jax.Array
    steady: bool = False
    bounded = True

    def round(self, state, key, t):
        chances = jax.random.uniform(key, (len(self.means) + 1,))
        means = self.means + 0.02 * chances[0]
        losses = jnp.where(self.steady & (jnp.arange(len(means)) == 0), self.means, chances[1:] < means)
        return sj.Round(losses, means, chances[:1])


def regret(learners, game, horizon, seeds=8):
    return (
        sj.final(sj.simulate(learners, game, horizon=horizon, seeds=seeds, checkpoints=1)).regret.mean("seed").squeeze()
    )


@pytest.mark.parametrize(
    ("alpha", "shared", "discount", "on_a_graph"),
    [(None, False, None, False), (None, True, 0.9, True), (0.7, False, 0.95, True), (0.7, True, None, False)],
)
def test_linucb_follows_its_formula(alpha, shared, discount, on_a_graph):
    models, size, keep = 1 if shared else K, D + (alpha is None), discount or 1
    grams, sums = np.zeros((models, size, size)), np.zeros((models, size))
    history, squares, count = [], 0, 0
    predicted = jax.jit(lambda one: one.state.fit(one.obs.features).score)
    for one in watch(sj.LinUCB(alpha, shared=shared, discount=discount), Items(K, on_a_graph, 3, 5), 150):
        x, model = np.c_[one.obs.features, np.ones(K)][:, :size], np.arange(K) % models
        inverses = np.linalg.inv(grams + np.eye(size))
        scores, widths = (
            np.einsum("ki,kij,kj->k", x, inverses[model], sums[model]),
            np.einsum("ki,kij,kj->k", x, inverses[model], x),
        )
        q = np.minimum(widths, 1) / size
        log = np.log1p(q * (min(one.t, 1 / (1 - keep)) if discount else one.t) / models)
        span = np.ptp(np.concatenate([[], *history])) if history else 0
        factor = alpha or np.sqrt(log * (0.64 * squares / max(count, 1) + 0.25 * (span or 1) ** 2 * q * log**2))
        bounds = np.where(one.obs.awake, scores + factor * np.sqrt(widths), -np.inf)
        np.testing.assert_allclose(predicted(one), scores, atol=2e-4)
        assert bounds[one.action] >= bounds.max() - 1e-3
        grams, sums, squares, count = (keep * part for part in (grams, sums, squares, count))
        history += [one.feedback.losses[one.feedback.seen]] * bool(one.feedback.seen.any())
        for arm in np.flatnonzero(one.feedback.seen):
            reward = (1 if alpha else (history[0].min() + history[0].max()) / 2) - one.feedback.losses[arm]
            pull = np.linalg.solve(grams[model[arm]] + np.eye(size), x[arm])
            squares, count = squares + (reward - pull @ sums[model[arm]]) ** 2 / (1 + pull @ x[arm]), count + 1
            grams[model[arm]] += np.outer(x[arm], x[arm])
            sums[model[arm]] += reward * x[arm]


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_unit_and_level_of_the_losses_change_no_action(learner):
    game = Items(scale=sj.over("unit", [1.0, 2.0**-70, 32.0]), shift=sj.over("unit", [0.0, 0.0, -1000.0]))
    actions = sj.simulate(learner(), game, horizon=200, seeds=1, checkpoints="all", record=["action"]).action
    assert (actions == actions.isel(unit=0)).all()
    assert len(np.unique(actions)) == K


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "uniform"),
    [(Coins(jnp.array([0.1, 0.06, 0.01])), 0.046), (Coins(jnp.array([0.5, 0.38]), steady=True), 0.06)],
    ids=["rare losses", "a steady arm"],
)
def test_a_good_first_arm_does_not_end_exploring(game, uniform):
    learners = [sj.LinUCB(), sj.LinTS(), sj.LogisticUCB()]
    assert (regret(learners, game, 20_000, seeds=32) < 0.15 * uniform * 20_000).all()


@pytest.mark.slow
def test_shared_weights_learn_many_items_at_once_and_a_discount_follows_a_change():
    learner = sj.LinUCB
    assert regret(learner(shared=True), Items(100), 1000) < 0.4 * regret(learner(), Items(100), 1000)
    assert regret(learner(discount=0.995), Items(turn=3000), 6000) < 0.5 * regret(learner(), Items(turn=3000), 6000)


def test_the_logistic_regression_starts_again_when_an_outlier_widens_the_range():
    losses = np.tile([[0.0, 1.0], [1.0, 0.0]], (20, 1))
    losses[30] = 50
    rounds = watch(
        sj.LogisticUCB(), sj.Contextual(sj.Dataset(np.arange(40) % 2, np.arange(40) % 2), losses, order="given"), 40
    )
    assert rounds[30].state.weights.any(1).sum() == 2
    assert rounds[31].state.weights.any(1).sum() == 1


def test_shared_thompson_sampling_draws_one_weight_vector():
    """An arm midway between two others is never the best for any weights."""

    @sj.pytree
    class Line(sj.Game):
        def round(self, state, key, t):
            return sj.Round(jax.random.uniform(key, (3,)), features=jnp.array([[-1.0], [0.5], [2.0]]))

    run = sj.rollout(sj.LinTS(1.0, shared=True), Line(), 0, horizon=200, checkpoints="all", record=["action"])
    assert set(np.asarray(run.action).tolist()) == {0, 2}


def test_forgetting_keeps_the_prior_where_the_features_never_go():
    env = sj.Contextual(sj.Dataset(np.c_[np.arange(10.0), np.ones(10)], np.arange(10) > 4), order="resampled")
    state = watch(sj.LinUCB(discount=0.8), env, 2000)[-1].state
    np.testing.assert_allclose(state.fit(jnp.array([0.0, 1, -1])).width ** 2, 3, rtol=1e-4)


@pytest.mark.slow
def test_probabilities_are_those_of_the_rounds_action():
    sizes = {"horizon": 100, "seeds": 40, "checkpoints": "all"}
    awake = sj.Metric("awake", lambda play: play.round.awake)
    result = sj.simulate(sj.SquareCB(), Items(on_a_graph=True), record=["probabilities", "action", awake], **sizes)
    chances, actions = result.probabilities.values.reshape(-1, K), result.action.values.ravel()
    awake = np.diff(result.awake.values, axis=-2, prepend=0).reshape(-1, K)
    np.testing.assert_allclose(chances.sum(1), awake.any(1), atol=1e-5)
    assert not chances[awake == 0].any()
    played = (actions[:, None] == np.arange(K))[chances > 0.7]
    assert played.mean() == pytest.approx(chances[chances > 0.7].mean(), abs=0.015)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sj.LinUCB(discount=0), "discount"),
        (lambda: sj.LinTS(discount=1.5), "discount"),
        (lambda: sj.LinUCB(shared="yes"), "shared"),
        (lambda: sj.SquareCB(model=jnp.dot, params=jnp.eye(2), discount=0.9), "built-in regression"),
        (lambda: sj.rollout(sj.LinUCB(shared=True), Coins(jnp.ones(2) / 2), 0, horizon=5), "features for each arm"),
        (lambda: sj.rollout(sj.LogisticUCB(1.0), Items(), 0, horizon=5), r"losses in \[0, 1\]"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(sj.InputError, match=words):
        make()
