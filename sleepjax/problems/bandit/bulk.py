"""The random parts of many draws at once. Each is, bit for bit, what that draw gives when it is made alone."""

import math
from typing import Any

import numpy as np

from sleepjax.graphs import families
from sleepjax.graphs.base import Family
from sleepjax.graphs.matrices import ALWAYS_DENSE_ARMS
from sleepjax.problems.bandit.losses import Bernoulli, Gaussian, RandomMeans
from sleepjax.problems.resolution import COARSE
from sleepjax.protocol.keys import draw_rng, key_words
from sleepjax.protocol.learner import is_built_in

_STEPPED = 600  # outputs of a generator, above which it is quicker to make each draw's own
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_LOW = 2**32 - 1


class Generators:
    """Stands in for `draw_rng(key, index, part)` at each of `indices`, for one call. Results lead with the draws.

    Making a NumPy generator takes longer than a short run does, so this works out on arrays the two algorithms behind
    it, whose streams NumPy keeps fixed.

    Reference: O'Neill 2014, PCG (XSL RR 128/64), seeded by NumPy's `SeedSequence`.
    """

    def __init__(self, key: Any, indices: np.ndarray, part: int) -> None:
        self.key, self.indices, self.part = key, indices, part

    def each(self) -> Any:
        return (draw_rng(self.key, index, self.part) for index in self.indices.tolist())

    def uniform(self, low: float, high: float, size: int) -> np.ndarray:
        return float(low) + (float(high) - float(low)) * self.random((size,))

    def random(self, shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
        count, whole = math.prod(shape), dtype == np.float64
        outputs = count if whole else -(-count // 2)
        if outputs > _STEPPED:
            return np.array([rng.random(shape, dtype) for rng in self.each()])
        words = self._outputs(outputs)
        bits = words >> 11 if whole else words.astype("<u8", copy=False).view("<u4")[:, :count] >> 8
        return (bits.astype(dtype) * dtype(2.0 ** (-53 if whole else -24))).reshape(-1, *shape)

    def _outputs(self, count: int) -> np.ndarray:
        entropy = np.broadcast_arrays(*np.asarray(key_words(self.key)), self.indices, self.part)
        seed_high, seed_low, stream_high, stream_low = _seeds([one.astype(np.uint32) for one in entropy])
        step = stream_high << 1 | stream_low >> 63, stream_low << 1 | 1
        state, outputs = _advanced(_sum(step, (seed_high, seed_low)), step), []
        for _ in range(count):
            high, low = state = _advanced(state, step)
            folded, turn = high ^ low, high >> 58
            outputs.append(folded >> turn | folded << (-turn & 63))
        return np.stack(outputs, axis=1)


def _seeds(entropy: list[np.ndarray]) -> list[np.ndarray]:
    """The first four 64-bit words of a `SeedSequence` of four 32-bit ones."""
    factor = 0x43B0D7E5

    def hashed(word: np.ndarray, growth: int = 0x931E8875) -> np.ndarray:
        nonlocal factor
        word, factor = word ^ factor, factor * growth & _LOW
        word = word * factor
        return word ^ word >> 16

    pool = list(map(hashed, entropy))
    for source, target in ((one, other) for one in range(4) for other in range(4) if one != other):
        mixed = pool[target] * 0xCA01F9DD - hashed(pool[source]) * 0x4973F715
        pool[target] = mixed ^ mixed >> 16
    factor = 0x8B51F9DD
    halves = [hashed(word, 0x58F38DED).astype(np.uint64) for word in pool * 2]
    return [low | high << 32 for low, high in zip(halves[::2], halves[1::2], strict=True)]


def _sum(one: Any, other: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of 128-bit numbers, each a pair (high, low)."""
    low = one[1] + other[1]
    return one[0] + other[0] + (low < one[1]), low


def _advanced(state: Any, step: Any) -> tuple[np.ndarray, np.ndarray]:
    """state x multiplier + step, in 128 bits."""
    (high, low), (by_high, by_low) = state, divmod(_MULTIPLIER, 2**64)
    a, b, c, d = low >> 32, low & _LOW, by_low >> 32, by_low & _LOW
    middle = a * d + (b * d >> 32)
    carried = a * c + (middle >> 32) + ((b * c + (middle & _LOW)) >> 32)
    return _sum((high * by_low + low * by_high + carried, low * by_low), step)


def stacked_means(losses: Any, first: Any, generators: Generators) -> np.ndarray | None:
    """The drawn means of `Bernoulli` or `Gaussian`; or None, for other losses and means that need a closer look.

    Args:
        first: one of the draws, made alone.
    """
    if type(losses) not in (Bernoulli, Gaussian) or first._names is not None:
        return None
    rule: Any = losses.means
    together = type(rule) is RandomMeans
    try:
        drawn = rule(generators) if together else [np.array(rule(rng)) for rng in generators.each()]
        means = np.asarray(drawn, np.float64)
    except (TypeError, ValueError):
        return None
    limit = COARSE * min(1, float(np.max(getattr(losses, "sd", 1))) or 1) / 2
    low, high = (0, 1) if type(losses) is Bernoulli else (-limit, limit)
    plain = means.shape[1:] == first.means.shape and low <= means.min() <= means.max() <= high
    return means.astype(np.float32) if plain else None


def stacked_graphs(family: Family, size: int, generators: Generators) -> np.ndarray | None:
    """The dense matrices of a small random family of our own; or None, for any other."""
    inner = family.graph if type(family) is families.Stochastic else family
    if type(inner) in (families.ErdosRenyi, families.Geometric) and size**2 <= 2 * _STEPPED:
        return family.matrix(size, generators)  # type: ignore[arg-type]
    if not is_built_in(family) or not is_built_in(inner) or size > ALWAYS_DENSE_ARMS or hasattr(inner, "graph"):
        return None
    return np.array([family.matrix(size, rng) for rng in generators.each()])
