"""OTCG: Exp3.G on upper bounds of the edge probabilities, in a phase of `Optimism` and then one of `Commitment`."""

import math
from dataclasses import replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sleepjax.errors import check_numbers
from sleepjax.learners.rules.branching import either, is_due, when
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import GRAPH_CAUTION, Estimates
from sleepjax.learners.rules.weights import awake_explorers, importance_weighted, mixed, seen_chances
from sleepjax.learners.stochastic_graphs.base import Constants, TwoPhaseLearner, phase_diagnostics
from sleepjax.learners.stochastic_graphs.graph_parameters import (
    EXACT_ARMS,
    GRID,
    cheapest_dominating_set,
    grid_threshold,
    leaving_weights,
    observable_limit,
    self_loops,
    strong_limits,
)
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum


@pytree
class OTCGConstants(Constants):
    """OTCG's numbers, with l = ln(K T) and L = ln(3 K^2 T^2). The theory's are unchecked against the paper's full text.

    Attributes:
        confidence: the upper bounds on the edge probabilities use `confidence` x L in place of L.
        rate: multiplies the optimistic phase's learning rate.
        paid_cost: multiplies the bound on the regret paid so far.
        keep: an edge may be committed to once it has been seen `keep` x l times.
        commit_cost: multiplies the bound on the regret of committing.
        margin: it commits only if the bound on the regret still to be paid by staying is `margin` times that of
            committing. At 2, the practical version stays wherever the strong rate is the lower.
        logs: 1 to include the logarithmic factors of those bounds; 0 to compare the bare rates.
        commit_rate, commit_mixing: multiply the learning rate and the exploration after committing.
        recount: 1 to go on estimating the probabilities of the kept edges after committing; 0 to freeze them.
    """

    confidence: float = 0.02
    rate: float = 8.0
    paid_cost: float = 1.0
    keep: float = 0.5
    commit_cost: float = 0.5
    logs: float = 0.0
    commit_rate: float = 8.0
    commit_mixing: float = 0.25
    recount: float = 1.0
    margin: float = 2.0

    SWITCHES: ClassVar = ("logs", "recount")
    THEORY: ClassVar = {
        "confidence": 1.0,
        "rate": 1.0,
        "paid_cost": 1.0,
        "keep": 60.0,
        "commit_cost": 41.0,
        "logs": 1.0,
        "commit_rate": 1.0,
        "commit_mixing": 1.0,
        "recount": 0.0,
        "margin": 0.0,
    }

    def check(self) -> None:
        super().check()
        check_numbers("confidence", self.confidence, 1e-6, 1e9)  # every edge needs a positive upper bound


class Horizon(NamedTuple):
    """The horizon T, and L = ln(3 K^2 T^2) of the confidence bounds. Both are float32 scalars."""

    T: Array
    L: Array


class EstimatedGraph(NamedTuple):
    """What is known of the edges, and which of them are in use.

    Attributes:
        counts: int32 (K, K), how often each edge has appeared.
        bounds: float32 (K, K), upper bounds on the probabilities of the edges in use, and 0 for the others.
        threshold: float32 (), the e that chose those edges.
    """

    counts: Array
    bounds: Array
    threshold: Array


class Optimism(NamedTuple):
    """Phase 1: the graph is taken to be strongly observable, and eta and gamma adapt to the rounds so far.

    Attributes:
        looped: bool (K,), the arms whose self-loop is in use.
        least_threshold: float32 (), the least that has been used.
        theta_sum, theta_max: float32 (), over the rounds of this phase.
    """

    looped: Array
    least_threshold: Array
    theta_sum: Sum
    theta_max: Array

    def add(self, theta: Array) -> "Optimism":
        return self._replace(theta_sum=self.theta_sum.add(theta), theta_max=jnp.maximum(self.theta_max, theta))

    def rates(self, constants: OTCGConstants, t: Array) -> tuple[Array, Array]:
        """Round t's eta and gamma."""
        e = self.least_threshold
        eta = constants.rate * lax.rsqrt(16 / e**2 + 4 * t / e + self.theta_sum.value)
        gamma = jnp.minimum(lax.rsqrt(t * e), 0.5)
        return eta, gamma

    def regret_bound(self, constants: OTCGConstants, rounds: Array, L: Array) -> Array:
        """Psi, a bound on the regret of the first `rounds` rounds of optimism."""
        log_k = math.log(len(self.looped))
        bare = jnp.sqrt(rounds * self.theta_max)
        with_logs = 2 + 11 * L**2 * self.theta_max + (12 * log_k + 4 * jnp.sqrt(2 * L)) * bare
        return jnp.minimum(rounds, constants.paid_cost * (constants.logs * with_logs + (1 - constants.logs) * bare))


class Commitment(NamedTuple):
    """Phase 2: a weakly observable graph is fixed, and so is Exp3.G's tuning.

    Attributes:
        eta, gamma: float32 (). 0 in phase 1.
        explore: float32 (K,), a distribution on the dominating set. Uniform in phase 1.
    """

    eta: Array
    gamma: Array
    explore: Array


@pytree
class State:
    """Both phases' records are kept throughout, since runs that are played side by side switch at different times.

    Attributes:
        play: float32 (K,), the last round's distribution.
        switch_time: int32 (), the number of rounds that phase 1 took. 0 while it lasts.
    """

    estimates: Estimates
    play: Array
    graph: EstimatedGraph
    optimism: Optimism
    commitment: Commitment
    switch_time: Array
    horizon: Horizon


@pytree
class OTCG(TwoPhaseLearner):
    """Be optimistic if you can, commit if you must. The whole realised graph is seen after each round.

    It runs Exp3.G on empirical-Bernstein upper bounds of the edge probabilities. At first it takes the graph to be
    strongly observable, and uses the threshold e with the least theta = 2 / e + 2 x the sum over self-looped arms of
    P(played) / P(seen). Once a bound on the regret paid so far reaches the best weakly observable threshold's rate,
    delta_w^(1/3) T^(2/3) + sqrt(sigma T), it fixes that graph, starts afresh and explores the dominating set. The
    practical version also asks that staying would cost more in the rounds that are left. The optimistic threshold is
    chosen with the last round's distribution.

    In delta_w each arm of the dominating set weighs 1 / the least probability of its out-edges, and sigma sums
    1 / the probability of each self-loop. `record=` takes "phase", "switch_time", "threshold" and "probabilities".
    `Optimism` and `_commit_if_cheaper` give each phase's eta and gamma. `OTCGConstants` gives the factors on the rates,
    and how often an edge must be seen to count.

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

    def init(self, problem: Problem) -> State:
        self.check_problem(problem)
        size = problem.num_arms
        zero, one = jnp.float32(0), jnp.float32(1)
        even = jnp.full(size, 1 / size, jnp.float32)
        return State(
            estimates=Estimates.start(problem),
            play=even,
            graph=EstimatedGraph(jnp.zeros((size, size), jnp.int32), jnp.ones((size, size), jnp.float32), one),
            optimism=Optimism(looped=jnp.ones(size, bool), least_threshold=one, theta_sum=Sum.zeros(), theta_max=zero),
            commitment=Commitment(eta=zero, gamma=zero, explore=even),
            switch_time=jnp.int32(0),
            horizon=Horizon(jnp.float32(problem.horizon), jnp.float32(_confidence_log(problem))),
        )

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        state = _learn(state, obs)
        check_is_due = (obs.t > 1) & is_due(obs.t - 1, self.check_every)
        state = when(check_is_due, lambda state: _update_graph(self.constants, state, obs), state)

        commitment = state.commitment
        optimistic_rates = state.optimism.rates(self.constants, obs.t.astype(jnp.float32))
        eta, gamma = either(state.switch_time > 0, (commitment.eta, commitment.gamma), optimistic_rates)
        explore = awake_explorers(commitment.explore, obs.awake) if state.estimates.sleeping else commitment.explore
        play = mixed(state.estimates.distribution(eta, obs.awake), gamma, explore, obs.awake)
        return replace(state, play=play), sample(play, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return phase_diagnostics(state.switch_time, state.graph.threshold) | {"probabilities": state.play}

    def shortest_first_phase(self, problem: Problem) -> float:
        return OTCGConstants.theory().commit_cost * math.cbrt(_confidence_log(problem) * problem.horizon**2)


def _confidence_log(problem: Problem) -> float:
    return math.log(3 * problem.num_arms**2 * problem.horizon**2)


def _learn(state: State, obs: Obs) -> State:
    """Count the last round's edges, and estimate the losses that came along edges in use."""
    last, graph = obs.last, state.graph
    had_bounds = obs.t > 2  # round 1 was played before there were any, so only its edges count
    chances = seen_chances(state.play, graph.bounds)
    losses = jnp.where((take(graph.bounds, last.action) > 0) & had_bounds, last.losses, 0)
    theta = _theta(state.play, chances, state.optimism.looped, graph.threshold)
    return replace(
        state,
        estimates=state.estimates.add(importance_weighted(losses, chances), chances, last.awake, GRAPH_CAUTION),
        graph=graph._replace(counts=graph.counts + last.graph.astype(jnp.int32)),
        optimism=state.optimism.add(jnp.where(had_bounds & (state.switch_time == 0), theta, 0)),
    )


def _update_graph(constants: OTCGConstants, state: State, obs: Obs) -> State:
    """Work out the empirical-Bernstein bounds, commit if it must, and otherwise choose the optimistic graph again."""
    rounds = (obs.t - 1).astype(jnp.float32)
    frequencies = state.graph.counts.astype(jnp.float32) / rounds
    slack = constants.confidence * state.horizon.L / rounds
    bounds = jnp.minimum(frequencies + jnp.sqrt(2 * frequencies * slack) + 3 * slack, 1)

    state = _commit_if_cheaper(constants, state, frequencies, obs)
    # A committed graph keeps its edges. Their bounds are set as it commits, and afterwards only with `recount`.
    renewed = (state.graph.bounds > 0) & ((constants.recount > 0) | (state.switch_time == obs.t - 1))
    state = replace(state, graph=state.graph._replace(bounds=jnp.where(renewed, bounds, state.graph.bounds)))
    return when(state.switch_time == 0, lambda state: _be_optimistic(state, bounds), state)


def _be_optimistic(state: State, bounds: Array) -> State:
    e = optimistic_threshold(bounds, state.play)
    least_threshold = jnp.minimum(state.optimism.least_threshold, e)
    return replace(
        state,
        graph=state.graph._replace(bounds=jnp.where(bounds >= e, bounds, 0), threshold=e),
        optimism=state.optimism._replace(looped=self_loops(bounds) >= e, least_threshold=least_threshold),
    )


def _commit_if_cheaper(constants: OTCGConstants, state: State, frequencies: Array, obs: Obs) -> State:
    """Start phase 2 in this round if Lambda, the least bound on the regret of committing, is within the budget."""
    size, (T, L) = len(obs.awake), state.horizon
    log_kt = jnp.log(size * T)
    budget = _budget(constants, state, (obs.t - 1).astype(jnp.float32))
    graph = jnp.where(state.graph.counts.astype(jnp.float32) >= constants.keep * log_kt, frequencies, 0)
    strong, loops = strong_limits(graph), self_loops(graph)

    def sigma(e: Array) -> Array:
        return jnp.where(loops >= e, 1 / loops, 0).sum()

    def regret_bound(delta_w: Array, e: Array) -> Array:
        weak_term = jnp.cbrt(L**constants.logs * delta_w) * T ** (2 / 3)
        return constants.commit_cost * (weak_term + jnp.sqrt(L**constants.logs * sigma(e) * T))

    def search(state: State) -> State:
        key = jax.random.fold_in(obs.key, 0)
        least_bound, e, dominating = cheapest_dominating_set(graph, strong, regret_bound, key, weighted=True)
        weights = jnp.where(dominating, leaving_weights(graph, e), 0)
        delta_w = weights.sum()
        gamma = jnp.minimum(jnp.cbrt(delta_w * log_kt / T), 0.5)
        eta = jnp.sqrt(math.log(size) / (2 * T * (delta_w / gamma + sigma(e))))
        committed = replace(
            state,
            estimates=state.estimates.restart(),
            graph=state.graph._replace(bounds=jnp.where(graph >= e, graph, 0), threshold=e),
            commitment=Commitment(
                eta=constants.commit_rate * eta,
                gamma=jnp.minimum(constants.commit_mixing * gamma, 0.5),
                explore=weights / delta_w,
            ),
            switch_time=obs.t - 1,
        )
        return either(least_bound <= budget, committed, state)

    # The search is skipped while not even the lightest conceivable set would do, allowing for rounding.
    weak_limit = observable_limit(graph)
    could_commit = (weak_limit > strong.min()) & (regret_bound(1 / graph.max(), weak_limit) * (1 - 1e-5) <= budget)
    return when((state.switch_time == 0) & could_commit, search, state)


def _budget(constants: OTCGConstants, state: State, rounds: Array) -> Array:
    """The most that committing may cost: the lesser of Psi so far, and what Psi has yet to grow by over `margin`."""
    paid = state.optimism.regret_bound(constants, rounds, state.horizon.L)
    to_pay = state.optimism.regret_bound(constants, state.horizon.T, state.horizon.L) - paid
    return jnp.where(constants.margin * paid <= to_pay, paid, to_pay / constants.margin)  # the margin may be 0


def _theta(play: Array, chances: Array, looped: Array, threshold: Array) -> Array:
    """A bound on the second moment of a round's loss estimates."""
    return 2 / threshold + 2 * jnp.where(looped, importance_weighted(play, chances), 0).sum()


def optimistic_threshold(bounds: Array, play: Array) -> Array:
    """The strongly observable threshold with the least theta: of all up to `EXACT_ARMS`, and of `GRID` above.

    Thresholds e are tried from the largest down, until theta's first term, 2 / e, alone exceeds the best so far.
    """
    size = len(bounds)
    ceiling, loops = strong_limits(bounds).min(), self_loops(bounds)
    most_attempts = size**2 if size <= EXACT_ARMS else GRID

    def could_improve(carry: tuple[Array, Array, Array, Array]) -> Array:
        attempts, e, best_theta, _ = carry
        return (2 / e < best_theta) & (attempts < most_attempts)

    def attempt(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        attempts, e, best_theta, best_e = carry
        theta = _theta(play, seen_chances(play, jnp.where(bounds >= e, bounds, 0)), loops >= e, e)
        next_e = jnp.where(bounds < e, bounds, 0).max()
        if size > EXACT_ARMS:
            next_e = jnp.minimum(next_e, grid_threshold(bounds, ceiling / (size + 1), ceiling, attempts + 1))
        best_theta, best_e = either(theta < best_theta, (theta, e), (best_theta, best_e))
        return attempts + 1, next_e, best_theta, best_e

    return lax.while_loop(could_improve, attempt, (jnp.int32(0), ceiling, jnp.float32(jnp.inf), ceiling))[-1]
