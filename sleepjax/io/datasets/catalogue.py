"""Data sets that go by a name: the abstention paper's nine, and those that scikit-learn bundles."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.datasets.formats import Found, read_file, read_libsvm
from sleepjax.io.datasets.openml import openml_address, read_openml
from sleepjax.io.datasets.schema import Recipe
from sleepjax.io.download import cache_folder, fetch
from sleepjax.io.tables.arrays import from_frame
from sleepjax.io.tables.options import TextOptions
from sleepjax.io.tables.rows import JOINER, TextRow
from sleepjax.io.tables.sheet import Column, Sheet

LIBSVM_URL = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary"
HORSE, SHIP, COMPONENTS = "7", "8", 25


@dataclasses.dataclass(frozen=True)
class Entry:
    """A data set's local file name, and its source: an OpenML number or a file of the LIBSVM collection."""

    file: str
    source: int | str
    positive: Any = None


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


def read_bundled(name: str) -> Found:
    """One of `BUNDLED`, with scikit-learn's own labels."""
    from sklearn import datasets

    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    return Found(from_frame(frame, "scikit-learn's bundled copy"), ("target",))


def read_paper(name: str, folder: Path | None, options: TextOptions) -> Found:
    """One of `PAPER`, from `folder` if one is given, and otherwise from the cache or its source."""
    entry = PAPER[name]
    if folder is not None:
        found = read_file(_local_file(name, folder), Recipe(options))
    elif isinstance(entry.source, str):
        advice = f"Get that file on another machine, and pass its path or save it in {cache_folder()}."
        found = fetch(_address(entry), entry.source, lambda path: read_libsvm(path, options), advice)
    else:
        found = _read_cifar() if name == "cifar" else read_openml(entry.source)
    return found._replace(positive=entry.positive)


def _address(entry: Entry) -> str:
    if isinstance(entry.source, int):
        return openml_address(entry.source)
    return f"{os.environ.get('SLEEPJAX_LIBSVM_URL', LIBSVM_URL).rstrip('/')}/{entry.source}"


def _local_file(name: str, folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"the folder {folder} does not exist.")
    entry, files = PAPER[name], {path.name.lower(): path for path in folder.iterdir() if path.is_file()}
    for file in (entry.file, str(entry.source)):
        if file in files:
            return files[file]
    raise InputError(f"{folder} has no file {entry.file}. Without folder=, it is downloaded from {_address(entry)}.")


def _read_cifar() -> Found:
    """Horses (1) against ships (-1), as the leading principal components of their pixels scaled to [0, 1]."""
    from sklearn.decomposition import PCA

    def is_wanted(row: TextRow) -> bool:
        return row.joined.rpartition(JOINER)[2].strip(" '\"") in (HORSE, SHIP)

    table = read_openml(int(PAPER["cifar"].source), is_wanted).sheet
    *pixels, animal = table.columns
    components = PCA(COMPONENTS, random_state=0).fit_transform(table.numbers(pixels) / 255)
    columns = [Column(index, f"pc{index + 1}", components[:, index]) for index in range(COMPONENTS)]
    labels = np.where(np.array(animal.levels)[animal.values] == HORSE, 1.0, -1.0)
    how = f"{COMPONENTS} principal components of the horses (1) and ships (-1) in {table.how}"
    return Found(Sheet([*columns, Column(COMPONENTS, "label", labels)], how), ("label",))
