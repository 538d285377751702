"""The hash of a traced computation."""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal


def digest_of(traced: Any) -> str:
    """Of its lowered text and of its constants, the large ones of which some JAX versions leave out of that text."""
    digest = hashlib.sha256(traced.lower().as_text().encode())
    for constant in _constants(traced.jaxpr):
        is_key = isinstance(constant, jax.Array) and jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return digest.hexdigest()


def _constants(part: Any) -> Iterator[Any]:
    """Every constant in a jaxpr, or in the jaxprs among an equation's parameters."""
    if isinstance(part, Literal):
        yield part.val
    elif isinstance(part, list | tuple):
        for one in part:
            yield from _constants(one)
    elif hasattr(part, "eqns"):
        yield from getattr(part, "consts", ())
        yield from _constants(getattr(part, "jaxpr", part).outvars)
        for equation in part.eqns:
            yield from _constants([*equation.invars, *equation.params.values()])
