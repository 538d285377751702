"""Ids, totals and doubtful labels."""

import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

RNG = np.random.default_rng(0)
ROWS = np.arange(120)
FRAME = pd.DataFrame({"a": RNG.random(120).round(3), "b": RNG.integers(0, 50, 120), "label": ROWS // 60})
COLUMNS = {
    "size": FRAME.a,
    "age": FRAME.b,
    "paid": ROWS % 2,
    "won": ROWS // 5 % 2,
    "sex": np.array(["f", "m"])[ROWS // 3 % 2],
    "port": np.array(["n", "s", "w"])[ROWS % 3],
    "species": np.array(["ash", "oak", "yew"])[ROWS % 3],
    "ill": np.array(["no", "yes"])[ROWS // 7 % 2],
}


def with_column(name, values, place=0):
    frame = FRAME.copy()
    frame.insert(place, name, values)
    return frame


@pytest.mark.parametrize("name", ["id", "PassengerId", "row_ID", "Sl. No.", "Index"])
@pytest.mark.parametrize("values", [ROWS, RNG.permutation(9000)[:120], [f"r{row}" for row in ROWS]], ids=range(3))
def test_a_named_id_is_left_out(name, values):
    data = sj.load_dataset(with_column(name, values, 1))
    assert data.feature_names == ("a", "b") and f"as an id: column {name!r}" in data.notes[1]


@pytest.mark.parametrize("values", [ROWS + 500, RNG.permutation(120), 7000 + 3 * ROWS], ids=range(3))
@pytest.mark.parametrize("header", [True, False])
def test_what_may_be_an_id_is_refused(write, values, header):
    path = write(with_column("Sample", values).to_csv(index=False, header=header))
    with pytest.raises(sj.InputError, match=r"may be an id.*drop=.*keep="):
        sj.load_dataset(path)
    assert [sj.load_dataset(path, **{option: 0}).features.shape[1] for option in ("drop", "keep")] == [2, 3]


@pytest.mark.parametrize("name", ["RowNumber", "Sample No", None])
def test_a_first_column_that_plainly_counts_the_rows_is_left_out(write, name):
    path = write(with_column(name, ROWS + 1).to_csv(index=False, header=bool(name)))
    assert sj.load_dataset(path, label="last").features.tolist() == FRAME[["a", "b"]].values.tolist()
    assert sj.load_dataset(path, label="last", keep=0).features.shape[1] == 3


WORDS = [first + second for first in "ABCDEFGHIJKL" for second in "abcdefghij"]


@pytest.mark.parametrize(
    ("values", "why"),
    [
        (WORDS, "free text"),
        ([f"data_{row}" for row in ROWS], "free text"),
        ([f"{WORDS[row]} {row}" if row % 4 == 0 else str(7000 - row * row) for row in ROWS], "free text"),
        (pd.date_range("2020-01-01", periods=120).strftime("%d/%m/%Y"), "dates"),
        (pd.date_range("2020-01-01", periods=120, freq="h").strftime("%Y-%m-%d %H:%M"), "dates"),
    ],
    ids=range(5),
)
def test_text_that_hardly_repeats_is_left_out(values, why):
    data = sj.load_dataset(with_column("extra", values))
    assert data.feature_names == ("a", "b") and f"as {why}: column 'extra'" in data.notes[1]
    assert sj.load_dataset(with_column("extra", values), categorical="extra").features.shape[1] == 122


@pytest.mark.parametrize("form", ["{} kg", "USD {}", "${}", "{}%", "120/{}", "<{}"])
def test_numbers_with_units_are_not_left_out_as_free_text(form):
    with pytest.raises(sj.InputError, match=r"drop=\['dose'\]"):
        sj.load_dataset(with_column("dose", [form.format(row) for row in ROWS]))


def test_the_column_before_a_last_one_of_names_is_not_taken_for_the_label():
    cars = pd.DataFrame({"economy": FRAME.a, "origin": ROWS % 3, "car": WORDS})
    with pytest.raises(sj.InputError, match="label="):
        sj.load_dataset(cars)
    assert sj.load_dataset(cars, label="economy").feature_names == ("origin",)


@pytest.mark.parametrize("top", ["more", "5more", "5+", ">4"])
def test_a_scale_with_an_open_end_holds_categories(top):
    data = sj.load_dataset(with_column("doors", np.array(["2", "3", "4", top])[ROWS % 4]))
    assert data.feature_names[:4] == ("doors=2", "doors=3", "doors=4", f"doors={top}")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("acid", RNG.permutation(900)[:120]),
        ("votes_no", RNG.permutation(900)[:120]),
        ("year", 1900 + ROWS),
        ("store_id", ROWS % 5),
        ("age", ROWS // 3),
        ("index", RNG.random(120)),
    ],
    ids=range(6),
)
def test_features_are_not_taken_for_ids(name, values):
    assert sj.load_dataset(with_column(name, values)).feature_names == (name, "a", "b")


@pytest.mark.parametrize("rows", [["sum"], ["mean"], ["sum", "mean"]])
@pytest.mark.parametrize("called", [False, True])
def test_totals_are_refused_or_dropped(write, rows, called):
    frame = pd.concat([FRAME, FRAME.agg(rows).round(2)])
    path = write(frame.to_csv(index=called))
    for load in (sj.load_dataset, sj.load_losses):
        with pytest.raises(sj.InputError, match=r"line 122 is a row of totals.*totals='drop'"):
            load(path)
    assert sj.load_dataset(path, totals="drop").fingerprint == sj.load_dataset(FRAME).fingerprint
    assert len(sj.load_dataset(path, totals="keep")) == len(frame)


def test_totals_above_the_data_and_in_the_label(write):
    with pytest.raises(sj.InputError, match="row 0 is a row of totals"):
        sj.load_dataset(pd.concat([FRAME.agg(["sum"]), FRAME]))
    assert sj.load_dataset(write("a;label\n0,5;1\n1,5;0\n4;1\n;Total\n"), totals="drop").labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "names", ["paid size port", "paid age size ill", "paid won size ill", "size paid age port", "size paid age sex"]
)
def test_a_last_text_column_is_no_label_if_another_is_as_likely(names):
    with pytest.raises(sj.InputError, match="label="):
        sj.load_dataset(pd.DataFrame({"Id": ROWS} | {name: COLUMNS[name] for name in names.split()}))


@pytest.mark.parametrize("names", ["size age port", "age sex size port", "size paid sex ill", "paid size species"])
def test_a_last_text_column_is_the_label_otherwise(names):
    data = sj.load_dataset(pd.DataFrame({"Id": ROWS} | {name: COLUMNS[name] for name in names.split()}))
    assert data.label_name == names.split()[-1]
