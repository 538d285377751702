"""What the commands that simulate share: choosing the result's file, running, and reporting."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from sleepjax.cli.destinations import PNG, check_no_stray_figure, check_result_path, result_names
from sleepjax.cli.flags import Output
from sleepjax.cli.messages import note, say
from sleepjax.cli.reporting import print_summary, report
from sleepjax.errors import InputError, OtherWorkError
from sleepjax.experiments.experiment import Experiment
from sleepjax.machine import device_name


def carry_out(experiment: Experiment, name: str, output: Output) -> None:
    """Run `experiment` as the flags in `output` ask. Its files are called `name` by default."""
    shard = experiment.arguments.get("shard") if output.shard is None else parse_shard(output.shard)
    if output.estimate:
        print(experiment.estimate(shard=shard))
        return
    own = experiment.arguments.get("out")
    whole = Path(own or re.sub(r"[^\w.-]+", "-", name) + ".nc")
    default = whole.with_stem("{}-shard-{}-of-{}".format(whole.stem, *shard)) if shard else whole
    path = check_result_path(output.out or default)
    overwrite = output.overwrite or experiment.arguments.get("overwrite", False)
    say(f"Running on {device_name()}.")
    if experiment.tune is not None:
        experiment = experiment.tuned()
        say(f"Tuned on runs of its own: {experiment.arguments['attrs']['tuned']}")
    started = time.time()
    if output.out or own or shard or overwrite:
        if not (shard or overwrite):
            check_no_stray_figure(path)
        result = experiment.run(out=path, shard=shard, overwrite=overwrite)
    else:
        result, path = run_at_free_name(experiment, path, PNG)
    is_old = path.stat().st_mtime < started - 1
    say(f"{path} already holds this result." if is_old else f"Finished in {time.time() - started:.1f} s.")
    if shard:
        print_summary(result)
        print(f"Result: {path}\nThis is one of {shard[1]} shards. sleepjax merge joins them and draws the figure.")
    else:
        report(result, path, experiment.plot, overwrite, is_new=True)


def parse_shard(text: str) -> tuple[int, int]:
    """The index and count in "I/N"."""
    match = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if not match or not 0 <= int(match[1]) <= int(match[2]) > 0:
        raise InputError(f"--shard must be I/N with I from 1 to N (or from 0), as in 2/8, not {text!r}.")
    return int(match[1]), int(match[2])


def run_at_free_name(experiment: Experiment, first: Path, kinds: Sequence[str]) -> tuple[xr.Dataset, Path]:
    """Run at the first numbered name that is free or holds this very work, finished or not."""
    for path in result_names(first, kinds):
        try:
            result = experiment.run(out=path)
            break
        except OtherWorkError:
            continue
    if path != first:
        note(f"The name {first} belongs to other work, which was kept. This result is {path}.")
    return result, path
