"""The running totals of one run, and its violations of the protocol, which are flagged here and raised on the host."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sleepjax.errors import RunError
from sleepjax.protocol.arrays import add_at
from sleepjax.protocol.problem import Cause, Charge, Referee
from sleepjax.protocol.pytrees import PyTree
from sleepjax.protocol.sums import Sum

RECORDABLE = ("action", "pulls", "observations", "expert_regret", "true_means", "optimal_plays")
ALWAYS_RECORDED = ("loss", "regret", "abstained")  # where the problem has them
JUDGING = ("correct", "simple_regret")  # of a learner's recommendation

# A fault is 16 x round + cause, so the least is the first. Rounds past `_LAST_ROUND` count as that one.
NO_FAULT = 2**32 - 1
_CAUSES, _LAST_ROUND = 16, 2**28 - 1
_MESSAGES = {
    Cause.BAD_ROUND: "met a non-finite loss, mean or feature (NaN or infinity) in",
    Cause.NOT_BOUNDED: "met a loss or mean outside [0, 1], against the problem's promise `bounded`, in",
    Cause.NOT_BINARY: "met a loss other than 0 or 1, against the problem's promise `binary`, in",
    Cause.BLURRED: "met means too large for float32 to tell apart (subtract their common level) in",
    Cause.HUGE_FEATURE: "met a feature too large for its arithmetic in float32 (standardise the features) in",
    Cause.BAD_GRAPH: "met an edge whose probability is not in [0, 1] in",
    Cause.OVERFLOW: "met more awake sets than its region table holds (raise max_regions=) in",
    Cause.NOT_FINITE: "had a non-finite number (a NaN, or an infinity at the end) in its state or its totals by",
    Cause.OUT_OF_RANGE: "played an arm that is out of range in",
    Cause.INVALID: "played an action that is not valid in this game, or is NaN, in",
    Cause.ASLEEP: "played a sleeping arm in",
    Cause.NO_FAIR_SAMPLE: "cannot be shown a fair sample, and does not declare sj.Needs(censored=True): the game's "
    "graph follows from its losses, and the played arm was not sure to see its own loss in",
}


def fault_at(t: Array, faults: Mapping[Cause, ArrayLike]) -> Array:
    """The first of the `faults` that came about in round `t`."""
    fault, first = jnp.uint32(NO_FAULT), _CAUSES * jnp.minimum(t, _LAST_ROUND).astype(jnp.uint32)
    for cause in sorted(faults, reverse=True):
        fault = jnp.where(faults[cause], first + int(cause), fault)
    return fault


def fault_code(t: int, cause: Cause) -> np.uint32:
    return np.uint32(_CAUSES * min(t, _LAST_ROUND) + cause)


def fault_round(fault: Array) -> Array:
    """The round of a fault, or one beyond every horizon if there is none."""
    return jnp.where(fault == jnp.uint32(NO_FAULT), 2**31 - 1, (fault // _CAUSES).astype(jnp.int32))


def cause_of(fault: Array) -> Array:
    return fault % _CAUSES


def fault_error(fault: int, label: str, run: str = "") -> RunError:
    t, cause = divmod(int(fault), _CAUSES)
    when = f"round {t} or later" if t == _LAST_ROUND else f"round {t}"
    where = f" ({run})" if run else ""
    return RunError(f"{label} {_MESSAGES[Cause(cause)]} {when}{where}.")


def turned_non_finite(first: PyTree, now: PyTree, ended: ArrayLike, on_host: bool = False) -> Any:
    """Whether an array has gained a NaN or, once the run has `ended`, holds an infinity that it did not start with.

    A passing infinity is no fault: it may stand for the bound of an arm that has not been seen yet. With `on_host`,
    the arrays are NumPy's with a row for each run, and so is the answer.
    """
    xp, axis = (np, 1) if on_host else (jnp, None)
    spoiled = xp.bool_(False)
    for old, new in zip(jax.tree.leaves(first), jax.tree.leaves(now), strict=True):
        if jnp.issubdtype(jnp.result_type(new), jnp.floating):
            spoiled |= xp.isnan(new).any(axis) & ~xp.isnan(old).any(axis)
            if ended is not False:
                spoiled |= xp.isinf(new).any(axis) & xp.isfinite(old).all(axis) & ended
    return spoiled


class Ledger(NamedTuple):
    """A run's totals. Those that nobody asked for are `None`, and cost nothing.

    Attributes:
        regret: None if the game has none; (); or (regions, candidates) if the comparator is chosen in hindsight.
        fault: the code of the first violation, or `NO_FAULT`.
        pulls: (K,).
        expert_regret: (rivals,).
        true_means: (K,), of the last round.
        metrics: the sum of each count and `Metric`, by name.
    """

    loss: Sum
    regret: Sum | None
    fault: Array
    pulls: Array | None
    expert_regret: Sum | None
    true_means: Array | None
    metrics: dict[str, Sum]

    @staticmethod
    def open(referee: Referee, record: Collection[str], metrics: dict[str, Array], means: Array | None) -> "Ledger":
        """An empty ledger, for `metrics` and `means` with these shapes and types."""
        problem, shape = referee.problem, referee.regret_shape
        return Ledger(
            loss=Sum.zeros(whole=problem.binary),
            regret=None if shape is None else Sum.zeros(shape, whole=problem.binary and shape != ()),
            fault=jnp.uint32(NO_FAULT),
            pulls=jnp.zeros(problem.num_arms, jnp.int32) if "pulls" in record else None,
            expert_regret=Sum.zeros(referee.num_rivals) if "expert_regret" in record else None,
            true_means=None if means is None else jnp.zeros(problem.num_arms, jnp.float32),
            metrics={name: Sum.zeros(one.shape, whole=one.dtype == bool) for name, one in metrics.items()},
        )

    def add(self, t: Array, charge: Charge, metrics: dict[str, Array], means: Array | None) -> "Ledger":
        loss, regret = self.loss.add(charge.loss), self.regret
        if regret is not None:
            in_hindsight = regret.total.ndim > 0
            regret = regret.add_at(charge.region, charge.regret) if in_hindsight else regret.add(charge.regret)
        return Ledger(
            loss=loss,
            regret=regret,
            fault=jnp.minimum(self.fault, fault_at(t, charge.faults)),
            pulls=None if self.pulls is None else add_at(self.pulls, charge.action, 1),
            expert_regret=self.expert_regret and self.expert_regret.add(charge.expert_regret),
            true_means=means,
            metrics={name: total.add(metrics[name]) for name, total in self.metrics.items()},
        )

    def read(self) -> dict[str, Array]:
        regret = None if self.regret is None else self.regret.value
        readings = {
            "loss": self.loss.value,
            "regret": regret.max(1).sum() if regret is not None and regret.ndim else regret,
            "pulls": self.pulls,
            "expert_regret": self.expert_regret and self.expert_regret.value.max(),
            "true_means": self.true_means,
        }
        recorded = {name: value for name, value in readings.items() if value is not None}
        return recorded | {name: total.total for name, total in self.metrics.items()}
