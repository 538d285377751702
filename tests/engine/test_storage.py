"""Results on disk."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from tests.engine.helpers import ENV, MEANS, SMALL

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format1.nc"
TEXTS = ["β → 1/2", "", "1e3", "NaN", 'a "b"\n', " 2020-01-01 ", "名"]


@pytest.fixture(scope="module")
def result():
    env = sj.Environment(ENV.losses, awake=sj.over("größe", dict.fromkeys(TEXTS, 0.8)))
    attrs = {f"note {number}": text for number, text in enumerate(TEXTS * 40)} | {"long": "é" * 10**5, "units": "days"}
    learner = sj.AUERN(beta=sj.over("eager", {True: 1, False: 5}))
    return sj.simulate({"π/2": learner, "$a_b$": sj.AUERN()}, env, seeds=4, attrs=attrs, **SMALL)


def test_text_survives(result, tmp_path):
    loaded = sj.load(sj.save(result, tmp_path / "new folder" / "résultat.nc"))
    xr.testing.assert_identical(loaded, result)
    assert loaded.regret.sel(learner="π/2", größe="NaN", eager=True).dtype == np.float32
    assert sj.summary(loaded).equals(sj.summary(result))


def test_a_part_or_a_mean_of_a_loaded_result_can_be_saved(result, tmp_path):
    loaded = sj.load(sj.save(result, tmp_path / "all.nc"))
    for part in (loaded.isel(seed=[1], learner=0), loaded.mean("seed", keep_attrs=False), loaded.mean()):
        xr.testing.assert_equal(sj.load(sj.save(part, tmp_path / "part.nc", overwrite=True)), part)


def test_save_replaces_nothing_unasked(result, tmp_path):
    (tmp_path / "mine.nc").write_text("mine")
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("mine.nc", "already exists"), ("", "is a folder"), ("mine.nc/a.nc", "cannot be made")]:
        with pytest.raises(sj.InputError, match=message):
            sj.save(result, tmp_path / name)
    with pytest.raises(sj.InputError, match="not an ordinary file"):
        sj.save(result, tmp_path / "pipe", overwrite=True)
    assert (tmp_path / "mine.nc").read_text() == "mine"


def test_save_writes_through_a_link(result, tmp_path):
    (tmp_path / "link.nc").symlink_to(tmp_path / "real.nc")
    sj.save(result, tmp_path / "link.nc")
    assert (tmp_path / "link.nc").is_symlink()
    xr.testing.assert_identical(sj.load(tmp_path / "real.nc"), result)


def test_a_truncated_file_is_never_read(tmp_path):
    whole, path = FIXTURE.read_bytes(), tmp_path / "cut.nc"
    for length in [*range(0, len(whole), 997), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(sj.InputError, match="damaged"):
            sj.load(path)


def test_a_changed_number_is_noticed(result, tmp_path):
    path = sj.save(result, tmp_path / "result.nc")
    content = bytearray(path.read_bytes())
    content[content.index(result.regret.values.tobytes()[:64]) + 30] ^= 1
    path.write_bytes(content)
    with pytest.raises(sj.InputError, match="damaged"):
        sj.load(path)


@pytest.mark.parametrize(("attrs", "message"), [({}, "not a sleepjax result"), ({"format_version": 2}, "newer")])
def test_other_files_are_refused(tmp_path, attrs, message):
    xr.Dataset({"a": ("x", MEANS)}, attrs=attrs).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(sj.InputError, match=message):
        sj.load(tmp_path / "other.nc")


def test_format_1_still_opens():
    """Arm 1 of means (0, 1) was played throughout, so each of these follows from the round."""
    result, nan = sj.load(FIXTURE), np.nan
    coords = {"learner": ["Fixed"], "horizon": [2, 4], "draw": [0], "seed": [3, 1], "t": [1, 2, 4], "arm": [0, 1]}
    assert {name: one.values.tolist() for name, one in result.coords.items()} == coords
    assert {name: (one.dims, one.dtype) for name, one in result.items()} == {
        "loss": (tuple(coords)[:-1], np.float32),
        "regret": (tuple(coords)[:-1], np.float32),
        "pulls": (tuple(coords), np.float64),
    }
    for seed in (3, 1):
        run = result.sel(learner="Fixed", draw=0, seed=seed)
        np.testing.assert_array_equal(run.loss, [[1, 2, nan], [1, 2, 4]])
        np.testing.assert_array_equal(run.regret, [[1, 2, nan], [1, 2, 4]])
        np.testing.assert_array_equal(run.pulls, [[[0, 1], [0, 2], [nan, nan]], [[0, 1], [0, 2], [0, 4]]])
    assert (result.format_version, result.comparator) == (1, "the best awake arm by its mean")
    assert json.loads(result.settings)["env"]["losses"] == {"type": "Bernoulli", "means": [0, 1]}
    assert json.loads(result.batch_width) == {"Fixed": [2]}
    assert set(json.loads(result.fingerprint)) == {"settings", "data", "code"}
    assert json.loads(result.versions)["sleepjax"] == "0.1.0"
    assert sj.final(result).regret.mean(["draw", "seed"]).values.tolist() == [[2, 4]]
