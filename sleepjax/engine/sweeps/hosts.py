"""A sweep on several hosts, joined by `jax.distributed`. They deal the tiles between them and then pool the result."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sleepjax.engine.sweeps.collection import Collection
from sleepjax.engine.sweeps.machine import Budget
from sleepjax.errors import InputError

_EXCHANGED = 2**24  # words from all hosts together, at a time
_TEXT_BYTES = 1024


def _from_all(value: Any) -> np.ndarray:
    """Every host's `value`, stacked."""
    if jax.process_count() == 1:
        return np.asarray(value)[None]
    # One device speaks for each host, so that hosts need not have equally many.
    speakers = [next(one for one in jax.devices() if one.process_index == host) for host in range(jax.process_count())]
    mesh, own = Mesh(np.array(speakers), ("host",)), np.asarray(value)[None]
    stacked = jax.make_array_from_single_device_arrays(
        (len(speakers), *own.shape[1:]),
        NamedSharding(mesh, PartitionSpec("host")),
        [jax.device_put(own, speakers[jax.process_index()])],
    )
    gather = jax.jit(_unchanged, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return np.asarray(gather(stacked).addressable_data(0))


def _unchanged(array: jax.Array) -> jax.Array:
    return array


def deal(local_devices: int) -> Callable[[int], bool]:
    """Whether a tile's number falls to this host. In each turn, a host takes a tile for each of its devices."""
    owners = np.repeat(np.arange(jax.process_count()), _from_all(local_devices))
    return lambda number: bool(owners[number % len(owners)] == jax.process_index())


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Raise an error on one host on all of them, which would otherwise wait for it for ever."""
    try:
        yield
    except Exception as error:
        if jax.process_count() > 1:
            print(f"Host {jax.process_index()} has stopped, and waits for the others: {error}", file=sys.stderr)
            _texts_from_all(str(error) or type(error).__name__)
        raise
    for host, text in enumerate(_texts_from_all("")):
        if text:
            raise InputError(f"Host {host} stopped: {text}")


def _texts_from_all(text: str) -> list[str]:
    padded = text.encode(errors="replace")[:_TEXT_BYTES].ljust(_TEXT_BYTES)
    return [row.tobytes().decode(errors="ignore").strip() for row in _from_all(np.frombuffer(padded, np.uint8))]


def on_all(condition: bool) -> bool:
    """Whether `condition` holds on every host. All must call this, so it also waits for them."""
    return bool(_from_all(condition).all())


def same_on_all(text: str) -> bool:
    return len(set(_texts_from_all(text))) == 1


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
