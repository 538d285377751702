"""Sliding-window UCB."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_count
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.optimism import Optimistic
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import put, take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform


class State(NamedTuple):
    tally: Tally  # of the rounds in the window
    seen: Array  # a ring with a row for each of those rounds, and one for the round that has just left it
    losses: Array


@pytree
class SlidingWindowUCB(Optimistic):
    """Play the awake arm with the lowest mean - sqrt(beta ln min(t, window) / n), over the last `window` rounds.

    Every arm that is seen is updated, and one that was not seen within the window comes first. The window moves on
    while an arm sleeps. A run stores window x K losses.

    Args:
        beta: the paper's xi.
        window: a number of rounds; by default 4 sqrt(T ln T). Each value is compiled separately.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Switching([[0.1, 0.9], [0.9, 0.1]], period=1000))
    >>> bool(sj.simulate([SlidingWindowUCB(window=200)], env, horizon=2000, seeds=4).loss.max() < 400)
    True

    Reference: Garivier and Moulines 2011, On Upper-Confidence Bound Policies for Switching Bandit Problems. The rule
    and the defaults, which are their experiments', are recalled and not checked against that paper.
    """

    beta: float = 0.5
    window: int | None = static(default=None)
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
        return State(Tally.start(problem.num_arms, problem.binary), seen, losses)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last, rows = obs.last, len(state.seen)
        seen, losses = put(state.seen, obs.t % rows, last.seen), put(state.losses, obs.t % rows, last.losses)
        old_seen, old_losses = take((seen, losses), (obs.t + 1) % rows)  # read after writing, or the ring is copied
        tally = state.tally.add(last.seen, last.losses).add(-old_seen.astype(jnp.int32), -old_losses)
        bounds = tally.lower_bound(self.beta, jnp.minimum(obs.t, rows - 1))
        return State(tally, seen, losses), lowest(bounds, uniform(obs.key), obs.awake)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"estimates": state.tally.mean}
