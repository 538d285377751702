"""What a result says of how it was made, and the fingerprint that keeps different work apart."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

import sleepjax
from sleepjax.engine.own_code import own_code
from sleepjax.engine.saving import storage
from sleepjax.engine.sweeps.draws import checksum_text
from sleepjax.engine.sweeps.grid import NAME, check_text
from sleepjax.engine.sweeps.result import Result
from sleepjax.engine.sweeps.sweep import Sweep
from sleepjax.engine.traced import Shapes, TracedRun, trace_run
from sleepjax.errors import InputError
from sleepjax.hashing import hash_of
from sleepjax.machine import device_name
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.problem import Metric
from sleepjax.protocol.pytrees import PyTree, pytree

_LISTED = 64  # longer lists and arrays are saved as their shape and hash
_COMPARED_DRAWS, _COMPARED_BYTES = 2**12, 2**26  # at most, of the other shards' draws that each one makes too
_OWN_ATTRIBUTES = (
    *("format_version", "comparator", "notes", "settings", "versions", "device", "batch_width", "fingerprint", "shard"),
    *("digests", "draws_checksum"),
    *("coordinates", "CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"),  # by netCDF
)
_DIFFERENCES = {
    "settings": "other settings",
    "data": "other data",
    "code": "other learner code, or another JAX version or backend",
    "shard": "another shard",
}


def describe(setting: object) -> Any:
    """A setting as plain data for JSON."""
    if isinstance(setting, float) and setting.is_integer() and abs(setting) < 2**53:
        return int(setting)  # 1e4 and 10_000 are one setting
    if setting is None or isinstance(setting, str | bool | int | float):
        return setting
    if dataclasses.is_dataclass(setting) and not isinstance(setting, type):
        fields = {field: getattr(setting, field.name) for field in dataclasses.fields(setting)}
        # An optional field is left out where it is None, so that results made without it keep their settings.
        kept = {field.name: one for field, one in fields.items() if one is not None or "optional" not in field.metadata}
        return {"type": type(setting).__name__, **describe(kept)}
    if isinstance(setting, Mapping):
        return {str(name): describe(value) for name, value in setting.items()}
    if isinstance(setting, list | tuple | range | set | frozenset):
        listed = [describe(one) for one in (sorted(setting) if isinstance(setting, set | frozenset) else setting)]
        return listed if len(listed) <= 16 * _LISTED else {"length": len(listed), "sha256": hash_of(json.dumps(listed))}
    if hasattr(setting, "fingerprint"):
        return {"type": type(setting).__name__, "name": getattr(setting, "name", ""), "sha256": setting.fingerprint}
    if isinstance(setting, np.ndarray | np.generic | jax.Array):
        array = np.asarray(setting)
        if array.size <= _LISTED and array.dtype == np.float32:
            return describe(array.astype(str).astype(float).tolist())  # 0.3, not 0.30000001192092896
        if array.size <= _LISTED or array.dtype == object:
            return describe(array.tolist())
        return {"shape": array.shape, "sha256": hash_of(array)}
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


def digests_of(sweep: Sweep) -> dict[str, Any]:
    """Hashes of what no setting shows: the environment's draw 0 and rules, and what each learner and metric computes.

    None depends on the seeds, the draws or the other learners.
    """
    learners: dict[str, list[str]] = {label: [] for label in sweep.grid.learners}
    for pair, run, (_, leaves) in zip(sweep.grid.pairs, sweep.traced, sweep.learners, strict=True):
        learners[pair.label] += [run.digest, *map(hash_of, leaves)]
    hashes = {label: hash_of(" ".join(parts)) for label, parts in learners.items()}
    own = own_code()
    users_rules = _onlooker_digests(run for run in sweep.traced if not own.covers(run.instance.tree))
    digests = {"env": hash_of(f"{sweep.drawer.checksum([0])} {users_rules}"), "learners": hashes}
    metrics = {
        metric.name: hash_of(" ".join(sorted(set(_onlooker_digests(sweep.traced, (metric,))))))
        for metric in sweep.record
        if isinstance(metric, Metric)
    }
    return digests | ({"metrics": metrics} if metrics else {})


@pytree
class _Onlooker:
    """Keeps all that it is shown, so that its trace holds the whole of a game and nothing else."""

    needs = Needs(delay=True)

    def init(self, problem: Problem) -> jax.Array:
        return jnp.float32(0)

    def step(self, state: jax.Array, obs: Obs) -> tuple[jax.Array, PyTree]:
        shown = jax.tree.leaves((obs.awake, obs.features, obs.last))
        state += sum(leaf.astype(jnp.float32).sum() for leaf in shown)
        return state, jax.tree.map(lambda like: jnp.broadcast_to(obs.t, like.shape).astype(like.dtype), obs.last.action)


def _onlooker_digests(runs: Iterable[TracedRun], record: tuple[Metric, ...] = ()) -> list[str]:
    """A hash of what each of these runs' problems computes, and its `record`, whoever plays it."""
    onlooker, _ = Shapes.split(_Onlooker())
    problems = dict.fromkeys((run.instance, run.horizon) for run in runs)
    return [trace_run(onlooker, instance, horizon, record).digest for instance, horizon in problems]


def fingerprint_of(sweep: Sweep, settings: dict[str, Any], digests: dict[str, Any]) -> dict[str, str]:
    """What is the same in all shards of a sweep, and tells it from others before any work is done."""
    compared = min(_COMPARED_DRAWS, 1 + _COMPARED_BYTES // max(sweep.drawer.redrawn, 1)) if sweep.shard else 0
    compiler = f"{jax.__version__} {jaxlib.__version__} {sweep.budget.platform}"
    fingerprint = {
        "settings": hash_of(json.dumps(settings)),
        "data": digests["env"],
        "code": hash_of(json.dumps([compiler, digests["learners"]])),
    }
    return fingerprint | ({"draws": sweep.drawer.checksum(sweep.all_draws[:compared])} if compared else {})


def difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    """What sets two fingerprints apart, in words."""
    if one.get("draws", other.get("draws")) != other.get("draws", one.get("draws")):  # Only shards have this.
        one = {**one, "data": None}
    return next((words for part, words in _DIFFERENCES.items() if one.get(part) != other.get(part)), None)


def check_attributes(attrs: Mapping[str, str] | None) -> dict[str, str]:
    """A user's attributes, if a netCDF file can hold them beside the result's own."""
    if not isinstance(attrs, Mapping | None):
        raise InputError(f"attrs must be a dict from names to text, not {attrs!r:.60}.")
    for name, text in (attrs or {}).items():
        if not isinstance(name, str) or not NAME.fullmatch(name) or name in _OWN_ATTRIBUTES:
            raise InputError(
                f"{name!r} cannot name an attribute: start with a letter, and avoid {', '.join(_OWN_ATTRIBUTES)}."
            )
        if not isinstance(text, str):
            raise InputError(f"The attribute {name!r} must be text, not {text!r:.60}.")
    return {name: check_text(f"The attribute {name!r}", text) for name, text in (attrs or {}).items()}


def attributes_of(result: Result, records: Mapping[str, Any]) -> dict[str, Any]:
    """The result's own attributes. Those of `records` that are not empty are kept as JSON."""
    sweep = result.sweep
    versions = {module.__name__: module.__version__ for module in (sleepjax, jax, jaxlib, np)}
    attrs = {
        "format_version": storage.FORMAT_VERSION,
        "comparator": "; ".join(result.comparators),
        **{name: json.dumps(record) for name, record in records.items() if record},
        "versions": json.dumps(versions),
        "device": device_name(),
        "batch_width": json.dumps({label: sorted(found) for label, found in result.widths.items()}),
    }
    notes = dict.fromkeys(getattr(world.env, "notes", "") for world in sweep.grid.worlds)
    if text := "\n".join(note for note in notes if note and isinstance(note, str)):
        attrs["notes"] = text.replace("\0", "").encode(errors="backslashreplace").decode()
    if result.checksum is not None:
        attrs["draws_checksum"] = checksum_text(result.checksum)
    return attrs | shard_attributes(sweep.shard)


def shard_attributes(shard: Sequence[int] | None) -> dict[str, str]:
    return {} if shard is None else {"shard": "{}/{}".format(*shard)}
