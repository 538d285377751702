"""KL-ABS for models that say how sure they are.

Each model's own confidence is cut into 26 levels, and every label counts for every model at its level. With cost c:

1. The *leader* is the model that has lost least. It defers if its level, pooled with some run of the next surer ones,
   has n labels with a mean m above c and n kl(m, c) > ln(visits / 2n). Until its confidence is seen to matter, all its
   levels as one must fail that test too. It matters if some cut between levels splits its N labels with a log
   likelihood ratio of 2 + ln N.
2. The *challenger* is the other model that expects to lose least. Where the leader defers, the challenger faces the
   same test, on the labels of such rounds alone: a weak model is often sure of just the inputs that are hard. Elsewhere
   it replaces the leader if it expects to lose less, and has a lead of over 5 in the labelled rounds in which it did.
3. While no labels come, it saves 1% of what abstaining costs, and spends that on *probes*: predictions by the leader,
   so as to see a model recover.
4. It starts afresh when Page's CUSUM test finds that some model's log odds of a loss have moved by 1.5, with a log
   likelihood ratio above 8 + ln t.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.learners.abstention.kl_abs_by_region import evidence_above
from sleepjax.learners.abstention.region_tally import abstaining_arm
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.optimism import bernoulli_kl
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.randomness import uniform

_INFORMATIVE = 2  # plus ln N: the log likelihood ratio at which losses are believed to depend on the confidence
_LEAD_TO_REPLACE = 5  # how much less a challenger must have lost than the leader
_LONGEST_LEAD = 30  # a lead is clipped to this, either way
_PROBE_SHARE = 0.01  # of what abstaining costs, which is saved for probes
_PROBE_AT = 0.5  # the budget above which it probes
_LARGEST_BUDGET = 2
_CHANGE = 1.5  # in the log odds of a loss, up or down, that is watched for
_ALARM = 8  # plus ln t: the log likelihood ratio at which a change is believed


class Levels(NamedTuple):
    """Each model's labels by its level of confidence.

    Attributes:
        labels: (models, levels), of that level and all below it, so that a run of levels is a difference.
        visits: (models, levels), the rounds at that level.
    """

    labels: Tally
    visits: Array

    def add_label(self, counted: Array, last: Feedback) -> "Levels":
        seen = counted & (self._offsets(last.levels) >= 0)
        return self._replace(labels=self.labels.add(seen, jnp.where(seen, last.model_losses[:, None], 0)))

    def add_visit(self, counted: Array | bool, obs: Obs) -> "Levels":
        return self._replace(visits=self.visits + (counted & (self._offsets(obs.levels) == 0)).astype(jnp.int32))

    def estimates(self, obs: Obs, prior: Array) -> Array:
        """Each model's mean loss at its present level, with `prior` as one more label."""
        offsets = self._offsets(obs.levels)
        count, total = (_at(part, offsets, 0) - _at(part, offsets, -1) for part in _count_and_total(self.labels))
        return (total + prior) / (count + 1)

    def passes(self, model: Array, obs: Obs, borrow: float) -> tuple[Array, Array]:
        """Whether `model` passes the test at its present level, and the most labels that the test borrowed.

        A model loses no less where it is less sure, so its level is pooled with each run of the next surer ones.
        """
        own, offsets = take(self, model), self._offsets(take(obs.levels, model))
        n, total = (part - _at(part, offsets, -1) for part in _count_and_total(own.labels))  # by each run's last level
        borrowed = n - _at(n, offsets, 0)
        visits = _at(own.visits, offsets, 0).astype(jnp.float32)
        tested = (offsets >= 0) & (n > 0) & (borrowed <= borrow)
        excess = _excess_evidence(obs.cost, total / n, n, visits)
        return jnp.where(tested, excess, 0).max() <= 0, jnp.where(tested, borrowed, 0).max()

    def passes_as_one_level(self, model: Array, cost: Array) -> Array:
        """Whether no cut between `model`'s levels shows a difference, and it passes the test with them all as one."""
        own = take(self, model)
        n, total = _count_and_total(own.labels)
        count = jnp.maximum(n[-1], 1)
        mean = total[-1] / count

        def log_ratio(n: Array, total: Array) -> Array:
            return jnp.where(n > 0, n * bernoulli_kl(jnp.clip(total / n, 0, 1), mean), 0)

        by_cut = log_ratio(n, total) + log_ratio(n[-1] - n, total[-1] - total)
        alike = by_cut.max() < _INFORMATIVE + jnp.log(count)
        return alike & (_excess_evidence(cost, mean, count, own.visits.sum().astype(jnp.float32)) <= 0)

    def _offsets(self, present: Array) -> Array:
        """How far each level lies above the `present` one, along a new last axis."""
        levels = arms(self.visits.shape[1])
        return jnp.expand_dims(levels, range(present.ndim)) - present[..., None]


def _at(values: Array, offsets: Array, offset: int) -> Array:
    """The value at the level that lies `offset` above the present one, or 0 if there is none."""
    return jnp.where(offsets == offset, values, 0).sum(-1)


def _count_and_total(tally: Tally) -> tuple[Array, Array]:
    return tally.count.astype(jnp.float32), tally.total.value


def _excess_evidence(cost: Array, mean: Array, n: Array, visits: Array) -> Array:
    """n kl(mean, cost) less ln(visits / 2n). The test fails, and the model defers, where this is above 0."""
    return evidence_above(cost, mean, n) - jnp.maximum(jnp.log(visits / (2 * n)), 0)


class Statistics(NamedTuple):
    """What has been learned since the last change. It starts as zeros.

    Attributes:
        overall: (models,), all the labels.
        levels: the same by level.
        deferred: the same for the rounds that the leader would defer.
        lead: (models,), how much less each has lost than the leader, as a challenger that expected to.
        cusum: (2, models), Page's sums of the evidence that a model has got worse, and better.
    """

    overall: Tally
    levels: Levels
    deferred: Levels
    lead: Array
    cusum: Array


class Choice(NamedTuple):
    """How the last action was chosen, which decides what its label counts for.

    Attributes:
        expected: (models,), each one's estimated loss at its level.
        leader, challenger: (), models.
        challenged: (), whether the challenger expected to lose less than the leader.
        deferred: (), whether the leader failed its test or was not offered.
        probed: (), whether the leader predicted all the same.
    """

    expected: Array
    leader: Array
    challenger: Array
    challenged: Array
    deferred: Array
    probed: Array


class State(NamedTuple):
    """All that it remembers.

    Attributes:
        probe_budget: (), what has been saved since the last label that was no probe.
        borrowed: (), the most labels that the leader's last test took from other levels.
    """

    statistics: Statistics
    choice: Choice
    probe_budget: Array
    borrowed: Array


def init(problem: Problem) -> State:
    assert problem.experts is not None
    shape, binary = problem.experts.levels, problem.experts.binary
    assert shape is not None
    models = shape[0]
    zeros, no = jnp.zeros(models, jnp.float32), jnp.bool_(False)
    levels = Levels(Tally.start(shape, binary), jnp.zeros(shape, jnp.int32))
    statistics = Statistics(Tally.start(models, binary), levels, levels, lead=zeros, cusum=jnp.stack([zeros, zeros]))
    choice = Choice(zeros, leader=jnp.int32(0), challenger=jnp.int32(0), challenged=no, deferred=no, probed=no)
    return State(statistics, choice, probe_budget=jnp.float32(0), borrowed=jnp.float32(0))


def step(state: State, obs: Obs, borrow: float) -> tuple[State, Array]:
    known = _learn(state.statistics, state.choice, obs.last)
    budget = _probe_budget(state.probe_budget, state.choice, obs.last)
    offered = obs.offers >= 0

    # 1. The leader, and whether it defers.
    count, total = _count_and_total(known.overall)
    leader = lowest(total, uniform(obs.key))
    levels = known.levels.add_visit(True, obs)
    expected = levels.estimates(obs, prior=(total + 0.5) / (count + 1))
    passes, borrowed = levels.passes(leader, obs, borrow)
    passes |= (borrow > 0) & levels.passes_as_one_level(leader, obs.cost)
    defers = ~(passes & take(offered, leader))

    # 2. The challenger, and whether it steps in.
    deferred = known.deferred.add_visit(defers, obs)
    others = offered & (arms(len(offered)) != leader)
    expected_here = jnp.where(defers, deferred.estimates(obs, prior=expected), expected)
    challenger = lowest(expected_here, uniform(obs.key, 1), others)
    challenges = others.any() & (take(expected_here, challenger) < take(expected, leader))
    replaces = challenges & (take(known.lead, challenger) > _LEAD_TO_REPLACE)
    takes_deferred = others.any() & deferred.passes(challenger, obs, borrow)[0]
    steps_in = jnp.where(defers, takes_deferred, replaces)

    # 3. A probe, if nobody would predict.
    probes = defers & ~steps_in & (budget > _PROBE_AT) & take(offered, leader)

    expert = take(obs.offers, jnp.where(steps_in, challenger, leader))
    action = jnp.where(steps_in | ~defers | probes, expert, abstaining_arm(obs))
    choice = Choice(expected, leader, challenger, challenges, defers, probes)
    return State(known._replace(levels=levels, deferred=deferred), choice, budget, borrowed), action


def _learn(known: Statistics, choice: Choice, last: Feedback) -> Statistics:
    """Count the last round's label, and forget everything if it shows a change (4.)."""
    losses = last.model_losses
    challenged = choice.challenged & (arms(len(losses)) == choice.challenger)
    gained = jnp.where(challenged, take(losses, choice.leader) - losses, 0)

    def log_ratio(change: float) -> Array:
        """Of the losses' likelihood if their log odds have moved by `change`, to that if they are as expected."""
        return change * losses - jnp.log1p(choice.expected * math.expm1(change))

    log_ratios = jnp.where(last.labelled, jnp.stack([log_ratio(_CHANGE), log_ratio(-_CHANGE)]), 0)
    known = Statistics(
        overall=known.overall.add(last.labelled, losses),
        levels=known.levels.add_label(last.labelled, last),
        deferred=known.deferred.add_label(last.labelled & choice.deferred, last),
        lead=jnp.clip(known.lead + gained, -_LONGEST_LEAD, _LONGEST_LEAD),
        cusum=jnp.maximum(known.cusum + log_ratios, 0),
    )
    changed = known.cusum.max() > _ALARM + jnp.log1p(last.t.astype(jnp.float32))
    return jax.tree.map(lambda part: jnp.where(changed, 0, part), known)


def _probe_budget(budget: Array, choice: Choice, last: Feedback) -> Array:
    """Abstaining adds to the budget, a probe pays what it lost beyond the cost, and any other label empties it."""
    after_probe = jnp.minimum(budget + last.cost - last.loss, _LARGEST_BUDGET)
    after_label = jnp.where(choice.probed, after_probe, 0)
    return jnp.where(last.labelled, after_label, budget + _PROBE_SHARE * last.loss)
