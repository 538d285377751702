"""The file in which `Live` keeps where a run has got to: named arrays and a JSON header, in NumPy's .npz format."""

import inspect
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from sleepjax.engine.saving.dtypes import from_storable, to_storable
from sleepjax.engine.saving.storage import check_destination, replacing
from sleepjax.engine.traced import from_arrays, to_arrays
from sleepjax.errors import InputError
from sleepjax.live import format1
from sleepjax.live.migrations import Saved, lies_in, migrate, newest_version
from sleepjax.live.settings import Setting, Setup, settings_of
from sleepjax.protocol.learner import Obs
from sleepjax.protocol.pytrees import flatten

Path = str | os.PathLike[str]
_HEADER = "sleepjax_live"
_OF_ANY_SHAPE = "regions", "names"
_MOST_NAMED = 5  # differences, in a refusal


class Snapshot(NamedTuple):
    """All that changes in a run. A file names each array by its path in this record.

    Attributes:
        state: the learner's.
        waiting: whether the last action has yet to be observed.
        shown: the last round, as it was shown.
        last: the arguments of the call that makes the last feedback.
        pending: whatever else is needed to observe the last round.
        regions: a mask for each region that has been numbered, in order.
        names: those of the arms and of the features, in the order in which they are read.
    """

    state: Any
    key: np.ndarray
    t: int
    action: int
    waiting: bool
    abstained: bool
    shown: Obs
    last: dict[str, Any]
    pending: Any
    regions: np.ndarray
    names: list[np.ndarray]


def arguments_of(call: Partial) -> dict[str, Any]:
    """A call's arguments by name, apart from the experts' layout, which belongs to the problem."""
    return {name: value for name, value in _by_name(call).items() if name != "layout"}


def with_arguments(call: Partial, arguments: dict[str, Any]) -> Partial:
    values = list((_by_name(call) | arguments).values())
    return Partial(call.func, *values[: len(call.args)], **{name: arguments[name] for name in call.keywords})


def _by_name(call: Partial) -> dict[str, Any]:
    return dict(zip(inspect.signature(call.func).parameters, call.args, strict=False)) | call.keywords


def write(path: Path, setup: Setup, snapshot: Snapshot) -> None:
    target = check_destination(path)
    if target.exists() and target.stat().st_size:
        _contents(target)  # which refuses a file that is not ours
    saved = _as_saved(settings_of(setup), snapshot)
    header = json.dumps({"version": newest_version(), "settings": saved.settings, "weak": sorted(saved.weak)})
    arrays: dict[str, Any] = {name: to_storable(array) for name, array in saved.arrays.items()}
    arrays[_HEADER] = np.bytes_(header)
    with replacing(target) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def read(path: Path, setup: Setup, like: Snapshot) -> Snapshot:
    """The snapshot in a file of any version so far. `like` holds the learner's state before round 1."""
    version, saved = _contents(path)
    settings = settings_of(setup)
    current = _as_saved(settings, like)
    refusal = f"{path} was saved with another learner, other settings or another problem than this"
    if version == 1:
        if (named := format1.read(saved.arrays, setup, like.state, current.settings)) is None:
            raise InputError(f"{refusal}. A file of version 1 does not say which.")
        version, saved = 2, named
    migrate(saved, version, current)
    _fill_in_fresh_arrays(saved, current)
    if differences := _other_settings(saved.settings, settings) or _other_arrays(saved, current):
        if len(differences) > _MOST_NAMED:
            differences[_MOST_NAMED:] = [f"and {len(differences) - _MOST_NAMED:,} more"]
        raise InputError(f"{refusal}: {'; '.join(differences)}.")
    snapshot = flatten(like)[1].unflatten(saved.arrays[name] for name in current.arrays)
    names = [name for name in current.arrays if lies_in(name, "state")]
    state = [_on_device(saved.arrays[name], name in saved.weak) for name in names]
    return snapshot._replace(state=from_arrays(like.state, state))


def _fill_in_fresh_arrays(saved: Saved, current: Saved) -> None:
    """Give the places that a migration has marked with `start_afresh` their values before round 1."""
    for place in [name for name, array in saved.arrays.items() if array is None]:
        del saved.arrays[place]
        fresh = {name: array for name, array in current.arrays.items() if lies_in(name, place)}
        saved.weak |= current.weak & (fresh.keys() - saved.arrays.keys())
        saved.arrays = fresh | saved.arrays


def _as_saved(settings: dict[str, Setting], snapshot: Snapshot) -> Saved:
    plain = snapshot._replace(state=flatten(snapshot.state)[1].unflatten(to_arrays(snapshot.state)))
    leaves = {jax.tree_util.keystr(path).removeprefix("."): leaf for path, leaf in jax.tree.leaves_with_path(plain)}
    return Saved(
        {name: setting.value for name, setting in settings.items()},
        {name: np.asarray(leaf) for name, leaf in leaves.items()},
        {name for name, leaf in leaves.items() if isinstance(leaf, jax.Array) and jax.typeof(leaf).weak_type},
    )


def _on_device(array: Any, weak: bool) -> jax.Array:
    if not weak:
        return jnp.asarray(array)
    return jnp.full(array.shape, array.dtype.type(0).item()).at[...].set(array)  # typed as Python's own 0 is


def _other_settings(saved: Mapping[str, object], settings: dict[str, Setting]) -> list[str]:
    """How the settings differ, in words. If the learner is another, that is all that is said."""
    known = {name: one.value for name, one in settings.items() if name in saved or not one.is_default}
    differences = _differences(saved, known)
    return differences[:1] if saved.get("learner") != known["learner"] else differences


def _other_arrays(saved: Saved, current: Saved) -> list[str]:
    """How the arrays' shapes and types differ, in words."""

    def forms(arrays: dict[str, Any]) -> dict[str, str]:
        typed = {name for name in arrays if lies_in(name, "state")} - current.weak  # a weak type may change in a step
        return {
            name: f"{array.dtype if name in typed else 'an array'} of shape {array.shape}"
            for name, array in arrays.items()
            if not any(lies_in(name, field) for field in _OF_ANY_SHAPE)
        }

    return _differences(forms(saved.arrays), forms(current.arrays))


def _differences(saved: Mapping[str, object], current: Mapping[str, object]) -> list[str]:
    return [
        f"{name} is {saved.get(name, 'absent')} in the file and {current.get(name, 'absent')} here"
        for name in {**current, **saved}
        if saved.get(name, ...) != current.get(name, ...)
    ]


def _contents(path: Path) -> tuple[int, Saved]:
    """A file's version, and what it holds."""
    try:
        with np.load(os.path.expanduser(path), allow_pickle=False) as file:
            if format1.recognises(file):
                return 1, Saved({}, dict(file))
            header = json.loads(file[_HEADER].item())
            if (version := header["version"]) <= newest_version():
                arrays = {name: from_storable(file[name]) for name in file if name != _HEADER}
                return version, Saved(header["settings"], dict(arrays), set(header["weak"]))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is damaged, or was not written by Live.save. It was left as it is.") from None
    raise InputError(
        f"{path} has format version {version}, and this sleepjax reads up to {newest_version()}. "
        "Upgrade sleepjax to use it. It was left as it is."
    )
