"""JAX's persistent compilation cache, in the user's cache folder."""

import contextlib
import hashlib
import os
import platform
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from sleepjax.data.download import cache_folder

MAX_BYTES = 500 * 10**6
_CPU_FIELDS = ("model name", "flags", "Features", "CPU part")


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """Keep every compiled program for later commands. Trouble with the cache only costs time, so it is silent."""
    folder = None if jax.config.values["jax_compilation_cache_dir"] else _usable_folder()
    if folder is None:
        yield
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", 0)

    def show_others(message: Warning | str, *details: Any, **more: Any) -> None:
        if "persistent compilation cache" not in str(message):
            show(message, *details, **more)
        elif "reading" in str(message):
            trim(folder, 0)  # JAX never replaces an entry that was cut short, and does not say which it is.

    with warnings.catch_warnings():
        show, warnings.showwarning = warnings.showwarning, show_others
        yield


def machine_tag() -> str:
    """A name for this kind of processor. Its machine code may crash another kind that shares the home folder."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    traits = sorted({line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS}) or [platform.node()]
    return f"{platform.machine()}-{hashlib.sha256(repr(traits).encode()).hexdigest()[:12]}"


def trim(folder: Path, limit: int) -> None:
    """Delete the oldest entries, until the rest take at most `limit` bytes."""
    with contextlib.suppress(OSError):  # Another process may be doing the same.
        entries = [(file.stat(), file) for file in folder.glob("*-cache")]
        for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            limit -= status.st_size
            if limit < 0 or not status.st_size:
                file.unlink()


def _usable_folder() -> Path | None:
    try:
        folder = (cache_folder() / "compiled" / machine_tag()).absolute()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # the second without a home folder
        return None
    trim(folder, MAX_BYTES)
    return folder if os.access(folder, os.W_OK) else None
