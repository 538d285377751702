"""The main rules as a competent user would write them with `jit(vmap(scan))`. Each returns every run's final regret."""

import functools

import jax
import jax.numpy as jnp
from jax import lax


def _over_runs(make_step):
    """A function of (means, horizon, runs, *settings) from one that gives a first state and a step."""

    @functools.partial(jax.jit, static_argnums=(1, 2), static_argnames="unroll")
    def simulate(means, horizon, runs, *settings, unroll=1):
        first, step = make_step(means, *settings)

        def one_round(carry, t):
            key, state, regret = carry
            key, now = jax.random.split(key)
            state, gap = step(state, t, now)
            return (key, state, regret + gap), None

        def one_run(key):
            return lax.scan(one_round, (key, first, 0.0), jnp.arange(1.0, horizon + 1), unroll=unroll)[0][2]

        return jax.vmap(one_run)(jax.random.split(jax.random.key(0), runs))

    return simulate


@_over_runs
def ucb(means):
    def step(state, t, key):
        count, total = state
        arm = jnp.where(count > 0, total / count - jnp.sqrt(2 * jnp.log(t) / count), -jnp.inf).argmin()
        loss = jax.random.bernoulli(key, means[arm])
        return (count.at[arm].add(1), total.at[arm].add(loss)), means[arm] - means.min()

    return (jnp.zeros_like(means), jnp.zeros_like(means)), step


@_over_runs
def exp3(means, eta):
    def step(estimates, t, key):
        pick, coin = jax.random.uniform(key, (2,))
        chances = jax.nn.softmax(-eta * estimates)
        arm = jnp.minimum((jnp.cumsum(chances) < pick).sum(), len(means) - 1)
        return estimates.at[arm].add((coin < means[arm]) / chances[arm]), means[arm] - means.min()

    return jnp.zeros_like(means), step


@_over_runs
def thompson(means):
    def step(state, t, key):
        (ones, zeros), (posterior, coin) = state, jax.random.split(key)
        arm = jax.random.beta(posterior, ones, zeros).argmin()
        loss = jax.random.bernoulli(coin, means[arm])
        return (ones.at[arm].add(loss), zeros.at[arm].add(~loss)), means[arm] - means.min()

    return (jnp.ones_like(means), jnp.ones_like(means)), step


def _sleeping_round(count, total, t, means, graph, awake, coins):
    """Who is seen, their losses and the regret, when the lowest bound among the awake is played."""
    arm = jnp.where(awake, total / count - jnp.sqrt(5 * jnp.log(t) / count), jnp.inf).argmin()
    seen = graph[arm] & awake
    return seen, seen & (coins < means), jnp.where(awake.any(), means[arm] - jnp.where(awake, means, 1).min(), 0)


@_over_runs
def auer_n(means, graph, availability):
    def step(state, t, key):
        (count, total), (waking, coins) = state, jax.random.uniform(key, (2, len(means)))
        seen, losses, gap = _sleeping_round(count, total, t, means, graph, waking < availability, coins)
        return (count + seen, total + losses), gap

    return (jnp.ones_like(means), jnp.zeros_like(means)), step


@_over_runs
def ucb_slg(means, graph, sets):
    def step(state, t, key):
        (count, total), chances = state, jax.random.uniform(key, (len(means) + 1,))
        region = (chances[-1] * len(sets)).astype(int)
        seen, losses, gap = _sleeping_round(count[region], total[region], t, means, graph, sets[region], chances[:-1])
        return (count.at[region].add(seen), total.at[region].add(losses)), gap

    return (jnp.ones(sets.shape), jnp.zeros(sets.shape)), step
