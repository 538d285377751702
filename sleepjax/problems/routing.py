"""Arms that have prices: what a run spends, and what is lost and spent by rules that ignore the features."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jax import Array

from sleepjax.errors import InputError
from sleepjax.problems.availability import Availability, Independent, Listed
from sleepjax.problems.bandit.referee import BanditInstance, BanditReferee, BanditRoundState
from sleepjax.problems.referee import RoundState
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Needs
from sleepjax.protocol.problem import Metric, Play, Round
from sleepjax.protocol.pytrees import pytree

BEST_SINGLE = "best single model"
RANDOM_MIX = "random mix at the same spend"


@pytree
class PricedInstance(BanditInstance):
    """A draw of `Contextual` that also says which part of its losses is prices: (K,), or (rows, K)."""

    included_prices: np.ndarray = dataclasses.field(kw_only=True)

    def referee(self, needs: Needs, horizon: int) -> "PricedReferee":
        return PricedReferee(self, needs, horizon)


class PricedReferee(BanditReferee):
    """Gives metrics the round's prices, as its `info`."""

    instance: PricedInstance

    def round(self, current: RoundState) -> Round:
        assert isinstance(current, BanditRoundState)
        prices = self.instance.included_prices
        info = prices if prices.ndim == 1 else take(prices, current.memory.process.row)
        return dataclasses.replace(super().round(current), info=info)


def _price_paid(play: Play) -> Array:
    if play.round.info is None:
        raise InputError("'spend' can be recorded only for an sj.Contextual that has prices=.")
    return take(play.round.info, play.action) * (play.action >= 0)


SPEND = Metric("spend", _price_paid)


class SingleModels(NamedTuple):
    """What it comes to if one arm is always played, and while that sleeps the awake arm with the lowest mean loss.

    Attributes:
        loss, spend: (K,), the expected means over the rows. The loss includes the spend. NaN is no arm.
    """

    loss: np.ndarray
    spend: np.ndarray

    @staticmethod
    def of(losses: np.ndarray, prices: np.ndarray, availability: Availability) -> "SingleModels":
        """From (rows, K) `losses`, which include the `prices` and are NaN for a sleeping arm."""
        if isinstance(availability, Listed) and availability.schedule is not None:
            rounds = min(len(losses), len(availability.schedule))
            losses, prices = losses[:rounds], np.broadcast_to(prices, losses.shape)[:rounds]
        present, losses = ~np.isnan(losses), np.nan_to_num(losses)
        cases = _chances_of_waking(availability, len(losses))
        awake = present * sum(weight * chances for weight, chances in cases)
        order = np.argsort((awake * losses).sum(0) / np.maximum(awake.sum(0), 1e-30), kind="stable")

        def means(values: np.ndarray) -> np.ndarray:
            return np.sum([weight * _when_first(values, present * chances, order) for weight, chances in cases], 0)

        return SingleModels(means(losses), means(np.broadcast_to(prices, losses.shape)))

    @property
    def error(self) -> np.ndarray:
        return self.loss - self.spend

    def frontier(self) -> "SingleModels":
        """The corners of the lower convex hull, by rising spend. The best random mix lies between two neighbours."""
        spend, loss = self.spend, self.loss
        corners: list[int] = []
        by_spend = np.lexsort((loss, spend))[: np.count_nonzero(~np.isnan(loss))]
        for arm in by_spend[np.unique(spend[by_spend], return_index=True)[1]]:  # the best at each spend
            while len(corners) > 1:
                ends = [corners[-2], arm]
                if loss[corners[-1]] < np.interp(spend[corners[-1]], spend[ends], loss[ends]):
                    break
                corners.pop()
            corners.append(arm)
        return SingleModels(loss[corners], spend[corners])

    def mixed(self, spend: float) -> float:
        """The least loss of a random mix that spends this much, or as near to it as any does."""
        corners = self.frontier()
        return float(np.interp(spend, corners.spend, corners.loss))


def _chances_of_waking(availability: Availability, rows: int) -> list[tuple[float, np.ndarray]]:
    """Cases in which the arms wake independently: each one's probability, and its chances by arm or by row and arm."""
    if isinstance(availability, Independent):
        return [(1.0, np.asarray(availability.chances, float))]
    if not isinstance(availability, Listed):
        return [(1.0, np.ones(availability.num_arms))]
    if availability.schedule is not None:
        return [(1.0, availability.masks[availability.schedule[:rows]].astype(float))]
    return list(zip(np.diff(availability.cumulative, prepend=0), availability.masks.astype(float), strict=True))


def _when_first(values: np.ndarray, chances: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each arm, the mean of `values` when it is moved to the front of `order` and the first awake arm is played."""
    values, chances = values[:, order], chances[:, order]
    reached = np.cumprod(np.c_[np.ones(len(chances)), 1 - chances[:, :-1]], axis=1)
    shares = reached * chances * values  # of the mean in the order as it stands
    so_far = np.cumsum(shares, axis=1)
    before, after = so_far - shares, so_far[:, -1:] - so_far
    # Those before the arm now play only while it sleeps, as those after it always did.
    return (chances * values + (1 - chances) * before + after).mean(0)[np.argsort(order)]
