"""Results on disk: netCDF, written whole or not at all."""

import contextlib
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sleepjax.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write, which becomes `path` once it is complete and on the disk."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"Could not write {path}: {error.strerror or error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def check_destination(path: str | os.PathLike[str]) -> Path:
    """`path`, with its folder made, if a file can be written there."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file, such as {path / 'result.nc'}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} cannot be written to.")
    return path


def check_text(what: str, text: str) -> str:
    """`text`, if netCDF can hold it."""
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"{what} holds a character that cannot be saved: {text!r:.60}.")
    return str(text)


def save(result: "xr.Dataset", path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
    """Write a result as netCDF, atomically. An existing file is replaced only with `overwrite=True`."""
    path = check_destination(path)
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass overwrite=True (--overwrite).")
    # HDF5 cannot recover from a failed write of its own, so it writes through a Python file, whose errors are ordinary.
    with replacing(path) as temporary, temporary.open("wb+") as file:
        result.to_netcdf(file, engine="h5netcdf")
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
        raise InputError(f"{path} is damaged or is not a netCDF result: {error}") from None
    version = result.attrs.get("format_version")
    if version is None:
        raise InputError(f"{path} is not a sleepjax result: it has no format_version.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, which needs a newer sleepjax than this one.")
    return result
