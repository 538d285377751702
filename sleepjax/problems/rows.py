"""The order in which a run meets a data set's rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize
from sleepjax.errors import InputError
from sleepjax.protocol.arrays import arms, put, take
from sleepjax.protocol.randomness import below

ORDERS = ("shuffled", "given", "resampled")


class Place(NamedTuple):
    """Where a run has got to in the rows. A shuffled pass takes one step of Fisher and Yates's shuffle each round.

    Attributes:
        row: this round's.
        deck: (rows,), if shuffled: from place t on, the rows that round t has not reached.
        swap: the (place, row) to write into the deck. That waits a round, since writing after reading would copy it.
    """

    row: Array
    deck: Array | None = None
    swap: tuple[Array, Array] | None = None

    @staticmethod
    def first(order: str, rows: int) -> "Place":
        zero = jnp.int32(0)
        return Place(zero, arms(rows), (zero, zero)) if order == "shuffled" else Place(zero)

    def next(self, order: str, rows: int, key: Array, t: Array) -> "Place":
        if self.deck is None or self.swap is None:
            return Place(t - 1 if order == "given" else materialize(below(key, rows)))
        deck = put(self.deck, *self.swap)
        chosen = materialize(t - 1 + below(key, jnp.maximum(rows - t + 1, 1)))
        return Place(materialize(take(deck, chosen)), deck, (chosen, take(deck, t - 1)))


def pass_length(order: str, rows: int) -> int | None:
    """The most rounds that the rows can supply, if there is a limit."""
    return None if order == "resampled" else rows


def check_one_pass(order: str, rows: int, horizon: int) -> None:
    if horizon > (pass_length(order, rows) or horizon):
        raise InputError(
            f"the data has {rows:,} rows, fewer than the horizon of {horizon:,} rounds. "
            'To meet rows more than once, give order="resampled".'
        )
