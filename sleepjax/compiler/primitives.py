"""The operations that mean something only to the compiler."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")

# Older versions drop barriers before they fuse operations, unless the compiler is told not to, as `simulate` tells it.
_KEEPS_BARRIERS = jax.__version_info__ >= (0, 12)
MAKES_ONE_KERNEL = jax.__version_info__ >= (0, 12, 2)  # on a CPU, of most loops, whatever their size
SMALL = 512  # arrays of up to this many numbers a run keep the runs on their last axis
FEW_ROWS = 16  # up to here, one vector pass over a whole array beats addressing a row of it in each run


def materialize(tree: Tree) -> Tree:
    """`tree`, computed once and stored. On a CPU the compiler would repeat its arithmetic in every place of use."""
    return _marked(tree, everywhere=False)


def materialize_always(tree: Tree) -> Tree:
    """`materialize` on every device, for floats that are compared with their minimum. A repeat might round apart."""
    return _marked(tree, everywhere=True)


def is_tracing() -> bool:
    """Whether operations are being recorded, as under `jit`, and not carried out."""
    return isinstance(_materialize.bind(0, everywhere=False), jax.core.Tracer)


def _marked(tree: Tree, everywhere: bool) -> Tree:
    return jax.tree.map(
        lambda x: _materialize.bind(x, everywhere=everywhere) if isinstance(x, jax.core.Tracer) else x, tree
    )


def _barrier(array: Array, everywhere: bool) -> Array:
    return lax.optimization_barrier(array if _KEEPS_BARRIERS else _block_fusion(array))


def _barrier_if_pinned(array: Array, everywhere: bool) -> Array:
    return lax.optimization_barrier(array) if everywhere else array


def _block_fusion(array: Array) -> Array:
    """`array` divided by a 1 that XLA cannot see and LLVM can: XLA never repeats a division, and LLVM removes it."""
    if array.dtype not in (jnp.float32, jnp.int32, jnp.uint32):
        return array
    one = (lax.bitcast_convert_type(array, jnp.int32) | 1) & 1
    return lax.div(array, one.astype(array.dtype))


# An operation of its own, so that its meaning is chosen when a program is compiled for a device.
_materialize = Primitive("materialize")
_materialize.def_impl(lambda array, everywhere: array)
_materialize.def_abstract_eval(lambda array, everywhere: array)
ad.deflinear2(_materialize, lambda cotangent, _, everywhere: [cotangent])
batching.defvectorized(_materialize)
mlir.register_lowering(_materialize, mlir.lower_fun(_barrier_if_pinned, multiple_results=False))
mlir.register_lowering(_materialize, mlir.lower_fun(_barrier, multiple_results=False), platform="cpu")
