"""The rounds of a user's `Game`."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sleepjax.compiler.primitives import materialize_always
from sleepjax.compiler.tracing import current_code, inputs_read
from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.problems.availability import listed_regions, region_of
from sleepjax.problems.edges import edges_of
from sleepjax.problems.referee import ArmReferee, RoundState, has_few_regions
from sleepjax.problems.region_table import RegionTable
from sleepjax.protocol.arrays import take
from sleepjax.protocol.keys import round_keys, streams_of
from sleepjax.protocol.learner import Analysis, Feedback, Needs, Problem
from sleepjax.protocol.problem import Cause, Charge, Round, RoundKeys
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.validation import checked, describe_error, with_stable_types


@pytree
class GameInstance:
    """One draw of a `Game`. Its promises are read on the host, where its fields are still numbers."""

    drawn: Any
    analysis: Analysis | None
    binary: bool = static()
    bounded: bool = static()
    delay: int = static()
    censored: bool = static()  # the graph follows from the losses

    @staticmethod
    def of(game: Any, analysis: Analysis | None, found_censored: Callable[[], bool]) -> "GameInstance":
        for name in ("binary", "bounded", "delay", "censored"):
            if isinstance(getattr(game, name), jax.core.Tracer):
                raise InputError(f"{type(game).__name__}.{name} must be known beforehand: declare it with sj.static().")
        delay = check_count("delay", game.delay, low=0)
        censored = found_censored() if game.censored is None else bool(game.censored)
        return GameInstance(game, analysis, bool(game.binary), bool(game.bounded or game.binary), delay, censored)

    def referee(self, needs: Needs, horizon: int) -> "GameReferee":
        return GameReferee(self, needs, horizon)


class GameMemory(NamedTuple):
    """A game's round is drawn only once, so its feedback is kept."""

    state: Any
    feedback: Feedback
    table: RegionTable | None


class GameRoundState(RoundState):
    def __init__(self, state: Any, drawn: Round, keys: RoundKeys, table: RegionTable | None, own_only: bool) -> None:
        self.state, self.drawn, self.keys, self.chances, size = state, drawn, keys, drawn.graph, len(drawn.losses)
        self.losses, self.means, self.shown, self.features = drawn.losses, drawn.means, drawn.shown, drawn.features
        self.awake = jnp.ones(size, bool) if drawn.awake is None else drawn.awake
        self.region = jnp.int32(0) if drawn.awake is None else region_of(drawn.awake)
        self.table = table and table.look_up(self.awake)
        self.edges = edges_of(None if own_only else drawn.graph, None, size, keys.edges, None)


class GameReferee(ArmReferee):
    def __init__(self, instance: GameInstance, needs: Needs, horizon: int) -> None:
        self.drawn, keys = instance.drawn, start_clock()
        form = _form_of(self.drawn, keys)
        size = len(form.losses)
        told = fixed_graph(self.drawn, keys) if needs.graph == "known" or needs.analysis else None
        if not needs.abstention and (needs.graph == "known" or needs.analysis) and told is None:
            raise InputError("it must be told one graph beforehand, but this one changes from round to round.")
        if not needs.abstention and needs.analysis and instance.analysis is None:
            raise InputError("it needs the graph's analysis: pass game.draw(key, index), and not the game itself.")
        # Where the graph follows from the losses, only the played arm's loss is a fair sample.
        self.withheld = (
            instance.censored and form.graph is not None and told is None and not (needs.censored or needs.all_losses)
        )
        problem = Problem(
            num_arms=size,
            horizon=horizon,
            num_regions=1 if form.awake is None else listed_regions(size),
            binary=instance.binary,
            all_awake=form.awake is None,
            graph=told.astype(jnp.float32) if told is not None and needs.graph == "known" else None,
            analysis=instance.analysis if needs.analysis else None,
            feature_shape=None if form.features is None else form.features.shape,
            delay=instance.delay,
            own_only=self.withheld or (form.graph is None and not needs.all_losses),
            self_loops="certain" if form.graph is None or self.withheld else "unknown",
        )
        rule = _choose_comparator(self.drawn, form, problem)
        super().__init__(needs, problem, rule, self.drawn, instance.bounded, watched=True)

    def start(self, keys: RoundKeys) -> GameMemory:
        state, table = self.drawn.start(keys.process), self.empty_table()

        @jax.jit
        def after_a_round(state: Any) -> GameMemory:
            current = GameRoundState(state, draw_game_round(self.drawn, state, keys), keys, table, self.withheld)
            return self.remember(current, self.charge(current, jnp.int32(0)))

        state = with_stable_types(
            f"{type(self.drawn).__name__}'s state", state, lambda one: after_a_round.eval_shape(one).state
        )
        nothing = jax.tree.map(jnp.zeros_like, after_a_round.eval_shape(state).feedback)
        return GameMemory(state, dataclasses.replace(nothing, action=jnp.int32(-1)), table)

    def draw_round(self, memory: GameMemory, keys: RoundKeys) -> GameRoundState:
        drawn = draw_game_round(self.drawn, memory.state, keys)
        # Stored, so that no use of a loss works it out again and rounds it otherwise.
        drawn = dataclasses.replace(materialize_always(dataclasses.replace(drawn, graph=None)), graph=drawn.graph)
        return GameRoundState(memory.state, drawn, keys, memory.table, self.withheld)

    def remember(self, current: GameRoundState, charge: Charge) -> GameMemory:
        state = next_state(self.drawn, current.state, current.drawn, charge.action, current.keys)
        return GameMemory(state, self.reveal(current, charge.action, charge.loss), current.table)

    def feedback(self, memory: GameMemory, keys: RoundKeys, action: Array, loss: Array) -> Feedback:
        return memory.feedback

    def round(self, current: Any) -> Round:
        return dataclasses.replace(current.drawn, awake=current.awake)

    def _faults_of(self, current: RoundState, action: Array) -> dict[Cause, Any]:
        faults = super()._faults_of(current, action)
        if self.withheld:
            faults[Cause.NO_FAIR_SAMPLE] = (action >= 0) & (take(take(current.chances, action), action) < 1)
        return faults


def _choose_comparator(game: Any, form: Round, problem: Problem) -> str:
    possible = ["mean"] * (form.means is not None) + ["region"] * (problem.num_regions is not None) + ["arm"]
    if game.comparator is not None:
        check_choice(f"{type(game).__name__}'s comparator", game.comparator, possible)
        return game.comparator
    return "arm" if form.means is None and not has_few_regions(problem.num_regions, problem.horizon) else possible[0]


def _form_of(game: Any, keys: RoundKeys) -> Round:
    """The shapes of the game's rounds."""
    try:
        return jax.eval_shape(lambda: draw_game_round(game, game.start(keys.process), keys))
    except (TypeError, jax.errors.JAXIndexError) as error:
        if "trace" not in str(error).lower():
            raise
        raise InputError(
            f"{type(game).__name__} fails under jit: {describe_error(error, game)}. Declare a field that decides a "
            "shape or an `if` with sj.static(), and branch on anything else with jnp.where."
        ) from error


def next_state(game: Any, state: Any, drawn: Round, action: Array, keys: RoundKeys) -> Any:
    return game.react(state, drawn, action, **{"key": keys.process} if takes_key(game) else {})


def takes_key(game: Any) -> bool:
    return "key" in inspect.signature(game.react).parameters


def start_clock() -> RoundKeys:
    return round_keys(streams_of(0), jnp.int32(0))


def draw_game_round(game: Any, state: Any, keys: RoundKeys) -> Round:
    """The game's round, if its parts fit together, with all numbers in float32."""
    name, drawn = type(game).__name__, game.round(state, keys.losses, keys.t)
    if not isinstance(drawn, Round):
        raise InputError(f"{name}.round must return an sj.Round, not {drawn!r:.60}.")
    declared = getattr(game, "num_arms", None)
    losses = checked(f"{name}'s losses", drawn.losses, "numbers", (declared if isinstance(declared, int) else None,))
    size = check_count(f"The number of {name}'s arms", len(losses))

    def part(field: str, kind: str, *shapes: tuple[Any, ...]) -> Array | None:
        if (value := getattr(drawn, field)) is None:
            return None
        array = checked(f"{name}'s {field}", value, kind, *shapes)
        return array if field in ("awake", "graph") and array.dtype == bool else array.astype(jnp.float32)

    return Round(
        losses=losses.astype(jnp.float32),
        means=part("means", "numbers", (size,)),
        features=part("features", "numbers", (None,), (size, None)),
        awake=part("awake", "booleans", (size,)),
        graph=part("graph", "numbers", (size, size)),
        shown=part("shown", "numbers", (size,)),
    )


@current_code()
def fixed_graph(game: Any, keys: RoundKeys) -> Array | None:
    """The game's graph, if it is the same in every round."""

    def graph_in(moment: tuple[Any, RoundKeys]) -> Array:
        drawn = draw_game_round(game, *moment)
        return jnp.eye(len(drawn.losses), dtype=bool) if drawn.graph is None else drawn.graph

    moment = game.start(keys.process), keys
    return None if any(jax.tree.leaves(inputs_read(graph_in, moment))) else graph_in(moment)
