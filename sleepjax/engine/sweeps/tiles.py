"""Cuts a sweep into tiles: runs that share a program and go through it side by side."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sleepjax.compiler.lanes import Lanes
from sleepjax.compiler.widths import Workload, choose_lanes, choose_unroll
from sleepjax.engine.ledger import NO_FAULT, fault_error
from sleepjax.engine.sweeps.draws import Draws, as_array
from sleepjax.engine.sweeps.program import MAX_SLOTS, Program, cached_program
from sleepjax.engine.sweeps.sweep import Budget, Sweep
from sleepjax.engine.traced import Shapes, TracedRun, size_in_bytes
from sleepjax.errors import InputError
from sleepjax.machine import Devices
from sleepjax.protocol.keys import STREAM_WORDS, streams_on_host

_CARRIED_BYTES = 2**23  # of a tile on a CPU, so that large tables stay in the shared cache
_READ_BYTES = 2**15  # of a run in one call, whatever the checkpoints, so that others need no new program
_TYPICAL_STOP = 2**12  # rounds, for choosing the width of runs whose horizon is only a cap
_POOL_RUNS, _POOL_BYTES = 2**14, 2**26  # at most, in a pool of such runs
_KEYS_AT_ONCE = 2**13  # runs whose keys are worked out together, since NumPy takes as long over a few


class Member(NamedTuple):
    """A pair of the grid, by number, with some of its draws."""

    pair: int
    draws: Draws


class Part(NamedTuple):
    """The runs of one member in a tile. For each, `rows` is its row in `draws` and `seeds` its place in the seeds."""

    pair: int
    draws: Draws
    rows: np.ndarray
    seeds: np.ndarray


class Group:
    """Runs of one learner that share a program and all their large arrays.

    Runs are numbered by member, then draw, then seed. If a tile has `one_seed`, the member comes last.

    Attributes:
        size: the number of runs.
        tile_size: the runs in a full tile: the width of its program, or more if runs can stop (see `pools`).
        starts: the number of each member's first run, and `size`.
        shared: for each input, whether a tile's runs have one copy between them.
    """

    def __init__(self, sweep: Sweep, run: TracedRun, members: list[Member]) -> None:
        self.sweep, self.run, self.members = sweep, run, members
        first = sweep.grid.pairs[members[0].pair]
        self.label, self._world = first.label, first.world
        self.times = sweep.times_of(run.horizon)
        self.starts = np.cumsum([0, *(len(member.draws.places) * len(sweep.seeds) for member in members)])
        self.size = int(self.starts[-1])
        self.slots = min(max(1, _READ_BYTES // size_in_bytes(run.readings)), MAX_SLOTS)
        self.shared = self._shared_inputs(one_seed=False)
        self.lanes = self._choose_lanes(sweep.budget)
        if self.lanes.one_seed:
            self.shared = self._shared_inputs(one_seed=True)
        all_runs = self._pair_count * len(sweep.all_draws) * len(sweep.all_seeds)
        self.unroll = choose_unroll(run.cost, self.lanes, math.ceil(all_runs / sweep.budget.workers), self.times)
        self.tile_size = self.lanes.width
        if run.can_stop:
            self.unroll, self.tile_size = 1, self._pool_size(sweep.budget)
        self._streams_from, self._streams = 0, np.empty((STREAM_WORDS, 0), np.uint32)

    @property
    def _pair_count(self) -> int:
        return len({member.pair for member in self.members})

    def _shared_inputs(self, one_seed: bool) -> tuple[bool, ...]:
        sweep, run = self.sweep, self.run
        learner = _common([sweep.learners[member.pair][1] for member in self.members], run.learner)
        instance = _common([member.draws.leaves for member in self.members], run.instance)
        # What differs between draws is shared by a lone draw's runs only if that is worth a program of its own.
        for index, (shape, _) in enumerate(run.instance.leaves):
            is_read_matrix = len(shape) > 1 and math.prod(shape) <= run.cost.work
            if index in sweep.drawer.varying[self._world] and not is_read_matrix:
                instance[index] = False
        return tuple(run.inputs_from(learner, instance, [one_seed] * STREAM_WORDS, [True] * len(run.scalars)))

    def _choose_lanes(self, budget: Budget) -> Lanes:
        """The width follows from the whole sweep, so that it is the same in every shard."""
        sweep, run = self.sweep, self.run
        draws = 1 if sweep.drawer.large_redraws[self._world] else min(len(sweep.all_draws), sweep.drawer.at_once)
        runs = self._pair_count * draws * len(sweep.all_seeds)
        max_width = max(1, budget.memory // (run.memory(self.slots) + self._own_input_bytes))
        if budget.platform == "cpu" and sweep.batch_size is None:
            max_width = min(max_width, max(32, _CARRIED_BYTES // size_in_bytes(run.carry)))
        if budget.platform != "cpu" and run.computation.callbacks:  # Spare lanes would call the host too.
            max_width = min(max_width, 2 * runs)
        same_draws = len({member.draws.places.tobytes() for member in self.members}) == 1
        rounds = int(self.times[-1])
        load = Workload(
            run.cost,
            run.num_arms,
            runs,
            workers=math.ceil(budget.workers / math.ceil(len(sweep.all_draws) / draws)),
            max_width=max_width,
            rounds=min(rounds, _TYPICAL_STOP) if run.can_stop else rounds,
            points=len(self.members) if same_draws and not run.computation.callbacks and not run.can_stop else 1,
        )
        return choose_lanes(load, budget.platform, sweep.batch_size)

    @property
    def _own_input_bytes(self) -> int:
        inputs = zip(self.run.computation.inputs, self.shared, strict=True)
        return size_in_bytes([one for one, shared in inputs if not shared])

    def _pool_size(self, budget: Budget) -> int:
        """As many runs as leave work for every core, in whole calls of the program."""
        one_run = self.run.memory(len(self.times)) + self._own_input_bytes
        runs = min(self.size / (budget.workers if budget.platform == "cpu" else 1), _POOL_RUNS, _POOL_BYTES / one_run)
        return self.lanes.width * max(
            math.ceil(runs / self.lanes.width), 1 if budget.platform == "cpu" else budget.workers
        )

    def program(self, devices: Devices) -> Program:
        return cached_program(Program, self.run.computation, self.lanes, self.shared, self.slots, self.unroll, devices)

    @property
    def block(self) -> int:
        """How many consecutive runs may go into the same tiles."""
        return len(self.members) if self.lanes.one_seed else self.size

    @property
    def tile_count(self) -> int:
        return self.size // self.block * math.ceil(self.block / self.tile_size)

    def tiles(self) -> Iterator["Tile"]:
        for first in range(0, self.size, self.block):
            yield from (Tile(self, first + offset) for offset in range(0, self.block, self.tile_size))

    def parts(self, start: int, stop: int) -> Iterator[Part]:
        """The runs from `start` up to `stop`, which must lie in one block."""
        seed_count = len(self.sweep.seeds)
        if self.lanes.one_seed:
            run, first = divmod(start, self.block)
            rows, seeds = np.divmod([run], seed_count)
            yield from (Part(*member, rows, seeds) for member in self.members[first : first + stop - start])
            return
        for index in range(np.searchsorted(self.starts, start, "right") - 1, np.searchsorted(self.starts, stop)):
            first, after = self.starts[index : index + 2]
            runs = np.arange(max(start, first), min(stop, after)) - first
            yield Part(*self.members[index], *np.divmod(runs, seed_count))

    def streams(self, start: int, stop: int) -> np.ndarray:
        """(STREAM_WORDS, runs): the random streams of the runs from `start` up to `stop`, which lie in one block."""
        if not self._streams_from <= start < stop <= self._streams_from + self._streams.shape[1]:
            block_end = start - start % self.block + self.block
            parts = list(self.parts(start, max(stop, min(start + _KEYS_AT_ONCE, block_end))))
            draws = as_array(self.sweep.draws, np.concatenate([part.draws.places[part.rows] for part in parts]))
            seeds = as_array(self.sweep.seeds, np.concatenate([part.seeds for part in parts]))
            self._streams_from, self._streams = start, np.array(streams_on_host(self.sweep.key, draws, seeds))
        return self._streams[:, start - self._streams_from : stop - self._streams_from]


def _common(members: list[list[np.ndarray]], shapes: Shapes) -> list[bool]:
    """Which leaves are one array in every run. A scalar never counts, so that sweeping it needs no new program."""
    columns = zip(zip(*members, strict=True), shapes.leaves, strict=True)
    return [0 < len(shape) == arrays[0].ndim and len(set(map(id, arrays))) == 1 for arrays, (shape, _) in columns]


class Tile(NamedTuple):
    """Consecutive runs of a group. Any lanes left over repeat the last of them."""

    group: Group
    start: int

    @property
    def size(self) -> int:
        return min(self.group.tile_size, self.group.block - self.start % self.group.block)

    def parts(self) -> Iterator[Part]:
        return self.group.parts(self.start, self.start + self.size)

    def inputs(self) -> list[np.ndarray]:
        """What the program reads. Only one thread may ask, since a group keeps the keys of its next runs."""
        group, run, parts = self.group, self.group.run, list(self.parts())
        lanes = group.lanes
        run_in_lane = np.minimum(np.arange(group.tile_size), self.size - 1)
        streams = group.streams(self.start, self.start + self.size)
        counts = [len(part.rows) for part in parts]

        def in_lanes(by_run: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(np.moveaxis(by_run[run_in_lane], 0, lanes.axis(by_run.shape[1:])))

        def learner(index: int, shared: bool) -> np.ndarray:
            leaves = [group.sweep.learners[part.pair][1][index] for part in parts]
            return leaves[0] if shared else in_lanes(np.array(leaves).repeat(counts, 0))

        def instance(index: int, shared: bool) -> np.ndarray:
            if shared:
                return parts[0].draws.leaves[index]
            return in_lanes(np.concatenate([part.draws.rows_of(index, part.rows) for part in parts]))

        def stream(index: int, shared: bool) -> np.ndarray:
            return streams[index, 0] if shared else streams[index, run_in_lane]

        def scalar(index: int, shared: bool) -> np.ndarray:
            return run.scalars[index]

        counted = (learner, len(run.learner.leaves)), (instance, len(run.instance.leaves)), (stream, STREAM_WORDS)
        sources = ([(get, index) for index in range(count)] for get, count in (*counted, (scalar, len(run.scalars))))
        return [
            get(index, shared) for (get, index), shared in zip(run.inputs_from(*sources), group.shared, strict=True)
        ]

    def raise_first_fault(self, faults: np.ndarray, runs: np.ndarray) -> None:
        """Raise the earliest of the faults of these runs, which count from the tile's start."""
        if faults.min() != NO_FAULT:
            raise fault_error(faults.min(), self.group.label, self._describe(int(runs[faults.argmin()])))

    def _describe(self, run_number: int) -> str:
        sweep, number = self.group.sweep, self.start + min(run_number, self.size - 1)
        (part,) = self.group.parts(number, number + 1)
        run = f"draw {sweep.draws[part.draws.places[part.rows[0]]]}, seed {sweep.seeds[part.seeds[0]]}"
        point = sweep.grid.describe(sweep.grid.pairs[part.pair].point)
        return f"{run}, {point}" if point else run


class Progress(NamedTuple):
    """How far a tile has got.

    Attributes:
        carry: gives the tile's carry, which stays on its device until then; a pool's must be asked for before it
            plays on. None before round 1 and after the last.
        readings: of each chunk, shaped (run, checkpoint, ...).
        stopped: how many of a pool's runs are done.
    """

    t: int = 0
    carry: Callable[[], list[np.ndarray]] | None = None
    readings: tuple[dict[str, np.ndarray], ...] = ()
    stopped: int = 0


def groups_of(sweep: Sweep, worlds: list[list[Draws]]) -> list[Group]:
    """The groups of the draws that were made together, in an order that depends only on the sweep."""
    members: dict[tuple[str, TracedRun, tuple[int, ...]], list[Member]] = {}
    for number, pair in enumerate(sweep.grid.pairs):
        for draws in worlds[pair.world]:
            run, first = sweep.trace(number, draws.shapes), sweep.traced[number]
            if run is not first and (run.num_arms, run.readings) != (first.num_arms, first.readings):
                raise InputError(
                    f"Every draw must have the same arms and record the same shapes, but for {pair.label} draw "
                    f"{sweep.draws[draws.places[0]]} ({run.num_arms} arms) differs from draw 0 ({first.num_arms})."
                )
            members.setdefault((pair.label, run, draws.large), []).append(Member(number, draws))
    by_run: dict[TracedRun, list[Group]] = {}  # so that groups with one program follow each other
    for (_, run, _), some in members.items():
        by_run.setdefault(run, []).append(Group(sweep, run, some))
    return [group for groups in by_run.values() for group in groups]


def default_program(learner: Any, env: Any, device: Any, memory: int = 60 * 2**30, **arguments: Any) -> Program:
    """The first program that `simulate` would compile for `device`, which may be a description that can run nothing."""
    sweep = Sweep(learner, env, budget=Budget(device.platform, 1, memory // 4), **arguments)
    return groups_of(sweep, next(sweep.drawer.draw(sweep.draws, checked=False)))[0].program((device,))
