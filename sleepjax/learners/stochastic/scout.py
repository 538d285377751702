"""Scout: play an arm for what it reveals, when that is worth what it costs."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.recommending import Tallying
from sleepjax.learners.rules.tally import Tally
from sleepjax.learners.rules.weights import Graph, seen_chances
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform

_PRIOR = 2.0  # imagined losses of 1, and as many of 0
_TINY = 1e-30  # so that a play which costs nothing and reveals nothing is not 0 / 0


class Averages(NamedTuple):
    """Moving averages over the recent awake sets."""

    sleepy: Array  # m: the rounds so far in which some arm slept
    w: Array  # (K,)
    f: Array  # (K,)

    def add(self, w: Array, f: Array, awake: Array) -> "Averages":
        sleepy = self.sleepy + (~awake.all()).astype(jnp.int32)
        rate = lax.rsqrt(1 + sleepy.astype(jnp.float32))
        return Averages(sleepy, (1 - rate) * self.w + rate * w, (1 - rate) * self.f + rate * f)


class State(NamedTuple):
    tally: Tally
    averages: Averages | None  # None if no arm ever sleeps
    horizon: Array
    graph: Graph


@pytree
class Scout(Tallying):
    """Play the arm that reveals most for its cost if that will repay the cost, and otherwise the lowest mean.

    For stochastic losses on a known graph, fixed or stochastic. It has no settings and no proven regret bound. It plans
    for the horizon and explores early, so sweep `horizon` to see how its regret grows. Each round, over the awake arms:

    1. Each arm's count n and mean include two imagined losses of 1 and two of 0. The leader has the lowest mean, and an
       arm's gap is its mean less the leader's.
    2. A gap has the standard error s = sqrt(V (1 / n + 1 / the leader's n)), where V is the variance of a coin midway
       between the two means. With z = gap / s and the normal density phi, an arm has w = V phi(z) / s, and the leader's
       w is the sum of the others'. The value of one more observation of an arm is w / n^2.
    3. The leader's risk of not being the best is the sum of s phi(z) / (1 + z^2). The scout is the arm, perhaps the
       leader, with the least (gap + risk) / the value of all that it reveals.
    4. An observation keeps its value for 1 / (1 / rounds left + 2 f / n) rounds, where f is the chance that the leader
       reveals the arm anyway. The scout is played if what it reveals beyond the leader is worth more than its gap.

    Once arms have slept in m rounds, w and f are averages over about the last sqrt(m) rounds. A round costs one product
    of the graph with a vector.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.9, 0.2, 0.6]), graph=sj.graphs.RevealingArm())
    >>> bool(sj.simulate([Scout()], env, horizon=3000, seeds=4).regret.isel(t=-1).mean() < 60)
    True

    Reference: step 3 follows information-directed sampling (Russo and Van Roy 2014; on graphs, Liu, Buccapatnam and
    Shroff 2018), and steps 2 and 4 the online knowledge gradient (Ryzhov, Powell and Frazier 2012), with the marginal
    value of a long run of observations in place of a single one's. Those papers are cited from memory.
    """

    label = "Scout"
    needs = Needs(graph="known", bounded=True, delay=True, sparse=True)

    def init(self, problem: Problem) -> State:
        zeros = jnp.zeros(problem.num_arms, jnp.float32)
        averages = None if problem.all_awake else Averages(jnp.int32(0), zeros, zeros)
        return State(Tally.start(problem.num_arms, problem.binary), averages, jnp.int32(problem.horizon), problem.graph)

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        tally, averages, graph = state.tally.observe(obs.last), state.averages, state.graph
        n = tally.count.astype(jnp.float32) + 2 * _PRIOR
        mean = (tally.total.value + _PRIOR) / n
        leader = lowest(mean, uniform(obs.key), obs.awake)
        gap = mean - take(mean, leader)

        w, risk = _w_and_risk(mean, n, leader, obs.awake)
        f = by_leader = jnp.where(obs.awake, graph[leader], 0)
        if averages is not None:
            averages = averages.add(w, f, obs.awake)
            w, f = averages.w, averages.f
        value = jnp.where(obs.awake, w / n**2, 0)
        scout = lowest((gap + risk + _TINY) / seen_chances(value, graph.T), uniform(obs.key, 1), obs.awake)

        left = (state.horizon - obs.t).astype(jnp.float32)
        worth = ((graph[scout] - by_leader) * value * left * n / (n + 2 * f * left)).sum()
        return state._replace(tally=tally, averages=averages), jnp.where(worth > take(gap, scout), scout, leader)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"estimates": state.tally.mean}


def _w_and_risk(mean: Array, n: Array, leader: Array, awake: Array) -> tuple[Array, Array]:
    """Steps 2 and 3, from a normal approximation of each awake arm's gap to the leader."""
    is_leader = arms(len(mean)) == leader
    leader_mean, leader_n = take((mean, n), leader)
    middle = (mean + leader_mean) / 2
    variance = jnp.maximum(middle * (1 - middle), 2.0**-25)  # float32 rounds a mean to 1 after 10^8 losses of 1
    s = jnp.sqrt(variance * (1 / n + 1 / leader_n))
    z = (mean - leader_mean) / s
    phi = jnp.where(awake & ~is_leader, jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi), 0)
    w = variance * phi / s
    return jnp.where(is_leader, w.sum(), w), (s * phi / (1 + z**2)).sum()
