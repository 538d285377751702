"""What the theorems read from an instance. Each reader refuses one that breaks the assumption behind it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sleepjax.errors import InputError, check_count
from sleepjax.problems.availability import MAX_LISTED_ARMS, Everyone, Listed
from sleepjax.problems.bandit.referee import BanditInstance
from sleepjax.problems.edges import GraphProcess
from sleepjax.protocol.sparse import MAX_DENSE_ARMS


def check_bounded(instance: Any) -> None:
    if not isinstance(instance, BanditInstance):
        raise InputError("it is for an sj.Environment. For sj.Abstention use sj.bounds.ucb_abs.")
    if not instance.bounded:
        raise InputError("it assumes losses in [0, 1].")


def stationary_means(instance: Any, bounded: bool = True) -> np.ndarray:
    """The mean losses, with one row, or one for each awake set."""
    if bounded:
        check_bounded(instance)
    losses = instance.losses
    if not losses.stationary or getattr(instance.availability, "schedule", None) is not None:
        raise InputError("it assumes losses and awake sets that are drawn from one distribution in every round.")
    if instance.comparator not in (None, "mean"):
        raise InputError(f"it bounds regret against the means, not comparator={instance.comparator!r}.")
    state = losses.start(jax.random.key(0))
    return np.array([losses.expected(state, jnp.int32(1), jnp.int32(k)) for k in range(losses.num_sets or 1)], float)


def ranked_means(instance: Any) -> tuple[np.ndarray, np.ndarray]:
    """The arms from best to worst, and their distinct means."""
    means = stationary_means(instance)
    if np.ptp(means, axis=0).any():
        raise InputError("it assumes that losses do not depend on the awake set. Use sj.bounds.ucb_slg.")
    order = np.argsort(means[0])
    if len(tied := np.flatnonzero(np.diff(means[0, order]) == 0)):
        raise InputError("it needs distinct means, but arms {} and {} tie.".format(*sorted(order[tied[0] :][:2])))
    return order, means[0, order]


def graphs_of(instance: BanditInstance) -> np.ndarray:
    """The edge probabilities: one matrix, or one for each awake set."""
    if isinstance(instance.graph, GraphProcess):
        raise InputError("nothing is known beforehand of the graphs of a GraphProcess.")
    size = check_count("The number of arms of a bound on a graph", instance.num_arms, high=MAX_DENSE_ARMS)
    return (np.eye(size, dtype=bool) if instance.graph is None else np.asarray(instance.graph)).reshape(-1, size, size)


def check_self_loops(instance: BanditInstance) -> None:
    if instance.graph is not None:
        loops = graphs_of(instance).diagonal(axis1=1, axis2=2) == 1
        if isinstance(instance.availability, Listed):
            loops = loops | ~instance.availability.masks
        if not loops.all():
            raise InputError(f"it assumes that each arm reveals itself, but arm {loops.all(0).argmin()} may not.")


def possible_sets(instance: BanditInstance) -> dict[int, np.ndarray]:
    """The mask of each awake set that has a positive probability, by region."""
    who, size = instance.availability, instance.num_arms
    if isinstance(who, Everyone):
        return {0: np.ones(size, bool)}
    if isinstance(who, Listed):
        return {region: who.masks[region] for region in np.flatnonzero(np.diff(who.cumulative, prepend=0)).tolist()}
    unsure = np.flatnonzero((who.chances > 0) & (who.chances < 1))
    if len(unsure) > MAX_LISTED_ARMS:
        raise InputError(f"it has a term for each of 2^{len(unsure)} awake sets, and the limit is 2^{MAX_LISTED_ARMS}.")
    masks = np.tile(who.chances == 1, (2 ** len(unsure), 1))
    masks[:, unsure] = np.arange(len(masks))[:, None] >> np.arange(len(unsure)) & 1
    return dict(enumerate(masks))
