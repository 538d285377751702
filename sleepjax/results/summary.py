"""A table of where each learner ended."""

import xarray as xr

from sleepjax.results.quantities import quantities, quantity
from sleepjax.results.selection import as_result, final
from sleepjax.results.statistics import MEAN, RUNS, check_level, measure
from sleepjax.results.table import Table, interval_columns, tabulate


def summary(result: xr.Dataset, variable: str = "regret", *, level: float = 0.95) -> Table:
    """Final means over runs, one row for each learner and point of the swept axes.

    The interval is Student's t, from the draws' means where there are several draws and otherwise from the seeds.
    A single run has none (NaN).

    Args:
        result: a result of `simulate`, or a selection from one.
        variable: what to give with an interval: a variable of the result, or a rate such as `"loss_per_round"`.
        level: the interval's confidence.

    Returns:
        A DataFrame with the columns `learner`, the axes, `t`, `regret`, `regret_low`, `regret_high`,
        `loss_per_round`, `fraction_abstained` (for abstention) and `runs`. Its `to_csv` and `to_latex` keep text text.

    >>> result = xr.Dataset({"regret": (("seed", "t"), [[1.0, 4.0], [2.0, 6.0]])}, {"t": [10, 100]})
    >>> summary(result).round(1)
         t  regret  regret_low  regret_high  runs
    0  100     5.0        -7.7         17.7     2
    """
    result, level = as_result(result), check_level(level)
    chosen, known = quantity(result, variable), quantities(result)
    last = final(result)
    statistics = measure(last, chosen, level)
    columns = interval_columns(variable, statistics)
    for name in ("loss_per_round", "fraction_abstained"):
        if name in known and name != variable:
            columns[name] = measure(last, known[name], level, band=None)[MEAN]
    return tabulate(columns | {"runs": statistics[RUNS]}, result, level)
