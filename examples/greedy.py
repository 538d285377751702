"""The learner of own_learner.toml."""

import jax
import jax.numpy as jnp

import sleepjax as sj


@sj.pytree
class EpsilonGreedy:
    """With probability `epsilon` play a random awake arm, and otherwise the one with the lowest mean loss."""

    epsilon: float = 0.1

    def init(self, problem):
        return jnp.zeros(problem.num_arms, jnp.int32), jnp.zeros(problem.num_arms)

    def step(self, state, obs):
        counts, totals = state[0] + obs.last.seen, state[1] + obs.last.losses
        draws = jax.random.uniform(obs.key, (len(counts) + 1,))
        coin, noise = draws[0], draws[1:]
        scores = jnp.where(coin < self.epsilon, noise, totals / jnp.maximum(counts, 1))
        lowest = jnp.min(jnp.where(obs.awake, scores, jnp.inf))
        return (counts, totals), jnp.argmax(jnp.where(obs.awake & (scores == lowest), noise, -1))
