"""`check_learner`: whether a learner keeps the protocol, in words."""

import dataclasses
import functools
import traceback
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sleepjax.data.dataset import Dataset
from sleepjax.engine.core.arguments import as_arrays, check_horizon, check_learner_form
from sleepjax.engine.core.faults import NO_FAULT, NOT_FINITE, fault_at, fault_error
from sleepjax.engine.core.run import Run
from sleepjax.engine.purity import impurities
from sleepjax.environments.abstention import Abstention
from sleepjax.environments.availability import AwakeSets
from sleepjax.environments.environment import Environment
from sleepjax.environments.generators import RandomWalk
from sleepjax.environments.losses import Bernoulli, Gaussian
from sleepjax.errors import InputError
from sleepjax.experts.hyperplanes import Hyperplanes
from sleepjax.graphs.families import Ring, Stochastic
from sleepjax.protocol.axes import find_axes
from sleepjax.protocol.records import Needs, label_of, needs_of

RUNS = 8
# The program runs for milliseconds, so optimising it would only add waiting.
_QUICKLY = {"xla_backend_optimization_level": 0}


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `check_learner` found. It is true if there are no `problems`.

    Attributes:
        checked: the environments that the learner was tried on.
        refused: the built-in ones on which it is undefined, with the reasons.
    """

    label: str
    problems: tuple[str, ...]
    checked: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        lines = [f"{self.label} {'passes' if self else 'fails'} check_learner.", *(f"- {it}" for it in self.problems)]
        lines += [f"Checked on {name}." for name in self.checked] + [f"Not run on {why}" for why in self.refused]
        return "\n".join(lines)


def check_learner(learner: Any, env: Any = None, *, horizon: int = 300, raises: bool = True) -> Report:
    """Try a learner on a few short runs, and say in words what is wrong with it.

    It must be a registered pytree whose `init` and `step` are pure and work under `jit` and `vmap`. Its state must keep
    its shapes and types and stay finite, and its action must be an awake arm.

    Args:
        env: by default, those of a bandit, sleeping arms on a random graph, and abstention that meet its needs.
            A given one that does not meet them raises `InputError`.
        raises: raise the report as an `InputError` if there are problems. Otherwise it is returned, and is false.

    >>> import sleepjax as sj
    >>> check_learner(sj.UCB(), sj.Environment(sj.Bernoulli([0.3, 0.6])))
    UCB passes check_learner.
    Checked on the given environment.
    """
    if env is not None and not hasattr(env, "make_instance"):
        raise InputError(f"env must be an sj.Environment or an sj.Abstention, not {env!r:.60}.")
    if axis := next(find_axes(learner), None):
        raise InputError(f"{label_of(learner)} is swept over {axis.name!r}: give it one value.")
    report = _report(learner, env, check_horizon(horizon))
    if raises and not report:
        raise InputError(str(report))
    return report


def _report(learner: Any, env: Any, horizon: int) -> Report:
    label = learner.__name__ if isinstance(learner, type) else label_of(learner)
    try:
        check_learner_form(learner)
        learner = as_arrays(learner)
    except InputError as error:
        return Report(label, (str(error),))
    needs, checked, refused = needs_of(learner), [], []
    places: dict[str, list[str]] = {}
    for name, one in (_trials(needs.bounded) if env is None else {"the given environment": env}).items():
        instance = one.draw(analyse=needs.analysis)
        if reason := _refusal(learner, instance, needs, horizon):
            if env is not None:
                raise InputError(f"{label} cannot run on this environment: {reason}")
            refused.append(f"{name}: {reason}")
            continue
        checked.append(name)
        for problem in _problems(learner, instance, horizon):
            places.setdefault(problem, []).append(name)
    problems = [text if where == checked else f"{text} (On {' and '.join(where)}.)" for text, where in places.items()]
    if not checked:
        problems.append("None of the built-in environments meets its needs. Pass one that does as env.")
    return Report(label, tuple(problems), tuple(checked), tuple(refused))


@functools.cache
def _trials(bounded: bool) -> dict[str, Any]:
    means, features = [0.5, 0.7, 0.2, 0.9, 0.4], np.random.default_rng(0).uniform(-1, 1, (200, 2))
    sets = AwakeSets([[0, 1, 2, 3, 4], [0, 1, 3], [2, 4], [3], []])
    losses = RandomWalk(5) if bounded else Gaussian(means, 0.3)
    data = Dataset(features, features.sum(1) > 0.3)
    return {
        "a bandit": Environment(Bernoulli(means)),
        "sleeping arms on a random graph": Environment(losses, Stochastic(Ring(), 0.7), sets, comparator="mean"),
        "abstention": Abstention(data, 0.3, Hyperplanes(4, rings=3)),
    }


def _refusal(learner: Any, instance: Any, needs: Needs, horizon: int) -> str | None:
    """Why the environment or the learner declines the pairing, if either does."""
    try:
        jax.eval_shape(lambda learner, instance: learner.init(instance.game(needs, horizon).problem), learner, instance)
    except InputError as error:
        return str(error)
    except Exception:  # a fault of the learner's, which `_problems` meets again and describes
        return None
    return None


def _problems(learner: Any, instance: Any, horizon: int) -> list[str]:
    def first_round(learner: Any, instance: Any) -> Any:
        run = Run(learner, instance, 0, horizon, ())
        run.offered(run.first)
        return run.game.problem, run.observe(run.first, jnp.int32(1))[1]

    problems: list[str] = []
    transform = "jit"
    try:
        problems += impurities(learner, *jax.eval_shape(first_round, learner, instance))
        transform = "vmap"
        batched: Any = jax.vmap(functools.partial(_play, horizon=horizon), (0, None, 0))
        copies = jax.tree.map(lambda leaf: np.stack([leaf] * RUNS), learner)  # as when its settings are swept
        play = jax.jit(batched, compiler_options=_QUICKLY if jax.default_backend() == "cpu" else None)
        first, again = (jax.device_get(play(copies, instance, np.arange(RUNS))) for _ in range(2))
    except InputError as error:
        return [*problems, str(error)]
    except Exception as error:
        return [*problems, f"It fails under {transform}: {_described(error, learner)}"]
    fault, actions, spoiled = first
    if (actions != again[1]).any():
        problems.append("It is impure: the same keys give different actions. Draw from obs.key, with no callback.")
    if fault.min() != NO_FAULT:
        problems.append(str(fault_error(fault.min(), "It")))
    for name, faults in spoiled.items():
        if faults.min() != NO_FAULT:
            problems.append(f"Its {name} is not finite (NaN, or a new infinity) in round {faults.min() // 4}.")
    return problems


def _play(learner: Any, instance: Any, key: Array, horizon: int) -> tuple[Array, Array, dict[str, Array]]:
    """One run's first fault, its actions, and the first fault of each float array in the state."""
    run = Run(learner, instance, key, horizon, ())

    def one_round(carry: Any, t: Array) -> tuple[Any, Any]:
        carry, spoiled = run.play(t, carry), {}
        for start, (path, now) in zip(run.leaves, jax.tree.leaves_with_path(run.state(carry)), strict=True):
            if jnp.issubdtype(start.dtype, jnp.floating):
                bad = jnp.isnan(now).any() | (jnp.isinf(now).any() & jnp.isfinite(start).all())
                spoiled[f"state{jax.tree_util.keystr(path)}"] = fault_at(t, NOT_FINITE, bad)
        return carry, (carry.action, spoiled)

    carry, (actions, spoiled) = lax.scan(one_round, run.first, jnp.arange(1, horizon + 1, dtype=jnp.int32))
    return carry.ledger.fault, actions, spoiled


def _described(error: Exception, learner: Any) -> str:
    """An error's first line, and the learner's own line that led to it."""
    text = f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else ''}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") == type(learner).__module__:
            return f"{text} (in {frame.f_code.co_name}, line {line} of {frame.f_code.co_filename})"
    return text
