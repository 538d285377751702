"""A blueprint compiled for a tile of runs, on one device or with a tile on each of several."""

import functools
import gc
import threading
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sleepjax.engine.batching.lanes import Lanes
from sleepjax.engine.core.blueprint import Blueprint
from sleepjax.engine.core.run import Pace
from sleepjax.engine.sweeps.machine import short_of_mappings

_SMALL_LOOP = 64  # numbers in a tile, below which XLA may compile the whole loop as one kernel
_LARGE = 2**20  # bytes
_placed: weakref.WeakValueDictionary[Any, jax.Array] = weakref.WeakValueDictionary()
_placing = threading.Lock()


class Layout(NamedTuple):
    """All that a compiled program depends on."""

    blueprint: Blueprint
    lanes: Lanes
    shared: tuple[bool, ...]  # for each input, whether the tile's runs have one copy between them
    slots: int  # checkpoints read in one call
    pace: Pace

    def input_axes(self) -> list[int | None]:
        pairs = zip(self.blueprint.inputs, self.shared, strict=True)
        return [None if shared else self.lanes.axis(one.shape) for one, shared in pairs]

    def widened(self, one: Any, axis: int | None) -> jax.ShapeDtypeStruct:
        shapes = {None: one.shape, 0: (self.lanes.width, *one.shape), -1: (*one.shape, self.lanes.width)}
        return jax.ShapeDtypeStruct(shapes[axis], one.dtype)

    def arguments(self) -> tuple[Any, Any, Any]:
        """The shapes of a tile's inputs, carry and stops."""
        inputs = list(map(self.widened, self.blueprint.inputs, self.input_axes()))
        carry = [self.widened(one, self.lanes.axis(one.shape)) for one in self.blueprint.carry]
        return inputs, carry, jax.ShapeDtypeStruct((self.slots + 1,), np.int32)

    def function(self) -> Any:
        """`Blueprint.advance` for a whole tile."""
        advance = functools.partial(self.blueprint.advance, pace=self.pace)
        return self.lanes.map(advance, (self.input_axes(), self.lanes.axes(self.blueprint.carry), None))


def _cpu_options(numbers: int) -> dict[str, Any]:
    """Compiler settings that keep a tile in one core's widest vectors. None of them changes the arithmetic's rules."""
    # Tiles already fill the cores. Some versions drop `once` before it has had its effect, unless told not to, but
    # then abort on a very small loop that they make into one kernel, be it a narrow tile's or one inside a learner.
    keeping_once = ["cse_barrier_expander", "small-while-loop-hoisting"]
    passes = ["cpu-parallel-task-assigner"] + keeping_once * (numbers >= _SMALL_LOOP)
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_disable_hlo_passes": ",".join(passes),
    }


class Program:
    """Traced when it is made, and compiled by the first thread that calls it.

    Attributes:
        rate: the rounds a second of its last call, from which the next chunk's length is chosen.
    """

    def __init__(self, layout: Layout, devices: tuple[Any, ...]) -> None:
        if short_of_mappings():
            program_of.cache_clear()
            gc.collect()
        self.layout, self.devices, self.rate = layout, devices, 0.0
        function, (inputs, carry, stops) = layout.function(), layout.arguments()
        if len(devices) == 1:
            self._sharding: Any = jax.sharding.make_single_device_sharding(devices[0])
        else:
            mesh, tiles = Mesh(np.array(devices), ("tile",)), PartitionSpec("tile")
            self._sharding = NamedSharding(mesh, tiles)
            function = jax.shard_map(
                functools.partial(_on_own_tile, function),
                mesh=mesh,
                in_specs=(tiles, tiles, PartitionSpec()),
                out_specs=tiles,
                check_vma=False,
            )
        stack = (len(devices),) if len(devices) > 1 else ()
        placed = jax.tree.map(
            lambda one: jax.ShapeDtypeStruct(stack + one.shape, one.dtype, sharding=self._sharding), (inputs, carry)
        )
        self._lowered = jax.jit(function).lower(*placed, stops)
        self._compiled: Any = None
        self._lock = threading.Lock()

    def compile(self) -> Any:
        with self._lock:
            if self._compiled is None and self.devices[0].platform == "cpu":
                try:
                    self._compiled = self._lowered.compile(
                        _cpu_options(self.layout.lanes.width * self.layout.blueprint.work)
                    )
                except jax.errors.JaxRuntimeError:  # The settings are only for speed, and a new XLA may not know them.
                    self._compiled = self._lowered.compile()
            elif self._compiled is None:
                self._compiled = self._lowered.compile()
            return self._compiled

    def place(self, tiles: list[list[np.ndarray]]) -> list[jax.Array]:
        """Each tile's arrays on its own device. Spare devices repeat the last tile."""
        if len(self.devices) == 1 and all(array.nbytes <= _LARGE for array in tiles[0]):
            return jax.device_put(tiles[0], self._sharding)
        tiles = tiles + tiles[-1:] * (len(self.devices) - len(tiles))
        return [
            self._place_large(parts) if parts[0].nbytes > _LARGE else self._place(parts)
            for parts in zip(*tiles, strict=True)
        ]

    def _place(self, parts: tuple[np.ndarray, ...]) -> jax.Array:
        if len(self.devices) == 1:
            return jax.device_put(parts[0], self._sharding)
        placed = [jax.device_put(part[None], device) for part, device in zip(parts, self.devices, strict=True)]
        return jax.make_array_from_single_device_arrays((len(parts), *parts[0].shape), self._sharding, placed)

    def _place_large(self, parts: tuple[np.ndarray, ...]) -> jax.Array:
        """Tiles that run at the same time share one copy of a data set or graph, however many cores there are."""
        with _placing:
            name = (*map(id, parts), self.devices)
            placed = _placed.get(name)
            if placed is None:
                placed = _placed[name] = self._place(parts)
                weakref.finalize(placed, lambda _: None, parts)  # holds the originals, so that their ids stay theirs
            return placed

    def empty_carry(self) -> list[np.ndarray]:
        return [np.zeros(one.shape, one.dtype) for one in self.layout.arguments()[1]]

    def fetch(self, array: jax.Array) -> np.ndarray:
        """An output on the host, with the tiles first."""
        return np.asarray(array) if len(self.devices) > 1 else np.asarray(array)[None]


program_of = functools.lru_cache(maxsize=256)(Program)


def _on_own_tile(function: Any, inputs: Any, carry: Any, stops: Any) -> Any:
    inputs, carry = jax.tree.map(lambda array: array[0], (inputs, carry))
    return jax.tree.map(lambda array: array[None], function(inputs, carry, stops))
