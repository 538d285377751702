"""Runs tiles on every core or device, in chunks short enough to save and interrupt between."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np

from sleepjax.engine.core.faults import NO_FAULT, NOT_FINITE, fault_error
from sleepjax.engine.sweeps.program import Program, program_of
from sleepjax.engine.sweeps.tiles import Tile

CHUNK_SECONDS = 0.25
_FIRST_CHUNK_NUMBERS = 2**21  # the first chunk's rounds x width x work: short for any learner


class Progress(NamedTuple):
    """How far a tile has got."""

    t: int = 0
    carry: list[np.ndarray] | None = None  # None before the first round and after the last
    readings: tuple[dict[str, np.ndarray], ...] = ()  # of each chunk, shaped (run, checkpoint, ...)


class Batch:
    """Tiles with one program at one round: one for each device."""

    def __init__(self, tiles: list[Tile], progress: list[Progress], devices: tuple[Any, ...]) -> None:
        self.tiles, self.progress = tiles, progress
        self.program: Program = program_of(tiles[0].group.layout, devices)
        self.times, self.t = tiles[0].group.times, progress[0].t

    def load(self) -> None:
        """Compile, and move the inputs and carry to the devices."""
        self.compiled = self.program.compile()
        self.inputs = self.program.place([tile.inputs() for tile in self.tiles])
        self.carry = self.program.place([one.carry or self.program.empty_carry() for one in self.progress])

    def next_stop(self) -> int:
        layout = self.program.layout
        first_guess = _FIRST_CHUNK_NUMBERS // (layout.lanes.width * layout.blueprint.work)
        rounds = int(self.program.rate * CHUNK_SECONDS) if self.program.rate else first_guess
        last_slot = min(int(np.searchsorted(self.times, self.t, side="right")) + layout.slots, len(self.times)) - 1
        return min(self.t + max(1, rounds), int(self.times[last_slot]))

    def _call(self, stop: int) -> tuple[Any, Any, np.ndarray, int]:
        """The carry, readings and faults at round `stop`, and how many of the readings are at checkpoints."""
        first, last = np.searchsorted(self.times, [self.t, stop], side="right")
        stops = np.full(self.program.layout.slots + 1, stop, np.int32)
        stops[0], stops[1 : 1 + last - first] = self.t, self.times[first:last]
        carry, readings, faults = self.compiled(self.inputs, self.carry, stops)
        return carry, readings, self.program.fetch(faults)[: len(self.tiles)], int(last - first)

    def advance(self, stop: int, keep_carry: bool) -> None:
        started = time.perf_counter()
        carry, readings, faults, count = self._call(stop)
        rate = (stop - self.t) / (time.perf_counter() - started)
        if faults.min() != NO_FAULT:
            raise self._error(faults, stop)
        # A short chunk is mostly overhead, so it says little about a program known to be faster.
        if (stop - self.t) / rate > CHUNK_SECONDS / 2 or rate > self.program.rate:
            self.program.rate = rate
        self.carry, self.t = carry, stop
        layout = self.program.layout
        for name, stack in readings.items():
            axis = layout.lanes.axis((layout.slots, *layout.blueprint.readings[name].shape))
            readings[name] = np.moveaxis(self.program.fetch(stack), axis or 1, 1)[:, :, :count]
            if count < layout.slots:  # A view would keep the unused slots in memory until the tile ends.
                readings[name] = readings[name].copy()
        carried = [self.program.fetch(leaf) for leaf in carry] if keep_carry and stop < self.times[-1] else None
        for number, (tile, before) in enumerate(zip(self.tiles, self.progress, strict=True)):
            new = ({name: stack[number, : tile.size] for name, stack in readings.items()},) if count else ()
            self.progress[number] = Progress(
                stop, carried and [leaf[number] for leaf in carried], before.readings + new
            )

    def _error(self, faults: np.ndarray, stop: int) -> Exception:
        """The first fault. Non-finite numbers are looked for only at the end of a call, so their round is bisected."""
        sound = self.t
        while stop - sound > 1:
            middle = min((sound + stop) // 2, max(int(faults.min()) // 4 - 1, sound + 1))
            earlier = self._call(middle)[2]
            if earlier.min() != NO_FAULT:
                faults, stop = earlier, middle
            elif faults.min() % 4 != NOT_FINITE and middle + 1 == faults.min() // 4:
                break
            else:
                sound = middle
        number, lane = np.unravel_index(faults.argmin(), faults.shape)
        return fault_error(faults.min(), self.tiles[number].group.label, self.tiles[number].describe(int(lane)))


def batches_of(work: Iterable[tuple[Tile, Progress]], devices: tuple[Any, ...]) -> Iterator[Batch]:
    for _, alike in itertools.groupby(work, lambda item: (item[0].group.layout, item[1].t)):
        while items := list(itertools.islice(alike, len(devices))):
            yield Batch([tile for tile, _ in items], [progress for _, progress in items], devices)


def run_batches(
    batches: Iterable[Batch],
    threads: int,
    report: Callable[[Tile, Progress], None],
    tick: Callable[[], None],
    keep_carry: bool,
) -> None:
    """Run every batch to its end. Workers call `report` after each chunk, and this thread calls `tick` as it waits."""
    stopping = threading.Event()

    def run(batch: Batch) -> None:
        batch.load()
        while batch.t < batch.times[-1] and not stopping.is_set():
            batch.advance(batch.next_stop(), keep_carry)
            for tile, progress in zip(batch.tiles, batch.progress, strict=True):
                report(tile, progress)

    def drain(pending: set[Future[None]], most: int) -> set[Future[None]]:
        while len(pending) > most:
            done, pending = wait(pending, timeout=0.1, return_when=FIRST_COMPLETED)
            for future in done:
                future.result()
            tick()
        return pending

    pool, pending = ThreadPoolExecutor(threads, "sleepjax"), set[Future[None]]()
    try:
        for batch in batches:
            pending = drain(pending | {pool.submit(run, batch)}, 2 * threads + 2)
        drain(pending, 0)
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)
