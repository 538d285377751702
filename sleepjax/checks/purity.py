"""Whether a user's methods are pure functions.

They are traced three times. They are impure if the traces differ, if they change their inputs or any Python state that
they can reach, or if they read a clock or make an unseeded generator, which can give equal traces by chance.
"""

import collections
import contextlib
import datetime
import functools
import inspect
import itertools
import linecache
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator
from types import FrameType

import jax
import numpy as np

from sleepjax.compiler.tracing import hash_of_lowered

_CLOCKS = (time.time, time.time_ns, time.perf_counter, time.monotonic, time.process_time, datetime.datetime.now)
_ONCE = "which under jit happens only once, while compiling."


def impurities(owner: object, noun: str, use: Callable[..., object], *inputs: object) -> list[str]:
    """A sentence for each way in which `owner`'s methods are impure.

    Args:
        noun: what messages call `owner`.
        use: is traced as `use(call, owner, *inputs)`, and calls each method as `call(name, **its arguments)`.
        inputs: arrays, or their shapes.
    """
    found: list[str] = []

    def traced(owner: object, *inputs: object) -> object:
        def call(method: str, **arguments: object) -> object:
            named = {f"the {noun}": owner} | {f"its {name}": value for name, value in arguments.items()}
            with _noting_changes(found, method, named):
                return getattr(owner, method)(*arguments.values())

        return use(call, owner, *inputs)

    def trace() -> jax.stages.Traced:
        anew = functools.partial(traced)  # A new function is not in JAX's cache.
        return jax.jit(anew, keep_unused=True).trace(owner, *inputs)

    first = trace()  # Caches may fill in the first trace, which is no impurity.
    before = _python_state(owner)
    second = trace()
    with _watching_calls(type(owner).__module__) as impure_calls:
        third = trace()

    for name, value in _python_state(owner).items():
        if before.get(name) != value:
            advice = "Draw from the key that it is given." if "generator" in name else "Keep it in the state."
            found.append(f"It is impure: it changes {name}, {_ONCE} {advice}")
    found += [f"It is impure: {words}, {_ONCE} Use the round and key that it is given." for words in impure_calls]
    if not found and len({hash_of_lowered(one.lower()) for one in (first, second, third)}) > 1:
        found.append(
            "It is impure: the same input gives different computations, so it depends on hidden Python state, the "
            "clock, or NumPy randomness. Keep all that changes in the state, and draw from the key that it is given."
        )
    return list(dict.fromkeys(found))


@contextlib.contextmanager
def _noting_changes(found: list[str], method: str, inputs: dict[str, object]) -> Iterator[None]:
    """Note each of `inputs` that is changed in place."""
    before = {name: _contents(value) for name, value in inputs.items()}
    yield
    for name, value in inputs.items():
        if any(old is not new for old, new in itertools.zip_longest(before[name], _contents(value))):
            found.append(f"It is impure: {method} mutates {name} in place. Build and return new values instead.")


def _contents(value: object) -> list[object]:
    """A pytree's leaves, and any attributes of its own besides."""
    cached = [name for name, _ in inspect.getmembers(type(value), lambda it: isinstance(it, functools.cached_property))]
    attributes = {name: it for name, it in getattr(value, "__dict__", {}).items() if name not in cached}
    return jax.tree.leaves([value, attributes])


@contextlib.contextmanager
def _watching_calls(module: str) -> Iterator[list[str]]:
    """Yields a list that describes each call of a clock or an unseeded generator made by the code of `module`."""
    found: list[str] = []

    def on_event(frame: FrameType, event: str, builtin: object) -> None:
        caller = frame if event == "c_call" else frame.f_back  # A built-in function has no frame of its own.
        if caller is None or caller.f_globals.get("__name__") != module:
            return
        if event == "c_call" and builtin in _CLOCKS:
            found.append("it reads the time")
        elif event == "call" and _seeds_from_system(frame, caller):
            found.append("it draws NumPy or Python random numbers")

    if sys.getprofile() is not None:  # A running profiler could not be restored.
        yield found
        return
    sys.setprofile(on_event)
    try:
        yield found
    finally:
        sys.setprofile(None)


def _seeds_from_system(callee: FrameType, caller: FrameType) -> bool:
    """Whether this call makes a generator that has no seed."""
    if callee.f_code is random.Random.__init__.__code__:
        return callee.f_locals["x"] is None
    if callee.f_code is not random.SystemRandom.getrandbits.__code__:  # where NumPy's compiled code gets its entropy
        return False
    if "RandomState" in caller.f_code.co_names:  # It asks for entropy even if it has a seed.
        return "RandomState()" in linecache.getline(caller.f_code.co_filename, caller.f_lineno)
    return "default_rng" in caller.f_code.co_names


def _python_state(owner: object) -> dict[str, object]:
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


def _named_by(function: Callable[..., object]) -> dict[str, object]:
    """The global and enclosing variables that `function` uses."""
    with contextlib.suppress(ValueError):  # a closure's variable that is not yet set
        named = inspect.getclosurevars(function)
        return {**named.globals, **named.nonlocals}
    return {}


def _summary(value: object, depth: int = 3) -> object:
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
