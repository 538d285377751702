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


PRICES = np.random.default_rng(0).random((2, 1000), np.float32)


def bidding(value, price, shown_price=None):
    """With a `shown_price`, the graph follows from that one and not from the price that is paid."""
    bids = jnp.linspace(0, 1, K)
    above = bids[None] >= bids[:, None]
    graph = jnp.where((bids >= (price if shown_price is None else shown_price))[:, None], above, above.T)
    return sj.Round((1 - (bids >= price) * (value - bids)) / 2, features=jnp.array([value, 1]), graph=graph)


def priced_by_a_table(**attributes):
    return game_of(lambda key, t: bidding(jax.random.uniform(key), jnp.take(PRICES[0], t - 1)), **attributes)


def with_state(start, round, react):
    methods = {"start": lambda self, key: start, "round": lambda self, state, key, t: round(state, key), "react": react}
    return sj.pytree(type("Mine", (sj.Game,), methods))()


def priced_by_the_state():
    """The value comes from the state too, so no two successive rounds can be compared."""
    return with_state(
        jnp.zeros(2),
        lambda state, key: bidding(*state),
        lambda self, s, round, action, key: jax.random.uniform(key, (2,)),
    )


def priced_by_our_generator():
    return game_of(lambda key, t: bidding(0.8, sj.rules.uniform(key)))


def two_unrelated_tables():
    return game_of(lambda key, t: bidding(jax.random.uniform(key), *jnp.take(PRICES, t - 1, axis=1)))


def both_follow_the_season():
    def round(key, t):
        season = 0.5 + 0.4 * jnp.sin(2 * jnp.pi * t / 24)
        return sj.Round(jnp.full(K, season), graph=jnp.where(LOOPS, 1, season))

    return game_of(round)


def both_follow_the_last_action():
    def round(last, key):
        here = jnp.arange(K) == last
        return sj.Round(jax.random.uniform(key, (K,)) + ~here, graph=LOOPS | here[None])

    return with_state(0, round, lambda self, last, round, action: action)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "unfair"),
    [(game, True) for game in (priced_by_a_table, priced_by_the_state, priced_by_our_generator)]
    + [(game, False) for game in (two_unrelated_tables, both_follow_the_season, both_follow_the_last_action)],
)
def test_a_hidden_price_is_found_wherever_it_comes_from(game, unfair):
    assert game().draw(analyse=False).censored == unfair


@pytest.mark.slow
def test_fixed_sequences_that_go_together_may_be_declared_fair():
    assert censored_edge(priced_by_a_table(censored=False)) is None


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
