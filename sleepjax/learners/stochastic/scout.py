"""Scout: play an arm for what it reveals, when that is worth what it costs."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.tally import Tally
from sleepjax.learners.rules.weights import seen_chances
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.learner import Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform

_PRIOR = 2.0  # imagined losses of 1, and as many of 0
_TINY = 1e-30  # so that a play which costs nothing and reveals nothing is not 0 / 0


class Usual(NamedTuple):
    """Averages over the recent awake sets."""

    sleepy: Array  # the rounds so far in which some arm slept
    stake: Array
    free: Array  # the chance that the leader reveals each arm

    def add(self, stake: Array, free: Array, awake: Array) -> "Usual":
        sleepy = self.sleepy + (~awake.all()).astype(jnp.int32)
        rate = lax.rsqrt(1 + sleepy.astype(jnp.float32))
        return Usual(sleepy, (1 - rate) * self.stake + rate * stake, (1 - rate) * self.free + rate * free)


class State(NamedTuple):
    tally: Tally
    usual: Usual | None  # None if no arm ever sleeps
    horizon: Array
    graph: Any


@pytree
class Scout(Learner):
    """Play the arm that reveals most for its cost if that will repay the cost, and otherwise the lowest mean.

    For stochastic losses on a known graph, fixed or stochastic. It has no settings and no proven regret bound. It plans
    for the horizon and explores early, so sweep `horizon` to see how its regret grows. Each round, over the awake arms:

    1. Each arm's count n and mean include two imagined losses of 1 and two of 0. The leader has the lowest mean, and an
       arm's gap is its mean less the leader's.
    2. A gap has the standard error s = sqrt(V (1 / n + 1 / the leader's n)), where V is the variance of a coin midway
       between the two means. With z = gap / s and the normal density phi, the arm's stake is V phi(z) / s, and the
       leader's is the sum of the others'. The value of one more sight of an arm is its stake over n^2.
    3. The leader's risk of not being the best is the sum of s phi(z) / (1 + z^2). The scout is the arm, perhaps the
       leader, with the least (gap + risk) / the value of all that it reveals.
    4. A sight pays for 1 / (1 / rounds left + 2 f / n) rounds, where f is the chance that the leader shows the arm for
       free. The scout is played if what it reveals beyond the leader pays more than its gap.

    Once arms have slept in m rounds, the stakes and f are averages over about the last sqrt(m) rounds. A round costs
    one product of the graph with a vector.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.9, 0.2, 0.6]), graph=sj.graphs.RevealingArm())
    >>> bool(sj.simulate([Scout()], env, horizon=3000, seeds=4).regret.isel(t=-1).mean() < 60)
    True

    Reference: step 3 follows information-directed sampling (Russo and Van Roy 2014; on graphs, Liu, Buccapatnam and
    Shroff 2018), and steps 2 and 4 the online knowledge gradient (Ryzhov, Powell and Frazier 2012), with the marginal
    value of a long run of sights in place of one sight's. Those papers are cited from memory.
    """

    label = "Scout"
    needs = Needs(graph="known", bounded=True, delay=True, sparse=True)

    def init(self, problem: Problem) -> State:
        zeros = jnp.zeros(problem.num_arms, jnp.float32)
        usual = None if problem.all_awake else Usual(jnp.int32(0), zeros, zeros)
        return State(Tally.start(problem.num_arms, problem.binary), usual, jnp.int32(problem.horizon), problem.graph)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        tally, usual, graph = state.tally.observe(obs.last), state.usual, state.graph
        count = tally.count.astype(jnp.float32) + 2 * _PRIOR
        mean = (tally.total.value + _PRIOR) / count
        leader = lowest(mean, uniform(obs.key), obs.awake)
        gap = mean - take(mean, leader)

        stake, risk = _stakes_and_risk(mean, count, leader, obs.awake)
        free = shown = jnp.where(obs.awake, graph[leader], 0)
        if usual is not None:
            _, stake, free = usual = usual.add(stake, free, obs.awake)
        value = jnp.where(obs.awake, stake / count**2, 0)
        scout = lowest((gap + risk + _TINY) / seen_chances(value, graph.T), uniform(obs.key, 1), obs.awake)

        left = (state.horizon - obs.t).astype(jnp.float32)
        worth = ((graph[scout] - shown) * value * left * count / (count + 2 * free * left)).sum()
        return state._replace(tally=tally, usual=usual), jnp.where(worth > take(gap, scout), scout, leader)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"estimates": state.tally.mean}


def _stakes_and_risk(mean: Array, count: Array, leader: Array, awake: Array) -> tuple[Array, Array]:
    """From a normal approximation of each awake arm's gap to the leader."""
    leads, (least, sights) = arms(len(mean)) == leader, take((mean, count), leader)
    middle = (mean + least) / 2
    variance = jnp.maximum(middle * (1 - middle), 2.0**-25)  # float32 rounds a mean to 1 after 10^8 losses of 1
    error = jnp.sqrt(variance * (1 / count + 1 / sights))
    z = (mean - least) / error
    density = jnp.where(awake & ~leads, jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi), 0)
    stake = variance * density / error
    return jnp.where(leads, stake.sum(), stake), (error * density / (1 + z**2)).sum()
