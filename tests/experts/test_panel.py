"""A rule answers as its expert does, and survives pickle and joblib, whatever family it came from."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import BayesianRidge, LogisticRegression

import sleepjax as sj

RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 2))
SIGNAL = X[:, 0] + RNG.normal(size=160) / 2
FRAME = pd.DataFrame({"size": np.where(X[:, 1] > 1.5, np.nan, X[:, 0]), "kind": np.where(X[:, 1] > 0, "a", "b")})
TRAIN, TEST = sj.load_dataset(FRAME.assign(label=np.where(SIGNAL > 0, "yes", "no")), quiet=True).split()
RAW = FRAME.iloc[TEST.rows]


def rule_of(experts, expert=None, **options):
    return sj.Abstention(TEST, 0.1, experts, **options).rule(expert)


def estimator():
    return sj.experts.FromModels([LogisticRegression().fit(TRAIN.features, TRAIN.labels)])


def regression():
    train, test = sj.Dataset(X, SIGNAL).split()
    experts = sj.experts.FromModels([BayesianRidge().fit(train.features, train.labels)])
    return sj.Abstention(test, 0.1, experts).rule(2), X


RULES = {
    "estimator": lambda: (rule_of(estimator()), RAW),
    "regression": regression,
    "lambda": lambda: (rule_of(sj.experts.FromModels([lambda x: x[:, 0]])), RAW),
    "own loss": lambda: (rule_of(estimator(), loss=lambda said, actual: 1.0 * (said != actual)), RAW),
    "scores": lambda: (rule_of(sj.experts.FromScores(X[TEST.rows, 0]), loss=[[0, 0.5], [1, 0]]), X[:, 0]),
    "hyperplanes": lambda: (rule_of(sj.experts.Hyperplanes(3, rings=3), 4), RAW),
    "trained": lambda: (rule_of(sj.experts.train(TRAIN, 0.1, inits=1, hidden=0, steps=60), 0), RAW),
    "fitted": lambda: (rule_of(sj.experts.fit(TRAIN)), RAW),
}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind in ("trained", "fitted"))) for kind in RULES]
)
def test_a_saved_rule_answers_as_before(kind, tmp_path):
    rule, rows = RULES[kind]()
    expected = rule(rows).tolist()
    assert None in expected and len(set(expected)) > 1
    joblib.dump(rule, tmp_path / "rule.joblib")
    for copy in pickle.loads(pickle.dumps(rule)), joblib.load(tmp_path / "rule.joblib"):
        assert (copy.name, copy.threshold, copy(rows).tolist()) == (rule.name, rule.threshold, expected)


def test_only_users_own_code_is_saved_by_value():
    """Saved bytecode would tie the file to one version of Python."""
    for kind in "estimator", "scores", "hyperplanes":
        assert b"CodeType" not in pickle.dumps(RULES[kind]()[0])
    assert b"CodeType" in pickle.dumps(RULES["lambda"]()[0])


@pytest.mark.slow
def test_a_rule_opens_in_another_process(tmp_path):
    rule = RULES["lambda"]()[0]
    (tmp_path / "saved").write_bytes(pickle.dumps((rule, RAW)))
    program = "import pickle, sys; rule, rows = pickle.load(open(sys.argv[1], 'rb')); print(rule(rows).tolist())"
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "saved"], capture_output=True, text=True)
    assert done.stdout.strip() == str(rule(RAW).tolist()), done.stderr


@pytest.mark.parametrize("hyperplanes", [1, 3])
def test_each_factored_expert_answers_as_its_table_says(hyperplanes):
    env = sj.Abstention(TEST, 0.1, sj.experts.Hyperplanes(hyperplanes, rings=4, abstain="inside ball"))
    table = env.table()
    for expert in range(4 * hyperplanes):
        function, member = divmod(expert, hyperplanes)
        answers = env.rule(expert)(TEST)
        predicts = np.not_equal(answers, None)
        assert predicts.tolist() == table.accepts[table.pattern, function].tolist()
        assert (answers != TEST.labels)[predicts].tolist() == table.errors[predicts, member].tolist()
