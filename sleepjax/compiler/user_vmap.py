"""Gives a user's own `jax.vmap` of `rollout` the tiles that `simulate` uses."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from sleepjax.compiler.widths import Size, choose_lanes
from sleepjax.protocol.pytrees import flatten


def tiled_under_vmap(function: Callable[..., Any], size: Size, arms: int, platform: str) -> Callable[..., Any]:
    """`function` of a key and more, which under `vmap` runs tile after tile. See `choose_lanes` for the sizes."""

    @jax.custom_batching.custom_vmap
    def tiled(key: Any, *rest: Any) -> Any:
        # One run goes through `Lanes` too: JAX 0.10 never finishes compiling some reductions in their usual form.
        lanes = choose_lanes(size, arms, 1, workers=1, most=1, platform=platform)
        axis = lanes.axis(key.shape)
        outputs = lanes.map(function, (axis, *jax.tree.map(lambda _: None, rest)))(jnp.expand_dims(key, axis), *rest)
        return jax.tree.map(lambda array: lanes.runs_first(array)[0], outputs)

    @tiled.def_vmap
    def over_runs(runs: int, batched: Any, *args: Any) -> tuple[Any, Any]:
        leaves, tree = flatten(args)
        flags = [True, *jax.tree.leaves(batched)[1:]]
        leaves[0] = leaves[0] if batched[0] else jnp.broadcast_to(leaves[0], (runs, *leaves[0].shape))
        lanes = choose_lanes(size, arms, runs, workers=1, most=2**31, platform=platform)

        def flat(*leaves: Any) -> Any:
            return function(*tree.unflatten(leaves))

        if runs <= lanes.width and not lanes.small:  # Too few for a tile: leave it to an outer vmap.
            together = jax.vmap(flat, [0 if flag else None for flag in flags])
            outputs = tiled_under_vmap(together, size.times(runs), arms, platform)(*leaves)
            return outputs, jax.tree.map(lambda _: True, outputs)
        count = math.ceil(runs / lanes.width)
        places = jnp.minimum(jnp.arange(count * lanes.width), runs - 1).reshape(count, lanes.width)
        axes = tuple(lanes.axis(leaf.shape[1:]) if flag else None for leaf, flag in zip(leaves, flags, strict=True))

        def one_tile(chosen: Any) -> Any:
            pairs = zip(leaves, axes, strict=True)
            tile = [leaf if axis is None else jnp.moveaxis(leaf[chosen], 0, axis) for leaf, axis in pairs]
            return jax.tree.map(lanes.runs_first, lanes.map(flat, axes)(*tile))

        outputs = jax.tree.map(lambda tiles: lax.collapse(tiles, 0, 2)[:runs], lax.map(one_tile, places))
        return outputs, jax.tree.map(lambda _: True, outputs)

    return tiled
