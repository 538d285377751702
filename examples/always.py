"""The baselines of routing.toml."""

import jax.numpy as jnp

import sleepjax as sj


@sj.pytree
class Always:
    """Play one arm, and while it sleeps the first that is awake."""

    arm: int

    def init(self, problem):
        return ()

    def step(self, state, obs):
        return state, jnp.where(obs.awake[self.arm], self.arm, obs.awake.argmax())
