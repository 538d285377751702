"""Our two JAX primitives, `materialize` and `threefry`, and the sizes at which the passes change their ways."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike

Tree = TypeVar("Tree")
Word = TypeVar("Word", Array, np.ndarray, "_HloWord")

SMALL = 512  # arrays of up to this many numbers a run keep the runs on their last axis
FEW_ROWS = 16  # up to here, one vector pass over a whole array beats addressing a row of it in each run
CARRIED = 32  # entries of the largest array that a GPU's loop carries as separate vectors
MAKES_ONE_KERNEL = jax.__version_info__ >= (0, 12, 2)  # whether XLA compiles most loops as one kernel on a CPU
# Older versions drop barriers before they fuse operations, unless the compiler is told not to, as `simulate` tells it.
_KEEPS_BARRIERS = jax.__version_info__ >= (0, 12)

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def materialize(tree: Tree) -> Tree:
    """`tree`, computed once and stored. On a CPU, XLA would repeat its arithmetic in every place of use."""
    return _marked(tree, everywhere=False)


def materialize_always(tree: Tree) -> Tree:
    """`materialize` on every device, for floats that are compared with their minimum: two copies might round apart."""
    return _marked(tree, everywhere=True)


def computed_after(first: Array, array: Array) -> Array:
    """`array`, times a 1 that XLA takes to depend on the number `first`, and that LLVM then removes.

    On a CPU, XLA makes one kernel of a loop only if no two steps that each touch arrays of 256 KB or more could run at
    once. Otherwise it starts every step apart, which can take three times as long. Reading one number of a large table
    is such a step. With TF_CPP_MIN_LOG_LEVEL=0 and TF_CPP_VMODULE=thunk_emitter=1, XLA says when it has declined.

    >>> computed_after(jnp.float32(jnp.nan), jnp.array([0.5, 2.0])).tolist()
    [0.5, 2.0]
    """
    if not MAKES_ONE_KERNEL:
        return array
    one = (first.astype(jnp.int32) | 1) & 1
    return array * one.astype(array.dtype)


def is_tracing() -> bool:
    """Whether operations are being recorded, as under `jit`, and not carried out."""
    return isinstance(_materialize.bind(0, everywhere=False), jax.core.Tracer)


def _marked(tree: Tree, everywhere: bool) -> Tree:
    return jax.tree.map(
        lambda x: _materialize.bind(x, everywhere=everywhere) if isinstance(x, jax.core.Tracer) else x, tree
    )


def _lower_for_cpu(array: Array, everywhere: bool) -> Array:
    return lax.optimization_barrier(array if _KEEPS_BARRIERS else _block_fusion(array))


def _lower_for_accelerator(array: Array, everywhere: bool) -> Array:
    return lax.optimization_barrier(array) if everywhere else array


def _block_fusion(array: Array) -> Array:
    """`array` divided by a 1 that XLA cannot see and LLVM can: XLA never repeats a division, and LLVM removes it."""
    if array.dtype not in (jnp.float32, jnp.int32, jnp.uint32):
        return array
    one = (lax.bitcast_convert_type(array, jnp.int32) | 1) & 1
    return lax.div(array, one.astype(array.dtype))


# It is a primitive so that its meaning is chosen only when a program is compiled for a device.
_materialize = Primitive("materialize")
_materialize.def_impl(lambda array, everywhere: array)
_materialize.def_abstract_eval(lambda array, everywhere: array)
ad.deflinear2(_materialize, lambda cotangent, _, everywhere: [cotangent])
batching.defvectorized(_materialize)
mlir.register_lowering(_materialize, mlir.lower_fun(_lower_for_accelerator, multiple_results=False))
mlir.register_lowering(_materialize, mlir.lower_fun(_lower_for_cpu, multiple_results=False), platform="cpu")


def threefry(key0: ArrayLike, key1: ArrayLike, left: ArrayLike, right: ArrayLike) -> tuple[Array, Array]:
    """Two random words for the counter (left, right). The arguments are whole numbers, and broadcast together.

    This is the generator of `jax.random`. On a CPU JAX runs it as a loop of separate kernels, whereas ours is plain
    arithmetic, which fuses into the code that uses the numbers.
    """
    words = list(map(as_word, (key0, key1, left, right)))
    rank = max(word.ndim for word in words)
    first, second = _threefry.bind(*(lax.broadcast_to_rank(word, rank) if word.ndim else word for word in words))
    return first, second


def as_word(value: ArrayLike) -> Array:
    return jnp.uint32(value) if isinstance(value, int) else jnp.asarray(value).astype(jnp.uint32)


def _encrypt(key0: Word, key1: Word, left: Word, right: Word) -> tuple[Word, Word]:
    """The arithmetic of `threefry`, on arrays of uint32.

    Reference: Threefry-2x32-20 in Salmon, Moraes, Dror and Shaw 2011, Parallel Random Numbers: As Easy as 1, 2, 3.
    """
    schedule = key0, key1, key0 ^ key1 ^ np.uint32(_PARITY)
    left, right = left + key0, right + key1
    for group in range(5):
        for rotation in _ROTATIONS[group % 2]:
            left = left + right
            right = ((right << rotation) | (right >> (32 - rotation))) ^ left
        left = left + schedule[(group + 1) % 3]
        right = right + schedule[(group + 2) % 3] + np.uint32(group + 1)
    return left, right


# `threefry` without the primitive: on NumPy's arrays, and as JAX's ordinary operations.
threefry_on_host = _encrypt
threefry_20_rounds = jax.jit(_encrypt)


class _HloWord:
    """An array in StableHLO, with the operators that `_encrypt` uses. This spares tracing it for each shape."""

    def __init__(self, value: ir.Value, constant: Callable[[int], ir.Value]) -> None:
        self.value, self.constant = value, constant

    def _apply(self, operation: Callable[..., ir.Value], other: "_HloWord | int | np.uint32") -> "_HloWord":
        operand = other.value if isinstance(other, _HloWord) else self.constant(int(other))
        return _HloWord(operation(self.value, operand), self.constant)

    __add__ = functools.partialmethod(_apply, hlo.add)
    __xor__ = functools.partialmethod(_apply, hlo.xor)
    __or__ = functools.partialmethod(_apply, hlo.or_)
    __lshift__ = functools.partialmethod(_apply, hlo.shift_left)
    __rshift__ = functools.partialmethod(_apply, hlo.shift_right_logical)


def _lower_threefry(context: Any, *arrays: Any) -> list[ir.Value]:
    wide = ir.RankedTensorType.get(context.avals_out[0].shape, arrays[0].type.element_type)

    def widened(array: Any) -> ir.Value:
        return array if array.type == wide else hlo.broadcast_in_dim(wide, array, list(range(array.type.rank)))

    constant = functools.cache(lambda number: widened(mlir.ir_constant(np.uint32(number))))
    return [word.value for word in _encrypt(*(_HloWord(widened(array), constant) for array in arrays))]


def _threefry_types(*words: ShapedArray) -> list[ShapedArray]:
    shape = jnp.broadcast_shapes(*(word.shape for word in words))
    output = max(words, key=lambda word: word.ndim).update(shape=shape)
    return [output, output]


# As one elementwise primitive, it is far quicker to trace and to batch than its hundred steps.
_threefry = Primitive("threefry")
_threefry.multiple_results = True
_threefry.def_impl(threefry_20_rounds)
_threefry.def_abstract_eval(_threefry_types)
batching.defbroadcasting(_threefry)
mlir.register_lowering(_threefry, _lower_threefry)
