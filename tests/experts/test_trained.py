"""Networks and rejectors from `train`."""

import json

import numpy as np
import pytest

import sleepjax as sj
from sleepjax.engine.saving.provenance import describe
from sleepjax.experts.trained import fit_predictors

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (3000, 2))
CHANCE = 1 / (1 + np.exp(-4 * X[:, 0]))
Y = (RNG.random(3000) < CHANCE).astype(int)
COSTS, SMALL = [0.1, 0.3], {"inits": 2, "hidden": 16, "steps": 300}


def mean_losses(env):
    table = env.table()
    return table.error_rate + env.cost * table.abstention_rate


@pytest.fixture(scope="module")
def trained():
    split = sj.Dataset(X, Y).split()
    return split, sj.experts.train(split.train, COSTS, **SMALL)


def test_pairs_come_close_to_chows_rule(trained):
    (_, test), experts = trained
    chance = CHANCE[test.rows]
    for place, cost in enumerate(COSTS):
        best = np.where(np.minimum(chance, 1 - chance) < cost, (chance > 0.5) != test.targets, cost).mean()
        assert mean_losses(sj.Abstention(test, cost, experts))[place::2].max() < best + 0.01 < cost
    rates = sj.Abstention(test, 0.1, experts).table().abstention_rate
    assert (rates[::2] > rates[1::2] + 0.2).all()


def test_a_swept_cost_gives_each_value_its_own_pairs(trained):
    (train, test), pooled = trained
    cost = sj.over("cost", COSTS)
    experts = sj.experts.train(train, cost, **SMALL)
    for place, own in enumerate(experts.values):
        both = mean_losses(sj.Abstention(test, 0.2, pooled))
        np.testing.assert_allclose(mean_losses(sj.Abstention(test, 0.2, own)), both[place::2])
    result = sj.simulate([sj.UCBABS()], sj.Abstention(test, cost, experts), horizon=500, seeds=2)
    assert result.cost.values.tolist() == COSTS
    assert (sj.final(result).abstained.diff("cost") < 0).all()
    assert len({json.dumps(describe(own)) for own in experts.values}) == 2


def test_multiclass_pairs_beat_predicting_and_abstaining():
    labels = np.array(["a", "b", "c"])[np.digitize(X[:, 0] + RNG.normal(size=3000) * 0.15, [-0.33, 0.33])]
    train, test = sj.Dataset(X, labels).split()
    env = sj.Abstention(test, 0.15, sj.experts.train(train, 0.15, **SMALL))
    assert mean_losses(env).max() < 0.7 * min(0.15, env.table().errors.mean())


def test_regression_pairs_abstain_where_the_noise_is():
    train, test = sj.Dataset(X, 1000 + 50 * X[:, 0] + RNG.normal(size=3000) * np.where(X[:, 1] > 0, 40, 1)).split()
    table = sj.Abstention(test, 0.25, sj.experts.train(train, 0.25, scale=50, **SMALL), scale=50).table()
    assert (table.accepts[table.pattern] == (test.features[:, [1]] <= 0)).mean() > 0.85


@pytest.mark.parametrize(
    "again",
    [
        lambda split: split.train,
        lambda split: split.train.split().test,
        lambda split: sj.Dataset(X, Y),
        lambda split: sj.Dataset(X, Y).split(key=1).test,
        lambda split: sj.Dataset(X, Y).split(0.499).test,
        lambda split: sj.Dataset(X.astype(np.float32)[::-1], Y[::-1]),
        lambda split: sj.Dataset(np.r_[split.test.features, split.train.features[:1]], [*split.test.labels, 0]),
    ],
)
def test_training_rows_are_never_evaluated(trained, again):
    split, experts = trained
    with pytest.raises(sj.InputError, match="used to train"):
        sj.Abstention(again(split), 0.1, experts)


def test_unseen_rows_are_accepted_however_they_come(trained):
    (_, test), experts = trained
    for data in (sj.Dataset(X, Y).split().test, test.split().train, sj.Dataset(test.features, test.labels)):
        assert len(sj.Abstention(data, 0.1, experts).table().errors) == len(data)


def test_duplicate_records_are_told_from_reused_ones():
    data = sj.Dataset(X.round(1), Y)
    train, test = data.split()
    strict, lenient = (sj.experts.train(train, COSTS, allow_repeats=allow, **SMALL) for allow in (False, True))
    copied = sj.Dataset(test.features, test.labels)
    assert np.array_equal(
        mean_losses(sj.Abstention(test, 0.1, strict)), mean_losses(sj.Abstention(copied, 0.1, lenient))
    )
    with pytest.raises(sj.InputError, match="allow_repeats=True"):
        sj.Abstention(copied, 0.1, strict)
    with pytest.raises(sj.InputError, match="1,500 rows of data were used"):
        sj.Abstention(data, 0.1, lenient)


def test_other_layouts_and_bad_settings_are_refused(trained):
    (train, _), experts = trained
    with pytest.raises(sj.InputError, match="trained on 2 features"):
        sj.Abstention(sj.Dataset(X[:, 0], Y), 0.1, experts)
    with pytest.raises(sj.InputError, match=r"classes \[0, 1\], but data has the classes \[1, 0\]"):
        sj.Abstention(sj.Dataset(X + 5, Y, positive=0), 0.1, experts)
    for options in ({"cost": -1}, {"inits": 0}, {"hidden": "wide"}, {"steps": sj.over("steps", [1])}, {"inits": 5000}):
        with pytest.raises(sj.InputError, match=next(iter(options))):
            sj.experts.train(train, **{"cost": 0.1} | options)


@pytest.mark.slow
def test_networks_hold_back_the_last_of_ordered_rows(monkeypatch):
    held = []
    monkeypatch.setattr(
        "sleepjax.experts.trained.fit_predictors", lambda *given: held.append(given[2]) or fit_predictors(*given)
    )
    past = sj.Dataset(np.arange(80.0), np.arange(80) % 2).split(shuffle=False).train
    sj.experts.train(past, 0.1, inits=2, hidden=0, steps=5)
    assert np.sort(held[0]).tolist() == [list(range(30, 40))] * 2
