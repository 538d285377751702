"""The instances of a user's `Game`, and the referee that plays their rounds."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from sleepjax.compiler.primitives import materialize_always
from sleepjax.compiler.tracing import current_code
from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.problems.availability import RegionTable, listed_regions, region_of
from sleepjax.problems.edges import RoundGraph
from sleepjax.problems.referee import ArmReferee, RoundState, has_few_regions
from sleepjax.protocol.arrays import take
from sleepjax.protocol.keys import round_keys, streams_of
from sleepjax.protocol.learner import Analysis, Feedback, Needs, Problem, SelfLoops
from sleepjax.protocol.problem import Cause, Charge, Referee, Round, RoundKeys
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.validation import checked_array, checked_tree, describe_error, key_if_taken, with_stable_types

if TYPE_CHECKING:
    from sleepjax.problems.game.game import Game


@pytree
class GameInstance:
    """One draw of a `Game`. Its promises are read on the host, where its fields are still numbers."""

    drawn: "Game"
    analysis: Analysis | None
    binary: bool = static()
    bounded: bool = static()
    delay: int = static()
    censored: bool = static()  # the graph follows from the losses
    self_loops: SelfLoops = static()

    @staticmethod
    def of(game: "Game", analysis: Analysis | None, found_censored: bool, self_loops: SelfLoops) -> "GameInstance":
        promises = promises_of(game)
        censored = found_censored if game.censored is None else bool(game.censored)
        return GameInstance(game, analysis, *promises, censored, self_loops)

    def referee(self, needs: Needs, horizon: int) -> "GameReferee":
        return GameReferee(self, needs, horizon)


def has_own_outcome(game: "Game") -> bool:
    return callable(getattr(game, "outcome", None)) or has_own_actions(game)


def has_own_actions(game: "Game") -> bool:
    return callable(getattr(game, "idle", None))


def promises_of(game: "Game") -> tuple[bool, bool, int]:
    """Whether it is binary, whether it is bounded, and its delay."""
    for name in ("binary", "bounded", "delay", "censored"):
        if isinstance(getattr(game, name), jax.core.Tracer):
            raise InputError(f"{type(game).__name__}.{name} must be known beforehand: declare it with sj.static().")
    return bool(game.binary), bool(game.bounded or game.binary), check_count("delay", game.delay, low=0)


class GameMemory(NamedTuple):
    """A game's round is drawn only once, so its `Feedback` is kept."""

    state: Any
    feedback: Any
    table: RegionTable | None = None


def first_memory(
    game: "Game", referee: Referee, keys: RoundKeys, idle: Any, table: RegionTable | None = None
) -> GameMemory:
    """Before round 1: the game's state in the types that it keeps, and feedback of zeros on the action `idle`."""

    @jax.jit
    def after_a_round(state: Any) -> GameMemory:
        current = referee.draw_round(GameMemory(state, None, table), keys)
        return referee.remember(current, referee.charge(current, idle))

    what, first = f"{type(game).__name__}'s state", game.start(keys.process)
    state = with_stable_types(what, first, lambda one: after_a_round.eval_shape(one).state)
    blank = jax.tree.map(jnp.zeros_like, after_a_round.eval_shape(state).feedback)
    return GameMemory(state, dataclasses.replace(blank, action=idle), table)


class GameRoundState(RoundState):
    """A round that `Game.round` has drawn from `state`. With `own_only` its graph is replaced by bandit feedback."""

    def __init__(self, state: Any, drawn: Round, keys: RoundKeys, table: RegionTable | None, own_only: bool) -> None:
        size = len(drawn.losses)
        self.state, self.drawn, self.keys = state, drawn, keys
        self.losses, self.means, self.shown, self.features = drawn.losses, drawn.means, drawn.shown, drawn.features
        self.awake = jnp.ones(size, bool) if drawn.awake is None else drawn.awake
        self.region = jnp.int32(0) if drawn.awake is None else region_of(drawn.awake)
        self.table = None if table is None else table.look_up(self.awake)
        self.users_graph = drawn.graph
        self.graph = RoundGraph.of(None if own_only else drawn.graph, size, keys.edges)


class GameReferee(ArmReferee):
    def __init__(self, instance: GameInstance, needs: Needs, horizon: int) -> None:
        self.game = instance.drawn
        form = round_shapes(self.game)
        size = len(form.losses)
        told = fixed_graph(self.game) if needs.graph == "known" or needs.analysis else None
        # Where the graph follows from the losses, only the played arm's loss is a fair sample.
        is_unfair = instance.censored and form.graph is not None and told is None
        self.withheld = is_unfair and not (needs.censored or needs.all_losses)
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
            self_loops="certain" if form.graph is None or self.withheld else instance.self_loops,
            bounded=instance.bounded,
        )
        rule = _choose_comparator(self.game, form, problem)
        super().__init__(needs, problem, rule, self.game, watched=True, one_graph=told is not None)

    def start(self, keys: RoundKeys) -> GameMemory:
        return first_memory(self.game, self, keys, jnp.int32(-1), self.empty_table())

    def draw_round(self, memory: GameMemory, keys: RoundKeys) -> GameRoundState:
        drawn = draw_game_round(self.game, memory.state, keys)
        # Stored, so that no use of a loss works it out again and rounds it otherwise.
        drawn = dataclasses.replace(materialize_always(dataclasses.replace(drawn, graph=None)), graph=drawn.graph)
        return GameRoundState(memory.state, drawn, keys, memory.table, self.withheld)

    def remember(self, current: GameRoundState, charge: Charge) -> GameMemory:
        state = next_state(self.game, current.state, current.drawn, charge.action, current.keys)
        return GameMemory(state, self.reveal(current, charge.action, charge.loss), current.table)

    def feedback(self, memory: GameMemory, keys: RoundKeys, action: Array, loss: Array) -> Feedback:
        return memory.feedback

    def round(self, current: RoundState) -> Round:
        assert isinstance(current, GameRoundState)
        return dataclasses.replace(current.drawn, awake=current.awake)

    def _faults_of(self, current: RoundState, action: Array) -> dict[Cause, Array]:
        faults = super()._faults_of(current, action)
        if self.withheld:
            faults[Cause.NO_FAIR_SAMPLE] = (action >= 0) & (take(take(current.users_graph, action), action) < 1)
        return faults


def _choose_comparator(game: "Game", form: Round, problem: Problem) -> str:
    available = {"mean": form.means is not None, "region": problem.num_regions is not None, "arm": True}
    if game.comparator is not None:
        possible = [rule for rule, is_possible in available.items() if is_possible]
        check_choice(f"{type(game).__name__}'s comparator", game.comparator, possible)
        return game.comparator
    if available["mean"]:
        return "mean"
    return "region" if has_few_regions(problem.num_regions, problem.horizon) else "arm"


@current_code()
def round_shapes(game: "Game") -> Round:
    """The shapes and types of the game's rounds."""

    def first_round() -> Round:
        keys = example_keys()
        return draw_game_round(game, game.start(keys.process), keys)

    with tracing_explained(game):
        return jax.eval_shape(first_round)


@contextlib.contextmanager
def tracing_explained(game: "Game") -> Iterator[None]:
    """Say where a game's code fails, and what to do. JAX refuses a traced shape with a plain `TypeError`."""
    try:
        yield
    except (TypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"{type(game).__name__} fails under jit: {describe_error(error, game)}. If a traced value is the cause, "
            "declare a field that decides a shape or an `if` with sj.static(), and branch on anything else with "
            "jnp.where."
        ) from error


def next_state(game: "Game", state: Any, drawn: Round, action: Array, keys: RoundKeys) -> Any:
    more = key_if_taken(game.react, keys.process)
    return game.react(state, drawn, action, **more)


def example_keys(seed: Array | int = 0, t: Array | int = 0) -> RoundKeys:
    """Keys with which to try a game outside any run."""
    return round_keys(streams_of(seed), jnp.asarray(t, jnp.int32))


def declared_arms(game: "Game") -> int | None:
    declared = getattr(game, "num_arms", None)
    return declared if isinstance(declared, int) else None


def draw_game_round(game: "Game", state: Any, keys: RoundKeys) -> Round:
    return checked_round(game, game.round(state, keys.losses, keys.t))


def checked_round(game: "Game", drawn: Round) -> Round:
    """The game's round, if its parts fit together, with all numbers in float32."""
    name = type(game).__name__
    if not isinstance(drawn, Round):
        raise InputError(f"{name}.round must return an sj.Round, not {drawn!r:.60}.")
    size = declared_arms(game)
    if drawn.losses is None and not has_own_outcome(game):
        raise InputError(f"{name}'s rounds need losses, unless it defines outcome(round, action).")
    for field in ("losses", "means", "awake"):
        if (by_arm := getattr(drawn, field)) is not None:
            size = check_count(
                f"The number of {name}'s arms", len(checked_array(f"{name}'s {field}", by_arm, "numbers", (size,)))
            )
            break

    def part(field: str, kind: str, *shapes: tuple[int | None, ...]) -> Array | None:
        if (value := getattr(drawn, field)) is None:
            return None
        array = checked_array(f"{name}'s {field}", value, kind, *shapes)
        return array if field in ("awake", "graph") and array.dtype == bool else array.astype(jnp.float32)

    def as_array(leaf: object) -> Array:
        return leaf if isinstance(leaf, jax.Array) else checked_tree(f"{name}'s info", leaf)

    return Round(
        losses=part("losses", "numbers", (size,)),
        means=part("means", "numbers", (size,)),
        features=part("features", "numbers", (None,), (size, None)),
        awake=part("awake", "booleans", (size,)),
        graph=part("graph", "numbers", (size, size)),
        shown=part("shown", "numbers", (size,)),
        info=jax.tree.map(as_array, drawn.info),
    )


@current_code()
def fixed_graph(game: "Game") -> Array | None:
    """The game's graph, if it depends on no state, key or time. Nothing else of the round is computed."""

    def graph_in(state: Any, keys: RoundKeys) -> Array:
        drawn = draw_game_round(game, state, keys)
        return jnp.eye(len(drawn.losses), dtype=bool) if drawn.graph is None else drawn.graph

    keys = jax.eval_shape(example_keys)
    traced = jax.make_jaxpr(graph_in)(jax.eval_shape(lambda key: game.start(key), keys.process), keys)
    jaxpr, inputs_read = dce_jaxpr(traced.jaxpr, [True])
    return None if any(inputs_read) else jnp.asarray(jax.core.eval_jaxpr(jaxpr, traced.consts)[0])
