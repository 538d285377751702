"""What `check_learner` and `check_environment` share: their report, and a quick way to play a few runs."""

import dataclasses
from collections.abc import Callable

import jax

from sleepjax.errors import InputError
from sleepjax.protocol.problem import Instance
from sleepjax.protocol.pytrees import PyTree

RUNS = 8
_HORIZON = 300


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What a check found. It is true if there are no `problems`.

    Attributes:
        checked: the environments that a learner was tried on.
        refused: the built-in ones on which it is undefined, with the reasons.
    """

    check: str
    label: str
    problems: tuple[str, ...]
    checked: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        lines = [f"{self.label} {'passes' if self else 'fails'} {self.check}."]
        lines += [f"- {problem}" for problem in self.problems]
        lines += [f"Checked on {name}." for name in self.checked]
        lines += [f"Not run on {why}" for why in self.refused]
        return "\n".join(lines)

    def raised(self, raises: bool) -> "Report":
        if raises and not self:
            raise InputError(str(self))
        return self


def jit_unoptimised(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function` compiled without optimisation, which would take longer than the runs. It returns NumPy arrays."""
    compiled = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
    return lambda *arguments: jax.device_get(compiled(*arguments))


def default_horizon(instance: Instance) -> int:
    """300 rounds, or as many as the instance can supply."""
    return min(_HORIZON, getattr(instance, "length", None) or _HORIZON)
