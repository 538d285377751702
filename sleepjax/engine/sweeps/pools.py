"""Plays runs that stop at different times, so that the time taken follows the rounds that are really played.

Such a tile is a *pool* of many more runs than its program has lanes. Its arrays stay on the host. For each chunk of
rounds, the runs that are not done are packed into as few calls of the program as they need.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sleepjax.engine.sweeps.program import Program
from sleepjax.engine.sweeps.tiles import Progress, Tile

_SHORTEST_CHUNK = 64
_GROWTH = 1.5  # of the rounds played, at most, in a chunk. A run idles for the rest of the chunk in which it stops.


def chunks_of_pool(
    program: Program, tile: Tile, inputs: list[np.ndarray], progress: Progress
) -> Iterator[list[Progress]]:
    """`runner.chunks_of` for a pool. It repeats its last progress after each call, so that it can be interrupted."""
    times, at_once = tile.group.times, program.lanes.width * len(program.devices)
    pool = _Pool(program, tile, inputs, progress)
    playing = np.arange(tile.size)  # At first even those that are done, for their readings.
    while progress.t < times[-1]:
        t = progress.t
        stop = min(program.next_stop(t, times), max(t + _SHORTEST_CHUNK, int(_GROWTH * t)))
        stop = stop if len(playing) else int(times[-1])
        passed = times[(t < times) & (times <= stop)]
        stops, readings = np.union1d(passed, [stop]), pool.last_readings(len(passed))
        for first in range(0, len(playing), at_once):
            pool.play(playing[first : first + at_once], t, stops, readings)
            yield [progress]
        playing = np.flatnonzero(~pool.done)
        so_far = (*progress.readings, readings) if len(passed) else progress.readings
        progress = Progress(stop, pool.copy_carry if stop < times[-1] else None, so_far, tile.size - len(playing))
        yield [progress]


class _Pool:
    """A pool's arrays, with the runs on the axes on which its program has them."""

    def __init__(self, program: Program, tile: Tile, inputs: list[np.ndarray], saved: Progress) -> None:
        self.program, self.tile, self.inputs = program, tile, inputs
        self.code = tile.group.run.computation
        self.carry_axes = program.lanes.axes(self.code.carry)
        self.carry = (
            list(map(np.copy, saved.carry())) if saved.carry else program.filled_carry(self.code.fills, tile.size)
        )
        self.last = {name: np.zeros((tile.size, *one.shape), one.dtype) for name, one in self.code.readings.items()}

    @property
    def done(self) -> np.ndarray:
        assert self.code.done_index is not None
        return self.carry[self.code.done_index]

    def copy_carry(self) -> list[np.ndarray]:
        return list(map(np.copy, self.carry))

    def last_readings(self, count: int) -> dict[str, np.ndarray]:
        """(run, checkpoint, ...): what `count` more checkpoints read of the runs that are done."""
        return {name: last[:, None].repeat(count, 1) for name, last in self.last.items()}

    def play(self, runs: np.ndarray, t: int, stops: np.ndarray, readings: dict[str, np.ndarray]) -> None:
        """Take these runs, which fit in one call, from round `t` through `stops`, and fill in their `readings`."""
        program, stop, width = self.program, int(stops[-1]), self.program.lanes.width
        count = -(-len(runs) // width)
        in_lanes = runs[np.minimum(np.arange(count * width), len(runs) - 1)].reshape(count, width)
        inputs = program.place([_gather(self.inputs, program.input_axes, some) for some in in_lanes])
        carry = program.place([_gather(self.carry, self.carry_axes, some) for some in in_lanes])
        chunk = program.play(inputs, carry, t, stop, stops)
        for array, axis, new in zip(self.carry, self.carry_axes, chunk.carry, strict=True):
            by_run = np.moveaxis(np.concatenate(program.fetch(new), axis), axis, 0)
            np.moveaxis(array, axis, 0)[runs] = by_run[: len(runs)]
        ended = self.done[runs] | (stop == self.tile.group.times[-1])
        last_faults = program.last_faults(chunk, stop, self.code.fills).ravel()[: len(runs)]
        self.tile.raise_first_fault(np.where(ended, last_faults, chunk.faults.ravel()[: len(runs)]), runs)
        for name, stack in chunk.readings.items():
            values = np.concatenate(stack)[: len(runs)]
            readings[name][runs] = values[:, : readings[name].shape[1]]
            self.last[name][runs] = values[:, -1]


def _gather(arrays: list[np.ndarray], axes: Sequence[int | None], runs: np.ndarray) -> list[np.ndarray]:
    return [array if axis is None else array.take(runs, axis) for array, axis in zip(arrays, axes, strict=True)]
