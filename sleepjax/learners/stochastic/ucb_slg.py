"""UCB-SLG: sleeping experts whose losses depend on who is awake."""

from jax import Array

from sleepjax.learners.rules.optimism import UCBFamily
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import Needs, Obs, Problem
from sleepjax.protocol.pytrees import pytree, static


@pytree
class UCBSLG(UCBFamily):
    """AUER-N with a separate table of counts and means for each awake set.

    Regret is logarithmic in each awake set, however the losses depend on it: see `sj.bounds.ucb_slg`.

    Args:
        beta: by default 5, with the radius scaled to wide losses as in `UCB`.
        max_regions: room for this many awake sets, where there are too many to list them all.

    Reference: Cortes et al. 2019, Algorithm 2.
    """

    max_regions: int | None = static(default=None)
    paper_beta = 5.0
    imagined_losses = 1
    label = "UCB-SLG"

    @property
    def needs(self) -> Needs:
        return Needs(regions=True, max_regions=self.max_regions, delay=True)

    def init(self, problem: Problem) -> Tally:
        assert problem.num_regions is not None
        return self.start_tally(problem, (problem.num_regions, problem.num_arms))

    def step(self, state: Tally, obs: Obs) -> tuple[Tally, Array]:
        tables = state.add_at(obs.last.region, obs.last.seen, obs.last.losses)
        return tables, self.choose(take(tables, obs.region), obs)
