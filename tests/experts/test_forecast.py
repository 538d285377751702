"""What predictions lose."""

import numpy as np
import pytest

import sleepjax as sj
from sleepjax.experts import FromPredictions, FromScores
from tests.experts.helpers import CHANCES, DATA, dense, noisy

MARGINS = np.array([-2, -0.5, 0.25, 3])  # of the true class
RIGHT = 1 / (1 + np.exp(-MARGINS))


@pytest.mark.parametrize(
    ("loss", "scale", "expected"),
    [
        ("ramp", None, [1, 1, 0.75, 0]),
        ("ramp", 0.5, [1, 1, 0.5, 0]),
        ("hinge", None, [1, 0.75, 0.375, 0]),
        ("sigmoid", None, 1 - RIGHT),
        ("logistic", None, np.minimum(-np.log2(RIGHT), 1)),
        ("brier", None, (1 - RIGHT) ** 2),
        (lambda margin: margin < 1, None, [1, 1, 1, 0]),
        (lambda predicted, actual: (predicted != actual) * np.where(actual == "yes", 1, 0.2), None, [0.2, 1, 0, 0]),
    ],
)
def test_classification_losses(loss, scale, expected):
    errors = dense(FromScores(MARGINS * [-1, 1, 1, -1], 0), loss=loss, scale=scale)[0][0]
    np.testing.assert_allclose(errors, expected, atol=1e-6)


def test_multiclass_and_regression_losses():
    data, scores = sj.Dataset([0, 1, 2], list("abc")), FromScores(np.array([[0.6, 0.3, 0.1]] * 3), 0)
    for loss, expected in {None: [0, 1, 1], "brier": [0.13, 0.43, 0.63], "hinge": [0.35, 0.65, 0.75]}.items():
        np.testing.assert_allclose(dense(scores, data, loss=loss)[0][0], expected, atol=1e-6)
    data, guess = sj.Dataset([0, 1, 2], [0.5, 1.5, 9.5]), FromPredictions([0.5] * 3, [True] * 3)
    assert dense(guess, data, loss="squared", scale=2)[0][0].tolist() == [0, 0.25, 1]
    np.testing.assert_allclose(dense(guess, data)[0][0], [0, 0.5 / data.labels.std(), 1], atol=1e-6)
    assert "absolute loss with scale 8.055" in sj.Abstention(data, 0.1, guess).notes


def test_a_loss_that_changes_is_worked_out_again():
    weight = [1.0]
    env = sj.Abstention(DATA, 0.2, FromScores(CHANCES), loss=lambda guess, actual: weight[0] * (guess != actual))
    assert env.table().errors.max() == 1
    weight[0] = 0.5
    assert env.table().errors.max() == 0.5


def test_hyperplanes_take_surrogates():
    data = sj.Dataset(*noisy(rows=200))

    def errors(loss):
        return sj.Abstention(data, 0.2, sj.experts.Hyperplanes(5, rings=3), loss=loss).table().errors

    margins = np.log(1 / errors("sigmoid") - 1)
    assert np.array_equal(margins < 0, errors(None))
    assert np.array_equal(errors(lambda guess, actual: guess != actual), errors(None))
    np.testing.assert_allclose(errors("ramp"), np.clip(1 - margins, 0, 1), atol=1e-4)
    assert sj.Abstention(data, 0.2).describe().regions.rows.sum() == 200
