"""KL-ABS for experts that state no confidence: regions that borrow labels from one another.

A predictor has mean loss m over the n labels of the input's region, and g over the o labels of all the others.

1. Its estimate is (n m + w g) / (n + w), kept within 0.75 / sqrt(n) of m. The borrowed weight is
   w = 1 / (d + 1 / o + 1 / borrow), where d is the mean of 4 (m - g)^2 - 1 / n - 1 / o over the predictors, or 0: the
   disagreement that chance does not explain.
2. With e the lowest estimate, l the lowest mean and c the cost, it predicts by the lowest estimate while n = 0, or
   e < c, or min((n + w) kl(e, c), n kl(max(l, c), c) + 2) < ln(visits / n). Otherwise it abstains.

The right side grows while it abstains, so it always returns for another label, and borrowing can make that wait at most
e^2 = 7.4 times as long.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import MAKES_ONE_KERNEL, materialize, materialize_always
from sleepjax.learners.abstention.region_tally import (
    abstaining_arm,
    add_label,
    awake_rows,
    least_totals,
    lowest_awake,
    row_minima,
    start_regions,
)
from sleepjax.learners.rules.optimism import bernoulli_kl
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import add_at, take
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.sums import Sum

_VARIANCE = 0.25  # the largest that a loss in [0, 1] can have
_LARGEST_SHIFT = 0.75  # borrowing moves a mean of n labels by at most this / sqrt(n)
_LARGEST_GAIN = 2  # borrowing adds at most this to the evidence for abstaining


class State(NamedTuple):
    """The labels so far. `region_tally.py` gives the shapes.

    Attributes:
        regions: each region's labels.
        pool: all the labels together, with totals shaped like one region's and a count for each of their rows.
        visits: shaped like `regions.count`: the rounds in which a label could have been had.
        borrowed: (), the largest w of the last round.
    """

    regions: Tally
    pool: Tally
    visits: Array
    borrowed: Array


def init(problem: Problem) -> State:
    assert problem.experts is not None
    regions, shape = start_regions(problem), problem.experts.error_shape
    pool = Tally(jnp.zeros((shape[0], 1), jnp.int32), Sum.zeros(shape, whole=problem.experts.binary))
    return State(regions, pool, visits=jnp.zeros_like(regions.count), borrowed=jnp.float32(0))


def step(state: State, obs: Obs, borrow: float) -> tuple[State, Array]:
    regions, pool = _learn(state.regions, state.pool, obs.last)
    visits = add_at(state.visits, obs.region, awake_rows(state.visits[0], obs.accepts))

    awake = awake_rows(pool.count, obs.accepts)
    here = take(regions, obs.region)
    here = here._replace(count=jnp.where(awake, here.count, 0))
    n = here.count.astype(jnp.float32)
    estimates, w = _estimate(here, pool, borrow)

    e, m = row_minima(estimates), least_totals(here) / n
    evidence = jnp.minimum(evidence_above(obs.cost, e, n + w), evidence_above(obs.cost, m, n) + _LARGEST_GAIN)
    needed = jnp.log(take(visits, obs.region).astype(jnp.float32) / n)
    predicts = (awake & ((n == 0) | (e < obs.cost) | (evidence < needed))).any()

    action = jnp.where(predicts, lowest_awake(estimates, obs), abstaining_arm(obs))
    return State(regions, pool, visits, borrowed=jnp.where(awake, w, 0).max()), action


def evidence_above(cost: Array, mean: Array, count: Array) -> Array:
    """How firmly `count` labels with this `mean` show a loss above the cost: count x kl(mean, cost), or 0 if below."""
    cost = jnp.minimum(cost, 1)
    return count * bernoulli_kl(jnp.maximum(mean, cost), cost)


def _learn(regions: Tally, pool: Tally, last: Feedback) -> tuple[Tally, Tally]:
    """Count the last round's label in its region and in the pool."""
    if MAKES_ONE_KERNEL:  # XLA splits the loop up again if both tallies read the data set's table for themselves.
        last = dataclasses.replace(last, errors=materialize(last.errors.astype(pool.total.total.dtype)))
    counted = last.labelled & awake_rows(pool.count, last.accepts)
    return add_label(regions, last), pool.add(counted, last.errors)


def _estimate(here: Tally, pool: Tally, borrow: float) -> tuple[Array, Array]:
    """A region's estimates of the mean losses, and the weight w that they give to the other regions."""
    others = Tally(pool.count - here.count, Sum(pool.total.total - here.total.total, None))
    n, o = here.count.astype(jnp.float32), others.count.astype(jnp.float32)
    gap = others.mean - here.mean

    # If the regions agree, precision * gap^2 / variance is at most 1 on average. Any excess is a true difference.
    precision = n * o / jnp.maximum(n + o, 1)
    excess = jnp.where(precision > 0, precision * (gap**2).mean(1, keepdims=True) / _VARIANCE - 1, 0)
    d = jnp.maximum(excess.sum(), 0) / jnp.maximum(precision.sum(), 0.5)
    w = 1 / (d + 1 / o + 1 / jnp.float32(borrow))

    limit = _LARGEST_SHIFT / jnp.sqrt(n)
    shift = jnp.clip(w / jnp.maximum(n + w, 1e-30) * gap, -limit, limit)
    return materialize_always(jnp.clip(here.mean + shift, 0, 1)), w
