"""Uniform play."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.weights import distribution
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


class State(NamedTuple):
    candidates: Array  # who was awake at the last draw


@pytree
class Uniform(Learner):
    """Play each awake arm with the same probability, and learn nothing."""

    label = "Uniform"
    needs = Needs(delay=True)
    ignores_feedback = True

    def init(self, problem: Problem) -> State:
        return State(jnp.zeros(problem.num_arms, bool))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        return State(obs.awake), sample(obs.awake, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"probabilities": distribution(jnp.zeros(len(state.candidates)), 0.0, state.candidates)}
