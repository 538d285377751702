"""Abstention as a problem of arms: which arm is which expert, who is awake, who reveals whom, and what each loses."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sleepjax.protocol.pytrees import pytree, static


@pytree
class ExpertLayout:
    """Abstention experts as a grid: expert `f * members + m` is member m of abstention function f.

    Factored experts pair every function with the same `members` predictors. Others have one member each.
    In the methods, `accepts` has a flag for each function that predicts on the round's input.

    Attributes:
        sleeping: experts that abstain are asleep, and one more arm abstains. Otherwise they are awake and pay the cost.
            It follows `Needs.view`.
        binary: a prediction's loss is 0 or 1.
        exact_regions: the same experts predict on every input of a region.
        unnested: no function's predicting inputs lie within another's, so that `subsets` is the identity.
        subsets: (functions, functions). Entry (i, j) is true if function j predicts only where i does.
        fixed_cost: abstaining costs the same on every input.
        levels: (models, levels of confidence), if the learner is shown `obs.levels`.
    """

    functions: int = static()
    members: int = static()
    sleeping: bool = static(default=True)
    binary: bool = static(default=True)
    exact_regions: bool = static(default=True)
    unnested: bool = static(default=False)
    subsets: Any = None
    fixed_cost: bool = static(default=True)
    levels: tuple[int, int] | None = static(default=None)

    @property
    def num_experts(self) -> int:
        return self.functions * self.members

    @property
    def num_arms(self) -> int:
        return self.num_experts + self.sleeping

    @property
    def error_shape(self) -> tuple[int, int]:
        """The shape of `Feedback.errors`, which broadcasts to (functions, members)."""
        return (1, self.members) if self.members > 1 else (self.functions, 1)

    def by_arm(self, grid: ArrayLike, abstaining_arm: ArrayLike) -> Array:
        """A value for each arm, from one that broadcasts over (functions, members)."""
        experts = jnp.broadcast_to(grid, (self.functions, self.members)).ravel()
        return jnp.append(experts, abstaining_arm) if self.sleeping else experts

    def awake(self, accepts: Array | np.ndarray) -> Array:
        return self.by_arm(accepts[:, None], True) if self.sleeping else jnp.ones(self.num_experts, bool)

    def graph(self, accepts: Array | np.ndarray) -> Array:
        """Who reveals whom on this input: a prediction reveals all, and what abstaining costs is always known."""
        predicts = self.by_arm(accepts[:, None], False)
        return predicts[:, None] | ~predicts[None]

    def losses(self, accepts: Array, errors: Array, cost: Array) -> Array:
        """Each arm's loss, from the predictors' `errors`: one for each member, or if there is one, each function."""
        grid = errors.reshape(self.error_shape).astype(jnp.float32)
        return self.by_arm(jnp.where(accepts[:, None], grid, cost), cost)
