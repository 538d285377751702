"""The base of Exp3-SET, Exp3-IX and Exp3.S: importance weights on a graph that is known, or shown afterwards."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_choice
from sleepjax.learners.rules.weights import Graph, importance_weighted, make_up, no_misses, seen_chances
from sleepjax.protocol.learner import Feedback, Learner, Problem
from sleepjax.protocol.pytrees import pytree, static


class Importance(NamedTuple):
    """The importance weights of the last round. All are (K,), and the last three are None if no self-loop can fail."""

    chances: Array  # of being seen
    round_chances: Array  # the `chances` for `Estimates.add`, which must not depend on whether a self-loop failed
    repeats: Array | None  # how many rounds a loss that was seen stands for; see `make_up`
    given_up: Array | None  # whether the loss counts as the worst
    misses: Array | None  # the new count of missed losses

    def estimate(self, values: Array, worst: float, slack: Array | float = 0) -> Array:
        """Each of the `values`, which are 0 where unseen, over its chance plus `slack`; or if given up, `worst`."""
        estimates = importance_weighted(values, self.chances + slack)
        if self.repeats is None or self.given_up is None:
            return estimates
        return jnp.where(self.given_up, worst, self.repeats * estimates)


@pytree
class SideObservationLearner(Learner):
    """A learner that is told either the edge probabilities beforehand or each realised graph afterwards."""

    graph: Literal["known", "after"] = static(default="known", kw_only=True)

    def check(self) -> None:
        check_choice("graph", self.graph, ("known", "after"))

    def start_misses(self, problem: Problem) -> Array | None:
        """See `no_misses`. A self-loop whose chance is known and above 0 needs no making up for."""
        return None if self.graph == "known" and problem.self_loops == "faulty" else no_misses(problem)

    def importance(self, play: Array, known: Graph | None, misses: Array | None, last: Feedback) -> Importance:
        """Weigh the last round, whose arm was drawn from `play` on the `known` graph, or else on `last.graph`.

        An arm counts as missed if it had no self-loop and a chance below 1 / sqrt(t) of being seen.
        """
        graph = known if self.graph == "known" else last.graph
        assert graph is not None
        chances = seen_chances(play, graph)
        if misses is None:
            return Importance(chances, chances, None, None, None)
        shown = graph.diagonal().astype(bool) | (chances**2 * last.t.astype(jnp.float32) >= 1)
        misses, repeats, given_up = make_up(misses, last.awake, shown & last.awake, last.t)
        return Importance(chances, chances if self.graph == "known" else play, repeats, given_up, misses)
