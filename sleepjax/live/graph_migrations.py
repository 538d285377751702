"""Migrations of the graph learners' states."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sleepjax.live.migrations import Saved

# For each learner, a field that its state has gained, and what its old fields are now called, in the order of moving.
_NEW_NAMES = {
    "round_robin": {  # EdgeCatcher
        "survey": "round_robin",
        "round_robin.left": "round_robin.unplayed",
        "plan.graph": "reduction.graph",
        "length": "reduction.length",
        "next_start": "reduction.next_start",
        "block": "reduction.block",
        "ended": "reduction.block.ended",
        "reduction.rounds": "reduction.num_blocks",
    },
    "optimism": {  # OTCG
        "graph": "graph.bounds",
        "counts": "graph.counts",
        "threshold": "graph.threshold",
        "looped": "optimism.looped",
        "least_threshold": "optimism.least_threshold",
        "theta_sum": "optimism.theta_sum",
        "theta_max": "optimism.theta_max",
        "horizon": "horizon.T",
        "risk": "horizon.L",
    },
    "best_chances": {"lags": "totals", "doubts": "best_chances", "usual": "mean_baseline"},  # Exp3-Edge
}


def _graph_learners_regroup_their_fields(saved: Saved, current: Saved) -> None:
    """EdgeCatcher and OTCG now keep a record for each phase, and three of Exp3-Edge's fields have new names."""
    for gained, names in _NEW_NAMES.items():
        for place in set(current.places(gained)) - set(saved.places(gained)):
            for old, new in names.items():
                saved.rename(f"{place}.{old}", f"{place}.{new}")
    for place in saved.places("round_robin", "plan"):
        saved.drop(f"{place}.plan")  # the rest of it was read only in the round of the switch


LATER: list[Callable[[Saved, Saved], None]] = [_graph_learners_regroup_their_fields]
