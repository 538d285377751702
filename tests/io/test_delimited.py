"""The same tables, saved in the ways that people and their programs save them."""

import bz2
import gzip
import lzma
import re
import zipfile

import numpy as np
import pytest

import sleepjax as sj
from sleepjax.io import delimited

DATA = "age,height,label\n31,1.75,yes\n45,-1.625,no\n27,0.5,no\n52,1234.5,yes\n38,1.8,no\n"
EDGES = "source,target,p\nann,bob,0.5\nbob,cy,0.25\ncy,ann,0.75\nann,cy,0.125\n"
LOSSES = "a,b,c\n0.5,0.25,1\n0,0.75,0.5\n1,0,0.125\n0.5,0.5,0.5\n"

WAYS = {
    "clean": lambda text: text,
    "no header": lambda text: text.partition("\n")[2],
    "semicolons, decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs, decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "spaces, decimal commas": lambda text: text.replace(",", " ").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "aligned": lambda text: text.replace(",", "   ").replace("\n", " \n "),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).replace(",", ", "),
    "single quotes": lambda text: re.sub(r"[^,\n]+", r"'\g<0>'", text),
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n,,\n"),
    "units": lambda text: text.replace("\n", "\n-,-,-\n", 1),
    "title": lambda text: "Results, March\n\n" + text,
    "padded title": lambda text: "Results,,\n" + text,
    "title of three words": lambda text: "My own table\n\n" + text.replace(",", " "),
    "comments": lambda text: "# made by me\n" + text + "% the end\n",
    "numpy header": lambda text: "# " + text,
    "excel hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "capital header": lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2],
    "pandas index": lambda text: "".join(
        f"{index - 1 if index else ''},{line}\n" for index, line in enumerate(text.splitlines())
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_reader_gives_the_clean_result(write, way):
    data = sj.load_dataset(write(WAYS[way](DATA), "DATA.CSV"))
    assert data.features.tolist() == [[31, 1.75], [45, -1.625], [27, 0.5], [52, 1234.5], [38, 1.8]]
    assert data.labels.tolist() == ["yes", "no", "no", "yes", "no"]
    graph = sj.graphs.load(write(WAYS[way](EDGES)))
    assert graph.names == ("ann", "bob", "cy")
    assert graph.probabilities.tolist() == [[1, 0.5, 0.125], [0, 1, 0.25], [0.75, 0, 1]]
    losses = sj.load_losses(write(WAYS[way](LOSSES)))
    assert losses.tolist() == [[0.5, 0.25, 1], [0, 0.75, 0.5], [1, 0, 0.125], [0.5, 0.5, 0.5]]


@pytest.mark.parametrize(("suffix", "module"), [("GZ", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_and_truncated_ones(write, suffix, module):
    packed = module.compress(LOSSES.encode())
    assert sj.load_losses(write(packed, f"losses.csv.{suffix}")).shape == (4, 3)
    with pytest.raises(sj.InputError, match="cannot be read"):
        sj.load_losses(write(packed[:-12], f"losses.csv.{suffix}"))


def test_zip_of_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "losses.zip", "w") as archive:
        archive.writestr("losses.csv", LOSSES)
    assert sj.load_losses(tmp_path / "losses.zip").shape == (4, 3)


@pytest.mark.parametrize(
    ("text", "cause", "options", "expected"),
    [
        ("a;b\n1,234;5\n2,500;7\n", "decimal=", {"decimal": ","}, [[1.234, 5], [2.5, 7]]),
        ("a;b\n1.234;5\n2.500;7\n", "decimal=", {"decimal": ","}, [[1234, 5], [2500, 7]]),
        ("0,1\n1,1\n0,0\n", "header=", {"header": False}, [[0, 1], [1, 1], [0, 0]]),
        ("a,b\nkg,cm\n1.5,2\n3,4\n4,4\n", "skip=1", {"skip": 1}, [[1.5, 2], [3, 4], [4, 4]]),
        ("1,0.5\n2,0.25\n3,0\n", "index=", {"index": True, "header": False}, [[0.5], [0.25], [0]]),
        ("é,b\n1,0.5\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, [[1, 0.5]]),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(write, text, cause, options, expected):
    with pytest.raises(sj.InputError, match=cause):
        sj.load_losses(write(text))
    assert sj.load_losses(write(text), **options).tolist() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0,1\n0.5,0.25\n0.1,0.2\n", [[0.5, 0.25], [0.1, 0.2]]),
        ("0,1,2\n0,1,1\n1,0,0\n", [[0, 1, 1], [1, 0, 0]]),
        ("Round,a,b\n1,0.5,0\n2,0.1,1\n", [[0.5, 0], [0.1, 1]]),
        ('"a","b"\n"1",0.5,0\n"2",0.1,1\n"3",0,0\n', [[0.5, 0], [0.1, 1], [0, 0]]),
        ('a,b\n"1,234.5",\u22122\n3,4\n', [[1234.5, -2], [3, 4]]),
        ("a;b\n1.234,5;1\xa0000\n3;4\n", [[1234.5, 1000], [3, 4]]),
        ("Run,5\n\na,b\n0.5,0\n0.25,1\n", [[0.5, 0], [0.25, 1]]),
        ("0.5 0 # first\n0.25 1\n", [[0.5, 0], [0.25, 1]]),
    ],
)
def test_loss_tables(write, text, expected):
    assert sj.load_losses(write(text)).tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("0.5,0.2\n0.1,0.2,0.3\n0.1,0.2,0.3\n", "line 1 has 2 cells"),
        (LOSSES + "0.5,0.5", "line 6 has 2 cells"),
        (LOSSES.replace("0.75", ""), "line 3 has no finite number in column 'b'"),
        (LOSSES.replace("0.75", "75%"), "line 3 has '75%' in column 'b'"),
        (LOSSES.replace("0.75", '"0.75'), "line 3 opens a quote"),
        ("#N/A,0.5\n0.1,0.2\n0.1,0.3\n", "line 1 has no finite"),
        ("day,a\nMon,0.5\nTue,0.25\nTotal,0.75\n", "line 4 is a row of totals"),
        ("a;b\n0,5;0.25\n", "both '0.25' and '0,5'"),
    ],
)
def test_faults_name_their_line(write, text, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.load_losses(write(text))


def test_apostrophes_are_not_quotes(write):
    path = write("""era,label\n'80s,"it's"\n'a, b','O\\'Neil'\n'90s,l'eau\n""")
    data = sj.load_dataset(path)
    assert data.feature_names == ("era='80s", "era='90s", "era=a, b")
    assert data.labels.tolist() == ["it's", "O'Neil", "l'eau"]


def test_a_first_row_that_is_spaced_otherwise_is_no_title(write):
    rest = "0.5\t1\n0\t0.25\n1\t0\n"
    assert sj.load_losses(write("0.1  0.2\n" + rest))[0].tolist() == [0.1, 0.2]
    with pytest.raises(sj.InputError, match="line 1 has 1 cell"):
        sj.load_losses(write("0.1;0.2\n" + rest))
    with pytest.raises(sj.InputError, match="line 1 has 1 cell"):
        sj.graphs.load(write("ann bob\nbob\tcy\ncy\tann\ncy\tdee\n"))


def test_header_of_numbers_is_not_taken_for_a_class(write):
    rows = "1.5,2,3.5,a\n2.5,3,1.5,b\n" * 6
    assert sj.load_dataset(write("400,450,550,class\n" + rows)).feature_names == ("400", "450", "550")
    with pytest.raises(sj.InputError, match="header=True"):
        sj.load_dataset(write("400,450,550,kind\n" + rows))


def test_blocks_join_up_when_text_appears_late(write, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CELLS", 8)
    monkeypatch.setattr(delimited, "LEAST_BLOCK_ROWS", 4)
    labels = ["01"] * 9 + ["other"] * 9 + ["rest"] * 3
    path = write("x,label\n" + "".join(f"{index / 4},{label}\n" for index, label in enumerate(labels)))
    data = sj.load_dataset(path)
    assert data.labels.tolist() == labels
    np.testing.assert_array_equal(data.features[:, 0], np.arange(21) / 4)


@pytest.mark.parametrize("sep", [",", " ", "\u00a6"])
def test_lines_are_counted_through_comments_and_quoted_line_ends_in_any_block(write, monkeypatch, sep):
    monkeypatch.setattr(delimited, "BLOCK_CELLS", 4)
    monkeypatch.setattr(delimited, "LEAST_BLOCK_ROWS", 2)
    rows = ["x|label", "0.5|plain", '1.5|"two\n\n# lines"', "# a comment", "", '2.5|"say ""hi"""', "3.5|'a|b'", '4|5"']
    text = "\n".join(rows).replace("|", sep) + "\n"
    data = sj.load_dataset(write(text), sep=sep)
    assert data.features[:, 0].tolist() == [0.5, 1.5, 2.5, 3.5, 4]
    assert data.labels.tolist() == ["plain", "two\n\n# lines", 'say "hi"', f"a{sep}b", '5"']
    with pytest.raises(sj.InputError, match="line 11 has 3 cells"):
        sj.load_dataset(write(text + sep.join("6ab")), sep=sep)
    with pytest.raises(sj.InputError, match="line 11 has an infinite number"):
        sj.load_dataset(write(text + f"inf{sep}plain"), sep=sep)


@pytest.mark.parametrize("line", ['# 12" records', "\f", "\u3000"])
def test_a_comment_with_one_quote_or_a_line_of_rare_white_space_is_passed_over(write, line):
    assert sj.load_losses(write(f"{line}\n0.5,0.25\n0,0.75\n")).tolist() == [[0.5, 0.25], [0, 0.75]]


def test_misspelt_option_and_missing_file(write, tmp_path):
    with pytest.raises(sj.InputError, match="Did you mean 'label'"):
        sj.load_dataset(write(DATA), lable="age")
    with pytest.raises(sj.InputError, match="does not exist"):
        sj.load_losses(tmp_path / "absent.csv")
