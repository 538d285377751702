"""A sweep's checked arguments, and all that follows from them before anything is compiled."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sleepjax.compiler.tracing import current_code
from sleepjax.engine.arguments import (
    Checkpoints,
    Record,
    check_indices,
    check_record,
    check_recorded,
    check_shard,
    checkpoint_times,
)
from sleepjax.engine.sweeps.draws import Drawer, block_of
from sleepjax.engine.sweeps.grid import Grid, Learners
from sleepjax.engine.traced import Shapes, TracedRun, trace_run
from sleepjax.errors import InputError, check_count, readable_bytes
from sleepjax.machine import devices, mention_idle_gpu, total_memory, usable_cores
from sleepjax.protocol.keys import Key, key_words
from sleepjax.protocol.learner import needs_of


class Budget(NamedTuple):
    """What the division of a sweep into tiles depends on. A resumed sweep keeps the budget it began with."""

    platform: str
    workers: int  # tiles that run at once
    memory: int  # bytes for each of them

    @staticmethod
    def here() -> "Budget":
        device = devices()[0]
        if device.platform == "cpu":
            mention_idle_gpu()
            cores = usable_cores()
            return Budget("cpu", cores, total_memory() // (2 * cores))
        limit = (device.memory_stats() or {}).get("bytes_limit", 2**33)
        return Budget(device.platform, len(devices()) * jax.process_count(), limit // 4)

    def check_fits(self, run: TracedRun, label: str, slots: int = 1) -> None:
        """Refuse a learner of which even one run is too large."""
        room = self.memory * (self.workers if self.platform == "cpu" else 2)
        if run.memory(slots) > room:
            raise InputError(
                f"One run of {label} on {run.num_arms:,} arms needs about {readable_bytes(run.memory(slots))} for its "
                f"state, but there is memory for {readable_bytes(room)}. Use fewer arms or regions, or another learner."
            )


class Sweep:
    """See `simulate` for the arguments.

    Attributes:
        budget: the machine that it is planned for; by default, this one.
        draws, seeds: the indices that this process runs; with `shard`, a block of `all_draws` and `all_seeds`.
        learners: the shapes and the leaves of each pair's learner.
        traced: each pair's run in draw 0.
    """

    def __init__(
        self,
        learners: Learners,
        env: object,
        *,
        horizon: object,
        seeds: int | Iterable[int],
        draws: int | Iterable[int] = 1,
        key: Key = 0,
        checkpoints: Checkpoints = 200,
        record: Record = (),
        batch_size: int | None = None,
        axes: Mapping[str, Iterable[Any]] | None = None,
        shard: Sequence[int] | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.started = time.monotonic()
        self.all_draws, self.all_seeds = check_indices("draws", draws), check_indices("seeds", seeds)
        self.shard = None if shard is None else check_shard(shard)
        self.draws, self.seeds = block_of(self.all_draws, self.all_seeds, *(self.shard or (0, 1)))
        self.key, self.record = np.asarray(key_words(key)), check_record(record)
        self.batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self.horizon, self.budget = horizon, budget or Budget.here()
        self.grid = grid = Grid(learners, env, horizon, axes)
        self.times = checkpoint_times(checkpoints, [world.horizon for world in grid.worlds])
        analyse = any(needs_of(pair.learner).analysis for pair in grid.pairs)
        envs = [world.env for world in grid.worlds]
        self.drawer = Drawer(envs, self.key, analyse, len(self.all_draws), self.budget.platform)
        self.learners = [Shapes.split(pair.learner) for pair in grid.pairs]
        self._traced: dict[tuple[Shapes, Shapes, str, int], TracedRun] = {}
        first = [Shapes.split(instance)[0] for instance in self.drawer.first]
        with current_code():  # One for all, so that JAX's own functions are traced once between them.
            self.traced = [self.trace(number, first[pair.world]) for number, pair in enumerate(grid.pairs)]
        self._check_comparators()
        check_recorded(self.record, [name for run in self._traced.values() for name in run.offered])

    def trace(self, pair_number: int, instance: Shapes) -> TracedRun:
        """A pair's run on an instance of these shapes. Pairs that differ only in their numbers share one trace."""
        pair = self.grid.pairs[pair_number]
        learner, horizon = self.learners[pair_number][0], self.grid.worlds[pair.world].horizon
        name = learner, instance, repr((learner.tree, instance.tree)), horizon  # As settings, 1 and 1.0 are equal.
        if name not in self._traced:
            try:
                self._traced[name] = trace_run(learner, instance, horizon, self.record)
            except InputError as error:
                where = ", ".join(filter(None, [f"learner {pair.label!r}", self.grid.describe(pair.point)]))
                raise InputError(f"{error} ({where})") from None
            self.budget.check_fits(self._traced[name], pair.label)
        return self._traced[name]

    def _check_comparators(self) -> None:
        """Regret against the horizon is one curve, so a default that changes along it is refused."""
        found: dict[tuple[object, ...], str] = {}
        for (*pairing, _), run in self._traced.items():
            if (other := found.setdefault(tuple(pairing), run.comparator)) != run.comparator:
                raise InputError(
                    f"At some horizons regret would be against {other}, and at others against {run.comparator}. "
                    'Give the game comparator = "arm" or "region".'
                )

    def times_of(self, horizon: int) -> np.ndarray:
        """The checkpoints of a run, which stops at the last of them."""
        return self.times[: np.searchsorted(self.times, horizon, side="right")]

    @property
    def programs(self) -> int:
        """About how many it needs: one for each trace, whatever the horizon."""
        return len({name[:-1] for name in self._traced})

    @property
    def runs(self) -> int:
        return len(self.grid.pairs) * len(self.draws) * len(self.seeds)

    @property
    def rounds(self) -> int:
        return sum(int(self.times_of(run.horizon)[-1]) for run in self.traced) * len(self.draws) * len(self.seeds)
