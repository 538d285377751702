"""Finding out whether a learner's `init` and `step` are pure functions, by tracing them again and again."""

import collections
import contextlib
import functools
import inspect
import itertools
import pickle
import random
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from sleepjax.protocol.records import Obs, Problem

_TRACES = 3
_CLOCKS = ("time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns", "process_time")

_ONCE = "which under jit happens only once, while compiling."


def impurities(learner: Any, problem: Problem, obs: Obs) -> list[str]:
    """A sentence for each way in which the learner is impure. `obs` may hold shapes in place of arrays."""
    found: list[str] = []

    def trace() -> Any:
        def one_step(learner: Any, problem: Problem, obs: Obs) -> Any:
            with _noting_changes(found, "init", {"the learner": learner, "its problem": problem}):
                state = learner.init(problem)
            with _noting_changes(found, "step", {"the learner": learner, "its state": state, "its obs": obs}):
                return learner.step(state, obs)

        return _program(jax.make_jaxpr(one_step)(learner, problem, obs))

    programs = [trace()]  # caches may fill in the first trace
    before = _python_state(learner)
    with _noting_calls(found, learner):
        programs.append(trace())
    programs += [trace() for _ in range(_TRACES - 2)]
    for name, value in _python_state(learner).items():
        if before.get(name) != value:
            advice = "Draw from obs.key." if "generator" in name else "Keep it in the state that step returns."
            found.append(f"It is impure: it changes {name}, {_ONCE} {advice}")
    if any(program != programs[0] for program in programs) and not found:
        found.append(
            "It is impure: the same input gives different computations, so it depends on hidden Python state, the "
            "clock, or NumPy randomness. Keep all state in what step returns, and draw from obs.key."
        )
    return list(dict.fromkeys(found))


def _program(closed: Any) -> tuple[str, list[bytes]]:
    """A traced computation and its constants, in a form that can be compared."""

    def constants(jaxpr: Any) -> Iterator[Any]:
        for atom in itertools.chain(jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns)):
            if isinstance(atom, Literal):
                yield atom.val
        for equation in jaxpr.eqns:
            for inner in jaxprs_in_params(equation.params):
                yield from constants(inner)

    values = [*closed.consts, *constants(closed.jaxpr)]
    plain = [jax.random.key_data(one) if "key" in str(getattr(one, "dtype", "")) else one for one in values]
    return re.sub(r"0x[0-9a-f]+", "", str(closed.jaxpr)), [np.asarray(one).tobytes() for one in plain]


@contextlib.contextmanager
def _noting_changes(found: list[str], method: str, inputs: dict[str, Any]) -> Iterator[None]:
    """Note each of `inputs` that is changed in place."""
    before = {name: _contents(value) for name, value in inputs.items()}
    yield
    for name, value in inputs.items():
        if any(old is not new for old, new in itertools.zip_longest(before[name], _contents(value))):
            found.append(f"It is impure: {method} mutates {name} in place. Build and return new values instead.")


def _contents(value: Any) -> list[Any]:
    """A pytree's leaves, and any attributes of its own besides."""
    cached = [name for name, _ in inspect.getmembers(type(value), lambda it: isinstance(it, functools.cached_property))]
    return jax.tree.leaves(
        [value, {name: it for name, it in getattr(value, "__dict__", {}).items() if name not in cached}]
    )


@contextlib.contextmanager
def _noting_calls(found: list[str], learner: Any) -> Iterator[None]:
    """Note a look at the clock, or a generator without a seed, either of which can give equal traces by chance."""
    own, clocks = {type(learner).__module__}, [getattr(time, name) for name in _CLOCKS]

    def watch(frame: Any, event: str, called: Any) -> None:
        if event == "c_call" and frame.f_globals.get("__name__") in own:
            if called in clocks or called.__qualname__ == "datetime.now":
                found.append(f"It is impure: it reads the time, {_ONCE} Use obs.t, or draw from obs.key.")
        elif event == "call" and frame.f_code.co_name == "getrandbits" and frame.f_globals.get("__name__") == "random":
            found.append(f"It is impure: it draws NumPy or Python random numbers, {_ONCE} Draw from obs.key.")

    if sys.getprofile() is not None:  # A profiler could not be put back afterwards.
        yield
        return
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)


def _python_state(learner: Any) -> dict[str, Any]:
    """Summaries of the global generators, and of the values that the learner's classes hold or their methods name."""
    reachable = {f"the attribute {name!r}": value for name, value in getattr(learner, "__dict__", {}).items()}
    for cls in type(learner).__mro__[:-1]:
        for name, member in vars(cls).items():
            if inspect.isfunction(member):
                reachable |= {f"the Python variable {name!r}": value for name, value in _named_by(member).items()}
                reachable[f"a default argument of {member.__qualname__}"] = member.__defaults__
            elif not name.startswith("__"):
                reachable[f"the attribute {name!r}"] = member
    return {name: _summary(value) for name, value in reachable.items()} | {
        "NumPy's global random generator": pickle.dumps(np.random.get_state()),
        "Python's global random generator": random.getstate(),
    }


def _named_by(function: Callable[..., Any]) -> dict[str, Any]:
    with contextlib.suppress(ValueError):  # a closure's variable that is not yet set
        named = inspect.getclosurevars(function)
        return {**named.globals, **named.nonlocals}
    return {}


def _summary(value: Any, depth: int = 3) -> Any:
    """Something that changes when a plain Python value does."""
    if isinstance(value, int | float | str | np.generic | itertools.count):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, np.random.Generator | np.random.RandomState) or type(value) is random.Random:
        return pickle.dumps(value)
    if depth and isinstance(value, dict | list | tuple | set | collections.deque):
        return [_summary(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value)]
    return None
