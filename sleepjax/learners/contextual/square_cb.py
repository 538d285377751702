"""SquareCB."""

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.contextual.oracle import WithOracle
from sleepjax.learners.contextual.regression import NEEDS
from sleepjax.learners.rules.choosing import lowest
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.learner import Obs
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


@pytree
class SquareCB(WithOracle):
    """Play each of n awake arms with chance 1 / (n + gamma sqrt(K t) x its predicted gap), and else the leader.

    It learns from every arm that it sees, but does not play arms for what they reveal: `SquareCBG` does. By default
    the predictions come from `LogisticUCB`'s regression where losses are 0 or 1, and otherwise from `LinUCB`'s.
    It can record its "probabilities".

    Args:
        gamma: the larger, the greedier. By default 10 over the range of the losses seen, with those learners' default
            regressions, so the losses' unit and level do not matter. A given gamma has their textbook regressions.
        shared, discount: as for `LinUCB`.
        model: any differentiable `model(params, features)` that returns a predicted loss for each arm.
        params: its first parameters, the same in every run.
        optimizer: an optax optimiser, by default `optax.adam(0.01)`. It takes a step on the squared errors of the
            losses seen in each round.

    Reference: Foster and Rakhlin 2020, with a rate that grows with t. Recalled, not checked against that paper.
    """

    label = "SquareCB"
    needs = NEEDS

    def distribution(self, gaps: Array, obs: Obs) -> Array:
        leading = arms(len(gaps)) == lowest(gaps, uniform(obs.key, 1), obs.awake)
        others = jnp.where(obs.awake & ~leading, 1 / (obs.awake.sum(dtype=jnp.float32) + gaps), 0)
        return jnp.where(leading & obs.awake, 1 - others.sum(), others)
