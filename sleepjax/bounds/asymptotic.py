"""The asymptotic lower bound of Graves and Lai, for independent losses on a known graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import rel_entr

from sleepjax.bounds.assumptions import graphs_of, possible_sets, stationary_means
from sleepjax.bounds.cases import Axes, Case, tabulate
from sleepjax.errors import InputError
from sleepjax.problems.bandit.losses import Bernoulli, Gaussian

TOLERANCE = 1e-6  # of each constraint, and so of the bound
MAX_CUTS = 100  # rounds of them; stopping early leaves a lower bound


def graves_lai(env: Any, at: Any, *, axes: Axes = None) -> xr.DataArray:
    """C ln t, where no learner whose regret is o(t^a) for every a > 0 on all instances has a smaller C as t grows.

    C is the least sum of gaps over plays that rule out every other best arm. For each worse arm j, and each x between
    its mean and that of the best arm b, the sights n that the plays yield must give n_b KL(b, x) + n_j KL(j, x) >= 1.
    Plays of a best arm are free, and so is all that they reveal. HiGHS solves this as a linear program, to which the
    most violated x are added in turn. With bandit feedback it is Lai and Robbins's bound, and with full information 0.

    The losses are `Bernoulli`, or `Gaussian` with a known sd. The graph may be stochastic, and arms may sleep, with
    means that ignore the awake set. The bound is on the slope against ln t: at a finite t, regret can lie below it.
    Arguments are as for `auer_n`.

    Reference:
        Graves and Lai 1997, Asymptotically efficient adaptive choice of control laws in controlled Markov chains.

    >>> import sleepjax as sj
    >>> round(float(graves_lai(sj.Environment(sj.Gaussian([0.0, 0.5], sd=1.0)), 10_000) / np.log(10_000)), 3)
    4.0
    """

    def formula(case: Case) -> np.ndarray:
        return _constant(_arms_of(case.instance), case.instance) * np.log(case.t)

    return tabulate("Graves-Lai (asymptotic)", formula, env, at, axes)


class _Arms(NamedTuple):
    means: np.ndarray
    variances: np.ndarray  # up to a common factor, for the x that two arms' sights fit best
    divergence: Callable[[np.ndarray, float], np.ndarray]  # from some arms to the mean x


def _arms_of(instance: Any) -> _Arms:
    losses = getattr(instance, "losses", None)
    if type(losses) not in (Bernoulli, Gaussian):
        raise InputError("it needs the losses' distributions, so they must be sj.Bernoulli or sj.Gaussian.")
    means, *others = stationary_means(instance, bounded=False)
    if any((row != means).any() for row in others):
        raise InputError("it assumes that losses do not depend on the awake set.")
    if isinstance(losses, Gaussian):
        variances = np.broadcast_to(np.asarray(losses.sd, float) ** 2, means.shape)
        return _Arms(means, variances, lambda arms, x: (means[arms] - x) ** 2 / (2 * variances[arms]))
    return _Arms(
        means, np.ones(len(means)), lambda arms, x: rel_entr(means[arms], x) + rel_entr(1 - means[arms], 1 - x)
    )


def _constant(arms: _Arms, instance: Any) -> float:
    gaps, sights, rivalries = _plays(arms.means, instance)
    visible, free = sights.sum(1) > 0, sights[:, gaps == 0].sum(1) > 0
    if hidden := [arm for rivals in rivalries for arm in rivals if not visible[arm]]:
        raise InputError(f"no play reveals arm {hidden[0]}, so no learner has sublinear regret on all instances.")
    known = free | (arms.variances == 0)
    gaps, sights = gaps[gaps > 0], sights[:, gaps > 0]

    # An arm whose mean is known pins x. Where none does, x depends on the solution.
    cuts, unpinned = [], []
    for rivals in map(np.array, rivalries):
        pins, unknown = np.unique(arms.means[rivals[known[rivals]]]), rivals[~known[rivals]]
        if not len(pins):
            unpinned.append(rivals)
            cuts.append((rivals, arms.divergence(rivals, arms.means[rivals].mean())))
        elif len(pins) == 1 and np.isfinite(divergences := arms.divergence(unknown, pins[0])).all():
            cuts.append((unknown, divergences))
    if not cuts:
        return 0.0
    for _ in range(MAX_CUTS):
        plays = _cheapest(gaps, sights, cuts)
        counts = sights @ plays
        hardest = [(rivals, _hardest(arms, rivals, counts[rivals])) for rivals in unpinned]
        if not (violated := [cut for cut in hardest if counts[cut[0]] @ cut[1] < 1 - TOLERANCE]):
            break
        cuts += violated
    return float(gaps @ plays)


def _plays(means: np.ndarray, instance: Any) -> tuple[np.ndarray, sparse.csc_array, list[tuple[int, ...]]]:
    """For each arm in each awake set: its gap, and a column of what it reveals. Also each worse arm with the best."""
    graphs, gaps, sights, rivalries = graphs_of(instance), [], [], set()
    for region, awake in possible_sets(instance).items():
        own = means[awake] - means[awake].min(initial=np.inf)
        gaps.append(own)
        sights.append(sparse.csr_array(graphs[region % len(graphs)][awake] * awake, dtype=float))
        best, worse = (np.flatnonzero(awake)[chosen].tolist() for chosen in (own == 0, own > 0))
        rivalries |= {(*best, arm) for arm in worse}
    return np.concatenate(gaps), sparse.vstack(sights).T.tocsc(), sorted(rivalries)


def _hardest(arms: _Arms, rivals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The divergences to the common mean that so many sights of `rivals` are least able to rule out."""
    means = arms.means[rivals]
    margin = TOLERANCE**2 * np.ptp(means)  # The divergence to a Bernoulli mean of 0 or 1 is infinite.
    x = np.average(means, weights=counts / arms.variances[rivals])
    return arms.divergence(rivals, np.clip(x, means.min() + margin, means.max() - margin))


def _cheapest(gaps: np.ndarray, sights: sparse.csc_array, cuts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The plays of least regret whose sights of each cut's arms, times its divergences, add up to at least 1."""
    starts = np.cumsum([0, *(len(rivals) for rivals, _ in cuts)])
    columns, divergences = map(np.concatenate, zip(*cuts, strict=True))
    information = sparse.csr_array((divergences, columns, starts), (len(cuts), sights.shape[0])) @ sights
    # HiGHS drops entries below 1e-9, which small gaps give. So each row's largest is scaled to 1.
    scales = 1 / information.max(axis=1).toarray().ravel()
    solution = linprog(gaps / gaps.max(), -(sparse.diags_array(scales) @ information), -scales, method="highs")
    if not solution.success:
        raise InputError(f"HiGHS could not solve its linear program: {solution.message}")
    return np.maximum(solution.x, 0)
