"""Cuts a sweep into tiles: runs that share a program and go through it side by side."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sleepjax.engine.batching.widths import choose_lanes
from sleepjax.engine.core.blueprint import Blueprint, Form, size_in_bytes
from sleepjax.engine.core.run import Pace
from sleepjax.engine.sweeps.machine import Budget
from sleepjax.engine.sweeps.program import Layout
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.errors import InputError, readable_bytes

MAX_SLOTS = 256  # checkpoints read in one call
WAVE_BYTES = 2**27  # instances are drawn until they fill this much, and are dropped once they have run
_CARRIED_BYTES = 2**23  # of a tile on a CPU, so that large tables stay in the shared cache
_WAVE_CELLS = 2**16
_COPIED_BYTES = {
    "cpu": 2**16
}  # a larger array is never copied for each run: runs that differ in it get their own tiles
_COPIED_BYTES_ELSEWHERE = 2**22


class Cell(NamedTuple):
    """One pair in one draw, whose runs differ only in their seeds."""

    pair: int
    draw: int  # its place in `Sweep.draws`
    leaves: list[np.ndarray]


class Group:
    """Cells of one learner that share a blueprint and all their large arrays. Its runs are numbered cell by cell."""

    def __init__(self, sweep: Sweep, blueprint: Blueprint, cells: list[Cell], budget: Budget, own_draw: bool) -> None:
        self.sweep, self.cells, self.size = sweep, cells, len(cells) * len(sweep.seeds)
        self.label = sweep.grid.pairs[cells[0].pair].label
        self.times = sweep.times_of(blueprint.signature.horizon)
        self.pairs, self.draws = np.array([cell[:2] for cell in cells]).T
        # The width follows from the whole sweep, so that it is the same in every shard.
        copies = len(sweep.all_draws)
        runs = len(set(self.pairs.tolist())) * len(sweep.all_seeds) * (1 if own_draw else copies)
        workers = math.ceil(budget.workers / copies) if own_draw else budget.workers
        slots = min(len(self.times), MAX_SLOTS)
        # Scalars are never shared, so that sweeping one needs no new program.
        shared = [
            first.ndim > 0 and all(cell.leaves[number] is first for cell in cells)
            for number, first in enumerate(cells[0].leaves)
        ]
        copied = sum(leaf.nbytes for leaf, one in zip(cells[0].leaves, shared, strict=True) if not one)
        most = max(1, budget.memory // (blueprint.memory(slots) + copied))
        if budget.platform == "cpu" and sweep.batch_size is None:
            most = min(most, max(32, _CARRIED_BYTES // size_in_bytes(blueprint.carry)))
        lanes = choose_lanes(
            blueprint.work,
            blueprint.problem.num_arms,
            runs,
            workers,
            most,
            budget.platform,
            sweep.batch_size,
            int(self.times[-1]),
        )
        self.layout = Layout(blueprint, lanes, (*shared, True, False, False), slots, Pace.for_platform(budget.platform))

    @cached_property
    def indices(self) -> tuple[np.ndarray, np.ndarray]:
        return as_array(self.sweep.draws), as_array(self.sweep.seeds)


def as_array(indices: Sequence[int]) -> np.ndarray:
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, dtype=np.int32)
    return np.array(indices, np.int32)


class Tile(NamedTuple):
    number: int
    group: Group
    start: int

    @property
    def size(self) -> int:
        """Its runs. Any lanes left over repeat the last one."""
        return min(self.group.layout.lanes.width, self.group.size - self.start)

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each lane's cell, and its place in `Sweep.seeds`."""
        runs = np.minimum(self.start + np.arange(self.group.layout.lanes.width), self.group.size - 1)
        return np.divmod(runs, len(self.group.sweep.seeds))

    def inputs(self) -> list[np.ndarray]:
        group, (cells, seeds) = self.group, self.places()
        used = group.cells[cells[0] : cells[-1] + 1]
        leaves = []
        for number, axis in enumerate(group.layout.input_axes()[:-3]):
            if axis is None:
                leaves.append(used[0].leaves[number])
            else:
                stacked = np.array([cell.leaves[number] for cell in used])[cells - cells[0]]
                leaves.append(np.moveaxis(stacked, 0, axis))
        return [*leaves, group.sweep.key, group.indices[0][group.draws[cells]], group.indices[1][seeds]]

    def describe(self, lane: int) -> str:
        sweep, (cells, seeds) = self.group.sweep, self.places()
        cell = self.group.cells[cells[lane]]
        point = sweep.grid.describe(sweep.grid.pairs[cell.pair].point)
        return f"draw {sweep.draws[cell.draw]}, seed {sweep.seeds[seeds[lane]]}{', ' * bool(point)}{point}"


def check_states_fit(sweep: Sweep, budget: Budget) -> None:
    """Refuse a learner of which even one run is too large."""
    room = budget.memory * (budget.workers if budget.platform == "cpu" else 2)
    for pair, blueprint in zip(sweep.grid.pairs, sweep.blueprints, strict=True):
        if blueprint.memory(1) > room:
            raise InputError(
                f"One run of {pair.label} on {blueprint.problem.num_arms:,} arms needs about "
                f"{readable_bytes(blueprint.memory(1))} for its state, but there is memory for {readable_bytes(room)}. "
                "Use fewer arms or regions, or another learner."
            )


def tiles_of(sweep: Sweep, budget: Budget) -> Iterator[Tile]:
    """Every tile, in an order that depends only on the sweep and the budget."""
    numbers = itertools.count()
    for groups in waves_of(sweep, budget):
        for group in groups:
            for start in range(0, group.size, group.layout.lanes.width):
                yield Tile(next(numbers), group, start)


def waves_of(sweep: Sweep, budget: Budget) -> Iterator[list[Group]]:
    """The groups of a few draws at a time, so that memory does not grow with the number of draws."""
    wave = _Wave(sweep, budget)
    for place in range(len(sweep.draws)):
        wave.add(place)
        if wave.bytes > WAVE_BYTES or wave.count >= _WAVE_CELLS or place == len(sweep.draws) - 1:
            yield wave.groups()
            wave = _Wave(sweep, budget)


class _Wave:
    def __init__(self, sweep: Sweep, budget: Budget) -> None:
        self.sweep, self.budget, self.bytes, self.count = sweep, budget, 0, 0
        self.large = _COPIED_BYTES.get(budget.platform, _COPIED_BYTES_ELSEWHERE)
        self.cells: dict[Any, list[Cell]] = {}
        self.arrays: set[int] = set()
        self.forms: dict[Form, int] = {}
        self.blueprints: dict[tuple[int, int], Blueprint] = {}
        self.instances: dict[int, Any] = {}  # by identity: many environments give the same one in every draw

    def _split(self, instance: Any) -> tuple[Any, int, Form, list[np.ndarray], tuple[int, ...]]:
        if id(instance) not in self.instances:
            form, leaves = Form.split(instance)
            self.bytes += sum(leaf.nbytes for leaf in leaves if id(leaf) not in self.arrays)
            self.arrays.update(map(id, leaves))
            large = tuple(id(leaf) for leaf in leaves if leaf.nbytes > self.large)
            self.instances[id(instance)] = instance, self.forms.setdefault(form, len(self.forms)), form, leaves, large
        return self.instances[id(instance)]

    def add(self, place: int) -> None:
        sweep, draw = self.sweep, self.sweep.draws[place]
        drawn = (world.env.make_instance(sweep.key, draw, sweep.analyse) for world in sweep.grid.worlds)
        parts = [self._split(instance) for instance in (sweep.first if draw == 0 else drawn)]
        for number, pair in enumerate(sweep.grid.pairs):
            _, kind, form, leaves, large = parts[pair.world]
            if (number, kind) not in self.blueprints:
                self.blueprints[number, kind] = sweep.blueprint(number, form)
            cell = Cell(number, place, sweep.learner_parts[number][1] + leaves)
            self.cells.setdefault((pair.label, self.blueprints[number, kind], large), []).append(cell)
        self.count += len(sweep.grid.pairs)

    def groups(self) -> list[Group]:
        groups: dict[Layout, list[Group]] = {}
        for (_, blueprint, large), cells in self.cells.items():
            env = self.sweep.grid.worlds[self.sweep.grid.pairs[cells[0].pair].world].env
            own_draw = bool(large) and env.redrawn_bytes > self.large
            group = Group(self.sweep, blueprint, sorted(cells, key=lambda cell: cell[:2]), self.budget, own_draw)
            groups.setdefault(group.layout, []).append(group)
        return list(itertools.chain.from_iterable(groups.values()))
