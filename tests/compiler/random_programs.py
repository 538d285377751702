"""Seeded random programs for one run. Their floats stay whole numbers, so that no order of adding changes a result."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from sleepjax.compiler.primitives import materialize, materialize_always
from sleepjax.protocol.arrays import add_at, put, take
from sleepjax.protocol.randomness import words

SHAPES = [(), (1,), (3,), (5,), (18,), (37,), (2, 3), (4, 1), (3, 3), (19, 2), (2, 2, 3)]
DTYPES = [np.float32, np.float32, np.int32, np.int32, np.uint32, np.int8, np.uint8, np.float16, np.bool_]
INDICES = [0, 1, 2, 4, 17, 18, 36, -1, -2, -40, 2**24, 2**27, 2**28 + 1, 2**29, 2**30, 2**31 - 1, -(2**31), -(2**29)]
WIDTH = 8  # a power of two, so that a huge index times the width wraps round to a small one


def inputs(seed):
    """Arrays, which of them differ between runs, and last of all three vectors of indices and a key for each run."""
    rng = np.random.default_rng([seed, 0])
    own = [True, True, True, False, bool(rng.integers(2))]
    shapes = [(WIDTH,) * flag + SHAPES[rng.integers(len(SHAPES))] for flag in own]
    arrays = [rng.integers(-3, 4, shape).astype(np.int32).astype(rng.choice(DTYPES[:4])) for shape in shapes]
    indices = rng.choice(INDICES, (WIDTH, 3)).astype(np.int32)
    return [*arrays, indices, jax.random.split(jax.random.key(seed), WIDTH)], [*own, True, True]


class Program:
    """Each step draws an operation, and its operands from the values so far."""

    def __init__(self, seed, values, indices, key, depth=0):
        self.rng, self.values, self.depth = np.random.default_rng([seed, 1]), list(values), depth
        self.indices, self.key = indices, key

    def run(self, steps):
        kinds = [self.arithmetic, self.reducing, self.arranging, self.reading, self.writing, self.writing, self.random]
        kinds += [self.looping, self.branching] * (self.depth < 2)
        made = []
        for _ in range(steps):
            made += jax.tree.leaves(self.pick(kinds)())
            self.values += [tamed(value) for value in made[-1:] if 0 < value.size <= 200]
        return made

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def array(self):
        return jnp.atleast_1d(self.pick(self.values))

    def like(self, shape, dtype):
        return jnp.resize(self.pick(self.values), shape).astype(jnp.int32).astype(dtype)

    def index(self):
        index = self.pick([*self.indices, *self.indices, self.like((), np.int32), jnp.int32(self.pick(INDICES))])
        return index.astype(self.pick([np.int32, np.int32, np.int32, np.uint32, np.int16]))

    def arithmetic(self):
        x = self.pick(self.values)
        y = self.like(self.pick([x.shape, (), (1,) * x.ndim]), x.dtype)
        if x.dtype == bool:
            return self.pick([jnp.logical_xor, jnp.logical_and, jnp.equal])(x, y)
        binary = [jnp.add, jnp.subtract, jnp.multiply, jnp.minimum, jnp.less, lambda x, y: jnp.where(x > y, x, y * 2)]
        binary += [
            lambda x, y: materialize(x) + materialize_always(y),
            lambda x, y: jax.nn.relu(x) // 2,
            lambda x, y: jnp.clip(x, y, 2),
        ]
        binary += [lambda x, y: x.astype(jnp.int32).astype(self.pick(DTYPES)), lambda x, y: x == x.min()]
        binary += [lambda x, y: lax.bitcast_convert_type(x.astype(jnp.int32), jnp.uint8), lambda x, y: doubled(x)]
        return self.pick([*binary, lambda x, y: jax.checkpoint(jnp.abs)(x)])(x, y)

    def reducing(self):
        x = self.array()
        axis, whole = int(self.rng.integers(x.ndim)), x.astype(jnp.int32)
        reductions = [jnp.sum, jnp.min, jnp.max, jnp.any, jnp.all, jnp.argmin, jnp.argmax, jnp.cumsum]
        if self.rng.random() < 0.7:
            return self.pick(reductions)(x, self.pick([axis, axis, None]))
        backwards = [lax.cummax, lax.cumsum, lax.cumprod]
        others = [lambda: self.pick(backwards)(whole, axis, reverse=True), lambda: whole.prod(axis), lambda: x.sort()]
        others += [lambda: jnp.tensordot(whole, whole, (axis, axis)), lambda: lax.top_k(whole, 1)[0]]
        return self.pick([*others, lambda: jnp.searchsorted(jnp.sort(whole.ravel()), self.like((), np.int32))])()

    def arranging(self):
        x = self.array()
        y, axis = self.like(x.shape, x.dtype), int(self.rng.integers(x.ndim))
        padding = [(int(self.rng.integers(-1, 3)), 1, int(self.rng.integers(2))) for _ in x.shape]
        options = [lambda: x.T, lambda: x[::-1], lambda: x[::2], lambda: x[1:], lambda: jnp.tile(x, 2), x.ravel]
        options += [lambda: jnp.stack([x, y], axis), lambda: jnp.concatenate([x, y], axis), lambda: jnp.unstack(x)[-1]]
        options += [lambda: lax.pad(x, self.like((), x.dtype), padding), lambda: jnp.split(x, [1], axis)]
        options += [lambda: lax.reshape(x, (x.size,), range(x.ndim)[::-1]), lambda: x[:, None] == y[None]]
        return self.pick([*options, lambda: jnp.roll(x, self.like((), np.int32), axis)])()

    def place(self, x):
        one, many = self.index(), jnp.stack([self.index().astype(jnp.int32) for _ in range(2)])
        return self.pick([one, one, one, many, (..., one), (one, self.index())[: x.ndim], (one, slice(1))[: x.ndim]])

    def reading(self):
        x, wrap = self.array(), bool(self.rng.integers(2))
        axis, mode = int(self.rng.integers(x.ndim)), self.pick(["clip", "fill"])
        size = self.pick([1, 1, (x.shape[axis] + 1) // 2])
        options = [lambda: x.at[self.place(x)].get(mode=mode, wrap_negative_indices=wrap)] * 2
        options += [lambda: lax.dynamic_slice_in_dim(x, self.index(), size, axis, allow_negative_indices=wrap)]
        return self.pick([*options, lambda: take(x, self.index(), axis), lambda: x[self.index()]])()

    def writing(self):
        x, kind = self.array(), self.rng.random()
        if kind < 0.15:
            row = self.like((self.pick([1, (len(x) + 1) // 2]), *x.shape[1:]), x.dtype)
            return lax.dynamic_update_slice_in_dim(x, row, self.index(), 0)
        x = x.astype(jnp.int32) if x.dtype == bool else x
        if kind < 0.3:
            return self.pick([put, add_at])(x, self.index().astype(jnp.int32), self.like(x.shape[1:], x.dtype))
        at, options = x.at[self.place(x)], {"mode": self.pick([None, "drop", "clip"])}
        options["wrap_negative_indices"] = bool(self.rng.integers(2))
        if kind < 0.4:
            return at.apply(jnp.negative, **options)
        change = self.pick([at.set, at.set, at.add, at.add, at.subtract, at.multiply, at.min, at.max])
        return change(self.like((), x.dtype), **options)

    def random(self):
        keys = jax.random.split(jax.random.fold_in(self.key, self.index()), self.pick([2, 3, (2, 2)])).ravel()
        key = self.pick([keys[0], keys[self.index()], lax.select(self.like((), bool), keys[0], keys[1])])
        shape = self.pick(SHAPES)
        options = [lambda: jax.random.bits(key, shape, self.pick([np.uint32, np.uint8, np.uint16]))]
        options += [lambda: jax.vmap(lambda key: jax.random.bits(key, shape))(keys), lambda: jax.random.key_data(keys)]
        options += [lambda: jax.random.randint(key, shape, -3, 4), lambda: words(key, self.like(shape, np.int32))]
        return self.pick([*options, lambda: jax.vmap(words)(keys, self.like(keys.shape, np.int32))])()

    def inner(self):
        """A random function that gives arrays like its arguments, and also reads the values so far."""
        seed = int(self.rng.integers(2**30))

        def function(carry, *more):
            program = Program(seed, [*carry, *more, *self.values[-2:]], self.indices, self.key, self.depth + 1)
            program.run(2)
            program.values = program.values[-2:] + list(carry)
            return [program.like(one.shape, one.dtype) for one in carry]

        return function

    def looping(self):
        carry, body, turns = [self.pick(self.values), self.pick(self.values)], self.inner(), self.like((), np.int32)
        options = {"reverse": bool(self.rng.integers(2)), "unroll": self.pick([1, 2])}

        def step(carry, row):
            return body(carry, row), carry[0]

        def count(limit):
            return lax.while_loop(lambda i: i < limit, lambda i: i + 1, 0)

        return self.pick(
            [
                lambda: lax.scan(step, carry, self.array()[:3], **options),
                lambda: lax.fori_loop(0, self.pick([0, 2, turns, turns]), lambda i, carry: body(carry, i), carry),
                lambda: lax.while_loop(lambda c: c[0], lambda c: (jnp.bool_(False), body(c[1])), (turns > 0, carry)),
                lambda: jax.vmap(count)(self.like((3,), np.int32)),
            ]
        )()

    def branching(self):
        carry, branches = [self.pick(self.values)], [self.inner(), self.inner(), lambda carry: carry]
        return lax.switch(self.pick([self.index(), self.like((), np.int32)]), branches, carry)


def tamed(value):
    """A small whole number in place of each entry, of the same type."""
    return value if value.dtype == bool else (jnp.nan_to_num(value) % 5).astype(value.dtype)


@jax.custom_vjp
def doubled(x):
    return x + x


doubled.defvjp(lambda x: (x + x, None), lambda _, cotangent: (2 * cotangent,))


def program(seed, steps):
    def function(*arguments):
        *values, indices, key = arguments
        return Program(seed, values, list(indices), key).run(steps)

    return function
