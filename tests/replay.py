"""Watch a run round by round, so that a plain NumPy loop can follow it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import sleepjax as sj
from sleepjax.engine.run import Run
from sleepjax.protocol.keys import streams_of


class Round(NamedTuple):
    t: int
    obs: Any  # what the learner was shown, with the key as its two words
    action: int
    state: Any  # after the step
    feedback: Any  # what the action showed: the next round's `obs.last`


def watch(learner, env, horizon, *, rounds=None, key=0, draw=0, seed=0):
    """The first `rounds` rounds (by default all) of one run, as `simulate` would play it."""

    @partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})  # A few rounds take less than compiling.
    def play(learner, instance):
        run = Run(learner, instance, streams_of(sj.run_key(key, draw, seed)), horizon, ())

        def one(carry, t):
            obs = run.observe(carry.past, t)[1]
            after = run.play(t, carry)
            shown = sj.Obs(**(vars(obs) | {"key": jax.random.key_data(obs.key)}))
            return after, (t, shown, after.past.action, run.state(after), run.observe(after.past, t + 1)[1].last)

        return jax.lax.scan(one, run.first, jnp.arange(1, (rounds or horizon) + 1))[1]

    leaves, tree = jax.tree.flatten(play(learner, env.draw(key, draw)))
    return [Round(*tree.unflatten(row)) for row in zip(*map(np.asarray, leaves), strict=True)]
