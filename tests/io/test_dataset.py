import pickle
import weakref

import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

X = np.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize(
    ("labels", "options", "task", "classes", "targets"),
    [
        ([1, -1, 1, 1, -1, -1], {}, "binary", [-1, 1], [1, 0, 1, 1, 0, 0]),
        (list("ababab"), {"positive": "A"}, "binary", ["b", "a"], [1, 0, 1, 0, 1, 0]),
        (list("cabcab"), {}, "multiclass", ["a", "b", "c"], [2, 0, 1, 2, 0, 1]),
        ([1, 2, 3, 1, 2, 3], {"positive": "2"}, "binary", ["not 2", 2], [0, 1, 0, 0, 1, 0]),
        ([1, 2, 3, 1, 2, 3], {"task": "regression"}, "regression", None, [1, 2, 3, 1, 2, 3]),
        ([0.5, 1, 2, 3, 4, 5], {}, "regression", None, [0.5, 1, 2, 3, 4, 5]),
    ],
)
def test_task_classes_and_targets(labels, options, task, classes, targets):
    data = sj.Dataset(X, labels, **options)
    assert (data.task, data.targets.tolist(), data.labels.tolist()) == (task, targets, labels)
    assert (data.classes is None) if classes is None else data.classes.tolist() == classes


@pytest.mark.parametrize(
    ("features", "labels", "options", "cause"),
    [
        ([[1.0], [np.nan]], [0, 1], {}, "NaN at index 1, 0"),
        (X, [0, 1], {}, "6 rows, but there are 2 labels"),
        (np.zeros((0, 2)), [], {}, "empty"),
        ([[1], [2]], [0, np.nan], {}, "NaN"),
        ([[1], [2]], ["a", None], {}, "all text or all numbers"),
        ([[1], [2]], [1, 1], {}, "two classes"),
        ([[1], [2]], ["a", "b"], {"positive": "c"}, "Unknown positive class"),
        ([[1], [2], [3]], [1, 2, 3], {"task": "binary"}, "positive="),
        (pd.DataFrame({"a": ["x", "y"]}), [0, 1], {}, "not numeric"),
        (pd.DataFrame({"a": [1, 2]}), pd.Series([0, 1], index=[1, 0]), {}, "different orders"),
    ],
)
def test_bad_input_names_its_cause(features, labels, options, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.Dataset(features, labels, **options)


def test_is_an_immutable_copy_identified_by_content():
    features = X.astype(np.float32)
    data = sj.Dataset(features, [0, 1] * 3)
    same = sj.Dataset(features, [0, 1] * 3, name="other")
    features[0, 0] = 99
    assert data.features[0, 0] == 0 and data.features.dtype == np.float32 and not data.features.flags.writeable
    assert data != same and weakref.ref(data)() is data
    assert data.fingerprint == same.fingerprint == pickle.loads(pickle.dumps(data)).fingerprint
    assert data.fingerprint != sj.Dataset(data.features, [0, 1] * 3, positive=0).fingerprint
    with pytest.raises(AttributeError):
        data.name = "changed"


def test_split_is_disjoint_and_keeps_the_classes():
    data = sj.Dataset(X, list("aaaabc"))
    train, test = data.split(1 / 3, key=1)
    assert (len(train), sorted([*train.rows, *test.rows])) == (2, list(range(6)))
    for part in (train, test):
        assert part.classes.tolist() == ["a", "b", "c"] and part.source == data.fingerprint
        np.testing.assert_array_equal(part.features, X[part.rows])
        np.testing.assert_array_equal(part.classes[part.targets], part.labels)
    assert data.split(key=1).train.rows.tolist() != data.split(key=2).train.rows.tolist()
    with pytest.raises(sj.InputError, match="empty"):
        data.split(0.01)
