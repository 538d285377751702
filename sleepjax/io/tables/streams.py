"""Opening a user's file, compressed or not, with failures put into words."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sleepjax.errors import InputError


def _open_zip(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise InputError(f"{path.name} holds {len(members)} files. Unpack it, and name the one to read.")
        return archive.open(members[0])


OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}
NOT_TABLES = (".xls", ".xlsx", ".ods", ".json", ".jsonl", ".pkl", ".pickle", ".mat", ".tar")


def existing_file(source: Any) -> Path:
    """`source` as the path of a file that exists."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not {source!r:.80}.")
    path = Path(source).expanduser()
    if os.path.isdir(path):
        raise InputError(f"{source} is a folder, not a file.")
    if not os.path.isfile(path):
        raise InputError(f"The file {source} does not exist.")
    return path


def uncompressed_name(path: Path) -> Path:
    """The file's name without a compression suffix."""
    return Path(path.stem if path.suffix.lower() in OPENERS else path.name)


def format_suffix(path: Path) -> str:
    """The lower-case suffix that tells the format: ".csv" for data.CSV.gz."""
    return uncompressed_name(path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed according to its suffix."""
    if format_suffix(path) in NOT_TABLES:
        raise InputError(f"{path.name}: {format_suffix(path)} files are not read. Save the table as CSV.")
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path.name} cannot be read: {error}") from None


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """The file's text, with every kind of line end turned into a newline."""
    with open_bytes(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding=encoding)
        except LookupError:
            raise InputError(f"Unknown encoding {encoding!r}.") from None
        try:
            yield text
        except UnicodeError:
            raise InputError(
                f"{path.name} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or name its encoding, "
                "as in encoding='cp1252' or encoding='utf-16'."
            ) from None
