"""Gathering everything that needs settling in a file into one refusal."""

from collections.abc import Callable
from typing import Any, TypeVar

from sleepjax.errors import InputError

T = TypeVar("T")
EMPTY = "it is empty: it holds no rows of data."
MOST_PROBLEMS = 12


class Refusal(InputError):
    """Problems with a file.

    Args:
        problems: each names a cause and the option that settles it.
        advice: a last sentence about them all.
        assume: options under which reading can go on, to find what else needs settling.
    """

    def __init__(self, *problems: str, advice: str = "", assume: dict[str, Any] | None = None) -> None:
        self.problems, self.advice, self.assume = problems, advice, assume or {}
        lines = [f"{len(problems)} things need settling."] + [f"- {problem}" for problem in problems[:MOST_PROBLEMS]]
        lines += [f"- and {len(problems) - MOST_PROBLEMS:,} more."] * (len(problems) > MOST_PROBLEMS)
        super().__init__(problems[0] if len(problems) == 1 else "\n".join([*lines, advice]).strip())


def read_or_refuse(read: Callable[[dict[str, Any]], T]) -> T:
    """The result of `read({})`.

    If that is refused, the file is read again under the refusal's assumptions, only to find its other problems. What is
    read under an assumption is never returned.
    """
    problems: list[str] = []
    assumed: dict[str, Any] = {}
    while True:
        try:
            result = read(assumed)
        except InputError as error:
            if not problems and not isinstance(error, Refusal):
                raise
            refusal = error if isinstance(error, Refusal) else Refusal(str(error))
            problems += refusal.problems
            if refusal.assume.keys() <= assumed.keys():
                raise Refusal(*dict.fromkeys(problems), advice=refusal.advice) from None
            assumed |= refusal.assume
        else:
            if problems:
                raise Refusal(*problems)
            return result
