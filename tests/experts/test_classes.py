"""A model's classes are matched to the data's, or refused."""

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import sleepjax as sj
from sleepjax.experts import FromModels, FromScores
from tests.experts.helpers import SIGNAL, THREE, TWO, X, accepts_of, dense, noisy, table_of


@pytest.mark.parametrize("labels", [[0, 1], [1, 2], [-1, 1], ["ham", "spam"], [True, False], [7.5, 2.5]])
@pytest.mark.parametrize("positive", [None, 0, 1])
@pytest.mark.parametrize("fitted_on", ["labels", "targets", "signs", "booleans"])
def test_two_classes_are_aligned_or_refused(labels, positive, fitted_on):
    data = sj.Dataset(X, np.array(labels)[TWO], positive=None if positive is None else labels[positive])
    y = {"labels": data.labels, "targets": data.targets, "signs": 2 * data.targets - 1, "booleans": data.targets == 1}
    y = y[fitted_on].astype(str) if y[fitted_on].dtype.kind == "f" else y[fitted_on]
    model = GaussianNB().fit(X, y)
    options = {}
    if (
        y.dtype.kind != "U"
        and (y == np.array(labels)[1 - TWO]).all()
        and (y.dtype != bool or data.labels.dtype == bool)
    ):
        options = {"classes": data.classes}  # The model's classes spell the labels, and mean the opposite.
        with pytest.raises(sj.InputError, match="classes="):
            table_of(data, [model])
    table = table_of(data, [model], thresholds=[0.5], **options)
    assert np.array_equal(table.errors[:, 0], model.predict(X) != y)
    assert np.array_equal(accepts_of(table)[:, 0], np.abs(2 * model.predict_proba(X)[:, 1] - 1) > 0.5)


@pytest.mark.parametrize("labels", [[0, 1, 2], [3, 1, 2], ["c", "a", "b"]])
@pytest.mark.parametrize("positive", [0, 1, 2])
def test_one_class_against_the_rest(labels, positive):
    data = sj.Dataset(X, np.array(labels)[THREE], positive=labels[positive])
    codes = np.unique(data.labels, return_inverse=True)[1]
    many, coded, two = (GaussianNB().fit(X, y) for y in (data.labels, codes, data.targets))
    table = table_of(data, [many, coded, two], thresholds=0.3)
    wrong = (many.predict(X) == data.positive) != data.targets
    assert np.array_equal(table.errors.T, [wrong, wrong, two.predict(X) != data.targets])
    chance = many.predict_proba(X)[:, list(many.classes_).index(data.positive)]
    assert np.array_equal(accepts_of(table)[:, 0], np.abs(2 * chance - 1) > 0.3)


def test_multiclass_margins_and_classes_that_one_side_lacks():
    labels = np.array(["x", "y", "z"])[THREE]
    full, partial = RidgeClassifier().fit(X, labels), RidgeClassifier().fit(X[THREE > 0], labels[THREE > 0])
    table = table_of(sj.Dataset(X, labels), [full, partial], thresholds=0.4)
    assert np.array_equal(table.errors.T, [full.predict(X) != labels, partial.predict(X) != labels])
    ranked = np.sort(full.decision_function(X), axis=1)
    gaps = [ranked[:, 2] - ranked[:, 1], np.abs(partial.decision_function(X))]
    assert np.array_equal(accepts_of(table).T, np.array(gaps) > 0.4)
    table = table_of(sj.Dataset(X[THREE > 0], labels[THREE > 0]), [full])
    assert np.array_equal(table.errors[:, 0], (full.predict(X) != labels)[THREE > 0])


def test_classes_that_cannot_be_matched_are_refused():
    data = sj.Dataset(X, np.array(["x", "y", "z"])[THREE])
    with pytest.raises(sj.InputError, match=r"'p', 'q', 'r'.*do not match.*'x', 'y', 'z'"):
        table_of(data, [GaussianNB().fit(X, np.array(["p", "q", "r"])[THREE])])
    shuffled = GaussianNB().fit(X, (THREE + 1) % 3)
    with pytest.raises(sj.InputError, match="in another order"):
        table_of(data, [shuffled])
    errors = table_of(data, [shuffled], classes=["z", "x", "y"]).errors[:, 0]
    assert np.array_equal(errors, shuffled.predict(X) != (THREE + 1) % 3)


@pytest.mark.parametrize("classes", [3, 4])
def test_pairwise_margins_are_read_as_pairs(classes):
    labels = np.digitize(SIGNAL, [-0.7, 0.7, 1.5][: classes - 1])
    train, test = sj.Dataset(X, labels).split()
    by_pair, by_class = (
        make_pipeline(StandardScaler(), SVC(decision_function_shape=shape)).fit(train.features, train.labels)
        for shape in ("ovo", "ovr")
    )
    table = sj.Abstention(test, 0.2, FromModels([by_pair, by_class], [1.05]), loss="ramp").table()
    np.testing.assert_allclose(*table.errors.T, atol=1e-6)
    np.testing.assert_array_equal(*accepts_of(table).T)
    with pytest.raises(sj.InputError, match=r"pairs of classes|scores 6 classes"):
        table_of(test, [by_pair.decision_function])


def test_columns_in_sorted_order_under_a_reversed_positive_are_refused():
    scores, labels = noisy(1)
    data, columns = sj.Dataset(scores, labels * 1, positive=0), [np.c_[-scores, scores]]
    with pytest.raises(sj.InputError, match="classes="):
        dense(FromScores(columns), data)
    assert np.array_equal(dense(FromScores(columns, classes=[0, 1]), data)[0][0], (scores[:, 0] > 0) != labels)
