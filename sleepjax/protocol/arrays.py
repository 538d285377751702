"""Reading and changing one row of an array, and flags as bits."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import materialize


def arms(count: int) -> Array:
    """The arms' numbers, from 0 to `count` - 1."""
    return jnp.arange(count, dtype=jnp.int32)


def take(tree: Any, index: Any, axis: int = 0) -> Any:
    """Row `index` of each array in `tree`. An index out of range, such as -1, reads the nearest row."""
    return jax.tree.map(
        lambda array: lax.dynamic_index_in_dim(array, index, axis, keepdims=False, allow_negative_indices=False), tree
    )


def row_mask(array: Array, index: Array) -> Array:
    """True in row `index`, shaped to broadcast against `array`."""
    return lax.expand_dims(arms(len(array)) == index, range(1, array.ndim))


def one_hot_row(array: Array, index: Array, row: Array) -> Array:
    """An array shaped like `array` that is `row` at `index` and 0 elsewhere."""
    mask = row_mask(array, index)
    if row.ndim and len(array) > 1:
        row = materialize(row)
    return jnp.where(mask, row[None], 0)


def put(array: Array, index: Array, row: ArrayLike) -> Array:
    """`array` with row `index` replaced. An index of -1 changes nothing."""
    row = jnp.asarray(row).astype(array.dtype)
    return array.at[index].set(row, mode="drop", wrap_negative_indices=False)


def add_at(array: Array, index: Array, amount: ArrayLike) -> Array:
    """`array` with `amount` added to row `index`. An index of -1 changes nothing."""
    amount = jnp.asarray(amount).astype(array.dtype)
    return array.at[index].add(amount, mode="drop", wrap_negative_indices=False)


def pack(flags: Any) -> Any:
    """NumPy or JAX flags along the last axis as bits, which are cheaper to fetch. Flag j is in word j % words."""
    numpy = flags.__array_namespace__()
    *leading, count = flags.shape
    words = -(-count // 32)
    rows = numpy.pad(flags, [(0, 0)] * len(leading) + [(0, -count % words)]).reshape(*leading, -1, words)
    places = numpy.arange(rows.shape[-2], dtype="uint32").reshape(*[1] * len(leading), -1, 1)
    return (rows.astype("uint32") << places).sum(-2, dtype="uint32")


def unpack(words: Array, count: int) -> Array:
    """The vector of `count` flags that `pack` made into `words`.

    >>> unpack(pack(jnp.array([True, False, True])), 3).tolist()
    [True, False, True]
    """
    places = jnp.arange(-(-count // len(words)), dtype=jnp.uint32)
    return ((words[None, :] >> places[:, None]) & 1 == 1).ravel()[:count]
