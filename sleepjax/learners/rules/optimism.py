"""What the learners that play the lowest confidence bound have in common."""

from jax import Array

from sleepjax.errors import check_numbers
from sleepjax.learners.rules.choosing import lowest
from sleepjax.learners.rules.tally import Tally
from sleepjax.protocol.learner import Learner, Obs
from sleepjax.protocol.pytrees import pytree
from sleepjax.protocol.randomness import uniform


@pytree
class Optimistic(Learner):
    """A learner with the confidence radius sqrt(beta ln t / n)."""

    beta: float = 5.0

    def check(self) -> None:
        check_numbers("beta", self.beta, low=0, ndim=0)

    def choose(self, tally: Tally, obs: Obs) -> Array:
        """The awake arm with the lowest bound."""
        return lowest(tally.lower_bound(self.beta, obs.t), uniform(obs.key), obs.awake)
