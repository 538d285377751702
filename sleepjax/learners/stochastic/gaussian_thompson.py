"""Thompson sampling with Gaussian posteriors."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.errors import check_numbers
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.recommending import Tallying
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.learner import Feedback, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import normal, uniform

_LARGEST = 1e30  # beyond any loss


class Noise(NamedTuple):
    """The range of the losses seen, and their variance about their arms' means, in units of that range."""

    low: Array
    high: Array
    variance: Array
    freedom: Array  # the degrees of freedom behind it

    @staticmethod
    def start() -> "Noise":
        return Noise(jnp.float32(_LARGEST), jnp.float32(-_LARGEST), jnp.float32(0), jnp.float32(0))

    @property
    def width(self) -> Array:
        return jnp.maximum(self.high - self.low, 1 / _LARGEST)

    def add(self, before: Tally, last: Feedback) -> "Noise":
        low = jnp.minimum(self.low, jnp.where(last.seen, last.losses, _LARGEST).min())
        high = jnp.maximum(self.high, jnp.where(last.seen, last.losses, -_LARGEST).max())
        width = self._replace(low=low, high=high).width
        n = before.count.astype(jnp.float32)
        repeated = last.seen & (n > 0)
        errors = jnp.clip((last.losses - before.mean) / width, -1, 1)
        squares = jnp.where(repeated, errors**2 * n / (n + 1), 0).sum()
        earlier = self.variance * (self.width / width) ** 2 * self.freedom
        freedom = self.freedom + repeated.sum(dtype=jnp.float32)
        return Noise(low, high, (earlier + squares) / jnp.maximum(freedom, 1), freedom)

    def sd(self, n: Array, t: Array) -> Array:
        """For arms seen n times. The second term keeps a few unlucky losses from ruling an arm out."""
        return self.width * jnp.sqrt(self.variance + jnp.log(t.astype(jnp.float32)) / (16 * n))


class State(NamedTuple):
    tally: Tally
    noise: Noise


@pytree
class GaussianThompson(Tallying):
    """Play an awake arm that was never seen, or else the one with the lowest draw from Normal(mean, sd^2 / n).

    That is the posterior under a flat prior, so adding a constant to all losses changes nothing. Every arm that is
    seen is updated.

    Args:
        sd: the standard deviation assumed for a loss; for losses in [0, 1] it is at most 0.5. By default the unit of
            the losses does not matter either: sd^2 is their variance about their arms' means, plus r^2 ln t / 16 n,
            where r is the range of those seen. That default is sleepjax's own, and has no proven bound.
    """

    sd: float | None = None
    label = "Gaussian Thompson"
    needs = Needs(delay=True)

    def check(self) -> None:
        if self.sd is not None:
            check_numbers("sd", self.sd, low=0, ndim=0)

    def init(self, problem: Problem) -> State | Tally:
        tally = Tally.start(problem.num_arms, problem.binary)
        return State(tally, Noise.start()) if self.sd is None else tally

    def step(self, state: State | Tally, obs: Obs) -> tuple[State | Tally, Array]:
        tally = _tally(state).observe(obs.last)
        n = tally.count.astype(jnp.float32)
        sd: Array | float
        if isinstance(state, State):
            state = State(tally, state.noise.add(state.tally, obs.last))
            sd = state.noise.sd(n, obs.t)
        else:
            assert self.sd is not None
            state, sd = tally, self.sd
        errors = normal(obs.key, arms(len(obs.awake)), stream=1) * lax.rsqrt(n)
        draws = jnp.where(tally.count > 0, tally.mean + sd * errors, -jnp.inf)
        return state, lowest(draws, uniform(obs.key), obs.awake)

    def diagnostics(self, state: State | Tally) -> dict[str, Array]:
        return {"estimates": _tally(state).mean}


def _tally(state: State | Tally) -> Tally:
    return state.tally if isinstance(state, State) else state
