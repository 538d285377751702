"""Runs that had not stopped at the cap, in every table and figure."""

import io

import numpy as np
import pytest
import xarray as xr
from scipy.stats import binomtest

import sleepjax as sj
from sleepjax.cli.reporting import default_figure, print_summary
from tests.engine.test_stopping import ENV, Counter, Race

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*edge of its grid")
STOPS = {"quick": [4, 6, 8, 10, 12], "slow": [60, 70, 80, np.inf, np.inf], "fixed": [np.nan] * 5}


def stopping(stops=STOPS, cap=100):
    """Each round loses 0.5. A run is correct unless it is still going."""
    coords = {"learner": list(stops), "draw": [0], "seed": range(5), "t": [10, cap]}
    result = xr.Dataset({"stop": (("learner", "draw", "seed"), np.array(list(stops.values()))[:, None])}, coords)
    times = result.stop.where(~(result.stop > result.t), np.inf)
    loss = 0.5 * np.fmin(result.stop, result.t)
    return xr.Dataset({"loss": loss, "stopping_time": times, "correct": (times != np.inf).astype(float)})


def notes(figure):
    return [text.get_text() for ax in figure.axes for text in ax.texts]


def test_a_censored_mean_is_a_lower_bound():
    table = sj.summary(stopping(), "stopping_time").set_index("learner")
    assert table.loc["quick", ["stopping_time", "stopping_time_at_least", "censored"]].tolist() == [8, 8, 0]
    slow = table.loc["slow"]
    assert (slow.runs, slow.censored, slow.stopping_time_at_least, slow.stopping_time_median) == (5, 2, 82, 80)
    assert 0 < slow.stopping_time_low < 82
    assert slow.stopping_time == slow.stopping_time_high == slow.stopping_time_q99 == np.inf
    assert table.loc["fixed", "runs"] == 0
    assert "loss_per_round" not in table
    assert "censored" not in repr(sj.summary(stopping().sel(learner="quick"), "stopping_time")).lower()


@pytest.mark.parametrize("variable", ["stopping_time", "correct", "loss", "loss_per_round"])
def test_every_table_gives_the_count_and_the_cap(variable):
    table = sj.summary(stopping(), variable)
    pivot = table.pivot(index="learner", columns="t", values=variable)
    texts = [repr(table), table._repr_html_(), repr(pivot), pivot.to_latex(), sj.latex_table(stopping(), variable)]
    for text in [*texts, repr(table[variable]), repr(sj.compare(stopping(), variable=variable))]:
        assert "cap of 100 rounds: 2 runs of slow." in text
    assert "censored" in table.to_csv().splitlines()[0]
    with pytest.warns(UserWarning, match="CSV lacks.*2 runs of slow"):
        pivot.to_csv(io.StringIO())


def test_rates_are_over_the_rounds_played():
    assert sj.summary(stopping()).loss_per_round.tolist() == [0.5] * 3
    assert sj.summary(stopping(), "stopped").stopped.tolist()[:2] == [1, 0.6]


def test_rescaled_stopping_times_are_not_capped_in_rounds():
    scaled = stopping().stopping_time / 7
    assert "stopping_time_at_least" not in sj.summary(scaled)
    assert r"slow & $\infty$" in sj.latex_table(scaled)
    assert notes(sj.plot(scaled.rename("ratio"), x="learner")) == ["Infinite runs, not drawn\nslow: up to 2"]


def test_a_comparison_concludes_only_what_the_bound_allows():
    row = sj.compare(stopping(), "quick", "slow", "stopping_time").iloc[0]
    assert (row.difference, row.difference_low, row.difference_capped) == (-np.inf, -np.inf, -74)
    assert (row.censored, row.baseline_censored, row.better) == (0, 2, "quick")
    lucky = stopping({"lucky": [1, 1, 1, 1, np.inf], "steady": [99] * 5})
    row = sj.compare(lucky, variable="stopping_time", level=0.8).iloc[0]
    assert (row.difference_high, row.better) == (np.inf, "")
    assert "boldmath" not in sj.latex_table(lucky, "stopping_time")
    assert r"lucky & $\geq 20.8" in sj.latex_table(lucky, "stopping_time")
    assert sj.compare(stopping(), "quick", "slow").better.item() == ""


def test_correct_keeps_stopped_runs_apart():
    slow = sj.summary(stopping(), "correct").iloc[1]
    assert (slow.correct, slow.correct_if_stopped, slow.censored, slow.heavy_tail) == (0.6, 1, 2, False)


@pytest.mark.parametrize("hits", [0, 1, 17, 39, 40])
def test_a_share_has_the_exact_binomial_interval(hits):
    row = sj.summary(xr.Dataset({"correct": ("seed", np.arange(40.0) < hits)})).iloc[0]
    assert (row.correct_low, row.correct_high) == pytest.approx(binomtest(hits, 40).proportion_ci())


def test_a_shares_interval_covers_when_draws_differ():
    rng = np.random.default_rng(0)
    correct = rng.random((1000, 20, 10)) < rng.beta(4.75, 0.25, (1000, 20, 1))
    table = sj.summary(xr.Dataset({"correct": (("repeat", "draw", "seed"), correct)}))
    assert 0.93 < ((table.correct_low < 0.95) & (table.correct_high > 0.95)).mean() < 1
    assert table.correct_high.max() <= 1


def test_learners_that_are_always_correct_are_not_known_to_be_equal():
    row = sj.compare(stopping(), "quick", "fixed", "correct").iloc[0]
    assert (row.difference_low, row.difference_high) == pytest.approx((0.025**0.2 - 1, 1 - 0.025**0.2))


@pytest.mark.parametrize(
    "options",
    [{}, {"x": "learner"}, {"kind": "distribution"}, {"x": "correct"}, {"y": "correct"}, {"y": "loss"}],
)
def test_every_figure_gives_the_count_and_the_cap(options):
    (note,) = notes(sj.plot(stopping(), **{"y": "stopping_time"} | options))
    assert note.startswith("Censored at the cap of 100 rounds")
    assert note.endswith("\nslow: 2 runs")


def test_figures_keep_the_censored_runs():
    ax = sj.plot(stopping(), "stopping_time").axes[0]
    assert (ax.lines[1].get_ydata().tolist(), ax.get_ylabel()) == ([10, 82], "min(stopping time, t)")
    triangle, dots = sj.plot(stopping().sel(learner="slow"), "stopping_time", kind="distribution").axes[0].collections
    assert triangle.get_offsets().tolist() == [[0, 100]]
    assert dots.get_offsets()[:, 1].tolist() == [60, 70, 80, 100, 100]


def test_an_exponent_refuses_censored_stopping_times():
    result = stopping().rename(learner="gap").assign_coords(gap=[1, 2, 4])
    with pytest.raises(sj.InputError, match=r"cap of 100 rounds: up to 2 runs.*raise the horizon"):
        sj.fit_exponent(result, "gap", "stopping_time")
    assert sj.fit_exponent(result, "gap").censored.item() == 2


def test_the_command_line_shows_the_bound(capsys):
    print_summary(stopping())
    printed = capsys.readouterr().out
    assert all(text in printed for text in (">= 82.0", "in stopped runs", "after at most 100", "2 runs of slow"))
    assert default_figure(stopping(), {}).axes[0].get_ylabel() == "Stopping time"


def test_a_metric_may_borrow_these_names():
    result = stopping().assign_attrs(digests='{"metrics": {"stopping_time": "0", "correct": "0"}}')
    assert "censored" not in sj.summary(result)
    assert sj.plot(result, "correct").axes[0].get_ylabel() == "correct"


@pytest.mark.slow
def test_real_runs_are_tuned_saved_and_merged(tmp_path):
    runs = {"horizon": 60, "seeds": 16, "checkpoints": 3, "record": ["stopping_time", "correct"]}
    with pytest.warns(UserWarning, match="cap of 60 rounds.*1 of 3 settings are passed over"):
        best = sj.tune(Race(sj.over("lead", [500.0, 2.0, 1.0])), ENV, variable="stopping_time", **runs)
    assert best["Race"].lead == 1
    with pytest.raises(sj.InputError, match="no setting stops in all its runs"):
        sj.tune(Race(sj.over("lead", [500.0, 400.0, 300.0])), ENV, variable="stopping_time", **runs)

    race = sj.simulate(Race(8.0), ENV, **runs, out=tmp_path / "race.nc")
    fixed = sj.simulate(Counter(), ENV, **runs | {"record": "correct"})
    table = sj.summary(sj.merge([tmp_path / "race.nc", fixed]), "correct")
    assert table.censored.tolist() == [np.isinf(sj.final(race.stopping_time)).sum(), 0]
    assert 0 < table.censored[0] < 16

    alone = sj.merge([race, fixed]).loss
    assert "loss_per_round" not in sj.summary(alone)
    assert all(
        "may be censored" in str(view) for view in (sj.summary(alone), sj.latex_table(alone), notes(sj.plot(alone)))
    )
    assert "loss_per_round" in sj.summary(alone.sel(learner="Counter"))
