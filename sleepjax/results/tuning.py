"""`tune`: each learner's best settings, chosen on runs that play no part in the comparison."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sleepjax.engine.arguments import Checkpoints, Record, check_record
from sleepjax.engine.simulate import simulate
from sleepjax.engine.sweeps.grid import Grid, Learners, by_label, is_plain
from sleepjax.errors import InputError, check_choice
from sleepjax.hashing import hash_of
from sleepjax.protocol.axes import Axis, find_axes, substitute
from sleepjax.protocol.keys import Key, key_words
from sleepjax.protocol.learner import AnyLearner
from sleepjax.protocol.problem import DIRECTIONS, Metric
from sleepjax.results.remarks import censored_runs, censoring_note
from sleepjax.results.selection import ANSWERS, BEST, DERIVED, RUN_DIMS, default_variable, final, is_numeric, quantity


class Tuned(dict[str, Any]):
    """`{label: learner}`, with the evidence for each learner that had settings to choose from.

    Attributes:
        chosen: by label, the best value of each of the learner's axes. With `per`, a dict from that axis's values,
            nested for several axes.
        results: by label, the result of the tuning runs.
    """

    def __init__(self) -> None:
        super().__init__()
        self.chosen: dict[str, dict[Any, Any]] = {}
        self.results: dict[str, xr.Dataset] = {}


def tune(
    learners: Learners,
    env: object,
    *,
    horizon: int | Axis,
    seeds: int | Sequence[int],
    draws: int | Sequence[int] = 1,
    key: Key = 0,
    variable: str | None = None,
    best: str | None = None,
    per: str | Sequence[str] | None = None,
    checkpoints: Checkpoints = 1,
    record: Record = (),
    batch_size: int | None = None,
    axes: Mapping[str, Iterable[object]] | None = None,
    progress: bool | None = None,
) -> Tuned:
    """Give each learner the best of its own swept settings: by default, those with the least mean final regret.

    Each learner runs on its own grid, so grids add rather than multiply. The runs' key is a hash of `key`, so their
    draws and rounds are none that `simulate` uses, and the winner's luck does not carry over to it. What is not random,
    such as a `Table` of losses, is of course the same in both. A best value that is the least or the greatest of its
    axis brings a warning, since a better one may lie beyond. So does an axis whose values all score the same.

    Settings are compared on the same runs. Runs that are NaN at every setting are left out, and a setting with other
    runs that are NaN is passed over. Both bring a warning. So do runs that had not stopped at the cap, and by
    `"stopping_time"` a setting with any such run is passed over.

    Args:
        learners: a list, or a dict from labels to learners. One without axes of its own is returned as it is.
        env, horizon: as for `simulate`. Where they are swept, a setting is judged by its mean over their points.
        variable: what to judge by, as for `summary`: by default regret, or the loss in a game without it.
        best: `"min"` or `"max"`. By default the variable's own; pulls, observations and diagnostics have none.
        per: an axis of the environment or the horizon, or a list of them, to choose anew at each value. `simulate`
            then finds each point's setting by its label or value, in any order, and refuses a point that has none.
        seeds, draws, key, checkpoints, record, batch_size, axes, progress: as for `simulate`.

    Returns:
        Learners by label, in the order given, for `simulate`. Its `chosen` and `results` hold the evidence.

    >>> import sleepjax as sj
    >>> env = sj.Environment(sj.Bernoulli([0.3, 0.5]))
    >>> best = tune([sj.UCB(beta=sj.over("beta", [0.0, 0.5, 50.0]))], env, horizon=2_000, seeds=64)
    >>> best["UCB"].beta, best.chosen
    (0.5, {'UCB': {'beta': 0.5}})
    """
    record = check_record(record)
    if variable in ANSWERS and variable not in (getattr(one, "name", one) for one in record):
        record = (*record, variable)
    runs: dict[str, Any] = {"horizon": horizon, "seeds": seeds, "draws": draws, "key": _held_out_key(key), "axes": axes}
    options: dict[str, Any] = {"checkpoints": checkpoints, "batch_size": batch_size, "progress": progress}
    per = [per] if isinstance(per, str) else list(dict.fromkeys([] if per is None else per))
    sign = 1 if _direction("loss" if variable is None else variable, record, best) == "min" else -1
    grids = {label: Grid({label: learner}, env, horizon, axes) for label, learner in by_label(learners).items()}
    for grid in grids.values():
        for name in per:
            check_choice("axis of the environment or horizon", name, grid.keys)
    tuned = Tuned()
    for label, learner in by_label(learners).items():
        tuned[label] = learner
        messages: list[str] = []
        if own := own_axes(grids[label]):
            tuned.results[label] = result = simulate({label: learner}, env, record=record, **runs, **options)
            judged_by = default_variable(result) if variable is None else variable
            scores = sign * _scores(label, result, judged_by, own, per, messages)
            tuned[label], tuned.chosen[label] = _best_per(label, grids[label], scores, per, {}, messages)
        for message in messages:
            warnings.warn(message, stacklevel=2)
    return tuned


def _direction(variable: str, record: Iterable[str | Metric], best: str | None) -> str:
    """Whether the least or the most of `variable` is best. It is decided before anything is run."""
    check_choice("best", best, (*DIRECTIONS, None))
    known: dict[str, str | None] = {name: rate.best for name, rate in DERIVED.items()} | BEST
    for one in record:
        known |= {one.name: one.best} if isinstance(one, Metric) else {one: BEST.get(one)}
    check_choice("variable", variable, known)
    if found := best or known[variable]:
        return found
    raise InputError(f'Nothing says whether less or more {variable!r} is better. Give tune best="min" or best="max".')


def _held_out_key(key: Key) -> int:
    """A key that no count, split or fold of `key` leads to."""
    words = np.asarray(key_words(key)).tolist()
    return int(hash_of(f"sleepjax.tune {words}")[:16], 16)


def own_axes(grid: Grid) -> list[str]:
    """The axes that sweep the grid's learners but not its environment or horizon."""
    return [name for name in grid.coords if name not in grid.keys]


def _scores(
    label: str, result: xr.Dataset, variable: str, own: list[str], per: list[str], messages: list[str]
) -> xr.DataArray:
    """The mean final value along the axes `own` and `per`. NaN where a setting lacks runs that others have."""
    chosen, last = quantity(result, variable), final(result)
    values = chosen.of(last)
    others = [dim for dim in values.dims if dim not in (*own, *per, *RUN_DIMS)]
    counted = values.notnull().any(own)
    lacking = (values.isnull() & counted).any([*others, *RUN_DIMS])
    if left_out := int((~counted & counted.any(RUN_DIMS)).sum(RUN_DIMS).max()):
        messages.append(f"{label}'s {variable} is NaN at every setting in up to {left_out:,} runs, which are left out.")
    if lacking.any():
        messages.append(
            f"{label}'s {variable} is NaN in some runs at {int(lacking.sum()):,} of {lacking.size:,} settings, "
            "which are passed over."
        )
    censored = censored_runs(last, chosen)
    if note := censoring_note(censored, chosen):
        if chosen.is_capped:
            is_unknown = (censored > 0).any(others)
            if is_unknown.all(own).any():
                raise InputError(f"{label} cannot be tuned, since no setting stops in all its runs. {note}")
            lacking = lacking | is_unknown
            note += f" So {int(is_unknown.sum()):,} of {is_unknown.size:,} settings are passed over."
        messages.append(note)
    return values.mean(RUN_DIMS).mean(others).where(~lacking)


def _best_per(
    label: str, grid: Grid, scores: xr.DataArray, per: list[str], fixed: dict[str, int], messages: list[str]
) -> tuple[AnyLearner | Axis, dict[Any, Any]]:
    """The best learner and its settings, at each point of the axes `per`."""
    if not per:
        return _best(label, grid.learners[label], scores, fixed, messages)
    name, values = per[0], scores[per[0]].values.tolist()
    found = [
        _best_per(label, grid, scores.isel({name: n}), per[1:], fixed | {name: n}, messages) for n in range(len(values))
    ]
    learners, chosen = zip(*found, strict=True)
    return dataclasses.replace(grid.keys[name], values=learners), dict(zip(values, chosen, strict=True))


def _best(
    label: str, learner: AnyLearner, scores: xr.DataArray, fixed: dict[str, int], messages: list[str]
) -> tuple[AnyLearner, dict[str, Any]]:
    """The learner at the least of `scores`, and the values of its axes there."""
    where = "".join(f" at {name} = {scores[name].item()}" for name in fixed)
    if scores.isnull().all():
        raise InputError(f"{label} cannot be tuned{where}: at each of its settings, the variable is NaN in some runs.")
    least = np.unravel_index(np.nanargmin(scores.values), scores.shape)
    point = {str(dim): int(index) for dim, index in zip(scores.dims, least, strict=True)}
    chosen = {name: scores[name].values[index].item() for name, index in point.items()}
    for name, value in chosen.items():
        values, along = scores[name], scores.isel(point | {name: slice(None)})
        if along.count() > 1 and along.min() == along.max():
            messages.append(f"{label} scores the same at every {name}{where}, so tuning it has changed nothing.")
        elif _is_ordered(learner, values) and value in (values.min(), values.max()) and along.min() < along.max():
            side = "smaller" if value == values.min() else "larger"
            messages.append(
                f"{label}'s best {name}{where}, {value:g}, lies at the edge of its grid. Try {side} values too."
            )
    return substitute(learner, point | fixed), chosen


def _is_ordered(learner: AnyLearner, values: xr.DataArray) -> bool:
    """Whether an axis's coordinates are numbers that the user gave, rather than positions in a list of objects."""
    return is_numeric(values) and any(
        use.labels or is_plain(use) for use in find_axes(learner) if use.name == values.name
    )
