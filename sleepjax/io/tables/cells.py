"""What a cell holds: a number, a text or nothing."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.tables.refusals import Refusal

MISSING_TEXT = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
MISSING_NUMBER = (*MISSING_TEXT, "none", "-", ".")  # Among texts, these three can be categories.
_SPACES = " \xa0\u202f'\u2019"


def _number_pattern(decimal: str) -> str:
    """A number with this decimal mark, and perhaps the other mark or spaces between thousands."""
    grouped = rf"[1-9]\d{{0,2}}([{'.,'.replace(decimal, '')}{_SPACES}]\d{{3}})+"
    return rf"^[+\-{chr(0x2212)}]?((({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"


PATTERNS = {decimal: _number_pattern(decimal) for decimal in ".,"}
_NUMBERS = {decimal: re.compile(pattern, re.IGNORECASE) for decimal, pattern in PATTERNS.items()}


def is_number(cell: str, decimals: str = ".,") -> bool:
    """Whether the cell is a number under one of these decimal marks."""
    return any(_NUMBERS[decimal].match(cell) for decimal in decimals)


def plain_number(text: str) -> str | float:
    """The number that a category such as "1" or "1.0" stands for, or else the text."""
    return float(text) if re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)", text) else text


def is_missing(cell: str) -> bool:
    """Whether the cell stands for a missing number."""
    return cell.lower() in MISSING_NUMBER


def resembles_number(cell: str) -> bool:
    """Whether a person would call the cell a number, such as 12%, $5 or (0.5), but not 13.01.2020."""
    return is_number(cell) or bool(re.fullmatch(r"(?!\d+\.\d\d?\.\d+$)[^\w<>#]{0,3}\d[\d.,]*\W{0,3}", cell))


def find_decimal(cells: Iterable[str], sep: str) -> str:
    """The decimal mark that the cells prove. Cells such as 1,234 prove neither."""
    numbers = [cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
    point = next((cell for cell in numbers if not is_number(cell, ",")), None)
    comma = next((cell for cell in numbers if not is_number(cell, ".")), None)
    if point and comma:
        raise InputError(f"it has both {point!r} and {comma!r}. Name the decimal mark: decimal='.' or decimal=','.")
    if point or comma:
        return "." if point else ","
    for cell in numbers:
        if "," in cell or sep == ";":
            raise Refusal(
                f"the mark in {cell!r} may set off decimals or thousands. Name the decimal mark: decimal='.' or "
                "decimal=','.",
                assume={"decimal": "."},
            )
    return "."


def to_numbers(cells: Any, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Arrow strings as floats, NaN where missing, and a mask of the cells that are neither numbers nor missing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def parse(strings: Any) -> np.ndarray:
        return pc.cast(strings, pa.float64()).to_numpy(zero_copy_only=False, writable=True)

    cells = pc.utf8_trim_whitespace(cells)
    plain = cells
    if decimal == ",":  # Points are spoilt, so that they take the careful route below.
        plain = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    try:
        return parse(plain), np.zeros(len(cells), bool)
    except pa.ArrowInvalid:
        valid = pc.match_substring_regex(cells, PATTERNS[decimal], ignore_case=True)
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_NUMBER))
    digits = pc.replace_substring_regex(pc.if_else(valid, cells, None), f"[{'.,'.replace(decimal, '')}{_SPACES}]", "")
    digits = pc.replace_substring(pc.replace_substring(digits, decimal, "."), "\u2212", "-")
    return parse(digits), ~pc.or_(valid, missing).to_numpy(zero_copy_only=False)


def clean_text(cell: str) -> str:
    """The cell without padding, and with accents in one form."""
    return unicodedata.normalize("NFC", cell.strip().strip("\0\ufeff\u200b"))


def spelling_key(text: str) -> str:
    """What is left of a text when letter case, letter width and a final period are ignored."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
