"""A run compiled for a tile, on one device or with a tile on each of several."""

import functools
import gc
import math
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sleepjax.compiler.compiling import Executable, compiler_options
from sleepjax.compiler.lanes import Lanes
from sleepjax.engine.ledger import fault_code, is_spoiled
from sleepjax.engine.loop import advance
from sleepjax.engine.traced import Computation, size_in_bytes
from sleepjax.machine import short_of_mappings, usable_cores
from sleepjax.protocol.arrays import take
from sleepjax.protocol.problem import Cause

MAX_SLOTS = 256  # checkpoints read in one call
_CHUNK_SECONDS = 0.25
_CHUNK_OVERHEADS = 5  # Every call starts the run's `init` again, so a chunk lasts at least this many of the quickest.
_FIRST_CHUNK_NUMBERS = 2**21  # rounds x width x work of a first chunk: short for any learner
_LARGE = 2**20  # bytes
_WORTH_A_KERNEL = 2**25  # bytes; moving fewer to or from an accelerator is quicker than compiling a kernel
_placed: weakref.WeakValueDictionary[Any, jax.Array] = weakref.WeakValueDictionary()
_placing = threading.Lock()


class Program:
    """Plays one chunk of a tile's rounds.

    Args:
        shared: for each input, whether the tile's runs have one copy between them.
        slots: the checkpoints that one call can read.
        unroll: the rounds in a turn of its loop.

    Attributes:
        executable: `_chunk`, as a function of the arguments after `unroll`.
    """

    def __init__(
        self, code: Computation, lanes: Lanes, shared: tuple[bool, ...], slots: int, unroll: int, devices: Any
    ) -> None:
        self.code, self.lanes, self.slots, self.unroll, self.devices = code, lanes, slots, unroll, devices
        self.shared = shared
        self._rate, self._quickest, self._numbers = 0.0, math.inf, lanes.width * code.size.work
        self._stack: tuple[int, ...] = (len(devices),) if len(devices) > 1 else ()
        self._sharding: Any = jax.sharding.make_single_device_sharding(devices[0])
        if self._stack:
            self._sharding = NamedSharding(Mesh(np.array(devices), ("tile",)), PartitionSpec("tile"))
        axes = [None if common else lanes.axis(one.shape) for one, common in zip(code.inputs, shared, strict=True)]
        in_axes = axes, lanes.axes(code.carry), None, None
        inputs, self._carry = jax.tree.map(self._widened, (code.inputs, code.carry), in_axes[:2])
        arguments = inputs, self._carry, jax.ShapeDtypeStruct((slots + 1,), np.int32), np.int32(0)
        function = jax.jit(self._on_tiles(self._mapped(functools.partial(_chunk, code, unroll), in_axes)))
        name = code.name and repr((code.name, lanes, shared, slots, unroll))
        options = compiler_options(devices[0].platform, self._numbers)
        self.executable = Executable(name, lambda: function.lower(*arguments), devices, options)

    def _mapped(self, chunk: Any, in_axes: Any) -> Any:
        """`chunk` for a tile. What runs of one seed carry alike, such as a data set's row, is computed once."""

        def tile(inputs: Any, carry: Any, *rest: Any) -> Any:
            axes, differs = in_axes[1], self.code.carry_that_differs([not common for common in self.shared])
            carry = [one if own else take(one, 0, axis) for one, own, axis in zip(carry, differs, axes, strict=True)]
            axes = [axis if own else None for axis, own in zip(axes, differs, strict=True)]
            return self.lanes.map(chunk, (in_axes[0], axes, *in_axes[2:]))(inputs, carry, *rest)

        return tile if self.lanes.one_seed else self.lanes.map(chunk, in_axes)

    def _widened(self, one: Any, axis: int | None) -> jax.ShapeDtypeStruct:
        shapes = {None: one.shape, 0: (self.lanes.width, *one.shape), -1: (*one.shape, self.lanes.width)}
        return jax.ShapeDtypeStruct(self._stack + shapes[axis], one.dtype, sharding=self._sharding)

    def _on_tiles(self, tile: Any) -> Any:
        def own_tile(inputs: Any, carry: Any, *rest: Any) -> Any:
            outputs = tile(*jax.tree.map(lambda array: array[0], (inputs, carry)), *rest)
            return jax.tree.map(lambda array: array[None], outputs)

        if not self._stack:
            return tile
        each, same = PartitionSpec("tile"), PartitionSpec()
        specs: Any = {"in_specs": (each, each, same, same), "out_specs": each}
        return jax.shard_map(own_tile, mesh=self._sharding.mesh, check_vma=False, **specs)

    def next_stop(self, t: int, times: np.ndarray) -> int:
        """Where the chunk that follows round `t` ends. It splits no turn, which would change the rounding."""
        rounds = math.ceil(self._rate * self._chunk_seconds) if self._rate else _FIRST_CHUNK_NUMBERS // self._numbers
        ahead = times[np.searchsorted(times, t, side="right") :][: self.slots]
        stop = min(t + max(self.unroll, rounds), int(ahead[-1]))
        return stop - (stop - int(ahead[ahead <= stop].max(initial=t))) % self.unroll

    @property
    def _chunk_seconds(self) -> float:
        return max(_CHUNK_SECONDS, _CHUNK_OVERHEADS * self._quickest)

    def took(self, rounds: int, seconds: float) -> None:
        """Note a call's time. A short chunk is mostly overhead, so it says little of a program known to be faster."""
        self._quickest = min(self._quickest, seconds)
        self._rate = max(rounds / seconds, 0 if seconds > self._chunk_seconds / 2 else self._rate)

    def place(self, tiles: list[Any]) -> Any:
        """Each tile's pytree of arrays on its own device. Spare devices repeat the last tile."""
        if not self._stack and all(array.nbytes <= _LARGE for array in jax.tree.leaves(tiles[0])):
            return self._sent(tiles[0])
        return jax.tree.map(self._place_once, *tiles, *tiles[-1:] * (len(self.devices) - len(tiles)))

    def _place(self, parts: tuple[np.ndarray, ...]) -> jax.Array:
        if not self._stack:
            return jax.device_put(parts[0], self._sharding)
        placed = [jax.device_put(part[None], device) for part, device in zip(parts, self.devices, strict=True)]
        return jax.make_array_from_single_device_arrays((len(parts), *parts[0].shape), self._sharding, placed)

    def _place_once(self, *parts: np.ndarray) -> jax.Array:
        """Tiles that run at the same time share one copy of a data set or graph, however many cores there are."""
        if parts[0].nbytes <= _LARGE:
            return self._place(parts) if self._stack else self._sent(parts[0])
        with _placing:
            name = (*map(id, parts), self.devices)
            placed = _placed.get(name)
            if placed is None:
                placed = _placed[name] = self._place(parts)
                weakref.finalize(placed, lambda _: None, parts)  # holds the originals, so that their ids stay theirs
            return placed

    def first_carry(self, fills: list[Any]) -> list[jax.Array]:
        """For round 0, which works out the arrays that have no fill. An accelerator makes a large carry itself."""
        pairs = [(one, 0 if fill is None else fill) for one, fill in zip(self._carry, fills, strict=True)]
        if self.devices[0].platform == "cpu" or size_in_bytes(self._carry) <= _WORTH_A_KERNEL:
            return self._sent([np.full(one.shape, fill, one.dtype) for one, fill in pairs])
        return [jnp.full(one.shape, fill, one.dtype, device=self._sharding) for one, fill in pairs]

    def _sent(self, arrays: Any) -> Any:
        """A call on one CPU takes NumPy's arrays as they are, far sooner than `device_put` does."""
        on_one_cpu = not self._stack and self.devices[0].platform == "cpu"
        return arrays if on_one_cpu else jax.device_put(arrays, self._sharding)

    def last_faults(self, t: int, fills: list[Any], computed: list[Any], carry: list[jax.Array]) -> np.ndarray:
        """Each run's first fault, shaped (tile, run), now that round `t` was the last. See `_chunk` for `computed`."""
        faults = self.fetch(carry[self.code.fault])

        def by_run(array: jax.Array, place: int) -> np.ndarray:
            axis = self.lanes.axis(self.code.carry[place].shape) or 1
            return np.moveaxis(self.fetch(array), axis, 1).reshape(faults.size, -1)

        for place in self.code.watched:
            if not np.isfinite(self.fetch(carry[place])).all():
                first = by_run(computed[place], place) if fills[place] is None else fills[place].reshape(1, 1)
                spoiled = is_spoiled(first, by_run(carry[place], place), ended=True, on_host=True).reshape(faults.shape)
                faults = np.where(spoiled, np.minimum(faults, fault_code(t, Cause.NOT_FINITE)), faults)
        return faults

    def fetch(self, array: jax.Array) -> np.ndarray:
        """An output on the host, with the tiles first."""
        return np.asarray(array) if self._stack else np.asarray(array)[None]

    def fetch_readings(self, name: str, stack: jax.Array, count: int) -> np.ndarray:
        """The first `count` slots of a variable, shaped (tile, run, slot, ...)."""
        axis = self.lanes.axis((self.slots, *self.code.readings[name].shape))
        if self.devices[0].platform != "cpu" and stack.nbytes > _WORTH_A_KERNEL:
            moved = min(1 << (count - 1).bit_length(), self.slots)  # Each size of slice is compiled.
            stack = jax.lax.slice_in_dim(stack, 0, moved, axis=len(self._stack) + (axis == 0))
        readings = np.moveaxis(self.fetch(stack), axis or 1, 1)
        return readings if count == readings.shape[2] else readings[:, :, :count].copy()  # A view would keep all.


@functools.lru_cache(maxsize=256)
def kept(make: Callable[..., Any], *arguments: Any) -> Any:
    """The program `make(*arguments)`, made once. All are dropped before they use up the process's memory mappings."""
    if short_of_mappings():
        kept.cache_clear()
        gc.collect()
    return make(*arguments)


class Compiler:
    """Compiles programs on every core, while the caller makes the next ones. Leaving its context drops what is left.

    Args:
        expected: how many programs there will be.
    """

    def __init__(self, expected: int) -> None:
        self.cores, self._expected, self._seen = usable_cores(), expected, set[int]()
        self._pool = thread_pool(self.cores, "sleepjax-compiler")
        self._waiting: list[tuple[str, Executable, Future[Any]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def start(self, program: Program, label: str) -> None:
        """An error is left to the thread that calls the program, which meets it again."""
        if id(program) not in self._seen:
            self._seen.add(id(program))
            if not (executable := program.executable).is_ready:
                self._waiting.append((label, executable, self._pool.submit(executable.compiled)))

    def wait(self, seconds: float) -> bool:
        """Wait up to so long for all that was started, and say whether any is left."""
        return bool(wait([future for *_, future in self._waiting], seconds).not_done)

    def status(self) -> str:
        """What is being compiled, in words. Loading from disk does not count."""
        self._waiting = [(label, one, future) for label, one, future in self._waiting if not future.done()]
        label = next((label for label, one, _ in self._waiting if one.needs_compiling), None)
        number = max(1, len(self._seen) - len(self._waiting) + 1)
        return "" if label is None else f"Compiling {label} ({number} of {max(self._expected, len(self._seen))})"


def thread_pool(threads: int, name: str) -> ThreadPoolExecutor:
    """Its threads have the caller's setting for 64-bit numbers, which JAX keeps apart for each thread."""
    wide = jax.enable_x64.value
    return ThreadPoolExecutor(threads, name, lambda: jax.enable_x64(wide).__enter__())


def _chunk(code: Computation, unroll: int, inputs: list[Any], carry: list[Any], stops: Any, count: Any) -> Any:
    """The new carry; the readings; and those arrays of the first carry that are watched and that the host lacks."""
    run, lacking = code.start(inputs), [fill is None for fill in code.fills]
    arrays = zip(run.first, carry, lacking, strict=True)
    carry = [jnp.where(stops[0] == 0, first, given) if lacks else given for first, given, lacks in arrays]
    computed = [one if lacking[place] and place in code.watched else None for place, one in enumerate(run.first)]
    return *advance(run, carry, stops, count, unroll), computed
