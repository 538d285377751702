"""BestArm against a plain NumPy loop, against the published learners, and against its promise."""

from itertools import pairwise

import numpy as np
import pytest

import sleepjax as sj
from benchmarks.best_arm import DELTA, PUBLISHED, published_instances, ring, stops
from tests.replay import watch

MEANS = np.array([1.0, 0.0, 3.0, 1.5, 2.0])


def plain_rule(learner, graph, history):
    """The docstring's steps, arm by arm in float64: the margin, and the value of each play."""
    size = len(graph)
    plays, seen, losses = map(np.array, zip(*history, strict=True))
    n, margins = seen.sum(0), [-1]
    w = (n == 0).astype(float)
    if n.all():
        m, margins = losses.sum(0) / n, []
        b = m.argmin()
        c = (1 + 1 / n) * (np.log(size / learner.delta) + np.log(1 + n) / 2)
        practical = np.log(1 / learner.delta) + 3 * np.log(1 + 2 * np.log(len(history)))
        for j in set(range(size)) - {b}:
            v = 1 / n[j] + 1 / n[b]
            z = (m[j] - m[b]) ** 2 / (2 * learner.sd**2 * v)
            margins.append(z - (practical if learner.threshold == "practical" else c[j] + c[b]))
            w[[j, b]] += np.exp(-z) * (z + 0.5) / v / n[[j, b]] ** 2
    if learner.known_graph:
        return min(margins), graph @ w
    return min(margins), np.array([np.mean([*(seen[plays == arm] @ w), w.max()]) for arm in range(size)])


@pytest.mark.parametrize(
    "learner",
    [sj.BestArm(0.1, sd=0.8), sj.BestArm(0.1, sd=0.8, threshold="proven", known_graph=True)],
    ids=["default", "proven, known graph"],
)
def test_it_plays_and_stops_as_a_plain_loop_does(learner):
    history, played = [], watch(learner, sj.Environment(sj.Gaussian(MEANS, sd=0.8), ring(5)), 600)
    for last, one in pairwise(played):
        history.append((last.action, last.feedback.seen, last.feedback.losses.astype(float)))
        margin, values = plain_rule(learner, ring(5), history)
        if one.state.tally.count.all():
            assert one.state.margin == pytest.approx(margin, abs=1e-3)
        assert (one.action == -1) == (margin > 0)
        if margin > 0:
            break
        assert values[one.action] >= 0.999 * values.max(), one.t
    assert 30 < len(history) < 599


@pytest.mark.slow
def test_it_stops_before_the_published_learners():
    result = stops(sj.BestArm(DELTA, sd=1.0), sj.over("instance", published_instances()), 1000).squeeze()
    assert (result.stopping_time.mean("seed").to_series() < PUBLISHED.min(axis=1)).all()
    assert result.correct.mean() >= 1 - DELTA


@pytest.mark.slow
def test_it_is_seldom_wrong_where_the_gap_is_small_and_delta_large():
    env = sj.Environment(sj.Gaussian([0.15, 0], sd=0.5), np.ones((2, 2)))
    result = stops(sj.BestArm(sj.over("delta", [0.05, 0.5, 0.9]), sd=0.5), env, 4000).squeeze()
    wrong = 1 - result.correct.mean("seed")
    assert ((wrong > 0) & (wrong < wrong.delta)).all()


@pytest.mark.slow
def test_it_stops_on_faint_graphs_and_past_tied_rivals_but_never_without_one_best_arm():
    means, faint = [0.9, 0.3, 0.3, 0.1], np.diag([0.002, 0.9, 0.9, 0.9])
    envs = {
        "faint": sj.Environment(sj.Bernoulli(means), faint),
        "tie": sj.Environment(sj.Bernoulli([1, 0, 0, 1]), faint),
    }
    record = ["stopping_time", "correct"]
    result = sj.final(sj.simulate(sj.BestArm(), sj.over("case", envs), horizon=30_000, seeds=16, record=record))
    assert np.isfinite(result.stopping_time.sel(case="faint")).all()
    assert np.isinf(result.stopping_time.sel(case="tie")).all()
    assert result.correct.all()


def test_it_plays_live_until_it_is_done():
    learner, losses = sj.BestArm(), [0.9, 0.1, 0.8]
    live = sj.Live(learner, 3, horizon=1000)
    while (arm := live.act()) >= 0 and not learner.done(live.state):
        live.observe({(arm + 1) % 3: losses[(arm + 1) % 3]})
    assert learner.recommend(live.state) == 1
    assert 30 < live.t < 100


@pytest.mark.parametrize("setting", [{"delta": 0}, {"delta": 1}, {"sd": 0}, {"threshold": "loose"}, {"known_graph": 2}])
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(sj.InputError, match=next(iter(setting))):
        sj.BestArm(**setting)


@pytest.mark.parametrize("size", [3, 3000], ids=["dense", "sparse"])
def test_a_graph_that_hides_an_arm_is_refused(size):
    graph = np.diag(np.arange(size) != 1)
    with pytest.raises(sj.InputError, match=r"BestArm cannot run .* no play reveals arm 1"):
        sj.simulate(sj.BestArm(), sj.Environment(sj.Bernoulli(np.linspace(0, 1, size)), graph), horizon=10, seeds=1)
    with pytest.raises(sj.InputError, match=r"BestArm cannot run .* no play reveals arm 1"):
        sj.Live(sj.BestArm(), size, horizon=10, graph=graph)


def test_a_graph_too_large_to_learn_is_refused():
    with pytest.raises(sj.InputError, match="known_graph=True"):
        sj.BestArm().init(sj.Problem(num_arms=10**5, horizon=10))
