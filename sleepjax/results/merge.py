"""`merge`: the shards of a sweep, joined into its whole result."""

import itertools
import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sleepjax.engine.saving import storage
from sleepjax.engine.saving.provenance import describe_indices, difference
from sleepjax.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

_RUNS = ("draw", "seed")


class _Shard(NamedTuple):
    name: str
    number: int
    total: int
    result: "xr.Dataset"


def merge(shards: "Iterable[xr.Dataset | str | os.PathLike[str]]") -> "xr.Dataset":
    """Join the results of `simulate(..., shard=(index, count))`, given in any order as results or as files.

    Shards that are missing, repeated, cut down or from another sweep are refused by name.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.3, 0.6]))
    >>> shards = [sj.simulate(sj.UCB(), env, horizon=100, seeds=4, shard=(index, 2)) for index in (1, 0)]
    >>> merge(shards).seed.values.tolist()
    [0, 1, 2, 3]
    """
    alone = isinstance(shards, str | os.PathLike) or hasattr(shards, "attrs")
    given: list[Any] = [shards] if alone else list(shards)
    if not given:
        raise InputError("There are no shards to merge.")
    found = [_read(place, one) for place, one in enumerate(given, 1)]
    for shard in found[1:]:
        _check_same_sweep(found[0], shard)
    found.sort(key=lambda shard: shard.number)
    _check_each_once(found)
    return _joined(found)


def _read(place: int, given: Any) -> _Shard:
    is_file = isinstance(given, str | os.PathLike)
    name, result = (str(given), storage.load(given)) if is_file else (f"result {place}", given)
    if not hasattr(result, "data_vars"):
        raise InputError(f"merge takes results or their files, not {given!r:.60}.")
    if "shard" not in result.attrs or "fingerprint" not in result.attrs:
        raise InputError(f"{name} is not a shard: it was not made with shard= (--shard).")
    if not set(_RUNS) <= set(result.dims):
        raise InputError(f"{name} has lost its draws or seeds. Merge shards as they were made.")
    number, total = map(int, result.attrs["shard"].split("/"))
    return _Shard(name, number, total, result)


def _check_same_sweep(first: _Shard, other: _Shard) -> None:
    one, two = first.result, other.result
    if words := difference(*(json.loads(result.attrs["fingerprint"]) for result in (one, two))):
        raise InputError(f"{other.name} does not match {first.name}: it was made with {words}.")
    if first.total != other.total:
        raise InputError(f"{other.name} is one of {other.total} shards, but {first.name} is one of {first.total}.")
    for name in sorted({*one.variables, *two.variables} - set(_RUNS), key=str):
        alike = name in one.variables and name in two.variables and one[name].dims == two[name].dims
        if not alike or (name in one.coords and not one[name].variable.equals(two[name].variable)):
            raise InputError(f"{other.name} and {first.name} differ in {name!r}. Merge shards as they were made.")


def _check_each_once(shards: list[_Shard]) -> None:
    total = shards[0].total
    for one, other in itertools.pairwise(shards):
        if one.number == other.number:
            raise InputError(f"{one.name} and {other.name} overlap: both are shard {one.number}/{total}.")
    if missing := sorted(set(range(total)) - {shard.number for shard in shards}):
        names = [f"{number}/{total}" if number else f"0/{total} (also called {total}/{total})" for number in missing]
        more = f" and {len(names) - 20:,} more" * (len(names) > 20)
        raise InputError(f"Missing shard{'s' * (len(names) > 1)} {', '.join(names[:20])}{more}.")


def _joined(shards: list[_Shard]) -> "xr.Dataset":
    """Shards are blocks of draws x seeds in reading order, so each index first appears in its place."""
    import pandas as pd
    import xarray as xr

    first, settings = shards[0].result, json.loads(shards[0].result.attrs["settings"])
    runs = {dim: pd.Index(np.concatenate([shard.result[dim].values for shard in shards])).unique() for dim in _RUNS}
    places = [np.ix_(*(runs[dim].get_indexer(shard.result[dim].values) for dim in _RUNS)) for shard in shards]
    held = np.zeros([len(runs[dim]) for dim in _RUNS], np.int32)
    for place in places:
        np.add.at(held, place, 1)
    if (held != 1).any() or any(describe_indices(runs[dim].tolist()) != settings[f"{dim}s"] for dim in _RUNS):
        raise InputError("The shards do not hold each draw and seed once, in order. Merge them as they were made.")
    data = {}
    for name, variable in first.data_vars.items():
        if not set(_RUNS) <= set(variable.dims):
            raise InputError(f"{name!r} in {shards[0].name} has no draws or seeds. Merge shards as they were made.")
        shape = [len(runs[str(dim)]) if dim in _RUNS else size for dim, size in variable.sizes.items()]
        whole, axes = np.empty(shape, variable.dtype), variable.get_axis_num(_RUNS)
        for shard, place in zip(shards, places, strict=True):
            np.moveaxis(whole, axes, (0, 1))[place] = np.moveaxis(shard.result[name].values, axes, (0, 1))
        data[name] = variable.dims, whole
    coords = {name: runs[str(name)].values if name in _RUNS else one.variable for name, one in first.coords.items()}
    return xr.Dataset(data, coords, _joined_attributes([shard.result.attrs for shard in shards]))


def _joined_attributes(every: list[dict[str, Any]]) -> dict[str, Any]:
    """Where shards differ, as in their device, each value gets a line."""
    joined = {}
    for name in dict.fromkeys(name for attrs in every for name in attrs if name != "shard"):
        values = {str(attrs[name]): attrs[name] for attrs in every if name in attrs}
        joined[name] = next(iter(values.values())) if len(values) == 1 else "\n".join(values)
    widths = [json.loads(attrs["batch_width"]) for attrs in every]
    together = {label: sorted({width for one in widths for width in one[label]}) for label in widths[0]}
    return joined | {"batch_width": json.dumps(together)}
