"""A test file read like its training file."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import sleepjax as sj
from sleepjax.io.encoding import encode_rows

TRAIN = "size,town,label\n1,ash,no\n2,moss,yes\n9,reed,no\n,none,maybe\n"


@pytest.mark.parametrize(
    "text",
    [
        "size,town,label\n5,moss,yes\n,yew,yes\n7,reed,yes\n",
        "Label;Note;TOWN;Size\nyes;x;moss;5\nyes;x;yew;\nyes;y;reed;7\n",
        "5,moss,yes\n?,yew,yes\n7,reed,yes\n",
    ],
)
@pytest.mark.parametrize(
    ("categories", "features"),
    [("one-hot", [[5, 0, 1, 0, 0], [2, 0, 0, 0, 0], [7, 0, 0, 0, 1]]), ("codes", [[5, 1], [2, -1], [7, 3]])],
)
def test_columns_categories_medians_and_classes_are_the_training_file_s(write, text, categories, features):
    path = write(TRAIN, "train.csv")
    train = sj.load_dataset(path, categories=categories)
    for test in (
        sj.load_dataset(write(text), like=train),
        sj.load_dataset(write(text), like=path, categories=categories),
    ):
        assert (test.features.tolist(), test.feature_names) == (features, train.feature_names)
        assert (test.task, test.classes.tolist(), test.targets.tolist()) == (
            "multiclass",
            ["maybe", "no", "yes"],
            [2] * 3,
        )
        assert test.missing.all(1).tolist() == test.missing.any(1).tolist() == [False, True, False]
        assert "'yew'" in " ".join(test.notes) and not test.features.flags.writeable
    assert sj.load_dataset(path, like=train).fingerprint == train.fingerprint


def test_options_carry_over(write):
    options = {
        "label": "kind",
        "positive": "b",
        "categorical": "zone",
        "drop": "x",
        "decimal": ",",
        "spellings": "merge",
    }
    train = sj.load_dataset(write("kind;zone;x;w\na;1;0;1,500\nb;2;0;2,250\nc;3;1;3\n"), **options)
    for again in ({}, options):
        test = sj.load_dataset(write("kind;zone;x;w\nB.;3,0;5;1,250\nd;2;5;4\n"), like=train, **again)
        assert (test.features.tolist(), test.targets.tolist()) == ([[0, 0, 1, 1.25], [0, 1, 0, 4]], [1, 0])


def test_categories_that_look_like_numbers_or_gaps_in_the_test_file(write):
    train = sj.load_dataset(write("code,label\n01,a\n1,b\nnone,7\nx,a\ny,b\nz,a\n"), categories="codes")
    test = sj.load_dataset(write("code,label\n01,7\nnone,7\n1,7\n"), like=train)
    assert (test.features.ravel().tolist(), test.labels.tolist()) == ([0, 2, 1], ["7"] * 3)


def test_libsvm_columns_that_a_file_does_not_use(write):
    train = sj.load_dataset(write("1 0:1 2:3\n-1 1:2\n"))
    assert sj.load_dataset(write("1 1:5\n"), like=train).features.tolist() == [[0, 5, 0]]
    assert sj.load_dataset(write("1 2:5 9:1\n"), like=train).features.tolist() == [[0, 0, 5]]
    train = sj.load_dataset(write("1 1:1\n-1 2:2\n"))
    with pytest.raises(sj.InputError, match="from 0"):
        sj.load_dataset(write("1 0:5\n"), like=train)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("size,label\n1,no\n", {}, "no column 'town', which is a feature of train.csv"),
        ("size,town\n1,ash\n", {}, "no column 'label', which is the label"),
        ("1,2,ash,no\n3,4,ash,no\n", {}, "4 columns, but train.csv has 3"),
        ("size,town,label\n1,ash,no\n2,ash,never\n", {}, "line 3 has the label 'never'"),
        ("size,town,label\n1,ash,no\n3,ash,no\nbig,ash,no\n4,ash,no\n", {}, "line 4 has 'big'"),
        ("size,town,label\n1,Ash,no\n", {}, "spellings='merge'"),
        (TRAIN, {"categories": "codes"}, "keeps the features"),
        (TRAIN, {"drop": "size"}, "keeps the features"),
        (TRAIN, {"label": "town"}, "keeps the features"),
    ],
)
def test_what_cannot_be_read_alike_is_refused(write, text, options, cause):
    train = sj.load_dataset(write(TRAIN, "train.csv"))
    with pytest.raises(sj.InputError, match=cause):
        sj.load_dataset(write(text), like=train, **options)


def test_new_rows_need_no_label(write):
    train = sj.load_dataset(write(TRAIN), categories="codes")
    frame = pd.DataFrame({"size": [np.nan, 4], "town": ["reed", "ash"]})
    for rows in (frame, frame.iloc[:, ::-1], frame.to_numpy()):
        assert encode_rows(train, rows).features.tolist() == [[2, 3], [4, 0]]


@pytest.mark.parametrize("categories", ["one-hot", "codes"])
def test_experts_refuse_files_that_were_read_apart(write, categories):
    def towns(name, *towns):
        rows = [f"{row + len(name) / 8},{town},{int(town == 'moss')}\n" for row in range(4) for town in towns]
        return write("".join(["size,village,label\n", *rows]), name)

    train = sj.load_dataset(towns("train.csv", "ash", "moss", "reed"), categories=categories)
    models = sj.experts.FromModels([DecisionTreeClassifier().fit(train.features, train.labels)])
    path = towns("test.csv", "moss", "reed", "yew")
    for experts in (models, sj.experts.train(train, 0.2, inits=1, hidden=0, steps=1)):
        with pytest.raises(sj.InputError, match=r"encoded apart.*'ash'.*like=train"):
            sj.Abstention(sj.load_dataset(path, categories=categories), 0.2, experts).describe()
    assert sj.Abstention(sj.load_dataset(path, like=train), 0.2, models).describe().experts.error[0] == 0
