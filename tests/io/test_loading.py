import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

FRAME = pd.DataFrame(
    {
        "Size": [1.0, np.nan, 3.0, 8.0, 5.0],
        "Colour": ["red", "none", None, "red", "red"],
        "Label": ["yes", "no", "no", "yes", None],
    }
)


@pytest.mark.parametrize(
    ("source", "shape", "counts"),
    [
        ("eye", (14_980, 14), [8257, 6723]),
        ("higgs", (10_000, 28), [4705, 5295]),
        ("skin", (245_057, 3), [50_859, 194_198]),
        ("covtype", (92_962, 54), [47_634, 45_328]),
        ("cifar", (12_000, 25), [6000, 6000]),
        ("phishing", (11_055, 68), [4898, 6157]),
        ("ijcnn", (49_990, 22), [45_137, 4853]),
        ("cod-rna", (59_535, 8), [39_690, 19_845]),
        ("guide", (3089, 4), [1089, 2000]),
        ("formats/heart_scale", (270, 13), [150, 120]),
        ("formats/svmlight_classification.txt", (6, 21), [2, 2, 1, 1]),
        ("formats/openml_292_australian_sparse.arff.gz", (85, 14), [47, 38]),
        ("formats/diabetes.arff", (768, 8), [500, 268]),
        ("formats/labor.arff", (57, 16), [20, 37]),
        ("formats/sonar.csv", (208, 60), [111, 97]),
        ("formats/breast-cancer-wisconsin.data", (699, 10), [458, 241]),
        ("formats/svmguide1_header.csv", (3089, 4), [1089, 2000]),
    ],
)
def test_real_files(data_dir, source, shape, counts):
    data = sj.load_dataset(source, folder=data_dir, categories="codes")
    assert (data.features.shape, np.bincount(data.targets).tolist()) == (shape, counts)


def test_real_files_of_other_tasks(data_dir):
    assert len(sj.load_dataset(data_dir / "covtype.csv.gz").classes) == 7
    assert "".join(sj.load_dataset(data_dir / "letter-recognition.data").labels[:4]) == "TIDN"
    abalone = sj.load_dataset(data_dir / "abalone.csv")
    assert (abalone.task, abalone.targets[0]) == ("regression", 15)
    assert abalone.features[0].tolist() == [0, 0, 1, 0.455, 0.365, 0.095, 0.514, 0.2245, 0.101, 0.15]
    assert "Missing cells: 326" in sj.load_dataset(data_dir / "formats" / "labor.arff").notes[-1]
    higgs = sj.load_dataset(data_dir / "higgs.csv")
    np.testing.assert_array_equal(higgs.features, np.loadtxt(data_dir / "higgs.csv", delimiter=",")[:, 1:])


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_categories_and_missing_cells(tmp_path, capsys, form):
    source = FRAME if form == "frame" else tmp_path / f"data.{form}"
    if form != "frame":
        getattr(FRAME, f"to_{form}")(source)
    data = sj.load_dataset(source)
    assert data.feature_names == ("Size", "Colour=none", "Colour=red")
    assert data.features.tolist() == [[1, 0, 1], [4, 1, 0], [3, 0, 0], [8, 0, 1]]
    said = capsys.readouterr().err
    assert said.count("\n") == 1 and all(part in said for part in ("missing label", "median", "One-hot"))
    assert sj.load_dataset(source, missing="drop", drop="colour", quiet=True).features.tolist() == [[1], [3], [8]]
    assert not capsys.readouterr().err
    with pytest.raises(sj.InputError, match="missing cell"):
        sj.load_dataset(source, missing="error")


def test_gaps_are_remembered_through_splits_and_relabelling():
    data = sj.load_dataset(FRAME)
    gaps = np.array([[1, 0, 1], [np.nan, 1, 0], [3, np.nan, np.nan], [8, 0, 1]])
    np.testing.assert_array_equal(sj.load_dataset(data, positive="no").with_gaps(), gaps)
    for part in data.split():
        np.testing.assert_array_equal(part.with_gaps(), gaps[part.rows])
    assert data.fingerprint != sj.Dataset(data.features, data.labels).fingerprint
    assert sj.load_dataset(FRAME, missing="drop", drop="Colour").missing is None


@pytest.mark.parametrize(
    "text",
    [
        "0.1,0.2,0.3\n0.4,0.5,0.6\n0.7,0.8,0.9\n",
        "1,0.2,0\n0,0.5,1\n1,0.8,1\n",
        "sex,age,price\n1,0.2,3.5\n0,0.5,1.5\n1,0.8,2.5\n",
        "label,size,target\n1,0.2,0\n0,0.5,1\n1,0.8,1\n",
        "age,class,alone\n0.2,1,0\n0.5,0,1\n0.8,1,1\n",
    ],
)
def test_asks_for_a_label_that_cannot_be_told(write, text):
    with pytest.raises(sj.InputError, match="label="):
        sj.load_dataset(write(text))
    for label in (2, -1, "2", "last"):
        labels = sj.load_dataset(write(text), label=label).labels
        assert labels.tolist() == [float(line.split(",")[2]) for line in text.splitlines()[-3:]]


def test_text_that_would_be_misread_is_refused(write):
    path = write("doors,label\n2,yes\n4,no\n5+,Yes\n4,no\n2,yes\n4,no\n")
    with pytest.raises(sj.InputError, match=r"line 4 has '5\+'.*categorical=\['doors'\]"):
        sj.load_dataset(path)
    with pytest.raises(sj.InputError, match="both 'yes' and 'Yes'"):
        sj.load_dataset(path, categorical=["doors"])
    data = sj.load_dataset(path, categorical=["doors"], spellings="merge")
    assert data.feature_names == ("doors=2", "doors=4", "doors=5+") and data.classes.tolist() == ["no", "yes"]


def test_arff_dense_and_sparse(write):
    head = "% about\n@RELATION r\n@attribute 'a b' REAL\n@attribute c {'x, y',z}\n@attribute kind {no,\"y%s\"}\n@DATA\n"
    dense = sj.load_dataset(write(head + "1.5, 'x, y', 'y%s' % remark\n0,z,no\n?,z,no\n", "a.ARFF"))
    sparse = sj.load_dataset(write(head + "{0 1.5, 2 'y%s'}\n{1 z}\n{0 ?, 1 z}\n", "b.txt"))
    assert dense.features.tolist() == [[1.5, 1, 0], [0, 0, 1], [0.75, 0, 1]]
    assert dense.labels.tolist() == ["y%s", "no", "no"] and dense.fingerprint == sparse.fingerprint
    for row, cause in [("1,w,no", "line 7 has 'w'"), ("1,z", "line 7 has 2 cells"), ("{3 1}", "line 7 has '3 1'")]:
        with pytest.raises(sj.InputError, match=cause):
            sj.load_dataset(write(head + row, "c.arff"))


def test_keel_declares_its_inputs_and_outputs(write):
    head = "@relation r\n@attribute Kind{up, down}\n@attribute n integer[1, 9]\n@attribute w real [0.0, 1.0]\n"
    data = sj.load_dataset(write(head + "@inputs w\n@output Kind\n@data\nup, 1, 0.5\ndown, 9, <null>\n", "a.dat"))
    assert (data.feature_names, data.labels.tolist(), data.missing.sum()) == (("w",), ["up", "down"], 1)


def test_arff_strings_are_categories_or_free_text_and_dates_are_refused(write):
    head = "@relation r\n@attribute ticket string\n@attribute boat string\n@attribute class {0,1}\n"
    rows = [f"'{'PC ' * (row % 9 == 0)}{4000 + row}',{['2', '11', 'D', '?'][row % 4]},{row % 2}" for row in range(40)]
    data = sj.load_dataset(write(head + "@data\n" + "\n".join(rows)))
    assert data.feature_names == ("boat=11", "boat=2", "boat=D") and "free text: column 'ticket'" in data.notes[1]
    dated = write(head.replace("ticket string", "day date 'yyMMdd'") + "@data\n210104,D,0\n210105,E,1\n")
    with pytest.raises(sj.InputError, match=r"'day' holds dates.*drop=\['day'\]"):
        sj.load_dataset(dated)
    assert sj.load_dataset(dated, drop="day").features.shape == (2, 2)


def test_libsvm(write):
    data = sj.load_dataset(write("\ufeff+1 1:0.5 3:2\r\n\r\n-1 2:4 # remark\r\n", "data"))
    assert (data.features.tolist(), data.labels.tolist()) == ([[0.5, 0, 2], [0, 4, 0]], [1, -1])
    with pytest.raises(sj.InputError, match="line 2 is not a LIBSVM row"):
        sj.load_dataset(write("1 1:0.5\n-1 2:x\n1 1:2\n"))
    with pytest.raises(sj.InputError, match=r"multi-label.*'0,2'"):
        sj.load_dataset(write("1 2:0.25\n0,2 1:0.5 3:1\n"))
    with pytest.raises(sj.InputError, match="past the limit"):
        sj.load_dataset(write("1 1:0.5\n-1 2000000000:1\n"))


def test_npz(tmp_path):
    features, path = np.eye(3, dtype=np.float32), tmp_path / "data.npz"
    np.savez(path, X=features, y=["a", "b", "a"], weight=[1.5, 2, 3])
    data = sj.load_dataset(path)
    assert data.features.dtype == np.float32 and data.labels.tolist() == ["a", "b", "a"]
    assert sj.load_dataset(path, label="weight").targets.tolist() == [1.5, 2, 3]
    np.savez(path, X=features, y=np.array([{}, {}, {}]))
    with pytest.raises(sj.InputError, match="not unpickled"):
        sj.load_dataset(path)


def test_bundled_names():
    assert sj.load_dataset("Breast-Cancer").features.shape == (569, 30)
    digits = sj.load_dataset("digits")
    assert len(digits.classes) == 10 and sj.load_dataset(digits, positive=8).targets.sum() == 174
    with pytest.raises(sj.InputError, match="Did you mean 'phishing'"):
        sj.load_dataset("fishing")


@pytest.mark.parametrize("option", [{"missing": "drop"}, {"categories": "codes"}, {"keep": [0]}, {"sep": ";"}])
def test_options_for_reading_are_refused_for_a_dataset(option):
    with pytest.raises(sj.InputError, match=f"{next(iter(option))}= does not apply"):
        sj.load_dataset(sj.Dataset([[0.0], [1.0]], [0, 1]), **option)
