"""SquareCB, and the regression oracle that it shares with SquareCB.G."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError, check_numbers
from sleepjax.learners.contextual.regression import NEEDS, Regression, RegressionLearner, Scale
from sleepjax.learners.rules.branching import either
from sleepjax.learners.rules.choosing import lowest, sample
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.validation import checked_array

if TYPE_CHECKING:
    import optax

Params = Any  # a user's pytree of arrays
Model = Callable[[Params, Array], Array]


@pytree
class OnlineModel:
    """A user's model, which takes one step of its optimiser on the squared errors of each round's seen losses."""

    params: Params
    moments: "optax.OptState"  # the optimiser's state
    scale: Scale | None
    model: Model = static()
    optimizer: "optax.GradientTransformation" = static()

    def losses(self, features: Array) -> Array:
        return self.model(self.params, features)

    def add(self, last: Feedback) -> "OnlineModel":
        def error(params: Params) -> Array:
            return jnp.square(jnp.where(last.seen, self.model(params, last.features) - last.losses, 0)).sum()

        updates, moments = self.optimizer.update(jax.grad(error)(self.params), self.moments, self.params)
        scale = self.scale and self.scale.add(last.seen, last.losses)
        stepped = replace(self, params=jax.tree.map(jnp.add, self.params, updates), moments=moments, scale=scale)
        return either(last.seen.any(), stepped, self)


class State(NamedTuple):
    oracle: Regression | OnlineModel
    probabilities: Array  # (K,): from which the last action was drawn


@pytree
class OracleLearner(RegressionLearner):
    """A learner that turns predicted losses into a distribution. See `SquareCB` for the settings."""

    gamma: float | None = None
    model: Model | None = static(default=None, kw_only=True)
    params: Params = None
    optimizer: "optax.GradientTransformation | None" = static(default=None, kw_only=True)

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

    def _oracle(self, problem: Problem) -> Regression | OnlineModel:
        if self.model is None:
            assert problem.feature_shape is not None
            unitless = self.gamma is None
            # A freer intercept would let a few early losses bury an arm, since nothing here is optimistic.
            variance = 4 / (problem.feature_shape[-1] + 1) if unitless and problem.binary else None
            return self.regression(problem, unitless, problem.binary, variance)
        import optax

        optimizer = optax.adam(0.01) if self.optimizer is None else self.optimizer
        scale = Scale.start(problem.binary) if self.gamma is None else None
        oracle = OnlineModel(self.params, optimizer.init(self.params), scale, self.model, optimizer)
        predicted = oracle.losses(jnp.zeros(problem.feature_shape or ()))
        checked_array("what model(params, features) returns", predicted, "numbers", (problem.num_arms,))
        return oracle

    def _gaps(self, oracle: Regression | OnlineModel, obs: Obs) -> Array:
        """Each awake arm's predicted loss above the least, times gamma sqrt(K t)."""
        losses = oracle.losses(obs.features)
        gamma = self.gamma if oracle.scale is None else 10 / oracle.scale.unit
        assert gamma is not None
        rate = gamma * jnp.sqrt(len(losses) * obs.t.astype(jnp.float32))
        return jnp.where(obs.awake, rate * (losses - jnp.where(obs.awake, losses, jnp.inf).min()), 0)


@pytree
class SquareCB(OracleLearner):
    """Play each of n awake arms with chance 1 / (n + gamma sqrt(K t) x its predicted gap), and else the leader.

    It learns from every arm that it sees, but does not play arms for what they reveal: `SquareCBG` does. By default
    the predictions come from `LogisticUCB`'s regression where losses are 0 or 1, and otherwise from `LinUCB`'s.
    It can record its "probabilities".

    Args:
        gamma: the larger, the greedier. By default 10 over the range of the losses seen, with those learners' default
            regressions, so the losses' unit and level do not matter. A given gamma has their textbook regressions.
        shared, discount: as for `LinUCB`.
        model: any differentiable `model(params, features)` that returns a predicted loss for each arm.
        params: its first parameters, the same in every run.
        optimizer: an optax optimiser, by default `optax.adam(0.01)`. It takes a step on the squared errors of the
            losses seen in each round.

    Reference: Foster and Rakhlin 2020, with a rate that grows with t. Recalled, not checked against that paper.
    """

    label = "SquareCB"
    needs = NEEDS

    def distribution(self, gaps: Array, obs: Obs) -> Array:
        leading = arms(len(gaps)) == lowest(gaps, uniform(obs.key, 1), obs.awake)
        others = jnp.where(obs.awake & ~leading, 1 / (obs.awake.sum(dtype=jnp.float32) + gaps), 0)
        return jnp.where(leading & obs.awake, 1 - others.sum(), others)
