"""The abstention learners in plain JAX, with the experts as one flat vector, as their pseudo-code has them."""

import functools

import jax
import jax.numpy as jnp
from jax import lax


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def mean_losses(rule, rings, horizon, seeds, errors, ring_of_row, costs):
    """Each run's mean loss. `errors` is (draws, rows, hyperplanes); expert (r, h) abstains in ring r."""
    planes = errors.shape[-1]
    ring_of, size = jnp.arange(rings * planes) // planes, rings * planes

    def ucb_abs(state, t, ring, wrong, cost):
        labels, totals = state
        leader = jnp.where(ring_of == ring, jnp.inf, totals[ring]).argmin()
        predict = totals[ring, leader] / labels[ring] - jnp.sqrt(5 * jnp.log(t) / labels[ring]) < cost
        state = labels.at[ring].add(predict), totals.at[ring].add(predict * wrong)
        return state, jnp.where(predict, wrong[leader], cost)

    def by_expert(state, t, ring, wrong, cost):
        count, total, visits = state
        losses, width = jnp.where(ring_of == ring, cost, wrong), {"UCB": 2, "FS": 0}.get(rule, 5) * jnp.log(t)
        played = jnp.where(count == 0, -jnp.inf, total / count - jnp.sqrt(width / count)).argmin()
        same_ring, shown = ring_of == ring_of[played], losses
        seen = {"UCB": jnp.arange(size) == played, "UCB-NT": same_ring, "FS": True}.get(rule)
        if rule == "UCB-GT":  # A ring's conflicts with any other are the visits to it.
            seen = same_ring | (visits[ring_of[played]] * (size - 1) <= jnp.sqrt(width * count))
            shown = jnp.where((ring_of[played] == ring) & ~same_ring, 0, losses)
        return (count + seen, total + seen * shown, visits.at[ring].add(1)), losses[played]

    if rule == "UCB-ABS":
        step, first = ucb_abs, (jnp.ones(rings), jnp.zeros((rings, size)))
    else:
        step, first = by_expert, (jnp.full(size, float(rule != "UCB")), jnp.zeros(size), jnp.zeros(rings))

    def one_run(errors, key, cost):
        def one_round(state, now):
            t, row = now
            return step(state, t, ring_of_row[row], jnp.tile(errors[row], rings), cost)

        rows = jax.random.randint(key, (horizon,), 0, len(errors))
        return lax.scan(one_round, first, (jnp.arange(1.0, horizon + 1), rows))[1].mean()

    over_runs = jax.vmap(jax.vmap(jax.vmap(one_run, (None, None, 0)), (None, 0, None)), (0, 0, None))
    return over_runs(errors, jax.random.split(jax.random.key(0), (len(errors), seeds)), costs)
