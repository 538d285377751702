"""Violations of the protocol. They are flagged inside the loop and raised on the host."""

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import RunError
from sleepjax.protocol.game import Charge

# A fault is 4 x round + cause, so the least is the first.
NO_FAULT = 2**32 - 1
OVERFLOW, OUT_OF_RANGE, ASLEEP, NOT_FINITE = range(4)
_CAUSES = {
    OVERFLOW: "met more awake sets than its region table holds (raise max_regions=) in",
    OUT_OF_RANGE: "played an arm that is out of range in",
    ASLEEP: "played a sleeping arm in",
    NOT_FINITE: "had a non-finite number (NaN or infinity) in its state or its losses by",
}


def fault_at(t: Array, cause: Array | int, happened: Array) -> Array:
    return jnp.where(happened, 4 * t.astype(jnp.uint32) + jnp.asarray(cause).astype(jnp.uint32), jnp.uint32(NO_FAULT))


def fault_of(charge: Charge, t: Array, num_arms: int) -> Array:
    cause = jnp.where((charge.action >= 0) & (charge.action < num_arms), ASLEEP, OUT_OF_RANGE)
    return fault_at(t, jnp.where(charge.overflow, OVERFLOW, cause), charge.overflow | ~charge.allowed)


def fault_error(fault: int, label: str, run: str = "") -> RunError:
    t, cause = divmod(int(fault), 4)
    return RunError(f"{label} {_CAUSES[cause]} round {t}{f' ({run})' if run else ''}.")
