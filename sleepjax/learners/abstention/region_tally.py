"""Each region's labels, as a `Tally` of the experts' losses, for UCB-ABS and KL-ABS.

Experts that must agree share an entry, so a region's arrays are smaller than (functions, members):

    experts                         totals            counts
    factored                        (1, members)      (1, 1)
    one predictor to a function     (functions, 1)    (1, 1)
    the same, in coarse regions     (functions, 1)    (functions, 1)

In a coarse region the awake experts vary, so each has its own count. The helpers here take all three forms.
"""

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.choosing import any_flagged, lowest
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum


def start_regions(problem: Problem, count: int = 0) -> Tally:
    """A tally with a first axis of regions, each of which has seen `count` losses of 0."""
    assert problem.experts is not None
    assert problem.num_regions is not None
    experts, regions = problem.experts, problem.num_regions
    count_rows = 1 if experts.exact_regions else experts.functions
    counts = jnp.full((regions, count_rows, 1), count, jnp.int32)
    return Tally(counts, Sum.zeros((regions, *experts.error_shape), whole=experts.binary))


def add_label(regions: Tally, last: Feedback) -> Tally:
    """Count the last round's label, if it was shown, for the experts that were awake in its region."""
    has_own_counts = regions.count.shape[1] > 1
    awake = last.accepts[:, None] if has_own_counts else jnp.ones((1, 1), bool)
    return regions.add_at(last.region, last.labelled & awake, last.errors)


def awake_rows(like: Array, accepts: Array) -> Array:
    """A column of flags: whether each row of `like` stands for an awake expert. A single row stands for them all."""
    return accepts[:, None] if len(like) > 1 else accepts.any().reshape(1, 1)


def any_awake(flags: Array, obs: Obs) -> Array:
    """Whether a column of flags is set for some awake expert."""
    return (awake_rows(flags, obs.accepts) & flags).any()


def least_totals(region: Tally) -> Array:
    """A column with the least total loss in each row."""
    return row_minima(region.total.total).astype(jnp.float32)


def row_minima(scores: Array) -> Array:
    """A column with the least of each row, for scores that are not negative.

    Such floats are in the same order as their bits, and a minimum of integers is quicker, having no NaN to mind.
    """
    bits = lax.bitcast_convert_type(scores, jnp.int32)
    return lax.bitcast_convert_type(bits.min(1, keepdims=True), scores.dtype)


def lowest_mean(region: Tally, obs: Obs) -> Array:
    """The awake expert with the lowest mean loss. Where all have one count, their totals decide with no division."""
    return lowest_awake(region.mean if len(region.count) > 1 else region.total.total, obs)


def lowest_awake(scores: Array, obs: Obs) -> Array:
    """The awake expert with the lowest score, each tied one being equally likely.

    The scores are shaped like a region's totals and are not negative. If they are computed floats, they must have been
    through `materialize_always`.
    """
    members = scores.shape[1]
    if members == 1:
        return lowest(scores[:, 0], uniform(obs.key), obs.accepts)
    function = any_flagged(obs.accepts, uniform(obs.key))
    member = any_flagged((scores == row_minima(scores))[0], uniform(obs.key, 1))
    return function * members + member


def abstaining_arm(obs: Obs) -> int:
    """The last arm, which is always awake and pays the cost."""
    return len(obs.awake) - 1
