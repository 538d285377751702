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


def chunks_of_pool(program: Program, tile: Tile, saved: Progress) -> Iterator[list[Progress]]:
    """`runner.chunks_of` for a pool. It repeats its last progress after each call, so that it can be interrupted."""
    inputs = tile.inputs()

    def chunks(progress: Progress) -> Iterator[list[Progress]]:
        times = tile.group.times
        pool = _Pool(program, tile, inputs, progress.carry() if progress.carry else None)
        playing = np.arange(tile.size)  # At first even those that are done, for their readings.
        while progress.t < times[-1]:
            t = progress.t
            stop = min(program.next_stop(t, times), max(t + _SHORTEST_CHUNK, int(_GROWTH * t)))
            stop = stop if len(playing) else int(times[-1])
            passed = times[(t < times) & (times <= stop)]
            readings = pool.last_readings(len(passed))
            at_once = program.lanes.width * len(program.devices)
            for first in range(0, len(playing), at_once):
                pool.play(playing[first : first + at_once], t, stop, readings)
                yield [progress]
            playing = np.flatnonzero(~pool.done)
            carry = [array.copy() for array in pool.carry].copy if stop < times[-1] else None
            so_far = (*progress.readings, readings) if len(passed) else progress.readings
            progress = Progress(stop, carry, so_far, stopped=tile.size - len(playing))
            yield [progress]

    return chunks(saved)


class _Pool:
    """A pool's arrays, with the runs on the axes on which its program has them."""

    def __init__(self, program: Program, tile: Tile, inputs: list[np.ndarray], carry: list[np.ndarray] | None) -> None:
        self.program, self.tile, self.inputs = program, tile, inputs
        self.code = tile.group.run.computation
        self.carry_axes = program.lanes.axes(self.code.carry)
        self.carry = [array.copy() for array in carry or program.filled_carry(self.code.fills, tile.size)]
        self.last = {name: np.zeros((tile.size, *one.shape), one.dtype) for name, one in self.code.readings.items()}

    @property
    def done(self) -> np.ndarray:
        assert self.code.done_index is not None
        return self.carry[self.code.done_index]

    def last_readings(self, count: int) -> dict[str, np.ndarray]:
        """(run, checkpoint, ...): what `count` more checkpoints read of the runs that are done."""
        return {name: last[:, None].repeat(count, 1) for name, last in self.last.items()}

    def play(self, runs: np.ndarray, t: int, stop: int, readings: dict[str, np.ndarray]) -> None:
        """Take these runs, which fit in one call, from round `t` to `stop`, and fill in their `readings`."""
        program, times, width = self.program, self.tile.group.times, self.program.lanes.width
        count = -(-len(runs) // width)
        in_lanes = runs[np.minimum(np.arange(count * width), len(runs) - 1)].reshape(count, width)
        inputs = program.place([_gather(self.inputs, program.input_axes, some) for some in in_lanes])
        carry = program.place([_gather(self.carry, self.carry_axes, some) for some in in_lanes])
        chunk = program.play(inputs, carry, t, stop, np.union1d(times, [stop]))
        for array, axis, new in zip(self.carry, self.carry_axes, chunk.carry, strict=True):
            by_run = np.moveaxis(np.concatenate(program.fetch(new), axis), axis, 0)
            np.moveaxis(array, axis, 0)[runs] = by_run[: len(runs)]
        ended = self.done[runs] | (stop == times[-1])
        last_faults = program.last_faults(chunk, stop, self.code.fills).ravel()[: len(runs)]
        self.tile.raise_first_fault(np.where(ended, last_faults, chunk.faults.ravel()[: len(runs)]), runs)
        for name, stack in chunk.readings.items():
            values = np.concatenate(stack)[: len(runs)]
            readings[name][runs] = values[:, : readings[name].shape[1]]
            self.last[name][runs] = values[:, -1]


def _gather(arrays: list[np.ndarray], axes: Sequence[int | None], runs: np.ndarray) -> list[np.ndarray]:
    return [array if axis is None else array.take(runs, axis) for array, axis in zip(arrays, axes, strict=True)]
