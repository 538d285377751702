"""A sweep on several hosts, joined by `jax.distributed`. They deal the tiles between them and then pool the result."""

from typing import Any

import jax
import numpy as np

from sleepjax.engine.collection import Collection
from sleepjax.engine.machine import Budget

_EXCHANGED = 2**24  # words from all hosts together, at a time


def _from_all(value: Any) -> np.ndarray:
    """Every host's `value`, stacked."""
    if jax.process_count() == 1:
        return np.asarray(value)[None]
    from jax.experimental import multihost_utils

    return np.asarray(multihost_utils.process_allgather(np.asarray(value)))


def is_mine(tile_number: int) -> bool:
    return tile_number // jax.local_device_count() % jax.process_count() == jax.process_index()


def on_all(condition: bool) -> bool:
    """Whether `condition` holds on every host. All must call this, so it also waits for them."""
    return bool(_from_all(condition).all())


def same_on_all(digest: str) -> bool:
    return len(np.unique(_from_all(np.frombuffer(digest.encode(), np.uint8)), axis=0)) == 1


def first_hosts(budget: Budget) -> Budget:
    """Host 0's budget, so that all cut the sweep alike."""
    workers, megabytes = _from_all([budget.workers, budget.memory >> 20])[0].tolist()
    return budget._replace(workers=workers, memory=megabytes << 20)


def pool(collection: Collection) -> None:
    """Give every host the entries that the others filled in."""
    step = 2 * max(1, _EXCHANGED // (2 * jax.process_count()))
    for name, array in collection.arrays.items() if jax.process_count() > 1 else ():
        words = array.reshape(-1).view(np.uint32)
        for start in range(0, len(words), step):
            part = words[start : start + step]
            blank = np.full(part.nbytes // array.itemsize, collection.variables[name].fill, array.dtype).view(np.uint32)
            part[:] = np.bitwise_or.reduce(_from_all(part ^ blank)) ^ blank
