import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

FromScores, FromPredictions = sj.experts.FromScores, sj.experts.FromPredictions
DATA = sj.Dataset(np.arange(4), ["no", "yes", "yes", "no"])
CHANCES = np.array([0.2, 0.5, 0.9, 0.7])


def dense(experts, data=DATA, **options):
    table = sj.Abstention(data, 0.2, experts, **options).table()
    return table.errors[:, table.predictor].T, table.accepts[table.pattern].T.astype(int).tolist()


def noisy(models=6, rows=3000):
    rng = np.random.default_rng(1)
    truth = rng.normal(size=rows)
    return truth[:, None] + rng.normal(size=(rows, models)) * 0.4, truth + rng.normal(size=rows) * 0.5 > 0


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


def test_columns_in_sorted_order_under_a_reversed_positive_are_refused():
    scores, labels = noisy(1)
    data, columns = sj.Dataset(scores, labels * 1, positive=0), [np.c_[-scores, scores]]
    with pytest.raises(sj.InputError, match="classes="):
        dense(FromScores(columns), data)
    assert np.array_equal(dense(FromScores(columns, classes=[0, 1]), data)[0][0], (scores[:, 0] > 0) != labels)


@pytest.mark.parametrize("no, yes, gap", [("no", "yes", None), (0, 1, np.nan), (-1, 1, 0), (False, True, False)])
def test_predictions_in_any_encoding(no, yes, gap):
    accepts = np.array([[1, 1], [1, 0], [1, 1], [1, 0]])
    errors, found = dense(FromPredictions([[no, yes], [no, gap], [yes, yes], [yes, gap]], accepts))
    assert found == accepts.T.tolist()
    assert errors.tolist() == [[0, 1, 0, 1], [1, 0, 0, 0]]


def test_regions_are_large_label_free_and_ordered_by_confidence():
    scores, labels = noisy()
    env = sj.Abstention(sj.Dataset(scores, labels), sj.over("cost", [0.1, 0.3]), FromScores(scores))
    table, regions = env.table(), env.describe().regions
    assert len(table.accepts) > 500
    assert 4 <= len(regions) <= 8
    assert regions.rows.min() >= 3000 // 8
    assert regions.rows.sum() == 3000
    assert regions.predicting.is_monotonic_increasing
    assert regions.best_error.iloc[0] > 0.25 > 0.02 > regions.best_error.iloc[-1]
    assert f"{len(regions)} coarse regions of {regions.rows.min()} to" in env.notes
    other = sj.Abstention(sj.Dataset(scores, labels[::-1]), 0.1, FromScores(scores)).table()
    assert np.array_equal(other.region[other.pattern], table.region[table.pattern])


def test_the_size_of_regions_can_be_set():
    scores, labels = noisy()

    def env(models, size):
        return sj.Abstention(sj.Dataset(scores, labels), 0.1, FromScores(scores[:, :models], rows_per_region=size))

    assert env(1, None).table().rows_per_region.tolist() == [300, 450, 750, 750, 750]
    assert env(1, 601).table().rows_per_region.tolist() == [750] * 4
    assert env(1, 10**6).table().rows_per_region.tolist() == [3000]
    assert 50 <= env(6, 50).table().rows_per_region.min() <= np.median(env(6, 50).table().rows_per_region) < 60
    assert env(6, "exact").table().exact_regions
    assert "mostly luck" in env(6, "exact").notes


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


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: FromScores(CHANCES[:3]), {}, "3 rows, but data has 4"),
        (lambda: FromScores([0, 1, np.nan, 2]), {}, "NaN at index 2"),
        (lambda: FromScores(MARGINS, kind="probabilities"), {}, "not probabilities"),
        (lambda: FromScores(CHANCES, [0], quantiles=[0]), {}, "not both"),
        (lambda: FromScores(CHANCES, []), {}, "thresholds is empty"),
        (lambda: FromScores(CHANCES, rows_per_region="exakt"), {}, "Did you mean 'exact'"),
        (lambda: FromScores(CHANCES, np.arange(6000)), {}, "limited to 5,000"),
        (lambda: FromScores(CHANCES), {"loss": "squared"}, "Unknown binary loss"),
        (lambda: FromScores(CHANCES), {"scale": 2}, "scale has no meaning"),
        (lambda: FromScores(MARGINS), {"loss": lambda margin: margin}, r"in \[0, 1\]"),
        (lambda: FromScores(MARGINS), {"loss": lambda margin: 0.5}, "as many losses"),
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
