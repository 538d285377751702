"""`simulate`: a whole sweep, from checked input to a labelled result."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax

from sleepjax.engine.saving.journal import Journal
from sleepjax.engine.saving.provenance import (
    attributes_of,
    check_attributes,
    fingerprint_of,
    settings_of,
    shard_attributes,
)
from sleepjax.engine.saving.resume import Destination
from sleepjax.engine.sweeps import hosts
from sleepjax.engine.sweeps.collection import check_result_fits, variables_of
from sleepjax.engine.sweeps.execution import execute
from sleepjax.engine.sweeps.machine import Budget
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.engine.sweeps.tiles import check_states_fit
from sleepjax.errors import InputError

if TYPE_CHECKING:
    import xarray as xr


def simulate(
    learners: Any,
    env: Any,
    *,
    horizon: Any,
    seeds: int | Sequence[int],
    draws: int | Sequence[int] = 1,
    key: Any = 0,
    checkpoints: Any = 200,
    record: Sequence[str] = (),
    batch_size: int | None = None,
    out: str | os.PathLike[str] | None = None,
    axes: Mapping[str, Any] | None = None,
    shard: tuple[int, int] | None = None,
    attrs: Mapping[str, str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> "xr.Dataset":
    """Run every learner on every point, draw and seed, on all cores or devices.

    Args:
        learners: a list, or a dict from labels to learners.
        env: an environment, or a function that makes one from the values of the axes that its parameters name.
        horizon: the rounds in a run, at most 10^9.
        seeds, draws: counts, or lists of indices. A draw fixes the instance, and a seed within it fixes the rounds.
        key: a whole number or a JAX key, from which all randomness follows.
        checkpoints: a count of log-spaced rounds that end at the horizon, a list of rounds, or "all".
        record: any of "action", "pulls", "observations", "expert_regret" and the learners' diagnostics.
        batch_size: the runs that go side by side. By default it is chosen for the cache or the device.
        out: a netCDF file for the result. Work is saved beside it as it goes, and the same call continues from there.
        axes: the values of axes that only the function `env` uses.
        shard: (index, count), to run one block of the draws and seeds. `merge` joins the blocks.
        attrs: text to keep in the result, by name. It plays no part in telling one sweep from another.
        overwrite: replace other work found at `out`, which is otherwise refused.
        progress: show a bar. By default one appears after a second, in a terminal or a notebook.

    Returns:
        `loss`, `regret` and what was recorded, over (learner, *axes, draw, seed, t).

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.3, 0.6]), awake=sj.over("awake", [0.5, 0.9]))
    >>> dict(simulate([sj.AUERN()], env, horizon=100, seeds=3, checkpoints=10).regret.sizes)
    {'learner': 1, 'awake': 2, 'draw': 1, 'seed': 3, 't': 10}
    """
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
    budget, variables = Budget.here(), variables_of(sweep)
    with hosts.together():
        check_states_fit(sweep, budget)
        check_result_fits(variables)
    settings = settings_of(sweep)
    fingerprint = fingerprint_of(sweep, settings) if out is not None or sweep.shard or jax.process_count() > 1 else {}
    identity = fingerprint | shard_attributes(sweep.shard)
    if not hosts.same_on_all(json.dumps([identity, out is None])):
        raise InputError("The hosts were given different sweeps. Each must call simulate with the same arguments.")

    def run(budget: Budget, journal: Journal | None) -> "xr.Dataset":
        collection = execute(sweep, budget, journal, progress)
        return collection.dataset(attributes_of(sweep, settings, fingerprint, collection.widths) | attrs)

    if out is None:
        return run(hosts.first_hosts(budget), None)
    return Destination(out, identity, variables, overwrite).fill(run, attrs)
