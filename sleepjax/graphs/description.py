"""`describe`: what a feedback graph means for regret, in words and numbers."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sleepjax.errors import check_count
from sleepjax.graphs import parameters
from sleepjax.graphs.base import GraphLike, Matrix, named_matrix
from sleepjax.graphs.drawing import draw
from sleepjax.graphs.matrices import count_edges, max_probability, min_probability
from sleepjax.graphs.parameters import CLASS_NAMES, ArmThresholds, Observability, Threshold, best_threshold
from sleepjax.graphs.search import TIME_LIMIT, Deadline, Parameter

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Description:
    """A graph's class, parameters and regret rate. Print it to read them.

    The class and the parameters are those of the support; `threshold` holds those at the best threshold. `unseen`
    names the arms that no arm reveals.
    """

    graph: Matrix
    horizon: int
    observability: Observability
    unseen: tuple[Hashable, ...]
    independence: Parameter
    domination: Parameter
    clique_cover: Parameter
    weighted_independence: Parameter
    weighted_domination: Parameter
    sigma: Parameter
    threshold: Threshold

    def draw(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the graph, and return the figure."""
        return draw(self.graph, ax)

    def __repr__(self) -> str:
        matrix = self.graph.probabilities
        loops = np.count_nonzero(matrix.diagonal())
        stochastic = matrix.dtype != bool
        rows = {"edges": f"{count_edges(matrix) - loops:,} from one arm to another, {loops:,} self-loops"}
        if stochastic:
            rows["edge probabilities"] = f"{min_probability(matrix, 0).min(initial=1):.4g} to {matrix.max():.4g}"
        if self.unseen:
            rows["never seen"] = _listed(self.unseen)
        rows["independence number (alpha)"] = str(self.independence)
        rows["weak domination number (delta)"] = self._with_set(self.domination)
        rows["clique cover number"] = str(self.clique_cover)
        if stochastic:
            rows["weighted alpha"] = str(self.weighted_independence)
            rows["weighted delta"] = self._with_set(self.weighted_domination)
            rows["sigma"] = str(self.sigma)
        best = self.threshold
        if stochastic and best.parameter is not None:
            symbol = "alpha" if best.observability == "strong" else "delta"
            rows["best threshold (e)" if best.exact else "best threshold found (e)"] = (
                f"{best.value:.4g}, which leaves it {CLASS_NAMES[best.observability]} with {symbol} {best.parameter}"
            )
        rows[f"regret at T = {self.horizon:,}"] = self._rate(stochastic)
        width = max(map(len, rows))
        title = f"Feedback graph with K = {matrix.shape[0]:,}: {CLASS_NAMES[self.observability]}"
        return "\n".join([title, *(f"  {label:<{width}}  {text}" for label, text in rows.items())])

    def _with_set(self, parameter: Parameter) -> str:
        names = self.graph.names or range(self.graph.probabilities.shape[0])
        played = _listed([names[arm] for arm in parameter.members])
        return f"{parameter}, by playing {played}" if played else str(parameter)

    def _rate(self, stochastic: bool) -> str:
        best = self.threshold
        if best.observability == "unobservable":
            return "linear in T in the worst case, for every learner"
        if best.observability == "strong":
            formula = "sqrt(alpha T / e)" if stochastic else "sqrt(alpha T)"
        else:
            formula = "(delta / e)^(1/3) T^(2/3)" if stochastic else "delta^(1/3) T^(2/3)"
        caveat = "above T: too few rounds to learn" if best.regret > self.horizon else "up to constants and logarithms"
        return f"{formula} {'=' if best.exact else '<='} {best.regret:,.0f}, {caveat}"


def _listed(names: Sequence[Hashable], limit: int = 10) -> str:
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + rest


def describe(
    graph: GraphLike,
    horizon: int = 10_000,
    *,
    num_arms: int | None = None,
    key: int = 0,
    time_limit: float = TIME_LIMIT,
) -> Description:
    """A graph's class and parameters, the regret rate to expect at `horizon`, and the arms that can never be seen.

    Args:
        graph: a matrix, a NetworkX graph, a family, or None for bandit feedback.
        horizon: the number of rounds, which decides the best threshold.
        num_arms: the size of a family that has none.
        key: seeds a random family, of which one sample is described.
        time_limit: seconds for the solver, in all. A number that it cannot settle is given as an upper bound.

    >>> describe([[1, 1, 0], [1, 1, 0], [1, 0, 0]]).unseen
    (2,)
    """
    horizon = check_count("horizon", horizon)
    deadline = Deadline.after(time_limit)
    graph = named_matrix(graph, num_arms=num_arms, key=key)
    matrix = graph.probabilities
    limits = ArmThresholds(matrix)
    names = graph.names or range(matrix.shape[0])
    best = best_threshold(graph, horizon, time_limit=deadline.left * 0.8)
    known = {best.observability: best.parameter} if matrix.dtype == bool else {}  # a fixed graph has one threshold
    alpha = known.get("strong") or parameters.independence_number(graph, time_limit=deadline.left / 3)
    delta = known.get("weak") or parameters.weak_domination_number(graph, time_limit=deadline.left / 3)
    cliques = parameters.clique_cover(graph, time_limit=deadline.left / 2)
    if matrix.dtype == bool and limits.seen.all() and max_probability(matrix, 1).all():  # every weight is 1
        alpha_w, delta_w = Parameter(2 * alpha, alpha.exact, [alpha.members] * 2), delta
    else:
        alpha_w = parameters.weighted_independence_number(graph, time_limit=deadline.left / 2)
        delta_w = parameters.weighted_domination_number(graph, time_limit=deadline.left)
    return Description(
        graph=graph,
        horizon=horizon,
        observability=limits.observability(),
        unseen=tuple(names[arm] for arm in np.flatnonzero(limits.seen == 0).tolist()),
        independence=alpha,
        domination=delta,
        clique_cover=cliques,
        weighted_independence=alpha_w,
        weighted_domination=delta_w,
        sigma=parameters.sigma(graph),
        threshold=best,
    )
