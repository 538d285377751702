"""Hashes that are the same in every process with the same JAX."""

import hashlib
import re
from typing import Any

import jax
import numpy as np


def hash_of(content: str | np.ndarray) -> str:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else _bytes_of(content)
    return hashlib.sha256(data).hexdigest()


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data  # Types such as bfloat16 have no buffer.


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", text)


def hash_of_lowered(lowered: Any) -> str:
    """The hash of the StableHLO that JAX has made of a function, constants included.

    Since 0.12, JAX turns large constants into arguments, whose values the text does not show.
    """
    text, constants = lowered.as_text(), getattr(lowered._lowering, "const_args", ())
    if "jax.const" in text and not constants:
        raise NotImplementedError(f"sleepjax cannot find a program's constants on JAX {jax.__version__}.")
    arrays = (jax.random.key_data(one) if is_key(one) else one for one in constants)
    return hash_of(" ".join([text, *(hash_of(np.asarray(array)) for array in arrays)]))


def is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
