"""`Live`: a learner driven one round at a time from ordinary Python."""

import dataclasses
import os
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from sleepjax.compiler.tracing import current_code, inputs_read
from sleepjax.engine.arguments import as_arrays, check_horizon, check_learner_form
from sleepjax.engine.ledger import fault_at, fault_error, turned_non_finite
from sleepjax.engine.match import step_of
from sleepjax.errors import InputError, check_count
from sleepjax.live import saving
from sleepjax.live.models import ModelRounds
from sleepjax.live.rounds import ArmRounds, ExpertRounds, refuse_given, unchanged_on_error
from sleepjax.live.settings import Setup
from sleepjax.problems.abstention.environment import Abstention
from sleepjax.problems.feedback import check_needs, feature_faults, judge_action
from sleepjax.problems.game.game import Game
from sleepjax.protocol.axes import find_axes
from sleepjax.protocol.keys import key_words, round_keys, streams_of
from sleepjax.protocol.learner import Feedback, Needs, Obs, Problem, label_of, needs_of
from sleepjax.protocol.problem import Cause
from sleepjax.protocol.pytrees import flatten
from sleepjax.protocol.validation import with_stable_types


class Live:
    """Play a learner on losses that come from outside: call `act`, then `observe`, and so on in turn.

    It runs the learner's own `step`, so with the same key and feedback it makes the choices that `rollout` makes.
    A call that is refused changes nothing, and can be made again.

    Args:
        num_arms: the number of arms, or under abstention of experts. Or an `Abstention` environment, whose experts (of
            its first draw) then judge each input that `act` is given, with the regions of the simulation.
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
            Under abstention the default is 1,024.
        feature_shape: for a learner that reads features: d for one vector a round, or (num_arms, d) for one an arm.
        binary: your promise that every loss is 0 or 1, as in a simulation of such losses. Some learners use it.

    Attributes:
        abstained: whether its last action was to abstain.

    >>> import sleepjax as sj
    >>> live = Live(sj.AUERN(), num_arms=3, horizon=1000)
    >>> live.act(awake=[False, False, True])
    2
    >>> live.observe(0.25)
    """

    def __init__(
        self,
        learner: Any,
        num_arms: int | Abstention,
        *,
        horizon: int,
        key: int | Array | np.ndarray = 0,
        graph: object = None,
        sleeping: bool | None = None,
        cost: float | None = None,
        predictors: int | None = None,
        subsets: object = None,
        max_regions: int | None = None,
        feature_shape: int | tuple[int, ...] | None = None,
        binary: bool = False,
    ) -> None:
        check_learner_form(learner)
        if isinstance(num_arms, Game):
            raise InputError(
                "Live plays one arm a round, on losses that you give it, so it takes a number of arms and not a Game. "
                "To play a game one round at a time, use sj.steps."
            )
        if axis := next(find_axes([learner, num_arms, graph, cost]), None):
            raise InputError(f"Live plays one run, so it cannot sweep {axis.name!r}.")
        of_arms = {"graph": graph, "sleeping": sleeping, "binary": binary or None}
        of_experts = {"predictors": predictors, "subsets": subsets}
        if isinstance(num_arms, Abstention):
            refuse_given("with an environment", **of_arms, cost=cost, **of_experts, max_regions=max_regions)
            feature_shape = num_arms.data.features.shape[1:]
        elif cost is None:
            refuse_given("without cost=", **of_experts)
        else:
            refuse_given("under abstention", **of_arms)
        self._learner = as_arrays(learner)
        self._label = label_of(learner)
        self._key = np.asarray(key_words(key))
        self._horizon = check_horizon(horizon)
        needs = needs_of(learner)
        if max_regions is not None:
            needs = dataclasses.replace(needs, max_regions=max_regions)
        lengths = () if feature_shape is None else np.atleast_1d(feature_shape)
        shape = tuple(check_count("feature_shape", length) for length in lengths) or None
        if needs.features and shape is None:
            raise InputError(f"{self._label} needs features: give Live their feature_shape=.")

        def rounds(sleeping: bool) -> ArmRounds | ExpertRounds:
            if isinstance(num_arms, Abstention):
                return ModelRounds(needs, num_arms, self._horizon)
            if cost is None:
                return ArmRounds(needs, num_arms, self._horizon, graph, sleeping, shape, bool(binary))
            return ExpertRounds(needs, num_arms, self._horizon, cost, predictors, subsets, shape)

        try:
            self._rounds = rounds(not needs.all_awake if sleeping is None else bool(sleeping))
            check_needs(needs, self._rounds.problem)
            if sleeping is None and _declines(self._learner, self._rounds.problem):
                self._rounds = rounds(sleeping=False)
            if shape and shape[:-1] not in ((), (self._rounds.problem.num_arms,)):
                raise InputError(f"feature_shape must be d, or (num_arms, d) for a row for each arm, not {shape}.")
            # Each `partial` is a new function to JAX, so code that was edited since an earlier `Live` takes effect.
            self._first = self._state = jax.jit(partial(_init))(self._learner, self._rounds.problem)
        except InputError as error:
            raise InputError(f"{self._label} cannot run live with these settings: {error}") from None
        self._t = 0
        self._action = -1
        self._waiting = False  # for `observe`
        self.abstained = False
        self._shown = self._rounds.blank()
        self._last = self._rounds.feedback(0, self._shown, -1, None, None)
        self._step = jax.jit(partial(_step, needs, self._horizon))
        self._rounds.own_only = isinstance(self._rounds, ArmRounds) and not self._reads_other_arms()

    @property
    def t(self) -> int:
        """The number of rounds in which it has acted."""
        return self._t

    @property
    def state(self) -> Any:
        """The learner's state. What `observe` is told enters it at the next `act`."""
        return self._state

    @state.setter
    def state(self, _: object) -> None:
        raise InputError(
            "The state alone does not say where a run has got to. Use live.save(path) and live.load(path)."
        )

    @property
    def prediction(self) -> Any:
        """The label or number that the last action predicts, with an environment's experts. None if it abstained."""
        if isinstance(self._rounds, ModelRounds) and self._action >= 0 and not self.abstained:
            return self._rounds.prediction(self._action)
        return None

    def act(
        self,
        awake: ArrayLike | None = None,
        *,
        graph: ArrayLike | None = None,
        accepts: ArrayLike | None = None,
        features: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        cost: float | None = None,
    ) -> int:
        """The arm to play. With nobody awake it is -1, and no `observe` is needed.

        Args:
            awake: a list of arms, or a boolean for each arm. By default, everyone.
            graph: this round's realised graph, for a learner that is shown it before playing.
            accepts: abstention only: which abstention functions predict on this input, in the same form as `awake`.
            features: the round's context or input, for a learner that reads it or an environment's experts.
            scores: for an environment's `FromScores`: the models' scores on this input.
            cost: for an environment with a cost for each row: this input's.
        """
        if self._waiting and self._action >= 0:
            raise InputError(f"Call observe for round {self.t} before acting again; observe() if nothing was seen.")
        if self.t == self._horizon:
            raise InputError(f"The horizon of {self._horizon:,} rounds has been reached.")
        with unchanged_on_error(self._rounds.labels):
            if isinstance(self._rounds, ModelRounds):
                shown = self._rounds.show(awake, graph, accepts, features, scores, cost)
            else:
                refuse_given("unless Live is given an environment", scores=scores, cost=cost)
                shown = self._rounds.show(awake, graph, accepts, features)
        t = self.t + 1
        state, outcome = self._step(self._learner, self._first, self._state, self._key, np.int32(t), shown, self._last)
        action, faulty, fault = np.asarray(outcome).tolist()
        if faulty:
            raise fault_error(fault % 2**32, self._label)  # It was fetched as a signed number.
        if action < 0:
            self._last = self._rounds.feedback(t, shown, -1, None, None)
        self._rounds.regions.keep(shown)
        self._state, self._t, self._shown, self._action = state, t, shown, action
        self._waiting = True
        self.abstained = self._rounds.abstains(shown, action)
        return action

    def observe(self, losses: object = None, *, graph: object = None, label: ArrayLike | None = None) -> None:
        """Report what the last action showed. A named loss or a label that the learner would throw away is refused.

        Args:
            losses: the played arm's loss; `{arm: loss}` for all that were seen; a loss for every arm, if all the awake
                ones were seen; or None if none was. Under abstention: each predictor's loss, or None after abstaining.
            graph: the round's realised graph, for a learner that is shown it afterwards.
            label: with an environment's experts, in place of `losses`: the input's true label.
        """
        if not self._waiting:
            raise InputError("There is no action to observe: call act first.")
        if label is not None:
            if losses is not None or not isinstance(self._rounds, ModelRounds):
                raise InputError("label= stands in place of the losses, and only if Live was given an environment.")
            losses = self._rounds.losses_for(label)
        with unchanged_on_error(self._rounds.labels):
            self._last = self._rounds.feedback(self.t, self._shown, self._action, losses, graph)
        self._waiting = False

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write where the run has got to, at any moment, as plain arrays in NumPy's .npz format. Nothing is pickled.

        An earlier save at `path` is replaced atomically. Any other file there is refused.
        """
        # A state that has changed its shapes or types is refused, since it could not be loaded.
        with_stable_types(f"{self._label}'s state", self._first, lambda _: self._state)
        saving.write(path, self._setup(), self._snapshot())

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Go on from a `save`, which a `Live` with the same learner and arguments must have made. Returns itself.

        Files from earlier versions of sleepjax can be loaded too.
        """
        saved = saving.read(path, self._setup(), self._snapshot()._replace(state=self._first))
        self._state = saved.state
        self._key = saved.key
        self._t = int(saved.t)
        self._action = int(saved.action)
        self._waiting = bool(saved.waiting)
        self.abstained = bool(saved.abstained)
        self._shown = saved.shown
        self._last = saving.with_arguments(self._last, saved.last)
        self._rounds.pending = saved.pending
        self._rounds.regions.masks = saved.regions
        for labels, names in zip(self._rounds.labels, saved.names, strict=True):
            labels.as_bytes = names
        return self

    def _snapshot(self) -> saving.Snapshot:
        features = self._shown.features if self._rounds.problem.feature_shape else None
        return saving.Snapshot(
            state=self._state,
            key=self._key,
            t=self._t,
            action=self._action,
            waiting=self._waiting,
            abstained=self.abstained,
            shown=dataclasses.replace(self._shown, features=features),
            last=saving.arguments_of(self._last),
            pending=self._rounds.pending,
            regions=self._rounds.regions.masks,
            names=[labels.as_bytes for labels in self._rounds.labels],
        )

    def _setup(self) -> Setup:
        return Setup(self._learner, self._rounds.problem, self._rounds.identity)

    @current_code()
    def _reads_other_arms(self) -> bool:
        def step(last: Feedback) -> object:
            return step_of(self._learner, self._state, _obs(self._key, jnp.int32(1), self._shown, last))

        return bool(inputs_read(step, jax.eval_shape(lambda call: call(), self._last)).losses)


@current_code()
def _init(learner: Any, problem: Problem) -> Any:
    return learner.init(problem)


def _declines(learner: Any, problem: Problem) -> bool:
    """Whether the learner's `init` refuses this problem."""
    try:
        jax.eval_shape(partial(_init), learner, problem)
    except InputError:
        return True
    return False


def _obs(key: int | Array | np.ndarray, t: Array, shown: Obs, last: Feedback) -> Obs:
    return dataclasses.replace(shown, t=t, key=round_keys(streams_of(key), t).learner, last=last)


@current_code()
def _step(
    needs: Needs, horizon: int, learner: Any, first: Any, state: Any, key: Array, t: Array, shown: Obs, last: Any
) -> tuple[Any, Array]:
    """The new state; and in one array, which is quickest to fetch: the action, whether there is a fault, and which."""
    state, action = step_of(learner, state, _obs(key, t, shown, last()))
    if flatten(first)[1] != flatten(state)[1]:  # `Live` lets a state change its structure
        first = jax.tree.map(jnp.zeros_like, state)
    action, faults = judge_action(action, jnp.asarray(shown.awake), all_awake=False)
    faults |= feature_faults(needs, shown.features)
    faults[Cause.NOT_FINITE] = turned_non_finite(first, state, ended=t == horizon)
    outcome = action, jnp.stack(list(faults.values())).any(), fault_at(t, faults)
    return state, jnp.stack([part.astype(jnp.int32) for part in outcome])
