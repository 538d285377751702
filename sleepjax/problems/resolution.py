"""Whether float32, in which all rounds are played, can tell the arms' means apart."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.errors import InputError

COARSE = 2.0**16  # from here on, float32's steps are about a hundredth or more
_STEPS = 16  # a gap of fewer of float32's steps is lost in learners' sums
_NOISE = 1e-13  # a smaller relative gap is float64's own rounding, as in 0.1 + 0.2


def check_resolution(name: str, means: np.ndarray, unit: float = 1.0) -> None:
    """Refuse a row of `means` if float32 would alter its whole range, or blur a gap by over a hundredth of `unit`."""
    exact = np.sort(np.atleast_2d(means).astype(np.float64), axis=1)
    rounded, size = exact.astype(np.float32), np.abs(exact)
    gaps = np.diff(exact)
    step = np.spacing(np.abs(rounded[:, 1:]))
    lost = (gaps > _NOISE * size[:, 1:]) & (gaps < _STEPS * step) & (step > unit / 200)
    span = np.ptp(exact, axis=1)
    altered = (span > _NOISE * size.max(1)) & (np.abs(np.ptp(rounded, axis=1) - span) > span / 100)
    lost |= altered[:, None] & (gaps > 0)
    if lost.any():
        row, place = np.argwhere(lost)[0]
        low, high = exact[row, place : place + 2].tolist()
        raise InputError(
            f"{name} {low!r} and {high!r} are too close for their size: rounds are played in float32, which would "
            "lose their gap. Subtract the common level, which changes no regret, or widen the gap."
        )


def are_blurred(means: Array, awake: Array) -> Array:
    """Whether a round's awake means are so large that their two lowest may have lost their gap."""
    means = jnp.where(awake, means, jnp.inf)
    lowest = means.min()
    close = means - lowest < _STEPS * 2.0**-23 * jnp.abs(lowest)
    return (jnp.abs(lowest) >= COARSE) & (close.sum(dtype=jnp.int32) > 1)
