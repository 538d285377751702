"""The base of the learners that keep a mean for each arm, and so can name the best one after a fixed budget."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.tally import CachedTally, Tally
from sleepjax.protocol.learner import Learner
from sleepjax.protocol.pytrees import PyTree
from sleepjax.protocol.randomness import uniform


class Tallying(Learner):
    """A learner that recommends its leader.

    Attributes:
        imagined_losses: the losses of 0 with which each entry of its tally starts. They are no evidence.
    """

    imagined_losses: ClassVar[int] = 0

    def recommend(self, state: PyTree, key: Array | None = None) -> Array:
        """The arm with the lowest mean, of those that have been seen.

        Args:
            key: breaks ties at random. A simulation passes one. Without it, a tie always goes the same way.
        """
        count, total = self.evidence(state)
        means = jnp.where(count > 0, total / count, jnp.inf)
        return lowest(means, jnp.float32(0) if key is None else uniform(key))

    def evidence(self, state: PyTree) -> tuple[Array, Array]:
        """The number and the sum of each arm's observed losses, from the tally in `state`. Awake sets are pooled."""
        tally = next(filter(_is_tally, jax.tree.leaves(state, is_leaf=_is_tally)), None)
        if tally is None:
            raise InputError(f"{type(self).__name__} keeps no tally in its state, so it must define its own recommend.")
        count, total = (tally.count - self.imagined_losses).astype(jnp.float32), tally.total.value
        return jnp.atleast_2d(count).sum(0), jnp.atleast_2d(total).sum(0)


def _is_tally(part: object) -> bool:
    return isinstance(part, Tally | CachedTally)
