"""How a data set was made from a table, so that another table can be read in the same way."""

import dataclasses
from typing import Any, NamedTuple

from sleepjax.io.tables.options import TextOptions


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The options of `load_dataset` that say what to do with the rows and columns."""

    text: TextOptions
    label: Any = None
    task: str | None = None
    drop: Any = None
    keep: Any = None
    categorical: Any = None
    categories: str = "one-hot"
    missing: str = "fill"
    totals: str | None = None

    def assuming(self, assumed: dict[str, Any]) -> "Recipe":
        """This recipe with the options that a refusal assumes."""
        return dataclasses.replace(self, text=self.text.assuming(assumed), totals=assumed.get("totals", self.totals))


class Field(NamedTuple):
    """A column without its cells. `levels` are its categories, and `is_text` says that they were not numbers."""

    position: int
    name: str | None
    levels: tuple[str, ...] | None
    is_text: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a data set's features and labels came from.

    Attributes:
        source: what the table was called.
        header: the name, if any, of every column of the table.
        first_index: the number of a LIBSVM file's first feature.
        is_borrowed: whether all this was taken from another table, by `like=`.
    """

    source: str
    recipe: Recipe
    header: tuple[str | None, ...]
    columns: tuple[Field, ...]
    label: Field
    first_index: int | None = None
    is_borrowed: bool = False
