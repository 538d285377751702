"""How many runs go side by side in a tile, and which way round.

Times are in nanoseconds, from a fit to a dozen learners on one CPU. They only have to rank the widths.
"""

import math
from typing import NamedTuple

import numpy as np

from sleepjax.compiler.entries import CARRIED
from sleepjax.compiler.lanes import Lanes
from sleepjax.compiler.primitives import FEW_ROWS, MAKES_ONE_KERNEL, SMALL

_ACROSS_RUNS = (32, 48, 64, 96, 128, 192, 256, 384, 512)  # whole vectors; XLA leaves a single one unvectorised
_FOR_SHORT_RUNS = (1024, 2048, 4096, 8192)
_ACROSS_ARMS = (1, 2, 3, 4, 6, 8, 12, 18, 24, 36, 48, 64)
_USUAL = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_ON_ACCELERATOR = (1, 2, 3, *(2**power * step for power in range(22) for step in (4, 5, 6, 7)))
_CACHED = 2**14  # numbers in a tile's largest array, for a round's few such arrays to stay in a core's cache
_OPERATION = 1.0 if MAKES_ONE_KERNEL else 2.5  # to start one
_ADDITION, _ENTRY = 0.009, 0.1  # for each run; for each entry of its work
_TILE, _COMPILING = 5e5, 1e9  # the host's work on a tile, and on a new program
_POINT = 3e4  # the host's work on each swept value in a tile
_IN_ONE_KERNEL = 0.12  # what is left of starting an operation
_SHARED = 0.7  # what is left of a run's work when a tile has one seed
_SHORTEST_TILE = 20 * _TILE
_NEAR_BEST = 1.03
_FULL_SPEED = 128  # the fewest runs on the last axis for which XLA's loops are reliably good
_FILLS_ACCELERATOR = 2**20  # numbers in an array that take about as long as launching a round's kernels
_LAUNCHING = 3e4  # a round's kernels
_SPARE_MEMORY = 1 / 64  # of an accelerator's, for lanes that only let a larger sweep have the same program
UNROLL = 10  # rounds in a turn of a GPU's loop, where that pays
_PAYS_FOR_UNROLLING = 400  # rounds for each addition in one, whose launches take as long as the longer compilation


class Size(NamedTuple):
    """How much a round computes that differs between runs.

    Attributes:
        operations, additions: those that every round does, and what they cost.
        work: the size of the largest array that every round computes, which decides how many runs fit in a cache.
        largest: that of the largest of all.
    """

    operations: int
    additions: int
    work: int
    largest: int

    def times(self, runs: int) -> "Size":
        return Size(self.operations, *(runs * amount for amount in self[1:]))


def choose_lanes(
    size: Size,
    arms: int,
    runs: int,
    workers: int,
    most: int,
    platform: str,
    asked: int | None = None,
    rounds: int | None = None,
    points: int = 1,
) -> Lanes:
    """The tile that gives `runs` soonest.

    On a CPU a sweep has the *usual* width of its problem: the narrowest that is nearly as efficient as any. So more
    runs or rounds need no new program. It has another only where that saves more time than compiling takes.
    Where runs do not fill vectors, the usual tile is one draw and seed at many swept values, if there are enough.
    On an accelerator the usual width is a power of two, no narrower than one at which launching is most of a round.

    Args:
        workers: how many tiles of these runs can go at once.
        most: the runs that fit in a worker's memory.
        asked: the user's `batch_size`.
        rounds: of each run, if the host starts every tile. Otherwise the program is for this number of runs alone.
        points: how many of the runs have each draw and seed.
    """
    on_cpu, work = platform == "cpu", size.work
    apart = max(CARRIED, arms**2 if arms <= FEW_ROWS else 0) if platform == "gpu" else 0
    vectors = work <= SMALL and arms <= SMALL
    one_run = _ADDITION * size.additions + _ENTRY * work
    narrow_run = 1.5 * one_run + 25
    starting = _OPERATION * size.operations * (_IN_ONE_KERNEL if MAKES_ONE_KERNEL and work <= SMALL < arms else 1)

    def lanes(width: int) -> Lanes:
        return Lanes(width, SMALL if not on_cpu or (vectors and width >= _ACROSS_RUNS[0]) else 0, on_cpu, apart)

    def one_round(width: int) -> float:
        if not on_cpu:
            return _LAUNCHING * (1 + width * (work + 12) / _FILLS_ACCELERATOR)
        return starting + width * (one_run if lanes(width).small else narrow_run)

    def duration(width: int) -> float:
        one_tile = rounds * one_round(width) + _TILE if rounds and on_cpu else one_round(width)
        return math.ceil(math.ceil(runs / width) / workers) * one_tile

    if not on_cpu:
        widths, cached = _ON_ACCELERATOR, max(16 * _FILLS_ACCELERATOR // work, 256)
    elif vectors:
        widths, cached = _ACROSS_ARMS[:-3] + _ACROSS_RUNS + _FOR_SHORT_RUNS, max(min(_CACHED // work, 512), 64)
    else:
        widths, cached = _ACROSS_ARMS, min(max(3 * _CACHED // work, 1), _ACROSS_ARMS[-1])
    tiles_a_seed = math.ceil(points / min(cached, most))
    one_seed = Lanes(math.ceil(points / tiles_a_seed), 0, one_seed=True)
    can_share = on_cpu and not vectors and one_seed.width > 1
    if can_share and asked == one_seed.width:
        return one_seed
    if asked is not None:
        roomy = max(runs, _ACROSS_RUNS[-1])  # no wider than a default could be, so that a saved width can be asked for
        return lanes(min(asked, most, next((width for width in widths if width >= roomy), max(runs, widths[-1]))))
    short = min(8 * _CACHED // work, _SHORTEST_TILE / (rounds * one_run)) if rounds and vectors and on_cpu else 0
    best = min((width for width in widths if width <= min(max(cached, short), most)), key=duration)
    if not rounds:
        return lanes(best)
    if not on_cpu:
        free = min(_FILLS_ACCELERATOR / 4 / (size.largest + 12), most * _SPARE_MEMORY)
        usual = 2 ** math.ceil(math.log2(max(best, free)))
        return lanes(usual if usual <= most and rounds * (duration(usual) - duration(best)) < _COMPILING / 2 else best)
    fitting = [width for width in _USUAL if width <= min(cached, most)]
    fewest = min(_FULL_SPEED, fitting[-1]) if vectors else 1
    efficiency = {width: one_round(width) / width for width in fitting if width >= fewest}
    usual = next(width for width, each in efficiency.items() if each <= _NEAR_BEST * min(efficiency.values()))
    shared_round = starting + _SHARED * one_seed.width * narrow_run
    if can_share and shared_round / one_seed.width <= efficiency[usual]:
        one_tile = rounds * shared_round + _TILE + _POINT * one_seed.width
        if math.ceil(runs / points * tiles_a_seed / workers) * one_tile - duration(best) < _COMPILING:
            return one_seed
    if can_share and points <= usual:  # so that a few seeds of a draw fill a tile
        usual = points << ((usual // points).bit_length() - 1)
    return lanes(usual if duration(usual) - duration(best) < _COMPILING else best)


def choose_unroll(size: Size, lanes: Lanes, runs: int, times: np.ndarray) -> int:
    """The rounds in a turn of the loop, for one device to play `runs` runs through the checkpoints `times`.

    On a GPU a turn's rounds fuse. That saves most launches and the traffic of small arrays, but is slow to compile.
    """
    if not lanes.apart:
        return 1
    in_turns = int((np.diff(times, prepend=0) // UNROLL).sum()) * UNROLL
    launches, traffic = math.ceil(runs / lanes.width), runs * (min(size.work, lanes.apart) + 12) / _FILLS_ACCELERATOR
    return UNROLL if in_turns * max(launches, traffic) >= _PAYS_FOR_UNROLLING * size.additions else 1
