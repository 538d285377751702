"""Games whose graph follows from their losses: how they are found, and what learners are shown of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.problems.game.censoring import censored_edge
from tests.replay import watch

K = 5
LOOPS = np.eye(K, dtype=bool)


def game_of(round, **attributes):
    return sj.pytree(type("Mine", (sj.Game,), {"round": lambda self, state, key, t: round(key, t)} | attributes))()


def auction(key, t):
    value, price = jax.random.uniform(key, (2,))
    bids = jnp.linspace(0, 1, K)
    wins, above = bids >= price, bids[None] >= bids[:, None]
    graph = jnp.where(wins[:, None], above, above.T)
    return sj.Round((1 - wins * (value - bids)) / 2, features=jnp.array([value, 1]), graph=graph)


def bad_news_travels(key, t):
    first, second = jax.random.split(key)
    features = jax.random.normal(first, (30,))
    losses = features[:K] + jax.random.normal(second, (K,))
    return sj.Round(losses, features=features, graph=jnp.where(LOOPS, 1, jax.nn.sigmoid(losses)[None]))


def only_small_counts_show(key, t):
    losses = jax.random.poisson(key, 2.0, (K,))
    return sj.Round(losses, graph=LOOPS & (losses < 3)[None])


def one_draw_for_everything(key, t):
    chances = jax.random.uniform(key, (K + 1, K))
    return sj.Round(chances[0] < 0.2 + t / 500, graph=chances[1:] < 0.2 + t / 500)


def both_follow_the_features(key, t):
    chances = jax.random.uniform(key, (3, K))
    return sj.Round(chances[0] + chances[1], features=chances[0], graph=LOOPS | (chances[0] > chances[2])[None])


def both_follow_who_is_awake(key, t):
    chances = jax.random.uniform(key, (2, K))
    awake = chances[0] < 0.6
    return sj.Round(chances[1] + awake.sum(), awake=awake, graph=LOOPS | (awake.sum() > 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("round", "unfair"),
    [(round, True) for round in (bad_news_travels, only_small_counts_show)]
    + [(round, False) for round in (one_draw_for_everything, both_follow_the_features, both_follow_who_is_awake)],
)
def test_only_a_graph_that_follows_from_the_losses_is_found(round, unfair):
    assert (censored_edge(game_of(round)) is not None) == unfair


def test_the_check_asks_for_the_declaration():
    with pytest.raises(sj.InputError, match=r"follows from its losses.*censored = True"):
        sj.check_environment(game_of(auction))
    assert sj.check_environment(sj.instances.first_price_auction(K))


@sj.pytree
class Watcher:
    needs: sj.Needs = sj.static()

    def init(self, problem):
        return None

    def step(self, state, obs):
        return None, obs.t % K


@pytest.mark.parametrize(
    ("censored", "needs", "own_only"),
    [
        (True, sj.Needs(graph="chances"), True),
        (None, sj.Needs(graph="before"), True),
        (True, sj.Needs(censored=True), False),
        (True, sj.Needs(all_losses=True), False),
        (False, sj.Needs(), False),
    ],
)
def test_a_learner_sees_only_its_own_loss_unless_it_allows_for_the_rest(censored, needs, own_only):
    rounds = watch(Watcher(needs), game_of(auction, censored=censored), 20)
    assert all((one.feedback.seen == LOOPS[one.action]).all() for one in rounds) == own_only
    assert all((one.obs.graph == LOOPS).all() for one in rounds if needs.graph)


def test_an_undeclared_game_plays_as_the_declared_one_in_rollout():
    with_a_field = {"__annotations__": {"fee": float}, "fee": 0.0, "bounded": True}
    runs = [
        sj.rollout(sj.UCBN(), game_of(auction, censored=one, **with_a_field), 0, horizon=200) for one in (None, True)
    ]
    np.testing.assert_array_equal(runs[0].loss, runs[1].loss)


def test_a_learner_is_stopped_where_not_even_its_own_loss_is_a_fair_sample():
    with pytest.raises(sj.RunError, match="Uniform cannot be shown a fair sample"):
        sj.rollout(sj.Uniform(), game_of(only_small_counts_show, censored=True), 0, horizon=50)


@pytest.mark.slow
@pytest.mark.parametrize(
    "market", [sj.instances.first_price_auction(), sj.instances.newsvendor()], ids=["bid", "stock"]
)
def test_the_markets_can_be_learned(market):
    regret = sj.simulate(sj.LinUCB(), market, horizon=50_000, seeds=2, checkpoints=[5000, 50_000]).regret.mean("seed")
    early, late = regret.values.ravel()
    assert late < 5 * early
