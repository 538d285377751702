"""What these learners share: constants in a practical and a theoretical version, and a base for those of two phases."""

import dataclasses
import warnings
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from sleepjax.errors import InputError, check_choice, check_count, check_numbers, unknown_name
from sleepjax.protocol.axes import Settings
from sleepjax.protocol.learner import Learner, Problem
from sleepjax.protocol.pytrees import pytree, static

MAX_ARMS = 500  # a run holds K x K counts, and one check can take K^3 steps


class Constants(Settings):
    """Base of a learner's constants. The defaults are the practical values; any may be changed or swept."""

    THEORY: ClassVar[dict[str, float]]
    SWITCHES: ClassVar[tuple[str, ...]] = ()  # fields that turn a part of the rule off or on, and so lie in [0, 1]

    @classmethod
    def theory(cls, **changes: Any) -> Self:
        """The constants of the regret bound, apart from `changes`."""
        for name in changes.keys() - cls.THEORY.keys():
            raise unknown_name("constant", name, cls.THEORY)
        return cls(**(cls.THEORY | changes))

    @classmethod
    def named(cls, setting: object) -> object:
        """The constants that "practical" or "theory" stands for. Any other kind of setting is returned as it is."""
        if not isinstance(setting, str):
            return setting
        check_choice("constants", setting, ("practical", "theory"))
        return cls.theory() if setting == "theory" else cls()

    @classmethod
    def check_type(cls, setting: object) -> None:
        if not isinstance(setting, cls):
            raise InputError(f'constants must be "practical", "theory" or sj.{cls.__name__}(...), not {setting!r:.60}.')

    @property
    def note(self) -> str:
        """What tables and figures add to the learner's label."""
        if self == self.theory():
            return ""
        return "practical constants" if self == type(self)() else "changed constants"

    def check(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            highest = 1 if field.name in self.SWITCHES else 1e9
            check_numbers(field.name, getattr(self, field.name), 0, highest, ndim=0)


@pytree
class TwoPhaseLearner(Learner):
    """Base of the learners that estimate the graph in a first phase, and may then fix a threshold for a second.

    The estimated graph's parameters are exact up to 12 arms, and above that are upper bounds from greedy covers at 16
    thresholds. More than 500 arms are refused. Only thresholds that leave the graph weakly, and not strongly,
    observable count for the weak rate, since delta = 0 would end the first phase at once. The rules follow the authors'
    slides, and their constants are unchecked against the full paper.

    `record=` takes "phase", which is 1 or 2; "switch_time", the number of rounds that phase 1 took, or 0 while it
    lasts; and "threshold", the least edge probability in use, or 0 during round robin.
    """

    constants: Any = "practical"  # a name is replaced by the `CONSTANTS` that it stands for
    check_every: int | None = static(default=None)
    unscaled: bool = static(default=False, init=False, repr=False)  # whether the constants are the theory's

    CONSTANTS: ClassVar[type[Constants]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "constants", self.CONSTANTS.named(self.constants))
        object.__setattr__(self, "unscaled", False)
        super().__post_init__()

    def check(self) -> None:
        self.CONSTANTS.check_type(self.constants)
        # `check_problem` runs while the constants are traced, when they can no longer be compared.
        object.__setattr__(self, "unscaled", bool(self.constants == self.CONSTANTS.theory()))
        if self.check_every is not None:
            object.__setattr__(self, "check_every", check_count("check_every", self.check_every, high=2**31 - 1))

    @property
    def note(self) -> str:
        return self.constants.note

    def check_problem(self, problem: Problem) -> None:
        """Refuse too many arms, and warn if the theory's constants could never reach the second phase."""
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


def phase_diagnostics(switch_time: Array, threshold: Array) -> dict[str, Array]:
    """What every `TwoPhaseLearner` can record."""
    return {"phase": jnp.where(switch_time > 0, 2, 1), "threshold": threshold, "switch_time": switch_time}
