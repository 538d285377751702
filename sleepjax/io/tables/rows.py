"""Lines of delimited text as rows of cells."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sleepjax.errors import InputError

JOINER = "\x1f"  # The cells of a row travel as one string, which Arrow splits far faster than Python would.
INLINE_COMMENT = re.compile(r"\s+#(\s.*|[^\W\d].*)?$")


class TextRow(NamedTuple):
    """A row's cells, joined by `JOINER`, and the line on which it starts."""

    line: int
    joined: str

    @property
    def cells(self) -> list[str]:
        return [cell.strip() for cell in self.joined.split(JOINER)]


def is_comment(line: str, sep: str) -> bool:
    """Whether a line is a comment or a code fence. A row whose first cell is #N/A or #ff0000 is neither."""
    if line.startswith(("```", "// ")):
        return True
    if not line.startswith(("#", "%")) or re.match(r"#(N/A|[A-Z/0]+[!?])", line):
        return False
    return sep == " " or sep not in line or line[1] in " #%"


def split_rows(lines: Iterable[str], sep: str, *, skip: int = 0, inline_comments: bool = False) -> Iterator[TextRow]:
    """The rows after the first `skip` lines, without comments and rows that hold nothing."""
    numbered = itertools.islice(enumerate(lines, 1), skip, None)
    nothing = f' \t\n\xa0\x1a",;-{sep}'
    edge = r"\s" if sep == " " else re.escape(sep)
    double = re.compile(rf'(^|{edge}) *"')
    single = re.compile(rf"(^|{edge}) *'(\\.|''|[^'\\])*' *({edge}|$)")
    for number, line in numbered:
        if not line.strip(nothing) or (line.lstrip()[0] in "#%`/" and is_comment(line.lstrip(), sep)):
            continue
        in_single = "'" in line and single.search(line) and not double.search(line)
        if in_single or '"' in line:
            first = line.replace("\t", " ").strip(" ") if sep == " " else line
            source = itertools.chain([first], (rest for _, rest in numbered), ["\0"])
            quote, escape = ("'", "\\") if in_single else ('"', None)
            reader = csv.reader(source, delimiter=sep, skipinitialspace=True, quotechar=quote, escapechar=escape)
            try:
                joined = JOINER.join(next(reader))
            except csv.Error:
                joined = "\0"
            if joined.endswith("\0") and reader.line_num > 1:  # The quote swallowed the rest of the file.
                raise InputError(f"line {number} opens a quote that is never closed.")
            yield TextRow(number, joined)
            continue
        if (inline_comments or sep == " ") and "#" in line and not re.search(r"#(N/A|[A-Z/0]+[!?])", line):
            line = INLINE_COMMENT.sub("", line)
        yield TextRow(number, JOINER.join(line.split()) if sep == " " else line.rstrip("\n").replace(sep, JOINER))
