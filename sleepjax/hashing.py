"""Hashes that are the same in every process."""

import hashlib
import re

import numpy as np


def hash_of(*parts: str | bytes | np.ndarray) -> str:
    """The SHA-256, in hex, of the parts' bytes one after another. An array's shape and type are not included."""
    checksum = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            checksum.update(part.encode(errors="backslashreplace"))
        elif isinstance(part, np.ndarray):  # Types such as bfloat16 have no buffer of their own.
            checksum.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            checksum.update(part)
    return checksum.hexdigest()


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", text)
