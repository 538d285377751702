"""`check_learner`: whether a learner keeps the protocol, in words."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sleepjax.checks.nan_choices import with_nans_forced
from sleepjax.checks.purity import impurities
from sleepjax.checks.report import RUNS, Report, default_horizon, jit_unoptimised
from sleepjax.compiler.tracing import current_code
from sleepjax.engine.arguments import as_arrays, check_horizon, check_learner_form
from sleepjax.engine.ledger import NO_FAULT, fault_error, turned_non_finite
from sleepjax.engine.match import PairingError
from sleepjax.engine.run import Carry, Run
from sleepjax.errors import InputError
from sleepjax.experts.hyperplanes import Hyperplanes
from sleepjax.graphs.families import Ring, Stochastic
from sleepjax.io.dataset import Dataset
from sleepjax.problems.abstention.environment import Abstention
from sleepjax.problems.availability import AwakeSets
from sleepjax.problems.bandit.changing import RandomWalk
from sleepjax.problems.bandit.environment import Environment
from sleepjax.problems.bandit.losses import Bernoulli, Gaussian
from sleepjax.problems.base import Drawable
from sleepjax.problems.contextual import Linear
from sleepjax.protocol.axes import find_axes
from sleepjax.protocol.keys import streams_of
from sleepjax.protocol.learner import AnyLearner, Obs, Problem, label_of, needs_of
from sleepjax.protocol.problem import Instance
from sleepjax.protocol.pytrees import PyTree
from sleepjax.protocol.validation import describe_error, key_if_taken


def check_learner(
    learner: AnyLearner, env: Drawable | None = None, *, horizon: int | None = None, raises: bool = True
) -> Report:
    """Try a learner on a few short runs, and say in words what is wrong with it.

    It must be a registered pytree whose `init` and `step` are pure and work under `jit` and `vmap`. Its state must keep
    its shapes and types, gain no NaN and be left with no new infinity. Its action must be an awake arm, or valid in a
    game with actions of its own, and must not rest on a NaN. Whether it learns is not checked, nor are rounds past
    `horizon`.

    Args:
        env: by default, those of a bandit, sleeping arms on a graph, abstention and contexts that meet its needs.
            A given one that does not meet them raises `InputError`.
        horizon: by default 300 rounds, or as many as the environment can supply.
        raises: raise the report as an `InputError` if there are problems. Otherwise it is returned, and is false.

    >>> import sleepjax as sj
    >>> check_learner(sj.UCB(), sj.Environment(sj.Bernoulli([0.3, 0.6])))
    UCB passes check_learner.
    Checked on the given environment.
    """
    if env is not None and not hasattr(env, "make_instance"):
        hint = " Call it, and pass what it makes." if callable(env) else ""
        raise InputError(f"env must be an environment or an sj.Game, not {env!r:.60}.{hint}")
    if axis := next(find_axes(learner), None):
        raise InputError(f"{label_of(learner)} is swept over {axis.name!r}: give it one value.")
    return _report(learner, env, None if horizon is None else check_horizon(horizon)).raised(raises)


def _report(learner: AnyLearner, env: Drawable | None, rounds: int | None) -> Report:
    label = learner.__name__ if isinstance(learner, type) else label_of(learner)
    try:
        check_learner_form(learner)
        learner = as_arrays(learner)
    except InputError as error:
        return Report("check_learner", label, (str(error),))
    needs = needs_of(learner)
    envs = _default_environments(needs.bounded, needs.features) if env is None else {"the given environment": env}
    checked, refused = [], []
    places: dict[str, list[str]] = {}  # for each problem, the environments that show it
    for name, one in envs.items():
        instance = one.draw(analyse=needs.analysis)
        try:
            found = _problems(learner, instance, rounds or default_horizon(instance))
        except PairingError as error:
            if env is not None:
                raise
            refused.append(f"{name}: {error.__context__}")
            continue
        checked.append(name)
        for problem in found:
            places.setdefault(problem, []).append(name)
    problems = [text if where == checked else f"{text} (On {' and '.join(where)}.)" for text, where in places.items()]
    if not checked:
        problems.append("None of the built-in environments meets its needs. Pass one that does as env.")
    return Report("check_learner", label, tuple(problems), tuple(checked), tuple(refused))


@functools.cache
def _default_environments(bounded: bool, features_needed: bool) -> dict[str, Drawable]:
    means = [0.5, 0.7, 0.2, 0.9, 0.4]
    features = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    sets = AwakeSets([[0, 1, 2, 3, 4], [0, 1, 3], [2, 4], [3], []])
    contexts = {"contexts": Environment(Linear(5, 3)), "contexts on a graph": Environment(Linear(5, 3), Ring(), sets)}
    losses = RandomWalk(5) if bounded else Gaussian(means, 0.3)
    data = Dataset(features, features.sum(1) > 0.3)
    return {
        "a bandit": Environment(Bernoulli(means)),
        "sleeping arms on a random graph": Environment(losses, Stochastic(Ring(), 0.7), sets, comparator="mean"),
        "abstention": Abstention(data, 0.3, Hyperplanes(4, rings=3)),
    } | (contexts if features_needed else {})


@current_code()
def _problems(learner: AnyLearner, instance: Instance, horizon: int) -> list[str]:
    def first_round(learner: AnyLearner, instance: Instance) -> tuple[Problem, Obs]:
        run = Run(learner, instance, streams_of(0), horizon, ["action"])
        run.offered()
        if run.can_recommend:
            run.recommendation(run.first_state)
        return run.referee.problem, run.observe(run.first.past, jnp.int32(1))[1]

    def use(call: Callable[..., object], learner: AnyLearner, problem: Problem, obs: Obs) -> object:
        state = call("init", problem=problem)
        more = key_if_taken(getattr(learner, "recommend", None), obs.key)
        questions = {"done": {}, "recommend": more}
        answers = [
            call(name, state=state, **questions[name]) for name in questions if callable(getattr(learner, name, None))
        ]
        return answers, call("step", state=state, obs=obs)

    problems: list[str] = []
    transform = "jit"
    try:
        problems += impurities(learner, "learner", use, *jax.eval_shape(first_round, learner, instance))
        transform = "vmap"
        play = jit_unoptimised(jax.vmap(functools.partial(_play, horizon=horizon), (0, None, 0, None)))
        copies = jax.tree.map(lambda leaf: np.stack([leaf] * RUNS), learner)  # as when its settings are swept
        fault, actions, non_finite = play(copies, instance, np.arange(RUNS), False)
        _, repeated_actions, _ = play(copies, instance, np.arange(RUNS), False)
        _, forced_actions, _ = play(copies, instance, np.arange(RUNS), True)
    except PairingError:
        raise
    except InputError as error:
        return [*problems, str(error)]
    except Exception as error:
        return [*problems, f"It fails under {transform}: {describe_error(error, learner)}"]
    for name, rounds in non_finite.items():
        if rounds.any():
            problems.append(f"Its {name} is not finite (NaN, or a lasting infinity) in round {_earliest(rounds)}.")
    if _differ(actions, repeated_actions).any():
        problems.append("It is impure: the same keys give different actions. Draw from obs.key, with no callback.")
    elif _differ(actions, forced_actions).any():
        problems.append(
            f"Its action rests on a NaN in round {_earliest(_differ(actions, forced_actions))}. Look for 0 / 0, or for "
            "weights that have all vanished or overflowed; sj.rules has exponential weights that do neither."
        )
    if fault.min() != NO_FAULT and not any(rounds.any() for rounds in non_finite.values()):
        problems.append(str(fault_error(fault.min(), "It")))
    return problems


def _differ(actions: Array, others: Array) -> np.ndarray:
    """(run, round): where two sets of actions, each a vector of numbers, are not the same."""
    return ~np.isclose(actions, others, rtol=0, atol=0, equal_nan=True).all(-1)


def _earliest(flags: np.ndarray) -> int:
    """The first round in which any run's flag is set."""
    return int(flags.any(0).argmax()) + 1


def _play(
    learner: AnyLearner, instance: Instance, key: Array, nan_compares_as: Array, horizon: int
) -> tuple[Array, Array, dict[str, Array]]:
    """One run's first fault, its actions, and the rounds in which each array of its state is not finite."""
    run = Run(learner, instance, streams_of(key), horizon, ())

    first_state = jax.tree.leaves(run.state(run.first))

    def non_finite(carry: Carry, ended: bool) -> dict[str, Array]:
        pairs = zip(first_state, jax.tree.leaves_with_path(run.state(carry)), strict=True)
        return {
            f"state{jax.tree_util.keystr(path)}": turned_non_finite(start, now, ended) for start, (path, now) in pairs
        }

    def one_round(carry: Carry, t: Array) -> tuple[Carry, PyTree]:
        carry = with_nans_forced(nan_compares_as, run.play, t, carry)
        action = jnp.concatenate([leaf.ravel().astype(jnp.float32) for leaf in jax.tree.leaves(carry.past.action)])
        return carry, (action, non_finite(carry, ended=False), non_finite(carry, ended=True))

    carry, (actions, nans, nans_or_infs) = lax.scan(one_round, run.first, jnp.arange(1, horizon + 1, dtype=jnp.int32))
    # An infinity counts only if it lasts to the end.
    flagged = {name: jnp.where(flags[-1], flags, nans[name]) for name, flags in nans_or_infs.items()}
    return carry.ledger.fault, actions, flagged
