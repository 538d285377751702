"""Scores and predictions that were computed elsewhere."""

import numpy as np
import pandas as pd
import pytest

import sleepjax as sj
from sleepjax.experts import FromPredictions, FromScores
from tests.experts.helpers import CHANCES, DATA, dense, noisy


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "scores",
    [[-0.6, 0, 0.8, 0.4], CHANCES, CHANCES[:, None], np.c_[1 - CHANCES, CHANCES], np.c_[1 - CHANCES, CHANCES][:, None]],
)
def test_every_form_of_scores_abstains_at_equality(scores, dtype):
    errors, accepts = dense(FromScores(np.array(scores, dtype), [0.6, 0, 0.4]))
    assert accepts == [[0, 0, 1, 0], [1, 0, 1, 1], [1, 0, 1, 0]]
    assert errors[0].tolist() == [0, 1, 0, 1]


def test_kind_names_and_own_confidence():
    assert dense(FromScores(CHANCES, 0.5, kind="margins"))[1] == [[0, 0, 1, 1]]
    assert dense(FromScores([CHANCES, CHANCES], 2, confidence=[4, 3, 2, 1]))[1] == [[1, 1, 0, 0]] * 2
    env = sj.Abstention(DATA, 0.2, FromScores(pd.DataFrame({"a": CHANCES, "b": CHANCES}), quantiles=[0, 0.5]))
    assert env.describe().experts.expert.tolist()[1:3] == ["a, confidence > 0.4", "b, always"]


def test_default_thresholds_abstain_on_set_shares_and_survive_ties():
    scores, labels = noisy(1)
    data = sj.Dataset(scores, labels)
    assert np.mean(dense(FromScores(scores), data)[1], axis=1).tolist() == [1, 0.9, 0.75, 0.5, 0.25]
    votes = np.where(np.arange(3000) < 900, 0.6, 1.0)
    assert np.mean(dense(FromScores(votes), data)[1], axis=1).tolist() == [1, 0.7]


def test_scores_are_copied():
    scores = CHANCES.copy()
    experts = FromScores(scores, sj.over("gamma", [0.1]))
    scores[:] = 0
    assert np.array_equal(experts.scores.value, CHANCES)


@pytest.mark.parametrize("no, yes, gap", [("no", "yes", None), (0, 1, np.nan), (-1, 1, 0), (False, True, False)])
def test_predictions_in_any_encoding(no, yes, gap):
    accepts = np.array([[1, 1], [1, 0], [1, 1], [1, 0]])
    errors, found = dense(FromPredictions([[no, yes], [no, gap], [yes, yes], [yes, gap]], accepts))
    assert found == accepts.T.tolist()
    assert errors.tolist() == [[0, 1, 0, 1], [1, 0, 0, 0]]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: FromScores(CHANCES[:3]), {}, "3 rows, but data has 4"),
        (lambda: FromScores([0, 1, np.nan, 2]), {}, "NaN at index 2"),
        (lambda: FromScores([-2, -0.5, 0.25, 3], kind="probabilities"), {}, "not probabilities"),
        (lambda: FromScores(CHANCES, [0], quantiles=[0]), {}, "not both"),
        (lambda: FromScores(CHANCES, []), {}, "thresholds is empty"),
        (lambda: FromScores(CHANCES, classes=["no", ["yes"]]), {}, "must be a list of labels"),
        (lambda: FromScores(CHANCES, rows_per_region="exakt"), {}, "Did you mean 'exact'"),
        (lambda: FromScores(CHANCES, np.arange(6000)), {}, "limited to 5,000"),
        (lambda: FromScores(CHANCES), {"loss": "squared"}, "Unknown binary loss"),
        (lambda: FromScores(CHANCES), {"scale": 2}, "scale has no meaning"),
        (lambda: FromScores([-2, -0.5, 0.25, 3]), {"loss": lambda margin: margin}, r"in \[0, 1\]"),
        (lambda: FromScores([-2, -0.5, 0.25, 3]), {"loss": lambda margin: 0.5}, "as many losses"),
        (lambda: FromPredictions(CHANCES, [1] * 4), {}, "use FromScores"),
        (lambda: FromPredictions([0, 1, 1, 0], CHANCES), {}, "true or false"),
        (lambda: FromPredictions([0, 1, None, 0], [1] * 4), {}, "missing prediction"),
        (lambda: FromPredictions({"a": [0] * 4}, {"b": [1] * 4}), {}, "accepts names"),
        (lambda: FromPredictions([0, 1, 1, 0], [1] * 4), {"loss": "ramp"}, "needs scores"),
    ],
)
def test_bad_input_is_named(make, options, message):
    with pytest.raises(sj.InputError, match=message):
        dense(make(), **options)
