"""Hedge."""

from typing import NamedTuple

from jax import Array

from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.rates import check_rate, horizon_rate
from sleepjax.learners.rules.weights import fair_to_sleepers, relative_weights
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.records import Learner, Needs, Obs, Problem
from sleepjax.protocol.sums import Sum


class State(NamedTuple):
    totals: Sum
    eta: Array
    weights: Array | None  # the last round's; kept only where arms sleep


@pytree
class Hedge(Learner):
    """See every awake arm's loss, and play an awake arm with probability proportional to exp(-eta x its total loss).

    Args:
        eta: the learning rate; by default sqrt(2 ln K / T).

    >>> Hedge(eta=0.1).needs.all_losses
    True

    Reference: Freund and Schapire 1997.
    """

    eta: float | None = None
    label = "Hedge"
    needs = Needs(all_losses=True, view="experts")

    def check(self) -> None:
        check_rate(self.eta)

    def init(self, problem: Problem) -> State:
        totals = Sum.zeros(problem.num_arms, whole=problem.binary and problem.all_awake)
        return State(totals, horizon_rate(self.eta, problem, 1), None if problem.all_awake else totals.value)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        losses, sleepy = obs.last.losses, state.weights is not None
        if state.weights is not None:
            losses = fair_to_sleepers(losses, state.weights, obs.last.awake)
        totals = state.totals.add(losses)
        weights = relative_weights(totals.value, state.eta, obs.awake)
        return State(totals, state.eta, weights if sleepy else None), sample(weights, uniform(obs.key))
