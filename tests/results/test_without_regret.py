"""Results of games with their own outcome: no regret, arrays among the variables, and names that the user chose."""

import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from sleepjax.cli.commands import main
from sleepjax.cli.reporting import default_figure, print_summary
from tests.problems.test_outcomes import Duel, Rotating, Threshold, Tracker
from tests.results.synthetic import power_law

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of its grid")
RESULT = power_law(horizon=[100, 1000]).drop_vars("regret")


@pytest.mark.parametrize("function", [sj.summary, sj.compare, sj.latex_table, sj.fit_exponent])
def test_the_loss_stands_in_for_regret(function):
    assert str(function(RESULT)) == str(function(RESULT, variable="loss"))
    with pytest.raises(sj.InputError, match=r'no regret.*Ask for "loss"'):
        function(RESULT, variable="regret")


def test_figures_and_the_terminal_show_the_loss(capsys):
    assert sj.plot(RESULT).axes[0].get_ylabel() == "Cumulative loss"
    print_summary(RESULT)
    printed = capsys.readouterr().out
    assert "loss/round" in printed
    assert "Comparator" not in printed


def test_a_users_name_stays_as_typed():
    result = RESULT.assign(MMEA_per_T=RESULT.loss / RESULT.t)
    assert sj.plot(result, "MMEA_per_T").axes[0].get_ylabel() == "MMEA_per_T"
    assert r"MMEA\_per\_T at each horizon" in sj.latex_table(result, "MMEA_per_T")


def test_the_axes_can_be_named():
    ax = sj.plot(RESULT.sel(horizon=[100]), x="horizon", xlabel="$5 or $6", ylabel=sj.tex("$L_T$")).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("$5 or $6", "$L_T$", "")
    assert (ax.xaxis.label.get_parse_math(), ax.yaxis.label.get_parse_math()) == (False, True)


def test_an_arrays_dimensions_are_not_swept_axes():
    result = power_law()
    result["state"] = result.loss.expand_dims(state_0=20, axis=-1)
    assert default_figure(result, {}).axes[0].get_xlabel() == "Round t"


@pytest.mark.slow
def test_shards_with_arrays_merge_to_the_whole():
    def simulate(**more):
        return sj.simulate(Rotating(), Duel(), horizon=9, seeds=4, record=["action", "state"], **more)

    xr.testing.assert_equal(sj.merge([simulate(shard=(index, 2)) for index in range(2)]), simulate())


@pytest.mark.slow
def test_a_metric_called_abstained_is_an_ordinary_one(tmp_path):
    metric = sj.Metric("abstained", lambda play: play.action["ask"], best="max")
    runs = {"horizon": 50, "record": [metric, "action"]}
    tuned = sj.tune(Tracker(sj.over("rate", [0.0, 0.3])), Threshold(), seeds=4, **runs)
    assert tuned["Tracker"].rate == 0.3
    paths = [tmp_path / f"{index}.nc" for index in range(2)]
    for index, path in enumerate(paths):
        sj.simulate(tuned, Threshold(), seeds=4, shard=(index, 2), out=path, **runs)
    result = sj.merge(paths)
    assert np.all(sj.final(result.abstained) == 48)
    assert "fraction_abstained" not in sj.summary(result)
    assert sj.summary(result, "abstained").attrs["best"] == "max"
    assert sj.plot(result.abstained).axes[0].get_ylabel() == "abstained"
    assert default_figure(result, {}).axes[0].get_ylabel() == "Cumulative loss"
    with pytest.raises(sj.InputError, match="name of a Metric"):
        sj.summary(result, "coverage")


@pytest.mark.slow
def test_an_experiment_file_runs_such_a_game(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "e.toml").write_text(
        """horizon = 50
        seeds = 4
        record = ["action", "state"]
        learners = [{ type = "tests.problems.test_outcomes:Tracker", rate = { over = "rate", values = [0.0, 0.3] } }]
        env = { type = "tests.problems.test_outcomes:Threshold" }
        tune = {}
        plot = { y = "action_level", ylabel = "Threshold" }"""
    )
    assert main(["run", "e.toml"]) == 0
    assert "loss/round" in capsys.readouterr().out
    assert (tmp_path / "e.png").exists()
