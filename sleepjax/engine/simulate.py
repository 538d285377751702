"""`simulate`: a whole sweep, from checked input to a labelled result."""

import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from sleepjax.engine import hosts, storage
from sleepjax.engine.collection import Collection
from sleepjax.engine.journal import Journal, check_same_work
from sleepjax.engine.machine import Budget, devices, usable_cores
from sleepjax.engine.provenance import attributes_of, check_attributes, fingerprint_of, settings_of, shard_attributes
from sleepjax.engine.runner import Progress, batches_of, run_batches
from sleepjax.engine.sweep import Sweep
from sleepjax.engine.tiles import Tile, check_states_fit, tiles_of
from sleepjax.errors import InputError

if TYPE_CHECKING:
    import xarray as xr


def simulate(
    learners: Any,
    env: Any,
    *,
    horizon: Any,
    seeds: int | Sequence[int],
    draws: int | Sequence[int] = 1,
    key: Any = 0,
    checkpoints: Any = 200,
    record: Sequence[str] = (),
    batch_size: int | None = None,
    out: str | os.PathLike[str] | None = None,
    axes: Mapping[str, Any] | None = None,
    shard: tuple[int, int] | None = None,
    attrs: Mapping[str, str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> "xr.Dataset":
    """Run every learner on every point, draw and seed, on all cores or devices.

    Args:
        learners: a list, or a dict from labels to learners.
        env: an environment, or a function that makes one from the values of the axes that its parameters name.
        seeds, draws: counts, or lists of indices. A draw fixes the instance, and a seed within it fixes the rounds.
        key: a whole number or a JAX key, from which all randomness follows.
        checkpoints: a count of log-spaced rounds that end at the horizon, a list of rounds, or "all".
        record: any of "action", "pulls", "observations", "expert_regret" and the learners' diagnostics.
        batch_size: the runs that go side by side. By default it is chosen for the cache or the device.
        out: a netCDF file for the result. Work is saved beside it as it goes, and the same call continues from there.
        axes: the values of axes that only the function `env` uses.
        shard: (index, count), to run one block of the draws and seeds. `merge` joins the blocks.
        attrs: text to keep in the result, by name. It plays no part in telling one sweep from another.
        overwrite: replace other work found at `out`, which is otherwise refused.
        progress: show a bar. By default one appears after a second, in a terminal or a notebook.

    Returns:
        `loss`, `regret` and what was recorded, over (learner, *axes, draw, seed, t).

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.3, 0.6]), awake=sj.over("awake", [0.5, 0.9]))
    >>> dict(simulate([sj.AUERN()], env, horizon=100, seeds=3, checkpoints=10).regret.sizes)
    {'learner': 1, 'awake': 2, 'draw': 1, 'seed': 3, 't': 10}
    """
    attrs = check_attributes(attrs)
    sweep = Sweep(
        learners,
        env,
        horizon=horizon,
        seeds=seeds,
        draws=draws,
        key=key,
        checkpoints=checkpoints,
        record=record,
        batch_size=batch_size,
        axes=axes,
        shard=shard,
    )
    budget = Budget.here()
    check_states_fit(sweep, budget)
    collection, settings = Collection(sweep), settings_of(sweep)
    fingerprint = fingerprint_of(sweep, settings) if out is not None or shard or jax.process_count() > 1 else None
    if fingerprint and not hosts.same_on_all(json.dumps(fingerprint)):
        raise InputError("The hosts were given different sweeps. Each must call simulate with the same arguments.")
    path, journal = None if out is None else storage.check_destination(out), None
    if path and fingerprint:
        identity = fingerprint | shard_attributes(sweep.shard)
        finished = None if overwrite else _finished_result(path, identity)
        if hosts.on_all(finished is not None) and finished is not None:
            return finished
        host = f"-{jax.process_index()}-of-{jax.process_count()}" * (jax.process_count() > 1)
        journal = Journal(path.with_name(f"{path.name}.partial{host}"), identity, budget, overwrite)
        budget = journal.budget = hosts.first_hosts(journal.budget)
    with _saved_if_cut_short(journal):
        _run(sweep, hosts.first_hosts(budget), collection, journal, progress)
        hosts.pool(collection)
        result = collection.dataset(attributes_of(sweep, settings, fingerprint, collection.widths) | attrs)
        if path and jax.process_index() == 0:
            if path.exists() and not overwrite:  # Something else may have written it meanwhile.
                _finished_result(path, identity)
            storage.save(result, path, overwrite=True)
    if journal and hosts.on_all(True):
        journal.remove()
    return result


def _finished_result(path: Path, identity: dict[str, str]) -> "xr.Dataset | None":
    """The result at `path`, if there is one. Any other file there is refused."""
    if not path.exists():
        return None
    try:
        result = storage.load(path)
    except InputError as error:
        raise InputError(f"{error} It was left as it is; pass overwrite=True (--overwrite) to replace it.") from None
    saved = json.loads(result.attrs.get("fingerprint", "{}")) | {"shard": result.attrs.get("shard")}
    check_same_work(path, saved, identity)
    return result


def _run(sweep: Sweep, budget: Budget, collection: Collection, journal: Journal | None, progress: bool | None) -> None:
    from tqdm.auto import tqdm

    reached: dict[int, int] = {}
    lock, local = threading.Lock(), tuple(devices())
    shown = sys.stderr.isatty() or "ipykernel" in sys.modules if progress is None else progress
    total, rounds = sweep.rounds // jax.process_count(), 0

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
            saved = journal.saved(tile.number) if journal else Progress()
            if hosts.is_mine(tile.number) and not take_in(tile, saved):
                yield tile, saved

    def report(tile: Tile, progress: Progress) -> None:
        take_in(tile, progress)
        if journal:
            journal.note(tile.number, progress)

    def tick() -> None:
        bar.update(min(rounds, total) - bar.n)
        if journal:
            journal.save_if_due()

    # An accelerator gets a second thread, which overlaps one batch's transfers and compilation with another's work.
    threads = max(1, usable_cores() // len(local)) if budget.platform == "cpu" else 2
    with tqdm(total=total, unit=" rounds", unit_scale=True, delay=0 if progress else 1, disable=not shown) as bar:
        run_batches(batches_of(unfinished(), local), threads, report, tick, keep_carry=journal is not None)
        bar.update(total - bar.n)


@contextlib.contextmanager
def _saved_if_cut_short(journal: Journal | None) -> Iterator[None]:
    """Save the journal on any error, on Ctrl-C, and on the SIGTERM with which schedulers end a job."""
    catching = journal is not None and threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number)) if catching else None
    try:
        yield
    except BaseException:
        if journal:
            with contextlib.suppress(OSError):  # The first error is the one to report.
                journal.save()
        raise
    finally:
        if catching:
            signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
