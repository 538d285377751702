"""Exp3.G."""

import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.errors import check_numbers
from sleepjax.learners.rules.cached_weights import CachedEstimates, graph_estimates
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import awake_explorers, mixed, seen_chances
from sleepjax.learners.stochastic_graphs.base import Constants
from sleepjax.learners.stochastic_graphs.graph_parameters import dominating_distribution
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sparse import MAX_DENSE_ARMS, SparseGraph


@pytree
class Exp3GConstants(Constants):
    """Multipliers of Exp3.G's learning rate and exploration. The published tuning has all three at 1."""

    strong_rate: float = 4.0
    weak_rate: float = 8.0
    weak_mixing: float = 0.5

    THEORY: ClassVar = {"strong_rate": 1.0, "weak_rate": 1.0, "weak_mixing": 1.0}


class Parameters(NamedTuple):
    """What Exp3.G's tuning needs to know of the thresholded graph.

    Attributes:
        threshold: e.
        alpha: used only if the graph is strongly observable.
        delta: 0 if it is strongly observable.
        explore: float32 (K,), a distribution on a weakly dominating set. Used only if delta > 0.
    """

    threshold: Array | float
    alpha: Array
    delta: Array
    explore: Array


class State(NamedTuple):
    """Only `estimates` and `play` change from round to round.

    Attributes:
        play: float32 (K,), the last round's distribution.
        graph: (K, K) edge probabilities. Inside EdgeCatcher, a `BitGraph` may stand in for the matrix.
        threshold, eta, gamma: float32 ().
        explore: float32 (K,), the distribution that has the share gamma of `play`.
    """

    estimates: Estimates | CachedEstimates
    play: Array
    graph: Array | SparseGraph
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
    constants: Any = "practical"  # a name is replaced by the `Exp3GConstants` that it stands for
    label = "Exp3.G"
    needs = Needs(graph="known", analysis=True, bounded=True, sparse=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "constants", Exp3GConstants.named(self.constants))
        super().__post_init__()

    def check(self) -> None:
        Exp3GConstants.check_type(self.constants)
        if self.eta is not None:
            check_numbers("eta", self.eta, 0, 1e9, ndim=0)
        if self.gamma is not None:
            check_numbers("gamma", self.gamma, 0, 1, ndim=0)

    @property
    def note(self) -> str:
        return self.constants.note if self.eta is None or self.gamma is None else ""

    def init(self, problem: Problem) -> State:
        horizon = float(problem.horizon)
        return self.tuned(problem, horizon, _best_parameters(problem, horizon))

    def tuned(self, problem: Problem, rounds: ArrayLike, parameters: Parameters) -> State:
        """The first state of a run of `rounds` rounds. EdgeCatcher calls it with traced arguments."""
        constants, size = self.constants, problem.num_arms
        e, alpha, delta, explore = parameters

        strong_eta = 2 * jnp.sqrt(e / (alpha * rounds))
        all_looped = (problem.graph.diagonal() >= e).all()
        strong_gamma = jnp.where(all_looped, strong_eta / 2, 2 * strong_eta / e)

        delta_over_e = jnp.maximum(delta, 1) / e
        weak_gamma = jnp.minimum(jnp.cbrt(delta_over_e * math.log(size) / rounds), 0.5)

        weak = delta > 0
        eta = jnp.where(weak, constants.weak_rate * weak_gamma**2 / delta_over_e, constants.strong_rate * strong_eta)
        gamma = jnp.minimum(jnp.where(weak, constants.weak_mixing * weak_gamma, strong_gamma), 0.5)
        return State(
            estimates=graph_estimates(problem),
            play=jnp.zeros(size, jnp.float32),
            graph=problem.graph,
            threshold=jnp.float32(e),
            eta=jnp.float32(eta if self.eta is None else self.eta),
            gamma=jnp.minimum(jnp.float32(gamma if self.gamma is None else self.gamma), 1 - 2.0**-24),
            explore=jnp.where(weak, explore, 1 / size),
        )

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        estimates = state.estimates.observe(obs.last, state.play, state.graph, state.eta)
        explore = awake_explorers(state.explore, obs.awake) if estimates.sleeping else state.explore
        play = mixed(estimates.distribution(state.eta, obs.awake), state.gamma, explore, obs.awake)
        return state._replace(estimates=estimates, play=play), sample(play, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"threshold": state.threshold, "probabilities": state.play}


def _best_parameters(problem: Problem, horizon: float) -> Parameters:
    """Those of the threshold in `problem.analysis` whose regret rate is least."""
    analysis, graph, size = problem.analysis, problem.graph, problem.num_arms
    assert analysis is not None
    deltas = analysis.dominating.sum(1, dtype=jnp.float32)
    strong_rates = jnp.sqrt(analysis.independence / analysis.threshold * horizon)
    weak_rates = jnp.cbrt(deltas / analysis.threshold) * horizon ** (2 / 3)
    rates = jnp.where(deltas == 0, strong_rates, weak_rates)
    best = jnp.where(analysis.observable, rates, jnp.inf).argmin()  # an unobservable graph keeps all its edges
    e, alpha, delta = take((analysis.threshold, analysis.independence, deltas), best)
    if size > MAX_DENSE_ARMS:  # `dominating_distribution` would take hundreds of passes over the edges
        return Parameters(e, alpha, delta, take(analysis.dominating, best) / jnp.maximum(delta, 1))

    edges = graph >= e
    in_degrees = seen_chances(jnp.ones(size, jnp.float32), edges)
    weak = (in_degrees > 0) & (in_degrees < size - 1) & (graph.diagonal() < e)
    return Parameters(e, alpha, delta, dominating_distribution(edges, weak))
