"""Where results and figures go. A file that holds something else is replaced only with --overwrite."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj
from sleepjax.engine.saving.storage import check_destination, replacing
from sleepjax.errors import InputError
from sleepjax.plots.figure import SAVE_DPI, TRUETYPE

# Without dates or random ids the same figure is the same bytes, which shows that nothing would be lost.
_UNDATED: dict[str, Any] = {"pdf": {"metadata": {"CreationDate": None}}, "svg": {"metadata": {"Date": None}}}


def numbered(path: Path) -> Iterator[Path]:
    """`path`, then name-2, name-3 and so on."""
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def check_result_path(path: Path) -> Path:
    """`path`, if a result can be written there."""
    if path.suffix.lower() != ".nc" and not path.is_dir():
        raise InputError(f"A result is a netCDF file, so its name must end in .nc, which {path} does not.")
    return check_destination(path)


def holds(path: Path, result: xr.Dataset) -> bool:
    """Whether the file at `path` is `result`."""
    try:
        saved = sj.load(path)
    except (InputError, FileNotFoundError):
        return False
    return saved.equals(result) and saved.attrs.get("settings") == result.attrs.get("settings")


def save_result(result: xr.Dataset, path: Path, overwrite: bool) -> None:
    """Save `result`, unless it is there already."""
    if not holds(path, result):
        sj.save(result, path, overwrite=overwrite)


def save_figure(figure: Figure, path: Path, overwrite: bool, is_default: bool) -> Path:
    """Write `figure` at `path`; or, if that is a default name and is taken, at the next free one."""
    path, image, kind = check_destination(path), io.BytesIO(), path.suffix[1:].lower()
    with matplotlib.rc_context(TRUETYPE | {"svg.hashsalt": "sleepjax"}):
        figure.savefig(image, format=kind, dpi=SAVE_DPI, **_UNDATED.get(kind, {}))
    for name in numbered(path):
        if name.is_file() and name.stat().st_size == image.tell() and name.read_bytes() == image.getvalue():
            break
        if overwrite or not name.exists():
            with replacing(name) as temporary:
                temporary.write_bytes(image.getvalue())
            break
        if not is_default:
            raise InputError(f"{path} already exists. Choose another name with --out, or pass --overwrite.")
    return name
