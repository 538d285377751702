"""The rules that every referee and `Live` share: who may play, which actions count, and what feedback shows."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sleepjax.errors import InputError
from sleepjax.protocol.arrays import take
from sleepjax.protocol.experts import ExpertLayout
from sleepjax.protocol.learner import Feedback, Needs, Problem
from sleepjax.protocol.problem import Cause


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


def reveal_experts(
    layout: ExpertLayout,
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
    """`reveal` under abstention. A label shows the loss of every predicting expert, and the cost is always known.

    Args:
        played: whether there was an action, if that is known without it. Runs can then share what is shown.
    """
    played = action >= 0 if played is None else played
    accepts, labelled = accepts & played, labelled & played
    errors = jnp.where(labelled & (accepts.any() if layout.members > 1 else accepts), errors, 0)
    errors = errors.reshape(layout.error_shape).astype(jnp.float32)
    revealed = layout.by_arm((labelled | ~accepts)[:, None], True)
    losses = layout.losses(accepts, errors, cost)
    more |= {"accepts": accepts, "labelled": labelled, "errors": errors, "cost": cost}
    if "model_losses" in more:
        more["model_losses"] = jnp.where(labelled, more["model_losses"], 0).astype(jnp.float32)
    return reveal(t, action, layout.awake(accepts), revealed, losses, True, loss, **more)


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
