"""Exponential weights stay finite over 10^7 rounds, and never draw an arm that has no chance.

The learners whose single runs are slow get 10^6 rounds, unless SLEEPJAX_LONG_TESTS is set.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sleepjax as sj
from sleepjax.learners.rules.weights import relative_weights

SLOW = () if os.environ.get("SLEEPJAX_LONG_TESTS") else (sj.Exp3ABS, sj.Exp3Edge, sj.EdgeCatcher)
LOSSES = sj.Bernoulli([0.9, 0.5])
GRAPH = sj.Environment(LOSSES, [[0.9, 0.5], [0, 0.4]])
FEATURES = np.random.default_rng(0).normal(size=(50, 2))
ABSTENTION = sj.Abstention(sj.Dataset(FEATURES, FEATURES[:, 0] > 0), cost=0.3, experts=sj.experts.Hyperplanes(2, 2))


def from_estimates(state):
    return relative_weights(state.estimates.value, state.eta).ravel()


def from_base(state):
    return jnp.where(state.switch_time > 0, state.reduction.state.play, 1)


# Each learner, whether it takes an eta, and the weights that its last arm was drawn from.
CASES = [
    (sj.Exp3, True, from_estimates),
    (sj.Hedge, True, lambda state: relative_weights(state.totals.value, state.eta)),
    (sj.Exp3SET, True, lambda state: state.play),
    (sj.Exp3IX, True, lambda state: state.play),
    (sj.SleepingExp3, True, from_estimates),
    (sj.Exp3ABS, True, lambda state: state.weights.relative.ravel()),
    (sj.Exp3G, True, lambda state: state.play),
    (sj.TsallisINF, False, lambda state: state.play),
    (sj.Exp3Edge, False, lambda state: state.play),
    (sj.OTCG, False, lambda state: state.play),
    (sj.EdgeCatcher, False, from_base),
]


def audited(needs, weights_of):
    @sj.pytree
    class Audited(sj.Learner):
        """Counts the rounds in which `learner` draws an arm whose weight is not a positive number."""

        learner: object

        def init(self, problem):
            return self.learner.init(problem), jnp.int32(0)

        def step(self, state, obs):
            inner, action = self.learner.step(state[0], obs)
            weight = weights_of(inner)[action]
            return (inner, state[1] + (~((weight > 0) & jnp.isfinite(weight))).astype(jnp.int32)), action

    Audited.needs = needs
    return Audited


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "takes_eta", "weights_of"), CASES, ids=[case[0].__name__ for case in CASES])
def test_a_long_run(kind, takes_eta, weights_of):
    wrap, instance = audited(kind().needs, weights_of), (ABSTENTION if kind is sj.Exp3ABS else GRAPH).draw(0, 0)

    for learner in [kind(eta=1e-3), kind(eta=1e6)] if takes_eta else [kind()]:
        trace = sj.rollout(wrap(learner), instance, 0, horizon=10**6 if kind in SLOW else 10**7, checkpoints=1)
        state, impossible_draws = trace.state
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
        assert impossible_draws == 0
