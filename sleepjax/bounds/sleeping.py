"""The theorems of Cortes et al. 2019. The upper bounds are for the learners' default radius, beta = 5."""

import numpy as np
import xarray as xr

from sleepjax import graphs
from sleepjax.bounds.cases import (
    At,
    Axes,
    Case,
    Env,
    bounded_bandit,
    check_self_loops,
    evaluate_bound,
    graphs_of,
    possible_sets,
    ranked_means,
    stationary_means,
)
from sleepjax.errors import InputError, unknown_name
from sleepjax.problems.abstention.referee import AbstentionInstance
from sleepjax.results.selection import as_result

EXACT_ARMS = 12  # the most for which every covering by cliques is searched


def auer_n(env: Env, at: At, *, measured: bool | str = False, axes: Axes = None) -> xr.DataArray:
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
        instance = bounded_bandit(case.instance)
        order, means = ranked_means(instance)
        check_self_loops(instance)
        shares = np.ones((1, len(order))) if counts is None else _largest_shares(counts, case, len(order))[:, order]
        return 40 * np.log(case.t) * (shares[:, 1:] / np.diff(means)).sum(1) + 4 * (means - means[0]).sum()

    name = "Theorem 1 (measured)" if measured else "Theorem 1"
    return evaluate_bound(name, formula, env, at, axes, reads_result=bool(measured))


def sleeping_lower(env: Env, at: At, *, axes: Axes = None) -> xr.DataArray:
    """Theorem 2's rate, ln t times the sum of 1 / gap(j - 1, j), which has no constant. Arguments are as for `auer_n`.

    It is the order of any consistent learner's regret with bandit feedback, for large t and under the worst
    availability, which is that of `sj.instances.sleeping_pairs`. Under other availability, regret can be of smaller
    order in K.
    """

    def formula(case: Case) -> np.ndarray:
        instance = bounded_bandit(case.instance)
        _, means = ranked_means(instance)
        if instance.graph is not None:
            edges = graphs_of(instance)
            if np.count_nonzero(edges) > np.count_nonzero(edges.diagonal(axis1=1, axis2=2)):
                raise InputError("it is for bandit feedback, but the graph has side observations.")
        return np.log(case.t) * (1 / np.diff(means)).sum()

    return evaluate_bound("Theorem 2 (rate)", formula, env, at, axes)


def ucb_slg(env: Env, at: At, *, axes: Axes = None) -> xr.DataArray:
    """Theorem 3: the sum over awake sets of 20 ln t C + 4 n. Arguments are as for `auer_n`.

    n counts the set's suboptimal arms, and C is the least sum of (largest gap) / (smallest gap)^2 over cliques that
    cover them, by certain edges. The paper weights each set by its probability, which is wrong: a rare set needs as
    many mistakes to learn as a common one.

    C is exact for up to 12 suboptimal arms in a set, and for disjoint cliques. Otherwise it comes from one good
    covering, which still gives a bound. It assumes i.i.d. losses and awake sets, with at most 12 arms that wake
    independently, and certain self-loops. Near-ties make it very large, which is usual on real data.
    """

    def formula(case: Case) -> np.ndarray:
        instance = bounded_bandit(case.instance)
        means = stationary_means(instance)
        edges = graphs_of(instance) == 1
        check_self_loops(instance)
        coverings: dict[tuple[int, int, float], Coverings] = {}
        hardness = count = 0.0
        for region, awake in possible_sets(instance).items():
            row, graph = region % len(means), region % len(edges)
            best = means[row].min(where=awake, initial=np.inf)
            worse = np.flatnonzero(awake & (means[row] > best))
            shared = coverings.setdefault((row, graph, best), Coverings(means[row] - best, edges[graph]))
            hardness += shared.least(worse)
            count += len(worse)
        return 20 * np.log(case.t) * hardness + 4 * count

    return evaluate_bound("Theorem 3", formula, env, at, axes)


def ucb_abs(env: Env, at: At, *, axes: Axes = None) -> xr.DataArray:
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

    return evaluate_bound("Theorem 4", formula, env, at, axes)


def _counts(result: At, label: str) -> xr.Dataset:
    """One learner's pulls and observations."""
    if not isinstance(result, xr.Dataset) or not {"pulls", "observations"} <= set(result) or "t" not in result.dims:
        raise InputError('measured= needs the curves of a result with record=["pulls", "observations"].')
    if label not in result.learner.values:
        raise unknown_name("learner for measured=", label, np.atleast_1d(result.learner.values))
    return as_result(result)[["pulls", "observations"]].sel({"learner": label} if "learner" in result.dims else {})


def _largest_shares(counts: xr.Dataset, case: Case, num_arms: int) -> np.ndarray:
    """E[max T_j / Q_j] up to each checkpoint, for each arm. It errs upward between checkpoints."""
    runs = counts.sel({dim: value for dim, value in case.where.items() if dim in counts.dims})
    runs = runs.sel(t=case.t, arm=np.arange(num_arms))
    if others := set(runs.dims) - {"seed", "t", "arm"}:
        raise InputError(f"the runs differ along {others.pop()!r}. Choose one value with result.sel.")
    pulls, seen = (
        runs[name].transpose(..., "t", "arm").values.reshape(-1, len(case.t), runs.sizes["arm"])
        for name in ("pulls", "observations")
    )
    ran = ~np.isnan(pulls).all((1, 2))  # The other runs are padding.
    if not ran.any():
        return np.full(pulls.shape[1:], np.nan)
    pulls, seen = pulls[ran], seen[ran]
    # Since a pull is an observation, the share is highest if an interval's pulls come before its side observations.
    from_others = np.zeros(pulls.shape)
    from_others[:, 1:] = (seen - pulls)[:, :-1]
    return np.maximum.accumulate(pulls / np.maximum(pulls + from_others, 1), axis=1).mean(0)


# The least sum, over the cliques of a covering, of (largest gap) / (smallest gap)^2: C in Theorems 3 and 4.


def within_clique(gaps: np.ndarray) -> float:
    """The least sum for arms that all see each other. Its cliques are runs of neighbours in the order of the gaps.

    >>> within_clique(np.array([0.5, 0.25]))
    6.0
    """
    gaps = np.unique(gaps)
    least, weights = np.zeros(len(gaps) + 1), gaps**-2.0
    for count, gap in enumerate(gaps, 1):
        least[count] = (least[:count] + gap * weights[:count]).min()
    return float(least[-1])


class Coverings:
    """The least sums for subsets of the arms of one graph, which share their work."""

    def __init__(self, gaps: np.ndarray, edges: np.ndarray) -> None:
        self.gaps, self.edges = gaps, edges
        self._known: dict[tuple[int, ...], float] = {(): 0.0}

    def least(self, arms: np.ndarray) -> float:
        """Exact for up to `EXACT_ARMS` arms and for disjoint cliques; otherwise the sum of one good covering."""
        if len(arms) <= EXACT_ARMS:
            return self._search(tuple(arms[np.argsort(self.gaps[arms], kind="stable")].tolist()))
        cliques = graphs.clique_cover(self.edges[np.ix_(arms, arms)], time_limit=0).members
        return sum(within_clique(self.gaps[arms[list(clique)]]) for clique in cliques)

    def _search(self, arms: tuple[int, ...]) -> float:
        """`arms` ascend by gap. The first starts a clique, which each later one may join."""
        if arms not in self._known:
            self._known[arms] = self._extend(arms[:1], (), arms[1:])
        return self._known[arms]

    def _extend(self, clique: tuple[int, ...], passed: tuple[int, ...], ahead: tuple[int, ...]) -> float:
        """The least sum if `clique` may still take arms from `ahead`, and those `passed` over go to later cliques."""
        least = self.gaps[clique[-1]] / self.gaps[clique[0]] ** 2 + self._search(passed + ahead)
        for place, arm in enumerate(ahead):
            if all(self.edges[arm, member] and self.edges[member, arm] for member in clique):
                least = min(least, self._extend((*clique, arm), passed + ahead[:place], ahead[place + 1 :]))
        return float(least)
