"""Migrations of the abstention learners' states."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sleepjax.live.migrations import Saved


def _abstention_states_get_plain_names(saved: "Saved", current: "Saved") -> None:
    """Fields of KL-ABS by confidence and of EXP3-ABS are renamed."""
    for place in saved.places("known", "grounds", "savings"):
        saved.rename(f"{place}.known.drift", f"{place}.known.cusum")
        saved.rename(f"{place}.known", f"{place}.statistics")
        saved.rename(f"{place}.grounds.deputy", f"{place}.grounds.challenger")
        saved.rename(f"{place}.grounds", f"{place}.choice")
        saved.rename(f"{place}.savings", f"{place}.probe_budget")
    for place in saved.places("weights.settled", "label_chance"):
        saved.rename(f"{place}.weights.settled", f"{place}.weights.earlier")


LATER: "list[Callable[[Saved, Saved], None]]" = [_abstention_states_get_plain_names]
