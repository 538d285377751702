"""`Game`: a problem of the user's own, written as one joint draw of a round."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from sleepjax import graphs
from sleepjax.errors import InputError
from sleepjax.problems.base import Drawable
from sleepjax.problems.edges import self_loops_of
from sleepjax.problems.game.censoring import censored_edge
from sleepjax.problems.game.outcomes import OutcomeInstance
from sleepjax.problems.game.referee import GameInstance, fixed_graph, has_own_outcome, round_shapes
from sleepjax.protocol.keys import draw_rng
from sleepjax.protocol.learner import SelfLoops
from sleepjax.protocol.problem import Instance, Outcome, Round
from sleepjax.protocol.validation import holds_numbers


class Game(Drawable):
    """Base of your own problems. Subclass it under `@sj.pytree`, and define `round`.

    Its fields are its settings, and may be swept with `sj.over`. Each method gets a random key of its own. A game goes
    wherever an environment does: `draw(key, index)` gives the instance for `rollout`, which also takes the game itself,
    with its fields as they are. A graph that depends on nothing but the fields is told to learners that must know it
    beforehand.

    A game may also define these methods, and no others of their names:

    - `outcome(round, action)` returns an `Outcome`: what an action costs and what the learner is told, in place of
      losses and a graph. It gets no key: put what is random in `Round.info`. `round.awake` is filled in, if the game
      has arms.
    - `idle()`, with `outcome`, is for actions that are not one arm. It returns any pytree of arrays, of an action's
      form, which is `obs.last.action` in round 1. No run plays it, so it need not be valid. Only `outcome` can know
      which arms such an action plays, so it must itself say whether they exist and are awake, with `Outcome.valid`.

    Attributes:
        bounded, binary: your promise that all that is lost or shown lies in [0, 1], or is 0 or 1. Every round is
            checked against it.
        censored: whether the graph follows from the losses, as where a winning bid reveals only winning bids. What it
            reveals is then no fair sample, so a learner sees only its own loss, unless it has `Needs(censored=True)`.
            If this is not declared and the graph changes, a few short runs of one draw decide.
        delay: how many rounds late feedback arrives. As a field, it must be `sj.static`.
        comparator: as for `Environment`. By default "mean" if rounds have means; otherwise "region", or "arm" where
            fewer than 30 rounds fall to each of the 2^K possible awake sets.

    >>> import sleepjax as sj
    >>> @sj.pytree
    ... class Copycat(Game):
    ...     "The arm that was played last loses 1."
    ...     binary = True
    ...     def start(self, key):
    ...         return -1
    ...     def round(self, state, key, t):
    ...         return Round(losses=jax.numpy.arange(2) == state)
    ...     def react(self, state, round, action):
    ...         return action
    >>> 30 < float(sj.rollout(sj.Uniform(), Copycat(), 0, horizon=100).loss[-1]) < 70
    True
    """

    bounded: bool = False
    binary: bool = False
    censored: bool | None = None
    delay: int = 0
    comparator: str | None = None
    outcome: Callable[[Round, Any], Outcome]
    idle: Callable[[], Any]

    def round(self, state: Any, key: Array, t: Array) -> Round:
        """Round `t`, which counts from 1."""
        raise InputError(f"{type(self).__name__} must define round(state, key, t).")

    def start(self, key: Array) -> Any:
        """The state in round 1, for a game that has one."""
        return None

    def react(self, state: Any, round: Round, action: Any) -> Any:
        """The next round's state, given what was played: -1 if nobody was awake.

        For a random key, add a parameter `key`.
        """
        return state

    def draw(self, *arguments: Any, **options: Any) -> Any:
        """Override this as `draw(self, rng)`, to return on the host the game for one draw, given a NumPy generator."""
        return self if _is_generator(arguments, options) else super().draw(*arguments, **options)

    def __init_subclass__(cls) -> None:
        """Keep `draw(key, index)`, which every environment has, beside a subclass's `draw(rng)`."""
        if own := vars(cls).get("draw"):

            @functools.wraps(own)
            def draw(self: Game, *arguments: Any, **options: Any) -> Any:
                return (own if _is_generator(arguments, options) else Drawable.draw)(self, *arguments, **options)

            cls.draw = draw  # type: ignore[method-assign]

    def check_form(self) -> None:
        """Refuse a game that JAX could not trace."""
        if jax.tree_util.all_leaves([self]):
            raise InputError(f"{type(self).__name__} must be a pytree: put @sj.pytree above the class.")
        for path, leaf in jax.tree.leaves_with_path(self):
            if not isinstance(leaf, jax.Array) and not holds_numbers(np.asarray(leaf)):
                name = f"{type(self).__name__}{jax.tree_util.keystr(path)}"
                raise InputError(f"{name} is {leaf!r:.40}, not a number. Declare such a field with sj.static().")

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> Instance:
        game = self.draw(draw_rng(key, index, 0))
        if not isinstance(game, Game):
            raise InputError(f"{type(self).__name__}.draw must return a game, not {game!r:.60}.")
        game.check_form()
        if has_own_outcome(game):
            return OutcomeInstance.of(game)
        graph = fixed_graph(game) if analyse else None
        analysis = None if graph is None else graphs.analyse(np.asarray(graph))
        return GameInstance.of(game, analysis, *self._findings)

    def as_instance(self) -> Instance:
        """The game as it stands, with nothing drawn."""
        if has_own_outcome(self):
            return OutcomeInstance.of(self)
        return GameInstance.of(self, None, *_examine_graph(self))

    def forget_user_code(self) -> None:
        super().forget_user_code()
        vars(self).pop("_findings", None)

    @functools.cached_property
    def _findings(self) -> tuple[bool, SelfLoops]:
        """`_examine_graph`, always of the same draw, so that all draws are played by one rule."""
        return _examine_graph(self.draw(draw_rng(np.zeros(2, np.uint32), 0, 0)))


def _examine_graph(game: Game) -> tuple[bool, SelfLoops]:
    """Whether an undeclared game is found to be censored, and whether its graph is known to lack a self-loop."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(game)):
        return False, "unknown"  # Fields that are being traced have no values to test.
    try:
        if round_shapes(game).graph is None:
            return False, "certain"
        graph = fixed_graph(game)
    except Exception:  # The referee meets the same fault, and explains it.
        return False, "unknown"
    if graph is None:
        return game.censored is None and censored_edge(game) is not None, "unknown"
    lacks_a_loop = not isinstance(graph, jax.core.Tracer) and self_loops_of(np.asarray(graph)) == "missing"
    return False, "missing" if lacks_a_loop else "unknown"


def _is_generator(arguments: tuple[object, ...], options: dict[str, object]) -> bool:
    return "rng" in options or any(isinstance(argument, np.random.Generator) for argument in arguments)
