"""Exponential weights: their learning rate, their distribution, and the importance-weighted losses that they sum."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import SMALL, materialize
from sleepjax.errors import check_numbers
from sleepjax.protocol.arrays import put, take
from sleepjax.protocol.learner import Feedback, Problem
from sleepjax.protocol.sparse import SparseGraph

Graph = Array | SparseGraph  # (K, K): entry (i, j) is the probability that playing i reveals j

_SMALLEST_CHANCE = 1e-25  # keeps an estimate, and the sum of 10^9 of them, finite


def check_rate(eta: float | None) -> None:
    if eta is not None:
        check_numbers("eta", eta, low=0, high=float(jnp.finfo(jnp.float32).max), ndim=0)


def horizon_rate(eta: float | None, problem: Problem, second_moment: Array | float) -> Array:
    """`eta` if given, and otherwise the rate that minimises the regret bound ln K / eta + eta T second_moment / 2."""
    tuned = (2 * math.log(problem.num_arms) / (problem.horizon * second_moment)) ** 0.5
    return jnp.asarray(tuned if eta is None else eta).astype(jnp.float32)


def relative_weights(estimates: Array, eta: ArrayLike, awake: ArrayLike = True) -> Array:
    """exp(-eta x estimates) on the awake arms, scaled so that the largest is 1. With nobody awake, all are 0.

    >>> relative_weights(jnp.array([1000.0, 1000.0, 0.0]), 1.0, jnp.array([True, True, False])).tolist()
    [1.0, 1.0, 0.0]
    """
    least = jnp.where(awake, estimates, jnp.inf).min()
    return materialize(jnp.where(awake, jnp.exp(eta * (least - estimates)), 0))


def distribution(estimates: Array, eta: ArrayLike, awake: ArrayLike = True) -> Array:
    """Chances in proportion to exp(-eta x estimates) on the awake arms. With nobody awake, all are 0."""
    weights = relative_weights(estimates, eta, awake)
    return weights * (1 / jnp.maximum(weights.sum(), 1))


def mixed(play: Array, gamma: Array | float, explore: Array | float, awake: Array) -> Array:
    """(1 - gamma) x `play` + gamma x `explore`, conditioned on drawing an awake arm.

    >>> mixed(jnp.array([1.0, 0.0, 0.0]), 0.75, jnp.array([0.0, 1 / 3, 2 / 3]), jnp.arange(3) < 2).tolist()
    [0.5, 0.5, 0.0]
    """
    shares = jnp.where(awake, (1 - gamma) * play + gamma * explore, 0)
    return materialize(shares * jnp.where(awake.all(), 1, importance_weighted(jnp.float32(1), shares.sum())))


def awake_explorers(explore: Array, awake: Array) -> Array:
    """`explore`, with the sleepers' shares spread evenly over the awake arms.

    >>> awake_explorers(jnp.array([0.5, 0.5, 0.0]), jnp.arange(3) > 0).tolist()
    [0.0, 0.75, 0.25]
    """
    spare = jnp.where(awake, 0, explore).sum() / jnp.maximum(awake.sum(dtype=jnp.float32), 1)
    return jnp.where(awake, explore + spare, 0)


def seen_chances(play: Array, graph: Graph) -> Array:
    """The chance that each arm is seen, when an arm is drawn from `play`: play @ graph, in full precision."""
    if not hasattr(graph, "dtype"):  # not an array, so it has a product of its own
        return play @ graph
    graph = jnp.asarray(graph, jnp.float32)
    if graph.size <= SMALL:
        return materialize((play[:, None] * graph).sum(0))
    return jnp.matmul(play, graph, precision=lax.Precision.HIGHEST)


def importance_weighted(losses: Array, chance: Array) -> Array:
    """Losses, which are 0 where unseen, divided by the chance that they would be seen."""
    return losses / jnp.maximum(chance, _SMALLEST_CHANCE)


def no_misses(problem: Problem) -> Array | None:
    """For each arm, how often its loss has been missed since it was last seen; or None, if no self-loop can fail."""
    return None if problem.self_loops == "certain" else jnp.zeros(problem.num_arms, jnp.int32)


def make_up(misses: Array, due: Array, shown: Array, t: Array) -> tuple[Array, Array, Array]:
    """Correct for failing self-loops in round `t`. Where a loss was `due`, it was either `shown` or missed.

    A loss that is shown stands also for those missed before it. Their number and itself have a mean of 1 over the
    chance of being shown, so the estimate is unbiased although that chance is unknown. After sqrt(t) misses in a row,
    each further one is given up, and counts as the worst loss.

    Returns:
        The new `misses`, how many rounds the loss stands for, and whether it is given up.

    >>> [int(part) for part in make_up(jnp.int32(3), jnp.bool_(True), jnp.bool_(True), jnp.int32(100))]
    [0, 4, 0]
    """
    given_up = due & ~shown & (misses.astype(jnp.float32) >= jnp.sqrt(t.astype(jnp.float32)))
    repeats = jnp.where(shown, misses + 1, 0).astype(jnp.float32)
    return jnp.where(shown, 0, misses + (due & ~given_up).astype(jnp.int32)), repeats, given_up


def own_loss(misses: Array | None, last: Feedback) -> tuple[Array | None, Array]:
    """The new `misses`, and what the played arm is charged for the last round."""
    if misses is None:
        return None, last.loss
    count, repeats, given_up = make_up(take(misses, last.action), last.action >= 0, last.seen_own, last.t)
    return put(misses, last.action, count), jnp.where(given_up, 1, repeats * last.loss)
