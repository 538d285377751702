"""Regret bounds for an environment, laid out like its result so that `sj.plot(result, bounds=...)` overlays them."""

from sleepjax.bounds.graph_rates import edge_catcher, otcg
from sleepjax.bounds.sleeping import auer_n, sleeping_lower, ucb_abs, ucb_slg

__all__ = ["auer_n", "edge_catcher", "otcg", "sleeping_lower", "ucb_abs", "ucb_slg"]
