"""Resuming a sweep that has `out=`: it returns the finished result, or continues from the journal of unfinished work.

The journal is the folder `NAME.nc.partial`. It holds a file of finished tiles for each save, and one file of the tiles
under way. Each is replaced atomically and says which sweep it belongs to. One that fails its checksum is run again.
"""

import contextlib
import functools
import hashlib
import json
import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sleepjax.engine.saving import storage
from sleepjax.engine.saving.dtypes import from_storable, to_storable
from sleepjax.engine.saving.provenance import difference
from sleepjax.engine.sweeps import hosts
from sleepjax.engine.sweeps.result import variables_of
from sleepjax.engine.sweeps.sweep import Budget, Sweep
from sleepjax.engine.sweeps.tiles import Progress, Tile
from sleepjax.errors import InputError, OtherWorkError
from sleepjax.hashing import hash_of

if TYPE_CHECKING:
    import xarray as xr

SAVE_SECONDS = 5.0
_SAVING_SHARE = 0.05  # of the time, at most, when saves are slow
_RUNNING = "running.tiles"
_CHECKSUM_BYTES = 32


def run_into(
    out: str | os.PathLike[str],
    sweep: Sweep,
    identity: dict[str, str],
    run: Callable[["Journal"], "xr.Dataset"],
    attrs: dict[str, str],
    overwrite: bool,
) -> "xr.Dataset":
    """The sweep's result, with `attrs`, once it is in the file `out`. `run` makes it, unless it is there already.

    Args:
        identity: the sweep's fingerprint and shard.
    """
    is_writer = jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        with hosts.sharing_errors():
            path = storage.check_destination(out)
            if is_writer:
                stack.enter_context(storage.claimed(path))
            result = None if overwrite else _finished_result(path, sweep, identity)
            folder = _journal_folder(path)
            journal = Journal(folder, identity, sweep.budget, overwrite or result is not None)
            if not overwrite and (result is not None or journal.has_work):
                _refuse_callbacks(sweep, path if result is not None else folder)
        found = all(hosts.from_all(result is not None))
        stack.enter_context(_saved_if_cut_short(journal))
        if result is None or not found:
            sweep.budget = journal.budget = hosts.budget_of_first_host(journal.budget)
            result = run(journal)
        changed = not found or any(result.attrs.get(name) != text for name, text in attrs.items())
        result.attrs.update(attrs)
        with hosts.sharing_errors():
            if is_writer and changed:
                if not overwrite:
                    _finished_result(path, sweep, identity)  # Something else may have been put there meanwhile.
                storage.save(result, path, overwrite=True)
        if not found or not journal.foreign:
            journal.remove()
    return result


def _journal_folder(path: Path) -> Path:
    """Each host keeps a journal of its own."""
    host = f"-{jax.process_index()}-of-{jax.process_count()}" if jax.process_count() > 1 else ""
    return path.with_name(f"{path.name}.partial{host}")


def _other_work(reason: str) -> OtherWorkError:
    advice = "Choose another name for out, or pass overwrite=True (--overwrite) to replace it."
    return OtherWorkError(f"{reason} It was left as it is. {advice}")


def _check_same_work(path: Path, saved: dict[str, str], identity: dict[str, str]) -> None:
    """Refuse to touch the work at `path` unless it is this very sweep."""
    if words := difference(saved, identity):
        raise _other_work(f"{path} holds work made with {words}.")


def _refuse_callbacks(sweep: Sweep, path: Path) -> None:
    """Saved work is reused only if its code is known to be the same."""
    for pair, run in zip(sweep.grid.pairs, sweep.traced, strict=True):
        if any(callback.returns for callback in run.computation.callbacks):
            raise _other_work(
                f"{path} may hold work made with other code: the runs of {pair.label} call back into Python, and "
                f"nothing shows whether that function has changed."
            )


def _finished_result(path: Path, sweep: Sweep, identity: dict[str, str]) -> "xr.Dataset | None":
    """The result at `path`, if there is a file. It is refused unless it is this sweep's, in every one of its draws."""
    if not path.exists():
        return None
    try:
        result = storage.load(path)
    except InputError as error:
        raise _other_work(str(error)) from None
    saved = json.loads(result.attrs.get("fingerprint", "{}")) | {"shard": result.attrs.get("shard")}
    _check_same_work(path, saved, identity)
    if any(name not in result or result[name].shape != one.shape for name, one in variables_of(sweep).items()):
        raise _other_work(f"{path} holds only a part of this sweep's result.")
    if result.attrs.get("draws_checksum") != sweep.drawer.checksum(sweep.draws):
        raise _other_work(f"{path} holds work made with other data in some of its draws.")
    return result


@contextlib.contextmanager
def _saved_if_cut_short(journal: "Journal") -> Iterator[None]:
    """Save the journal on any error, on Ctrl-C, and on the SIGTERM with which schedulers end a job.

    A program that handles SIGTERM itself keeps its handler.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    catching = on_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if catching:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):  # The first error is the one to report.
            journal.save()
        raise
    finally:
        if catching:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def name_of(tile: Tile) -> str:
    """A hash of a tile's runs, code and instances, so that saved work can never be taken for other runs'."""
    group = tile.group
    runs = []
    for pair, draws, rows, seeds in tile.parts():
        assert draws.checksums is not None
        runs += [np.r_[pair, draws.places[rows], seeds], draws.checksums[rows]]
    return hash_of(repr((group.lanes, group.unroll, group.run.digest)), *runs)[:32]


class Journal:
    """A sweep's unfinished work on disk. Workers `note` their progress from any thread, and one thread saves it.

    Attributes:
        budget: the one that the saved work was planned with.
        foreign: files of other sweeps, which `overwrite` allows the first save to delete.
    """

    def __init__(self, folder: Path, identity: dict[str, str], budget: Budget, overwrite: bool) -> None:
        self.folder, self.budget, self.identity = folder, budget, identity
        self.foreign: list[Path] = []
        self._lock = threading.Lock()
        self._due = time.monotonic() + SAVE_SECONDS
        self._finished: dict[str, Progress] = {}  # since the last save
        self._running: dict[str, Progress] = {}
        self._files: dict[str, Path] = {}  # where each tile that was finished before is
        self._read_finished = functools.lru_cache(maxsize=1)(_read)
        for file in sorted(folder.glob("*.tiles")):
            header, tiles = _read(file)
            if not header:
                continue
            if not overwrite:
                _check_same_work(folder, header["identity"], identity)
            if header["identity"] != identity:
                self.foreign.append(file)
                continue
            self.budget = Budget(*header["budget"])
            if file.name == _RUNNING:
                self._running = tiles
            else:
                self._files |= dict.fromkeys(tiles, file)
        self._running = {name: one for name, one in self._running.items() if name not in self._files}

    @property
    def has_work(self) -> bool:
        return bool(self._files or self._running)

    def saved(self, tile: Tile) -> Progress:
        """How far a tile had got."""
        name = name_of(tile)
        tiles = self._read_finished(self._files[name])[1] if name in self._files else self._running
        return tiles.get(name, Progress())

    def note(self, tile: Tile, progress: Progress) -> None:
        name = name_of(tile)
        if progress.carry and tile.group.run.can_stop:  # A pool's next chunk changes its carry in place.
            progress = progress._replace(carry=progress.carry().copy)
        with self._lock:
            self._running.pop(name, None)
            if progress.carry:
                self._running[name] = progress
            else:
                self._finished[name] = progress

    def save(self, only_if_due: bool = False) -> None:
        if only_if_due and time.monotonic() < self._due:
            return
        started = time.monotonic()
        header = {"identity": self.identity, "budget": self.budget}
        with self._lock:
            finished, running = dict(self._finished), dict(self._running)
        if not finished and not running:
            return
        while self.foreign:
            self.foreign.pop().unlink(missing_ok=True)
        if finished:
            _write(self.folder / f"finished-{uuid.uuid4().hex}.tiles", header, finished)
            with self._lock:
                self._finished = {name: one for name, one in self._finished.items() if name not in finished}
        _write(self.folder / _RUNNING, header, running)
        self._due = time.monotonic() + max(SAVE_SECONDS, (time.monotonic() - started) / _SAVING_SHARE)

    def remove(self) -> None:
        """Delete the journal's own files, and the folder unless something else is in it."""
        for pattern in ("*.tiles", ".*.tiles.*.tmp"):
            for file in self.folder.glob(pattern):
                file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()


def _write(path: Path, header: dict[str, Any], tiles: dict[str, Progress]) -> None:
    """A checksum, a line of JSON, and then each tile's carry and readings in NumPy's format."""
    carries = {name: one.carry() if one.carry else [] for name, one in tiles.items()}
    variables = {name: list(one.readings[0]) if one.readings else [] for name, one in tiles.items()}
    contents = {name: [one.t, len(carries[name]), variables[name]] for name, one in tiles.items()}
    checksum = hashlib.sha256()  # taken while writing, so that the file is never whole in memory
    with storage.replacing(path) as temporary, temporary.open("wb") as file:

        def write(content: bytes) -> None:
            checksum.update(content)
            file.write(content)

        file.seek(_CHECKSUM_BYTES)
        write(json.dumps(header | {"tiles": contents}).encode() + b"\n")
        for name, (_, _, chunks, _) in tiles.items():
            readings = [np.concatenate([chunk[variable] for chunk in chunks], axis=1) for variable in variables[name]]
            for array in (*carries[name], *readings):
                np.lib.format.write_array(SimpleNamespace(write=write), to_storable(array), allow_pickle=False)
        file.seek(0)
        file.write(checksum.digest())


def _read(path: Path) -> tuple[dict[str, Any] | None, dict[str, Progress]]:
    """A file's header and tiles, or neither if it is damaged."""
    try:
        with path.open("rb") as file:
            if file.read(_CHECKSUM_BYTES) != hashlib.file_digest(file, "sha256").digest():
                return None, {}
            file.seek(_CHECKSUM_BYTES)
            header = json.loads(file.readline())
            tiles = {}
            for name, (t, leaves, variables) in header["tiles"].items():
                stored = [np.lib.format.read_array(file, allow_pickle=False) for _ in range(leaves + len(variables))]
                arrays = list(map(from_storable, stored))
                readings = dict(zip(variables, arrays[leaves:], strict=True))
                carry = arrays[:leaves]
                tiles[name] = Progress(t, carry.copy if carry else None, (readings,) if readings else ())
            return header, tiles
    except (FileNotFoundError, ValueError, KeyError):
        return None, {}
