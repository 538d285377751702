"""eps-greedy-LP: explore where a linear programme says that plays reveal most."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError, check_numbers
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.recommending import Tallying
from sleepjax.learners.rules.tally import Tally, leader, leader_chances
from sleepjax.learners.rules.weights import Graph, importance_weighted, seen_chances
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


class State(NamedTuple):
    tally: Tally
    cover: Array  # (K,): z
    graph: Graph | None  # None if no arm sleeps
    candidates: Array | None  # (K,): who was awake at the last draw; None if no arm sleeps
    drawn_in: Array  # the round of that draw


@pytree
class EpsGreedyLP(Tallying):
    """With probability min(1, c Z / (d^2 t)) draw an arm from z / Z, and otherwise play the lowest awake mean.

    z holds the fewest plays that show each arm once in expectation, and Z is their total. Sleeping arms are dropped
    from z, and an awake arm that the rest then show less than once makes up the shortfall with plays of its own. Every
    arm that is seen is updated, and arms that were never seen rank last.

    Of several solutions z, the most even is used. Above 100 arms the solver picks one, so regret can depend on how the
    arms are numbered. With sleeping arms a round costs a product with the graph. With everyone awake, `d` below every
    gap and `c` large enough, regret is (c / d^2) ln T x the sum of z x gap, plus O(K).

    Args:
        c: how much to explore.
        d: a lower bound on the gap between the best mean and the next, as a share of the losses' range. The plays
            do not depend on the losses' unit or level.

    Reference: Buccapatnam, Liu, Eryilmaz and Shroff 2018, where no arm sleeps. The defaults are their experiments'.
    """

    c: float = 5.0
    d: float = 0.2
    label = "eps-greedy-LP"
    needs = Needs(graph="known", analysis=True, sparse=True, delay=True)

    def check(self) -> None:
        check_numbers("c", self.c, low=0, ndim=0)
        if check_numbers("d", self.d, low=0, ndim=0) == 0:
            raise InputError("d must be above 0.")

    def init(self, problem: Problem) -> State:
        assert problem.analysis is not None
        graph = None if problem.all_awake else problem.graph
        candidates = None if problem.all_awake else jnp.zeros(problem.num_arms, bool)
        tally = Tally.start(problem.num_arms, problem.binary)
        return State(tally, problem.analysis.cover, graph, candidates, jnp.int32(0))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        tally = state.tally.observe(obs.last)
        state = state._replace(tally=tally, candidates=None if state.graph is None else obs.awake, drawn_in=obs.t)
        plays = _awake_cover(state.cover, state.graph, obs.awake)
        explore = uniform(obs.key, 1) * self.d**2 * obs.t.astype(jnp.float32) < self.c * plays.sum()
        chance = uniform(obs.key)
        return state, jnp.where(explore, sample(plays, chance), leader(tally, chance, obs.awake))

    def diagnostics(self, state: State) -> dict[str, Array]:
        awake = jnp.ones(len(state.cover), bool) if state.candidates is None else state.candidates
        plays = _awake_cover(state.cover, state.graph, awake)
        eps = jnp.minimum(self.c * plays.sum() / (self.d**2 * jnp.maximum(state.drawn_in, 1).astype(jnp.float32)), 1)
        play = eps * importance_weighted(plays, plays.sum()) + (1 - eps) * leader_chances(state.tally, awake)
        return {"estimates": state.tally.mean, "probabilities": play}


def _awake_cover(cover: Array, graph: Graph | None, awake: Array) -> Array:
    """`cover` on the awake arms, topped up so that each awake arm with a self-loop is still shown once."""
    if graph is None:
        return cover
    plays, loops = jnp.where(awake, cover, 0), graph.diagonal()
    shortfall = jnp.maximum(1 - seen_chances(plays, graph), 0)
    return plays + jnp.where(awake & (loops > 0), shortfall / loops, 0)
