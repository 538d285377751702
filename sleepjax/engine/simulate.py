"""`simulate`: a whole sweep, from checked input to a labelled result."""

import functools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax

from sleepjax.engine.arguments import Checkpoints, Record
from sleepjax.engine.saving.provenance import (
    attributes_of,
    check_attributes,
    digests_of,
    fingerprint_of,
    settings_of,
    shard_attributes,
)
from sleepjax.engine.saving.resume import Journal, run_into
from sleepjax.engine.sweeps import hosts
from sleepjax.engine.sweeps.grid import Learners
from sleepjax.engine.sweeps.result import check_result_fits, variables_of
from sleepjax.engine.sweeps.runner import run_sweep
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.errors import InputError
from sleepjax.protocol.axes import Axis
from sleepjax.protocol.keys import Key

if TYPE_CHECKING:
    import xarray as xr


def simulate(
    learners: Learners,
    env: object,
    *,
    horizon: int | Axis,
    seeds: int | Sequence[int],
    draws: int | Sequence[int] = 1,
    key: Key = 0,
    checkpoints: Checkpoints = 200,
    record: Record = (),
    batch_size: int | None = None,
    out: str | os.PathLike[str] | None = None,
    axes: Mapping[str, Iterable[Any]] | None = None,
    shard: tuple[int, int] | None = None,
    attrs: Mapping[str, str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> "xr.Dataset":
    """Run every learner on every point, draw and seed, on all cores or devices.

    Args:
        learners: a list, or a dict from labels to learners.
        env: an environment, or a function that makes one from the values of the axes that its parameters name. A
            parameter called `rng` gets each draw's NumPy generator, the same at every point, and one called `draw`
            gets the draw's number.
        horizon: the rounds in a run, at most 10^9. For a learner with `done`, it is only a cap.
        seeds: a count, or a list of indices. A seed fixes the rounds of a run within its draw.
        draws: likewise. A draw fixes the instance.
        key: a whole number or a JAX key, from which all randomness follows.
        checkpoints: a count of log-spaced rounds that end at the horizon; a list of rounds, at the last of which the
            runs stop; or "all". Swept horizons are always among them.
        record: the learners' diagnostics by name, `Metric` objects, and any of "action" (in round `t`; -1 if nobody
            was awake), "pulls" and "observations" (counts for each arm), "expert_regret" (against the best single
            expert), "true_means", "optimal_plays" and "state" (a variable for each of its arrays). A learner with
            `recommend` adds "correct" and "simple_regret", and one with `done` always has "stopping_time", which is
            infinite for as long as a run has not stopped.
        batch_size: the runs that go side by side. By default it is chosen for the cache or the device.
        out: a netCDF file for the result. Work is saved beside it as it goes, in at most 5% of the time, and the same
            call continues from there with the same widths. Saved work on a draw that has since changed is done again.
            A full disk raises `OSError`, and keeps what was saved.
        axes: the values of axes that only the function `env` uses.
        shard: (index, count), to run one block of the draws and seeds; the index may count from 0 or from 1. `merge`
            joins the blocks. So that it can compare them, each also makes the sweep's first 4,096 draws, or 64 MB.
        attrs: text to keep in the result, by name. It plays no part in telling one sweep from another.
        overwrite: replace other work found at `out`, which is otherwise refused.
        progress: show a bar. By default one appears after a second in a terminal or a notebook; elsewhere, lines on
            standard error say what is being compiled.

    Returns:
        `loss` and `regret` summed up to `t`, `abstained` for `Abstention`, and what was recorded, over (learner, axes,
        draw, seed, t). A value for each arm adds the dimension `arm`; any other array `x` adds `x_0`, `x_1`, ... Values
        are float32 and counts int32. An entry past a point's horizon or arms, or one that a learner lacks, is NaN, and
        counts with such gaps are float64. An axis's coordinates are its labels; else its values, if they are numbers
        or text; else their names, if those differ; else 0, 1, ...

        Its attributes are `comparator` (what regret is measured against), `settings` (the arguments as JSON, with long
        arrays as hashes), `versions`, `device`, `batch_width`, the environment's `notes`, `format_version`, and what
        tells it from other work: `digests`, `draws_checksum`, `fingerprint` and `shard`.

    Raises:
        RunError: if a run breaks the protocol. It names the learner, round, draw, seed and point.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.3, 0.6]), awake=sj.over("awake", [0.5, 0.9]))
    >>> dict(simulate([sj.AUERN()], env, horizon=100, seeds=3, checkpoints=10).regret.sizes)
    {'learner': 1, 'awake': 2, 'draw': 1, 'seed': 3, 't': 10}
    """
    with hosts.sharing_errors():
        attrs = check_attributes(attrs)
        sweep = Sweep(
            learners,
            env,
            horizon=horizon,
            seeds=seeds,
            draws=draws,
            key=key,
            checkpoints=checkpoints,
            record=record,
            batch_size=batch_size,
            axes=axes,
            shard=shard,
        )
        check_result_fits(variables_of(sweep))
        settings = settings_of(sweep)
        digests = functools.cache(lambda: digests_of(sweep))  # They lower each run, so they wait if they can.
        compared = out is not None or sweep.shard or jax.process_count() > 1
        fingerprint = fingerprint_of(sweep, settings, digests()) if compared else {}
    identity = fingerprint | shard_attributes(sweep.shard)
    if not hosts.same_on_all(json.dumps([identity, out is None])):
        raise InputError("The hosts were given different sweeps. Each must call simulate with the same arguments.")

    def run(journal: Journal | None) -> "xr.Dataset":
        result = run_sweep(sweep, journal, progress)
        records = {"settings": settings, "digests": digests(), "fingerprint": fingerprint}
        return result.dataset(attributes_of(result, records) | attrs)

    if out is not None:
        return run_into(out, sweep, identity, run, attrs, overwrite)
    sweep.budget = hosts.budget_of_first_host(sweep.budget)
    return run(None)
