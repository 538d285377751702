"""What the engine asks of an environment."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from sleepjax.protocol.records import Feedback, Needs, Obs, Problem


class Clock(NamedTuple):
    """A round's number, and its key in each of the four random streams."""

    t: Array
    losses: Array
    awake: Array
    edges: Array
    learner: Array


class Charge(NamedTuple):
    """What an action costs.

    Attributes:
        action: the action as it counts: -1 if nobody was awake.
        allowed: whether the learner was free to play it.
        regret: the round's regret, or with a comparator chosen in hindsight, its regret against each arm.
        region: the region in which that comparator is chosen.
        expert_regret: the round's regret against each single expert that may turn out best.
        overflow: whether the round's awake set found no room in the table of regions.
    """

    action: Array
    allowed: Array
    loss: Array
    regret: Array
    expert_regret: Array
    region: Any = None
    abstained: Any = None
    overflow: Any = False


class Game(Protocol):
    """One instance as one kind of learner meets it.

    A *deal* is the little that must be remembered of a round. Everything else is worked out from it and the clock
    where it is used, so the compiler drops whatever a learner does not read.
    """

    problem: Problem
    comparator: str  # what regret is measured against, in words
    hindsight_regions: int | None  # the number of regions, if each one's best arm is chosen in hindsight

    def start(self, clock: Clock) -> Any:
        """The deal before round 1."""

    def deal(self, previous: Any, clock: Clock) -> Any: ...

    def show(self, deal: Any, clock: Clock, last: Feedback) -> Obs: ...

    def charge(self, deal: Any, clock: Clock, action: Array) -> Charge: ...

    def feedback(self, deal: Any, clock: Clock, action: Array, loss: Array) -> Feedback:
        """What playing `action` showed. An action of -1 shows nothing."""


class Instance(Protocol):
    """One draw of an environment: a pytree of arrays."""

    def game(self, needs: Needs, horizon: int) -> Game:
        """The game for a learner with these needs. Raises `InputError` if they cannot be met."""
