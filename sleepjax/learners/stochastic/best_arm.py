"""BestArm: play until the best arm is known with a given confidence, on any observable feedback graph."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError, check_choice, check_numbers
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.recommending import Tallying
from sleepjax.learners.rules.tally import Tally
from sleepjax.learners.rules.weights import Graph, relative_weights, seen_chances
from sleepjax.protocol.arrays import add_at, arms, take
from sleepjax.protocol.learner import Feedback, Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform

_BOUNDED_SD = 0.5  # losses in [0, 1] are sub-Gaussian with this scale, by Hoeffding's lemma
_MOST_LEARNED_ARMS = 5000  # 100 MB a run
_TINY = 1e-30
_LARGEST_Z = 1e20  # beyond any threshold, and far from overflow


class EdgeCounts(NamedTuple):
    """What has been seen of a graph that is not known."""

    plays: Array  # (K,)
    shown: Array  # (K, K): how many plays of i revealed j

    def observe(self, last: Feedback) -> "EdgeCounts":
        return EdgeCounts(add_at(self.plays, last.action, 1), add_at(self.shown, last.action, last.seen))

    def revealed_value(self, w: Array) -> Array:
        """For each arm, the mean over its plays of the w revealed, with one imagined play that revealed the largest."""
        return (seen_chances(w, self.shown.T) + w.max()) / (self.plays + 1).astype(jnp.float32)


class State(NamedTuple):
    tally: Tally
    graph: EdgeCounts | Graph | None  # None under bandit feedback
    margin: Array  # the least, over the rivals, of Z less its threshold


@pytree
class BestArm(Tallying):
    """Play until one arm is the best with confidence 1 - delta, then stop and recommend it.

    For fixed means on any observable graph, fixed or stochastic. It ignores regret. If arms tie for the best, it plays
    on to the horizon. Each round, with each arm's mean m over n observations:

    1. The leader b has the lowest mean. The evidence against a rival j is Z = (m_j - m_b)^2 / (2 sd^2 v), where
       v = 1 / n_j + 1 / n_b. It is done once every arm has been seen and every Z is above the threshold.
    2. A rival has g = exp(-Z) (Z + 1/2) / v, and the leader's g is the sum of the others'. The value of observing an
       arm is w = g / n^2: the slope in n of a soft minimum of Z, with 1/2 added so that a tie has a slope too. While
       some arms have not been seen, only those have value.
    3. It plays the arm that reveals the most value. On a graph that it must learn, that is a mean over the arm's plays
       and one imagined play that revealed the largest w, so that no arm is given up for good.

    Steps 2 and 3 are sleepjax's own, and no bound on the stopping time is proved. A round costs one product of the
    graph with a vector.

    Args:
        delta: the chance of naming a wrong arm that is allowed.
        sd: the scale of the noise: the largest standard deviation of Gaussian losses, or half the range of bounded
            ones. By default it is 1/2, and the problem must promise losses in [0, 1].
        threshold: "practical" is ln(1 / delta) + 3 ln(1 + 2 ln t) after t rounds. It has no proof, and is meant for
            noise that is independent between arms. "proven" is c(n_j) + c(n_b), where
            c(n) = (1 + 1 / n) (ln(K / delta) + ln(1 + n) / 2), and holds however the arms of a round are correlated.
        known_graph: be told the edge probabilities. By default it learns them, in a table of K^2 counts.

    Proof of the second threshold: let z = n (m - true mean)^2 / (2 sd^2). For sub-Gaussian noise, exp(z n / (1 + n)) /
    sqrt(1 + n) is a Gaussian mixture of supermartingales that start at 1. By Ville's inequality, with probability
    1 - delta no arm ever has z above c(n). If j is truly no worse than b, then Z is at most z_j + z_b.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.8, 0.2, 0.6]), graph=sj.graphs.LooplessClique())
    >>> result = sj.final(sj.simulate(BestArm(), env, horizon=10**6, seeds=8, record=["stopping_time", "correct"]))
    >>> bool(result.correct.all()), bool(result.stopping_time.max() < 1000)
    (True, True)

    Reference: step 1 and the practical threshold are those of the experiments of Russo, Song and Pacchiano 2025, Pure
    Exploration with Feedback Graphs. They were not checked against that paper's text.
    """

    delta: float = 0.05
    sd: float | None = None
    threshold: str = static(default="practical")
    known_graph: bool = static(default=False)
    label = "BestArm"

    def check(self) -> None:
        if not _TINY <= check_numbers("delta", self.delta, ndim=0) < 1:
            raise InputError(f"delta must be at least {_TINY} and below 1, not {self.delta}.")
        if self.sd is not None:
            check_numbers("sd", self.sd, low=_TINY, high=1 / _TINY, ndim=0)
        check_choice("threshold", self.threshold, ("practical", "proven"))
        check_choice("known_graph", self.known_graph, (False, True))

    @property
    def needs(self) -> Needs:
        return Needs(
            graph="known" if self.known_graph else None,
            sparse=True,
            bounded=self.sd is None,
            all_awake=True,
            observable=True,
        )

    def init(self, problem: Problem) -> State:
        size = problem.num_arms
        graph: EdgeCounts | Graph | None
        if problem.own_only:
            graph = None
        elif self.known_graph:
            graph = problem.graph
        elif size <= _MOST_LEARNED_ARMS:
            graph = EdgeCounts(jnp.zeros(size, jnp.int32), jnp.zeros((size, size), jnp.int32))
        else:
            raise InputError(f"it learns graphs of at most {_MOST_LEARNED_ARMS:,} arms. Give it known_graph=True.")
        return State(Tally.start(size, problem.binary), graph, jnp.float32(-1))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        tally, graph = state.tally.observe(obs.last), state.graph
        unseen = tally.count == 0
        n = jnp.maximum(tally.count, 1).astype(jnp.float32)
        leader = lowest(tally.mean, uniform(obs.key))
        is_rival = arms(len(n)) != leader

        gap = (tally.mean - take(tally.mean, leader)) / (_BOUNDED_SD if self.sd is None else self.sd)
        v = 1 / n + 1 / take(n, leader)
        z = jnp.where(unseen.any(), 0, jnp.minimum(gap**2 / (2 * v), _LARGEST_Z))
        margin = jnp.where(is_rival, z - self._threshold(n, leader, obs.last.t), _LARGEST_Z).min()

        g = relative_weights(z, 1.0, is_rival) * (z + 0.5) / v
        w = jnp.where(unseen.any(), unseen.astype(jnp.float32), jnp.where(is_rival, g, g.sum()) / n**2)

        if isinstance(graph, EdgeCounts):
            graph = graph.observe(obs.last)
            value = graph.revealed_value(w)
        else:
            value = w if graph is None else seen_chances(w, graph.T)
        return State(tally, graph, margin), lowest(-value, uniform(obs.key, 1))

    def _threshold(self, n: Array, leader: Array, t: Array) -> Array:
        if self.threshold == "practical":
            return 3 * jnp.log1p(2 * jnp.log(jnp.maximum(t, 1).astype(jnp.float32))) - jnp.log(self.delta)
        c = (1 + 1 / n) * (math.log(len(n)) - jnp.log(self.delta) + jnp.log1p(n) / 2)
        return c + take(c, leader)

    def done(self, state: State) -> Array:
        """Whether the evidence against every rival is above the threshold."""
        return state.margin > 0

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"estimates": state.tally.mean, "margin": state.margin}
