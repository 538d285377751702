import json

import jax
import numpy as np
import pytest

import sleepjax as sj
from tests.results.synthetic import Fixed

MEANS = [0.2, 0.4, 0.6]
RUNS = {"horizon": 10, "seeds": 4}


def test_each_learner_is_tuned_on_its_own_grid():
    plain, env = sj.UCB(), sj.Environment(sj.Bernoulli(MEANS))
    two = Fixed(sj.over("a", [-4, 1, 6, -2]), sj.over("b", [9, -1, -9]))
    best = sj.tune({"two": two, "plain": plain, sj.tex("$x$"): Fixed(sj.over("a", [2, -1, 0]))}, env, **RUNS)
    assert list(best) == ["two", "plain", "$x$"]
    assert (best["two"], best["$x$"]) == (Fixed(1, -1), Fixed(0))
    assert best["plain"] is plain
    assert best.chosen == {"two": {"a": 1, "b": -1}, "$x$": {"a": 0}}
    result = sj.simulate({label: best[label] for label in best.chosen}, env, checkpoints=1, **RUNS)
    assert result.regret.dims == ("learner", "draw", "seed", "t") and not result.regret.any()
    assert json.loads(result.learner.attrs["tex"]) == ["$x$"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_best_value_at_the_edge_is_named():
    env = sj.Environment(sj.Bernoulli(MEANS))
    with pytest.warns(UserWarning, match="Fixed's best a, 1, lies at the edge of its grid. Try smaller"):
        sj.tune(Fixed(sj.over("a", [2, 1, 3])), env, **RUNS)
    with pytest.warns(UserWarning, match="Fixed scores the same at every a"):
        sj.tune(Fixed(sj.over("a", [2, 3])), env, **RUNS)
    sj.tune({"either": sj.over("which", [Fixed(0), Fixed(1)])}, env, **RUNS)  # the values have no order


def test_axes_of_the_environment_are_averaged_or_kept():
    env = sj.Environment(sj.over("means", {"x": sj.Bernoulli(MEANS), "y": sj.Bernoulli([0.9, 0.1, 0.5])}))
    learner = Fixed(sj.over("a", [-2, 0, 1, 2]))
    assert sj.tune(learner, env, **RUNS)["Fixed"].a == 1
    best = sj.tune(learner, env, per="means", **RUNS)
    assert best.chosen == {"Fixed": {"x": {"a": 0}, "y": {"a": 1}}}
    assert not sj.simulate(best, env, checkpoints=1, **RUNS).regret.any()
    tied = sj.tune(Fixed(sj.over("a", [-2, 0, 2]), sj.over("means", [0, 1])), env, **RUNS)["Fixed"]
    assert (tied.a, tied.b.values) == (0, (0, 1))
    with pytest.raises(sj.InputError, match="Unknown axis of the environment or horizon 'a'"):
        sj.tune(learner, env, per="a", **RUNS)


@pytest.mark.filterwarnings("ignore:.*edge of its grid")
def test_tuning_sees_no_instance_that_simulate_does():
    env, learner = sj.Environment(sj.Bernoulli(sj.RandomMeans(3))), Fixed(sj.over("a", [0, 1, 2]))
    runs = RUNS | {"draws": 4, "seeds": 1, "checkpoints": 1}

    def gaps(result):
        return set(result.regret.values.ravel().tolist()) - {0}

    tuned = [gaps(sj.tune(learner, env, key=key, **runs).results["Fixed"]) for key in (0, 0, 1)]
    assert len(tuned[0]) == 8 and tuned[0] == tuned[1] and tuned[0].isdisjoint(tuned[2])
    first = jax.random.key(0)
    for key in (0, 1, 2**32, jax.random.fold_in(first, 1), *jax.random.split(first)):
        assert np.all([one.isdisjoint(gaps(sj.simulate(learner, env, key=key, **runs))) for one in tuned])


def coin(p):
    return sj.Environment(sj.Bernoulli([p, 1 - p, 1]))


def tuned_regret(tuned_on, run_on, make=coin):
    """The regret at each point of `run_on`, which is 0 only under that point's own setting."""
    best = sj.tune(Fixed(sj.over("a", [-2, 0, 1, 2])), make(sj.over("p", tuned_on)), per="p", **RUNS)
    return sj.final(sj.simulate(best, make(sj.over("p", run_on)), **RUNS)).regret.mean("seed").values.ravel().tolist()


@pytest.mark.parametrize(
    ("tuned_on", "run_on"),
    [
        ([0.1, 0.9], [0.9, 0.1]),
        ([0.1, 0.9], [0.9]),
        ([0.1, 0.9], np.float32([0.9, 0.1])),
        ([0.1, 0.9], {"high": 0.9, "low": 0.1}),
        ({"low": 0.1, "high": 0.9}, {"high": 0.8, "low": 0.2}),
        ([[0.1, 0.5, 1], [0.9, 0.5, 1]], [[0.9, 0.5, 1], [0.1, 0.5, 1]]),
    ],
)
def test_tuned_settings_follow_their_axis_by_value(tuned_on, run_on):
    def make(p):
        return sj.Environment(sj.Bernoulli(p if isinstance(p.values[0], list) else [p, 0.5, 1]))

    assert tuned_regret(tuned_on, run_on, make) == [0] * len(run_on)


def test_tuned_settings_follow_objects_and_refuse_other_points():
    first, second, third = ([p, 0.5, 1] for p in (0.1, 0.9, 0.8))
    losses = [sj.Bernoulli(first), sj.Bernoulli(second)]
    assert tuned_regret(losses, [sj.Bernoulli(second)], sj.Environment) == [0]
    with pytest.raises(sj.InputError, match="has no setting for Bernoulli"):
        tuned_regret(losses, [sj.Bernoulli(first), sj.Bernoulli(third)], sj.Environment)
    best = sj.tune(Fixed(sj.over("a", [-2, 0, 1, 2])), coin, axes={"p": [0.1, 0.9]}, per="p", **RUNS)
    with pytest.raises(sj.InputError, match=r"tuned for p = 0.1, 0.9, and has no setting for 0.8"):
        sj.simulate(best, coin, axes={"p": [0.8, 0.9]}, **RUNS)
    with pytest.raises(sj.InputError, match="no such axis"):
        sj.simulate(best, coin(0.9), **RUNS)


@pytest.mark.filterwarnings("ignore:.*edge of its grid")
def test_settings_may_be_tuned_per_several_axes():
    def env(p, q):
        return sj.Environment(sj.Bernoulli([p, q, 0.5]))

    learner = Fixed(sj.over("a", [0, 1, 2]))
    best = sj.tune(learner, env, axes={"p": [0.1, 0.9], "q": [0.2, 0.8]}, per=["p", "q"], **RUNS | {"seeds": 1})
    assert best.chosen["Fixed"][0.9][0.2] == {"a": 1}
    assert not sj.simulate(best, env, axes={"q": [0.8, 0.2], "p": [0.9, 0.1]}, **RUNS).regret.any()
