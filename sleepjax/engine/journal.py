"""Unfinished work on disk, so that a sweep can be resumed.

The folder holds a manifest, a file of finished tiles for each save, and one file of the tiles under way. Each is
replaced atomically and checksummed, and one that cannot be read is simply work to do again.
"""

import json
import threading
import time
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from sleepjax.engine.machine import Budget
from sleepjax.engine.provenance import difference
from sleepjax.engine.runner import Progress
from sleepjax.engine.storage import replacing
from sleepjax.errors import InputError

SAVE_SECONDS = 5.0
_SAVING_SHARE = 0.05  # of the time, at most, when saves are slow


def check_same_work(path: Path, saved: dict[str, Any], identity: dict[str, Any]) -> None:
    """Refuse to touch the work at `path` unless it is this very sweep."""
    if words := difference(saved, identity):
        raise InputError(
            f"{path} holds work made with {words}, and was left as it is. "
            "Choose another name for out, or pass overwrite=True (--overwrite) to replace it."
        )


class Journal:
    """Workers `note` their progress from any thread; one thread saves it.

    Attributes:
        budget: the one that the saved work was planned with.
    """

    def __init__(self, folder: Path, identity: dict[str, Any], budget: Budget, overwrite: bool) -> None:
        self.folder, self.budget, self.identity = folder, budget, identity
        self._lock, self._due = threading.Lock(), time.monotonic() + SAVE_SECONDS
        self._finished: dict[int, Progress] = {}  # since the last save
        self._running: dict[int, Progress] = {}
        self._files: dict[int, Path] = {}  # where each tile that was finished before is
        self._open: tuple[Path | None, dict[int, Progress]] = None, {}
        saved = self._manifest()
        if saved and saved["identity"] != identity and not overwrite:
            check_same_work(folder, saved["identity"], identity)
        self._begun = bool(saved and saved["identity"] == identity)
        if saved and self._begun:
            self.budget = Budget(*saved["budget"])
            self._running = self._read(folder / "running.npz")
            self._files = {number: file for file in folder.glob("finished-*.npz") for number in self._read(file)}

    def _manifest(self) -> dict[str, Any] | None:
        try:
            return json.loads((self.folder / "manifest.json").read_text())
        except (FileNotFoundError, ValueError):  # Without it nothing in the folder can be trusted.
            return None

    def saved(self, number: int) -> Progress:
        """How far tile `number` had got."""
        if number not in self._files:
            return self._running.get(number, Progress())
        if self._open[0] != self._files[number]:
            self._open = self._files[number], self._read(self._files[number])
        self._running.pop(number, None)
        return self._open[1].get(number, Progress())

    def note(self, number: int, progress: Progress) -> None:
        with self._lock:
            self._running.pop(number, None)
            (self._running if progress.carry else self._finished)[number] = progress

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        started = time.monotonic()
        with self._lock:
            finished, running = dict(self._finished), dict(self._running)
        if not finished and not running:
            return
        if not self._begun:
            self.remove()
            self.folder.mkdir(exist_ok=True)
            with replacing(self.folder / "manifest.json") as temporary:
                temporary.write_text(json.dumps({"identity": self.identity, "budget": self.budget}))
            self._begun = True
        if finished:
            self._write(self.folder / f"finished-{uuid.uuid4().hex}.npz", finished)
        self._write(self.folder / "running.npz", running)
        with self._lock:
            self._finished = {number: one for number, one in self._finished.items() if number not in finished}
        self._due = time.monotonic() + max(SAVE_SECONDS, (time.monotonic() - started) / _SAVING_SHARE)

    def remove(self) -> None:
        """Delete the journal's own files, and the folder unless something else is in it."""
        for pattern in ("manifest.json", "running.npz", "finished-*.npz", ".*.tmp"):
            for file in self.folder.glob(pattern):
                file.unlink()
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()

    def _stamp(self) -> str:
        return json.dumps([self.identity, self.budget])

    def _write(self, path: Path, tiles: dict[int, Progress]) -> None:
        arrays: dict[str, Any] = {"stamp": self._stamp()}
        for number, (t, carry, chunks) in tiles.items():
            arrays[f"{number}/t/"] = t
            arrays |= {f"{number}/carry/{place}": leaf for place, leaf in enumerate(carry or ())}
            for name in chunks[0] if chunks else ():
                arrays[f"{number}/readings/{name}"] = np.concatenate([chunk[name] for chunk in chunks], axis=1)
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)

    def _read(self, path: Path) -> dict[int, Progress]:
        tiles: dict[int, dict[str, dict[str, np.ndarray]]] = {}
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                if arrays["stamp"] != self._stamp():
                    return {}
                for key in arrays.files[1:]:
                    number, part, name = key.split("/", 2)
                    tiles.setdefault(int(number), {"t": {}, "carry": {}, "readings": {}})[part][name] = arrays[key]
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            return {}
        return {
            number: Progress(
                int(one["t"][""]), list(one["carry"].values()) or None, (one["readings"],) * bool(one["readings"])
            )
            for number, one in tiles.items()
        }
