"""Bidding and stocking, in which an action shows what some others would have earned."""

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_count, check_numbers
from sleepjax.problems.game.game import Game
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.problem import Round
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform

MAX_LEVELS = 2000


@pytree
class _Levels(Game):
    """A game whose arms are evenly spaced levels from 0 to 1."""

    num_arms: int = static()
    bounded = True

    def check(self) -> None:
        vars(self)["num_arms"] = check_count("num_arms", self.num_arms, 2, MAX_LEVELS)

    @property
    def levels(self) -> Array:
        return arms(self.num_arms).astype(jnp.float32) / (self.num_arms - 1)


@pytree
class FirstPriceAuction(_Levels):
    censored = True

    def round(self, state: None, key: Array, t: Array) -> Round:
        value, price, bids = uniform(key, 0), uniform(key, 1), self.levels
        wins, above = bids >= price, bids[None] >= bids[:, None]
        losses, means = (1 - jnp.where(wins, value - bids, 0)) / 2, (1 - bids * (value - bids)) / 2
        graph = jnp.where(wins[:, None], above, above.T)
        return Round(losses, means, jnp.append(value, 1), graph=graph)


@pytree
class Newsvendor(_Levels):
    cost: float
    censored = False

    def check(self) -> None:
        super().check()
        check_numbers("cost", self.cost, 0, 1, ndim=0)

    def round(self, state: None, key: Array, t: Array) -> Round:
        floor, orders = 0.6 * uniform(key, 0), self.levels
        sales = jnp.minimum(orders, floor + 0.4 * uniform(key, 1))
        reach = jnp.clip(orders - floor, 0, 0.4)
        mean_sales = jnp.minimum(orders, floor) + reach - reach**2 / 0.8
        losses, means = (1 - self.cost - (sold - self.cost * orders) for sold in (sales, mean_sales))
        return Round(losses, means, jnp.stack([floor, floor**2, 1]), graph=orders[None] <= orders[:, None])


def first_price_auction(num_arms: int = 20) -> Game:
    """Bid for an item whose value, the feature, is uniform on [0, 1], against a hidden price that is too.

    The arms are evenly spaced bids from 0 to 1, and the loss is (1 - profit) / 2. A losing bid learns that all lower
    bids lose, and a winning one that all higher bids win. That is no fair sample, so the game is `censored`: only a
    learner that allows for it is shown more than its own loss. The features are the value and a constant.
    """
    return FirstPriceAuction(num_arms)


def newsvendor(num_arms: int = 20, cost: float = 0.3) -> Game:
    """Order stock at `cost` a unit and sell it at 1, seeing only the sales: an order reveals all smaller ones.

    The arms are evenly spaced orders from 0 to 1, and the loss is 1 - cost - profit. Demand is a floor, uniform on
    [0, 0.6], plus noise that is uniform on [0, 0.4]. The features are the floor, its square and a constant.
    """
    return Newsvendor(num_arms, cost)
