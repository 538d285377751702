"""The regression of each arm's reward on the features, which all contextual learners share."""

from dataclasses import field, replace
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sleepjax.compiler.primitives import SMALL, materialize
from sleepjax.errors import InputError, check_choice, check_numbers
from sleepjax.learners.rules.branching import either
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Feedback, Learner, Needs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.sums import Sum

# A first update shrinks the root by a feature's size, by subtraction. Beyond 2^20, too few bits of it are left.
NEEDS = Needs(features=True, delay=True, largest_feature=2.0**20)
_FEW_FEATURES = 72  # up to here, a sum that is written out beats a matrix product
_LEAST_DISCOUNT = 0.01  # a round of forgetting also shrinks the root by subtraction
_matmul = partial(jnp.matmul, precision="highest")


@pytree
class Scale:
    """The level, the range and the noise of the losses seen so far, which free a learner from their unit.

    Attributes:
        origin: the first loss seen, or the middle of the first round's.
        low, high: the least and the greatest.
        count: how many were seen.
        squares: the sum of a regression's squared errors on them, in units of the range.
    """

    origin: Array
    low: Array
    high: Array
    count: Sum
    squares: Sum

    @staticmethod
    def start(binary: bool = False) -> "Scale":
        """Nothing seen yet, or with `binary`, the range from 0 to 1."""
        one = jnp.float32(binary)
        return Scale(one, jnp.float32(0), one, Sum.zeros().add(one), Sum.zeros())

    @property
    def unit(self) -> Array:
        """The range. While all losses have been equal, so are all predictions, and any unit will do."""
        return jnp.where(self.high > self.low, self.high - self.low, 1)

    @property
    def noise(self) -> Array:
        """The errors' variance, in units of the range."""
        return self.squares.value / jnp.maximum(self.count.value, 1)

    def add(self, seen: Array, losses: Array) -> "Scale":
        low, high = jnp.where(seen, losses, jnp.inf).min(), jnp.where(seen, losses, -jnp.inf).max()
        first = seen.any() & (self.count.value == 0)
        wider = replace(
            self,
            origin=jnp.where(first, (low + high) / 2, self.origin),
            low=jnp.where(first, low, jnp.minimum(low, self.low)),
            high=jnp.where(first, high, jnp.maximum(high, self.high)),
            count=self.count.add(seen.sum(dtype=jnp.float32)),
        )
        return replace(wider, squares=self.squares.scaled(jnp.minimum(self.unit / wider.unit, 1) ** 2))

    def with_errors(self, errors: Array) -> "Scale":
        return replace(self, squares=self.squares.add(jnp.square(errors / self.unit).sum()))

    def faded(self, fading: Array) -> "Scale":
        """The noise forgets. The range does not, or a calm spell would end all exploring."""
        count, squares = (past.add(-fading * past.value) for past in (self.count, self.squares))
        return replace(self, count=count, squares=squares)


class Fit(NamedTuple):
    """For each arm: the fitted score of some features, and its standard deviation under a unit noise."""

    score: Array  # (K,)
    width: Array  # (K,)


class Forgetting(NamedTuple):
    fading: Array  # 1 - discount, which float32 resolves better
    precisions: Array  # (d,): of each weight's prior, which does not fade


@pytree
class Regression:
    """A ridge or logistic regression for each arm, or one for all, updated one observation at a time in d^2 steps.

    The weights' covariance is kept as a square root, by Potter's update, and both have compensated sums. In float32
    the covariance itself would stop changing after a few million rounds, and sooner where features are collinear.
    The logistic form takes one Newton step for each observation, which is the online Laplace approximation.

    Attributes:
        table: (models, d (d + 1)). A model has a block for each feature: its row of the root S, and then its weight.
        scale: without it, the reward is 1 - loss. With it, the reward is the first loss seen less the loss, or in the
            logistic form, the loss's place in the range seen, from 1 at the lowest to 0 at the highest.
        prior: the first row of the table, if the logistic form has to find the range. When that widens by over 1%,
            the rewards so far mean something else, and the regression starts again.
        size: the number of features.
        constant: add a constant feature, whose weight is the intercept.
        own_only: only the played arm is ever seen.
        shared: there is one model, to which each arm brings its own features.
    """

    table: Sum
    scale: Scale | None
    prior: Array | None
    forgetting: Forgetting | None
    size: int = static()
    logistic: bool = static()
    constant: bool = static()
    own_only: bool = static()
    shared: bool = static()

    @staticmethod
    def start(
        problem: Problem,
        logistic: bool = False,
        variance: float | None = None,
        unitless: bool = False,
        shared: bool = False,
        discount: float | None = None,
    ) -> "Regression":
        """Weights of 0, each with this prior `variance`: by default 1, or for the log-odds of d features, 4 / d.

        A `unitless` regression has a `Scale` and an intercept. By default the intercept's variance is then 1, and the
        others are at most 8 / d. The raw inputs of abstention always get an intercept.
        """
        assert problem.feature_shape is not None
        if shared and len(problem.feature_shape) == 1:
            raise InputError("shared=True needs a row of features for each arm, and here all arms have the same.")
        constant = unitless or problem.experts is not None
        size = problem.feature_shape[-1] + constant
        if logistic:
            usual = 4 / size
        elif unitless:
            usual = min(1.0, 8 / size)
        else:
            usual = 1.0
        variances = jnp.full(size, usual if variance is None else variance, jnp.float32)
        if unitless and variance is None:
            variances = variances.at[-1].set(1)
        first = (jnp.sqrt(variances)[:, None] * jnp.eye(size, size + 1, dtype=jnp.float32)).reshape(1, -1)
        table = Sum.zeros((1 if shared else problem.num_arms, first.size)).add(first)
        scale = Scale.start(logistic and problem.binary) if unitless else None
        forgetting = None if discount is None else Forgetting(jnp.float32(1 - discount), 1 / variances)
        prior = first if unitless and logistic and not problem.binary else None
        return Regression(table, scale, prior, forgetting, size, logistic, constant, problem.own_only, shared)

    @property
    def weights(self) -> Array:
        """Of 1 - loss, or of the log-odds: a row for each model, with any intercept last."""
        if self.scale is None or self.logistic:
            return self._weights
        return self._weights.at[:, -1].add(1 - self.scale.origin)

    def fit(self, features: Array) -> Fit:
        parts = _projected(self.table.total, self._by_arm(features))
        # The parts of S'x are squared, and the score, which comes last, is not.
        squared = materialize(parts * jnp.where(self._in_root[None] > 0, parts, 1))
        return Fit(squared[:, -1], jnp.sqrt(self._dot(squared, self._in_root)))

    def losses(self, features: Array) -> Array:
        """Each arm's predicted loss. With a scale, the logistic form averages it over the weights' uncertainty."""
        if self.scale is not None and self.logistic:
            score, width = self.fit(features)
            reward = jax.nn.sigmoid(score * lax.rsqrt(1 + jnp.pi / 8 * width**2))  # the probit approximation
            return self.scale.high - self.scale.unit * reward
        reward = self._link((self._weights * self._by_arm(features)).sum(1))
        return (1 if self.scale is None else self.scale.origin) - reward

    def correlated(self, noise: Array, features: Array) -> Array:
        """For each arm, a standard normal number: what one draw of shared weights adds to its score, over its width."""
        roots = _projected(self.table.total, self._by_arm(features))[:, :-1]
        return (roots * noise[None]).sum(1) * lax.rsqrt(jnp.maximum(jnp.square(roots).sum(1), 1e-30))

    def radius(self, width: Array, t: Array) -> Array:
        """How far each arm's score may be wrong, for a `unitless` regression. See `LinUCB` for the formula."""
        assert self.scale is not None
        rounds = t.astype(jnp.float32)
        if self.forgetting is not None:
            rounds = jnp.minimum(rounds, 1 / self.forgetting.fading)
        share = jnp.minimum(width**2 / (4 if self.logistic else 1), 1) / self.size
        log = jnp.log1p(share * (rounds / len(self.table.total)))
        if self.logistic:
            return width * jnp.sqrt(log if self.prior is None else log * (1 + 3 * share * log**2))
        return self.scale.unit * width * jnp.sqrt(log * (0.64 * self.scale.noise + 0.25 * share * log**2))

    def add(self, last: Feedback) -> "Regression":
        """Let a round go by, and learn from every arm that was seen in it."""
        features = self._by_arm(last.features)
        seen, losses = (last.seen_own, last.loss) if self.own_only else (last.seen, last.losses)
        table, scale = self._faded()
        if scale is None:
            rewards = 1 - losses
        else:
            scale = materialize(scale.add(jnp.asarray(seen), losses))
            rewards = (scale.high - losses) / scale.unit if self.logistic else scale.origin - losses
            seen &= scale.high > scale.low if self.logistic else True
        if self.prior is not None and scale is not None and self.scale is not None:  # start again if the range widened
            table = either(scale.unit > 1.01 * self.scale.unit, Sum.zeros(table.total.shape).add(self.prior), table)
        table, errors = self._learn_round(table, last.action, features, seen, rewards)
        if scale is not None and not self.logistic:
            scale = scale.with_errors(errors)
        return replace(self, table=table, scale=scale)

    def _learn_round(
        self, table: Sum, action: Array, features: Array, seen: Array, rewards: Array
    ) -> tuple[Sum, Array]:
        """`_learn` for the played arm alone, for each arm in turn on the shared model, or for all models at once."""
        if self.own_only:
            model = jnp.int32(0) if self.shared else action
            row, errors = self._learn(take(table, model), take(features, action), seen, rewards)
            return table.put(model, materialize(row)), errors
        if self.shared:
            row, errors = lax.scan(lambda row, arm: self._learn(row, *arm), take(table, 0), (features, seen, rewards))
            return jax.tree.map(lambda part: part[None], row), errors
        return jax.vmap(self._learn)(table, jnp.broadcast_to(features, self._weights.shape), seen, rewards)

    def _learn(self, row: Sum, features: Array, seen: Array, reward: Array) -> tuple[Sum, Array]:
        """A model after one observation, and its error on that, over the error's deviation under a unit noise."""
        parts = materialize(_projected(row.total, features))
        predicted = self._link(parts[-1])
        weight = predicted * (1 - predicted) if self.logistic else 1.0
        row, s = self._update(row, parts, weight, reward - predicted, seen)
        return row, jnp.where(seen, (reward - predicted) * lax.rsqrt(s), 0)

    def _update(
        self, row: Sum, parts: Array, w: Array | float, gradient: Array, wanted: Array | bool
    ) -> tuple[Sum, Array]:
        """Potter's update, where `parts` has v = S'x and w is the observation's weight. Also s = 1 + w v.v."""
        v = parts * self._in_root
        s = 1 + w * self._dot(v, v)
        steps = jnp.where(self._in_root > 0, -w * v / (s + jnp.sqrt(s)), gradient / s)
        direction = self._dot(row.total.reshape(self.size, -1), v)
        return row.add(materialize(direction[:, None] * materialize(jnp.where(wanted, steps, 0))[None]).ravel()), s

    def _faded(self) -> tuple[Sum, Scale | None]:
        """All that is known is discounted, and the prior is then made whole again by observing 0 for each weight.

        Without that, the covariance would overflow in any direction that the features never take.
        """
        if self.forgetting is None:
            return self.table, self.scale
        fading, precisions = self.forgetting
        growth = jnp.expm1(-jnp.log1p(-fading) / 2) * jnp.tile(self._in_root, self.size)

        def restore(feature: Array, row: Sum) -> Sum:
            parts = materialize(take(row.total.reshape(self.size, -1), feature))
            w = fading * take(precisions, feature)
            return self._update(row, parts, w, -w * parts[-1], True)[0]

        table = jax.vmap(lambda row: lax.fori_loop(0, self.size, restore, row.add(growth * row.total)))(self.table)
        return table, self.scale and self.scale.faded(fading)

    @property
    def _weights(self) -> Array:
        return self.table.total[:, self.size :: self.size + 1]

    @property
    def _in_root(self) -> Array:
        """(d + 1,): 1 for the entries of a block that belong to S, and 0 for the weight."""
        return (jnp.arange(self.size + 1) < self.size).astype(jnp.float32)

    def _dot(self, array: Array, vector: Array) -> Array:
        """A small table has its runs side by side, where a sum of products is faster than a matrix product."""
        if self.table.total.size > SMALL:
            return _matmul(array, vector)
        return (array * jnp.broadcast_to(vector, array.shape)).sum(-1)

    def _link(self, score: Array) -> Array:
        return jax.nn.sigmoid(score) if self.logistic else score

    def _by_arm(self, features: Array) -> Array:
        """A row for each arm, or one for all."""
        return jnp.pad(jnp.atleast_2d(features), ((0, 0), (0, int(self.constant))), constant_values=1)


@pytree
class RegressionLearner(Learner):
    """A learner that keeps a `Regression`. See `LinUCB` for the settings."""

    shared: bool = static(default=False, kw_only=True)
    discount: float | None = field(default=None, kw_only=True)

    def check(self) -> None:
        check_choice("shared", self.shared, (False, True))
        if self.discount is not None:
            check_numbers("discount", self.discount, _LEAST_DISCOUNT, 1, ndim=0)

    def regression(
        self, problem: Problem, unitless: bool, logistic: bool = False, variance: float | None = None
    ) -> Regression:
        return Regression.start(problem, logistic, variance, unitless, self.shared, self.discount)


def _projected(table: Array, features: Array) -> Array:
    """S'x and then w.x, for each row of the table or of the features."""
    size, step = features.shape[-1], features.shape[-1] + 1
    if size > _FEW_FEATURES:
        roots = table.reshape(*table.shape[:-1], size, step)
        for_each_row = jnp.broadcast_to(features, jnp.broadcast_shapes(features.shape, roots.shape[:-1]))
        return jnp.einsum("...i,...ij->...j", for_each_row, roots, precision="highest")
    return reduce(jnp.add, (table[..., i * step : (i + 1) * step] * features[..., i, None] for i in range(size)))
