"""The rates of Esposito, Fusco, van der Hoeven and Cesa-Bianchi 2022, without constants or logarithms."""

from typing import Any

import numpy as np
import xarray as xr

from sleepjax import graphs
from sleepjax.bounds.assumptions import check_bounded, graphs_of
from sleepjax.bounds.cases import Axes, Case, tabulate
from sleepjax.errors import InputError


def edge_catcher(env: Any, at: Any, *, axes: Axes = None) -> xr.DataArray:
    """The least, over thresholds e, of sqrt(alpha t / e) or (delta / e)^(1/3) t^(2/3); t on an unobservable graph.

    The first holds where the edges of probability at least e leave a strongly observable graph, and the second where
    they leave a weakly observable one. It is also the order of the lower bounds. Arguments are as for `auer_n`.

    >>> import sleepjax as sj
    >>> float(edge_catcher(sj.instances.faulty_bandit(10_000, eps=0.25, num_arms=4), 10_000))
    400.0
    """
    return _tabulate("EdgeCatcher (rate)", env, at, axes, weighted=False)


def otcg(env: Any, at: Any, *, axes: Axes = None) -> xr.DataArray:
    """As `edge_catcher` with the weighted parameters: sqrt(alpha_w t), or delta_w^(1/3) t^(2/3) + sqrt(sigma t)."""
    return _tabulate("OTCG (rate)", env, at, axes, weighted=True)


def _tabulate(name: str, env: Any, at: Any, axes: Axes, weighted: bool) -> xr.DataArray:
    last: dict[tuple[bytes, bytes], np.ndarray] = {}  # draws often differ only in their means

    def formula(case: Case) -> np.ndarray:
        check_bounded(case.instance)
        graph, *others = graphs_of(case.instance)
        who = case.instance.availability
        if others or not np.all(getattr(who, "masks", getattr(who, "chances", 1)) == 1):
            raise InputError("it assumes that every arm is always awake.")
        if (which := (graph.tobytes(), case.t.tobytes())) not in last:
            last.clear()
            last[which] = _least_rate(graph, case.t, weighted)
        return last[which]

    return tabulate(name, formula, env, at, axes)


def _least_rate(graph: np.ndarray, times: np.ndarray, weighted: bool) -> np.ndarray:
    """Each rate over sqrt(t) is linear in t^(1/6), so a threshold that is best at two times is best between them."""
    rates: dict[float, np.ndarray] = {}

    def best_at(index: int) -> float:
        found = graphs.best_threshold(graph, int(times[index]), weighted=weighted)
        growth = times / times[index]
        if found.observability == "weak":
            loops = np.sqrt(weighted * graphs.sigma(graphs.threshold(graph, found.value)) * times)
            rates[found.value] = (found.regret - loops[index]) * growth ** (2 / 3) + loops
        else:
            rates[found.value] = found.regret * (np.sqrt(growth) if found.observability == "strong" else growth)
        return found.value

    def bisect(low: int, at_low: float, high: int, at_high: float) -> None:
        if at_low != at_high and high - low > 1:
            at_middle = best_at(middle := (low + high) // 2)
            bisect(low, at_low, middle, at_middle)
            bisect(middle, at_middle, high, at_high)

    bisect(0, best_at(0), len(times) - 1, best_at(len(times) - 1))
    return np.min(list(rates.values()), axis=0)
