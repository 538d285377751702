"""The parts that the built-in learners are made of. Each is written for one run, and is fast for many.

Random numbers are addressed by key, index and stream, so no key needs splitting: `uniform(obs.key)` and
`uniform(obs.key, 1)` are independent, of each other and of whatever `jax.random` draws from that key.

>>> import jax, jax.numpy as jnp
>>> tally = Tally.start(3).add(jnp.array([True, True, True]), jnp.array([0.5, 0.25, 0.75]))
>>> int(lowest(tally.mean, uniform(jax.random.key(0))))
1
"""

from sleepjax.learners.rules.beta import beta
from sleepjax.learners.rules.branching import either, when
from sleepjax.learners.rules.choosing import lowest, sample
from sleepjax.learners.rules.estimates import Estimates
from sleepjax.learners.rules.optimism import bernoulli_kl, kl_lower_bound
from sleepjax.learners.rules.tally import Tally, leader
from sleepjax.learners.rules.weights import distribution, importance_weighted, mixed, seen_chances
from sleepjax.protocol.arrays import add_at, put, take
from sleepjax.protocol.randomness import bernoulli, normal, uniform
from sleepjax.protocol.sums import Sum

__all__ = [
    "Estimates",
    "Sum",
    "Tally",
    "add_at",
    "bernoulli",
    "bernoulli_kl",
    "beta",
    "distribution",
    "either",
    "importance_weighted",
    "kl_lower_bound",
    "leader",
    "lowest",
    "mixed",
    "normal",
    "put",
    "sample",
    "seen_chances",
    "take",
    "uniform",
    "when",
]
