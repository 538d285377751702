"""Checks of what users' code returns. They run while tracing, and so cost nothing in a round."""

import inspect
import traceback
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import KeyPath

from sleepjax.errors import InputError
from sleepjax.protocol.pytrees import PyTree, TreeDef, flatten

Shape = tuple[int | EllipsisType | None, ...]
_KINDS = {"numbers": (jnp.floating, jnp.integer, jnp.bool_), "booleans": (jnp.bool_,), "one integer": (jnp.integer,)}


def checked_array(what: str, value: Any, kind: str, *shapes: Shape) -> Array:
    """`value` as an array, if it holds `kind` in one of `shapes`. A length of None, or the shape (...,), fits all."""
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be {kind}, not {value!r:.60}.") from None
    fits = any(_has_shape(array, shape) for shape in shapes)
    if not fits or not any(jnp.issubdtype(array.dtype, dtype) for dtype in _KINDS[kind]):
        listed = " or ".join(str(shape).replace("None", "any") for shape in shapes if shape and ... not in shape)
        wanted = f"{kind} of shape {listed}" if listed else kind
        raise InputError(f"{what} must be {wanted}, but is {_form(array)}.")
    return array


def checked_tree(what: str, tree: PyTree) -> PyTree:
    """A pytree of numbers or flags, as arrays of at most 32 bits."""

    def convert(path: KeyPath, leaf: object) -> Array:
        array = checked_array(f"{what}{jax.tree_util.keystr(path)}", leaf, "numbers", (...,))
        if array.dtype.itemsize > 4:
            return array.astype(jnp.float32 if jnp.issubdtype(array.dtype, jnp.floating) else jnp.int32)
        return array.astype(array.dtype)  # A Python number's type is weak until then.

    return jax.tree.map_with_path(convert, tree)


def shaped_like(what: str, tree: PyTree, model: PyTree, model_name: str) -> PyTree:
    """`tree` in the types of `model`, if it has the same structure and shapes, and no value would be cut."""
    structure: TreeDef = jax.tree.structure(model)
    try:
        leaves = structure.flatten_up_to(tree)
    except (ValueError, TypeError):
        raise InputError(f"{what} is {jax.tree.structure(tree)}, but {model_name} is {structure}.") from None
    arrays = []
    for leaf, (path, like) in zip(leaves, jax.tree.leaves_with_path(model), strict=True):
        array = checked_array(f"{what}{jax.tree_util.keystr(path)}", leaf, "numbers", (...,))
        if array.shape != like.shape or _rank_of(array.dtype) > _rank_of(like.dtype):
            raise InputError(
                f"{what}{jax.tree_util.keystr(path)} is {_form(array)}, but {model_name} has {_form(like)}."
            )
        arrays.append(array.astype(like.dtype))
    return structure.unflatten(arrays)


def _rank_of(dtype: np.dtype) -> int:
    """A flag can stand for an integer, and an integer for a float."""
    return 2 if jnp.issubdtype(dtype, jnp.floating) else 1 if jnp.issubdtype(dtype, jnp.integer) else 0


def key_if_taken(method: object, key: Array) -> dict[str, Array]:
    """The keyword argument `key`, for a user's method that has such a parameter. Otherwise none."""
    return {"key": key} if callable(method) and "key" in inspect.signature(method).parameters else {}


def holds_numbers(array: Array | np.ndarray) -> bool:
    """Whether an array's entries are real numbers or flags. NumPy's own test misses types such as bfloat16."""
    return any(jnp.issubdtype(array.dtype, kind) for kind in _KINDS["numbers"]) and array.dtype.kind != "m"


def with_stable_types(what: str, first: PyTree, step: Callable[[PyTree], PyTree]) -> PyTree:
    """A `first` state in the types that it keeps for good. `step` gives the shapes and types that a state has next.

    Only Python's own numbers may change type, and only to one that holds their value.
    """
    leaves, tree = flatten(first)
    state = arrays = list(map(jnp.asarray, leaves))
    weak = [jax.typeof(array).weak_type for array in arrays]
    for left in reversed(range(len(leaves) + 2)):  # A type may take a step to pass from one leaf to the next.
        later = step(tree.unflatten(state))
        if jax.tree.structure(later) != tree:
            raise InputError(f"{what} changes structure, from {tree} to {jax.tree.structure(later)}.")
        types = []
        for leaf, old, is_weak, (path, new) in zip(leaves, state, weak, jax.tree.leaves_with_path(later), strict=True):
            may_change = is_weak and left and _can_become(leaf, new.dtype)
            if old.shape != new.shape or (old.dtype != new.dtype and not may_change):
                place = f"{what}{jax.tree_util.keystr(path)}"
                raise InputError(f"{place} changes shape or type in a step, from {_form(old)} to {_form(new)}.")
            types.append(new.dtype)
        if all(old.dtype == dtype and not jax.typeof(old).weak_type for old, dtype in zip(state, types, strict=True)):
            break
        state = [one.astype(dtype) if flag else one for one, flag, dtype in zip(arrays, weak, types, strict=True)]
    return tree.unflatten(state)


def _can_become(number: Any, dtype: np.dtype) -> bool:
    """Whether a weakly typed number keeps its value in `dtype`, give or take a float's rounding."""
    if isinstance(number, int | float) and not jnp.issubdtype(dtype, jnp.inexact):
        with np.errstate(invalid="ignore"):
            return bool(np.array(number).astype(dtype) == number)
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(number, dtype) == dtype


def describe_error(error: Exception, *owners: object) -> str:
    """An error's first line, and the line of the user's own that led to it."""
    text = f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else ''}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") in {type(owner).__module__ for owner in owners}:
            return f"{text} (in {frame.f_code.co_name}, line {line} of {frame.f_code.co_filename})"
    return text


def _has_shape(array: Array, shape: Shape) -> bool:
    lengths = zip(array.shape, shape, strict=False)
    return shape == (...,) or (array.ndim == len(shape) and all(wanted in (None, length) for length, wanted in lengths))


def _form(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
