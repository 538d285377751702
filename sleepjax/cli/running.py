"""The commands' simulations: choosing each result's file, running, and reporting; and making the papers' figures."""

import json
import re
import time
from collections.abc import Sequence
from pathlib import Path

import xarray as xr

import sleepjax as sj
from sleepjax.cli.destinations import (
    PNG,
    check_no_stray_figure,
    check_result_path,
    figure_names,
    holds,
    remove_figures,
    result_names,
    save_figure,
    save_result,
)
from sleepjax.cli.flags import Output
from sleepjax.cli.messages import note, say
from sleepjax.cli.reporting import print_summary, report
from sleepjax.errors import InputError, OtherWorkError
from sleepjax.experiments.experiment import Experiment
from sleepjax.experiments.papers import FIGURES
from sleepjax.machine import device_name

PAPER_FORMATS = (".png", ".pdf")


def run_and_report(experiment: Experiment, name: str, output: Output) -> None:
    """Run `experiment` as the flags in `output` ask. Its files are called `name` by default."""
    shard = experiment.arguments.get("shard") if output.shard is None else _parse_shard(output.shard)
    if output.estimate:
        print(experiment.estimate(shard=shard))
        return
    out_in_file = experiment.arguments.get("out")
    whole = Path(out_in_file or re.sub(r"[^\w.-]+", "-", name) + ".nc")
    default = whole.with_stem("{}-shard-{}-of-{}".format(whole.stem, *shard)) if shard else whole
    path = check_result_path(output.out or default)
    overwrite = output.overwrite or experiment.arguments.get("overwrite", False)
    say(f"Running on {device_name()}.")
    if experiment.tune is not None:
        experiment = experiment.tuned()
        say(f"Tuned on runs of its own: {experiment.arguments['attrs']['tuned']}")
    started = time.time()
    if output.out or out_in_file or shard or overwrite:
        if not (shard or overwrite):
            check_no_stray_figure(path)
        result = experiment.run(out=path, shard=shard, overwrite=overwrite)
    else:
        result, path = _run_at_free_name(experiment, path, PNG)
    say(
        f"{path} already holds this result."
        if _is_older(path, started)
        else f"Finished in {time.time() - started:.1f} s."
    )
    if shard:
        print_summary(result)
        print(f"Result: {path}\nThis is one of {shard[1]} shards. sleepjax merge joins them and draws the figure.")
    else:
        report(result, path, experiment.plot, overwrite, is_new=True)


def _parse_shard(text: str) -> tuple[int, int]:
    """The index and count in "I/N"."""
    match = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if not match or not 0 <= int(match[1]) <= int(match[2]) > 0:
        raise InputError(f"--shard must be I/N with I from 1 to N (or from 0), as in 2/8, not {text!r}.")
    return int(match[1]), int(match[2])


def _run_at_free_name(experiment: Experiment, first: Path, suffixes: Sequence[str]) -> tuple[xr.Dataset, Path]:
    """Run at the first numbered name that is free or holds this very work, finished or not."""
    for path in result_names(first, suffixes):
        try:
            result = experiment.run(out=path)
            break
        except OtherWorkError:
            continue
    if path != first:
        note(f"The name {first} belongs to other work, which was kept. This result is {path}.")
    return result, path


def _is_older(path: Path, started: float) -> bool:
    """Whether the file was written before this time, give or take a file system's rounding."""
    return path.stat().st_mtime < started - 1


def make_figures(names: Sequence[str], data_folder: Path | None, out: Path, quick: bool, overwrite: bool) -> None:
    """Write each named figure in the folder `out`, as a PNG, a PDF and a result, and print its table."""
    studies = {name: FIGURES[name].load() for name in names}
    panels = {name: study.PANELS[name] for name, study in studies.items() if FIGURES[name].needs_data}
    data = _load_data([one for shown in panels.values() for one in shown["dataset"]], data_folder)
    tag = "-quick" if quick else ""
    started = time.time()
    check_result_path(out / f"{names[0]}{tag}.nc")
    caveat = " --quick is only a trial: its numbers reproduce nothing." if quick else ""
    say(f"Running on {device_name()}.{caveat}")
    finished: dict[Path, xr.Dataset] = {}

    def on_data(name: str, dataset: str) -> xr.Dataset:
        """The sweep behind a figure on one data set, which the figures of one study share."""
        path = out / "sweeps" / f"{FIGURES[name].study}-{dataset}{tag}.nc"
        if path not in finished:
            arguments = studies[name].sweep({dataset: data[dataset]}, quick)
            finished[path], _ = _run(Experiment(arguments), path, overwrite)
        return finished[path]

    for name, study in studies.items():
        say(f"\n{name}: {FIGURES[name].shows}")
        path = out / f"{name}{tag}.nc"
        if name in panels:
            result = _joined([on_data(name, dataset) for dataset in panels[name]["dataset"]]).sel(panels[name])
            path = _save_at_free_name(result, path, overwrite)
            figure, table = study.draw(result, name), study.measure(result, name)
        else:
            result, path = _run(Experiment(study.sweep(quick)), path, overwrite)
            figure, table = study.draw(result), study.measure(result)
        if overwrite:
            remove_figures(path, PAPER_FORMATS)
        images = [save_figure(figure, figure_names(path, kind), overwrite) for kind in PAPER_FORMATS]
        say(f"\n{table.to_string(float_format=_number, na_rep='-')}\n\nWrote {images[0]}, {images[1]} and {path}.")
    say(f"\nFinished in {time.time() - started:.1f} s.")


def _load_data(names: Sequence[str], folder: Path | None) -> dict[str, sj.Dataset]:
    """All the data sets, or one error for all that a folder lacks."""
    if names and folder is not None and not folder.expanduser().is_dir():
        raise InputError(f"--data must be a folder of data sets, which {folder} is not.")
    data = {}
    failures = []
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
    started = time.time()
    path = check_result_path(path)
    if overwrite:
        result = experiment.run(out=path, overwrite=True)
    else:
        result, path = _run_at_free_name(experiment, path, PAPER_FORMATS)
    say(f"{path}: reused." if _is_older(path, started) else f"{path}: {time.time() - started:.1f} s.")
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
    free = (path for path in result_names(first, PAPER_FORMATS) if not path.exists() or holds(path, result))
    path = first if overwrite else next(free)
    save_result(result, path, overwrite)
    return path


def _number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
