"""SquareCB.G, and below it the solver of its convex programme.

With gaps D in units of 1 / gamma and w = G'p, the programme is

    minimise D.p + sum of p^2 / w + y,    subject to c_a = (1 - 2 p_a) / w_a - D_a <= y for each arm a.

It is solved by a primal-dual interior-point method with a fixed number of steps.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from sleepjax.errors import InputError
from sleepjax.learners.contextual.regression import NEEDS
from sleepjax.learners.contextual.square_cb import OracleLearner, State
from sleepjax.protocol.learner import Obs, Problem
from sleepjax.protocol.pytrees import pytree

MAX_ARMS = 256
_NEWTON_STEPS = 28
_CENTRING = 0.2  # the most by which a step shrinks the duality gap's target
_TOLERANCE = 1e-5  # the least such target, relative to the objective
_RIDGE = 1e-5  # keeps the Hessian's Cholesky factor finite


@pytree
class SquareCBG(OracleLearner):
    """`SquareCB` for feedback graphs: it plays the distribution that best trades predicted loss against what is seen.

    With predicted losses f, the round's edge probabilities G and w = G'p, the distribution p minimises

        p.f + max over a of (sum over j of (p_j - [j = a])^2 / (g w_j) - f_a),    g = gamma sqrt(K t),

    over the awake arms. An arm that no awake arm reveals is left out of the sum. The programme is solved afresh in each
    round, in K^3 steps and to about 0.5% of its value, for up to 256 arms.
    The settings are `SquareCB`'s.

    It is shown each round's probabilities before it plays, as in the paper. In a `censored` game they are those of
    bandit feedback. Under abstention, a prediction reveals every expert.

    Reference: Zhang, Zhang, Vrousgou, Luo and Mineiro 2023, arXiv 2302.08631. The programme was derived from the
    decision-estimation coefficient; it, the rate and the handling of sleeping arms are not checked against the paper.
    """

    label = "SquareCB.G"
    needs = replace(NEEDS, graph="chances")

    def init(self, problem: Problem) -> State:
        if problem.num_arms > MAX_ARMS:
            raise InputError(f"it takes up to {MAX_ARMS} arms, and there are {problem.num_arms:,}. Use SquareCB.")
        return super().init(problem)

    def distribution(self, gaps: Array, obs: Obs) -> Array:
        return best_distribution(gaps, obs.graph, obs.awake)


class Point(NamedTuple):
    """An iterate of the solver. `y` and `target` are scalars, and the rest are (K,)."""

    p: Array
    y: Array
    slack: Array  # y - c, once the constraints hold
    q: Array  # the constraints' multipliers: the distribution of the worst case's best arm
    bound: Array  # the multipliers of p >= 0
    target: Array  # for each product of a slack and its multiplier


class Programme(NamedTuple):
    """The sleeping arms, and those that nothing reveals, stay in the arrays and are masked by factors of 0."""

    gaps: Array  # (K,): D
    graph: Array  # (K, K): G
    awake: Array  # (K,): 0 or 1
    learnable: Array  # (K,): 1 if some awake arm reveals it

    def inverse_w(self, p: Array) -> Array:
        """1 / w."""
        return self.learnable / jnp.maximum(p @ self.graph, 1e-12)

    def constraints(self, p: Array) -> Array:
        return (1 - 2 * p) * self.inverse_w(p) - self.gaps

    def value(self, p: Array) -> Array:
        cases = jnp.square(p[None] - jnp.eye(len(p), dtype=p.dtype)) @ self.inverse_w(p) - self.gaps
        return p @ self.gaps + jnp.where(self.awake > 0, cases, -jnp.inf).max()

    def first_point(self) -> Point:
        count = jnp.maximum(self.awake.sum(), 1)
        p = self.awake / (count + jnp.sqrt(count * self.gaps))
        p /= jnp.maximum(p.sum(), 1e-12)
        target = (self.gaps @ p + self.inverse_w(p).max() + 1) / count
        c = self.constraints(p)
        y = c.max() + target * count
        q = self.awake / (y - c)
        return Point(p, y, y - c, q / jnp.maximum(q.sum(), 1e-30), target * self._inverse(p), target)

    def newton_step(self, point: Point) -> Point:
        p, y, slack, q, bound, target = point
        graph, eye = self.graph, jnp.eye(len(p))
        v = self.inverse_w(p)
        residual = self.constraints(p) + slack - y
        pull = q / slack  # each constraint's weight in the Hessian
        slopes = -2 * jnp.diag(v) - ((1 - 2 * p) * v**2)[:, None] * graph.T  # the constraints' Jacobian
        tilt = eye - ((p - q) * v)[:, None] * graph.T

        # y is eliminated, which centres the constraints' slopes on their weighted mean.
        q_aim = self.awake * target / slack + pull * residual
        mean_slope = pull @ slopes / pull.sum()
        excess = (q_aim.sum() - 1) / pull.sum()
        centred = slopes - mean_slope[None]
        q_aim -= pull * excess

        # Newton's direction for p, and from it those of the other variables.
        rows = jnp.concatenate([tilt, graph.T, centred])
        weights = jnp.concatenate([2 * v, 2 * jnp.maximum(q * (1 - q), 0) * v**3, pull])
        hessian = rows.T @ (weights[:, None] * rows) + jnp.diag(bound * self._inverse(p))
        gradient = self.gaps + 2 * p * v - graph @ jnp.square(p * v) + q_aim @ slopes - target * self._inverse(p)
        dp = self._solve_on_simplex(hessian, gradient)
        dy = mean_slope @ dp + excess
        dq = q_aim + pull * (centred @ dp) - q
        dslack = self.awake * (dy - slopes @ dp - residual)
        dbound = (target - bound * dp) * self._inverse(p) - bound

        # Step as far as stays inside, and then lower the target.
        primal = _step_length(dp * self._inverse(p), dslack / slack, 1.9 * (dp @ graph) * v)  # w at most halves
        dual = _step_length(dq * self._inverse(q), dbound * self._inverse(bound))
        p, y, slack = p + primal * dp, y + primal * dy, slack + primal * dslack
        q, bound = q + dual * dq, bound + dual * dbound
        count = self.awake.sum()
        target = (q @ slack + bound @ p) / 2 * jnp.maximum(_CENTRING, (1 - jnp.minimum(primal, dual)) ** 2)
        target = jnp.maximum(target, _TOLERANCE * (1 + jnp.abs(y) + self.gaps @ p)) / count
        return Point(p / p.sum(), y, slack, q, bound, target)

    def _solve_on_simplex(self, hessian: Array, gradient: Array) -> Array:
        """Newton's direction among the awake arms, whose entries sum to 0."""
        scale = self.awake * lax.rsqrt(jnp.maximum(jnp.diag(hessian), 1e-30))
        scaled = hessian * scale[:, None] * scale[None] + jnp.diag(1 - self.awake + _RIDGE)
        free, level = scale[None] * cho_solve(cho_factor(scaled), jnp.stack([gradient * scale, scale], 1)).T
        return level * free.sum() / level.sum() - free

    def _inverse(self, values: Array) -> Array:
        """1 / values on the awake arms, and 0 elsewhere."""
        return self.awake / jnp.maximum(values, 1e-30)


def best_distribution(gaps: Array, graph: Array, awake: Array) -> Array:
    """The p that solves the programme among the awake arms.

    >>> best_distribution(jnp.array([0.0, 1000.0]), jnp.ones((2, 2)), jnp.ones(2, bool)).round(3).tolist()
    [1.0, 0.0]
    """
    mask = awake.astype(jnp.float32)
    graph = graph.astype(jnp.float32) * mask[:, None] * mask[None]
    programme = Programme(gaps, graph, mask, (graph.max(0) > 0).astype(jnp.float32))

    def step(_: Array, carry: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
        """The best point so far is kept, since the value is steep enough for rounding to spoil a later one."""
        point, best, least = carry
        point = programme.newton_step(point)
        value = programme.value(point.p)
        better = value < least
        return point, jnp.where(better, point.p, best), jnp.where(better, value, least)

    with jax.default_matmul_precision("highest"):
        first = programme.first_point()
        return lax.fori_loop(0, _NEWTON_STEPS, step, (first, first.p, programme.value(first.p)))[1]


def _step_length(*relative_changes: Array) -> Array:
    """The longest step up to 1 that takes nothing more than 95% of its way to 0."""
    return 1 / jnp.maximum(1, -jnp.stack(relative_changes).min() / 0.95)
