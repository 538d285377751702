"""A result's labels as text: which are LaTeX, and each learner's note, swept axes and whether it can stop.

`simulate` keeps these in the attributes of the coordinates, where they survive selecting, arithmetic and saving.
"""

import itertools
import json
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sleepjax.protocol.tex import Tex


def tex_values(data: xr.Dataset, name: str) -> list[str]:
    """The values of the coordinate `name` that were given as `sj.tex`."""
    return json.loads(_attribute(data, name, "tex") or "[]")


def learner_notes(data: xr.Dataset) -> dict[str, str]:
    """The note of each learner that has one, such as "practical constants", by label."""
    return json.loads(_attribute(data, "learner", "notes") or "{}")


def learner_axes(data: xr.Dataset) -> dict[str, list[str]]:
    """The swept axes that each learner's runs depend on, by label."""
    return json.loads(_attribute(data, "learner", "axes") or "{}")


def stopping_learners(data: xr.Dataset) -> list[str]:
    """The labels of those of its learners that have `done`."""
    labels = json.loads(_attribute(data, "learner", "stopping") or "[]")
    return [label for label in labels if label in data["learner"].values]


def _attribute(data: xr.Dataset, coordinate: str, name: str) -> str | None:
    return data[coordinate].attrs.get(name) if coordinate in data.coords else None


def coordinate_values(data: xr.Dataset, name: str) -> list[Any]:
    """The values of the coordinate `name` as a flat list, in which those given as `sj.tex` are `Tex` again."""
    marked = tex_values(data, name)
    return [Tex(value) if value in marked else value for value in data[name].values.ravel()]


def value_text(value: object) -> str:
    """A value of an axis, as it is shown."""
    if isinstance(value, str):
        return str(value)
    value = np.asarray(value)[()]
    if isinstance(value, np.integer):
        return f"{value:,}"
    return f"{value:g}" if isinstance(value, np.floating) else str(value)


def setting_text(name: str, value: object) -> str:
    """`cost = 0.05` for a number, and the value alone for a text."""
    return value_text(value) if isinstance(value, str) else f"{name} = {value_text(value)}"


def join_text(parts: Iterable[str], escape: Callable[[str], str], between: str = "") -> str:
    """`parts` as one text. If some are LaTeX then so is the whole, and the others pass through `escape`."""
    parts = list(parts)
    if any(isinstance(part, Tex) for part in parts):
        return Tex(between.join(part if isinstance(part, Tex) else escape(part) for part in parts))
    return between.join(parts)


def unused_axes(data: xr.Dataset, learners: Sequence[Sequence[str]] | None = None) -> list[set[str]]:
    """For each position along `learner`, the axes that sweep only other learners, along which its values repeat.

    Args:
        learners: for each position, the labels of all the learners behind it, as both of a compared pair.
    """
    if "learner" not in data.coords:
        return [set()] * data.sizes.get("learner", 1)
    used_by = learner_axes(data)
    swept = {name for names in used_by.values() for name in names if name in data.coords}
    unused = []
    for position, labels in enumerate(learners or [[label] for label in coordinate_values(data, "learner")]):
        own = data.isel(learner=position, missing_dims="ignore")
        candidates = swept.difference(*(used_by.get(label, swept) for label in labels))
        # Arithmetic on a result can make a learner's values differ along such an axis after all.
        unused.append({name for name in candidates if _repeats(own, name)})
    return unused


def _repeats(data: xr.Dataset, dim: str) -> bool:
    variables = [values.variable for values in data.data_vars.values() if dim in values.dims]
    return all(values.broadcast_equals(values.isel({dim: 0})) for values in variables)


def fold_learner_axes(
    data: xr.Dataset, escape: Callable[[str], str], keep: Collection[Hashable] = ()
) -> tuple[xr.Dataset, list[int]]:
    """`data` with each learner at each of its own settings along `learner`, and the position that each came from.

    Every axis that sweeps only some of the learners is folded in, but for those to `keep`. The new labels give the
    settings and the learner's note, as in `OTCG, rate = 4 (practical constants)`.
    """
    unused = unused_axes(data)
    notes = learner_notes(data)
    folded = [str(name) for name in data.coords if name not in keep and any(name in names for names in unused)]
    values = {name: coordinate_values(data, name) for name in folded}
    points, labels = [], []
    for position, label in enumerate(coordinate_values(data, "learner")):
        own = [name for name in folded if name not in unused[position]]
        note = f" ({notes[label]})" if label in notes else ""
        for indices in itertools.product(*(range(len(values[name])) for name in own)):
            point = dict(zip(own, indices, strict=True))
            settings = [setting_text(name, values[name][index]) for name, index in point.items()]
            labels.append(join_text([join_text([value_text(label), *settings], escape, ", "), note], escape))
            points.append(point | {"learner": position})
    if dims := [name for name in folded if name in data.dims]:
        indexers = {dim: [point.get(dim, 0) for point in points] for dim in ("learner", *dims)}
        data = data.isel({dim: xr.Variable("learner", indices) for dim, indices in indexers.items()})
    marked = {"tex": json.dumps([label for label in labels if isinstance(label, Tex)])}
    data = data.drop_vars(folded).assign_coords(learner=("learner", labels, marked))
    return data, [point["learner"] for point in points]
