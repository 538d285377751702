"""EdgeCatcher: `RoundRobin` estimates the graph until `_stopping_rule` ends it, and `BlockReduction` plays on."""

import math
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError
from sleepjax.learners.rules.branching import either, is_due, when
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.weights import importance_weighted
from sleepjax.learners.stochastic_graphs.base import Constants, TwoPhaseLearner, phase_diagnostics
from sleepjax.learners.stochastic_graphs.bit_graph import (
    BitGraph,
    CompactGraph,
    adjacency_matrix,
    compact,
    out_neighbours,
)
from sleepjax.learners.stochastic_graphs.exp3_g import Exp3G, Exp3GConstants, Parameters
from sleepjax.learners.stochastic_graphs.graph_parameters import (
    DominatingSet,
    Independence,
    cheapest_dominating_set,
    least_independence,
    observable_limit,
    strong_limits,
)
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.learner import THRESHOLDS, Analysis, Feedback, Learner, Needs, Obs, Problem, label_of, needs_of
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform

Number = TypeVar("Number", float, Array)


@pytree
class EdgeCatcherConstants(Constants):
    """EdgeCatcher's numbers, with l = ln(K T). The theory's are unchecked against the paper's full text.

    Attributes:
        keep: an edge is kept once it has been seen `keep` x l times.
        strong_cost, weak_cost: the multipliers of the two rates in the stopping rule.
        block: a block lasts `block` / threshold rounds.
        logs: 1 to include the logarithmic factors of the rates and of the block length; 0 to leave them out.
        aligned: 1 to round the block length to a power of two and end blocks at its multiples, so that runs side by
            side update together, which is much faster; 0 for blocks that follow round robin directly.
        strong_rate, weak_rate, weak_mixing: the `Exp3GConstants` of the default base learner.
    """

    keep: float = 0.5
    strong_cost: float = 0.5
    weak_cost: float = 0.5
    block: float = 1.25
    logs: float = 0.0
    aligned: float = 1.0
    strong_rate: float = Exp3GConstants.strong_rate
    weak_rate: float = Exp3GConstants.weak_rate
    weak_mixing: float = Exp3GConstants.weak_mixing

    SWITCHES: ClassVar = ("logs", "aligned")
    THEORY: ClassVar = {
        "keep": 60.0,
        "strong_cost": 4 * (12 + 2 * 2**0.5),
        "weak_cost": 32.0,
        "block": 4.0,
        "logs": 1.0,
        "aligned": 0.0,
        **Exp3GConstants.THEORY,
    }


@pytree
class State:
    """Both phases' records are kept throughout, since runs that are played side by side switch at different times.

    Attributes:
        threshold: float32 (), the e at which the graph was fixed. 0 in phase 1.
        switch_time: int32 (), the number of rounds that phase 1 took. 0 while it lasts.
        horizon: int32 ().
        base_horizon: the same as a plain number, for the `init` of a base other than Exp3.G. It is 1 for Exp3.G, so
            that one compiled program serves every horizon.
    """

    round_robin: "RoundRobin"
    reduction: "BlockReduction"
    threshold: Array
    switch_time: Array
    horizon: Array
    base_horizon: int = static()


@pytree
class EdgeCatcher(TwoPhaseLearner):
    """Estimate the graph by round robin, then run a fixed-graph learner on blocks of rounds.

    Only the played arm's realised edges are seen. Each sweep plays every arm once, in random order. Round robin stops
    when its rounds reach Phi, the least of sqrt(alpha T / e) and (delta / e)^(1/3) T^(2/3) over the thresholds e of the
    estimated graph. The edges of at least e are then fixed. `base` picks one arm for each block of order 1 / e rounds,
    and is shown the block's mean losses along those edges. That arm must stay playable, so no arm may sleep.
    `EdgeCatcherConstants` gives the factors on both rates, and how often an edge must be seen to count.

    `record=` takes "phase", "switch_time" and "threshold", and "probabilities" if `base` has them.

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

    base: Any = None  # it need not inherit from `Learner`
    label = "EdgeCatcher"
    CONSTANTS = EdgeCatcherConstants

    def init(self, problem: Problem) -> State:
        self.check_problem(problem)
        size, base = problem.num_arms, self._base
        base_horizon = 1 if isinstance(base, Exp3G) else problem.horizon
        return State(
            round_robin=RoundRobin.start(size),
            reduction=BlockReduction.idle(base, size, base_horizon),
            threshold=jnp.float32(0),
            switch_time=jnp.int32(0),
            horizon=jnp.int32(problem.horizon),
            base_horizon=base_horizon,
        )

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        size, rounds = len(obs.awake), obs.t - 1
        sweep_ended = (rounds > 0) & (rounds % size == 0)
        state = replace(state, round_robin=state.round_robin.step(obs, sweep_ended, active=state.switch_time == 0))

        check_is_due = sweep_ended & is_due(rounds // size, self.check_every)
        state = when(check_is_due, lambda state: self._switch_if_ready(state, obs), state)

        state = replace(state, reduction=state.reduction.step(self._base, obs, aligned=self.constants.aligned > 0))
        return state, jnp.where(state.switch_time > 0, state.reduction.arm, state.round_robin.arm)

    def _switch_if_ready(self, state: State, obs: Obs) -> State:
        """Start phase 2 in this round, if phase 1 has lasted Phi rounds."""
        size, rounds = len(obs.awake), (obs.t - 1).astype(jnp.float32)
        key = jax.random.fold_in(obs.key, 0)
        phi, threshold, fixed = _stopping_rule(self.constants, state, rounds, key)

        rounds_left = (state.horizon + 1 - obs.t).astype(jnp.float32)
        length = _block_length(self.constants, size, rounds_left, threshold)
        num_blocks = jnp.maximum(jnp.floor(rounds_left / length), 1)
        base_state = _init_base(self._base, fixed, state.base_horizon, num_blocks, key)
        reduction = state.reduction._replace(
            graph=fixed.graph, length=jnp.round(length).astype(jnp.int32), next_start=obs.t, state=base_state
        )
        switched = replace(state, reduction=reduction, threshold=threshold, switch_time=obs.t - 1)
        return either(phi <= rounds, switched, state)

    def diagnostics(self, state: State) -> dict[str, Array]:
        """In phase 2, "probabilities" are those from which the block's arm was drawn."""
        base = self._base
        phases = phase_diagnostics(state.switch_time, state.threshold)
        of_base = base.diagnostics(state.reduction.state) if hasattr(base, "diagnostics") else {}
        if of_base.get("probabilities") is None:
            return phases
        probabilities = either(state.switch_time > 0, of_base["probabilities"], state.round_robin.probabilities())
        return phases | {"probabilities": probabilities}

    def check(self) -> None:
        super().check()
        if self.base is not None:
            _check_base(self.base)

    @property
    def needs(self) -> Needs:
        of_base = Needs(bounded=True) if self.base is None else needs_of(self.base)
        return Needs(bounded=of_base.bounded, all_awake=True, self_loops=of_base.self_loops)

    @property
    def _base(self) -> Learner:
        if self.base is not None:
            return self.base
        rates = {name: getattr(self.constants, name) for name in Exp3GConstants.THEORY}
        return Exp3G(constants=Exp3GConstants(**rates))

    def shortest_first_phase(self, problem: Problem) -> float:
        theory = EdgeCatcherConstants.theory()
        log_kt = math.log(problem.num_arms * problem.horizon)
        until_an_edge_is_kept = theory.keep * log_kt * problem.num_arms
        return max(until_an_edge_is_kept, min(_phi_factors(theory, log_kt, float(problem.horizon))))


class RoundRobin(NamedTuple):
    """Phase 1: each sweep plays every arm once, in random order, and the edges that appear are counted.

    Attributes:
        counts: int32 (K, K), how often each edge appeared in the finished sweeps.
        sweep: the edges that have appeared in this one. Holding them apart saves writing `counts` in every round.
        unplayed: bool (K,), the arms that this sweep has yet to play.
        arm: int32 (), the latest choice.
    """

    counts: Array
    sweep: BitGraph
    unplayed: Array
    arm: Array

    @staticmethod
    def start(size: int) -> "RoundRobin":
        return RoundRobin(jnp.zeros((size, size), jnp.int32), BitGraph.empty(size), jnp.ones(size, bool), jnp.int32(0))

    def step(self, obs: Obs, sweep_ended: Array, active: Array) -> "RoundRobin":
        """Count the last round's edges and choose the next arm. Unless it is `active`, nothing changes."""
        size = len(self.unplayed)

        def choose(robin: RoundRobin) -> RoundRobin:
            candidates = robin.unplayed | sweep_ended
            arm = sample(candidates, uniform(obs.key))
            return robin._replace(unplayed=candidates & (arms(size) != arm), arm=arm)

        def count_sweep(robin: RoundRobin) -> RoundRobin:
            counts = robin.counts + adjacency_matrix(robin.sweep).astype(jnp.int32)
            return robin._replace(counts=counts, sweep=BitGraph.empty(size))

        robin = self._replace(sweep=self.sweep.with_edges(jnp.where(active, obs.last.action, -1), obs.last.seen))
        robin = when(active, choose, robin)
        return when(active & sweep_ended, count_sweep, robin)

    def probabilities(self) -> Array:
        """The distribution from which `arm` was drawn."""
        candidates = (self.unplayed | (arms(len(self.unplayed)) == self.arm)).astype(jnp.float32)
        return candidates / candidates.sum()


class FixedGraph(NamedTuple):
    """The deterministic graph that the base learner is given.

    Attributes:
        alpha: float32 (), meaningful only if the graph is strongly observable.
        dominating: bool (K,), a weakly dominating set. Empty if the graph is strongly observable.
    """

    graph: CompactGraph
    alpha: Array
    dominating: Array


def _stopping_rule(
    constants: EdgeCatcherConstants, state: State, rounds: Array, key: Array
) -> tuple[Array, Array, FixedGraph]:
    """Phi for the graph estimated from `rounds` rounds, the threshold that attains it, and the graph left by that.

    A search is skipped, and its term of Phi is infinite, if the run is in phase 2 already or if not even alpha = 1, or
    delta = 1, would bring that term down to `rounds`.
    """
    counts, horizon = state.round_robin.counts.astype(jnp.float32), state.horizon.astype(jnp.float32)
    size = len(counts)
    log_kt = jnp.log(size * horizon)
    graph = jnp.where(counts >= constants.keep * log_kt, counts * size / rounds, 0)
    strong = strong_limits(graph)
    strong_limit, weak_limit = strong.min(), observable_limit(graph)
    strong_factor, weak_factor = _phi_factors(constants, log_kt, horizon)
    in_phase_1 = state.switch_time == 0

    alpha, strong_threshold = when(
        in_phase_1 & (strong_limit > 0) & (strong_factor <= rounds * jnp.sqrt(strong_limit)),
        lambda _: least_independence(graph, strong_limit, key),
        Independence(jnp.float32(jnp.inf), jnp.float32(1)),
    )
    strong_phi = jnp.where(alpha < jnp.inf, strong_factor * jnp.sqrt(alpha / strong_threshold), jnp.inf)

    weak_phi, weak_threshold, dominating = when(
        in_phase_1 & (weak_limit > strong_limit) & (weak_factor <= rounds * jnp.cbrt(weak_limit)),
        lambda _: cheapest_dominating_set(graph, strong, lambda delta, e: weak_factor * jnp.cbrt(delta / e), key),
        DominatingSet.none(size),
    )

    weak = weak_phi < strong_phi
    threshold = jnp.where(weak, weak_threshold, strong_threshold)
    fixed = FixedGraph(compact(graph >= threshold), alpha.clip(max=size), dominating & weak)
    return jnp.minimum(weak_phi, strong_phi), threshold, fixed


def _phi_factors(constants: EdgeCatcherConstants, log_kt: Number, horizon: Number) -> tuple[Number, Number]:
    """What multiplies sqrt(alpha / e) in Phi's strong term, and (delta / e)^(1/3) in its weak one."""
    log_factor = log_kt**constants.logs
    strong = constants.strong_cost * log_factor**1.5 * horizon**0.5
    weak = constants.weak_cost * (log_factor * horizon) ** (2 / 3)
    return strong, weak


def _block_length(constants: EdgeCatcherConstants, size: int, rounds_left: Array, threshold: Array) -> Array:
    length = constants.block * jnp.log(size * rounds_left) ** constants.logs / threshold
    length = jnp.clip(length, 1, 2**24)
    return jnp.where(constants.aligned > 0, 2 ** jnp.round(jnp.log2(length)), jnp.ceil(length))


class Block(NamedTuple):
    """What the current block has shown of each arm.

    Attributes:
        total, sightings: float32 (K,), the sum and the number of the losses seen.
        ended: bool (). If so, the next `add` starts from 0, which saves a separate pass to clear the sums.
    """

    total: Array
    sightings: Array
    ended: Array

    def add(self, last: Feedback, ends: Array) -> "Block":
        total = jnp.where(self.ended, 0, self.total) + last.losses
        sightings = jnp.where(self.ended, 0, self.sightings) + last.seen.astype(jnp.float32)
        return Block(total, sightings, ends)


class BlockReduction(NamedTuple):
    """Phase 2: the base learner plays one round on the fixed graph for each block of real rounds.

    Attributes:
        length: int32 (), of a block.
        next_start: int32 (), the round in which the next block begins. In phase 1 it is 0, so none does.
        state: the base learner's.
        num_blocks: int32 (), how many have begun, which is the base learner's round.
        arm: int32 (), its choice for this block. -1 before the first.
        means: float32 (K,), each arm's mean loss in the latest block that showed it.
    """

    graph: CompactGraph
    length: Array
    next_start: Array
    block: Block
    state: Any
    num_blocks: Array
    arm: Array
    means: Array

    @staticmethod
    def idle(base: Learner, size: int, base_horizon: int) -> "BlockReduction":
        """The record for phase 1. Its graph and base state only hold the shapes of those that the switch brings."""
        zero, zeros = jnp.int32(0), jnp.zeros(size, jnp.float32)
        bandit = FixedGraph(compact(jnp.eye(size, dtype=bool)), jnp.float32(size), jnp.zeros(size, bool))
        return BlockReduction(
            graph=bandit.graph,
            length=zero,
            next_start=zero,
            block=Block(zeros, zeros, jnp.bool_(False)),
            state=_init_base(base, bandit, base_horizon, jnp.float32(1), jax.random.key(0)),
            num_blocks=zero,
            arm=jnp.int32(-1),
            means=zeros,
        )

    def step(self, base: Learner, obs: Obs, aligned: Array) -> "BlockReduction":
        """Count the last round's losses, and if a block begins in this round, ask `base` for its arm."""
        begins = obs.t == self.next_start
        overrun = jnp.where(aligned, (obs.t - 1) & (self.length - 1), 0)  # past a multiple of the length, a power of 2
        reduction = self._replace(
            block=self.block.add(obs.last, ends=begins),
            next_start=jnp.where(begins, obs.t + self.length - overrun, self.next_start),
        )
        return when(begins, lambda reduction: reduction._step_base(base, obs.key), reduction)

    def _step_base(self, base: Learner, key: Array) -> "BlockReduction":
        """Show `base` the finished block's mean losses along the played arm's edges, and let it choose again.

        An edge that never appeared in the block repeats its arm's latest mean. Counting it as a loss of 0 instead would
        favour the arms behind unlikely edges.
        """
        block, wanted_graph = self.block, needs_of(base).graph
        has_played = self.arm >= 0
        seen = out_neighbours(self.graph, self.arm) & has_played
        means = jnp.where(seen & (block.sightings > 0), block.total / jnp.maximum(block.sightings, 1), self.means)
        losses = jnp.where(seen, means, 0)
        everyone = jnp.ones(len(seen), bool)
        last = Feedback(
            t=self.num_blocks,
            action=self.arm,
            awake=everyone & has_played,
            seen=seen,
            losses=losses,
            seen_own=take(seen, self.arm),
            loss=take(losses, self.arm),
            region=jnp.int32(0),
            graph=adjacency_matrix(self.graph) & has_played if wanted_graph in ("before", "after") else None,
        )
        graph = adjacency_matrix(self.graph) if wanted_graph == "before" else None
        obs = Obs(t=self.num_blocks + 1, key=key, awake=everyone, last=last, region=jnp.int32(0), graph=graph)
        state, arm = base.step(self.state, obs)
        return self._replace(state=state, num_blocks=obs.t, arm=jnp.asarray(arm).astype(jnp.int32), means=means)


def _check_base(base: object) -> None:
    if isinstance(base, type) or not (hasattr(base, "init") and hasattr(base, "step")):
        raise InputError(f"base must be a learner, such as sj.Exp3G(), not {base!r:.60}.")
    needs = needs_of(base)
    for unmet, what in (needs.all_losses, "every loss"), (needs.abstention, "abstention"), (needs.features, "features"):
        if unmet:
            raise InputError(f"{label_of(base)} cannot be EdgeCatcher's base: it needs {what}, which blocks lack.")


def _init_base(base: Learner, fixed: FixedGraph, horizon: int, num_blocks: Array, key: Array) -> Any:
    """`base`'s first state. Exp3.G is tuned for the traced `num_blocks`; others are told the static `horizon`."""
    needs = needs_of(base)
    problem = Problem(len(fixed.dominating), horizon, num_regions=1, all_awake=True)
    if isinstance(base, Exp3G):
        members = fixed.dominating.astype(jnp.float32)
        delta = members.sum()
        parameters = Parameters(1.0, fixed.alpha, delta, explore=importance_weighted(members, delta))
        return base.tuned(replace(problem, graph=fixed.graph), num_blocks, parameters)
    problem = replace(problem, self_loops="unknown")  # A block shows only the edges that were kept.
    graph = adjacency_matrix(fixed.graph).astype(jnp.float32)
    if needs.graph == "known":
        problem = replace(problem, graph=graph)
    if needs.analysis:
        problem = replace(problem, analysis=_analysis(graph, fixed.dominating, key))
    return base.init(problem)


def _analysis(graph: Array, dominating: Array, key: Array) -> Analysis:
    """`sj.graphs.analyse` for a traced graph of 0s and 1s. Its only threshold is 1, so all rows are the same."""

    def in_every_row(value: Array) -> Array:
        return jnp.repeat(value[None], THRESHOLDS, 0)

    # With no arm counted as strongly observable, a dominating set has to reveal them all.
    cover = cheapest_dominating_set(graph, jnp.zeros(len(graph), jnp.float32), lambda weight, _: weight, key)
    return Analysis(
        threshold=in_every_row(jnp.float32(1)),
        observable=in_every_row((graph > 0).any(0).all()),
        strong=in_every_row(~dominating.any()),
        independence=in_every_row(least_independence(graph, jnp.float32(1), key).alpha),
        dominating=in_every_row(dominating),
        cover=cover.members.astype(jnp.float32),
    )
