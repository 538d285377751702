"""What Exp3-SET and Exp3-IX have in common: how they are told the graph."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_choice
from sleepjax.learners.rules.weights import seen_chances
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.records import Feedback, Learner


@pytree
class ToldTheGraph(Learner):
    """A learner that is told either the edge probabilities beforehand or each realised graph afterwards."""

    graph: Literal["known", "after"] = static(default="known", kw_only=True)

    def check(self) -> None:
        check_choice("graph", self.graph, ("known", "after"))

    def chances(self, play: Array, known: Any, last: Feedback) -> Array:
        """The chance that each arm had of being seen in the last round, in which `play` was the distribution."""
        return seen_chances(play, known if self.graph == "known" else last.graph.astype(jnp.float32))
