"""Tsallis-INF."""

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.errors import check_choice
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.weights import importance_weighted, no_misses, own_loss
from sleepjax.protocol.arrays import row_mask, take
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform

_RATES = {"importance-weighted": 2.0, "reduced-variance": 4.0}  # eta x sqrt(t)
_CAUTION = 0.25  # see `Estimates.add`: the weights fall off slowly, so one wild estimate does little harm


def tsallis_distribution(estimates: Array, eta: Array | float, awake: ArrayLike = True) -> Array:
    """4 / (eta (estimates - x))^2 on the awake arms, with the x below them that makes the sum 1.

    >>> [round(float(chance), 5) for chance in tsallis_distribution(jnp.array([0.0, 5 / 12]), 2.0)]
    [0.64, 0.36]
    """
    least = jnp.where(awake, estimates, jnp.inf).min()
    gaps = jnp.where(awake, 0.5 * eta * (estimates - least), jnp.inf)
    # Newton's method on sum^(-1/2), which is concave and nearly straight, rises to the root from an offset of 1.
    offset = jnp.float32(1)
    for _ in range(newton_steps(len(estimates))):
        roots = 1 / (gaps + offset)
        total, slope = (roots * roots).sum(), (roots * roots * roots).sum()
        offset += total * (jnp.sqrt(total) - 1) / jnp.maximum(slope, 1e-30)
    return 1 / (gaps + offset) ** 2


def newton_steps(num_arms: int) -> int:
    """Enough for float32. At worst the root is near K^(1/6), and a step multiplies the offset by about 1.5."""
    return 2 + math.ceil(0.5 * math.log(num_arms))


class State(NamedTuple):
    estimates: Estimates
    play: Array  # (K,): the last round's distribution
    misses: Array | None  # (K,): see `no_misses`


@pytree
class TsallisINF(Learner):
    """Play an awake arm with probability 4 / (eta (its estimated losses - x))^2, where x normalises.

    With certain self-loops and everyone awake, regret is at most 4 sqrt(K T) + 1, and logarithmic on stochastic losses.
    Side observations are ignored, and failing self-loops are treated as in `Exp3`.

    Args:
        estimator: "importance-weighted" divides the played arm's loss by its probability, with eta = 2 / sqrt(t).
            "reduced-variance" first centres the losses of arms with probability at least eta^2 on 1/2, with
            eta = 4 / sqrt(t).

    >>> TsallisINF("reduced-variance").label
    'Tsallis-INF'

    Reference: Zimmert and Seldin 2021, Tsallis-INF, JMLR 22.
    """

    estimator: Literal["importance-weighted", "reduced-variance"] = static(default="importance-weighted")
    label = "Tsallis-INF"
    needs = Needs(bounded=True, view="experts", self_loops=True)

    def check(self) -> None:
        check_choice("estimator", self.estimator, _RATES)

    def init(self, problem: Problem) -> State:
        return State(Estimates.start(problem), jnp.zeros(problem.num_arms, jnp.float32), no_misses(problem))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last, t = obs.last, obs.t.astype(jnp.float32)
        rate = _RATES[self.estimator]
        misses, loss = own_loss(state.misses, last)
        if self.estimator == "importance-weighted":
            term = importance_weighted(loss, take(state.play, last.action))
            estimates = state.estimates.add_at(last.action, term, state.play, last.awake, _CAUTION)
        else:
            centres = jnp.where(state.play * (t - 1) >= rate**2, 0.5, 0)
            centred = jnp.where(row_mask(centres, last.action), loss - centres, 0)
            terms = centres + importance_weighted(centred, state.play)
            estimates = state.estimates.add(terms, state.play, last.awake, _CAUTION)
        play = tsallis_distribution(estimates.among(obs.awake), rate / jnp.sqrt(t), obs.awake)
        return State(estimates, play, misses), sample(play, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"probabilities": state.play}
