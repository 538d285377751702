"""Where results and figures go. A file that holds something else is replaced only with --overwrite.

A figure's default name goes with its result: the figures of e.nc are e.png, then e.nc.2.png, e.nc.3.png and so on.
"""

import glob
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import xarray as xr
from matplotlib.figure import Figure

import sleepjax as sj
from sleepjax.engine.saving.storage import check_destination, replacing
from sleepjax.errors import InputError
from sleepjax.plots.style import write_figure

PNG = (".png",)
# Without dates or random ids the same figure is the same bytes, which shows that nothing would be lost.
_UNDATED: dict[str, Any] = {"pdf": {"metadata": {"CreationDate": None}}, "svg": {"metadata": {"Date": None}}}


def result_names(first: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    """`first`, then name-2, name-3 and so on, skipping a free name that a stray figure already has."""
    later = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
    return (path for path in itertools.chain([first], later) if path.exists() or not _figures_of(path, suffixes))


def figure_names(result: Path, kind: str) -> Iterator[Path]:
    """The names for the figures of `result` that have the ending `kind`."""
    yield result.with_suffix(kind)
    for number in itertools.count(2):
        yield result.with_name(f"{result.name}.{number}{kind}")


def _figures_of(result: Path, suffixes: Sequence[str]) -> list[Path]:
    later = [path for kind in suffixes for path in result.parent.glob(f"{glob.escape(result.name)}.*{kind}")]
    found = [*map(result.with_suffix, suffixes), *(path for path in later if Path(path.stem).suffix[1:].isdecimal())]
    return [path for path in found if path.is_file()]


def check_no_stray_figure(result: Path) -> None:
    """Refuse to put a new result beside a figure that would pass for its own."""
    if not result.exists() and (strays := _figures_of(result, PNG)):
        raise InputError(f"{strays[0]} does not show this result. Choose another name with --out, or pass --overwrite.")


def remove_figures(result: Path, suffixes: Sequence[str]) -> None:
    """Delete the figures of a result that has been overwritten."""
    for figure in _figures_of(result, suffixes):
        figure.unlink()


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


def save_figure(figure: Figure, names: Iterator[Path], overwrite: bool) -> Path:
    """Write `figure` at the first of `names` that is free or holds this very figure."""
    path = next(names)
    image = io.BytesIO()
    kind = path.suffix[1:].lower()
    with matplotlib.rc_context({"svg.hashsalt": "sleepjax"}):
        write_figure(figure, image, format=kind, **_UNDATED.get(kind, {}))
    return save_bytes(image.getvalue(), itertools.chain([path], names), overwrite)


def save_bytes(content: bytes, names: Iterable[Path], overwrite: bool) -> Path:
    """Write `content` at the first of `names` that is free or holds just that."""
    for name in map(check_destination, names):
        if name.is_file() and name.stat().st_size == len(content) and name.read_bytes() == content:
            return name
        if overwrite or not name.exists():
            with replacing(name) as temporary:
                temporary.write_bytes(content)
            return name
    raise InputError(f"{name} already exists. Choose another name with --out, or pass --overwrite.")
