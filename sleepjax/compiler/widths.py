"""How many runs go side by side in a tile, on which axis, and how many rounds are unrolled.

Each is chosen for the time to the result. A sweep has the *usual* width of its problem, which does not depend on the
number of runs or rounds, so that a larger sweep needs no new program. It has another only where that saves more time
than compiling takes.

Times are in nanoseconds, from a fit to a dozen learners on one CPU. They only have to rank the widths.
"""

import math
from typing import NamedTuple

import numpy as np

from sleepjax.compiler.lanes import Lanes
from sleepjax.compiler.primitives import CARRIED, FEW_ROWS, MAKES_ONE_KERNEL, SMALL

_COMPILING = 1e9  # the time that a new program takes

# On a CPU
_RUNS_LAST_WIDTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512)  # whole vectors; XLA leaves a single one unvectorised
_SHORT_RUN_WIDTHS = (1024, 2048, 4096, 8192)
_RUNS_FIRST_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 18, 24, 36, 48, 64)
_USUAL_WIDTHS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_FULL_SPEED_WIDTH = 128  # the fewest runs on the last axis for which XLA's loops are reliably good
_CACHED_NUMBERS = 2**14  # in a tile's largest array, for a round's few such arrays to stay in a core's cache
_START_OPERATION = 1.0 if MAKES_ONE_KERNEL else 2.5
_ADDITION, _ARRAY_ENTRY = 0.009, 0.1  # for each run
_TILE, _SWEPT_VALUE = 5e5, 3e4  # the host's work on a tile, and on each swept value in it
_SHORTEST_TILE = 20 * _TILE
_SHARE_IN_ONE_KERNEL = 0.12  # of the time to start an operation, when the whole loop is one kernel
_SHARE_WITH_ONE_SEED = 0.7  # of a run's work, when the runs of a tile have one seed
_NEAR_BEST = 1.03

# On an accelerator
_ACCELERATOR_WIDTHS = (1, 2, 3, *(2**power * step for power in range(22) for step in (4, 5, 6, 7)))
_LAUNCH_ROUND = 3e4  # the time to launch a round's kernels
_FILLS_ACCELERATOR = 2**20  # numbers in an array that take about as long as that
_NUMBERS_OF_A_RUN = 12  # besides its arrays: its keys and totals
_SPARE_MEMORY = 1 / 64  # the share for lanes that only let a larger sweep have the same program
UNROLL = 10  # rounds in a turn of a GPU's loop, where that pays
_PAYS_FOR_UNROLLING = 400  # rounds for each addition in one, whose launches take as long as the longer compilation


class RoundCost(NamedTuple):
    """How much a round computes that differs between runs.

    Attributes:
        operations: how many every round does.
        additions: what those cost, in additions.
        work: the size of the largest array that every round computes, which decides how many runs fit in a cache.
        largest: the size of the largest array of all, those of rare branches included.
    """

    operations: int
    additions: int
    work: int
    largest: int

    def times(self, runs: int) -> "RoundCost":
        return RoundCost(self.operations, runs * self.additions, runs * self.work, runs * self.largest)


class Workload(NamedTuple):
    """Runs that share a program.

    Attributes:
        workers: how many tiles can go at once.
        max_width: the runs that fit in a worker's memory.
        rounds: of each run, if the host starts every tile. If None, the program is for this number of runs alone.
        points: how many of the runs have each draw and seed, and differ only in swept numbers.
    """

    cost: RoundCost
    num_arms: int
    runs: int = 1
    workers: int = 1
    max_width: int = 2**31
    rounds: int | None = None
    points: int = 1

    def waves(self, width: int) -> int:
        """How many tiles each worker plays, one after another."""
        return math.ceil(math.ceil(self.runs / width) / self.workers)


def choose_lanes(load: Workload, platform: str, batch_size: int | None = None) -> Lanes:
    """The tile that gives the result soonest, or the one that the user's `batch_size` asks for."""
    if platform == "cpu":
        return _CpuModel(load).choose(batch_size)
    width = _accelerator_width(load) if batch_size is None else _asked_width(batch_size, load, _ACCELERATOR_WIDTHS)
    matrix = load.num_arms**2 if load.num_arms <= FEW_ROWS else 0
    return Lanes(width, SMALL, on_cpu=False, apart=max(CARRIED, matrix) if platform == "gpu" else 0)


def choose_unroll(cost: RoundCost, lanes: Lanes, runs: int, times: np.ndarray) -> int:
    """The rounds in a turn of the loop, for one device to play `runs` runs through the checkpoints `times`.

    On a GPU a turn's rounds fuse. That saves most launches and the traffic of small arrays, but is slow to compile.
    """
    if not lanes.apart:
        return 1
    rounds_in_turns = int((np.diff(times, prepend=0) // UNROLL).sum()) * UNROLL
    launches = math.ceil(runs / lanes.width)
    traffic = runs * (min(cost.work, lanes.apart) + _NUMBERS_OF_A_RUN) / _FILLS_ACCELERATOR
    return UNROLL if rounds_in_turns * max(launches, traffic) >= _PAYS_FOR_UNROLLING * cost.additions else 1


def _asked_width(batch_size: int, load: Workload, widths: tuple[int, ...]) -> int:
    """No wider than a default could be, so that a huge `batch_size` is harmless and a saved one can be asked for."""
    enough = max(load.runs, _RUNS_LAST_WIDTHS[-1])
    widest = next((width for width in widths if width >= enough), max(load.runs, widths[-1]))
    return min(batch_size, load.max_width, widest)


def _accelerator_width(load: Workload) -> int:
    """The usual width is a power of two, no narrower than one at which launching is most of a round."""
    work = load.cost.work

    def round_time(width: int) -> float:
        return load.waves(width) * _LAUNCH_ROUND * (1 + width * (work + _NUMBERS_OF_A_RUN) / _FILLS_ACCELERATOR)

    widest = min(max(16 * _FILLS_ACCELERATOR // work, 256), load.max_width)
    best = min((width for width in _ACCELERATOR_WIDTHS if width <= widest), key=round_time)
    if not load.rounds:
        return best
    free = min(_FILLS_ACCELERATOR / 4 / (load.cost.largest + _NUMBERS_OF_A_RUN), load.max_width * _SPARE_MEMORY)
    usual = 2 ** math.ceil(math.log2(max(best, free)))
    time_lost = load.rounds * (round_time(usual) - round_time(best))
    return usual if usual <= load.max_width and time_lost < _COMPILING / 2 else best


class _CpuModel:
    """The time that a workload takes on a CPU at each width.

    Small problems have the runs on their last axis, where they fill the vector unit. Large ones have them first.
    There a tile can hold one draw and seed at many swept values, and work out once whatever those share.
    """

    def __init__(self, load: Workload) -> None:
        cost = load.cost
        self.load = load
        self.is_small = cost.work <= SMALL and load.num_arms <= SMALL
        self.run_last = _ADDITION * cost.additions + _ARRAY_ENTRY * cost.work  # one run's round, in each layout
        self.run_first = 1.5 * self.run_last + 25
        self.overhead = _START_OPERATION * cost.operations  # of a tile's round
        if MAKES_ONE_KERNEL and cost.work <= SMALL < load.num_arms:
            self.overhead *= _SHARE_IN_ONE_KERNEL
        self.widths: tuple[int, ...]
        if self.is_small:
            self.widths = _RUNS_FIRST_WIDTHS[:-3] + _RUNS_LAST_WIDTHS + _SHORT_RUN_WIDTHS
            in_cache = min(max(_CACHED_NUMBERS // cost.work, 64), _RUNS_LAST_WIDTHS[-1])
        else:
            self.widths = _RUNS_FIRST_WIDTHS
            in_cache = min(max(3 * _CACHED_NUMBERS // cost.work, 1), _RUNS_FIRST_WIDTHS[-1])
        self.widest = min(in_cache, load.max_width)
        self.tiles_a_seed = math.ceil(load.points / self.widest)
        self.one_seed = Lanes(math.ceil(load.points / self.tiles_a_seed), 0, one_seed=True)
        self.can_share_seed = not self.is_small and self.one_seed.width > 1

    def choose(self, batch_size: int | None) -> Lanes:
        load = self.load
        if self.can_share_seed and batch_size == self.one_seed.width:
            return self.one_seed
        if batch_size is not None:
            return self._lanes(_asked_width(batch_size, load, self.widths))
        best = self._best_width()
        if not load.rounds:
            return self._lanes(best)
        usual, affordable = self._usual_width(), self._duration(best) + _COMPILING
        if self.can_share_seed:
            shared_round = self.overhead + _SHARE_WITH_ONE_SEED * self.one_seed.width * self.run_first
            one_tile = load.rounds * shared_round + _TILE + _SWEPT_VALUE * self.one_seed.width
            waves = math.ceil(load.runs / load.points * self.tiles_a_seed / load.workers)
            if shared_round / self.one_seed.width <= self._round_time(usual) / usual and waves * one_tile < affordable:
                return self.one_seed
            if load.points <= usual:  # so that a few seeds of a draw fill a tile
                usual = load.points * 2 ** int(math.log2(usual // load.points))
        return self._lanes(usual if self._duration(usual) < affordable else best)

    def _usual_width(self) -> int:
        """The narrowest that is nearly as efficient as any."""
        fitting = [width for width in _USUAL_WIDTHS if width <= self.widest]
        narrowest = min(_FULL_SPEED_WIDTH, fitting[-1]) if self.is_small else 1
        per_run = {width: self._round_time(width) / width for width in fitting if width >= narrowest}
        return next(width for width, time in per_run.items() if time <= _NEAR_BEST * min(per_run.values()))

    def _best_width(self) -> int:
        """The quickest for this very workload. Short runs may overflow the cache, to spare the host's work on tiles."""
        widest: float = self.widest
        if self.load.rounds and self.is_small:
            short = min(8 * _CACHED_NUMBERS // self.load.cost.work, _SHORTEST_TILE / (self.load.rounds * self.run_last))
            widest = min(max(widest, short), self.load.max_width)
        return min((width for width in self.widths if width <= widest), key=self._duration)

    def _lanes(self, width: int) -> Lanes:
        return Lanes(width, SMALL if self.is_small and width >= _RUNS_LAST_WIDTHS[0] else 0)

    def _round_time(self, width: int) -> float:
        return self.overhead + width * (self.run_last if self._lanes(width).small else self.run_first)

    def _duration(self, width: int) -> float:
        rounds = self.load.rounds
        return self.load.waves(width) * (
            rounds * self._round_time(width) + _TILE if rounds else self._round_time(width)
        )
