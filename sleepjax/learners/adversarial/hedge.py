"""Hedge."""

import math

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import check_rate, horizon_rate, relative_weights
from sleepjax.protocol.learner import Feedback, Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform


@pytree
class State:
    totals: Estimates
    eta: Array
    candidates: Array | None  # (K,): who was awake at the last draw; None if no arm ever sleeps
    adaptive: bool = static()  # whether eta falls if losses prove wide


@pytree
class Hedge(Learner):
    """See every awake arm's loss, and play an awake arm with probability proportional to exp(-eta x its total loss).

    With losses in [0, 1] and everyone awake, regret is at most sqrt(2 T ln K).

    Args:
        eta: the learning rate; by default sqrt(2 ln K / T). That suits rounds whose losses span r <= 2, and by default
            each wider round so far counts as r^2 / 4 rounds in T. This last part is sleepjax's own.

    >>> Hedge(eta=0.1).needs.all_losses
    True

    Reference: Freund and Schapire 1997. The rule is recalled, not checked against that paper.
    """

    eta: float | None = None
    label = "Hedge"
    needs = Needs(all_losses=True, view="experts", delay=True)

    def check(self) -> None:
        check_rate(self.eta)

    def init(self, problem: Problem) -> State:
        candidates = None if problem.all_awake else jnp.zeros(problem.num_arms, bool)
        totals = Estimates.start(problem, whole=problem.binary)
        adaptive = self.eta is None and not (problem.binary or problem.bounded)
        return State(totals, horizon_rate(self.eta, problem, 1), candidates, adaptive)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        totals = state.totals.add(obs.last.losses, 1.0, obs.last.awake)
        eta = _lowered_rate(state.eta, obs.last) if state.adaptive else state.eta
        weights = relative_weights(totals.among(obs.awake), eta, obs.awake)
        candidates = None if state.candidates is None else obs.awake
        return State(totals, eta, candidates, state.adaptive), sample(weights, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        awake = jnp.bool_(True) if state.candidates is None else state.candidates
        return {"probabilities": state.totals.distribution(state.eta, awake)}


def _lowered_rate(eta: Array, last: Feedback) -> Array:
    """sqrt(2 ln K / (T + r^2 / 4 - 1)), from eta = sqrt(2 ln K / T), if the round's losses span r > 2."""
    r = jnp.where(last.seen, last.losses, -jnp.inf).max() - jnp.where(last.seen, last.losses, jnp.inf).min()
    log_arms = math.log(max(len(last.losses), 2))
    extra = jnp.sqrt(r / 2 - 1) * jnp.sqrt((r / 2 + 1) / (2 * log_arms))  # in factors, since r^2 could overflow
    return jnp.where(r > 2, 1 / jnp.hypot(1 / eta, extra), eta)
