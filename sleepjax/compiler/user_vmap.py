"""Gives a user's own `jax.vmap` of `rollout` the tiles that `simulate` uses."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sleepjax.compiler.lanes import Lanes
from sleepjax.compiler.widths import Workload, choose_lanes


def tiled_under_vmap(function: Callable[..., Any], load: Workload, platform: str) -> Callable[..., Any]:
    """`function` of a key and more, which under `vmap` runs tile after tile. `load` describes one run of it."""

    @jax.custom_batching.custom_vmap
    def tiled(key: Array, *rest: Any) -> Any:
        # One run goes through `Lanes` too: JAX 0.10 never finishes compiling some reductions in their usual form.
        lanes = choose_lanes(load._replace(max_width=1), platform)
        axis = lanes.axis(key.shape)
        outputs = lanes.map(function, (axis, *jax.tree.map(lambda _: None, rest)))(jnp.expand_dims(key, axis), *rest)
        return jax.tree.map(lambda array: lanes.runs_first(array)[0], outputs)

    @tiled.def_vmap
    def over_runs(runs: int, in_batched: Any, *args: Any) -> tuple[Any, Any]:
        leaves: list[Array] = jax.tree.leaves(args)
        if not in_batched[0]:
            leaves[0] = jnp.broadcast_to(leaves[0], (runs, *leaves[0].shape))
        batched = [True, *jax.tree.leaves(in_batched)[1:]]
        lanes = choose_lanes(load._replace(runs=runs), platform)

        def flat(*leaves: Array) -> Any:
            return function(*jax.tree.unflatten(jax.tree.structure(args), leaves))

        if runs <= lanes.width and not lanes.small:  # Too few for a tile: leave it to an outer vmap.
            together = jax.vmap(flat, [0 if flag else None for flag in batched])
            outputs = tiled_under_vmap(together, load._replace(cost=load.cost.times(runs)), platform)(*leaves)
        else:
            outputs = _tile_after_tile(flat, leaves, batched, lanes)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return tiled


def _tile_after_tile(function: Callable[..., Any], leaves: list[Array], batched: list[bool], lanes: Lanes) -> Any:
    """`function` for each run, where the `batched` leaves have the runs first. Spare lanes repeat the last run."""
    runs = len(leaves[0])
    count = math.ceil(runs / lanes.width)
    run_numbers = jnp.minimum(jnp.arange(count * lanes.width), runs - 1).reshape(count, lanes.width)
    axes = tuple(lanes.axis(leaf.shape[1:]) if flag else None for leaf, flag in zip(leaves, batched, strict=True))

    def one_tile(chosen: Array) -> Any:
        pairs = zip(leaves, axes, strict=True)
        tile = [leaf if axis is None else jnp.moveaxis(leaf[chosen], 0, axis) for leaf, axis in pairs]
        return jax.tree.map(lanes.runs_first, lanes.map(function, axes)(*tile))

    return jax.tree.map(lambda tiles: lax.collapse(tiles, 0, 2)[:runs], lax.map(one_tile, run_numbers))
