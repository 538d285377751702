"""Playing the lowest empirical mean."""

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.tally import Tally

_FAR = float(jnp.finfo(jnp.float32).max)


def leader(tally: Tally, chance: Array, allowed: Array, unseen_first: bool = False) -> Array:
    """The allowed arm with the lowest mean, ties being broken by `chance`. Arms never seen rank last, or first."""
    return lowest(jnp.where(tally.count > 0, tally.mean, -_FAR if unseen_first else _FAR), chance, allowed)
