"""Makes a sweep's instances on the host, a few draws at a time, so that memory does not grow with their number."""

import contextlib
import hashlib
import math
import weakref
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sleepjax.compiler.primitives import SMALL
from sleepjax.engine.traced import Shapes
from sleepjax.errors import InputError
from sleepjax.hashing import hash_of, without_addresses
from sleepjax.protocol.problem import Instance, InstanceSource
from sleepjax.protocol.pytrees import flatten

HELD_BYTES = 2**27  # of new arrays, in the draws that are made together
# Multiples of most tiles' widths. A CPU starts on a few draws while more are made; an accelerator needs many at once.
_HELD_DRAWS = {"cpu": 3 * 2**11, "other": 3 * 2**18}
_HELD_INSTANCES = 2**22  # over all worlds
_LARGE = {"cpu": 2**16, "other": 2**22}  # bytes. Runs that differ in a larger array get their own tiles.
# Parts of an instance that the rest implies or holds. Checksums leave them out, so that other releases' results merge.
_DERIVED = ("analysis", "subsets", "unnested", "self_loops", "hidden_arm", "included_prices")


class Draws(NamedTuple):
    """One world's instances in some draws, which have the same shapes and the very same large arrays.

    Attributes:
        places: where those draws are in the list that was asked for.
        leaves: each with a first axis over the draws if it is `stacked`, and otherwise common to them.
        large: the identities of the large arrays.
        checksums: (draws,), if they were asked for.
    """

    places: np.ndarray
    shapes: Shapes
    leaves: list[np.ndarray]
    stacked: list[bool]
    large: tuple[int, ...]
    checksums: np.ndarray | None = None

    def rows_of(self, index: int, rows: np.ndarray) -> np.ndarray:
        """Leaf number `index` in each of the draws at `rows`."""
        leaf = self.leaves[index]
        return leaf[rows] if self.stacked[index] else leaf[None].repeat(len(rows), 0)


class Drawer:
    """Draws the instances of `envs` for one call.

    Attributes:
        first: each environment's instance in draw 0.
        varying: for each, the places of the small leaves that differ between draws, however few are asked for.
        large_redraws: for each, whether a large array is new in every draw.
        redrawn: the bytes that are new in one draw of them all.
        at_once: how many draws are made together.
    """

    def __init__(self, envs: list[InstanceSource], key: np.ndarray, analyse: bool, count: int, platform: str) -> None:
        kind = "cpu" if platform == "cpu" else "other"
        self.envs, self.key, self.analyse, self._large = envs, key, analyse, _LARGE[kind]
        self._hashes: dict[int, tuple[weakref.ref[np.ndarray], np.ndarray]] = {}
        for env in envs:
            env.forget_user_code()
        self._known = [[env.make_instance(key, index, analyse) for index in range(min(count, 2))] for env in envs]
        self.first = [known[0] for known in self._known]
        new = [_new_arrays(known[0], known[-1]) for known in self._known]
        self.varying = [self._varying(env, known) for env, known in zip(envs, self._known, strict=True)]
        self.large_redraws = [max(sizes.values(), default=0) > self._large for sizes in new]
        self.redrawn = sum({name: size for sizes in new for name, size in sizes.items()}.values())
        limit = min(HELD_BYTES // max(self.redrawn, 1), _HELD_DRAWS[kind], _HELD_INSTANCES // len(envs))
        self.at_once = 1 if all(self.large_redraws) or limit < 3 else 3 * 2 ** int(math.log2(limit // 3))

    def _varying(self, env: InstanceSource, known: list[Instance]) -> set[int]:
        shapes, first = Shapes.split(known[0])
        small = [np.size(leaf) <= SMALL for leaf in first]
        if len(known) == 1 and all(small):
            with contextlib.suppress(Exception):  # Nobody has asked for this draw.
                known = [*known, env.make_instance(self.key, 1, self.analyse)]
        other_shapes, other = Shapes.split(known[-1])
        pairs = zip(first, other, small, strict=True) if other_shapes == shapes else ()
        return {place for place, (old, new, is_small) in enumerate(pairs) if is_small and old is not new}

    def draw(self, indices: Sequence[int], checked: bool, analyse: bool = True) -> Iterator[list[list[Draws]]]:
        """For `at_once` of `indices` at a time, each world's draws. They have checksums if they are to be `checked`."""
        for start in range(0, len(indices), self.at_once):
            some = as_array(indices[start : start + self.at_once])
            arrays: dict[int, Any] = {}
            worlds: list[list[Draws]] = [[] for _ in self.envs]
            for world, found in enumerate(worlds):
                for draws in self._of_world(world, some, analyse and self.analyse, arrays):
                    checksums = self._checksums(world, some[draws.places], draws) if checked else None
                    found.append(draws._replace(places=start + draws.places, checksums=checksums))
            yield worlds

    def checksum(self, indices: Sequence[int]) -> str:
        return checksum_text(sum(map(checksum_of, self.draw(indices, checked=True, analyse=False))))

    def _of_world(self, world: int, indices: np.ndarray, analyse: bool, arrays: dict[int, Any]) -> Iterator[Draws]:
        """`arrays` keeps each leaf beside its NumPy form, so that worlds that share the one share the other."""
        env, known = self.envs[world], self._known[world]

        def as_numpy(leaf: object) -> np.ndarray:
            return arrays.setdefault(id(leaf), (leaf, np.asarray(leaf)))[1]

        def draws(places: Sequence[int] | np.ndarray, shapes: Shapes, leaves: list[np.ndarray]) -> Draws:
            stacked = [leaf.ndim > len(shape) for leaf, (shape, _) in zip(leaves, shapes.leaves, strict=True)]
            large = (
                id(one) for one, each in zip(leaves, stacked, strict=True) if not each and one.nbytes > self._large
            )
            return Draws(np.asarray(places), shapes, leaves, stacked, tuple(large))

        in_bulk = getattr(env, "make_instances", None) if len(indices) > 1 and not self.large_redraws[world] else None
        if in_bulk and (stack := in_bulk(self.key, indices, self.analyse)) is not None:
            yield draws(np.arange(len(indices)), Shapes.split(known[0])[0], list(map(as_numpy, flatten(stack)[0])))
            return
        alike: dict[tuple[Shapes, tuple[int, ...]], dict[int, list[np.ndarray]]] = {}
        for place, index in enumerate(indices.tolist()):
            instance = known[index] if index < len(known) else env.make_instance(self.key, index, analyse)
            arrays[id(instance)] = instance  # Worlds share a table for as long as some instance holds it.
            shapes, leaves = Shapes.split(instance)
            large = tuple(id(leaf) for leaf in leaves if getattr(leaf, "nbytes", 0) > self._large)
            alike.setdefault((shapes, large), {})[place] = leaves
        for (shapes, _), rows in alike.items():
            columns = zip(*rows.values(), strict=True)
            leaves = [as_numpy(one[0]) if len(set(map(id, one))) == 1 else np.array(one) for one in columns]
            yield draws(list(rows), shapes, leaves)

    def _checksums(self, world: int, indices: np.ndarray, draws: Draws) -> np.ndarray:
        """64 bits for each draw, which depend on its number and its instance but not on how draws were put together.

        Saved results hold these, and the names of an instance's classes and fields are part of them.
        """
        instance = draws.shapes.tree.unflatten(draws.leaves)
        parts, tree = flatten({name: part for name, part in vars(instance).items() if name not in _DERIVED})
        stacked = {id(leaf) for leaf, each in zip(draws.leaves, draws.stacked, strict=True) if each}
        arrays = [part for part in parts if isinstance(part, np.ndarray)]
        shapes = [(one.shape[id(one) in stacked :], one.dtype.str) for one in arrays]
        outline = repr((world, tree, shapes, [part for part in parts if not isinstance(part, np.ndarray)]))
        sums = indices.astype(np.uint64) + np.uint64(int(hash_of(without_addresses(outline))[:16], 16))
        for array in arrays:
            sums = _scrambled(_scrambled(sums) + (_of_rows(array) if id(array) in stacked else self._of_common(array)))
        return sums

    def _of_common(self, array: np.ndarray) -> np.ndarray:
        if id(array) not in self._hashes or self._hashes[id(array)][0]() is not array:
            self._hashes[id(array)] = weakref.ref(array), _of_rows(array[None])
        return self._hashes[id(array)][1]


def as_array(indices: Sequence[int], places: np.ndarray | None = None) -> np.ndarray:
    """All of `indices`, or those at `places`."""
    places = np.arange(len(indices)) if places is None else places
    if isinstance(indices, range):
        return (indices.start + places).astype(np.int32)
    return np.array([indices[place] for place in places.tolist()], np.int32)


def block_of(draws: Sequence[int], seeds: Sequence[int], index: int, count: int) -> tuple[Sequence[int], Sequence[int]]:
    """Block `index`, in reading order, of the most even cut of draws x seeds into `count` blocks."""
    cuts = [(rows, count // rows) for rows in range(min(count, len(draws)), 0, -1) if count % rows == 0]
    cuts = [cut for cut in cuts if cut[1] <= len(seeds)]
    if not cuts:
        raise InputError(
            f"{len(draws)} draws x {len(seeds)} seeds cannot be cut into {count} shards. The number of shards must be "
            "a number no greater than the draws times one no greater than the seeds."
        )
    rows, columns = min(cuts, key=lambda cut: math.ceil(len(draws) / cut[0]) * math.ceil(len(seeds) / cut[1]))

    def part(indices: Sequence[int], number: int, parts: int) -> Sequence[int]:
        return indices[len(indices) * number // parts : len(indices) * (number + 1) // parts]

    return part(draws, index // columns, rows), part(seeds, index % columns, columns)


def checksum_of(worlds: list[list[Draws]]) -> int:
    """The sum of the draws' checksums, so that the parts of a sweep add up to the whole."""
    return sum(int(draws.checksums.sum()) for world in worlds for draws in world if draws.checksums is not None)


def checksum_text(checksum: int) -> str:
    return f"{checksum % 2**64:016x}"


def _new_arrays(one: Instance, other: Instance) -> dict[int, int]:
    """The size of each array of `other` that is not one of `one`'s, by its identity."""
    old = set(map(id, flatten(one)[0]))
    return {id(leaf): getattr(leaf, "nbytes", 8) for leaf in flatten(other)[0] if id(leaf) not in old}


def _of_rows(table: np.ndarray) -> np.ndarray:
    """64 bits for each row: of a large one's SHA-256, or the sum of a small one's words times fixed random numbers."""
    if table[0].nbytes > _LARGE["cpu"]:
        return np.array([int(hash_of(row)[:16], 16) for row in table], np.uint64)
    rows = np.ascontiguousarray(table).reshape(len(table), table[0].size).view(np.uint8)
    words = rows if rows.shape[1] % 4 else rows.view(np.uint32)
    return np.einsum("ij,j->i", words, _weights()[: words.shape[1]], dtype=np.uint64)


@cache
def _weights() -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(b"sleepjax").digest(8 * _LARGE["cpu"]), "<u8")


def _scrambled(words: np.ndarray) -> np.ndarray:
    return (words ^ (words >> np.uint64(32))) * (_weights()[0] | np.uint64(1))
