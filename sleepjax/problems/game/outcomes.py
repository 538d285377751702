"""The referee of a `Game` that defines `outcome`: any action, and a signal in place of the arms' losses."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize_always
from sleepjax.errors import InputError, check_count
from sleepjax.problems.feedback import check_needs, feature_faults, judge_action
from sleepjax.problems.game.referee import (
    GameMemory,
    declared_arms,
    draw_game_round,
    first_memory,
    has_own_actions,
    next_state,
    promises_of,
    round_shapes,
    tracing_explained,
)
from sleepjax.problems.referee import is_bounded
from sleepjax.protocol.learner import Feedback, Needs, Obs, Problem
from sleepjax.protocol.problem import Cause, Charge, Outcome, Round, RoundKeys
from sleepjax.protocol.pytrees import PyTree, pytree, static
from sleepjax.protocol.validation import checked_array, checked_tree

if TYPE_CHECKING:
    from sleepjax.problems.game.game import Game

_RENAME = "If your method means something else, rename it."


@pytree
class OutcomeInstance:
    """One draw of such a game."""

    drawn: "Game"
    binary: bool = static()
    bounded: bool = static()
    delay: int = static()

    @staticmethod
    def of(game: "Game") -> "OutcomeInstance":
        return OutcomeInstance(game, *promises_of(game))

    def referee(self, needs: Needs, horizon: int) -> "OutcomeReferee":
        return OutcomeReferee(self, needs, horizon)


class Current(NamedTuple):
    """A round that `Game.round` has drawn from `state`, with `awake` filled in."""

    state: PyTree
    drawn: Round
    keys: RoundKeys


class OutcomeReferee:
    """A `sleepjax.protocol.problem.Referee`."""

    num_rivals = 0

    def __init__(self, instance: OutcomeInstance, needs: Needs, horizon: int) -> None:
        self.game, self.name = instance.drawn, type(instance.drawn).__name__
        self.needs = needs
        _check_methods(self.game)
        form = round_shapes(self.game)
        _check_form(self.game, form)
        num_arms, idle = _count_arms(self.game, form), _idle_of(self.game)
        if not num_arms and idle is None:
            raise InputError(
                f"{self.name} has no arms: give it a static num_arms, or define idle() for another action."
            )
        self.problem = Problem(
            num_arms=num_arms,
            horizon=horizon,
            binary=instance.binary,
            all_awake=form.awake is None,
            feature_shape=None if form.features is None else form.features.shape,
            delay=instance.delay,
            bounded=instance.bounded,
            signal_only=True,
            idle=idle,
        )
        if needs.all_losses or needs.graph or needs.analysis or needs.regions:
            raise InputError("it needs losses, a graph or regions, and this game's outcome tells only a signal.")
        if needs.bounded and not instance.bounded:
            raise InputError(f"it needs losses in [0, 1], which {self.name} does not promise here.")
        check_needs(needs, self.problem)
        with tracing_explained(self.game):
            has_regret = jax.eval_shape(self._outcome, form, self.idle).regret is not None
        self.regret_shape = () if has_regret else None
        self.comparator = "whatever the game's outcome compares with" if has_regret else "nothing: there is no regret"

    @property
    def idle(self) -> PyTree:
        return jnp.int32(-1) if self.problem.idle is None else self.problem.idle

    def start(self, keys: RoundKeys) -> GameMemory:
        return first_memory(self.game, self, keys, self.idle)

    def draw_round(self, memory: GameMemory, keys: RoundKeys) -> Current:
        drawn = materialize_always(draw_game_round(self.game, memory.state, keys))  # so that all its uses round alike
        return Current(memory.state, self.completed(drawn), keys)

    def show(self, current: Current, last: Feedback) -> Obs:
        return Obs(current.keys.t, current.keys.learner, current.drawn.awake, last, features=current.drawn.features)

    def charge(self, current: Current, action: PyTree) -> Charge:
        if self.problem.idle is None:
            action, faults = judge_action(action, current.drawn.awake, self.problem.all_awake)
            played = action >= 0
        else:
            faults, played = {}, jnp.bool_(True)
        outcome = self._outcome(current.drawn, action)
        loss, regret, signal = jax.tree.map(
            lambda part: jnp.where(played, part, jnp.zeros_like(part)), (outcome.loss, outcome.regret, outcome.signal)
        )
        invalid = played & (~jnp.asarray(outcome.valid) | _any(jnp.isnan, action))
        # What an action that breaks the rules comes to is no fault of the game's.
        fair = ~invalid & ~_any(jnp.asarray, faults)
        faults[Cause.INVALID] = invalid
        bad_outcome = _any(lambda part: ~jnp.isfinite(part), (loss, regret)) | _any(jnp.isnan, signal)
        faults[Cause.BAD_ROUND] = (fair & bad_outcome) | _is_bad_round(current.drawn)
        faults |= feature_faults(self.needs, current.drawn.features)
        if self.problem.binary:
            faults[Cause.NOT_BINARY] = fair & (loss != 0) & (loss != 1)
        if self.problem.bounded:
            faults[Cause.NOT_BOUNDED] = fair & ~is_bounded(loss)
        return Charge(action, loss, regret, jnp.zeros(0), faults, signal=signal)

    def _outcome(self, drawn: Round, action: PyTree) -> Outcome:
        """The game's outcome, if its parts have the right form."""
        outcome = self.game.outcome(self.completed(drawn), action)
        if not isinstance(outcome, Outcome):
            raise InputError(f"{self.name}.outcome must return an sj.Outcome, not {outcome!r:.60}. {_RENAME}")

        def number(part: str) -> Array:
            return checked_array(f"{self.name}'s {part}", getattr(outcome, part), "numbers", ()).astype(jnp.float32)

        return Outcome(
            loss=number("loss"),
            regret=None if outcome.regret is None else number("regret"),
            signal=checked_tree(f"{self.name}'s signal", outcome.signal),
            valid=checked_array(f"{self.name}'s valid", outcome.valid, "booleans", ()),
        )

    def completed(self, drawn: Round) -> Round:
        if drawn.awake is not None:
            return drawn
        return dataclasses.replace(drawn, awake=jnp.ones(self.problem.num_arms, bool))

    def remember(self, current: Current, charge: Charge) -> GameMemory:
        state = next_state(self.game, current.state, current.drawn, charge.action, current.keys)
        hidden = dict.fromkeys(("seen", "losses", "seen_own", "loss"))
        told = {"t": current.keys.t, "features": current.drawn.features, "signal": charge.signal}
        return GameMemory(state, Feedback(charge.action, current.drawn.awake, **hidden, **told))  # type: ignore[arg-type]

    def feedback(self, memory: GameMemory, keys: RoundKeys, action: PyTree, loss: Array) -> Feedback:
        return memory.feedback

    def round(self, current: Current) -> Round:
        return current.drawn


def _check_methods(game: "Game") -> None:
    name = type(game).__name__
    if has_own_actions(game) and not _takes(game.idle):
        raise InputError(f"{name}.idle must take no argument, and return an action. {_RENAME}")
    if not callable(getattr(game, "outcome", None)):
        raise InputError(f"{name} defines idle, and so must define outcome(round, action). {_RENAME}")
    if not _takes(game.outcome, "round", "action"):
        raise InputError(f"{name}.outcome must take (round, action): what is random belongs in Round(info=). {_RENAME}")


def _takes(method: Callable[..., object], *arguments: object) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True


def _check_form(game: "Game", form: Round) -> None:
    name = type(game).__name__
    if form.graph is not None or form.shown is not None:
        raise InputError(f"{name} defines outcome, so its rounds' graph and shown would be ignored. Use info.")
    if game.comparator is not None:
        raise InputError(f"{name} defines outcome, so its comparator would be ignored. Use Outcome(regret=).")


def _count_arms(game: "Game", form: Round) -> int:
    """As the game declares, or as its rounds show. It is 0 if nothing says."""
    if (declared := declared_arms(game)) is not None:
        return check_count(f"{type(game).__name__}.num_arms", declared)
    rows = form.features if form.features is not None and form.features.ndim == 2 else None
    return next((len(part) for part in (form.losses, form.means, form.awake, rows) if part is not None), 0)


def _idle_of(game: "Game") -> PyTree:
    """The idle action, or None for plain arms. Actions take its types, so narrow ones are widened."""

    def widened(leaf: Array) -> Array:
        if leaf.dtype == bool or leaf.dtype.itemsize == 4:
            return leaf
        return leaf.astype(jnp.float32 if jnp.issubdtype(leaf.dtype, jnp.floating) else jnp.int32)

    with tracing_explained(game):
        idle = game.idle() if has_own_actions(game) else None
    return jax.tree.map(widened, checked_tree(f"{type(game).__name__}'s idle action", idle))


def _is_bad_round(drawn: Round) -> Array:
    """Whether a feature, or an awake arm's loss or mean, is not finite. A comparison in `outcome` would hide a NaN."""
    of_arms = _any(lambda part: drawn.awake & ~jnp.isfinite(part), (drawn.losses, drawn.means))
    return of_arms | _any(lambda part: ~jnp.isfinite(part), drawn.features)


def _any(test: Callable[[Array], Array], tree: PyTree) -> Array:
    """Whether any entry of any leaf passes the test."""
    return jnp.any(jnp.array([test(leaf).any() for leaf in jax.tree.leaves(tree)], bool))
