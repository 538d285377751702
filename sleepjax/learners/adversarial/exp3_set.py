"""Exp3-SET."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.adversarial.side_observations import SideObservationLearner
from sleepjax.learners.rules.cached_weights import CachedEstimates, graph_estimates
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import Graph, check_rate, horizon_rate
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree


class State(NamedTuple):
    estimates: Estimates | CachedEstimates
    play: Array | None  # (K,): the last round's distribution; None if the estimates cache it
    eta: Array
    graph: Graph | None  # None with graph="after"
    misses: Array | None  # (K,): see `no_misses`


@pytree
class Exp3SET(SideObservationLearner):
    """Exponential weights with no mixing, in which every loss seen is divided by the chance of seeing it.

    It is meant for graphs with self-loops. With nothing else it is Exp3, and on the complete graph it is Hedge. On a
    fixed undirected graph with everyone awake, regret is at most sqrt(2 alpha T ln K).

    A round that lacks an arm's self-loop, and gives it a chance below 1 / sqrt(t) of being seen, is made up for by the
    arm's next round that does not. After sqrt(t) such rounds in a row, each counts as a loss of 1. `Exp3G` is made for
    graphs without self-loops.

    Args:
        eta: the learning rate; by default sqrt(2 ln K / (alpha T)), alpha being the independence number. For a
            stochastic graph alpha is the least alpha / threshold over its strongly observable thresholds. Where there
            is none, or the graph is not known beforehand, alpha is K.
        graph: "known" to be told the edge probabilities. "after" to be shown each realised graph after playing, which
            suits graphs that change.

    >>> Exp3SET(graph="after").needs.graph
    'after'

    Reference: Alon, Cesa-Bianchi, Gentile and Mansour 2013. The rule is recalled, not checked against that paper.
    """

    eta: float | None = None
    label = "Exp3-SET"

    @property
    def needs(self) -> Needs:
        return Needs(graph=self.graph, analysis=self.graph == "known" and self.eta is None, bounded=True, sparse=True)

    def check(self) -> None:
        super().check()
        check_rate(self.eta)

    def init(self, problem: Problem) -> State:
        eta = horizon_rate(self.eta, problem, _independence(problem))
        misses = self.start_misses(problem)
        estimates = graph_estimates(problem) if misses is None else Estimates.start(problem)
        play = None if isinstance(estimates, CachedEstimates) else jnp.zeros(problem.num_arms, jnp.float32)
        return State(estimates, play, eta, problem.graph, misses)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last, estimates, misses = obs.last, state.estimates, state.misses
        if isinstance(estimates, CachedEstimates):
            assert state.graph is not None
            estimates = estimates.observe(last, None, state.graph, state.eta)
        else:
            assert state.play is not None
            importance = self.importance(state.play, state.graph, misses, last)
            estimates = estimates.add(importance.estimate(last.losses, worst=1), importance.round_chances, last.awake)
            misses = importance.misses
        play, action = estimates.draw(state.eta, obs)
        return state._replace(estimates=estimates, play=play, misses=misses), action

    def diagnostics(self, state: State) -> dict[str, Array]:
        if state.play is None:
            assert state.graph is not None
            return {"probabilities": state.estimates.distribution(state.eta, jnp.ones(len(state.graph), bool))}
        return {"probabilities": state.play}


def _independence(problem: Problem) -> Array | int:
    analysis = problem.analysis
    if analysis is None:
        return problem.num_arms
    least = jnp.where(analysis.strong, analysis.independence / analysis.threshold, jnp.inf).min()
    return jnp.where(jnp.isfinite(least), least, problem.num_arms)
