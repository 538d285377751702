"""`Live`: a learner driven one round at a time from ordinary Python."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sleepjax.engine.core.arguments import as_arrays, check_horizon, check_learner_form
from sleepjax.engine.core.faults import ASLEEP, NOT_FINITE, OUT_OF_RANGE, fault_error
from sleepjax.engine.live_rounds import ArmRounds, ExpertRounds, Shown
from sleepjax.errors import InputError
from sleepjax.protocol.axes import find_axes
from sleepjax.protocol.keys import clock_at, key_words, streams_of
from sleepjax.protocol.records import Obs, label_of, needs_of


class Live:
    """Play a learner on losses that come from outside: call `act`, then `observe`, and so on in turn.

    It runs the learner's own `step`, so with the same key and feedback it makes the choices that `rollout` makes.
    A call that is refused changes nothing, and can be made again.

    Args:
        num_arms: the number of arms, or under abstention of experts.
        horizon: the most rounds that will be played, at most 10^9. Some learners are tuned by it.
        key: a JAX key or a whole number.
        graph: as for `Environment`, but one graph. Feedback must then agree with it. Without one, a learner that is
            told the graph assumes bandit feedback, and the others learn from whatever they are shown.
        sleeping: whether arms may sleep. By default they may, if the learner is defined for that.
        cost: the cost of abstaining, which makes this an abstention problem.
        predictors: abstention only: expert `f * predictors + m` pairs abstention function f with predictor m.
            By default each expert has its own of both.
        subsets: abstention only: entry (i, j) is true if function j accepts only where i does. UCB-NT uses it.
        max_regions: room for this many distinct awake sets or accept patterns, for a learner that tells them apart.

    Attributes:
        t: the number of rounds in which it has acted.
        abstained: whether its last action was to abstain.
        state: the learner's state. What `observe` is told enters it at the next `act`.

    >>> import sleepjax as sj
    >>> live = Live(sj.AUERN(), num_arms=3, horizon=1000)
    >>> live.act(awake=[False, False, True])
    2
    >>> live.observe(0.25)
    """

    def __init__(
        self,
        learner: Any,
        num_arms: int,
        *,
        horizon: int,
        key: Any = 0,
        graph: Any = None,
        sleeping: bool | None = None,
        cost: float | None = None,
        predictors: int | None = None,
        subsets: Any = None,
        max_regions: int | None = None,
    ) -> None:
        check_learner_form(learner)
        if axis := next(find_axes([learner, graph, cost]), None):
            raise InputError(f"Live plays one run, so it cannot sweep {axis.name!r}.")
        if cost is None:
            _refuse_given("without cost=", predictors=predictors, subsets=subsets)
        else:
            _refuse_given("under abstention", graph=graph, sleeping=sleeping)
        self._learner, self._key, self._label = as_arrays(learner), key_words(key), label_of(learner)
        self._horizon, needs = check_horizon(horizon), needs_of(learner)
        if max_regions is not None:
            needs = dataclasses.replace(needs, max_regions=max_regions)

        def rounds(sleeping: bool) -> ArmRounds | ExpertRounds:
            if cost is None:
                return ArmRounds(needs, num_arms, self._horizon, graph, sleeping)
            return ExpertRounds(needs, num_arms, self._horizon, cost, predictors, subsets)

        try:
            self._rounds = rounds(sleeping is None or bool(sleeping))
            if sleeping is None and _declines(self._learner, self._rounds.problem):
                self._rounds = rounds(sleeping=False)
            self.state = _init(self._learner, self._rounds.problem)
        except InputError as error:
            raise InputError(f"{self._label} cannot run live with these settings: {error}") from None
        self.t, self.abstained = 0, False
        self._last = self._rounds.before_first()
        self._waiting: tuple[Shown, int] | None = None

    def act(self, awake: Any = None, *, graph: Any = None, accepts: Any = None, features: Any = None) -> int:
        """The arm to play. With nobody awake it is -1, and no `observe` is needed.

        Args:
            awake: a list of arms, or a boolean for each arm. By default, everyone.
            graph: this round's realised graph, for a learner that is shown it before playing.
            accepts: abstention only: which abstention functions predict on this input, in the same form as `awake`.
            features: abstention only: the input, for a learner that reads it.
        """
        if self._waiting is not None and self._waiting[1] >= 0:
            raise InputError(f"Call observe for round {self.t} before acting again; observe() if nothing was seen.")
        if self.t == self._horizon:
            raise InputError(f"The horizon of {self._horizon:,} rounds has been reached.")
        if isinstance(self._rounds, ArmRounds):
            _refuse_given("without cost=", accepts=accepts, features=features)
            shown = self._rounds.show(awake, graph)
        else:
            _refuse_given("under abstention, where accepts= says who predicts", awake=awake, graph=graph)
            shown = self._rounds.show(accepts, features)
        state, outcome = _step(self._learner, self.state, self._key, np.int32(self.t + 1), shown, self._last)
        action, spoiled = np.asarray(outcome).tolist()
        anyone, in_range = shown.awake.any(), 0 <= action < len(shown.awake)
        if spoiled or (anyone and not (in_range and shown.awake[action])):
            cause = NOT_FINITE if spoiled else ASLEEP if in_range else OUT_OF_RANGE
            raise fault_error(4 * (self.t + 1) + cause, self._label)
        if not anyone:
            action, self._last = -1, self._rounds.feedback(shown, -1, None, None)
        self._rounds.regions.keep(shown)
        self.state, self.t, self._waiting = state, self.t + 1, (shown, action)
        self.abstained = self._rounds.abstains(shown, action)
        return action

    def observe(self, losses: Any = None, *, graph: Any = None) -> None:
        """Report what the last action showed.

        Args:
            losses: the played arm's loss; `{arm: loss}` for all that were seen; a loss for every arm, if all the awake
                ones were seen; or None if none was. Under abstention: each predictor's loss, or None after abstaining.
            graph: the round's realised graph, for a learner that is shown it afterwards.
        """
        if self._waiting is None:
            raise InputError("There is no action to observe: call act first.")
        self._last, self._waiting = self._rounds.feedback(*self._waiting, losses, graph), None


def _refuse_given(where: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{name}= has no meaning {where}.")


def _declines(learner: Any, problem: Any) -> bool:
    try:
        _init(learner, problem)
    except InputError:
        return True
    return False


@jax.jit
def _init(learner: Any, problem: Any) -> Any:
    return learner.init(problem)


@jax.jit
def _step(learner: Any, state: Any, key: Array, t: Array, shown: Shown, last: Any) -> tuple[Any, Array]:
    """The new state; and the action with whether that state holds a NaN, in one array to fetch."""
    state, action = learner.step(
        state, Obs(t=t, key=clock_at(streams_of(key), t).learner, last=last, **shown._asdict())
    )
    if jnp.shape(action) != () or not jnp.issubdtype(jnp.result_type(action), jnp.integer):
        raise InputError(f"{label_of(learner)}'s action must be one integer.")
    floats = [leaf for leaf in map(jnp.asarray, jax.tree.leaves(state)) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    spoiled = jnp.array([jnp.isnan(leaf).any() for leaf in floats], bool).any()
    return state, jnp.array([action, spoiled], jnp.int32)
