"""Optimism: the base of the UCB learners, and the confidence bound that the KL divergence gives."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import materialize
from sleepjax.errors import check_numbers
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.recommending import Tallying
from sleepjax.learners.rules.tally import CachedTally, Spread, Tally
from sleepjax.protocol.learner import Learner, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform

_HALLEY_STEPS = 2
_TINY = 1e-30


@pytree
class Optimistic(Learner):
    """A learner with the confidence radius sqrt(beta ln t / n), whose problems fix the scale of the losses."""

    beta: float = 5.0

    def check(self) -> None:
        check_numbers("beta", self.beta, low=0, ndim=0)


@pytree
class UCBFamily(Tallying):
    """A learner with the confidence radius sqrt(beta ln t / n), for losses of any scale.

    A given `beta` is used as it is. By default it is `paper_beta`, and each arm's radius is multiplied by
    `Spread.scale`, which is 1 for losses in [0, 1].
    """

    beta: float | None = None
    paper_beta: ClassVar[float]

    def check(self) -> None:
        if self.beta is not None:
            check_numbers("beta", self.beta, low=0, ndim=0)

    @property
    def exploration(self) -> float:
        """The beta in use."""
        return self.paper_beta if self.beta is None else self.beta

    def start_spread(self, problem: Problem, shape: int | tuple[int, ...]) -> Spread | None:
        """None if the radius will never be scaled."""
        return None if self.beta is not None or problem.binary or problem.bounded else Spread.start(shape)

    def start_tally(self, problem: Problem, shape: int | tuple[int, ...]) -> Tally:
        tally = Tally.start(shape, problem.binary, self.imagined_losses)
        return tally._replace(spread=self.start_spread(problem, shape))

    def choose(self, tally: Tally | CachedTally, obs: Obs) -> Array:
        """The awake arm with the lowest bound.

        With `imagined_losses`, the tally began with an imagined loss of 0 for each arm. If the least mean lies outside
        [0, 1], that loss is moved by as much. Otherwise negative losses would make every untried arm look bad.
        """
        spread = tally.spread
        scale = None if spread is None else spread.scale(obs.awake)
        bounds = tally.lower_bound(self.exploration, obs.t, scale)
        if self.imagined_losses and spread is not None:
            least = spread.least_mean(obs.awake)
            bounds += (least - jnp.clip(least, 0, 1)) / tally.count.astype(jnp.float32)
        return lowest(bounds, uniform(obs.key), obs.awake)


def bernoulli_kl(p: ArrayLike, q: ArrayLike) -> Array:
    """p ln(p / q) + (1 - p) ln((1 - p) / (1 - q)) for p and q in [0, 1], with 0 ln 0 = 0.

    It is never NaN or negative, and is infinite where q is 0 or 1 and p differs from it.

    >>> [round(float(bernoulli_kl(p, q)), 4) for p, q in [(0.0, 0.5), (1.0, 1.0), (0.5, 0.0)]]
    [0.6931, 0.0, inf]
    """
    p, q = jnp.asarray(p, jnp.float32), jnp.asarray(q, jnp.float32)
    return jnp.maximum(_term(p, q, p - q) + _term(1 - p, 1 - q, q - p), 0)


def _term(p: Array, q: Array, difference: Array) -> Array:
    """p ln(p / q), from the difference p - q so that no digits are lost where the two are close."""
    size = jnp.log1p(jnp.abs(difference) / jnp.minimum(p, q))
    return jnp.where(p > 0, p * jnp.where(difference < 0, -size, size), 0)


def kl_lower_bound(mean: Array, radius: Array) -> Array:
    """The lowest q with `bernoulli_kl(mean, q) <= radius`, to float32 precision.

    The divergence is convex in ln q. Halley's method, which triples the correct digits in a step, starts from a
    closed form that is right to first order for small and for large radii.

    >>> round(float(kl_lower_bound(jnp.float32(0.5), bernoulli_kl(0.5, 0.2))), 5)
    0.2
    """
    ratio = radius / jnp.maximum(mean, _TINY)
    q = mean * jnp.exp(-ratio - jnp.sqrt((1 - mean) * jnp.minimum(2 * ratio, 1)))
    for _ in range(_HALLEY_STEPS):
        q = materialize(q)
        excess, gap = bernoulli_kl(mean, q) - radius, mean - q
        step = excess * gap * (1 - q) / jnp.maximum(gap**2 - excess * q * (1 - mean) / 2, gap**2 / 2)
        q = jnp.where(jnp.isfinite(step), jnp.minimum(q * jnp.exp(step), mean), q)  # not finite if q is 0 or the mean
    return materialize(q)
