"""Reading and changing one row of an array, in the way that is fastest for its size."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Tree = TypeVar("Tree")

# Up to this many numbers a run, one vector pass over a whole array beats addressing a row of it in each run.
SMALL = 512


def once(tree: Tree) -> Tree:
    """`tree`, computed once and stored. On a CPU the compiler would repeat its arithmetic in every place of use."""
    return lax.optimization_barrier(tree) if jax.default_backend() == "cpu" else tree


def arms(count: int) -> Array:
    return jnp.arange(count, dtype=jnp.int32)


def take(tree: Any, index: Any) -> Any:
    """Row `index` of each array in `tree`. An index out of range, such as -1, reads the nearest row."""
    return jax.tree.map(
        lambda array: lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False), tree
    )


def row_mask(array: Array, index: Array) -> Array:
    """True in row `index`, shaped to broadcast against `array`."""
    return lax.expand_dims(arms(len(array)) == index, range(1, array.ndim))


def put(array: Array, index: Array, row: Any) -> Array:
    """`array` with row `index` replaced. An index of -1 changes nothing."""
    row = jnp.asarray(row).astype(array.dtype)
    if array.size <= SMALL:
        return jnp.where(row_mask(array, index), row[None], array)
    return array.at[index].set(row, mode="drop", wrap_negative_indices=False)


def add_at(array: Array, index: Array, amount: Any) -> Array:
    """`array` with `amount` added to row `index`. An index of -1 changes nothing."""
    amount = jnp.asarray(amount).astype(array.dtype)
    if array.size <= SMALL:
        return array + jnp.where(row_mask(array, index), amount[None], 0)
    return array.at[index].add(amount, mode="drop", wrap_negative_indices=False)
