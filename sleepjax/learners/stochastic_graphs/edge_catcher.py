"""EdgeCatcher."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.learners.rules.branching import either, is_due, when
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.stochastic_graphs.bit_graph import BitGraph, compact, edges_of
from sleepjax.learners.stochastic_graphs.blocks import Block, Plan, Reduction, check_base, next_block, start_reduction
from sleepjax.learners.stochastic_graphs.constants import EdgeCatcherConstants, Exp3GConstants
from sleepjax.learners.stochastic_graphs.domination import Cover, cheapest_cover, strong_limits
from sleepjax.learners.stochastic_graphs.exp3_g import Exp3G
from sleepjax.learners.stochastic_graphs.graph_estimator import GraphEstimator
from sleepjax.learners.stochastic_graphs.independence import Independence, least_independence
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.learner import Needs, Obs, Problem, needs_of
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform


class Survey(NamedTuple):
    """Round robin's state."""

    counts: Array  # how often each edge appeared in the finished sweeps
    sweep: BitGraph  # those that have appeared in this one
    left: Array  # the arms that this sweep has yet to play
    arm: Array

    def step(self, obs: Obs, seen: Array, going: Array) -> "Survey":
        """Note the last round's edges and choose the next arm, if round robin is still `going`."""
        size = len(self.left)

        def choose(before: tuple[Array, Array]) -> tuple[Array, Array]:
            left = before[0] | ((obs.t - 1) % size == 0)
            arm = sample(left, uniform(obs.key))
            return left & (arms(size) != arm), arm

        sweep = self.sweep.with_edges(jnp.where(going, obs.last.action, -1), seen)
        return Survey(self.counts, sweep, *when(going, choose, (self.left, self.arm)))

    def end_sweep(self) -> "Survey":
        return self._replace(
            counts=self.counts + edges_of(self.sweep).astype(jnp.int32), sweep=BitGraph.empty(len(self.left))
        )


@pytree
class State:
    survey: Survey
    plan: Plan
    reduction: Reduction
    block: Block
    ended: Array  # whether `block` has been handed to the base learner
    length: Array  # of a block
    next_start: Array  # the round in which the next block begins; 0 during round robin
    threshold: Array
    switch_time: Array
    horizon: Array
    base_horizon: int = static()  # for a base other than Exp3.G, whose `init` takes it as a plain number


@pytree
class EdgeCatcher(GraphEstimator):
    """Estimate the graph by round robin, then run a fixed-graph learner on blocks of rounds.

    Only the played arm's realised edges are seen. Each sweep plays every arm once, in random order. Round robin stops
    when its rounds reach Phi, the least of sqrt(alpha T / e) and (delta / e)^(1/3) T^(2/3) over the thresholds e of the
    estimated graph. The edges of at least e are then fixed. `base` picks one arm for each block of order 1 / e rounds,
    and is shown the block's mean losses along those edges. That arm must stay playable, so no arm may sleep.

    Args:
        constants: "practical", "theory" or `EdgeCatcherConstants`.
        check_every: sweeps between checks of the stopping rule; 1 is the literal rule. By default the gaps grow
            geometrically, which prolongs round robin by at most a quarter.
        base: any learner that needs neither every loss, features nor abstention. By default `Exp3G`, tuned by
            `constants` for the number of blocks. Others are told the whole horizon.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.2, 0.6, 0.6]), graph=sj.graphs.FaultyBandit(0.5))
    >>> sj.simulate([EdgeCatcher()], env, horizon=3000, seeds=1, record=["phase"]).phase.isel(t=-1).item()
    2.0

    Reference: Esposito, Fusco, van der Hoeven and Cesa-Bianchi 2022, Learning on the Edge.
    """

    base: Any = None
    label = "EdgeCatcher"
    CONSTANTS = EdgeCatcherConstants

    def check(self) -> None:
        super().check()
        if self.base is not None:
            check_base(self.base)

    @property
    def needs(self) -> Needs:
        return Needs(bounded=self.base is None or needs_of(self.base).bounded, all_awake=True)

    @property
    def _base(self) -> Any:
        if self.base is not None:
            return self.base
        return Exp3G(
            constants=Exp3GConstants(**{name: getattr(self.constants, name) for name in Exp3GConstants.THEORY})
        )

    def shortest_first_phase(self, problem: Problem) -> float:
        theory = EdgeCatcherConstants.theory()
        first_edge = theory.keep * math.log(problem.num_arms * problem.horizon) * problem.num_arms
        log = math.log(problem.num_arms * problem.horizon)
        return max(first_edge, min(_unit_costs(theory, log, problem.horizon)))

    def init(self, problem: Problem) -> State:
        self.check_problem(problem)
        size, zero = problem.num_arms, jnp.int32(0)
        survey = Survey(jnp.zeros((size, size), jnp.int32), BitGraph.empty(size), jnp.ones(size, bool), zero)
        plan = Plan(compact(jnp.eye(size, dtype=bool)), jnp.float32(size), jnp.zeros(size, bool))
        base_horizon = 1 if isinstance(self._base, Exp3G) else problem.horizon
        reduction = start_reduction(self._base, plan, base_horizon, jnp.float32(1), jax.random.key(0))
        return State(
            survey,
            plan,
            reduction,
            Block.empty(size),
            jnp.bool_(False),
            zero,
            zero,
            jnp.float32(0),
            zero,
            jnp.int32(problem.horizon),
            base_horizon,
        )

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        size, played, surveying = len(obs.awake), obs.t - 1, state.switch_time == 0
        shown = jnp.where(obs.last.seen, obs.last.losses, jnp.inf)
        state = replace(state, survey=state.survey.step(obs, shown < jnp.inf, surveying))
        state = when((played > 0) & (played % size == 0), lambda state: self._after_sweep(state, obs), state)
        block = either(state.ended, Block.empty(size), state.block).add(shown)
        starts, graph = obs.t == state.next_start, state.plan.graph
        reduction = when(starts, lambda old: next_block(self._base, old, block, graph, obs.key), state.reduction)
        overrun = jnp.where(self.constants.aligned > 0, played & (state.length - 1), 0)
        state = replace(
            state,
            reduction=reduction,
            block=block,
            ended=starts,
            next_start=jnp.where(starts, obs.t + state.length - overrun, state.next_start),
        )
        return state, jnp.where(state.switch_time > 0, reduction.arm, state.survey.arm)

    def diagnostics(self, state: State) -> dict[str, Array]:
        """Also "probabilities", if `base` has them: in phase 2, those from which the block's arm was drawn."""
        base, survey = self._base, state.survey
        drawn = base.diagnostics(state.reduction.state).get("probabilities") if hasattr(base, "diagnostics") else None
        if drawn is None:
            return super().diagnostics(state)
        left = (survey.left | (arms(len(drawn)) == survey.arm)).astype(jnp.float32)
        return super().diagnostics(state) | {"probabilities": either(state.switch_time > 0, drawn, left / left.sum())}

    def _after_sweep(self, state: State, obs: Obs) -> State:
        surveying, sweeps = state.switch_time == 0, (obs.t - 1) // len(obs.awake)
        state = replace(state, survey=when(surveying, Survey.end_sweep, state.survey))
        return when(is_due(sweeps, self.check_every), lambda state: self._check(state, obs), state)

    def _check(self, state: State, obs: Obs) -> State:
        counts, size, played = state.survey.counts, len(obs.awake), (obs.t - 1).astype(jnp.float32)
        horizon = state.horizon.astype(jnp.float32)
        log = jnp.log(size * horizon)
        kept = counts.astype(jnp.float32) >= self.constants.keep * log
        graph = jnp.where(kept, counts.astype(jnp.float32) * size / played, 0)
        strong, key = strong_limits(graph), jax.random.fold_in(obs.key, 0)
        strong_level, seen_level = strong.min(), graph.max(0).min()
        strong_cost, weak_cost = _unit_costs(self.constants, log, horizon)

        # Each search is skipped while not even alpha = 1, or delta = 1, would stop.
        surveying, one = state.switch_time == 0, jnp.float32(1)
        alpha, level = when(
            surveying & (strong_level > 0) & (strong_cost <= played * jnp.sqrt(strong_level)),
            lambda _: least_independence(graph, strong_level, key),
            Independence(jnp.float32(jnp.inf), one),
        )
        cover = when(
            surveying & (seen_level > strong_level) & (weak_cost <= played * jnp.cbrt(seen_level)),
            lambda _: cheapest_cover(graph, strong, lambda delta, level: weak_cost * jnp.cbrt(delta / level), key),
            Cover.none(size),
        )
        cost = jnp.where(alpha < jnp.inf, strong_cost * jnp.sqrt(alpha / level), jnp.inf)
        weak = cover.cost < cost
        level = jnp.where(weak, cover.level, level)
        plan = Plan(compact(graph >= level), alpha.clip(max=size), cover.members & weak)
        return either(jnp.minimum(cover.cost, cost) <= played, self._switch(state, plan, level, obs.t, key), state)

    def _switch(self, state: State, plan: Plan, level: Array, t: Array, key: Array) -> State:
        left = (state.horizon + 1 - t).astype(jnp.float32)
        length = self.constants.block * jnp.log(len(plan.dominating) * left) ** self.constants.logs / level
        length = jnp.clip(length, 1, 2**24)
        length = jnp.where(self.constants.aligned > 0, 2 ** jnp.round(jnp.log2(length)), jnp.ceil(length))
        blocks = jnp.maximum(jnp.floor(left / length), 1)
        return replace(
            state,
            plan=plan,
            reduction=start_reduction(self._base, plan, state.base_horizon, blocks, key),
            length=jnp.round(length).astype(jnp.int32),
            next_start=t,
            threshold=level,
            switch_time=t - 1,
        )


def _unit_costs(constants: EdgeCatcherConstants, log: Any, horizon: Any) -> tuple[Any, Any]:
    """Phi's strong and weak terms where alpha / e and delta / e are 1. `log` is ln(K T)."""
    log = log**constants.logs
    return constants.strong_cost * log**1.5 * horizon**0.5, constants.weak_cost * (log * horizon) ** (2 / 3)
