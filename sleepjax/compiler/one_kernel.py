"""Keeps a loop one kernel on a CPU, by putting its large steps in a row.

XLA makes one kernel of a loop only if no two steps that each touch arrays of 256 KB or more could run at once.
Otherwise it starts every step apart, which can take three times as long. Reading one number of a large table is such a
step. With TF_CPP_MIN_LOG_LEVEL=0 and TF_CPP_VMODULE=thunk_emitter=1, XLA says when it has declined.
"""

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import MAKES_ONE_KERNEL


def computed_after(first: Array, array: Array) -> Array:
    """`array`, times a 1 that XLA takes to depend on the number `first`, and that LLVM then removes.

    >>> computed_after(jnp.float32(jnp.nan), jnp.array([0.5, 2.0])).tolist()
    [0.5, 2.0]
    """
    if not MAKES_ONE_KERNEL:
        return array
    one = (first.astype(jnp.int32) | 1) & 1
    return array * one.astype(array.dtype)
