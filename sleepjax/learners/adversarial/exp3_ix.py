"""Exp3-IX."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.adversarial.side_observations import SideObservationLearner
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import Graph, check_rate
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum


class State(NamedTuple):
    estimates: Estimates
    play: Array  # (K,): the last round's distribution
    moments: Sum  # K + the sum of Q so far
    graph: Graph | None  # None with graph="after"
    misses: Array | None  # (K,): see `no_misses`


@pytree
class Exp3IX(SideObservationLearner):
    """Exponential weights with implicit exploration: a loss seen with chance P is divided by P + gamma.

    By default eta = gamma = sqrt(ln K / (K + the sum of earlier Q)), where Q sums play(i) / (P(i) + gamma) over the
    arms, so it needs neither the horizon nor the independence number. On directed graphs with self-loops and
    everyone awake, regret is of order sqrt(alpha T), up to logarithms. Sleeping arms are compared without gamma.

    Args:
        eta: a fixed value for both eta and gamma.
        graph: as for `Exp3SET`.

    >>> Exp3IX(graph="after").needs.graph
    'after'

    Reference: Kocak, Neu, Valko and Munos 2014, Efficient Learning by Implicit Exploration.
    """

    eta: float | None = None
    label = "Exp3-IX"

    @property
    def needs(self) -> Needs:
        return Needs(graph=self.graph, bounded=True, sparse=True)

    def check(self) -> None:
        super().check()
        check_rate(self.eta)

    def init(self, problem: Problem) -> State:
        size = problem.num_arms
        play, moments = jnp.zeros(size, jnp.float32), Sum.zeros().add(size)
        return State(Estimates.start(problem), play, moments, problem.graph, self.start_misses(problem))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last, gamma = obs.last, self._rate(state)
        importance = self.importance(state.play, state.graph, state.misses, last)
        terms = importance.estimate(last.losses, worst=1, slack=gamma)
        unbiased = importance.estimate(last.losses, worst=1)
        state = state._replace(
            estimates=state.estimates.add(terms, importance.round_chances, last.awake, unbiased=unbiased),
            moments=state.moments.add(importance.estimate(state.play, worst=0, slack=gamma).sum()),
            misses=importance.misses,
        )
        play = state.estimates.distribution(self._rate(state), obs.awake)
        return state._replace(play=play), sample(play, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"eta": self._rate(state), "probabilities": state.play}

    def _rate(self, state: State) -> Array:
        return jnp.sqrt(math.log(len(state.play)) / state.moments.value) if self.eta is None else jnp.float32(self.eta)
