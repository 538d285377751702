"""Fetching a file once, into the cache."""

import contextlib
import hashlib
import http.client
import os
import shutil
import tempfile
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from sleepjax.errors import InputError

TIMEOUT_SECONDS, REPLY_BYTES = 20, 4096
Result = TypeVar("Result")


class DownloadError(InputError):
    """A file could not be had. `reply` is the start of what the server sent in its place."""

    reply = b""


def cache_folder() -> Path:
    """$SLEEPJAX_CACHE, or sleepjax under the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "sleepjax"
    return Path(os.environ.get("SLEEPJAX_CACHE") or default).expanduser()


def fetch(url: str, name: str, read: Callable[[Path], Result], advice: str, md5: str | None = None) -> Result:
    """`read` of the cached file `name`, which is first downloaded from `url` if need be.

    A download enters the cache only once it is whole and has been read, so an error page or a broken transfer is
    never kept. `advice` tells the user what to do when the download fails.
    """
    path = cache_folder() / name
    if path.is_file():
        try:
            return read(path)
        except InputError as error:
            raise InputError(f"{error} Delete {path} to download it again.") from None
    reply, is_whole = b"", False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder) / name
            _download(url, partial, md5)
            with partial.open("rb") as file:
                reply, is_whole = file.read(REPLY_BYTES), bool(md5)
            result = read(partial)
            partial.replace(path)
    except (OSError, ValueError, http.client.HTTPException) as error:
        if is_whole and isinstance(error, InputError):  # The checksum shows that the fault is in the file itself.
            raise
        failure = DownloadError(f"could not download {url} ({str(error).rstrip('.')}). {advice}")
        with contextlib.suppress(OSError, http.client.HTTPException):
            failure.reply = error.read(REPLY_BYTES) if isinstance(error, urllib.error.HTTPError) else reply
        raise failure from None
    return result


def _download(url: str, path: Path, md5: str | None) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("not a web address")
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("w+b") as file:
        shutil.copyfileobj(response, file)
        if file.tell() != int(response.headers.get("Content-Length", file.tell())):
            raise OSError("the transfer broke off")
        file.seek(0)
        if md5 and hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() != md5:
            raise OSError("the file does not match its checksum")
