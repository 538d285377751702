"""Cumulative loss estimates, by which the adversarial learners rank arms that may sleep."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sleepjax.compiler.primitives import SMALL, materialize
from sleepjax.errors import InputError
from sleepjax.learners.rules.choosing import sample
from sleepjax.learners.rules.weights import Graph, distribution, importance_weighted, seen_chances
from sleepjax.protocol.arrays import one_hot_row
from sleepjax.protocol.learner import MAX_PAIRED_ARMS, Feedback, Obs, Problem
from sleepjax.protocol.randomness import uniform
from sleepjax.protocol.sums import Sum

GRAPH_CAUTION = 3.0  # the `caution` of Exp3.G and OTCG, whose practical learning rates are several times Exp3's
_DEPARTURE = 5.0  # an arm that has slept for this many windows is taken to have left


class HeadToHead(NamedTuple):
    """For each pair of arms, the difference of their estimated losses over the rounds in which both were awake.

    An arm's lag is the most that any awake arm leads it by. If nobody sleeps and every round has its full weight, that
    is its total less the least total, so a learner may use the lags in place of its totals.

    An estimate that had almost no chance of being made is mostly noise, and would scramble the order of the arms behind
    the leader, which matters when the leader sleeps. So round t counts for a pair in full only if both had a chance
    of caution / sqrt(K t) of being seen, and otherwise in proportion to the lesser chance. That weight is fixed before
    the arm is drawn, and so adds no bias.

    >>> pairs = HeadToHead.start(3).add(jnp.array([0.25, 0.75, 0]), 1.0, jnp.array([True, True, False]))
    >>> [pairs.lags(jnp.array(awake), jnp.zeros(3)).tolist() for awake in ([True, True, True], [False, True, True])]
    [[0.0, 0.5, 0.0], [0.0, 0.0, 0.0]]
    """

    leads: Sum  # (K, K): entry (i, j) sums j's loss minus i's
    rounds: Array  # in which someone was awake
    slept: Array  # whether someone else slept in any of them

    @staticmethod
    def start(size: int) -> "HeadToHead":
        return HeadToHead(Sum.zeros((size, size)), jnp.int32(0), jnp.bool_(False))

    def add(self, terms: Array, chances: Array | float, awake: Array, caution: float = 1) -> "HeadToHead":
        """Count a round, from an estimate of each awake arm's loss and its chance of being seen."""
        rounds = self.rounds + awake.any().astype(jnp.int32)
        boost = jnp.maximum(jnp.sqrt(len(awake) * rounds.astype(jnp.float32)) / caution, 1)
        weights = jnp.minimum(chances * boost, 1)
        weights, terms = materialize((jnp.where(awake, weights, 0), jnp.where(awake, terms, 0)))
        leads = self.leads.add(jnp.minimum(weights[:, None], weights[None]) * (terms[None] - terms[:, None]))
        return HeadToHead(leads, rounds, self.slept | (awake.any() & ~awake.all()))

    def limited(self, limit: Array) -> "HeadToHead":
        """Clip every lead to `limit`, so that a learner can follow a change of leader."""
        return self._replace(leads=self.leads.clipped(-limit, limit))

    def lags(self, awake: Array, totals: Array) -> Array:
        """Each arm's lag among the `awake`; or until an arm first sleeps, the learner's own `totals`."""
        return materialize(jnp.where(self.slept, jnp.where(awake[:, None], self.leads.value, 0).max(0), totals))


class Attendance(NamedTuple):
    """The weights of the rounds in each arm's mean. See `Estimates` for the rule."""

    rounds: Array  # in which someone was awake
    sleepy: Array  # those of them in which someone else slept
    usual: Array  # (K,): the chance of seeing the arm, averaged over a window of sqrt(1 + sleepy) rounds
    weights: Sum  # (K,): the sum of the rounds' weights
    sightings: Sum  # (K,): the sum of the chances of seeing the arm
    absence: Array  # (K,): for how many windows it has been asleep

    @staticmethod
    def start(size: int) -> "Attendance":
        zero, zeros = jnp.int32(0), jnp.zeros(size, jnp.float32)
        return Attendance(zero, zero, zeros, Sum.zeros(size), Sum.zeros(size), zeros)

    def weigh(self, chances: Array | float, awake: Array) -> tuple["Attendance", Array, Array]:
        """Count a round. Also gives each arm's weight for it, and the factor by which its earlier weights shrink."""
        anyone = awake.any()
        rounds = self.rounds + anyone.astype(jnp.int32)
        sleepy = self.sleepy + (anyone & ~awake.all()).astype(jnp.int32)
        rate = jnp.where(anyone, jnp.where(sleepy > 0, lax.rsqrt(1 + sleepy.astype(jnp.float32)), 1), 0)
        # The floor of 1 / t lets rounds count for an arm that is no longer played, so that it can come back.
        chances = jnp.where(awake, jnp.maximum(chances, 1 / (1 + rounds.astype(jnp.float32))), 0)
        usual = (1 - rate) * self.usual + rate * chances
        weight = chances / jnp.where(awake, usual, 1)

        # When an arm departs, all past weights shrink, so that the arms behind it are soon judged by new losses.
        absence = jnp.where(awake, 0, self.absence + rate)
        departure = ((self.absence < _DEPARTURE) & (absence >= _DEPARTURE)).any()
        kept = jnp.where(departure, self.sightings.value / jnp.maximum(self.weights.value, 1), 1)
        window = jnp.sqrt(rounds.astype(jnp.float32))
        faded = jnp.where(absence >= _DEPARTURE, window / jnp.maximum(kept * self.weights.value, window), 1)
        kept *= faded

        weights = self.weights.scaled(kept).add(weight)
        sightings = self.sightings.scaled(faded).add(chances)
        return Attendance(rounds, sleepy, usual, weights, sightings, absence), weight, kept


class Estimates(NamedTuple):
    """The arms' estimated total losses, in which an arm neither gains nor loses by sleeping.

    Until an arm sleeps they are plain sums. After that, `among`, `distribution` and `draw` rank the awake arms head to
    head: an arm lags by the most that an awake arm has beaten it, over the rounds in which both were awake. That takes
    a table of all pairs. Over 22 arms that wake steadily all meet the same conditions, and they use `value`.

    `value` is each arm's total as if it had always been awake: the number of rounds times a weighted mean of its terms.

    - Each term is measured from its round's level, which is how far the awake arms lie above their own means. So an arm
      is not blamed for waking in hard times.
    - A round's weight is the chance that the arm had of being seen in it, over its usual chance: the average over about
      the last sqrt(t) rounds, asleep or not. So the second-best arm is judged by the rounds in which it was played.
    - When an arm has slept for 5 sqrt(t) rounds, each arm's weights so far are scaled down to the number of times that
      it was to be seen, and the sleeper's to at most sqrt(t), so that new losses soon prevail.

    One value for each arm suits problems in which the gaps between arms do not depend on who is awake.

    >>> estimates = Estimates.start(Problem(num_arms=2, horizon=4))
    >>> for awake in jnp.array([[True, False], [True, True], [True, False], [True, False]]):
    ...     estimates = estimates.add(jnp.where(awake, jnp.array([0.25, 0.5]), 0), 1.0, awake)
    >>> [round(value, 5) for value in estimates.value.tolist()]
    [1.0, 2.0]

    Reference: dividing by a chance that is averaged over the awake sets is from Saha, Gaillard and Valko 2020. The rest
    is sleepjax's own, and has no proven regret bound once arms sleep.
    """

    sums: Sum  # (K,)
    attendance: Attendance | None  # None if no arm ever sleeps
    pairs: HeadToHead | None = None  # None also for many arms that wake steadily

    @staticmethod
    def start(problem: Problem, whole: bool = False) -> "Estimates":
        """Estimates of 0. `whole` promises that every term is a whole number."""
        size = problem.num_arms
        if problem.all_awake:
            return Estimates(Sum.zeros(size, whole), None)
        if size > MAX_PAIRED_ARMS and not problem.steady_waking:
            raise InputError(
                f"where arms do not wake at random it compares every pair of them, so it takes at most "
                f"{MAX_PAIRED_ARMS:,} arms, not {size:,}. Use sj.AdaNormalHedge if every awake loss is seen, and "
                "otherwise sj.Thompson for fixed means or sj.DiscountedUCB for changing ones."
            )
        pairs = None if problem.steady_waking and size**2 > SMALL else HeadToHead.start(size)
        return Estimates(Sum.zeros(size), Attendance.start(size), pairs)

    def restart(self) -> "Estimates":
        return jax.tree.map(jnp.zeros_like, self)

    @property
    def sleeping(self) -> bool:
        """Whether arms can sleep."""
        return self.attendance is not None

    @property
    def value(self) -> Array:
        if self.attendance is None:
            return self.sums.value
        weights = self.attendance.weights.value
        return self.sums.value * (self.attendance.rounds.astype(jnp.float32) / jnp.where(weights > 0, weights, 1))

    def among(self, awake: Array) -> Array:
        """What to rank the `awake` arms by, in place of their total losses. Only the differences mean anything."""
        return self.value if self.pairs is None else self.pairs.lags(awake, self.sums.value)

    def add(
        self, terms: Array, chances: Array | float, awake: Array, caution: float = 1, unbiased: Array | None = None
    ) -> "Estimates":
        """Count a round.

        Args:
            terms: an estimate of each awake arm's loss.
            chances: each awake arm's chance of being seen in that round.
            awake: who was awake in it.
            caution: head to head, round t counts in full for an arm whose chance was at least this over sqrt(K t).
            unbiased: what to compare head to head, if `terms` flatter the arms that are seldom seen. Such an arm would
                pass for as good as the leader, and so for better than the second best.
        """
        if self.attendance is None:
            return Estimates(self.sums.add(terms), None)
        attendance, weight, kept = self.attendance.weigh(chances, awake)
        level = jnp.where(attendance.sleepy > 0, self._level(self.attendance, terms, chances, awake), 0)
        pairs = self.pairs and self.pairs.add(terms if unbiased is None else unbiased, chances, awake, caution)
        return Estimates(self.sums.scaled(kept).add(weight * (terms - level)), attendance, pairs)

    def _level(self, attendance: Attendance, terms: Array, chances: Array | float, awake: Array) -> Array:
        """How far the round's terms lie above the awake arms' means, judged mostly by the arms that are best known."""
        means = importance_weighted(self.sums.value, attendance.weights.value)
        trust = jnp.where(awake, chances * attendance.sightings.value, 0)
        return importance_weighted((trust * (terms - means)).sum(), trust.sum())

    def limited(self, limit: Array) -> "Estimates":
        """Clip the lead of each arm over another to `limit`, if the pairs are kept."""
        return self._replace(pairs=self.pairs and self.pairs.limited(limit))

    def add_at(self, arm: Array, term: Array, chances: Array | float, awake: Array, caution: float = 1) -> "Estimates":
        """`add`, where only `arm` has a term other than 0."""
        if self.attendance is None:
            return Estimates(self.sums.add_at(arm, term), None)
        return self.add(one_hot_row(awake, arm, term), chances, awake, caution)

    def observe(self, last: Feedback, play: Array, graph: Graph, eta: Array) -> "Estimates":
        """Count a round in which an arm was drawn from `play`: each loss seen, over its chance of being seen."""
        chances = seen_chances(play, graph)
        return self.add(importance_weighted(last.losses, chances), chances, last.awake, GRAPH_CAUTION)

    def distribution(self, eta: Array, awake: Array) -> Array:
        """Exponential weights on the awake arms."""
        return distribution(self.among(awake), eta, awake)

    def draw(self, eta: Array, obs: Obs) -> tuple[Array, Array]:
        """`distribution`, and an arm drawn from it."""
        play = self.distribution(eta, obs.awake)
        return play, sample(play, uniform(obs.key))
