"""Cuts a sweep into tiles: runs that share a program and go through it side by side."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sleepjax.compiler.lanes import Lanes
from sleepjax.compiler.widths import choose_lanes, choose_unroll
from sleepjax.engine.sweeps.draws import Draws, as_array
from sleepjax.engine.sweeps.program import MAX_SLOTS, Program, kept
from sleepjax.engine.sweeps.sweep import Budget, Sweep
from sleepjax.engine.traced import TracedRun, size_in_bytes
from sleepjax.errors import InputError
from sleepjax.protocol.keys import STREAM_WORDS, streams_on_host

_CARRIED_BYTES = 2**23  # of a tile on a CPU, so that large tables stay in the shared cache
_READ_BYTES = 2**15  # of a run in one call, whatever the checkpoints, so that others need no new program


class Group:
    """Runs of one learner that share a program and all their large arrays.

    Attributes:
        members: pairs by number, each with some of its draws. Runs are numbered by member, then draw, then seed; or
            if a tile has `one_seed`, by draw, then seed, then member.
        shared: for each input, whether all the runs have one copy between them.
    """

    def __init__(self, sweep: Sweep, run: TracedRun, members: list[tuple[int, Draws]]) -> None:
        self.sweep, self.run, self.members = sweep, run, members
        self.label, self.times = sweep.grid.pairs[members[0][0]].label, sweep.times_of(run.horizon)
        self.starts = np.cumsum([0, *(len(draws.places) * len(sweep.seeds) for _, draws in members)])
        self.size, self.slots = int(self.starts[-1]), min(max(1, _READ_BYTES // size_in_bytes(run.readings)), MAX_SLOTS)
        learner = _common([sweep.learners[pair][1] for pair, _ in members], run.learner.leaves)
        instance = _common([draws.leaves for _, draws in members], run.instance.leaves)
        varying = sweep.drawer.varying[sweep.grid.pairs[members[0][0]].world]
        instance = tuple(
            common and (place not in varying or _pays_to_share(run.instance.leaves[place][0], run))
            for place, common in enumerate(instance)
        )
        self.shared = tuple(run.select(learner, instance, [False] * STREAM_WORDS, [True] * len(run.numbers)))
        self.lanes = self._choose_lanes(sweep.budget)
        if self.lanes.one_seed:
            self.shared = tuple(run.select(learner, instance, [True] * STREAM_WORDS, [True] * len(run.numbers)))
        runs = len({pair for pair, _ in members}) * len(sweep.all_draws) * len(sweep.all_seeds)
        self.unroll = choose_unroll(run.size, self.lanes, math.ceil(runs / sweep.budget.workers), self.times)

    def _choose_lanes(self, budget: Budget) -> Lanes:
        """The width follows from the whole sweep, so that it is the same in every shard."""
        sweep, run = self.sweep, self.run
        draws, workers = min(len(sweep.all_draws), sweep.drawer.at_once), budget.workers
        if sweep.drawer.apart[sweep.grid.pairs[self.members[0][0]].world]:
            draws = 1
        workers = math.ceil(workers / math.ceil(len(sweep.all_draws) / draws))
        runs = len({pair for pair, _ in self.members}) * draws * len(sweep.all_seeds)
        pairs = zip(run.computation.inputs, self.shared, strict=True)
        copied = size_in_bytes([one for one, shared in pairs if not shared])
        most = max(1, budget.memory // (run.memory(self.slots) + copied))
        if budget.platform == "cpu" and sweep.batch_size is None:
            most = min(most, max(32, _CARRIED_BYTES // size_in_bytes(run.carry)))
        if budget.platform != "cpu" and run.computation.callbacks:  # Spare lanes would call the host too.
            most = min(most, 2 * runs)
        last = int(self.times[-1])
        same_draws = len({draws.places.tobytes() for _, draws in self.members}) == 1
        points = len(self.members) if same_draws and not run.computation.callbacks else 1
        sizes = run.size, run.num_arms, runs, workers, most
        return choose_lanes(*sizes, budget.platform, sweep.batch_size, last, points)

    def program(self, devices: tuple[Any, ...]) -> Program:
        return kept(Program, self.run.computation, self.lanes, self.shared, self.slots, self.unroll, devices)

    def tiles(self) -> Iterator["Tile"]:
        firsts, starts = range(0, self.size, self.stretch), range(0, self.stretch, self.lanes.width)
        return (Tile(self, first + start) for first in firsts for start in starts)

    @property
    def stretch(self) -> int:
        """How many consecutive runs may go into the same tiles."""
        return len(self.members) if self.lanes.one_seed else self.size

    @property
    def tile_count(self) -> int:
        return self.size // self.stretch * math.ceil(self.stretch / self.lanes.width)


def _common(members: list[list[np.ndarray]], shapes: Any) -> tuple[bool, ...]:
    """Which leaves are one array in every run. A scalar never counts, so that sweeping it needs no new program."""
    columns = zip(zip(*members, strict=True), shapes, strict=True)
    return tuple(0 < len(shape) == one[0].ndim and len(set(map(id, one))) == 1 for one, (shape, _) in columns)


def _pays_to_share(shape: tuple[int, ...], run: TracedRun) -> bool:
    """Whether a lone draw's array is worth a program that more draws cannot use: a matrix that rounds read whole."""
    return len(shape) > 1 and math.prod(shape) <= run.size.work


class Tile(NamedTuple):
    """Consecutive runs of a group. Any lanes left over repeat the last of them."""

    group: Group
    start: int

    @property
    def size(self) -> int:
        return min(self.group.lanes.width, self.group.stretch - self.start % self.group.stretch)

    def parts(self) -> Iterator[tuple[int, Draws, np.ndarray, np.ndarray]]:
        """Each member that it holds runs of, with each run's row among those draws and place among the seeds."""
        group, starts, stop = self.group, self.group.starts, self.start + self.size
        if group.lanes.one_seed:
            run, first = divmod(self.start, group.stretch)
            rows, seeds = np.divmod([run], len(group.sweep.seeds))
            yield from ((pair, draws, rows, seeds) for pair, draws in group.members[first : first + self.size])
            return
        for number in range(np.searchsorted(starts, self.start, "right") - 1, np.searchsorted(starts, stop)):
            runs = np.arange(max(self.start, starts[number]), min(stop, starts[number + 1])) - starts[number]
            (pair, draws), (rows, seeds) = group.members[number], np.divmod(runs, len(group.sweep.seeds))
            yield pair, draws, rows, seeds

    def inputs(self) -> list[np.ndarray]:
        """What the program reads."""
        sweep, lanes, run = self.group.sweep, self.group.lanes, self.group.run
        pairs, draws, rows, seeds = zip(*self.parts(), strict=True)
        counts, padded = list(map(len, rows)), np.minimum(np.arange(lanes.width), self.size - 1)

        def of_members(leaves: list[np.ndarray], stacked: list[bool], shared: bool) -> np.ndarray:
            if shared:
                return leaves[0]
            if any(stacked):
                parts = zip(leaves, stacked, rows, strict=True)
                whole = np.concatenate([one[at] if each else one[None].repeat(len(at), 0) for one, each, at in parts])
            else:
                whole = np.array(leaves).repeat(counts, 0)
            return np.ascontiguousarray(np.moveaxis(whole[padded], 0, lanes.axis(whole.shape[1:])))

        def learner(place: int, shared: bool) -> np.ndarray:
            return of_members([sweep.learners[pair][1][place] for pair in pairs], [], shared)

        def instance(place: int, shared: bool) -> np.ndarray:
            return of_members([one.leaves[place] for one in draws], [one.stacked[place] for one in draws], shared)

        places = np.concatenate([one.places[at] for one, at in zip(draws, rows, strict=True)])
        indices = as_array(sweep.draws, places[padded]), as_array(sweep.seeds, np.concatenate(seeds)[padded])
        streams = streams_on_host(sweep.key, *indices)
        sources = run.select(
            [partial(learner, place) for place in range(len(run.learner.leaves))],
            [partial(instance, place) for place in range(len(run.instance.leaves))],
            [words[0] for words in streams] if lanes.one_seed else streams,
            run.numbers,
        )
        return [one(shared) if callable(one) else one for one, shared in zip(sources, self.group.shared, strict=True)]

    def describe(self, lane: int) -> str:
        sweep = self.group.sweep
        pair, draws, rows, seeds = next(self._replace(start=self.start + min(lane, self.size - 1)).parts())
        point = sweep.grid.describe(sweep.grid.pairs[pair].point)
        return f"draw {sweep.draws[draws.places[rows[0]]]}, seed {sweep.seeds[seeds[0]]}{', ' * bool(point)}{point}"


def groups_of(sweep: Sweep, worlds: list[list[Draws]]) -> list[Group]:
    """The groups of the draws that were made together, in an order that depends only on the sweep."""
    members: dict[Any, list[tuple[int, Draws]]] = {}
    for number, pair in enumerate(sweep.grid.pairs):
        for draws in worlds[pair.world]:
            run, first = sweep.trace(number, draws.shapes), sweep.traced[number]
            if run is not first and (run.num_arms, run.readings) != (first.num_arms, first.readings):
                raise InputError(
                    f"Every draw must have the same arms and record the same shapes, but for {pair.label} draw "
                    f"{sweep.draws[draws.places[0]]} ({run.num_arms} arms) differs from draw 0 ({first.num_arms})."
                )
            members.setdefault((pair.label, run, run.horizon, draws.large), []).append((number, draws))
    groups: dict[Any, list[Group]] = {}
    for (_, run, horizon, _), some in members.items():
        groups.setdefault((run, horizon), []).append(Group(sweep, run, some))
    return [group for alike in groups.values() for group in alike]


def default_program(learner: Any, env: Any, device: Any, memory: int = 60 * 2**30, **arguments: Any) -> Program:
    """The first program that `simulate` would compile for `device`, which may be a description that can run nothing."""
    sweep = Sweep(learner, env, budget=Budget(device.platform, 1, memory // 4), **arguments)
    return groups_of(sweep, next(sweep.drawer.draw(sweep.draws, checked=False)))[0].program((device,))
