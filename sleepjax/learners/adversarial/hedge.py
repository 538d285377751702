"""Hedge."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import check_rate, horizon_rate, relative_weights
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


class State(NamedTuple):
    totals: Estimates
    eta: Array
    candidates: Array | None  # who was awake at the last draw; None if no arm ever sleeps


@pytree
class Hedge(Learner):
    """See every awake arm's loss, and play an awake arm with probability proportional to exp(-eta x its total loss).

    With losses in [0, 1] and everyone awake, regret is at most sqrt(2 T ln K).

    Args:
        eta: the learning rate; by default sqrt(2 ln K / T).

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
        return State(Estimates.start(problem, whole=problem.binary), horizon_rate(self.eta, problem, 1), candidates)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        totals = state.totals.add(obs.last.losses, 1.0, obs.last.awake)
        weights = relative_weights(totals.among(obs.awake), state.eta, obs.awake)
        candidates = None if state.candidates is None else obs.awake
        return State(totals, state.eta, candidates), sample(weights, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        awake = jnp.bool_(True) if state.candidates is None else state.candidates
        return {"probabilities": state.totals.distribution(state.eta, awake)}
