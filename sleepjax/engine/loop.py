"""The loop over rounds. Each form goes on from the end of round `stops[0]`, and reads the run at each later stop."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sleepjax.protocol.arrays import take

FlatCarry = list[Array]
Readings = dict[str, Array]


class BoundRun(NamedTuple):
    """A traced run that has been given its inputs.

    Attributes:
        first: the carry before round 1.
        constant_state: the leaves of the learner's state that no step changes.
        play: from a round's number and the carry before it, to the carry after it.
        read: from a carry to what is recorded at a checkpoint.
        readings: the shapes of what `read` gives.
    """

    first: FlatCarry
    constant_state: list[Array]
    play: Callable[[Array, FlatCarry], FlatCarry]
    read: Callable[[FlatCarry], Readings]
    readings: dict[str, jax.ShapeDtypeStruct]


def advance(
    run: BoundRun, carry: FlatCarry, stops: Array, count: ArrayLike, unroll: int, done_index: int | None = None
) -> tuple[FlatCarry, Readings]:
    """Play through `count` stops, so that one program serves for any. Later slots of the readings mean nothing.

    From each stop, the rounds go in turns of `unroll` for as long as a whole turn fits, and then one by one.
    With a `done_index`, no round is played once that flag of the carry is set.
    """

    def one_round(now: tuple[Array, FlatCarry]) -> tuple[Array, FlatCarry]:
        return now[0] + 1, run.play(*now)

    def turn(now: tuple[Array, FlatCarry]) -> tuple[Array, FlatCarry]:
        rounds = now[0] + jnp.arange(unroll, dtype=jnp.int32)
        return now[0] + unroll, lax.scan(lambda carry, t: (run.play(t, carry), None), now[1], rounds, unroll=True)[0]

    def to_next_stop(state: tuple[Array, FlatCarry, Readings]) -> tuple[Array, FlatCarry, Readings]:
        slot, carry, readings = state
        # `Lanes` takes all that comes out of a loop to differ between runs, so the round is not handed on.
        t, stop = take(stops, slot) + 1, take(stops, slot + 1)
        if unroll > 1:
            after_turns = stop + 1 - lax.rem(stop + 1 - t, np.int32(unroll))
            t, carry = after_turns, lax.while_loop(lambda now: now[0] < after_turns, turn, (t, carry))[1]

        def goes_on(now: tuple[Array, FlatCarry]) -> Array:
            return now[0] <= stop if done_index is None else (now[0] <= stop) & ~now[1][done_index]

        _, carry = lax.while_loop(goes_on, one_round, (t, carry))
        return slot + 1, carry, _with_reading(readings, slot, run.read(carry))

    return lax.while_loop(
        lambda state: state[0] < count, to_next_stop, (jnp.int32(0), carry, _blank_readings(run, stops))
    )[1:]


def advance_by(run: BoundRun, carry: FlatCarry, stops: Array, rounds: int) -> tuple[FlatCarry, Readings]:
    """`advance` with a loop of exactly `rounds` rounds, which a GPU can run without asking the host when to end it.

    Every round is read into the slot of the next stop, where the stop's own reading is the last to be written.
    """

    def play(state: tuple[Array, FlatCarry, Readings], t: Array) -> tuple[Array, FlatCarry, Readings]:
        slot, carry, readings = state
        carry = run.play(t, carry)
        return (
            jnp.where(t == take(stops, slot + 1), slot + 1, slot),
            carry,
            _with_reading(readings, slot, run.read(carry)),
        )

    first = jnp.int32(0), carry, _blank_readings(run, stops)
    return lax.fori_loop(np.int32(0), np.int32(rounds), lambda done, state: play(state, stops[0] + 1 + done), first)[1:]


def _blank_readings(run: BoundRun, stops: Array) -> Readings:
    return {name: jnp.zeros((len(stops) - 1, *one.shape), one.dtype) for name, one in run.readings.items()}


def _with_reading(readings: Readings, slot: Array, reading: Readings) -> Readings:
    return {
        name: lax.dynamic_update_index_in_dim(readings[name], row, slot, 0, allow_negative_indices=False)
        for name, row in reading.items()
    }
