"""One run: the round, and the loop over rounds. `rollout` and `simulate` both go through it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sleepjax.engine.core.faults import NOT_FINITE, fault_at
from sleepjax.engine.core.ledger import ALWAYS_RECORDED, RECORDABLE, Ledger
from sleepjax.errors import InputError
from sleepjax.protocol.arrays import once
from sleepjax.protocol.game import Instance
from sleepjax.protocol.keys import clock_at, streams_of
from sleepjax.protocol.pytrees import flatten
from sleepjax.protocol.records import Obs, label_of, needs_of


class Pace(NamedTuple):
    """Rounds run in blocks of `block`, with `unroll` to a turn of the loop.

    An accelerator asks the host whether to go on in each turn of a loop whose length it does not know. A block's
    length is known, so it asks once a block.
    """

    block: int = 1
    unroll: int = 1

    @staticmethod
    def for_platform(platform: str) -> "Pace":
        return Pace() if platform == "cpu" else Pace(block=32, unroll=4)


class Carry(NamedTuple):
    """All that one round hands to the next."""

    state: list[Array]  # the leaves of the learner's state that change
    deal: Any
    action: Array
    loss: Array
    ledger: Ledger


class Run:
    """A learner on an instance under one key. It is built while tracing, and holds traced values."""

    def __init__(self, learner: Any, instance: Instance, key: Any, horizon: int, record: tuple[str, ...]) -> None:
        self.learner, self.record, self.label = learner, record, label_of(learner)
        try:
            self.game = instance.game(needs_of(learner), horizon)
            first_state = learner.init(self.game.problem)
        except InputError as error:
            raise InputError(f"{self.label} cannot run on this environment: {error}") from None
        self.streams = streams_of(key)
        leaves, self.tree = flatten(first_state)
        deal = self.game.start(clock_at(self.streams, jnp.int32(0)))
        self.first = Carry([], deal, jnp.int32(-1), jnp.float32(0), Ledger.open(self.game, record))
        self.leaves, self.changing = self._inspect([jnp.asarray(leaf) for leaf in leaves])
        self.first = self.first._replace(state=[self.leaves[index] for index in self.changing])

    def _inspect(self, leaves: list[Array]) -> tuple[list[Array], list[int]]:
        """The first state's leaves with settled types, and which of them a step changes.

        The others, such as a graph, stay out of the carry, so that runs side by side share one copy.
        """
        changing: list[int] = []

        def trial(leaves: list[Array]) -> tuple[Any, Any]:
            state, action = self.learner.step(self.tree.unflatten(leaves), self.observe(self.first, jnp.int32(1))[1])
            changing.extend(
                i for i, (a, b) in enumerate(zip(leaves, jax.tree.leaves(state), strict=False)) if a is not b
            )
            return state, action

        state, action = jax.eval_shape(trial, leaves)
        if getattr(action, "shape", None) != () or not jnp.issubdtype(action.dtype, jnp.integer):
            raise InputError(f"{self.label}'s action must be one integer, but is {action}.")
        if self.tree != jax.tree.structure(state):
            raise InputError(
                f"{self.label}'s state changes structure, from {self.tree} to {jax.tree.structure(state)}."
            )
        settled = []
        for old, (path, new) in zip(leaves, jax.tree.leaves_with_path(state), strict=True):
            if old.shape != new.shape or (old.dtype != new.dtype and not jax.typeof(old).weak_type):
                raise InputError(
                    f"{self.label}'s state{jax.tree_util.keystr(path)} changes shape or type in a step, "
                    f"from {old.dtype}{list(old.shape)} to {new.dtype}{list(new.shape)}."
                )
            settled.append(old if old.dtype == new.dtype and not jax.typeof(old).weak_type else old.astype(new.dtype))
        return settled, changing

    def state(self, carry: Carry) -> Any:
        """The learner's whole state."""
        changed = dict(zip(self.changing, carry.state, strict=True))
        return self.tree.unflatten(changed.get(index, leaf) for index, leaf in enumerate(self.leaves))

    def observe(self, carry: Carry, t: Array) -> tuple[Any, Obs]:
        clock = clock_at(self.streams, t)
        last = self.game.feedback(carry.deal, clock_at(self.streams, t - 1), carry.action, carry.loss)
        deal = self.game.deal(carry.deal, clock)
        return deal, self.game.show(deal, clock, last)

    def play(self, t: Array, carry: Carry) -> Carry:
        """Round `t`."""
        clock = clock_at(self.streams, t)
        deal, obs = self.observe(carry, t)
        state, action = self.learner.step(self.state(carry), obs)
        charge = self.game.charge(deal, clock, once(jnp.asarray(action).astype(jnp.int32)))
        seen = self.game.feedback(deal, clock, charge.action, charge.loss).seen
        leaves = jax.tree.leaves(state)
        changed = [leaves[index] for index in self.changing]
        return Carry(changed, deal, charge.action, charge.loss, carry.ledger.add(charge, seen, t))

    def read(self, carry: Carry) -> dict[str, Array]:
        """What is recorded at a checkpoint."""
        extras = {name: value for name, value in self.offered(carry).items() if name in self.record}
        return extras | carry.ledger.read()

    def offered(self, carry: Carry) -> dict[str, Array]:
        """The action, and the learner's own diagnostics."""
        own = self.learner.diagnostics(self.state(carry)) if hasattr(self.learner, "diagnostics") else {}
        for name, value in own.items():
            if name in RECORDABLE + ALWAYS_RECORDED or jnp.shape(value) not in ((), (self.game.problem.num_arms,)):
                raise InputError(f"{self.label}'s diagnostic {name!r} needs a new name and one value, or one an arm.")
        return {name: jnp.asarray(value).astype(jnp.float32) for name, value in own.items()} | {"action": carry.action}

    def advance(self, carry: Carry, stops: Array, pace: Pace) -> tuple[Carry, dict[str, Array]]:
        """Go on from the end of round `stops[0]`, reading the run at each later stop."""

        def play_block(first: Array, carry: Carry) -> Carry:
            times = first + jnp.arange(pace.block, dtype=jnp.int32)
            return lax.scan(lambda carry, t: (self.play(t, carry), None), carry, times, unroll=pace.unroll)[0]

        def stretch(carry: Carry, ends: tuple[Array, Array]) -> tuple[Carry, dict[str, Array]]:
            done, stop = ends
            if pace.block > 1:
                blocks = (stop - done) // pace.block
                carry = lax.fori_loop(0, blocks, lambda i, carry: play_block(done + 1 + i * pace.block, carry), carry)
                done += blocks * pace.block
            carry = lax.fori_loop(done + 1, stop + 1, self.play, carry)
            return carry, self.read(carry)

        carry, readings = lax.scan(stretch, carry, (stops[:-1], stops[1:]))
        fault = jnp.minimum(carry.ledger.fault, fault_at(stops[-1], NOT_FINITE, self._spoiled(carry)))
        return carry._replace(ledger=carry.ledger._replace(fault=fault)), readings

    def _spoiled(self, carry: Carry) -> Array:
        """Whether a NaN has appeared, or an infinity in an array that started without one."""
        spoiled = jnp.bool_(False)
        for first, now in zip(jax.tree.leaves(self.first), jax.tree.leaves(carry), strict=True):
            if jnp.issubdtype(now.dtype, jnp.floating):
                spoiled |= jnp.isnan(now).any() & ~jnp.isnan(first).any()
                spoiled |= jnp.isinf(now).any() & jnp.isfinite(first).all()
        return spoiled
