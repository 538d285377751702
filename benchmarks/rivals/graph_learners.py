"""Exp3.G, EdgeCatcher and OTCG with their practical constants, in plain `jit(vmap(scan))` and in Numba.

Each function takes (means, graph, horizon, runs, seed) for Bernoulli losses and returns every run's final regret.
Only the rounds are written afresh. The rare searches over thresholds are the library's in the JAX versions, and are in
`graph_searches.py` for Numba.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numba
import numpy as np
from jax import lax

import sleepjax as sj
from benchmarks.rivals.graph_searches import best_cover, best_independence, best_optimism, due, out_weights
from sleepjax.learners.rules.branching import either, is_due
from sleepjax.learners.stochastic_graphs.graph_parameters import (
    cheapest_dominating_set,
    least_independence,
    leaving_weights,
    strong_limits,
)
from sleepjax.learners.stochastic_graphs.otcg import optimistic_threshold

EDGE, OTCG = sj.EdgeCatcherConstants(), sj.OTCGConstants()
KEEP, STRONG_COST, WEAK_COST, BLOCK = EDGE.keep, EDGE.strong_cost, EDGE.weak_cost, EDGE.block
STRONG_RATE, WEAK_RATE, WEAK_MIXING = EDGE.strong_rate, EDGE.weak_rate, EDGE.weak_mixing
CONFIDENCE, RATE, PAID_COST, COMMIT_KEEP = OTCG.confidence, OTCG.rate, OTCG.paid_cost, OTCG.keep
COMMIT_COST, COMMIT_RATE, COMMIT_MIXING = OTCG.commit_cost, OTCG.commit_rate, OTCG.commit_mixing
MARGIN = OTCG.margin


def exp3g_tuning(graph, horizon):
    graph = np.asarray(graph, np.float32)
    problem = sj.Problem(len(graph), horizon, all_awake=True, graph=graph, analysis=sj.graphs.analyse(graph))
    state = jax.device_get(_init(sj.Exp3G(), problem))
    return state.eta, state.gamma, state.explore


_init = jax.jit(lambda learner, problem: learner.init(problem))


# Plain JAX.


def _over_runs(one_run):
    @functools.partial(jax.jit, static_argnums=(2, 3))
    def all_runs(means, graph, horizon, runs, seed, *settings):
        keys = jax.random.split(jax.random.key(seed), runs)
        return jax.vmap(lambda key: one_run(means, graph, horizon, key, *settings))(keys)

    def run(means, graph, horizon, runs, seed=0, *settings):
        return np.asarray(all_runs(jnp.float32(means), jnp.float32(graph), horizon, runs, seed, *settings))

    return run


def _scan(step, first, key, horizon):
    def one(carry, t):
        state, regret = carry
        state, gap = step(state, t, jax.random.split(jax.random.fold_in(key, t), 4))
        return (state, regret + gap), None

    return lax.scan(one, (first, 0.0), jnp.arange(1, horizon + 1))[0][1]


def _mixed(estimates, eta, gamma, explore, key):
    play = (1 - gamma) * jax.nn.softmax(-eta * estimates) + gamma * explore
    return play, jax.random.choice(key, len(play), p=play)


@_over_runs
def _exp3g_jax(means, graph, horizon, key, eta, gamma, explore):
    def step(estimates, t, keys):
        play, arm = _mixed(estimates, eta, gamma, explore, keys[0])
        shown = jax.random.bernoulli(keys[1], graph[arm]) & jax.random.bernoulli(keys[2], means)
        return estimates + shown / jnp.maximum(play @ graph, 1e-25), means[arm] - means.min()

    return _scan(step, jnp.zeros(len(means)), key, horizon)


def exp3g_jax(means, graph, horizon, runs, seed=0):
    return _exp3g_jax(means, graph, horizon, runs, seed, *exp3g_tuning(graph, horizon))


@_over_runs
def edge_catcher_jax(means, graph, horizon, key):
    size, zeros = len(means), jnp.zeros(len(means))
    order = jax.random.permutation(jax.random.fold_in(key, 0), size)

    def check(plan, counts, played, key):
        found = jnp.where(counts >= KEEP * math.log(size * horizon), counts * size / played, 0)
        strong = strong_limits(found)
        alpha, level = least_independence(found, strong.min(), key)
        cost = jnp.where(strong.min() > 0, STRONG_COST * jnp.sqrt(alpha * horizon / level), jnp.inf)
        cover = cheapest_dominating_set(
            found, strong, lambda delta, e: WEAK_COST * jnp.cbrt(delta / e * horizon**2.0), key
        )
        weak, delta = cover.cost < cost, jnp.maximum(cover.members.sum(), 1)
        level = jnp.where(weak, cover.threshold, level)
        length = jnp.round(2 ** jnp.round(jnp.log2(jnp.clip(BLOCK / level, 1, 2**24)))).astype(int)
        blocks, edges = jnp.maximum((horizon - played) // length, 1), (found >= level) * 1.0
        rate, share = 2 / jnp.sqrt(alpha * blocks), jnp.minimum(jnp.cbrt(delta * math.log(size) / blocks), 0.5)
        eta = jnp.where(weak, WEAK_RATE * share**2 / delta, STRONG_RATE * rate)
        gamma = jnp.where(weak, WEAK_MIXING * share, jnp.where(edges.diagonal().all(), rate / 2, 2 * rate))
        new = played, length, edges, eta, jnp.minimum(gamma, 0.5), jnp.where(weak, cover.members / delta, 1 / size)
        return either((plan[0] == 0) & (jnp.minimum(cover.cost, cost) <= played), new, plan)

    def step(state, t, keys):
        counts, plan, estimates, play, arm, total, count, latest = state
        switch, length, edges, eta, gamma, explore = plan
        starts = (switch > 0) & ((t == switch + 1) | ((t - 1) % length == 0))
        play, arm = either(starts, _mixed(estimates, eta, gamma, explore, keys[0]), (play, arm))
        arm = jnp.where(switch > 0, arm, order[(t - 1) % size])
        seen = jax.random.bernoulli(keys[1], graph[arm])
        total = jnp.where(starts, 0, total) + (seen & jax.random.bernoulli(keys[2], means))
        count = jnp.where(starts, 0, count) + seen
        ends = edges[arm] * ((switch > 0) & (t % length == 0))
        latest = jnp.where(ends * count > 0, total / count, latest)
        estimates += ends * latest / jnp.maximum(play @ edges, 1e-25)
        counts = counts.at[arm].add(seen)
        plan = lax.cond(
            (t % size == 0) & is_due(t // size, None), check, lambda plan, *_: plan, plan, counts, t, keys[3]
        )
        return (counts, plan, estimates, play, arm, total, count, latest), means[arm] - means.min()

    square = jnp.zeros((size, size))
    first = square, (0, 1, square, 0.0, 0.0, zeros), zeros, zeros, 0, zeros, zeros, zeros
    return _scan(step, first, key, horizon)


@_over_runs
def otcg_jax(means, graph, horizon, key):
    size, log, even = len(means), math.log(len(means) * horizon), jnp.full(len(means), 1 / len(means))

    def check(view, estimates, counts, play, theta_max, t, key):
        used, level, least, commit = view
        slack, seen = CONFIDENCE * math.log(3 * size**2 * horizon**2) / t, counts / t
        bounds = jnp.minimum(seen + jnp.sqrt(2 * seen * slack) + 3 * slack, 1)
        found = jnp.where(counts >= COMMIT_KEEP * log, seen, 0)

        def sigma(e):
            return jnp.where(found.diagonal() >= e, 1 / found.diagonal(), 0).sum()

        def price(delta, e):
            return COMMIT_COST * (jnp.cbrt(delta * horizon**2.0) + jnp.sqrt(sigma(e) * horizon))

        cover = cheapest_dominating_set(found, strong_limits(found), price, key, weighted=True)
        shares = jnp.where(cover.members, leaving_weights(found, cover.threshold), 0)
        gamma = jnp.minimum(jnp.cbrt(shares.sum() * log / horizon), 0.5)
        eta = jnp.sqrt(math.log(size) / (2 * horizon * (shares.sum() / gamma + sigma(cover.threshold))))
        paid, whole = (jnp.minimum(rounds, PAID_COST * jnp.sqrt(rounds * theta_max)) for rounds in (t, horizon))
        now = ~commit[0] & (cover.cost <= jnp.minimum(paid, (whole - paid) / MARGIN))
        commit = either(now, (True, COMMIT_RATE * eta, COMMIT_MIXING * gamma, shares / shares.sum()), commit)
        level = optimistic_threshold(bounds, play)
        kept = jnp.where(now, found >= cover.threshold, jnp.where(commit[0], used > 0, bounds >= level))
        return (bounds * kept, level, jnp.minimum(least, level), commit), jnp.where(now, 0, estimates)

    def step(state, t, keys):
        view, estimates, counts, theta_sum, theta_max = state
        used, level, least, commit = view
        hopeful = RATE / jnp.sqrt(16 / least**2 + 4 * t / least + theta_sum), jnp.minimum((t * least) ** -0.5, 0.5)
        play, arm = _mixed(estimates, *either(commit[0], commit[1:3], hopeful), commit[3], keys[0])
        edges, chances = jax.random.bernoulli(keys[1], graph), jnp.maximum(play @ used, 1e-25)
        estimates += (edges[arm] & (used[arm] > 0) & jax.random.bernoulli(keys[2], means) & (t > 1)) / chances
        theta = (t > 1) * (2 / level + 2 * ((used.diagonal() > 0) * play / chances).sum())
        counts, theta_max = counts + edges, jnp.maximum(theta_max, theta)
        view, estimates = lax.cond(
            is_due(t, None), check, lambda *given: given[:2], view, estimates, counts, play, theta_max, t, keys[3]
        )
        return (view, estimates, counts, theta_sum + theta, theta_max), means[arm] - means.min()

    view = jnp.ones((size, size)), 1.0, 1.0, (False, 0.0, 0.0, even)
    return _scan(step, (view, jnp.zeros(size), jnp.zeros((size, size)), 0.0, 0.0), key, horizon)


# Numba. Random numbers are drawn only for edges that can appear and losses that are used.


@numba.njit(fastmath=True)
def _draw(estimates, eta, gamma, explore, play):
    least, total = estimates.min(), 0.0
    for i in range(len(play)):
        play[i] = math.exp(eta * (least - estimates[i]))
        total += play[i]
    for i in range(len(play)):
        play[i] = (1 - gamma) * play[i] / total + gamma * explore[i]
    left = np.random.random()
    for i in range(len(play) - 1):
        left -= play[i]
        if left < 0:
            return i
    return len(play) - 1


@numba.njit(fastmath=True)
def _chance(play, entering):
    total = 0.0
    for i in range(len(play)):
        total += play[i] * entering[i]
    return total


@numba.njit(parallel=True)
def _exp3g_numba(means, graph, horizon, runs, seed, eta, gamma, explore):
    size, regret, entering, gaps = len(means), np.zeros(runs), graph.T.copy(), means - means.min()
    for run in numba.prange(runs):
        np.random.seed(seed * runs + run)
        estimates, play, total = np.zeros(size), np.zeros(size), 0.0
        for _ in range(horizon):
            arm = _draw(estimates, eta, gamma, explore, play)
            total += gaps[arm]
            for j in range(size):
                if graph[arm, j] > 0 and np.random.random() < graph[arm, j] and np.random.random() < means[j]:
                    estimates[j] += 1 / _chance(play, entering[j])
        regret[run] = total
    return regret


def exp3g_numba(means, graph, horizon, runs, seed=0):
    eta, gamma, explore = exp3g_tuning(graph, horizon)
    means, graph = np.array(means, float), np.array(graph, float)
    return _exp3g_numba(means, graph, horizon, runs, seed, float(eta), float(gamma), explore.astype(float))


@numba.njit
def _edge_catcher_run(means, graph, horizon):
    size, gaps, regret, t = len(means), means - means.min(), 0.0, 0
    counts = np.zeros((size, size))
    while True:
        for arm in np.random.permutation(size):
            if t == horizon:
                return regret
            t, regret = t + 1, regret + gaps[arm]
            for j in range(size):
                counts[arm, j] += graph[arm, j] > 0 and np.random.random() < graph[arm, j]
        if due(t // size):
            found = (counts >= KEEP * math.log(size * horizon)) * counts * size / t
            cost, level, alpha = best_independence(found, STRONG_COST * horizon**0.5, float(t))
            weak_cost, weak_level, members = best_cover(found, WEAK_COST * horizon ** (2 / 3), 0.0, False, float(t))
            if min(cost, weak_cost) <= t:
                break
    level = weak_level if weak_cost < cost else level
    length = 2 ** round(math.log2(max(BLOCK / level, 1)))
    blocks, entering = max((horizon - t) // length, 1), (level <= found.T).copy() * 1.0
    if weak_cost < cost:
        share = min((members.sum() * math.log(size) / blocks) ** (1 / 3), 0.5)
        eta, gamma, explore = WEAK_RATE * share**2 / members.sum(), WEAK_MIXING * share, members / members.sum()
    else:
        rate = 2 / math.sqrt(alpha * blocks)
        eta, explore = STRONG_RATE * rate, np.full(size, 1 / size)
        gamma = min(rate / 2 if np.diag(entering).all() else 2 * rate, 0.5)
    estimates, play, latest = np.zeros(size), np.zeros(size), np.zeros(size)
    total, count = np.zeros(size), np.zeros(size)
    while t < horizon:
        arm, rounds = _draw(estimates, eta, gamma, explore, play), min(length - t % length, horizon - t)
        t, regret = t + rounds, regret + rounds * gaps[arm]
        for _ in range(rounds):
            for j in range(size):
                if entering[j, arm] and np.random.random() < graph[arm, j]:
                    total[j] += np.random.random() < means[j]
                    count[j] += 1
        for j in range(size):
            if entering[j, arm]:
                latest[j] = total[j] / count[j] if count[j] else latest[j]
                estimates[j] += latest[j] / _chance(play, entering[j])
                total[j] = count[j] = 0
    return regret


@numba.njit
def _otcg_run(means, graph, horizon):
    size, gaps, regret, log = len(means), means - means.min(), 0.0, math.log(len(means) * horizon)
    counts, entering, row = np.zeros((size, size)), np.ones((size, size)), np.zeros(size, np.bool_)
    estimates, play, explore = np.zeros(size), np.zeros(size), np.full(size, 1 / size)
    level, least, theta_sum, theta_max, committed, eta, gamma = 1.0, 1.0, 0.0, 0.0, False, 0.0, 0.0
    for t in range(1, horizon + 1):
        if not committed:
            eta, gamma = RATE / math.sqrt(16 / least**2 + 4 * t / least + theta_sum), min((t * least) ** -0.5, 0.5)
        arm = _draw(estimates, eta, gamma, explore, play)
        regret += gaps[arm]
        for i in range(size):
            for j in range(size):
                there = graph[i, j] > 0 and np.random.random() < graph[i, j]
                counts[i, j] += there
                if i == arm:
                    row[j] = there
        if t > 1:
            theta = 2 / level
            for j in range(size):
                if row[j] and entering[j, arm] > 0 and np.random.random() < means[j]:
                    estimates[j] += 1 / _chance(play, entering[j])
                if not committed and entering[j, j] > 0:
                    theta += 2 * play[j] / _chance(play, entering[j])
            theta_sum, theta_max = theta_sum + theta, max(theta_max, theta)
        if not due(t):
            continue
        slack, seen = CONFIDENCE * math.log(3.0 * size**2 * horizon**2) / t, counts / t
        bounds, kept = np.minimum(seen + np.sqrt(2 * seen * slack) + 3 * slack, 1), entering.T.copy() > 0
        if not committed:
            found, paid = np.where(counts >= COMMIT_KEEP * log, seen, 0.0), min(t, PAID_COST * (t * theta_max) ** 0.5)
            paid = min(paid, (min(horizon, PAID_COST * (horizon * theta_max) ** 0.5) - paid) / MARGIN)
            units = COMMIT_COST * horizon ** (2 / 3), COMMIT_COST * horizon**0.5
            cost, level, members = best_cover(found, units[0], units[1], True, paid)
            committed = cost <= paid
            if committed:
                shares, loops = np.where(members, out_weights(found, level), 0.0), np.diag(found)
                share, sigma = min((shares.sum() * log / horizon) ** (1 / 3), 0.5), (1 / loops[loops >= level]).sum()
                eta = COMMIT_RATE * math.sqrt(math.log(size) / (2 * horizon * (shares.sum() / share + sigma)))
                gamma, explore, kept, estimates[:] = COMMIT_MIXING * share, shares / shares.sum(), found >= level, 0
            else:
                level = best_optimism(bounds, play)
                least, kept = min(least, level), bounds >= level
        entering = (bounds * kept).T.copy()
    return regret


def _in_parallel(one_run):
    @numba.njit(parallel=True)
    def all_runs(means, graph, horizon, runs, seed):
        regret = np.zeros(runs)
        for run in numba.prange(runs):
            np.random.seed(seed * runs + run)
            regret[run] = one_run(means, graph, horizon)
        return regret

    def run(means, graph, horizon, runs, seed=0):
        return all_runs(np.array(means, float), np.array(graph, float), horizon, runs, seed)

    return run


edge_catcher_numba, otcg_numba = _in_parallel(_edge_catcher_run), _in_parallel(_otcg_run)


VERSIONS = {
    "Exp3.G": {"jax": exp3g_jax, "numba": exp3g_numba},
    "EdgeCatcher": {"jax": edge_catcher_jax, "numba": edge_catcher_numba},
    "OTCG": {"jax": otcg_jax, "numba": otcg_numba},
}
