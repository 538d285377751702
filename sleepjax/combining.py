"""`combine`: blend forecasters online, with ML-Poly's weights."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import pandas as pd
from jax import Array

from sleepjax.errors import InputError, check_choice
from sleepjax.io.dataset import Dataset, align_rows, as_pandas, is_default_index, is_pandas
from sleepjax.learners.sleeping_experts.ml_poly import PolynomialWeights
from sleepjax.learners.sleeping_experts.regrets import among_awake, round_regrets
from sleepjax.protocol.sums import Sum

# Each loss's derivative in the error, up to a constant factor.
_SLOPES: dict[str, Callable[[Array], Array]] = {"square": lambda error: error, "absolute": jnp.sign}
Tabular: TypeAlias = pd.DataFrame | pd.Series | npt.ArrayLike
_CHUNK = 4096  # rows in one compiled call, so that neither code nor working memory depends on their number


class Combination(NamedTuple):
    """What `combine` returns: pandas objects with the input's labels, or arrays if it had none.

    Attributes:
        predictions: (rows,) the blended forecasts; NaN in a row that has no forecast.
        weights: (rows, forecasters) each row sums to 1, and has 0 wherever a forecast is missing.
    """

    predictions: pd.Series | np.ndarray
    weights: pd.DataFrame | np.ndarray


def combine(forecasts: Tabular, targets: Tabular, loss: str = "square") -> Combination:
    """Blend forecasters row by row. A row's weights depend on who forecasts it and on the earlier rows, and no more.

    The rule is `MLPoly`'s, applied to the loss's tangent at the blend, so that it can beat every single forecaster. It
    has no settings, and its weights depend on neither the unit nor the level of the values. Arithmetic is in float64.
    Where the rule gives no weight to any of a row's forecasters, they are averaged.

    Args:
        forecasts: a row for each time, oldest first, and a column for each forecaster. A gap (NaN) is a sleeper: it has
            no weight in that row, and is judged only on the rows that it forecasts.
        targets: what came true in each row. A row without one, such as a future row, is predicted and teaches nothing.
            A Series is matched to a DataFrame by its index.
        loss: "square" or "absolute".

    >>> forecasts = pd.DataFrame({"low": [9, 19, 29, 39], "high": [13, 23, None, 43]})
    >>> blend = combine(forecasts, [10, 20, 30, None])
    >>> blend.predictions.round(1).tolist()
    [11.0, 19.0, 29.0, 40.4]

    Reference: Gaillard, Stoltz and van Erven 2014. The rule is that of `MLpol` in the R package opera.
    """
    check_choice("loss", loss, _SLOPES)
    forecasts, targets = as_pandas(forecasts), as_pandas(targets)
    if isinstance(forecasts, dict):
        raise InputError("forecasts must be a table, not a dict. Pass pd.DataFrame(forecasts).")
    table = _forecast_table(forecasts)
    truth = _target_column(targets, forecasts, len(table))
    predictions, weights = _blend(table, truth, loss)
    labelled = next((part for part in (forecasts, targets) if is_pandas(part)), None)
    if labelled is None:
        return Combination(predictions, weights)
    return Combination(
        pd.Series(predictions, labelled.index, name=getattr(targets, "name", None) if np.ndim(targets) == 1 else None),
        pd.DataFrame(weights, labelled.index, getattr(forecasts, "columns", None), copy=False),
    )


def _blend(table: np.ndarray, truth: np.ndarray, loss: str) -> tuple[np.ndarray, np.ndarray]:
    predictions, weights, unit = np.empty(len(table)), np.empty(table.shape), 0.0
    # One long chain of small steps suits a CPU, which also has float64.
    with jax.enable_x64(True), jax.default_device("cpu"):
        zeros = Sum(jnp.zeros(table.shape[1]), None)
        rule = PolynomialWeights(zeros, zeros, jnp.zeros((), jnp.float64))
        for start in range(0, len(table), _CHUNK):
            rows = slice(start, start + _CHUNK)
            errors = table[rows] - truth[rows, None]
            unit = unit or _unit_of(errors)
            padding = (0, _CHUNK - len(errors)), (0, 0)
            parts = np.pad(errors / (unit or 1), padding), np.pad(~np.isnan(table[rows]), padding)
            rule, found = _run_rule(rule, *parts, loss)
            weights[rows] = np.asarray(found)[: len(errors)]
            predictions[rows] = (weights[rows] * table[rows]).sum(1, where=weights[rows] > 0)
    if not np.isfinite(np.asarray(rule.squares.total)).all():
        raise InputError("The forecasts' errors differ too much in size to be compared. Mark a missing value as NaN.")
    return np.where(weights.any(1), predictions, np.nan), weights


def _unit_of(errors: np.ndarray) -> float:
    """A power of two near the first nonzero error, or 0. It changes no digit, and keeps fourth powers in range."""
    sizes = np.abs(errors[np.abs(errors) > 0])
    return float(np.ldexp(0.5, np.frexp(sizes[0])[1])) if len(sizes) else 0.0


@partial(jax.jit, static_argnames="loss")
def _run_rule(rule: PolynomialWeights, errors: Array, awake: Array, loss: str) -> tuple[PolynomialWeights, Array]:
    """The rule after these rows, and each row's weights. An error is NaN where its forecast or target is missing."""

    def step(rule: PolynomialWeights, row: tuple[Array, Array]) -> tuple[PolynomialWeights, Array]:
        errors, awake = row
        weights = among_awake(rule.weights(), awake, awake)
        scored = ~jnp.isnan(errors)
        slope = _SLOPES[loss](jnp.where(scored, weights * errors, 0).sum())
        return rule.add(round_regrets(weights, slope * errors, scored)), weights

    return jax.lax.scan(step, rule, (errors, awake))


def _forecast_table(forecasts: Tabular) -> np.ndarray:
    table = _numbers("forecasts", forecasts)
    if table.ndim != 2 or not table.size:
        raise InputError(
            f"forecasts must have a row for each time and a column for each forecaster, but has shape {table.shape}."
        )
    if (times := _dates_of(forecasts)) is not None and not times.dropna().is_monotonic_increasing:
        raise InputError("forecasts is not in time order, so it would learn from the future. Use sort_index().")
    return table


def _dates_of(forecasts: Tabular) -> pd.Index | None:
    """The rows' dates, if their index holds dates or ISO 8601 text."""
    index = getattr(forecasts, "index", None)
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return index
    if not isinstance(index, pd.Index) or index.inferred_type not in ("string", "date", "datetime"):
        return None
    dates = pd.to_datetime(index, format="ISO8601", errors="coerce", utc=True)
    return None if dates.isna().any() else dates


def _target_column(targets: Tabular, forecasts: Tabular, rows: int) -> np.ndarray:
    """The targets in the order of the forecasts' rows."""
    if isinstance(targets, str):
        raise InputError(f"targets must be the values themselves, such as table[{targets!r}], not a column's name.")
    if isinstance(targets, pd.DataFrame) and targets.shape[1] == 1:
        targets = targets.iloc[:, 0]
    if isinstance(targets, pd.Series) and isinstance(forecasts, pd.DataFrame):
        targets = _by_index(targets, forecasts.index)
        if any(column.equals(targets) for name, column in forecasts.items() if name == targets.name):
            raise InputError(f"The column {targets.name!r} of forecasts is the target itself. Drop it.")
    truth = _numbers("targets", targets)
    if truth.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"forecasts has {rows:,} rows, but targets has shape {truth.shape}. "
            "Give one target for each row, and NaN where it is not known."
        )
    return truth.ravel()


def _by_index(targets: pd.Series, index: pd.Index) -> pd.Series:
    """Rows that the targets' labels leave out have no target, unless those labels merely count the rows."""
    own = targets.index
    if own.equals(index):
        return targets
    if 0 < len(own) < len(index) and not is_default_index(own) and own.is_unique and own.isin(index).all():
        return targets.reindex(index)
    rows = Dataset(pd.Series(0.0, index), np.arange(len(index), dtype=float), task="regression", name="forecasts")
    return align_rows(rows, "targets", targets)


def _numbers(name: str, values: Any) -> np.ndarray:
    """`values` as floats, with NaN in every kind of gap."""
    if isinstance(values, pd.DataFrame):
        if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in values.dtypes):
            array = values.to_numpy(float)
        else:
            array = np.column_stack([_numbers(f"The column {one!r} of {name}", part) for one, part in values.items()])
    else:
        try:
            array = np.asarray(values)
            if array.dtype.kind not in "biufO":
                raise TypeError(f"it holds {'text' if array.dtype.kind in 'SU' else array.dtype}")
            if array.dtype == object or np.ma.is_masked(values):
                array = np.where(pd.isna(array) | np.ma.getmask(values), np.nan, array)
            array = array.astype(float, copy=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be numbers in a regular array, with NaN for gaps: {error}.") from None
    if np.isinf(array).any():
        place = np.argwhere(np.isinf(np.atleast_1d(array)))[0]
        labels = [axis[at] for axis, at in zip(values.axes, place, strict=True)] if is_pandas(values) else place
        where = ", ".join(f"{axis} {label}" for axis, label in zip(("row", "column"), labels, strict=False))
        raise InputError(f"{name} is infinite in {where}. Mark a missing value as NaN.")
    return array
