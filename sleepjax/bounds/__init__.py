"""Regret bounds for an environment, laid out like its result so that `sj.plot(result, bounds=...)` overlays them.

Each gives a named DataArray over the environment's axes, `draw` and `t`. An environment that breaks a theorem's
assumptions is refused with the reason. All but `graves_lai` assume losses in [0, 1]. A *rate* has no constant, so a
curve may lie on either side of it: compare slopes. For a learner that is tuned to its horizon, sweep the horizon and
plot with `x="horizon"`.

`characteristic_time` bounds the time to find the best arm, and not regret. It takes the same losses as `graves_lai`.
"""

from sleepjax.bounds.feedback_graphs import characteristic_time, edge_catcher, graves_lai, otcg
from sleepjax.bounds.sleeping import auer_n, sleeping_lower, ucb_abs, ucb_slg

__all__ = [
    "auer_n",
    "characteristic_time",
    "edge_catcher",
    "graves_lai",
    "otcg",
    "sleeping_lower",
    "ucb_abs",
    "ucb_slg",
]
