"""A test of whether a game's graph follows from its losses, so that the losses that are seen are no fair sample.

Each round is drawn twice from the same state, the second time with some of its random numbers drawn again. Only pairs
with the same features and awake arms count. In a fair game, an edge and the loss that it reveals then change in the
same direction as often as in opposite ones, whatever both owe to the features, the state or the time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

from sleepjax.compiler.tracing import current_code, inputs_read
from sleepjax.engine.traced import hash_of_lowered
from sleepjax.problems.game.referee import draw_game_round, example_keys, next_state
from sleepjax.protocol.keys import round_keys, streams_of
from sleepjax.protocol.problem import Round, RoundKeys
from sleepjax.protocol.validation import with_stable_types

_RUNS, _ROUNDS = 64, 256
_MOST_ROWS = 32  # of the graph that are tested, besides its loops
_ERRORS = 7  # standard errors. By Hoeffding's bound, a fair edge is that far out with a chance below 10^-10
_MOST_KEPT = 16
_programs: dict[str, Any] = {}  # by their code, so that a sweep over a game's fields compiles one


def _plain(key: Array) -> Array:
    return jax.random.wrap_key_data(key[:2], impl="threefry2x32")


def _derived(derive: Callable[..., Array], key: Array, argument: Any) -> Array:
    words = jax.random.key_data(derive(_plain(key), argument))
    return jnp.concatenate([words, jnp.broadcast_to(key[2], (*words.shape[:-1], 1))], -1)


def _partly_redrawn_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    first, second, chance = jax.random.bits(_plain(key), (3, *shape), f"uint{max(width, 32)}")
    return jnp.where(chance.astype(jnp.uint32) < key[2], second, first).astype(f"uint{width}")


# A key's third word, over 2^32, is the chance that each of its random numbers is drawn again.
_PARTLY_REDRAWN = define_prng_impl(
    key_shape=(3,),
    seed=lambda seed: jnp.array([0, seed, 0], jnp.uint32),
    split=partial(_derived, jax.random.split),
    fold_in=partial(_derived, jax.random.fold_in),
    random_bits=_partly_redrawn_bits,
    name="partly_redrawn",
)


def _some_redrawn(key: Array, t: Array) -> Array:
    """Two keys that differ in a half, a quarter, ... or 1/64 of their numbers, so that many features can stay put."""
    chance = jnp.uint32(2**31) >> (t % 6).astype(jnp.uint32)
    words = jax.random.key_data(key)
    return jax.random.wrap_key_data(
        jnp.stack([jnp.append(words, one * chance) for one in (0, 1)]), impl=_PARTLY_REDRAWN
    )


def _all_redrawn(key: Array, t: Array) -> Array:
    return jax.random.split(key)


@current_code()
def censored_edge(game: Any) -> tuple[int, int] | None:
    """Arms (i, j) such that whether i reveals j depends on j's loss, if any are found in a few short runs."""
    if not _has_random_graph(game):
        return None
    try:
        lowered = jax.jit(partial(_scores, _some_redrawn)).lower(game)
    except (NotImplementedError, TypeError, ValueError):  # such as `jax.random.poisson`, which takes only plain keys
        lowered = jax.jit(partial(_scores, _all_redrawn)).lower(game)
    text = hash_of_lowered(lowered)
    if len(_programs) > _MOST_KEPT:
        _programs.clear()
    if (program := _programs.get(text)) is None or program.in_tree != lowered.in_tree:
        program = _programs[text] = lowered.compile({"xla_backend_optimization_level": 0})
    scores = np.asarray(program(game))
    row, arm = np.unravel_index(scores.argmax(), scores.shape)
    return (int([*_rows(scores.shape[1]), arm][row]), int(arm)) if scores.max() > _ERRORS else None


def _has_random_graph(game: Any) -> bool:
    def graph_of(key: Array) -> Array | None:
        keys = example_keys()
        return draw_game_round(game, game.start(keys.process), keys._replace(losses=key)).graph

    try:
        return bool(inputs_read(graph_of, jax.eval_shape(example_keys).losses))
    except Exception:  # The referee meets the same fault, and explains it.
        return False


def _rows(num_arms: int) -> np.ndarray:
    return np.linspace(0, num_arms - 1, min(num_arms, _MOST_ROWS)).round().astype(np.int32)


def _scores(two_keys: Callable[[Array, Array], Array], game: Any) -> Array:
    """For some rows of the graph and then its loops, how far each edge goes with its loss, in standard errors."""

    def play(state: Any, keys: RoundKeys) -> Any:
        drawn = draw_game_round(game, state, keys)
        chances = jax.random.uniform(keys.learner, drawn.losses.shape)
        awake = jnp.ones(len(chances), bool) if drawn.awake is None else drawn.awake
        action = jnp.where(awake.any(), jnp.where(awake, chances, -1).argmax(), -1).astype(jnp.int32)
        return next_state(game, state, drawn, action, keys)

    def agreement(state: Any, keys: RoundKeys) -> Array:
        pair = two_keys(keys.losses, keys.t)
        return _agreement(jax.vmap(lambda key: draw_game_round(game, state, keys._replace(losses=key)))(pair))

    def run(seed: Array) -> tuple[Array, Array]:
        keys = partial(round_keys, streams_of(seed))
        start = keys(jnp.int32(0))
        state = with_stable_types(
            f"{type(game).__name__}'s state", game.start(start.process), lambda one: jax.eval_shape(play, one, start)
        )
        nothing = jnp.zeros_like(jax.eval_shape(agreement, state, start))

        def one_round(t: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            state, total, count = carry
            signs = agreement(state, now := keys(jnp.asarray(t, jnp.int32)))
            return play(state, now), total + signs, count + jnp.abs(signs)

        return lax.fori_loop(1, _ROUNDS + 1, one_round, (state, nothing, nothing))[1:]

    total, count = (part.sum(0) for part in jax.vmap(run)(jnp.arange(_RUNS)))
    return jnp.abs(total) / jnp.sqrt(jnp.maximum(count, 1))


def _agreement(pair: Round) -> Array:
    """1 where an edge and its loss change in the same direction between two rounds, and -1 in opposite ones."""

    def change(both: Array) -> Array:
        return (both[1] > both[0]).astype(jnp.int32) - (both[1] < both[0])

    edges = jnp.concatenate([pair.graph[:, _rows(pair.losses.shape[1])], jnp.diagonal(pair.graph, 0, 1, 2)[:, None]], 1)
    signs = change(edges) * change(pair.losses if pair.shown is None else pair.shown)[None]
    for told in jax.tree.leaves([pair.features, pair.awake]):
        signs *= (told[0] == told[1]).all()
    return signs if pair.awake is None else signs * pair.awake[0][None]
