"""Results on disk: netCDF, written whole or not at all."""

import contextlib
import errno
import glob
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sleepjax.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write, which becomes `path` once it is complete and on the disk."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(exist_ok=True)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"Could not write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other processes from working towards `path`, where the system has locks. A claim ends with its process."""
    marker = path.with_name(f".{path.name}.lock")
    with marker.open("a") as file:
        try:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            free = os.path.samestat(os.fstat(file.fileno()), marker.stat())  # Its last holder may have deleted it.
            for leftover in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp") if free else ():
                leftover.unlink(missing_ok=True)
        except (BlockingIOError, FileNotFoundError):
            free = False
        except (ImportError, OSError):  # Without locks work may be done twice, but is still never mixed.
            free = True
        if not free:
            raise InputError(f"Another process is working on {path}. Wait for it, or choose another name for out.")
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                marker.unlink()


def check_destination(path: str | os.PathLike[str]) -> Path:
    """`path`, with links followed and its folder made, if a file can be written there."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A result is saved under a file's name, not {path!r:.60}.")
    path = Path(path).expanduser()
    path = path.resolve() if path.is_symlink() else path
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file, such as {path / 'result.nc'}.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {path.parent} cannot be made: {error.strerror}.") from None
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} cannot be written to.")
    return path


def save(result: "xr.Dataset", path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
    """Write a result as netCDF, atomically. An existing file is replaced only with `overwrite=True`."""
    if not hasattr(result, "data_vars"):
        raise InputError(f"save takes a result, which is an xarray.Dataset, not a {type(result).__name__}.")
    path = check_destination(path)
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass overwrite=True (--overwrite).")
    with replacing(path) as temporary:
        write_netcdf(result.assign_attrs(format_version=FORMAT_VERSION), temporary)
    return path


def load(path: str | os.PathLike[str]) -> "xr.Dataset":
    """Read a saved result into memory."""
    import xarray as xr

    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no result file {path}.")
    try:
        result = xr.load_dataset(path, engine="h5netcdf", decode_times=False, decode_timedelta=False)
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is damaged or is not a netCDF result ({error}).") from None
    version = result.attrs.get("format_version")
    if not isinstance(version, Integral):
        raise InputError(f"{path} is not a sleepjax result: it has no format_version.")
    if int(version) > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, which needs a newer sleepjax than this one.")
    return result


def write_netcdf(dataset: "xr.Dataset", path: Path) -> None:
    """Write `dataset`, with checksums on its numbers, so that a full disk or Ctrl-C is an ordinary exception."""
    if dataset.nbytes > shutil.disk_usage(path.parent).free > 0:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    numbers = [name for name, one in dataset.data_vars.items() if one.dtype.kind in "iuf" and one.size > 1]
    encoding = {name: {"fletcher32": True} for name in numbers}

    def write() -> None:
        with path.open("wb+", buffering=0) as file:
            target: Any = _Unfailing(file)
            dataset.drop_encoding().to_netcdf(target, engine="h5netcdf", encoding=encoding)
        if target.error:
            raise target.error

    # Signals are handled on the main thread. The writer owns its file, so that none can close it under HDF5.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write).result()


class _Unfailing(io.RawIOBase):
    """A file that notes its first `error` and from then on lives in memory.

    HDF5 may crash the process after a write of its own has failed or been interrupted, so it is never shown either.
    """

    def __init__(self, file: io.FileIO) -> None:
        self.file: io.FileIO | io.BytesIO = file
        self.error: OSError | None = None

    def _move_to_memory(self, error: OSError) -> None:
        self.error, disk, position = error.with_traceback(None), self.file, self.file.tell()
        disk.seek(0)
        self.file = io.BytesIO(disk.read())
        self.file.seek(position)

    def write(self, content: Any) -> int:
        whole = rest = memoryview(content).cast("B")
        while rest:
            try:
                rest = rest[self.file.write(rest) :]
            except OSError as error:
                self._move_to_memory(error)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return self.file.truncate(size)
        except OSError as error:
            self._move_to_memory(error)
            return self.file.truncate(size)

    def readinto(self, buffer: Any) -> int:
        return self.file.readinto(buffer)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self.file.seek(offset, whence)
