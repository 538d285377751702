"""What the two SquareCBs have in common: a predictor of every arm's loss, and how far they trust it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError, check_numbers
from sleepjax.learners.contextual.regression import Regression, WithRegression
from sleepjax.learners.contextual.scale import Scale
from sleepjax.learners.rules.branching import either
from sleepjax.learners.rules.choosing import sample
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.validation import checked

Model = Callable[[Any, Array], Array]


@pytree
class Descent:
    """A user's model, which takes one step of its optimiser on the squared errors of each round's seen losses."""

    params: Any
    moments: Any  # the optimiser's state
    scale: Scale | None
    model: Model = static()
    optimizer: Any = static()

    def losses(self, features: Array) -> Array:
        return self.model(self.params, features)

    def add(self, last: Feedback) -> "Descent":
        def error(params: Any) -> Array:
            return jnp.square(jnp.where(last.seen, self.model(params, last.features) - last.losses, 0)).sum()

        updates, moments = self.optimizer.update(jax.grad(error)(self.params), self.moments, self.params)
        scale = self.scale and self.scale.add(last.seen, last.losses)
        stepped = replace(self, params=jax.tree.map(jnp.add, self.params, updates), moments=moments, scale=scale)
        return either(last.seen.any(), stepped, self)


class State(NamedTuple):
    oracle: Regression | Descent
    probabilities: Array  # from which the last action was drawn


@pytree
class WithOracle(WithRegression):
    """A learner that turns predicted losses into a distribution. See `SquareCB` for the settings."""

    gamma: float | None = None
    model: Model | None = static(default=None, kw_only=True)
    params: Any = None
    optimizer: Any = static(default=None, kw_only=True)

    def check(self) -> None:
        super().check()
        if self.gamma is not None:
            check_numbers("gamma", self.gamma, 0, 1e6, ndim=0)
        if (self.model is None) != (self.params is None) or (self.model is None and self.optimizer is not None):
            raise InputError("A model of your own needs both model= and params=, and only it takes an optimizer=.")
        if self.model is not None and (self.shared or self.discount is not None):
            raise InputError("shared= and discount= are for the built-in regression, not for a model of your own.")

    def init(self, problem: Problem) -> State:
        return State(self._oracle(problem), jnp.zeros(problem.num_arms, jnp.float32))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        oracle = state.oracle.add(obs.last)
        probabilities = self.distribution(self._gaps(oracle, obs), obs)
        return State(oracle, probabilities), sample(probabilities, uniform(obs.key))

    def distribution(self, gaps: Array, obs: Obs) -> Array:
        raise NotImplementedError

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"probabilities": state.probabilities}

    def _oracle(self, problem: Problem) -> Regression | Descent:
        if self.model is None:
            assert problem.feature_shape is not None
            unitless = self.gamma is None
            # A freer intercept would let a few early losses bury an arm, since nothing here is optimistic.
            variance = 4 / (problem.feature_shape[-1] + 1) if unitless and problem.binary else None
            return self.regression(problem, unitless, problem.binary, variance)
        import optax

        optimizer = optax.adam(0.01) if self.optimizer is None else self.optimizer
        scale = Scale.start(problem.binary) if self.gamma is None else None
        descent = Descent(self.params, optimizer.init(self.params), scale, self.model, optimizer)
        predicted = descent.losses(jnp.zeros(problem.feature_shape or ()))
        checked("what model(params, features) returns", predicted, "numbers", (problem.num_arms,))
        return descent

    def _gaps(self, oracle: Regression | Descent, obs: Obs) -> Array:
        """Each awake arm's predicted loss above the least, times gamma sqrt(K t)."""
        losses = oracle.losses(obs.features)
        gamma: Any = self.gamma if oracle.scale is None else 10 / oracle.scale.unit
        rate = gamma * jnp.sqrt(len(losses) * obs.t.astype(jnp.float32))
        return jnp.where(obs.awake, rate * (losses - jnp.where(obs.awake, losses, jnp.inf).min()), 0)
