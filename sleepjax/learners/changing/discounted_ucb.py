"""Discounted UCB."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError, check_numbers
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.optimism import UCBFamily
from sleepjax.learners.rules.tally import Spread, lower_bound
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum


class State(NamedTuple):
    counts: Sum  # (K,): n
    totals: Sum  # (K,): n x mean
    rounds: Sum  # N
    fading: Array  # 1 - discount, which float32 resolves better
    spread: Spread | None


@pytree
class DiscountedUCB(UCBFamily):
    """Play the awake arm with the lowest mean - sqrt(beta ln N / n), each round counting `discount` times the next.

    An arm's n and mean are the discounted count and mean of its observations, and N is the discounted count of rounds.
    Every arm that is seen is updated, and one that was never seen comes first. Sleeping arms are discounted too.

    Args:
        beta: 4 times the paper's xi; by default 2, with the radius scaled to wide losses as in `UCB`, undiscounted.
        discount: in (0, 1]; by default 1 - 1 / (4 sqrt(T)). With 1, the learner is UCB-N.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Switching([[0.1, 0.9], [0.9, 0.1]], period=1000))
    >>> bool(sj.simulate([DiscountedUCB(beta=0.5)], env, horizon=2000, seeds=4).loss.max() < 400)
    True

    Reference: Kocsis and Szepesvari 2006, in the form of Garivier and Moulines 2011. The rule and the defaults, which
    are the latter's experiments', are recalled and not checked against those papers.
    """

    discount: float | None = None
    paper_beta = 2.0
    label = "D-UCB"
    needs = Needs(delay=True)

    def check(self) -> None:
        super().check()
        if self.discount is not None and check_numbers("discount", self.discount, 0, 1, ndim=0) == 0:
            raise InputError("discount must be above 0.")

    def init(self, problem: Problem) -> State:
        fading = 0.25 / problem.horizon**0.5 if self.discount is None else 1 - self.discount
        size = problem.num_arms
        spread = self.start_spread(problem, size)
        return State(Sum.zeros(size), Sum.zeros(size), Sum.zeros(), jnp.float32(fading), spread)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        def discounted(past: Sum, terms: Array | float) -> Sum:
            return past.add(terms - state.fading * past.value)

        counts = discounted(state.counts, obs.last.seen.astype(jnp.float32))
        totals = discounted(state.totals, obs.last.losses)
        rounds = discounted(state.rounds, 1.0)
        spread = None if state.spread is None else state.spread.add(obs.last.seen, obs.last.losses)
        scale = None if spread is None else spread.scale(obs.awake)
        bounds = lower_bound(totals.value, counts.value, self.exploration, rounds.value, scale)
        return State(counts, totals, rounds, state.fading, spread), lowest(bounds, uniform(obs.key), obs.awake)

    def evidence(self, state: State) -> tuple[Array, Array]:
        return state.counts.value, state.totals.value

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"estimates": jnp.where(state.counts.value > 0, state.totals.value / state.counts.value, 0)}
