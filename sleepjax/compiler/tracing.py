"""Tracing users' code as it stands now, and not as JAX's caches remember it."""

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax._src import dtypes
from jax.extend.core import ClosedJaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from sleepjax.errors import RunError
from sleepjax.hashing import hash_of

_version = jax.make_user_context()  # JAX's caches are keyed by this context's value.
_versions = itertools.count()
_patching = threading.RLock()
# JAX keeps the old traces of a long-lived function, so those with equal constants must share one copy.
_copies: weakref.WeakValueDictionary[tuple[object, ...], object] = weakref.WeakValueDictionary()
_SMALL_BYTES = 2**10


@contextlib.contextmanager
def current_code() -> Iterator[None]:
    """Trace functions and NumPy arrays as they are now. Every trace of a user's code must happen inside this.

    JAX remembers the trace of any function that is given to `jit`, a loop or a branch, even after a global that it
    reads has changed. Here nothing from before is remembered. Matrix products are at full precision, which is not an
    accelerator's default, unless the user has chosen a precision.
    """
    if _version.value is not None:
        yield
        return
    precision = jax.default_matmul_precision.value or "highest"
    with _version(next(_versions)), jax.default_matmul_precision(precision), jax.disable_jit(False), _arrays_copied():
        if not _copying_works():
            raise RunError(
                f"On JAX {jax.__version__}, sleepjax cannot make sure that a NumPy array which was changed in place is "
                "read anew, so results could be wrong. Install a newer sleepjax, or an older JAX."
            )
        yield


@contextlib.contextmanager
def _arrays_copied() -> Iterator[None]:
    """Give JAX a copy of each NumPy array that it meets.

    It remembers the 32-bit form of a 64-bit array by the array's identity, and keeps a view of any other. So a change
    in place would be missed by later traces, or reach earlier ones. JAX has no public way to prevent that.
    """
    with _patching:
        convert: Any = getattr(dtypes, "canonicalize_value", None)

        def convert_a_copy(value: object) -> object:
            if not isinstance(value, np.ndarray) or hasattr(value, "weak_type"):  # JAX's own constants have that
                return convert(value)
            copy = value.copy()
            if copy.nbytes <= _SMALL_BYTES or copy.dtype.hasobject:
                return convert(copy)
            name = hash_of(copy), copy.shape, copy.dtype, jax.enable_x64.value
            return _copies.setdefault(name, convert(copy))

        vars(dtypes)["canonicalize_value"] = convert_a_copy
        try:
            yield
        finally:
            vars(dtypes)["canonicalize_value"] = convert


@functools.cache
def _copying_works() -> bool:
    """Whether a change to an array reaches the traces that come after it, and only those."""
    arrays = [np.zeros(2, dtype) for dtype in ("float32", "float64")]

    def trace() -> ClosedJaxpr:
        return jax.make_jaxpr(lambda x: [x + array for array in arrays])(np.float32(0))

    before = trace()
    for array in arrays:
        array[:] = 1
    return [[np.asarray(one)[0] for one in traced.consts] for traced in (before, trace())] == [[0, 0], [1, 1]]


def is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def hash_of_lowered(lowered: jax.stages.Lowered) -> str:
    """The hash of the StableHLO that JAX has made of a function, constants included.

    Since 0.12, JAX turns large constants into arguments, whose values the text does not show.
    """
    text, constants = lowered.as_text(), getattr(lowered._lowering, "const_args", ())
    if "jax.const" in text and not constants:
        raise NotImplementedError(f"sleepjax cannot find a program's constants on JAX {jax.__version__}.")
    arrays = (jax.random.key_data(one) if is_key(one) else one for one in constants)
    return hash_of(" ".join([text, *(hash_of(np.asarray(array)) for array in arrays)]))


def inputs_read(function: Callable[[Any], Any], tree: Any) -> Any:
    """For each leaf of `tree`, whether `function(tree)` depends on it.

    >>> inputs_read(lambda pair: 2 * pair[1], (1.0, 2.0))
    (False, True)
    """
    jaxpr = jax.make_jaxpr(function)(tree).jaxpr
    return jax.tree.unflatten(jax.tree.structure(tree), dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1])
