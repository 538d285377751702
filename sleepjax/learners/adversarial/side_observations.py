"""What Exp3-SET, Exp3-IX and Exp3.S have in common: how they are told the graph, and what it may hide."""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_choice
from sleepjax.learners.rules.weights import importance_weighted, make_up, no_misses, seen_chances
from sleepjax.protocol.learner import Feedback, Learner, Problem
from sleepjax.protocol.pytrees import pytree, static


class Sights(NamedTuple):
    """How the last round counts for each arm."""

    chances: Array  # of being seen
    assured: Array  # the chance that weighs the round, which must not depend on whether a self-loop failed
    repeats: Array | None  # how many rounds a loss that was seen stands for; None if always 1
    given_up: Array | None
    misses: Array | None

    def estimate(self, values: Array, worst: float, slack: Any = 0) -> Array:
        """Each of the `values`, which are 0 where unseen, over its chance plus `slack`."""
        estimates = importance_weighted(values, self.chances + slack)
        if self.repeats is None or self.given_up is None:
            return estimates
        return jnp.where(self.given_up, worst, self.repeats * estimates)


@pytree
class ToldTheGraph(Learner):
    """A learner that is told either the edge probabilities beforehand or each realised graph afterwards."""

    graph: Literal["known", "after"] = static(default="known", kw_only=True)

    def check(self) -> None:
        check_choice("graph", self.graph, ("known", "after"))

    def last_graph(self, known: Any, last: Feedback) -> Any:
        """The graph of the last round, as this learner is told it."""
        return known if self.graph == "known" else last.graph

    def start_misses(self, problem: Problem) -> Array | None:
        """See `no_misses`. A self-loop whose chance is known and above 0 needs no making up for."""
        return None if self.graph == "known" and problem.self_loops == "faulty" else no_misses(problem)

    def sights(self, play: Array, known: Any, misses: Array | None, last: Feedback) -> Sights:
        """The last round, drawn from `play`. It misses an arm with no self-loop and a chance below 1 / sqrt(t)."""
        graph = self.last_graph(known, last)
        chances = seen_chances(play, graph)
        if misses is None:
            return Sights(chances, chances, None, None, None)
        shown = graph.diagonal().astype(bool) | (chances**2 * last.t.astype(jnp.float32) >= 1)
        misses, repeats, given_up = make_up(misses, last.awake, shown & last.awake, last.t)
        return Sights(chances, chances if self.graph == "known" else play, repeats, given_up, misses)
