"""Takes a sweep's tiles through the runner and into the result, the journal and the progress bar."""

import hashlib
import sys
import threading
from collections.abc import Iterator

import jax

from sleepjax.engine.saving.journal import Journal, name_of
from sleepjax.engine.sweeps import hosts
from sleepjax.engine.sweeps.collection import Collection
from sleepjax.engine.sweeps.machine import Budget, devices, usable_cores
from sleepjax.engine.sweeps.runner import Progress, batches_of, run_batches
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.engine.sweeps.tiles import Tile, tiles_of
from sleepjax.errors import InputError


def execute(sweep: Sweep, budget: Budget, journal: Journal | None, progress: bool | None) -> Collection:
    """Run this host's tiles that the journal does not already hold, and pool all hosts' results."""
    from tqdm.auto import tqdm

    collection, plan, is_mine = Collection(sweep), hashlib.sha256(), hosts.deal(len(devices()))
    lock, local, several = threading.Lock(), tuple(devices()), jax.process_count() > 1
    shown = sys.stderr.isatty() or "ipykernel" in sys.modules if progress is None else progress
    total, rounds = sweep.rounds // jax.process_count(), 0
    reached: dict[int, int] = {}

    def take_in(tile: Tile, progress: Progress) -> bool:
        """Count a tile's progress, and store the tile if that is its end."""
        nonlocal rounds
        finished = progress.t == tile.group.times[-1]
        if finished:
            collection.add(tile, progress.readings)
        with lock:
            rounds += tile.size * (progress.t - reached.pop(tile.number, 0))
            reached.update({} if finished else {tile.number: progress.t})
        return bool(finished)

    def unfinished() -> Iterator[tuple[Tile, Progress]]:
        for tile in tiles_of(sweep, budget):
            collection.widths[tile.group.label].add(tile.group.layout.lanes.width)
            if several:
                plan.update(name_of(tile).encode())
            if is_mine(tile.number):
                saved = journal.saved(tile) if journal else Progress()
                if not take_in(tile, saved):
                    yield tile, saved

    def report(tile: Tile, progress: Progress) -> None:
        take_in(tile, progress)
        if journal:
            journal.note(tile, progress)

    def tick() -> None:
        bar.update(min(rounds, total) - bar.n)
        if journal:
            journal.save_if_due()

    # An accelerator gets a second thread, which overlaps one batch's transfers and compilation with another's work.
    threads = max(1, usable_cores() // len(local)) if budget.platform == "cpu" else 2
    bar = tqdm(total=total, unit=" rounds", unit_scale=True, delay=0 if progress else 1, disable=not shown)
    with hosts.together(), bar:
        run_batches(batches_of(unfinished(), local), threads, report, tick, keep_carry=journal is not None)
        bar.update(total - bar.n)
        if journal and several:  # The wait for other hosts may be long, and cannot be interrupted.
            journal.save()
    if not hosts.same_on_all(plan.hexdigest()):
        raise InputError("The hosts cut the sweep differently. Each must have the same version of sleepjax.")
    hosts.pool(collection)
    return collection
