"""The draws of `jax.random.gamma`, on which its Beta, Dirichlet and t rest, arranged for many runs side by side.

JAX repeats every entry's work until all are accepted. Here all get one proposal, and the few that are refused are drawn
again one at a time. The keys and the arithmetic are JAX's.

Reference: Marsaglia and Tsang 2000, A Simple Method for Generating Gamma Variables.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random

from sleepjax.protocol.arrays import put, take


class _Keys(NamedTuple):
    later: Array  # for the next proposal, if the test refuses this one
    normal: Array
    test: Array

    @staticmethod
    def of(key: Array) -> "_Keys":
        return _Keys(*(random.fold_in(key, part) for part in range(3)))  # These are the keys that `split` gives.


def gamma(key: Array, alpha: Array, log_space: bool) -> Array:
    """A Gamma draw, or its logarithm, for each entry of `alpha`."""
    shape, alpha = alpha.shape, alpha.ravel()
    d = jnp.where(alpha >= 1, alpha, alpha + 1) - 1 / 3
    keys = random.split(key, len(d))

    def redraw(cubes: Array) -> Array:
        entry = (cubes < 0).argmax()
        own = take(d, entry)
        start = _first_keys(random.fold_in(key, entry)), -jnp.ones_like(own)
        return put(cubes, entry, lax.while_loop(lambda both: both[1] < 0, lambda both: _try(both[0], own), start)[1])

    cubes = jax.vmap(lambda key, d: _try(_first_keys(key), d)[1])(keys, d)
    cubes = lax.while_loop(lambda cubes: (cubes < 0).any(), redraw, cubes)

    draw = random.exponential if log_space else random.uniform  # A shape below 1 was drawn as that shape plus 1.
    extra = jax.vmap(lambda key: draw(random.fold_in(key, 1), dtype=alpha.dtype))(keys)
    if log_space:
        draws = jnp.log(d) + jnp.log(cubes) - jnp.where((alpha >= 1) | (extra == 0), 0, extra * (1 / alpha))
    else:
        draws = d * cubes * jnp.where(alpha >= 1, 1, (1 - extra) ** (1 / alpha))
    return draws.reshape(shape)


def _first_keys(key: Array) -> _Keys:
    return _Keys.of(random.fold_in(key, 0))


def _try(keys: _Keys, d: Array) -> tuple[Any, Array]:
    """The keys of the next attempt, and this one's cube, which is -1 if it is refused."""
    x = random.normal(random.fold_in(keys.normal, 1), dtype=d.dtype)
    v = 1 + x * (jnp.asarray(1 / 3, d.dtype) / jnp.sqrt(d))
    square, cube, u = x * x, v * v * v, random.uniform(keys.test, dtype=d.dtype)
    refused = (u >= 1 - 0.0331 * (square * square)) & (jnp.log(u) >= square * 0.5 + d * (1 - cube + jnp.log(cube)))
    again = keys._replace(normal=random.fold_in(keys.normal, 0))  # A v that is not positive is not even tested.
    following = jax.tree.map(lambda *pair: lax.select(v <= 0, *pair), again, _Keys.of(keys.later))
    return following, jnp.where((v <= 0) | refused, -1, cube)
