import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import sleepjax as sj
from sleepjax.experiments.papers import FIGURES
from sleepjax.experiments.papers.abstention import Abstention
from sleepjax.io.download import PAPER


@pytest.fixture
def stand_ins(folder):
    """Small made-up files under the names of Figure 3's first two data sets."""
    (folder / "data").mkdir()
    for seed, name in enumerate(["eye", "higgs"]):
        x = np.random.default_rng(seed).normal(size=(100, 3))
        table = np.column_stack([x, x[:, 0] > x[:, 1]])
        np.savetxt(folder / "data" / str(PAPER[name].source), table, "%.3f", ",", header="a,b,c,label", comments="")


def files(folder="figures"):
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in Path(folder).rglob("*.*")}


def test_the_list_names_every_figure_and_writes_nothing(cli):
    listed = [line.split()[0] for line in cli("reproduce").out.splitlines() if line.startswith("  ")]
    assert listed == list(FIGURES)
    assert {f"figure{number}" for number in range(3, 12)} <= set(listed)
    assert not Path("figures").exists()


def test_a_figure_is_a_png_a_pdf_and_a_result_and_is_reused(cli):
    out = cli("reproduce dependent --quick --out a/b").out
    written = files("a/b")
    assert sorted(written) == ["dependent-quick.nc", "dependent-quick.pdf", "dependent-quick.png"]
    assert Path("a/b/dependent-quick.png").read_bytes().startswith(b"\x89PNG")
    assert f"{sj.summary(sj.load('a/b/dependent-quick.nc')).regret[0]:,.0f}" in out
    assert "reproduce nothing" in out
    cli("reproduce Dependent --quick --out a/b")
    assert files("a/b") == written


def test_other_files_are_replaced_only_on_request(cli):
    Path("figures").mkdir()
    Path("figures/dependent-quick.nc").write_text("mine")
    assert "dependent-quick-2.png" in cli("reproduce dependent --quick").out
    assert Path("figures/dependent-quick.nc").read_text() == "mine"
    cli("reproduce dependent --quick --overwrite")
    assert sj.load("figures/dependent-quick.nc").equals(sj.load("figures/dependent-quick-2.nc"))


@pytest.mark.slow
def test_figures_share_a_sweep_for_each_data_set(cli, stand_ins, monkeypatch):
    monkeypatch.setitem(Abstention.PANELS, "figure3", {"dataset": ["higgs", "eye"], "cost": [0.5]})
    monkeypatch.setitem(Abstention.PANELS, "figure8", {"dataset": ["eye"], "cost": [0.05]})
    out = cli("reproduce 3 figure8 --quick --data data").out
    assert out.count("abstention-eye-quick.nc") == 1
    assert sorted(files("figures/sweeps")) == ["abstention-eye-quick.nc", "abstention-higgs-quick.nc"]
    data = {name: sj.load_dataset(name, folder="data") for name in ("higgs", "eye")}
    saved = sj.load("figures/figure3-quick.nc")
    assert saved.equals(sj.simulate(**Abstention().sweep(data, quick=True)).sel(cost=[0.5]))
    assert list(json.loads(saved.attrs["settings_by_dataset"])) == ["higgs", "eye"]

    first = Path("figures/figure8-quick.nc").read_bytes()
    shutil.copy(f"data/{PAPER['higgs'].source}", f"data/{PAPER['eye'].source}")
    assert "figure8-quick-2.png" in cli("reproduce figure8 --quick --data data").out
    assert Path("figures/figure8-quick.nc").read_bytes() == first


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("figure33", ["mean 'figure3'"]),
        ("--source", ["one figure"]),
        ("all --source", ["one figure"]),
        ("dependent figure4", ["no network", "--data"]),
        ("dependent figure4 --data absent", ["absent", "--data"]),
        ("dependent all --data data", ["skin.txt", "svmguide1", "Nothing was run"]),
        ("dependent --out e.toml", ["e.toml"]),
    ],
)
def test_bad_input_is_refused_before_anything_runs(cli, stand_ins, line, words):
    ended = cli(f"reproduce {line}", 1)
    assert all(word in ended.err.partition("Error: ")[2] for word in words)
    assert not ended.out
    assert not Path("figures").exists()


def test_a_printed_script_can_be_changed_and_run(cli, capsys):
    source = cli("reproduce dependent --source").out
    Path("mine.py").write_text(source.replace("gap=0.4", "gap=0.8").replace("sweep()", "sweep(quick=True)"))
    result = runpy.run_path("mine.py", run_name="__main__")["result"]
    assert sj.summary(result).regret[0] == pytest.approx(0.4 * 20_000, rel=0.05)
    assert "UCB-SLG" in capsys.readouterr().out
    assert Path("dependent.png").exists()
