"""OTCG."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.branching import either, is_due, when
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import GRAPH_CAUTION, Estimates
from sleepjax.learners.rules.weights import awake_explorers, importance_weighted, mixed, seen_chances
from sleepjax.learners.stochastic_graphs.constants import OTCGConstants
from sleepjax.learners.stochastic_graphs.domination import cheapest_cover, leaving_weights, self_loops, strong_limits
from sleepjax.learners.stochastic_graphs.graph_estimator import GraphEstimator
from sleepjax.learners.stochastic_graphs.optimistic_graph import optimistic_threshold, theta_of
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum


class Commitment(NamedTuple):
    eta: Array
    gamma: Array
    explore: Array


@pytree
class State:
    estimates: Estimates
    play: Array  # the last round's distribution
    counts: Array  # how often each edge appeared
    graph: Array  # upper bounds on the probabilities of the edges in use; 0 elsewhere
    looped: Array  # the arms whose self-loop is in use
    threshold: Array
    least_threshold: Array
    theta_sum: Sum
    theta_max: Array
    commitment: Commitment
    switch_time: Array
    horizon: Array
    risk: Array  # ln(3 K^2 T^2)


@pytree
class OTCG(GraphEstimator):
    """Be optimistic if you can, commit if you must. The whole realised graph is seen after each round.

    It runs Exp3.G on empirical-Bernstein upper bounds of the edge probabilities. At first it takes the graph to be
    strongly observable, and uses the threshold e with the least theta = 2 / e + 2 x the sum over self-looped arms of
    P(played) / P(seen). Once a bound on the regret paid so far reaches the best weakly observable threshold's rate,
    delta_w^(1/3) T^(2/3) + sqrt(sigma T), it fixes that graph, starts afresh and explores the dominating set. The
    practical version also asks that staying would cost more in the rounds that are left. The optimistic threshold is
    chosen with the last round's distribution.

    Args:
        constants: "practical", "theory" or `OTCGConstants`.
        check_every: rounds between updates of the bounds and the threshold, and checks of the switch; 1 is the literal
            rule. By default the gaps grow geometrically, by at most a quarter of the rounds so far.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.9, 0.2, 0.6]), graph=sj.graphs.RevealingArm())
    >>> sj.simulate([OTCG()], env, horizon=3000, seeds=1, record=["phase"]).phase.isel(t=-1).item()
    2.0

    Reference: Esposito, Fusco, van der Hoeven and Cesa-Bianchi 2022, Learning on the Edge.
    """

    label = "OTCG"
    needs = Needs(graph="after", bounded=True)
    CONSTANTS = OTCGConstants

    def shortest_first_phase(self, problem: Problem) -> float:
        log = _log_risk(problem.num_arms, problem.horizon)
        return OTCGConstants.theory().commit_cost * math.cbrt(log * problem.horizon**2)

    def init(self, problem: Problem) -> State:
        self.check_problem(problem)
        size, zero, one = problem.num_arms, jnp.float32(0), jnp.float32(1)
        even = jnp.full(size, 1 / size, jnp.float32)
        return State(
            estimates=Estimates.start(problem),
            play=even,
            counts=jnp.zeros((size, size), jnp.int32),
            graph=jnp.ones((size, size), jnp.float32),
            looped=jnp.ones(size, bool),
            threshold=one,
            least_threshold=one,
            theta_sum=Sum.zeros(),
            theta_max=zero,
            commitment=Commitment(zero, zero, even),
            switch_time=jnp.int32(0),
            horizon=jnp.float32(problem.horizon),
            risk=jnp.float32(_log_risk(size, problem.horizon)),
        )

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        state = self._learn(state, obs)
        state = when((obs.t > 1) & is_due(obs.t - 1, self.check_every), lambda state: self._check(state, obs), state)
        t, least, committed = obs.t.astype(jnp.float32), state.least_threshold, state.switch_time > 0
        eta = self.constants.rate * lax.rsqrt(16 / least**2 + 4 * t / least + state.theta_sum.value)
        gamma = jnp.minimum(lax.rsqrt(t * least), 0.5)
        eta, gamma = either(committed, state.commitment[:2], (eta, gamma))
        explore = state.commitment.explore
        explore = awake_explorers(explore, obs.awake) if state.estimates.sleeping else explore
        play = mixed(state.estimates.distribution(eta, obs.awake), gamma, explore, obs.awake)
        return replace(state, play=play), sample(play, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return super().diagnostics(state) | {"probabilities": state.play}

    def _learn(self, state: State, obs: Obs) -> State:
        """Count the last round's edges, and estimate the losses that came along edges in use. Round 1's are not."""
        last, play, informed = obs.last, state.play, obs.t > 2
        chances = seen_chances(play, state.graph)
        losses = jnp.where((take(state.graph, last.action) > 0) & informed, last.losses, 0)
        theta = theta_of(play, chances, state.looped, state.threshold)
        theta = jnp.where(informed & (state.switch_time == 0), theta, 0)
        return replace(
            state,
            estimates=state.estimates.add(importance_weighted(losses, chances), chances, last.awake, GRAPH_CAUTION),
            counts=state.counts + last.graph.astype(jnp.int32),
            theta_sum=state.theta_sum.add(theta),
            theta_max=jnp.maximum(state.theta_max, theta),
        )

    def _check(self, state: State, obs: Obs) -> State:
        rounds = (obs.t - 1).astype(jnp.float32)
        frequencies = state.counts.astype(jnp.float32) / rounds
        slack = self.constants.confidence * state.risk / rounds
        bounds = jnp.minimum(frequencies + jnp.sqrt(2 * frequencies * slack) + 3 * slack, 1)
        state = self._consider_committing(state, frequencies, obs)
        refresh = (state.graph > 0) & ((self.constants.recount > 0) | (state.switch_time == obs.t - 1))
        state = replace(state, graph=jnp.where(refresh, bounds, state.graph))
        return when(state.switch_time == 0, lambda state: _be_optimistic(state, bounds), state)

    def _consider_committing(self, state: State, frequencies: Array, obs: Obs) -> State:
        scale, size, horizon, risk = self.constants, len(obs.awake), state.horizon, state.risk
        rounds, log = (obs.t - 1).astype(jnp.float32), jnp.log(size * horizon)
        paid = self._optimistic_bound(state, rounds)
        ahead = self._optimistic_bound(state, horizon) - paid
        budget = jnp.where(
            scale.margin * paid <= ahead, paid, ahead / scale.margin
        )  # the most that committing may cost
        graph = jnp.where(state.counts.astype(jnp.float32) >= scale.keep * log, frequencies, 0)
        strong, loops, seen_level = strong_limits(graph), self_loops(graph), graph.max(0).min()

        def sigma(level: Array) -> Array:
            return jnp.where(loops >= level, 1 / loops, 0).sum()

        def price(delta: Any, level: Array) -> Array:
            weak_term = jnp.cbrt(risk**scale.logs * delta) * horizon ** (2 / 3)
            return scale.commit_cost * (weak_term + jnp.sqrt(risk**scale.logs * sigma(level) * horizon))

        def decide(state: State) -> State:
            cover = cheapest_cover(graph, strong, price, jax.random.fold_in(obs.key, 0), weighted=True)
            shares = jnp.where(cover.members, leaving_weights(graph, cover.level), 0)
            delta = shares.sum()
            gamma = jnp.minimum(jnp.cbrt(delta * log / horizon), 0.5)
            eta = jnp.sqrt(math.log(size) / (2 * horizon * (delta / gamma + sigma(cover.level))))
            committed = replace(
                state,
                estimates=state.estimates.restart(),
                graph=jnp.where(graph >= cover.level, graph, 0),
                threshold=cover.level,
                commitment=Commitment(
                    scale.commit_rate * eta, jnp.minimum(scale.commit_mixing * gamma, 0.5), shares / delta
                ),
                switch_time=obs.t - 1,
            )
            return either(cover.cost <= budget, committed, state)

        # The search is skipped while not even the lightest conceivable set would do.
        possible = (seen_level > strong.min()) & (price(1 / graph.max(), seen_level) * (1 - 1e-5) <= budget)
        return when((state.switch_time == 0) & possible, decide, state)

    def _optimistic_bound(self, state: State, rounds: Any) -> Array:
        """A bound on the regret of the first `rounds` rounds of optimism."""
        scale, size = self.constants, len(state.play)
        risk, bare = state.risk, jnp.sqrt(rounds * state.theta_max)
        full = 2 + 11 * risk**2 * state.theta_max + (12 * math.log(size) + 4 * jnp.sqrt(2 * risk)) * bare
        return jnp.minimum(rounds, scale.paid_cost * (scale.logs * full + (1 - scale.logs) * bare))


def _log_risk(size: int, horizon: int) -> float:
    return math.log(3 * size**2 * horizon**2)


def _be_optimistic(state: State, bounds: Array) -> State:
    level = optimistic_threshold(bounds, state.play)
    return replace(
        state,
        graph=jnp.where(bounds >= level, bounds, 0),
        looped=self_loops(bounds) >= level,
        threshold=level,
        least_threshold=jnp.minimum(state.least_threshold, level),
    )
