"""Exp3-Edge. The rule comes first, in the symbols of its docstring, and then two ways to store its edge counts."""

import math
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sleepjax.errors import InputError
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.estimates import HeadToHead
from sleepjax.learners.rules.weights import distribution, importance_weighted, seen_chances
from sleepjax.protocol.arrays import add_at, arms
from sleepjax.protocol.learner import Feedback, Learner, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum
from sleepjax.protocol.windows import Body, gather, in_windows

# Chosen on the tuning graphs of benchmarks/exp3edge_regret.py.
_RATE = 3.0  # eta x s
_SCALE_GROWTH = 0.15  # for each unit of variance
_VARIANCE_PRICE = 0.1  # in units of loss
_LEAST_COST = 0.05  # of playing an arm to explore
_IMPLICIT_EXPLORATION = 0.3
_BASELINE_MEMORY = 100  # sightings
_MOST_EXPLORATION = 0.5  # of all arms together
_LEAST_EXPLORATION = 1e-3  # of one arm, x t

_MOST_SLEEPING_ARMS = 5000  # 400 MB a run
_WINDOW = 64  # edges in a row of `SparseCounts`


@pytree
class State:
    """Arrays are float32 (K,) unless said otherwise. The last round set `play`, `best_chances` and `mean_baseline`.

    Attributes:
        totals: the cumulative loss estimates, less a common shift.
        scale: s, a scalar: the difference in `totals` at which an arm starts to look worse than the leader.
        baselines: b.
        sightings: int32, how often each arm has been seen.
        graph: the counts behind e.
        explore: x.
        play: the distribution from which the arm was drawn.
        best_chances: q.
        mean_baseline: u, a scalar.
        pairs: None if no arm ever sleeps.
    """

    totals: Sum
    scale: Sum
    baselines: Array
    sightings: Array
    graph: "DenseCounts | SparseCounts"
    explore: Array
    play: Array
    best_chances: Array
    mean_baseline: Array
    pairs: HeadToHead | None


@pytree
class Exp3Edge(Learner):
    """Exponential weights for an unknown stochastic feedback graph, with nothing to set and no need of the horizon.

    It sees only the played arm's realised edges. It keeps a scale s, from 1, and an arm's gap g is its estimated losses
    less the least awake, over s. The distribution q, in proportion to 1 / (1 + g)^2, is a heavy-tailed guess at which
    arm is best. The variance of an arm's estimate has the weight w = min(q, 1 - q)^1.5 / s.

    - Graph: edge (i, j) has the estimate e = (1 + times that playing i revealed j) / (1 + plays of i with j awake), and
      P(j) sums play(i) e(i, j).
    - Play: arm i has an exploration share x(i), and the rest of the probability follows exp(-3 g).
    - Estimate: b, plus (loss - b) / D if seen. The baseline b is the arm's mean over about its last 100 sightings,
      with one loss of 0 before them, and D = P + 0.3 sqrt(q) / s.
    - Exploration: x(i) is multiplied by sqrt(worth / cost), kept within [1/2, 2]. The worth is 0.1 x the sum over j of
      e(i, j) w(j) / P(j)^2, and the cost is max(b - u, 0) + 0.05, where u is the mean of b under exp(-3 g). A share is
      at least 0.001 / t, and the shares sum to at most 1/2.
    - Scale: s grows by 0.15 x (the sum of w / D) / (-1 + the sum of sqrt(q)), and by at most 1 a round.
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
            totals=Sum.zeros(size),
            scale=Sum.zeros().add(1),
            baselines=zeros,
            sightings=jnp.zeros(size, jnp.int32),
            graph=_no_counts(problem),
            explore=zeros + _MOST_EXPLORATION / size,
            play=zeros,
            best_chances=zeros,
            mean_baseline=jnp.float32(0),
            pairs=None if problem.all_awake else HeadToHead.start(size),
        )

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        state = _learn(state, obs.last, obs.t.astype(jnp.float32))
        totals = state.totals.value
        inverse_scale = 1 / state.scale.value
        if state.pairs is not None:
            totals = state.pairs.lags(obs.awake, totals)

        exploit = distribution(totals, _RATE * inverse_scale, obs.awake)
        g = inverse_scale * (totals - jnp.where(obs.awake, totals, jnp.inf).min())
        q = jnp.where(obs.awake, 1 / (1 + g) ** 2, 0)
        x = jnp.where(obs.awake, state.explore, 0)
        play = (1 - x.sum()) * exploit + x
        u = (exploit * state.baselines).sum()
        state = replace(state, play=play, best_chances=q * (1 / jnp.maximum(q.sum(), 1)), mean_baseline=u)
        return state, sample(play, uniform(obs.key))

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"eta": _RATE / state.scale.value, "exploration": state.explore, "probabilities": state.play}


def _learn(state: State, last: Feedback, t: Array) -> State:
    """Update everything from the last round's feedback."""
    b, q = state.baselines, state.best_chances
    P = state.graph.seen_chances(state.play)
    inverse_scale = 1 / state.scale.value
    root_q = jnp.sqrt(q)
    inverse_D = importance_weighted(jnp.float32(1), P + _IMPLICIT_EXPLORATION * inverse_scale * root_q)
    contested = jnp.clip(1 - q, 0, q)  # a clear leader matters only as much as its rivals do
    w = inverse_scale * contested * jnp.sqrt(contested)
    growth = _SCALE_GROWTH * (w * inverse_D).sum() / jnp.maximum(root_q.sum() - 1, 1e-4)

    residuals = jnp.where(last.seen, last.losses - b, 0)
    estimates = b + residuals * inverse_D
    totals = state.totals.add(jnp.where(last.action >= 0, estimates - state.totals.value.min(), 0))
    limit = state.scale.value * (1.5 * math.sqrt(len(P)) + t ** (1 / 6))

    sightings = state.sightings + last.seen.astype(jnp.int32)
    explore = _next_exploration(state, w, P, last.awake, t)
    return replace(
        state,
        totals=totals.clipped(None, totals.total.min() + limit),
        pairs=None if state.pairs is None else state.pairs.add(estimates, P, last.awake).limited(limit),
        scale=state.scale.add(jnp.minimum(growth, 1)),
        baselines=b + residuals / jnp.minimum(sightings + 1, _BASELINE_MEMORY).astype(jnp.float32),
        sightings=sightings,
        graph=state.graph.add(last, after=explore),
        explore=explore,
    )


def _next_exploration(state: State, w: Array, P: Array, awake: Array, t: Array) -> Array:
    """One step of x towards the shares that minimise their cost + the price of the variance, the sum of w / P.

    At the minimum each explored arm's worth equals its cost. Worth goes as 1 / x^2, hence the square root.
    """
    worth = _VARIANCE_PRICE * state.graph.revealed_sums(w / jnp.maximum(P, 1e-12) ** 2)
    cost = jnp.maximum(state.baselines - state.mean_baseline, 0) + _LEAST_COST
    change = jnp.where(awake, jnp.sqrt(jnp.clip(worth / cost, 0.25, 4)), 1)
    x = jnp.maximum(state.explore * change, _LEAST_EXPLORATION / t)
    return x * jnp.minimum(1, _MOST_EXPLORATION / x.sum())


class DenseCounts(NamedTuple):
    """The estimated graph e = edges / trials, with a count for every pair of arms.

    Attributes:
        edges: int32 (K, K), 1 + the times that playing i revealed j.
        trials: int32 (K, K), 1 + the plays of i with j awake. It is (K, 1) if no arm ever sleeps.
    """

    edges: Array
    trials: Array

    def add(self, last: Feedback, after: Array) -> "DenseCounts":
        """Count a round. Only `SparseCounts` uses `after`."""
        tried = last.awake if self.trials.shape[1] > 1 else jnp.ones(1)
        return DenseCounts(add_at(self.edges, last.action, last.seen), add_at(self.trials, last.action, tried))

    def seen_chances(self, play: Array) -> Array:
        """play @ e."""
        return seen_chances(play, self._estimate())

    def revealed_sums(self, values: Array) -> Array:
        """e @ values: for each arm, the expected sum of the values of the arms that it reveals."""
        return seen_chances(values, self._estimate().T)

    def _estimate(self) -> Array:
        return self.edges.astype(jnp.float32) * (1 / self.trials.astype(jnp.float32))


class SparseCounts(NamedTuple):
    """`DenseCounts` for a sparse graph on which no arm sleeps, as a list of the edges that have been seen so far.

    Attributes:
        sources, targets: int32 (rows, 64), each listed edge's ends, and K in the unused places.
        hits: int32 (rows, 64), how often it has been seen.
        found: int32 (), how many are listed.
        trials: int32 (K,), 1 + each arm's plays.
    """

    sources: Array
    targets: Array
    hits: Array
    found: Array
    trials: Array

    def add(self, last: Feedback, after: Array) -> "SparseCounts":
        """Count a round. `after` was worked out from the old counts: waiting for it saves copying them."""
        size, unlisted = len(self.trials), self.hits.size

        def places_by_target(row: Array, _: Array) -> tuple[Array, Array]:
            sources, targets = gather((self.sources, self.targets), row)
            return jnp.where(sources == last.action, targets, size), row * _WINDOW + arms(_WINDOW)

        # Where the list has the played arm's edge to each arm. Edges that are seen for the first time go at its end.
        places = self._over_used_rows(places_by_target, jnp.full(size, unlisted, jnp.int32))
        places, _ = lax.optimization_barrier((places, after))
        new = last.seen & (places == unlisted)
        lengths = self.found + jnp.cumsum(new, dtype=jnp.int32)
        places = jnp.where(new, lengths - 1, jnp.where(last.seen, places, unlisted))
        cells = jnp.divmod(places, _WINDOW)
        return SparseCounts(
            sources=self.sources.at[cells].set(last.action, mode="drop"),
            targets=self.targets.at[cells].set(arms(size), mode="drop"),
            hits=self.hits.at[cells].add(1, mode="drop"),
            found=lengths[-1],
            trials=add_at(self.trials, last.action, 1),
        )

    def seen_chances(self, play: Array) -> Array:
        return self._times_edge_counts(play / self.trials.astype(jnp.float32), transposed=False)

    def revealed_sums(self, values: Array) -> Array:
        return self._times_edge_counts(values, transposed=True) / self.trials.astype(jnp.float32)

    def _times_edge_counts(self, values: Array, transposed: bool) -> Array:
        """values @ the matrix of 1 + hits, or its transpose."""

        def terms(row: Array, _: Array) -> tuple[Array, Array]:
            sources, targets = gather((self.sources, self.targets), row)
            if transposed:
                sources, targets = targets, sources
            return targets, gather(values, sources) * gather(self.hits, row).astype(jnp.float32)

        return values.sum() + self._over_used_rows(terms, jnp.zeros_like(values), add=True)

    def _over_used_rows(self, body: Body, vector: Array, add: bool = False) -> Array:
        return in_windows(-(-self.found // _WINDOW), len(self.hits), body, vector, add)


def _no_counts(problem: Problem) -> DenseCounts | SparseCounts:
    """The counts before round 1, which are sparse if the graph is known to have few edges."""
    size = problem.num_arms
    if problem.max_edges is None or not problem.all_awake:
        columns = 1 if problem.all_awake else size
        return DenseCounts(jnp.ones((size, size), jnp.int32), jnp.ones((size, columns), jnp.int32))
    shape = -(-problem.max_edges // _WINDOW), _WINDOW
    return SparseCounts(
        sources=jnp.full(shape, size, jnp.int32),
        targets=jnp.full(shape, size, jnp.int32),
        hits=jnp.zeros(shape, jnp.int32),
        found=jnp.int32(0),
        trials=jnp.ones(size, jnp.int32),
    )
