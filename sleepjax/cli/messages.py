"""Writing to the terminal. Errors advise Python's keywords, so they are reworded here to advise flags."""

import ast
import contextlib
import re
import shlex
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

import sleepjax

_PHRASES = {
    r"overwrite=True \(--overwrite\)": "--overwrite",
    r"\w+= \((--[\w-]+) on the command line\)": r"\1",
    r"another name for out\b": "another name with --out",
    r"result\.sel\((\w+)=\[\.\.\.\]\)": r"--sel \1=A,B",
}
_ITEM = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|True|False|-?\d+)"""  # a Python literal
_VALUE = rf"{_ITEM}|\[{_ITEM}(?:, ?{_ITEM})*\]"


def note(text: str) -> None:
    """Write to standard error, if anyone is listening."""
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def say(text: str) -> None:
    """Write a line of status. A closed pipe does not stop the work that follows."""
    with contextlib.suppress(BrokenPipeError):
        print(text, flush=True)


def with_flags(message: str, keywords: Iterable[str] = ()) -> str:
    """`message` with Python's `keywords` written as flags.

    >>> with_flags("Pass header=False, drop=['user id', 'age'] or skip=.", ["header", "drop", "skip"])
    "Pass --no-header, --drop 'user id' age or --skip."
    """
    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)
    names = "|".join(keywords)
    if not names:
        return message
    return re.sub(rf"(?<!\S)(?P<name>{names})=(?P<value>{_VALUE})?(?=[.,;:)]?(?:\s|$))", _as_flag, message)


def _as_flag(match: re.Match[str]) -> str:
    name = match["name"].replace("_", "-")
    try:
        value = ast.literal_eval(match["value"] or "True")
    except SyntaxError:  # A user's text, which only looks like a literal.
        return match[0]
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    values = value if isinstance(value, list) else [value]
    return shlex.join([f"--{name}", *map(str, values)])


@contextlib.contextmanager
def naming_flags(keywords: Iterable[str]) -> Iterator[None]:
    """Within this, errors that advise one of these keywords advise its flag."""
    try:
        yield
    except sleepjax.InputError as error:
        raise sleepjax.InputError(with_flags(str(error), keywords)) from error


def describe_failure(error: Exception) -> str:
    """One message for any exception. Where a user's own code raised it, that says which line."""
    if isinstance(error, sleepjax.InputError):
        return with_flags(str(error))
    if isinstance(error, OSError):
        reason = error.strerror or str(error)
        return f"{reason}: {error.filename}" if error.filename else reason
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer runs, checkpoints or rows."
    libraries = (str(Path(sleepjax.__file__).parent), "<", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    where = f" at line {own[-1].lineno} of {own[-1].filename}" if own else ""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}{where}: {first_line}. Set SLEEPJAX_TRACEBACK=1 for the details."
