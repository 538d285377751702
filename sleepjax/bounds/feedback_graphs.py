"""Bounds on feedback graphs: the lower bounds on regret and on stopping, and the rates of Esposito et al. 2022."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import rel_entr

from sleepjax import graphs
from sleepjax.bounds.cases import (
    At,
    Axes,
    Case,
    Env,
    bounded_bandit,
    evaluate_bound,
    graphs_of,
    possible_sets,
    stationary_means,
)
from sleepjax.errors import InputError
from sleepjax.problems.bandit.losses import Bernoulli, Gaussian
from sleepjax.problems.bandit.referee import BanditInstance
from sleepjax.protocol.problem import Instance

TOLERANCE = 1e-6  # of each constraint, and so of the bound
MAX_ITERATIONS = 100  # of adding violated constraints; stopping early still gives a lower bound


def graves_lai(env: Env, at: At, *, axes: Axes = None) -> xr.DataArray:
    """C ln t, where no learner whose regret is o(t^a) for every a > 0 on all instances has a smaller C as t grows.

    C is the least sum of gaps over plays that rule out every other best arm. For each worse arm j, and each x between
    its mean and that of the best arm b, the plays' counts of observations n must give n_b KL(b, x) + n_j KL(j, x) >= 1.
    Plays of a best arm are free, and so is all that they reveal. HiGHS solves this as a linear program, to which the
    most violated x are added in turn. With bandit feedback it is Lai and Robbins's bound, and with full information 0.

    The losses are `Bernoulli`, or `Gaussian` with a known sd. The graph may be stochastic, and arms may sleep, with
    means that ignore the awake set. The bound is on the slope against ln t: at a finite t, regret can lie below it.
    Arguments are as for `auer_n`.

    >>> import sleepjax as sj
    >>> round(float(graves_lai(sj.Environment(sj.Gaussian([0.0, 0.5], sd=1.0)), 10_000) / np.log(10_000)), 3)
    4.0

    Reference:
        Graves and Lai 1997, Asymptotically efficient adaptive choice of control laws in controlled Markov chains.
    """

    def formula(case: Case) -> np.ndarray:
        instance = _with_known_distributions(case.instance)
        return _graves_lai_constant(_arms_of(instance), instance) * np.log(case.t)

    return evaluate_bound("Graves-Lai (asymptotic)", formula, env, at, axes)


def characteristic_time(env: Env, at: xr.Dataset | None = None, *, axes: Axes = None) -> xr.DataArray:
    """T*, where a learner that names the best arm with confidence 1 - delta plays at least T* kl(delta, 1 - delta).

    That bounds the mean stopping time of any learner that is so confident on all instances, and is about
    T* ln(1 / delta) for a small delta. T* is the least number of plays that meet the constraints of `graves_lai`, none
    of them being free. The losses are `Bernoulli`, or `Gaussian` with a known sd. No arm sleeps, and one is the best.

    Args:
        at: a result of `env`, whose draws and axes are then used. By default, draw 0 under key 0.

    Returns:
        A value for each point of the environment's axes and each draw. It has no `t`.

    >>> import sleepjax as sj
    >>> round(float(characteristic_time(sj.Environment(sj.Gaussian([0.0, 0.5], sd=1.0)))), 3)
    32.0

    Reference:
        Russo, Song and Pacchiano 2025, Pure Exploration with Feedback Graphs. It gives the values of their instances.
    """

    def formula(case: Case) -> np.ndarray:
        instance = _with_known_distributions(case.instance)
        arms, graph = _arms_of(instance), _graph_of_awake_arms(instance)
        best, *tied = np.flatnonzero(arms.means == arms.means.min()).tolist()
        if tied:
            raise InputError(f"it needs one best arm, but arms {best} and {tied[0]} tie.")
        if len(hidden := np.flatnonzero(~graph.any(0))):
            raise InputError(f"no play reveals arm {hidden[0]}, so no learner can stop.")
        rival_sets = [(best, arm) for arm in range(len(graph)) if arm != best]
        observations = sparse.csc_array(graph.T, dtype=float)
        return np.array(_least_cost(arms, np.ones(len(graph)), observations, rival_sets, arms.variances == 0))

    bound = evaluate_bound("Characteristic time", formula, env, 1 if at is None else at, axes)
    return bound.max("t") if "t" in bound.dims else bound.drop_vars("t")


def _with_known_distributions(instance: Instance) -> BanditInstance:
    if not isinstance(instance, BanditInstance) or type(instance.losses) not in (Bernoulli, Gaussian):
        raise InputError("it needs the losses' distributions, so they must be sj.Bernoulli or sj.Gaussian.")
    return instance


def _graph_of_awake_arms(instance: BanditInstance) -> np.ndarray:
    """The one graph of an instance in which no arm sleeps."""
    graph, *others = graphs_of(instance)
    availability = instance.availability
    if others or not np.all(getattr(availability, "masks", getattr(availability, "chances", 1)) == 1):
        raise InputError("it assumes that every arm is always awake.")
    return graph


class _Arms(NamedTuple):
    means: np.ndarray
    variances: np.ndarray  # up to a common factor, for the x that two arms' observations fit best
    divergence: Callable[[np.ndarray, float], np.ndarray]  # from some arms to the mean x


def _arms_of(instance: BanditInstance) -> _Arms:
    means, *others = stationary_means(instance)
    if any((row != means).any() for row in others):
        raise InputError("it assumes that losses do not depend on the awake set.")
    if isinstance(instance.losses, Gaussian):
        variances = np.broadcast_to(np.asarray(instance.losses.sd, float) ** 2, means.shape)
        return _Arms(means, variances, lambda arms, x: (means[arms] - x) ** 2 / (2 * variances[arms]))
    return _Arms(
        means, np.ones(len(means)), lambda arms, x: rel_entr(means[arms], x) + rel_entr(1 - means[arms], 1 - x)
    )


def _graves_lai_constant(arms: _Arms, instance: BanditInstance) -> float:
    """A play is an arm in an awake set. Each set of rivals is an awake set's best arms and one worse arm."""
    edges = graphs_of(instance)
    gaps_by_set, reveals_by_set, found = [], [], set()
    for region, awake in possible_sets(instance).items():
        own = arms.means[awake] - arms.means[awake].min(initial=np.inf)
        gaps_by_set.append(own)
        reveals_by_set.append(sparse.csr_array(edges[region % len(edges)][awake] * awake, dtype=float))
        best, worse = (np.flatnonzero(awake)[chosen].tolist() for chosen in (own == 0, own > 0))
        found |= {(*best, arm) for arm in worse}
    gaps, rival_sets = np.concatenate(gaps_by_set), sorted(found)
    observations = sparse.vstack(reveals_by_set).T.tocsc()  # (arms, plays): the chance that a play reveals an arm
    visible = observations.sum(1) > 0
    free = observations[:, gaps == 0].sum(1) > 0  # revealed by a best arm, at no regret
    if hidden := [arm for rivals in rival_sets for arm in rivals if not visible[arm]]:
        raise InputError(f"no play reveals arm {hidden[0]}, so no learner has sublinear regret on all instances.")
    return _least_cost(arms, gaps[gaps > 0], observations[:, gaps > 0], rival_sets, free | (arms.variances == 0))


def _least_cost(
    arms: _Arms,
    costs: np.ndarray,
    observations: sparse.csc_array,
    rival_sets: Sequence[tuple[int, ...]],
    known: np.ndarray,
) -> float:
    """The least cost of plays that rule out a common mean x for each set of rivals. Some means are `known`."""
    # An arm whose mean is known pins x. Where none does, x depends on the solution.
    constraints = []  # (arms, their divergences to x)
    unpinned = []
    for rivals in map(np.array, rival_sets):
        is_known = known[rivals]
        pinning, unknown = rivals[is_known], rivals[~is_known]
        known_means = arms.means[pinning]
        pins = np.unique(known_means)
        if not len(pins):
            unpinned.append(rivals)
            constraints.append((rivals, arms.divergence(rivals, arms.means[rivals].mean())))
        elif len(pins) == 1 and np.isfinite(divergences := arms.divergence(unknown, pins[0])).all():
            constraints.append((unknown, divergences))
    if not constraints:
        return 0.0
    for _ in range(MAX_ITERATIONS):
        plays = _solve_program(costs, observations, constraints)
        counts = observations @ plays
        hardest = [(rivals, _most_violated(arms, rivals, counts[rivals])) for rivals in unpinned]
        violated = [(rivals, kl) for rivals, kl in hardest if counts[rivals] @ kl < 1 - TOLERANCE]
        if not violated:
            break
        constraints += violated
    return float(costs @ plays)


def _most_violated(arms: _Arms, rivals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The divergences to the common mean that so many observations of `rivals` are least able to rule out."""
    means = arms.means[rivals]
    margin = TOLERANCE**2 * np.ptp(means)  # The divergence to a Bernoulli mean of 0 or 1 is infinite.
    x = np.average(means, weights=counts / arms.variances[rivals])
    return arms.divergence(rivals, np.clip(x, means.min() + margin, means.max() - margin))


def _solve_program(
    costs: np.ndarray, observations: sparse.csc_array, constraints: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """The plays of least cost for which each constraint's sum of observations x divergences is at least 1."""
    starts = np.cumsum([0, *(len(rivals) for rivals, _ in constraints)])
    columns, divergences = map(np.concatenate, zip(*constraints, strict=True))
    information = (
        sparse.csr_array((divergences, columns, starts), (len(constraints), observations.shape[0])) @ observations
    )
    # HiGHS drops entries below 1e-9, which small gaps give. So each row's largest is scaled to 1.
    scales = 1 / information.max(axis=1).toarray().ravel()
    solution = linprog(costs / costs.max(), -(sparse.diags_array(scales) @ information), -scales, method="highs")
    if not solution.success:
        raise InputError(f"HiGHS could not solve its linear program: {solution.message}")
    return np.maximum(solution.x, 0)


def edge_catcher(env: Env, at: At, *, axes: Axes = None) -> xr.DataArray:
    """The least, over thresholds e, of sqrt(alpha t / e) or (delta / e)^(1/3) t^(2/3); t on an unobservable graph.

    The first holds where the edges of probability at least e leave a strongly observable graph, and the second where
    they leave a weakly observable one. It is also the order of the lower bounds. Arguments are as for `auer_n`.

    >>> import sleepjax as sj
    >>> float(edge_catcher(sj.instances.faulty_bandit(10_000, eps=0.25, num_arms=4), 10_000))
    400.0

    Reference:
        Esposito, Fusco, van der Hoeven and Cesa-Bianchi 2022, Learning on the Edge.
    """
    return _rate("EdgeCatcher (rate)", env, at, axes, weighted=False)


def otcg(env: Env, at: At, *, axes: Axes = None) -> xr.DataArray:
    """As `edge_catcher` with the weighted parameters: sqrt(alpha_w t), or delta_w^(1/3) t^(2/3) + sqrt(sigma t)."""
    return _rate("OTCG (rate)", env, at, axes, weighted=True)


def _rate(name: str, env: Env, at: At, axes: Axes, weighted: bool) -> xr.DataArray:
    last: dict[tuple[bytes, bytes], np.ndarray] = {}  # draws often differ only in their means

    def formula(case: Case) -> np.ndarray:
        graph = _graph_of_awake_arms(bounded_bandit(case.instance))
        which = graph.tobytes(), case.t.tobytes()
        if which not in last:
            last.clear()
            last[which] = _least_rate(graph, case.t, weighted)
        return last[which]

    return evaluate_bound(name, formula, env, at, axes)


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
            middle = (low + high) // 2
            at_middle = best_at(middle)
            bisect(low, at_low, middle, at_middle)
            bisect(middle, at_middle, high, at_high)

    bisect(0, best_at(0), len(times) - 1, best_at(len(times) - 1))
    return np.min(list(rates.values()), axis=0)
