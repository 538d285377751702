"""KL-ABS for models that say how sure they are: each one's own levels of confidence, and a watch for change."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.learners.abstention.label_tally import evidence_above
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.kl import bernoulli_kl
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import arms, take
from sleepjax.protocol.learner import Feedback, Obs, Problem
from sleepjax.protocol.randomness import uniform

_LEAD, _LONGEST_LEAD = 5, 30  # in losses: what a deputy needs over the leader to replace it, and the most that counts
_PROBING = 0.01  # of what abstaining costs, which is saved up for probes
_PROBE_AT, _MOST_SAVED = 0.5, 2
_CHANGE = 1.5  # in the log odds of a loss, up or down, that is watched for
_ALARM = 8  # with ln t, the log likelihood ratio at which a change is believed
_INFORMATIVE = 2  # with ln n, the log likelihood ratio at which a loss is believed to depend on the confidence


class Levels(NamedTuple):
    """What is known of each model at each level of confidence."""

    labels: Tally  # at that level or below, so that a run of levels is a difference
    visits: Array  # the rounds at that level

    def add(self, counted: Array, last: Feedback) -> "Levels":
        seen = counted & (self._above(last.levels) >= 0)
        return self._replace(labels=self.labels.add(seen, jnp.where(seen, last.model_losses[:, None], 0)))

    def visit(self, counted: Any, obs: Obs) -> "Levels":
        return self._replace(visits=self.visits + (counted & (self._above(obs.levels) == 0)).astype(jnp.int32))

    def estimates(self, obs: Obs, prior: Array) -> Array:
        """Each model's mean loss at its present level, with `prior` as one more label."""
        above = self._above(obs.levels)
        count, total = (_at(part, above, 0) - _at(part, above, -1) for part in _floats(self.labels))
        return (total + prior) / (count + 1)

    def worth_asking(self, model: Array, obs: Obs, borrow: Any) -> tuple[Array, Array]:
        """Whether to predict with `model`, and the most labels that the test borrowed.

        A model loses no less where it is less sure, so its level is pooled with each run of the next surer ones.
        """
        above, own = self._above(take(obs.levels, model)), take(self, model)
        n, total = (part - _at(part, above, -1) for part in _floats(own.labels))
        borrowed, visits = n - _at(n, above, 0), _at(own.visits, above, 0).astype(jnp.float32)
        pooled = (above >= 0) & (n > 0) & (borrowed <= borrow)
        excess = _excess(obs.cost, total / n, n, visits)
        return jnp.where(pooled, excess, 0).max() <= 0, jnp.where(pooled, borrowed, 0).max()

    def always_worth_asking(self, model: Array, cost: Array) -> Array:
        """Whether no cut between `model`'s levels shows a difference, and it passes the test with them all as one."""
        own = take(self, model)
        n, total = _floats(own.labels)
        count = jnp.maximum(n[-1], 1)
        mean, sides = total[-1] / count, [(n, total), (n[-1] - n, total[-1] - total)]
        ratios = [jnp.where(n > 0, n * bernoulli_kl(jnp.clip(total / n, 0, 1), mean), 0) for n, total in sides]
        alike = (ratios[0] + ratios[1]).max() < _INFORMATIVE + jnp.log(count)
        return alike & (_excess(cost, mean, count, own.visits.sum().astype(jnp.float32)) <= 0)

    def _above(self, levels: Array) -> Array:
        """How far each level lies above each of `levels`."""
        return arms(self.visits.shape[1]).reshape(*[1] * levels.ndim, -1) - levels[..., None]


def _excess(cost: Array, mean: Array, n: Array, visits: Array) -> Array:
    """How far the evidence of n labels for deferring exceeds what that many visits call for."""
    return evidence_above(cost, mean, n) - jnp.maximum(jnp.log(visits / (2 * n)), 0)


def _at(values: Array, above: Array, distance: int) -> Array:
    return jnp.where(above == distance, values, 0).sum(-1)


class Knowledge(NamedTuple):
    """What has been learned since the last change. It starts as zeros."""

    overall: Tally  # (models,)
    levels: Levels
    deferred: Levels  # of the rounds that the leader would defer
    lead: Array  # (models,): how much less each has lost than the leader, as a deputy that expected to
    drift: Array  # (2, models): Page's sums of the evidence that a model has got worse, and better


class Grounds(NamedTuple):
    """What the last choice rested on."""

    expected: Array  # (models,): their losses
    leader: Array
    deputy: Array
    challenged: Array  # whether the deputy expected to lose less
    deferred: Array
    probed: Array


class ByConfidence(NamedTuple):
    """See `KLABS` for the rule."""

    known: Knowledge
    grounds: Grounds
    savings: Array  # for probes, since the last label that was no probe
    borrowed: Array

    @staticmethod
    def start(problem: Problem) -> "ByConfidence":
        assert problem.experts is not None
        shape, binary = problem.experts.levels, problem.experts.binary
        assert shape is not None
        levels, zeros = (
            Levels(Tally.start(shape, binary), jnp.zeros(shape, jnp.int32)),
            jnp.zeros(shape[0], jnp.float32),
        )
        known = Knowledge(Tally.start(shape[0], binary), levels, levels, zeros, jnp.stack([zeros, zeros]))
        grounds = Grounds(zeros, jnp.int32(0), jnp.int32(0), *[jnp.bool_(False)] * 3)
        return ByConfidence(known, grounds, jnp.float32(0), jnp.float32(0))

    def learn(self, last: Feedback) -> "ByConfidence":
        known, grounds, losses = self.known, self.grounds, last.model_losses
        challenger = grounds.challenged & (arms(len(losses)) == grounds.deputy)
        gained = jnp.where(challenger, take(losses, grounds.leader) - losses, 0)
        ratios = [step * losses - jnp.log1p(grounds.expected * math.expm1(step)) for step in (_CHANGE, -_CHANGE)]
        known = Knowledge(
            overall=known.overall.add(last.labelled, losses),
            levels=known.levels.add(last.labelled, last),
            deferred=known.deferred.add(last.labelled & grounds.deferred, last),
            lead=jnp.clip(known.lead + gained, -_LONGEST_LEAD, _LONGEST_LEAD),
            drift=jnp.maximum(known.drift + jnp.where(last.labelled, jnp.stack(ratios), 0), 0),
        )
        changed = known.drift.max() > _ALARM + jnp.log1p(last.t.astype(jnp.float32))
        known = jax.tree.map(lambda part: jnp.where(changed, 0, part), known)
        left = jnp.where(grounds.probed, jnp.minimum(self.savings + last.cost - last.loss, _MOST_SAVED), 0)
        return self._replace(known=known, savings=jnp.where(last.labelled, left, self.savings + _PROBING * last.loss))

    def choose(self, obs: Obs, borrow: Any) -> tuple["ByConfidence", Array]:
        known, offered = self.known, obs.offers >= 0
        count, total = _floats(known.overall)
        leader = lowest(total, uniform(obs.key))
        levels = known.levels.visit(True, obs)
        expected = levels.estimates(obs, (total + 0.5) / (count + 1))
        worth_it, borrowed = levels.worth_asking(leader, obs, borrow)
        worth_it |= (borrow > 0) & levels.always_worth_asking(leader, obs.cost)
        defers = ~(worth_it & take(offered, leader))

        deferred, others = known.deferred.visit(defers, obs), offered & (arms(len(offered)) != leader)
        hopes = jnp.where(defers, deferred.estimates(obs, expected), expected)
        deputy = lowest(hopes, uniform(obs.key, 1), others)
        challenges = others.any() & (take(hopes, deputy) < take(expected, leader))
        replaces = challenges & (take(known.lead, deputy) > _LEAD)
        steps_in = jnp.where(defers, others.any() & deferred.worth_asking(deputy, obs, borrow)[0], replaces)

        probes = defers & ~steps_in & (self.savings > _PROBE_AT) & take(offered, leader)
        expert = take(obs.offers, jnp.where(steps_in, deputy, leader))
        grounds = Grounds(expected, leader, deputy, challenges, defers, probes)
        state = ByConfidence(known._replace(levels=levels, deferred=deferred), grounds, self.savings, borrowed)
        return state, jnp.where(steps_in | ~defers | probes, expert, len(obs.awake) - 1)


def _floats(tally: Tally) -> tuple[Array, Array]:
    return tally.count.astype(jnp.float32), tally.total.value
