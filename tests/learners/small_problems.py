"""Small tables of losses with awkward cases in them, on which a NumPy loop can follow a learner."""

import numpy as np

import sleepjax as sj
from tests.learners.dense_loops import play

T, K = 300, 6
SETS = np.array([[1, 1, 1, 1, 1, 1], [0, 1, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0]], bool)


def problem(seed, binary=False):
    """Losses with two equal arms, rounds with nobody awake, and a directed graph that may lack a self-loop."""
    rng = np.random.default_rng(seed)
    losses = rng.binomial(1 if binary else 8, rng.random(K), (T, K)) / (1 if binary else 8)
    losses[:, 1] = losses[:, 3]
    awake = SETS[rng.choice(4, T, p=[0.4, 0.3, 0.2, 0.1])]
    return losses, awake, rng.random((K, K)) < np.where(np.eye(K), 0.95, 0.3)


def actions_on(learner, losses, awake, graph, key=0):
    return play(learner, sj.Environment(sj.Table(losses), graph=graph, awake=awake), T, key)
