"""What every reader shares: opening a file, the options for text, and refusing what is ambiguous."""

import bz2
import dataclasses
import gzip
import io
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

from sleepjax.errors import InputError, check_choice, check_count, unknown_name

# --- Opening a file ---


def _open_zip(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise InputError(f"{path.name} holds {len(members)} files. Unpack it, and name the one to read.")
        return archive.open(members[0])


OPENERS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}
NOT_TABLES = (".xls", ".xlsx", ".ods", ".json", ".jsonl", ".pkl", ".pickle", ".mat", ".tar")


def existing_file(source: object) -> Path:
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


# --- Options ---


@dataclasses.dataclass(frozen=True)
class TextOptions:
    """The options that every reader takes. Those left `None` are worked out from the file.

    Args:
        sep: the character between cells. A space stands for any run of white space.
        decimal: "." or ",".
        header: whether the first row holds column names.
        skip: the number of lines to pass over at the top.
        encoding: the text encoding.
        spellings: "merge" or "keep" texts that differ only in letter case or a final period. By default they are
            refused.
    """

    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str = "utf-8-sig"
    spellings: str | None = None

    def __post_init__(self) -> None:
        if self.sep is not None and (not isinstance(self.sep, str) or len(self.sep) != 1 or self.sep in '"\r\n'):
            raise InputError(f"sep must be one character, not {self.sep!r}. A space stands for any white space.")
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(f"header must be True or False, not {self.header!r}. skip= passes over lines.")
        if self.skip is not None:
            object.__setattr__(self, "skip", check_count("skip", self.skip, low=0))
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("spellings", self.spellings, (None, "merge", "keep"))

    def assuming(self, assumed: "Assumed") -> "TextOptions":
        """These options, with those in `assumed` that are about text."""
        return dataclasses.replace(self, **{name: value for name, value in assumed.items() if name in vars(self)})

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any], others: tuple[str, ...] = ()) -> "TextOptions":
        """The options in `keywords`. A misspelt one is matched against these and the caller's `others`."""
        known = [field.name for field in dataclasses.fields(cls)]
        for name in keywords.keys() - known:
            raise unknown_name("option", name, [*others, *known])
        return cls(**keywords)


# --- Reporting ---

T = TypeVar("T")
Assumed: TypeAlias = dict[str, Any]  # a reader's options, by name, that stand in for the user's answers
EMPTY = "it is empty: it holds no rows of data."
MOST_PROBLEMS = 12


class Refusal(InputError):
    """Something in a file is ambiguous, and the user must settle it with an option.

    Args:
        problems: each names a cause and the option that settles it.
        advice: a last sentence about them all.
        assume: options under which `read_or_refuse` can read on, to find what else needs settling.
    """

    def __init__(self, *problems: str, advice: str = "", assume: Assumed | None = None) -> None:
        self.problems = problems
        self.advice = advice
        self.assume = assume or {}
        lines = [f"{len(problems)} things need settling.", *(f"- {problem}" for problem in problems[:MOST_PROBLEMS])]
        if len(problems) > MOST_PROBLEMS:
            lines.append(f"- and {len(problems) - MOST_PROBLEMS:,} more.")
        super().__init__(problems[0] if len(problems) == 1 else "\n".join([*lines, advice]).strip())


def read_or_refuse(read: Callable[[Assumed], T]) -> T:
    """The result of `read({})`.

    If that is refused, the file is read again under the refusal's assumptions, only to find its other problems. What is
    read under an assumption is never returned.
    """
    problems: list[str] = []
    assumed: Assumed = {}
    while True:
        try:
            result = read(assumed)
        except InputError as error:
            if not problems and not isinstance(error, Refusal):
                raise
            refusal = error if isinstance(error, Refusal) else Refusal(str(error))
            problems += refusal.problems
            if refusal.assume.keys() <= assumed.keys():
                raise Refusal(*dict.fromkeys(problems), advice=refusal.advice) from None
            assumed |= refusal.assume
        else:
            if problems:
                raise Refusal(*problems)
            return result


@contextmanager
def errors_about(name: str) -> Iterator[None]:
    """Start every InputError raised inside with the name of the file that it is about."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(name):
            raise
        raise InputError(f"{name}: {error}") from None


def announce(sentence: str, quiet: bool) -> None:
    """Tell the user, on standard error, how their file was read."""
    if not quiet:
        print(sentence, file=sys.stderr)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
