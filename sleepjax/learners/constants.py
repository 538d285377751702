"""The numbers in the rules of the feedback-graph learners, in a practical and a theoretical version."""

import dataclasses
from typing import Any, ClassVar, Self

from sleepjax.errors import InputError, check_choice, check_numbers, unknown_name
from sleepjax.protocol.axes import Settings
from sleepjax.protocol.pytrees import pytree


class Constants(Settings):
    """Base of a learner's constants. The defaults are the practical values; any may be changed or swept."""

    THEORY: ClassVar[dict[str, float]]
    SHARES: ClassVar[tuple[str, ...]] = ()  # fields that lie in [0, 1]

    @classmethod
    def theory(cls, **changes: Any) -> Self:
        """The constants of the regret bound, apart from `changes`."""
        for name in changes.keys() - cls.THEORY.keys():
            raise unknown_name("constant", name, cls.THEORY)
        return cls(**(cls.THEORY | changes))

    @classmethod
    def named(cls, setting: Any) -> Any:
        """The constants that "practical" or "theory" stands for. Any other kind of setting is returned as it is."""
        if not isinstance(setting, str):
            return setting
        check_choice("constants", setting, ("practical", "theory"))
        return cls.theory() if setting == "theory" else cls()

    @classmethod
    def expect(cls, setting: Any) -> None:
        if not isinstance(setting, cls):
            raise InputError(f'constants must be "practical", "theory" or sj.{cls.__name__}(...), not {setting!r:.60}.')

    def check(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            check_numbers(field.name, getattr(self, field.name), 0, 1 if field.name in self.SHARES else 1e9, ndim=0)


@pytree
class Exp3GConstants(Constants):
    """Multipliers of Exp3.G's learning rate and exploration. The published tuning has all three at 1."""

    strong_rate: float = 1.5
    weak_rate: float = 4.0
    weak_mixing: float = 1.0

    THEORY: ClassVar = {"strong_rate": 1.0, "weak_rate": 1.0, "weak_mixing": 1.0}
