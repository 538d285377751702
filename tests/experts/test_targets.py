"""Rules for a target. Their true error is known, and the guarantee is counted over many samples."""

import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest

import sleepjax as sj
from benchmarks.targets import selection_with_guaranteed_risk
from sleepjax.experts.baselines import Baselines
from sleepjax.experts.targets import Target

GRID = (np.arange(2000) + 0.5) / 2000
CHANCES = {  # of a mistake, by confidence. The limit is 0.1.
    "falling": lambda confidence: 0.4 * (1 - confidence),
    "just too high": lambda confidence: np.full(len(confidence), 0.1001),
    "wavy": lambda confidence: 0.1 + 0.08 * np.sin(25 * confidence),
}


def scored(rng, kind, rows, models=1, levels=None):
    """Each model has a confidence that is uniform on [0, 1], and errs with the chance that `kind` gives it."""
    labels = rng.integers(2, size=rows)
    scores = {}
    for model in range(models):
        confidence = rng.random(rows)
        wrong = rng.random(rows) < CHANCES[kind](confidence)
        confidence = confidence if levels is None else np.ceil(confidence * levels) / levels
        scores[str(model)] = np.where(labels ^ wrong, confidence, -confidence)
    experts = sj.experts.FromScores(scores, kind="margins", quantiles=[0])
    return sj.Abstention(sj.Dataset(np.zeros(rows), labels), experts=experts), scores


def threshold_for(env, **target):
    try:
        return env.rule(**target).threshold
    except sj.InputError as error:
        assert "No rule can be shown" in str(error)
        return np.inf


@pytest.mark.parametrize(
    ("kind", "models", "least"),
    [("falling", 1, 0.05), ("just too high", 6, 0.01), pytest.param("wavy", 2, 0, marks=pytest.mark.slow)],
)
def test_the_limit_is_broken_no_more_often_than_allowed(kind, models, least):
    rng = np.random.default_rng(0)
    broken = []
    for _ in range(200):
        answered = threshold_for(scored(rng, kind, 600, models)[0], max_error=0.1, confidence=0.8) < GRID
        broken.append(answered.any() and CHANCES[kind](GRID[answered]).mean() > 0.1)
    assert least <= np.mean(broken) <= 0.2


def test_a_regressions_mean_loss_is_kept():
    """The loss is 1 with chance 0.05, and otherwise 0.1: its mean is 0.145."""
    rng = np.random.default_rng(0)
    found = {0.144: 0, 0.22: 0}
    for _ in range(40):
        labels = rng.normal(size=500)
        experts = sj.experts.FromScores(labels + np.where(rng.random(500) < 0.05, 3, 0.1))
        env = sj.Abstention(sj.Dataset(np.zeros(500), labels), experts=experts, scale=1)
        for limit in found:
            found[limit] += threshold_for(env, max_error=limit) < np.inf
    assert found[0.144] <= 2
    assert found[0.22] >= 38


@pytest.mark.parametrize("rows", [500, 5000])
def test_it_answers_more_than_selection_with_guaranteed_risk(rows):
    rng = np.random.default_rng(0)
    shares = []
    for _ in range(30):
        baselines = Baselines(scored(rng, "falling", rows)[0].table())
        rival = selection_with_guaranteed_risk(baselines.confidences[0], baselines.mistakes(0), 0.1, 0.05)
        try:
            own = Target(max_error=0.1).choose(baselines).threshold
        except sj.InputError:
            own = np.inf
        shares.append([np.mean(own < GRID), np.mean(rival <= GRID)])
    own, rival = np.mean(shares, 0)
    assert rival < own < 0.5


@pytest.mark.parametrize(("rows", "threshold"), [(148, np.inf), (149, -np.inf), (400, -np.inf)])
def test_a_model_without_mistakes_needs_just_the_binomials_rows(rows, threshold):
    labels = np.arange(rows) % 2
    experts = sj.experts.FromScores((2 * labels - 1) * np.linspace(2, 3, rows))
    assert threshold_for(sj.Abstention(sj.Dataset(labels, labels), experts=experts), max_error=0.02) == threshold


def test_a_cheap_mistake_is_still_a_wrong_answer():
    env, _ = scored(np.random.default_rng(0), "just too high", 2000)
    cheap = sj.Abstention(env.data, experts=env.experts, loss=[[0, 0.1], [0.1, 0]])
    assert threshold_for(cheap, max_error=0.05) == np.inf


@pytest.mark.parametrize("levels", [None, 7])
@pytest.mark.parametrize("limit", [0, 0.1, 0.35])
def test_a_limit_on_deferrals_gets_the_least_error_of_any_threshold(levels, limit):
    env, scores = scored(np.random.default_rng(1), "falling", 300, 3, levels)
    errors = [
        np.mean((score > 0)[answered] != env.data.labels[answered])
        for score in scores.values()
        for answered in np.abs(score) >= np.abs(score)[:, None]
        if np.mean(~answered) <= limit
    ]
    decisions = env.rule(max_defer=limit).decisions(scores)
    assert decisions.defer.mean() <= limit
    assert (decisions.answer != env.data.labels)[~decisions.defer].mean() == pytest.approx(min(errors))


def test_a_rule_for_a_target_survives_pickle_and_joblib():
    frame = pd.DataFrame({"x": np.linspace(-1, 1, 400)}, np.arange(400) + 7)
    data = sj.Dataset(frame, np.where(frame.x > 0.1, "yes", "no"))
    rule = sj.Abstention(data, experts=sj.experts.FromModels(lambda x: x[:, 0])).rule(max_error=0.03)
    joblib.dump(rule, saved := io.BytesIO())
    expected = rule.decisions(frame)
    assert expected.index.equals(frame.index)
    assert expected.defer.any()
    assert expected.answer.astype(object).where(~expected.defer, None).tolist() == rule(frame).tolist()
    for loaded in pickle.loads(pickle.dumps(rule)), joblib.load(io.BytesIO(saved.getvalue())):
        pd.testing.assert_frame_equal(loaded.decisions(frame), expected)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({}, "a cost=, or a target"),
        ({"max_error": 2}, "between 0 and 1"),
        ({"max_error": 0}, "between 0 and 1"),
        ({"max_defer": -0.1}, "between 0 and 1"),
        ({"max_error": 0.1, "confidence": 95}, "between 0 and 1"),
        ({"max_error": 0.1, "max_defer": 0.1}, "one of"),
        ({"max_defer": 0.1, "confidence": 0.9}, "without max_error"),
        ({"max_error": 0.1, "cost": 0.1}, "without an expert or a cost"),
    ],
)
def test_a_bad_target_is_named(target, words):
    with pytest.raises(sj.InputError, match=words):
        scored(np.random.default_rng(0), "falling", 50)[0].rule(**target)


def test_what_lacks_a_cost_or_a_confidence_says_so():
    env = sj.Abstention(sj.Dataset([0.0, 1.0], [0, 1]))
    for action in env.baselines, lambda: sj.simulate(sj.KLABS(), env, horizon=5, seeds=1):
        with pytest.raises(sj.InputError, match="need a cost"):
            action()
    with pytest.raises(sj.InputError, match="state none"):
        env.rule(max_defer=0.1)
