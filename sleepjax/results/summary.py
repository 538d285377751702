"""Tables of a result: final means (`summary`), paired differences (`compare`) and rates of growth (`fit_exponent`)."""

import itertools

import numpy as np
import xarray as xr

from sleepjax.errors import InputError, check_choice
from sleepjax.results.selection import (
    RUN_DIMS,
    Quantity,
    as_result,
    axes_of,
    blocks,
    final,
    is_numeric,
    quantities,
    quantity,
    with_axis,
)
from sleepjax.results.statistics import (
    HEAVY_TAIL,
    HIGH,
    LOW,
    MEAN,
    NAN_RUNS,
    QUANTILE,
    RUNS,
    band_of,
    by_run,
    check_level,
    half_width,
    over_runs,
    replicates,
    tails,
)
from sleepjax.results.table import ResultTable, check_column_names, interval_columns, tabulate


def summary(
    result: xr.Dataset, variable: str = "regret", *, level: float = 0.95, quantile: float = 0.99
) -> ResultTable:
    """Final means over runs: a row for each learner, at each point of the axes that touch it.

    The interval comes from the draws' means where there are several draws, since a draw's seeds share its instance, and
    otherwise from the seeds. It is Student's t, widened on the side of the runs' skew by twice the Cornish-Fisher
    term, up to double. A single run has none (NaN). Runs without a value (NaN) are left out and counted,
    and one that `xr.concat` has repeated counts once.

    Args:
        result: a result of `simulate`, or a selection from one.
        variable: a variable of the result, or a rate, which is worked out for each run and then averaged:
            `"loss_per_round"`, and likewise for regret, expert regret, pulls and observations; `"fraction_abstained"`;
            `"coverage"`, the share of rounds with a prediction; or `"error"`, the mean loss on those rounds.
        level: the interval's confidence.
        quantile: the quantile of single runs to give beside the mean. Where more is better, the bad runs are the low
            ones, so 1 - quantile is given too.

    Returns:
        A DataFrame with the columns `learner`, the axes, `t`, `regret`, `regret_low`, `regret_high`, `regret_q99`,
        `loss_per_round`, `fraction_abstained` (for abstention), `runs` and `heavy_tail`. The last is true where the
        mean rests on a few runs: leaving out those over five interquartile ranges beyond the quartiles would move it
        by over a tenth. Where a learner ran with other constants than its paper's, a column `note` says so.
        If some runs are NaN, `nan_runs` says how many each row leaves out. `attrs["comparator"]` names what regret is
        measured against, and `attrs["best"]` is "min" or "max" where it is known which is better.

    >>> result = xr.Dataset({"regret": (("seed", "t"), [[1.0, 4.0], [2.0, 6.0]])}, {"t": [10, 100]})
    >>> summary(result).round(1)
         t  regret  regret_low  regret_high  regret_q99  runs  heavy_tail
    0  100     5.0        -7.7         17.7         6.0     2       False

    Reference:
        Johnson 1978, Modified t tests and confidence intervals for asymmetrical populations.
    """
    result = as_result(result)
    level = check_level(level)
    quantile = check_level(quantile, "quantile")
    chosen = quantity(result, variable)
    known = quantities(result)
    last = final(result)
    statistics = band_of(last, chosen, level).assign(tails(chosen.of(last), quantile))
    columns = interval_columns(variable, statistics)
    left_out = statistics[NAN_RUNS]
    if chosen.best == "max":
        columns[f"{variable}_q{100 * (1 - quantile):g}"] = tails(chosen.of(last), 1 - quantile)[QUANTILE]
    columns[f"{variable}_q{100 * quantile:g}"] = statistics[QUANTILE]
    for name in ("loss_per_round", "fraction_abstained"):
        if name in known and name != variable:
            rate = band_of(last, known[name], level, band=None)
            columns[name] = rate[MEAN]
            left_out = xr.ufuncs.maximum(left_out, rate[NAN_RUNS])
    columns |= {"runs": statistics[RUNS], "nan_runs": left_out, "heavy_tail": statistics[HEAVY_TAIL]}
    return tabulate(columns, result, level, best=chosen.best)


def compare(
    result: xr.Dataset, a: str | None = None, b: str | None = None, variable: str = "regret", *, level: float = 0.95
) -> ResultTable:
    """The final value of learner `a` minus that of learner `b`, run by run, with an interval for its mean.

    Learners meet the same losses, awake sets and edges in a run, so the noise that they share cancels. The interval
    is made as in `summary`, and stands alone: none is widened for the number of rows.

    Args:
        result: a result of `simulate` with two learners or more.
        a: a learner's label. Left out, every other learner in turn.
        b: the baseline's label. Left out, every other learner in turn; with `a` left out too, every pair once.
        variable: a variable of the result, or a rate such as `"loss_per_round"`.
        level: the interval's confidence.

    Returns:
        A DataFrame with the columns `learner` (a), `baseline` (b), the axes, `t`, `difference`, `difference_low`,
        `difference_high` and `runs`. Where it is known whether less or more of the variable is better, `better` names
        the learner that the whole interval favours, if either. `nan_runs` counts pairs that are left out because one
        of the two is NaN, if there are any; such a row names no better learner.

    >>> result = xr.Dataset({"regret": (("learner", "seed"), [[1.0, 50.0], [3.0, 52.0]])}, {"learner": ["A", "B"]})
    >>> compare(result)
      learner baseline  difference  difference_low  difference_high  runs better
    0       A        B        -2.0            -2.0             -2.0     2      A
    """
    result = as_result(result)
    level = check_level(level)
    chosen = quantity(result, variable)
    if result.sizes.get("learner", 1) < 2:
        raise InputError("compare needs a result with at least two learners.")
    check_column_names(["baseline"], result)
    labels = result["learner"].values.tolist()
    pairs = _pairs(labels, a, b)
    values = chosen.of(final(chosen.source(result)))
    if "learner" not in values.dims:
        raise InputError(f"{variable!r} does not depend on the learner, so there is nothing to compare.")
    if "t" in values.coords and "learner" in values["t"].dims:
        raise InputError("The learners end at different rounds. Choose one to compare them at, with result.sel(t=...).")
    runs = {label: values.isel(learner=position, drop=True) for position, label in enumerate(labels)}
    parts = [over_runs(runs[first] - runs[second], level) for first, second in pairs]
    statistics = xr.concat(parts, "learner", data_vars="all", coords="minimal", compat="override", join="override")
    firsts, seconds = map(list, zip(*pairs, strict=True))
    statistics = statistics.assign_coords(
        learner=("learner", firsts, result["learner"].attrs), baseline=("learner", seconds)
    )
    columns = interval_columns("difference", statistics) | {"runs": statistics[RUNS], "nan_runs": statistics[NAN_RUNS]}
    if chosen.best:
        columns["better"] = _better_learner(statistics, chosen.best)
    return tabulate(columns, result, level, who=("learner", "baseline"), best=chosen.best)


def _better_learner(difference: xr.Dataset, best: str) -> xr.DataArray:
    """The label that the whole interval favours, or "" if neither or if some runs are NaN."""
    is_lower, is_higher = difference[HIGH] < 0, difference[LOW] > 0
    learner_wins = is_lower if best == "min" else is_higher
    better = xr.where(learner_wins, difference["learner"], difference["baseline"])
    return better.where((is_lower | is_higher) & (difference[NAN_RUNS] == 0), "")


def _pairs(labels: list[str], a: str | None, b: str | None) -> list[tuple[str, str]]:
    """The (learner, baseline) of each row of `compare`."""
    if len(set(labels)) < len(labels):
        raise InputError(f"Learners must have distinct labels to be compared, but are {labels}.")
    if a is None and b is None:
        return list(itertools.combinations(labels, 2))
    for label in (a, b):
        if label is not None:
            check_choice("learner", label, labels)
    if a == b:
        raise InputError(f"compare needs two different learners, but a and b are both {a!r}.")
    return [pair for pair in itertools.permutations(labels, 2) if a in (None, pair[0]) and b in (None, pair[1])]


def fit_exponent(
    result: xr.Dataset, over: str = "horizon", variable: str = "regret", *, level: float = 0.95
) -> ResultTable:
    """The least-squares slope of log mean final regret against the log of an axis: p in regret = C * over^p.

    The interval is a jackknife with Student's t. It leaves out one draw at a time (one seed, if there is one draw)
    from all values of the axis together, as they share their random numbers. It measures sampling error, not how well
    a power law fits. A single run has none (NaN), and it is infinite if the sign of a mean rests on one draw or seed.

    Args:
        result: a result of `simulate` that sweeps `over`. Select the range to fit with `result.sel`.
            A mean that is not positive is refused.
        over: a numeric axis. `"horizon"` finds a swept horizon under any name. `"t"` fits along the checkpoints,
            which gives the growth with the horizon only for learners that are not tuned to it; cut off the
            early rounds then.
        variable: a variable of the result, or a rate such as `"regret_per_round"`.
        level: the interval's confidence.

    Returns:
        A DataFrame with the columns `learner`, the other axes, `exponent`, `exponent_low`, `exponent_high`,
        `constant` (C), `points` (values of `over` in the fit) and `runs`; and `nan_runs`, if some runs are NaN at
        every point and so are left out.

    >>> result = xr.Dataset({"regret": ("K", [6.0, 12.0, 24.0])}, {"K": [4, 16, 64]})
    >>> fit_exponent(result, over="K")[["exponent", "constant"]].round(3)
       exponent  constant
    0       0.5       3.0
    """
    result = as_result(result)
    level = check_level(level)
    chosen = quantity(result, variable)
    data = chosen.source(result)
    if over != "t":
        data = final(data)
        over = _horizon_axis(data) if over == "horizon" else over
    data = with_axis(data, over)
    _check_log_axis(data, over)
    data = data.drop_vars(RUN_DIMS, errors="ignore")
    _check_same_runs(data, chosen, over, variable)
    statistics = band_of(data, chosen, level, band=None)
    _check_positive_means(statistics[MEAN], variable)

    log_mean = xr.ufuncs.log(statistics[MEAN])
    log_x = xr.ufuncs.log(data[over].astype(float)).where(log_mean.notnull())
    centred = log_x - log_x.mean(over)
    spread = (centred**2).sum(over)
    weights = centred / spread.where(log_x.max(over) > log_x.min(over))
    slope = (weights * log_mean).sum(over, min_count=2).transpose(*(dim for dim in log_mean.dims if dim != over))
    margin = _jackknife(data, chosen, over, weights, level).where(slope.notnull())
    columns = interval_columns("exponent", xr.Dataset({MEAN: slope, LOW: slope - margin, HIGH: slope + margin}))
    columns["constant"] = np.exp(log_mean.mean(over) - slope * log_x.mean(over))
    counts = {"runs": statistics[RUNS].max(over), "nan_runs": statistics[NAN_RUNS].max(over)}
    return tabulate(columns | {"points": log_mean.count(over)} | counts, result, level)


def _jackknife(data: xr.Dataset, chosen: Quantity, over: str, weights: xr.DataArray, level: float) -> xr.DataArray:
    """Half the interval of the slope, which is the sum along `over` of `weights` times log means."""
    slopes = xr.DataArray(0.0)  # with each replicate left out in turn
    unbounded = present = xr.DataArray(False)
    for block in blocks(data, over):
        samples = replicates(chosen.of(data.isel(block)))
        count = samples.count("seed")
        others = (samples.sum("seed") - samples) / (count - 1).where(count > 1)
        unbounded = unbounded | (others <= 0).any([over, "seed"])
        present = present | samples.notnull().any(over)
        slopes = slopes + (weights.isel(block) * np.log(others.where(others > 0))).sum(over)
    # Up to a shift and a sign, these are the jackknife's pseudo-values.
    pseudo = (present.sum("seed") - 1) * slopes.where(present)
    return xr.apply_ufunc(half_width, pseudo, level, input_core_dims=[["seed"], []]).where(~unbounded, np.inf)


def _is_horizon(data: xr.Dataset, name: str) -> bool:
    """Whether the axis `name` sweeps the horizon: by its name, or because runs end at its values."""
    if data.sizes[name] < 2 or not is_numeric(data[name]):
        return False
    if name == "horizon":
        return True
    return name != "t" and "t" in data.coords and name in data["t"].dims and bool((data["t"] == data[name]).any())


def _horizon_axis(last: xr.Dataset) -> str:
    """The name of the axis that sweeps the horizon, given the final values."""
    for name in sorted(axes_of(last), key=lambda name: name != "horizon"):
        if _is_horizon(last, name):
            return name
    raise InputError(
        "This result does not sweep the horizon. A learner tuned to one horizon traces a curve in t that is not its "
        "regret against T, so run simulate(..., horizon=sj.over('horizon', [1_000, 10_000, 100_000])). "
        "To fit another axis, name it with over=; for learners that ignore the horizon, over='t' fits the checkpoints."
    )


def _check_log_axis(data: xr.Dataset, over: str) -> None:
    values = data[over]
    if over not in (*axes_of(data), "t") or not is_numeric(values):
        raise InputError(f"An exponent needs a numeric axis of settings, and {over!r} is not one.")
    if not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"An exponent needs the log of {over!r}, so its values must be positive: {values.values}.")
    if len(np.unique(values)) < 2:
        raise InputError(f"An exponent needs at least two values of {over!r}, but the result has one.")
    if "t" in data.coords and _is_horizon(data, over) and (data["t"] < values).any():
        raise InputError(
            f"Some checkpoints stop short of their {over!r}, so these values are not regret against the horizon. "
            f"Select the range to fit along {over!r}, and keep all of 't'."
        )


def _check_same_runs(data: xr.Dataset, chosen: Quantity, over: str, variable: str) -> None:
    """A run must have a value at every point of the fit, or be padding and have none."""
    somewhere, missing = xr.DataArray(False), xr.DataArray(False)
    for block in blocks(data, over):
        known = by_run(chosen.of(data.isel(block))).notnull()
        somewhere = somewhere | known.any(over)
        missing = missing | (known.any(RUN_DIMS) & ~known).any(over)
    if (somewhere & missing).any():
        raise InputError(f"Some runs have no {variable} (NaN), and an exponent needs the same runs at every point.")


def _check_positive_means(mean: xr.DataArray, variable: str) -> None:
    if (mean <= 0).any():
        point = mean[np.unravel_index((mean <= 0).values.argmax(), mean.shape)]
        where = ", ".join(f"{dim}={point[dim].item()!r}" for dim in mean.dims)
        raise InputError(
            f"An exponent needs a positive mean {variable}, but it is {point.item():g} at {where}. "
            "Leave such points out with result.sel or result.drop_sel."
        )
