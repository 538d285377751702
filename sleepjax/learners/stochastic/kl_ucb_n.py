"""KL-UCB-N: sleeping experts with a feedback graph, and confidence bounds that fit losses in [0, 1]."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError, check_choice, check_count
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.optimism import kl_lower_bound
from sleepjax.learners.rules.recommending import Tallying
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import add_at, take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static
from sleepjax.protocol.randomness import uniform


class State(NamedTuple):
    """Each array is (K,), or with `per_region`, (regions, K)."""

    tally: Tally
    missed: Array  # N - n: the rounds in which an arm was awake and not seen

    def bounds(self) -> Array:
        count = jnp.maximum(self.tally.count, 1).astype(jnp.float32)
        radius = jnp.log1p(self.missed.astype(jnp.float32) / count) / count
        return jnp.where(self.tally.count > 0, kl_lower_bound(jnp.clip(self.tally.mean, 0, 1), radius), -1)


@pytree
class KLUCBN(Tallying):
    """Play an awake arm that was never seen, or else the one with the lowest min {q: n kl(mean, q) <= ln(N / n)}.

    An arm was awake in N earlier rounds and seen in n of them, so one that is always seen gets no bonus. Every arm
    that is seen is updated. Under full information it is FTAL. No regret bound is proved for this rule.

    Args:
        per_region: keep a separate table for each awake set, for losses that depend on who is awake.
        max_regions: room for this many awake sets, where there are too many to list them all.

    Reference: the index is KL-UCB+ of Garivier and Cappé 2011, with each arm's own N in place of t. It is
    recalled, not checked against that paper.
    """

    per_region: bool = static(default=False)
    max_regions: int | None = static(default=None)
    label = "KL-UCB-N"

    def check(self) -> None:
        check_choice("per_region", self.per_region, (False, True))
        if self.max_regions is not None:
            check_count("max_regions", self.max_regions)
            if not self.per_region:
                raise InputError("max_regions has no use unless per_region=True.")

    @property
    def needs(self) -> Needs:
        return Needs(bounded=True, regions=self.per_region, max_regions=self.max_regions, delay=True)

    def init(self, problem: Problem) -> State:
        shape: tuple[int, ...] = (problem.num_arms,)
        if self.per_region:
            assert problem.num_regions is not None
            shape = (problem.num_regions, *shape)
        return State(Tally.start(shape, problem.binary), jnp.zeros(shape, jnp.int32))

    def step(self, state: State, obs: Obs) -> tuple[State, Array]:
        last = obs.last
        missed = (last.awake & ~last.seen).astype(jnp.int32)
        if self.per_region:
            tally = state.tally.add_at(last.region, last.seen, last.losses)
            state = State(tally, add_at(state.missed, last.region, missed))
            here = take(state, obs.region)
        else:
            here = state = State(state.tally.add(last.seen, last.losses), state.missed + missed)
        return state, lowest(here.bounds(), uniform(obs.key), obs.awake)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {} if self.per_region else {"estimates": state.tally.mean}
