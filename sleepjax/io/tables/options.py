"""What a user can say about a text file when it cannot be worked out."""

import dataclasses
from typing import Any

from sleepjax.errors import InputError, check_choice, check_count, unknown_name


@dataclasses.dataclass(frozen=True)
class TextOptions:
    """The options that every reader takes. Those left `None` are worked out from the file.

    Args:
        sep: the character between cells. A space stands for any run of white space.
        decimal: "." or ",".
        header: whether the first row holds column names.
        skip: the number of lines to pass over at the top.
        encoding: the text encoding.
        spellings: "merge" or "keep" texts that differ only in letter case or a final period. By default they are
            refused.
    """

    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str = "utf-8-sig"
    spellings: str | None = None

    def __post_init__(self) -> None:
        if self.sep is not None and (not isinstance(self.sep, str) or len(self.sep) != 1 or self.sep in '"\r\n'):
            raise InputError(f"sep must be one character, not {self.sep!r}. A space stands for any white space.")
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(f"header must be True or False, not {self.header!r}. skip= passes over lines.")
        if self.skip is not None:
            object.__setattr__(self, "skip", check_count("skip", self.skip, low=0))
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("spellings", self.spellings, (None, "merge", "keep"))

    def assuming(self, assumed: dict[str, Any]) -> "TextOptions":
        """These options, with those in `assumed` that are about text."""
        return dataclasses.replace(self, **{name: value for name, value in assumed.items() if name in vars(self)})

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any], others: tuple[str, ...] = ()) -> "TextOptions":
        """The options in `keywords`. A misspelt one is matched against these and the caller's `others`."""
        known = [field.name for field in dataclasses.fields(cls)]
        for name in keywords.keys() - known:
            raise unknown_name("option", name, [*others, *known])
        return cls(**keywords)
