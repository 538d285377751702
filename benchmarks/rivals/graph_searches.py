"""The searches over thresholds that the Numba loops in `graph_learners.py` make at their checks."""

import numba
import numpy as np

from sleepjax.learners.stochastic_graphs.graph_parameters import EXACT_ARMS, GRID


@numba.njit
def due(count):
    while count >= 8 and count % 2 == 0:
        count //= 2
    return count < 8


@numba.njit
def strong_limits(graph):
    limits = np.zeros(len(graph))
    for j in range(len(graph)):
        entering = graph[:, j].copy()
        entering[j] = entering.max()
        limits[j] = max(graph[j, j], entering.min())
    return limits


@numba.njit
def grid(graph, low, high):
    values = np.sort(graph.ravel())
    wanted = high * (low / high) ** (np.arange(GRID) / (GRID - 1))
    return np.unique(values[np.searchsorted(values, wanted * (1 - 1e-6))])[::-1]


@numba.njit
def subset(number, size):
    return (number >> np.arange(size)) & 1 == 1


@numba.njit
def out_weights(graph, level):
    weights = np.full(len(graph), np.inf)
    for i, j in zip(*np.nonzero(graph >= level)):  # noqa: B905
        weights[i] = 1 / graph[i, j] if weights[i] == np.inf else max(weights[i], 1 / graph[i, j])
    return weights


@numba.njit
def count_cliques(links):
    cliques, left = 0, np.ones(len(links), np.bool_)
    order = np.argsort(links.sum(1) + np.random.random(len(links)))
    while left.any():
        cliques, joinable = cliques + 1, left.copy()
        for arm in order:
            if joinable[arm]:
                left[arm] = False
                joinable &= links[arm]
    return cliques


@numba.njit
def best_independence(graph, unit, budget):
    """The least unit x sqrt(alpha / e), its threshold e and alpha. No search is made if it must exceed `budget`."""
    size, ceiling = len(graph), strong_limits(graph).min()
    if unit > budget * ceiling**0.5:
        return np.inf, 1.0, 1.0
    links = np.maximum(graph, graph.T) * (1 - np.eye(size))
    if size <= EXACT_ARMS:
        levels, alphas, joined = np.full(size, ceiling), np.arange(1.0, size + 1), np.zeros(2**size)
        for number in range(1, 2**size):
            members = np.flatnonzero(subset(number, size))
            joined[number] = max(joined[number & (number - 1)], links[members[0]][members].max())
            if len(members) > 1:
                levels[len(members) - 2] = min(levels[len(members) - 2], joined[number])
    else:
        levels = grid(graph, ceiling / size, ceiling)
        alphas = np.array([float(count_cliques(links >= level)) for level in levels])
    best = (levels / alphas).argmax()
    return unit * (alphas[best] / levels[best]) ** 0.5, levels[best], alphas[best]


@numba.njit
def greedy_cover(edges, unseen, weights):
    members = np.zeros(len(edges), np.bool_)
    while unseen.any():
        worth = (edges & unseen).sum(1) / weights
        arm = np.random.choice(np.flatnonzero(worth == worth.max()))
        members[arm], unseen = True, unseen & ~edges[arm]
    return members


@numba.njit
def best_cover(graph, unit, loop_unit, weighted, budget):
    """The least unit x weight^(1/3) + loop_unit x sqrt(sigma), its threshold and its dominating set."""
    size, strong, loops = len(graph), strong_limits(graph), np.diag(graph)
    ceiling, best = min([graph[:, j].max() for j in range(size)]), (np.inf, 1.0, np.zeros(size, np.bool_))
    if ceiling <= strong.min() or unit > budget * (graph.max() if weighted else ceiling) ** (1 / 3):
        return best
    levels = grid(graph, np.where(graph > strong.min(), graph, ceiling).min(), ceiling)
    for index in np.random.permutation(2**size if size <= EXACT_ARMS else len(levels)):
        if size <= EXACT_ARMS:
            members = subset(index, size)
        else:
            weights = out_weights(graph, levels[index]) if weighted else np.ones(size)
            members = greedy_cover(graph >= levels[index], strong < levels[index], weights)
        reach = strong.copy()
        for arm in np.flatnonzero(members):
            np.maximum(reach, graph[arm], reach)
        level = reach.min()
        if level > strong.min():
            weight = out_weights(graph, level)[members].sum() if weighted else members.sum() / level
            cost = unit * weight ** (1 / 3) + loop_unit * (1 / loops[loops >= level]).sum() ** 0.5
            if cost < best[0]:
                best = cost, level, members
    return best


@numba.njit
def best_optimism(bounds, play):
    """The strongly observable threshold with the least theta."""
    size, ceiling = len(bounds), strong_limits(bounds).min()
    levels = np.unique(bounds)[::-1] if size <= EXACT_ARMS else grid(bounds, ceiling / (size + 1), ceiling)
    least, best = np.inf, ceiling
    for level in levels[levels <= ceiling]:
        if 2 / level >= least:
            break
        theta = 2 / level
        for j in np.flatnonzero(np.diag(bounds) >= level):
            theta += 2 * play[j] / (play * bounds[:, j] * (bounds[:, j] >= level)).sum()
        if theta < least:
            least, best = theta, level
    return best
