"""AdaNormalHedge."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.learners.sleeping_experts.regrets import RegretWeighted
from sleepjax.protocol.learner import Needs
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.sums import Sum


class NormalWeights(NamedTuple):
    """An expert's weight is Phi(R + 1, C + 1) - Phi(R - 1, C + 1)."""

    regret: Sum  # (K,): R, the sum of its regrets
    sizes: Sum  # (K,): C, the sum of their absolute values

    def add(self, regrets: Array) -> "NormalWeights":
        return NormalWeights(self.regret.add(regrets), self.sizes.add(jnp.abs(regrets)))

    def weights(self) -> Array:
        """The two potentials are close, so their difference is taken in the exponent. The bound keeps that small."""
        high, scale = jnp.maximum(self.regret.value + 1, 0), 3 * (self.sizes.value + 1)
        step = jnp.minimum(high, 2)
        return -jnp.exp(high**2 / scale) * jnp.expm1(-step * (2 * high - step) / scale)


@pytree
class AdaNormalHedge(RegretWeighted):
    """See every awake expert's loss, and play an awake expert in proportion to Phi(R + 1, C + 1) - Phi(R - 1, C + 1).

    Phi(R, C) is exp(max(R, 0)^2 / 3C). An expert's regret in a round is the learner's expected loss less its own, or 0
    if it sleeps. R is the sum of those and C the sum of their absolute values. There are no settings, and losses must
    lie in [0, 1]. If no awake expert has any weight, it plays as `MLPoly` does then.

    Every expert has R <= sqrt(3 C (ln K + ln B + ln(1 + ln K))), with B = 5/2 + 3/2 ln(1 + T), whoever is awake when.
    That grows as sqrt(ln K), where `MLPoly`'s bound grows as sqrt(K).

    Reference: Luo and Schapire 2015. The rule and the bound are recalled, not checked against that paper.
    """

    label = "AdaNormalHedge"
    needs = Needs(all_losses=True, bounded=True)

    def first_rule(self, num_arms: int) -> NormalWeights:
        return NormalWeights(Sum.zeros(num_arms), Sum.zeros(num_arms))
