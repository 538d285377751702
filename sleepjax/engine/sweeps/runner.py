"""Runs tiles on every core or device, in chunks short enough to save and interrupt between."""

import contextlib
import importlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, Protocol, Self

import jax
import numpy as np

from sleepjax.engine.sweeps import hosts
from sleepjax.engine.sweeps.draws import checksum_of
from sleepjax.engine.sweeps.grid import check_axis_name
from sleepjax.engine.sweeps.pools import chunks_of_pool
from sleepjax.engine.sweeps.program import Compiler, Program, thread_pool
from sleepjax.engine.sweeps.result import Result
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.engine.sweeps.tiles import Group, Progress, Tile, groups_of
from sleepjax.engine.traced import TracedRun
from sleepjax.errors import InputError
from sleepjax.hashing import hash_of
from sleepjax.machine import devices, usable_cores

QUIET_SECONDS = 1.0  # before anything is shown, and between lines


class Store(Protocol):
    """Where unfinished work is kept."""

    def saved(self, tile: Tile) -> Progress: ...

    def note(self, tile: Tile, progress: Progress) -> None: ...

    def save(self, only_if_due: bool = False) -> None: ...


def chunks_of(program: Program, tiles: list[Tile], progress: list[Progress]) -> Iterator[list[Progress]]:
    """Play a tile on each device, all from the same round to their end, and give their progress after each chunk."""
    inputs = [tile.inputs() for tile in tiles]  # now, since a worker would wait for the interpreter at each step
    if tiles[0].group.run.can_stop:
        return chunks_of_pool(program, tiles[0], inputs[0], progress[0])
    return _chunks_of_tiles(program, tiles, inputs, progress)


def _chunks_of_tiles(
    program: Program, tiles: list[Tile], host_inputs: list[list[np.ndarray]], progress: list[Progress]
) -> Iterator[list[Progress]]:
    times, fills, t = tiles[0].group.times, tiles[0].group.run.computation.fills, progress[0].t
    inputs = program.place(host_inputs)
    carry = program.place([one.carry() for one in progress if one.carry]) if t else program.first_carry(fills)
    program.executable.compiled()  # so that no chunk's time includes it
    while t < times[-1]:
        stop = program.next_stop(t, times)
        chunk = program.play(inputs, carry, t, stop, times)
        faults = program.last_faults(chunk, stop, fills) if stop == times[-1] else chunk.faults
        first = int(faults[: len(tiles)].min(1).argmin())
        tiles[first].raise_first_fault(faults[first], np.arange(faults.shape[1]))
        t, carry, progress = stop, chunk.carry, list(progress)
        for number, tile in enumerate(tiles):
            read = {name: stack[number, : tile.size] for name, stack in chunk.readings.items()}
            get_carry = partial(_fetch_carry, program, carry, number) if t < times[-1] else None
            so_far = progress[number].readings
            progress[number] = Progress(t, get_carry, (*so_far, read) if read else so_far)
        yield progress


def _fetch_carry(program: Program, carry: list[jax.Array], number: int) -> list[np.ndarray]:
    return [program.fetch(leaf)[number] for leaf in carry]


def run_sweep(sweep: Sweep, store: Store | None, show_progress: bool | None) -> Result:
    """Run this host's tiles that `store` does not already hold, and gather all hosts' results."""
    runner = _Runner(sweep, store, show_progress)
    with hosts.sharing_errors():
        runner.run()
    result = runner.result
    if not hosts.same_on_all(f"{runner.plan} {result.checksum}"):
        raise InputError("The hosts drew or cut the sweep differently. Each must have the same code and data.")
    for name, array in result.arrays.items():
        hosts.gather(array, result.variables[name].fill)
    return result


class _Runner:
    """The calling thread draws instances, lowers programs and makes jobs. Other threads compile, and do the jobs.

    Attributes:
        plan: with several hosts, a hash of how the sweep has been cut into tiles.
        total, finished: this host's rounds. Where the horizon is only a cap they are unknown, so runs are counted.
    """

    def __init__(self, sweep: Sweep, store: Store | None, show_progress: bool | None) -> None:
        self.sweep, self.store, self.devices = sweep, store, devices()
        self.several_hosts = jax.process_count() > 1
        will_be_compared = store is not None or sweep.shard is not None or self.several_hosts
        self.with_checksums = will_be_compared or not any(sweep.drawer.large_redraws)
        self.result, self.plan = Result(sweep, self.with_checksums), ""
        self.is_ours = itertools.cycle(hosts.own_tiles(len(self.devices)))
        self.counts_runs = any(run.can_stop for run in sweep.traced)
        total, unit = (sweep.runs, "runs") if self.counts_runs else (sweep.rounds, "rounds")
        self.total, self.finished, self.lock = total // jax.process_count(), 0, threading.Lock()
        self.display, self.compiler = Display(self.total, show_progress, sweep.started, unit), Compiler(sweep.programs)
        self.names_checked = False

    def run(self) -> None:
        # An accelerator gets a second thread, which overlaps one tile's transfers and compilation with another's work.
        threads = max(1, usable_cores() // len(self.devices)) if self.sweep.budget.platform == "cpu" else 2
        with self.display, self.compiler:
            in_threads(self._jobs(), threads, self._while_waiting)
            self._check_names()
            self.display.show(self.total, "")
        if self.store and self.several_hosts:  # The wait for other hosts may be long.
            self.store.save()

    def _jobs(self) -> Iterator[Iterator[None]]:
        """A job plays one pool, or a tile on each device. Its tiles have one trace, and go on from the same round."""
        for (program, run, _), alike in itertools.groupby(self._unfinished_tiles(), lambda one: self._kind_of(*one)):
            while items := list(itertools.islice(alike, 1 if run.can_stop else len(self.devices))):
                tiles, saved = [tile for tile, _ in items], [saved for _, saved in items]
                yield self._job(tiles, saved, chunks_of(program, tiles, saved))

    def _kind_of(self, tile: Tile, saved: Progress) -> tuple[Program, TracedRun, int]:
        return tile.group.program(self.devices), tile.group.run, saved.t

    def _job(self, tiles: list[Tile], before: list[Progress], chunks: Iterator[list[Progress]]) -> Iterator[None]:
        for now in chunks:
            for tile, old, new in zip(tiles, before, now, strict=True):
                self._take_in(tile, old, new)
                if self.store and new is not old:
                    self.store.note(tile, new)
            before = now
            yield

    def _unfinished_tiles(self) -> Iterator[tuple[Tile, Progress]]:
        for worlds in self.sweep.drawer.draw(self.sweep.draws, self.with_checksums):
            groups = groups_of(self.sweep, worlds)
            self.result.expect(groups, checksum_of(worlds))
            if self.several_hosts:
                self.plan = hash_of(self.plan, repr([(group.lanes, group.size) for group in groups]))
            ahead = iter(groups)  # Beyond the group that runs, one is compiling on each core.
            for index, group in enumerate(groups):
                for later in itertools.islice(ahead, 1 if index else 1 + self.compiler.cores):
                    self._start_compiling(later)
                for tile in (tile for tile in group.tiles() if next(self.is_ours)):
                    saved = self.store.saved(tile) if self.store else Progress()
                    self._take_in(tile, Progress(), saved)
                    if saved.t < group.times[-1]:
                        yield tile, saved

    def _start_compiling(self, group: Group) -> None:
        """Unless the group's first tile is finished, in which case all probably are."""
        if not (self.store and self.store.saved(Tile(group, 0)).t == group.times[-1]):
            self.compiler.start(group.program(self.devices), group.label)
            self.display.show(self.finished, self.compiler.status())

    def _take_in(self, tile: Tile, before: Progress, now: Progress) -> None:
        if now.t == tile.group.times[-1]:
            self.result.add(tile, now.readings)
        with self.lock:
            self.finished += self._finished_in(tile, now) - self._finished_in(tile, before)

    def _finished_in(self, tile: Tile, progress: Progress) -> int:
        if not self.counts_runs:
            return tile.size * progress.t
        return tile.size if progress.t == tile.group.times[-1] else progress.stopped

    def _while_waiting(self) -> None:
        self._check_names()
        self.display.show(self.finished, self.compiler.status())
        if self.store:
            self.store.save(only_if_due=True)

    def _check_names(self) -> None:
        """Importing xarray takes as long as compiling a program, so it waits until this thread is idle."""
        if not self.names_checked:
            importlib.import_module("xarray")
            for name in self.sweep.grid.coords:
                check_axis_name(name)
            self.names_checked = True


def in_threads(jobs: Iterable[Iterator[None]], threads: int, tick: Callable[[], None]) -> None:
    """Step every job to its end. This thread makes the next jobs, and calls `tick` as it waits."""
    stopping = threading.Event()

    def run(job: Iterator[None]) -> None:
        for _ in job:
            if stopping.is_set():
                return

    def drain(pending: set[Future[None]], limit: int) -> set[Future[None]]:
        while len(pending) > limit:
            tick()
            done, pending = wait(pending, timeout=0.1, return_when=FIRST_COMPLETED)
            for future in done:
                future.result()
        return pending

    pool, pending = thread_pool(threads, "sleepjax"), set[Future[None]]()
    try:
        for job in jobs:
            pending = drain(pending | {pool.submit(run, job)}, 2 * threads + 2)
        drain(pending, 0)
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)


class Display:
    """A bar in a terminal or a notebook. Elsewhere, as in a log, a line now and then while programs are compiled.

    Args:
        wanted: `simulate`'s `progress`.
        started: when the wait began, by `time.monotonic`.
    """

    def __init__(self, total: int, wanted: bool | None, started: float, unit: str = "rounds") -> None:
        self._total, self._due, self._last = total, started + QUIET_SECONDS, ""
        has_bar = sys.stderr.isatty() or "ipykernel" in sys.modules if wanted is None else wanted
        self._has_lines = wanted is None and not has_bar
        self._bar = _bar(total, unit, 0 if wanted else max(self._due - time.monotonic(), 0.01)) if has_bar else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show(self, finished: int, compiling: str) -> None:
        """How much of the total is finished, and what is being compiled, if anything."""
        if self._bar is not None:
            self._bar.set_description_str(compiling, refresh=False)
            self._bar.update(min(finished, self._total) - self._bar.n)
        elif self._has_lines and compiling not in ("", self._last) and time.monotonic() >= self._due:
            with contextlib.suppress(OSError):  # A closed pipe does not stop the work.
                print(compiling, file=sys.stderr, flush=True)
            self._last, self._due = compiling, time.monotonic() + QUIET_SECONDS


def _bar(total: int, unit: str, delay: float) -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):
        _lock = threading.RLock()  # tqdm's own is a semaphore, which Python reports as leaked after Ctrl-C

    return Bar(total=total, unit=f" {unit}", unit_scale=True, delay=delay, miniters=0)
