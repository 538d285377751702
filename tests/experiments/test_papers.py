"""Every study of the two papers, at its quick scale."""

import ast
import builtins
import functools
import re
from pathlib import Path

import numpy as np
import pytest

import sleepjax as sj
from sleepjax.experiments.papers import FIGURES, abstention
from sleepjax.io.download import PAPER

pytestmark = pytest.mark.slow
WIDTH = 4  # the same for all, so that scripts share their compiled programs
STUDIES = {figure.study: figure for figure in FIGURES.values()}
ON_DATA = [name for name, figure in FIGURES.items() if figure.needs_data]


@functools.cache
def simulated(name):
    study = STUDIES[name].load()
    if not STUDIES[name].needs_data:
        return sj.simulate(**study.sweep(quick=True), batch_size=WIDTH)
    x = np.random.default_rng(0).normal(size=(100, 3))
    result = sj.simulate(**study.sweep({"stand-in": sj.Dataset(x, x[:, 0] > x[:, 1])}, quick=True), batch_size=WIDTH)
    return result.isel(dataset=[0] * len(study.DATASETS)).assign_coords(dataset=study.DATASETS)


def measured(name):
    return STUDIES[name].load().measure(simulated(name))


@pytest.mark.parametrize("name", STUDIES)
def test_scripts_use_only_public_names(name):
    tree = ast.parse(STUDIES[name].script())
    imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "sleepjax" in line or "from ." in line] == ["import sleepjax as sj"]


@pytest.mark.parametrize("name", STUDIES)
def test_a_script_defines_every_name_that_it_uses(name):
    text, defined = STUDIES[name].script(), {}
    exec(text, defined)
    nodes = list(ast.walk(ast.parse(text)))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)} | {"sys"}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    assert {node.id for node in nodes if isinstance(node, ast.Name)} <= {*defined, *bound, *dir(builtins)}


def test_every_study_is_listed():
    text = "".join(path.read_text(encoding="utf-8") for path in Path(abstention.__file__).parent.glob("*.py"))
    assert sorted(re.findall(r"(?m)^# %% (\w+)$", text)) == sorted(STUDIES)
    assert set(abstention.DATA) == set(PAPER)


@pytest.mark.parametrize("name", [name for name in FIGURES if name not in ON_DATA])
def test_each_claim_is_drawn(name):
    figure = FIGURES[name].load().draw(simulated(name))
    assert figure.axes
    assert all(ax.lines and ax.get_xlabel() for ax in figure.axes)


@pytest.mark.parametrize("name", ON_DATA)
def test_each_panel_has_the_five_learners(name):
    study = FIGURES[name].load()
    shown = study.PANELS[name]
    result = simulated(FIGURES[name].study).sel(shown)
    figure = study.draw(result, name)
    assert len(figure.axes) == len(shown["dataset"]) * (1 if name == "costs" else len(shown["cost"]))
    assert {len(ax.lines) for ax in figure.axes} == {5}
    is_fraction = name in ("figure8", "figure9", "figure10")
    assert figure.axes[0].get_ylabel() == ("Fraction abstained" if is_fraction else "Loss per round")
    assert study.measure(result, name).notna().all(axis=None)


def test_regret_lies_under_theorem_1_and_falls_with_more_edges():
    study, horizon = STUDIES["theorem1"].load(), 200_000  # At the quick scale, no play could exceed the bound.
    table = study.measure(sj.simulate(**study.sweep(quick=True) | {"horizon": horizon}, batch_size=WIDTH))
    assert (table.regret < table["Theorem 1 (measured)"]).all()
    assert (table["Theorem 1 (measured)"] < 0.2 * horizon).all()  # Uniform play loses 0.3 a round.
    assert table.regret.is_monotonic_decreasing
    ends = measured("density").loc[[0.0, 1.0]]
    assert (ends.iloc[0] > ends.iloc[1]).all()


def test_theorem_2s_rate_is_in_proportion_to_one_over_the_gap():
    rate = measured("theorem2").loc["AUER-N"].rate
    assert (rate * rate.index).to_numpy() == pytest.approx(5 * np.log(2_000), rel=1e-4)


@pytest.mark.parametrize("name", ["theorem3", "theorem4"])
def test_the_printed_bound_fails_and_the_corrected_one_holds(name):
    table = measured(name)
    assert (table.regret < table.Corrected).all()
    assert (table.regret > table["As printed"]).tolist() == [False, True]


def test_only_auer_n_is_linear_in_the_dependent_case():
    exponent = measured("dependent").exponent
    assert exponent["AUER-N"] > 0.95
    assert exponent["UCB-SLG"] < 0.4


def test_uniform_play_has_the_exponents_of_the_hard_instances():
    assert measured("sensors").exponent["Uniform"] == pytest.approx(-1 / 2, abs=0.02)
    exponent = measured("observability").exponent
    assert exponent["Strongly observable", "Uniform"] == pytest.approx(1 / 2, abs=0.02)
    assert exponent["Unobservable", "Uniform"] == pytest.approx(1, abs=0.1)


def test_edge_catcher_drops_only_unlikely_edges():
    table = measured("threshold")
    assert table["best threshold"][[0.01, 0.5]].tolist() == [1, 0.5]
    assert table["share that keep the edges"][0.01] == 0 < table["share that keep the edges"][0.5]


def test_otcg_commits_where_self_loops_are_faint_and_its_rival_never_does():
    assert measured("switch").committed[[0.001, 1.0]].tolist() == [1, 0]
    assert (simulated("switch").phase.sel(learner="OTCG, never committing") == 1).all()


def test_the_weighted_rate_is_lower_with_one_faulty_sensor():
    row = measured("weighted").loc[0.05]
    assert row["EdgeCatcher (rate)"] == pytest.approx(np.sqrt(10 / 0.05 * 4_000))
    assert row["OTCG (rate)"] == pytest.approx(np.sqrt(2 * (9 + 1 / 0.05) * 4_000))
    assert row["OTCG"] < row["EdgeCatcher"]
