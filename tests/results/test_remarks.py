"""Tables say what their intervals are over."""

import numpy as np
import pytest

import sleepjax as sj
from sleepjax.engine.sweeps.result import Result
from sleepjax.engine.sweeps.sweep import Sweep
from tests.problems.test_outcomes import AppleTasting
from tests.results.synthetic import power_law

DATA = sj.Dataset(np.arange(40.0), np.arange(40) % 2)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (sj.Environment(sj.Bernoulli([0.1, 0.2])), "fresh losses"),
        (sj.Environment(sj.Table(np.eye(5))), "not the chance in the rows"),
        (lambda: sj.Environment(sj.Table(np.eye(5))), "not the chance in the rows"),
        (sj.Contextual(DATA, order="given"), "not the chance in the rows"),
        (sj.Contextual(DATA), "shuffle one fixed data set"),
        (sj.Abstention(DATA, 0.1), "resample one fixed data set"),
        (AppleTasting(), "3 seeds on one instance."),
    ],
)
def test_fixed_data_is_told_from_fresh_losses(env, words):
    sweep = Sweep({"A": sj.Uniform(), "B": sj.Uniform()}, env, horizon=5, seeds=3)
    result = Result(sweep, checked=False).dataset({})
    for table in (sj.summary(result), sj.compare(result)):
        assert words in repr(table)
        assert ("fresh" in repr(table)) == ("fresh" in words)
        assert ("coin flips, not rows" in table.to_csv()) == ("chance" in words)
    assert ("fixed data" in sj.latex_table(result)) == ("fixed" in words or "chance" in words)


def test_draws_are_told_from_seeds():
    assert sj.compare(power_law(draws=4)).attrs["interval"] == "Intervals are over 4 draws of the instance."
    assert "interval" not in sj.summary(power_law(seeds=1)).attrs
