"""A sweep on several hosts, joined by `jax.distributed`. They share out the tiles, and then gather the result.

They talk through the key-value store of JAX's coordinator. A device collective would give up on a host that is 30
seconds late, whereas this waits for as long as the coordinator hears that every host is alive.
"""

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from sleepjax.engine.sweeps.sweep import Budget
from sleepjax.errors import InputError

_GATHERED = 2**20  # entries of the result at a time
_PATIENCE_MS = 1000  # of one wait, after which Ctrl-C is answered and the wait begins again
_exchanges = itertools.count()


def _exchange(content: bytes) -> list[bytes]:
    """Every host's `content`. All must call this, so it also waits for them."""
    if jax.process_count() == 1:
        return [content]
    from jax._src.distributed import global_state  # JAX has no public name for its store

    client: Any = global_state.client
    number, me = next(_exchanges), jax.process_index()
    client.key_value_set_bytes(f"sleepjax/{number}/{me}", b"--" + content)  # The store mishandles tiny values.

    def wait_for(host: int) -> bytes:
        while True:
            try:
                return client.blocking_key_value_get_bytes(f"sleepjax/{number}/{host}", _PATIENCE_MS)[2:]
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise

    found = [content if host == me else wait_for(host) for host in range(jax.process_count())]
    if number:  # Everyone has come this far, and so has read the last one.
        client.key_value_delete(f"sleepjax/{number - 1}/{me}")
    return found


def from_all(value: Any) -> list[Any]:
    """Every host's `value`, which JSON must be able to hold."""
    return [json.loads(content) for content in _exchange(json.dumps(value).encode())]


def same_on_all(text: str) -> bool:
    return len(set(from_all(text))) == 1


def budget_of_first_host(budget: Budget) -> Budget:
    """Host 0's budget, so that all cut the sweep alike."""
    return Budget(*from_all(budget)[0])


def own_tiles(local_devices: int) -> list[bool]:
    """Which tiles of each turn fall to this host. In a turn, a host takes a tile for each of its devices."""
    return [host == jax.process_index() for host, count in enumerate(from_all(local_devices)) for _ in range(count)]


@contextlib.contextmanager
def sharing_errors() -> Iterator[None]:
    """Raise an error on one host on all of them, which would otherwise wait for it for ever."""
    try:
        yield
    except Exception as error:
        if jax.process_count() > 1:
            print(f"Host {jax.process_index()} has stopped, and waits for the others: {error}", file=sys.stderr)
            from_all(str(error) or type(error).__name__)
        raise
    for host, text in enumerate(from_all("")):
        if text:
            raise InputError(f"Host {host} stopped: {text}")


def gather(array: np.ndarray, blank: float) -> None:
    """Give every host the entries that the others filled in. Each sends a bit for every entry, and its own values."""
    bits = f"u{array.itemsize}"
    entries, unfilled = array.reshape(-1).view(bits), np.array(blank, array.dtype).view(bits)
    for start in range(0, len(entries) if jax.process_count() > 1 else 0, _GATHERED):
        part = entries[start : start + _GATHERED]
        mine = np.packbits(part != unfilled)
        for content in _exchange(mine.tobytes() + part[part != unfilled].tobytes()):
            filled = np.unpackbits(np.frombuffer(content, np.uint8, len(mine)), count=len(part)).astype(bool)
            part[filled] = np.frombuffer(content, bits, offset=len(mine))
