"""`sleepjax abstain` as someone with a file and no models meets it."""

import re

import numpy as np
import pandas as pd
import pytest

import sleepjax as sj
from benchmarks.advice import stream
from sleepjax.cli.advising import Adviser
from sleepjax.cli.reporting import default_figure

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2))
LABELS = {
    "binary": np.where(X[:, 0] + X[:, 1] > 0, "up", "down"),
    "multiclass": np.array(["low", "middle", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])],
    "regression": X[:, 0] + RNG.normal(size=200) / 10,
    "coin": RNG.integers(2, size=200),
    "biased coin": (RNG.random(200) < 0.1).astype(int),
}


def abstain(cli, kind, flags=""):
    columns = {"a": X[:, 0], "b": np.where(np.arange(200) % 30, X[:, 1], np.nan), "label": LABELS[kind]}
    pd.DataFrame(columns).to_csv("rows.csv", index=False)
    return cli(f"abstain rows.csv --cost 0.05 0.3 0.5 {flags}").out


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_its_advice_is_the_rule_that_python_gives(cli, kind):
    out, result = abstain(cli, kind), sj.load("rows.nc")
    train, test = sj.load_dataset("rows.csv", quiet=True).split()
    env = sj.Abstention(test, 0.3, sj.experts.fit(train))
    assert f"At cost 0.3: predict with {env.rule().name}." in out
    assert result.t[-1] == len(test)
    assert sj.final(result).loss.sel(cost=0.3).mean() < 0.2 * len(test)
    drawn = {
        line.get_label(): line.get_ydata()[-1] for line in default_figure(result.sel(cost=[0.3]), {}).axes[0].lines
    }
    assert f"expect to lose {drawn['advised rule']:.4f}" in out
    assert default_figure(result, {"x": "t"}).axes[0].get_ylim()[0] == 0
    for name in "always abstain", "always predict", "Chow's rule", "best threshold in hindsight":
        assert drawn[name] == pytest.approx(env.baselines()[name].item())
        assert re.search(rf"{name} +{drawn[name]:.4f}", out)


@pytest.mark.parametrize("kind", ["coin", "biased coin"])
@pytest.mark.slow
def test_on_noise_it_reports_no_skill(cli, kind):
    assert abstain(cli, kind).count("no skill shown") == 3
    assert cli("plot rows.nc --sel cost=0.3 --out one.png").out.count("no skill shown") == 1
    assert kind != "coin" or sj.final(sj.load("rows.nc")).loss.sel(cost=0.5).mean() > 40


def advice_on(kind, regression, replay=False):
    data = stream(kind, np.random.default_rng(0), 1000, regression)[0]
    return Adviser(data, 0.5, None, replay, 0).advise(0.2)[0]["advice"]


@pytest.mark.parametrize("regression", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["sessions", pytest.param("late break", marks=pytest.mark.slow)])
def test_skill_that_the_last_rows_do_not_show_is_not_promised(kind, regression):
    assert re.fullmatch("no skill shown.*This goes by the last.*use --replay.*", advice_on(kind, regression), re.DOTALL)
    assert advice_on(kind, regression, replay=True).startswith("no skill shown")


@pytest.mark.slow
@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("kind", ["independent", "sorted by label"])
def test_rows_whose_order_means_nothing_get_plain_advice(kind, regression):
    assert re.fullmatch(r"predict with .* expect to lose \S+ \+/- \S+ a row\.", advice_on(kind, regression))


@pytest.mark.slow
@pytest.mark.parametrize("replay", [False, True])
def test_skill_that_fades_is_stated_as_it_is_on_the_last_rows(replay):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 2))
    flipped = rng.random(3000) < np.where(np.arange(3000) < 2400, 0, 0.15)
    advice = Adviser(sj.Dataset(features, (features[:, 0] > 0) ^ flipped), 0.5, None, replay, 0).advise(0.4)[0][
        "advice"
    ]
    middle, reach = map(float, re.search(r"expect to lose (\S+) \+/- (\S+)", advice).groups())
    assert 0.05 < middle - reach < 0.15 < middle + reach < 0.25


def test_a_file_sorted_by_label_cannot_be_replayed(cli):
    assert "sorted by its label" in cli("abstain iris --replay", 1).err


@pytest.mark.slow
def test_a_check_that_cannot_be_made_is_mentioned():
    data = sj.Dataset(np.arange(44) % 2 * 1.0, np.arange(44) % 2)
    assert "too few rows to check" in Adviser(data, 0.5, None, False, 0).advise(0.9)[0]["advice"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--replay"])
def test_no_skill_is_promised_on_a_recording_of_brain_waves(cli, data_dir, flags):
    """Shuffled rows promise a loss of 0.07. On the rows that follow, that rule loses 0.43."""
    assert "At cost 0.3: no skill shown" in cli(f"abstain {data_dir / 'eye.arff'} --cost 0.3 --seeds 1 {flags}").out
