"""How a file from an earlier `Live.save` is brought up to date, one version at a time.

After a change to a state's fields, to a setting's default or to what `Live` keeps of a round, append a function to
`MIGRATIONS`, which also raises the version that is written. A new setting with a default needs none.

    def _count_becomes_visits(saved, current):
        for place in saved.places("tally", "missed"):
            saved.rename(f"{place}.tally.count", f"{place}.visits")
            saved.start_afresh(f"{place}.streak")
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclass
class Saved:
    """What a file holds.

    Attributes:
        settings: the learner's and the problem's, by names such as "learner.beta" and "horizon".
        arrays: by names such as "state.tally.count" and "shown.awake". None stands for the value before round 1.
        weak: the names of the arrays that JAX types weakly, as it does Python's numbers.
    """

    settings: dict[str, Any]
    arrays: dict[str, np.ndarray | None]
    weak: set[str] = field(default_factory=set)

    def places(self, *fields: str) -> list[str]:
        """The records that have all these fields. A learner's state may lie inside another's, as a base's does."""
        parts = {name[: end.start()] for name in self.arrays for end in re.finditer(r"[.\[]|$", name)}
        return sorted(place for place in parts if all(f"{place}.{one}" in parts for one in fields))

    def array(self, name: str) -> np.ndarray:
        """An array that the file is known to hold."""
        array = self.arrays[name]
        assert array is not None
        return array

    def arrays_in(self, place: str) -> dict[str, np.ndarray]:
        """All that the file holds of a record."""
        return {name: array for name, array in self.arrays.items() if array is not None and lies_in(name, place)}

    def rename(self, old: str, new: str) -> None:
        """Move an array, or a record with all that is in it."""

        def moved(name: str) -> str:
            return new + name.removeprefix(old) if lies_in(name, old) else name

        self.arrays = {moved(name): array for name, array in self.arrays.items()}
        self.weak = set(map(moved, self.weak))

    def drop(self, place: str) -> None:
        """Forget an array, or a record with all that is in it."""
        self.arrays = {name: array for name, array in self.arrays.items() if not lies_in(name, place)}

    def start_afresh(self, place: str) -> None:
        """Take whatever the file lacks of an array or a record from the learner's state before round 1."""
        self.arrays.setdefault(place, None)


def lies_in(name: str, place: str) -> bool:
    return name == place or name.startswith((f"{place}.", f"{place}["))


def _horizon_becomes_an_array(saved: Saved, current: Saved) -> None:
    """OTCG and EdgeCatcher now keep the horizon, and OTCG a logarithm of it, among their arrays."""
    for place in saved.places("switch_time", "threshold"):
        saved.start_afresh(f"{place}.horizon")
    for place in saved.places("switch_time", "commitment"):
        saved.start_afresh(f"{place}.risk")


def _contextual_defaults_lose_their_unit(saved: Saved, current: Saved) -> None:
    """The SquareCBs keep their probabilities, and by default all contextual learners keep the scale of the losses.

    An old regression goes on with an intercept of 0, and with the range [0, 1] that it was made for.
    """
    for place in set(current.places("oracle", "probabilities")) - set(saved.places("oracle")):
        saved.rename(place, f"{place}.oracle")
        saved.start_afresh(f"{place}.probabilities")
    for place in set(current.places("scale.origin", "scale.squares")) - set(saved.places("scale")):
        known = {"origin": 1, "high": 1, "count.total": 1, "squares.total": 0.25}
        saved.arrays |= {f"{place}.scale.{name}": np.array(value, np.float32) for name, value in known.items()}
        saved.start_afresh(f"{place}.scale")
        saved.start_afresh(f"{place}.prior")
        for name in f"{place}.table.total", f"{place}.table.excess":
            old, new = saved.arrays.get(name), current.arrays.get(name)
            if old is not None and new is not None and old.shape != new.shape:
                size = int(old.shape[1] ** 0.5)
                blocks = np.insert(old.reshape(len(old), size, size + 1), size, 0, axis=2)
                saved.arrays[name] = np.insert(blocks, size, 0, axis=1).reshape(len(old), -1)


def _sleepers_meet_head_to_head(saved: Saved, current: Saved) -> None:
    """Where arms sleep there is now a table of pairs, which starts from the differences of the learned totals."""

    def start_pairs(place: str, totals: np.ndarray, rounds: ArrayLike, slept: ArrayLike) -> None:
        if f"{place}.pairs.rounds" in current.arrays:
            saved.start_afresh(f"{place}.pairs")
            saved.arrays[f"{place}.pairs.leads.total"] = (totals[None] - totals[:, None]).astype(np.float32)
            saved.arrays[f"{place}.pairs.rounds"] = np.asarray(rounds, np.int32)
            saved.arrays[f"{place}.pairs.slept"] = np.asarray(slept)

    for place in saved.places("rewards", "gamma", "alpha"):  # Exp3.S now sums minus its gains
        saved.rename(f"{place}.rewards", f"{place}.reserve")
        saved.arrays |= {name: -array for name, array in saved.arrays_in(f"{place}.reserve.sums").items()}
    for place in saved.places("sums", "attendance"):
        weights = saved.array(f"{place}.attendance.weights.total")
        rounds = saved.array(f"{place}.attendance.rounds")
        totals = saved.array(f"{place}.sums.total") * rounds / np.where(weights, weights, 1)
        start_pairs(place, totals, rounds, slept=saved.array(f"{place}.attendance.sleepy") > 0)
    for place in saved.places("lags", "doubts"):  # Exp3-Edge
        trials = saved.array(f"{place}.graph.trials")
        if trials.ndim == 2:
            totals = saved.array(f"{place}.lags.total")
            start_pairs(place, totals, rounds=(trials.max(1) - 1).sum(), slept=np.ptp(trials, axis=1).any())


def _missed_losses_and_last_draws_are_kept(saved: Saved, current: Saved) -> None:
    """Learners now count the losses that self-loops hid, and keep what their last probabilities depend on."""
    for name in current.arrays:
        if name.endswith((".misses", ".candidates", ".drawn_in")):
            saved.start_afresh(name)
    for place in current.places("misses", "estimates", "play"):  # Exp3-SET keeps no weights if a self-loop is missing
        if (weights := saved.arrays.get(f"{place}.estimates.written")) is not None:
            size = current.settings["num_arms"]
            sums = {name: array[:size] for name, array in saved.arrays_in(f"{place}.estimates.sums").items()}
            saved.drop(f"{place}.estimates")
            saved.arrays |= sums | {f"{place}.play": weights[:size] / weights.sum()}


def _gaussian_thompson_learns_its_sd(saved: Saved, current: Saved) -> None:
    """By default it now estimates the noise, for which it took an sd of 1. Its means and counts are kept."""
    for place in set(current.places("tally", "noise.freedom")) - set(saved.places("tally")):
        saved.rename(place, f"{place}.tally")
        saved.start_afresh(f"{place}.noise")


def _ucb_learns_the_scale_of_the_losses(saved: Saved, current: Saved) -> None:
    """By default the UCB learners now keep each arm's spread, which starts from the next loss."""
    for place in current.places("spread.sd"):
        saved.start_afresh(f"{place}.spread")


def _scout_uses_its_rules_symbols(saved: Saved, current: Saved) -> None:
    """Scout's moving averages have new names."""
    for place in saved.places("usual.stake", "usual.free"):
        saved.rename(f"{place}.usual.stake", f"{place}.usual.w")
        saved.rename(f"{place}.usual.free", f"{place}.usual.f")
        saved.rename(f"{place}.usual", f"{place}.averages")


def _many_arms_keep_their_bounds_and_weights(saved: Saved, current: Saved) -> None:
    """On many arms UCB and AUER now keep the parts of their bounds. EXP3-ABS keeps its weights beside its estimates."""
    for place in set(current.places("count", "centres", "roots")) - set(saved.places("centres")):
        count = saved.array(f"{place}.count")
        total = saved.array(f"{place}.total.total").astype(np.float32)
        divisor = np.maximum(count, 1).astype(np.float32)
        saved.arrays[f"{place}.centres"] = np.where(count > 0, total / divisor, np.float32(-np.inf))
        saved.arrays[f"{place}.roots"] = 1 / np.sqrt(divisor)
    for place in saved.places("estimates", "label_chance"):
        saved.rename(f"{place}.estimates", f"{place}.weights.earlier")
        saved.start_afresh(f"{place}.weights")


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


def _kl_abs_gets_plain_names(saved: Saved, current: Saved) -> None:
    """The fields of KL-ABS by confidence are renamed."""
    for place in saved.places("known", "grounds", "savings"):
        saved.rename(f"{place}.known.drift", f"{place}.known.cusum")
        saved.rename(f"{place}.known", f"{place}.statistics")
        saved.rename(f"{place}.grounds.deputy", f"{place}.grounds.challenger")
        saved.rename(f"{place}.grounds", f"{place}.choice")
        saved.rename(f"{place}.savings", f"{place}.probe_budget")


def _names_are_kept(saved: Saved, current: Saved) -> None:
    """The order of the first labelled input is now saved."""
    saved.start_afresh("names")


# Each changes `saved` in place, and may read `current`, which describes the `Live` that is loading it.
# The first takes version 2 to 3. `format1` reads version 1 as version 2.
MIGRATIONS: list[Callable[[Saved, Saved], None]] = [
    _horizon_becomes_an_array,
    _contextual_defaults_lose_their_unit,
    _sleepers_meet_head_to_head,
    _missed_losses_and_last_draws_are_kept,
    _gaussian_thompson_learns_its_sd,
    _many_arms_keep_their_bounds_and_weights,
    _ucb_learns_the_scale_of_the_losses,
    _scout_uses_its_rules_symbols,
    _graph_learners_regroup_their_fields,
    _kl_abs_gets_plain_names,
    _names_are_kept,
]


def newest_version() -> int:
    return 2 + len(MIGRATIONS)


def migrate(saved: Saved, version: int, current: Saved) -> None:
    for migration in MIGRATIONS[version - 2 :]:
        migration(saved, current)
