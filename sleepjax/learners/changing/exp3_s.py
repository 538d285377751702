"""Exp3.S."""

import math
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.learners.adversarial.side_observations import SideObservationLearner
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import Graph, importance_weighted, mixed
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform

_LEAST_ALPHA = 1e-20  # so that no weight underflows, never to recover
_MOST_PAIRED = 128  # up to this many arms are always compared head to head, since only those leads can forget


class State(NamedTuple):
    weights: Array  # (K,): w / W
    play: Array  # (K,): the last round's distribution
    reserve: Estimates | None  # of minus the gains, to share out the sleepers' weight; None if no arm ever sleeps
    gamma: Array
    alpha: Array
    graph: Graph | None  # None with graph="after"
    misses: Array | None  # (K,): see `no_misses`


@pytree
class Exp3S(SideObservationLearner):
    """Exponential weights that share a little weight each round, so that an arm which becomes the best soon leads.

    It plays from (1 - gamma) w / W + gamma / K, where W is the sum of the weights. A seen arm's gain is 1 - loss over
    its chance of being seen, and an unseen arm's is 0. Each w then becomes w exp(gamma gain / K) + e alpha W / K.

    A sleeping arm gains what the learner does. Its weight goes to the awake arms by the rule of `sj.rules.Estimates`,
    with each lead limited as the sharing limits it. With over 128 arms that wake at random, that part never forgets.

    Args:
        gamma: by default min(1, sqrt(K ln(K T) / T)). Under bandit feedback with everyone awake, regret against a
            sequence of arms with S stretches is then of order S sqrt(K T ln(K T)). Where S is known, sqrt(S) times
            this gamma brings the factor S down to sqrt(S).
        alpha: by default 1 / T.
        graph: as for `Exp3SET`.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Switching([[0.1, 0.9], [0.9, 0.1]], period=1000))
    >>> bool(sj.simulate([Exp3S()], env, horizon=2000, seeds=4).loss.max() < 600)
    True

    Reference: Auer, Cesa-Bianchi, Freund and Schapire 2002, section 8, which has neither graph nor sleeping arms. The
    rule is recalled, not checked against that paper.
    """

    gamma: float | None = None
    alpha: float | None = None
    label = "Exp3.S"

    @property
    def needs(self) -> Needs:
        return Needs(graph=self.graph, bounded=True, sparse=True)

    def check(self) -> None:
        super().check()
        if self.gamma is not None:
            check_numbers("gamma", self.gamma, 0, 1, ndim=0)
        if self.alpha is not None:
            check_numbers("alpha", self.alpha, _LEAST_ALPHA, 1, ndim=0)

    def init(self, problem: Problem) -> State:
        size, horizon = problem.num_arms, problem.horizon
        gamma = min(1, math.sqrt(size * math.log(size * horizon) / horizon)) if self.gamma is None else self.gamma
        alpha = 1 / horizon if self.alpha is None else self.alpha
        weights = jnp.full(size, 1 / size, jnp.float32)
        unpaired = problem.steady_waking and size > _MOST_PAIRED
        reserve = None if problem.all_awake else Estimates.start(replace(problem, steady_waking=unpaired))
        play, misses = jnp.zeros_like(weights), self.start_misses(problem)
        return State(weights, play, reserve, jnp.float32(gamma), jnp.float32(alpha), problem.graph, misses)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last, size, reserve = obs.last, len(state.weights), state.reserve
        eta = state.gamma / size
        share = math.e * state.alpha / size
        importance = self.importance(state.play, state.graph, state.misses, last)
        gains = importance.estimate(jnp.where(last.seen, 1 - last.losses, 0), worst=0)
        if reserve is not None:
            limit = importance_weighted(jnp.log1p(eta / share), eta)
            reserve = reserve.add(-gains, importance.round_chances, last.awake).limited(limit)
            gains = jnp.where(last.awake, gains, (state.play * gains).sum())
        weights = exploit = _shared(state.weights, eta * gains, share)
        if reserve is not None:
            exploit = weights + jnp.where(obs.awake, 0, weights).sum() * reserve.distribution(eta, obs.awake)
        play = mixed(exploit, state.gamma, 1 / size, obs.awake)
        state = state._replace(weights=weights, play=play, reserve=reserve, misses=importance.misses)
        return state, sample(play, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"probabilities": state.play}


def _shared(weights: Array, exponents: Array, share: Array) -> Array:
    """`weights` x exp(`exponents`) + `share`, scaled to sum to 1 without overflow."""
    top = jnp.maximum(exponents.max(), 0)
    weights = weights * jnp.exp(exponents - top) + share * jnp.exp(-top)
    return weights / weights.sum()
