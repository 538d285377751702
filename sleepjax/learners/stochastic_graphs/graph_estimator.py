"""What EdgeCatcher and OTCG have in common: named constants, a schedule of checks, and a limit on the arms."""

import warnings
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError, check_count
from sleepjax.learners.stochastic_graphs.constants import Constants
from sleepjax.protocol.learner import Learner, Problem
from sleepjax.protocol.pytrees import pytree, static

MAX_ARMS = 500  # a run holds K x K counts, and one check can take K^3 steps


@pytree
class GraphEstimator(Learner):
    """Base of the learners that estimate the graph in a first phase, and may then fix a threshold for a second.

    The estimated graph's parameters are exact up to 12 arms, and above that are upper bounds from greedy covers at 16
    thresholds. More than 500 arms are refused. Only thresholds that leave the graph weakly, and not strongly,
    observable count for the weak rate, since delta = 0 would end the first phase at once. The rules follow the authors'
    slides, and their constants are unchecked against the full paper.
    """

    constants: Any = "practical"
    check_every: int | None = static(default=None)
    unscaled: bool = static(default=False, init=False, repr=False)  # the theory's constants, known while tracing

    CONSTANTS: ClassVar[type[Constants]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "constants", self.CONSTANTS.named(self.constants))
        object.__setattr__(self, "unscaled", False)
        super().__post_init__()

    def check(self) -> None:
        self.CONSTANTS.expect(self.constants)
        object.__setattr__(self, "unscaled", bool(self.constants == self.CONSTANTS.theory()))
        if self.check_every is not None:
            object.__setattr__(self, "check_every", check_count("check_every", self.check_every, high=2**31 - 1))

    @property
    def note(self) -> str:
        return self.constants.note

    def check_problem(self, problem: Problem) -> None:
        if problem.num_arms > MAX_ARMS:
            raise InputError(
                f"it estimates a K x K graph in every run, so K is limited to {MAX_ARMS}, but is {problem.num_arms:,}."
            )
        if self.unscaled and (rounds := self.shortest_first_phase(problem)) > problem.horizon:
            warnings.warn(
                f'With constants="theory", {self.label}\'s first phase lasts at least {rounds:,.0f} rounds on any '
                f'graph, so it cannot end within the horizon of {problem.horizon:,}. Use constants="practical".',
                stacklevel=2,
            )

    def shortest_first_phase(self, problem: Problem) -> float:
        """The rounds that the first phase takes on the easiest graph, under the theory's constants."""
        raise NotImplementedError

    def diagnostics(self, state: Any) -> dict[str, Array]:
        """`phase` is 1 or 2. `switch_time` is the number of rounds that phase 1 took, and 0 while it lasts.

        `threshold` is the least edge probability in use, and 0 during round robin.
        """
        phase = jnp.where(state.switch_time > 0, 2, 1)
        return {"phase": phase, "threshold": state.threshold, "switch_time": state.switch_time}
