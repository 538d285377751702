"""ARFF's escapes and conventions."""

import pytest

import sleepjax as sj


def arff(attributes, rows, relation="r"):
    return "\n".join([f"@relation {relation}", *(f"@attribute {one}" for one in attributes), "@data", *rows, ""])


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r"'a\tb'", "a\tb"),
        (r"'a\nb'", "a\nb"),
        (r'"a\rb"', "a\rb"),
        (r"'a\\tb'", "a\\tb"),
        (r"'a\'b'", "a'b"),
        (r"'a\"b'", 'a"b'),
        (r"'a\%b'", "a%b"),
        (r"'a\u00e9b'", "aéb"),
        (r"'a\101b'", "aAb"),
        (r"'a\037b'", "a\x1fb"),
        (r"'\ud83d\ude00'", "\U0001f600"),
        (r"'{a}, b'", "{a}, b"),
        (r"'atb\t'", r"'atb\t'"),
        ("'atb '", "'atb '"),
        ("'?'", "?"),
    ],
)
@pytest.mark.parametrize("kind", ["nominal", "sparse"])
def test_a_quoted_value_is_a_class_of_its_own(write, written, value, kind):
    rows = [f"{{0 1.5, 1 {written}}}", "{0 2}", "{1 ?}"] if kind == "sparse" else [f"1.5,{written}", "2,atb", "0,?"]
    path = write(arff(["x real", f"c {{atb,{written}}}"], rows))
    data = sj.load_dataset(path)
    assert data.labels.tolist() == sj.load_dataset(path, like=data).labels.tolist() == [value, "atb"]


@pytest.mark.parametrize(("kind", "values"), [("{yes,no}", ["yes", "no", "no"]), ("numeric", [0.5, 1.25, 7])])
def test_the_last_attribute_is_the_label(write, kind, values):
    rows = [f"{sky},{heat},{value}" for sky, heat, value in zip("aba", [21, 14, 9], values, strict=True)]
    data = sj.load_dataset(write(arff(["sky {a,b}", "heat real", f"walk {kind}"], rows)))
    assert (data.label_name, data.labels.tolist()) == ("walk", values)


def test_names_outweigh_the_convention(write):
    rows = ["a,1,f", "b,2,m", "a,3,m"]
    assert sj.load_dataset(write(arff(["class {a,b}", "x real", "z {f,m}"], rows))).label_name == "class"
    with pytest.raises(sj.InputError, match="label="):
        sj.load_dataset(write(arff(["species {a,b}", "x real", "z {f,m}"], rows)))


@pytest.mark.parametrize("values", [["0.5", "1.5", "2.5"], ["1.1", "1.10", "2"], [str(3 * n) for n in range(30)]])
def test_declared_values_are_classes_even_if_they_are_numbers(write, values):
    data = sj.load_dataset(write(arff(["x real", f"c {{{','.join(values)}}}"], [f"0.5,{one}" for one in values])))
    assert (data.task, len(data.classes)) == ("multiclass", len(values))


@pytest.mark.parametrize("row", ["'1.5','a b',no", "1.5\t'a b'\tno", "1.5, 'a b' no", "1.5,'a b',no,{1}"])
def test_separators_quoted_numbers_and_weights_of_one(write, row):
    data = sj.load_dataset(write(arff(["x real", "s {'a b' c}", "k {no,yes}"], [row, "2 c yes"])))
    assert (data.features.tolist(), data.labels.tolist()) == ([[1.5, 1, 0], [2, 0, 1]], ["no", "yes"])


@pytest.mark.parametrize("row", ["1,no,{2.5}", "{0 1}, {2.5}"])
def test_weighted_rows_are_refused(write, row):
    with pytest.raises(sj.InputError, match=r"line 5 gives its row the weight 2\.5"):
        sj.load_dataset(write(arff(["x real", "k {no,yes}"], [row, "2,yes"])))


def test_meka_s_labels_are_no_features(write):
    path = write(arff(["calm {0,1}", "loud {0,1}", "x real"], ["0,1,0.5", "1,0,2"], "'Songs: -C 2'"))
    with pytest.raises(sj.InputError, match=r"multi-target.*calm, loud"):
        sj.load_dataset(path)
    assert sj.load_dataset(path, label="calm").feature_names == ("x",)
