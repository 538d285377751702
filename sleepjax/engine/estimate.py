"""`estimate`: what a sweep will take, before it is run."""

import copy
import time
from dataclasses import dataclass
from typing import Any

import jax

from sleepjax.engine.core.blueprint import size_in_bytes
from sleepjax.engine.sweeps.collection import fits_in_memory, result_bytes, variables_of
from sleepjax.engine.sweeps.machine import Budget, device_name, devices
from sleepjax.engine.sweeps.program import Layout
from sleepjax.engine.sweeps.runner import Batch, Progress
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.engine.sweeps.tiles import Tile, check_states_fit, waves_of
from sleepjax.errors import readable_bytes

_TRIAL_SECONDS, _TRIAL_DRAWS, _TRIAL_SEEDS = 0.1, 2**11, 2**22
_UNITS = {"days": 86_400, "hours": 3_600, "minutes": 60}


@dataclass(frozen=True)
class Estimate:
    """A sweep's size, and its time scaled up from a short trial of each program.

    Attributes:
        seconds: running time, apart from compiling.
        memory: bytes for the result, the instances and the running tiles, apart from Python and JAX themselves.
        disk: bytes at `out`. Until the sweep ends, its journal may take as much again.
    """

    runs: int
    rounds: int
    seconds: float
    memory: int
    disk: int
    fits: bool
    device: str

    def __str__(self) -> str:
        unit, length = next((one for one in _UNITS.items() if self.seconds >= 2 * one[1]), ("s", 1))
        count = self.seconds / length
        duration = f"{count:.2g} {unit}" if count < 10 else f"{count:,.0f} {unit}"
        return (
            f"{self.runs:,} runs, {self.rounds:,} rounds: about {duration} on {self.device}, "
            f"{readable_bytes(self.memory)} of memory{'' if self.fits else ' (more than is free)'} "
            f"and {readable_bytes(self.disk)} on disk"
        )


def estimate(learners: Any, env: Any, **arguments: Any) -> Estimate:
    """The time, memory and disk that `simulate` would take with the same arguments. It compiles, and runs briefly."""
    for name in ("out", "attrs", "overwrite", "progress"):
        arguments.pop(name, None)
    sweep, budget = Sweep(learners, env, **arguments), Budget.here()
    check_states_fit(sweep, budget)
    trial = copy.copy(sweep)
    trial.draws, trial.seeds = sweep.draws[:_TRIAL_DRAWS], sweep.seeds[:_TRIAL_SEEDS]
    started = time.perf_counter()
    groups = next(waves_of(trial, budget))
    drawing = time.perf_counter() - started
    scale = sweep.runs / sum(group.size for group in groups)
    drawn = 1 + max(int(group.draws.max()) for group in groups)
    trials: dict[Layout, float] = {}
    for group in groups:
        if group.layout not in trials:
            trials[group.layout] = _seconds_for(Tile(0, group, 0))
    tiles = [-(-group.size // group.layout.lanes.width) for group in groups]
    running = scale * sum(count * trials[group.layout] for count, group in zip(tiles, groups, strict=True))
    at_once = min(budget.workers * (jax.process_count() if budget.platform == "cpu" else 1), scale * sum(tiles))
    tile = max(layout.lanes.width * layout.blueprint.memory(layout.slots) for layout in trials)
    leaves = {id(leaf): leaf for group in groups for cell in group.cells for leaf in cell.leaves}
    disk = result_bytes(variables_of(sweep))
    memory = disk + (1 + (drawn < len(sweep.draws))) * size_in_bytes(list(leaves.values())) + round(at_once * tile)
    seconds = drawing * len(sweep.draws) / drawn + running / at_once
    return Estimate(sweep.runs, sweep.rounds, seconds, memory, disk, fits_in_memory(disk), device_name())


def _seconds_for(tile: Tile) -> float:
    """A tile's running time, from the rate of its first rounds."""
    batch = Batch([tile], [Progress()], tuple(devices()))
    batch.load()
    spent, end = 0.0, int(batch.times[-1])
    while spent < _TRIAL_SECONDS and batch.t < end:
        started, before = time.perf_counter(), batch.t
        batch.advance(batch.next_stop(), keep_carry=False)
        last = time.perf_counter() - started
        spent += last
    return spent + (end - batch.t) * last / (batch.t - before)
