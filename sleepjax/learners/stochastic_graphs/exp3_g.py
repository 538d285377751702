"""Exp3.G."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.kept_estimates import KeptEstimates, graph_estimates
from sleepjax.learners.rules.weights import awake_explorers, mixed, seen_chances
from sleepjax.learners.stochastic_graphs.constants import Exp3GConstants
from sleepjax.learners.stochastic_graphs.domination import even_cover
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sparse import MAX_DENSE_ARMS


class State(NamedTuple):
    estimates: Estimates | KeptEstimates
    play: Array  # the last round's distribution
    graph: Any
    threshold: Array
    eta: Array
    gamma: Array
    explore: Array


@pytree
class Exp3G(Learner):
    """Exponential weights on a known feedback graph, mixed with a share gamma of exploration.

    A seen loss is divided by its chance of being seen, which counts every edge with its probability. The tuning comes
    from the threshold e with the least rate: sqrt(alpha T / e) if the edges of probability at least e form a strongly
    observable graph, and (delta / e)^(1/3) T^(2/3) if a weakly observable one.

    - Strong: eta = 2 sqrt(e / (alpha T)), and all arms are explored. gamma = eta / 2, or 2 eta / e if some arm has no
      self-loop, as the proof then needs.
    - Weak: gamma = (delta ln K / (e T))^(1/3) and eta = gamma^2 e / delta. A smallest dominating set is explored:
      up to 12 arms the mean of all such sets, and above that a fractional one.

    A sleeping explorer's share is spread over the awake arms, which must between them reveal each awake arm.

    It is tuned to the horizon. On a graph so large that only bounds on alpha and delta are found, the tuning can depend
    on how the arms are numbered. `record=` takes "threshold".

    Args:
        eta, gamma: values to use in place of the tuned ones.
        constants: "theory" for the tuning above, "practical" for a faster rate, or `Exp3GConstants`.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.9, 0.2, 0.6]), graph=sj.graphs.RevealingArm())
    >>> bool(sj.simulate([Exp3G()], env, horizon=3000, seeds=4).regret.isel(t=-1).mean() < 400)
    True

    Reference: Algorithm 1 of Alon, Cesa-Bianchi, Dekel and Koren 2015.
    """

    eta: float | None = None
    gamma: float | None = None
    constants: Any = "practical"
    label = "Exp3.G"
    needs = Needs(graph="known", analysis=True, bounded=True, sparse=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "constants", Exp3GConstants.named(self.constants))
        super().__post_init__()

    def check(self) -> None:
        Exp3GConstants.expect(self.constants)
        if self.eta is not None:
            check_numbers("eta", self.eta, 0, 1e9, ndim=0)
        if self.gamma is not None:
            check_numbers("gamma", self.gamma, 0, 1, ndim=0)

    @property
    def note(self) -> str:
        return self.constants.note if self.eta is None or self.gamma is None else ""

    def init(self, problem: Problem) -> State:
        table, horizon = problem.analysis, float(problem.horizon)
        assert table is not None
        delta = table.dominating.sum(1, dtype=jnp.float32)
        rates = jnp.where(
            delta == 0,
            jnp.sqrt(table.independence / table.threshold * horizon),
            jnp.cbrt(delta / table.threshold) * horizon ** (2 / 3),
        )
        row = jnp.where(table.observable, rates, jnp.inf).argmin()  # an unobservable graph keeps all its edges
        level, alpha, delta = take((table.threshold, table.independence, delta), row)
        if problem.num_arms > MAX_DENSE_ARMS:  # evening out the set would take hundreds of passes over the edges
            return self.tuned(
                problem, horizon, level, alpha, delta, take(table.dominating, row) / jnp.maximum(delta, 1)
            )
        edges = problem.graph >= level
        revealers = seen_chances(jnp.ones(problem.num_arms, jnp.float32), edges)
        weak = (revealers > 0) & (revealers < problem.num_arms - 1) & (problem.graph.diagonal() < level)
        return self.tuned(problem, horizon, level, alpha, delta, even_cover(edges, weak))

    def tuned(self, problem: Problem, rounds: Any, level: Any, alpha: Any, delta: Any, explore: Array) -> State:
        """The first state for `rounds` rounds, which may be traced. A `delta` of 0 asks for the strong tuning."""
        scale, weak, hardness = self.constants, delta > 0, jnp.maximum(delta, 1) / level
        strong_eta = 2 * jnp.sqrt(level / (alpha * rounds))
        looped = (problem.graph.diagonal() >= level).all()
        strong_gamma = jnp.where(looped, strong_eta / 2, 2 * strong_eta / level)
        weak_gamma = jnp.minimum(jnp.cbrt(hardness * math.log(problem.num_arms) / rounds), 0.5)
        eta = jnp.where(weak, scale.weak_rate * weak_gamma**2 / hardness, scale.strong_rate * strong_eta)
        gamma = jnp.minimum(jnp.where(weak, scale.weak_mixing * weak_gamma, strong_gamma), 0.5)
        return State(
            graph_estimates(problem),
            jnp.zeros(problem.num_arms, jnp.float32),
            problem.graph,
            jnp.float32(level),
            jnp.float32(eta if self.eta is None else self.eta),
            jnp.minimum(jnp.float32(gamma if self.gamma is None else self.gamma), 1 - 2.0**-24),
            jnp.where(weak, explore, 1 / problem.num_arms),
        )

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        estimates = state.estimates.observe(obs.last, state.play, state.graph, state.eta)
        explore = awake_explorers(state.explore, obs.awake) if estimates.sleeping else state.explore
        play = mixed(estimates.distribution(state.eta, obs.awake), state.gamma, explore, obs.awake)
        return state._replace(estimates=estimates, play=play), sample(play, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"threshold": state.threshold, "probabilities": state.play}
