"""Checks of the arguments of `simulate`, `rollout` and `steps`."""

import dataclasses
from collections.abc import Iterable, Sequence, Set, Sized
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import KeyPath
from jax.typing import ArrayLike

from sleepjax.compiler.primitives import Tree
from sleepjax.engine.ledger import ALWAYS_RECORDED, JUDGING, RECORDABLE
from sleepjax.errors import InputError, check_count, check_numbers, unknown_name
from sleepjax.protocol.axes import find_axes
from sleepjax.protocol.learner import Needs, label_of, needs_of
from sleepjax.protocol.problem import Instance, Metric
from sleepjax.protocol.validation import holds_numbers

MAX_HORIZON = 10**9  # a fault's round and cause share 32 bits
MAX_CHECKPOINTS = 10**7
MAX_INDEX = 2**31 - 1
MAX_LISTED = 10**7
MAX_SHARDS = 10**6
Checkpoints = int | str | Iterable[int]  # a count, "all", or rounds
Record = str | Metric | Iterable[str | Metric] | None


def check_horizon(horizon: object) -> int:
    return check_count("horizon", horizon, high=MAX_HORIZON)


def checkpoint_times(checkpoints: Checkpoints, horizons: Sequence[int]) -> np.ndarray:
    """The rounds at which runs are read, ascending. Several horizons are all among them.

    >>> checkpoint_times(4, [1000]).tolist()
    [1, 10, 100, 1000]
    """
    longest = max(horizons)
    if isinstance(checkpoints, str):
        if checkpoints != "all":
            raise InputError(f'checkpoints must be a count, a list of rounds or "all", not {checkpoints!r}.')
        checkpoints = longest
    if not np.iterable(checkpoints):
        count = min(check_count("checkpoints", checkpoints), longest)
        check_count("The number of checkpoints", count, high=MAX_CHECKPOINTS)
        spaced = np.rint(np.geomspace(longest, 1, count)[::-1])
        times = np.maximum(spaced, np.arange(1, count + 1))
    else:
        listed = checkpoints if isinstance(checkpoints, Sized) else list(islice(checkpoints, MAX_CHECKPOINTS + 1))
        check_count("The number of checkpoints", len(listed), high=MAX_CHECKPOINTS)
        times = check_numbers("checkpoints", listed, 1, longest, ndim=1)
        if (times % 1).any():
            raise InputError("checkpoints must be whole numbers of rounds.")
    return np.union1d(times, horizons if len(set(horizons)) > 1 else []).astype(np.int32)


def check_indices(name: str, given: int | Iterable[int]) -> Sequence[int]:
    """A count as a range, or a list of distinct indices in the order given."""
    if not np.iterable(given) or isinstance(given, str):
        return range(check_count(name, given, high=MAX_INDEX))
    if isinstance(given, range) and given and given.step == 1 and 0 <= given.start < given.stop <= MAX_INDEX:
        return given
    listed = given if isinstance(given, Sized) else list(islice(given, MAX_LISTED + 1))
    if len(listed) > MAX_LISTED:
        raise InputError(f"A list of {name} is limited to {MAX_LISTED:,} entries. Give a count or a range.")
    try:
        indices = np.asarray(list(listed) if isinstance(listed, Set) else listed)
    except ValueError:  # ragged
        indices = np.empty(0)
    whole = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
    if not whole or indices.min() < 0 or indices.max() > MAX_INDEX:
        raise InputError(f"{name} must be a count, or a list of whole numbers from 0 to {MAX_INDEX:,}.")
    if len(np.unique(indices)) < len(indices):
        raise InputError(f"{name} repeats an index, which would count one run twice.")
    return indices.tolist()


def check_shard(shard: Sequence[int]) -> tuple[int, int]:
    """(index, count), where index `count` is index 0, so that job arrays may count from 0 or from 1."""
    if np.shape(shard) != (2,):
        raise InputError(f"shard must be (index, count), not {shard!r}.")
    count = check_count("The number of shards", shard[1], high=MAX_SHARDS)
    return check_count("The shard's index", shard[0], 0, count) % count, count


def check_record(record: Record) -> tuple[str | Metric, ...]:
    """The names and metrics in `record`, each once, in the order of their names."""
    if record is None:
        return ()
    listed = list(record) if isinstance(record, Iterable) and not isinstance(record, str) else [record]
    by_name: dict[str, str | Metric] = {}
    for one in listed:
        if not isinstance(one, str | Metric):
            raise InputError(f"record must hold names and sj.Metric objects, not {record!r:.80}.")
        name = one if isinstance(one, str) else one.name
        if by_name.setdefault(name, one) != one:
            raise InputError(f"The metric {name!r} has the name of another variable. Rename it.")
    return tuple(by_name[name] for name in sorted(by_name))


def check_recorded(record: Iterable[str | Metric], diagnostics: Iterable[str]) -> None:
    """Refuse a name that is neither built in nor among the learners' `diagnostics`."""
    known = list(dict.fromkeys([*RECORDABLE, *diagnostics]))
    for name in record:
        if not isinstance(name, str) or name in known or name in ALWAYS_RECORDED:
            continue
        if name == "stopping_time":
            raise InputError("'stopping_time' needs a learner with the method done(state), such as sj.BestArm.")
        if name in JUDGING:
            raise InputError(f"{name!r} needs a learner with the method recommend(state), such as sj.UCB.")
        raise unknown_name("variable to record", name, known)


def check_one_run(caller: str, learner: object, instance: Any) -> Instance:
    """The instance for one run of `learner`, for which a `Game` may stand as it is."""
    check_learner_form(learner)
    if axis := next(find_axes(learner), None):
        raise InputError(f"{label_of(learner)} is swept over {axis.name!r}: use simulate, or give it one value.")
    instance = instance.as_instance() if hasattr(instance, "as_instance") else instance
    if not hasattr(instance, "referee"):
        raise InputError(f"{caller} takes an instance, not an environment: pass env.draw(key, index).")
    return instance


def check_learner_form(learner: object) -> None:
    """Refuse what is not a learner at all."""
    if isinstance(learner, type):
        raise InputError(f"{learner.__name__} is a class: call it, as in {learner.__name__}().")
    if not all(callable(getattr(learner, method, None)) for method in ("init", "step")):
        raise InputError(f"{learner!r:.60} is not a learner: it needs the methods init and step.")
    if jax.tree_util.all_leaves([learner]):
        raise InputError(
            f"{label_of(learner)} must be a pytree: put @sj.pytree above the class, "
            "or register a frozen dataclass with jax.tree_util.register_dataclass."
        )
    if not isinstance(needs_of(learner), Needs):
        raise InputError(f"{label_of(learner)}'s needs must be an sj.Needs.")


def as_arrays(setting: Tree) -> Tree:
    """A pytree with 32-bit arrays for leaves. A whole number in a float field becomes a float: 5 compiles as 5.5."""

    def name(path: KeyPath) -> str:
        return f"{type(setting).__name__}{jax.tree_util.keystr(path)}"

    def convert(path: KeyPath, leaf: ArrayLike) -> ArrayLike:
        if isinstance(leaf, jax.core.Tracer):
            return leaf
        array = np.asarray(leaf)
        if not holds_numbers(array):
            raise InputError(f"{name(path)} is {leaf!r:.40}, not a number. Declare such a field with sj.static().")
        if jnp.issubdtype(array.dtype, jnp.floating) or (array.dtype.kind != "b" and _declared_float(setting, path)):
            return array.astype(np.float32, copy=False)
        if array.dtype.itemsize < 8:
            return array
        if (array.astype(np.int32) != array).any():
            raise InputError(f"{name(path)} is {leaf!r:.40}, which does not fit in a 32-bit integer.")
        return array.astype(np.int32)

    return jax.tree.map_with_path(convert, setting)


def _declared_float(setting: object, path: KeyPath) -> bool:
    declared = None
    for step in path:
        if not dataclasses.is_dataclass(setting) or not hasattr(step, "name"):
            return False
        declared = {field.name: field.type for field in dataclasses.fields(setting)}.get(step.name)
        setting = getattr(setting, step.name)
    return "float" in str(declared)
