"""Compiled programs on disk, in the user's cache folder. Trouble with it only costs time, so it is silent."""

import contextlib
import functools
import itertools
import os
import pickle
import platform
import uuid
from collections.abc import Sequence
from pathlib import Path

import jax
import jaxlib
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled

from sleepjax.hashing import hash_of, without_addresses
from sleepjax.machine import cache_folder

MAX_BYTES = 500 * 10**6
_CPU_FIELDS = ("model name", "flags", "Features", "CPU part")
_CHECKSUM_BYTES = 32
_SAVES_TO_A_TRIM = 32
_saves = itertools.count()
_PACKAGE = Path(__file__).parents[1]
# The code that turns a traced run into a program. It is read now, since an upgrade may replace it while Python runs.
_PARTS = "compiler", "engine", "protocol"
_SOURCES = [file.read_bytes() for part in _PARTS for file in sorted((_PACKAGE / part).rglob("*.py"))]
_COMPILER = hash_of(*_SOURCES)


def path_of(name: str, devices: Sequence[jax.Device]) -> Path | None:
    """The file for the program called `name` under today's compiler and settings, or None if none may be kept."""
    settings = jax.config.values
    # With JAX's own cache a program may have been loaded, and such a one is incomplete when it is saved again.
    if not settings["jax_enable_compilation_cache"] or settings["jax_compilation_cache_dir"] or not _SOURCES:
        return None
    hardware = [(device.id, device.device_kind, device.client.platform_version) for device in devices]
    flags = [os.environ.get(variable) for variable in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    key = repr((name, _COMPILER, jax.__version__, jaxlib.__version__, hardware, flags, sorted(settings.items())))
    folder = _private_folder()
    return None if folder is None else folder / f"{hash_of(without_addresses(key))}-cache"


def read(path: Path) -> bytes | None:
    """What `save` wrote, if it is there and whole."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:_CHECKSUM_BYTES] == _checksum(path, content[_CHECKSUM_BYTES:]):
            with contextlib.suppress(OSError):
                path.touch()  # The least recently used go first.
            return content[_CHECKSUM_BYTES:]
    return None


def load(content: bytes, devices: Sequence[jax.Device]) -> Compiled | None:
    """The compiled program, or None if this JAX cannot load it."""
    with contextlib.suppress(Exception):
        code, inputs, outputs = pickle.loads(content)
        return deserialize_and_load(code, inputs, outputs, devices[0].client, devices)
    return None


def save(path: Path, compiled: Compiled) -> None:
    temporary = path.with_name(f"{uuid.uuid4().hex}-cache")
    with contextlib.suppress(Exception):  # a full disk, or a program that JAX cannot serialise
        content = pickle.dumps(serialize(compiled))
        if len(content) <= MAX_BYTES // 10:
            temporary.write_bytes(_checksum(path, content) + content)
            temporary.replace(path)
    with contextlib.suppress(OSError):
        temporary.unlink()
    if next(_saves) % _SAVES_TO_A_TRIM == 0:
        trim(path.parent, MAX_BYTES)


def _checksum(path: Path, content: bytes) -> bytes:
    return bytes.fromhex(hash_of(path.name, content))


@functools.cache
def machine_tag() -> str:
    """A name for this kind of processor. Its machine code may crash another kind that shares the home folder."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    traits = sorted({line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS}) or [platform.node()]
    return f"{platform.machine()}-{hash_of(repr(traits))[:12]}"


def trim(folder: Path, limit: int) -> None:
    """Delete the oldest entries, until the rest take at most `limit` bytes."""
    with contextlib.suppress(OSError):  # Another process may be doing the same.
        entries = [(file.stat(), file) for file in folder.glob("*-cache")]
        for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            limit -= status.st_size
            if limit < 0:
                file.unlink()


def _private_folder() -> Path | None:
    """Loading a program runs its code, so the folder must be one that nobody else can write to."""
    try:
        folder = (cache_folder() / "compiled" / machine_tag()).absolute()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the second without a home folder
        return None
    is_private = not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return folder if is_private else None
