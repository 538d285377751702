"""How many runs go side by side in a tile, and which way round."""

import math

from sleepjax.engine.lanes import Lanes
from sleepjax.protocol.arrays import SMALL

_VECTOR = 16  # float32 numbers in the widest CPU vector
_CPU_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_CACHED_NUMBERS = 2**14  # in a tile's largest array, so that a round's few such arrays stay in a core's cache
_ROUND_OVERHEAD = 1500  # what a round costs however narrow the tile, in passes over one number
_RUN_OVERHEAD = 12  # the same for each run, whatever its size
_ACCELERATOR_NUMBERS = 2**22


def choose_lanes(work: int, runs: int, workers: int, most: int, platform: str, asked: int | None = None) -> Lanes:
    """The tile that finishes `runs` soonest. Widths come from a short list, so that similar sweeps share a program.

    Args:
        work: the size of the largest array in one run's round.
        workers: how many tiles of these runs can go at once.
        most: the runs that fit in a worker's memory.
        asked: the user's `batch_size`.
    """
    if platform != "cpu":
        widths = [2**power * step // 2 for power in range(1, 24) for step in (2, 3)]
        widths, cached = [1, *widths], max(_ACCELERATOR_NUMBERS // work, 256)
    else:
        widths, cached = list(_CPU_WIDTHS), max(_CACHED_NUMBERS // work, 4 * _VECTOR if work <= SMALL else 1)

    def duration(width: int) -> int:
        overhead = _ROUND_OVERHEAD if platform == "cpu" else _ACCELERATOR_NUMBERS
        return math.ceil(math.ceil(runs / width) / workers) * (overhead + width * (work + _RUN_OVERHEAD))

    if asked is None:
        width = min((width for width in widths if width <= min(cached, most)), key=duration)
    else:
        width = min(asked, most, next((width for width in widths if width >= runs), runs))
    return Lanes(width, SMALL if width >= _VECTOR and (work <= SMALL or platform != "cpu") else 0, platform == "cpu")
