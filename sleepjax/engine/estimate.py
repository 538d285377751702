"""`estimate`: what a sweep will take, before it is run."""

import time
from dataclasses import dataclass
from typing import Any

import jax

from sleepjax.engine.sweeps.program import Compiler, Program
from sleepjax.engine.sweeps.result import fits_in_memory, result_bytes, variables_of
from sleepjax.engine.sweeps.runner import Display, Progress, chunks_of
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.engine.sweeps.tiles import Group, Tile, groups_of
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

    def __str__(self) -> str:
        compiling = f" ({_in_words(self.compiling)} of it compiling, now done)" if self.compiling >= 0.1 else ""
        return (
            f"{self.runs:,} runs, {self.rounds:,} rounds: about {_in_words(self.seconds)} on {self.device}"
            f"{compiling}, {readable_bytes(self.memory)} of memory{'' if self.fits else ' (more than is free)'} "
            f"and {readable_bytes(self.disk)} on disk"
        )


def _in_words(seconds: float) -> str:
    unit, length = next((one for one in _UNITS.items() if seconds >= 2 * one[1]), ("s", 1))
    return f"{seconds / length:.2g} {unit}" if seconds < 10 * length else f"{seconds / length:,.0f} {unit}"


def estimate(learners: Any, env: Any, **arguments: Any) -> Estimate:
    """The time, memory and disk that `simulate` would take with the same arguments.

    It compiles each program and runs it for about 0.1 s. The time includes compiling, but not saving.
    """
    for name in ("out", "attrs", "overwrite"):
        arguments.pop(name, None)
    progress, began = arguments.pop("progress", None), time.perf_counter()
    sweep = Sweep(learners, env, **arguments)
    runs, rounds, disk = sweep.runs, sweep.rounds, result_bytes(variables_of(sweep))
    drawn, budget, local = min(len(sweep.draws), sweep.drawer.at_once, _TRIAL_DRAWS), sweep.budget, tuple(devices())
    sweep.seeds = sweep.seeds[:_TRIAL_SEEDS]
    started = time.perf_counter()
    worlds = next(sweep.drawer.draw(sweep.draws[-drawn:], checked=False))
    spent_drawing = time.perf_counter() - started
    drawing = spent_drawing * len(sweep.draws) / drawn
    sweep.draws = sweep.draws[-drawn:]
    groups, scale = groups_of(sweep, worlds), runs / sweep.runs
    _compile(groups, local, Display(0, progress, sweep.started))
    compiling = time.perf_counter() - began - spent_drawing
    trials: dict[Any, float] = {}
    running = tiles = 0.0
    for group in groups:
        program, count = group.program(local), scale * group.tile_count
        if (kind := (program, group.times[-1])) not in trials:
            trials[kind] = _seconds_for(program, Tile(group, 0))
        running, tiles = running + count * trials[kind], tiles + count
    at_once = min(budget.workers * (jax.process_count() if budget.platform == "cpu" else 1), tiles)
    tile = max(group.lanes.width * group.run.memory(group.slots) for group in groups)
    leaves = {id(leaf): leaf for world in worlds for draws in world for leaf in draws.leaves}
    held = size_in_bytes(list(leaves.values())) + sweep.drawer.redrawn * (2 + 2 * budget.workers) * (scale > 1)
    memory, seconds = disk + held + round(at_once * tile), compiling + drawing + running / at_once
    return Estimate(runs, rounds, seconds, memory, disk, fits_in_memory(disk), device_name(), compiling)


def _compile(groups: list[Group], local: tuple[Any, ...], display: Display) -> None:
    with display, Compiler(groups[0].sweep.programs) as compiler:
        for group in groups:
            compiler.start(group.program(local), group.label)
            display.show(0, compiler.status())
        while compiler.wait(0.1):
            display.show(0, compiler.status())


def _seconds_for(program: Program, tile: Tile) -> float:
    """A tile's running time, from the rate of its first rounds."""
    program.executable.compiled()
    spent, t, started = 0.0, 0, time.perf_counter()
    for (progress,) in chunks_of(program, [tile], [Progress()]):
        last = time.perf_counter() - started - spent
        spent, each, t = spent + last, last / (progress.t - t), progress.t
        if spent >= _TRIAL_SECONDS:
            break
    return spent + (int(tile.group.times[-1]) - t) * each
