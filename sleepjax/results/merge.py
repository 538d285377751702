"""`merge`: results with other seeds, draws or learners, checked to be of one experiment and joined into one."""

import dataclasses
import json
import math
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from sleepjax.engine.saving import storage
from sleepjax.engine.saving.provenance import describe_indices, difference
from sleepjax.engine.sweeps.draws import checksum_text
from sleepjax.engine.sweeps.result import fits_in_memory
from sleepjax.errors import InputError, readable_bytes
from sleepjax.results.labels import learner_axes, learner_notes, stopping_learners, tex_values
from sleepjax.results.selection import RUN_DIMS, as_result, with_learners

MERGED_DIMS = ("learner", *RUN_DIMS)
Entry = TypeVar("Entry")
Place = tuple[np.ndarray, ...]  # indexes a part's runs in an array of the whole, over MERGED_DIMS


@dataclasses.dataclass(frozen=True)
class Part:
    """One of the results to merge, with its attributes parsed. `name` is what messages call it."""

    name: str
    result: xr.Dataset

    @cached_property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.result.attrs["settings"])

    @property
    def draws(self) -> frozenset[int]:
        return frozenset(self.result["draw"].values.tolist())

    @property
    def checksum(self) -> str | None:
        """The checksum of its draws' instances, or None if it has been cut down to fewer draws since."""
        has_all_draws = describe_indices(self.result["draw"].values.tolist()) == self.settings["draws"]
        return self.result.attrs.get("draws_checksum") if self.shard or has_all_draws else None

    @property
    def digests(self) -> dict[str, Any]:
        return json.loads(self.result.attrs.get("digests", "{}"))

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return json.loads(self.result.attrs.get("fingerprint", "{}"))

    @property
    def shard(self) -> tuple[int, ...] | None:
        """Its number and the count of shards."""
        return tuple(map(int, self.result.attrs["shard"].split("/"))) if "shard" in self.result.attrs else None

    @cached_property
    def labels(self) -> list[str]:
        return self.result["learner"].values.tolist()

    @property
    def recorded(self) -> dict[str, Any]:
        """What it was asked to record and still holds, by name: a metric's settings, or else the name again."""
        asked = {one if isinstance(one, str) else one["name"]: one for one in self.settings["record"]}
        return {name: one for name, one in asked.items() if name in self.result}

    def metric_digest(self, name: str) -> str | None:
        """The hash of a metric's code. The variable's copy survives renaming, and the result's survives arithmetic."""
        return self.result[name].attrs.get("digest") or self.digests.get("metrics", {}).get(name)

    @property
    def axes(self) -> list[str]:
        """The swept axes, which are not an array's own dimensions, such as `action_0`."""
        dims = [str(dim) for dim in self.result.dims if dim not in (*MERGED_DIMS, "t", "arm")]
        return [dim for dim in dims if dim in self.settings["axes"] or not re.fullmatch(r".+_\d+", dim)]

    @property
    def axes_by_learner(self) -> dict[str, list[str]]:
        """The axes that apply to each learner: all of them, where the result does not say."""
        return dict.fromkeys(self.labels, self.axes) | learner_axes(self.result)


def merge(results: Iterable[xr.Dataset | str | os.PathLike[str]]) -> xr.Dataset:
    """Join results, or their files: the shards of a sweep, or more seeds, draws or learners for a finished one.

    The whole is what one call of `simulate` would have given. So the parts must share their environment, horizon, key
    and checkpoints, a label must mean the same learner in each and a name the same metric, and every learner must have
    every draw and seed once. Anything else is refused by name. Learners stay in the order given, and may bring axes and
    diagnostics of their own.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.3, 0.6]))
    >>> parts = [sj.simulate(sj.UCB(), env, horizon=100, seeds=seeds) for seeds in (2, range(2, 4))]
    >>> merge(parts).seed.values.tolist()
    [0, 1, 2, 3]
    """
    alone = isinstance(results, str | os.PathLike) or hasattr(results, "attrs")
    given: list[object] = [results] if alone else list(results)
    if not given:
        raise InputError("There are no results to merge.")
    parts = [_read_part(place, one) for place, one in enumerate(given, 1)]
    _check_parts(parts)
    indexes = {dim: _index(parts, dim) for dim in MERGED_DIMS}
    places = [np.ix_(*(indexes[dim].get_indexer(part.result[dim].values) for dim in MERGED_DIMS)) for part in parts]
    _check_each_run_once(parts, indexes, places)

    sizes = {dim: size for part in parts for dim, size in part.result.sizes.items()}
    sizes |= {dim: len(index) for dim, index in indexes.items()}
    axes = list(dict.fromkeys(axis for part in parts for axis in part.axes))
    names = dict.fromkeys(str(name) for part in parts for name in part.result.data_vars)
    data = {name: _variable(name, parts, places, axes, sizes) for name in names}
    coords = {name: one.variable.copy() for part in parts for name, one in part.result.coords.items()}
    coords |= {
        dim: xr.Variable(dim, np.array(index.tolist(), str if dim == "learner" else index.dtype))
        for dim, index in indexes.items()
    }
    for name, coordinate in coords.items():
        coordinate.attrs = _coordinate_attributes(parts, str(name))
    return xr.Dataset(data, coords, _attributes(parts, indexes))


# Building the whole.


def _index(parts: list[Part], dim: str) -> pd.Index:
    """Learners as they were given, and draws and seeds ascending, unless a sweep listed them in another order."""
    held = _held_along(dim, parts)
    if dim == "learner":
        return pd.Index(held)
    is_as_listed = any(describe_indices(held) == part.settings[f"{dim}s"] for part in parts)
    return pd.Index(held if is_as_listed else sorted(held), parts[0].result[dim].dtype)


def _check_each_run_once(parts: list[Part], indexes: dict[str, pd.Index], places: list[Place]) -> None:
    shape = [len(indexes[dim]) for dim in MERGED_DIMS]

    def run_at(run: int) -> str:
        learner, draw, seed = (
            index[at] for index, at in zip(indexes.values(), np.unravel_index(run, shape), strict=True)
        )
        return f"draw {draw}, seed {seed} of {learner!r}"

    runs = [np.ravel_multi_index(place, shape).ravel() for place in places]
    held, copies = np.unique(np.concatenate(runs), return_counts=True)
    if len(repeated := held[copies > 1]):
        one, other, *_ = (part for part, own in zip(parts, runs, strict=True) if repeated[0] in own)
        raise InputError(
            f"{one.name} and {other.name} overlap: both hold {run_at(repeated[0])}. "
            "Give new indices, as in seeds=range(10, 20), or a new label."
        )
    if len(held) < math.prod(shape):
        missing = np.setdiff1d(np.arange(len(held) + 1), held)[0]
        raise InputError(f"No result holds {run_at(missing)}. Every learner needs the same seeds on the same draws.")


def _variable(
    name: str, parts: list[Part], places: list[Place], axes: list[str], sizes: dict[Hashable, int]
) -> xr.Variable:
    """As in `simulate`, a run is repeated along other learners' axes, and a diagnostic that it lacks is NaN."""
    found = [
        (part.result[name].variable, place) for part, place in zip(parts, places, strict=True) if name in part.result
    ]
    after = [dim for dim in found[0][0].dims if dim not in (*MERGED_DIMS, *axes)]
    own = {dim: sizes[dim] for dim in ("learner", *axes, *RUN_DIMS, *after)}
    dtype = np.result_type(*(values.dtype for values, _ in found))
    has_gaps = len(found) < len(parts)
    if has_gaps and dtype.kind != "f":
        dtype = np.dtype(float)
    size = math.prod(own.values()) * dtype.itemsize
    if not fits_in_memory(size):
        raise InputError(f"The merged {name!r} would take {readable_bytes(size)}, which is more memory than is free.")
    attrs = {key: text for values, _ in found for key, text in values.attrs.items()}
    whole = xr.Variable(own, np.full(list(own.values()), np.nan if has_gaps else 0, dtype), attrs)
    view = whole.transpose(*MERGED_DIMS, ...)
    for values, place in found:
        view.values[place] = values.set_dims(view.dims).values
    return whole


def _coordinate_attributes(parts: list[Part], name: str) -> dict[str, str]:
    """A coordinate's attributes: what every part says of its own labels."""
    having = [part.result for part in parts if name in part.result.coords]
    attrs = {key: value for result in having for key, value in result[name].attrs.items()}
    if marked := dict.fromkeys(text for result in having for text in tex_values(result, name)):
        attrs["tex"] = json.dumps(list(marked))
    if name == "learner":
        attrs["axes"] = json.dumps(_by_label(parts, [part.axes_by_learner for part in parts]))
        attrs["notes"] = json.dumps(_by_label(parts, [learner_notes(part.result) for part in parts]))
        if stopping := dict.fromkeys(label for result in having for label in stopping_learners(result)):
            attrs["stopping"] = json.dumps(list(stopping))
    return attrs


def _by_label(parts: list[Part], entries: list[dict[str, Entry]]) -> dict[str, Entry]:
    """Each part's entries for the learners that it still holds."""
    return {
        label: own[label] for part, own in zip(parts, entries, strict=True) for label in part.labels if label in own
    }


def _attributes(parts: list[Part], indexes: dict[str, pd.Index]) -> dict[str, Any]:
    """The whole's attributes. Where parts differ in one, as in their device, each value gets a line."""
    every = [part.result.attrs for part in parts]
    joined = {}
    for name in dict.fromkeys(name for attrs in every for name in attrs if name not in ("shard", "draws_checksum")):
        values = {str(attrs[name]): attrs[name] for attrs in every if name in attrs}
        joined[name] = next(iter(values.values())) if len(values) == 1 else "\n".join(values)
    if len({attrs.get("fingerprint") for attrs in every}) > 1:
        joined.pop("fingerprint")  # No one call made the whole, so none may take it for its own work.
    elif "fingerprint" in joined:  # Only shards need the part that compares one another's draws.
        joined["fingerprint"] = json.dumps({name: one for name, one in parts[0].fingerprint.items() if name != "draws"})
    checksums = {part.draws: part.checksum for part in parts if part.checksum}
    # The checksums add up to the whole's only if their sets of draws are disjoint and cover it.
    if sum(map(len, checksums)) == len(frozenset().union(*checksums)) == len(indexes["draw"]):
        joined["draws_checksum"] = checksum_text(sum(int(one, 16) for one in checksums.values()))
    if "digests" in joined:
        joined["digests"] = json.dumps(_merged_digests(parts))
    widths = [json.loads(attrs["batch_width"]) for attrs in every]
    width_by_label = {
        label: sorted({width for one in widths for width in one.get(label, ())}) for label in indexes["learner"]
    }
    return joined | {
        "format_version": max(attrs["format_version"] for attrs in every),
        "comparator": "; ".join(dict.fromkeys(text for attrs in every for text in attrs["comparator"].split("; "))),
        "settings": json.dumps(_merged_settings(parts, indexes)),
        "batch_width": json.dumps(width_by_label),
    }


def _merged_digests(parts: list[Part]) -> dict[str, Any]:
    digests = next(part.digests for part in parts if part.digests)
    digests["learners"] = _by_label(parts, [part.digests.get("learners", {}) for part in parts])
    if metrics := {str(name): one for part in parts for name in part.result if (one := part.metric_digest(str(name)))}:
        digests["metrics"] = metrics
    return digests


def _merged_settings(parts: list[Part], indexes: dict[str, pd.Index]) -> dict[str, Any]:
    settings = parts[0].settings | {f"{dim}s": describe_indices(indexes[dim].tolist()) for dim in RUN_DIMS}
    settings["learners"] = _by_label(parts, [part.settings["learners"] for part in parts])
    settings["axes"] = {name: values for part in parts for name, values in part.settings["axes"].items()}
    settings["record"] = list({name: one for part in parts for name, one in part.recorded.items()}.values())
    return settings


# Checking that the parts belong together.


def _read_part(place: int, given: object) -> Part:
    """The result or file that is number `place` in the list."""
    name, result = f"result {place}", given
    if isinstance(given, str | os.PathLike):
        name, result = str(given), storage.load(given)
    if not isinstance(result, xr.Dataset):
        raise InputError(f"merge takes results or their files, not {given!r:.60}.")
    if "settings" not in result.attrs or "learner" not in result.coords:
        raise InputError(f"{name} has lost its settings or its learner's label, so it cannot be checked.")
    part = Part(name, with_learners(as_result(result)))
    if not set(RUN_DIMS) <= set(result.indexes):
        raise InputError(f"{name} has lost its draws or seeds. Select them with lists, as in seed=[0].")
    if len(set(part.labels)) < len(part.labels):
        raise InputError(f"{name} holds two learners with one label.")
    for variable, values in part.result.data_vars.items():
        if not set(MERGED_DIMS) <= set(values.dims):
            raise InputError(f"{variable!r} in {name} does not have a value for each run. Drop it, or add it later.")
    for axis in part.settings["axes"]:
        if axis not in result.coords and any(axis in part.axes_by_learner[label] for label in part.labels):
            raise InputError(f"{name} has lost its axis {axis!r}, so nothing says which value its runs had.")
    return part


def _held_along(dim: str, parts: list[Part]) -> list[Any]:
    """The parts' learners, draws or seeds as they first appear. Shards, in order, give the order of their sweep."""
    ordered = parts if dim == "learner" else sorted(parts, key=lambda part: part.shard or (0, 1))
    return list(dict.fromkeys(value for part in ordered for value in part.result[dim].values.tolist()))


def _check_parts(parts: list[Part]) -> None:
    """Refuse parts that one call of `simulate` could not have made together."""
    first_with: dict[tuple[str, Hashable], Part] = {}
    for part in parts:
        _check_same_problem(parts[0], part)
        if part.checksum:
            first = first_with.setdefault(("draws", part.draws), part)
            if first.checksum != part.checksum:
                raise _mismatch(first, part, "its env has the same settings, but other data in some of the draws")
        for name in part.result.coords.keys() - set(MERGED_DIMS):
            _check_same_coordinate(first_with.setdefault(("coordinate", name), part), part, str(name))
        for label in part.labels:
            _check_same_learner(first_with.setdefault(("learner", label), part), part, label)
    for name in dict.fromkeys(str(name) for part in parts for name in part.result.data_vars):
        # A part that has the metric's digest comes first, so that all digests are compared with one.
        first, *others = sorted(
            (part for part in parts if name in part.result), key=lambda part: not part.metric_digest(name)
        )
        for part in others:
            _check_same_variable(first, part, name)
    sweeps = defaultdict(list)
    for part in parts:
        if part.shard:
            sweeps[part.fingerprint["settings"]].append(part)
    for shards in sweeps.values():
        _check_shards(shards)


def _mismatch(one: Part, other: Part, reason: str) -> InputError:
    return InputError(f"{other.name} does not match {one.name}: {reason}.")


def _check_same_setting(one: Part, other: Part, path: str, first: object, second: object) -> None:
    """Name the innermost setting that differs. One that an older result lacks counts as switched off."""
    if isinstance(first, dict) and isinstance(second, dict):
        for name in first | second:
            if (name in first and name in second) or first.get(name) or second.get(name):
                _check_same_setting(one, other, f"{path}.{name}", first.get(name), second.get(name))
    elif json.dumps(first) != json.dumps(second):
        change = f"Its {path} is {_short_json(second)}, not {_short_json(first)}"
        raise _mismatch(one, other, f"it was made with other settings. {change}")


def _short_json(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _check_same_problem(one: Part, other: Part) -> None:
    for name in ("env", "horizon", "key", "checkpoints"):
        _check_same_setting(one, other, name, one.settings[name], other.settings[name])
    digests = [part.digests.get("env") for part in (one, other)]
    if _hashes_differ(one, other, digests, format1_hash="data", format1_settings=("learners", "draws")):
        raise _mismatch(one, other, "its env has the same settings, but other data or code")


def _check_same_coordinate(one: Part, other: Part, name: str) -> None:
    if not one.result[name].variable.equals(other.result[name].variable):
        advice = " If these are two learners' own axes, rename one." if name in one.axes else ""
        raise InputError(f"{other.name} and {one.name} differ in {name!r}.{advice}")


def _check_same_variable(one: Part, other: Part, name: str) -> None:
    """Refuse two things that were recorded under one name."""
    both = one, other
    digests = [part.metric_digest(name) for part in both]
    are_metrics = [bool(part.metric_digest(name)) or isinstance(part.recorded.get(name), dict) for part in both]
    shapes = [
        {
            dim: size
            for dim, size in part.result[name].sizes.items()
            if dim not in (*MERGED_DIMS, *part.settings["axes"])
        }
        for part in both
    ]
    bests = {part.result[name].attrs.get("best") for part in both} - {None}
    if are_metrics[0] != are_metrics[1]:
        reason = "is a metric in only one of them"
    elif shapes[0] != shapes[1]:
        reason = f"has the dimensions {shapes[1]}, not {shapes[0]}"
    elif all(digests) and digests[0] != digests[1]:
        reason = "is a metric with other code or constants, or was traced by another version of JAX or sleepjax"
    elif len(bests) > 1:
        reason = "has another best="
    else:
        # A learner's own digest covers what was recorded with it.
        if all(are_metrics) and not all(digests) and set(one.labels).isdisjoint(other.labels):
            message = f"{other.name} is from an older sleepjax, so nothing shows that its metric {name!r}"
            warnings.warn(f"{message} is that of {one.name}.", stacklevel=4)
        return
    raise _mismatch(one, other, f"its {name!r} {reason}. Rename or drop the variable in one of them")


def _check_same_learner(one: Part, other: Part, label: str) -> None:
    _check_same_setting(one, other, label, *(part.settings["learners"].get(label) for part in (one, other)))
    for name in one.result.data_vars.keys() ^ other.result.data_vars.keys():
        having = one if name in one.result else other
        if having.result[name].sel(learner=label).notnull().any():
            raise InputError(f"{other.name} and {one.name} differ in {name!r}: only {having.name} recorded it.")
    if bool(one.digests) != bool(other.digests):
        older = other if one.digests else one
        message = f"{older.name} is from sleepjax 0.1, so nothing shows that its {label!r} ran the same code."
        warnings.warn(f"{message} The changelog lists the results that have changed since.", stacklevel=4)
    digests = [part.digests.get("learners", {}).get(label) for part in (one, other)]
    if _hashes_differ(one, other, digests, format1_hash="code", format1_settings=("learners", "record")):
        raise _mismatch(one, other, f"its {label!r} ran other code, or on another JAX version or backend")


def _hashes_differ(
    one: Part, other: Part, digests: list[str | None], format1_hash: str, format1_settings: tuple[str, ...]
) -> bool:
    """Whether the two parts' `digests` are both known, and differ.

    Files of format 1 have none. Their fingerprint's `format1_hash` serves instead, but it depends on
    `format1_settings` too, so it is compared only where those are equal.
    """
    if not any(digests) and all(one.settings[name] == other.settings[name] for name in format1_settings):
        digests = [one.fingerprint.get(format1_hash), other.fingerprint.get(format1_hash)]
    return all(digests) and digests[0] != digests[1]


def _check_shards(shards: list[Part]) -> None:
    """The shards of one sweep must all be there."""
    numbers, totals = zip(*(shard.shard or () for shard in shards), strict=True)
    first, total = shards[0], totals[0]
    for shard, count in zip(shards, totals, strict=True):
        if words := difference(first.fingerprint, shard.fingerprint):
            raise _mismatch(first, shard, f"it was made with {words}")
        if count != total:
            raise InputError(f"{shard.name} is one of {count} shards, but {first.name} is one of {total}.")
    if missing := sorted(set(range(total)) - set(numbers)):
        names = [f"{number}/{total}" if number else f"0/{total} (also called {total}/{total})" for number in missing]
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        noun = "shards" if len(names) > 1 else "shard"
        raise InputError(f"Missing {noun} {', '.join(names[:20])}{more}.")
    for dim in RUN_DIMS:
        if describe_indices(_held_along(dim, shards)) != first.settings[f"{dim}s"]:
            raise InputError(
                f"The shards do not hold each {dim} of their sweep, in order. Merge them as they were made."
            )
