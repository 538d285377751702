"""The chance that an arm's loss is seen, and the learners that divide by it."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.errors import check_choice
from sleepjax.protocol.arrays import SMALL, once
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.records import Feedback, Learner


def observation_chances(play: Array, graph: Array) -> Array:
    """For each arm j, the sum over i of play(i) x graph(i, j).

    >>> observation_chances(jnp.array([0.25, 0.75]), jnp.array([[1.0, 1.0], [0.0, 0.5]])).tolist()
    [0.25, 0.625]
    """
    graph = graph.astype(jnp.float32)
    if graph.size <= SMALL:
        return once((play[:, None] * graph).sum(0))
    return jnp.matmul(play, graph, precision=lax.Precision.HIGHEST)


@pytree
class ToldTheGraph(Learner):
    """A learner that is told either the edge probabilities beforehand or each realised graph afterwards."""

    graph: Literal["known", "after"] = static(default="known", kw_only=True)

    def check(self) -> None:
        check_choice("graph", self.graph, ("known", "after"))

    def chances(self, play: Array, known: Any, last: Feedback) -> Array:
        """The chance that each arm had of being seen in the last round, in which `play` was the distribution."""
        return observation_chances(play, known if self.graph == "known" else last.graph)
