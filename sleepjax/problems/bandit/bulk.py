"""The random parts of many draws at once. Each is, bit for bit, what that draw gives when it is made alone.

Making an instance takes longer than a short run does, mostly for its checks. Here each draw only has its own NumPy
generator, and all else is done once, on stacked arrays.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike

from sleepjax.graphs import families
from sleepjax.graphs.base import Family
from sleepjax.graphs.matrices import ALWAYS_DENSE_ARMS
from sleepjax.problems.bandit.losses import Bernoulli, Gaussian, RandomMeans
from sleepjax.problems.resolution import COARSE
from sleepjax.protocol.learner import is_built_in

_MOST_STACKED_ARMS = 34  # of a graph whose random numbers are held for all draws at once


class Generators:
    """`draw_rng(key, index, part)` for each of `indices`. They start afresh at each use."""

    def __init__(self, key: np.ndarray, indices: np.ndarray, part: int) -> None:
        self.entropy = np.column_stack(np.broadcast_arrays(*key, indices, part)).astype(np.uint32)

    def __iter__(self) -> Iterator[np.random.Generator]:
        return map(np.random.default_rng, self.entropy)

    def random(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
        """Each generator's `random(shape, dtype)`, stacked."""
        numbers = np.empty((len(self.entropy), *shape), dtype)
        for words, row in zip(_seed_sequences(self.entropy), numbers, strict=True):
            rng = np.random.Generator(np.random.PCG64(_Seed(words)))  # type: ignore[arg-type]
            rng.random(dtype=row.dtype, out=row)
        return numbers


class _Seed(ISeedSequence):
    """The four words that a `SeedSequence` would give PCG64."""

    def __init__(self, words: np.ndarray) -> None:
        self.words = words

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> np.ndarray:
        return self.words


def _seed_sequences(entropy: np.ndarray) -> np.ndarray:
    """(draws, 4): `SeedSequence(row).generate_state(4, np.uint64)`, for each row of four 32-bit words.

    NumPy keeps this hash fixed, but applies it to one seed at a time. That would double the time of a sweep of many
    short runs. The generators themselves are NumPy's.
    """
    factor = 0x43B0D7E5

    def hashed(word: np.ndarray, growth: int) -> np.ndarray:
        nonlocal factor
        word = word ^ factor
        factor = factor * growth % 2**32
        word = word * factor
        return word ^ word >> 16

    pool = [hashed(word, 0x931E8875) for word in entropy.T]
    for source, target in itertools.permutations(range(4), 2):
        mixed = pool[target] * 0xCA01F9DD - hashed(pool[source], 0x931E8875) * 0x4973F715
        pool[target] = mixed ^ mixed >> 16
    factor = 0x8B51F9DD
    halves = np.stack([hashed(word, 0x58F38DED) for word in pool * 2], axis=1).astype(np.uint64)
    return np.ascontiguousarray(halves[:, ::2] | halves[:, 1::2] << np.uint64(32))


def stacked_means(losses: Bernoulli | Gaussian, shape: tuple[int, ...], generators: Generators) -> np.ndarray | None:
    """The drawn means of `Bernoulli` or `Gaussian`; or None, if some draw's need the checks of a single instance."""
    rule = losses.means
    try:
        if type(rule) is RandomMeans:
            means = float(rule.low) + (float(rule.high) - float(rule.low)) * generators.random(shape)
        else:
            means = np.asarray([np.array(rule(rng)) for rng in generators], np.float64)
    except (TypeError, ValueError):
        return None
    low, high = 0.0, 1.0
    if isinstance(losses, Gaussian):  # Larger means must be checked for what float32 makes of their gaps.
        high = COARSE * min(1, float(np.max(losses.sd)) or 1) / 2
        low = -high
    is_safe = means.shape[1:] == shape and low <= means.min() <= means.max() <= high
    return means.astype(np.float32) if is_safe else None


def stacked_graphs(family: Family, size: int, generators: Generators) -> np.ndarray | None:
    """The dense matrices of a small built-in random family; or None, for any other."""
    inner = family.graph if type(family) is families.Stochastic else family
    if type(inner) in (families.ErdosRenyi, families.Geometric) and size <= _MOST_STACKED_ARMS:
        # These call `rng.random` once, and work on a stack of its results as on one.
        return family.matrix(size, generators)  # type: ignore[arg-type]
    if not is_built_in(family) or not is_built_in(inner) or size > ALWAYS_DENSE_ARMS or hasattr(inner, "graph"):
        return None
    return np.array([family.matrix(size, rng) for rng in generators])
