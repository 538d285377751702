"""What a result says of how it was made, and the fingerprint that keeps different work apart."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

import sleepjax
from sleepjax.engine.saving import storage
from sleepjax.engine.sweeps.machine import device_name, devices
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.errors import InputError

_LISTED = 64  # longer lists and arrays are saved as their shape and hash
_HASHED_DRAWS, _SMALL_DRAW_BYTES = 32, 2**12  # two rules may agree by chance on one small draw
LEFT_ALONE = "It was left as it is. Choose another name for out, or pass overwrite=True (--overwrite) to replace it."
_TAKEN = (
    *("format_version", "comparator", "notes", "settings", "versions", "device", "batch_width", "fingerprint", "shard"),
    *("coordinates", "CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"),  # by netCDF
)
_DIFFERENCES = {
    "settings": "other settings",
    "data": "other data",
    "code": "other learner code, or another JAX version or backend",
    "shard": "another shard",
}


def describe(setting: Any) -> Any:
    """A setting as plain data for JSON."""
    if isinstance(setting, float) and setting.is_integer() and abs(setting) < 2**53:
        return int(setting)  # 1e4 and 10_000 are one setting
    if setting is None or isinstance(setting, str | bool | int | float):
        return setting
    if dataclasses.is_dataclass(setting) and not isinstance(setting, type):
        fields = {field.name: describe(getattr(setting, field.name)) for field in dataclasses.fields(setting)}
        return {"type": type(setting).__name__, **fields}
    if isinstance(setting, Mapping):
        return {str(name): describe(value) for name, value in setting.items()}
    if isinstance(setting, list | tuple | range | set | frozenset):
        listed = [describe(one) for one in (sorted(setting) if isinstance(setting, set | frozenset) else setting)]
        return listed if len(listed) <= 16 * _LISTED else {"length": len(listed), "sha256": _hash(json.dumps(listed))}
    if hasattr(setting, "fingerprint"):
        return {"type": type(setting).__name__, "name": getattr(setting, "name", ""), "sha256": setting.fingerprint}
    if isinstance(setting, np.ndarray | np.generic | jax.Array):
        array = np.asarray(setting)
        if array.size <= _LISTED and array.dtype == np.float32:
            return describe(array.astype(str).astype(float).tolist())  # 0.3, not 0.30000001192092896
        if array.size <= _LISTED or array.dtype == object:
            return describe(array.tolist())
        return {"shape": array.shape, "sha256": _hash(array)}
    return {"type": getattr(setting, "__qualname__", type(setting).__name__)}


def describe_indices(indices: Sequence[int]) -> Any:
    """Draws or seeds: their count, if they are 0, 1, 2, ... It is the same for a range and for its list."""
    first, count = indices[0], len(indices)
    if not isinstance(indices, range) and indices != list(range(first, first + count)):
        return describe(indices)
    return {"first": first, "count": count} if first else count


def settings_of(sweep: Sweep) -> dict[str, Any]:
    """The arguments that decide the whole sweep's result."""
    return describe(
        {
            "learners": sweep.grid.learners,
            "env": sweep.grid.env,
            "horizon": sweep.horizon,
            "axes": sweep.grid.coords,
            "draws": describe_indices(sweep.all_draws),
            "seeds": describe_indices(sweep.all_seeds),
            "key": int(sweep.key[0]) << 32 | int(sweep.key[1]),
            "checkpoints": sweep.times,
            "record": sweep.record,
            "batch_size": sweep.batch_size,
        }
    )


def fingerprint_of(sweep: Sweep, settings: dict[str, Any]) -> dict[str, str]:
    """Hashes of the settings, of the arrays in the first draws, and of the computation.

    The last two catch what no setting shows: an edited file, model or function, or a change to a learner's code.
    """
    small = [world.env for world in sweep.grid.worlds if 0 < world.env.redrawn_bytes <= _SMALL_DRAW_BYTES]
    later = [env.make_instance(sweep.key, draw, False) for env in small for draw in sweep.all_draws[:_HASHED_DRAWS]]
    leaves = jax.tree.leaves((sweep.first, later, [leaves for _, leaves in sweep.learner_parts]))
    hashes = {identity: _hash(np.asarray(leaf)) for identity, leaf in {id(leaf): leaf for leaf in leaves}.items()}
    compiler = f"{jax.__version__} {jaxlib.__version__} {devices()[0].platform}"
    return {
        "settings": _hash(json.dumps(settings)),
        "data": _hash("".join(hashes[id(leaf)] for leaf in leaves)),
        "code": _hash(compiler + "".join(blueprint.digest for blueprint in sweep.blueprints)),
    }


def difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    """What sets two fingerprints apart, in words."""
    return next((words for part, words in _DIFFERENCES.items() if one.get(part) != other.get(part)), None)


def check_same_work(path: Path, saved: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    """Refuse to touch the work at `path` unless it is this very sweep."""
    if words := difference(saved, identity):
        raise InputError(f"{path} holds work made with {words}. {LEFT_ALONE}")


def check_attributes(attrs: Mapping[str, str] | None) -> dict[str, str]:
    """A user's attributes, if a netCDF file can hold them beside the result's own."""
    if not isinstance(attrs, Mapping | None):
        raise InputError(f"attrs must be a dict from names to text, not {attrs!r:.60}.")
    for name, text in (attrs or {}).items():
        if not isinstance(name, str) or not storage.NAME.fullmatch(name) or name in _TAKEN:
            raise InputError(f"{name!r} cannot name an attribute: start with a letter, and avoid {', '.join(_TAKEN)}.")
        if not isinstance(text, str):
            raise InputError(f"The attribute {name!r} must be text, not {text!r:.60}.")
    return {name: storage.check_text(f"The attribute {name!r}", text) for name, text in (attrs or {}).items()}


def attributes_of(
    sweep: Sweep, settings: dict[str, Any], fingerprint: dict[str, str], widths: Mapping[str, set[int]]
) -> dict[str, Any]:
    versions = {module.__name__: module.__version__ for module in (sleepjax, jax, jaxlib, np)}
    attrs = {
        "format_version": storage.FORMAT_VERSION,
        "comparator": "; ".join(dict.fromkeys(blueprint.comparator for blueprint in sweep.blueprints)),
        "settings": json.dumps(settings),
        "versions": json.dumps(versions),
        "device": device_name(),
        "batch_width": json.dumps({label: sorted(found) for label, found in widths.items()}),
    }
    notes = dict.fromkeys(getattr(world.env, "notes", "") for world in sweep.grid.worlds)
    if text := "\n".join(note for note in notes if note and isinstance(note, str)):
        attrs["notes"] = text.replace("\0", "").encode(errors="backslashreplace").decode()
    return attrs | ({"fingerprint": json.dumps(fingerprint)} if fingerprint else {}) | shard_attributes(sweep.shard)


def shard_attributes(shard: Sequence[int] | None) -> dict[str, str]:
    return {} if shard is None else {"shard": "{}/{}".format(*shard)}


def _hash(content: str | np.ndarray) -> str:
    return hashlib.sha256(
        content.encode() if isinstance(content, str) else np.ascontiguousarray(content).data
    ).hexdigest()
