"""A run compiled for a tile, on one device or with a tile on each of several."""

import functools
import gc
import math
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sleepjax.compiler.compiling import Executable, compiler_options
from sleepjax.compiler.lanes import Lanes
from sleepjax.engine.ledger import fault_code, turned_non_finite
from sleepjax.engine.loop import FlatCarry, advance
from sleepjax.engine.traced import Computation, size_in_bytes
from sleepjax.machine import Devices, short_of_mappings, usable_cores
from sleepjax.protocol.arrays import take
from sleepjax.protocol.problem import Cause
from sleepjax.protocol.pytrees import PyTree

MAX_SLOTS = 256  # checkpoints read in one call
_CHUNK_SECONDS = 0.25
_CHUNK_OVERHEADS = 5  # Every call starts the run's `init` again, so a chunk lasts at least this many of the quickest.
_FIRST_CHUNK_NUMBERS = 2**21  # rounds x width x work of a first chunk: short for any learner
_LARGE_BYTES = 2**20  # of an input of which tiles share one copy on the device
_WORTH_A_KERNEL = 2**25  # bytes; moving fewer to or from an accelerator is quicker than compiling a kernel
_on_device: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
_on_device_lock = threading.Lock()
Made = TypeVar("Made")
Fills = list[np.ndarray | None]  # a run's own `Computation.fills`: runs that share a program may differ in them


class Chunk(NamedTuple):
    """What one call of a program gives.

    Attributes:
        carry: on the devices, for the next call.
        faults: (tile, run), each run's first fault.
        first: those arrays of the first carry that must end finite and have no fill.
        readings: (tile, run, checkpoint, ...), at the checkpoints that it passed. Empty if it passed none.
    """

    carry: list[Array]
    faults: np.ndarray
    first: list[Array]
    readings: dict[str, np.ndarray]


class Program:
    """Plays a tile's rounds a chunk at a time. With several devices, all arrays have a first axis over their tiles.

    Args:
        shared: for each input, whether the tile's runs have one copy between them.
        slots: the checkpoints that one call can read.
        unroll: the rounds in a turn of its loop.

    Attributes:
        executable: `_chunk`, as a function of the arguments after `unroll`.
    """

    def __init__(
        self, code: Computation, lanes: Lanes, shared: tuple[bool, ...], slots: int, unroll: int, devices: Devices
    ) -> None:
        self.code, self.lanes, self.shared = code, lanes, shared
        self.slots, self.unroll, self.devices = slots, unroll, devices
        self._numbers = lanes.width * code.cost.work
        self._rate, self._quickest = 0.0, math.inf  # rounds a second, and the seconds of the quickest call so far
        self._several = len(devices) > 1
        self._sharding: jax.sharding.Sharding = jax.sharding.make_single_device_sharding(devices[0])
        self.input_axes = input_axes = [
            None if same else lanes.axis(one.shape) for one, same in zip(code.inputs, shared, strict=True)
        ]
        function = self._for_a_tile(input_axes)
        if self._several:
            mesh = Mesh(np.array(devices), ("tile",))
            self._sharding, function = NamedSharding(mesh, PartitionSpec("tile")), _on_each_device(function, mesh)
        inputs = [self._widened(one, axis) for one, axis in zip(code.inputs, input_axes, strict=True)]
        self._carry = [self._widened(one, lanes.axis(one.shape)) for one in code.carry]
        arguments = inputs, self._carry, jax.ShapeDtypeStruct((slots + 1,), np.int32), np.int32(0)
        name = code.name and repr((code.name, lanes, shared, slots, unroll))
        options = compiler_options(devices[0].platform, self._numbers)
        jitted = jax.jit(function)
        self.executable = Executable(name, lambda: jitted.lower(*arguments), devices, options)

    def _for_a_tile(self, input_axes: list[int | None]) -> Callable[..., PyTree]:
        """`_chunk` for runs side by side."""
        chunk, carry_axes = functools.partial(_chunk, self.code, self.unroll), self.lanes.axes(self.code.carry)
        if not self.lanes.one_seed:
            return self.lanes.map(chunk, (input_axes, carry_axes, None, None))

        def tile(inputs: list[Array], carry: list[Array], stops: Array, count: Array) -> PyTree:
            """What runs of one seed carry alike, such as a data set's row, is computed once."""
            differs = self.code.carry_that_differs([not same for same in self.shared])
            axes = [axis if own else None for axis, own in zip(carry_axes, differs, strict=True)]
            carry = [
                one if own else take(one, 0, axis) for one, own, axis in zip(carry, differs, carry_axes, strict=True)
            ]
            return self.lanes.map(chunk, (input_axes, axes, None, None))(inputs, carry, stops, count)

        return tile

    def _widened(self, one: jax.ShapeDtypeStruct, axis: int | None) -> jax.ShapeDtypeStruct:
        """One run's array as the program takes it, with the runs on `axis`."""
        shape = _with_runs(one.shape, axis, self.lanes.width)
        shape = (len(self.devices), *shape) if self._several else shape
        return jax.ShapeDtypeStruct(shape, one.dtype, sharding=self._sharding)

    def play(self, inputs: list[Array], carry: FlatCarry, t: int, stop: int, times: np.ndarray) -> Chunk:
        """The rounds after `t` up to `stop`, of runs that have the checkpoints `times`."""
        passed = times[slice(*np.searchsorted(times, [t, stop], side="right"))]
        stops = np.full(self.slots + 1, stop, np.int32)
        stops[0], stops[1 : 1 + len(passed)] = t, passed
        ends_at_checkpoint = len(passed) and passed[-1] == stop
        count = len(passed) if ends_at_checkpoint else len(passed) + 1
        started = time.perf_counter()
        carry, stacks, first = self.executable(inputs, carry, stops, np.int32(count))
        self.took(stop - t, time.perf_counter() - started)
        faults = self.fetch(carry[self.code.fault_index])
        readings = {name: self._fetch_readings(name, one, len(passed)) for name, one in stacks.items() if len(passed)}
        return Chunk(carry, faults, first, readings)

    def next_stop(self, t: int, times: np.ndarray) -> int:
        """Where the chunk that follows round `t` ends. It splits no turn, which would change the rounding."""
        rounds = math.ceil(self._rate * self._chunk_seconds) if self._rate else _FIRST_CHUNK_NUMBERS // self._numbers
        ahead = times[np.searchsorted(times, t, side="right") :][: self.slots]
        stop = min(t + max(self.unroll, rounds), int(ahead[-1]))
        turns_begin = int(ahead[ahead <= stop].max(initial=t))
        return stop - (stop - turns_begin) % self.unroll

    @property
    def _chunk_seconds(self) -> float:
        return max(_CHUNK_SECONDS, _CHUNK_OVERHEADS * self._quickest)

    def took(self, rounds: int, seconds: float) -> None:
        """Note a call's time. A short chunk is mostly overhead, so it says little of a program known to be faster."""
        self._quickest = min(self._quickest, seconds)
        self._rate = max(rounds / seconds, 0 if seconds > self._chunk_seconds / 2 else self._rate)

    def first_carry(self, fills: Fills) -> list[Array]:
        """For round 0, which works out the arrays that have no fill. An accelerator makes a large carry itself."""
        pairs = [(one, 0 if fill is None else fill) for one, fill in zip(self._carry, fills, strict=True)]
        if self.devices[0].platform == "cpu" or size_in_bytes(self._carry) <= _WORTH_A_KERNEL:
            return self._send([np.full(one.shape, fill, one.dtype) for one, fill in pairs])
        return [jnp.full(one.shape, fill, one.dtype, device=self._sharding) for one, fill in pairs]

    def filled_carry(self, fills: Fills, runs: int) -> list[np.ndarray]:
        """`first_carry` on the host, for any number of runs."""
        return [
            np.full(_with_runs(one.shape, self.lanes.axis(one.shape), runs), 0 if fill is None else fill, one.dtype)
            for one, fill in zip(self.code.carry, fills, strict=True)
        ]

    def place(self, tiles: list[list[np.ndarray]]) -> list[Array]:
        """Each tile's arrays on its own device. Spare devices repeat the last tile."""
        if not self._several and all(array.nbytes <= _LARGE_BYTES for array in tiles[0]):
            return self._send(tiles[0])
        spare = [tiles[-1]] * (len(self.devices) - len(tiles))
        return [self._place_shared(parts) for parts in zip(*tiles, *spare, strict=True)]

    def _place_shared(self, parts: tuple[np.ndarray, ...]) -> Array:
        """Tiles that run at the same time share one copy of a data set or graph, however many cores there are."""
        if parts[0].nbytes <= _LARGE_BYTES:
            return self._place(parts) if self._several else self._send(parts[0])
        with _on_device_lock:
            name = (*map(id, parts), self.devices)
            placed = _on_device.get(name)
            if placed is None:
                placed = _on_device[name] = self._place(parts)
                weakref.finalize(placed, lambda _: None, parts)  # holds the originals, so that their ids stay theirs
            return placed

    def _place(self, parts: tuple[np.ndarray, ...]) -> Array:
        if not self._several:
            return jax.device_put(parts[0], self._sharding)
        placed = [jax.device_put(part[None], device) for part, device in zip(parts, self.devices, strict=True)]
        return jax.make_array_from_single_device_arrays((len(parts), *parts[0].shape), self._sharding, placed)

    def _send(self, arrays: PyTree) -> PyTree:
        """A call on one CPU takes NumPy's arrays as they are, far sooner than `device_put` does."""
        on_one_cpu = not self._several and self.devices[0].platform == "cpu"
        return arrays if on_one_cpu else jax.device_put(arrays, self._sharding)

    def fetch(self, array: Array) -> np.ndarray:
        """An output on the host, with the tiles first."""
        return np.asarray(array) if self._several else np.asarray(array)[None]

    def _fetch_by_run(self, array: Array, shape: tuple[int, ...]) -> np.ndarray:
        """An output that has `shape` for one run, as (tile, run, ...)."""
        fetched = self.fetch(array)
        return fetched if self.lanes.axis(shape) == 0 else fetched.transpose(0, -1, *range(1, fetched.ndim - 1))

    def _fetch_readings(self, name: str, stack: Array, count: int) -> np.ndarray:
        """The first `count` slots of a variable, shaped (tile, run, slot, ...)."""
        shape = self.slots, *self.code.readings[name].shape
        if self.devices[0].platform != "cpu" and stack.nbytes > _WORTH_A_KERNEL:
            moved = min(1 << (count - 1).bit_length(), self.slots)  # a power of two, since each size is compiled
            stack = jax.lax.slice_in_dim(stack, 0, moved, axis=self._several + (self.lanes.axis(shape) == 0))
        readings = self._fetch_by_run(stack, shape)
        return readings if count == readings.shape[2] else readings[:, :, :count].copy()  # A view would keep all.

    def last_faults(self, chunk: Chunk, t: int, fills: Fills) -> np.ndarray:
        """The faults of runs that end with this chunk, in round `t`, when a new NaN or infinity is one too."""
        first, carry = chunk.first, chunk.carry
        spoiled = np.zeros((len(self.devices), self.lanes.width), bool)
        for index in self.code.finite_indices:
            if np.isfinite(self.fetch(carry[index])).all():
                continue
            shape, fill = self.code.carry[index].shape, fills[index]
            last = self._fetch_by_run(carry[index], shape).reshape(spoiled.size, -1)
            start = self._fetch_by_run(first[index], shape).reshape(last.shape) if fill is None else fill.reshape(1, 1)
            spoiled |= turned_non_finite(start, last, ended=True, on_host=True).reshape(spoiled.shape)
        return np.where(spoiled, np.minimum(chunk.faults, fault_code(t, Cause.NOT_FINITE)), chunk.faults)


def _with_runs(shape: tuple[int, ...], axis: int | None, runs: int) -> tuple[int, ...]:
    return {None: shape, 0: (runs, *shape), -1: (*shape, runs)}[axis]


def _chunk(code: Computation, unroll: int, inputs: list[Array], carry: FlatCarry, stops: Array, count: Array) -> PyTree:
    """One run's new carry, its readings, and those arrays of its first carry that `Program.last_faults` lacks."""
    run, computed = code.bind(inputs), [fill is None for fill in code.fills]
    carry = [
        jnp.where(stops[0] == 0, first, given) if is_computed else given
        for first, given, is_computed in zip(run.first, carry, computed, strict=True)
    ]
    first = [one if computed[index] and index in code.finite_indices else None for index, one in enumerate(run.first)]
    return *advance(run, carry, stops, count, unroll), first


def _on_each_device(tile: Callable[..., PyTree], mesh: Mesh) -> Callable[..., PyTree]:
    """A tile's function, for inputs and a carry that have a row for each device."""

    def own_tile(inputs: list[Array], carry: FlatCarry, stops: Array, count: Array) -> PyTree:
        outputs = tile(*jax.tree.map(lambda array: array[0], (inputs, carry)), stops, count)
        return jax.tree.map(lambda array: array[None], outputs)

    each, same = PartitionSpec("tile"), PartitionSpec()
    return jax.shard_map(own_tile, mesh=mesh, in_specs=(each, each, same, same), out_specs=each, check_vma=False)


@functools.lru_cache(maxsize=256)
def cached_program(make: Callable[..., Made], *arguments: Hashable) -> Made:
    """The program `make(*arguments)`, made once. All are dropped before they use up the process's memory mappings."""
    if short_of_mappings():
        cached_program.cache_clear()
        gc.collect()
    return make(*arguments)


class Compiler:
    """Compiles programs on every core, while the caller makes the next ones. Leaving its context drops what is left.

    Args:
        expected: how many programs there will be.
    """

    def __init__(self, expected: int) -> None:
        self.cores, self._expected = usable_cores(), expected
        self._seen: set[int] = set()
        self._pool = thread_pool(self.cores, "sleepjax-compiler")
        self._waiting: list[tuple[str, int, Executable, Future[object]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def start(self, program: Program, label: str) -> None:
        """An error is left to the thread that calls the program, which meets it again."""
        if id(program) not in self._seen:
            self._seen.add(id(program))
            if not (executable := program.executable).is_ready:
                self._waiting.append((label, len(self._seen), executable, self._pool.submit(executable.compiled)))

    def wait(self, seconds: float) -> bool:
        """Wait up to so long for all that was started, and say whether any is left."""
        return bool(wait([future for *_, future in self._waiting], seconds).not_done)

    def status(self) -> str:
        """What is being compiled, in words. Loading from disk does not count."""
        self._waiting = [entry for entry in self._waiting if not entry[-1].done()]
        for label, number, executable, _ in self._waiting:
            if executable.needs_compiling:
                return f"Compiling {label} ({number} of {max(self._expected, len(self._seen))})"
        return ""


def thread_pool(threads: int, name: str) -> ThreadPoolExecutor:
    """Its threads have the caller's setting for 64-bit numbers, which JAX keeps apart for each thread."""
    wide = jax.enable_x64.value
    return ThreadPoolExecutor(threads, name, lambda: jax.enable_x64(wide).__enter__())
