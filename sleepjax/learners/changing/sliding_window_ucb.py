"""Sliding-window UCB."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_count
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.optimism import UCBFamily
from sleepjax.learners.rules.tally import Spread, Tally
from sleepjax.protocol.arrays import put, take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform


class State(NamedTuple):
    tally: Tally  # of the rounds in the window
    seen: Array  # (window + 1, K): a ring buffer of those rounds, and of the one that has just left the window
    losses: Array  # (window + 1, K)
    spread: Spread | None  # of all rounds


@pytree
class SlidingWindowUCB(UCBFamily):
    """Play the awake arm with the lowest mean - sqrt(beta ln min(t, window) / n), over the last `window` rounds.

    Every arm that is seen is updated, and one that was not seen within the window comes first. The window moves on
    while an arm sleeps. A run stores window x K losses.

    Args:
        beta: the paper's xi; by default 0.5, with the radius scaled to wide losses as in `UCB`, by all past rounds.
        window: a number of rounds; by default 4 sqrt(T ln T). Each value is compiled separately.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Switching([[0.1, 0.9], [0.9, 0.1]], period=1000))
    >>> bool(sj.simulate([SlidingWindowUCB(window=200)], env, horizon=2000, seeds=4).loss.max() < 400)
    True

    Reference: Garivier and Moulines 2011, On Upper-Confidence Bound Policies for Switching Bandit Problems. The rule
    and the defaults, which are their experiments', are recalled and not checked against that paper.
    """

    window: int | None = static(default=None)
    paper_beta = 0.5
    label = "SW-UCB"
    needs = Needs(delay=True)

    def check(self) -> None:
        super().check()
        if self.window is not None:
            check_count("window", self.window)

    def init(self, problem: Problem) -> State:
        horizon = problem.horizon
        window = self.window or math.ceil(4 * math.sqrt(horizon * math.log(max(horizon, 2))))
        seen = jnp.zeros((min(int(window), horizon) + 1, problem.num_arms), bool)
        losses = jnp.zeros_like(seen, jnp.int8 if problem.binary else jnp.float32)
        tally = Tally.start(problem.num_arms, problem.binary)
        return State(tally, seen, losses, self.start_spread(problem, problem.num_arms))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last, rows = obs.last, len(state.seen)
        seen = put(state.seen, obs.t % rows, last.seen)
        losses = put(state.losses, obs.t % rows, last.losses)
        old_seen, old_losses = take((seen, losses), (obs.t + 1) % rows)  # read after writing, or the ring is copied
        tally = state.tally.add(last.seen, last.losses).add(-old_seen.astype(jnp.int32), -old_losses)
        spread = None if state.spread is None else state.spread.add(last.seen, last.losses)
        scale = None if spread is None else spread.scale(obs.awake)
        bounds = tally.lower_bound(self.exploration, jnp.minimum(obs.t, rows - 1), scale)
        return State(tally, seen, losses, spread), lowest(bounds, uniform(obs.key), obs.awake)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"estimates": state.tally.mean}
