"""`check_environment`: whether a game, a loss process or a graph process keeps the protocol, in words."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sleepjax.checks.purity import impurities
from sleepjax.checks.report import RUNS, Report, default_horizon, jit_unoptimised
from sleepjax.compiler.tracing import current_code
from sleepjax.engine.arguments import check_horizon
from sleepjax.engine.ledger import NO_FAULT, cause_of, fault_error
from sleepjax.engine.run import Carry, Run
from sleepjax.errors import InputError
from sleepjax.problems.bandit.environment import Environment
from sleepjax.problems.bandit.losses import Losses
from sleepjax.problems.base import Drawable
from sleepjax.problems.edges import GraphProcess
from sleepjax.problems.game.censoring import censored_edge
from sleepjax.problems.game.game import Game
from sleepjax.problems.game.outcomes import OutcomeInstance
from sleepjax.problems.game.referee import checked_round, has_own_actions, has_own_outcome
from sleepjax.protocol.arrays import arms
from sleepjax.protocol.axes import find_axes
from sleepjax.protocol.keys import key_words, streams_of
from sleepjax.protocol.learner import Needs, Obs, Problem, is_built_in
from sleepjax.protocol.problem import Cause, Instance
from sleepjax.protocol.pytrees import PyTree, pytree
from sleepjax.protocol.validation import describe_error, key_if_taken

_STANDARD_ERRORS = 6  # by which an arm's average loss may miss its stated mean
_FEWEST_ROUNDS = 200  # in which an arm must be awake, for its mean to be judged


@pytree
class _RandomPlay:
    """Plays an awake arm at random. Of a game's own actions it knows only the idle one."""

    label, needs = "Random play", Needs(delay=True, censored=True)

    def init(self, problem: Problem) -> PyTree:
        return problem.idle

    def step(self, idle: PyTree, obs: Obs) -> tuple[PyTree, PyTree]:
        if idle is not None:
            return idle, idle
        return None, jnp.where(obs.awake, jax.random.uniform(obs.key, obs.awake.shape), -1).argmax()


def check_environment(env: Drawable | Losses, *, horizon: int | None = None, raises: bool = True) -> Report:
    """Play a `Game`, an environment or a `Losses` at random for a few short runs, and say what is wrong with it.

    Its methods must be pure and work under `jit` and `vmap`. Its state must keep its shapes and types, its rounds must
    be finite and fit together, `bounded` and `binary` must hold, and losses must average to the means that it states.
    A game whose graph follows from its losses must declare that it is `censored`. A game with actions of its own is
    played with its idle one, so try it with `check_learner` too.

    Args:
        horizon: by default 300 rounds, or as many as it can supply.
        raises: raise the report as an `InputError` if there are problems. Otherwise it is returned, and is false.

    >>> import sleepjax as sj
    >>> check_environment(sj.Environment(sj.Bernoulli([0.3, 0.6])))
    Environment passes check_environment.
    """
    if isinstance(env, type) or not (hasattr(env, "make_instance") or isinstance(env, Losses)):
        raise InputError(f"env must be an sj.Game, an environment or an sj.Losses, not {env!r:.60}.")
    if axis := next(find_axes(env), None):
        raise InputError(f"The environment is swept over {axis.name!r}: give it one value.")
    horizon = None if horizon is None else check_horizon(horizon)
    return Report("check_environment", type(env).__name__, tuple(_problems(env, horizon))).raised(raises)


@current_code()
def _problems(env: Drawable | Losses, horizon: int | None) -> list[str]:
    problems: list[str] = []
    stage = "when it is drawn"
    parts: list[object] = [env]
    try:
        env = Environment(env) if isinstance(env, Losses) else env
        env.forget_user_code()
        instance, again = (env.make_instance(key_words(0), 0, False) for _ in range(2))
        if not all(map(partial(np.array_equal, equal_nan=True), jax.tree.leaves(instance), jax.tree.leaves(again))):
            problems.append("It is impure: the same draw differs from call to call. Use only draw's own generator.")
        parts = [part for part in vars(instance).values() if isinstance(part, Game | Losses | GraphProcess)]
        stage = "under jit"
        play = partial(_play, horizon=horizon or default_horizon(instance))
        jax.eval_shape(play, instance, 0)
        for part in parts:
            if not is_built_in(part):
                problems += impurities(part, "environment", _call_each_method, jax.random.key(0), 1)
        stage = "under vmap"
        faults, counts, misses = jit_unoptimised(jax.vmap(play, (None, 0)))(instance, np.arange(RUNS))
        problems += [one for part in parts if isinstance(part, Game) for one in _undeclared_censoring(part)]
    except InputError as error:
        return [*problems, str(error)]
    except Exception as error:
        return [*problems, f"It fails {stage}: {describe_error(error, *parts)}"]
    if faults.min() != NO_FAULT:
        return [*problems, _describe_fault(faults.min(), env)]
    return problems + _missed_means(counts.sum((0, 1)), np.concatenate(misses).astype(float))


def _describe_fault(fault: int, env: Drawable) -> str:
    if isinstance(env, Game) and has_own_actions(env):
        return f"{fault_error(fault, 'Its idle action')} If the game forbids that action, say so with Outcome(valid=)."
    return str(fault_error(fault, _RandomPlay.label))


def _call_each_method(call: Callable[..., PyTree], part: Game | Losses | GraphProcess, key: Array, t: Array) -> object:
    if isinstance(part, GraphProcess):
        return call("probabilities", key=key, t=t)
    state = call("start", key=key)
    if isinstance(part, Game):
        drawn = call("round", state=state, key=key, t=t)
        more = key_if_taken(part.react, key)
        if not has_own_outcome(part):
            return drawn, call("react", state=state, round=drawn, action=jnp.int32(0), **more)
        referee = OutcomeInstance.of(part).referee(_RandomPlay.needs, 1)
        played = {"round": referee.completed(checked_round(part, drawn)), "action": referee.idle}
        idle = call("idle") if has_own_actions(part) else None
        return drawn, idle, call("outcome", **played), call("react", state=state, **played, **more)
    state = call("advance", state=state, key=key, t=t)
    means = jnp.asarray(call("expected", state=state, t=t, region=jnp.int32(0)))
    return call("sample", means=means, key=key, arms=arms(len(means)))


def _play(instance: Instance, key: Array, horizon: int) -> tuple[Array, Array, Array]:
    """One run's first fault, and in each round who was awake and by how much their losses missed their means."""
    run = Run(_RandomPlay(), instance, streams_of(key), horizon, ())

    def one_round(carry: Carry, t: Array) -> tuple[Carry, PyTree]:
        drawn = run.referee.round(run.observe(carry.past, t)[0])
        misses = 0 if drawn.means is None or drawn.losses is None else drawn.losses - drawn.means
        ledger = carry.ledger
        carry = run.play(t, carry)
        # Only a learner can know which actions a game allows.
        fault = jnp.where(cause_of(carry.ledger.fault) == Cause.INVALID, jnp.uint32(NO_FAULT), carry.ledger.fault)
        return carry._replace(ledger=ledger), (fault, drawn.awake, jnp.where(drawn.awake, misses, 0.0))

    _, (faults, awake, misses) = lax.scan(one_round, run.first, jnp.arange(1, horizon + 1, dtype=jnp.int32))
    return faults.min(), awake, misses


def _undeclared_censoring(game: Game) -> list[str]:
    if game.censored or has_own_outcome(game) or (edge := censored_edge(game)) is None:
        return []
    return [
        f"Its graph follows from its losses: whether arm {edge[0]} reveals arm {edge[1]} depends on that arm's loss, "
        "so what is seen is not a fair sample. Declare `censored = True`, or make the graph independent of them."
    ]


def _missed_means(counts: np.ndarray, misses: np.ndarray) -> list[str]:
    """A sentence on the first arm whose losses do not average to its stated means, if there is one."""
    # A rare loss may not have come up at all, so a few times the largest miss is allowed too.
    allowed = _STANDARD_ERRORS * np.sqrt((misses**2).sum(0)) + _STANDARD_ERRORS * max(1, np.abs(misses).max(initial=0))
    for arm in np.flatnonzero((np.abs(misses.sum(0)) > allowed) & (counts >= _FEWEST_ROUNDS))[:1]:
        miss = misses[:, arm].sum() / counts[arm]
        side = "above" if miss > 0 else "below"
        return [f"Arm {arm}'s losses lie {abs(miss):.2g} {side} its stated means on average, so regret would be wrong."]
    return []
