"""One refusal names all that needs settling, and what the user has named is not asked again."""

import numpy as np
import pandas as pd
import pytest

import sleepjax as sj

RNG = np.random.default_rng(0)
ROWS = np.arange(120)


def refusal(load, path, **options):
    with pytest.raises(sj.InputError) as caught:
        load(path, **options)
    return str(caught.value)


def test_a_data_set_s_problems_come_together(write):
    frame = pd.DataFrame(
        {
            "Sample": RNG.permutation(120),
            "mass": [f"{row} kg" for row in ROWS],
            "town": np.array(["Ash", "ash", "Elm"])[ROWS % 3],
            "price": RNG.random(120).round(3),
        }
    )
    path = write(frame.to_csv(index=False) + ",,Total,\n")
    said = refusal(sj.load_dataset, path)
    parts = ["5 things", "totals='drop'", "label=", "keep=['Sample']", "spellings=", "['Sample', 'mass', 'town']"]
    assert [part for part in parts if part not in said] == []
    data = sj.load_dataset(path, totals="drop", label="price", drop=["Sample", "mass"], spellings="merge")
    assert data.features.shape == (120, 2)


def test_a_loss_table_s_problems_come_together(write):
    frame = pd.DataFrame({"n": ROWS, "size": 1e6 + RNG.random(120), "a": RNG.random(120), "b": RNG.random(120)})
    path = write(frame.assign(c=frame.a.where(ROWS != 9)).to_csv(index=False))
    said = refusal(sj.load_losses, path)
    assert "drop=['n', 'size']" in said and "missing='asleep'" in said
    assert sj.load_losses(path, drop=["n", "size"], missing="asleep").columns == ("a", "b", "c")


def test_a_graph_s_problems_come_together(write):
    path = write("from,to,calls\nann,bob,3\nbob,ann,5\nAnn,cy,2\n")
    said = refusal(sj.graphs.load, path)
    assert all(option in said for option in ("weights='ignore'", "spellings=", "directed="))
    assert sj.graphs.load(path, weights="ignore", spellings="merge", directed=True).probabilities.sum() == 6


def test_a_named_column_shows_where_the_header_is(write):
    rows = "".join(f"{'ABC'[row % 3]},{row * 7 % 16},{row * 5 % 13},{row % 2}\n" for row in range(30))
    path = write("Marks\n\nGrade,1,2,3\n" + rows)
    assert "header=True" in refusal(sj.load_dataset, path, label=0)
    data = sj.load_dataset(path, label="grade")
    assert (len(data), data.feature_names) == (30, ("1", "2", "3"))
    assert len(sj.load_dataset(path, like=data)) == len(sj.load_dataset(path, drop="Grade", label=-1)) == 30
    assert sj.load_dataset(write("sky,walk\nwet,no\ndry,yes\nfog,no\n"), label="walk").labels.tolist()[0] == "no"
    assert sj.load_losses(write("when,10,20\n1,0.5,1\n2,0,0.25\n"), drop="when").columns == ("10", "20")
    assert len(sj.load_dataset(write("2019,2020,2021\n5,5,1\n1,3,0\n"), label="2021")) == 2
    assert sj.graphs.load(write("7,8,link\n1,2,0.5\n2,3,0.25\n"), weights="link").names == (1, 2, 3)


def test_columns_may_be_named_by_an_iterator(write):
    path = write("a,b,c,label\n0.5,0.25,1,0\n0,0.75,0.5,1\n")
    assert sj.load_dataset(path, drop=iter("ab")).feature_names == ("c",)
    assert sj.load_losses(path, columns=iter("abc"), drop=iter("b")).columns == ("a", "c")


def test_a_class_given_as_the_label_does_not_make_its_row_a_header(write):
    assert "Unknown column 'yes'" in refusal(sj.load_dataset, write("1.5,yes\n2,no\n3,yes\n4,no\n"), label="yes")


@pytest.mark.parametrize("load", [sj.load_dataset, sj.load_losses, sj.graphs.load])
@pytest.mark.parametrize(
    "text", ["", "a,b,c\n", "a;b;label\r\n\r\n", "source,target\n", ",a,b\n", "My results\n\na,b,c\n", "# a b c\n"]
)
def test_a_header_without_rows_is_called_empty(write, load, text):
    assert "it is empty" in refusal(load, write(text))


@pytest.mark.parametrize("load", [sj.load_dataset, sj.load_losses])
def test_so_is_a_lone_header_with_numbers_in_it(write, load):
    assert "it is empty" in refusal(load, write("task,1,2,3\n"))


@pytest.mark.parametrize(
    ("text", "features"),
    [
        ("days,label\n7, .5\n9, .25\n", [[7], [9]]),
        ("1.5\t2\t0\n2.5\t\t4\t1\n3.5\t5\t0\n0.5\t6\t1\n", [[1.5, 2], [2.5, 4], [3.5, 5], [0.5, 6]]),
        ('1.5  2  3\t"a b"\n2.5  4  5\t"c"\n', [[1.5, 2, 3], [2.5, 4, 5]]),
        ("day,label\n2010/01/01 00:00,39.4\n2010/01/01 01:00,39.2\n", [[1, 0], [0, 1]]),
    ],
)
def test_separators_that_are_easily_mistaken(write, text, features):
    assert sj.load_dataset(write(text), label="last").features.tolist() == features
