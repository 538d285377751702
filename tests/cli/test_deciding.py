"""`sleepjax abstain` with a target, a cost for a miss, and new rows to decide on."""

import csv
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sleepjax as sj
from benchmarks.advice import stream
from sleepjax.cli.advising import Adviser, share_to_fit
from sleepjax.experts.targets import Target
from sleepjax.io.loading import load_new_rows


def write_rows(names=("no", "yes"), rows=600, shift=0.0):
    """old.csv with labels, and new.csv without them, with an id and its columns in another order."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=rows), "kind": rng.choice(["01", "red", "tan"], rows, p=[0.2, 0.4, 0.4])}
    )
    labels = np.array(names)[1 * (frame.x + rng.normal(size=rows) / 4 > shift)]
    frame.assign(label=labels).to_csv("old.csv", index=False)
    Path("new.csv").write_text('kind,id,x\n01,007,-2\n01,=A1,2\n01,"é,""b""",\n01,,0.01\n', encoding="utf-8")


def decisions(name="new-decisions.csv"):
    with open(name, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_each_new_row_gets_the_decision_of_the_rule_that_python_gives(cli):
    write_rows(("-no", "=yes()"))
    Path("new-decisions.csv").write_text("mine")
    out = cli("abstain old.csv --max-error 0.06 --apply new.csv").out
    data = sj.load_dataset("old.csv", quiet=True)
    train, test = data.split(share_to_fit(len(data), Target(0.06)))
    rule = sj.Abstention(test, experts=sj.experts.fit(train)).rule(max_error=0.06)
    expected = rule.decisions(pd.read_csv("new.csv", dtype={"kind": str}))
    written = decisions("new-decisions-2.csv")
    assert rule.name in out
    assert Path("new-decisions.csv").read_text() == "mine"
    assert [row["id"] for row in written] == ["007", "'=A1", 'é,"b"', ""]
    assert [row["answer"] for row in written[:2]] == ["'-no", "'=yes()"]
    assert [float(row["confidence"]) for row in written] == pytest.approx(expected.confidence.tolist())
    assert [row["defer"] == "True" for row in written] == expected.defer.tolist()
    assert not list(Path().glob("*.nc"))


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["--cost 0.1", "--max-defer 0.2"])
def test_without_a_guarantee_every_row_is_fitted_on(cli, goal):
    write_rows(("007", "+1"))
    out = cli(f"abstain old.csv {goal} --apply new.csv --out mine.csv").out
    data = sj.load_dataset("old.csv", quiet=True)
    name = re.search(r"predict with (\w+)", out)[1]
    model = next(model.value for model in sj.experts.fit(data).models if model.name == name)
    chance = model.predict_proba([[0.01, 1, 0, 0]])[0, 0]
    written = decisions("mine.csv")
    assert [row["answer"] for row in written[:2]] == ["007", "+1"]
    assert float(written[3]["confidence"]) == pytest.approx(abs(2 * chance - 1))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--apply new.csv", "one --cost"),
        ("--max-error 2", "--max-error is a share"),
        ("--max-error 0.1 --max-defer 0.1", "one of --max-error and --max-defer"),
        ("--max-error 0.1 --cost 0.1", "--cost has no meaning"),
        ("--confidence 0.9", "without --max-error"),
        ("--max-defer 0.1 --horizon 5", "simulate nothing"),
        ("--max-defer 0.1 --paper", "--max-defer has no meaning with --paper"),
        ("--miss-cost 0", "above 0"),
        ("--max-defer 0.1 --apply e.toml", "e.toml"),
        ("--max-defer 0.1 --apply new.csv --out new.csv --overwrite", "never replaced"),
        ("--max-defer 0.1 --apply new.csv --out old.csv --overwrite", "never replaced"),
        pytest.param("--max-defer 0.1 --apply new.csv --out mine.csv", "already exists", marks=pytest.mark.slow),
        pytest.param("--max-error 0.001 --apply new.csv", "No rule can be shown", marks=pytest.mark.slow),
        pytest.param("--cost 0 --apply new.csv", "No rule is advised", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_done_is_said_and_writes_nothing(cli, flags, words):
    write_rows(rows=40)
    Path("mine.csv").write_text("mine")
    before = {path: path.read_bytes() for path in Path().glob("*.csv")}
    assert words in cli(f"abstain old.csv {flags}", 1).err
    assert {path: path.read_bytes() for path in Path().glob("*.csv")} == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kind,x\n", "it is empty"),
        ("id,x,kind\n", "it is empty"),
        ("x,kind\ncm,colour\n1,red\n2,tan\n3,red\n", "line 2, under the column names, is not a row of data"),
        ("x,kind,label\ncm,text,class\n1,red,no\n2,tan,yes\n3,red,no\n", "line 2, under the column names"),
    ],
)
def test_new_rows_that_are_absent_or_under_units_are_refused_for_that(cli, text, words):
    write_rows(rows=40)
    Path("new.csv").write_text(text)
    error = cli("abstain old.csv --max-defer 0.1 --apply new.csv", 1).err
    assert words in error
    assert "no column" not in error


@pytest.mark.parametrize(("names", "label"), [("400,450", ""), ("1,2", ",y")])
def test_a_header_of_numbers_is_no_new_row(names, label):
    Path("old.csv").write_text(f"{names},y\n7,3,0\n5,9,1\n8,4,1\n")
    Path("new.csv").write_text(f"{names}{label}\n" + ("6,4,1\n9,2,0\n" if label else "6,4\n9,2\n"))
    rows, _ = load_new_rows(Path("new.csv"), sj.load_dataset("old.csv", label="y", quiet=True))
    assert rows.features.tolist() == [[6, 4], [9, 2]]


@pytest.mark.slow
def test_the_advice_and_its_errors_by_class_come_before_any_run(cli):
    """A miss of the rare class costs 10, so Python's matrix and cost are a tenth of the command's."""
    write_rows(("ok", "fraud"), 1500, shift=1.5)
    out = cli("abstain old.csv --cost 0.5 --miss-cost 10").out
    train, test = sj.load_dataset("old.csv", quiet=True).split()
    rule = sj.Abstention(test, 0.05, sj.experts.fit(train), loss=[[0, 1], [0.1, 0]]).rule()
    answers = rule(test)
    deferred, lost = np.equal(answers, None), 0.0
    assert out.index(rule.name) < out.index("Running on")
    assert "At cost 0.5:" in out
    assert sj.load("old.nc").cost.values.tolist() == [0.05]
    for label, cost in ("fraud", 10), ("ok", 1):
        given = answers[(test.labels == label) & ~deferred]
        assert re.search(rf"'{label}' +{np.sum(given != label)} of {len(given)} ", out)
        lost += cost * np.sum(given != label)
    middle, reach = map(float, re.search(r"expect to lose (\S+) \+/- (\S+)", out).groups())
    assert (lost + 0.5 * deferred.sum()) / len(test) == pytest.approx(middle, abs=reach)


@pytest.mark.slow
def test_a_guarantee_that_the_last_rows_contradict_is_refused():
    adviser = Adviser(stream("sessions", np.random.default_rng(0), 1000, False)[0], 0.5, None, False, 0)
    with pytest.raises(sj.InputError, match="No rule can be promised"):
        adviser.meet(Target(max_error=0.1))
    assert "tried on the last" in adviser.meet(Target(max_defer=0.1))[1]


@pytest.mark.slow
def test_a_regressions_threshold_is_in_the_labels_units():
    data = stream("independent", np.random.default_rng(0), 300, True)[0]
    adviser = Adviser(sj.Dataset(data.features, 1000 * data.labels), 0.5, None, False, 0)
    expert, words = adviser.meet(Target(max_defer=0.3))
    deviation = float(re.search(r"standard deviation < ([\d.]+)\.", words)[1])
    assert 20 < deviation < 1000
    assert deviation == pytest.approx(1 / expert.threshold, rel=1e-4)


def test_a_saved_rule_decides_as_the_command_did_and_defers_a_new_category(cli):
    write_rows(rows=200)
    Path("new.csv").write_text("kind,x\nred,-2\nR,-2\n,-2\n")
    out = cli("abstain old.csv --max-defer 0 --apply new.csv --save-rule rule.pkl").out
    assert [row["defer"] for row in decisions()] == ["False", "True", "False"]
    assert "1 row with a category that the labelled file lacks" in out
    rule = pickle.loads(Path("rule.pkl").read_bytes())
    assert rule("new.csv").tolist() == rule(pd.read_csv("new.csv")).tolist() == ["no", None, "no"]
    assert rule({"kind": "R", "x": -2}).tolist() == [None]
    labelled = pd.read_csv("old.csv").iloc[:2].assign(kind=["red", "R"], x=-2)
    assert rule(sj.load_dataset(labelled, like=sj.load_dataset("old.csv"))).tolist() == ["no", None]
    assert "already exists" in cli("abstain old.csv --cost 0.1 --save-rule rule.pkl", 1).err
    assert "end in .pkl" in cli("abstain old.csv --cost 0.1 --save-rule old.csv --overwrite", 1).err
