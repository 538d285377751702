"""Small data sets that the tests of experts share, and tables in forms that are easy to compare."""

import numpy as np

import sleepjax as sj
from sleepjax.experts import FromModels

DATA = sj.Dataset(np.arange(4), ["no", "yes", "yes", "no"])
CHANCES = np.array([0.2, 0.5, 0.9, 0.7])

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3)) * [1, 10, 100]
SIGNAL = X[:, 0] + X[:, 1] / 10 + RNG.normal(size=400) * 0.6
TWO, THREE = (SIGNAL > 0).astype(int), np.digitize(SIGNAL, [-0.7, 0.7])


def dense(experts, data=DATA, **options):
    table = sj.Abstention(data, 0.2, experts, **options).table()
    return table.errors[:, table.predictor].T, table.accepts[table.pattern].T.astype(int).tolist()


def noisy(models=6, rows=3000):
    rng = np.random.default_rng(1)
    truth = rng.normal(size=rows)
    return truth[:, None] + rng.normal(size=(rows, models)) * 0.4, truth + rng.normal(size=rows) * 0.5 > 0


def table_of(data, models, **options):
    return sj.Abstention(data, 0.2, FromModels(models, **options)).table()


def accepts_of(table):
    return table.accepts[table.pattern]
