"""Runs tiles on every core or device, in chunks short enough to save and interrupt between."""

import contextlib
import hashlib
import importlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cache, partial
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np

from sleepjax.engine.ledger import NO_FAULT, fault_error
from sleepjax.engine.sweeps import hosts
from sleepjax.engine.sweeps.draws import checksum_of
from sleepjax.engine.sweeps.grid import check_axis_name
from sleepjax.engine.sweeps.program import Compiler, Program, thread_pool
from sleepjax.engine.sweeps.result import Result
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.engine.sweeps.tiles import Group, Tile, groups_of
from sleepjax.errors import InputError
from sleepjax.machine import devices, usable_cores


class Progress(NamedTuple):
    """How far a tile has got.

    Attributes:
        carry: gives the tile's carry, which stays on its device until then. None before round 1 and after the last.
        readings: of each chunk, shaped (run, checkpoint, ...).
    """

    t: int = 0
    carry: Callable[[], list[np.ndarray]] | None = None
    readings: tuple[dict[str, np.ndarray], ...] = ()


class Store(Protocol):
    """Where unfinished work is kept."""

    def saved(self, tile: Tile) -> Progress: ...

    def note(self, tile: Tile, progress: Progress) -> None: ...

    def save(self, only_if_due: bool = False) -> None: ...


def chunks_of(program: Program, tiles: list[Tile], progress: list[Progress]) -> Iterator[list[Progress]]:
    """Play a tile on each device, all from the same round to their end, and give their progress after each chunk.

    The inputs are made at once. A worker would wait for the interpreter after each of NumPy's many steps.
    """
    return _chunks(program, tiles, [tile.inputs() for tile in tiles], progress)


def _chunks(program: Program, tiles: list[Tile], inputs: Any, progress: list[Progress]) -> Iterator[list[Progress]]:
    times, t, fills = tiles[0].group.times, progress[0].t, tiles[0].group.run.computation.fills
    inputs = program.place(inputs)
    carry = program.place([one.carry() for one in progress if one.carry]) if t else program.first_carry(fills)
    program.executable.compiled()  # so that no chunk's time includes it
    while t < times[-1]:
        stop = program.next_stop(t, times)
        first, last = np.searchsorted(times, [t, stop], side="right").tolist()
        stops, ends = np.full(program.slots + 1, stop, np.int32), stop == times[-1]
        stops[0], stops[1 : 1 + last - first] = t, times[first:last]
        started = time.perf_counter()
        count = np.int32(last - first + (last == first or times[last - 1] < stop))
        carry, stacks, computed = program.executable(inputs, carry, stops, count)
        faults = program.last_faults(stop, fills, computed, carry) if ends else program.fetch(carry[program.code.fault])
        if (faults := faults[: len(tiles)]).min() != NO_FAULT:
            number, lane = divmod(int(faults.argmin()), faults.shape[1])
            raise fault_error(faults.min(), tiles[number].group.label, tiles[number].describe(lane))
        program.took(stop - t, time.perf_counter() - started)
        read = {name: program.fetch_readings(name, one, last - first) for name, one in stacks.items() if last > first}
        t, progress = stop, list(progress)
        for number, tile in enumerate(tiles):
            new = ({name: stack[number, : tile.size] for name, stack in read.items()},) if read else ()
            kept = None if ends else partial(_fetch_carry, program, carry, number)
            progress[number] = Progress(t, kept, progress[number].readings + new)
        yield progress


def _fetch_carry(program: Program, carry: list[jax.Array], number: int) -> list[np.ndarray]:
    return [program.fetch(leaf)[number] for leaf in carry]


def run_sweep(sweep: Sweep, store: Store | None, show_progress: bool | None) -> Result:
    """Run this host's tiles that `store` does not already hold, and pool all hosts' results."""
    local, several = tuple(devices()), jax.process_count() > 1
    checked = store is not None or sweep.shard is not None or several or not any(sweep.drawer.apart)
    result, plan, owners = Result(sweep, checked), hashlib.sha256(), itertools.cycle(hosts.deal(len(local)))
    total, rounds, lock = sweep.rounds // jax.process_count(), 0, threading.Lock()

    def take_in(tile: Tile, before: Progress, now: Progress) -> None:
        nonlocal rounds
        if now.t == tile.group.times[-1]:
            result.add(tile, now.readings)
        with lock:
            rounds += tile.size * (now.t - before.t)

    def unfinished() -> Iterator[tuple[Tile, Progress]]:
        for worlds in sweep.drawer.draw(sweep.draws, checked):
            groups = groups_of(sweep, worlds)
            result.expect(groups, checksum_of(worlds))
            plan.update(repr([(group.lanes, group.size) for group in groups]).encode() if several else b"")
            for group in looking_ahead(groups, compiler.cores, start_compiling):
                for tile in (tile for tile in group.tiles() if next(owners)):
                    saved = store.saved(tile) if store else Progress()
                    take_in(tile, Progress(), saved)
                    if saved.t < group.times[-1]:
                        yield tile, saved

    def start_compiling(group: Group) -> None:
        if not (store and store.saved(Tile(group, 0)).t == group.times[-1]):
            compiler.start(group.program(local), group.label)
            display.show(rounds, compiler.status())

    def job(tiles: list[Tile], before: list[Progress], chunks: Iterator[list[Progress]]) -> Iterator[None]:
        for now in chunks:
            for tile, old, new in zip(tiles, before, now, strict=True):
                take_in(tile, old, new)
                if store:
                    store.note(tile, new)
            before = now
            yield

    def jobs() -> Iterator[Iterator[None]]:
        def kind(item: tuple[Tile, Progress]) -> Any:
            return item[0].group.program(local), item[0].group.run, item[0].group.times[-1], item[1].t

        for (program, *_), alike in itertools.groupby(unfinished(), kind):
            while items := list(itertools.islice(alike, len(local))):
                tiles, saved = [tile for tile, _ in items], [saved for _, saved in items]
                yield job(tiles, saved, chunks_of(program, tiles, saved))

    @cache
    def import_xarray() -> None:
        """It takes as long as a program does to compile, so it waits until this thread has nothing else to do."""
        importlib.import_module("xarray")
        for name in sweep.grid.coords:
            check_axis_name(name)

    def tick() -> None:
        import_xarray()
        display.show(rounds, compiler.status())
        if store:
            store.save(only_if_due=True)

    # An accelerator gets a second thread, which overlaps one tile's transfers and compilation with another's work.
    threads = max(1, usable_cores() // len(local)) if sweep.budget.platform == "cpu" else 2
    display, compiler = Display(total, show_progress, sweep.started), Compiler(sweep.programs)
    with hosts.together(), display, compiler:
        in_threads(jobs(), threads, tick)
        import_xarray()
        display.show(total, "")
        if store and several:  # The wait for other hosts may be long.
            store.save()
    if not hosts.same_on_all(f"{plan.hexdigest()} {result.checksum}"):
        raise InputError("The hosts drew or cut the sweep differently. Each must have the same code and data.")
    for name, array in result.arrays.items():
        hosts.pool(array, result.variables[name].fill)
    return result


def looking_ahead(groups: list[Group], count: int, prepare: Callable[[Group], None]) -> Iterator[Group]:
    """The groups, each once it and the next `count` have been prepared."""
    for place in range(-count, len(groups)):
        if place + count < len(groups):
            prepare(groups[place + count])
        if place >= 0:
            yield groups[place]


def in_threads(jobs: Iterable[Iterator[None]], threads: int, tick: Callable[[], None]) -> None:
    """Step every job to its end. This thread makes the next jobs, and calls `tick` as it waits."""
    stopping = threading.Event()

    def run(job: Iterator[None]) -> None:
        for _ in job:
            if stopping.is_set():
                return

    def drain(pending: set[Future[None]], most: int) -> set[Future[None]]:
        while len(pending) > most:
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


QUIET_SECONDS = 1.0  # before anything is shown, and between lines


class Display:
    """A bar in a terminal or a notebook. Elsewhere, as in a log, a line now and then while programs are compiled.

    Args:
        wanted: `simulate`'s `progress`.
        started: when the wait began, by `time.monotonic`.
    """

    def __init__(self, rounds: int, wanted: bool | None, started: float) -> None:
        self._rounds, self._due, self._last = rounds, started + QUIET_SECONDS, ""
        has_bar = sys.stderr.isatty() or "ipykernel" in sys.modules if wanted is None else wanted
        self._has_lines = wanted is None and not has_bar
        self._bar = _bar(rounds, 0 if wanted else max(self._due - time.monotonic(), 0.01)) if has_bar else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def show(self, rounds: int, compiling: str) -> None:
        """The rounds that have been played, and what is being compiled, if anything."""
        if self._bar is not None:
            self._bar.set_description_str(compiling, refresh=False)
            self._bar.update(min(rounds, self._rounds) - self._bar.n)
        elif self._has_lines and compiling not in ("", self._last) and time.monotonic() >= self._due:
            with contextlib.suppress(OSError):  # A closed pipe does not stop the work.
                print(compiling, file=sys.stderr, flush=True)
            self._last, self._due = compiling, time.monotonic() + QUIET_SECONDS


def _bar(rounds: int, delay: float) -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):
        _lock = threading.RLock()  # tqdm's own is a semaphore, which Python reports as leaked after Ctrl-C

    return Bar(total=rounds, unit=" rounds", unit_scale=True, delay=delay, miniters=0)
