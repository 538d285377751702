"""Exp3-Edge."""

import math
from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.head_to_head import HeadToHead
from sleepjax.learners.rules.weights import distribution, importance_weighted
from sleepjax.learners.stochastic_graphs.edge_counts import ListedCounts, PairCounts, edge_counts
from sleepjax.protocol.learner import Feedback, Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum

# Chosen on the tuning graphs of benchmarks/exp3edge_regret.py.
_SHARPNESS = 3.0  # the learning rate x the scale
_GROWTH = 0.15  # of the scale, for each unit of variance
_CURIOSITY = 0.1  # the price of variance, in units of loss
_LEAST_COST = 0.05  # of playing an arm to explore
_DAMPING = 0.3  # implicit exploration
_MEMORY = 100  # observations in a baseline
_MOST_EXPLORATION = 0.5
_LEAST_EXPLORATION = 1e-3  # an arm's share x t
_MOST_SLEEPING_ARMS = 5000  # 400 MB a run


@pytree
class State:
    lags: Sum  # cumulative loss estimates, less a common shift
    scale: Sum  # the lag at which an arm starts to look worse than the leader
    baselines: Array  # each arm's recent mean loss
    sightings: Array  # of each arm
    graph: PairCounts | ListedCounts
    explore: Array  # each arm's share of play for exploring
    play: Array  # the last round's distribution
    doubts: Array  # its heavy-tailed weights: how plausible it was that each arm is the best
    usual: Array  # the baseline of its exponential weights
    pairs: HeadToHead | None  # None if no arm ever sleeps


@pytree
class Exp3Edge(Learner):
    """Exponential weights for an unknown stochastic feedback graph, with nothing to set and no need of the horizon.

    It sees only the played arm's realised edges. It keeps a scale s, from 1, and an arm's gap g is its estimated losses
    less the least awake, over s. Its doubt q goes as 1 / (1 + g)^2, and its stake w is min(q, 1 - q)^1.5 / s.

    - Graph: edge (i, j) has the estimate e = (1 + times that playing i revealed j) / (1 + plays of i with j awake), and
      P(j) sums play(i) e(i, j).
    - Play: arm i has an exploration share x(i), and the rest of the probability follows exp(-3 g).
    - Estimate: b, plus (loss - b) / D if seen. The baseline b is the arm's mean over about its last 100 sightings, and
      D = P + 0.3 sqrt(q) / s.
    - Exploration: x(i) is multiplied by sqrt(worth / cost), kept within [1/2, 2]. The worth is 0.1 x the sum over j of
      e(i, j) w(j) / P(j)^2, and the cost is max(b - u, 0) + 0.05, where u is the mean of b under exp(-3 g). A share is
      at least 0.001 / t, and all at most 1/2.
    - Scale: s grows by 0.15 x (the sum of w / D) / (the sum of sqrt(q) - 1), and by at most 1 a round.
    - Limit: no gap may exceed 1.5 sqrt(K) + t^(1/6).
    - Sleep: once an arm has slept, gaps are measured head to head, as in `sj.rules.Estimates`, under the same limit.

    The limit lets it follow a change of leader, so its regret against the best fixed arm can be negative. The price is
    that it never stops exploring. Its design is sleepjax's own, and it has no proven regret bound.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.9, 0.2, 0.6]), graph=sj.graphs.RevealingArm())
    >>> bool(sj.simulate([Exp3Edge()], env, horizon=3000, seeds=4).regret.isel(t=-1).mean() < 200)
    True
    """

    label = "Exp3-Edge"
    needs = Needs(bounded=True, view="experts")

    def init(self, problem: Problem) -> State:
        size = problem.num_arms
        if size > _MOST_SLEEPING_ARMS and not problem.all_awake:
            raise InputError(
                f"where arms sleep it keeps K x K tables, so K is limited to {_MOST_SLEEPING_ARMS:,}, but is {size:,}. "
                'Use sj.Exp3G on a known graph, or sj.Exp3IX(graph="after").'
            )
        zeros = jnp.zeros(size, jnp.float32)
        return State(
            lags=Sum.zeros(size),
            scale=Sum.zeros().add(1),
            baselines=zeros,
            sightings=jnp.zeros(size, jnp.int32),
            graph=edge_counts(problem),
            explore=zeros + _MOST_EXPLORATION / size,
            play=zeros,
            doubts=zeros,
            usual=jnp.float32(0),
            pairs=None if problem.all_awake else HeadToHead.start(size),
        )

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        state = _learn(state, obs.last, obs.t.astype(jnp.float32))
        lags, rate = state.lags.value, 1 / state.scale.value
        lags = lags if state.pairs is None else state.pairs.lags(obs.awake, lags)
        exploit = distribution(lags, _SHARPNESS * rate, obs.awake)
        least = jnp.where(obs.awake, lags, jnp.inf).min()
        doubts = jnp.where(obs.awake, 1 / (1 + rate * (lags - least)) ** 2, 0)
        explore = jnp.where(obs.awake, state.explore, 0)
        play = (1 - explore.sum()) * exploit + explore
        usual = (exploit * state.baselines).sum()
        state = replace(state, play=play, doubts=doubts * (1 / jnp.maximum(doubts.sum(), 1)), usual=usual)
        return state, sample(play, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"eta": _SHARPNESS / state.scale.value, "exploration": state.explore, "probabilities": state.play}


def _learn(state: State, last: Feedback, t: Array) -> State:
    chances, rate, roots = state.graph.seen_chances(state.play), 1 / state.scale.value, jnp.sqrt(state.doubts)
    inverses = importance_weighted(jnp.float32(1), chances + _DAMPING * rate * roots)
    stakes = jnp.clip(1 - state.doubts, 0, state.doubts)  # a clear leader matters only as much as its rivals do
    stakes = rate * stakes * jnp.sqrt(stakes)
    growth = _GROWTH * (stakes * inverses).sum() / jnp.maximum(roots.sum() - 1, 1e-4)

    surprises = jnp.where(last.seen, last.losses - state.baselines, 0)
    estimates = state.baselines + surprises * inverses
    lags = state.lags.add(jnp.where(last.action >= 0, estimates - state.lags.value.min(), 0))
    limit = state.scale.value * (1.5 * math.sqrt(len(chances)) + t ** (1 / 6))

    sightings = state.sightings + last.seen.astype(jnp.int32)
    explore = _aim(state, stakes / jnp.maximum(chances, 1e-12) ** 2, last.awake, t)
    return replace(
        state,
        lags=lags.clipped(None, lags.total.min() + limit),
        pairs=state.pairs and state.pairs.add(estimates, chances, last.awake).limited(limit),
        scale=state.scale.add(jnp.minimum(growth, 1)),
        baselines=state.baselines + surprises / jnp.minimum(sightings + 1, _MEMORY).astype(jnp.float32),
        sightings=sightings,
        graph=state.graph.add(last, after=explore),
        explore=explore,
    )


def _aim(state: State, wants: Array, awake: Array, t: Array) -> Array:
    """One step towards the shares that minimise their cost + the price of the variance, the sum of stake / P.

    At the minimum each explored arm's worth equals its cost. Worth goes as 1 / share^2, hence the square root.
    """
    worth = _CURIOSITY * state.graph.revealed(wants)
    costs = jnp.maximum(state.baselines - state.usual, 0) + _LEAST_COST
    change = jnp.where(awake, jnp.sqrt(jnp.clip(worth / costs, 0.25, 4)), 1)
    shares = jnp.maximum(state.explore * change, _LEAST_EXPLORATION / t)
    return shares * jnp.minimum(1, _MOST_EXPLORATION / shares.sum())
