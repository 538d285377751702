"""Work that a learner does in few rounds, and that costs nothing in the others."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

Tree = TypeVar("Tree")

_SIGNIFICANT_BITS = 3


def when(wanted: ArrayLike, update: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`update(tree)` if `wanted`, and otherwise `tree`.

    Under `vmap`, a `cond` that differs between runs takes both branches every time. This is a loop of at most one turn,
    which is skipped unless some run wants it.

    >>> [int(when(wanted, lambda x: x + 1, jnp.int32(1))) for wanted in (False, True)]
    [1, 2]
    """

    def turn(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
        return jnp.bool_(False), update(carry[1])

    return lax.while_loop(lambda carry: carry[0], turn, (jnp.asarray(wanted), tree))[1]


def either(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), chosen, otherwise)


def is_due(count: Array, every: int | None) -> Array:
    """Whether `count` is a multiple of `every`, or for None, on a schedule that grows by at most a quarter a step.

    >>> [count for count in range(6, 33) if is_due(jnp.int32(count), None)]
    [6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32]
    """
    if every is not None:
        return count % every == 0
    spare_bits = jnp.maximum(32 - _SIGNIFICANT_BITS - lax.clz(count), 0)
    return count & ((1 << spare_bits) - 1) == 0
