"""What the labels seen in each region say about the predictors."""

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.choosing import any_flagged, lowest
from sleepjax.learners.rules.kl import bernoulli_kl
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum


def start_labels(problem: Problem, count: int = 0) -> Tally:
    """A tally with a row for each region. A region has one count, unless its inputs differ in who predicts."""
    assert problem.experts is not None
    assert problem.num_regions is not None
    experts, regions = problem.experts, problem.num_regions
    counts = jnp.full((regions, 1 if experts.exact_regions else experts.functions, 1), count, jnp.int32)
    return Tally(counts, Sum.zeros((regions, *experts.error_shape), whole=experts.binary))


def add_label(tables: Tally, last: Feedback) -> Tally:
    """Count the last round's label, if it was shown."""
    counted = last.labelled & (last.accepts[:, None] if tables.count.shape[1] > 1 else jnp.ones((1, 1), bool))
    return tables.add_at(last.region, counted, last.errors)


def evidence_above(cost: Array, mean: Array, count: Array) -> Array:
    """How firmly `count` labels with this `mean` show a loss above the cost: n kl(mean, cost), or 0."""
    cost = jnp.minimum(cost, 1)
    return count * bernoulli_kl(jnp.maximum(mean, cost), cost)


def least_of(scores: Array) -> Array:
    """The lowest in each row of scores that are not negative. They have the order of their bits, which is quicker."""
    bits = lax.bitcast_convert_type(scores, jnp.int32)
    return lax.bitcast_convert_type(bits.min(1, keepdims=True), scores.dtype)


def predicting(accepts: Array, counts: Array) -> Array:
    """Whether each row of `counts` stands for a predicting expert. A single row stands for them all."""
    return accepts[:, None] if len(counts) > 1 else accepts.any().reshape(1, 1)


def predict_or_abstain(predict: Array, scores: Array, obs: Obs) -> Array:
    """The predicting expert with the lowest score if `predict`, and otherwise arm K, which abstains.

    The scores are shaped like the errors, are not negative, and if they are computed, `materialize_always`.
    """
    members = scores.shape[1]
    if members == 1:
        return jnp.where(predict, lowest(scores[:, 0], uniform(obs.key), obs.accepts), len(obs.accepts))
    function = any_flagged(obs.accepts, uniform(obs.key))
    member = any_flagged((scores == least_of(scores))[0], uniform(obs.key, 1))
    return jnp.where(predict, function * members + member, len(obs.accepts) * members)
