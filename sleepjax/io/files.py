"""What every reader shares: opening a file, the options for text, and refusing what is ambiguous."""

import bz2
import dataclasses
import gzip
import inspect
import io
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, ClassVar, TypeVar

from sleepjax.errors import InputError, check_choice, check_count, unknown_name

# --- Opening a file ---


def _open_zip(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise InputError(f"it holds {len(members)} files. Unpack it, and name the one to read.")
        return archive.open(members[0])


OPENERS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}
NOT_TABLES = (".xls", ".xlsx", ".ods", ".json", ".jsonl", ".pkl", ".pickle", ".mat", ".tar")


def existing_file(source: object) -> Path:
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
        raise InputError(f"{format_suffix(path)} files are not read. Save the table as CSV.")
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"it cannot be read: {error}") from None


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
                f"it is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or name its encoding, "
                "as in encoding='cp1252' or encoding='utf-16'."
            ) from None


@contextmanager
def parsing(format_name: str) -> Iterator[None]:
    """Put a library's complaint about a file, whatever its class, into an InputError."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"it is not readable as {format_name}: {str(error) or 'it ends too soon'}") from None


# --- Options ---


@dataclasses.dataclass(frozen=True)
class TextOptions:
    """The options that every reader takes, as `load_dataset` describes them. Each reader's subclass adds its own.

    Those left `None` are worked out from the file.
    """

    inline_comments: ClassVar[bool] = False  # whether " # ..." may follow a row. It always may between spaces
    pairs_are_data: ClassVar[bool] = False  # whether a first row of just 0 and 1 is an edge, and not pandas' header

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


def check_text_options(keywords: dict[str, Any], reader: Callable) -> None:
    """Refuse what is no text option among the `keywords` that `reader` does not name. It may be a misspelt one."""
    known = [field.name for field in dataclasses.fields(TextOptions)]
    for name in keywords.keys() - known:
        raise unknown_name("option", name, [*list(inspect.signature(reader).parameters)[1:-1], *known])


# --- Reporting ---

Options = TypeVar("Options", bound=TextOptions)
Result = TypeVar("Result")
EMPTY = "it is empty: it holds no rows of data."
MOST_PROBLEMS = 12


class Refusal(InputError):
    """Something in a file is ambiguous, and the user must settle it with an option.

    Args:
        problems: each names a cause and the option that settles it.
        advice: a last sentence about them all.
        assume: options under which `read_or_refuse` can read on, to find what else needs settling.
    """

    def __init__(self, *problems: str, advice: str = "", assume: dict[str, Any] | None = None) -> None:
        self.problems = problems
        self.advice = advice
        self.assume = assume or {}
        lines = [f"{len(problems)} things need settling.", *(f"- {problem}" for problem in problems[:MOST_PROBLEMS])]
        if len(problems) > MOST_PROBLEMS:
            lines.append(f"- and {len(problems) - MOST_PROBLEMS:,} more.")
        super().__init__(problems[0] if len(problems) == 1 else "\n".join([*lines, advice]).strip())


def read_or_refuse(name: str, read: Callable[[Options], Result], options: Options) -> Result:
    """The result of `read(options)`, or else one error that starts with the file's `name` and lists its problems.

    After a refusal the file is read again under the refusal's assumptions, only to find its other problems. What is
    read under an assumption is never returned.
    """
    problems: list[str] = []
    assumed: dict[str, Any] = {}
    while True:
        try:
            result = read(dataclasses.replace(options, **assumed))
            if not problems:
                return result
            refusal = Refusal()
        except InputError as error:
            refusal = error if isinstance(error, Refusal) else Refusal(str(error))
        problems += refusal.problems
        if refusal.assume.keys() <= assumed.keys():
            raise InputError(f"{name}: {Refusal(*dict.fromkeys(problems), advice=refusal.advice)}") from None
        assumed |= refusal.assume


def announce(sentence: str, quiet: bool) -> None:
    """Tell the user, on standard error, how their file was read."""
    if not quiet:
        print(sentence, file=sys.stderr)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
