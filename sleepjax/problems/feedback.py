"""The rules that every referee and `Live` share: who may play, which actions count, and what feedback shows."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sleepjax.errors import InputError
from sleepjax.protocol.arrays import take
from sleepjax.protocol.learner import ExpertLayout, Feedback, Needs, Problem
from sleepjax.protocol.problem import Cause
from sleepjax.protocol.pytrees import pytree, static


def reveal(
    t: Array,
    action: Array,
    awake: Array,
    revealed: Array | bool,
    losses: Array,
    own: Array | bool,
    loss: Array,
    **more: Any,
) -> Feedback:
    """The feedback of round `t`. A sleeping arm is never seen, and an action of -1 shows nothing.

    Args:
        revealed, losses: (K,): the arms that `action` reveals, and what each arm shows.
        own, loss: the same for the played arm alone.
        more: other fields of `Feedback`.
    """
    seen = revealed & awake & (action >= 0)
    seen_own = own & (action >= 0)
    losses, loss = jnp.where(seen, losses, 0), jnp.where(seen_own, loss, 0)
    return Feedback(action, awake & (t > 0), seen, losses, seen_own, loss, t=t, **more)


def check_needs(needs: Needs, problem: Problem) -> None:
    """Refuse a learner that this problem, whatever made it, does not suit."""
    if needs.abstention and problem.experts is None:
        raise InputError("it is defined only for sj.Abstention.")
    if problem.experts is not None and (
        needs.graph not in (None, "chances") or (needs.analysis and not needs.abstention)
    ):
        raise InputError("it needs a feedback graph, and under abstention what is seen depends on the input.")
    if needs.features and problem.feature_shape is None:
        raise InputError("it needs features, as sj.Contextual, sj.Linear and a Round with features= have.")
    if needs.all_awake and not problem.all_awake:
        raise InputError("it needs every arm to be awake in every round, and here arms sleep.")
    if needs.self_loops and problem.self_loops == "missing":
        raise InputError(
            "it learns only from the played arm's own loss, and this graph lacks a self-loop. Use sj.Exp3G, or "
            "sj.Exp3Edge if the graph is not known."
        )
    if problem.delay and not needs.delay:
        raise InputError(
            f"feedback has a delay of {problem.delay:,} rounds, and it does not declare with sj.Needs(delay=True) "
            "that it can use late feedback."
        )


def judge_action(action: Array, awake: Array, all_awake: bool) -> tuple[Array, dict[Cause, Array]]:
    """The action as it counts, which is -1 if nobody is awake, and what is wrong with it."""
    anyone = jnp.bool_(True) if all_awake else awake.any()
    faults = {Cause.OUT_OF_RANGE: anyone & ((action < 0) | (action >= len(awake)))}
    if not all_awake:
        faults[Cause.ASLEEP] = anyone & ~take(awake, action)
    return jnp.where(anyone, action, -1), faults


def feature_faults(needs: Needs, features: ArrayLike | None) -> dict[Cause, Array]:
    """Whether a feature is too large for a learner that has a limit."""
    if needs.largest_feature is None or features is None:
        return {}
    return {Cause.HUGE_FEATURE: (jnp.abs(features) > needs.largest_feature).any()}


@pytree
class ExpertView:
    """Abstention as a problem of arms, in the form that a learner's `Needs.view` asks for.

    Throughout, `accepts` has a flag for each abstention function that predicts on the round's input.

    Attributes:
        sleeping: experts that abstain are asleep, and one more arm abstains. Otherwise they are awake and pay the cost.
    """

    layout: ExpertLayout
    sleeping: bool = static()

    @property
    def num_experts(self) -> int:
        return self.layout.functions * self.layout.members

    @property
    def num_arms(self) -> int:
        return self.num_experts + self.sleeping

    def by_arm(self, grid: ArrayLike, abstaining_arm: ArrayLike) -> Array:
        """A value for each arm, from one that broadcasts over (functions, members)."""
        experts = jnp.broadcast_to(grid, (self.layout.functions, self.layout.members)).ravel()
        return jnp.append(experts, abstaining_arm) if self.sleeping else experts

    def awake(self, accepts: Array | np.ndarray) -> Array:
        return self.by_arm(accepts[:, None], True) if self.sleeping else jnp.ones(self.num_experts, bool)

    def graph(self, accepts: Array | np.ndarray) -> Array:
        """Who reveals whom on this input: a prediction reveals all, and what abstaining costs is always known."""
        predicts = self.by_arm(accepts[:, None], False)
        return predicts[:, None] | ~predicts[None]

    def losses(self, accepts: Array, errors: Array, cost: Array) -> Array:
        """Each arm's loss, from the predictors' `errors`: one for each member, or if there is one, each function."""
        grid = errors.reshape(self.layout.error_shape).astype(jnp.float32)
        return self.by_arm(jnp.where(accepts[:, None], grid, cost), cost)

    def feedback(
        self,
        t: Array,
        action: Array,
        accepts: Array,
        labelled: Array | bool,
        errors: Array,
        cost: Array,
        loss: Array,
        *,
        played: Array | None = None,
        **more: Any,
    ) -> Feedback:
        """A label shows the loss of every predicting expert. The cost of the others is always known.

        Args:
            played: whether there was an action, if that is known without it. Runs can then share what is shown.
        """
        played = action >= 0 if played is None else played
        accepts, labelled = accepts & played, labelled & played
        errors = jnp.where(labelled & (accepts.any() if self.layout.members > 1 else accepts), errors, 0)
        errors = errors.reshape(self.layout.error_shape).astype(jnp.float32)
        revealed = self.by_arm((labelled | ~accepts)[:, None], True)
        losses = self.losses(accepts, errors, cost)
        more |= {"accepts": accepts, "labelled": labelled, "errors": errors, "cost": cost}
        if "model_losses" in more:
            more["model_losses"] = jnp.where(labelled, more["model_losses"], 0).astype(jnp.float32)
        return reveal(t, action, self.awake(accepts), revealed, losses, True, loss, **more)
