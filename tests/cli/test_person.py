"""`sleepjax abstain --person`."""

import json

import numpy as np
import pandas as pd
import pytest

import sleepjax as sj
from sleepjax.cli.person import load_with_answers

RNG = np.random.default_rng(0)
X = RNG.normal(size=300)
NAMES = np.array(["down", "up"])
IS_UP, IS_WRONG = X + RNG.normal(size=300) / 3 > 0, RNG.random(300) < 0.2
FRAME = pd.DataFrame({"x": X, "clerk": NAMES[1 * (IS_UP ^ IS_WRONG)], "label": NAMES[1 * IS_UP]})


@pytest.mark.parametrize("options", [{}, {"positive": "down"}])
def test_answers_stay_with_their_rows_and_are_no_feature(tmp_path, options):
    FRAME.assign(label=FRAME.label.mask(FRAME.index < 3)).to_csv(path := tmp_path / "rows.csv", index=False)
    data, answers = load_with_answers(str(path), "clerk", options)
    assert data.feature_names == ("x",)
    np.testing.assert_array_equal(answers != data.targets, IS_WRONG[3:])


@pytest.mark.parametrize(("answer", "words"), [(None, "empty in 1 of 300 rows"), ("unsure", "label is 'unsure'")])
def test_what_is_no_answer_is_refused(tmp_path, answer, words):
    FRAME.assign(clerk=FRAME.clerk.mask(FRAME.index == 7, answer)).to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(sj.InputError, match=words):
        load_with_answers(str(path), "clerk", {})


@pytest.mark.slow
def test_it_reports_what_python_does_with_a_hidden_cost(cli):
    FRAME.to_csv("rows.csv", index=False)
    out = cli("abstain rows.csv --person clerk --cost 0.05").out
    train, test = sj.load_dataset("rows.csv", drop="clerk", quiet=True).split()
    env = sj.Abstention(test, 0.05, sj.experts.fit(train), hidden_cost=IS_WRONG[test.rows])
    losses = json.loads(sj.load("rows.nc").attrs["baselines"])[1]["losses"]
    assert env.rule().name in out
    for name, loss in env.baselines().items():
        assert losses[name] == pytest.approx(float(loss))
