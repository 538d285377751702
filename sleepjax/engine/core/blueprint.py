"""What can be known of a run from shapes alone. Runs with the same signature share one trace."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.engine.core.digests import digest_of
from sleepjax.engine.core.jaxprs import computed_sizes
from sleepjax.engine.core.run import Carry, Pace, Run
from sleepjax.protocol.keys import run_key
from sleepjax.protocol.pytrees import flatten


class Form(NamedTuple):
    """A pytree's structure, and its leaves' shapes and types."""

    tree: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @staticmethod
    def of(value: Any) -> "Form":
        leaves, tree = jax.tree.flatten(value)
        return Form(tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves))

    @staticmethod
    def split(value: Any) -> tuple["Form", list[np.ndarray]]:
        """The form of a pytree on the host, and its leaves."""
        leaves, tree = jax.tree.flatten(value)
        arrays = [np.asarray(leaf) for leaf in leaves]
        return Form(tree, Form.of(arrays).leaves), arrays


class Signature(NamedTuple):
    learner: Form
    instance: Form
    horizon: int
    record: tuple[str, ...]


def size_in_bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


class Blueprint:
    """A run as a function of flat arrays: the learner's leaves, the instance's, and then the key, draw and seed.

    Attributes:
        inputs, carry, readings: the shapes of one run's inputs, of its carry's leaves, and of one checkpoint.
        offered: the names that the learner can record.
    """

    problem: Any
    comparator: str
    offered: list[str]

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        forms = (*signature.learner.leaves, *signature.instance.leaves, ((2,), "uint32"), ((), "int32"), ((), "int32"))
        self.inputs = [jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in forms]

        def look(inputs: list[Array]) -> Any:
            run = self._run(inputs)
            self.problem = jax.tree.map(lambda _: None, run.game.problem)
            self.comparator, self.offered = run.game.comparator, list(run.offered(run.first))
            return _to_arrays(run.first), run.read(run.first)

        self.carry, self.readings = jax.eval_shape(look, self.inputs)

    def _run(self, inputs: list[Array]) -> Run:
        learner, instance, horizon, record = self.signature
        *leaves, key, draw, seed = inputs
        count = len(learner.leaves)
        parts = learner.tree.unflatten(leaves[:count]), instance.tree.unflatten(leaves[count:])
        return Run(*parts, run_key(key, draw, seed), horizon, record)

    def advance(self, inputs: list[Array], carried: list[Array], stops: Array, pace: Pace) -> Any:
        """`Run.advance`, giving the carry's leaves, the readings and the fault. From round 0, `carried` is ignored."""
        run = self._run(inputs)
        leaves = [jnp.where(stops[0] == 0, *pair) for pair in zip(_to_arrays(run.first), carried, strict=True)]
        carry, readings = run.advance(_from_arrays(run.first, leaves), stops, pace)
        return _to_arrays(carry), readings, carry.ledger.fault

    @functools.cached_property
    def work(self) -> int:
        """The size of the largest array that every round computes, which decides how many runs fit in a cache."""
        return max(computed_sizes(*self._round, in_loops=False), default=1)

    @functools.cached_property
    def _largest(self) -> int:
        return max(computed_sizes(*self._round, in_loops=True), default=1)

    @functools.cached_property
    def _round(self) -> tuple[Any, list[bool]]:
        """One round's jaxpr, and which of its inputs differ between runs: the seed and the carry."""

        def one_round(inputs: list[Array], carried: list[Array]) -> list[Array]:
            run = self._run(inputs)
            return _to_arrays(run.play(jnp.int32(1), _from_arrays(run.first, carried)))

        jaxpr = jax.make_jaxpr(one_round)(self.inputs, self.carry).jaxpr
        return jaxpr, [False] * (len(self.inputs) - 1) + [True] * (1 + len(self.carry))

    def memory(self, slots: int) -> int:
        """Bytes for one run that is read `slots` times a call: its carry going in, inside and out, and temporaries."""
        return 3 * size_in_bytes(self.carry) + 2 * slots * size_in_bytes(self.readings) + 16 * self._largest

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the computation itself, which changes with any code or constant that a run depends on."""
        advance = jax.jit(functools.partial(self.advance, pace=Pace()))
        return digest_of(advance.trace(self.inputs, self.carry, jax.ShapeDtypeStruct((2,), jnp.int32)))


blueprint_of = functools.lru_cache(maxsize=1024)(Blueprint)


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_arrays(carry: Carry) -> list[Array]:
    """The carry as plain arrays, which can be saved."""
    return [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in map(jnp.asarray, jax.tree.leaves(carry))]


def _from_arrays(like: Carry, arrays: list[Array]) -> Carry:
    models, tree = flatten(like)
    return tree.unflatten(
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(model)) if _is_key(jnp.asarray(model)) else array
        for model, array in zip(models, arrays, strict=True)
    )
