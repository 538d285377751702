from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from sleepjax.cli import reporting
from sleepjax.cli.messages import with_flags

PNG = b"\x89PNG"
SMALL = "--paper --horizon 1e2 --draws 1 --seeds 2 --checkpoints 4 --hyperplanes 3 --rings 2 --learner ucbabs"


def names():
    return sorted(path.name for path in Path().iterdir())


def edit(old, new):
    Path("e.toml").write_text(Path("e.toml").read_text().replace(old, new))


@pytest.mark.slow
def test_demo(cli, monkeypatch):
    figures = []
    monkeypatch.setattr(sj, "plot", lambda *a, plot=sj.plot, **k: figures.append(plot(*a, **k)) or figures[-1])
    out = cli("demo").out
    result = sj.load("demo.nc")
    assert set(result.learner.values) == {"UCB-ABS", "UCB-GT", "UCB-NT", "UCB", "FS", "KL-ABS"}
    regret = sj.final(result).regret.astype(float).mean(["draw", "seed"])
    row = next(line for line in out.splitlines() if line.split()[:2] == ["0.2", "UCB-NT"])
    assert row.split()[2] == f"{regret.sel(learner='UCB-NT', cost=0.2).item():,.1f}"
    assert (regret.sel(learner="UCB-ABS") < regret.sel(learner="UCB")).all()
    pays = sj.final(result).loss.mean(["draw", "seed"]) / 10_000 < result.cost
    assert pays.sel(learner=["UCB-ABS", "KL-ABS"]).all() and pays.drop_sel(learner="UCB", cost=0.1).all()
    lines = [line for ax in figures[0].axes for line in ax.lines if line.get_label() == "always abstain"]
    assert [line.get_ydata()[-1] for line in lines] == result.cost.values.tolist()
    assert "Running on" in out
    assert Path("demo.png").read_bytes().startswith(PNG)


def test_abstain_reads_with_flags_and_matches_python(cli):
    rows = [f"{index};{index % 7},5;{index % 3 - 1};{index * index % 11}" for index in range(40)]
    Path("my data.csv").write_text("\n".join(["id;size;kind;age", *rows]))
    cli(f"abstain 'my data.csv' --label kind --positive -1 --drop id --cost 0.1 0.3 --cost 0.4 {SMALL}")
    data = sj.load_dataset("my data.csv", label="kind", positive=-1, drop=["id"])
    env = sj.Abstention(data, sj.over("cost", [0.1, 0.3, 0.4]), sj.experts.Hyperplanes(3, 2))
    assert sj.load("my-data.nc").equals(sj.simulate([sj.UCBABS()], env, horizon=100, seeds=2, checkpoints=4))
    cli("plot my-data.nc --y error --x coverage --band none --sel cost=0.1,0.4 --out f/e.pdf")
    assert Path("f/e.pdf").read_bytes().startswith(b"%PDF")


def test_a_repeated_command_reuses_its_files(cli):
    for _ in range(2):
        cli("run e.toml")
        cli("plot e.nc --out e.pdf")
    assert names() == ["e.nc", "e.pdf", "e.png", "e.toml"]
    assert sj.load("e.nc").attrs["experiment"] == Path("e.toml").read_text()


def test_default_names_pass_over_other_files(cli):
    Path("e.nc").write_text("mine")
    Path("e-2.png").write_text("mine")
    assert "e-3.nc" in cli("run e.toml").out
    edit("0.8", "0.9")
    for _ in range(2):
        assert "Result: e-4.nc" in cli("run e.toml").out
    assert Path("e.nc").read_text() == Path("e-2.png").read_text() == "mine"
    assert names() == ["e-2.png", "e-3.nc", "e-3.png", "e-4.nc", "e-4.png", "e.nc", "e.toml"]


def test_a_figure_is_named_after_its_own_result(cli):
    cli("run e.toml")
    assert "Figure: e.nc.2.png" in cli("plot e.nc --logx").out
    edit("0.8", "0.9")
    assert "Result: e-2.nc\nFigure: e-2.png" in cli("run e.toml").out
    Path("e-2.nc").unlink()
    assert "e-2.png does not show" in cli("run e.toml --out e-2.nc", 1).err
    assert "e-2.png does not show" in cli("merge e.nc --out e-2.nc", 1).err
    cli("run e.toml --overwrite")
    assert names() == ["e-2.png", "e.nc", "e.png", "e.toml"]
    assert Path("e.png").read_bytes() == Path("e-2.png").read_bytes()


def test_named_files_are_replaced_only_on_request(cli):
    Path("r.nc").write_text("mine")
    Path("f.png").write_text("mine")
    for line, file in [("run e.toml --out r.nc", Path("r.nc")), ("plot r.nc --out f.png", Path("f.png"))]:
        err = cli(line, 1).err
        assert "--overwrite" in err
        assert "=True" not in err
        assert file.read_text() == "mine"
        cli(f"{line} --overwrite")
        assert file.read_bytes() != b"mine"


def test_a_failed_figure_keeps_the_result(cli):
    edit("seeds", 'plot.y = "regrt"\nseeds')
    ended = cli("run e.toml", 1)
    assert "saved in e.nc" in ended.err
    assert "mean 'regret'" in ended.err
    assert "UCB" in ended.out
    assert sj.load("e.nc").sizes["seed"] == 4


def test_shards_merge_into_the_whole(cli):
    cli("run e.toml --shard 1/2")
    cli("merge e-shard-1-of-2.nc --out all.nc", 1)
    cli("run e.toml --shard 2/2")
    for _ in range(2):
        cli("merge e-shard-1-of-2.nc e-shard-2-of-2.nc --out all.nc")
    assert sj.load("all.nc").equals(sj.load_experiment("e.toml").run())
    assert "--overwrite" in cli("merge e-shard-1-of-2.nc e-shard-2-of-2.nc --out e-shard-1-of-2.nc", 1).err
    assert names() == ["all.nc", "all.png", "e-shard-1-of-2.nc", "e-shard-2-of-2.nc", "e.toml"]


def test_estimate_writes_nothing(cli):
    assert "4 runs, 400 rounds" in cli("run e.toml --estimate").out
    assert names() == ["e.toml"]


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("rn e.toml", 2, "run"),
        ("abstain", 2, "DATA"),
        ("abstain wine --horizon 2.5", 2, "whole number"),
        ("abstain absent.csv", 1, "absent.csv"),
        ("abstain wine --paper", 1, "with --positive"),
        ("abstain wine --rings 3", 1, "without --paper"),
        ("abstain wine --horizon 90", 1, "only once"),
        ("abstain measured.csv --paper", 1, "with --label,"),
        ("abstain wine --positive 1 --learner UCB-ASB", 1, "mean 'UCB-ABS'"),
        ("abstain wine --positive 1 --cost -1", 1, "cost"),
        ("run absent.toml", 1, "absent.toml"),
        ("run e.toml --shard 3/2", 1, "--shard"),
        ("run e.toml --out e.toml", 1, ".nc"),
        ("run e.toml --out e.toml/r.nc", 1, "e.toml"),
        ("run e.toml --out .", 1, "folder"),
        ("plot absent.nc", 1, "absent.nc"),
        ("plot e.toml", 1, "not a netCDF"),
    ],
)
def test_bad_input_gets_one_message(cli, line, code, words):
    Path("measured.csv").write_text("a,b\n" + "".join(f"{index / 7},{index / 3}\n" for index in range(30)))
    _, message = cli(line, code).err.split("Error: ")
    assert words in message
    assert message.count("\n") == 1
    assert "=" not in message
    assert names() == ["e.toml", "measured.csv"]


@pytest.mark.parametrize(
    ("value", "flag"),
    [
        (["a", "user id"], "--drop a 'user id'"),
        ([0, 3], "--drop 0 3"),
        (["a, b", "c]"], "--drop 'a, b' 'c]'"),
        (["a\\b"], "--drop 'a\\b'"),
        (-1, "--drop -1"),
        (False, "--no-drop"),
    ],
)
def test_advice_names_a_flag_with_all_its_values(value, flag):
    assert with_flags(f"Pass drop={value!r}, or not.", ["drop"]) == f"Pass {flag}, or not."


def test_an_error_in_own_code_names_its_line(cli):
    Path("faulty_module.py").write_text("def make():\n    return 1 / 0\n")
    edit('"UCB"', '"faulty_module:make"')
    assert "ZeroDivisionError at line 2 of" in cli("run e.toml", 1).err


def made_up(**sizes):
    sizes = {"learner": 2, **sizes, "seed": 2, "t": 3}
    coords = {name: np.arange(1, size + 1) for name, size in sizes.items()} | {"learner": ["A-1", "B, b"]}
    return xr.Dataset({"regret": xr.DataArray(np.ones(list(sizes.values())), coords, list(sizes))})


@pytest.mark.parametrize(
    ("sizes", "panels", "x"),
    [
        ({"p": 3}, 3, "Round t"),
        ({"p": 2, "q": 18}, 2, "q"),
        ({"horizon": 2}, 1, "horizon"),
        ({"p": 70, "q": 80}, 1, "q"),
    ],
)
def test_the_view_suits_the_sweep(sizes, panels, x):
    figure = reporting.default_figure(made_up(**sizes), {})
    assert (len(figure.axes), figure.axes[-1].get_xlabel()) == (panels, x)


def test_selection():
    chosen = reporting.select(made_up(p=3), ["p=3,1.0", "learner=B, b", "learner=a1"])
    assert (chosen.p.values.tolist(), chosen.learner.values.tolist()) == ([3, 1], ["B, b", "A-1"])
    for selection in ("p=4", "q=1", "p"):
        with pytest.raises(sj.InputError):
            reporting.select(chosen, [selection])


def test_a_tuned_learner_is_added_to_a_result(cli):
    cli("run e.toml")
    grid = '{over = "beta", values = [0.5, 50, 500]}'
    edit('["UCB"]', f"""[{{type = "UCB", beta = {grid}, label = {{type = "tex", text = '$u$'}}}}]\ntune.seeds = 4""")
    assert "4 runs" in cli("run e.toml --estimate").out
    run = cli("run e.toml --out tuned.nc")
    assert '{"$u$": {"beta": 0.5}}' in run.out and "edge of its grid" in run.err
    cli("merge e.nc tuned.nc --out all.nc")
    assert sj.load("all.nc").regret.dims == ("learner", "draw", "seed", "t")
    assert "\n$u$ & " in sj.latex_table(sj.load("all.nc"))
    edit("tune.seeds = 4", "")
    cli("run e.toml --out swept.nc")
    rows = cli("merge e.nc swept.nc --out both.nc").out.split("---\n")[1].splitlines()[:5]
    assert [row[:13].split() for row in rows] == [["UCB"], ["$u$", "0.5"], ["$u$", "50"], ["$u$", "500"], []]
    edit("seeds = 4", "seeds = 4\ntune.sedes = 4")
    assert "Did you mean 'seeds'" in cli("run e.toml", 1).err
