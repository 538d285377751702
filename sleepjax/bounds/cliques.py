"""The least sum, over the cliques of a covering, of (largest gap) / (smallest gap)^2."""

import numpy as np

from sleepjax import graphs

EXACT_ARMS = 12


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
        least = self.gaps[clique[-1]] / self.gaps[clique[0]] ** 2 + self._search(passed + ahead)
        for place, arm in enumerate(ahead):
            if all(self.edges[arm, member] and self.edges[member, arm] for member in clique):
                least = min(least, self._extend((*clique, arm), passed + ahead[:place], ahead[place + 1 :]))
        return float(least)
