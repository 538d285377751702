"""A sweep's checked arguments, and all that follows from them before anything is compiled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sleepjax.engine.core.arguments import check_recorded, checkpoint_times, record_names
from sleepjax.engine.core.blueprint import Blueprint, Form, Signature, blueprint_of
from sleepjax.engine.sweeps.grid import Grid, Pair
from sleepjax.engine.sweeps.indices import block_of, check_indices, check_shard
from sleepjax.errors import InputError, check_count
from sleepjax.protocol.keys import key_words
from sleepjax.protocol.records import needs_of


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
        self.all_draws, self.all_seeds = check_indices("draws", draws), check_indices("seeds", seeds)
        self.shard = None if shard is None else check_shard(shard)
        self.draws, self.seeds = block_of(self.all_draws, self.all_seeds, *(self.shard or (0, 1)))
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
