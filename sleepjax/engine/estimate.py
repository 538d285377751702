"""`estimate`: what a sweep will take, before it is run."""

import math
import time
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from sleepjax.engine.sweeps.grid import Learners
from sleepjax.engine.sweeps.program import Compiler, Program
from sleepjax.engine.sweeps.result import fits_in_memory, result_bytes, variables_of
from sleepjax.engine.sweeps.runner import Display, chunks_of
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.engine.sweeps.tiles import Group, Progress, Tile, groups_of
from sleepjax.engine.traced import size_in_bytes
from sleepjax.errors import readable_bytes
from sleepjax.machine import device_name, devices

_TRIAL_SECONDS, _TRIAL_DRAWS, _TRIAL_SEEDS = 0.1, 2**11, 2**22
_UNITS = {"days": 86_400, "hours": 3_600, "minutes": 60}


@dataclass(frozen=True)
class Estimate:
    """A sweep's size, and its time scaled up from a short trial of each program.

    Attributes:
        seconds: the time to the result, `compiling` included.
        compiling: the seconds that went on tracing and compiling. The programs are kept, so the sweep is spared most.
        is_capped: whether some learner has `done`. The `rounds` and `seconds` are then those of runs that all go on to
            the horizon, and so the most that the sweep can take.
        memory: bytes for the result, the instances and the running tiles, apart from Python and JAX (about 350 MB).
        disk: bytes at `out`. Until the sweep ends, its journal may take as much again.
    """

    runs: int
    rounds: int
    seconds: float
    memory: int
    disk: int
    fits: bool
    device: str
    compiling: float
    is_capped: bool = False

    def __str__(self) -> str:
        compiling = f" ({_in_words(self.compiling)} of it compiling, now done)" if self.compiling >= 0.1 else ""
        at_most = "at most " if self.is_capped else ""
        advice = ". The horizon is only a cap, and time follows the rounds that are played" if self.is_capped else ""
        return (
            f"{self.runs:,} runs, {at_most}{self.rounds:,} rounds: {at_most}about {_in_words(self.seconds)} "
            f"on {self.device}"
            f"{compiling}, {readable_bytes(self.memory)} of memory{'' if self.fits else ' (more than is free)'} "
            f"and {readable_bytes(self.disk)} on disk{advice}"
        )


def _in_words(seconds: float) -> str:
    unit, length = next((one for one in _UNITS.items() if seconds >= 2 * one[1]), ("s", 1))
    return f"{seconds / length:.2g} {unit}" if seconds < 10 * length else f"{seconds / length:,.0f} {unit}"


def estimate(learners: Learners, env: object, **arguments: Any) -> Estimate:
    """The time, memory and disk that `simulate` would take with the same arguments.

    It compiles each program and runs it briefly. The time includes compiling, but not saving.
    """
    for name in ("out", "attrs", "overwrite"):
        arguments.pop(name, None)
    progress, began = arguments.pop("progress", None), time.perf_counter()
    sweep = Sweep(learners, env, **arguments)
    runs, rounds, disk = sweep.runs, sweep.rounds, result_bytes(variables_of(sweep))
    all_draws, budget = len(sweep.draws), sweep.budget

    # From here on the sweep is cut down to a trial.
    sweep.seeds = sweep.seeds[:_TRIAL_SEEDS]
    sweep.draws = sweep.draws[-min(sweep.drawer.at_once, _TRIAL_DRAWS) :]
    scale = runs / sweep.runs
    started = time.perf_counter()
    worlds = next(sweep.drawer.draw(sweep.draws, checked=False))
    drawing = time.perf_counter() - started
    groups = groups_of(sweep, worlds)
    _compile(groups, Display(0, progress, sweep.started))
    compiling = time.perf_counter() - began - drawing

    workers = budget.workers * (jax.process_count() if budget.platform == "cpu" else 1)
    at_once = min(workers, scale * sum(group.tile_count for group in groups))
    seconds = compiling + drawing * all_draws / len(sweep.draws) + scale * _running_time(groups) / at_once

    tile_bytes = max(group.lanes.width * group.run.memory(group.slots) for group in groups)
    leaves = {id(leaf): leaf for world in worlds for draws in world for leaf in draws.leaves}
    memory = disk + size_in_bytes(list(leaves.values())) + round(at_once * tile_bytes)
    if scale > 1:  # Later draws are made while earlier ones run.
        memory += sweep.drawer.redrawn * (2 + 2 * budget.workers)
    is_capped = any(group.run.can_stop for group in groups)
    return Estimate(runs, rounds, seconds, memory, disk, fits_in_memory(disk), device_name(), compiling, is_capped)


def _running_time(groups: list[Group]) -> float:
    """The seconds that all their tiles take, one after another. Each program is tried once for each horizon."""
    trials: dict[tuple[Program, int], float] = {}
    total = 0.0
    for group in groups:
        program = group.program(devices())
        if (kind := (program, int(group.times[-1]))) not in trials:
            trials[kind] = _seconds_for(program, Tile(group, 0))
        total += group.tile_count * trials[kind]
    return total


def _compile(groups: list[Group], display: Display) -> None:
    with display, Compiler(groups[0].sweep.programs) as compiler:
        for group in groups:
            compiler.start(group.program(devices()), group.label)
            display.show(0, compiler.status())
        while compiler.wait(0.1):
            display.show(0, compiler.status())


def _trial(program: Program, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    """The rounds and the seconds of each of a tile's first chunks."""
    program.executable.compiled()
    rounds, clock = [0], [time.perf_counter()]
    for (progress,) in chunks_of(program, [tile], [Progress()]):
        if progress.t > rounds[-1]:
            rounds.append(progress.t)
            clock.append(time.perf_counter())
        if clock[-1] - clock[0] >= _TRIAL_SECONDS and _shows_the_pace(np.diff(rounds), np.diff(clock)):
            break
    return np.diff(rounds), np.diff(clock)


def _shows_the_pace(rounds: np.ndarray, seconds: np.ndarray) -> bool:
    """Whether the last chunk was mostly rounds, or as long as chunks get. A short one can be mostly `init`."""
    return len(rounds) > 1 and bool(seconds[-1] > 3 * seconds.min() or rounds[-1] < 2 * rounds[-2])


def _seconds_for(program: Program, tile: Tile) -> float:
    """A tile's running time. A pool's is that if none of its runs stops, going by as many as fit in one call."""
    group, horizon = tile.group, int(tile.group.times[-1])
    if not group.run.can_stop:
        rounds, seconds = _trial(program, tile)
        return float(seconds.sum() + (horizon - rounds.sum()) * seconds[-1] / rounds[-1])
    one_call = Tile(group, max(0, group.size - program.lanes.width * len(program.devices)))
    rounds, seconds = _trial(program, one_call)
    each = (seconds / rounds).tolist()
    # If all runs have stopped, the last chunk played nothing, and the one before it was cut short.
    return min(each[:-2] or each[:1]) * horizon * math.ceil(tile.size / one_call.size)
