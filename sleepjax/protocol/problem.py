"""What the engine asks of a problem, and what a `Metric` sees of each round."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sleepjax.errors import InputError, check_choice
from sleepjax.protocol.learner import Feedback, Needs, Obs, Problem
from sleepjax.protocol.pytrees import PyTree, pytree


@pytree
class Round:
    """One round of a `Game`, drawn as a whole, so that what is charged, shown and compared cannot disagree.

    Attributes:
        losses: (K,), what each arm would lose. Those of sleeping arms are not read. Optional with `outcome`.
        means: (K,), their expected values. Regret is then against each round's best awake mean, not in hindsight.
        features: the context, shown before the play: (d,), or (K, d) with a row for each arm.
        awake: (K,), booleans. By default, everyone.
        graph: (K, K), whether playing i reveals j, or with what probability. By default, bandit feedback.
        shown: (K,), what is observed of each arm, where noise or corruption makes that differ from its loss.
        info: any pytree, for `Game.outcome`, `Game.react` and metrics. Learners never see it.
    """

    losses: Any = None
    means: Any = None
    features: Any = None
    awake: Any = None
    graph: Any = None
    shown: Any = None
    info: PyTree = None


@pytree
class Outcome:
    """What an action comes to, in a `Game` that defines `outcome`.

    Attributes:
        loss: one number. The learner is told it only if it is part of the signal.
        regret: the round's share of the regret. Without it, the result has no regret.
        signal: any pytree, and all that the learner is told, as `obs.last.signal`. In round 1 that is zeros.
        valid: whether the action keeps the game's rules. One that does not stops the run with an error.
    """

    loss: ArrayLike
    regret: ArrayLike | None = None
    signal: PyTree = None
    valid: ArrayLike = True


class RoundKeys(NamedTuple):
    """A round's number, and its key in each random stream."""

    t: Array
    losses: Array
    awake: Array
    edges: Array
    learner: Array
    process: Array  # for the state of a loss process or a game


class Cause(IntEnum):
    """How a run can break the protocol. Of two in one round, the first listed is reported."""

    BAD_ROUND, NOT_BOUNDED, NOT_BINARY, BLURRED, HUGE_FEATURE, BAD_GRAPH, OVERFLOW = range(7)
    NOT_FINITE, OUT_OF_RANGE, ASLEEP = range(7, 10)
    NO_FAIR_SAMPLE, INVALID = range(10, 12)


class Charge(NamedTuple):
    """What an action costs.

    Attributes:
        action: the action as it counts: -1 if nobody was awake.
        loss: ().
        regret: (); or with a comparator chosen in hindsight, (candidates,), the regret against each.
        expert_regret: (num_rivals,), against each single expert that may turn out best.
        faults: whether each of these ways to break the protocol came about.
        region: the region in which a comparator in hindsight is chosen.
        abstained: under abstention, whether it did.
        signal: that of a game's own `Outcome`.
    """

    action: PyTree
    loss: Array
    regret: Array
    expert_regret: Array
    faults: dict[Cause, Any]
    region: Any = None
    abstained: Any = None
    signal: PyTree = None


class Referee(Protocol):
    """Plays one instance's rounds against one kind of learner: it draws each, shows it, and charges the action.

    `current` is the referee's own record of the round being played, and `memory` the few arrays that it carries to the
    next. Each part of a round is computed where it is used, so the compiler drops whatever a learner does not read.
    """

    problem: Problem
    comparator: str  # what regret is measured against, in words
    num_rivals: int  # the length of `Charge.expert_regret`

    @property
    def regret_shape(self) -> tuple[int, ...] | None:
        """(regions, candidates) for a comparator chosen in hindsight, None if there is no regret, and otherwise ()."""

    def start(self, keys: RoundKeys) -> PyTree:
        """The memory before round 1."""

    def draw_round(self, memory: PyTree, keys: RoundKeys) -> PyTree:
        """The new round, which the other methods take as `current`."""

    def show(self, current: PyTree, last: Feedback) -> Obs:
        """What the learner sees before it plays."""

    def charge(self, current: PyTree, action: Array) -> Charge: ...

    def remember(self, current: PyTree, charge: Charge) -> PyTree:
        """The memory for the next round."""

    def feedback(self, memory: PyTree, keys: RoundKeys, action: Array, loss: Array) -> Feedback:
        """What playing `action` showed in the remembered round. An action of -1 shows nothing."""

    def round(self, current: PyTree) -> Round:
        """The whole round, hidden parts included, for metrics."""


class Instance(Protocol):
    """One draw of an environment: a pytree of arrays."""

    def referee(self, needs: Needs, horizon: int) -> Referee:
        """The referee for a learner with these needs. Raises `InputError` if they cannot be met."""


class InstanceSource(Protocol):
    """An environment, as a sweep uses it."""

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> Instance:
        """Draw number `index`, with its graph's parameters if `analyse`."""

    def forget_user_code(self) -> None:
        """Forget whatever was worked out from a user's code, which may have changed since."""


DIRECTIONS = ("min", "max")


class Play(NamedTuple):
    """One round as a `Metric` sees it. An arm is -1 before round 1, and when nobody is awake."""

    t: Array
    action: PyTree
    previous_action: PyTree
    loss: Array
    round: Round


@dataclass(frozen=True)
class Metric:
    """A variable of the result: `function(play)` summed over the rounds. Give it to `record=`.

    Args:
        function: returns a number, a boolean or an array. `play` has `t`, `action`, `previous_action` (in round 1,
            -1 or the game's idle action), `loss` and `round`, which is the whole `Round`, hidden parts included.
        best: `"min"` if less is better, or `"max"` if more is. Tables, `compare` and `tune` follow it.

    >>> switches = Metric("switches", lambda play: (play.action != play.previous_action) & (play.t > 1))
    """

    name: str
    function: Callable[[Play], ArrayLike]
    best: str = "min"

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not callable(self.function):
            raise InputError(f"Metric takes a name and a function, not {self.name!r:.40} and {self.function!r:.40}.")
        check_choice("best", self.best, DIRECTIONS)
