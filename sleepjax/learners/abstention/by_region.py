"""KL-ABS for experts that state no confidence: regions, which borrow labels from one another."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import MAKES_ONE_KERNEL, materialize, materialize_always
from sleepjax.learners.abstention.label_tally import (
    add_label,
    evidence_above,
    least_of,
    predict_or_abstain,
    predicting,
    start_labels,
)
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import add_at, take
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.sums import Sum

_VARIANCE = 0.25  # the largest that a loss in [0, 1] can have
_LARGEST_SHIFT = 0.75  # borrowing moves a mean of n labels by at most this / sqrt(n)
_LARGEST_GAIN = 2  # borrowing adds at most this to the evidence for abstaining


class ByRegion(NamedTuple):
    """Counts have a row for each abstention function, or one for all if a region's inputs agree on who predicts."""

    regions: Tally
    pool: Tally  # all regions together
    visits: Array  # shaped like `regions.count`: the rounds in which a label could have been had
    borrowed: Array

    @staticmethod
    def start(problem: Problem) -> "ByRegion":
        assert problem.experts is not None
        regions, shape = start_labels(problem), problem.experts.error_shape
        pool = Tally(jnp.zeros((shape[0], 1), jnp.int32), Sum.zeros(shape, whole=problem.experts.binary))
        return ByRegion(regions, pool, jnp.zeros_like(regions.count), jnp.float32(0))

    def learn(self, last: Feedback) -> "ByRegion":
        if MAKES_ONE_KERNEL:  # but not of this round, unless the errors that both tallies read are stored
            last = dataclasses.replace(last, errors=materialize(last.errors.astype(self.pool.total.total.dtype)))
        pool = self.pool.add(last.labelled & predicting(last.accepts, self.pool.count), last.errors)
        return self._replace(regions=add_label(self.regions, last), pool=pool)

    def choose(self, obs: Obs, borrow: Any) -> tuple["ByRegion", Array]:
        visits = add_at(self.visits, obs.region, predicting(obs.accepts, self.visits[0]))
        here, awake = take(self.regions, obs.region), predicting(obs.accepts, self.pool.count)
        here = here._replace(count=jnp.where(awake, here.count, 0))
        n, (estimates, w) = here.count.astype(jnp.float32), _estimate(here, self.pool, borrow)

        least, own_least = least_of(estimates), least_of(here.total.total).astype(jnp.float32) / n
        shared, alone = evidence_above(obs.cost, least, n + w), evidence_above(obs.cost, own_least, n)
        allowance = jnp.log(take(visits, obs.region).astype(jnp.float32) / n)
        worth_it = (n == 0) | (least < obs.cost) | (jnp.minimum(shared, alone + _LARGEST_GAIN) < allowance)
        action = predict_or_abstain((awake & worth_it).any(), estimates, obs)
        return self._replace(visits=visits, borrowed=jnp.where(awake, w, 0).max()), action


def _estimate(here: Tally, pool: Tally, borrow: Any) -> tuple[Array, Array]:
    """A region's estimates of the mean losses, and the weight w that they give to the other regions."""
    others = Tally(pool.count - here.count, Sum(pool.total.total - here.total.total, None))
    n, o, gap = here.count.astype(jnp.float32), others.count.astype(jnp.float32), others.mean - here.mean
    # If the regions agree, precision * gap^2 / variance is at most 1 on average. Any excess is a true difference.
    precision = n * o / jnp.maximum(n + o, 1)
    excess = jnp.where(precision > 0, precision * (gap**2).mean(1, keepdims=True) / _VARIANCE - 1, 0)
    difference = jnp.maximum(excess.sum(), 0) / jnp.maximum(precision.sum(), 0.5)
    w = 1 / (difference + 1 / o + 1 / jnp.float32(borrow))
    share, limit = w / jnp.maximum(n + w, 1e-30), _LARGEST_SHIFT / jnp.sqrt(n)
    return materialize_always(jnp.clip(here.mean + jnp.clip(share * gap, -limit, limit), 0, 1)), w
