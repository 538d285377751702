"""Unfinished work on disk, so that a sweep can be resumed.

The folder holds a file of finished tiles for each save, and one file of the tiles under way. Each is replaced
atomically and says which sweep it belongs to. One that fails its checksum is simply work to do again.
"""

import contextlib
import hashlib
import json
import threading
import time
import uuid
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from sleepjax.engine.saving.dtypes import from_storable, to_storable
from sleepjax.engine.saving.provenance import check_same_work
from sleepjax.engine.saving.storage import replacing
from sleepjax.engine.sweeps.runner import Progress
from sleepjax.engine.sweeps.sweep import Budget
from sleepjax.engine.sweeps.tiles import Tile

SAVE_SECONDS = 5.0
_SAVING_SHARE = 0.05  # of the time, at most, when saves are slow
_RUNNING = "running.tiles"
_CHECKSUM_BYTES = 32


def name_of(tile: Tile) -> str:
    """A hash of a tile's runs, code and instances, so that saved work can never be taken for other runs'."""
    group = tile.group
    name = hashlib.sha256(repr((group.lanes, group.unroll, group.run.digest)).encode())
    for pair, draws, rows, seeds in tile.parts():
        assert draws.checksums is not None
        name.update(np.r_[pair, draws.places[rows], seeds].tobytes() + draws.checksums[rows].tobytes())
    return name.hexdigest()[:32]


class Journal:
    """Workers `note` their progress from any thread; one thread saves it.

    Attributes:
        budget: the one that the saved work was planned with.
        foreign: files of other sweeps, which `overwrite` allows the first save to delete.
    """

    def __init__(self, folder: Path, identity: dict[str, str], budget: Budget, overwrite: bool) -> None:
        self.folder, self.budget, self.identity = folder, budget, identity
        self.foreign: list[Path] = []
        self._lock, self._due = threading.Lock(), time.monotonic() + SAVE_SECONDS
        self._finished: dict[str, Progress] = {}  # since the last save
        self._running: dict[str, Progress] = {}
        self._files: dict[str, Path] = {}  # where each tile that was finished before is
        self._open: tuple[Path | None, dict[str, Progress]] = None, {}
        for file in sorted(folder.glob("*.tiles")):
            header, tiles = _read(file)
            if header and not overwrite:
                check_same_work(folder, header["identity"], identity)
            if header and header["identity"] != identity:
                self.foreign.append(file)
            elif header:
                self.budget = Budget(*header["budget"])
                self._running |= tiles if file.name == _RUNNING else {}
                self._files |= {} if file.name == _RUNNING else dict.fromkeys(tiles, file)
        self._running = {name: one for name, one in self._running.items() if name not in self._files}

    @property
    def has_work(self) -> bool:
        return bool(self._files or self._running)

    def saved(self, tile: Tile) -> Progress:
        """How far a tile had got."""
        name = name_of(tile)
        if name not in self._files:
            return self._running.get(name, Progress())
        if self._open[0] != self._files[name]:
            self._open = self._files[name], _read(self._files[name])[1]
        return self._open[1].get(name, Progress())

    def note(self, tile: Tile, progress: Progress) -> None:
        name = name_of(tile)
        with self._lock:
            self._running.pop(name, None)
            (self._running if progress.carry else self._finished)[name] = progress

    def save(self, only_if_due: bool = False) -> None:
        if only_if_due and time.monotonic() < self._due:
            return
        started, header = time.monotonic(), {"identity": self.identity, "budget": self.budget}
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
    contents: dict[str, list[Any]] = {
        name: [t, len(carries[name]), list(chunks[0]) if chunks else []] for name, (t, _, chunks) in tiles.items()
    }
    checksum = hashlib.sha256()
    with replacing(path) as temporary, temporary.open("wb") as file:

        def write(content: bytes) -> None:
            checksum.update(content)
            file.write(content)

        file.seek(_CHECKSUM_BYTES)
        write(json.dumps(header | {"tiles": contents}).encode() + b"\n")
        for name, (_, _, chunks) in tiles.items():
            readings = [np.concatenate([chunk[variable] for chunk in chunks], axis=1) for variable in contents[name][2]]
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
            header, tiles = json.loads(file.readline()), {}
            for name, (t, leaves, variables) in header["tiles"].items():
                stored = [np.lib.format.read_array(file, allow_pickle=False) for _ in range(leaves + len(variables))]
                arrays = list(map(from_storable, stored))
                readings = dict(zip(variables, arrays[leaves:], strict=True))
                tiles[name] = Progress(t, arrays[:leaves].copy if leaves else None, (readings,) if readings else ())
            return header, tiles
    except (FileNotFoundError, ValueError, KeyError):
        return None, {}
