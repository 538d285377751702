"""Choosing an arm: the lowest score with ties broken at random, or a draw in proportion to weights.

Both are exact and spend one random number. Long vectors are folded into columns, and a column is chosen before a place
in it, so that all the work on K arms is a few vector passes.
"""

from collections.abc import Callable
from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import SMALL, materialize, materialize_always
from sleepjax.protocol.arrays import arms, take

_WORD = 32  # ties are marked in the bits of one word for each column
_CHAIN = 16  # the longest running total that is written out term by term


def lowest(scores: Array, chance: Array, allowed: ArrayLike = True) -> Array:
    """The allowed index with the lowest score, each tied one being equally likely.

    Args:
        chance: a uniform number in [0, 1).
        allowed: a mask of the candidates. With none, the result is arbitrary.

    >>> [int(lowest(jnp.array([3.0, 1.0, 1.0]), jnp.float32(chance))) for chance in (0.2, 0.7)]
    [1, 2]
    """
    if len(scores) > SMALL:
        return _lowest_of_many(scores.astype(jnp.float32), chance, allowed)
    scores = materialize_always(jnp.where(allowed, scores.astype(jnp.float32), jnp.inf))
    return _find_flag((scores <= scores.min()) & allowed, partial(_uniform_below, chance), _pack)


def any_flagged(flags: Array, chance: Array) -> Array:
    """The index of one of the set flags, each being equally likely."""
    return _find_flag(flags, partial(_uniform_below, chance), _pack_in_rows)


def nth_flagged(flags: Array, rank: Array) -> Array:
    """The index of flag number `rank`, counting from 0 in some fixed order."""
    return _find_flag(flags, lambda _: rank, _pack_in_rows)


def pick_item(counts: Array, chance: Array) -> tuple[Array, Array]:
    """One of `counts.sum()` items, each being equally likely: its group, and its rank in the group."""
    return _locate(counts, partial(_uniform_below, chance))[:2]


def sample(weights: Array, chance: Array) -> Array:
    """An index drawn in proportion to `weights`, which need not sum to 1. A weight of 0 is never drawn.

    Args:
        chance: a uniform number in [0, 1).

    >>> [int(sample(jnp.array([1.0, 0.0, 3.0]), jnp.float32(chance))) for chance in (0.2, 0.3)]
    [0, 2]
    """
    return sample_and_sum(weights, chance)[0]


def sample_and_sum(weights: Array, chance: Array) -> tuple[Array, Array]:
    """`sample`, and the sum of the weights, which it finds on the way."""
    index, _, total = _locate(weights.astype(jnp.float32), lambda total: chance * total)
    return index, total


def in_columns(weights: Array) -> Array:
    """`weights` and some zeros, as the matrix that `sample` walks: first across the columns, then down one."""
    return fold(weights, _CHAIN, 0, most_columns=_CHAIN if len(weights) <= _CHAIN**2 else None)


def _uniform_below(chance: Array, count: Array) -> Array:
    """A uniform integer below `count`."""
    count = count.astype(jnp.int32)
    return jnp.minimum((chance * count.astype(jnp.float32)).astype(jnp.int32), count - 1)


def fold(vector: Array, most_rows: int, padding: float, most_columns: int | None = None) -> Array:
    """`vector` as a matrix of at most `most_rows` rows, without padding if some such matrix is nearly as tall."""
    size = len(vector)
    fewest = -(-size // most_rows)
    most = min(2 * fewest, most_columns or size)
    columns = next((count for count in range(fewest, most + 1) if size % count == 0), fewest)
    return jnp.pad(vector, (0, -size % columns), constant_values=padding).reshape(-1, columns)


def _find_flag(flags: Array, target_of: Callable[[Array], Array], pack: Callable[[Array], Array]) -> Array:
    """The index of flag number `target_of(how many are set)`."""
    if len(flags) <= _WORD:
        word = _pack(flags)
        return _nth_bit(word, target_of(lax.population_count(word)), len(flags))
    flags = fold(flags, _WORD, False)
    return _find_bit(pack(flags), len(flags), target_of)


def _find_bit(words: Array, rows: int, target_of: Callable[[Array], Array]) -> Array:
    """`_find_flag` for flags that are packed into a word for each column."""
    column, rank, _ = materialize(_locate(lax.population_count(words).astype(jnp.int32), target_of))
    return _nth_bit(take(words, column), rank, rows) * len(words) + column


def _rows(vector: Array, most_rows: int, padding: float) -> list[Array]:
    """`fold` for a long vector, as slices of it: a CPU does not vectorise work along an axis that it has to pad."""
    size = len(vector)
    columns = -(-size // (most_rows * _WORD)) * _WORD
    *whole, last = (lax.slice(vector, [start], [min(start + columns, size)]) for start in range(0, size, columns))
    return [*whole, materialize(jnp.pad(last, (0, columns - len(last)), constant_values=padding))]


def _lowest_of_many(scores: Array, chance: Array, allowed: ArrayLike) -> Array:
    scores = materialize_always(jnp.where(allowed, jnp.minimum(scores, jnp.finfo(jnp.float32).max), jnp.inf))
    rows = _rows(scores, _WORD, jnp.inf)
    # `jnp.minimum` would propagate NaN, which doubles the cost.
    least = materialize(reduce(lambda a, b: jnp.where(a < b, a, b), rows)).min()
    tie_bits = (jnp.where(row <= least, jnp.uint32(1 << bit), 0) for bit, row in enumerate(rows))
    words = materialize(reduce(jnp.add, tie_bits))
    return jnp.minimum(_find_bit(words, len(rows), partial(_uniform_below, chance)), len(scores) - 1)


def _pack(flags: Array) -> Array:
    """A word for each column, with a bit for each row."""
    bits = jnp.where(flags, jnp.uint32(1) << lax.broadcasted_iota(jnp.uint32, flags.shape, 0), 0)
    return materialize(bits.sum(0, dtype=jnp.uint32))


def _pack_in_rows(flags: Array) -> Array:
    """`_pack` in two sums over long rows, which vectorises when the runs are on the first axis and columns are few."""
    rows, columns = flags.shape
    bits = materialize(jnp.where(flags.ravel(), np.uint32(1) << np.arange(flags.size, dtype=np.uint32) // columns, 0))
    parts = max(count for count in range(1, 9) if rows % count == 0)
    partial_words = materialize(bits.reshape(parts, -1).sum(0, dtype=jnp.uint32))
    return materialize(partial_words.reshape(-1, columns).sum(0, dtype=jnp.uint32))


def _nth_bit(word: Array, rank: Array, length: int) -> Array:
    """The place of set bit number `rank`, by bisection."""
    place = jnp.int32(0)
    for span in (16, 8, 4, 2, 1):
        if span < length:
            lower_half = (word >> place.astype(jnp.uint32)) & ((1 << span) - 1)
            skipped = lax.population_count(lower_half).astype(jnp.int32)
            place = jnp.where(rank >= skipped, place + span, place)
            rank = jnp.where(rank >= skipped, rank - skipped, rank)
    return place


def _locate(weights: Array, target_of: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """Lay the weights end to end, and find the point `target_of(total)`.

    Returns:
        The index of the weight that holds the point, the point's offset within that weight, and the total.
    """
    if len(weights) > _CHAIN:
        return _locate_by_column(weights, target_of)
    total = weights.sum(dtype=weights.dtype)
    target = target_of(total)
    index, start = jnp.int32(0), jnp.zeros_like(target)
    for place, weight in enumerate(weights):
        end = start + weight
        index = jnp.where((start <= target) & (end > start), place, index)
        start = end
    return index, target - jnp.where(arms(len(weights)) < index, weights, 0).sum(dtype=weights.dtype), total


def _locate_by_column(weights: Array, target_of: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """`_locate` for a long vector: fold it into a matrix, and find the column and then the row."""
    sliced = len(weights) > SMALL
    if sliced:
        rows = _rows(weights, _CHAIN, 0)
        totals = materialize(reduce(jnp.add, rows))
    else:
        folded = in_columns(weights)
        totals = folded.sum(0, dtype=weights.dtype)
    column, rest, total = _locate(totals, target_of)
    if weights.dtype == jnp.float32:  # a rest rounded to 0 would fall on the first row, however light that is
        rest = jnp.maximum(rest, (target_of(total) - rest) * 2.0**-25)
    if sliced:
        within = weights.at[column + len(totals) * arms(len(rows))].get(mode="fill", fill_value=0)
    else:
        within = take(folded, column, axis=1)
    row, offset, _ = _locate(within, lambda _: rest)
    return row * len(totals) + column, offset, total
