"""A test of whether a game's graph follows from its losses, so that the losses that are seen are no fair sample.

It plays a few short runs, and compares pairs of rounds that have the same features and awake arms. In a fair game, an
edge and the loss that it reveals then change in the same direction as often as in opposite ones. There are two tests:

1. *Redrawn* pairs are one round drawn twice, with some random numbers of `round` and of the last `react` drawn again.
   They find a hidden price that is random, whatever else the edge and the loss owe to the state or the time.
2. *Successive* pairs are two rounds in a row, drawn with one key. They find a price that comes from a table or moves
   by itself. A trend or a slow cycle that the edge and the loss share must not count, so only an edge that jumps is
   compared, and with how the loss changed beyond what it did two rounds before. The same goes for effects of play, so
   only runs that keep to one arm count. All runs may read the same table, so together they have one vote on each pair.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

from sleepjax.compiler.tracing import current_code, hash_of_lowered
from sleepjax.problems.game.referee import draw_game_round, example_keys, fixed_graph, next_state, round_shapes
from sleepjax.protocol.arrays import take
from sleepjax.protocol.problem import Round
from sleepjax.protocol.validation import with_stable_types

if TYPE_CHECKING:
    from sleepjax.problems.game.game import Game

_ROUNDS = 1024
_RUNS, _FEWER_RUNS, _MANY_ARMS = 32, 20, 50  # A round takes time in proportion to the square of the arms.
_JUMP = 0.25  # the least change in an edge's probability that counts between successive rounds
_MOST_ROWS = 32  # of the graph that are tested, besides its loops
_ERRORS = 7  # standard errors. By Hoeffding's bound, a fair edge is that far out with a chance below 10^-10
_MOST_KEPT = 16
_programs: dict[str, Any] = {}  # by their code, so that a sweep over a game's fields compiles one


def _plain(key: Array) -> Array:
    return jax.random.wrap_key_data(key[:2], impl="threefry2x32")


def _derived(derive: Callable[..., Array], key: Array, argument: object) -> Array:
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
    """Two keys that differ in a half, a quarter, ... or 1/64 of their numbers, so that many features can stay put.

    In every seventh round they differ altogether, since `sj.rules.uniform` and the like read only a key's two words.
    """
    turn = (t % 7).astype(jnp.uint32)
    words = jax.random.key_data(key)
    other = jnp.where(turn == 6, jax.random.key_data(jax.random.fold_in(key, 2**31)), words)
    chance = jnp.where(turn == 6, 0, jnp.uint32(2**31) >> turn)
    pair = jnp.stack([jnp.append(words, jnp.uint32(0)), jnp.append(other, chance)])
    return jax.random.wrap_key_data(pair, impl=_PARTLY_REDRAWN)


def _all_redrawn(key: Array, t: Array) -> Array:
    return jax.random.split(key)


@current_code()
def censored_edge(game: "Game") -> tuple[int, int] | None:
    """Arms (i, j) such that whether i reveals j depends on j's loss, if any are found.

    A game that declares `censored = False` may mean its graphs and losses as two fixed sequences, so it is spared the
    test on successive rounds.
    """
    if round_shapes(game).graph is None or fixed_graph(game) is not None:
        return None
    try:
        lowered = jax.jit(partial(_scores, _some_redrawn)).lower(game)
    except (NotImplementedError, TypeError, ValueError):  # such as `jax.random.poisson`, which takes only plain keys
        lowered = jax.jit(partial(_scores, _all_redrawn)).lower(game)
    code = hash_of_lowered(lowered)
    if len(_programs) > _MOST_KEPT:
        _programs.clear()
    if (program := _programs.get(code)) is None or program.in_tree != lowered.in_tree:
        program = _programs[code] = lowered.compile({"xla_backend_optimization_level": 0})
    redrawn, successive = np.asarray(program(game))
    scores = np.maximum(redrawn, successive) if game.censored is None else redrawn
    if scores.max() <= _ERRORS:
        return None
    row, arm = np.unravel_index(scores.argmax(), scores.shape)
    sources = [*_tested_rows(scores.shape[1]), arm]
    return int(sources[row]), int(arm)


def _tested_rows(num_arms: int) -> np.ndarray:
    return np.linspace(0, num_arms - 1, min(num_arms, _MOST_ROWS)).round().astype(np.int32)


def _scores(two_keys: Callable[[Array, Array], Array], game: "Game") -> Array:
    """How far each edge goes with its loss, in standard errors: (2 tests, some rows of the graph and its loops, K)."""
    size = len(round_shapes(game).losses)
    seeds = jnp.arange(_FEWER_RUNS if size > _MANY_ARMS else _RUNS)

    def play(seed: Array, state: Any, t: Array) -> tuple[Round, Array, Any]:
        """A round, the action and the next state. Odd runs play at random, and even ones keep to a favourite arm."""
        keys = example_keys(seed, t)
        drawn = draw_game_round(game, state, keys)
        liking = jax.random.uniform(example_keys(seed, t * (seed % 2)).learner, drawn.losses.shape)
        awake = jnp.ones(len(liking), bool) if drawn.awake is None else drawn.awake
        action = jnp.where(awake.any(), jnp.where(awake, liking, -1).argmax(), -1).astype(jnp.int32)
        return drawn, action, next_state(game, state, drawn, action, keys)

    def first_state(seed: Array) -> Any:
        def after(state: Any) -> Any:
            return jax.eval_shape(play, seed, state, jnp.int32(1))[2]

        return with_stable_types(f"{type(game).__name__}'s state", game.start(example_keys(seed, 0).process), after)

    def compare(seed: Array, state: Any, t: Array) -> tuple[Any, _Changes, _Changes]:
        """The next state, and what changes within a redrawn and within a successive pair."""
        keys, next_keys = example_keys(seed, t), example_keys(seed, t + 1)
        drawn, action, later = play(seed, state, t)

        def next_round(react_key: Array, round_key: Array) -> Round:
            twin = next_state(game, state, drawn, action, keys._replace(process=react_key))
            return draw_game_round(game, twin, next_keys._replace(losses=round_key))

        # `react` is redrawn in every other round only, since it may move the features.
        react_keys = two_keys(keys.process, t)[jnp.stack([0, t % 2])]
        twins = jax.vmap(next_round)(react_keys, two_keys(next_keys.losses, t))
        successor = draw_game_round(game, later, keys._replace(t=t + 1))
        return later, _changes(take(twins, 0), take(twins, 1)), _changes(drawn, successor)

    def one_round(t: Array, carry: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
        states, earlier, total, count = carry
        states, redrawn, successive = jax.vmap(compare, (0, 0, None))(seeds, states, jnp.asarray(t, jnp.int32))
        signs = jnp.sign(redrawn.edges) * redrawn.losses[:, None]
        jumps = jnp.where(jnp.abs(successive.edges) >= _JUMP, jnp.sign(successive.edges), 0)
        starts_a_pair = t % 2 == 1  # Pairs that overlapped would not be independent.
        vote = jnp.where(starts_a_pair, jnp.sign((jumps * (successive.losses - earlier)[:, None])[::2].sum(0)), 0)
        total += jnp.stack([signs.sum(0), vote])
        count += jnp.stack([jnp.abs(signs).sum(0), jnp.abs(vote)])
        return states, jnp.where(starts_a_pair, successive.losses, earlier), total, count

    nothing = jnp.zeros((2, len(_tested_rows(size)) + 1, size), jnp.float32)
    start = jax.vmap(first_state)(seeds), jnp.zeros((len(seeds), size), jnp.float32), nothing, nothing
    _, _, total, count = lax.fori_loop(1, _ROUNDS + 1, one_round, start)
    return jnp.abs(total) / jnp.sqrt(jnp.maximum(count, 1))


class _Changes(NamedTuple):
    """From one round of a pair to the other.

    Attributes:
        edges: (tested rows + 1, K): in the edges' probabilities, with the loops last. It is 0 where the rounds cannot
            be compared: for a sleeping arm, and for all if the features or the awake arms differ.
        losses: (K,): the sign of the change in what is shown of each arm.
    """

    edges: Array
    losses: Array


def _changes(one: Round, other: Round) -> _Changes:
    def edges(drawn: Round) -> Array:
        graph = jnp.asarray(drawn.graph, jnp.float32)
        return jnp.concatenate([graph[_tested_rows(len(graph))], graph.diagonal()[None]])

    def shown(drawn: Round) -> Array:
        return drawn.losses if drawn.shown is None else drawn.shown

    comparable = jnp.ones(len(one.losses), bool) if one.awake is None else one.awake & (one.awake == other.awake).all()
    if one.features is not None:
        comparable &= (one.features == other.features).all()
    # Past the end of a table there may be NaN, which counts as no change.
    edge_changes = jnp.where(comparable[None], jnp.nan_to_num(edges(other) - edges(one)), 0)
    return _Changes(edge_changes, jnp.sign(jnp.nan_to_num(shown(other) - shown(one))))
