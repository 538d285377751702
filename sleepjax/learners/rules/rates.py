"""The learning rate that the exponential-weights baselines share."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.protocol.learner import Problem


def check_rate(eta: Any) -> None:
    if eta is not None:
        check_numbers("eta", eta, low=0, high=float(jnp.finfo(jnp.float32).max), ndim=0)


def horizon_rate(eta: Any, problem: Problem, second_moment: Any) -> Array:
    """`eta` if given, and otherwise the rate that minimises the regret bound ln K / eta + eta T second_moment / 2."""
    tuned = (2 * math.log(problem.num_arms) / (problem.horizon * second_moment)) ** 0.5
    return jnp.asarray(tuned if eta is None else eta).astype(jnp.float32)
