"""Tables of a result: final means (`summary`), paired differences (`compare`) and rates of growth (`fit_exponent`)."""

import itertools

import numpy as np
import xarray as xr

from sleepjax.errors import InputError, check_choice
from sleepjax.results.remarks import censored_runs, censoring_note
from sleepjax.results.selection import (
    ANSWERS,
    RUN_DIMS,
    Quantity,
    as_result,
    axes_of,
    blocks,
    default_variable,
    final,
    has_built_in,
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
    unseen_share,
)
from sleepjax.results.table import ResultTable, check_column_names, interval_columns, tabulate


def summary(
    result: xr.Dataset, variable: str | None = None, *, level: float = 0.95, quantile: float = 0.99
) -> ResultTable:
    """Final means over runs: a row for each learner, at each point of the axes that touch it.

    The interval comes from the draws' means where there are several draws, since a draw's seeds share its instance, and
    otherwise from the seeds. It is Student's t, widened on the side of the runs' skew by twice the Cornish-Fisher
    term, up to double. A single run has none (NaN). Runs without a value (NaN) are left out and counted,
    and one that `xr.concat` has repeated counts once. `"correct"` and `"stopped"` are shares of the runs, and get
    Clopper and Pearson's interval. A line under the table, `attrs["interval"]`, says what the runs differ in.

    Args:
        result: a result of `simulate`, or a selection from one.
        variable: by default regret, or the loss in a game without it. Any variable of the result; `"stopped"`; or a
            rate, which is worked out for each run, over the rounds that it played, and then averaged:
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

        If some runs had not stopped at the cap, `censored` counts them. Their mean `stopping_time` is then infinite, as
        is the top of its interval, and `stopping_time_at_least` counts them as stopping at the cap. The
        `stopping_time_median` is exact while most runs stop. Other variables count such runs as they stood, and
        `correct_if_stopped` and `simple_regret_if_stopped` are the means over the others.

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
    variable = default_variable(result) if variable is None else variable
    chosen = quantity(result, variable)
    known = quantities(result)
    last = final(result)
    statistics = band_of(last, chosen, level)
    censored = censored_runs(last, chosen)
    columns = interval_columns(variable, statistics)
    is_answer = variable in ANSWERS and has_built_in(last, variable)
    if chosen.is_capped:
        columns |= _stopping_time_columns(last, statistics, censored)
    elif is_answer and variable != "stopping_time" and censored.any():
        if_stopped = chosen.of(last).where(last["stopping_time"] < np.inf)
        columns[f"{variable}_if_stopped"] = over_runs(if_stopped, level, band=None)[MEAN]
    is_heavy = xr.DataArray(False)
    if not chosen.is_share:
        runs = last[variable].astype(float) if chosen.is_capped else chosen.of(last)
        if chosen.best == "max":
            columns[f"{variable}_q{100 * (1 - quantile):g}"] = tails(runs, 1 - quantile)[QUANTILE]
        tail = tails(runs, quantile)
        columns[f"{variable}_q{100 * quantile:g}"], is_heavy = tail[QUANTILE], tail[HEAVY_TAIL]
    left_out = statistics[NAN_RUNS]
    for name in () if is_answer or chosen.is_share else ("loss_per_round", "fraction_abstained"):
        if name in known and name != variable:
            rate = band_of(last, known[name], level, band=None)
            columns[name] = rate[MEAN]
            left_out = xr.ufuncs.maximum(left_out, rate[NAN_RUNS])
    columns |= {"runs": statistics[RUNS], "censored": censored, "nan_runs": left_out, "heavy_tail": is_heavy}
    return tabulate(columns, result, level, best=chosen.best, censoring=censoring_note(censored, chosen))


def _stopping_time_columns(last: xr.Dataset, capped: xr.Dataset, censored: xr.DataArray) -> dict[str, xr.DataArray]:
    """What can be said of stopping times, given the statistics of those that are `capped`."""
    columns = {
        "stopping_time": capped[MEAN].where(censored == 0, np.inf),
        "stopping_time_high": capped[HIGH].where(censored == 0, np.inf),
    }
    if censored.any():
        columns["stopping_time_at_least"] = capped[MEAN]
    return columns | {"stopping_time_median": tails(last["stopping_time"].astype(float), 0.5)[QUANTILE]}


def compare(
    result: xr.Dataset, a: str | None = None, b: str | None = None, variable: str | None = None, *, level: float = 0.95
) -> ResultTable:
    """The final value of learner `a` minus that of learner `b`, run by run, with an interval for its mean.

    Learners meet the same losses, awake sets and edges in a run, so the noise that they share cancels. The interval
    is made as in `summary`, and stands alone: none is widened for the number of rows. A line under the table,
    `attrs["interval"]`, says what it is over. On a fixed table that is only the simulation's coin flips, so it does not
    say who would win on other rows.

    Args:
        result: a result of `simulate` with two learners or more.
        a: a learner's label. Left out, every other learner in turn.
        b: the baseline's label. Left out, every other learner in turn; with `a` left out too, every pair once.
        variable: as for `summary`.
        level: the interval's confidence.

    Returns:
        A DataFrame with the columns `learner` (a), `baseline` (b), the axes, `t`, `difference`, `difference_low`,
        `difference_high` and `runs`. Where it is known whether less or more of the variable is better, `better` names
        the learner that the whole interval favours, if either. `nan_runs` counts pairs that are left out because one
        of the two is NaN, if there are any; such a row names no better learner.

        `censored` and `baseline_censored` count runs that had not stopped at the cap, if there are any. A difference of
        stopping times is then unbounded on that learner's side, and `difference_capped` counts them as stopping at the
        cap. For another variable, such a row names no better learner.

    >>> result = xr.Dataset({"regret": (("learner", "seed"), [[1.0, 50.0], [3.0, 52.0]])}, {"learner": ["A", "B"]})
    >>> compare(result)
      learner baseline  difference  difference_low  difference_high  runs better
    0       A        B        -2.0            -2.0             -2.0     2      A
    """
    result = as_result(result)
    level = check_level(level)
    variable = default_variable(result) if variable is None else variable
    chosen = quantity(result, variable)
    if result.sizes.get("learner", 1) < 2:
        raise InputError("compare needs a result with at least two learners.")
    check_column_names(["baseline"], result)
    labels = result["learner"].values.tolist()
    pairs = _pairs(labels, a, b)
    last = final(chosen.source(result))
    values = chosen.of(last)
    if "learner" not in values.dims:
        raise InputError(f"{variable!r} does not depend on the learner, so there is nothing to compare.")
    if "t" in values.coords and "learner" in values["t"].dims:
        raise InputError("The learners end at different rounds. Choose one to compare them at, with result.sel(t=...).")
    runs = {label: values.isel(learner=position, drop=True) for position, label in enumerate(labels)}
    parts = [_difference(runs[first] - runs[second], chosen, level) for first, second in pairs]
    statistics = xr.concat(parts, "learner", data_vars="all", coords="minimal", compat="override", join="override")
    firsts, seconds = map(list, zip(*pairs, strict=True))
    statistics = statistics.assign_coords(
        learner=("learner", firsts, result["learner"].attrs), baseline=("learner", seconds)
    )
    censored = censored_runs(last, chosen).broadcast_like(last["learner"])
    own, baselines = (
        censored.sel(learner=side).assign_coords(learner=firsts).where(statistics[RUNS] > 0, 0)
        for side in (firsts, seconds)
    )
    is_cut_short, capped = (own > 0) | (baselines > 0), {}
    if chosen.is_capped and is_cut_short.any():
        capped = {"difference_capped": statistics[MEAN]}
        statistics[MEAN] = statistics[MEAN] + xr.where(own > 0, np.inf, 0) - xr.where(baselines > 0, np.inf, 0)
        statistics[LOW] = statistics[LOW].where(baselines == 0, -np.inf)
        statistics[HIGH] = statistics[HIGH].where(own == 0, np.inf)
    columns = interval_columns("difference", statistics) | capped
    columns |= {"runs": statistics[RUNS], "censored": own, "baseline_censored": baselines}
    columns["nan_runs"] = statistics[NAN_RUNS]
    if chosen.best:
        columns["better"] = _better_learner(statistics, chosen.best).where(chosen.is_capped | ~is_cut_short, "")
    note = censoring_note(censored.sel(learner=list(dict.fromkeys(firsts + seconds))), chosen)
    note = note if is_cut_short.any() else ""
    return tabulate(columns, result, level, who=("learner", "baseline"), best=chosen.best, censoring=note)


def _difference(differences: xr.DataArray, chosen: Quantity, level: float) -> xr.Dataset:
    """`over_runs` of paired differences. Shares that happen to agree in every run are not known to be equal."""
    with np.errstate(invalid="ignore"):  # between infinities of both signs
        found = over_runs(differences, level)
    if chosen.is_share:
        trials = found[RUNS].where(found[HIGH] > found[LOW], replicates(differences).count("seed"))
        unseen = unseen_share(trials, level)
        found[LOW] = xr.ufuncs.minimum(found[LOW], found[MEAN] - unseen).clip(min=-1)
        found[HIGH] = xr.ufuncs.maximum(found[HIGH], found[MEAN] + unseen).clip(max=1)
    return found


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
    result: xr.Dataset, over: str = "horizon", variable: str | None = None, *, level: float = 0.95
) -> ResultTable:
    """The least-squares slope of log mean final regret against the log of an axis: p in regret = C * over^p.

    The interval is a jackknife with Student's t. It leaves out one draw at a time (one seed, if there is one draw)
    from all values of the axis together, as they share their random numbers. It measures sampling error, not how well
    a power law fits. A single run has none (NaN), and it is infinite if the sign of a mean rests on one draw or seed.

    Args:
        result: a result of `simulate` that sweeps `over`. Select the range to fit with `result.sel`.
            A mean that is not positive is refused, and so are stopping times that met the cap.
        over: a numeric axis. `"horizon"` finds a swept horizon under any name. `"t"` fits along the checkpoints,
            which gives the growth with the horizon only for learners that are not tuned to it; cut off the
            early rounds then.
        variable: as for `summary`.
        level: the interval's confidence.

    Returns:
        A DataFrame with the columns `learner`, the other axes, `exponent`, `exponent_low`, `exponent_high`,
        `constant` (C), `points` (values of `over` in the fit) and `runs`; and `nan_runs`, if some runs are NaN at
        every point and so are left out, and `censored`, the most runs at any point that had not stopped at the cap.

    >>> result = xr.Dataset({"regret": ("K", [6.0, 12.0, 24.0])}, {"K": [4, 16, 64]})
    >>> fit_exponent(result, over="K")[["exponent", "constant"]].round(3)
       exponent  constant
    0       0.5       3.0
    """
    result = as_result(result)
    level = check_level(level)
    variable = default_variable(result) if variable is None else variable
    chosen = quantity(result, variable)
    data = chosen.source(result)
    if over != "t":
        data = final(data)
        over = _horizon_axis(data) if over == "horizon" else over
    data = with_axis(data, over)
    _check_log_axis(data, over)
    data = data.drop_vars(RUN_DIMS, errors="ignore")
    censored = censored_runs(data if chosen.is_capped else final(data), chosen)
    note = censoring_note(censored, chosen)
    if note and chosen.is_capped:
        raise InputError(f"{note} An exponent needs the mean itself: raise the horizon, or leave those points out.")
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
    counts["censored"] = censored.max(over) if over in censored.dims else censored.drop_vars("t", errors="ignore")
    return tabulate(columns | {"points": log_mean.count(over)} | counts, result, level, censoring=note)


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
    if (is_unfit := (mean <= 0) | (mean == np.inf)).any():
        point = mean[np.unravel_index(is_unfit.values.argmax(), mean.shape)]
        where = ", ".join(f"{dim}={point[dim].item()!r}" for dim in mean.dims)
        raise InputError(
            f"An exponent needs a positive mean {variable} that is finite, but it is {point.item():g} at {where}. "
            "Leave such points out with result.sel or result.drop_sel."
        )
