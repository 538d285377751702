"""What ML-Poly and AdaNormalHedge share: weights that follow from the regret against each expert while it is awake."""

from dataclasses import replace
from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize, materialize_always
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.protocol.learner import Learner, Obs, Problem
from sleepjax.protocol.randomness import uniform


class Rule(Protocol):
    """Sums of each expert's regrets, and the weights that they give."""

    def add(self, regrets: Array) -> Self: ...

    def weights(self) -> Array: ...


def round_regrets(probabilities: Array, losses: Array, awake: Array) -> Array:
    """The expected loss less each awake expert's loss, and 0 for the others.

    >>> round_regrets(jnp.array([0.5, 0.5, 0]), jnp.array([1.0, 0, 0]), jnp.array([True, True, False])).tolist()
    [-0.5, 0.5, 0.0]
    """
    # Subtracting the least loss first keeps a high common level from costing digits.
    excess = materialize(jnp.where(awake, losses - jnp.where(awake, losses, jnp.inf).min(), 0))
    return materialize(jnp.where(awake, (probabilities * excess).sum() - excess, 0))


def among_awake(weights: Array, awake: Array, fallback: Array) -> Array:
    """Probabilities in proportion to the awake experts' weights; if those are all 0, equal among the `fallback`."""
    weights = materialize(jnp.where(awake, weights, 0))
    weights = jnp.where(weights.sum() > 0, weights, fallback.astype(weights.dtype))
    return materialize(jnp.where(awake, weights / weights.sum(), 0))


class State(NamedTuple):
    rule: Rule
    totals: Estimates | None  # None if no expert ever sleeps
    probabilities: Array  # (K,): from which the latest action was drawn


class RegretWeighted(Learner):
    """See every awake expert's loss, and draw an awake expert by the weights of a `Rule`.

    If no awake expert has any weight, the proofs allow any play. Once the best expert holds all the weight, that is so
    whenever it sleeps, and uniform play would never find the second best. So the awake leader is played then.
    """

    def first_rule(self, num_arms: int) -> Rule:
        raise NotImplementedError

    def init(self, problem: Problem) -> State:
        # The leader only breaks ties, so it is not worth a table of all pairs of many experts.
        totals = None if problem.all_awake else Estimates.start(replace(problem, steady_waking=True))
        return State(self.first_rule(problem.num_arms), totals, jnp.zeros(problem.num_arms, jnp.float32))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        rule = state.rule.add(round_regrets(state.probabilities, obs.last.losses, obs.last.seen))
        totals = state.totals and state.totals.add(obs.last.losses, 1.0, obs.last.seen)
        probabilities = among_awake(rule.weights(), obs.awake, _leaders(totals, obs.awake))
        return State(rule, totals, probabilities), sample(probabilities, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"probabilities": state.probabilities}


def _leaders(totals: Estimates | None, awake: Array) -> Array:
    """The awake experts that have lost least; or all, while nobody sleeps."""
    if totals is None:
        return awake
    lost = materialize_always(jnp.where(awake, totals.among(awake), jnp.inf))
    return awake & ((lost <= lost.min()) | awake.all())
