"""Models that have seen the evaluated rows, and what counts as a file's last rows."""

import numpy as np
import pytest
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import sleepjax as sj
from sleepjax.experts.leakage import lateness
from tests.experts.helpers import TWO, X, table_of

MEMORISERS = [
    KNeighborsClassifier(1),
    make_pipeline(StandardScaler(), SVC()),
    DecisionTreeClassifier(random_state=0),
    RandomForestClassifier(10, random_state=0),
    ExtraTreesClassifier(10, random_state=0),
    BaggingClassifier(n_estimators=5, max_features=2, bootstrap=False, random_state=0),
    VotingClassifier([("near", KNeighborsClassifier(1)), ("bayes", GaussianNB())]),
]


@pytest.mark.parametrize("model", MEMORISERS, ids=lambda model: type(model).__name__)
def test_models_fitted_on_the_evaluated_rows_are_refused(model):
    data = sj.Dataset(X, np.random.default_rng(0).integers(2, size=400))
    train, test = data.split()
    for fitted, evaluated in (data, data), (data, test), (train, train), (train, data):
        with pytest.raises(sj.InputError, match="was fitted on rows of"):
            table_of(evaluated, [model.fit(fitted.features, fitted.labels)])
    assert table_of(train, [model], allow_repeats=True).errors.mean() < 0.45
    assert table_of(test, [model]).errors.mean() > 0.4
    for key in range(3):  # Separate records of few values are often equal.
        train, test = sj.Dataset((X * [2, 0.2, 0.02]).round(), TWO).split(0.3 + 0.2 * key, key)
        assert table_of(test, [model.fit(train.features, train.labels)]).errors.mean() > 0.05


@pytest.mark.parametrize(
    "labels",
    [np.repeat([2, 0, 1], 400), np.tile(np.repeat([0, 1], 100), 6), np.arange(1200) > 1189, -np.arange(1200) / 7],
    ids=["sorted", "blocks", "a rare class last", "numbers"],
)
def test_the_last_stretch_of_a_file_sorted_by_label_is_a_fair_share_of_its_labels(labels):
    late = lateness(sj.Dataset(np.zeros(1200), labels), 0) > 0.8
    assert late.mean() == pytest.approx(0.2, abs=0.03)
    assert labels[late].mean() == pytest.approx(labels.mean(), rel=0.1)


def test_the_last_stretch_of_other_files_is_their_end():
    labels = np.random.default_rng(0).random(1000) < np.linspace(0, 1, 1000)
    assert np.flatnonzero(lateness(sj.Dataset(np.zeros(1000), labels), 0) > 0.8).tolist() == list(range(800, 1000))
