"""How a learner that counts on self-loops makes up for the rounds in which one fails."""

import jax.numpy as jnp
from jax import Array

from sleepjax.protocol.arrays import put, take
from sleepjax.protocol.learner import Feedback, Problem


def no_misses(problem: Problem) -> Array | None:
    """For each arm, how often its loss has been missed since it was last seen; or None, if no self-loop can fail."""
    return None if problem.self_loops == "certain" else jnp.zeros(problem.num_arms, jnp.int32)


def make_up(misses: Array, due: Array, shown: Array, t: Array) -> tuple[Array, Array, Array]:
    """Count round `t`, in which a loss was `due`, and was either `shown` or missed.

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
