"""IDS-N, information-directed sampling on a known graph: Scout's closest rival."""

import jax.numpy as jnp
import numpy as np

import sleepjax as sj
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.optimism import bernoulli_kl
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.randomness import uniform

TINY = 1e-30


@sj.pytree
class IDSN(sj.Learner):
    """Play the distribution p with the least (p . regrets)^2 / (p . G h), for losses of 0 or 1.

    Each mean has a Beta(1, 1) prior. An arm's h is the mutual information between one sight of it and which awake arm
    is best, and G holds the edges' probabilities. Some mixture of two arms attains the minimum, so each pair is tried.

    Args:
        side: the posteriors are integrated on side^2 points of [0, 1]. With 16, the step is about the standard
            deviation of a mean after 20,000 sights.

    Reference: Liu, Buccapatnam and Shroff 2018. The rule is recalled, not checked against that paper.
    """

    side: int = sj.static(default=16)
    label = "IDS-N"
    needs = sj.Needs(graph="known", bounded=True)

    def init(self, problem):
        return Tally.start(problem.num_arms, problem.binary), problem.graph.astype(jnp.float32)

    def step(self, state, obs):
        tally, graph = state[0].observe(obs.last), state[1]
        regrets, information = regrets_and_information(tally.total.value, tally.count, obs.awake, self.side)
        chances, ratios = mixtures(regrets, graph @ information)
        pair = lowest(ratios.ravel(), uniform(obs.key), (obs.awake[:, None] & obs.awake[None]).ravel())
        first, second = jnp.divmod(pair, len(regrets))
        return (tally, graph), jnp.where(uniform(obs.key, 1) < chances[first, second], first, second)


def regrets_and_information(ones, sights, awake, side):
    """Each arm's expected regret and h, under the posteriors. Arrays over the grid are (points, arms)."""
    x = np.float32((np.arange(side**2)[:, None] + 0.5) / side**2)
    log_density = np.log(x) * ones[None] + np.log1p(-x) * (sights - ones)[None]
    mass = jnp.exp(jnp.maximum(log_density - log_density.max(0, keepdims=True), -60))
    mass /= mass.sum(0, keepdims=True)
    above, moment = sums_above(mass, side), sums_above(x * mass, side)
    all_above = jnp.where(awake[None], above, 1).prod(1, keepdims=True)
    best_at = jnp.where(awake[None], mass / above * all_above, 0)
    best = best_at.sum(0)
    # Entry (a, i) is arm i's mean, given that arm a is best.
    given = jnp.where(np.eye(len(ones), dtype=bool), (x * best_at).sum(0)[:, None], best_at.T @ (moment / above))
    given, best = given / jnp.maximum(best, TINY)[:, None], best[:, None] / jnp.maximum(best.sum(), TINY)
    regrets = (best * (given - jnp.diagonal(given)[:, None])).sum(0)
    information = (best * bernoulli_kl(given, (best * given).sum(0, keepdims=True))).sum(0)
    return regrets, jnp.where(awake, information, 0)


def sums_above(values, side):
    """The sum of the later rows and half of the row itself. In blocks, it is far quicker than `cumsum`."""
    later = np.triu(np.ones((side, side), np.float32), 1)
    blocks = values.reshape(side, side, -1)
    within = jnp.einsum("ij,bjk->bik", later + np.eye(side, dtype=np.float32) / 2, blocks)
    return (within + (later @ blocks.sum(1))[:, None]).reshape(values.shape)


def mixtures(regrets, information):
    """For each pair of arms, the best chance of playing the first, and the information ratio that it gives."""
    regret, gain = regrets[None], information[None]
    more_regret, more_gain = regret.T - regret, gain.T - gain
    chances = jnp.clip(jnp.nan_to_num(regret / more_regret - 2 * gain / more_gain), 0, 1)
    mixed_regret, mixed_gain = (chances * part.T + (1 - chances) * part for part in (regret, gain))
    return chances, mixed_regret / jnp.sqrt(mixed_gain + TINY)  # the ratio's root, which does not underflow
