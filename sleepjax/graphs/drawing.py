"""`draw`: a picture of a feedback graph."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.graphs.base import GraphLike, named_matrix
from sleepjax.graphs.matrices import MAX_DENSE_ARMS, Adjacency, count_edges, dense
from sleepjax.graphs.parameters import CLASS_NAMES, ArmThresholds

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_NAMED = 80  # arms; larger graphs are drawn without names or arrows
MAX_DRAWN = 200_000  # directed edges; past it, a random sample is drawn
COLOURS = {"strongly observable": "#56B4E9", "weakly observable": "#F0E442", "never seen": "#D55E00"}


def draw(graph: GraphLike, ax: "Axes | None" = None, *, num_arms: int | None = None, key: int = 0) -> "Figure":
    """Draw a graph, on `ax` if given, and return the figure.

    An arm's colour is its class and a dark rim is a self-loop. Likelier edges are darker. An arrow from i to j means
    that playing i reveals j; a plain line reveals both ways with equal probability. Above 80 arms names and arrows
    are left out (arrows also above 1,000 of them), and above 200,000 edges a sample is drawn.
    """
    import matplotlib.pyplot as plt

    graph = named_matrix(graph, num_arms=num_arms, key=key)
    matrix = graph.probabilities
    size = matrix.shape[0]
    if size > MAX_DENSE_ARMS:
        raise InputError(f"A drawing is limited to {MAX_DENSE_ARMS:,} arms, but the graph has {size:,}.")
    if ax is None:
        ax = plt.subplots(figsize=(5, 5) if size <= 20 else (8, 8), layout="constrained")[1]
    sources, targets, sampled = _edges(matrix)
    chances = dense(matrix[sources, targets]).astype(float)
    points = _positions(size, sources, targets, chances)
    area = 320.0 if size <= MAX_NAMED else max(3.0, 10_000 / size)
    both_ways = dense(matrix[targets, sources]) == chances
    arrows = ~both_ways & (size <= MAX_NAMED) & (np.count_nonzero(~both_ways) <= 1000)
    lines = ~arrows & (~both_ways | (sources < targets))
    ends = np.stack([points[sources], points[targets]], axis=1)
    opacity = (0.12 + 0.88 * chances) * np.clip(20 / np.sqrt(len(sources) + 1), 0.06, 0.8)
    _draw_edges(ax, ends, opacity, lines, arrows, np.sqrt(area) / 2)
    limits = ArmThresholds(matrix)
    _draw_arms(ax, points, limits, matrix.diagonal() > 0, area)
    if size <= MAX_NAMED:
        _draw_names(ax, points, graph.names or range(size))
    note = f"\n(a sample of about {MAX_DRAWN:,} edges)" if sampled else ""
    ax.set_title(f"K = {size:,}, {CLASS_NAMES[limits.observability()]}{note}")
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.08)
    ax.set_axis_off()
    return ax.figure.figure


def _edges(matrix: Adjacency) -> tuple[np.ndarray, np.ndarray, bool]:
    """The two ends of the edges to draw, loops left out, and whether they are only a sample."""
    count = count_edges(matrix) - np.count_nonzero(matrix.diagonal())
    rng = np.random.default_rng(0)
    kept = []
    for start in range(0, matrix.shape[0], 512):
        ends = np.transpose(matrix[start : start + 512].nonzero()) + np.array([start, 0])
        kept.append(ends[rng.random(len(ends)) * count < MAX_DRAWN])
    sources, targets = np.concatenate(kept).T
    return sources[sources != targets], targets[sources != targets], bool(count > MAX_DRAWN)


def _draw_edges(
    ax: "Axes", ends: np.ndarray, opacity: np.ndarray, lines: np.ndarray, arrows: np.ndarray, radius: float
) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.patches import FancyArrowPatch

    colours = np.column_stack([np.full((len(ends), 3), 0.2), opacity])
    many = np.count_nonzero(lines) > 2000
    ax.add_collection(
        LineCollection(list(ends[lines]), colors=colours[lines], linewidths=0.3 if many else 1, rasterized=bool(many))
    )
    style: dict[str, Any] = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.08", "mutation_scale": 9, "zorder": 2}
    for (start, end), colour in zip(ends[arrows], colours[arrows], strict=True):
        ax.add_artist(FancyArrowPatch(start, end, color=colour, shrinkA=radius, shrinkB=radius, lw=0.8, **style))


def _draw_arms(ax: "Axes", points: np.ndarray, limits: ArmThresholds, loops: np.ndarray, area: float) -> None:
    from matplotlib.lines import Line2D

    kinds = (limits.strong == 0).astype(int) + (limits.seen == 0)
    fills = np.array([*COLOURS.values()])[kinds]
    rims = (loops * np.sqrt(area) / 11).tolist()
    ax.scatter(points[:, 0], points[:, 1], s=area, c=fills, edgecolors="k", linewidths=rims, zorder=3)
    keys = [(label, colour, 0.0) for kind, (label, colour) in enumerate(COLOURS.items()) if kind in kinds]
    if loops.any():
        keys.append(("self-loop", "white", 1.5))
    handles = [
        Line2D([], [], ls="", marker="o", ms=9, mfc=colour, mec="k", mew=rim, label=label)
        for label, colour, rim in keys
    ]
    ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False, fontsize=9)


def _draw_names(ax: "Axes", points: np.ndarray, names: Sequence[Hashable]) -> None:
    """Short names go inside their arms, and longer ones above them."""
    texts = [str(name) for name in names]
    inside = max(map(len, texts)) <= 3
    for point, text in zip(points, texts, strict=True):
        ax.annotate(
            text,
            point,
            (0, 0 if inside else 16),
            textcoords="offset points",
            ha="center",
            va="center_baseline",
            fontsize=8,
            zorder=4,
            parse_math=False,
            usetex=False,
        )


# --- Where to put each arm ---

STRESS_LIMIT = 150  # arms; above it the layout is approximate, and linear in arms and edges
PIVOTS = 30
RELAXING_STEPS = 200


def _positions(size: int, sources: np.ndarray, targets: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """A point for each arm, with arms close together where an edge is likely. Always the same for one graph."""
    from scipy import sparse
    from scipy.sparse import csgraph

    if size < 3 or not len(sources):
        angles = 2 * np.pi * np.arange(size) / size
        return np.stack([-np.cos(angles), np.sin(angles)], axis=1)
    rng = np.random.default_rng(0)
    lengths = sparse.csr_array((2 - chances, (sources, targets)), shape=(size, size))
    pivots = np.arange(size) if size <= STRESS_LIMIT else rng.choice(size, PIVOTS, replace=False)
    distances = csgraph.dijkstra(lengths, directed=False, indices=pivots)
    distances[np.isinf(distances)] = distances[np.isfinite(distances)].max() + 1
    if size <= STRESS_LIMIT:
        import networkx as nx

        table = {arm: dict(enumerate(row)) for arm, row in enumerate(distances)}
        return np.array(list(nx.kamada_kawai_layout(nx.empty_graph(size), dist=table).values()))
    squares = distances.T**2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    start = np.linalg.svd(centred, full_matrices=False)[0][:, :2] @ [1, 1j]  # classical scaling on the pivots
    points = _relax(5 * start * np.sqrt(size) + 0.1 * rng.normal(size=(size, 2)) @ [1, 1j], sources, targets, rng)
    return np.stack([points.real, points.imag], axis=1)


def _relax(points: np.ndarray, sources: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pull each point (a complex number) towards its neighbours, and push it from a few others taken at random."""
    from scipy import sparse

    size = len(points)
    joined = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(size, size))
    joined = joined + joined.T + sparse.eye_array(size)
    degrees = joined.sum(axis=1)
    for rate in np.linspace(1, 0.02, RELAXING_STEPS):
        apart = points[:, None] - points[rng.integers(size, size=(size, 30))]
        push = (apart / (0.05 + np.abs(apart) ** 2)).mean(axis=1)
        points = points + rate * (0.2 * (joined @ points / degrees - points) + push - 0.01 * points)
    return points
