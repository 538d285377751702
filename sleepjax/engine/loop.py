"""The loop over rounds. Each form goes on from the end of round `stops[0]`, and reads the run at each later stop."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sleepjax.engine.traced import Started
from sleepjax.protocol.arrays import take

Carry = list[Array]
Readings = dict[str, Array]


def advance(run: Started, carry: Carry, stops: Array, count: Any, unroll: int) -> tuple[Carry, Readings]:
    """Play through `count` stops, so that one program serves for any. Later slots of the readings mean nothing.

    From each stop, the rounds go in turns of `unroll` for as long as a whole turn fits, and then one by one.
    """

    def one_round(now: tuple[Array, Carry]) -> tuple[Array, Carry]:
        return now[0] + 1, run.play(*now)

    def turn(now: tuple[Array, Carry]) -> tuple[Array, Carry]:
        rounds = now[0] + jnp.arange(unroll, dtype=jnp.int32)
        return now[0] + unroll, lax.scan(lambda carry, t: (run.play(t, carry), None), now[1], rounds, unroll=True)[0]

    def stretch(state: tuple[Array, Carry, Readings]) -> tuple[Array, Carry, Readings]:
        slot, carry, kept = state
        # `Lanes` takes all that comes out of a loop to differ between runs, so the round is not handed on.
        t, stop = take(stops, slot) + 1, take(stops, slot + 1)
        if unroll > 1:
            after_turns = stop + 1 - lax.rem(stop + 1 - t, np.int32(unroll))
            t, carry = after_turns, lax.while_loop(lambda now: now[0] < after_turns, turn, (t, carry))[1]
        _, carry = lax.while_loop(lambda now: now[0] <= stop, one_round, (t, carry))
        return slot + 1, carry, _with_reading(kept, slot, run.read(carry))

    return lax.while_loop(lambda state: state[0] < count, stretch, (jnp.int32(0), carry, _blank(run, stops)))[1:]


def advance_by(run: Started, carry: Carry, stops: Array, rounds: int) -> tuple[Carry, Readings]:
    """Play exactly `rounds` rounds, to the last stop. Unless told otherwise, a GPU asks the host to end other loops.

    Every round is read into the slot of the next stop, where the stop's own reading is the last to be written.
    """

    def play(state: tuple[Array, Carry, Readings], t: Array) -> tuple[Array, Carry, Readings]:
        slot, carry, kept = state
        carry = run.play(t, carry)
        return jnp.where(t == take(stops, slot + 1), slot + 1, slot), carry, _with_reading(kept, slot, run.read(carry))

    first = jnp.int32(0), carry, _blank(run, stops)
    return lax.fori_loop(np.int32(0), np.int32(rounds), lambda done, state: play(state, stops[0] + 1 + done), first)[1:]


def _blank(run: Started, stops: Array) -> Readings:
    return {name: jnp.zeros((len(stops) - 1, *one.shape), one.dtype) for name, one in run.readings.items()}


def _with_reading(kept: Readings, slot: Array, reading: Readings) -> Readings:
    return {
        name: lax.dynamic_update_index_in_dim(kept[name], row, slot, 0, allow_negative_indices=False)
        for name, row in reading.items()
    }
