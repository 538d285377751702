"""The theorems of Cortes et al. 2019. The upper bounds are for the learners' default radius, beta = 5."""

from typing import Any

import numpy as np
import xarray as xr

from sleepjax.bounds.assumptions import check_self_loops, graphs_of, possible_sets, ranked_means, stationary_means
from sleepjax.bounds.cases import Axes, Case, tabulate
from sleepjax.bounds.cliques import Coverings, within_clique
from sleepjax.errors import InputError, unknown_name
from sleepjax.problems.abstention.referee import AbstentionInstance
from sleepjax.results.selection import as_result


def auer_n(env: Any, at: Any, *, measured: bool | str = False, axes: Axes = None) -> xr.DataArray:
    """Theorem 1: the sum over arms j of 40 ln t E[max T_j / Q_j] / gap(j - 1, j) + 4 gap(1, j), ranked by their means.

    T_j counts an arm's pulls and Q_j its observations. Their ratio is largest in the first rounds, so even full
    information gains far less than a factor of K. It assumes distinct means that ignore the awake set, i.i.d. awake
    sets and certain self-loops.

    Args:
        env: the environment, or the function, that `simulate` was given.
        at: its result, which may be loaded or cut down; or a round or a list of rounds, for draw 0.
        measured: take E[max T_j / Q_j] from the result's runs of AUER-N, or of the learner with this label, which
            needs `record=["pulls", "observations"]`. Otherwise it is 1, its largest value. Between checkpoints it
            assumes the worst order of pulls and observations, so only `checkpoints="all"` gives the exact ratio.
        axes: as for `simulate`, where the values are not plain numbers or text.

    >>> import sleepjax as sj
    >>> round(float(auer_n(sj.Environment(sj.Bernoulli([0.25, 0.75])), 10_000)))
    739
    """
    counts = _counts(at, "AUER-N" if measured is True else measured) if measured else None

    def formula(case: Case) -> np.ndarray:
        order, means = ranked_means(case.instance)
        check_self_loops(case.instance)
        shares = np.ones((1, len(order))) if counts is None else _largest_shares(counts, case)[:, order]
        return 40 * np.log(case.t) * (shares[:, 1:] / np.diff(means)).sum(1) + 4 * (means - means[0]).sum()

    return tabulate(
        "Theorem 1 (measured)" if measured else "Theorem 1", formula, env, at, axes, reads_result=bool(measured)
    )


def sleeping_lower(env: Any, at: Any, *, axes: Axes = None) -> xr.DataArray:
    """Theorem 2's rate, ln t times the sum of 1 / gap(j - 1, j), which has no constant. Arguments are as for `auer_n`.

    It is the order of any consistent learner's regret with bandit feedback, for large t and under the worst
    availability, which is that of `sj.instances.sleeping_pairs`. Under other availability, regret can be of smaller
    order in K.
    """

    def formula(case: Case) -> np.ndarray:
        _, means = ranked_means(case.instance)
        if case.instance.graph is not None:
            edges = graphs_of(case.instance)
            if np.count_nonzero(edges) > np.count_nonzero(edges.diagonal(axis1=1, axis2=2)):
                raise InputError("it is for bandit feedback, but the graph has side observations.")
        return np.log(case.t) * (1 / np.diff(means)).sum()

    return tabulate("Theorem 2 (rate)", formula, env, at, axes)


def ucb_slg(env: Any, at: Any, *, axes: Axes = None) -> xr.DataArray:
    """Theorem 3: the sum over awake sets of 20 ln t C + 4 n. Arguments are as for `auer_n`.

    n counts the set's suboptimal arms, and C is the least sum of (largest gap) / (smallest gap)^2 over cliques that
    cover them, by certain edges. The paper weights each set by its probability, which is wrong: a rare set needs as
    many mistakes to learn as a common one.

    C is exact for up to 12 suboptimal arms in a set, and for disjoint cliques. Otherwise it comes from one good
    covering, which still gives a bound. It assumes i.i.d. losses and awake sets, with at most 12 arms that wake
    independently, and certain self-loops. Near-ties make it very large, which is usual on real data.
    """

    def formula(case: Case) -> np.ndarray:
        means, edges = stationary_means(case.instance), graphs_of(case.instance) == 1
        check_self_loops(case.instance)
        coverings: dict[tuple[int, int, float], Coverings] = {}
        hardness = count = 0.0
        for region, awake in possible_sets(case.instance).items():
            row, graph = region % len(means), region % len(edges)
            best = means[row].min(where=awake, initial=np.inf)
            worse = np.flatnonzero(awake & (means[row] > best))
            hardness += coverings.setdefault((row, graph, best), Coverings(means[row] - best, edges[graph])).least(
                worse
            )
            count += len(worse)
        return 20 * np.log(case.t) * hardness + 4 * count

    return tabulate("Theorem 3", formula, env, at, axes)


def ucb_abs(env: Any, at: Any, *, axes: Axes = None) -> xr.DataArray:
    """Theorem 4: `ucb_slg`'s sum over the regions of an `Abstention`, whose predictors form one clique.

    Abstaining where it is not best adds only twice its gap. The theorem is stated without constants; these are the
    ones in its proof and in that of Theorem 3, and again no region is weighted by its probability. It assumes rows
    drawn at random, and one awake set to a region.
    """

    def formula(case: Case) -> np.ndarray:
        if not isinstance(case.instance, AbstentionInstance):
            raise InputError("it is for sj.Abstention.")
        if np.ndim(case.instance.cost):
            raise InputError("it assumes one cost of abstaining for all rows.")
        table, cost = case.instance.table, float(case.instance.cost)
        if case.instance.order != "resampled":
            raise InputError("it assumes rows that are drawn with replacement, not replayed or shuffled.")
        if not table.exact_regions:
            raise InputError("it assumes that the same experts predict throughout a region, but these are coarser.")
        hardness = constant = 0.0
        for pattern in np.unique(table.pattern):
            accepts, means = table.accepts[pattern], table.means[table.region[pattern]].astype(float)
            means = means[accepts if table.members == 1 else np.full(len(means), accepts.any())]
            best = means.min(initial=cost)
            gaps = means[means > best] - best
            hardness += within_clique(gaps)
            constant += 4 * len(gaps) + 2 * (cost - best)
        return 20 * np.log(case.t) * hardness + constant

    return tabulate("Theorem 4", formula, env, at, axes)


def _counts(result: Any, label: Any) -> xr.Dataset:
    """One learner's pulls and observations."""
    if not isinstance(result, xr.Dataset) or not {"pulls", "observations"} <= set(result) or "t" not in result.dims:
        raise InputError('measured= needs the curves of a result with record=["pulls", "observations"].')
    if label not in result.learner.values:
        raise unknown_name("learner for measured=", label, np.atleast_1d(result.learner.values))
    return as_result(result)[["pulls", "observations"]].sel({"learner": label} if "learner" in result.dims else {})


def _largest_shares(counts: xr.Dataset, case: Case) -> np.ndarray:
    """E[max T_j / Q_j] up to each checkpoint, for each arm. It errs upward between checkpoints."""
    runs = counts.sel({dim: value for dim, value in case.where.items() if dim in counts.dims})
    runs = runs.sel(t=case.t, arm=np.arange(case.instance.num_arms))
    if others := set(runs.dims) - {"seed", "t", "arm"}:
        raise InputError(f"the runs differ along {others.pop()!r}. Choose one value with result.sel.")
    pulls, seen = (
        runs[name].transpose(..., "t", "arm").values.reshape(-1, len(case.t), runs.sizes["arm"])
        for name in ("pulls", "observations")
    )
    if not (ran := ~np.isnan(pulls).all((1, 2))).any():  # The rest is padding.
        return np.full(pulls.shape[1:], np.nan)
    pulls, seen = pulls[ran], seen[ran]
    # Since a pull is an observation, the share is highest if an interval's pulls come before its side observations.
    from_others = np.zeros(pulls.shape)
    from_others[:, 1:] = (seen - pulls)[:, :-1]
    return np.maximum.accumulate(pulls / np.maximum(pulls + from_others, 1), axis=1).mean(0)
