"""Data sets that go by a name or an OpenML number, and fetching their files once into the cache."""

import contextlib
import dataclasses
import hashlib
import http.client
import json
import os
import re
import shutil
import tempfile
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.dataset import Label, ReadOptions
from sleepjax.io.files import Result
from sleepjax.io.formats import read_arff, read_labelled, read_libsvm
from sleepjax.io.sheet import Column, Sheet, from_frame
from sleepjax.machine import cache_folder

# --- Fetching ---

TIMEOUT_SECONDS = 20
REPLY_BYTES = 4096
OPENML_ERROR = re.compile(rb'"error"\s*:\s*\{[^}]*"message"\s*:\s*"([^"]+)"|<oml:message>([^<]+)')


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
    reply = b""
    is_verified = False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder) / name
            _download(url, partial, md5)
            with partial.open("rb") as file:
                reply = file.read(REPLY_BYTES)
            is_verified = bool(md5)
            result = read(partial)
            partial.replace(path)
    except (OSError, ValueError, http.client.HTTPException) as error:
        if is_verified and isinstance(error, InputError):  # The checksum shows that the fault is in the file itself.
            raise
        with contextlib.suppress(OSError, http.client.HTTPException):
            reply = error.read(REPLY_BYTES) if isinstance(error, urllib.error.HTTPError) else reply
        if said := OPENML_ERROR.search(reply):
            raise InputError(f"OpenML answers: {(said[1] or said[2]).decode(errors='replace')!r:.200}.") from None
        raise InputError(f"could not download {url} ({str(error).rstrip('.')}). {advice}") from None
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


# --- OpenML ---

OPENML_URL = "https://www.openml.org"


def openml_address(number: int, kind: str = "d") -> str:
    """The address of a data set's page, or of another `kind` of thing about it."""
    return f"{os.environ.get('SLEEPJAX_OPENML_URL', OPENML_URL).rstrip('/')}/{kind}/{number}"


def read_openml(number: int, keep: Callable[[str], bool] | None = None) -> Sheet:
    """An OpenML data set with its default labels, less the columns that OpenML marks as ids or as ignored."""
    advice = f"Get the ARFF file from {openml_address(number)} on another machine, and pass its path."
    about = fetch(openml_address(number, "api/v1/json/data"), f"openml-{number}.json", _description, advice)
    is_deactivated = about.get("status") == "deactivated"
    try:
        name, checksum = f"openml-{number}.arff", about.get("md5_checksum")
        sheet = fetch(about.get("url", ""), name, lambda path: read_arff(path, "utf-8", keep), advice, checksum)
    except InputError:
        if not is_deactivated:
            raise
        raise InputError(
            f"OpenML has deactivated this data set, and its file cannot be had. {openml_address(number)} lists its "
            "other versions."
        ) from None
    present = {column.name for column in sheet.columns}
    ignored = _names(about.get("ignore_attribute"), present) + _names(about.get("row_id_attribute"), present)
    sheet = sheet.only([column for column in sheet.columns if column.name not in ignored])
    status = ", which OpenML has deactivated" if is_deactivated else ""
    sheet.how = f"ARFF from OpenML (data set {number}{status})"
    sheet.labels = _names(about.get("default_target_attribute"), present)
    sheet.label_is_last = False
    return sheet


def _description(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())["data_set_description"])
    except (ValueError, KeyError, TypeError):
        raise InputError("the answer is not OpenML's description of a data set.") from None


def _names(value: str | list[str] | None, present: set[str | None]) -> list[str]:
    """The columns in a field that holds a list, a name, or names between commas."""
    texts = np.ravel(value or []).tolist()
    return [name.strip(' "') for text in texts for name in ([text] if text in present else text.split(","))]


# --- The abstention paper's nine data sets, and those that scikit-learn bundles ---

LIBSVM_URL = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary"
HORSE, SHIP = "7", "8"  # CIFAR-10's classes
COMPONENTS = 25


@dataclasses.dataclass(frozen=True)
class Entry:
    """A data set's local file name, and its source: an OpenML number or a file of the LIBSVM collection."""

    file: str
    source: int | str
    positive: Label | None = None


PAPER = {
    "cifar": Entry("cifar.csv", 40927),
    "cod-rna": Entry("cod-rna", "cod-rna"),
    "covtype": Entry("covtype.csv.gz", "covtype.libsvm.binary.scale.bz2", positive=2),
    "eye": Entry("eye.arff", 1471),
    "guide": Entry("svmguide1", "svmguide1"),
    "higgs": Entry("higgs.csv", 23512),
    "ijcnn": Entry("ijcnn1.bz2", "ijcnn1.bz2"),
    "phishing": Entry("phishing", "phishing"),
    "skin": Entry("skin.txt", 1502),
}
BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
NAMES = (*PAPER, *BUNDLED)


def known_name(text: str) -> str | None:
    """The name in `NAMES` that `text` spells, in any letter case and with - or _."""
    return next((name for name in NAMES if name.replace("_", "-") == text.lower().replace("_", "-")), None)


def read_bundled(name: str) -> Sheet:
    """One of `BUNDLED`, with scikit-learn's own labels."""
    from sklearn import datasets

    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    return dataclasses.replace(from_frame(frame, "scikit-learn's bundled copy"), labels=["target"])


def read_paper(name: str, options: ReadOptions) -> Sheet:
    """One of `PAPER`, from the options' `folder` if there is one, and otherwise from the cache or its source."""
    entry = PAPER[name]
    if options.folder is not None:
        sheet = read_labelled(_local_file(name, options.folder), options)
    elif isinstance(entry.source, str):
        advice = f"Get that file on another machine, and pass its path or save it in {cache_folder()}."
        sheet = fetch(_address(entry), entry.source, lambda path: read_libsvm(path, options), advice)
    else:
        sheet = _read_cifar() if name == "cifar" else read_openml(entry.source)
    return dataclasses.replace(sheet, positive=entry.positive)


def _address(entry: Entry) -> str:
    if isinstance(entry.source, int):
        return openml_address(entry.source)
    return f"{os.environ.get('SLEEPJAX_LIBSVM_URL', LIBSVM_URL).rstrip('/')}/{entry.source}"


def _local_file(name: str, folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"the folder {folder} does not exist.")
    entry = PAPER[name]
    files = {path.name.lower(): path for path in folder.iterdir() if path.is_file()}
    for file in (entry.file, str(entry.source)):
        if file in files:
            return files[file]
    raise InputError(f"{folder} has no file {entry.file}. Without folder=, it is downloaded from {_address(entry)}.")


def _read_cifar() -> Sheet:
    """Horses (1) against ships (-1), as the leading principal components of their pixels scaled to [0, 1]."""
    from sklearn.decomposition import PCA

    def is_wanted(row: str) -> bool:
        return row.rpartition(",")[2].strip(" '\"\n") in (HORSE, SHIP)

    table = read_openml(int(PAPER["cifar"].source), is_wanted)
    *pixels, animal = table.columns
    components = PCA(COMPONENTS, random_state=0).fit_transform(table.numbers(pixels) / 255)
    columns = [Column(index, f"pc{index + 1}", components[:, index]) for index in range(COMPONENTS)]
    labels = np.where(np.array(animal.levels)[animal.values] == HORSE, 1.0, -1.0)
    how = f"{COMPONENTS} principal components of the horses (1) and ships (-1) in {table.how}"
    return Sheet([*columns, Column(COMPONENTS, "label", labels)], how, labels=["label"])
