"""Where to put each arm in a drawing."""

import numpy as np

STRESS_LIMIT = 150  # arms; above it the layout is approximate, and linear in arms and edges
PIVOTS = 30
STEPS = 200


def positions(size: int, sources: np.ndarray, targets: np.ndarray, chances: np.ndarray) -> np.ndarray:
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
    for rate in np.linspace(1, 0.02, STEPS):
        apart = points[:, None] - points[rng.integers(size, size=(size, 30))]
        push = (apart / (0.05 + np.abs(apart) ** 2)).mean(axis=1)
        points = points + rate * (0.2 * (joined @ points / degrees - points) + push - 0.01 * points)
    return points
