"""Finding out whether a user's methods are pure functions, by tracing them again and again."""

import collections
import contextlib
import dis
import functools
import inspect
import itertools
import pickle
import random
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

_TRACES = 3
_CLOCK, _UNSEEDED = "it reads the time", "it draws NumPy or Python random numbers"
# Called with no arguments, these may give equal traces by chance.
_IMPURE_CALLS = dict.fromkeys(("time", "time_ns", "perf_counter", "monotonic", "process_time", "now"), _CLOCK)
_IMPURE_CALLS |= dict.fromkeys(("default_rng", "RandomState", "Random", "SystemRandom"), _UNSEEDED)
_ONCE = "which under jit happens only once, while compiling."


def impurities(owner: Any, noun: str, use: Callable[..., Any], *inputs: Any) -> list[str]:
    """A sentence for each way in which `owner`'s methods are impure.

    Args:
        use: is traced as `use(call, owner, *inputs)`, and calls each method as `call(name, **its arguments)`.
        inputs: arrays, or their shapes.
    """
    found: list[str] = []

    def traced(owner: Any, *inputs: Any) -> Any:
        def call(method: str, **arguments: Any) -> Any:
            named = {f"the {noun}": owner} | {f"its {name}": value for name, value in arguments.items()}
            with _noting_changes(found, method, named):
                return getattr(owner, method)(*arguments.values())

        return use(call, owner, *inputs)

    def trace() -> Any:
        return _program(jax.make_jaxpr(functools.partial(traced))(owner, *inputs))

    programs = [trace()]  # caches may fill in the first trace
    before = _python_state(owner)
    programs += [trace() for _ in range(_TRACES - 1)]
    for name, value in _python_state(owner).items():
        if before.get(name) != value:
            advice = "Draw from the key that it is given." if "generator" in name else "Keep it in the state."
            found.append(f"It is impure: it changes {name}, {_ONCE} {advice}")
    found += [f"It is impure: {words}, {_ONCE} Use the round and key that it is given." for words in _bad_calls(owner)]
    if any(program != programs[0] for program in programs) and not found:
        found.append(
            "It is impure: the same input gives different computations, so it depends on hidden Python state, the "
            "clock, or NumPy randomness. Keep all that changes in the state, and draw from the key that it is given."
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


def _bad_calls(owner: Any) -> Iterator[str]:
    """What the traced methods, and the functions of their module that they name, call that cannot be pure."""
    methods = ("init", "step", "start", "round", "react", "advance", "expected", "sample", "probabilities")
    waiting, read = [getattr(type(owner), name, None) for name in methods], set()
    while waiting:
        function = waiting.pop()
        if inspect.isfunction(function) and function.__module__ == type(owner).__module__ and function not in read:
            read.add(function)
            waiting += _named_by(function).values()
            steps = [step for step in dis.get_instructions(function) if step.opname != "PUSH_NULL"]
            for source, name, call in zip(steps, steps[1:], steps[2:], strict=False):
                if "CALL" in call.opname and call.arg == 0 and "FAST" not in source.opname:
                    yield from [_IMPURE_CALLS[name.argval]] if str(name.argval) in _IMPURE_CALLS else []


def _python_state(owner: Any) -> dict[str, Any]:
    """Summaries of the global generators, and of the values that the owner's classes hold or their methods name."""
    reachable = {f"the attribute {name!r}": value for name, value in getattr(owner, "__dict__", {}).items()}
    for cls in type(owner).__mro__[:-1]:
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
