"""Making the papers' figures: each sweep is run once, and each figure is saved with its result."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import xarray as xr

import sleepjax as sj
from sleepjax.cli.destinations import (
    check_result_path,
    figure_names,
    holds,
    remove_figures,
    result_names,
    save_figure,
    save_result,
)
from sleepjax.cli.messages import say
from sleepjax.cli.running import run_at_free_name
from sleepjax.errors import InputError
from sleepjax.experiments.experiment import Experiment
from sleepjax.experiments.papers import FIGURES
from sleepjax.machine import device_name

KINDS = (".png", ".pdf")


def make_figures(names: Sequence[str], data_folder: Path | None, out: Path, quick: bool, overwrite: bool) -> None:
    """Write each named figure in the folder `out`, as a PNG, a PDF and a result, and print its table."""
    scripts = {name: FIGURES[name].load() for name in names}
    panels = {name: script.PANELS[name] for name, script in scripts.items() if hasattr(script, "PANELS")}
    data = _load_data([one for shown in panels.values() for one in shown["dataset"]], data_folder)
    tag, started = "-quick" * quick, time.time()
    check_result_path(out / f"{names[0]}{tag}.nc")
    say(f"Running on {device_name()}." + " --quick is only a trial: its numbers reproduce nothing." * quick)
    finished: dict[Path, xr.Dataset] = {}

    def on_data(name: str, script: ModuleType, one: str) -> xr.Dataset:
        """The script's sweep on one data set, which its figures share."""
        path = out / "sweeps" / f"{FIGURES[name].script}-{one}{tag}.nc"
        if path not in finished:
            finished[path], _ = _run(Experiment(script.sweep({one: data[one]}, quick)), path, overwrite)
        return finished[path]

    for name, script in scripts.items():
        say(f"\n{name}: {FIGURES[name].shows}")
        path = out / f"{name}{tag}.nc"
        if name in panels:
            result = _joined([on_data(name, script, one) for one in panels[name]["dataset"]]).sel(panels[name])
            path = _save_at_free_name(result, path, overwrite)
            figure, table = script.draw(result, name), script.measure(result, name)
        else:
            result, path = _run(Experiment(script.sweep(quick)), path, overwrite)
            figure, table = script.draw(result), script.measure(result)
        if overwrite:
            remove_figures(path, KINDS)
        images = [save_figure(figure, figure_names(path, kind), overwrite) for kind in KINDS]
        say(f"\n{table.to_string(float_format=_number, na_rep='-')}\n\nWrote {images[0]}, {images[1]} and {path}.")
    say(f"\nFinished in {time.time() - started:.1f} s.")


def _load_data(names: Sequence[str], folder: Path | None) -> dict[str, sj.Dataset]:
    """All the data sets, or one error for all that a folder lacks."""
    if names and folder is not None and not folder.expanduser().is_dir():
        raise InputError(f"--data must be a folder of data sets, which {folder} is not.")
    data, failures = {}, []
    for name in dict.fromkeys(names):
        try:
            data[name] = sj.load_dataset(name, folder=folder)
        except InputError as error:
            failures.append(str(error).replace("folder=", "--data"))
            if folder is None:
                raise InputError(f"{error} A folder of the files can be given with --data.") from error
    if failures:
        raise InputError("\n  ".join(["Nothing was run, because data is missing or unreadable.", *failures]))
    return data


def _run(experiment: Experiment, path: Path, overwrite: bool) -> tuple[xr.Dataset, Path]:
    started, path = time.time(), check_result_path(path)
    if overwrite:
        result = experiment.run(out=path, overwrite=True)
    else:
        result, path = run_at_free_name(experiment, path, KINDS)
    say(f"{path}: " + ("reused." if path.stat().st_mtime < started - 1 else f"{time.time() - started:.1f} s."))
    return result, path


def _joined(parts: list[xr.Dataset]) -> xr.Dataset:
    """One result from the sweeps on single data sets. It keeps each one's settings, and the attributes they share."""
    whole = xr.concat(
        parts, "dataset", data_vars="all", coords="minimal", compat="equals", combine_attrs="drop_conflicts"
    )
    settings = {part["dataset"].item(): json.loads(part.attrs["settings"]) for part in parts}
    return whole.assign_attrs(settings_by_dataset=json.dumps(settings))


def _save_at_free_name(result: xr.Dataset, first: Path, overwrite: bool) -> Path:
    """Save at the first numbered name that is free or holds this very result."""
    free = (path for path in result_names(first, KINDS) if not path.exists() or holds(path, result))
    path = first if overwrite else next(free)
    save_result(result, path, overwrite)
    return path


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
