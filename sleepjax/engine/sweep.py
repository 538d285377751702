"""A sweep's checked arguments, and all that follows from them before anything is compiled."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sleepjax.engine.arguments import check_recorded, checkpoint_times, record_names
from sleepjax.engine.blueprint import Blueprint, Form, Signature, blueprint_of
from sleepjax.engine.grid import Grid, Pair
from sleepjax.errors import InputError, check_count
from sleepjax.protocol.keys import key_words
from sleepjax.protocol.records import needs_of

MAX_INDEX = 2**31 - 1


class Sweep:
    """See `simulate` for the arguments.

    Attributes:
        draws, seeds: the indices that this process runs; with `shard`, a block of `all_draws` and `all_seeds`.
        first: each world's instance in draw 0.
        blueprints: each pair's blueprint on that instance.
    """

    def __init__(
        self,
        learners: Any,
        env: Any,
        *,
        horizon: Any,
        seeds: Any,
        draws: Any = 1,
        key: Any = 0,
        checkpoints: Any = 200,
        record: Any = (),
        batch_size: int | None = None,
        axes: Mapping[str, Any] | None = None,
        shard: Sequence[int] | None = None,
    ) -> None:
        self.all_draws, self.all_seeds = _indices("draws", draws), _indices("seeds", seeds)
        self.shard = None if shard is None else _check_shard(shard)
        self.draws, self.seeds = _block(self.all_draws, self.all_seeds, *(self.shard or (0, 1)))
        self.key, self.record = np.asarray(key_words(key)), record_names(record)
        self.batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self.horizon, self.grid = horizon, Grid(learners, env, horizon, axes)
        self.times = checkpoint_times(checkpoints, [world.horizon for world in self.grid.worlds])
        self.analyse = any(needs_of(pair.learner).analysis for pair in self.grid.pairs)
        self.first = [world.env.make_instance(self.key, 0, self.analyse) for world in self.grid.worlds]
        forms = [Form.split(instance)[0] for instance in self.first]
        self.learner_parts = [Form.split(pair.learner) for pair in self.grid.pairs]
        self.blueprints = [self.blueprint(number, forms[pair.world]) for number, pair in enumerate(self.grid.pairs)]
        check_recorded(self.record, [name for blueprint in self.blueprints for name in blueprint.offered])
        for name in set(self.record) & set(self.grid.coords):
            raise InputError(f"An axis named {name!r} would shadow the recorded variable. Choose another name.")

    def blueprint(self, pair_number: int, instance: Form) -> Blueprint:
        pair = self.grid.pairs[pair_number]
        horizon = self.grid.worlds[pair.world].horizon
        try:
            return blueprint_of(Signature(self.learner_parts[pair_number][0], instance, horizon, self.record))
        except InputError as error:
            where = self.grid.describe(pair.point)
            raise InputError(f"{error} (learner {pair.label!r}{', ' * bool(where)}{where})") from None

    def times_of(self, horizon: int) -> np.ndarray:
        return self.times[: np.searchsorted(self.times, horizon, side="right")]

    def rounds_of(self, pair: Pair) -> int:
        """The rounds in each of a pair's runs: up to its last checkpoint."""
        return int(self.times_of(self.grid.worlds[pair.world].horizon)[-1])

    @property
    def runs(self) -> int:
        return len(self.grid.pairs) * len(self.draws) * len(self.seeds)

    @property
    def rounds(self) -> int:
        return sum(map(self.rounds_of, self.grid.pairs)) * len(self.draws) * len(self.seeds)


def _indices(name: str, given: Any) -> Sequence[int]:
    if not np.iterable(given) or isinstance(given, str):
        return range(check_count(name, given, high=MAX_INDEX))
    indices = np.asarray(list(given))
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() > MAX_INDEX:
        raise InputError(f"{name} must be a count, or a list of whole numbers from 0 to {MAX_INDEX:,}.")
    if len(np.unique(indices)) < len(indices):
        raise InputError(f"{name} repeats an index, which would count one run twice.")
    return indices.tolist()


def _check_shard(shard: Sequence[int]) -> tuple[int, int]:
    """(index, count), where index `count` is index 0, so that job arrays may count from 0 or from 1."""
    if np.shape(shard) != (2,):
        raise InputError(f"shard must be (index, count), not {shard!r}.")
    count = check_count("The number of shards", shard[1], high=10**6)
    return check_count("The shard's index", shard[0], 0, count) % count, count


def _block(draws: Sequence[int], seeds: Sequence[int], index: int, count: int) -> tuple[Sequence[int], Sequence[int]]:
    """Block `index` of the most even cut of draws x seeds into `count` blocks."""
    cuts = [(rows, count // rows) for rows in range(min(count, len(draws)), 0, -1) if count % rows == 0]
    cuts = [cut for cut in cuts if cut[1] <= len(seeds)]
    if not cuts:
        raise InputError(
            f"{len(draws)} draws x {len(seeds)} seeds cannot be cut into {count} shards. The number of shards must be "
            "a number no greater than the draws times one no greater than the seeds."
        )
    rows, columns = min(cuts, key=lambda cut: math.ceil(len(draws) / cut[0]) * math.ceil(len(seeds) / cut[1]))

    def part(indices: Sequence[int], number: int, parts: int) -> Sequence[int]:
        return indices[len(indices) * number // parts : len(indices) * (number + 1) // parts]

    return part(draws, index // columns, rows), part(seeds, index % columns, columns)
