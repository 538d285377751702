"""The running totals of one run."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.engine.core.faults import NO_FAULT, fault_of
from sleepjax.protocol.arrays import add_at
from sleepjax.protocol.game import Charge, Game
from sleepjax.protocol.sums import Sum

RECORDABLE = ("action", "pulls", "observations", "expert_regret")
ALWAYS_RECORDED = ("loss", "regret", "abstained")


class Ledger(NamedTuple):
    """Totals that nobody asked for are `None`, and cost nothing."""

    loss: Sum
    regret: Sum  # against each region's each arm, if the comparator is chosen in hindsight
    fault: Array
    abstained: Array | None
    pulls: Array | None
    observations: Array | None
    expert_regret: Sum | None

    @staticmethod
    def open(game: Game, record: tuple[str, ...]) -> "Ledger":
        problem, regions = game.problem, game.hindsight_regions
        abstention, by_arm = problem.experts is not None, jnp.zeros(problem.num_arms, jnp.int32)
        return Ledger(
            loss=Sum.zeros(whole=problem.binary),
            regret=Sum.zeros((regions, problem.num_arms), whole=problem.binary) if regions else Sum.zeros(),
            fault=jnp.uint32(NO_FAULT),
            abstained=jnp.int32(0) if abstention else None,
            pulls=by_arm if "pulls" in record else None,
            observations=by_arm if "observations" in record else None,
            expert_regret=Sum.zeros(1 if abstention else problem.num_arms) if "expert_regret" in record else None,
        )

    def add(self, charge: Charge, seen: Array, t: Array) -> "Ledger":
        in_hindsight = self.regret.total.ndim > 0
        return Ledger(
            loss=self.loss.add(charge.loss),
            regret=self.regret.add_at(charge.region, charge.regret) if in_hindsight else self.regret.add(charge.regret),
            fault=jnp.minimum(self.fault, fault_of(charge, t, len(seen))),
            abstained=None if self.abstained is None else self.abstained + charge.abstained.astype(jnp.int32),
            pulls=None if self.pulls is None else add_at(self.pulls, charge.action, 1),
            observations=None if self.observations is None else self.observations + seen.astype(jnp.int32),
            expert_regret=self.expert_regret and self.expert_regret.add(charge.expert_regret),
        )

    def read(self) -> dict[str, Array]:
        regret = self.regret.value
        readings = {
            "loss": self.loss.value,
            "regret": regret.max(1).sum() if regret.ndim else regret,
            "abstained": self.abstained,
            "pulls": self.pulls,
            "observations": self.observations,
            "expert_regret": self.expert_regret and self.expert_regret.value.max(),
        }
        return {name: value for name, value in readings.items() if value is not None}
