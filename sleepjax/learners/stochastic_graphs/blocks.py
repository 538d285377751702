"""EdgeCatcher's block reduction: a learner for a fixed graph plays one round for each block of real rounds."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError
from sleepjax.learners.rules.weights import importance_weighted
from sleepjax.learners.stochastic_graphs.bit_graph import edges_of, leaving
from sleepjax.learners.stochastic_graphs.domination import cheapest_cover
from sleepjax.learners.stochastic_graphs.exp3_g import Exp3G
from sleepjax.learners.stochastic_graphs.independence import least_independence
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import THRESHOLDS, Analysis, Feedback, Obs, Problem, label_of, needs_of


class Plan(NamedTuple):
    """The fixed graph that the base learner is given."""

    graph: Any  # from `compact`
    alpha: Array  # meaningful only if the graph is strongly observable
    dominating: Array  # empty if the graph is strongly observable


class Block(NamedTuple):
    """What the current block has shown of each arm."""

    total: Array
    sightings: Array

    @staticmethod
    def empty(size: int) -> "Block":
        return Block(jnp.zeros(size, jnp.float32), jnp.zeros(size, jnp.float32))

    def add(self, shown: Array) -> "Block":
        """Count a round's losses, which are infinite where unseen."""
        seen = shown < jnp.inf
        return Block(self.total + jnp.where(seen, shown, 0), self.sightings + seen.astype(jnp.float32))


class Reduction(NamedTuple):
    """The base learner's side of the game."""

    state: Any
    rounds: Array  # the blocks begun
    arm: Array
    means: Array  # each arm's latest block mean


def check_base(base: Any) -> None:
    if isinstance(base, type) or not (hasattr(base, "init") and hasattr(base, "step")):
        raise InputError(f"base must be a learner, such as sj.Exp3G(), not {base!r:.60}.")
    needs = needs_of(base)
    for unmet, what in (needs.all_losses, "every loss"), (needs.abstention, "abstention"), (needs.features, "features"):
        if unmet:
            raise InputError(f"{label_of(base)} cannot be EdgeCatcher's base: it needs {what}, which blocks lack.")


def start_reduction(base: Any, plan: Plan, horizon: int, blocks: Array, key: Array) -> Reduction:
    """Start `base` on the plan's graph. Exp3.G is tuned for `blocks` rounds; others are told the static `horizon`."""
    size, needs = len(plan.dominating), needs_of(base)
    graph = plan.graph if isinstance(base, Exp3G) else edges_of(plan.graph).astype(jnp.float32)
    problem = Problem(size, horizon, num_regions=1, all_awake=True, graph=graph if needs.graph == "known" else None)
    if isinstance(base, Exp3G):
        members = plan.dominating.astype(jnp.float32)
        state = base.tuned(problem, blocks, 1.0, plan.alpha, members.sum(), importance_weighted(members, members.sum()))
    else:
        state = base.init(dataclasses.replace(problem, analysis=_analysis(plan, key) if needs.analysis else None))
    return Reduction(state, jnp.int32(0), jnp.int32(-1), jnp.zeros(size, jnp.float32))


def _analysis(plan: Plan, key: Array) -> Analysis:
    graph = edges_of(plan.graph).astype(jnp.float32)
    cover = cheapest_cover(graph, jnp.zeros(len(graph), jnp.float32), lambda weight, _: weight, key).members
    alpha = least_independence(graph, jnp.float32(1), key).alpha
    row = jnp.float32(1), (graph > 0).any(0).all(), ~plan.dominating.any(), alpha, plan.dominating
    columns = (jnp.repeat(value[None], THRESHOLDS, 0) for value in row)
    return Analysis._make([*columns, cover.astype(jnp.float32)])


def next_block(base: Any, reduction: Reduction, block: Block, graph: Any, key: Array) -> Reduction:
    """Show `base` the block's mean losses along the played arm's edges in `graph`, and ask it for the next arm.

    An edge that never appeared in the block repeats its arm's latest mean. Counting it as a loss of 0 instead would
    favour the arms behind unlikely edges.
    """
    played, needs = reduction.arm >= 0, needs_of(base)
    seen = leaving(graph, reduction.arm) & played
    means = jnp.where(seen & (block.sightings > 0), block.total / jnp.maximum(block.sightings, 1), reduction.means)
    losses, everyone = jnp.where(seen, means, 0), jnp.ones(len(seen), bool)
    last = Feedback(
        t=reduction.rounds,
        action=reduction.arm,
        awake=everyone & played,
        seen=seen,
        losses=losses,
        seen_own=take(seen, reduction.arm),
        loss=take(losses, reduction.arm),
        region=jnp.int32(0),
        graph=edges_of(graph) & played if needs.graph in ("before", "after") else None,
    )
    rounds = reduction.rounds + 1
    obs = Obs(rounds, key, everyone, last, jnp.int32(0), edges_of(graph) if needs.graph == "before" else None)
    state, arm = base.step(reduction.state, obs)
    return Reduction(state, rounds, jnp.asarray(arm).astype(jnp.int32), means)
