"""ML-Poly: polynomial weights, with a learning rate for each expert."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.sleeping_experts.regrets import RegretWeighted
from sleepjax.protocol.learner import Needs
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.sums import Sum


class PolynomialWeights(NamedTuple):
    """An expert's weight is max(R, 0) / (B + V)."""

    regret: Sum  # (K,): R, the sum of its regrets
    squares: Sum  # (K,): V, the sum of their squares
    largest: Array  # B, the largest square of any expert's regret, or its starting value if that is more

    def add(self, regrets: Array) -> "PolynomialWeights":
        squares = regrets**2
        largest = jnp.maximum(self.largest, squares.max())
        return PolynomialWeights(self.regret.add(regrets), self.squares.add(squares), largest)

    def weights(self) -> Array:
        return jnp.where(self.regret.total > 0, self.regret.total / (self.largest + self.squares.total), 0)


@pytree
class MLPoly(RegretWeighted):
    """See every awake expert's loss, and play an awake expert with probability proportional to max(R, 0) / (1 + V).

    An expert's regret in a round is the learner's expected loss less its own, or 0 if it sleeps. R is the sum of those
    and V the sum of their squares. There are no settings. If no awake expert has a positive R, the paper leaves the
    play open: it is uniform if all are awake, and otherwise the awake leader by `sj.rules.Estimates`.

    With losses in [0, 1], every expert has R <= sqrt(K (1 + ln(1 + T)) (1 + V)), whoever is awake when. For wider
    losses the 1 in the rule becomes the largest squared regret so far, as in the R package opera.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.2, 0.5, 0.8]), awake=0.7)
    >>> bool(sj.simulate([MLPoly()], env, horizon=1000, seeds=4).regret.isel(t=-1).mean() < 15)
    True

    Reference: Gaillard, Stoltz and van Erven 2014. The rule is checked against opera's `MLpol`; the bound is recalled,
    not checked against that paper.
    """

    label = "ML-Poly"
    needs = Needs(all_losses=True)

    def first_rule(self, num_arms: int) -> PolynomialWeights:
        return PolynomialWeights(Sum.zeros(num_arms), Sum.zeros(num_arms), jnp.float32(1))
